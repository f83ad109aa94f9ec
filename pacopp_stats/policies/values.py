"""A policy's values: numbers, expressions in the columns, and functions of the frame."""

import ast
import re
from collections.abc import Callable, Collection
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pacopp_stats.arrays import Array, FloatArray
from pacopp_stats.design import find_label
from pacopp_stats.errors import PolicyError, listing, suggestion
from pacopp_stats.rows import Rows

Value: TypeAlias = float | str | Callable[[pd.DataFrame], Any]

_STRING_OR_BACKTICKS = re.compile(r"""('[^']*'|"[^"]*")|`([^`]*)`""")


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


def _parse(expression: str) -> ast.expr:
    """The expression's syntax tree, in which a name in backticks is a name like any other."""
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        quoted[name := f"_quoted_{len(quoted)}"] = match[2]
        return name

    try:
        tree = ast.parse(_STRING_OR_BACKTICKS.sub(stand_in, expression).strip(), mode="eval")
    except (SyntaxError, ValueError):
        raise PolicyError(
            f"{expression!r} is neither a column nor an expression, so the policy cannot be worked "
            "out. Test equality with ==, put names with spaces in `backticks`, and write a "
            "variable's value into the text or use a function of the frame."
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = quoted.get(node.id, node.id)
    return tree.body


def columns_read(value: object, available: Collection[str]) -> list[str]:
    """The columns that an expression or a fitted classifier names. A function names none."""
    names = list(getattr(value, "feature_names_in_", ()))
    if isinstance(value, str):
        if value in available:
            return [value]
        nodes = list(ast.walk(_parse(value)))
        functions = [node.func for node in nodes if isinstance(node, ast.Call)]
        names = [node.id for node in nodes if isinstance(node, ast.Name) and node not in functions]
    for name in names:
        if name not in available:
            raise PolicyError(
                f"the policy reads {name!r} in {describe(value)!r}, but the data has no such "
                f"column. Name a column, or put a label in quotes.{suggestion(name, available)}"
            )
    return names


def _refuse_mistyped_labels(expression: str, frame: pd.DataFrame) -> None:
    """Comparing the text "1" with the number 1 is false on every row, and raises nothing."""
    for node in ast.walk(_parse(expression)):
        if not isinstance(node, ast.Compare):
            continue
        sides = [node.left, *node.comparators]
        items = [item for side in sides for item in getattr(side, "elts", [side])]
        for name in (side.id for side in sides if isinstance(side, ast.Name)):
            for literal in (item.value for item in items if isinstance(item, ast.Constant)):
                if frame[name].dtype.kind in "fM" and not isinstance(literal, str):
                    continue
                held = frame[name].unique().tolist()
                if literal not in held and (match := find_label(literal, held)) is not None:
                    raise PolicyError(
                        f"{expression!r} compares {name!r} with {literal!r}, but the column holds "
                        f"{listing(held)}, so the comparison is the same on every row. Write "
                        f"{held[match]!r} in its place."
                    )


def call(function: Callable[[pd.DataFrame], Any], rows: Rows, name: object = None) -> Any:
    """What a user's function returns for these rows."""
    try:
        with np.errstate(all="ignore"):
            return function(rows.visible.copy(deep=False))
    except Exception as error:
        raise PolicyError(
            f"the policy called {describe(function if name is None else name)}, which failed with "
            f"{type(error).__name__}: {error}. It must work on the whole frame at once, and that "
            f"frame does not have {listing(rows.hidden)}: a policy sees neither action nor reward."
        ) from error


def in_order(result: Any, index: pd.Index, source: str) -> Any:
    """A Series, frame or array with a row for each of `index`, in that order."""
    if len(result) != len(index):
        raise PolicyError(
            f"{source} gives {len(result):,} rows where the log has {len(index):,}, so they cannot "
            "be matched up. Give one for each row."
        )
    own = getattr(result, "index", None)
    if not isinstance(own, pd.Index) or own.equals(index) or own.equals(pd.RangeIndex(len(own))):
        return result
    if own.is_unique and index.is_unique and own.isin(index).all():
        return result.reindex(index)
    raise PolicyError(
        f"{source} has an index that is not the log's, so their rows cannot be matched up. Give it "
        "the log's index."
    )


def _evaluate(value: Value, rows: Rows) -> Any:
    if callable(value):
        result = call(value, rows)
        if np.ndim(result) == 0:
            return result
        return in_order(result, rows.visible.index, f"the policy's function ({describe(value)})")
    if not isinstance(value, str):
        return value
    if value in rows.frame:
        return rows.frame[value]
    frame = rows.frame[list(dict.fromkeys(columns_read(value, rows.frame.columns)))]
    _refuse_mistyped_labels(value, frame)
    try:
        with np.errstate(all="ignore"):
            return frame.eval(value.strip(), engine="python", local_dict={}, global_dict={})
    except Exception as error:
        raise PolicyError(
            f"{value!r} could not be worked out ({type(error).__name__}: {error}). See what "
            "DataFrame.eval allows, or give a function of the frame."
        ) from error


def evaluate(value: Value, rows: Rows) -> Array:
    """The value for each row, or a single one with no axes if it holds for all contexts."""
    result = np.asarray(rows.once(value, lambda: _evaluate(value, rows)))
    if result.ndim == 2 and result.shape[1] == 1:
        result = result[:, 0]
    if result.ndim > 1:
        raise PolicyError(
            f"{describe(value)} gives several values for each row, where one is needed. For a "
            "probability of each action, use Discrete."
        )
    require(~pd.isna(result), result, f"the policy's value ({describe(value)})", "known", rows)
    return result


def numbers(value: Value, role: str, rows: Rows, *, positive: bool = False) -> FloatArray:
    """The value as finite numbers."""
    role = f"{role} ({describe(value)})"
    result = as_floats(evaluate(value, rows), role)
    valid = np.isfinite(result) & (result > 0 if positive else True)
    require(valid, result, role, "positive and finite" if positive else "finite", rows)
    return result


def as_floats(values: Any, role: str) -> FloatArray:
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
