"""A policy's values: numbers, expressions in the columns, and functions of the frame."""

from collections.abc import Callable, Collection, Sized
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import Array, FloatArray, Selection
from pacopp_stats.data.rows import Rows
from pacopp_stats.data.storage import is_short, widen
from pacopp_stats.data.text import find_column
from pacopp_stats.errors import PolicyError, listing, suggestion
from pacopp_stats.formula.literals import spelt_numbers
from pacopp_stats.policies.expressions import names_in, work_out

type Value = float | str | Callable[[pd.DataFrame], Any]


def check_value(value: object, role: str) -> None:
    if not (isinstance(value, Real | np.bool_ | str) or callable(value)):
        raise PolicyError(
            f"{role} is a {type(value).__name__}, which cannot be worked out for a new row. Give a "
            'number, an expression such as "age / 10", or a function of the frame; values that '
            "you already hold can go in a column, whose name is an expression."
        )


def describe(value: object) -> str:
    if isinstance(value, Real):
        return f"{float(value):.4g}"
    if isinstance(value, str):
        return value
    if isinstance(value, pd.DataFrame):
        return "a table"
    name = getattr(value, "__name__", type(value).__name__)
    return "a function" if name == "<lambda>" else f"{name}()"


def columns_read(value: object, available: Collection[str]) -> list[str]:
    """The columns that an expression or a fitted classifier names. A function names none."""
    names = [_feature(name, available) for name in getattr(value, "feature_names_in_", ())]
    if isinstance(value, str):
        names = [value] if value in available else names_in(value, available)
    for name in names:
        if name not in available:
            raise PolicyError(
                f"the policy reads {name!r} in {describe(value)!r}, but the data has no such "
                f"column. Name a column, or put a label in quotes.{suggestion(name, available)}"
            )
    return names


def _feature(name: str, available: Collection[str]) -> str:
    """The column that a classifier knows by this name. LightGBM writes a space as _."""
    column = find_column(name, available)
    spaced = [other for other in available if other.replace(" ", "_") == name.strip("_")]
    return spaced[0] if column not in available and len(spaced) == 1 else column


def call(
    function: Callable[[pd.DataFrame], Any],
    rows: Rows,
    name: object = None,
    *,
    only: Selection | None = None,
) -> Any:
    """What a user's function returns for these rows, or for `only` some of them."""
    frame = rows.visible.iloc[slice(None) if only is None else only]
    try:
        with np.errstate(all="ignore"):
            return function(frame)
    except Exception as error:
        raise PolicyError(
            f"the policy called {describe(function if name is None else name)}, which failed with "
            f"{type(error).__name__}: {error}. It must work on the whole frame at once, and that "
            f"frame does not have {listing(rows.hidden)}: a policy sees neither action nor reward."
        ) from error


def in_order(result: Any, index: pd.Index, source: str, *, computed: bool = False) -> Any:
    """A Series, frame or array with a row for each of `index`, in that order.

    Rows numbered 0, 1, 2, ... go by position if they were `computed` from these very rows.
    """
    if len(result) != len(index):
        raise PolicyError(
            f"{source} gives {len(result):,} rows where the log has {len(index):,}, so they cannot "
            "be matched up. Give one for each row."
        )
    own = getattr(result, "index", None)
    if not isinstance(own, pd.Index) or own.equals(index):
        return result
    same_labels = own.is_unique and index.is_unique and own.isin(index).all()
    if own.equals(pd.RangeIndex(len(own))):
        if same_labels and not computed:
            raise PolicyError(
                f"the log's rows are out of order and {source} is numbered 0, 1, 2, ..., so they "
                "could be matched by position or by label. Give it the log's index."
            )
        return result
    if same_labels:
        return result.reindex(index)
    raise PolicyError(
        f"{source} has an index that is not the log's, so their rows cannot be matched up. Give it "
        "the log's index."
    )


def _evaluate(value: Value, rows: Rows, condition: bool) -> Any:
    if callable(value):
        result = call(value, rows)
        if not (pd.api.types.is_list_like(result) and isinstance(result, Sized)):
            return result
        source = f"the policy's function ({describe(value)})"
        return in_order(result, rows.visible.index, source, computed=True)
    if not isinstance(value, str):
        return value
    if value in rows.frame:
        return rows.frame[value]
    return work_out(value, rows.frame, condition=condition)


def evaluate(value: Value, rows: Rows, *, condition: bool = False) -> Array:
    """The value for each row, or a single one with no axes if it holds for all contexts."""
    purpose = "condition" if condition and isinstance(value, str) else ""
    result = np.asarray(rows.once(value, lambda: _evaluate(value, rows, condition), purpose))
    if result.ndim == 2 and result.shape[1] == 1:
        result = result[:, 0]
    if result.ndim > 1 or not all(map(pd.api.types.is_scalar, result.flat[:1])):
        raise PolicyError(
            f"{describe(value)} gives several values for each row, where one is needed. For a "
            "probability of each action, use Discrete."
        )
    if is_short(result):
        result = widen(result.ravel()).reshape(result.shape)
    require(~pd.isna(result), result, f"the policy's value ({describe(value)})", "known", rows)
    return result


def truths(value: Value, rows: Rows) -> Array:
    """The value, with text such as "1" or "False" as the number that it stands for."""
    result = evaluate(value, rows, condition=True)
    if result.ndim and result.dtype.kind in "OU":
        return np.asarray(spelt_numbers(pd.Series(pd.Categorical(result))))
    return result


def numbers(value: Value, role: str, rows: Rows, *, positive: bool = False) -> FloatArray:
    """The value as finite numbers."""
    role = f"{role} ({describe(value)})"
    result = checked_floats(evaluate(value, rows), role)
    valid = np.isfinite(result) & (result > 0 if positive else True)
    require(valid, result, role, "positive and finite" if positive else "finite", rows)
    return result


def checked_floats(values: Any, role: str) -> FloatArray:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise PolicyError(f"{role} must give numbers, but does not ({error}).") from None


def require(valid: Any, values: Array, role: str, needed: str, rows: Rows) -> None:
    """Refuse the first row that is not valid."""
    if np.all(valid):
        return
    row = int(np.argmin(valid))
    place = f" in row {rows.source.index[rows.columns.position[row]]}" if np.size(valid) > 1 else ""
    raise PolicyError(
        f"{role} is {values.ravel()[row]}{place}, so the policy gives no distribution over "
        f"actions there. It must be {needed} on every row."
    )
