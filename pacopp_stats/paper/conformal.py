"""COPP's weights, and weighted conformal prediction with them.

A reward's weight is its density under the target over that under the logger. Each is a Gaussian
model of the reward, averaged over that policy's actions. A new case's weight depends on its unknown
reward, so each candidate is tried: it is kept if its score is within the 1 − ε quantile of the
weighted calibration scores, with its own weight placed at infinity.

References
----------
Wan, Li and Wu (2025), equation 4 and Section 4, which credit COPP to Taufiq et al. (2022).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pacopp_stats.common.arrays import Array, FloatArray, IntArray, Matrix, take_rows
from pacopp_stats.data.rows import Rows
from pacopp_stats.learners.band import Band, Training
from pacopp_stats.learners.choice import Learner
from pacopp_stats.policies.distributions import Actions, Categorical

# A Gaussian's quantiles at these levels lie one standard deviation from its mean.
_ONE_SD = float(special.ndtr(-1)), float(special.ndtr(1))
# Quantiles that meet or cross are held apart by this share of the rewards' spread.
_LEAST_SD = 1e-3
_VALUES_AT_ONCE = 2**18
_LARGEST_LOG_WEIGHT = 300  # so that sums of weights stay finite
_POINTS = 64  # the most distances that a new case is tried at


@dataclass(frozen=True, eq=False)
class RewardDensity:
    """A Gaussian reward, with a mean and a standard deviation in context and action."""

    band: Band
    n_actions: int  # 0 for a dose
    least_sd: float
    # The uniform draws behind the Monte Carlo doses, as draws by 1. All rows share them, so that
    # no row's limits depend on the others.
    levels: FloatArray

    @classmethod
    def fit(
        cls, learner: Learner, rows: Rows, training: IntArray, draws: int, rng: np.random.Generator
    ) -> RewardDensity:
        """Read the mean and standard deviation off two of the learner's quantiles."""
        x, y = _with_action(rows.x, rows.action.values, len(rows.labels)), rows.reward[training]
        band = learner.fit(Training(take_rows(x, training), y, np.ones(len(y)), _ONE_SD, x, rng))
        # One draw from each slice of the unit interval: shared draws' errors do not average out.
        levels = (np.arange(draws) + rng.random(draws)) / draws
        return cls(band, len(rows.labels), _LEAST_SD * (float(y.std()) or 1), levels[:, None])

    def weights(self, x: Matrix, rewards: Matrix, target: Actions, logger: Actions) -> Matrix:
        """How much likelier the target makes each of a row's rewards than the logger does."""
        nodes = self.n_actions or len(self.levels)
        step = max(1, _VALUES_AT_ONCE // (nodes * (x.shape[1] + self.n_actions + rewards.shape[1])))
        logs = np.empty(rewards.shape)
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            wanted = self._log_density(x[rows], rewards[rows], target.take(rows))
            usual = self._log_density(x[rows], rewards[rows], logger.take(rows))
            logs[rows] = wanted - usual
        return np.exp(logs.clip(-_LARGEST_LOG_WEIGHT, _LARGEST_LOG_WEIGHT))

    def _log_density(self, x: Matrix, rewards: Matrix, actions: Actions) -> Matrix:
        """Up to a constant, summed over discrete actions and averaged over drawn doses."""
        nodes: Array
        masses: FloatArray | float
        if isinstance(actions, Categorical):
            nodes, masses = np.arange(self.n_actions)[:, None], actions.chances
        else:
            nodes, masses = actions.quantile(self.levels), 1.0
        nodes = np.broadcast_to(nodes, (len(nodes), len(x)))
        pairs = _with_action(np.tile(x, (len(nodes), 1)), nodes.ravel(), self.n_actions)
        ends = self.band.sets(pairs, np.zeros(len(pairs)))
        mean = ((ends.lower + ends.upper) / 2).reshape(nodes.shape)
        sd = np.maximum((ends.upper - ends.lower) / 2, self.least_sd).reshape(nodes.shape)
        with np.errstate(divide="ignore"):
            heights = np.log(masses / sd)
        logs = heights[..., None] - 0.5 * ((rewards - mean[..., None]) / sd[..., None]) ** 2
        top = logs.max(axis=0)
        return top + np.log(np.exp(logs - top).sum(axis=0))


def _with_action(x: Matrix, action: Array, n_actions: int) -> Matrix:
    """The design with the dose, or a dummy for each action but the first."""
    columns = action == np.arange(1, n_actions)[:, None] if n_actions else action[None, :]
    return np.ascontiguousarray(np.vstack([x.T, columns])).T


@dataclass(frozen=True, eq=False)
class DistanceGrid:
    """Distances beyond the band at which to try a reward, and the weight that it needs at each.

    The first distance is kept at any weight.
    """

    distances: FloatArray
    needed: FloatArray
    # A reward this heavy at the last distance outweighs epsilon, so no score can rule it out.
    unbounded: float

    @classmethod
    def calibrate(cls, scores: FloatArray, weights: FloatArray, epsilon: float) -> DistanceGrid:
        order = scores.argsort()
        scores, below = scores[order], np.append(0, weights[order].cumsum())
        # Rounding must not decide a tie, which equal weights make common.
        needed = below / (1 - epsilon) - below[-1] * (1 - 1e-12)
        first = min(int(needed.searchsorted(0)) - 1, len(scores) - 1)
        # What is needed changes only at a score: try each at first, and then ever fewer.
        steps = np.geomspace(1, len(scores) - first, _POINTS).round().astype(int)
        distances = np.unique(scores[first + steps - 1])
        return cls(distances, needed[scores.searchsorted(distances)], float(needed[-1]))

    def furthest(self, weights: Matrix) -> FloatArray:
        """The furthest distance kept in each row, from its weight at every distance."""
        furthest = np.where(weights > self.needed, self.distances, self.distances[0]).max(axis=1)
        return np.where(weights[:, -1] > self.unbounded, np.inf, furthest)
