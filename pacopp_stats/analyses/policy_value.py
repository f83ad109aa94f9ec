"""The mean reward under a target, and the difference between two targets' means."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.analyses.bounds import mean_bounds
from pacopp_stats.analyses.cases import grounds
from pacopp_stats.analyses.compare import Comparison
from pacopp_stats.analyses.means import ESTIMATORS, estimate_all, withheld
from pacopp_stats.analyses.shared import checked_fit
from pacopp_stats.common.rounding import percent
from pacopp_stats.errors import PacoppError, checked_share
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.pipeline.weigh import weigh
from pacopp_stats.policies import StatusQuo
from pacopp_stats.reporting.canvas import GREY, Axes, plain
from pacopp_stats.reporting.ranges import draw_means
from pacopp_stats.reporting.render.blocks import Block, Fields, Note, Table
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.result import PacoppResult

_COLUMNS = ["policy", "estimator", "estimate", "conf_low", "conf_high"]
_NAMES = {
    "ips": "IPS",
    "snips": "Self-normalised",
    "dr": "Doubly robust",
    "exact": "Finite-sample bound",
}


@dataclass(frozen=True, eq=False, repr=False)
class PolicyValue(Printable):
    """Estimates of mean rewards, or of their differences from a reference policy's.

    Attributes
    ----------
    level : float
        The confidence of each interval on its own.
    reference : name or None
    notes : tuple of str
        Why any interval is withheld.
    """

    level: float
    reference: Hashable
    notes: tuple[str, ...]
    _table: pd.DataFrame
    _title: str
    _grounds: tuple[tuple[str, str], ...]

    def tidy(self) -> pd.DataFrame:
        """A row per `estimator` (and `policy`): `estimate`, `conf_low` and `conf_high`.

        A withheld interval is NaN. The row ``"exact"`` is the finite-sample bound, and has no
        estimate of its own.
        """
        return self._table.copy()

    @property
    def _methods(self) -> str:
        paired = "" if self.reference is None else " Differences were paired row by row."
        exact = " We also inverted Gaffke's test, for a bound that holds at any sample size."
        return (
            "Means were estimated by inverse probability weighting, by its self-normalised form, "
            "and doubly robustly with a cross-fitted linear model of the outcome. Their "
            f"{percent(self.level)} intervals are t intervals on a sandwich variance that allows "
            f"for any fitted weights, lengthened for skewness.{paired}"
        ) + exact * ("exact" in set(self._table["estimator"]))

    def summary(self) -> Document:
        """The estimates, their intervals and what those rest on."""
        table = self._table.assign(estimator=self._table["estimator"].map(_NAMES))
        table = table.astype(dict.fromkeys(table.columns[:-3], str))
        table = table.rename(columns={"conf_low": "from", "conf_high": "to"})
        meaning = (
            f"Each interval has {percent(self.level)} confidence on its own. It is for the average "
            "over many cases, not for one case. The doubly robust one is usually the best."
        )
        widths = table["to"] - table["from"]
        narrowest = min(widths[widths.between(0, np.inf, inclusive="neither")], default=None)
        blocks: tuple[Block, ...] = (
            Table("estimates", table.rename(columns=str.capitalize), scale=narrowest),
            *(Note(note, alert=True) for note in self.notes),
            Fields("promise", (("Intervals", meaning), *self._grounds)),
        )
        return Document(self._title, blocks)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each estimate with its interval."""
        table = self._table
        labels = table["estimator"].map(_NAMES)
        if "policy" in table:
            labels = table["policy"].astype(str) + ": " + labels
        ax = draw_means(ax, labels, table[["conf_low", "conf_high"]], table["estimate"])
        if self.reference is not None:
            ax.axvline(0, color=GREY, linestyle="--", linewidth=1)
        ax.set_title(plain(self._title), wrap=True)
        ax.set_xlabel(f"estimate and {percent(self.level)} interval")
        return ax


def policy_value(
    fit: PacoppResult | Comparison,
    *,
    reference: Hashable = None,
    group: object = None,
    level: float = 0.95,
) -> PolicyValue:
    """The mean reward under a fit's target, or under each policy of a comparison.

    The estimates are IPS, self-normalised IPS and doubly robust. Their intervals allow for
    clusters and for fitted weights, and are withheld, with the reason, where they would cover too
    seldom. A fit with a `reward_range` also gets a bound that holds at any sample size.

    Parameters
    ----------
    fit : PacoppResult or Comparison
    reference : name, optional
        One of a comparison's policies, or for a single fit ``StatusQuo()``. Each other mean is
        then given less this one's, with intervals that pair the two row by row.
    group : label, optional
        One of the fit's `by` groups. By default, all rows.
    level : float
        The confidence of each interval.

    Returns
    -------
    PolicyValue

    Examples
    --------
    >>> from pacopp_stats import pacopp, simulate
    >>> from pacopp_stats.analyses import policy_value
    >>> log = simulate("trial")
    >>> fit = pacopp(log.formula, log.data, log.policy, behavior=log.behavior)
    >>> policy_value(fit).tidy()["estimator"].tolist()
    ['ips', 'snips', 'dr']
    """
    alpha, several = 1 - checked_share("level", level), isinstance(fit, Comparison)
    fits = _checked_fits(fit, reference)
    first, cases, means = estimate_all(fits, group, paired=reference is not None)
    reward = first.log.reader.reward_name
    notes = list(withheld(means, first, named=several))
    notes += filter(None, [fit._unfitted] if isinstance(fit, Comparison) else [])
    base, records = None if reference is None else fits.pop(reference), []
    for name, each in fits.items():
        found = means[name] if base is None else means[name] - means[reference]
        lines = zip(ESTIMATORS, found.estimates, *found.intervals(alpha).T, strict=True)
        records += [(name, *line) for line in lines]
        if np.isfinite(bounds := mean_bounds(each, base, cases, alpha)).any():
            records.append((name, "exact", np.nan, *bounds))
    what = "under each policy" if several else first.log.scenario(first.weighting.asked)
    if base is not None:
        what += f", minus that under {reference!r}" if several else ", minus that in the log"
    table = pd.DataFrame(records, columns=_COLUMNS)
    table = table if several else table.drop(columns="policy")
    horizon = first.log.reader.horizon
    mean = f"Restricted mean {reward}, up to {horizon:g}," if horizon else f"Mean {reward}"
    title = f"{mean} {what}{cases.words}"
    return PolicyValue(level, reference, tuple(notes), table, title, grounds(first))


def _checked_fits(given: Any, reference: Hashable) -> dict[Hashable, Fit]:
    if not isinstance(given, Comparison):
        fit = checked_fit(given, "policy_value")
        if reference == StatusQuo():
            return {None: fit, reference: replace(fit, weighting=weigh(fit.log, reference))}
        if reference is not None:
            raise PacoppError(
                f"reference={reference!r} names one of several policies, but this is a single fit. "
                "Pass what compare() returns, or give reference=StatusQuo()."
            )
        return {None: fit}
    if reference is not None or not given.fits:
        given._require(reference)
    return {name: checked_fit(each, "policy_value") for name, each in given.fits.items()}
