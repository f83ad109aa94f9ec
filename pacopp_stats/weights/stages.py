"""Weights of several steps in a row, which are capped as they go.

With the cap c and factors f, the weight is W = min(W·f, c) at each step, and the step's excess m is
what that takes from its mean. The sum telescopes: the last W and all the m have the mean that the
population's factor has. Each later m is at most c, which the bound on the terms allows for.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pacopp_stats.common.arrays import FloatArray, IntArray
from pacopp_stats.weights.ratios import USELESS_BOUND, Ratios

_LARGEST = 1e100  # Small enough to square and sum.


def followed_by(before: Ratios, step: Ratios, rows: IntArray) -> Ratios:
    """The product so far, times a step's ratios for these rows. For the others it is 1."""
    place, active = np.zeros(len(before), dtype=int), np.zeros(len(before), dtype=bool)
    place[rows], active[rows] = np.arange(len(rows)), True
    step = step.take(place)
    step, trusted = replace(step, weight=np.where(active, step.weight, 1)), None
    if before.trusted is not None and step.trusted is not None:
        trusted = before.trusted * np.where(active, step.trusted, 1)
    both = before, step
    # A fitted model is held to its range, unless a stated policy could go beyond that.
    ranged = all(each.estimated or (each.ceiling and not each.opaque) for each in both)
    ceiling = (before.ceiling or math.inf) * (step.ceiling or math.inf)
    return replace(
        before,
        weight=np.minimum(before.weight * step.weight, _LARGEST),
        trusted=None if trusted is None else np.minimum(trusted, _LARGEST),
        ceiling=ceiling if ceiling < USELESS_BOUND else None,
        estimated=ranged and (before.estimated or step.estimated),
        recorded=before.recorded or step.recorded,
        misplaced=before.misplaced + step.misplaced,
        lead=before.weight if before.lead is None else before.lead,
        later=(*before.later, (step, active)),
    )


class Capped(NamedTuple):
    """The weight under one cap, the later steps' excess, and all steps' corrections."""

    weight: FloatArray
    excess: FloatArray | float
    correction: FloatArray | float


def in_turn(ratios: Ratios, cap: float, *, complete: bool = False) -> Capped:
    """If the cap is `complete`, each step is held to its own ceiling, and nothing is cut off."""
    if ratios.lead is None:
        return Capped(np.minimum(ratios.weight, cap), 0.0, ratios.correction(cap))
    ceilings = [step.ceiling or 1.0 for step, _ in ratios.later]
    own = cap / math.prod(ceilings) if complete else cap
    weight, excess = np.minimum(ratios.lead, own), np.zeros(len(ratios))
    correction = replace(ratios, weight=ratios.lead).correction(own) + excess
    for (step, active), ceiling in zip(ratios.later, ceilings, strict=True):
        reached, room = weight * active, ceiling if complete else cap / weight.clip(1e-100)
        if not complete:
            excess += reached * step.excess_above(np.atleast_2d(room))[0]
        correction += reached * step.correction(room)
        weight = weight * np.minimum(step.weight, room)
    return Capped(weight, excess, correction)


def whole_excess(ratios: Ratios, caps: Sequence[float]) -> FloatArray:
    """Of all the steps, as caps by rows."""
    excess = ratios.excess(caps)
    for line, cap in zip(excess, caps, strict=True) if ratios.later else ():
        line += in_turn(ratios, cap).excess
    return excess
