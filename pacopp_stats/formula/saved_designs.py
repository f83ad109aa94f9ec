"""A design as plain data, and the checks on what a file says of one."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import FloatArray
from pacopp_stats.data import limits
from pacopp_stats.data.columns import Schema
from pacopp_stats.data.labels import plain_label
from pacopp_stats.data.saved_kinds import checked_labels
from pacopp_stats.errors import DataError, FormulaError, PacoppError
from pacopp_stats.formula.matrices import Design, TermColumns, block_width
from pacopp_stats.formula.portable import load_expression, save_expression
from pacopp_stats.formula.transforms import check_state
from pacopp_stats.formula.variables import Coded, CodedVariable, as_value

_EXAMPLES = {"numbers": 1, "days": "2000-01-01", "dates": "2000-01-01", "booleans": True}


def save_design(design: Design) -> dict[str, Any]:
    """The design as plain data. Refuses a term that needs the user's own code."""
    variables = [
        {
            **save_expression(variable.expression),
            "states": variable.states,
            "levels": variable.levels and [plain_label(level) for level in variable.levels],
            "width": variable.width,
        }
        for variable in design.variables.values()
    ]
    blocks = [
        [[code, None if contrast is None else _cells(contrast)] for code, contrast in block]
        for block in design.blocks
    ]
    return {"names": list(design.names), "factors": variables, "blocks": blocks}


def _cells(contrast: FloatArray) -> dict[str, Any]:
    """Dummies are nearly all zeros, so only the others are written."""
    cells = [[int(i), int(j), float(contrast[i, j])] for i, j in np.argwhere(contrast)]
    return {"columns": len(contrast), "cells": cells}


def load_design(saved: Mapping[str, Any], schema: Schema, *, typed: bool = True) -> Design:
    """The design that `save_design` described. No code in it runs unless it is arithmetic."""
    try:
        names = tuple(saved["names"])
        variables = {entry["code"]: _variable(entry, typed) for entry in saved["factors"]}
        blocks = tuple(_block(block, variables) for block in saved["blocks"])
        if 1 + sum(block_width(block, variables) for block in blocks) != len(names):
            raise ValueError("its names and columns differ in number")
        numbers = sum(variable.width for variable in variables.values() if variable.levels is None)
        if len(names) > limits.MAX_COLUMNS or numbers > limits.MAX_ORDER * limits.MAX_COLUMNS:
            raise ValueError("it is wider than any fit")
        if not all(isinstance(name, str) for name in names):
            raise ValueError("a name is not text")
        for variable in variables.values():
            _try(variable, schema)
    except FormulaError:
        raise
    except Exception as error:
        raise DataError(
            f"the saved design is damaged ({error!r:.200}), so it cannot be used. Save it again."
        ) from error
    return Design(names, variables, blocks)


def _variable(saved: Mapping[str, Any], typed: bool) -> CodedVariable:
    expression, states, width = load_expression(saved, typed=typed), saved["states"], saved["width"]
    levels = None if saved["levels"] is None else checked_labels(saved["levels"])
    if not isinstance(width, int) or width < 1 or (levels and len(levels) != width):
        raise ValueError(f"{expression.code} has an impossible width")
    for state in states.values():
        check_state(state)
    return CodedVariable(expression, states, levels, width)


def _block(saved: Any, variables: Mapping[str, CodedVariable]) -> TermColumns:
    block = tuple((code, _contrast(variables[code], contrast)) for code, contrast in saved)
    # A variable with no columns empties a block, but the others are still multiplied out.
    work = math.prod(block_width((part,), variables) or 1 for part in block[: limits.MAX_ORDER])
    if not 0 < len(block) <= limits.MAX_ORDER or work > limits.MAX_COLUMNS:
        raise ValueError("a block of columns is empty, or wider than any fit")
    return block


def _contrast(variable: CodedVariable, saved: Any) -> FloatArray | None:
    if variable.levels is None and saved is None:
        return None
    if isinstance(saved, dict):  # From version 4.
        limits.check_width("a saved term", max(saved["columns"], variable.width))
        cells, saved = saved["cells"], np.zeros((saved["columns"], variable.width))
        for column, level, value in cells:
            saved[range(len(saved)).index(column), range(variable.width).index(level)] = value
    matrix = np.array(saved, dtype=np.float64).reshape(len(saved), len(variable.levels or ()))
    if variable.levels is None or not np.isfinite(matrix).all():
        raise ValueError(f"the contrasts of {variable.expression.code} are not numbers for levels")
    return matrix


def _try(variable: CodedVariable, schema: Schema) -> None:
    """Work the term out on made-up rows, in two numbers, so that a square result shows."""
    expression = variable.expression
    kinds = {name: schema.kinds[name] for name in expression.columns}
    row = {
        name: (schema.levels(name) or [_EXAMPLES[kind.holds]])[0] for name, kind in kinds.items()
    }
    for size in (2, 3):
        frame = schema.read(pd.DataFrame([row] * size), kinds).frame
        try:
            value = as_value(expression.evaluate(frame, variable.states, trial=True), size)
        except PacoppError as error:
            raise ValueError(f"{expression.code} cannot be worked out: {error.__cause__}") from None
        width = None if isinstance(value, Coded) else len(value)
        if width != (None if variable.levels else variable.width):
            raise ValueError(f"{expression.code} does not give the columns that it is said to")
