"""What every learner takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Matrix, blocks, take_rows
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.policies.distributions import Actions


@dataclass(frozen=True, eq=False)
class Pool:
    """Rows that may train, whatever their action. Those that the target never takes weigh 0."""

    x: Matrix
    y: FloatArray
    weights: FloatArray
    action: Covariate
    # A code for each row's independent unit; None if each is its own. The followers come first.
    units: IntArray | None = None
    target: Actions | None = None  # its law in these rows, if that is known

    def take(self, rows: IntArray) -> Pool:
        x, units = take_rows(self.x, rows), None if self.units is None else self.units[rows]
        target = self.target and self.target.take(rows)
        return Pool(x, self.y[rows], self.weights[rows], self.action.take(rows), units, target)


@dataclass(frozen=True, eq=False)
class Training:
    """The rows that a band is fitted on, all with positive weight. There may be none."""

    x: Matrix
    y: FloatArray
    weights: FloatArray
    # The quantiles to fit, lower then upper; None leaves that side open.
    levels: tuple[float | None, float | None]
    # The whole log's contexts, which settle what `x` leaves open, such as a level that it lacks.
    population: Matrix
    rng: np.random.Generator
    # `Design.table`, for a regressor that picks its columns by name.
    table: Callable[..., Any] | None = None
    # These rows again, with others to borrow from. It is only gathered if it is asked for.
    pool: Callable[[], Pool] | None = None

    @property
    def fitted_levels(self) -> list[float]:
        """The levels of the sides that are not open."""
        return [level for level in self.levels if level is not None]


@dataclass(frozen=True, eq=False)
class Pieces:
    """Closed intervals, in order of row and then of position. Every row has at least one."""

    row: IntArray
    lower: FloatArray
    upper: FloatArray


class Band(Protocol):
    """Nested sets of rewards: at each threshold, those that score no more than it."""

    def score(self, x: Matrix, y: FloatArray) -> FloatArray: ...

    def sets(self, x: Matrix, threshold: FloatArray) -> Pieces:
        """The set at each row's threshold. Where it is empty, the one piece has lower >= upper."""

    def crossed(self, pieces: Pieces, tolerance: float) -> BoolArray:
        """Which of its pieces stand for an empty set."""

    @property
    def linear(self) -> LinearQuantiles | None:
        """Its coefficients, if it is linear."""


type Limits = tuple[FloatArray, FloatArray]


@dataclass(frozen=True, eq=False)
class LinearQuantiles:
    """Coefficients on ``x - centre`` for each side, or None for a side that is open."""

    # A typical row, but 0 for the intercept. A context in epoch seconds then loses no digits.
    centre: FloatArray
    lower: FloatArray | None
    upper: FloatArray | None

    def __call__(self, x: Matrix) -> Limits:
        return self._side(x, self.lower, -np.inf), self._side(x, self.upper, np.inf)

    def coefficients(self) -> dict[str, FloatArray]:
        """Each fitted side's coefficients on the original columns."""
        return {
            name: np.append(self._intercept(side), side[1:])
            for name, side in [("lower", self.lower), ("upper", self.upper)]
            if side is not None
        }

    def to_json(self) -> dict[str, Any]:
        """The fields as plain data."""
        return {name: None if part is None else part.tolist() for name, part in vars(self).items()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        lower, upper = (
            None if saved[name] is None else np.array(saved[name], dtype=float)
            for name in ["lower", "upper"]
        )
        return cls(np.array(saved["centre"], dtype=float), lower, upper)

    def _intercept(self, side: FloatArray) -> float:
        """The limit where every context is 0, without what rounding leaves of a cancellation."""
        value = float(side[0] - side @ self.centre)
        return value if abs(value) > 1e-13 * (np.abs(side) @ np.abs(self.centre)) else 0.0

    def _side(self, x: Matrix, coefficients: FloatArray | None, if_open: float) -> FloatArray:
        if coefficients is None:
            return np.full(len(x), if_open)
        # Column by column, because BLAS would round a row differently alone and in a batch.
        if len(x) < len(coefficients):
            terms = (x - self.centre) * coefficients
            terms[:, 0] = coefficients[0]
            return terms.cumsum(axis=1)[:, -1]
        total = np.full(len(x), coefficients[0])
        for rows in blocks(len(x), 8):
            part = total[rows]
            for column in range(1, len(coefficients)):
                term = x[rows, column] - self.centre[column]
                term *= coefficients[column]
                part += term
        return total


@dataclass(frozen=True, eq=False)
class QuantileBand:
    """The rewards between two fitted quantiles, each moved out by the threshold."""

    # From contexts to the lower and upper quantiles, which are infinite on an open side.
    quantiles: Callable[[Matrix], Limits]

    def score(self, x: Matrix, y: FloatArray) -> FloatArray:
        lower, upper = self.quantiles(x)
        return np.maximum(lower - y, y - upper)

    def sets(self, x: Matrix, threshold: FloatArray) -> Pieces:
        lower, upper = self.quantiles(x)
        return Pieces(np.arange(len(x)), lower - threshold, upper + threshold)

    def crossed(self, pieces: Pieces, tolerance: float) -> BoolArray:
        # Two quantiles are rightly equal where rewards tie.
        return pieces.lower - pieces.upper > 2 * tolerance

    @property
    def linear(self) -> LinearQuantiles | None:
        return self.quantiles if isinstance(self.quantiles, LinearQuantiles) else None
