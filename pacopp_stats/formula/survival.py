"""``Surv(time, event, horizon=)``, the left side of a formula for a right-censored time."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from pacopp_stats.errors import FormulaError
from pacopp_stats.formula.expressions import BUILT_IN
from pacopp_stats.formula.syntax import split
from pacopp_stats.formula.terms import Terms

_PARAMETERS = ("time", "event", "horizon")


@dataclass(frozen=True, eq=False)
class Survival:
    """The time, whether its event was seen, and the horizon if one was given."""

    time: Terms
    event: Terms
    horizon: float | None
    names: tuple[str, str]  # of the time and the event, as they were written


def parse_survival(
    text: str, scope: Mapping[str, Any], read: Callable[[str], Terms]
) -> Survival | None:
    """Nothing if this left side is no call of Surv. `read` takes the text of one argument."""
    if not (call := re.fullmatch(r"(?s)(?:survival::)?Surv\s*\((.*)\)", text)):
        return None
    given: dict[str, str] = {}
    arguments = [each for each in split(call[1], ",") if each]
    for place, argument in enumerate(arguments):
        if named := re.fullmatch(r"(?s)(\w+)\s*=(?!=)\s*(.+)", argument):
            given[named[1]] = named[2]
        elif place < 2:
            given[_PARAMETERS[place]] = argument
    if len(given) < len(arguments) or not {"time", "event"} <= set(given) <= set(_PARAMETERS):
        raise FormulaError(
            f"{text} is not a right-censored time, which is the only kind that is handled. Write "
            "Surv(time, event) or Surv(time, event, horizon=5), where event is 1 or true if the "
            "event was seen."
        )
    names = given["time"], given["event"]
    time, event = map(read, names)
    # As a context, a column may be true or false in any spelling.
    event = replace(event, roles=dict.fromkeys(event.columns, "context"))
    return Survival(time, event, _horizon(given.get("horizon"), scope), names)


def _horizon(code: str | None, scope: Mapping[str, Any]) -> float | None:
    if code is None:
        return None
    try:
        value = eval(code, {**BUILT_IN, **scope})
    except Exception:  # Whatever went wrong, the remedy is the same.
        value = code
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise FormulaError(
            f"horizon={code} is not a time to cut at. Give one positive number, in the units of "
            "the time, or leave it out to have one chosen."
        )
    return float(value)
