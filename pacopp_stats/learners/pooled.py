"""The default learner: a linear band that borrows from every action's rows."""

import numpy as np

from pacopp_stats.common.arrays import FloatArray
from pacopp_stats.common.dummies import compact
from pacopp_stats.common.whitening import whitening
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.learners.band import LinearQuantiles, Pool, QuantileBand, Training
from pacopp_stats.learners.linear import fit_quantiles, settle_levels
from pacopp_stats.learners.location_scale import BORROWED_ROWS, LocationScale
from pacopp_stats.learners.shrinkage import quantile
from pacopp_stats.sampling.units import effective_size

# From this many followers on, time counts for more than what the plain regressions leave to gain.
_MANY_FOLLOWERS = 50_000
# Nor is there anything to gain where every row's fit rests on this many rows in the tail.
_AMPLE_TAIL = 10
# Rewards are held within this many ranges of the bulk: far enough to touch only gross outliers.
_FENCE = 2.0
# Fewer equal rewards than this may be an accident of rounding.
_LEAST_TIED = 3
# A side leaves a mass of ties only if that lowers its loss by this many standard errors.
_UNTYING_Z = 0.5


def fit_pooled(training: Training) -> QuantileBand:
    """Linear quantiles, built up from simple to full as far as the rows can settle them.

    Notes
    -----
    A tail regression on a few dozen rows is mostly noise, whereas a mean and a spread can be learnt
    from every row, whatever its action. So each side starts as the mean plus a multiple of the
    spread, both linear, and the followers' quantile regression only corrects what that leaves.
    Every step is shrunk by the evidence for it. The shrinkage fades as rows grow, so the band tends
    to the linear learner's. Any band keeps the promise, so these choices decide only its width.
    """
    if not len(training.y) or _ample(training):
        return QuantileBand(fit_quantiles(training))
    pool = _gathered(training)
    centre = np.append(0, np.median(pool.x[:101, 1:], axis=0))
    x, y = compact(pool.x - centre), _fenced(pool)
    transform = whitening(x)[:, 1:]
    origin, unit = y.mean(), np.abs(y - y.mean()).mean() or 1.0
    model = LocationScale(x, transform, (y - origin) / unit, pool)
    sides = np.zeros((x.shape[1], len(training.fitted_levels)))
    for side, level in zip(sides.T, training.fitted_levels, strict=True):
        plane = unit * model.side(level)
        side += transform @ plane[1:]
        side[0] += origin + plane[0]
        if (tie := _tie(pool, x @ side, level)) is not None:
            side[0], side[1:] = tie, 0
    if 1 + transform.shape[1] < x.shape[1]:
        plain = sides.copy()  # on the columns as they are, not centred
        plain[0] -= centre @ sides
        mean = np.average(pool.x, axis=0, weights=pool.weights) @ plain
        move = settle_levels(mean, plain, pool.x, training.population) - plain
        move[0] += centre @ move
        sides += move
    fitted = iter(sides.T)
    lower, upper = (None if level is None else next(fitted) for level in training.levels)
    return QuantileBand(LinearQuantiles(centre, lower, upper))


def _ample(training: Training) -> bool:
    """Whether the followers need no help."""
    x, weights = training.x, training.weights
    if len(x) >= _MANY_FOLLOWERS:
        return True
    most = min(min(level, 1 - level) for level in training.fitted_levels) / _AMPLE_TAIL
    if x.shape[1] > most * effective_size(weights):  # That is the mean leverage.
        return False
    white = x @ whitening(x)
    return white.shape == x.shape and np.einsum("ij,ij->i", white, white).max() <= most * len(x)


def _gathered(training: Training) -> Pool:
    if training.pool is not None:
        return training.pool()
    action = Covariate("action", np.zeros(len(training.y), dtype=int), (None,))
    return Pool(training.x, training.y, training.weights, action)


def _fenced(pool: Pool) -> FloatArray:
    """The rewards, held near their bulk: all but about √n, for followers and for others apart."""
    own, bulks = pool.weights > 0, []
    for y in (pool.y[own], pool.y[own if own.all() else ~own]):
        few = int(np.sqrt(len(y)) / 2 + 0.25)
        bulks.append(np.sort(y)[[few, -1 - few]])
    low, high = np.where(own[:, None], *bulks).T
    reach = _FENCE * np.ptp(bulks, axis=1).max()
    return np.clip(pool.y, low - reach, high + reach)


def _tie(pool: Pool, fitted: FloatArray, level: float) -> float | None:
    """The mass of tied rewards that a side should lie along, unless `fitted` does better."""
    y, weights = pool.y, pool.weights / pool.weights.max()
    weights = np.where(
        weights, weights * weights.sum() / (weights @ weights), BORROWED_ROWS / len(y)
    )
    tie = quantile(y, level, weights)
    tied, tail = y == tie, min(level, 1 - level)
    if weights @ tied < tail * weights.sum() or tied.sum() < min(_LEAST_TIED, len(y)):
        return None
    flat, sloped = (left * (level - (left < 0)) for left in (y - tie, y - fitted))
    gain = weights * (flat - sloped)
    gain /= np.abs(gain).max() or 1
    return None if gain.sum() > _UNTYING_Z * np.linalg.norm(gain) else tie
