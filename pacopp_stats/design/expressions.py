"""One factor of a formula: a piece of Python that reads columns, and how it is run."""

import ast
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from pacopp_stats.arrays import BoolArray, IntArray
from pacopp_stats.design.scope import BUILT_IN
from pacopp_stats.design.transforms import TRANSFORMS, State, as_floats, not_finite_rows
from pacopp_stats.errors import DataError, FormulaError, PacoppError, counted, listing

# Threads that changed the warning filters at once could leave every warning off for good.
_FILTERS = threading.RLock()


@dataclass(frozen=True, eq=False)
class Labelled:
    """What ``C()`` returns."""

    data: Any
    contrast: Any = None
    levels: Any = None


@contextmanager
def _quietly() -> Iterator[None]:
    """Whatever a warning would be about shows up as an error or a value that is not finite."""
    with _FILTERS, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


@lru_cache(maxsize=4096)
def parse(code: str) -> ast.expr:
    """The syntax tree, which is shared and must not be changed."""
    with _quietly():
        return ast.parse(code, mode="eval").body


def name_of(node: ast.AST) -> str | None:
    """The name in ``x`` or ``Q("x")``."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
            return name
    return None


@dataclass(frozen=True, eq=False)
class Expression:
    """A factor's code, the columns that it reads, and what it takes from the caller."""

    code: str
    columns: tuple[str, ...]
    scope: Mapping[str, Any]

    @property
    def bare(self) -> bool:
        """Whether it is a column and nothing more."""
        return name_of(parse(self.code)) is not None

    @property
    def name(self) -> str:
        """The column's name for ``x``, ``Q("x")`` or ``C(x)``, and otherwise the code."""
        tree = parse(self.code)
        return name_of(tree) or labelled_name(tree) or self.code

    def evaluate(
        self, frame: pd.DataFrame, states: dict[str, State], training: IntArray | None = None
    ) -> Any:
        """The value on these rows. Given training rows, transforms learn their `states`."""
        if self.bare:
            return frame[self.columns[0]]

        def call(place: str, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
            if function is patsy.builtins.C:
                return Labelled(*args, **named)
            if not any(function is transform for transform in TRANSFORMS):
                return function(*args, **named)
            learn, apply = TRANSFORMS[function]
            if args and (bad := not_finite_rows(as_floats(args[0]).T)).any():
                raise self.not_finite(frame, bad)
            if training is not None:
                states[place] = learn(training, *args, **named)
            elif place not in states:
                raise self.depends_on_other_rows()
            result = apply(states[place], *args, **named)
            return pd.Series(result, frame.index, copy=False) if result.ndim == 1 else result

        names = {"__call": call, "__labels": frame, "__column": lambda name: _plain(frame[name])}
        try:
            with _quietly():
                return eval(_compile(self.code, self.columns), {**BUILT_IN, **self.scope, **names})
        except PacoppError:
            raise
        except Exception as error:
            raise self.failure(frame, error) from error

    def failure(self, frame: pd.DataFrame, error: Exception) -> FormulaError:
        """The error for code that raised one."""
        labels = [name for name in self.columns if frame[name].dtype == "category"]
        remedy = f"Note that {listing(labels)} holds labels, not numbers. " if labels else ""
        if "truth value" in str(error):
            remedy = "For whole columns, write & and | for 'and' and 'or', and np.where for 'if'. "
        return FormulaError(
            f"the term {self.code} cannot be computed: {str(error).rstrip('.')}. {remedy}"
            "Correct it, or add it to the data as a column."
        )

    def not_finite(self, frame: pd.DataFrame, bad: BoolArray) -> DataError:
        """The error for rows that get no usable value."""
        row = frame[list(self.columns)].iloc[[bad.argmax()]].to_dict("records")[0]
        where = listing((f"{name} = {cell!r}" for name, cell in row.items()), quote=False)
        return DataError(
            f"the term {self.code} is missing or not finite in {counted(int(bad.sum()), 'row')}, "
            f"as where {where}, and no model can use that. Change the term to suit every row "
            "(np.log1p allows zeros), or remove such rows."
        )

    def depends_on_other_rows(self) -> FormulaError:
        """The error for code whose value in one row is not a function of that row."""
        return FormulaError(
            f"the term {self.code} depends on other rows, so a case's interval would change with "
            "the cases around it. Use fixed numbers, as in I(x - 50) or pd.cut(x, [0, 40, 99]), "
            "or add it to the data as a column. In a context, center(), standardize() and bs() "
            "also work, since they remember the log."
        )


def _plain(column: pd.Series) -> pd.Series:
    """Labels as ordinary values, unless they have an order that comparisons should follow."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        return column.astype(column.dtype.categories.dtype)
    return column


@lru_cache(maxsize=1024)
def _compile(code: str, columns: tuple[str, ...]) -> CodeType:
    tree = _Rewrite(columns).visit(ast.parse(code, mode="eval"))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


class _Rewrite(ast.NodeTransformer):
    """Fetch columns by name, and pass every call through a hook with its place in the code."""

    def __init__(self, columns: tuple[str, ...]) -> None:
        self.columns = columns
        self.calls = 0

    def visit(self, node: ast.AST) -> Any:
        name = name_of(node)
        if name in self.columns and not isinstance(getattr(node, "ctx", None), ast.Store):
            return ast.Call(ast.Name("__column", ast.Load()), [ast.Constant(name)], [])
        if hidden := own_names(node).intersection(self.columns):
            outer, self.columns = self.columns, tuple(set(self.columns) - hidden)
            node, self.columns = self.generic_visit(node), outer
            return node
        if not isinstance(node, ast.Call):
            return node if is_numpy(node) else self.generic_visit(node)
        self.calls += 1
        place = ast.Constant(str(self.calls))
        function = node.func if isinstance(node.func, ast.Name) else self.visit(node.func)
        args = [self.visit(arg) for arg in node.args]
        if (label := labelled_name(node)) in self.columns:
            args[0] = ast.Subscript(
                ast.Name("__labels", ast.Load()), ast.Constant(label), ast.Load()
            )
        named = [self.visit(keyword) for keyword in node.keywords]
        return ast.Call(ast.Name("__call", ast.Load()), [place, function, *args], named)


def own_names(node: ast.AST) -> set[str]:
    """The variables of a lambda or a comprehension."""
    if isinstance(node, ast.Lambda):
        return {found.arg for found in ast.walk(node.args) if isinstance(found, ast.arg)}
    targets = (loop.target for loop in getattr(node, "generators", ()))
    return {n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)}


def is_numpy(node: ast.AST) -> bool:
    """Whether this is ``np.something``, which a column called np does not hide."""
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "np"


def labelled_name(node: ast.AST) -> str | None:
    """The name in ``C(x, ...)``."""
    match node:
        case ast.Call(ast.Name("C"), [first, *_]):
            return name_of(first)
    return None
