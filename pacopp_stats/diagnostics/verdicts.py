"""What was checked, what was found, and what to do about it."""

from collections.abc import Iterator

import pandas as pd

from pacopp_stats.common.findings import Verdict
from pacopp_stats.diagnostics.shape import shape_verdicts
from pacopp_stats.diagnostics.unused import check_unused
from pacopp_stats.errors import counted, listing
from pacopp_stats.pipeline.drift import check_drift
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.study.totals import Totals

# With fewer, one row moves the share missed by more than five points.
_LEAST_WORTH = 20


def checks_table(fit: Fit) -> pd.DataFrame:
    by_rows = max(each.miss_rate for each in fit.calibrations)
    return pd.DataFrame(
        [
            _evidence(fit),
            *(verdict for account in fit.accounts for verdict in account.verdicts),
            *(each for each in check_drift(fit) if isinstance(each, Verdict)),
            *_dropped(fit.totals),
            *fit.log.split.sampling.verdicts(by_rows, fit.options.epsilon),
            *check_unused(fit),
            *shape_verdicts(fit),
        ]
    )


def _evidence(fit: Fit) -> Verdict:
    followers = sum(each.followers for each in fit.calibrations)
    worth = min(each.effective_size for each in fit.calibrations)
    policy = fit.weighting.policy
    verb = "count{} for" if policy.continuous or policy.relative else "follow{}"
    found = (
        f"{counted(followers, 'calibration row')} {verb.format('s' * (followers == 1))} the policy"
    )
    units = fit.log.split.sampling.worth(worth)
    overall = f" (worth {units})" if round(worth) != followers else ""
    found += fit.grouping.phrase(f" (thinnest group worth {units})", otherwise=overall)
    shortfall = ""
    for label, each in fit.short[:1]:
        shortfall = fit.grouping.phrase("See {column} = {labels}. ", label) + each.shortfall
    check = Verdict("Evidence", worth, found)
    check = check.unless(worth >= _LEAST_WORTH, "note", "The limits rest on very few rows.")
    return check.unless(not shortfall, "problem", shortfall)


def _dropped(totals: Totals) -> Iterator[Verdict]:
    if totals.dropped:
        lacking = listing((name for name, _ in totals.missing.most_common()), most=4, quote=False)
        found = f"{counted(totals.dropped, 'row')}, for gaps in {lacking}"
        remedy = "To speak for the dropped cases too, fill their gaps."
        yield Verdict("Dropped", totals.dropped, found, "note", remedy)
