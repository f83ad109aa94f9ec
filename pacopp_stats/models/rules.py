"""Regions of the contexts as short rules, and a search for the rule that stands out most."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from math import inf, lgamma, log

import numpy as np

from pacopp_stats.arrays import Array, BoolArray, FloatArray, IntArray, Matrix
from pacopp_stats.contexts import Context
from pacopp_stats.errors import listing
from pacopp_stats.models.inputs import Contexts, take_contexts, thinned

BINS = 32


@dataclass(frozen=True)
class Condition:
    """The context at `index` is one of `levels`, or else lies above `low` and up to `high`."""

    index: int
    low: float = -inf
    high: float = inf
    levels: tuple[int, ...] | None = None

    def holds(self, contexts: Contexts) -> BoolArray:
        values = contexts[self.index].values
        if self.levels is None:
            return (values > self.low) & (values <= self.high)
        return values == self.levels[0] if len(self.levels) == 1 else np.isin(values, self.levels)

    def words(self, contexts: Contexts) -> str:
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
        above = "" if self.low == -inf else f"{context.show(self.low)} < "
        return f"{above}{context.name} <= {context.show(self.high)}"

    def freedom(self, contexts: Contexts) -> float:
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

    def holds(self, contexts: Contexts) -> BoolArray:
        return np.logical_and.reduce([each.holds(contexts) for each in self.conditions])

    def words(self, contexts: Contexts) -> str:
        return " and ".join(each.words(contexts) for each in self.conditions)

    def freedom(self, contexts: Contexts) -> float:
        return sum(each.freedom(contexts) for each in self.conditions)


@dataclass(frozen=True, eq=False)
class Bins:
    """One context's rows sorted into its levels, or into bins between `edges`."""

    index: int
    codes: IntArray
    size: int
    edges: FloatArray | None

    @classmethod
    def of(cls, contexts: Contexts, index: int, count: int) -> "Bins":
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


def _cuts(context: Context, count: int) -> FloatArray:
    """Cuts near the quantiles, each midway between two values so that no tie is split."""
    ordered = np.sort(context.values[thinned(len(context.values))])
    marks = ordered[np.arange(1, count) * len(ordered) // count]
    after = np.searchsorted(ordered, marks, side="right")
    # A quantile inside the topmost tie is cut below that tie instead.
    after[after == len(ordered)] = np.searchsorted(ordered, ordered[-1])
    after = np.array(sorted(set(after.tolist()) - {0}), dtype=np.intp)
    return (ordered[after - 1] + ordered[after]) / 2


def sums_by(codes: IntArray, size: int, values: Matrix) -> Matrix:
    """The sum of each line of values within each code."""
    return np.array([np.bincount(codes, line, size) for line in values])


@cache
def runs(size: int) -> tuple[IntArray, IntArray]:
    """The starts and stops of all runs of neighbouring bins."""
    starts, stops = np.triu_indices(size + 1, 1)
    return starts, stops


def running(values: Array) -> Matrix:
    """Cumulative sums along each line, starting from 0."""
    sums = np.zeros((len(values), values.shape[1] + 1))
    np.cumsum(values, axis=1, out=sums[:, 1:])
    return sums


@dataclass(frozen=True, eq=False)
class Scan:
    """A search for the box in which residuals are furthest from 0.

    `values` has a line of variances and then lines of residuals that sum to 0. A box's strength
    is the chi-squared statistic for a step there. If `upward`, only positive sums count.
    """

    contexts: Contexts
    bins: list[Bins]
    values: Matrix
    upward: bool = False

    @cached_property
    def _total(self) -> float:
        return float(self.values[0].sum())

    def _strength(self, sums: Matrix) -> FloatArray:
        found = np.maximum(sums[1:], 0) if self.upward else sums[1:]
        variance = sums[0] * (1 - sums[0] / self._total)
        # The added variance keeps a few surprising rows from passing for a region.
        return (found * found).sum(axis=0) / (variance + self._total / self.values.shape[1])

    def _merit(self, box: Box) -> float:
        sums = self.values @ box.holds(self.contexts)
        return float(self._strength(sums[:, None])[0]) - 2 * box.freedom(self.contexts)

    def _best_run(self, bins: Bins, sums: Matrix) -> tuple[float, Condition]:
        """The strongest condition on one context, given the sums in its bins."""
        if bins.edges is None:
            lead = 1 + np.argmax((sums[1:] ** 2).sum(axis=1))
            seen = np.flatnonzero(sums[0] > 0)
            order = seen[np.argsort(sums[lead, seen] / sums[0, seen])]
            below = running(sums[:, order])
            strength = self._strength(np.hstack((below, below[:, -1:] - below)))
            upper, cut = divmod(int(strength.argmax()), len(order) + 1)
            levels = tuple(sorted((order[cut:] if upper else order[:cut]).tolist()))
            found = Condition(bins.index, levels=levels)
            return strength.max() - 2 * found.freedom(self.contexts), found
        starts, stops = runs(bins.size)
        below = running(sums)
        strength = self._strength(below.take(stops, axis=1) - below.take(starts, axis=1))
        strength -= 2 * log(BINS / 2) * ((starts > 0) & (stops < bins.size))
        best = strength.argmax()
        return strength[best] - 2 * log(BINS * len(self.bins)), bins.run(starts[best], stops[best])

    def _ranked(self, box: Box) -> list[Condition]:
        """The best further condition on each context that the box leaves free, best first."""
        rows = np.flatnonzero(box.holds(self.contexts)) if box.conditions else slice(None)
        values = self.values[:, rows]
        used = {condition.index for condition in box.conditions}
        found = [
            self._best_run(bins, sums_by(bins.codes[rows], bins.size, values))
            for bins in self.bins
            if bins.index not in used and bins.size > 1 and values.size
        ]
        return [condition for _, condition in sorted(found, key=lambda pair: -pair[0])]

    def _sharpened(self, box: Box) -> Box:
        """Move each end of each range, in turn, to the best gap between two rows."""
        conditions = list(box.conditions)
        for place, condition in enumerate(conditions):
            if condition.levels is not None:
                continue
            others = (Condition(condition.index), *conditions[:place], *conditions[place + 1 :])
            rows = np.flatnonzero(Box(others).holds(self.contexts))
            column = self.contexts[condition.index].values
            rows = rows[np.argsort(column[rows])]
            ordered = np.concatenate(([-inf], column[rows], [inf]))
            gaps = np.flatnonzero(ordered[1:] > ordered[:-1])
            if len(gaps) < 3:
                continue
            cuts = (ordered[gaps] + ordered[gaps + 1]) / 2
            below = running(self.values.take(rows, axis=1)).take(gaps, axis=1)
            fee = 2 * log(BINS / 2) * np.isfinite(cuts)
            stop = max(1, np.searchsorted(ordered[gaps], condition.high, side="right") - 1)
            start = np.argmax(self._strength(below[:, [stop]] - below[:, :stop]) - fee[:stop])
            rest = slice(start + 1, None)
            stop = np.argmax(self._strength(below[:, rest] - below[:, [start]]) - fee[rest])
            conditions[place] = replace(
                condition, low=float(cuts[start]), high=float(cuts[rest][stop])
            )
        whole = [Condition(each.index) for each in conditions]
        return Box(tuple(each for each in conditions if each not in whole))

    def boxes(self, depth: int, starts: int = 2) -> list[Box]:
        """Boxes of up to `depth` conditions, grown from the best few single ones; best first."""
        found: dict[Box, float] = {}
        for first in self._ranked(Box(()))[:starts]:
            box = Box((first,))
            for size in range(1, depth + 1):
                box = self._sharpened(box)
                if not box.conditions or box in found:
                    break
                found[box] = self._merit(box)
                hopeless = size > 1 and found[box] < 0
                if size == depth or hopeless or not (more := self._ranked(box)):
                    break
                box = Box((*box.conditions, more[0]))
        return sorted(found, key=lambda box: -found[box])


def binned(contexts: Contexts, count: int = BINS) -> list[Bins]:
    return [Bins.of(contexts, index, count) for index in range(len(contexts))]


def describe_rows(contexts: Contexts, chosen: BoolArray) -> str:
    """The rule of one or two conditions that best picks out these rows, or "" if none does.

    Examples
    --------
    >>> age = Context("age", np.arange(20.0, 80.0))
    >>> describe_rows((age,), age.values > 61)
    'age > 61.5'
    """
    rows = thinned(len(chosen))
    contexts, chosen = take_contexts(contexts, rows), chosen[rows]
    if chosen.all() or not chosen.any():
        return ""
    share = chosen.mean()
    values = np.array([np.full(len(chosen), share * (1 - share)), chosen - share])
    scan = Scan(contexts, binned(contexts), values, upward=True)
    best = scan.boxes(depth=2)[:1]
    return best[0].words(contexts) if best and scan._merit(best[0]) > 0 else ""


def regions(contexts: Contexts) -> Iterator[tuple[str, BoolArray]]:
    """Each level or tenth of each context that holds some rows but not all, and its description.

    Examples
    --------
    >>> sex = Context("sex", np.array([0, 1, 1]), levels=("f", "m"))
    >>> [(words, int(rows.sum())) for words, rows in regions((sex,))]
    [("sex is 'f'", 1), ("sex is 'm'", 2)]
    """
    for index in range(len(contexts)):
        bins = Bins.of(contexts, index, 10)
        for start, stop in pairwise(range(bins.size + 1)):
            rows = bins.codes == start
            if rows.any() and not rows.all():
                yield bins.run(start, stop).words(contexts), rows
