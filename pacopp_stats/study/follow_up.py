"""Censored times as they are read: their checks, and the horizon at which they are cut."""

import math

import numpy as np
import pandas as pd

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


def read_follow_up(survival: Survival, clean: pd.DataFrame) -> tuple[FloatArray, BoolArray]:
    """Each row's time, which is NaN if it or the event is missing, and whether it is censored."""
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
            f"false elsewhere. Name the event's code, as in Surv({time_name}, {event_name} == "
            f"{odd[0]!r})."
        )
    if (negative := (time := evaluate_reward(survival.time, clean)) < 0).any():
        raise DataError(
            f"the time {time_name} is negative in {counted(int(negative.sum()), 'row')}, as at "
            f"{time[negative][0]:g}, but it must count from the action. Correct it, or set it to "
            "missing if it is a placeholder."
        )
    return np.where(codes.isna(), np.nan, time), codes.isin([0]).to_numpy()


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
    unit = 10.0 ** (math.floor(math.log10(horizon)) - 1)
    return float(f"{math.floor(horizon / unit + 1e-9) * unit:.2g}")
