"""Rows in time: their order, the split into earlier and later, and periods of them."""

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray, IntArray
from pacopp_stats.data.columns import Columns
from pacopp_stats.data.labels import native
from pacopp_stats.errors import DataError
from pacopp_stats.sampling.share import SharePlan


def moments(columns: Columns, name: str) -> IntArray:
    """The rank of each row's time among the distinct times."""
    column, kind = columns.frame[name], columns.schema.kinds[name]
    if kind.labels is not None and not kind.scale:
        raise DataError(
            f"time={name!r} holds labels, such as {native(column.iloc[0])!r}, so the rows have no "
            "order. Give dates, numbers or an ordered Categorical; pd.to_datetime reads dates."
        )
    ranks, times = pd.factorize(column, sort=True)
    if len(times) == 1:
        raise DataError(
            f"time={name!r} is the same on every row, so none is earlier than another. "
            "Give a finer time, or leave time out."
        )
    return ranks


def later_rows(moment: IntArray, plan: SharePlan) -> BoolArray:
    """The plan's share of the rows, as nearly as can be without parting those of one time."""
    earlier = np.bincount(moment).cumsum()[:-1]
    wanted = len(moment) - plan.calibrating(len(moment))
    return moment > (np.abs(earlier - wanted).argmin() if len(earlier) else 0)


def periods(moment: IntArray, count: int) -> IntArray:
    """Each row's period, of at most so many with about as many rows each."""
    sizes = np.bincount(moment)
    middles = (sizes.cumsum() - sizes / 2) / len(moment)
    return np.unique((middles * count).astype(int)[moment], return_inverse=True)[1]
