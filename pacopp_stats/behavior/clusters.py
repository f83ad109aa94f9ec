"""Clusters with habits of their own, such as hospitals that treat more than others.

Whatever makes a hospital treat more may also change its patients' outcomes. The promise is for
new clusters, so the cluster cannot be a context; but it can, and must, enter the model of how the
logged actions were chosen. Comparing rows within clusters then removes any such cause.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pacopp_stats.behavior.estimation.inputs import Regressors
from pacopp_stats.behavior.features import LoggerData, with_covariates
from pacopp_stats.behavior.loggers import Modelled, RegressorsOf, wanted_events
from pacopp_stats.behavior.selection.probe import Event
from pacopp_stats.behavior.strata import TILT_TOLERANCE, tilt_bias
from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, pair_products, sums_by
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.rows import Rows
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.sampling.units import Clustered

# Independent actions pass this in about one log of 200, and then only lose a little width.
_CLUSTERED_Z = 2.6
# Habits make the largest weights larger, which fewer than this many clusters over epsilon could
# not afford: the limits would be infinite even where the habits do no harm.
HABIT_CLUSTERS = 80
# The log odds of an action that a cluster never took: low enough to count as a hole.
_NEVER = -12.0
# A cluster's mean dose says little of its habit below this many rows.
_FEWEST_DOSES = 4
_SCALING_STEPS = 12  # A habit is only a column of the model, so it need not be exact.


def are_clustered(event: Event, unit: IntArray) -> bool:
    """Whether rows of one cluster share an event more than the model allows."""
    products = pair_products(unit, event.happened - event.chance)
    spread = 2 * pair_products(unit, event.chance * (1 - event.chance)).sum()
    return bool(products.sum() > _CLUSTERED_Z * np.sqrt(max(spread, 0)) + 1e-9)


def with_habits(
    marginal: Modelled, log: LoggerData, search: Callable[[RegressorsOf, list[str]], Modelled]
) -> Modelled:
    """The model with each cluster's habit too, if clusters have habits and can show them."""
    rows, clusters, targets = log.rows, log.split.sampling, log.targets
    if not isinstance(clusters, Clustered):
        return marginal
    wanted, unit = wanted_events(marginal, targets, rows), clusters.numbers
    count = len(clusters.sizes)
    if (
        count * log.epsilon < HABIT_CLUSTERS
        or not any(are_clustered(event, unit) for event in wanted)
        or _one_sided_share(wanted, unit, doses=not rows.labels) > log.epsilon / 2
        or tilt_bias(targets, marginal, rows, count) > TILT_TOLERANCE * log.epsilon
    ):
        return marginal
    inputs = WithHabits(marginal, clusters.column)
    logger = search(inputs, [*marginal.given, f"habit({clusters.column})"])
    return replace(logger, traits=logger.traits._replace(within_clusters=True))


def _one_sided_share(wanted: Sequence[Event], unit: IntArray, *, doses: bool) -> float:
    """The share of clusters that hold no comparison for some event."""
    if doses:
        return float(np.mean(np.bincount(unit) < _FEWEST_DOSES))
    return max(float(np.mean(np.bincount(unit, each.happened) == 0)) for each in wanted)


@dataclass(frozen=True, eq=False)
class WithHabits:
    """A model's inputs, and each cluster's habit: the intercepts that fit its own rows."""

    marginal: Modelled
    cluster: str

    def __call__(self, rows: Rows) -> Regressors:
        habits = rows.once(self, lambda: self._habits(rows))
        names = [f"habit({self.cluster})[{label}]" for label in rows.labels[1:] or ["dose"]]
        return with_covariates(
            self.marginal.inputs[0](rows), list(map(Covariate, names, habits, strict=True))
        )

    def _habits(self, rows: Rows) -> Matrix:
        unit, taken = pd.factorize(rows.frame[self.cluster])[0], rows.action.values
        logged = rows.frame[rows.action.name].notna().to_numpy(float)
        usual, size = self.marginal.actions(rows), int(unit.max(initial=-1)) + 1
        if not isinstance(usual, Categorical):
            surprise = (taken - usual.quantile(np.array(0.5))) * logged
            return (np.bincount(unit, surprise) / np.bincount(unit, logged).clip(1))[None, unit]
        counts = sums_by(unit, size, (taken == np.arange(len(rows.labels))[:, None]) * logged)
        logs = np.log(_scaled_odds(usual.chances, counts, unit, logged) + np.exp(_NEVER))
        return (logs[1:] - logs[0])[:, unit]


def _scaled_odds(chances: Matrix, counts: Matrix, unit: IntArray, logged: FloatArray) -> Matrix:
    """By iterative scaling, the multipliers under which each cluster expects its own counts."""
    multipliers = np.ones_like(counts)
    for _ in range(_SCALING_STEPS):
        scaled = chances * multipliers[:, unit] + 1e-300
        expected = sums_by(unit, counts.shape[1], scaled * (logged / scaled.sum(axis=0)))
        multipliers *= (counts + 1e-30) / (expected + 1e-30)
        multipliers /= multipliers.max(axis=0)
    return multipliers
