"""The independent units that a promise counts: single rows, or clusters of them.

Whatever averages over units, or speaks of them, asks a `Sampling`, and so works for either kind.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    Selection,
    sums_by,
)
from pacopp_stats.common.findings import Caution, Verdict
from pacopp_stats.common.rounding import percent
from pacopp_stats.errors import DataError, counted


class Wording(NamedTuple):
    """The parts of sentences that depend on what the units are."""

    unit: str = "row"
    cases: str = "new cases"  # whom the promise is for
    independent: str = "new cases"
    scope: str = ""
    split: str = ""
    thinning: str = ""
    terms: str = ""
    mean: str = ""
    otherwise: str = ""  # a question that needs fewer units


class Sampling:
    """Every row is a unit of its own. Values for rows, or for units, lie along the last axis."""

    single_rows = True

    @property
    def words(self) -> Wording:
        return Wording()

    def take(self, rows: Selection) -> Sampling:
        return self

    def within(self, group: IntArray) -> Sampling:
        """The same, with a unit counted once for each group that it has rows in."""
        return self

    def count(self, rows: int) -> int:
        """How many units all its rows make."""
        return rows

    def sums(self, values: Array) -> Array:
        return values

    def means(self, values: Array) -> Array:
        return values

    def spread(self, values: Array) -> Array:
        """From a value for each unit to one for each of its rows."""
        return values

    def shares(self) -> FloatArray | float:
        """What each row counts for in its unit."""
        return 1.0

    def shares_among(self, chosen: BoolArray) -> FloatArray:
        """What each row counts for in a mean over the chosen rows, up to a constant."""
        return chosen / self.spread(np.maximum(self.sums(chosen), 1))

    def presence(self, rows: int) -> FloatArray:
        """For each row, how much of its unit these rows hold: 1, unless they carry weights."""
        return self.spread(self.sums(self.shares_among(np.ones(rows, dtype=bool))))

    def emphasis(self) -> FloatArray | float:
        """What each row counts for in a model of the actions."""
        return self.shares()

    def row_scale(self) -> FloatArray | float:
        """From the weight with which a row enters its unit's term, to its own weight."""
        return 1.0

    def weighted(self, weights: FloatArray, group: IntArray) -> Sampling:
        """The same units, where rows count by these weights."""
        return self

    def followed_by(self, rows: int) -> Sampling:
        """With so many more rows, each a unit of its own."""
        return self

    def sums_of_squares(self, parts: Iterable[Matrix]) -> FloatArray:
        """Of the units' sums, for lines of values that come a run of rows at a time."""
        return np.sum([np.vecdot(lines, lines) for lines in parts], axis=0)

    def alternate(self, rows: int) -> BoolArray:
        """The rows of every other unit, from the first."""
        return np.tile([True, False], rows // 2 + 1)[:rows]

    def first_of_each(self, order: IntArray) -> IntArray:
        """Of some rows in an order, those that are the first of their unit."""
        return order

    def one_of_each(self, rows: int, rng: np.random.Generator) -> BoolArray | bool:
        """Which rows stand for their unit, drawn at random."""
        return True

    def require_whole(self, calibrating: BoolArray, frame: pd.DataFrame) -> None:
        """Raise if a unit lies on both sides of the split."""

    def evenly(self, rows: Selection, group: IntArray) -> Selection:
        """These rows, repeated or thinned so that in each group every unit has equally many."""
        return rows

    def held_in(self) -> str:
        """Words to follow a count of all its rows."""
        return ""

    def worth(self, units: float) -> str:
        return f"{units:,.0f}"

    def verdicts(self, miss_rate: float, epsilon: float) -> Iterator[Verdict]:
        """On the share of rows that were missed, where the promise is not by rows."""
        yield from ()

    def cautions(self, miss_rate: float, epsilon: float) -> Iterator[Caution]:
        yield from ()


INDEPENDENT = Sampling()


@dataclass(frozen=True, eq=False)
class Clustered(Sampling):
    """A unit is the rows that share a code. Units come in the order of their codes."""

    column: str
    codes: IntArray

    single_rows = False

    @cached_property
    def numbers(self) -> IntArray:
        """Each row's cluster, counted from 0 among those that have rows here."""
        return (np.cumsum(np.bincount(self.codes) > 0) - 1)[self.codes]

    @cached_property
    def sizes(self) -> IntArray:
        return np.bincount(self.numbers)

    @property
    def words(self) -> Wording:
        name = self.column
        return Wording(
            unit="cluster",
            cases=f"cases in a new {name}",
            independent=f"{name} clusters",
            scope=f", with each {name} counting equally",
            split=f", keeping each {name} whole,",
            thinning=f", at most one per {name}",
            terms=f"The test had one term for each {name}, the mean over its rows.",
            mean=f" Each {name} counts equally.",
            otherwise=f" For new cases at these same values of {name}, which needs fewer, leave "
            f"cluster out and make {name} a context.",
        )

    def take(self, rows: Selection) -> Clustered:
        return replace(self, codes=self.codes[rows])

    def within(self, group: IntArray) -> Clustered:
        pairs = self.codes * (int(group.max(initial=0)) + 1) + group
        return replace(self, codes=np.unique(pairs, return_inverse=True)[1])

    def count(self, rows: int) -> int:
        return len(self.sizes)

    def sums(self, values: Array) -> Array:
        if values.ndim == 1:
            return np.bincount(self.numbers, values)
        return sums_by(self.numbers, len(self.sizes), values)

    def means(self, values: Array) -> Array:
        return self.sums(values) / self.sizes

    def spread(self, values: Array) -> Array:
        return values[..., self.numbers]

    def shares(self) -> FloatArray:
        return self.spread(1 / self.sizes)

    def weighted(self, weights: FloatArray, group: IntArray) -> WeightedClusters:
        parts = self.within(group)
        totals = parts.spread(parts.sums(weights))
        return WeightedClusters(self.column, self.codes, weights / np.where(totals, totals, 1))

    def followed_by(self, rows: int) -> Clustered:
        more = self.codes.max(initial=0) + 1 + np.arange(rows)
        return Clustered(self.column, np.append(self.codes, more))

    def sums_of_squares(self, parts: Iterable[Matrix]) -> FloatArray:
        sums = self.sums(np.hstack(list(parts)))
        return np.vecdot(sums, sums)

    def alternate(self, rows: int) -> BoolArray:
        return self.codes % 2 == 0

    def first_of_each(self, order: IntArray) -> IntArray:
        return order[np.sort(np.unique(self.codes[order], return_index=True)[1])]

    def one_of_each(self, rows: int, rng: np.random.Generator) -> BoolArray:
        chosen = np.zeros(rows, dtype=bool)
        chosen[self.first_of_each(rng.permutation(rows))] = True
        return chosen

    def require_whole(self, calibrating: BoolArray, frame: pd.DataFrame) -> None:
        shares = self.spread(self.means(calibrating))
        if (divided := (shares > 0) & (shares < 1)).any():
            label = frame[self.column][divided].tolist()[0]
            raise DataError(
                f"the calibration mask puts rows of {self.column} = {label!r} on both sides, so "
                "calibration would not be independent of training. Mark whole clusters."
            )

    def evenly(self, rows: Selection, group: IntArray) -> IntArray:
        rows = np.arange(len(self.codes))[rows]
        parts = self.take(rows).within(group[rows])
        if (sizes := parts.sizes).min() == sizes.max():
            return rows
        # Twice the mean size, so that thinning loses little of the larger clusters.
        each = 2 * math.ceil(len(rows) / len(sizes))
        places = ((np.arange(each) + 0.5) / each * sizes[:, None]).astype(int)
        starts = sizes.cumsum() - sizes
        return np.sort(rows[parts.codes.argsort(kind="stable")[(starts[:, None] + places).ravel()]])

    def held_in(self) -> str:
        return f" in {counted(len(self.sizes), 'cluster')}"

    def worth(self, units: float) -> str:
        return counted(round(units), "cluster")

    def verdicts(self, miss_rate: float, epsilon: float) -> Iterator[Verdict]:
        found = f"{percent(miss_rate)} missed when counted by rows"
        remedy = "Larger clusters miss more. For a promise by rows, give weights=1."
        yield Verdict("Clusters", miss_rate, found).unless(miss_rate <= epsilon, "note", remedy)

    def cautions(self, miss_rate: float, epsilon: float) -> Iterator[Caution]:
        if miss_rate > epsilon:
            yield Caution(
                f"the promise is for a random row of a new {self.column}, each counting equally. "
                f"Counted by rows, the limits missed {percent(miss_rate)}, because the larger "
                "clusters miss more. For a promise by rows, give weights=1."
            )


@dataclass(frozen=True, eq=False)
class WeightedClusters(Clustered):
    """Rows count by their weights, and clusters stay the units of evidence."""

    # Each row's part of the weight that its cluster has in its group.
    portion: FloatArray

    @property
    def words(self) -> Wording:
        terms = f"The test had one term for each {self.column}, the weighted sum over its rows."
        scope = ", counted by rows"
        return super().words._replace(scope=scope, terms=terms, mean=" Cases count by rows.")

    def take(self, rows: Selection) -> WeightedClusters:
        return replace(self, codes=self.codes[rows], portion=self.portion[rows])

    def means(self, values: Array) -> Array:
        return self.sums(values * self.shares())

    def shares(self) -> FloatArray:
        return self.portion / self.spread(self.sums(self.portion)).clip(1e-300)

    def shares_among(self, chosen: BoolArray) -> FloatArray:
        return chosen * self.portion

    def emphasis(self) -> float:
        return 1.0

    def row_scale(self) -> FloatArray:
        return self.portion * self.sizes.mean()

    def one_of_each(self, rows: int, rng: np.random.Generator) -> BoolArray:
        order = np.argsort(-self.portion / rng.exponential(size=rows))
        return np.isin(np.arange(rows), self.first_of_each(order))

    def evenly(self, rows: Selection, group: IntArray) -> IntArray:
        return np.arange(len(self.codes))[rows]

    def verdicts(self, miss_rate: float, epsilon: float) -> Iterator[Verdict]:
        yield from ()

    def cautions(self, miss_rate: float, epsilon: float) -> Iterator[Caution]:
        yield from ()


def find_sampling(frame: pd.DataFrame, cluster: str | None) -> Sampling:
    """Clusters are numbered as they appear, so that their labels do not affect the split."""
    return INDEPENDENT if cluster is None else Clustered(cluster, pd.factorize(frame[cluster])[0])


def effective_size(weights: FloatArray) -> float:
    """Number of equally weighted units that would carry as much information."""
    if not weights.any():
        return 0.0
    # Rescale first: squared density ratios overflow long before their quotient does.
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / (scaled @ scaled))
