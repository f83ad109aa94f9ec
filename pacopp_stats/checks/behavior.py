"""Checking an account of the actions against the log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pacopp_stats.behavior.estimation.inputs import Covariates, take_covariates
from pacopp_stats.behavior.loggers import SEVERAL, Logger, probes, wanted_events
from pacopp_stats.behavior.selection.probe import Probe
from pacopp_stats.behavior.specs import stated_policies
from pacopp_stats.behavior.strata import TILT_TOLERANCE, tilt_bias
from pacopp_stats.checks.gaps import ColumnGaps, Gaps, PolicyGaps, PopulationGaps
from pacopp_stats.checks.leakage import blame_target
from pacopp_stats.checks.misfit import Misfit, find_misfit
from pacopp_stats.checks.positivity import check_violation, locate_violation, never_taken
from pacopp_stats.common.arrays import FloatArray, Selection, members
from pacopp_stats.common.findings import Caution, Finding, Refusal, Verdict
from pacopp_stats.common.rounding import percent
from pacopp_stats.data.heaps import Heaps
from pacopp_stats.errors import BehaviorError, listing
from pacopp_stats.policies import Policy
from pacopp_stats.policies.distributions import Actions
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.weights.caps import Cap, cap_weights
from pacopp_stats.weights.ratios import Ratios

# A smaller group could show no gap beyond chance.
_FEWEST_CHECKED = 100


def worst_misfit(
    log: PreparedLog, contexts: Covariates, gaps: Gaps, found: Sequence[Probe], seen: Selection
) -> Misfit:
    """Check these rows as a whole and then each group's, since each has a promise of its own."""
    split, grouping = log.split, log.split.grouping
    outlines = [probe.outlines(len(log.rows)) for probe in found]

    def among(rows: Selection) -> Misfit:
        rows = split.as_promised(rows)
        return find_misfit(
            take_covariates(contexts, rows),
            gaps.take(rows),
            [each.take(rows) for each in outlines],
            epsilon=log.options.epsilon,
            sampling=split.sampling.take(rows),
            copies=None if isinstance(rows, slice) else np.bincount(rows)[rows],
        )

    worst = among(seen)
    if len(grouping) == 1:
        return worst
    positions, parts = split.positions(seen), members(split.group[seen], len(grouping))
    for label, part in zip(grouping.labels, parts, strict=True):
        if len(part) >= _FEWEST_CHECKED and (misfit := among(positions[part])).failed:
            where = grouping.phrase("where {column} is {labels}, ", label)
            worst = worst if worst.failed else replace(misfit, where=where + misfit.where)
            worst = replace(worst, most=max(worst.most, misfit.most))
    return worst


def _gaps(log: PreparedLog, plain: Ratios, usual: Actions, cap: float) -> Gaps:
    target = usual if plain.target is None else plain.target
    weighted = PolicyGaps.of(log.rows.action, target, usual, cap)
    if plain.agreement is None:
        return weighted
    (weights,) = cap_weights(plain, [Cap(weighted.cap)])
    guess = None if plain.target is None else weighted
    return ColumnGaps(plain.weight, weights.capped + weights.excess, guess, weighted.cap)


def logger_misfit(
    log: PreparedLog,
    policy: Policy,
    logger: Logger,
    plain: Ratios,
    caps: Sequence[Cap],
    sizes: FloatArray | None,
) -> Misfit:
    """The largest gap between the log and its account of the actions."""
    rows, split = log.rows, log.split
    seen = np.flatnonzero(split.calibrating) if logger.traits.flexible else split.checked
    wanted = wanted_events(logger, [policy], rows)
    found = probes(logger, rows, log.contexts, wanted, split.positions(seen), split.sampling)
    gaps = _gaps(log, plain, logger.actions(rows), max(cap.value for cap in caps))
    gaps = gaps if sizes is None else PopulationGaps(gaps, log.by_row(sizes))
    return worst_misfit(log, log.contexts, gaps, found, seen)


def check_tried(log: PreparedLog, plain: Ratios) -> Iterator[Finding]:
    """Whether the target does what the logger is sure never to have done."""
    if (lacking := never_taken(log, plain)) and locate_violation(log, plain).mass:
        yield from check_violation(log, locate_violation(log, plain))
        yield Caution(
            f"the log never tried {lacking}. Those cases count as missed, which widens the limits."
        )


def judge_misfit(
    log: PreparedLog, policy: Policy, logger: Logger, plain: Ratios, misfit: Misfit
) -> Iterator[Finding]:
    """Whether the log contradicts its account of the actions, beyond what counts as missed."""
    if misfit.failed:
        yield from check_violation(log, locate_violation(log, plain))
        if misfit.counted:
            found = f"up to {percent(misfit.counted)} of the weight is misplaced"
            remedy = f"That much counts as missed, which widens the limits: {misfit.where}."
            yield Verdict("Behaviour", misfit.gap, found, "note", remedy)
            return
        yield Refusal(BehaviorError, _contradiction(log, policy, logger, misfit))
    words = "only a slight misfit" if misfit.gap else "no clear misfit"
    yield Verdict("Behaviour", misfit.gap, f"{words} in the regions checked")


def _contradiction(log: PreparedLog, policy: Policy, logger: Logger, misfit: Misfit) -> str:
    action, cost = log.rows.action.name, "Limits built on it could break the promise."
    if logger.traits.searched and not stated_policies(log.options.behavior):
        return (
            f"no model that was tried explains how {action!r} was chosen: {misfit.where}. {cost} "
            "Give the true policy or Logged(column) as behavior, name terms that capture it, or "
            "choose a target nearer to the log."
        )
    dropped = ""
    if lacking := log.rows.columns.missing:
        dropped = f" Dropping the rows that lack {listing(lacking, most=4)} may be the cause."
    if logger.stated and not log.rows.labels and Heaps.find(log.rows.action.values, action):
        dropped += f" {action} looks rounded, which a model allows for and a stated law does not."
    return (
        f"the log contradicts the given account of how {action} was chosen: {misfit.where}. {cost} "
        f"{blame_target(log, policy)}{log.logger.remedy}, or leave behavior out to have a model "
        f"chosen.{dropped}{SEVERAL * (logger.stated is not None)}"
    )


def check_tilt(log: PreparedLog, policy: Policy) -> Iterator[Finding]:
    """Whether it tilts chances that each rest on too few rows."""
    if not log.logger.basis:
        return
    size = len(log.rows) * log.stands_for
    bias = tilt_bias([policy], log.logger, log.rows, log.logger.parameters) / log.stands_for
    if bias > TILT_TOLERANCE * log.options.epsilon:
        yield Refusal(
            BehaviorError,
            f"Tilt starts from chances that rest on about {size / log.logger.parameters:.0f} "
            f"rows each, and tilting such noisy ones would give {percent(min(bias, 1))} or so of "
            "cases another action than the policy that you mean. State the true chances as "
            "behavior, or use fewer strata or terms.",
        )
