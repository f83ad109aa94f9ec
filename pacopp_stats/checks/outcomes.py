"""A linear model of the mean reward, fitted on each side of the split for the other.

So no row's own reward enters its prediction. Each action gets the least-squares slopes of all rows,
plus a ridge regression of what those leave in its own, so that a rare action borrows from the rest.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from pacopp_stats.common.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    blocks,
    members,
    take_rows,
    thinned,
)
from pacopp_stats.common.whitening import whitening
from pacopp_stats.data.limits import check_chances
from pacopp_stats.data.rows import Rows
from pacopp_stats.policies.catalogues import Catalogue
from pacopp_stats.policies.distributions import Actions, Categorical
from pacopp_stats.policies.mixtures import dose_moments
from pacopp_stats.sampling.units import Sampling

_FITTED_ROWS = 200_000  # at most, to bound the time
# In rows. It settles what an action's own rows cannot, and is lost among a few dozen.
_RIDGE = 1.0
# Among many items, each has a level of its own, which is shrunk as by so many rows.
_ITEM_RIDGE = 20.0
_FALSE_ALARM = 1 / 500  # for a mean and a spread together, in either direction


@dataclass(frozen=True, eq=False)
class OutcomeRegression:
    """Linear in the contexts for each action, or for each of the powers 0, 1 and 2 of a dose."""

    parts: Matrix  # actions or powers, by rows
    taken: FloatArray  # the prediction at each row's own action
    origin: float = 0.0
    scale: float = 1.0
    # Among many items: the rows on one side, and what each item adds on the other side and on that.
    items: tuple[BoolArray, Matrix] | None = None

    @classmethod
    def fit(cls, rows: Rows, calibrating: BoolArray, *, reads_action: bool = True) -> Self:
        action, count = rows.action.values, len(rows.labels)
        if reads_action and rows.many_labels:
            return cls._by_item(rows, calibrating)
        check_chances(len(rows), count * reads_action)
        if not reads_action:
            action, count = np.zeros(len(rows), dtype=int), 1
        elif rows.heaps is not None:
            # Spreading adds noise to the doses, which would flatten the slope.
            action = rows.heaps.recorded(action)
        origin, scale = (0.0, 1.0) if count else (action.mean(), action.std() or 1.0)
        powers = ((action - origin) / scale) ** np.arange(0.0 if count else 3.0)[:, None]
        parts = np.zeros((count or 3, len(rows)))
        for half in (calibrating, ~calibrating):
            other = np.flatnonzero(~half & ~np.isnan(rows.reward))
            if not len(other := other[thinned(len(other), _FITTED_ROWS)]):
                continue
            x, reward = take_rows(rows.x, other), rows.reward[other]
            change = whitening(x)
            if count:
                slopes = _by_action(x @ change, reward, action[other], count)
            else:
                slopes = _by_power(x @ change, reward, powers[:, other])
            np.copyto(parts, slopes @ change.T @ rows.x.T, where=half)
        taken = parts[action, np.arange(len(rows))] if count else (parts * powers).sum(axis=0)
        return cls(parts, taken, origin, scale)

    @classmethod
    def _by_item(cls, rows: Rows, half: BoolArray) -> Self:
        shared, action = cls.fit(rows, half, reads_action=False), rows.action.values
        left, size = rows.reward - shared.taken, len(rows.labels) + 1
        levels = np.empty((2, size))
        for line, other in zip(levels, (half, ~half), strict=True):
            other = other & ~np.isnan(left)
            sums, counts = (np.bincount(action[other], each, size) for each in (left[other], None))
            line[:] = sums / (counts + _ITEM_RIDGE)
        return replace(
            shared, taken=shared.taken + levels[half.astype(int), action], items=(half, levels)
        )

    def under(self, target: Actions) -> FloatArray:
        """Each row's predicted reward under a target."""
        if isinstance(target, Categorical):
            # An action that was never logged has no model, so the one taken stands in.
            return self.taken + ((self.parts - self.taken) * target.chances).sum(axis=0)
        if isinstance(target, Catalogue) and self.items is not None:
            (half, levels), found = self.items, self.parts[0].copy()
            for rows in blocks(len(found)):
                found[rows] += np.where(half[rows], *map(target.take(rows).mean_of, levels[::-1]))
            return found
        mean, square = dose_moments(target, self.origin, self.scale)
        return self.parts[0] + self.parts[1] * mean + self.parts[2] * square


def residual_lines(rows: Rows, units: Sampling) -> Matrix:
    """What the model leaves of each reward, and its size less the mean. None may be missing."""
    residuals = standard_residuals(rows, units.alternate(len(rows)))
    return np.array([residuals, np.abs(residuals) - np.abs(residuals).mean()])


def standard_residuals(rows: Rows, halves: BoolArray) -> FloatArray:
    """What the model leaves of each reward, with a mean square of 1. None may be missing."""
    residuals = rows.reward - OutcomeRegression.fit(rows, halves).taken
    residuals /= np.abs(residuals).max() or 1
    # A few huge rewards would otherwise hide what the rest show.
    residuals = np.tanh(residuals / (3 * residuals.std() or 1))
    return residuals / (residuals.std() or 1)


def clear_sums(parts: Matrix, tests: int = 1) -> FloatArray:
    """The size of each line's sum of independent parts, or 0 where chance could explain it."""
    sums, z = np.abs(parts.sum(axis=-1)), -special.ndtri(_FALSE_ALARM / 4 / tests)
    return sums * (sums > z * np.linalg.norm(parts, axis=-1) + 1e-9)


def _ridge(x: Matrix, y: FloatArray) -> FloatArray:
    return np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ y).astype(float)


def _by_action(white: Matrix, reward: FloatArray, action: IntArray, count: int) -> Matrix:
    """Each action's slopes, shrunk towards those of all."""
    shared = reward @ white / len(reward)
    left = reward - white @ shared
    return shared + np.array([_ridge(white[own], left[own]) for own in members(action, count)])


def _by_power(white: Matrix, reward: FloatArray, powers: Matrix) -> Matrix:
    shared = reward @ white / len(reward)
    columns = np.hstack([white * power[:, None] for power in powers])
    slopes = _ridge(columns, reward - white @ shared).reshape(len(powers), -1)
    slopes[0] += shared
    return slopes
