"""A guess at the whole policy behind a column of propensities.

The column gives the chance of the action taken, and says nothing of the others. Calibration stays
exact whatever is guessed for them (see `Ratios.correction`); a good guess only makes it sharp. So
these are fitted to the column's own values, which hold no noise, and not to the actions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
lazy from scipy.optimize import minimize

from pacopp_stats.common.arrays import Array, BoolArray, FloatArray, IntArray, Matrix, blocks
from pacopp_stats.common.whitening import whitening
from pacopp_stats.learners.network import Loss, Network, fit_network
from pacopp_stats.learners.residuals import Residuals
from pacopp_stats.policies.distributions import Actions, Categorical, Normal

# A design is taken for the logger's own if it gives this share of the column's values.
_MOST_ROWS = 0.8
# And no other is tried if it gives this share.
_ALL_ROWS = 0.995
_LEAST_SEEN = 0.1  # As a share of the chances. It stops a few rows from standing in for all.
# An error in the log of a chance that is too small to cost any width.
_CLOSE = 0.02
# Nobody saves chances to one decimal, so a column of 0.2 is taken to have two.
_DECIMALS = range(2, 7)
# Past this many coefficients or outputs, a fit would take longer than all the rest.
_MOST_COEFFICIENTS, _MOST_OUTPUTS = 2_000, 20

# Each row's chance, less any rounding that the design shows; and its agreement (see `Ratios`).
type _Reconciled = tuple[FloatArray, FloatArray]


def _near(guess: FloatArray | float, column: FloatArray, rounding: float) -> Array:
    return np.abs(guess - column) <= rounding + 1e-6 * column


def _reconciled(guess: FloatArray, column: FloatArray, rounding: float) -> _Reconciled:
    near = _near(guess, column, rounding)
    return np.where(near, guess, column), np.where(near, 1, guess / (column + rounding))


@dataclass(frozen=True, eq=False)
class Constant:
    """Each action has one chance, as in a simple trial."""

    chances: FloatArray
    # Whether the column bears it out, so that it bounds the weights that are believed.
    borne_out: bool
    unseen: BoolArray | None = None  # the actions that training says too little of, if any

    def beyond_training(self, taken: IntArray, agreement: FloatArray) -> FloatArray:
        """The agreement, where some actions have a guess only because a later row took them.

        Such a guess is not fixed in advance, and would flatter the row. It counts as 0; or, if the
        design is borne out, the other rows' shortfalls stand in for theirs.
        """
        if self.unseen is None:
            return agreement
        if not self.borne_out:
            return np.where(self.unseen[taken], 0, agreement)
        top = min(self.chances.max(), 0.5)
        seen = max((self.chances[~self.unseen].sum() - top) / (1 - top), _LEAST_SEEN)
        return np.where(self.unseen[taken], 1, 1 - (1 - agreement).clip(0) / seen)

    def if_barred(self, chances: FloatArray) -> FloatArray:
        """These, were the rarest action barred. Among many actions, the two may round alike."""
        return chances / (1 - self.chances.min())

    def reconcile(self, guess: FloatArray, column: FloatArray, rounding: float) -> _Reconciled:
        chance, agreement = _reconciled(guess, column, rounding)
        # A column that is just the design is taken at its word, and the guarantee says so.
        if rounding and len(self.chances) > 1:
            doubtful = _near(self.if_barred(guess), column, rounding) & ~_near(guess, column, 0)
            agreement = np.where(doubtful, guess / (column + rounding), agreement)
        return chance, agreement

    @classmethod
    def fit(cls, taken: IntArray, count: int, column: FloatArray, rounding: float) -> Constant:
        counts, ordered = np.bincount(taken, minlength=count), column[np.lexsort((column, taken))]
        starts = counts.cumsum() - counts
        middle = (ordered.take(starts + at // 2, mode="clip") for at in (counts - 1, counts))
        # The actions that were not seen share what the others leave, or else have a typical chance.
        chances, unseen = np.add(*middle) / 2, counts == 0
        left = (1 - chances[~unseen].sum()) / max(int(unseen.sum()), 1)
        chances[unseen] = min(left, chances[~unseen].min()) if left > 1e-9 else np.median(column)
        # A shortfall beyond rounding belongs to actions that the log never has.
        if chances.sum() > 1 - count * (rounding + 1e-6):
            chances /= chances.sum()
        if np.ptp(chances) < 1e-6 and abs(chances.sum() - 1) < 1e-9:
            chances = np.full(count, 1 / count)
        borne_out = _near(chances[taken], column, rounding).mean() >= _MOST_ROWS
        # An action seen once always agrees with itself. It shows the cap what unseen ones cost.
        lacking = unseen if borne_out else counts <= 1
        return cls(chances, borne_out, lacking if unseen.any() else None)

    def actions(self, x: Matrix) -> Categorical:
        if self.borne_out:
            return Categorical.constant(self.chances)
        return Categorical(self.chances[:, None])


@dataclass(frozen=True, eq=False)
class Greedy:
    """Every action has the chance `floor`, and one of them has the rest too: epsilon-greedy.

    Which one need not be known. The chances add up to 1, so if some fall short of the floor by D
    in all, the others' distances from the two usual values add up to at least the lesser of D and
    the rest less D. Scaled up where the second could be the lesser, they pay for any hole.
    """

    floor: float
    count: int

    @property
    def rest(self) -> float:
        return 1 - self.count * self.floor

    @classmethod
    def fit(cls, count: int, column: FloatArray, rounding: float) -> Greedy | None:
        """The design whose two chances are the column's, if there is one."""
        if count < 3:
            return None
        # The greedy chance is the commonest. Its rounding says less of the floor, by `count`.
        low, high = np.quantile(column, [0.005, 0.75], method="lower").tolist()
        least = max(low - rounding, (1 - high - rounding) / (count - 1))
        most = min(low + rounding, (1 - high + rounding) / (count - 1))
        design = cls((least + most) / 2, count)
        if design.floor <= 0 or design.rest < (count - 1) * design.floor:
            return None
        agreeing = _near(design.usual(column), column, rounding)
        return design if agreeing.mean() >= _MOST_ROWS else None

    def usual(self, column: FloatArray) -> FloatArray:
        return self.floor + self.rest * (column > self.floor + self.rest / 2)

    def actions(self, x: Matrix) -> Categorical:
        return Categorical.constant(np.full(self.count, self.floor))

    def reconcile(self, guess: FloatArray, column: FloatArray, rounding: float) -> _Reconciled:
        usual = self.usual(column)
        near = _near(usual, column, rounding)
        shortfall = (self.count - 2) * self.floor
        distance = np.where(column < self.floor, 0, np.abs(column - usual) + rounding)
        distance *= max(shortfall / (self.rest - shortfall), 1)
        return np.where(near, usual, column), np.where(near, 1, (1 - distance / column).clip(0))


@dataclass(frozen=True, eq=False)
class Smooth:
    """A softmax, or a Gaussian of standardised doses, whose parameters a function gives."""

    outputs: Callable[[Matrix], Matrix]
    dose_scale: tuple[float, float] | None  # the centre and scale that standardise them

    def reconcile(self, guess: FloatArray, column: FloatArray, rounding: float) -> _Reconciled:
        return _reconciled(guess, column, rounding) if rounding else (column, guess / column)

    def actions(self, x: Matrix) -> Actions:
        parts = [self.outputs(x[rows]) for rows in blocks(len(x), 32)]
        outputs = np.hstack(parts or [self.outputs(x)])
        if self.dose_scale is None:
            return Categorical(special.softmax(outputs, axis=0))
        centre, scale = self.dose_scale
        return Normal(centre + scale * outputs[0], scale * np.exp(outputs[1].clip(-20, 20)))


type Guess = Constant | Greedy | Smooth


@dataclass(frozen=True, eq=False)
class _Linear:
    slopes: Matrix
    then: Network | None = None

    def __call__(self, x: Matrix) -> Matrix:
        return self.slopes @ x.T if self.then is None else self.then(x @ self.slopes.T)


@dataclass(frozen=True, eq=False)
class Sightings:
    """Some rows' contexts, actions and propensities. With no `count`, the actions are doses."""

    x: Matrix
    taken: Array
    count: int
    column: FloatArray

    @cached_property
    def rounding(self) -> float:
        """Half of the last decimal to which the column was saved, a few stray values aside."""
        for decimals in _DECIMALS:
            scaled = self.column * 10**decimals
            # Single precision moves a value by up to a ten-millionth of itself.
            if np.mean(np.abs(scaled - scaled.round()) <= 2e-7 * scaled) > 0.99:
                return 0.5 / 10**decimals
        return 0.0

    @cached_property
    def _constant(self) -> Constant:
        return Constant.fit(self.taken, self.count, self.column, self.rounding)

    @property
    def trial(self) -> Constant | None:
        """The design, if the column is that of a simple trial."""
        agreeing = _near(self._constant.chances[self.taken], self.column, self.rounding)
        return self._constant if agreeing.mean() > _ALL_ROWS else None

    def hides_holes(self) -> bool:
        """Whether the column would read the same in rows where an action was barred."""
        trial = self.trial if self.count > 2 else None
        if trial is None or not np.isin(self.column, trial.chances.round(12)).any():
            return False
        return bool(np.all(trial.if_barred(trial.chances) - trial.chances <= self.rounding))

    def floored(self) -> bool:
        """Whether the column is that of epsilon-greedy, which bars no action anywhere."""
        greedy, column = Greedy.fit(self.count, self.column, self.rounding), self.column
        return bool(
            greedy and _near(greedy.usual(column), column, self.rounding).mean() > _ALL_ROWS
        )

    def guess(self) -> Guess:
        """The simplest design that gives the column's values."""
        x, taken, count, column = self.x, self.taken, self.count, self.column
        if not count:
            centre, scale = float(taken.mean()), float(taken.std() or 1)
            values = np.column_stack([(taken - centre) / scale, np.log(column * scale)])
            return _fit_smooth(x, values, _gaussian_loss, 2, (centre, scale))
        constant = self._constant
        if self.trial is not None:
            return constant
        if not constant.borne_out and (greedy := Greedy.fit(count, column, self.rounding)):
            return greedy
        if x.shape[1] == 1 or count * x.shape[1] > _MOST_COEFFICIENTS:
            return constant
        values = np.column_stack([taken, np.log(column)])
        smooth = _fit_smooth(x, values, _softmax_loss, count, None)
        # The smooth one has been fitted to these rows, and gives the weights no bound.
        return smooth if self._discord(smooth) < self._discord(constant) / 2 else constant

    def _discord(self, design: Guess) -> float:
        guess = np.exp(design.actions(self.x).log_density(self.taken))
        agreement = design.reconcile(guess, self.column, self.rounding)[1]
        return float(np.mean((agreement - 1).clip(-1, 1) ** 2))


def _fit_smooth(
    x: Matrix, values: Matrix, loss: Loss, count: int, dose_scale: tuple[float, float] | None
) -> Smooth:
    """Linear in the design's columns if that will do, and otherwise a network."""
    change = whitening(x)
    features = x @ change

    def objective(flat: FloatArray) -> tuple[float, FloatArray]:
        losses, slopes = loss(flat.reshape(count, -1) @ features.T, values)
        return float(losses.mean()), (slopes @ features).ravel() / len(values)

    start = np.zeros(count * change.shape[1])
    found = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 100})
    linear = Smooth(_Linear(found.x.reshape(count, -1) @ change.T), dose_scale)
    if found.fun < 0.5 or count > _MOST_OUTPUTS or len(values) < 100:
        return linear
    rng = np.random.default_rng(0)
    order = rng.permutation(len(values))
    rows = Residuals(features[order], values[order], np.ones(len(values)))
    network, held_loss = fit_network(rows, loss, np.zeros(count), rng)
    return Smooth(_Linear(change.T, network), dose_scale) if held_loss < found.fun else linear


def _robust(errors: Array) -> tuple[Array, Array]:
    """The pseudo-Huber loss and its slope: squared for close errors, absolute for stray values."""
    sizes = np.sqrt(1 + (errors / _CLOSE) ** 2)
    return sizes - 1, errors / _CLOSE**2 / sizes


def _softmax_loss(outputs: Array, values: Array) -> tuple[Array, Array]:
    taken = values[:, 0].astype(np.intp), np.arange(len(values))
    logs = special.log_softmax(outputs, axis=0)
    losses, slope = _robust(logs[taken] - values[:, 1])
    slopes = -np.exp(logs) * slope
    slopes[taken] += slope
    return losses, slopes


def _gaussian_loss(outputs: Array, values: Array) -> tuple[Array, Array]:
    sd = np.exp(outputs[1].clip(-10, 10))
    z = (values[:, 0] - outputs[0]) / sd
    losses, slope = _robust(Normal(outputs[0], sd).log_density(values[:, 0]) - values[:, 1])
    return losses, slope * np.array([z / sd, z**2 - 1])
