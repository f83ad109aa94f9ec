"""Checking the models of the actions, and of the missing rewards, against the log."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pacopp_stats.actions import Actions, Categorical
from pacopp_stats.arrays import Selection, jitter
from pacopp_stats.behavior import Modelled, Recording
from pacopp_stats.contexts import Context
from pacopp_stats.errors import BehaviorError, OverlapError, warn
from pacopp_stats.model import Study
from pacopp_stats.models import Misfit, find_hole, find_misfit
from pacopp_stats.models.inputs import take_contexts
from pacopp_stats.policies import Policy, StatusQuo
from pacopp_stats.rounding import percent
from pacopp_stats.stages.holes import lacking_strata, locate_hole, refuse_hole
from pacopp_stats.units import members
from pacopp_stats.weights import Cap, Ratios

_FEWEST_CHECKED = 100


class _Logging(NamedTuple):
    """A choice that was logged, the chances that it is said to have had, and the target's."""

    contexts: tuple[Context, ...]
    action: Context
    target: Actions
    logger: Actions


def _worst_misfit(study: Study, logging: _Logging, seen: Selection, cap: float) -> Misfit:
    """Check these rows as a whole and then each group's, since each has a promise of its own."""
    split, by = study.split, study.options.by

    def among(rows: Selection) -> Misfit:
        rows = split.as_promised(rows)
        action = logging.action.take(rows)
        return find_misfit(
            take_contexts(logging.contexts, rows),
            action.values,
            logging.target.take(rows),
            logging.logger.take(rows),
            cap,
            epsilon=study.options.epsilon,
            training=~split.calibrating[rows],
            unit=split.units(rows),
            action=action,
        )

    worst = among(seen)
    if by is None or worst.failed:
        return worst
    positions = np.arange(len(study.rows))[seen]
    for label, part in zip(
        split.groups, members(split.group[seen], len(split.groups)), strict=True
    ):
        if len(part) >= _FEWEST_CHECKED and (found := among(positions[part])).failed:
            return replace(found, where=f"where {by} is {label!r}, {found.where}")
    return worst


def check_logger(study: Study, policy: Policy, plain: Ratios, caps: Sequence[Cap]) -> Misfit | None:
    """Refuse a misfit in a model of our own choosing, and warn of one in the user's."""
    logger, rows, split = study.logger, study.rows, study.split
    if logger is None or plain.logger is None or isinstance(policy, StatusQuo):
        return None
    if lacking := lacking_strata(study, plain):
        refuse_hole(study, locate_hole(study, plain))
        warn(
            f"the log never tried {lacking}. Those cases count as missed, which widens the limits."
        )
    held_out = isinstance(logger, Modelled) and logger.flexible
    usual = logger.actions(rows)
    target = usual if plain.target is None else plain.target
    logging = _Logging(study.features.contexts(rows), rows.action, target, usual)
    seen = np.flatnonzero(split.calibrating) if held_out else slice(None)
    misfit = _worst_misfit(study, logging, seen, max(cap.value for cap in caps))
    if misfit.failed:
        refuse_hole(study, locate_hole(study, plain))
        if isinstance(logger, Modelled) and logger.searched:
            raise BehaviorError(
                f"no model that was tried explains how {rows.action.name!r} was chosen: "
                f"{misfit.where}. Limits built on it could break the promise. Give the true policy "
                "or Logged(column) as behavior, name terms that capture it, or choose a target "
                "nearer to the log."
            )
        warn(misfit_message(rows.action.name, misfit))
    return misfit


def misfit_message(action: str, misfit: Misfit) -> str:
    return (
        f"the log contradicts the given account of how {action} was chosen: {misfit.where}. The "
        "promise may not hold. Correct behavior, or leave it out to have a model chosen."
    )


def _as_logging(study: Study, recording: Recording) -> _Logging:
    """Recording a reward, seen as an action that the target always takes."""
    rows, chance = study.rows, recording.chance(study.rows)
    recorded = (~np.isnan(rows.reward)).astype(int)
    return _Logging(
        (*study.features.contexts(rows), rows.action),
        Context(study.reader.reward_name, recorded, ("missing", "recorded")),
        Categorical.constant(np.array([0.0, 1.0])),
        Categorical(np.array([1 - chance, chance])),
    )


def check_recording(study: Study, plain: Ratios) -> None:
    """The check of a logger, for the model of which rewards were recorded."""
    weight = plain.weight
    if study.recording is None or not weight.any():
        return
    # Gaps count as shares of the target's cases, which may be few of the log's.
    like_target = np.flatnonzero(
        jitter(len(weight)) * np.quantile(weight[weight > 0], 0.9) < weight
    )
    name, logging = study.reader.reward_name, _as_logging(study, study.recording)
    misfit = _worst_misfit(study, logging, like_target, np.sqrt(len(weight)))
    if misfit.failed:
        raise BehaviorError(
            f"no model that was tried explains where {name} is missing: {misfit.where}. "
            "Reweighting could break the promise. Use missing='miss', which assumes nothing, or "
            "missing='drop'."
        )


def refuse_unrecorded(study: Study) -> None:
    """Reweighting cannot make up for a region in which no reward was recorded."""
    if study.recording is None:
        return
    contexts, recorded, always, logger = _as_logging(study, study.recording)
    training = ~study.split.calibrating
    hole = find_hole(
        contexts, recorded.values, always, logger, training=training, fitted=True, action=recorded
    )
    if hole.mass >= study.options.epsilon:
        raise OverlapError(
            f"the log never has {hole.where}. That is {percent(hole.mass)} of the rows, and the "
            f"limits may miss only {percent(study.options.epsilon)}. Leave those cases out, or use "
            "missing='drop' for a promise about the others."
        )
