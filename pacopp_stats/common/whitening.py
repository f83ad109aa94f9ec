"""A change of basis that gives a design orthonormal columns, whatever its units."""

import numpy as np
lazy from scipy.linalg import lapack

from pacopp_stats.common import dummies
from pacopp_stats.common.arrays import BoolArray, FloatArray, Matrix
from pacopp_stats.common.dummies import Compact

# What is left of a column, as a share of the terms that cancelled to leave it:
_ROUNDING = 1e-14  # below this it is rounding error in the data
_VISIBLE = 1e-5  # below this one Gram matrix cannot measure it
_ACCURATE = 3e-3  # above this one Gram matrix measures it to ten digits
_FEW_COLUMNS = 30  # Sweeping so few takes less time than importing LAPACK does.


def whitening(x: Compact, weights: FloatArray | None = None) -> Matrix:
    """The matrix T, columns by rank, for which ``x @ T`` has orthonormal columns.

    They are orthogonal, with a weighted mean square of 1. A column of `x` that the earlier ones
    explain, to within rounding error, gets a row of zeros. `x` must be finite, and is never copied.
    """
    if weights is not None and not weights.any():
        return np.zeros((x.shape[1], 0))
    units, gram = _safe_units(x := dummies.compact(x), weights)
    if len(gram) > _FEW_COLUMNS and (direct := _by_cholesky(gram)) is not None:
        return units[:, None] * direct
    sizes = np.sqrt(gram.diagonal())
    basis = np.eye(len(units))
    # Gram matrices cost a fraction of a QR factorisation but hold only half the digits, so an
    # ill-conditioned design is measured again in the basis found so far.
    while True:
        basis, kept, settled = _orthogonalise(gram, basis, sizes)
        settled &= not basis[np.ix_(~kept, kept)].any()
        basis *= np.outer(kept, kept)
        transform = units[:, None] * basis
        if settled:
            return transform[:, kept]
        gram = _gram(x, weights, transform)


def _safe_units(x: Compact, weights: FloatArray | None) -> tuple[FloatArray, Matrix]:
    """Column multipliers under which no square overflows or vanishes, and their Gram matrix."""
    with np.errstate(over="ignore", invalid="ignore"):
        gram = _gram(x, weights)
    units = np.ones(len(gram))
    for column, square in enumerate(gram.diagonal()):
        if not 1e-200 < square < 1e200 and x.shape[0]:
            units[column] = 1 / (abs(x[:, [column]]).max() or 1)
    return units, gram if (units == 1).all() else _gram(x, weights, np.diag(units))


def _gram(x: Compact, weights: FloatArray | None, transform: Matrix | None = None) -> Matrix:
    """Weighted mean products of the columns of ``x @ transform``."""
    total = max(x.shape[0], 1) if weights is None else weights.sum()
    return dummies.gram(x, weights, transform) / total


def _by_cholesky(gram: Matrix) -> Matrix | None:
    """What the sweeps would give, in one call, where no column is nearly explained by others."""
    lengths = np.sqrt(gram.diagonal())
    kept = np.ix_(lengths > 0, lengths > 0)
    lower, failed = lapack.dpotrf(gram[kept], lower=True, clean=True)
    if failed or not lower.size:
        return None
    basis = np.zeros((len(gram), len(lower)))
    basis[lengths > 0] = lapack.dtrtri(lower, lower=True)[0].T
    # Rounding errors in many columns add up as their squares do.
    cancelled = np.linalg.norm(basis * lengths[:, None], axis=0)
    return basis if cancelled.max() < 1 / _ACCURATE else None


def _orthogonalise(
    gram: Matrix, basis: Matrix, sizes: FloatArray
) -> tuple[Matrix, BoolArray, bool]:
    """One Gram-Schmidt sweep: the new basis, the columns to keep, and whether it is final."""
    lengths = np.sqrt(gram.diagonal())
    orthonormal = np.zeros_like(gram)
    improved = np.zeros_like(gram)
    kept = np.zeros(len(gram), dtype=bool)
    settled = True
    for column, products in enumerate(gram):
        overlap = products @ orthonormal
        step = orthonormal @ -overlap
        step[column] = 1
        cancelled = np.abs(step) @ lengths
        left = max(products[column] - overlap @ overlap, 0) ** 0.5
        length = max(left, _VISIBLE * cancelled)
        direction = basis @ step
        if length > _ROUNDING * (np.abs(direction) @ sizes):
            kept[column] = True
            improved[:, column] = direction / length
            settled &= bool(left > _ACCURATE * cancelled)
            if left == length:
                orthonormal[:, column] = step / length
    return improved, kept, settled
