"""The exact binomial rule: how many misses a calibration sample may show.

If a threshold misses more than ε of the target, then among M rows drawn from the target it shows
at most k misses with a chance below BinomialCDF(k; M, ε). Where that is at most δ, the (M − k)-th
smallest score keeps the promise. See Wan, Li and Wu (2025), equations 8 and 9 and Theorem 1.
"""

from fractions import Fraction
from typing import Any, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from pacopp_stats.common.arguments import checked_numbers
from pacopp_stats.common.arrays import Array, BoolArray, FloatArray, IntArray
from pacopp_stats.errors import PacoppError

# Within this relative distance of delta, rounding error could decide the comparison.
_NEAR_TIE = 1e-12
# Larger sizes are too slow to sum. They tie by symmetry, at epsilon = delta = 1/2.
_LARGEST_EXACT_SIZE = 2_000


@overload
def critical_value(size: int, epsilon: float, delta: float) -> int: ...
@overload
def critical_value(size: ArrayLike, epsilon: ArrayLike, delta: ArrayLike) -> Any: ...
def critical_value(size: ArrayLike, epsilon: ArrayLike, delta: ArrayLike) -> int | IntArray:
    """The most misses among `size` calibration rows that still support the promise.

    This is the largest k from -1 to ``size - 1`` with ``BinomialCDF(k; size, epsilon) <= delta``.

    Parameters
    ----------
    size : int or array_like
        The number of calibration rows.
    epsilon : float or array_like
        The share of future rewards that may be missed.
    delta : float or array_like
        The chance that the promise may fail.

    Returns
    -------
    int or numpy.ndarray
        k, which is -1 where the rows are too few for any finite threshold. It is an array if
        any argument is, in the shape that they broadcast to.

    Examples
    --------
    >>> from pacopp_stats import critical_value
    >>> critical_value(100, 0.2, 0.1)
    14
    >>> critical_value([28, 29], 0.1, 0.05)
    array([-1,  0])
    """
    checked = _checked(size, epsilon, delta)
    try:
        sizes, epsilons, deltas = np.broadcast_arrays(*checked)
    except ValueError as error:
        raise PacoppError(
            f"size, epsilon and delta have the shapes {[array.shape for array in checked]}, which "
            "cannot be paired. Give them one length, or use critical_table for every combination."
        ) from error
    found = _bisect(sizes.ravel().astype(int), *np.array([epsilons.ravel(), deltas.ravel()], float))
    return found.reshape(sizes.shape) if sizes.ndim else int(found[0])


def critical_table(sizes: ArrayLike, epsilons: ArrayLike, deltas: ArrayLike) -> pd.DataFrame:
    """Critical values for every combination of the arguments.

    Parameters
    ----------
    sizes, epsilons, deltas : number or array_like
        As in `critical_value`.

    Returns
    -------
    pandas.DataFrame
        The columns ``size``, ``epsilon``, ``delta``, ``critical_value`` and ``rank``. The threshold
        is the ``rank``-th smallest score, or infinite where ``rank`` exceeds ``size``.

    Examples
    --------
    >>> from pacopp_stats import critical_table
    >>> critical_table([100, 250], 0.2, 0.1)
       size  epsilon  delta  critical_value  rank
    0   100      0.2    0.1              14    86
    1   250      0.2    0.1              41   209
    """
    grid: tuple[Array, ...] = np.meshgrid(*_checked(sizes, epsilons, deltas), indexing="ij")
    size, epsilon, delta = (axis.ravel() for axis in grid)
    most = _bisect(size, epsilon, delta)
    columns = {"size": size, "epsilon": epsilon, "delta": delta}
    return pd.DataFrame({**columns, "critical_value": most, "rank": size - most})


def binomial_cdf(
    misses: IntArray, size: IntArray, epsilon: FloatArray, delta: FloatArray
) -> FloatArray:
    """The chance of at most `misses`, which is below `size`, made safe to compare with `delta`."""
    cdf = special.betaincc(misses + 1, size - misses, epsilon)
    for i in np.flatnonzero(np.abs(cdf - delta) <= _NEAR_TIE * delta):
        small = size[i] <= _LARGEST_EXACT_SIZE
        cdf[i] = _exact_cdf(int(misses[i]), int(size[i]), float(epsilon[i])) if small else delta[i]
    return cdf


def _exact_cdf(misses: int, size: int, epsilon: float) -> float:
    """The CDF in integer arithmetic, reading an epsilon such as 0.1 as the fraction it means."""
    meant = Fraction(epsilon).limit_denominator(10**6)
    share = meant if 0 < meant < 1 and abs(meant - epsilon) < 1e-15 else Fraction(epsilon)
    missed, covered = share.numerator, share.denominator - share.numerator
    total = term = covered**size
    for k in range(misses):
        term = term * (size - k) * missed // ((k + 1) * covered)
        total += term
    return total / share.denominator**size


def _bisect(size: IntArray, epsilon: FloatArray, delta: FloatArray) -> IntArray:
    """Critical values for flat arrays of one length."""
    passes, fails = np.full(len(size), -1), size.copy()
    while (unsettled := np.flatnonzero(fails - passes > 1)).size:
        middle = (passes[unsettled] + fails[unsettled]) // 2
        allowed = delta[unsettled]
        passed = binomial_cdf(middle, size[unsettled], epsilon[unsettled], allowed) <= allowed
        passes[unsettled[passed]] = middle[passed]
        fails[unsettled[~passed]] = middle[~passed]
    return passes


def _checked(
    size: ArrayLike, epsilon: ArrayLike, delta: ArrayLike
) -> tuple[IntArray, FloatArray, FloatArray]:
    """The arguments as arrays, if they are counts and probabilities."""

    def is_count(n: FloatArray) -> BoolArray:
        return (n >= 0) & (n <= 1e15) & (n == np.floor(n))

    sizes = checked_numbers("size", size, is_count, "whole numbers of rows, from 0 to 1e15")
    between = "numbers strictly between 0 and 1, such as 0.1 for 10%"
    epsilons = checked_numbers("epsilon", epsilon, lambda p: (p > 0) & (p < 1), between)
    deltas = checked_numbers("delta", delta, lambda p: (p > 0) & (p < 1), between)
    return sizes.astype(np.int64), epsilons, deltas
