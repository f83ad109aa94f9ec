"""Laws over so many labels that no table of actions by rows is ever made.

A recommender's policy is a few picks for each row, and a law or two that all rows share. So it is a
mixture of those. Sums over its actions are then taken as they are for doses, on a few of them.
Labels are coded from 0, and one code past the last stands for any that the log never has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from pacopp_stats.common.arrays import Array, FloatArray, IntArray, Selection
from pacopp_stats.policies.distributions import Actions, Categorical, Doses
from pacopp_stats.policies.mixtures import Mixture, Point


@dataclass(frozen=True, eq=False)
class Shared:
    """One chance for each code, which is the same in every row."""

    chances: FloatArray

    @cached_property
    def _below(self) -> FloatArray:
        return self.chances.cumsum()

    @cached_property
    def _logs(self) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(self.chances)

    def log_density(self, taken: Array) -> FloatArray:
        return self._logs[taken]

    def cdf(self, dose: Array) -> FloatArray:
        return self._below[dose]

    def quantile(self, level: FloatArray) -> Array:
        return self._below.searchsorted(level * self._below[-1])

    def take(self, rows: Selection) -> Shared:
        return self


@dataclass(frozen=True, eq=False)
class Catalogue(Mixture):
    """Over `count` logged labels. Each part is a `Point` or is `Shared`."""

    count: int
    untried: tuple[object, ...] = ()
    # Whether its shared parts hold in every possible context, and so bound its chances.
    bounded: bool = True

    @classmethod
    def shared(cls, chances: FloatArray, untried: tuple[object, ...] = ()) -> Catalogue:
        part = Shared(np.append(chances, max(1 - chances.sum(), 0) * bool(untried)))
        return cls((part,), (1.0,), len(chances), untried)

    @classmethod
    def picked(cls, codes: IntArray, count: int, untried: tuple[object, ...] = ()) -> Catalogue:
        return cls((Point(codes),), (1.0,), count, untried)

    @classmethod
    def mixed(cls, laws: Sequence[Catalogue], shares: Sequence[FloatArray | float]) -> Catalogue:
        pairs = list(zip(laws, shares, strict=True))
        return cls(
            tuple(part for law in laws for part in law.parts),
            tuple(share * each for law, share in pairs for each in law.shares),
            laws[0].count,
            tuple(dict.fromkeys(label for law in laws for label in law.untried)),
        )

    def density(self, taken: Array) -> FloatArray:
        return super().density(taken) * (taken < self.count)

    def chance(self, taken: Array) -> FloatArray:
        return self.density(taken)

    def mean_of(self, values: FloatArray) -> FloatArray:
        """Each row's mean of a value for each code."""
        means = (
            values[part.values] if isinstance(part, Point) else values @ cast(Shared, part).chances
            for part in self.parts
        )
        return cast(FloatArray, sum(s * mean for s, mean in zip(self.shares, means, strict=True)))

    def favourite(self, size: int) -> IntArray:
        """Each row's likeliest pick, or a code that was never logged if it has none."""
        found, most = np.full(size, self.count), np.zeros(size)
        for share, part in zip(self.shares, self.parts, strict=True):
            if isinstance(part, Point):
                found, most = np.where(share > most, part.values, found), np.maximum(share, most)
        return found

    def is_sure(self, size: int) -> bool:
        return bool((Mixture.density(self, self.favourite(size)) > 1 - 1e-9).all())

    @property
    def floor(self) -> FloatArray:
        return self._bound(0.0)

    @property
    def ceiling(self) -> FloatArray:
        return np.minimum(self._bound(1.0), 1)

    def _bound(self, unknown: float) -> FloatArray:
        """With this in place of whatever differs from row to row."""
        total = np.zeros(self.count + 1)
        for share, part in zip(self.shares, self.parts, strict=True):
            law: FloatArray | float = unknown
            if isinstance(part, Shared) and self.bounded:
                law = part.chances
            elif isinstance(part, Point) and not part.values.ndim:
                law = 1.0 * (np.arange(len(total)) == part.values)
            total += law * (unknown if np.ndim(share) else share)
        return total[:-1]


# Either law of labels. Both have `chance`, `floor`, `ceiling` and `untried`.
Labels = Categorical | Catalogue


def mix(laws: Sequence[Actions], shares: Sequence[FloatArray | float]) -> Actions:
    """The law of an action that comes from each of these with these chances."""
    if isinstance(laws[0], Catalogue):
        return Catalogue.mixed(cast(Sequence[Catalogue], laws), shares)
    if not isinstance(laws[0], Categorical):
        return Mixture(tuple(cast(Sequence[Doses], laws)), tuple(shares))
    pairs = list(zip(cast(Sequence[Categorical], laws), shares, strict=True))
    chances = cast(FloatArray, sum(law.chances * share for law, share in pairs))
    mixed = Categorical(
        chances, untried=tuple(dict.fromkeys(a for law, _ in pairs for a in law.untried))
    )
    if any(np.ndim(share) for share in shares):
        return mixed
    floor, ceiling = (
        sum(getattr(law, end) * s for law, s in pairs) for end in ("floor", "ceiling")
    )
    return replace(mixed, floor=floor, ceiling=ceiling)
