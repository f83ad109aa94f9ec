"""Policies that choose a dose."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.actions import Doses, Law, Normal
from pacopp_stats.contexts import Context
from pacopp_stats.errors import PolicyError
from pacopp_stats.policies.base import LoggerActions, Policy
from pacopp_stats.policies.values import (
    Value,
    call,
    check_value,
    checked_floats,
    describe,
    in_order,
    numbers,
    require,
)
from pacopp_stats.rows import Rows


@dataclass(frozen=True)
class Gaussian(Policy):
    """A Gaussian dose, with this mean and standard deviation (not variance).

    Examples
    --------
    >>> print(Gaussian("s / 4", 2))
    a Gaussian dose with mean s / 4 and sd 2
    """

    mean: Value
    sd: Value

    continuous = True

    def __post_init__(self) -> None:
        check_value(self.mean, "Gaussian's mean")
        check_value(self.sd, "Gaussian's sd")

    def __str__(self) -> str:
        return f"a Gaussian dose with mean {describe(self.mean)} and sd {describe(self.sd)}"

    def values(self) -> tuple[object, ...]:
        return self.mean, self.sd

    def actions(self, rows: Rows, logger: LoggerActions) -> Normal:
        mean = numbers(self.mean, "Gaussian's mean", rows)
        return Normal(mean, numbers(self.sd, "Gaussian's sd", rows, positive=True))

    def weight_bound(self, behavior: object) -> float | None:
        if not isinstance(behavior, Gaussian):
            return None
        if _spelling(self.mean) != _spelling(behavior.mean):
            return None
        if isinstance(self.sd, Real) and isinstance(behavior.sd, Real) and self.sd <= behavior.sd:
            return float(behavior.sd / self.sd)
        return None


def _spelling(value: Value) -> object:
    return value.replace(" ", "") if isinstance(value, str) and "`" not in value else value


@dataclass(frozen=True)
class Continuous(Policy):
    """A dose from any continuous law.

    Parameters
    ----------
    distribution
        A function of the frame that returns a frozen ``scipy.stats`` distribution, or such a
        distribution itself if it is the same for everyone.

    Examples
    --------
    >>> from scipy import stats
    >>> def dosing(frame):
    ...     return stats.gamma(3, scale=frame["weight"] / 30)
    >>> print(Continuous(dosing))
    a dose from the law given by dosing()
    """

    distribution: Callable[[pd.DataFrame], Any] | Any

    continuous = True

    def __str__(self) -> str:
        if callable(self.distribution):
            return f"a dose from the law given by {describe(self.distribution)}"
        return f"a dose from a fixed {self.distribution.dist.name} law"

    def __post_init__(self) -> None:
        if not callable(self.distribution):
            _check_frozen(self.distribution)

    def _frozen(self, rows: Rows) -> Any:
        """The distribution, with each parameter as a plain array in the order of the rows."""
        given = self.distribution
        frozen = rows.once(given, lambda: call(given, rows)) if callable(given) else given
        _check_frozen(frozen)

        def plain(parameter: Any) -> Any:
            role = "a parameter of Continuous's distribution"
            if np.ndim(parameter):
                parameter = in_order(parameter, rows.visible.index, role, computed=callable(given))
            return checked_floats(parameter, role)

        named = {name: plain(value) for name, value in frozen.kwds.items()}
        return frozen.dist(*map(plain, frozen.args), **named)

    def actions(self, rows: Rows, logger: LoggerActions) -> Doses:
        frozen = self._frozen(rows)
        with np.errstate(all="ignore"):
            lowest = np.asarray(frozen.support()[0])
        role = f"the lower end of Continuous's {frozen.dist.name} distribution"
        require(~np.isnan(lowest), lowest, role, "given valid parameters", rows)
        return Law(frozen)

    def signals(self, rows: Rows) -> list[Context]:
        frozen = self._frozen(rows)
        parameters = [*frozen.args, *frozen.kwds.values()]
        return [Context("policy's parameter", value) for value in parameters if value.ndim]


def _check_frozen(frozen: object) -> None:
    if not hasattr(getattr(frozen, "dist", None), "logpdf"):
        raise PolicyError(
            f"Continuous was given a {type(frozen).__name__}, which is not a frozen continuous "
            "distribution, so a dose has no density. Give, for example, "
            "lambda frame: scipy.stats.gamma(3, scale=frame['weight'] / 30)."
        )
