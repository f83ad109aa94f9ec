"""The checks of a fit, in their order. Each is a generator of findings, and none raises or warns.

Calibration rewards are read here only to refuse, which cannot make a broken promise likelier.
"""

from collections.abc import Iterator

from pacopp_stats.behavior.specs import stated_policies
from pacopp_stats.checks.behavior import check_tilt
from pacopp_stats.checks.fellows import check_blackouts, check_habits, check_pooling
from pacopp_stats.checks.leakage import check_memory
from pacopp_stats.checks.positivity import (
    PositivityViolation,
    check_untried,
    hole_message,
    locate_violation,
    unbounded,
)
from pacopp_stats.checks.weights import check_low_mean
from pacopp_stats.common.findings import Caution, Finding
from pacopp_stats.common.rounding import percent
from pacopp_stats.errors import counted
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.factors.stages import decisions
from pacopp_stats.pipeline.drift import check_drift
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.population import Supported


def vet_target(log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
    """All the checks that come before the band is trained."""
    for own, weights in decisions(log, weighting):
        yield from check_memory(own, weights.policy)
    yield from vet_weights(log, weighting)
    for own, weights in decisions(log, weighting):
        yield from check_pooling(own, weights.logger)
        yield from check_habits(own, weights.policy, weights.logger)


def vet_weights(log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
    """Those of them that read no reward."""
    stages = list(decisions(log, weighting))
    for own, weights in stages:
        policies = (weights.asked, *stated_policies(own.options.behavior))
        # Among fewer cases, a rule may rightly never take one of its branches.
        for policy in () if log.request.domain.narrows else policies:
            yield from policy.findings(own.rows)
        yield from check_tilt(own, weights.policy)
        yield from check_untried(own, weights.plain)
    yield from log.options.method.check(
        weighting.ratios, weighting.supremum, lambda: unbounded(log, weighting.plain)
    )
    yield from vet_chain(log, weighting)
    for own, weights in stages:
        yield from check_low_mean(own, weights.plain, everywhere=False)
        yield from check_blackouts(own, weights.plain)


def vet_chain(log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
    """Whether the log bears out each factor."""
    for factor in weighting.chain:
        yield from factor.check(log, weighting)


def review(fit: Fit) -> Iterator[Finding]:
    """Refuse an infinite threshold that no number of rows would mend, and warn of any other."""
    log, options, weighting = fit.log, fit.options, fit.weighting
    yield from left_out(log)
    yield from check_drift(fit)
    if short := fit.short:
        for factor in weighting.chain:
            yield from factor.explain(log, weighting)
        lost = any(each.cap.value and each.excess >= options.epsilon for _, each in short)
        if lost and weighting.plain.opaque:
            # The column of propensities shows a hole, and the weights may show where it is.
            yield from check_low_mean(log, weighting.plain, everywhere=True)
        yield Caution(_whole_range(fit, locate_violation(log, weighting.plain)))
    worst = max((each.miss_rate for each in fit.calibrations if not each.shortfall), default=0)
    yield from options.method.cautions(log.split.sampling, worst, options.epsilon)


def left_out(log: PreparedLog) -> Iterator[Caution]:
    """Word of any region that was left out without being asked for."""
    domain = log.request.domain
    if domain.left_out and not isinstance(log.options.population, Supported):
        yield Caution(
            f"the log cannot speak for {percent(1 - domain.share)} of cases, where "
            f"{domain.regions}: it has too few like them that followed the policy, or none. They "
            "get the whole reward range, and the promise is for the rest. supports() says which."
        )


def _whole_range(fit: Fit, hole: PositivityViolation) -> str:
    (label, first), *others = fit.short
    where = fit.grouping.phrase(" where {column} is {labels}", label)
    also = f" The same goes for {counted(len(others), 'other group')}." if others else ""
    cause, untried = ".", f" The log never tried {hole.where}." if hole.where else ""
    if hole.mass > fit.options.epsilon / 2:
        cause, untried = f", because {hole_message(fit.log, hole)}", ""
    return f"the limits are the whole reward range{where}{cause} {first.shortfall}{also}{untried}"
