"""The three methods: what each does with the weights, and how it picks the threshold."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pacopp_stats.arrays import BoolArray, FloatArray, IntArray
from pacopp_stats.calibration import Evidence, Threshold, find_threshold
from pacopp_stats.weights import Weights


@dataclass(frozen=True, eq=False)
class Scored:
    """Calibration rows of one group. A row without credit has no score."""

    rows: IntArray
    scores: FloatArray
    weights: Weights
    bound: float
    unit: IntArray | None

    def evidence(self, epsilon: float) -> Evidence:
        if_missed = (1 - epsilon) * (self.weights.capped + self.weights.excess)
        if_covered = if_missed - self.weights.credit
        return Evidence(self.scores, if_missed, if_covered, (1 - epsilon) * self.bound, self.unit)

    def thin(self, weight: FloatArray, supremum: float, rng: np.random.Generator) -> "Scored":
        """The paper's rejection sample: rows that follow the target, all of weight 1.

        Where the weight has no finite supremum, thin with the cap, and count what it cut off as
        missed.
        """
        draws, scores = rng.random(len(weight)), self.scores
        if math.isfinite(supremum):
            kept = accepted(draws, weight, supremum)
        else:
            kept = accepted(draws, self.weights.capped + self.weights.excess, self.bound)
            scores = np.where(accepted(draws, self.weights.excess, self.bound), np.inf, scores)
        rows = np.flatnonzero(kept if self.unit is None else kept & _one_of_each(self.unit, rng))
        ones = np.ones(len(rows))
        return Scored(self.rows[rows], scores[rows], Weights(ones, 0 * ones, ones), 1.0, None)


def accepted(draws: FloatArray, weight: FloatArray, bound: float) -> BoolArray:
    return draws * bound < weight


def _one_of_each(unit: IntArray, rng: np.random.Generator) -> BoolArray:
    order = rng.permutation(len(unit))
    chosen = np.zeros(len(unit), dtype=bool)
    chosen[order[np.unique(unit[order], return_index=True)[1]]] = True
    return chosen


def _pac_threshold(evidence: Evidence, epsilon: float, delta: float) -> Threshold:
    # On a rejection sample the p-value is the binomial CDF, so this is the (M - k)-th score.
    return find_threshold(evidence, delta)


def _marginal_threshold(evidence: Evidence, epsilon: float, delta: float) -> Threshold:
    scores = np.append(np.sort(evidence.scores), np.inf)
    threshold = float(scores[math.ceil((1 - Fraction(str(epsilon))) * len(scores)) - 1])
    return Threshold(threshold, math.nan, int((~evidence.covered(threshold)).sum()))


@dataclass(frozen=True)
class Method:
    """A method that `rejects` keeps only its rejection sample, as in the paper's Algorithm 1."""

    name: str
    rejects: bool
    # Whether the promise holds with probability 1 - delta, or only on average over logs.
    pac: bool
    threshold: Callable[[Evidence, float, float], Threshold]


METHODS = {
    method.name: method
    for method in [
        Method("weighted", rejects=False, pac=True, threshold=_pac_threshold),
        Method("rejection", rejects=True, pac=True, threshold=_pac_threshold),
        Method("copp-rs", rejects=True, pac=False, threshold=_marginal_threshold),
    ]
}
