"""A fit's numbers, as frames."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from pacopp_stats.calibration.binomial import critical_value
from pacopp_stats.calibration.gaffke import count_chosen
from pacopp_stats.calibration.threshold import find_threshold
from pacopp_stats.common.arrays import in_proportion, take_rows, thinned
from pacopp_stats.diagnostics.guarantee import guarantee
from pacopp_stats.errors import checked_share
from pacopp_stats.factors.stages import decisions
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.prediction.predictor import hull, widths
from pacopp_stats.study.totals import Totals


def calibration_table(fit: Fit) -> pd.DataFrame:
    return pd.DataFrame(
        [
            {
                "size": each.size,
                "effective_size": each.effective_size,
                "misses": each.found.misses,
                "p_value": each.found.p_value,
                "threshold": each.found.threshold,
                "cap": each.cap.value,
                "excess": each.excess,
            }
            for each in fit.calibrations
        ],
        fit.grouping.index,
    )


def critical_values(fit: Fit, deltas: Iterable[float]) -> pd.DataFrame:
    """Each delta is shared among the groups, and among compared policies, as the fit's own was."""
    options, records = fit.options, []
    for delta in (checked_share("delta", delta) for delta in deltas):
        risk = fit.level(delta)
        for group, each in zip(fit.grouping.labels, fit.calibrations, strict=True):
            size = count_chosen(np.ones(len(each.sample.scores), bool), each.sample.count)
            allowed = critical_value(size, options.epsilon, risk)
            records.append(
                {
                    **fit.grouping.record(group),
                    "delta": delta,
                    "size": size,
                    "critical_value": allowed,
                    "rank": size - allowed,
                    "binomial_threshold": find_threshold(each.sample, risk).threshold,
                    "threshold": options.method.threshold(
                        each.evidence, options.epsilon, risk
                    ).threshold,
                }
            )
    return pd.DataFrame(records)


def coefficients(fit: Fit) -> pd.DataFrame:
    log, linear = fit.log, fit.scorer.band.linear
    sides = linear.coefficients() if linear else {}
    models = {side: (log.reader.design.names, each) for side, each in sides.items()}
    models |= {
        f"behavior: {name}": each
        for name, each in log.logger.for_target(fit.weighting.policy).coefficients().items()
    }
    for own, weights in list(decisions(log, fit.weighting))[1:]:
        found = weights.logger.coefficients().items()
        models |= {f"behavior, {own.rows.action.name}: {name}": each for name, each in found}
    records = [
        (model, term, float(estimate))
        for model, (terms, estimates) in models.items()
        for term, estimate in zip(terms, estimates, strict=True)
    ]
    return pd.DataFrame(records, columns=["model", "term", "estimate"]).astype({"estimate": float})


def typical_limits(fit: Fit) -> pd.DataFrame:
    """The median limits and width over the log's contexts: overall, then in each group."""
    split = fit.log.split
    rows = split.positions(thinned(len(split.group), 50_000))
    if (members := fit.weighting.ratios.members) is not None:
        rows = in_proportion(fit.log.by_row(members), len(rows))
    pieces = fit.predictor.sets(take_rows(fit.log.rows.x, rows), fit.thresholds[split.group[rows]])
    lower, upper = hull(pieces, len(rows))
    limits = pd.DataFrame({"lower": lower, "upper": upper, "width": widths(pieces, len(rows))})
    # The lower median is a value that some row has: whole where limits are, and never inf - inf.
    overall = limits.quantile([0.5], interpolation="lower").set_axis([-1])
    if len(split.grouping) == 1:
        return overall.iloc[[0, 0]]
    groups = limits.groupby(split.group[rows]).quantile(0.5, interpolation="lower")
    return pd.concat([overall, groups.reindex(range(len(split.grouping)))])


def glance(fit: Fit) -> pd.DataFrame:
    options, table, typical = fit.options, calibration_table(fit), typical_limits(fit).iloc[0]
    record = {
        "nobs": fit.totals.used,
        "epsilon": options.epsilon,
        "delta": options.delta,
        "method": options.method.name,
        "guarantee": guarantee(fit).kind,
        "informative": bool(np.isfinite(fit.thresholds).all()),
        "size": table["size"].sum(),
        "effective_size": table["effective_size"].sum(),
        "misses": table["misses"].sum(),
        "p_value": table["p_value"].max(),
        "threshold": table["threshold"].max(),
        **{f"median_{name}": value for name, value in typical.items()},
    }
    return pd.DataFrame([record])


def row_counts(totals: Totals, reward: str) -> pd.DataFrame:
    """Where each row went. Counts that begin with "lacking" overlap the others."""
    counts = totals.rows
    records = [(part, counts[part]) for part in ("training", "calibration")]
    records += [
        ("dropped", totals.dropped),
        ("blank", counts["blank"]),
        ("outside the population", counts["outside"]),
    ]
    records += [(f"lacking {name}, dropped", count) for name, count in totals.missing.most_common()]
    records += [(f"lacking {reward}, kept", counts["unrewarded"])]
    shown = [record for place, record in enumerate(records) if place < 3 or record[1]]
    return pd.DataFrame(shown, columns=["part", "rows"])
