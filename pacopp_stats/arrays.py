"""The array types that pass between layers, and two operations that all of them use."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
# Rows by columns. Design matrices are column-major.
Matrix: TypeAlias = NDArray[np.float64]
Selection: TypeAlias = IntArray | slice


def blocks(size: int, width: int = 1) -> Iterator[slice]:
    """Runs of rows few enough for `width` values each to stay in the processor's cache."""
    step = max(256, 131_072 // max(width, 1))
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def take_rows(x: Matrix, rows: IntArray) -> Matrix:
    """``x[rows]``, kept column-major."""
    return x.T.take(rows, axis=1).T
