"""The check of a logger against the log: do its weights give each region its due?

Within a region of contexts and a group of actions, the capped weights have a known expectation
if the logger is right. A gap there is coverage that some rewards could lose. The regions lie
along each context, or wherever a general learner that did not see their rows puts them.

A gap is clear if it is z standard errors, by the larger of the variance seen and the one that the
logger implies. Along the contexts, z is Bonferroni's for all the regions and groups together.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import special

from pacopp_stats.behavior.estimation.inputs import Covariates, take_covariates
from pacopp_stats.behavior.selection.probe import Outlines
from pacopp_stats.behavior.selection.rules import Bins, Condition, binned, runs
from pacopp_stats.behavior.selection.scan import describe_rows
from pacopp_stats.checks.gaps import Gaps
from pacopp_stats.common.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    Selection,
    blocks,
    sums_by,
    thinned,
)
from pacopp_stats.sampling.units import INDEPENDENT, Sampling

# The chance of a false alarm among the regions along the contexts.
_FALSE_ALARM = 0.001
# As a share of epsilon: a smaller gap is let pass, however sure, since no model is exact.
TOLERANCE = 1 / 8
# Every region is screened on so many rows, and so many are then measured on all.
_SCREENED_ROWS, _SHORT_LIST = 30_000, 8
# A region that can be put into words is named, unless its gap is under this share of the learner's.
_NAMED_SHARE = 0.6
# From so many rows, a range as thin as a twenty-fifth of a context can show a gap.
_FINE_FROM = 3000
_NO_GAP = 0.0, 0.0, ""


@dataclass(frozen=True, eq=False)
class Region:
    """The rows that meet a condition, or that do not. With none, all rows."""

    condition: Condition | None = None
    outside: bool = False

    def holds(self, contexts: Covariates) -> BoolArray:
        if self.condition is None:
            return np.ones(1, dtype=bool)
        return self.condition.holds(contexts) != self.outside

    def words(self, contexts: Covariates) -> str:
        if self.condition is None:
            return "overall"
        return f"{'outside' if self.outside else 'where'} {self.condition.words(contexts)}"


@dataclass(frozen=True)
class Misfit:
    """The largest clear gap, less two standard errors; whether it is too large; and its place."""

    gap: float
    failed: bool
    where: str
    most: float = 0.0  # the largest clear gap, plus two standard errors
    counted: float = 0.0  # what calibration counts as missed for it, in place of a refusal


@dataclass(frozen=True, eq=False)
class _Suspect:
    """Some rows and a group of actions, whose gap is clear if it is z standard errors."""

    inside: BoolArray
    group: int
    z: float
    among: int  # the rows that could have been inside
    region: Region | None  # None if it is the learner's


def find_misfit(
    contexts: Covariates,
    weighted: Gaps,
    outlines: Sequence[Outlines] = (),
    *,
    epsilon: float,
    sampling: Sampling = INDEPENDENT,
    copies: IntArray | None = None,
) -> Misfit:
    """Look for a region, the learner's `outlines` among them, in which the logger is wrong.

    Where rows are repeated, `copies` says how often each is there.
    """
    if not weighted.names:
        return Misfit(0.0, False, "")
    suspects = list(_along_contexts(contexts, weighted, epsilon))
    suspects += [suspect for each in outlines for suspect in _outlined(each, weighted)]
    found = _measure(contexts, weighted, suspects, sampling, copies) if suspects else _NO_GAP
    gap, most, where = found
    return Misfit(gap, gap > TOLERANCE * epsilon, where, most)


def _beyond(weighted: Gaps, found: Matrix, variances: Matrix, z: float | FloatArray) -> Matrix:
    """What is left of each gap after z standard errors."""
    return (found if weighted.one_sided else np.abs(found)) - z * np.sqrt(variances)


def _screened(weighted: Gaps, rows: Selection) -> tuple[Matrix, Matrix]:
    """The gaps and their variances, a block at a time: each row takes a dozen actions to check."""
    positions = np.arange(len(weighted))[rows]
    parts = [weighted.moments(positions[block])[:2] for block in blocks(len(positions), 16)]
    gaps, variances = map(np.hstack, zip(*parts, strict=True))
    return gaps, variances


def _along_contexts(contexts: Covariates, weighted: Gaps, epsilon: float) -> Iterator[_Suspect]:
    size = len(weighted)
    gaps, variances = _screened(weighted, rows := thinned(size, _SCREENED_ROWS))
    # Where few rows carry the weight, it takes more of them to show the same gap.
    if size > _SCREENED_ROWS and (noise := variances[0].mean() / 10) > 1.5:
        rows = thinned(size, int(_SCREENED_ROWS * min(noise, 30)))
        gaps, variances = _screened(weighted, rows)
    sums, region = _screen(take_covariates(contexts, rows), np.vstack((gaps, gaps**2, variances)))
    found, squares, modelled = np.split(sums, 3)
    screened, z = gaps.shape[1], float(-special.ndtri(_FALSE_ALARM / 2 / found.size))
    # What would be left of each gap beyond chance, if all rows bore the sample out.
    spread = np.maximum(squares, modelled).clip(0) * screened / size
    hopes = _beyond(weighted, found, spread, z) / screened
    best = np.unravel_index(np.argsort(-hopes, axis=None)[:_SHORT_LIST], hopes.shape)
    for group, place in zip(*best, strict=True):
        if hopes[group, place] > (0 if screened == size else TOLERANCE * epsilon / 2):
            each = region(int(place))
            yield _Suspect(np.broadcast_to(each.holds(contexts), size), int(group), z, size, each)


def _outlined(outlines: Outlines, weighted: Gaps) -> Iterator[_Suspect]:
    if not len(rows := np.flatnonzero(outlines.scored)):
        return
    (gaps, variances), inside = _screened(weighted, rows), outlines.inside[:, rows].T.astype(float)
    found, squares, modelled = (each @ inside for each in (gaps, gaps**2, variances))
    hopes = _beyond(weighted, found, np.maximum(squares, modelled), outlines.z)
    group, place = np.unravel_index(np.where(hopes > 0, np.abs(found), -1).argmax(), hopes.shape)
    if hopes[group, place] > 0:
        yield _Suspect(
            outlines.inside[place], int(group), float(outlines.z[place]), len(rows), None
        )


def _measure(
    contexts: Covariates,
    weighted: Gaps,
    suspects: list[_Suspect],
    sampling: Sampling,
    copies: IntArray | None,
) -> tuple[float, float, str]:
    """The least and the most that the suspects' largest clear gap may be, on all their rows."""
    sums = np.zeros((len(suspects), 3))

    def gaps_by_block() -> Iterator[Matrix]:
        for rows in blocks(len(weighted), 8):
            gaps, variances, expected = weighted.moments(rows)
            variances = variances if copies is None else variances * copies[rows]
            lines = np.empty((len(suspects), gaps.shape[1]))
            for each, line, own in zip(suspects, lines, sums, strict=True):
                inside = each.inside[rows].astype(float)
                np.multiply(gaps[each.group], inside, out=line)
                own += line.sum(), expected[each.group] @ inside, variances[each.group] @ inside
            yield lines

    squares = sampling.sums_of_squares(gaps_by_block())
    found, due, modelled = sums.T
    spread = np.maximum(modelled, squares)
    counts = np.array([each.among for each in suspects])
    z = np.array([each.z for each in suspects])
    clear = _beyond(weighted, found, spread, z) > 1e-9 * counts
    if not clear.any():
        return _NO_GAP
    gaps, most = (np.where(clear, _beyond(weighted, found, spread, z) / counts, 0) for z in (2, -2))
    place = int(np.argmax(gaps * [_NAMED_SHARE if each.region is None else 1 for each in suspects]))
    worst = suspects[place]
    owed = due[place] / worst.among
    carried = owed + found[place] / worst.among
    words = (
        f"{weighted.names[worst.group]} {_place(worst, contexts)} carry {abs(carried):.1%} of the "
        f"weight, where {abs(owed):.1%} was expected"
    )
    return float(gaps.max()), float(most.max()), words


def _place(suspect: _Suspect, contexts: Covariates) -> str:
    if suspect.region is not None:
        return suspect.region.words(contexts)
    rule = describe_rows(contexts, suspect.inside) if suspect.among == len(suspect.inside) else ""
    if rule and not rule.endswith("(roughly)"):
        return f"where {rule}"
    return "in a region that a neural network found" + (rule and f", where {rule},")


# Sums with a column for each region, and a function that builds the region of a column.
_Family = tuple[Matrix, Callable[[int], Region]]


def _screen(contexts: Covariates, lines: Matrix) -> _Family:
    """Sum the lines over every region. Only the few regions that stand out are ever built."""
    bins = binned(contexts, 5 if lines.shape[1] < _FINE_FROM else 25)
    sums, builders = zip(*_margins(bins, lines), strict=True)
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
    """All rows; each level of a context; each run of its bins, and what a middle run leaves."""
    total = lines.sum(axis=1, keepdims=True)
    yield total, lambda _: Region()
    for each in bins:
        sums = sums_by(each.codes, each.size, lines)
        if each.edges is None:
            yield sums, partial(_region, each)
        elif each.size > 1:
            inside = sums @ _spans(each.size)
            yield np.hstack((inside, total - inside)), partial(_region, each)


def _region(bins: Bins, place: int) -> Region:
    if bins.edges is None:
        return Region(bins.run(place, place + 1))
    starts, stops = runs(bins.size)
    outside, place = divmod(place, len(starts))
    condition = bins.run(starts[place], stops[place])
    return Region() if condition == Condition(bins.index) else Region(condition, bool(outside))
