"""patsy's stateful transforms, with their state as plain data.

Each is a pair: one function learns a state from the training rows, with patsy's arguments, and
the other applies it. patsy's own objects cannot be pickled or saved.

Notes
-----
Unless they are given, a spline's knots are at evenly spaced quantiles of the training rows: of all
their values for ``bs``, and of the distinct ones for ``cr`` and ``cc``. Beyond its bounds, ``bs``
follows its tangent, so that any new case has a value and no cubic runs away.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import patsy
lazy from scipy.interpolate import BSpline

from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Matrix
from pacopp_stats.data.limits import MAX_COLUMNS, check_width
from pacopp_stats.data.storage import days, wall_clock

type State = dict[str, Any]

# Far above any degree of use, and a bound on the work that a saved file can ask for.
_DEGREES = range(21)


def as_floats(values: Any) -> FloatArray:
    """Numbers as they are, and dates as days since 1970."""
    array = np.asarray(wall_clock(values))
    if array.dtype.kind in "OUSc" and array.size and isinstance(array.flat[0], str | complex):
        raise TypeError(f"it needs real numbers, and was given {array.flat[0]!r}")
    return days(array) if array.dtype.kind in "mM" else array.astype(np.float64, copy=False)


def not_finite_rows(columns: FloatArray) -> BoolArray:
    """The rows in which any of these columns is NaN or infinite."""
    return ~np.asarray(np.isfinite(np.atleast_2d(columns)).all(axis=0))


def check_state(state: State) -> None:
    """Raise a ValueError for a saved state that no transform could have learnt."""
    for name, saved in state.items():
        if name == "constraints" and saved is None:
            continue
        value = np.array(saved, dtype=np.float64)
        match name, value.ndim:
            case ("mean", 0 | 1) | ("constraints", 2):
                possible = True
            case "sd", 0 | 1:
                possible = bool((value > 0).all())
            case "knots", 1:
                possible = 2 <= len(value) <= MAX_COLUMNS + 2 and all(value[:-1] <= value[1:])
            case "degree" | "skip", 0:
                possible = saved in (_DEGREES if name == "degree" else (0, 1))
            case _:
                possible = False
        if not possible or not np.isfinite(value).all():
            raise ValueError(f"a transform has an impossible {name}")


def _learn_center(rows: IntArray, x: Any) -> State:
    return _learn_standardize(rows, x, rescale=False)


def _learn_standardize(
    rows: IntArray, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0
) -> State:
    seen = as_floats(x)[rows]
    spread = np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0, ddof=ddof), 1) if rescale else 1
    mean = seen.mean(axis=0) if center else 0
    return {"mean": np.asarray(mean).tolist(), "sd": np.asarray(spread).tolist()}


def _standardize(state: State, x: Any, *_: Any, **__: Any) -> FloatArray:
    return (as_floats(x) - state["mean"]) / state["sd"]


def _knots(x: FloatArray, inner: int | None, knots: Any, lower: Any, upper: Any) -> list[float]:
    """The lower bound, the knots strictly between the bounds, and the upper bound."""
    if knots is not None:
        knots = np.sort(as_floats(knots), axis=None)
        if inner not in (None, len(knots)):
            raise ValueError(f"df implies {inner} knots, but {len(knots)} were given")
    elif inner is None:
        raise ValueError("it needs df= or knots=")
    elif inner < 0:
        raise ValueError(f"df is too small by {-inner}")
    else:
        check_width("a spline", inner)
        knots = np.quantile(x, np.linspace(0, 1, inner + 2)[1:-1])
    # Whether the training rows happen to span the user's knots is down to the split.
    lower = float(knots.min(initial=x.min()) if lower is None else lower)
    upper = float(knots.max(initial=x.max()) if upper is None else upper)
    if lower > upper:
        raise ValueError(f"lower_bound={lower} is above upper_bound={upper}")
    return [lower, *knots[(lower < knots) & (knots < upper)].tolist(), upper]


def _learn_bs(
    rows: IntArray,
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> State:
    if degree not in _DEGREES:
        raise ValueError(f"degree={degree!r} is not a whole number from 0 to 20")
    inner = None if df is None else df - degree - include_intercept
    knots = _knots(as_floats(x)[rows], inner, knots, lower_bound, upper_bound)
    return {"knots": knots, "degree": int(degree), "skip": int(not include_intercept)}


def _bs(state: State, x: Any, *_: Any, **__: Any) -> Matrix:
    """The B-spline basis, continued in straight lines beyond its bounds."""
    x, knots, degree = as_floats(x).reshape(len(x)), state["knots"], state["degree"]
    if knots[0] == knots[-1]:
        return np.zeros((len(x), 1))
    check_width("a spline", len(knots) + degree - 1)
    coefficients = np.eye(len(knots) + degree - 1)[:, state["skip"] :]
    spline = BSpline(np.pad(knots, degree, mode="edge"), coefficients, degree)
    inside = np.clip(x, knots[0], knots[-1])
    basis = spline(inside)
    beyond = np.flatnonzero(x != inside)
    if degree:
        basis[beyond] += spline(inside[beyond], nu=1) * (x - inside)[beyond, None]
    return basis


def _learn_cubic(
    basis: Callable[..., Any],
    rows: IntArray,
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
) -> State:
    seen = as_floats(x)[rows]
    floor = -np.inf if lower_bound is None else lower_bound
    distinct = np.unique(seen[seen == np.clip(seen, floor, upper_bound)])
    lost = 0 if constraints is None else len(np.atleast_2d(constraints))
    inner = None if df is None else df - 2 + lost + (basis is patsy.cc)
    knots = _knots(distinct, inner, knots, lower_bound, upper_bound)
    free = {"knots": knots, "constraints": None}
    return free | _constraints(constraints, lambda: _cubic(basis, free, seen))


def _constraints(given: Any, free: Callable[[], Matrix]) -> State:
    if given is None:
        return {"constraints": None}
    centred = isinstance(given, str) and given == "center"
    return {"constraints": np.atleast_2d(free().mean(axis=0) if centred else given).tolist()}


def _cubic(basis: Callable[..., Any], state: State, x: Any, *_: Any, **__: Any) -> Matrix:
    lower, *inner, upper = state["knots"]
    if lower == upper:
        return np.zeros((len(x), 1))
    bounds = {"lower_bound": lower, "upper_bound": upper}
    return basis(as_floats(x), knots=inner, constraints=state["constraints"], **bounds)


def _learn_te(rows: IntArray, *margins: Any, constraints: Any = None) -> State:
    seen = [as_floats(margin)[rows] for margin in margins]
    _check_product(seen)
    return _constraints(constraints, lambda: patsy.te(*seen))


def _te(state: State, *margins: Any, **_: Any) -> Matrix:
    _check_product(given := [as_floats(margin) for margin in margins])
    return patsy.te(*given, constraints=state["constraints"])


def _check_product(margins: list[FloatArray]) -> None:
    check_width("te()", math.prod(margin[0].size for margin in margins))


TRANSFORMS: dict[Any, tuple[Callable[..., State], Callable[..., FloatArray]]] = {
    patsy.center: (_learn_center, _standardize),
    patsy.standardize: (_learn_standardize, _standardize),
    patsy.bs: (_learn_bs, _bs),
    patsy.cr: (partial(_learn_cubic, patsy.cr), partial(_cubic, patsy.cr)),
    patsy.cc: (partial(_learn_cubic, patsy.cc), partial(_cubic, patsy.cc)),
    patsy.te: (_learn_te, _te),
}
