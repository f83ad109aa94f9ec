"""Designs that are mostly dummies, for which sums of products cost a row and not a cell each."""

from typing import Any

import numpy as np
lazy from scipy import sparse

from pacopp_stats.common.arrays import FloatArray, Matrix, blocks, thinned

# A `Matrix`, or a sparse array of the same rows by columns.
type Compact = Any
# A dense product does about so many cells in the time of one sparse cell, once set up.
_DENSE_SPEED, _FEWEST_COLUMNS = 8, 48
# Rows at a time, so that adding up the blocks' products costs less than making them.
_SPARSE_ROWS = 2048


def compact(x: Compact) -> Compact:
    """The matrix as a sparse one, if products with that are faster."""
    if not isinstance(x, np.ndarray) or x.shape[1] < _FEWEST_COLUMNS or not len(x):
        return x
    some = x[thinned(len(x), 200)]
    if _DENSE_SPEED * np.count_nonzero(some) > some.size:
        return x
    column, row = np.divmod(np.flatnonzero(x.T != 0), len(x))
    return sparse.csr_array((x[row, column], (row, column)), shape=x.shape)


def gram(x: Compact, weights: FloatArray | None = None, change: Matrix | None = None) -> Matrix:
    """Weighted sums of products of the columns of ``x @ change``. No weight is negative."""
    size, width = x.shape
    if isinstance(x, np.ndarray):
        total = np.zeros((width if change is None else change.shape[1],) * 2)
        for rows in blocks(size, width):
            lines = x[rows].T if change is None else change.T @ x[rows].T
            if weights is not None:
                lines = lines * np.sqrt(weights[rows])
            total += lines @ lines.T
        return total
    weighted = x if weights is None else sparse.diags_array(weights) @ x
    if change is None:
        return (weighted.T @ x).toarray()
    # Changing one side row by row keeps the digits that a column in epoch seconds would cancel.
    runs = (slice(start, start + _SPARSE_ROWS) for start in range(0, size, _SPARSE_ROWS))
    return change.T @ sum((weighted[rows].T @ (x[rows] @ change) for rows in runs), 0 * change)
