"""From scored rows to the terms of the test.

A row has the weight w, of which the cap c keeps min(w, c), and its context has the excess m: the
target's mass that the cap cut off. Its credit v is at most w. Its term at a threshold is

    x = (1 − ε)·(min(w, c) + m) − v·[covered] + s·[missed]

Under the logger, min(w, c) + m has mean 1, and v·[covered] has at most the target's coverage,
1 − L. So the mean of x is at least L − ε, and a clearly negative mean shows that L ≤ ε. The
surcharge s is 0, unless a factor of the weight makes a miss count for more.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from pacopp_stats.calibration.betting import bet
from pacopp_stats.calibration.gaffke import p_value
from pacopp_stats.calibration.threshold import Evidence
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray
from pacopp_stats.sampling.units import INDEPENDENT, Sampling
from pacopp_stats.weights.caps import Weights
from pacopp_stats.weights.ratios import Ratios


@dataclass(frozen=True, eq=False)
class Scored:
    """Calibration rows of one group. A row without credit has no score."""

    rows: IntArray
    scores: FloatArray
    weights: Weights
    sampling: Sampling = INDEPENDENT

    def evidence(self, epsilon: float) -> Evidence:
        """Each row's term if it is missed and if it is covered, and the bound on any term."""
        weights = self.weights
        # A rejection sample's weights are one value for all rows, so its terms take no memory.
        some = slice(None if any(weights.credit.strides) else 1)
        owed = (1 - epsilon) * (weights.capped[some] + weights.excess[some])
        bound = (1 - epsilon) * weights.bound + weights.most_surcharge
        if_missed = owed if weights.surcharge is None else owed + weights.surcharge
        test = p_value if weights.stake is None else partial(bet, *weights.stake)
        if_covered = np.broadcast_to(owed - weights.credit[some], len(weights.credit))
        if_missed = np.broadcast_to(if_missed, len(weights.credit))
        return Evidence(self.scores, if_missed, if_covered, bound, self.sampling, test=test)

    def thin(self, ratios: Ratios, supremum: float, rng: np.random.Generator) -> Scored:
        """The paper's rejection sample: at most one row of each unit, all of weight 1.

        Where the weight has no finite supremum, thin with the cap, and count what it cut off as
        missed.
        """
        draws, scores, weights = rng.random(len(ratios)), self.scores, self.weights
        if ratios.uncapped is not None and ratios.markup is not None:
            most = 1 + ratios.most_markup + ratios.most_added / min(supremum, weights.bound)
            draws *= most / (1 + ratios.markup).clip(1e-100)
        if math.isfinite(supremum):
            kept = accepted(draws, ratios.weight, supremum)
        else:
            kept = accepted(draws, weights.capped + weights.excess, weights.bound)
            scores = np.where(accepted(draws, weights.excess, weights.bound), np.inf, scores)
        rows = np.flatnonzero(kept & self.sampling.one_of_each(len(kept), rng))
        zeros, ones = (np.broadcast_to(value, len(rows)) for value in (0.0, 1.0))
        return Scored(self.rows[rows], scores[rows], Weights(ones, zeros, ones, bound=1.0))


def accepted(draws: FloatArray, weight: FloatArray, bound: float) -> BoolArray:
    return draws * bound < weight
