"""Doses on the scale of their own normal scores.

Skewed or bounded doses are seldom a location and a scale applied to one shape: those of light users
crowd against 0, and those of heavy users do not. Their normal scores often are. A model of the
scores also gets the doses' overall law right, up to a hard limit, whatever else it misses.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
lazy from scipy.interpolate import PchipInterpolator

from pacopp_stats.common.arrays import Array, FloatArray, Selection
from pacopp_stats.policies.distributions import Doses, Normal

# Bins of the doses' law, for each cube root of their number; and the steps that each is drawn in.
_BINS, _MOST_BINS, _STEPS = 0.9, 40, 8
_STANDARD = Normal(0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Warp:
    """The doses' overall CDF, as a line through `levels` at `doses`."""

    doses: FloatArray
    levels: FloatArray
    knots: int

    @classmethod
    def of(cls, dose: FloatArray) -> Warp:
        bins = min(int(_BINS * len(dose) ** (1 / 3)) + 2, _MOST_BINS)
        # Knots crowd towards the ends, where a density changes fastest.
        knots = np.unique(np.quantile(dose, np.sin(np.linspace(0, np.pi / 2, bins + 1)) ** 2))
        levels = (np.sort(dose).searchsorted(knots) + 1) / (len(dose) + 1)
        # Each end lies as far again beyond the last dose as one more row would.
        steps = np.diff(knots)[[0, -1]] / np.diff(levels)[[0, -1]] / (len(dose) + 1)
        knots[[0, -1]] += steps * [-1, 1]
        levels[[0, -1]] = 0, 1
        fine = np.interp(
            np.arange(_STEPS * (len(knots) - 1) + 1) / _STEPS, np.arange(len(knots)), knots
        )
        return cls(fine, PchipInterpolator(knots, levels)(fine).clip(0, 1), len(knots))

    def scores(self, dose: FloatArray) -> FloatArray:
        return special.ndtri(np.interp(dose, self.doses, self.levels).clip(1e-15, 1 - 1e-15))

    def log_slope(self, dose: FloatArray, scores: FloatArray) -> FloatArray:
        """Of the scores against the doses; minus infinity beyond the ends."""
        with np.errstate(divide="ignore"):
            densities = np.log(np.pad(np.diff(self.levels).clip(0) / np.diff(self.doses), 1))
        return densities[self.doses.searchsorted(dose)] - _STANDARD.log_density(scores)


@dataclass(frozen=True, eq=False)
class Warped:
    """The doses whose scores have the law `base`."""

    base: Doses
    warp: Warp

    def log_density(self, taken: Array) -> FloatArray:
        scores = self.warp.scores(taken)
        return self.base.log_density(scores) + self.warp.log_slope(taken, scores)

    def cdf(self, dose: FloatArray) -> FloatArray:
        return self.base.cdf(self.warp.scores(dose))

    def quantile(self, level: FloatArray) -> FloatArray:
        levels = special.ndtr(self.base.quantile(level)).clip(1e-12, 1 - 1e-12)
        return np.asarray(np.interp(levels, self.warp.levels, self.warp.doses))

    def take(self, rows: Selection) -> Warped:
        return Warped(self.base.take(rows), self.warp)
