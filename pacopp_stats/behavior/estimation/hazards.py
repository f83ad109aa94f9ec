"""The hazard of being censored: Kaplan and Meier's estimate, and Cox's slopes.

An event comes before a censoring at the same time, as in R's ``survfit``. So it is not at risk of
that censoring, and weighing the events by 1 / G gives back the Kaplan-Meier curve exactly.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from statsmodels.duration.hazard_regression import PHReg

from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Matrix

# PHReg loops over distinct times in Python. Efron's rule for ties makes so few nearly as good.
_COX_TIMES = 40
# On columns of unit variance. It only settles a slope that would run off to infinity.
_RIDGE = 0.01
_MOST_STEPS, _TOLERANCE = 30, 1e-3


def risk_sets(time: FloatArray, censored: BoolArray) -> tuple[IntArray, IntArray]:
    """The rows, last to leave first; and in that order, where each row's risk set ends."""
    order = np.lexsort((~censored, -time))
    time, censored, last = time[order], censored[order], np.ones(len(time), dtype=bool)
    last[:-1] = (time[1:] != time[:-1]) | (censored[1:] != censored[:-1])
    return order, np.flatnonzero(last)[np.cumsum(last) - last]


def expected_counts(time: FloatArray, happened: BoolArray) -> FloatArray:
    """Nelson and Aalen's cumulative hazard, over each row's own time at risk."""
    (order, ends), expected = risk_sets(time, happened), np.zeros(len(time))
    expected[order] = np.bincount(ends, happened[order] / (ends + 1))[::-1].cumsum()[::-1]
    return expected


@dataclass(frozen=True, eq=False)
class Baseline:
    """The times of censoring, and the cumulative hazard before the first and after each."""

    times: FloatArray
    levels: FloatArray

    @classmethod
    def fit(cls, time: FloatArray, censored: BoolArray, risk: FloatArray) -> Self:
        """Kalbfleisch and Prentice's product limit, with tied rows at their mean risk."""
        if not censored.any():
            return cls(np.zeros(0), np.zeros(1))
        order, ends = risk_sets(time, censored)
        lost = censored[order]
        ends, tie, count = np.unique(ends[lost], return_inverse=True, return_counts=True)
        gone, at_risk = np.bincount(tie, risk[order][lost]), risk[order].cumsum()[ends]
        with np.errstate(divide="ignore"):
            jumps = -np.log1p(-np.minimum(gone / at_risk, 1)) * count / gone
        return cls(time[order][ends][::-1], np.append(0, jumps[::-1].cumsum()))

    def before(self, time: FloatArray) -> FloatArray:
        return self.levels[self.times.searchsorted(time)]

    def passing(self, level: FloatArray) -> FloatArray:
        """The time whose jump takes it above each level, or infinity."""
        return np.append(self.times, np.inf)[self.levels[1:].searchsorted(level + 1e-12, "right")]


def cox_slopes(x: Matrix, time: FloatArray, censored: BoolArray, stratum: IntArray) -> FloatArray:
    """For centred columns of unit variance. PHReg's fit fails if a region has no censoring."""
    # A censored row goes to its run of times, and any other to the last whose middle it outlived.
    levels = np.linspace(0, 1, 2 * _COX_TIMES + 1)
    marks = np.quantile(time[censored], levels, method="inverted_cdf")
    ends, first = np.unique(marks[2::2], return_index=True)
    run = np.where(censored, ends.searchsorted(time) + 1, marks[1::2][first].searchsorted(time))
    model = PHReg(run.astype(float), x, censored, strata=stratum, ties="efron")

    def objective(slopes: FloatArray) -> float:
        with np.errstate(all="ignore"):
            found = model.loglike(slopes) - _RIDGE * slopes @ slopes / 2
        return found if np.isfinite(found) else -np.inf

    slopes = np.zeros(x.shape[1])
    best = objective(slopes)
    for _ in range(_MOST_STEPS):
        gradient = model.score(slopes) - _RIDGE * slopes
        step = np.linalg.solve(_RIDGE * np.eye(len(slopes)) - model.hessian(slopes), gradient)
        while gradient @ step > _TOLERANCE and (found := objective(slopes + step)) <= best:
            step /= 2
        if not gradient @ step > _TOLERANCE:
            break
        slopes, best = slopes + step, found
    return slopes
