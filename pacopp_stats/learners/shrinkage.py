"""Regressions that keep only as much of their slopes as the rows can vouch for.

Each is an ordinary fit times a James-Stein factor, 1 - 1/F, where F is what the fit explains over
what noise alone would. That depends on the span of the columns, and not on their units or coding.

One factor for all columns would let a well-measured one vouch for a level with three rows. So a fit
may also be damped, by imaginary rows with a response of 0 that are spread in proportion to
leverage. Every level has a leverage of 1 in all, so k such rows for each column leave a level with
m rows m / (m + k) of its estimate, whichever level is the reference.
"""

import numpy as np
lazy from scipy import sparse

from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, sums_by
from pacopp_stats.common.dummies import Compact, gram
from pacopp_stats.learners.quantreg import solve_quantiles

# Columns have a variance near 1, so a direction with less than this is rounding error.
NEGLIGIBLE = 1e-9
# Slopes have no finite error without more than one row to spare, counted by effective size.
_LEAST_SPARE = 1.5
# A tail regression is damped by as many rows, for each column, as put this many in the tail.
_TAIL_DAMPING = 1.0
# With fewer rows in the tail than this for each column, a tail regression only traces the extremes.
_LEAST_IN_TAIL = 0.5
# Tail regressions are seldom needed and very noisy, so their noise is counted this many times.
_TAIL_CAUTION = 2.0
# A direction gets a factor apart if its rows have this many times the mean leverage, as in a rare
# level, which would be lost among idle columns. It is not round, so that counts do not tie with it.
_THIN = 4.3


class Span:
    """Some rows' columns, centred within groups and made orthonormal under the rows' weights."""

    def __init__(
        self,
        z: Matrix,
        weights: FloatArray,
        group: IntArray | None = None,
        factors: tuple[Compact, Matrix] | None = None,
    ) -> None:
        """If z is the product of a sparse matrix and a dense one, those `factors` save time."""
        self.weights = weights / weights.sum()
        self.group = np.zeros(len(z), dtype=int) if group is None else group
        self.totals = np.bincount(self.group, self.weights)
        self.mean = self.weights @ z
        if factors is None:
            x, change = z - (self.mean if group is None else self.group_means(z.T).T), None
        else:
            within = sparse.csr_array((np.ones(len(z)), (np.arange(len(z)), self.group)))
            means = (within.T * self.weights) @ z / self.totals[:, None]
            x, change = sparse.hstack([factors[0], within]), np.vstack([factors[1], -means])
        variances, directions = np.linalg.eigh(gram(x, self.weights, change))
        kept = variances > NEGLIGIBLE
        basis = directions[:, kept] / np.sqrt(variances[kept])
        change = basis if change is None else change @ basis
        self.rank, self.size = int(kept.sum()), 1 / (self.weights @ self.weights)
        self.leverage = self.weights * np.vecdot(z := x @ change, z)
        # Turned so that damping acts on each column alone. A level of m rows has a thinness of 1/m.
        self.thinness, turn = np.linalg.eigh(gram(x, self.weights * self.leverage, change))
        self.basis, self.columns = basis @ turn, x @ (change @ turn)
        self._squares = self.columns**2

    def group_means(self, lines: Matrix) -> Matrix:
        """For each line of values, the mean of each row's group."""
        sums = sums_by(self.group, len(self.totals), np.atleast_2d(lines * self.weights))
        return (sums.reshape(*lines.shape[:-1], len(self.totals)) / self.totals)[..., self.group]

    def mean_slopes(
        self, y: FloatArray, damping: float = 0, caution: float = 1
    ) -> tuple[FloatArray, FloatArray]:
        """Shrunken least-squares slopes, and what they add to each row if it is left out."""
        y, weights = y - self.group_means(y), self.weights
        slopes = (weights * y) @ self.columns
        hat = self.leverage + weights / self.totals[self.group]
        squares, spare = (y - self.columns @ slopes) ** 2, self.size - hat.sum()
        if spare < _LEAST_SPARE or slopes @ slopes < NEGLIGIBLE**2:
            return np.zeros(len(self.basis)), np.zeros(len(y))
        # Each row's own variance, eked out by the common one as far as the fit has absorbed it.
        variances = squares + hat * (weights @ squares) / (weights @ (1 - hat))
        noises = caution * (weights**2 * variances) @ self._squares
        factors, thin = np.zeros(self.rank), self.thinness > _THIN * self.rank / self.size
        for block in (thin, ~thin):
            noise = noises[block].sum()
            if (signal := slopes[block] @ slopes[block] - noise) > 0:
                # Errors cost more at new rows than at these, as the spare rows run out.
                factors[block] = signal / (signal + noise * (spare + self.rank) / (spare - 1))
        factors /= 1 + damping * self.thinness
        slopes *= factors
        own = weights * (self._squares @ factors)
        return self.basis @ slopes, (self.columns @ slopes - own * y) / (1 - own)

    def tail_plane(self, y: FloatArray, level: float) -> FloatArray:
        """A shrunken quantile regression: the intercept, then the slopes. F is the score test's."""
        tail, weights = min(level, 1 - level), self.weights
        plane = np.zeros(1 + len(self.basis))
        if tail * self.size < _LEAST_IN_TAIL * self.rank:
            return plane
        signs = weights * (level - (y < -NEGLIGIBLE) - level * (np.abs(y) <= NEGLIGIBLE))
        score = signs.sum() ** 2 + np.sum((signs @ self.columns) ** 2)
        noise = _TAIL_CAUTION * tail * (1 - tail) * weights @ (weights + self.leverage)
        if score <= noise:
            return plane
        if self.rank:
            design = np.column_stack([np.ones(len(y)), self.columns])
            slopes = solve_quantiles(design, y, [level], weights)[0, 1:]
            slopes /= 1 + _TAIL_DAMPING / tail * self.thinness
            y, plane[1:] = y - self.columns @ slopes, self.basis @ slopes
        plane[0] = quantile(y, level, weights) - self.mean @ plane[1:]
        return (1 - noise / score) * plane


def quantile(y: FloatArray, level: float, weights: FloatArray) -> float:
    """A weighted quantile, with each value at the middle of its weight and lines between them."""
    values, codes = np.unique(y, return_inverse=True)
    counts, totals = np.bincount(codes), np.bincount(codes, weights)
    # Tied rows share their weight evenly, so that their order does not matter.
    each = np.repeat(totals / counts, counts)
    return float(np.interp(level * each.sum(), each.cumsum() - each / 2, values.repeat(counts)))
