"""Expressions in the columns, in the language of `DataFrame.eval`."""

import ast
import re
from collections.abc import Collection, Iterator
from copy import deepcopy
from functools import reduce
from keyword import iskeyword
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.data.text import find_column
from pacopp_stats.errors import PolicyError
from pacopp_stats.formula.operators import Operators
from pacopp_stats.formula.portable import NUMPY_FUNCTIONS
from pacopp_stats.formula.rewriting import OPERATORS, Rewrite, operation
from pacopp_stats.formula.syntax import LETTER, QUOTED

_SPECIAL = re.compile(rf"{QUOTED}|[&|]|(?<![\w.])np\.|{LETTER}+")
# As in pandas, & and | bind as loosely as the words do. NumPy's functions need no prefix.
_PLAIN = {"&": " and ", "|": " or ", "np.": ""}
_FUNCTIONS = {name: getattr(np, name) for name in NUMPY_FUNCTIONS}
_RANKINGS = ast.Lt | ast.LtE | ast.Gt | ast.GtE


def _parse(expression: str, columns: Collection[str]) -> ast.expr:
    """The expression's syntax tree, in which a name in backticks is a name like any other."""
    quoted: dict[str, str] = {}

    def plain(match: re.Match[str]) -> str:
        piece = match[0]
        # Python would respell a name that is not ASCII: the micro sign becomes a Greek mu.
        if piece[0] in "'\"" or (piece.isascii() and piece[0] != "`"):
            return _PLAIN.get(piece, piece)
        quoted[name := f"_quoted_{len(quoted)}"] = piece.strip("`")
        return name

    try:
        tree = ast.parse(_SPECIAL.sub(plain, expression).strip(), mode="eval")
    except SyntaxError, ValueError:
        raise PolicyError(
            f"{expression!r} is neither a column nor an expression, so the policy cannot be worked "
            "out. Test equality with ==, put names with spaces in `backticks`, and write a "
            "variable's value into the text or use a function of the frame."
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = find_column(quoted.get(node.id, node.id), columns)
    return tree.body


def names_in(expression: str, columns: Collection[str] = ()) -> list[str]:
    """The columns that an expression reads, spelt as they are among `columns`."""
    nodes = list(ast.walk(_parse(expression, columns)))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    return [node.id for node in nodes if isinstance(node, ast.Name) and node not in functions]


class _Rewrite(Rewrite):
    """Also let and, or, not and chains of comparisons work on whole columns."""

    def operator(self, node: ast.AST) -> ast.expr | None:
        match node:
            case ast.BoolOp(word, operands):
                sign = ast.BitAnd() if isinstance(word, ast.And) else ast.BitOr()
                truths: list[ast.expr] = [self.truth(o) for o in operands]
                return reduce(lambda left, right: ast.BinOp(left, sign, right), truths)
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ast.UnaryOp(ast.Invert(), self.truth(operand))
            case ast.Compare(first, signs, others) if len(signs) > 1:
                # Rewriting changes a node, and each inner one serves two comparisons.
                links = zip(deepcopy([first, *others]), signs, others, strict=False)
                pairs: list[ast.expr] = [ast.Compare(a, [sign], [b]) for a, sign, b in links]
                return self.operator(ast.BoolOp(ast.And(), pairs))
        return super().operator(node)

    def truth(self, node: ast.expr) -> ast.expr:
        read = self.labels if isinstance(node, ast.Name) else self.condition
        return operation("truth", read(node))


def _ranked(tree: ast.expr) -> Iterator[str]:
    """Each column that is compared for order."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and any(isinstance(sign, _RANKINGS) for sign in node.ops):
            sides = [node.left, *node.comparators]
            yield from (side.id for side in sides if isinstance(side, ast.Name))


def work_out(expression: str, frame: pd.DataFrame, *, condition: bool = False) -> Any:
    """The expression's value on each row of the frame, which may be wanted as a `condition`."""
    tree, operators = _parse(expression, frame.columns), Operators(frame)
    if fault := operators.mistyped(tree, frame.columns, strict=False):
        raise PolicyError(f"in {expression!r}, {fault}")
    for name in _ranked(tree):
        if (unranked := operators.off_scale(name)).any():
            raise PolicyError(
                f"{expression!r} ranks {name!r}, but {frame[name][unranked].iloc[0]!r} has no "
                "place on the scale that the log gave it. Check its spelling, or add it to the "
                "log's categories and fit again."
            )
    names = {**_FUNCTIONS, OPERATORS: operators, "__builtins__": {}}
    try:
        rewrite = _Rewrite(frame.columns)
        body = rewrite.condition(tree) if condition else rewrite.visit(tree)
        code = ast.fix_missing_locations(ast.Expression(body))
        with np.errstate(all="ignore"):
            return eval(compile(code, "<policy>", "eval"), names)
    except Exception as error:
        raise PolicyError(
            f"{expression!r} could not be worked out: {str(error).rstrip('.')}. Correct it, in the "
            "language of DataFrame.eval, or give a function of the frame."
        ) from error


def conjuncts(expression: str, columns: Collection[str]) -> list[str]:
    """The conditions that "and" joins at the top of an expression."""
    tree = _parse(expression, columns)
    if not (isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)):
        return [expression]
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and (not node.id.isidentifier() or iskeyword(node.id)):
            node.id = f"`{node.id}`"
    return [
        f"({ast.unparse(e)})" if isinstance(e, ast.BoolOp) else ast.unparse(e) for e in tree.values
    ]


def is_arithmetic(expression: str, columns: Collection[str]) -> bool:
    """Whether it keeps to columns, numbers and comparisons, and so is safe to run from a file."""

    def literal(node: ast.AST) -> bool:
        listed = isinstance(node, ast.List | ast.Tuple) and all(map(literal, node.elts))
        return listed or isinstance(node, ast.Constant) or plain(node)

    def plain(node: ast.AST) -> bool:
        match node:
            case ast.Name(name):
                return name in columns
            case ast.Constant(value):
                return isinstance(value, int | float)
            case ast.UnaryOp(_, operand):
                return plain(operand)
            case ast.BinOp(left, ast.Pow(), right):  # A tower of powers could run for ever.
                return (
                    isinstance(left, ast.Name)
                    and isinstance(right, ast.Constant)
                    and plain(left)
                    and plain(right)
                )
            case ast.BinOp(
                left,
                ast.Add() | ast.Sub() | ast.Mult() | ast.Div() | ast.Mod() | ast.FloorDiv(),
                right,
            ):
                return plain(left) and plain(right)
            case ast.BoolOp(_, operands):
                return all(map(plain, operands))
            case ast.Compare(first, _, others):
                return all(map(literal, [first, *others]))
            case ast.Call(ast.Name(name), operands, []):
                return len(operands) in NUMPY_FUNCTIONS.get(name, ()) and all(map(plain, operands))
        return False

    return plain(_parse(expression, columns))
