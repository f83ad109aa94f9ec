"""Regions of the contexts as short rules, and the bins that rules are made from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from math import inf, lgamma, log

import numpy as np

from pacopp_stats.behavior.estimation.inputs import Covariates
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, thinned
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.errors import listing

BINS = 32  # Of a context, in a scan. An end is later moved to the best gap between two rows.


@dataclass(frozen=True)
class Condition:
    """The context at `index` is one of `levels`, or else lies above `low` and up to `high`."""

    index: int
    low: float = -inf
    high: float = inf
    levels: tuple[int, ...] | None = None

    def holds(self, contexts: Covariates) -> BoolArray:
        values = contexts[self.index].values
        if self.levels is None:
            return (values > self.low) & (values <= self.high)
        return values == self.levels[0] if len(self.levels) == 1 else np.isin(values, self.levels)

    def words(self, contexts: Covariates) -> str:
        context = contexts[self.index]
        if self.levels is not None:
            others = sorted(set(range(len(context.levels or ()))) - set(self.levels))
            negated = 0 < len(others) < len(self.levels)
            shown = list(map(context.show, others if negated else self.levels))
            verb = "is not" if negated else "is"
            among = "one of " if len(shown) > 1 else ""
            return f"{context.name} {verb} {among}{listing(shown, most=5, quote=False)}"
        if self.high == inf:
            return f"{context.name} > {context.show(self.low)}"
        if self.low > -inf and context.show(self.low) == context.show(self.high):
            return f"{context.name} is about {context.show(self.high)}"
        above = "" if self.low == -inf else f"{context.show(self.low)} < "
        return f"{above}{context.name} <= {context.show(self.high)}"

    def flanks(self, contexts: Covariates) -> list[Condition]:
        """The conditions that between them cover what this one leaves out."""
        if self.levels is not None:
            every = range(len(contexts[self.index].levels or ()))
            others = tuple(level for level in every if level not in self.levels)
            return [Condition(self.index, levels=others)] if others else []
        sides = Condition(self.index, high=self.low), Condition(self.index, low=self.high)
        return [side for side in sides if side.low < side.high]

    def freedom(self, contexts: Covariates) -> float:
        """The log of the number of conditions like this one that a search could have picked."""
        if self.levels is None:
            ends = (self.low > -inf) + (self.high < inf)
            return log(len(contexts)) + (log(BINS) if ends < 2 else log(BINS**2 / 2))
        total, chosen = len(contexts[self.index].levels or ()), len(self.levels)
        subsets = lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)
        return log(len(contexts)) + subsets


@dataclass(frozen=True)
class Box:
    """The rows that meet every one of some conditions."""

    conditions: tuple[Condition, ...]

    def holds(self, contexts: Covariates) -> BoolArray:
        return np.logical_and.reduce([each.holds(contexts) for each in self.conditions])

    def words(self, contexts: Covariates) -> str:
        return " and ".join(each.words(contexts) for each in self.conditions)

    def freedom(self, contexts: Covariates) -> float:
        return sum(each.freedom(contexts) for each in self.conditions)

    def ordered(self) -> Box:
        """The same box with its conditions in the order of the contexts, so that equals match."""
        return Box(tuple(sorted(self.conditions, key=lambda each: each.index)))

    def opened(self) -> Iterator[Box]:
        """The boxes that result from dropping one end of one range."""
        for place, each in enumerate(self.conditions):
            if each.low > -inf and each.high < inf:
                for wider in replace(each, low=-inf), replace(each, high=inf):
                    yield Box((*self.conditions[:place], wider, *self.conditions[place + 1 :]))


@dataclass(frozen=True, eq=False)
class Bins:
    """One context's rows sorted into its levels, or into bins between `edges`."""

    index: int
    codes: IntArray
    size: int
    edges: FloatArray | None

    @classmethod
    def of(cls, contexts: Covariates, index: int, count: int) -> Bins:
        context = contexts[index]
        if context.levels is not None:
            return cls(index, context.values, len(context.levels), None)
        cuts = _cuts(context, count)
        codes = (context.values > cuts[:, None]).sum(axis=0, dtype=np.uint8).astype(np.intp)
        return cls(index, codes, len(cuts) + 1, np.concatenate(([-inf], cuts, [inf])))

    def run(self, start: int, stop: int) -> Condition:
        """The condition for these bins."""
        if self.edges is None:
            return Condition(self.index, levels=tuple(range(start, stop)))
        return Condition(self.index, float(self.edges[start]), float(self.edges[stop]))


def _cuts(context: Covariate, count: int) -> FloatArray:
    """Cuts near the quantiles, each midway between two values so that no tie is split."""
    ordered = np.sort(context.values[thinned(len(context.values))])
    marks = ordered[np.arange(1, count) * len(ordered) // count]
    after = np.searchsorted(ordered, marks, side="right")
    # A quantile inside the topmost tie is cut below that tie instead.
    after[after == len(ordered)] = np.searchsorted(ordered, ordered[-1])
    after = np.array(sorted(set(after.tolist()) - {0}), dtype=np.intp)
    return (ordered[after - 1] + ordered[after]) / 2


@cache
def runs(size: int) -> tuple[IntArray, IntArray]:
    """The starts and stops of all runs of neighbouring bins."""
    return np.triu_indices(size + 1, 1)


def binned(contexts: Covariates, count: int = BINS) -> list[Bins]:
    return [Bins.of(contexts, index, count) for index in range(len(contexts))]


def regions(contexts: Covariates) -> Iterator[tuple[str, BoolArray]]:
    """Each level or tenth of each context that holds some rows but not all, and its description."""
    for bins in binned(contexts, 10):
        for code in range(bins.size):
            rows = bins.codes == code
            if rows.any() and not rows.all():
                yield bins.run(code, code + 1).words(contexts), rows
