"""Rows gathered into groups, or into the independent units that a promise counts."""

import numpy as np

from pacopp_stats.arrays import FloatArray, IntArray


def unit_means(values: FloatArray, unit: IntArray | None) -> FloatArray:
    """The mean of each cluster's values, or the values themselves where rows are independent."""
    if unit is None:
        return values
    sizes = np.bincount(unit)
    return np.bincount(unit, values)[sizes > 0] / sizes[sizes > 0]


def count_units(size: int, unit: IntArray | None) -> int:
    return size if unit is None else int(np.count_nonzero(np.bincount(unit)))


def members(codes: IntArray, count: int) -> list[IntArray]:
    """The positions of each code, in order."""
    if count == 1:
        return [np.arange(len(codes))]
    return np.split(
        np.argsort(codes, kind="stable"), np.bincount(codes, minlength=count).cumsum()[:-1]
    )


def effective_size(weights: FloatArray) -> float:
    """Number of equally weighted rows that would carry as much information."""
    if not weights.any():
        return 0.0
    # Rescale first: squared density ratios overflow long before their quotient does.
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / (scaled @ scaled))


def evenly(rows: IntArray, unit: IntArray) -> IntArray:
    """These rows, repeated or thinned so that every cluster has equally many."""
    sizes = np.unique(unit, return_counts=True)[1]
    if sizes.min() == sizes.max():
        return rows
    each = 2 * -(-len(rows) // len(sizes))
    places = (np.arange(each) + 0.5) / each * sizes[:, None]
    starts = sizes.cumsum() - sizes
    return np.sort(
        rows[unit.argsort(kind="stable")[(starts[:, None] + places.astype(int)).ravel()]]
    )
