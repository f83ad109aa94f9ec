"""The shape of a dose's law: a mixture of a few Gaussians, and where it stops or skips.

The mixture is fitted to the standardised residuals by EM. Each further Gaussian has a share, a mean
and an sd, so BIC keeps it if it adds 3·log(n) to twice the log likelihood, as does scikit-learn's
`GaussianMixture.bic`. No smooth density can follow a hard limit, so the law is then cut off.
"""

from math import log

import numpy as np
from scipy import special
lazy from scipy.optimize import minimize

from pacopp_stats.common.arrays import FloatArray
from pacopp_stats.policies.distributions import Doses, NormalMixture, truncate

# Gaussians in a mixture, and in one that is cut off, which EM cannot fit and so costs more.
_MOST_COMPONENTS, _MOST_CUT_OFF = 5, 2
# In sds of the residuals. No Gaussian may be narrower than a bin, or it could collapse onto one.
_BIN_WIDTH, _LEAST_SD = 0.02, 0.03
NO_EDGES = (-np.inf, np.inf)
# If a model expects this many doses in a stretch, the chance of seeing none is under 0.001.
_ABSENT_ROWS = 7
_MOST_GAPS = 10


def choose_mixture(residuals: FloatArray, units: int) -> NormalMixture:
    """The mixture that BIC prefers, for residuals of mean square 1 from so many units."""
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


def refit_within(residuals: FloatArray, shape: Doses, edges: tuple[float, float]) -> Doses:
    """A shape that is better once cut off at these edges, if there is one.

    Fitted as if it went on, a mixture rounds off a hard edge, and understates the density just
    inside it. So these are fitted by the likelihood of the cut-off law.
    """
    points, shares = _histogram(residuals)

    def loss(law: Doses) -> float:
        return -float(shares @ truncate(law, *edges).log_density(points))

    def mixture(flat: FloatArray) -> NormalMixture:
        logits, means, log_sds = flat.reshape(3, -1)
        return NormalMixture(special.softmax(logits), means, np.exp(log_sds))

    # BIC's price of a component, for each row.
    fee = 1.5 * log(len(residuals)) / len(residuals)
    best, least = shape, loss(shape) + fee * len(getattr(shape, "shares", [1]))
    for count in range(1, _MOST_CUT_OFF + 1):
        start = np.r_[np.zeros(count), np.arange(count) - (count - 1) / 2, np.zeros(count)]
        bounds = np.repeat([[-10, 10], [-15, 15], [log(_LEAST_SD), log(10)]], count, axis=0)
        found = minimize(lambda flat: loss(mixture(flat)), start, bounds=bounds)
        if found.fun + fee * count < least:
            best, least = mixture(found.x), found.fun + fee * count
    return best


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


def find_edges(law: Doses, seen: FloatArray) -> tuple[float, float]:
    """Each end of the values seen, if the law expects too many beyond it; otherwise infinity."""
    room = 1e-4 * np.ptp(seen)
    low, high = np.array(seen.min() - room), np.array(seen.max() + room)
    return (
        float(low) if len(seen) * law.cdf(low).mean() > _ABSENT_ROWS else -np.inf,
        float(high) if len(seen) * (1 - law.cdf(high).mean()) > _ABSENT_ROWS else np.inf,
    )


def find_gaps(law: Doses, seen: FloatArray) -> tuple[tuple[float, float], ...]:
    """The empty stretches among the values seen in which the law expects too many."""
    values = np.unique(seen)
    steps = np.diff(values)
    # Rounding leaves empty steps too, but like ones on either side.
    beside = np.pad(steps, 1)
    wide = np.flatnonzero(steps > 10 * np.maximum(beside[:-2], beside[2:]))
    # The likeliest gaps are the steps that stand out most from the twenty around them.
    around = values[np.minimum(wide + 11, len(steps))] - values[np.maximum(wide - 10, 0)]
    gaps = []
    for at in wide[np.argsort(-steps[wide] / around)[:_MOST_GAPS]]:
        room = 1e-2 * steps[at]
        start, stop = np.array(values[at] + room), np.array(values[at + 1] - room)
        expected = len(seen) * (law.cdf(stop) - law.cdf(start)).mean()
        if expected > _ABSENT_ROWS + np.log(len(seen)):
            gaps.append((float(start), float(stop)))
    return tuple(gaps)
