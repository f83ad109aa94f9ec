"""Censored times as they are read: their checks, and the horizon at which they are cut."""

import math

import numpy as np
import pandas as pd
from scipy import special

from pacopp_stats.behavior.estimation.hazards import Baseline
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, members
from pacopp_stats.data.rows import find_levels
from pacopp_stats.errors import DataError, counted, listing
from pacopp_stats.formula.literals import spelt_numbers
from pacopp_stats.formula.survival import Survival
from pacopp_stats.formula.terms import evaluate_reward

# A chosen horizon is one to which this share of cases would be followed, and so many rows were.
_FOLLOWED, _FEWEST_AT_RISK = 0.25, 5
_FEWEST_ROWS = 30  # An action with fewer would set it by luck.
_FEW_BLANKS, _BLANK_LEVEL = 0.02, 1e-4


def read_follow_up(survival: Survival, clean: pd.DataFrame) -> tuple[FloatArray, FloatArray]:
    """Each row's time, and 1 or 0 for whether its event was seen. Either may be NaN."""
    time_name, event_name = survival.names
    if (column := clean.get(event_name.strip("`"))) is not None and column.dtype == "category":
        codes = pd.Series(spelt_numbers(column))
    else:
        codes = pd.Series(evaluate_reward(survival.event, clean))
    odd = list(find_levels(codes[codes.notna() & ~codes.isin([0, 1])].astype(object)))
    if odd:
        raise DataError(
            f"the event {event_name} takes the value {listing(odd)}, so it does not say "
            "which times are censored. It must be 1 or true where the event was seen, and 0 or "
            f"false elsewhere. Write Surv({time_name}, {event_name} == code), with the code that "
            "means that the event happened."
        )
    if (negative := (time := evaluate_reward(survival.time, clean)) < 0).any():
        raise DataError(
            f"the time {time_name} is negative in {counted(int(negative.sum()), 'row')}, as at "
            f"{time[negative][0]:g}, but it must count from the action. Correct it, or set it to "
            "missing if it is a placeholder."
        )
    return time, codes.to_numpy(float, na_value=np.nan)


def refuse_telling_blanks(survival: Survival, time: FloatArray, event: FloatArray) -> None:
    """A blank often means "no event yet". To take those rows for missing loses the survivors."""
    (time_name, event_name), untimed = survival.names, np.isnan(time)
    blank = untimed | np.isnan(event)
    share, alive = np.mean(event[~blank] == 0) if not blank.all() else 0, event[untimed] == 0
    # The chance of so many censored rows among those without a time, were they like the rest.
    luck = special.bdtrc(alive.sum() - 1, np.count_nonzero(event[untimed] >= 0), share)
    if blank.mean() > _FEW_BLANKS and not blank.all() and (not share or luck < _BLANK_LEVEL):
        raise DataError(
            f"{time_name} or {event_name} is blank in {counted(int(blank.sum()), 'row')}, which "
            "seem to be those without an event, so leaving them out would make the times far too "
            "short. Give each of them the time to which it was followed, and an event of 0, in "
            "columns without blanks."
        )


def default_horizon(time: FloatArray, censored: BoolArray, action: IntArray) -> float:
    """The latest time, to two digits, to which these rows were well followed under every action."""
    known = np.flatnonzero(time >= 0)
    arms = [known[own] for own in members(action[known], int(action.max(initial=0)) + 1)]
    ends = []
    for rows in [each for each in arms if len(each) >= _FEWEST_ROWS] or [known] * bool(len(known)):
        baseline = Baseline.fit(time[rows], censored[rows], np.ones(len(rows)))
        ends.append(float(baseline.passing(np.array(-math.log(_FOLLOWED)))))
        ends.append(np.sort(time[rows])[-min(_FEWEST_AT_RISK, 1 + len(rows) // 10)])
    if not (horizon := min(ends, default=0)):
        raise DataError(
            "too few training rows were followed for any time at all, so no horizon can be chosen. "
            "Check the time and the event, or give one as Surv(time, event, horizon=...)."
        )
    return rounded_down(horizon)


def rounded_down(time: float) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(time or 1)) - 1)
    return float(f"{math.floor(time / unit + 1e-9) * unit:.2g}")
