"""The array types that pass between layers, and ways to go through or pick rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
# Rows by columns. Design matrices are column-major.
type Matrix = NDArray[np.float64]
type Selection = IntArray | slice

_GOLDEN = (5**0.5 - 1) / 2


def blocks(size: int, width: int = 1) -> Iterator[slice]:
    """Runs of rows few enough for `width` values each to stay in the processor's cache."""
    step = max(256, 131_072 // max(width, 1))
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def take_lines(lines: Array, rows: Selection) -> Array:
    """``lines[..., rows]``, with each line kept in one piece so that sums across them are fast."""
    return lines[..., rows] if isinstance(rows, slice) else lines.take(rows, axis=-1)


def take_rows(x: Matrix, rows: Selection) -> Matrix:
    """``x[rows]``, kept column-major."""
    return take_lines(x.T, rows).T


def jitter(size: int) -> FloatArray:
    """Evenly spread numbers between 0 and 1 with no period for a log's order to fall in with."""
    steps = np.arange(1, size + 1, dtype=np.float64) * _GOLDEN
    return steps - np.floor(steps)  # Ten times as fast as the remainder.


def thinned(size: int, most: int = 20_000) -> Selection:
    """At most so many rows: one from each of that many equal stretches."""
    if size <= most:
        return slice(None)
    edges = np.arange(most + 1) * size // most
    return edges[:-1] + (jitter(most) * np.diff(edges)).astype(np.intp)


def in_proportion(mass: FloatArray, count: int) -> IntArray:
    """So many rows, drawn at even steps through their mass."""
    passed = mass.cumsum()
    return passed.searchsorted((np.arange(count) + 0.5) / count * passed[-1])


def sums_by(codes: IntArray, size: int, values: Matrix) -> Matrix:
    """The sum of each line of values within each code."""
    return np.array([np.bincount(codes, line, size) for line in values])


def members(codes: IntArray, count: int) -> list[IntArray]:
    """The positions of each code, in order."""
    if count == 1:
        return [np.arange(len(codes))]
    ends = np.bincount(codes, minlength=count).cumsum()
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])


def pair_products(codes: IntArray, values: FloatArray) -> FloatArray:
    """Within each code, the sum of the products of every two different values, both ways round."""
    return np.bincount(codes, values) ** 2.0 - np.bincount(codes, values**2)


def picked(values: Array, rows: Selection) -> Array:
    """``values[rows]``. One value that was broadcast to all rows still takes no memory."""
    some = values[rows]
    return some if any(values.strides) else np.broadcast_to(some[:1].copy(), some.shape)
