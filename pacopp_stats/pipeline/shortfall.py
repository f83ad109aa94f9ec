"""What would bring a promise within reach: more rows, or a larger epsilon."""

import bisect
import math
from dataclasses import replace

import numpy as np
from scipy import special

from pacopp_stats.calibration.terms import Scored
from pacopp_stats.common.rounding import percent
from pacopp_stats.errors import counted
from pacopp_stats.pipeline.records import Calibration, ScoredGroup
from pacopp_stats.policies.distributions import Categorical, Density
from pacopp_stats.study.options import Options
from pacopp_stats.weights.caps import Cap, candidate_caps, cap_weights, with_most_excess
from pacopp_stats.weights.ratios import Ratios

_MOST_UNITS = 1e9


def smallest_epsilon(group: ScoredGroup, options: Options, delta: float) -> float:
    """The least epsilon, to two digits, at which a fit would be finite; 1 if there is none."""
    scored = replace(group.kept, scores=np.where(np.isposinf(group.kept.scores), np.inf, 0))

    def finite(epsilon: float) -> bool:
        best = scored
        if not options.method.rejects:
            cap = group.cap_at(epsilon)
            best = replace(scored, weights=cap_weights(group.ratios, [cap])[0])
        return options.method.threshold(best.evidence(epsilon), epsilon, delta).threshold < np.inf

    grid = [digits / 10**power for power in range(9, 1, -1) for digits in range(10, 100)]
    place = bisect.bisect_left(grid, True, key=finite)
    return grid[place] if place < len(grid) else 1.0


def units_wanted(options: Options, delta: float) -> int:
    """How many of equal weight give a finite threshold."""
    return math.ceil(round(options.method.fewest_units(options.epsilon, delta), 9))


def units_needed(group: ScoredGroup, size: int, options: Options, delta: float) -> float:
    """About how many calibration units give a finite threshold, where `size` did not."""
    estimate = units_estimated(group.everyone, group.ratios, options, delta)
    # The estimate is for an average log, and this one may just have been unlucky.
    return estimate if estimate > size or not len(group.ratios) else 1.25 * size + 1


def units_estimated(everyone: Scored, ratios: Ratios, options: Options, delta: float) -> float:
    """About how many units like these give a finite threshold; infinity if no number does.

    Each estimate is a Chernoff bound, which is exact where the weights are 0 or b.
    """
    epsilon, weights = options.epsilon, everyone.weights
    fewest = units_wanted(options, delta)
    if not len(ratios):
        return fewest * weights.bound
    unrewarded = weights.credit @ np.isposinf(everyone.scores) / (weights.credit.sum() or 1)

    def by_thinning(cap: Cap) -> float:
        lost = max(cap_weights(ratios, [cap])[0].excess.mean(), 0) + unrewarded
        if not lost:
            return fewest * cap.bound
        divergence = special.rel_entr([lost, 1 - lost], [epsilon, 1 - epsilon]).sum()
        return cap.bound * -math.log(delta) / divergence if lost < epsilon else math.inf

    if options.method.rejects:
        estimates = [by_thinning(Cap(weights.bound, complete=True))]
    else:
        ratios = ratios.take(slice(20_000))
        if ratios.population is not None and (unit := ratios.population.mean()):
            ratios = ratios.among(np.full(len(ratios), 1 / unit))
        caps = candidate_caps(ratios, top=1e9)
        caps += [with_most_excess(Cap(10.0**power), ratios) for power in range(1, 7)]
        estimates = [min(map(by_thinning, caps))]
        evidence = everyone.evidence(epsilon)
        shares = evidence.terms(math.inf) / evidence.bound
        tilts = [1.0] if shares.max() <= 0 else np.linspace(0.05, 0.95, 19)
        if (rate := max(np.log1p(-tilt * shares).mean() for tilt in tilts)) > 0:
            estimates.append(-math.log(delta) / rate)
    return min(estimates)


def explain_shortfall(
    calibration: Calibration, group: ScoredGroup, options: Options, delta: float
) -> str:
    """Why the threshold is infinite, and what would help."""
    sampling = group.everyone.sampling
    noun, held = sampling.words.unit, sampling.count(len(group.ratios))
    drawn, worth = max(held, calibration.size + group.lent), calibration.effective_size
    size = drawn - group.lent
    text = f"Calibration has {counted(size, noun)}"
    text += "" if round(worth) == size else f", worth {worth:,.0f} for this policy"
    needed = units_needed(group, drawn, options, delta)
    remedy = "Choose a policy nearer to the log"
    if _MOST_UNITS < needed < math.inf:
        text += ", and the promise needs over a billion"
    elif math.isfinite(needed):
        needed = math.ceil(round(needed, 6))
        # Of any further rows, the same share would be lent to training.
        kept = math.ceil(needed * size / drawn) if size else needed
        text += f", and the promise needs about {max(kept, units_wanted(options, delta)):,}"
        if group.plan:
            text += f" ({counted(group.plan.total(needed), noun)} in all)"
        remedy = f"Collect more {noun}s"
    else:
        text += (
            f", but {percent(options.epsilon)} or more of the policy's cases have no recorded "
            "reward to go by, so more would not help"
        )
    # A sample of a partitioned log cannot say what all its rows would reach.
    least = smallest_epsilon(group, options, delta) if held == drawn else 1
    within = f", or raise epsilon to about {least:g}" if options.epsilon < least < 1 else ""
    text = f"{text}. {remedy}{within}.{sampling.words.otherwise}"
    # A model's large weights are not believed, which costs rows that a trial can do without.
    if options.behavior is None and needed <= _MOST_UNITS and _chooses(group.ratios.logger):
        text += f" If actions were randomised, behavior=Strata() may need fewer {noun}s."
    return text


def _chooses(logger: Density) -> bool:
    """Whether the weights rest on the chances of several actions."""
    return isinstance(logger, Categorical) and len(logger.chances) > 1
