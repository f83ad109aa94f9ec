"""The check of a logger against the log: do its weights give each region its due?

Within a region of contexts and a group of actions, the capped weights have a known expectation
if the logger is right. A gap there is coverage that some rewards could lose.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations

import numpy as np
from scipy import special

from pacopp_stats.actions import Actions
from pacopp_stats.arrays import Array, BoolArray, IntArray, Matrix, blocks
from pacopp_stats.contexts import Context
from pacopp_stats.errors import listing
from pacopp_stats.models.inputs import Contexts, take_contexts, thinned
from pacopp_stats.models.rules import Bins, Condition, binned, runs, sums_by
from pacopp_stats.models.scan import Scan
from pacopp_stats.models.tallies import Tally

_LEVEL = 0.001
_SCREENED_ROWS = 30_000
_SHORT_LIST = 8
_MOST_IN_PAIRS = 24
_MOST_IN_TRIPLES = 12


@dataclass(frozen=True)
class Misfit:
    """The largest gap beyond chance, whether it is too large, and where it lies."""

    gap: float
    failed: bool
    where: str


@dataclass(frozen=True, eq=False)
class _Region:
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


# Sums of a tally's lines over some regions, and a function that builds the region at a place.
_Family = tuple[Matrix, Callable[[int], _Region]]


def find_misfit(
    contexts: Contexts,
    taken: Array,
    target: Actions,
    logger: Actions,
    cap: float,
    *,
    epsilon: float,
    training: BoolArray | None,
    unit: IntArray | None,
    action: Context,
) -> Misfit:
    """Look for a region in which the weighted actions are not what the logger implies.

    Every region is screened on a sample, and the most suspect are then measured on all rows.
    Regions that are grown from the `training` rows are measured on the others.

    Examples
    --------
    >>> from pacopp_stats.actions import Categorical
    >>> arm = Context("arm", (np.arange(4000) % 4 == 0).astype(int), levels=("a", "b"))
    >>> always, even = Categorical.constant(np.eye(2)[1]), Categorical.constant(np.full(2, 0.5))
    >>> options = dict(epsilon=0.1, training=None, unit=None, action=arm)
    >>> find_misfit((), arm.values, always, even, 2.0, **options).where
    "rows with arm = 'b' overall carry 50.0% of the weight, where 100.0% was expected"
    """
    size = len(taken)
    # A cap of 0 would hide everything, and one above the root of the rows only adds noise.
    tally = Tally.of(taken, target, logger, min(cap or 20.0, max(np.sqrt(size), 20.0)), action)
    if not tally.names:
        return Misfit(0.0, False, "")
    rows = thinned(size, _SCREENED_ROWS)
    sample, (gaps, variances) = take_contexts(contexts, rows), tally.terms(rows)[:2]
    lines = np.vstack((gaps, gaps**2, variances))
    screened = lines.shape[1]
    bins = binned(sample, 5)
    families = [*_margins(bins, lines), *_parities(sample, bins, lines, 2)]
    # Deeper looks cost more than the rest of a small fit, where they need a hint to find anything.
    deep = bool(contexts) and (size >= 5000 or _excess(families, 3.5).max() > 0)
    if deep:
        families += _parities(sample, bins, lines, 3)
    z = -special.ndtri(_LEVEL / 4 / (len(gaps) * sum(sums.shape[1] for sums, _ in families)))
    hopes = _excess(families, z * np.sqrt(screened / size)) / screened
    ends = np.cumsum([sums.shape[1] for sums, _ in families])
    suspects: list[tuple[_Region, int, BoolArray | None, float]] = []
    for flat in np.argsort(-hopes, axis=None)[:_SHORT_LIST]:
        group, place = divmod(int(flat), hopes.shape[1])
        if hopes[group, place] > (0 if screened == size else epsilon / 8):
            family = np.searchsorted(ends, place, side="right")
            sums, region = families[family]
            suspects.append((region(place - ends[family] + sums.shape[1]), group, None, z))
    if deep:
        if training is None or training.all() or not training.any():
            training = np.arange(size) % 2 == 0 if unit is None else unit % 2 == 0
        grown = _grown(sample, gaps, variances, training[rows], epsilon)
        z = -special.ndtri(_LEVEL / 4 / _SHORT_LIST)
        suspects += [(region, group, ~training, z) for region, group in grown]
    gap, where = _measure(contexts, tally, suspects, unit)
    return Misfit(gap, gap > epsilon / 4, where)


def _excess(families: list[_Family], z: float) -> Matrix:
    """Each group's summed gap in each region, less z standard errors."""
    gaps, squares, variances = np.split(np.hstack([sums for sums, _ in families]), 3)
    return np.abs(gaps) - z * np.sqrt(np.maximum(np.maximum(squares, variances), 0)) - 1e-9


@cache
def _spans(size: int) -> Matrix:
    """Which bins are in each run of bins."""
    starts, stops = runs(size)
    each = np.arange(size)[:, None]
    return ((each >= starts) & (each < stops)).astype(float)


def _margins(bins: list[Bins], lines: Matrix) -> Iterator[_Family]:
    """All rows; each level of a context; each run of its fifths, and what a middle run leaves."""
    total = lines.sum(axis=1, keepdims=True)
    yield total, lambda _: _Region()
    for each in bins:
        sums = sums_by(each.codes, each.size, lines)
        if each.edges is None:
            yield sums, partial(_level, each)
        elif each.size > 1:
            inside = sums @ _spans(each.size)
            yield np.hstack((inside, total - inside)), partial(_run, each)


def _level(bins: Bins, place: int) -> _Region:
    return _Region((bins.run(place, place + 1),))


def _run(bins: Bins, place: int) -> _Region:
    starts, stops = runs(bins.size)
    outside, place = divmod(place, len(starts))
    condition = bins.run(starts[place], stops[place])
    if condition == Condition(bins.index):
        return _Region()
    return _Region((condition,), 0 if outside else None)


def _parities(contexts: Contexts, bins: list[Bins], lines: Matrix, order: int) -> list[_Family]:
    """The chequerboards that halves of two or three contexts make, which show interactions."""
    halves = [half for each in bins if (half := _half(contexts[each.index], each))]
    halves = halves[: _MOST_IN_PAIRS if order == 2 else _MOST_IN_TRIPLES]
    if len(halves) < order:
        return []
    chosen = np.array(list(combinations(range(len(halves)), order)))
    upper = np.array([half.holds(contexts) for half in halves])
    odd = np.zeros((len(lines), len(chosen)))
    for rows in blocks(lines.shape[1], len(chosen)):
        odd += lines[:, rows] @ np.logical_xor.reduce(upper[:, rows][chosen.T]).T.astype(float)

    def region(place: int) -> _Region:
        parity, place = divmod(place, len(chosen))
        return _Region(tuple(halves[each] for each in chosen[place]), parity)

    return [(np.hstack((lines.sum(axis=1, keepdims=True) - odd, odd)), region)]


def _half(context: Context, bins: Bins) -> Condition | None:
    """The upper half of a context, or the commonest of its levels."""
    if bins.size < 2:
        return None
    if bins.edges is None:
        level = int(np.bincount(bins.codes).argmax())
        return bins.run(level, level + 1)
    middle = bins.edges[[bins.size // 2, (bins.size + 1) // 2]].mean()
    return Condition(bins.index, low=float(middle))


def _grown(
    contexts: Contexts, gaps: Matrix, variances: Matrix, training: BoolArray, epsilon: float
) -> Iterator[tuple[_Region, int]]:
    """Boxes in which the training rows' gaps stand out, each with its worst group of actions."""
    rows = np.flatnonzero(training)
    gaps, variances = gaps[:4, rows], np.maximum(variances[:4, rows], gaps[:4, rows] ** 2)
    spread = variances.mean(axis=1, keepdims=True) if len(rows) else np.zeros(1)
    if not spread.any():
        return
    contexts = take_contexts(contexts, rows)
    centred = (gaps - gaps.mean(axis=1, keepdims=True)) / np.sqrt(spread + 1e-12)
    scan = Scan(contexts, binned(contexts), np.vstack((np.ones(len(rows)), centred)))
    for box in scan.boxes(depth=3)[:2]:
        means = np.abs(gaps @ box.holds(contexts)) / len(rows)
        if means.max() > epsilon / 8:
            yield _Region(box.conditions), int(means.argmax())


def _measure(
    contexts: Contexts,
    tally: Tally,
    suspects: list[tuple[_Region, int, BoolArray | None, float]],
    unit: IntArray | None,
) -> tuple[float, str]:
    """The largest gap beyond chance among the suspects, measured on all their rows."""
    if not suspects:
        return 0.0, ""
    size = len(tally.taken)
    sums = np.zeros((len(suspects), 4))
    clusters = np.zeros((len(suspects), 0 if unit is None else int(unit.max()) + 1))
    for rows in blocks(size, 8):
        gaps, variances, expected = tally.terms(rows)
        part = take_contexts(contexts, rows)
        for place, (region, group, among, _) in enumerate(suspects):
            inside = region.holds(part) & (True if among is None else among[rows])
            gap = gaps[group] * inside
            others = (variances[group] * inside).sum(), (expected[group] * inside).sum()
            sums[place] += gap.sum(), gap @ gap, *others
            if unit is not None:
                np.add.at(clusters[place], unit[rows], gap)
    if unit is not None:
        sums[:, 1] = (clusters**2).sum(axis=1)
    counts = np.array([size if among is None else max(among.sum(), 1) for *_, among, _ in suspects])
    errors = np.sqrt(sums[:, 1:3].max(axis=1))
    beyond = (np.abs(sums[:, 0]) - errors * [z for *_, z in suspects]) / counts
    worst = int(beyond.argmax())
    if beyond[worst] <= 0:
        return 0.0, ""
    region, group, *_ = suspects[worst]
    difference, due = sums[worst, [0, 3]] / counts[worst]
    return float(beyond[worst]), (
        f"{tally.names[group]} {region.words(contexts)} carry {due + difference:.1%} of the "
        f"weight, where {due:.1%} was expected"
    )
