"""Gaffke's test for the mean of independent variables that are bounded on one side.

Add the bound to the terms as one more, for the worst that the sample may have failed to show, and
average them with flat Dirichlet weights. The p-value is the chance that this average is at least 0.
On terms with two values it is the binomial test. docs/method.md says what its validity rests on.

References
----------
Stark, *The Gaffke Conjecture*, https://github.com/pbstark/StatNotes. It states the test for
non-negative variables, as ``bound - terms`` are, and credits Gaffke, and Learned-Miller and Thomas.
"""

import math

import numpy as np
from scipy import special
lazy from scipy.optimize import brentq

from pacopp_stats.calibration.binomial import binomial_cdf
from pacopp_stats.calibration.inversion import chance_positive
from pacopp_stats.common.arrays import Array, FloatArray

# Limits on the lowest term over the highest. Past the first, the binomial's 1 - epsilon has too few
# digits. Past the second, squares would overflow, and such a term leaves p near 0 anyway.
_BINOMIAL_RATIO, _LOWEST_RATIO = -1e8, -1e50


def p_value(
    terms: FloatArray, bound: float, counts: Array | None = None, *, delta: float = math.nan
) -> float:
    """The p-value of "the mean is at least 0", for independent terms of at most `bound`.

    It is P(sum(terms * E) + bound * E0 >= 0) for unit exponentials E, each term being repeated
    `counts` times. Given `delta`, a binomial p-value that nearly ties with it is settled exactly.
    """
    terms = np.append(terms, float(bound))
    if counts is not None:
        counts = np.append(counts, 1.0)
        terms, counts = terms[counts > 0], counts[counts > 0]
    lowest, highest = float(terms.min()), float(terms.max())
    if lowest >= 0:
        return 1.0
    if highest <= 0:
        return 0.0
    # A glance at the first few terms spares most samples the full comparison.
    binomial = _two_valued(terms[:64], lowest, highest) and _two_valued(terms, lowest, highest)
    if binomial and lowest > _BINOMIAL_RATIO * highest:
        misses = count_chosen(terms > 0, counts) - 1  # The bound is not a miss.
        size = count_chosen(terms != 0, counts) - 1
        epsilon = lowest / (lowest - highest)
        return float(binomial_cdf(*np.atleast_1d(misses, size, epsilon, delta))[0])
    if lowest < _LOWEST_RATIO * highest:
        np.maximum(terms, _LOWEST_RATIO * highest, out=terms)
    terms /= highest
    return chance_positive(terms, counts)


def ratio_lower_bound(
    values: FloatArray, sizes: FloatArray, most: float, alpha: float, top: float
) -> float:
    """A bound from below on the mean of some values, over that of sizes which never exceed `most`.

    The values are never negative. It is the largest ratio, up to `top`, for which "the true one is
    no more" is rejected.
    """

    def gap(ratio: float) -> float:
        return normal_score(p_value(ratio * sizes - values, ratio * most)) - normal_score(alpha)

    if not top or gap(1e-12 * top) >= 0:
        return 0.0
    return (
        top if gap(top) <= 0 else float(brentq(gap, 1e-12 * top, top, xtol=1e-15 * top, rtol=1e-9))
    )


def normal_score(p: float) -> float:
    """A finite normal quantile: the scale on which a p-value is nearly linear in the terms."""
    return float(special.ndtri(min(max(p, 1e-300), 1 - 1e-16)))


def count_chosen(chosen: Array, counts: Array | None) -> int:
    """The number of chosen entries, each repeated `counts` times."""
    return int(np.count_nonzero(chosen) if counts is None else counts[chosen].sum())


def _two_valued(terms: FloatArray, lowest: float, highest: float) -> bool:
    """Whether every term is 0 or one of the extremes, but for rounding error."""
    extreme = (terms >= highest * (1 - 1e-13)) | (terms <= lowest * (1 - 1e-13))
    return bool((extreme | (terms == 0)).all())
