"""For rows in time, the bet that goes with a cap.

A logger that learns may leave behind all that the training rows foretold of its chances. So with
a column of propensities, δ is shared between the foretold bet and a fixed menu of bets that need no
guess. By the union bound, the choice among those may then read the later rows' weights.
"""

from dataclasses import replace

import numpy as np

from pacopp_stats.calibration.betting import best_stake
from pacopp_stats.calibration.terms import Scored
from pacopp_stats.common.arrays import thinned
from pacopp_stats.sampling.units import INDEPENDENT
from pacopp_stats.weights.caps import Cap, Stake, cap_weights, variances
from pacopp_stats.weights.ratios import Ratios

# The stake does not follow delta, so that a smaller delta never narrows the limits.
_USUAL_DELTA = 0.05
_FORETOLD_SHARE, _MENU = 0.8, 2.0 ** np.arange(-8, 0)
# With no guess, a weight is believed up to this share of the rows.
_BELIEVED = 0.05


def staked(cap: Cap, earlier: Ratios, later: Ratios, epsilon: float, groups: int) -> Cap:
    """The cap that was chosen on the earlier rows, with its stake; or a cap of 0 from the menu."""
    size, level = len(later), _USUAL_DELTA / groups

    def stake_for(cap: Cap, ratios: Ratios, share: float) -> float:
        each = variances(cap_weights(ratios, [cap])[0], INDEPENDENT, epsilon)
        return best_stake(each.mean() if each.any() else epsilon, size, level * share)

    if not (later.recorded and later.trusted is not None and size):
        return replace(cap, stake=Stake(stake_for(cap, earlier, 1), 1))
    foretold = replace(cap, stake=Stake(stake_for(cap, earlier, _FORETOLD_SHARE), _FORETOLD_SHARE))
    some, share = later.take(thinned(size)), (1 - _FORETOLD_SHARE) / len(_MENU)
    free = Cap(0.0, believed=max(_BELIEVED * size, 1), most_excess=cap.most_excess)
    nearest = np.abs(np.log(_MENU / stake_for(free, some, share))).argmin()
    free = replace(free, stake=Stake(float(_MENU[nearest]), share))

    def reach(cap: Cap) -> int:
        """At how many of some rates of missing the bet can expect to pass."""
        (weights,) = cap_weights(some, [cap])
        terms = Scored(np.zeros(0, int), np.zeros(0), weights).evidence(epsilon)
        both, rates = np.append(terms.if_missed, terms.if_covered), np.linspace(0, epsilon, 10)
        counts = (np.repeat([rate, 1 - rate], len(some)) * size / len(some) for rate in rates)
        return sum(terms.test(both, terms.bound, each) <= level for each in counts)

    return max(foretold, free, key=reach)
