"""Refusing weights that cannot be right, and a target that the log cannot speak for."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from pacopp_stats.actions import Actions, Categorical
from pacopp_stats.arrays import FloatArray, IntArray, Selection
from pacopp_stats.behavior import Known, Modelled, Stratified
from pacopp_stats.calibration import p_value
from pacopp_stats.errors import BehaviorError, OverlapError, listing, suggestion, warn
from pacopp_stats.model import Study
from pacopp_stats.models import Hole, find_hole, regions
from pacopp_stats.reporting.numbers import number, percent
from pacopp_stats.units import unit_means
from pacopp_stats.weights import Cap, Ratios

_LEVEL = 0.0005
# As a share of epsilon. Chances saved to a few decimals move the mean, and a large log can tell.
_SLACK = 0.1


def check_untried(study: Study, plain: Ratios) -> None:
    """A little of the target may go to actions never logged, and is counted as missed."""
    if not plain.untried:
        return
    action, labels = study.rows.action, study.rows.labels
    mass = 1 - cast(Categorical, plain.target).chances.sum(axis=0).mean()
    spellings = {str(label).strip().casefold() for label in labels}
    misspelt = any(str(label).strip().casefold() in spellings for label in plain.untried)
    message = (
        f"the policy chooses {listing(plain.untried)}, which never occurs in column "
        f"{action.name!r}, so the log says nothing about the rewards of {percent(mass)} of cases. "
        f"The logged actions are {listing(labels)}."
    )
    if isinstance(first := plain.untried[0], str):
        message += suggestion(first, labels)
        if first in study.rows.source.columns or set(first) & set("<=>"):
            message += " To choose by a column or a condition, use Rule or Where."
    elif any(isinstance(label, float) for label in labels):
        message += " For a dose, use a narrow Gaussian or bin the column."
    if misspelt or mass >= study.options.epsilon or (plain.opaque and plain.trusted is None):
        raise OverlapError(message)
    warn(f"{message} Those cases count as missed, which widens the limits.")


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


def locate_hole(study: Study, plain: Ratios) -> Hole:
    """What the target does that the logger never did."""
    rows = study.rows
    if study.logger is None or plain.opaque or plain.ceiling is not None:
        return Hole(0.0, "")
    hole = find_hole(
        study.features.contexts(rows),
        rows.action.values,
        cast(Actions, plain.target),
        study.logger.actions(rows),
        training=~study.split.calibrating,
        fitted=isinstance(study.logger, Modelled),
        action=rows.action,
    )
    return Hole(hole.mass, lacking) if (lacking := lacking_strata(study, plain)) else hole


def refuse_hole(study: Study, hole: Hole) -> None:
    if hole.mass >= study.options.epsilon:
        raise OverlapError(hole_message(study, hole))


def hole_message(study: Study, hole: Hole) -> str:
    remedy = "Keep to the logged actions there, with Where(condition, StatusQuo(), ...)"
    if not study.rows.labels:
        remedy = "Keep the doses nearer to the logged ones"
    return (
        f"the log never tried {hole.where}. That is {percent(hole.mass)} of what the policy does, "
        f"and the limits may miss only {percent(study.options.epsilon)}. {remedy}, or leave those "
        "cases out."
    )


def lacking_strata(study: Study, plain: Ratios) -> str:
    logger = study.logger
    if not isinstance(logger, Stratified) or plain.ceiling is not None or plain.opaque:
        return ""
    wanted = cast(Categorical, plain.target).chances > 0
    lacking = wanted & (logger.actions(study.rows).chances == 0)  # type: ignore[union-attr]
    if not lacking.any():
        return ""
    labels = [study.rows.labels[code] for code in np.flatnonzero(lacking.any(axis=1))]
    strata = logger.strata[np.unique(logger.codes(study.rows)[lacking.any(axis=0)])].tolist()
    return f"{listing(labels)} where {', '.join(logger.columns)} is {listing(strata)}"
