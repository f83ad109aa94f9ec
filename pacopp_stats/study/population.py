"""The options that say whom the promise is for."""

from dataclasses import dataclass
from numbers import Real
from typing import NoReturn, cast

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray, FloatArray
from pacopp_stats.data.columns import Schema, read_columns
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.frames import as_frame
from pacopp_stats.data.kinds import Role
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import DataError, PacoppError, counted
from pacopp_stats.policies.expressions import conjuncts
from pacopp_stats.policies.values import (
    Value,
    check_value,
    checked_floats,
    columns_read,
    describe,
    evaluate,
    require,
)
from pacopp_stats.prediction.domain import Criterion, Domain, reading


@dataclass(frozen=True)
class Supported:
    """For ``population=``: the cases for which the log has good overlap.

    Notes
    -----
    A case is left out if its weight would be above 10, and leaving it out makes the log worth
    more. That is the rule of Crump, Hotz, Imbens and Mitnik, put as a region that can be read.

    Examples
    --------
    >>> from pacopp_stats import pacopp, simulate
    >>> log = simulate("poor_overlap")
    >>> fit = pacopp(log.formula, log.data, log.policy, population=Supported())
    >>> fit.supports({"s": [-3, 1]}).tolist()
    [False, True]
    """


def as_population(given: object) -> object:
    """None, a condition, a pandas frame or `Supported`."""
    if isinstance(given, type):
        raise PacoppError(f"population is the class {given.__name__}. Call it: Supported().")
    if given is None or isinstance(given, str | Supported) or callable(given):
        return given
    if isinstance(given, pd.Series | np.ndarray | Real | np.bool_) and not _has_fields(given):
        raise PacoppError(
            f"population is a {type(given).__name__}, which says nothing of a new case. Give a "
            'condition such as "age >= 65", a frame of contexts, or Supported(). Values that you '
            "already hold can go in a column, whose name is a condition."
        )
    try:
        return as_frame(given)
    except DataError as error:
        raise DataError(f"population was taken for a frame of cases, but {error}") from error


def _has_fields(given: object) -> bool:
    return isinstance(given, np.ndarray) and bool(given.dtype.names)


def as_weights(given: object) -> Value | None:
    if given is not None:
        with reading("weights"):
            check_value(given, "weights")
    return cast(Value | None, given)


def case_weights(value: Value, rows: Rows) -> FloatArray:
    """How many cases each row stands for."""
    role = f"weights ({describe(value)})"
    with reading("weights"):
        found = checked_floats(evaluate(value, rows), role)
        require(np.isfinite(found) & (found >= 0), found, role, "finite and at least 0", rows)
    return np.broadcast_to(found, len(rows))


def outside_rows(
    frame: pd.DataFrame, domain: Domain, weights: Value | None, hidden: tuple[str, ...]
) -> BoolArray | None:
    """The rows that the domain excludes, or that stand for nobody; None if there can be none."""
    outside = domain.excludes(frame)
    if weights is None:
        return outside
    columns = read_columns(frame, weight_roles(weights, frame), outside=outside)
    if (
        isinstance(weights, str)
        and (kind := columns.schema.kinds.get(weights))
        and kind.holds == "days"
    ):
        raise DataError(
            f"weights names {weights!r}, which holds dates and not numbers of cases. Name the "
            "column that says how many cases each row stands for."
        )
    outside = np.zeros(len(frame), dtype=bool) if outside is None else outside
    if len(columns.position):
        rows = Rows.undecided(frame, columns, hidden)
        outside[columns.position] = case_weights(weights, rows) == 0
    return outside


def weight_roles(weights: Value | None, frame: pd.DataFrame) -> dict[str, Role]:
    with reading("weights"):
        names = columns_read(weights, frame.columns)
    return dict.fromkeys(names, "number" if names == [weights] else "value")


def split_condition(
    population: object, frame: pd.DataFrame, action: str, hidden: tuple[str, ...]
) -> tuple[Criterion | None, str | None]:
    """A condition's part that is known before the action, and its part that reads the action."""
    if callable(population):
        return Criterion(population, Schema({}), hidden), None
    if not isinstance(population, str):
        return None, None
    before: list[str] = []
    after: list[str] = []
    names = frame.columns
    with reading("population"):
        for part in [population] if population in names else conjuncts(population, names):
            (after if action in columns_read(part, names) else before).append(part)
        known = population if not after else " and ".join(before)
        roles: dict[str, Role] = dict.fromkeys(columns_read(known, names) if known else (), "value")
    criterion = Criterion(known, read_columns(frame, roles).schema, hidden) if known else None
    return criterion, " and ".join(after) or None


def raise_empty(fault: str) -> NoReturn:
    raise DataError(
        f"no usable row of the log {fault}, so there is nothing to fit. Check its spelling, units "
        "and types (the text '1' is not the number 1)."
    )


def raise_few_cases(usable: int, given: int, least: int) -> NoReturn:
    raise DataError(
        f"population has {counted(usable, 'usable row')} of {given:,}, and a model of how it "
        f"differs from the log needs {least:,}. Give more of its cases, with all their contexts "
        "and the log's own levels, or give it as a condition."
    )


def raise_in_population(error: PacoppError) -> NoReturn:
    raise type(error)(f"in population, {error}") from error


def log_case_weight(value: Value, rows: Rows) -> Covariate:
    """As a context: whoever was oversampled may also have been treated otherwise."""
    return Covariate("log case weight", np.log(case_weights(value, rows).clip(1e-300)))
