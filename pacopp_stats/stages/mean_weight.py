"""Refusing weights whose mean shows that they cannot be right."""

from collections.abc import Sequence

import numpy as np

from pacopp_stats.arrays import FloatArray, IntArray, Selection
from pacopp_stats.behavior import Known
from pacopp_stats.calibration import p_value
from pacopp_stats.errors import BehaviorError, OverlapError
from pacopp_stats.model import Study
from pacopp_stats.models import regions
from pacopp_stats.rounding import number
from pacopp_stats.units import unit_means
from pacopp_stats.weights import Cap, Ratios

_LEVEL = 0.0005
# As a share of epsilon. Chances saved to a few decimals move the mean, and a large log can tell.
_SLACK = 0.1


def check_mean_weight(study: Study, ratios: Ratios, caps: Sequence[Cap]) -> None:
    """True weights have a mean of 1, less whatever the logger never reached."""
    epsilon = study.options.epsilon
    # Otherwise the excess accounts for what was never reached.
    if not ratios.opaque:
        return
    largest = max(float(ratios.weight.max()), 2)
    assumes_overlap = any(cap.complete for cap in caps)
    needed = 1 - epsilon * (_SLACK if assumes_overlap else 1)
    places: list[tuple[str, Selection]] = []
    if assumes_overlap:
        everywhere = regions(study.features.contexts(study.rows))
        places = [
            (f"where {words}", np.flatnonzero(inside))
            for words, inside in everywhere
            if inside.any()
        ]
    # The worst region comes first, since it names the cause best.
    places.sort(key=lambda place: ratios.weight[place[1]].mean())
    tests = [(*place, _LEVEL / len(places)) for place in places] + [
        ("overall", slice(None), _LEVEL)
    ]
    for words, rows, level in tests:
        weight = unit_means(ratios.weight[rows], study.split.units(rows))
        if _clearly_negative(weight - needed, largest - needed, level):
            raise OverlapError(
                f"the weights average {number(weight.mean())} {words}, not 1, so the logger seldom "
                "or never did there what the policy does, or its reward went unrecorded, or the "
                "stated chances are too large. The log cannot speak for those cases: keep the "
                "policy to actions that were tried."
            )


def refuse_high_mean(study: Study, weight: FloatArray, count: IntArray | None = None) -> None:
    most = 1 + _SLACK * study.options.epsilon
    logger = study.logger
    if not isinstance(logger, Known) or logger.estimated:
        return
    if _clearly_negative(most - weight, most, _LEVEL, count):
        raise BehaviorError(
            f"the weights average {number(np.average(weight, weights=count))}, but true ones "
            f"average at most 1, so the stated chances ({logger.policy}) are too small and "
            "the limits would be too narrow. Check that they are those of the action taken, and "
            "that no rows were filtered out by action or reward; or leave behavior out to have "
            "them estimated."
        )


def _clearly_negative(
    terms: FloatArray, bound: float, level: float, count: IntArray | None = None
) -> bool:
    # The p-value is above a quarter while the terms add up to more than 0.
    total = terms.sum() if count is None else terms @ count
    return bool(total < 0) and p_value(terms, bound, count) <= level
