"""Evidence that the limits miss more than epsilon, which may be read at any time.

A term is a row's weight if it was missed, less epsilon. While the limits hold, wealth staked on
the terms is a supermartingale, so by Ville's inequality it ever reaches 1 / delta with a chance of
at most delta. A little of the wealth is held back for every later start, so a long quiet stretch
costs only its logarithm. Bets start between batches, and the order within one does not matter.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pacopp_stats.common.arrays import FloatArray

# The shares of the wealth that a term at its floor would lose.
_STAKES = np.geomspace(0.002, 0.7, 12)
_FIRST_TERMS = 200  # Half of the wealth is staked within so many.


@dataclass(frozen=True, eq=False)
class Wealth:
    """The log of what each stake has made so far, and the number of terms."""

    logs: FloatArray
    size: int = 0

    @classmethod
    def unstaked(cls) -> Wealth:
        return cls(np.full(len(_STAKES), -np.inf))

    def after(self, terms: FloatArray) -> Wealth:
        """With a batch of terms, which are at least −1."""
        if not len(terms):
            return self
        size = self.size + len(terms)
        opened = np.logaddexp(self.logs, np.log(_held_back(self.size) - _held_back(size)))
        return Wealth(opened + [np.log1p(stake * terms).sum() for stake in _STAKES], size)

    @property
    def log(self) -> float:
        staked = special.logsumexp(self.logs) - np.log(len(_STAKES))
        return float(np.logaddexp(staked, np.log(_held_back(self.size))))


def _held_back(size: int) -> float:
    return float(1 / np.log2(2 + 2 * size / _FIRST_TERMS))
