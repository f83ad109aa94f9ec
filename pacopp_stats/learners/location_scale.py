"""A reward's mean and spread, learnt from all actions' rows and corrected by the followers'.

Both are planes in whitened columns: an intercept, then slopes. Each step is fitted to what the last
one leaves of a row that was left out of it, so that overfitting does not pass for a good fit.
"""

import numpy as np

from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, jitter
from pacopp_stats.common.dummies import Compact
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.learners.band import Pool
from pacopp_stats.learners.shrinkage import NEGLIGIBLE, Span, quantile
from pacopp_stats.policies.distributions import Categorical

# The figures below were tuned on simulated and real studies. Widths change little around them.
# Where the followers could speak for themselves, all other rows count as this many of them.
BORROWED_ROWS = 20
# Corrections are often needless, so their noise is counted this many times.
_CAUTION = 2.0
# Imaginary rows for each column. A spread takes more rows to learn than a mean does.
_MEAN_DAMPING, _SPREAD_DAMPING = 4.0, 20.0
# Shared slopes that barely vary over the followers must not be blown up to fit their noise.
_MOST_STRETCH = 4.0
# Borrowed slopes are given up if they leave the followers this many times the error of their own.
_MISLED = 1.5
# So few followers cannot show that the other rows mislead. It is not whole, to avoid a tie.
_FEW_FOLLOWERS = 8.5
# No row's spread is believed to be less than this share of the mean spread.
_LEAST_SPREAD = 0.5
# A residual pulls no harder than one of this many mean deviations, which is 2.4 normal SD.
_PULL = 3.0
# A fit's variance is its leverage. This many times that allows for the bias of shrinking it too.
_DOUBT = 2.0
# Actions with fewer rows than this share one intercept, which would otherwise hide their spread.
_RARE_ACTION = 5
# With fewer rows than this for each column, a few strong columns are lost among the rest.
_WIDE = 10
# One stands out if its squared t exceeds 2 log p, about the largest of p idle columns, by this.
_STANDING_OUT = 4.0
# A column with one value in more than this share of rows may be a level's, which coding can change.
_CODED = 0.25
_DRAWS = 8  # of the target's doses, in each row


class LocationScale:
    """A plane for any quantile of the pool's standardised rewards, in its whitened columns z."""

    def __init__(self, x: Compact, change: Matrix, y: FloatArray, pool: Pool) -> None:
        self.z, self.own = x @ change, pool.weights > 0
        dense, z, own = isinstance(x, np.ndarray), self.z, self.own
        self.everyone = Span(z, np.ones(len(y)), _arms(pool.action), None if dense else (x, change))
        self.followers = Span(z[own], pool.weights[own], None, None if dense else (x[own], change))
        slopes, fitted = self._shared_slopes(y, pool.x)
        effect = self.everyone.group_means(y - fitted)
        aimed, drawn = _target_effects(effect, pool, self.everyone)
        self.mean, residuals = self._mean(y, slopes, fitted, effect, aimed[own])
        # The steps that weigh all rows alike would otherwise learn the logger's mix of actions.
        self.moved = (drawn - effect)[own]
        residuals[own] += self.moved
        self.spread, self.relative, self.residuals = self._spread(residuals)

    def side(self, level: float) -> FloatArray:
        """The mean plus a multiple of the spread, then the followers' own offset and slopes."""
        followers = self.followers
        multiple = quantile(self.residuals / self.relative, level, self.everyone.weights)
        plane = self.mean + multiple * self.spread
        left = (self.residuals - multiple * self.relative)[self.own] - self.moved
        offset = Span(self.z[self.own, :0], followers.weights).tail_plane(left, level)[0]
        plane[0] += offset
        return plane + followers.tail_plane(left - offset, level)

    def _shared_slopes(self, y: FloatArray, x: Matrix) -> tuple[FloatArray, FloatArray]:
        """The slopes within actions, and what they give each row if it is left out."""
        everyone, z = self.everyone, self.z
        y = y - everyone.group_means(y)
        lead, led = np.zeros(z.shape[1]), np.zeros(len(y))
        if len(y) < _WIDE * everyone.rank:
            leaders = _leaders(x, y, everyone)
            slopes, led = Span(leaders, everyone.weights, everyone.group).mean_slopes(y)
            lead = leaders @ slopes @ z / len(y)
        y = y - z @ lead + everyone.group_means(z @ lead)
        _, first = everyone.mean_slopes(y)
        slopes, fitted = everyone.mean_slopes(first + _pulled(y - first))
        slopes += lead
        return slopes, led + fitted + everyone.group_means(z @ slopes)

    def _mean(
        self,
        y: FloatArray,
        slopes: FloatArray,
        fitted: FloatArray,
        effect: FloatArray,
        aimed: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """The followers' mean, and every row's residual. `aimed` is the target's mean effect."""
        own, followers, weights = self.own, self.followers, self.followers.weights
        residuals = y - effect - fitted
        # Their slopes may be a multiple of the shared ones, even a negative one, or differ freely.
        left, trend = residuals[own], Span(fitted[own, None], weights)
        stretch, stretched = trend.mean_slopes(left, caution=_CAUTION)
        if (excess := abs(stretch[0]) / _MOST_STRETCH) > 1:
            stretch, stretched = stretch / excess, stretched / excess
        extra, added = followers.mean_slopes(_pulled(left - stretched), _MEAN_DAMPING, _CAUTION)
        # What the actions add follows the contexts, if the target does.
        steer, steered = followers.mean_slopes(aimed)
        luck = weights @ (effect[own] - aimed)
        slopes = slopes * (1 + stretch) + extra + steer
        left = left - stretched - added + effect[own] - steered
        alone, explained = followers.mean_slopes(y[own])
        errors = [weights @ np.abs(r - weights @ r) for r in (left, y[own] - explained)]
        if errors[0] > _MISLED * errors[1] and followers.size > _FEW_FOLLOWERS:
            slopes, left, luck = alone, y[own] - explained, 0.0
        skew = weights @ (_pulled(left) - left)
        residuals -= _pulled(residuals).mean()
        residuals[own] = left - weights @ left - skew + luck
        level = weights @ y[own] + skew - luck
        return np.append(level - followers.mean @ slopes, slopes), residuals

    def _spread(self, residuals: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The relative spread, its value at each row, and the residuals at the followers' scale."""
        own, everyone, followers, z = self.own, self.everyone, self.followers, self.z
        # A fit that rests on few rows, such as a thin level's, errs by more at a new one.
        doubt = np.sqrt(1 + _DOUBT * everyone.leverage)
        ours = followers.weights @ np.abs(_pulled(residuals[own]) / doubt[own])
        theirs = ours if own.all() else np.abs(_pulled(residuals[~own]) / doubt[~own]).mean()
        units = np.maximum(np.where(own, ours, theirs), NEGLIGIBLE)
        # If one follower has nearly all the weight, `ours` is near 0 and the rest look enormous.
        sizes = np.minimum(np.abs(_pulled(residuals / units)) / doubt, 2 * _PULL)
        # Counts and amounts vary more where they are larger, so the mean's direction comes first.
        trend = self.mean[1:, None] / max(np.linalg.norm(self.mean[1:]), NEGLIGIBLE**0.5)
        shrinking = _SPREAD_DAMPING, _CAUTION
        along, fitted = Span(z @ trend, everyone.weights).mean_slopes(sizes, *shrinking)
        shared, added = everyone.mean_slopes(sizes - fitted, *shrinking)
        fitted += added
        extra, added = followers.mean_slopes((sizes - fitted)[own], *shrinking)
        fitted[own] += added
        slopes = trend @ along + shared + extra + doubt @ z / len(z)
        residuals = np.where(
            own, residuals, residuals / units * _scale(ours, theirs, followers.size)
        )
        return np.append(doubt.mean(), slopes), np.maximum(doubt + fitted, _LEAST_SPREAD), residuals


def _target_effects(effect: FloatArray, pool: Pool, span: Span) -> tuple[FloatArray, FloatArray]:
    """In each row, the mean effect of the target's actions, and that of one drawn from them."""
    target, taken, levels = pool.target, pool.action.values, jitter(len(effect))
    if target is None:
        return effect, effect
    if not isinstance(target, Categorical):
        doses, first = np.unique(span.group_means(taken), return_index=True)
        wanted = target.quantile((levels + np.arange(_DRAWS)[:, None] / _DRAWS) % 1)
        draws = np.interp(wanted, doses, effect[first])
        return draws.mean(axis=0), draws[0]
    table = np.zeros(len(target.chances))
    table[taken] = effect
    # Actions that no row took are left out, and the rest go by effect so that no label matters.
    seen = np.unique(taken)
    seen = seen[table[seen].argsort()]
    chances, table = target.chances[seen], table[seen]
    mean = table @ chances / chances.sum(axis=0).clip(1e-300)
    return np.broadcast_to(mean, len(levels)), table[Categorical(chances).draw(levels)]


def _scale(ours: float, theirs: float, followers: float) -> float:
    """The followers' spread, drawn towards the others' by no more than about its standard error."""
    ours, theirs = max(ours, NEGLIGIBLE), max(theirs, NEGLIGIBLE)
    pull = np.log(theirs / ours) * BORROWED_ROWS / (followers - 1 + BORROWED_ROWS)
    most = followers**-0.5 if followers > _FEW_FOLLOWERS else np.inf
    return float(ours * np.exp(np.clip(pull, -most, most)))


def _arms(action: Covariate) -> IntArray:
    """A code for each row's action. Doses go in √n bins of equal count."""
    values = action.values
    if action.levels is None:
        bins = round(len(values) ** 0.5)
        values = np.searchsorted(np.sort(values), values) * bins // len(values)
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.unique(np.where(counts[codes] < _RARE_ACTION, -1, codes), return_inverse=True)[1]


def _leaders(x: Matrix, y: FloatArray, span: Span) -> Matrix:
    """The few measured columns that stand out in forward selection, standardised."""
    x = x[:, [np.unique(c, return_counts=True)[1].max() <= _CODED * len(c) for c in x.T]]
    x = (x - x.mean(axis=0)) / np.ptp(x, axis=0)
    left = x - span.group_means(x.T).T
    chosen: list[int] = []
    while x.size and len(chosen) < len(y) // _WIDE:
        gains = (y @ left) ** 2 / np.maximum(np.sum(left**2, axis=0), NEGLIGIBLE)
        if gains.max() <= (_STANDING_OUT + 2 * np.log(x.shape[1])) * max(y.var(), NEGLIGIBLE):
            break
        chosen.append(int(gains.argmax()))
        unit = left[:, chosen[-1]] / np.linalg.norm(left[:, chosen[-1]])
        y, left = y - unit * (unit @ y), left - np.outer(unit, unit @ left)
    return x[:, chosen]


def _pulled(residuals: FloatArray) -> FloatArray:
    middle = residuals.mean()
    reach = _PULL * np.abs(residuals - middle).mean()
    return np.clip(residuals, middle - reach, middle + reach)
