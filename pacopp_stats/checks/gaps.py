"""Each row's capped weight in some groups of actions, beside what the logger implies for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pacopp_stats.common.arrays import (
    Array,
    FloatArray,
    IntArray,
    Matrix,
    Selection,
    jitter,
    sums_by,
)
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.policies.catalogues import Catalogue
from pacopp_stats.policies.distributions import Actions, Categorical, Doses

_USUAL_CAP = 20.0  # Where the fit has none, and the least that a short log's is cut to.
_TENTHS = {
    "": (0, 10),
    "lower half": (0, 5),
    "upper half": (5, 10),
    "lowest tenth": (0, 1),
    "highest tenth": (9, 10),
    "lowest 30%": (0, 3),
    "highest 30%": (7, 10),
    "middle 40%": (3, 7),
}


@dataclass(frozen=True, eq=False)
class PolicyGaps:
    """`members` says which cells are in each group. A cell is an action, or a tenth of doses."""

    taken: Array
    target: Actions
    logger: Actions
    cap: float
    names: list[str]
    members: Matrix

    one_sided = False

    def __len__(self) -> int:
        return len(self.taken)

    def take(self, rows: Selection) -> PolicyGaps:
        target, logger = self.target.take(rows), self.logger.take(rows)
        return replace(self, taken=self.taken[rows], target=target, logger=logger)

    @classmethod
    def of(cls, action: Covariate, target: Actions, logger: Actions, cap: float) -> PolicyGaps:
        # A cap of 0 would hide everything, and one above the root of the rows only adds noise.
        cap = min(cap or _USUAL_CAP, max(np.sqrt(len(action.values)), _USUAL_CAP))
        if isinstance(target, Categorical):
            shares = target.chances.mean(axis=1)
            used = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
            names = [f"rows with {action.name} = {action.show(code)}" for code in used]
            members = np.eye(len(shares))[used]
            if len(used) > 1:
                names, members = ["rows", *names], np.vstack((members.sum(axis=0), members))
        elif isinstance(target, Catalogue):
            names, members = ["rows"], np.ones((1, 10))
        else:
            names = [
                f"rows with {action.name} in the {part} of the target's range" if part else "rows"
                for part in _TENTHS
            ]
            members = np.array([[a <= cell < b for cell in range(10)] for a, b in _TENTHS.values()])
        return cls(action.values, target, logger, cap, names, members.astype(float))

    def moments(self, rows: Selection) -> tuple[Matrix, Matrix, Matrix]:
        """By group and row: the weight less its expectation, its variance, and the expectation."""
        taken, target, logger = self.taken[rows], self.target.take(rows), self.logger.take(rows)
        if isinstance(target, Categorical):
            assert isinstance(logger, Categorical)
            cell, weight, masses, squares = self._choices(taken, target, logger)
        else:
            assert not isinstance(logger, Categorical)
            cell, weight, masses, squares = self._doses(taken, target, logger)
        shape = len(self.members), len(taken)
        expected = self.members @ masses
        variances = np.maximum(self.members @ squares - expected**2, 0)
        gaps = self.members.take(cell, axis=1) * weight - expected
        return gaps, np.broadcast_to(variances, shape), np.broadcast_to(expected, shape)

    def _choices(
        self, taken: IntArray, target: Categorical, logger: Categorical
    ) -> tuple[IntArray, FloatArray, Matrix, Matrix]:
        """Each row's cell and weight, then every cell's capped mass, and that times its weight."""
        weights = np.minimum(target.chances / (logger.chances + 1e-300), self.cap)
        masses = weights * logger.chances
        return taken, Categorical(weights).chance(taken), masses, masses * weights

    def _doses(
        self, taken: FloatArray, target: Doses, logger: Doses
    ) -> tuple[IntArray, FloatArray, Matrix, Matrix]:
        """The same, from one dose in each tenth. It moves from row to row, so errors cancel."""
        levels = (np.arange(10)[:, None] + jitter(len(taken))) / 10
        doses = np.vstack((taken, target.quantile(levels)))
        logs = np.maximum(target.log_density(doses), -1e300)
        logs = logs - np.maximum(logger.log_density(doses), -1e200)
        ratios = np.exp(np.clip(logs, -200, 200))
        weights = np.minimum(ratios, self.cap)
        cells = np.minimum(10 * target.cdf(doses), 9).astype(np.intp)
        # A mixture does not give its doses in order, so several may fall in one tenth.
        places, masses = (
            cells[1:] * len(taken) + np.arange(len(taken)),
            weights[1:] / ratios[1:] / 10,
        )
        masses *= logs[1:] > -1e99  # An action that was never logged has no density in either law.
        lines = np.array([masses.ravel(), (masses * weights[1:]).ravel()])
        masses, squares = sums_by(places.ravel(), places.size, lines).reshape(2, 10, -1)
        return cells[0], weights[0], masses, squares


@dataclass(frozen=True, eq=False)
class ColumnGaps:
    """The two things that a column of propensities must get right, where it is all there is.

    In any region, the weights may average at most 1, and the capped weights with their excess
    at least 1. The second is negated, so that only a positive gap is a fault in either.
    """

    weight: FloatArray
    mass: FloatArray
    guess: PolicyGaps | None  # of the logger that the column suggests, for its variances alone
    cap: float

    names = ("rows", "rows, with what their propensities leave to other actions,")
    one_sided = True

    def __len__(self) -> int:
        return len(self.weight)

    def take(self, rows: Selection) -> ColumnGaps:
        guess = self.guess and self.guess.take(rows)
        return ColumnGaps(self.weight[rows], self.mass[rows], guess, self.cap)

    def moments(self, rows: Selection) -> tuple[Matrix, Matrix, Matrix]:
        gaps = np.array([np.minimum(self.weight[rows], self.cap) - 1, 1 - self.mass[rows]])
        variances = np.zeros_like(gaps)
        # A gap that comes of absent rows shows no spread of its own.
        variances[1] = self.cap if self.guess is None else self.guess.moments(rows)[1][0]
        return gaps, variances, np.broadcast_to([[1.0], [-1.0]], gaps.shape)


@dataclass(frozen=True, eq=False)
class PopulationGaps:
    """Gaps as shares of a population, in which some contexts count for more than others."""

    gaps: Gaps
    sizes: FloatArray

    @property
    def names(self) -> Sequence[str]:
        return self.gaps.names

    @property
    def one_sided(self) -> bool:
        return self.gaps.one_sided

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, rows: Selection) -> PopulationGaps:
        sizes = self.sizes[rows]
        return PopulationGaps(self.gaps.take(rows), sizes / (sizes.mean() or 1))

    def moments(self, rows: Selection) -> tuple[Matrix, Matrix, Matrix]:
        (gaps, variances, expected), sizes = self.gaps.moments(rows), self.sizes[rows]
        return gaps * sizes, variances * sizes**2, expected * sizes


type Gaps = PolicyGaps | ColumnGaps | PopulationGaps
