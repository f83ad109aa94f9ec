"""Calibration rows as counts on a grid, which add up over partitions.

Rows whose score and two terms round to the same cell become one line with a count. All three round
up, and never past the bound, so at every threshold each row's term is at least its exact one. The
mean term is then still at least L − ε, and the promise stays exact.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pacopp_stats.calibration.terms import Scored
from pacopp_stats.calibration.threshold import Evidence, find_threshold
from pacopp_stats.common.arrays import BoolArray, FloatArray

_KEYS = ["score", "if_missed", "if_covered"]
# Steps in the spread of the scores, and in epsilon. Together they add about 0.02% of the width.
_SCORE_STEPS, _FINE_STEPS = 5000, 1024
# Far from the threshold: steps in epsilon for the term that does not apply there, and score cells.
_COARSE_STEPS, _COARSE_SCORES = 8, 24
_SURPRISE = 1e-6  # The fine part spans the thresholds at p-values this near to 1 and to 0.


@dataclass(frozen=True, eq=False)
class ScoreGrid:
    """Fine from `low` to `high`, where the sample says that the threshold will fall.

    That it should fall elsewhere would cost width, never coverage.
    """

    step: float
    low: float
    high: float
    edges: FloatArray
    epsilon: float

    @classmethod
    def around(cls, pilot: Scored, rewards: FloatArray, epsilon: float, delta: float) -> ScoreGrid:
        evidence, scores = pilot.evidence(epsilon), pilot.scores[np.isfinite(pilot.scores)]
        if not len(scores):
            return cls((np.nanstd(rewards) or 1) / _SCORE_STEPS, -np.inf, np.inf, scores, epsilon)
        spread = np.ptp(np.quantile(scores, [0.05, 0.95])) or np.nanstd(rewards) or 1
        low = find_threshold(evidence, 1 - _SURPRISE).threshold
        high = find_threshold(evidence, min(delta, _SURPRISE)).threshold
        low = low if scores.min() < low < np.inf else -np.inf
        edges = np.append(np.quantile(scores, np.linspace(0, 1, _COARSE_SCORES)), low)
        return cls(float(spread) / _SCORE_STEPS, low, high, np.sort(edges), epsilon)

    def count(self, scored: Scored, *, round_terms: bool) -> pd.DataFrame:
        """A line for each cell that has rows: their number, and their total credit."""
        evidence, credit = scored.evidence(self.epsilon), scored.weights.credit
        scores = np.nan_to_num(evidence.scores, nan=np.inf, posinf=np.inf)
        below, above = scores <= self.low, scores > self.high
        coarse = np.flatnonzero((below | above) & (scores <= self.edges.max(initial=-np.inf)))
        scores[coarse] = self.edges[self.edges.searchsorted(scores[coarse])]
        missed, covered = evidence.if_missed, evidence.if_covered
        if round_terms:
            # Near the threshold, a row below is covered and a row above is missed.
            missed = np.minimum(self._up(missed, coarse=below), evidence.bound)
            covered = np.minimum(self._up(covered, coarse=above), np.nextafter(missed, -np.inf))
            covered = np.where(credit > 0, covered, missed)
        credit = scored.weights.earned
        cells = np.ceil(scores / self.step) * self.step, missed, covered
        lines = pd.DataFrame({**dict(zip(_KEYS, cells, strict=True)), "count": 1, "credit": credit})
        return merged(lines)

    def _up(self, terms: FloatArray, *, coarse: BoolArray) -> FloatArray:
        step = self.epsilon / np.where(coarse, _COARSE_STEPS, _FINE_STEPS)
        return np.ceil(terms / step) * step


def merged(*tables: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(tables).groupby(_KEYS, as_index=False, sort=False).sum()


def as_evidence(table: pd.DataFrame, bound: float) -> Evidence:
    scores, missed, covered = (table[key].to_numpy() for key in _KEYS)
    return Evidence(scores, missed, covered, bound, count=table["count"].to_numpy())
