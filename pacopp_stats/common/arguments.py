"""Checks on the arguments that many public functions share."""

from collections.abc import Callable, Collection, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pacopp_stats.common.arrays import BoolArray, FloatArray
from pacopp_stats.errors import DataError, PacoppError, listing, suggestion


def one_of(name: str, value: object, allowed: Collection[str]) -> str:
    """The value, if it is among those allowed."""
    if not isinstance(value, str) or value not in allowed:
        raise PacoppError(
            f"{name}={value!r} is unknown. Choose from "
            f"{listing(allowed)}.{suggestion(value, allowed)}"
        )
    return value


def column_name(name: str, value: object) -> str | None:
    """The value as the name of one column, or None."""
    if value is not None and not isinstance(value, str | Integral):
        raise PacoppError(
            f"{name} is a {type(value).__name__}, but must be the name of one column. To use "
            "several, or values from elsewhere, combine them in a new column."
        )
    return None if value is None else str(value).strip()


def checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise PacoppError(f"{name}={value!r:.60} could mean either. Give True or False.")
    return bool(value)


def as_seed(seed: object) -> int:
    """The seed as an integer, so that any fit can report it and be repeated."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**32))
    if not isinstance(seed, Integral) or seed < 0:
        raise PacoppError(
            f"seed={seed!r} cannot start a random stream. Give a whole number from 0 up, a "
            "numpy.random.Generator, or None."
        )
    return int(seed)


def as_list(values: Any) -> list[Any]:
    """Several values, or one given alone, as a list."""
    if isinstance(values, np.ndarray):
        values = values.tolist()
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def checked_count(name: str, value: object) -> int:
    """The value as an int, if it is a whole number from 1 up."""
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise PacoppError(f"{name}={value!r} is not a count. Give a whole number from 1 up.")
    return int(value)


def real_array(name: str, values: ArrayLike, remedy: str) -> FloatArray:
    """The values as floats, with NaN for any that are masked."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        array = array.astype(float, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{name} cannot be read as numbers ({error}). {remedy}") from error
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, array)
    return array


def checked_numbers(
    name: str, values: ArrayLike, valid: Callable[[FloatArray], BoolArray], wanted: str
) -> FloatArray:
    """The values as floats, if all are valid. `wanted` says in words what is valid."""
    numbers = real_array(name, values, f"Give {wanted}.")
    good = valid(numbers)
    if not good.all():
        first = good.argmin()
        where = f" at position {first:,}" if numbers.ndim else ""
        raise PacoppError(
            f"{name} has the value {numbers.flat[first]:.15g}{where}, for which the test has no "
            f"meaning. Give {wanted}."
        )
    return numbers


def checked_on_policy(on_policy: object) -> bool:
    if not pd.api.types.is_bool(on_policy):
        raise PacoppError(
            f"on_policy={on_policy!r:.60} does not say who chose these rows' actions. Give True if "
            "the target did, and False if the behaviour policy did."
        )
    return bool(on_policy)
