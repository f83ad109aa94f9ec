"""The repairs that turn a band's sets into limits that can be printed and used."""

from dataclasses import dataclass

import numpy as np

from pacopp_stats.common.arrays import FloatArray, Matrix
from pacopp_stats.learners.band import Band, Pieces

_ROUNDING = 8 * np.finfo(float).eps


@dataclass(frozen=True)
class Finish:
    """The repairs that turn a band into intervals. None uncovers a reward counted as covered."""

    whole: bool
    tolerance: float
    low: float
    high: float
    # Where nearly all training rewards lie.
    usual: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def fit(cls, rewards: FloatArray, reward_range: tuple[float, float]) -> Finish:
        """From the training rewards."""
        if not len(rewards):
            return cls(False, 0.0, *reward_range)
        some = rewards[:: 1 + len(rewards) // 10_000]
        least, most = np.quantile(some, [0.01, 0.99])
        if least == most:
            least, most = rewards.min(), rewards.max()
        tolerance = 1e-9 * (most - least) + _ROUNDING * abs(np.median(some))
        whole = bool((rewards == np.round(rewards)).all())
        return cls(whole, float(tolerance), *reward_range, (float(least), float(most)))

    def score(self, band: Band, x: Matrix, y: FloatArray) -> FloatArray:
        """The smallest threshold whose finished set is sure to hold each reward."""
        if not self.whole or (y == np.round(y)).all():
            return band.score(x, y)
        return np.maximum(band.score(x, np.floor(y)), band.score(x, np.ceil(y)))

    def __call__(self, pieces: Pieces) -> Pieces:
        lower, upper = pieces.lower, pieces.upper
        with np.errstate(invalid="ignore"):  # An open side has no midpoint, and needs none.
            middle = lower / 2 + upper / 2
        # A limit of exactly 0 lies along rewards of 0, and holds no rounding error.
        lower = lower - (self.tolerance * (lower != 0) + _ROUNDING * abs(lower))
        upper = upper + (self.tolerance * (upper != 0) + _ROUNDING * abs(upper))
        if self.whole:
            lower, upper, middle = np.ceil(lower) + 0.0, np.floor(upper), np.round(middle) + 0.0
        empty = lower > upper
        lower, upper = (
            np.where(empty, middle, end).clip(self.low, self.high) for end in (lower, upper)
        )
        return self._join(Pieces(pieces.row, lower, upper))

    def _join(self, pieces: Pieces) -> Pieces:
        """Merge neighbours that now touch."""
        same_row = pieces.row[1:] == pieces.row[:-1]
        if not same_row.any():
            return pieces
        touching = same_row & (pieces.lower[1:] <= pieces.upper[:-1] + self.whole)
        starts = np.flatnonzero(np.append(True, ~touching))
        return Pieces(
            pieces.row[starts], pieces.lower[starts], np.maximum.reduceat(pieces.upper, starts)
        )
