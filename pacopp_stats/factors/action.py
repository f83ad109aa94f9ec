"""The first factor of the weight: the target against the logger."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pacopp_stats.behavior.loggers import Known, LinearPredictor, Logger
from pacopp_stats.checks.behavior import check_tried, judge_misfit, logger_misfit
from pacopp_stats.checks.misfit import Misfit
from pacopp_stats.checks.positivity import check_violation, locate_violation
from pacopp_stats.checks.weights import (
    believed,
    check_high_mean,
    check_low_mean,
    judge_balance,
    judge_overlap,
)
from pacopp_stats.common.arrays import BoolArray, FloatArray, jitter
from pacopp_stats.common.findings import Finding
from pacopp_stats.common.rounding import number
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import listing
from pacopp_stats.factors.allowance import allowance_words, allowed_for
from pacopp_stats.factors.chain import Account, Factor, Weighting
from pacopp_stats.policies import Learnt, Policy, StatusQuo
from pacopp_stats.policies.catalogues import Labels
from pacopp_stats.policies.distributions import Actions, Doses, Normal
from pacopp_stats.policies.mixtures import Point
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.weights.ratios import Ratios, density_ratio, policy_ceiling

if TYPE_CHECKING:
    from pacopp_stats.pipeline.records import Fit


class AsLogged(Factor):
    """The action under the status quo, which is 1 in every row."""

    def account(self, fit: Fit) -> Account:
        what = f"for {fit.log.rows.action.name} " * bool(fit.log.steps)
        sentence = (
            f"The target {what}is the policy that produced the log, so no model of it was needed."
        )
        return Account(sentence=sentence, verdicts=fit.weighting.verdicts)


@dataclass(frozen=True, eq=False)
class ActionFactor(Factor):
    """The target's chance of the action taken, over the logger's. It comes first in a chain."""

    policy: Policy
    logger: Logger
    rough: bool = field(default=False, kw_only=True)  # see `Domain`
    misfit: Misfit | None = field(default=None, kw_only=True)  # see `with_gap_counted`

    @property
    def approximate(self) -> bool:
        return self.rough or self.logger.approximate

    def apply(self, before: Ratios, rows: Rows) -> Ratios:
        policy, logger = self.policy, self.logger
        usual, offer = logger.actions(rows), logger.offer(rows)
        target, column = policy.known_actions(rows, lambda: usual), policy.logged_chance(rows)
        weight = chance_ratio(rows, (target, column), (usual, offer and offer.chance))
        ceiling = policy.weight_bound(logger.stated) or policy_ceiling(target, usual)
        # With no excess to go by, a fitted model's weights must be believed for any limits at all.
        trusted = weight if logger.trusted or target is None else None
        if offer is not None and offer.most is not offer.chance:
            trusted = weight * np.fmin(offer.chance / offer.most, 1)
        if trusted is not None and logger.stated is not None and rows.columns.missing:
            # Dropping more of one action overstates the others' weights, by at most that share.
            kept = len(rows) / rows.columns.given(rows.source)
            trusted = trusted * max(kept, 1 / max(weight.mean(), 1))
        beyond = None
        if policy.relative and not (rows.labels or logger.trusted or isinstance(usual, Normal)):
            beyond = _moved_beyond(policy, cast(Doses, usual), rows)
        ratios = Ratios(weight, trusted, target, usual, ceiling, beyond, offer and offer.agreement)
        recorded = offer is not None or column is not None
        ratios = replace(ratios, estimated=bool(logger.basis) and not recorded, recorded=recorded)
        ratios = replace(ratios, misplaced=self.misfit.counted) if self.misfit else ratios
        return allowed_for(ratios, self.approximate)

    def check(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        plain, caps, checked = weighting.plain, weighting.caps, log.split.checked
        weight = log.split.sampling.take(checked).means(believed(plain.weight[checked], caps))
        yield from check_high_mean(log, self.policy, weight)
        if self._assumes_overlap(log, plain):
            yield from check_low_mean(log, weighting.per_case(log.rows), everywhere=True)
        yield from check_tried(log, plain)
        sizes = weighting.ratios.population
        misfit = self.misfit or logger_misfit(log, self.policy, self.logger, plain, caps, sizes)
        yield from judge_misfit(log, self.policy, self.logger, plain, misfit)

    def explain(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        return check_violation(log, locate_violation(log, weighting.plain))

    def predictors(self, rows: Rows) -> Iterator[LinearPredictor[Factor]]:
        def nudge(predictor: LinearPredictor[Actions]) -> tuple[FloatArray, FloatArray, Factor]:
            residual, score, moved = predictor.nudge()
            return residual, score, replace(self, logger=_Nudged(StatusQuo(), moved))

        for each in self.logger.predictors(rows):
            yield LinearPredictor(each.width, each.columns, partial(nudge, each), each.counted)

    def account(self, fit: Fit) -> Account:
        log, weighting, action = fit.log, fit.weighting, fit.log.rows.action.name
        assumptions, caveat = [self._assumption(log)], ""
        if (heaps := log.rows.heaps) is not None:
            reach = number(heaps.reach)
            assumptions.append(f"values of {action} within about {reach} of each other act alike")
        if self._assumes_overlap(log, weighting.plain):
            assumptions.append("the logger could take every action that the policy takes")
            caveat = (
                "Whatever the logger never reached adds to the share missed, and a few per cent of "
                "that cannot be detected."
            )
        if _is_open_to_fitting(weighting.asked):
            whose = "the calibration rows'" if log.split.withheld else "these"
            assumptions.append(f"the policy was fixed without {whose} rewards")
        complete = f"whether a row is complete does not depend on {action}"
        return Account(
            tuple(assumptions),
            (complete,) if fit.totals.missing else (),
            self.logger.basis,
            (caveat + allowance_words(self.approximate, action)).strip(),
            f"Each row was weighted by the ratio of the "
            f"{'probability' if log.rows.labels else 'density'} of its {action} under the target "
            f"to that under the behaviour policy ({self.logger.describe(action)}).",
            (judge_overlap(fit), *judge_balance(log, fit.totals), *weighting.verdicts),
        )

    def _assumption(self, log: PreparedLog) -> str:
        action, columns = log.rows.action.name, log.features.columns
        contexts = listing(columns, most=30, quote=False)
        covered = f"{contexts} cover{'s' * (len(columns) == 1)} all that" if columns else "nothing"
        unconfounded = f"{covered} drives both {action} and {log.reader.reward_name}"
        return self.logger.assumption(action, unconfounded)

    def _assumes_overlap(self, log: PreparedLog, plain: Ratios) -> bool:
        """Whether the promise takes on trust that the logger can do all that the target does.

        A `Logged` target may have actions that the log lacks, Algorithm 1 takes the largest weight
        in a column of propensities for a bound, and a column of 0.05 could be 1/19 as well as 1/20.
        """
        blind = log.options.method.rejects or self.logger.traits.hides_holes
        return bool(self.policy.chance_column) or (plain.opaque and blind)


@dataclass(frozen=True, eq=False)
class _Nudged(Known):
    """A logger with given chances, which the rows are not asked to remember."""

    moved: Any = None

    def actions(self, rows: Rows) -> Actions:
        return self.moved


def chance_ratio(rows: Rows, *laws: tuple[Actions | None, FloatArray | None]) -> FloatArray:
    """Of two chances of the action taken, each from its column if it has one, or from its law."""

    def chance(law: Actions | None, column: FloatArray | None) -> FloatArray:
        """For doses, the log of the density."""
        if column is not None:
            return column if rows.labels else np.log(column)
        assert law is not None
        taken = rows.action.values
        return law.chance(taken) if isinstance(law, Labels) else law.log_density(taken)

    with np.errstate(all="ignore"):
        wanted, offered = (chance(*each) for each in laws)
        if rows.labels:
            # A row at the edge of a model's hole gets no weight, since its case counts as missed.
            weight = np.where(offered > 0, wanted / offered.clip(1e-100), 0)
        else:
            possible = np.minimum(wanted, offered) > -np.inf
            weight = np.where(possible, density_ratio(wanted, offered), 0)
    if any(column is not None for _, column in laws):
        # A row without a propensity has no usable reward, and counts at the mean weight.
        weight[np.isnan(wanted) | np.isnan(offered)] = 1
    return weight


def _moved_beyond(policy: Policy, usual: Doses, rows: Rows) -> BoolArray:
    """Whether the policy moves each row's own dose to where the logger has no density."""
    moved = cast(Doses, policy.actions(rows, lambda: Point(rows.action.values)))
    return np.isneginf(usual.log_density(moved.quantile(jitter(len(rows)))))


def _is_open_to_fitting(policy: Policy) -> bool:
    """Whether it holds a function, a model or a column that only the user knows the source of."""
    if isinstance(policy, Learnt):
        return False
    reads = any(not isinstance(value, Real) for value in policy.values()) or policy.chance_column
    if reads or (policy.runs_code and not policy.parts()):
        return True
    return any(map(_is_open_to_fitting, policy.parts()))


@dataclass(frozen=True, eq=False)
class Confounded(ActionFactor):
    """The marginal sensitivity model: the true odds are within a factor `gamma` of those used.

    Notes
    -----
    If the action taken had the chance p, its true weight is at most 1 + (Γ − 1)(1 − p) times the
    one used. Each miss is counted at that, and no weight earns credit above the cap.
    """

    gamma: float = 1.0
    # For the treated, the whole weight is odds, and so all of it is in doubt.
    wholly: bool = False

    def apply(self, before: Ratios, rows: Rows) -> Ratios:
        def undoubted() -> tuple[Ratios, FloatArray]:
            untaken = (1 - self.logger.chance_taken(rows)).clip(0)
            return ActionFactor.apply(self, before, rows), np.maximum(untaken, self.wholly)

        ratios, untaken = rows.once(self.policy, undoubted, "for every gamma")
        return ratios.marked_up((self.gamma - 1) * untaken, self.gamma - 1)

    def _assumption(self, log: PreparedLog) -> str:
        return (
            f"the true odds of each value of {log.rows.action.name} are within a factor of "
            f"{self.gamma:g} of those used, whatever hidden causes there are"
        )
