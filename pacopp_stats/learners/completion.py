"""Stand-ins for censored times, so that any learner can fit a band to them.

They are drawn by stochastic EM under a log-normal model. It need not be right: any band keeps the
promise, and a low quantile asks only on which side of it each time lies.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from pacopp_stats.common.arrays import BoolArray, FloatArray

_ROUNDS = 8
_SHORTEST = 0.01  # As a share of the longest time. A time of 0 has no logarithm.


def completed_times(
    time: FloatArray,
    unfinished: BoolArray,
    regress: Callable[[FloatArray], FloatArray],
    rng: np.random.Generator,
) -> FloatArray:
    """The times, with a draw of a later one for each that is unfinished."""
    if not unfinished.any() or not (shift := _SHORTEST * time.max()):
        return time
    least = np.log(time + shift)
    logs, levels = least.copy(), np.log1p(-rng.random(int(unfinished.sum())))
    for _ in range(_ROUNDS):
        mean = regress(logs)
        sd, mean = np.std(logs - mean) or 1.0, mean[unfinished]
        beyond = special.log_ndtr((mean - least[unfinished]) / sd)
        logs[unfinished] = mean - sd * special.ndtri_exp(np.minimum(beyond + levels, -1e-12))
    return np.where(unfinished, np.maximum(np.exp(logs.clip(max=700)) - shift, time), time)
