"""Design matrices, with patsy's columns and names, filled from plain data.

The dummies of ``g`` add up to the intercept, and those of ``g:h`` to the dummies of ``g``. So each
term is split into blocks that span what it would, less what earlier terms already span. In a
block, a variable with levels has a column for each of them, or one fewer. For ``g + g:h`` the
blocks are ``g`` with one fewer, and all of ``g`` times ``h`` with one fewer. patsy makes this
choice, and explains it in its ``redundancy.py``.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import patsy

from pacopp_stats.common.arrays import Array, BoolArray, FloatArray, IntArray, Matrix
from pacopp_stats.common.arrays import blocks as row_runs
from pacopp_stats.common.foreign import as_table
from pacopp_stats.data import limits
from pacopp_stats.data.labels import as_index
from pacopp_stats.errors import DataError, FormulaError, counted, listing
from pacopp_stats.formula.operators import Operators
from pacopp_stats.formula.syntax import Term
from pacopp_stats.formula.terms import Terms
from pacopp_stats.formula.variables import CodedVariable, learn_variable

# Adjacent columns: the product of some variables, each with its contrasts (columns by levels) if it
# has levels.
type TermColumns = tuple[tuple[str, FloatArray | None], ...]


@dataclass(frozen=True, eq=False)
class Design:
    """A recipe for the design matrix, whose first column is always the intercept."""

    names: tuple[str, ...]
    variables: Mapping[str, CodedVariable]
    blocks: tuple[TermColumns, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that the design reads."""
        read = (
            name for variable in self.variables.values() for name in variable.expression.columns
        )
        return tuple(dict.fromkeys(read))

    @classmethod
    def fit(cls, terms: Terms, frame: pd.DataFrame, training: IntArray, widest: int = 0) -> Design:
        """Learn knots and centring from the training rows, and levels from all rows.

        It may have a column for each training row, or as many as `widest` says.
        """
        if not len(training):
            raise DataError("no rows are left to fit on. Give more complete rows.")
        variables, contrasts = {}, {}
        for code, expression in terms.variables.items():
            variables[code], contrasts[code] = learn_variable(expression, frame, training)
        names, blocks = ["Intercept"], []
        for term in terms.products:
            limits.check_width(":".join(term), math.prod(variables[code].width for code in term))
        numeric = {code for code, variable in variables.items() if variable.levels is None}
        for coding in _codings(terms.products, numeric):
            block, pieces = zip(
                *(_code(variables[code], contrasts[code], full) for code, full in coding),
                strict=True,
            )
            limits.check_width("the formula", len(names) + math.prod(map(len, pieces)))
            # As in R, the leftmost variable varies fastest.
            names += [":".join(reversed(parts)) for parts in product(*reversed(pieces))]
            blocks.append(block)
        _check_size(len(names), widest or len(training), len(frame), variables)
        return cls(tuple(names), variables, tuple(blocks))

    def matrix(self, frame: pd.DataFrame) -> tuple[Matrix, dict[str, BoolArray]]:
        """A row for each clean row, and by variable, the rows with a level that the log lacks."""
        size = len(frame)
        columns = np.empty((len(self.names), size))
        if not size:
            return columns.T, {}
        values: dict[str, Array] = {}
        unseen: dict[str, BoolArray] = defaultdict(lambda: np.zeros(size, dtype=bool))
        for code, variable in self.variables.items():
            try:
                values[code] = variable.values(frame)
            except FormulaError:
                readable, strays = _without_strays(frame, variable.expression.columns)
                if not strays:
                    raise
                values[code] = variable.values(readable)
                for name, new in strays.items():
                    unseen[name] |= new
            if variable.levels is not None and (new := values[code] < 0).any():
                unseen[variable.expression.name] |= new
        for name in self.columns:
            # Without a rank, a comparison says nothing of such a label either.
            if (new := Operators(frame).off_scale(name)).any():
                unseen[name] |= new
        columns[0], start = 1, 1
        for block in self.blocks:
            out = columns[start : start + block_width(block, self.variables)]
            _fill(out, block, values)
            if len(block) > 1 and not np.isfinite(out).all():
                raise DataError(
                    f"the term {self.names[start]} overflows, so it cannot be modelled. Put its "
                    "columns in larger units."
                )
            start += len(out)
        return columns.T, dict(unseen)

    def table(self, x: Matrix, *, labels: bool) -> pd.DataFrame:
        """The matrix by name, less its intercept. With `labels`, those replace their dummies."""
        names, coded, start = list(self.names), {}, 1
        for block in self.blocks:
            stop = start + block_width(block, self.variables)
            (code, contrast), *others = block
            if labels and contrast is not None and not others:
                variable = self.variables[code]
                # A row of dummies is nearest to its own level's contrasts.
                codes = (2 * x[:, start:stop] @ contrast - (contrast**2).sum(axis=0)).argmax(axis=1)
                coded[variable.expression.name] = codes, as_index(variable.levels or ())
                names[start:stop] = [f"{variable.expression.name}["] * (stop - start)
            start = stop
        return as_table(x[:, 1:], tuple(names[1:]), coded)


def _without_strays(
    frame: pd.DataFrame, names: tuple[str, ...]
) -> tuple[pd.DataFrame, dict[str, BoolArray]]:
    """The frame with a logged label in place of each that cannot be ranked, and where those are."""
    strays = {name: rows for name in names if (rows := Operators(frame).unreadable(name)).any()}
    readable = frame.copy(deep=False)
    for name, rows in strays.items():
        labels, logged = frame[name].array, frame.attrs["labels"][name]
        kept = np.union1d(np.arange(len(logged.categories)), labels.codes[~rows])
        codes = kept.searchsorted(np.where(rows, 0, labels.codes))
        categories = as_index(labels.categories[kept].tolist())
        readable[name] = pd.Categorical.from_codes(codes, categories, labels.ordered)
    return readable, strays


def block_width(block: TermColumns, variables: Mapping[str, CodedVariable]) -> int:
    """The number of columns in a block."""
    return math.prod(variables[code].width if by is None else len(by) for code, by in block)


def _fill(out: FloatArray, block: TermColumns, values: Mapping[str, Array]) -> None:
    """Write a block's columns, in runs of rows so that no second copy of them is held."""
    if len(block) == 1 and (contrast := block[0][1]) is not None:
        contrast.take(values[block[0][0]], axis=1, out=out, mode="wrap")
        return
    for rows in row_runs(out.shape[1], len(out)):
        part, *others = (
            values[code][:, rows] if by is None else by.take(values[code][rows], axis=1)
            for code, by in block
        )
        for other in others:
            with np.errstate(over="ignore", invalid="ignore"):
                part = (other[:, None] * part).reshape(-1, part.shape[1])
        out[:, rows] = part


def _codings(
    products: Sequence[Term], numeric: Collection[str]
) -> Iterator[list[tuple[str, bool]]]:
    """Each block after the intercept: its variables, and whether each needs all its levels.

    patsy is asked about a stand-in for the data, in which each variable with levels has two.
    """
    codes = dict.fromkeys(code for term in products for code in term)
    lookups = {code: patsy.LookupFactor(code) for code in codes}
    data = {code: np.zeros(2) if code in numeric else np.array([False, True]) for code in codes}
    terms = [patsy.INTERCEPT, *(patsy.Term([lookups[code] for code in term]) for term in products)]
    (info,) = patsy.design_matrix_builders([terms], lambda: iter([data]), patsy.EvalEnvironment([]))
    for blocks in info.term_codings.values():
        for block in (block for block in blocks if block.factors):
            full = {f for f, by in block.contrast_matrices.items() if by.matrix.shape == (2, 2)}
            yield [(variable.name(), variable in full) for variable in block.factors]


def _contrast_matrix(given: Any, levels: list[Any], *, full: bool) -> Any:
    """The `ContrastMatrix` for any second argument that ``C()`` takes."""
    contrast = patsy.Treatment if given is None else given
    contrast = contrast() if callable(contrast) else contrast
    if isinstance(contrast, patsy.ContrastMatrix):
        return contrast
    if hasattr(contrast, "code_with_intercept"):
        return (contrast.code_with_intercept if full else contrast.code_without_intercept)(levels)
    matrix = np.asarray(contrast, dtype=np.float64)
    return patsy.ContrastMatrix(matrix, [f"[custom{at}]" for at in range(matrix.shape[1])])


def _code(
    variable: CodedVariable, contrast: Any, full: bool
) -> tuple[tuple[str, FloatArray | None], list[str]]:
    """A variable's part of a block, and the names of its columns."""
    code = variable.expression.code
    if variable.levels is None:
        wide = variable.width != 1
        return (code, None), [f"{code}[{at}]" if wide else code for at in range(variable.width)]
    try:
        with np.errstate(all="ignore"):
            coded = _contrast_matrix(contrast, list(variable.levels), full=full)
        matrix = np.array(coded.matrix.T, dtype=np.float64, order="C")
        if matrix.shape[1] != variable.width or not np.isfinite(matrix).all():
            raise ValueError("they need a row of numbers for each level")
    except Exception as error:
        raise FormulaError(
            f"the contrasts in {code} do not suit its levels, {listing(variable.levels)}: {error}. "
            "Correct them, or leave them out: the intervals do not depend on them."
        ) from error
    return (code, matrix), [code + suffix for suffix in coded.column_suffixes]


def _check_size(
    width: int, training: int, rows: int, variables: Mapping[str, CodedVariable]
) -> None:
    if width > training:
        widest = max(variables.values(), key=lambda variable: variable.width)
        blame = f" ({widest.expression.name} has {widest.width:,})" if widest.width > 2 else ""
        raise DataError(
            f"the formula needs {width:,} design columns{blame}, more than the "
            f"{counted(training, 'training row')} can determine. Use fewer terms or more rows."
        )
    limits.check_cells(rows, width)
