"""A regression surface: a ridge in all columns, with curves and interactions where they show.

A column has several shapes: 1, the column itself, and waves cos(kπu) of its rank u. A term is the
product of two shapes. Terms come in groups, such as one column's curve or one pair's interaction.
A group enters if the residuals lean on one of its first terms, and then has a ridge penalty of its
own, set by marginal likelihood. So a group that entered by luck is mostly shrunk away again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, blocks

# Eight waves follow a step a fifth of the range wide. A pair has the products of four of each.
_WAVES, _PAIR_WAVES = 8, 4
# The prior size of wave k is k to this power: between a kink's -2 and a step's -1.
_DECAY = -1.25
# Each round of screening sees what the last one's fit uncovered.
_ROUNDS = 3
# These bound the time: columns read, columns searched for pairs, and groups of a kind a round.
_MOST_COLUMNS, _MOST_PAIRED, _MOST_ENTERING = 200, 20, 6
# The penalties need only be roughly right, as the fit is flat in them.
_UPDATES = 12
# In standard deviations. A wild value then has no more say than one that is merely far out.
_FAR_CONTEXT, _FAR_RESIDUAL = 30.0, 4.0

type Shape = tuple[int, int]  # a column, and 0 for itself, k for a wave, or -1 for ones
type Group = tuple[tuple[Shape, Shape], ...]
type Shapes = Callable[[Shape], FloatArray]
_ONES = (0, -1)


@dataclass(frozen=True, eq=False)
class Axis:
    """The shapes of one column, each with mean 0 on the rows that it was made from."""

    knots: FloatArray
    shapes: Matrix  # each wave at the knots
    mean: float
    spread: float

    @classmethod
    def of(cls, values: FloatArray) -> Axis:
        kept = np.sort(values)[np.linspace(0, len(values) - 1, 65).astype(int)]
        knots, counts = np.unique(kept, return_counts=True)
        ranks = (counts.cumsum() - counts / 2) / len(kept)
        waves = np.cos(np.pi * np.arange(1, min(_WAVES + 1, len(knots)))[:, None] * ranks)
        waves -= (waves @ counts)[:, None] / len(kept)
        span = float(np.ptp(values)) or 1.0
        return cls(knots, waves, values.mean(), span * (values / span).std() or 1.0)

    def __call__(self, values: FloatArray, wave: int) -> FloatArray:
        if wave > 0:
            return wave**_DECAY * np.interp(values, self.knots, self.shapes[wave - 1])
        return ((values - self.mean) / self.spread).clip(-_FAR_CONTEXT, _FAR_CONTEXT)

    def waves(self, most: int) -> range:
        return range(1, min(most, len(self.shapes)) + 1)


@dataclass(frozen=True, eq=False)
class Surface:
    """A fitted mean, as a function of the columns."""

    axes: dict[int, Axis]
    intercept: float
    slopes: dict[tuple[Shape, Shape], float]

    def __call__(self, x: Matrix) -> FloatArray:
        total = np.full(len(x), self.intercept)
        for rows in blocks(len(x), 16):
            shape = _shapes(self.axes, x[rows])
            for (first, second), slope in self.slopes.items():
                total[rows] += slope * shape(first) * shape(second)
        return total


def fit_surface(x: Matrix, y: FloatArray, weights: FloatArray) -> tuple[Surface, FloatArray]:
    """The weighted mean of `y` given `x`, and its value at each row had that row been left out."""
    weights = weights / weights.max()
    weights *= weights.sum() / (weights @ weights)  # They now sum to the effective size.
    centre = float(np.median(y))
    distances = np.abs(y - centre)
    axes = {j: Axis.of(x[:, j]) for j in range(x.shape[1]) if np.ptp(x[:, j])}
    if not axes or not distances.any():
        mean = float(np.average(y, weights=weights))
        return Surface({}, mean, {}), np.full(len(y), mean)
    scale = float(np.median(distances[distances > 0]))
    y, shape = ((y - centre) / scale).clip(-1e3, 1e3), _shapes(axes, x)
    left = _tamed(y - np.average(y, weights=weights), weights)
    columns = sorted(axes, key=lambda j: -abs(weights * left @ shape((j, 0))))[:_MOST_COLUMNS]
    groups: list[Group] = [tuple(((j, 0), _ONES) for j in columns)]
    axes, tamed = {j: axes[j] for j in columns}, y
    for done in range(_ROUNDS):
        entering = [g for g in _screened(axes, shape, weights * left, groups) if g not in groups]
        if done > 1 and not entering:
            break
        groups += entering
        terms = [term for group in groups for term in group]
        design = np.array([shape(first) * shape(second) for first, second in terms]).T
        member = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        intercept, slopes, leverage = _ridge(design, member, tamed, weights)
        fitted = intercept + design @ slopes
        left = _tamed(y - fitted, weights)
        unseen, tamed = tamed - (tamed - fitted) / (1 - leverage), fitted + left
    summed = dict.fromkeys(terms, 0.0)
    for term, slope in zip(terms, scale * slopes, strict=True):
        summed[term] += slope
    return Surface(axes, centre + scale * intercept, summed), centre + scale * unseen


def _shapes(axes: dict[int, Axis], x: Matrix) -> Shapes:
    @cache
    def shape(which: Shape) -> FloatArray:
        column, wave = which
        return np.ones(len(x)) if wave < 0 else axes[column](x[:, column], wave)

    return shape


def _tamed(residuals: FloatArray, weights: FloatArray) -> FloatArray:
    far = _FAR_RESIDUAL * np.sqrt(np.pi / 2) * np.average(np.abs(residuals), weights=weights)
    return np.clip(residuals, -far, far)


def _screened(
    axes: dict[int, Axis], shape: Shapes, pull: FloatArray, groups: list[Group]
) -> Iterator[Group]:
    """The groups whose squared z-statistic beats 2 log(m), about the largest of m by chance."""

    def strongest(firsts: list[Shape], seconds: list[Shape]) -> list[tuple[int, int]]:
        a, b = (np.array([shape(each) for each in some]) for some in (firsts, seconds))
        found = ((a * pull) @ b.T) ** 2 / ((a * pull) ** 2 @ b.T**2 + 1e-300)
        bar = 2 * np.log(1 + found.size)
        places = zip(*np.nonzero(found > bar), strict=True)
        return [(firsts[i][0], seconds[k][0]) for i, k in sorted(places, key=lambda p: -found[p])]

    def waves(columns: list[int], most: int) -> list[Shape]:
        return [(j, wave) for j in columns for wave in axes[j].waves(most)]

    leaning = strongest([(j, 0) for j in axes] + waves([*axes], _PAIR_WAVES), [_ONES])
    for j in [*dict.fromkeys(j for j, _ in leaning)][:_MOST_ENTERING]:
        yield (((j, 0), _ONES),)
        if len(curve := waves([j], _WAVES)) > 1:
            yield tuple(product(curve, [_ONES]))
    # Pairs among the columns that have already entered are few, and so meet a lower bar.
    entered = [*dict.fromkeys(group[0][0][0] for group in groups[1:])]
    searched = [entered, [*dict.fromkeys([*entered, *axes])][:_MOST_PAIRED]]
    found = [pair for some in searched if (w := waves(some, 2)) for pair in strongest(w, w)]
    for j, k in [*dict.fromkeys((min(p), max(p)) for p in found if p[0] != p[1])][:_MOST_ENTERING]:
        yield tuple(product(waves([j], _PAIR_WAVES), waves([k], _PAIR_WAVES)))


def _ridge(
    design: Matrix, member: IntArray, y: FloatArray, weights: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    """The intercept, slopes and leverages, with each group's penalty by fixed-point updates."""
    size, root = weights.sum(), np.sqrt(weights)
    means, mean = weights @ design / size, weights @ y / size
    x, y = root[:, None] * (design - means), root * (y - mean)
    gram, products = x.T @ x, y @ x
    # Each group's prior variance, as a multiple of the noise's.
    prior = 1 / np.bincount(member)
    for _ in range(_UPDATES):
        penalty = 1 / prior[member]
        inverse = np.linalg.inv(gram + np.diag(penalty))
        slopes = inverse @ products
        freedom = np.bincount(member, 1 - penalty * inverse.diagonal())
        noise = np.sum((y - x @ slopes) ** 2) / max(size - 1 - freedom.sum(), 1) + 1e-12
        prior = (np.bincount(member, slopes**2) / freedom.clip(1e-9) / noise).clip(1e-8, 1e4)
    leverage = weights / size + np.vecdot(x @ inverse, x)
    return float(mean - means @ slopes), slopes, leverage.clip(0, 0.95)
