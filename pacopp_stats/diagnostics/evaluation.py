"""The coverage of a fit's limits in a log that it has not seen."""

import itertools
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from pacopp_stats.behavior.loggers import UNNEEDED, Logger
from pacopp_stats.behavior.specs import stated_policies
from pacopp_stats.calibration.gaffke import ratio_lower_bound
from pacopp_stats.calibration.methods import Method
from pacopp_stats.common.arguments import checked_on_policy, column_name
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, members
from pacopp_stats.common.findings import Caution, Findings, announce
from pacopp_stats.data.columns import read_columns
from pacopp_stats.data.frames import as_frame
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import BehaviorError, DataError, PacoppError, PolicyError
from pacopp_stats.factors.action import AsLogged
from pacopp_stats.factors.censoring import fit_censoring
from pacopp_stats.factors.chain import Factor, Weighting
from pacopp_stats.factors.population import CaseWeights
from pacopp_stats.pipeline.modelling import new_logger
from pacopp_stats.pipeline.prepare import with_logger
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.pipeline.vet import vet_chain
from pacopp_stats.pipeline.weigh import weigh
from pacopp_stats.policies import Policy, StatusQuo
from pacopp_stats.policies.base import LoggerActions
from pacopp_stats.policies.distributions import Actions
from pacopp_stats.policies.regimes import Regime
from pacopp_stats.policies.values import columns_read
from pacopp_stats.prediction.domain import meets
from pacopp_stats.prediction.predictor import covers, widths
from pacopp_stats.sampling.groups import EVERYONE, find_grouping
from pacopp_stats.sampling.split import Split
from pacopp_stats.sampling.units import INDEPENDENT, Sampling, find_sampling
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.options import Options
from pacopp_stats.study.population import case_weights, weight_roles
from pacopp_stats.weights.caps import cap_weights, choose_cap
from pacopp_stats.weights.ratios import Ratios

# Each end of the 95% interval.
_ALPHA = 0.025


@dataclass(frozen=True, eq=False)
class _Outcomes:
    """The usable rows' places in the frame, their rewards, and their weights."""

    position: IntArray
    reward: FloatArray
    ratios: Ratios
    sampling: Sampling


@dataclass(frozen=True, eq=False)
class _Anchored(Policy):
    """A relative target, which goes on starting from the logger that the fit had."""

    policy: Policy
    logger: Logger

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        return self.policy.actions(rows, lambda: self.logger.actions(rows))

    def __str__(self) -> str:
        return str(self.policy)


def evaluate(fit: Fit, data: object, by: str | None, on_policy: bool) -> pd.DataFrame:
    on_policy = checked_on_policy(on_policy)
    if fit.options.time and not on_policy:
        raise PacoppError(
            "evaluate() needs independent rows, and under time= the logger may learn from earlier "
            "rewards. Use fit.monitor(), or on_policy=True if the target chose these actions."
        )
    frame, by, cluster = as_frame(data), column_name("by", by), fit.options.cluster
    if (taught := fit.log.request.taught(frame)).any():
        frame = frame[~taught]
    labels = read_columns(frame, {name: "label" for name in (by, cluster) if name is not None})
    if len(labels.position) < len(frame):
        frame = frame.take(labels.position)
    found = (_on_policy if on_policy else _off_policy)(fit, frame)
    if not len(position := found.position):
        raise DataError(
            "no row of the new data is complete, unseen and of the population, so there is nothing "
            "to evaluate. Check how it was read."
        )
    pieces, new_levels = fit.predictor.pieces(frame.take(position))
    announce(new_levels)
    covered, width = covers(pieces, found.reward), widths(pieces, len(position))
    marks = labels.frame.reindex(position)
    sampling, grouping, every = found.sampling, find_grouping(marks, by), found.ratios
    cases = np.ones(len(width)) if every.members is None else every.members * sampling.row_scale()
    records = []
    for rows in members(grouping.codes(marks), len(grouping)):
        ratios, units = every.take(rows), sampling.take(rows)
        if ratios.population is not None:
            # A cluster counts in a group for no more than its rows there do.
            ratios = ratios.among(units.presence(len(rows)))
        coverage = _coverage(covered[rows], ratios, units, fit.options.epsilon)
        counts = cases[rows] > 0
        mean = (
            np.average(width[rows][counts], weights=cases[rows][counts]) if counts.any() else np.nan
        )
        records.append((*coverage, mean))
    return pd.DataFrame(records, grouping.index, ["coverage", "conf_low", "conf_high", "width"])


def _on_policy(fit: Fit, frame: pd.DataFrame) -> _Outcomes:
    """Rows that the target itself produced need no action, and no weight for it."""
    reader, cluster, weights = fit.log.reader, fit.options.cluster, fit.options.case_weights
    names = {*fit.predictor.schema.kinds, *reader.formula.reward_roles, *filter(None, [cluster])}
    names |= set(weight_roles(weights, frame))
    condition = fit.log.request.action_condition if fit.weighting.ratios.as_taken else None
    # Under the status quo these actions say who is of the population. Otherwise nothing can.
    condition = condition if reader.formula.action in frame else None
    names |= set(columns_read(condition, frame.columns))
    columns = reader.schema.read(frame, names, outside=reader.outside(frame))
    if condition is not None:
        inside = meets(condition, Rows.undecided(frame, columns, reader.hidden))
        columns = columns.take(np.flatnonzero(inside))
    reward, censored = reader.rewards(frame, columns)
    rows, ratios = Rows.undecided(frame, columns, reader.hidden), Ratios.unweighted(len(reward))
    if weights is not None and len(rows):
        ratios = CaseWeights(weights, cluster, EVERYONE).apply(ratios, rows)
    if censored is not None and len(rows):
        rows = replace(
            rows, reward=reward, censored=censored, x=reader.design.matrix(rows.frame)[0]
        )
        ratios = _censored(_as_log(fit.log, rows), ratios)
    return _Outcomes(columns.position, reward, ratios, _units(fit.options, rows))


def _censored(fresh: PreparedLog, ratios: Ratios) -> Ratios:
    """With the weights of a censoring model for rows whose actions need not be known."""
    fresh = replace(fresh, features=replace(fresh.features, others=(), targets=(), derived=()))
    chain = (AsLogged(), cast(Factor, fit_censoring(fresh)))
    ratios = chain[1].apply(ratios, fresh.rows)
    weighting = Weighting(
        StatusQuo(), UNNEEDED, chain, ratios, ratios, (), np.inf, np.zeros(0, int)
    )
    announce(vet_chain(fresh, weighting))
    return ratios


def _units(options: Options, rows: Rows) -> Sampling:
    sampling = find_sampling(rows.frame, options.cluster)
    if options.case_weights is None or not len(rows):
        return sampling
    return sampling.weighted(case_weights(options.case_weights, rows), EVERYONE.codes(rows.frame))


def _off_policy(fit: Fit, frame: pd.DataFrame) -> _Outcomes:
    log, policy = fit.log, fit.weighting.asked
    stated = (each for given in log.request.behaviors for each in stated_policies(given))
    if any(whole.tabled for whole in (policy, *stated)):
        raise PolicyError(
            "a policy was given as a table for the old rows, so it says nothing of new ones. Put "
            "the probabilities in columns and name them, or give a function of the frame."
        )
    rows = log.reader.read(frame)
    if np.isnan(rows.reward).all():
        return _Outcomes(rows.columns.position[:0], rows.reward, Ratios.unweighted(0), INDEPENDENT)
    try:
        weighting, found = _fresh_weighting(fresh := _as_log(log, rows), policy, len(log.rows))
    except BehaviorError as error:  # Such as a column that holds no chances.
        raise BehaviorError(_in_new_data(error)) from error
    if refusal := found.refusal:
        raise refusal.error(_in_new_data(refusal.message))
    announce(map(Caution, found.cautions))
    return _Outcomes(rows.columns.position, rows.reward, weighting.ratios, fresh.split.sampling)


def _in_new_data(problem: object) -> str:
    return (
        f"in the new data, {problem} If the target itself chose these actions, pass on_policy=True."
    )


def _as_log(log: PreparedLog, rows: Rows) -> PreparedLog:
    """The new rows as one group. They are halved only for models that need a split."""
    sampling = _units(log.options, rows)
    split = Split(~sampling.alternate(len(rows)), sampling, EVERYONE, EVERYONE.codes(rows.frame))
    return replace(log, request=log.pinned, rows=rows, split=split, partitioned=False, stands_for=1)


def _fresh_weighting(
    fresh: PreparedLog, policy: Policy, old_size: int
) -> tuple[Weighting, Findings]:
    """Weights from the old logger if the new rows bear it out, or else from one fitted to them."""
    logger = fresh.logger

    def under(logger: Logger, policy: Policy) -> tuple[Weighting, Findings]:
        log = with_logger(fresh, logger)
        weighting = weigh(log, policy, Method())
        checks = itertools.chain(logger.findings(log.rows), vet_chain(log, weighting))
        return weighting, Findings.gather(checks)

    if logger.tied_to_log:
        return under(new_logger(fresh), policy)
    # The old model's own errors are not in the interval, and a larger log would show them.
    if not logger.traits.refittable or len(fresh.rows) < old_size / 2:
        weighting, found = under(logger, policy)
        if not (found.refusal and logger.traits.refittable):
            return weighting, found
    first = _Anchored(policy.bare, logger) if policy.bare.reads_logger else policy.bare
    later = policy.policies[1:] if isinstance(policy, Regime) else ()
    return under(new_logger(fresh), Regime((first, *later)) if later else first)


def _coverage(
    covered: BoolArray, ratios: Ratios, sampling: Sampling, epsilon: float
) -> tuple[float, float, float]:
    """The weighted share, and an interval from the calibration's own test.

    For rows of equal weight it is Clopper and Pearson's. Whatever the cap cuts off, or the log
    cannot reach, counts as missed for the lower end and as covered for the upper.
    """
    if not ratios.weight.any():
        return np.nan, 0.0, 1.0
    cap = choose_cap(ratios, sampling, size=sampling.count(len(ratios)), epsilon=epsilon)
    (weights,) = cap_weights(ratios, [cap])
    mass = sampling.means(weights.capped + weights.excess)
    credit = ratios.for_outcome(weights.credit)
    low, missed = (
        ratio_lower_bound(sampling.means(credit * side), mass, cap.bound, _ALPHA, top=1.0)
        for side in (covered, ~covered)
    )
    weight = np.where(cap.strays(ratios), credit, ratios.for_outcome(ratios.weight))
    share = float(sampling.means(weight * covered).sum() / sampling.means(weight).sum())
    return share, min(low, share), max(1 - missed, share)
