"""Finding an empty corner of the contexts, as a rule of eligibility leaves.

The search for steps adds one condition at a time. A hole that takes three conditions shows little
in any one of them, least of all once linear terms have absorbed that. So this tries every pair of
one-sided conditions at once, extends the best by a third, and then moves their cuts.
"""

from dataclasses import dataclass, replace
from math import inf, log

import numpy as np

from pacopp_stats.behavior.estimation.inputs import Covariates, take_covariates
from pacopp_stats.behavior.selection.network import Encoding, balanced
from pacopp_stats.behavior.selection.planes import emptiness, gains_of_holes
from pacopp_stats.behavior.selection.rules import Box, Condition, binned
from pacopp_stats.behavior.selection.terms import Step
from pacopp_stats.common.arrays import Array, BoolArray, FloatArray

# These bound the time: bins of a context, rows, conditions, pairs extended and boxes refined.
_BINS, _MOST_ROWS, _MOST_CONDITIONS, _PAIRS, _REFINED = 6, 5_000, 300, 60, 5
# The gain in log likelihood that is clear, beyond three times the log of the contexts' number. In
# simulations, a right model passed this in about one log of 1,000.
_CLEAR_GAIN = 13.0


@dataclass(frozen=True)
class Corner(Step):
    """A step that was picked for being empty."""


def find_corner(contexts: Covariates, happened: BoolArray, chance: FloatArray) -> Corner | None:
    """The emptiest box of three conditions, if it is emptier than a right model would leave any."""
    rows, logit = balanced(happened, chance, _MOST_ROWS)
    contexts, happened = take_covariates(contexts, rows), happened[rows]
    if not 1 < len(contexts) <= len(sides := _sides(contexts)) <= _MOST_CONDITIONS:
        return None
    middle, hopes = emptiness(happened, logit)
    holds = np.array([side.holds(contexts) for side in sides], dtype=np.float32)
    lack = (middle - happened).astype(np.float32)

    def strongest(given: Array, count: int) -> tuple[Array, ...]:
        """Which of these regions, under which further condition, lack most for their size."""
        z = (given * lack) @ holds.T / np.sqrt(given @ holds.T + 10)
        return np.unravel_index(np.argpartition(-z, min(count, z.size - 1), None)[:count], z.shape)

    first, second = strongest(holds, 2 * _PAIRS)
    first, second = first[first <= second], second[first <= second]
    pair, third = strongest(holds[first] * holds[second], _REFINED)
    starts = zip(first[pair], second[pair], third, strict=True)
    boxes = [_refined([sides[place] for place in each], contexts, hopes) for each in starts]
    box = max(boxes, key=lambda each: hopes @ each.holds(contexts))
    z = Encoding.of(contexts)(contexts)
    (gain,) = gains_of_holes(z, happened, logit, box.holds(contexts)[None])
    return Corner(box.ordered()) if gain > _CLEAR_GAIN + 3 * log(len(contexts)) else None


def _sides(contexts: Covariates) -> list[Condition]:
    """Either side of each cut of a number, and each level of a label."""
    sides = []
    for bins in binned(contexts, _BINS):
        for cut in range(1, bins.size) if bins.edges is not None else ():
            sides += [bins.run(0, cut), bins.run(cut, bins.size)]
        if bins.edges is None:
            sides += [bins.run(level, level + 1) for level in range(bins.size)]
    return sides


def _refined(sides: list[Condition], contexts: Covariates, gains: FloatArray) -> Box:
    """Move each cut in turn to where it takes in most gain, and drop any that is not needed."""
    for place in [0, 1, 2] * 2:
        side, others = sides[place], Box((*sides[:place], *sides[place + 1 :]))
        if side.levels is not None or not (inside := others.holds(contexts)).any():
            continue
        sign = 1 if side.low == -inf else -1
        values, codes = np.unique(sign * contexts[side.index].values[inside], return_inverse=True)
        last = np.bincount(codes, gains[inside]).cumsum().argmax()
        cut = float(sign * np.append(values, inf)[last : last + 2].mean())
        sides[place] = replace(side, high=cut) if sign > 0 else replace(side, low=cut)
    needed = [side for side in dict.fromkeys(sides) if side != Condition(side.index)]
    return Box(tuple(needed or sides[:1]))
