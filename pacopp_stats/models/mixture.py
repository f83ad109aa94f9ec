"""The shape of a dose's standardised residuals, as a mixture of a few Gaussians."""

from math import log

import numpy as np

from pacopp_stats.actions import NormalMixture
from pacopp_stats.arrays import FloatArray

_MOST_COMPONENTS = 5
_BIN_WIDTH = 0.02
_LEAST_SD = 0.03


def choose_mixture(residuals: FloatArray, units: int) -> NormalMixture:
    """The mixture that BIC prefers, for residuals of mean square 1 from so many clusters."""
    points, shares = _histogram(residuals)
    best, best_fit = _improve(points, shares, NormalMixture(np.ones(1), np.zeros(1), np.ones(1)))
    for count in range(2, _MOST_COMPONENTS + 1):
        starts = _side_by_side(residuals, count), _with_wide_tails(best)
        fits = [_improve(points, shares, start) for start in starts]
        mixture, fit = max(fits, key=lambda pair: pair[1])
        if 2 * units * (fit - best_fit) < 3 * log(units):
            break
        best, best_fit = mixture, fit
    return best


def refit_mixture(residuals: FloatArray, start: NormalMixture) -> NormalMixture:
    return _improve(*_histogram(residuals), start)[0]


def _histogram(residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Narrow bins' means and shares, which make a step of EM cost the same for any log."""
    codes = np.rint(np.arcsinh(residuals) / _BIN_WIDTH).astype(np.intp)
    codes -= codes.min()
    counts = np.bincount(codes)
    used = counts > 0
    return np.bincount(codes, residuals)[used] / counts[used], counts[used] / len(residuals)


def _side_by_side(residuals: FloatArray, count: int) -> NormalMixture:
    means = np.quantile(residuals, (np.arange(count) + 0.5) / count)
    sds = np.maximum(np.gradient(means), _LEAST_SD) / 2
    return NormalMixture(np.full(count, 1 / count), means, sds)


def _with_wide_tails(mixture: NormalMixture) -> NormalMixture:
    return NormalMixture(
        np.append(0.9 * mixture.shares, 0.1),
        np.append(mixture.means, 0),
        np.append(0.8 * mixture.sds, 2 * mixture.sds.max()),
    )


def _improve(
    points: FloatArray, shares: FloatArray, start: NormalMixture
) -> tuple[NormalMixture, float]:
    """Run EM, and give the mean log likelihood less a constant."""
    powers = np.array([np.ones_like(points), points, points**2])
    masses, means, variances = start.shares, start.means, start.sds**2
    fit = -np.inf
    for _ in range(200):
        parts = np.exp(-0.5 * (points - means[:, None]) ** 2 / variances[:, None]) + 1e-200
        parts *= (masses / np.sqrt(variances))[:, None]
        density = parts.sum(axis=0)
        last, fit = fit, float(shares @ np.log(density))
        if fit - last < 1e-5:
            break
        masses, firsts, seconds = (powers * (shares / density)) @ parts.T
        masses = np.maximum(masses, 1e-12)
        means = firsts / masses
        variances = np.maximum(seconds / masses - means**2, _LEAST_SD**2)
    return NormalMixture(masses / masses.sum(), means, np.sqrt(variances)), fit
