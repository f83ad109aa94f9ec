"""Highest-density sets, from a mixture of Gaussians whose every parameter follows the contexts.

A network gives each component's share, mean and spread, and is fitted by weighted likelihood. The
score is minus the density, so a set may be several intervals, with gaps between the modes.
Wan, Li and Wu (2025) suggest sets of this form in their footnote 2.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pacopp_stats.common.arrays import Array, BoolArray, FloatArray, IntArray, Matrix, blocks
from pacopp_stats.learners.band import Band, Pieces, Training
from pacopp_stats.learners.network import Network, fit_network
from pacopp_stats.learners.residuals import (
    FEWEST_ROWS,
    Scaling,
    constant_band,
    standardise,
    subsample,
)

_HALVINGS = 36  # They leave 1.5e-11 of a cell.
# Sets are cut this much below their level, so that rounding error never drops a point.
_SLACK = 1e-9
# Below this level densities underflow, and the set is the whole line.
_LOWEST_LEVEL = 1e-300
_MOST_COMPONENTS = 6
# The rise in held-out mean log density, about the share of width saved, that earns a component.
_WORTHWHILE = 0.02


@dataclass(frozen=True, eq=False)
class RewardMixture:
    """Arrays of components by rows."""

    shares: Matrix
    means: Matrix
    sds: Matrix

    def density(self, at: FloatArray) -> FloatArray:
        """Each row's density at its own point."""
        return self._components(at)[0].sum(axis=0)

    def highest(self, level: FloatArray) -> Pieces:
        """Where each row's density reaches its level, or the mode if it nowhere does."""
        bounded = np.flatnonzero(level > _LOWEST_LEVEL)
        row, point = self._take(bounded)._crossings(level[bounded] * (1 - _SLACK))
        order = np.lexsort((point, row))
        row, point = bounded[row[order][::2]], point[order]
        rest = np.flatnonzero(np.bincount(row, minlength=len(level)) == 0)
        mode = self._take(rest)._mode()
        radius = np.where(level[rest] > _LOWEST_LEVEL, 0, np.inf)
        row = np.append(row, rest)
        order = row.argsort(kind="stable")
        lower, upper = np.append(point[::2], mode - radius), np.append(point[1::2], mode + radius)
        return Pieces(row[order], lower[order], upper[order])

    def _take(self, rows: IntArray) -> RewardMixture:
        return RewardMixture(*(part.take(rows, axis=1) for part in vars(self).values()))

    def _components(self, at: FloatArray) -> tuple[Matrix, Matrix]:
        """Each component's part of the density, and its slope."""
        z = ((at - self.means) / self.sds).clip(-40, 40)
        heights = self.shares / (self.sds * math.sqrt(2 * math.pi)) * np.exp(-z * z / 2)
        return heights, -heights * z / self.sds

    def _crossings(self, level: FloatArray) -> tuple[IntArray, FloatArray]:
        """Every point where a row's density crosses its level, and the row.

        Between the components' peaks and inflections, each one's height and slope are monotone, so
        a cell's ends bound the mixture and its slope. A grid alone could step over a narrow piece.
        """
        # Beyond these many standard deviations, the components together are below the level.
        radius = np.sqrt(2 * np.maximum(-np.log(self.sds) - np.log(level), 1)) * self.sds
        ends = [(self.means - radius).min(axis=0), (self.means + radius).max(axis=0)]
        turns = [self.means - self.sds, self.means, self.means + self.sds]
        knots = np.sort(np.vstack([*ends, *turns]), axis=0)
        row = np.tile(np.arange(len(level)), len(knots) - 1)
        left, right = knots[:-1].ravel(), knots[1:].ravel()
        found = []
        for halving in range(_HALVINGS + 1):
            cells, wanted = self._take(row), level[row]
            (height0, slope0), (height1, slope1) = map(cells._components, (left, right))
            starts_in, ends_in = height0.sum(axis=0) >= wanted, height1.sum(axis=0) >= wanted
            settled = (
                (np.minimum(slope0, slope1).sum(axis=0) >= 0)
                | (np.maximum(slope0, slope1).sum(axis=0) <= 0)
                | (np.minimum(height0, height1).sum(axis=0) >= wanted)
                | (np.maximum(height0, height1).sum(axis=0) < wanted)
                | (halving == _HALVINGS)
            )
            inside, outside = np.where(starts_in, [left, right], [right, left])
            crossed = settled & (starts_in != ends_in)
            found.append((row[crossed], inside[crossed], outside[crossed]))
            row, left, right = row[~settled], left[~settled], right[~settled]
            if not len(row):
                break
            middle = (left + right) / 2
            row, left, right = np.tile(row, 2), np.append(left, middle), np.append(middle, right)
        row, inside, outside = map(np.concatenate, zip(*found, strict=True))
        # Each of these cells has one crossing, which is found by bisection and rounded outward.
        cells, wanted = self._take(row), level[row]
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            reached = cells.density(middle) >= wanted
            inside, outside = np.where(reached, middle, inside), np.where(reached, outside, middle)
        return row, outside

    def _mode(self) -> FloatArray:
        """The highest of the peaks that are reached by climbing from each component's mean."""
        peaks = self.means.copy()
        for peak in peaks:
            for _ in range(_HALVINGS):
                heights, slopes = self._components(peak)
                peak += slopes.sum(axis=0) / (heights / self.sds**2).sum(axis=0)
        highest = np.argmax([self.density(peak) for peak in peaks], axis=0)
        return np.choose(highest, peaks)


@dataclass(frozen=True, eq=False)
class DensityBand:
    """The rewards whose fitted density is at least minus the threshold."""

    scaling: Scaling
    network: Network
    # No component is narrower, in units of the residuals.
    floor: float

    linear = None

    def score(self, x: Matrix, y: FloatArray) -> FloatArray:
        scores = np.empty(len(x))
        for rows in blocks(len(x), 32):
            trend, mixture = self._fitted(x[rows])
            scores[rows] = mixture.density((y[rows] - trend) / self.scaling.scale)
        return scores / -self.scaling.scale

    def sets(self, x: Matrix, threshold: FloatArray) -> Pieces:
        scale = self.scaling.scale
        found = [(np.zeros(0, dtype=int), np.zeros(0), np.zeros(0))]
        levels = np.broadcast_to(threshold * -scale, len(x))
        for rows in blocks(len(x), 64):
            trend, mixture = self._fitted(x[rows])
            pieces = mixture.highest(levels[rows])
            lower, upper = trend[pieces.row] + scale * np.array([pieces.lower, pieces.upper])
            found.append((rows.start + pieces.row, lower, upper))
        return Pieces(*map(np.concatenate, zip(*found, strict=True)))

    def crossed(self, pieces: Pieces, tolerance: float) -> BoolArray:
        return pieces.lower >= pieces.upper

    def _fitted(self, x: Matrix) -> tuple[FloatArray, RewardMixture]:
        features = self.scaling.features(x)
        return self.scaling.trend(features), _mixture(self.network(features), self.floor)


def fit_density(training: Training) -> Band:
    """A weighted mixture with as many components as held-out training rows reward."""
    sample = subsample(training, 20_000)
    gaps = np.diff(np.unique(sample.y))
    if len(sample.y) < FEWEST_ROWS or not len(gaps):
        return constant_band(sample)
    scaling, rows = standardise(sample)
    # Without a floor, a component would collapse onto tied rewards.
    floor = max(0.005, float(gaps.min()) / scaling.scale / 2)
    rows = replace(rows, values=rows.values.clip(-100, 100))
    fits: list[tuple[float, Network]] = []
    for components in range(1, _MOST_COMPONENTS + 1):
        levels = (np.arange(components) + 0.5) / components
        log_sds = np.linspace(-0.1, 0.1, components) - np.log(components) / 2
        start = np.concatenate([np.zeros(components), rows.quantiles(levels), log_sds])
        network, loss = fit_network(rows, partial(_deviance, floor=floor), start, training.rng)
        fits.append((loss + _WORTHWHILE * components, network))
        best = int(np.argmin([price for price, _ in fits]))
        if len(fits) - best > 2:  # Two more components in a row did not pay.
            break
    return DensityBand(scaling, fits[best][1], floor)


def _mixture(outputs: Array, floor: float) -> RewardMixture:
    """The mixture that a network's outputs stand for."""
    logits, means, log_sds = np.split(outputs, 3)
    odds = np.exp(np.maximum(logits - logits.max(axis=0), -30))
    return RewardMixture(odds / odds.sum(axis=0), means, floor + np.exp(log_sds.clip(-15, 15)))


def _deviance(outputs: Array, values: Array, floor: float) -> tuple[Array, Array]:
    """Minus the log density, up to a constant, and its slope in each output."""
    mixture = _mixture(outputs, floor)
    z = (values - mixture.means) / mixture.sds
    logs = np.log(mixture.shares / mixture.sds) - z * z / 2
    largest = logs.max(axis=0)
    blame = np.exp(np.maximum(logs - largest, -30))
    total = blame.sum(axis=0)
    blame /= total
    slopes = [
        mixture.shares - blame,
        -blame * z / mixture.sds,
        blame * (1 - z * z) * (1 - floor / mixture.sds),
    ]
    return -largest - np.log(total), np.concatenate(slopes)
