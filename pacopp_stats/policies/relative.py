"""Policies that are defined by the log itself."""

from collections.abc import Hashable, Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, cast

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import FloatArray, IntArray
from pacopp_stats.common.findings import Finding, Refusal
from pacopp_stats.data.labels import find_label
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import BehaviorError, PolicyError, listing, suggestion
from pacopp_stats.policies.base import LoggerActions, Policy
from pacopp_stats.policies.discrete import checked_label
from pacopp_stats.policies.distributions import Actions, Categorical, Doses
from pacopp_stats.policies.mixtures import Move
from pacopp_stats.policies.values import Value, check_value, describe, numbers

# A chance of 1 that was computed in single precision may be a little above it.
_HIGHEST_CHANCE = 1 + 1e-6


@dataclass(frozen=True)
class StatusQuo(Policy):
    """Whatever the behaviour policy did. Every weight is 1.

    Examples
    --------
    >>> print(StatusQuo())
    as in the log
    """

    continuous = None
    relative = True
    reads_logger = False

    def __str__(self) -> str:
        return "as in the log"

    def scenario(self, action: str) -> str:
        return f"if {action} is chosen as in the log"

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        return logger()


@dataclass(frozen=True)
class Shift(Policy):
    """The behaviour policy's dose, times `scale`, plus `amount`.

    With ``only=(low, high)``, just the doses recorded in that closed range move. Either end may
    be None.

    Examples
    --------
    >>> print(Shift(-5, scale=0.5))
    the usual dose times 0.5 minus 5
    >>> print(Shift(scale=0.8, only=(20, None)))
    the usual dose times 0.8, where it is at least 20
    """

    amount: Value = 0
    _: KW_ONLY
    scale: Value = 1
    only: tuple[float | None, float | None] | None = None

    continuous = True
    relative = True

    def __post_init__(self) -> None:
        check_value(self.amount, "Shift's amount")
        check_value(self.scale, "Shift's scale")
        if self.only is not None:
            object.__setattr__(self, "only", _checked_ends(self.only))

    def __str__(self) -> str:
        times = "" if self.scale == 1 else f" times {describe(self.scale)}"
        plus = "" if self.amount == 0 else f" plus {describe(self.amount)}"
        if isinstance(self.amount, Real):
            plus = plus.replace("plus -", "minus ")
        pairs = zip(("at least", "at most"), self.only or (), strict=False)
        ends = " and ".join(f"{words} {end:.15g}" for words, end in pairs if end is not None)
        if self.only and self.only[0] == self.only[1] is not None:
            ends = f"exactly {self.only[0]:.15g}"
        return f"the usual dose{times}{plus}{ends and ', where it is '}{ends}"

    def values(self) -> tuple[object, ...]:
        return self.amount, self.scale

    def actions(self, rows: Rows, logger: LoggerActions) -> Doses:
        amount = numbers(self.amount, "Shift's amount", rows)
        scale = numbers(self.scale, "Shift's scale", rows, positive=True)
        return Move(amount, scale, *self._range, rows.heaps)(cast(Doses, logger()))

    @property
    def _range(self) -> tuple[float, float]:
        low, high = self.only or (None, None)
        return -np.inf if low is None else low, np.inf if high is None else high

    def findings(self, log: Rows) -> Iterator[Finding]:
        dose = log.frame[log.action.name].dropna()
        if not dose.between(*self._range).any():
            yield Refusal(
                PolicyError,
                f"Shift's only={self.only} holds none of the logged doses, which run from "
                f"{dose.min():g} to {dose.max():g}, so it would move nothing. Check its units.",
            )


def _checked_ends(only: Any) -> tuple[float | None, float | None]:
    ends = tuple(only) if pd.api.types.is_list_like(only, allow_sets=False) else ()
    given = [end for end in ends if end is not None]
    numeric = all(isinstance(end, Real) and not np.isnan(float(end)) for end in given)
    if len(ends) != 2 or not numeric or given != sorted(given):
        raise PolicyError(
            f"Shift's only={only!r:.60} is not a range of doses. Give (low, high) in order, with "
            "None for an open end, such as (20, None)."
        )
    low, high = (None if end is None or np.isinf(end) else float(end) for end in ends)
    return low, high


@dataclass(frozen=True)
class Tilt(Policy):
    """The behaviour policy, with the odds of one action multiplied by `odds`.

    Notes
    -----
    If that action had chance p, every chance is divided by 1 + (odds - 1) p, and its own is then
    multiplied by `odds`. So each weight lies between `odds` and 1 / `odds`, however small p is.

    Examples
    --------
    >>> print(Tilt("quit", 2))
    as in the log, with the odds of 'quit' times 2
    """

    action: Hashable
    odds: Value

    relative = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "action", checked_label(self.action))
        check_value(self.odds, "Tilt's odds")

    def __str__(self) -> str:
        return f"as in the log, with the odds of {self.action!r} times {describe(self.odds)}"

    def values(self) -> tuple[object, ...]:
        return (self.odds,)

    def labels(self) -> list[object]:
        return [self.action]

    def actions(self, rows: Rows, logger: LoggerActions) -> Categorical:
        tilted = find_label(self.action, rows.labels)
        if tilted is None:
            raise PolicyError(
                f"Tilt names {self.action!r}, which never occurs in column {rows.action.name!r}, "
                f"so it has no odds to multiply. The logged actions are {listing(rows.labels)}."
                + suggestion(self.action, rows.labels)
            )
        odds = numbers(self.odds, "Tilt's odds", rows, positive=True)
        usual = cast(Categorical, logger())
        chances = usual.chances / (1 + (odds - 1) * usual.chances[tilted])
        chances[tilted] *= odds
        return Categorical(chances, untried=usual.untried)

    def weight_bound(self, behavior: object) -> float | None:
        return float(max(self.odds, 1 / self.odds)) if isinstance(self.odds, Real) else None


@dataclass(frozen=True)
class Logged(Policy):
    """Only the probability, or density, of the action taken is known, and `column` holds it.

    Examples
    --------
    >>> print(Logged("propensity"))
    with the chances recorded in 'propensity'
    """

    column: str

    continuous = None

    def __post_init__(self) -> None:
        if not isinstance(self.column, str):
            raise PolicyError(
                f"Logged was given a {type(self.column).__name__}, which cannot follow the rows "
                "of the log. Put the probabilities in a column, and give its name."
            )

    def __str__(self) -> str:
        return f"with the chances recorded in {self.column!r}"

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        raise BehaviorError(
            f"{self!r} gives only the chance of the action taken, but the chances of the others "
            "are needed here. Give the whole policy, as Discrete or Gaussian."
        )

    @property
    def chance_column(self) -> str:
        return self.column

    def known_actions(self, rows: Rows, logger: LoggerActions) -> Actions | None:
        column = self.logged_chance(rows)
        whole = len(rows.labels) == 2 and not np.isnan(column).any()
        return completed(column, rows.action.values) if whole else None

    def logged_chance(self, rows: Rows) -> FloatArray:
        return self.chance(rows, of_logger=False)

    def chance(self, rows: Rows, *, of_logger: bool) -> FloatArray:
        """The column, once it is shown to hold chances, with NaN where it or the action is blank.

        A target's chance may be 0; a logger's may not.
        """
        chance = rows.frame[self.column].where(rows.frame[rows.action.name].notna()).to_numpy()
        error = BehaviorError if of_logger else PolicyError
        lowest, highest = np.fmin.reduce(chance, initial=np.inf), np.fmax.reduce(chance, initial=0)
        if lowest < 0 or (of_logger and lowest == 0):
            raise error(
                f"column {self.column!r} holds {lowest:g}, but an action that was taken had a "
                "chance above 0, so that row has no weight. Check for rounding, for a placeholder, "
                "and that the column is not a logarithm."
            )
        if rows.labels and highest > _HIGHEST_CHANCE:
            raise error(
                f"column {self.column!r} holds {highest:g}, but a probability is at most 1, so "
                "every weight would be wrong. If it is in percent, divide by 100; if it holds "
                "weights, give 1 over them."
            )
        return chance


def completed(chance: FloatArray, taken: IntArray) -> Categorical:
    """The chances of two actions, from that of the one taken."""
    first = taken == 0
    other = (1 - chance).clip(0)
    return Categorical(np.array([np.where(first, chance, other), np.where(first, other, chance)]))
