"""Many fixed regions of the contexts, and the sums of some lines of values over each at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations

import numpy as np

from pacopp_stats.arrays import BoolArray, IntArray, Matrix, blocks
from pacopp_stats.contexts import Context
from pacopp_stats.errors import listing
from pacopp_stats.models.inputs import Contexts
from pacopp_stats.models.rules import Bins, Condition, binned, runs, sums_by

_MOST_IN_PAIRS = 24
_MOST_IN_TRIPLES = 12


@dataclass(frozen=True, eq=False)
class Region:
    """Rows that meet all of some conditions or, given a parity, an even or odd number of them."""

    conditions: tuple[Condition, ...] = ()
    parity: int | None = None

    def holds(self, contexts: Contexts) -> BoolArray:
        met = sum((each.holds(contexts) for each in self.conditions), np.zeros(1, np.uint8))
        return met == len(self.conditions) if self.parity is None else met % 2 == self.parity

    def words(self, contexts: Contexts) -> str:
        parts = [each.words(contexts) for each in self.conditions]
        if self.parity is None:
            return f"where {' and '.join(parts)}" if parts else "overall"
        if len(parts) == 1:
            return f"outside {parts[0]}"
        counts = [["both or neither", "just one"], ["none or two", "one or all"]][len(parts) - 2]
        return f"where {counts[self.parity]} of {listing(parts, quote=False)} hold"


# Sums with a column for each region, and a function that builds the region of a column.
_Family = tuple[Matrix, Callable[[int], Region]]


def screen(contexts: Contexts, lines: Matrix) -> _Family:
    """Sum the lines over every region. Only the few regions that stand out are ever built."""
    bins = binned(contexts, 5)
    sums, builders = zip(*_margins(bins, lines), *_parities(contexts, bins, lines), strict=True)
    starts = np.cumsum([0, *(each.shape[1] for each in sums)])

    def region(place: int) -> Region:
        family = np.searchsorted(starts, place, side="right") - 1
        return builders[family](place - starts[family])

    return np.hstack(sums), region


@cache
def _spans(size: int) -> Matrix:
    """Which bins are in each run of bins."""
    starts, stops = runs(size)
    each = np.arange(size)[:, None]
    return ((each >= starts) & (each < stops)).astype(float)


def _margins(bins: list[Bins], lines: Matrix) -> Iterator[_Family]:
    """All rows; each level of a context; each run of its fifths, and what a middle run leaves."""
    total = lines.sum(axis=1, keepdims=True)
    yield total, lambda _: Region()
    for each in bins:
        sums = sums_by(each.codes, each.size, lines)
        if each.edges is None:
            yield sums, partial(_level, each)
        elif each.size > 1:
            inside = sums @ _spans(each.size)
            yield np.hstack((inside, total - inside)), partial(_run, each)


def _level(bins: Bins, place: int) -> Region:
    return Region((bins.run(place, place + 1),))


def _run(bins: Bins, place: int) -> Region:
    starts, stops = runs(bins.size)
    outside, place = divmod(place, len(starts))
    condition = bins.run(starts[place], stops[place])
    if condition == Condition(bins.index):
        return Region()
    return Region((condition,), 0 if outside else None)


def _parities(contexts: Contexts, bins: list[Bins], lines: Matrix) -> Iterator[_Family]:
    """The chequerboards that halves of two or three contexts make, which show interactions."""
    halves = [half for each in bins if (half := _half(contexts[each.index], each))]
    upper = np.array([half.holds(contexts) for half in halves[:_MOST_IN_PAIRS]])
    for order, most in (2, _MOST_IN_PAIRS), (3, _MOST_IN_TRIPLES):
        chosen = np.array(list(combinations(range(min(len(halves), most)), order)))
        if len(chosen):
            odd = np.zeros((len(lines), len(chosen)))
            for rows in blocks(lines.shape[1], len(chosen)):
                odd += lines[:, rows] @ np.logical_xor.reduce(upper[chosen.T, rows]).astype(float).T
            even = lines.sum(axis=1, keepdims=True) - odd
            yield np.hstack((even, odd)), partial(_board, halves, chosen)


def _board(halves: list[Condition], chosen: IntArray, place: int) -> Region:
    parity, place = divmod(place, len(chosen))
    return Region(tuple(halves[each] for each in chosen[place]), parity)


def _half(context: Context, bins: Bins) -> Condition | None:
    """The upper half of a context, or the commonest of its levels."""
    if bins.size < 2:
        return None
    if bins.edges is None:
        level = int(np.bincount(bins.codes).argmax())
        return bins.run(level, level + 1)
    middle = bins.edges[[bins.size // 2, (bins.size + 1) // 2]].mean()
    return Condition(bins.index, low=float(middle))
