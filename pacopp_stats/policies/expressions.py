"""Expressions in the columns, in the language of `DataFrame.eval`."""

import ast
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.design import find_label
from pacopp_stats.errors import PolicyError, listing

_SPECIAL = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[&|]|(?<![\w.])np\.""")
# As in pandas, & and | bind as loosely as the words do. NumPy's functions need no prefix.
_PLAIN = {"&": " and ", "|": " or ", "np.": ""}


def _parse(expression: str) -> ast.expr:
    """The expression's syntax tree, in which a name in backticks is a name like any other."""
    quoted: dict[str, str] = {}

    def plain(match: re.Match[str]) -> str:
        if not match[0].startswith("`"):
            return _PLAIN.get(match[0], match[0])
        quoted[name := f"_quoted_{len(quoted)}"] = match[0][1:-1]
        return name

    try:
        tree = ast.parse(_SPECIAL.sub(plain, expression).strip(), mode="eval")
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


def _columns(tree: ast.expr) -> list[ast.Name]:
    nodes = list(ast.walk(tree))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    return [node for node in nodes if isinstance(node, ast.Name) and node not in functions]


def names_in(expression: str) -> list[str]:
    """The columns that an expression reads."""
    return [node.id for node in _columns(_parse(expression))]


def _truth_values(tree: ast.expr) -> Iterator[ast.expr]:
    """The operands of and, or and not."""
    for node in ast.walk(tree):
        if isinstance(node, ast.BoolOp):
            yield from node.values
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not | ast.Invert):
            yield node.operand


def _comparisons(tree: ast.expr) -> Iterator[tuple[str, object]]:
    """Each column with each constant that it is compared to."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            items = [item for side in sides for item in getattr(side, "elts", [side])]
            for name in (side.id for side in sides if isinstance(side, ast.Name)):
                yield from ((name, item.value) for item in items if isinstance(item, ast.Constant))


def _refuse_mistyped(expression: str, column: pd.Series, literal: object) -> None:
    """Comparing the text "1" with 1, or "north" with "North", is false and raises nothing."""
    if column.dtype.kind == "M" or (column.dtype.kind == "f" and not isinstance(literal, str)):
        return
    held = column.unique().tolist()
    if literal in held:
        return
    match = find_label(_folded(literal), [_folded(label) for label in held])
    if match is not None:
        raise PolicyError(
            f"{expression!r} compares {column.name!r} with {literal!r}, but the column holds "
            f"{listing(held)}, so the comparison is the same on every row. Write "
            f"{held[match]!r} in its place."
        )


def _folded(label: object) -> object:
    return label.casefold() if isinstance(label, str) else label


def work_out(expression: str, frame: pd.DataFrame) -> Any:
    """The expression's value on each row of the frame."""
    tree = _parse(expression)
    for name, literal in _comparisons(tree):
        _refuse_mistyped(expression, frame[name], literal)
    truths = list(_truth_values(tree))
    values: dict[str, pd.Series] = {}
    for node in _columns(tree):
        column = frame[node.id]
        node.id = f"column_{len(values)}"
        # pandas takes "not" bit by bit, which is wrong for a column of 0 and 1.
        values[node.id] = column != 0 if node in truths and column.dtype.kind == "f" else column
    try:
        with np.errstate(all="ignore"):
            return pd.eval(
                ast.unparse(tree),
                engine="python",
                resolvers=[values],
                local_dict={},
                global_dict={},
            )
    except Exception as error:
        raise PolicyError(
            f"{expression!r} could not be worked out ({type(error).__name__}: {error}). Compare "
            "text with == or in, see what else DataFrame.eval allows, or give a function of the "
            "frame."
        ) from error
