"""The simplest region that takes in some marked rows, and few others."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from scipy import special

from pacopp_stats.behavior.estimation.basis import Form, inverse_root
from pacopp_stats.behavior.estimation.inputs import Covariates, Regressors, take_covariates
from pacopp_stats.behavior.estimation.multinomial import Multinomial
from pacopp_stats.behavior.selection.rules import Box, binned
from pacopp_stats.behavior.selection.scan import Scan
from pacopp_stats.behavior.selection.scores import Cut, Factors, term_values
from pacopp_stats.common.arrays import BoolArray, FloatArray

type Parts = tuple[Box | Cut, ...]
# A simpler region wins unless it loses this share of the marked rows more.
_SIMPLER = 0.2
# These bound the time, and keep the region short enough to read.
_MOST_BOXES, _MOST_LEVELS, _MOST_TERMS, _MOST_CURVED = 3, 50, 200, 10
_MOST_SLANTS = 25  # the terms that a slab may tilt along
_FEWEST_MARKED = 5  # in any box but the first, or it may only be fitting single rows
# A term is dropped from a score if it moves it by under this share of what the weightiest does.
_SLIGHT = 0.06


def outline(contexts: Covariates, marked: BoolArray, missed: float) -> Parts:
    """Nothing, if these contexts cannot tell the marked rows from the rest.

    Leaving a marked row outside is `missed` times worse than taking in another.
    """
    if marked.all() or not marked.any() or not contexts:
        return ()
    best: Parts = ()
    least, slack = math.inf, _SIMPLER * marked.sum()
    for parts, numbers in _candidates(contexts, marked, missed):
        inside = np.any([part.holds(contexts) for part in parts], axis=0)
        loss = missed * (marked & ~inside).sum() + (inside & ~marked).sum()
        if loss < least - slack and _describes(inside, marked, numbers):
            best, least = parts, loss
        if least <= slack:
            break
    return best


def _describes(inside: BoolArray, marked: BoolArray, numbers: float) -> bool:
    """Whether a region with so many free numbers parts the rows clearly, and beyond chance."""
    if inside.all() or not inside.any():
        return False

    def entropy(rows: BoolArray) -> float:
        return float(len(rows) * special.entr([rows.mean(), 1 - rows.mean()]).sum())

    gain = entropy(marked) - entropy(marked[inside]) - entropy(marked[~inside])
    parted = marked[inside].mean() >= 0.6 and marked[~inside].mean() <= marked.mean() / 4
    return bool(parted and gain > numbers * math.log(len(marked)) / 2)


def _candidates(
    contexts: Covariates, marked: BoolArray, missed: float
) -> Iterator[tuple[Parts, float]]:
    """Regions from simple to full, each with the count of its free numbers."""
    boxes = _boxes(contexts, marked)

    def first(count: int) -> tuple[Parts, float]:
        freedom = sum(box.freedom(contexts) for box in boxes[:count])
        return tuple(boxes[:count]), 2 * freedom / math.log(len(marked))

    yield from map(first, range(1, len(boxes) + 1))
    terms: list[Factors] = [
        ((index, level),)
        for index, each in enumerate(contexts)
        if len(each.levels or ()) <= _MOST_LEVELS
        for level in ([None] if each.levels is None else range(1, len(each.levels)))
    ]
    numbers = [term[0] for term in terms if term[0][1] is None]
    curves = combinations_with_replacement(numbers, 2) if len(numbers) <= _MOST_CURVED else ()
    for some in terms, [*terms, *curves]:
        if 0 < len(some) <= _MOST_TERMS and (cut := _cut(contexts, marked, some, missed)):
            yield (cut,), len(cut.terms) + 1
        if some is terms and 1 < len(terms) <= _MOST_SLANTS:
            yield (_slab(contexts, marked, terms, missed),), len(terms) + 1


def _boxes(contexts: Covariates, marked: BoolArray) -> list[Box]:
    """The best box, then the best for the rows that it leaves, and so on."""
    boxes: list[Box] = []
    while len(boxes) < _MOST_BOXES and 0 < (share := marked.mean()) < 1:
        values = np.array([np.full(len(marked), share * (1 - share)), marked - share])
        if not (found := Scan(contexts, binned(contexts), values, exact=True).boxes(depth=3)):
            break
        if boxes and marked[found[0].holds(contexts)].sum() < _FEWEST_MARKED:
            break
        boxes.append(found[0])
        if not len(rest := np.flatnonzero(~found[0].holds(contexts))):
            break
        contexts, marked = take_covariates(contexts, rest), marked[rest]
    return boxes


def _cut(
    contexts: Covariates, marked: BoolArray, terms: list[Factors], missed: float
) -> Cut | None:
    """The score from a logistic regression on the terms that matter, cut where it loses least."""
    centres = _centres(contexts)
    lines = np.array([term_values(term, contexts, centres) for term in terms])
    sizes = np.abs(_slopes(lines, marked)) * lines.std(axis=1)
    kept = [place for place in np.argsort(-sizes) if sizes[place] > _SLIGHT * sizes.max()]
    if not kept:
        return None
    slopes = tuple(_slopes(lines[kept], marked).tolist())
    cut = Cut(tuple(terms[place] for place in kept), slopes, centres, 0.0)
    return _with_edge(cut, contexts, marked, missed)


def _slab(contexts: Covariates, marked: BoolArray, terms: list[Factors], missed: float) -> Cut:
    """The rows near the plane that the marked ones hug, by the square of their distance.

    A thin slab needs every product, however slight, and a regression cannot place so many.
    """
    centres = _centres(contexts)
    lines = np.array([term_values(term, contexts, centres) for term in terms])
    spread = np.cov(lines)
    white = inverse_root(spread, spread.diagonal())
    axes = white @ np.linalg.eigh(white.T @ np.cov(lines[:, marked], bias=True) @ white)[1]
    normal = axes[:, :1].sum(axis=1)  # There is none if no term varies.
    middle, order = (normal @ lines[:, marked]).mean(), np.argsort(-(normal**2) * spread.diagonal())
    slopes = {terms[i]: 2 * middle * normal[i] for i in order}
    for i, j in combinations_with_replacement(order, 2):
        slopes[terms[i] + terms[j]] = -normal[i] * normal[j] * (1 if i == j else 2)
    cut = Cut(tuple(slopes), tuple(map(float, slopes.values())), centres, 0.0)
    return _with_edge(cut, contexts, marked, missed)


def _centres(contexts: Covariates) -> tuple[float, ...]:
    return tuple(0.0 if each.levels else float(each.values.mean()) for each in contexts)


def _with_edge(cut: Cut, contexts: Covariates, marked: BoolArray, missed: float) -> Cut:
    scores, codes = np.unique(cut.scores(contexts), return_inverse=True)
    last = np.bincount(codes, np.where(marked, missed, -1)).cumsum().argmin()
    return replace(cut, edge=float(scores[last : last + 2].mean()))


def _slopes(lines: FloatArray, marked: BoolArray) -> FloatArray:
    x = np.vstack((np.ones(len(marked)), lines)).T
    inputs = Regressors(x, ("",) * x.shape[1], ())
    basis = Form.of(inputs).basis(inputs)
    solved = Multinomial(basis, marked.astype(int), 2).solve(tolerance=1e-3)
    return (solved @ basis.change.T)[0, 1:]
