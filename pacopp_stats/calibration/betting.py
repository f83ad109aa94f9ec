"""A test of the terms' mean that needs no independence, for logs whose logger learns.

Stake a share λ of one's wealth on each term being negative. Dividing each factor 1 − λx by its mean
given the past makes the wealth a martingale. If the terms' means average 0 or more, the product of
those divisors is at most 1. So the wealth has a mean of at most 1, and its inverse is a p-value.
"""

import math

import numpy as np
from scipy import special

from pacopp_stats.common.arrays import Array, FloatArray

# Most of the wealth follows the stake, and the rest is for weights that grow more uneven with time.
_MULTIPLES, _SHARES = (1.0, 0.4, 0.12), (0.8, 0.13, 0.07)
# The most of it that one term can lose.
_MOST_LOST = 0.98


def best_stake(variance: float, size: int, delta: float) -> float:
    """The λ that reaches 1 / delta on the smallest mean, for so many terms with this variance."""
    return math.sqrt(-2 * math.log(delta) / (max(size, 1) * max(variance, 1e-300)))


def bet(
    stake: float,
    share: float,
    terms: FloatArray,
    bound: float,
    counts: Array | None = None,
    *,
    delta: float = math.nan,
) -> float:
    """The p-value of "the mean is at least 0", for terms of at most `bound`.

    The bet starts with this `share` of the wealth, where others have the rest.
    """
    stakes = np.minimum(stake * np.array(_MULTIPLES), _MOST_LOST / terms.max(initial=bound))
    each = 1 if counts is None else counts
    wealth = [(each * np.log1p(-one * terms)).sum() for one in stakes]
    return math.exp(-max(special.logsumexp(wealth, b=_SHARES) + math.log(share), 0))
