"""The last stage: score the calibration rows, and pick each group's threshold."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pacopp_stats.calibration.terms import Scored
from pacopp_stats.calibration.threshold import Evidence
from pacopp_stats.common.arrays import FloatArray, members
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.pipeline.records import Calibration, Fit, ScoredGroup, Scorer
from pacopp_stats.pipeline.shortfall import explain_shortfall
from pacopp_stats.pipeline.weigh import cap_choosers
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.options import Options
from pacopp_stats.study.totals import total_log


@dataclass(frozen=True, eq=False)
class Counts:
    """What one group's calibration rows come to."""

    evidence: Evidence
    sample: Evidence
    credit: FloatArray  # of each line of the evidence
    sums: FloatArray
    tolerance: float = 0.0  # by which the finished limits are wider than the threshold makes them


def conclude(log: PreparedLog, weighting: Weighting, scorer: Scorer, compared: int = 1) -> Fit:
    """Calibrate all the groups, so that their promises and `compared` policies' hold at once."""
    options = log.options
    level = options.delta / compared / len(log.split.grouping)
    groups = score_groups(log, weighting, scorer, options.rng("calibration rows kept"))
    cause = ""
    if (gamma := weighting.gamma) > 1:
        cause = f"The log is too small for gamma = {gamma:g}. Collect more, or raise epsilon."
    counted_rows = np.zeros(len(log.rows), dtype=bool)

    def counted(group: ScoredGroup) -> tuple[Counts, ScoredGroup]:
        kept, epsilon = group.kept, options.epsilon
        counted_rows[kept.rows] = (earned := kept.weights.earned) > 0
        evidence = kept.evidence(epsilon), group.sample.evidence(epsilon)
        return Counts(*evidence, earned, group_sums(kept), scorer.finish.tolerance), group

    calibrations = calibrate_groups(map(counted, groups), options, level, cause)
    weight, relative = weighting.ratios.weight, weighting.policy.relative
    totals = total_log(log, weighting.plain, weight, relative=relative, lent=len(weighting.lent))
    return Fit(log, weighting, scorer, calibrations, counted_rows, totals, compared)


def score_groups(
    log: PreparedLog, weighting: Weighting, scorer: Scorer, rng: np.random.Generator
) -> Iterator[ScoredGroup]:
    split, seed = log.split, rng.integers(2**63)
    groups, choosers = split.by_group(calibrating=True), cap_choosers(log, weighting.ratios)
    lents = (weighting.lent[own] for own in members(split.group[weighting.lent], len(groups)))
    for cap, chosen, cap_at, own_lent in zip(weighting.caps, groups, choosers, lents, strict=True):
        ratios = weighting.ratios.take(chosen)
        everyone = scorer(log.rows, chosen, ratios, cap, split.sampling.take(chosen))
        # Keyed by its first row, a group's draws do not depend on how the groups are labelled.
        own = np.random.default_rng([seed, *chosen[:1]])
        sample = everyone.thin(ratios, weighting.supremum, own)
        kept = log.options.method.kept(everyone, sample)
        lent = split.sampling.take(own_lent).count(len(own_lent))
        yield ScoredGroup(ratios, everyone, sample, kept, cap, cap_at, lent, split.plan)


def group_sums(scored: Scored) -> FloatArray:
    """Sums that add up over parts of a log, in the order that `_calibrate` reads them."""
    credit, excess = scored.weights.credit, scored.weights.excess
    units = scored.sampling.means(credit)
    counts = len(credit), np.count_nonzero(credit), len(units)
    return np.array([*counts, units.sum(), units @ units, excess.sum()])


def calibrate_groups(
    groups: Iterable[tuple[Counts, ScoredGroup]], options: Options, delta: float, cause: str = ""
) -> tuple[Calibration, ...]:
    """What would help takes many trial calibrations, so only the first short group is told."""
    calibrations = []
    for counts, group in groups:
        calibrations.append(found := _calibrate(counts, group, options, delta, cause))
        cause = cause or (found.shortfall and "This group is too small for the promise.")
    return tuple(calibrations)


def _calibrate(
    counts: Counts, group: ScoredGroup, options: Options, delta: float, cause: str
) -> Calibration:
    """Pick the threshold. If it is infinite for no known `cause`, `group` says what would help."""
    found = options.method.threshold(counts.evidence, options.epsilon, delta)
    rows, followers, units, credit, squares, excess = counts.sums.tolist()
    # Rounding can spread a mass of tied rewards across the threshold, yet the limits hold them all.
    uncovered = ~counts.evidence.covered(found.threshold + counts.tolerance)
    missed = counts.credit @ uncovered
    if counts.tolerance:
        found = replace(found, misses=int(np.count_nonzero(uncovered & (counts.credit > 0))))
    calibration = Calibration(
        found,
        counts.evidence,
        counts.sample,
        group.cap,
        size=int(units) - group.lent,
        effective_size=credit**2 / (squares or 1),
        followers=int(followers),
        excess=excess / (rows or 1),
        miss_rate=float(missed / (counts.credit.sum() or 1)),
        shortfall="",
    )
    if math.isfinite(found.threshold):
        return calibration
    return replace(
        calibration, shortfall=cause or explain_shortfall(calibration, group, options, delta)
    )
