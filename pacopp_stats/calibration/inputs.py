"""Checks on the arrays that users pass to the calibration functions."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pacopp_stats.arrays import BoolArray, FloatArray
from pacopp_stats.errors import PacoppError


def checked_numbers(
    name: str, values: ArrayLike, valid: Callable[[FloatArray], BoolArray], wanted: str
) -> FloatArray:
    """The values as floats, if all are valid. `wanted` says in words what is valid."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        numbers = np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise PacoppError(f"{name} cannot be read as numbers ({error}). Give {wanted}.") from error
    good = valid(numbers)
    if not good.all():
        first = good.argmin()
        where = f" at position {first:,}" if numbers.ndim else ""
        raise PacoppError(
            f"{name} has the value {numbers.flat[first]:.15g}{where}, for which the test has no "
            f"meaning. Give {wanted}."
        )
    return numbers
