"""Whether any of several policies is better than a reference, allowing for how many were tried."""

import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pacopp_stats.analyses.cases import grounds
from pacopp_stats.analyses.means import ESTIMATORS, estimate_all, withheld
from pacopp_stats.common.arrays import Matrix, blocks
from pacopp_stats.common.rounding import percent
from pacopp_stats.errors import counted
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.reporting.canvas import GREY, Axes, plain
from pacopp_stats.reporting.ranges import draw_means
from pacopp_stats.reporting.render.blocks import Block, Fields, Note, Table
from pacopp_stats.reporting.render.document import Document, Printable

_DRAWS = 40_000  # The critical value is then off by about 0.01.


@dataclass(frozen=True, eq=False, repr=False)
class Best(Printable):
    """Which policy to adopt.

    Attributes
    ----------
    policy : name
        The reference, unless another is better beyond doubt.
    reference : name
    level : float
        The confidence with which all the intervals hold at once.
    notes : tuple of str
        Why any candidate could not be judged.
    """

    policy: Hashable
    reference: Hashable
    level: float
    notes: tuple[str, ...]
    _table: pd.DataFrame
    _title: str
    _grounds: tuple[tuple[str, str], ...]

    def tidy(self) -> pd.DataFrame:
        """A row per other `policy`, best first, with its mean less the reference's.

        The columns are `estimate`, `conf_low` and `conf_high`, and whether it is `better`.
        """
        return self._table.copy()

    @property
    def _decision(self) -> str:
        tried = counted(len(self._table), "candidate")
        if self._table["better"].any():
            return f"Adopt {self.policy!r}: it beats {self.reference!r}, allowing for {tried}."
        if self._table.empty:
            return f"Keep {self.reference!r}: no candidate could be judged."
        which = f"any of {tried}" if len(self._table) > 1 else "the candidate"
        return (
            f"Keep {self.reference!r}: the log does not show that {which} is better. That is not "
            "to say that none is."
        )

    @property
    def _methods(self) -> str:
        return (
            f"To choose among the policies, we compared each one's doubly robust mean with that "
            f"under {self.reference!r}, by {percent(self.level)} intervals that hold at once (the "
            "max-t method, with the estimates' correlations). A policy was adopted only if its "
            "interval lay wholly on the better side of 0."
        )

    def summary(self) -> Document:
        """The decision, and each candidate's difference from the reference."""
        table = self._table.astype({"policy": str}).drop(columns="better")
        table.columns = ["Policy", "Difference", "From", "To"]
        meaning = (
            f"They all hold at once with {percent(self.level)} confidence, and are for the average "
            "over many cases. The estimate of whichever comes first is likely to flatter it."
        )
        blocks: tuple[Block, ...] = (
            Fields("decision", (("Decision", self._decision),)),
            Table("candidates", table),
            *(Note(note, alert=True) for note in self.notes),
            Fields("promise", (("Intervals", meaning), *self._grounds)),
        )
        return Document(self._title, blocks)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The leading candidates' differences, with their simultaneous intervals."""
        table = self._table.head(20)
        ax = draw_means(ax, table["policy"], table[["conf_low", "conf_high"]], table["estimate"])
        ax.axvline(0, color=GREY, linestyle="--", linewidth=1)
        ax.set_title(plain(self._title), wrap=True)
        ax.set_xlabel(f"difference in means, and simultaneous {percent(self.level)} interval")
        return ax


def choose_best(
    fits: Mapping[Hashable, Fit], reference: Hashable, minimize: bool, level: float, unfitted: str
) -> Best:
    first, _, means = estimate_all(fits, None, paired=True)
    notes = list(withheld(means, first, named=True))
    base, robust = means.pop(reference), ESTIMATORS.index("dr")
    gaps = {name: each - base for name, each in means.items()}
    errors = [each.errors[robust] for each in gaps.values() if not each.doubt]
    alpha = each_level(np.array(errors), 1 - level)
    records = [
        (name, each.estimates[robust], *each.intervals(alpha)[robust])
        for name, each in gaps.items()
    ]
    table = pd.DataFrame(records, columns=["policy", "estimate", "conf_low", "conf_high"])
    table["better"] = table["conf_high"] < 0 if minimize else table["conf_low"] > 0
    table = table.sort_values("estimate", ascending=minimize, kind="stable")
    winners = [records[place][0] for place in table.index[table["better"]]]
    title = f"Is any policy's mean {first.log.reader.reward_name} "
    title += f"{'lower' if minimize else 'higher'} than under {reference!r}?"
    notes += filter(None, [unfitted])
    table = table.reset_index(drop=True)
    return Best(
        [*winners, reference][0], reference, level, tuple(notes), table, title, grounds(first)
    )


def each_level(errors: Matrix, alpha: float) -> float:
    """The level for each of some correlated estimates at which any errs with the chance `alpha`.

    Each line holds one estimate's independent errors. Their largest z is drawn from the normal law
    with the same correlations, so near copies of a policy cost next to nothing.
    """
    lines = [line / np.abs(line).max() for line in errors if line.any()]
    if len(lines) < 2:
        return alpha
    units = lines / np.linalg.norm(lines, axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(units @ units.T)
    root = (axes * np.sqrt(variances.clip(0)))[:, variances > 1e-9]
    # The draws are arbitrary, so they are the same whatever the fit's seed.
    rng, largest = np.random.default_rng(zlib.crc32(b"max-t")), np.empty(_DRAWS)
    for some in blocks(_DRAWS, len(root)):
        largest[some] = np.abs(root @ rng.normal(size=(root.shape[1], len(largest[some])))).max(
            axis=0
        )
    bonferroni = alpha / len(lines)
    # Too few draws lie beyond so extreme a quantile to place it.
    if alpha * _DRAWS < 100:
        return bonferroni
    return float(np.clip(2 * special.ndtr(-np.quantile(largest, 1 - alpha)), bonferroni, alpha))
