"""The second stage: one target's chain of factors, its weights and their caps."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from pacopp_stats.behavior.loggers import UNNEEDED
from pacopp_stats.calibration.methods import Method
from pacopp_stats.common.arrays import IntArray
from pacopp_stats.factors.action import ActionFactor, AsLogged
from pacopp_stats.factors.allowance import with_gap_counted
from pacopp_stats.factors.chain import Weighting, compose
from pacopp_stats.factors.stages import LaterStep
from pacopp_stats.pipeline.lending import lent_rows
from pacopp_stats.pipeline.staking import staked
from pacopp_stats.policies import Policy, StatusQuo
from pacopp_stats.policies.regimes import at_stage
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.weights.caps import Cap, choose_cap
from pacopp_stats.weights.ratios import Ratios

# In a larger group the bound costs too little for a tighter one to be worth a pass over the rows.
_RANGED_ROWS = 20_000


def weigh(log: PreparedLog, asked: Policy, method: Method | None = None) -> Weighting:
    """With the caps that this method takes; by default, the call's own."""
    policy, method = asked.bare, method or log.options.method
    as_logged = isinstance(policy, StatusQuo)
    logger = UNNEEDED if as_logged else log.logger.for_target(policy)
    action = (
        AsLogged() if as_logged else ActionFactor(policy, logger, rough=log.request.domain.rough)
    )
    chain = (action, *log.factors, *_later_steps(log, asked))
    plain, ratios = compose(chain, log.rows)
    supremum = method.supremum(ratios)
    choosers = (partial(each, log.options.epsilon) for each in cap_choosers(log, ratios))
    caps = tuple(method.cap(supremum, choose) for choose in choosers)
    weighting = Weighting(
        asked, logger, chain, plain, ratios, caps, supremum, lent_rows(log, ratios, caps)
    )
    return with_gap_counted(log, weighting, method)


def _later_steps(log: PreparedLog, asked: Policy) -> Iterator[LaterStep]:
    for step in log.steps:
        policy = StatusQuo() if step.stage is None else at_stage(asked, step.stage)
        if step.stage is None or policy != StatusQuo():
            yield LaterStep(step, weigh(step.log, policy))


def choose_caps(log: PreparedLog, ratios: Ratios, epsilon: float | None = None) -> tuple[Cap, ...]:
    """Each group's cap, as the weighted method chooses it for this epsilon or the log's own."""
    # At a tiny epsilon the bound is most of the price, however many the rows.
    choosers = cap_choosers(log, ratios, _RANGED_ROWS if epsilon is None else len(ratios))
    return tuple(cap_at(epsilon or log.options.epsilon) for cap_at in choosers)


def cap_choosers(
    log: PreparedLog, ratios: Ratios, ranged: int = _RANGED_ROWS
) -> Iterator[Callable[[float], Cap]]:
    """For each group, the function from epsilon to its cap."""
    split, sampling = log.split, log.split.sampling

    def cap_at(training: IntArray, calibration: IntArray, epsilon: float) -> Cap:
        size = round(sampling.take(calibration).count(len(calibration)) * log.stands_for)
        # A fitted model has read every row's action already, so its cap may too.
        held = ratios.estimated and len(training) + len(calibration) <= ranged
        rows = np.union1d(training, calibration) if held else split.latest(training)
        some, units = ratios.take(rows), sampling.take(rows)
        if (sizes := ratios.population) is not None:
            some = some.bounded(float(sizes[np.append(training, calibration)].max(initial=0)) or 1)
        cap = choose_cap(some, units, size=size, epsilon=epsilon, held=held)
        if split.moment is None:
            return cap
        return staked(cap, some, ratios.take(calibration), epsilon, len(split.grouping))

    shared = cache(
        lambda epsilon: cap_at(split.training, np.flatnonzero(split.calibrating), epsilon)
    )

    def own(training: IntArray, calibration: IntArray, epsilon: float) -> Cap:
        # A group that is too small at any delta has no threshold to gain from a cap of its own.
        evidence = len(calibration) * log.stands_for * -math.log1p(-epsilon)
        hopeless = evidence < math.log(len(split.grouping))
        return shared(epsilon) if hopeless else cap_at(training, calibration, epsilon)

    pairs = zip(split.by_group(calibrating=False), split.by_group(calibrating=True), strict=True)
    return (partial(own, *pair) for pair in pairs)
