"""The last stage: score the calibration rows, and pick each group's threshold."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pacopp_stats.arrays import BoolArray
from pacopp_stats.calibration import Evidence
from pacopp_stats.errors import counted, warn
from pacopp_stats.methods import Scored
from pacopp_stats.model import Calibration, Fit, Scorer, Study, Weighting
from pacopp_stats.options import Options
from pacopp_stats.reporting.numbers import percent
from pacopp_stats.stages.checks import locate_hole, refuse_hole
from pacopp_stats.stages.reach import explain_shortfall
from pacopp_stats.tally import Tally, tally_rows
from pacopp_stats.units import effective_size, unit_means
from pacopp_stats.weights import Cap


def conclude(
    study: Study,
    weighting: Weighting,
    scorer: Scorer,
    delta: float,
    terms: Callable[[Scored, float], Evidence] = Scored.evidence,
) -> Fit:
    """Calibrate all the groups, so that their promises hold at once with risk `delta`."""
    options, rows, split = study.options, study.rows, study.split
    delta /= len(split.groups)
    rng, counted_rows = options.rng("calibration rows kept"), np.zeros(len(rows), dtype=bool)
    calibrations = []
    for cap, chosen in zip(weighting.caps, split.by_group(calibrating=True), strict=True):
        ratios = weighting.ratios.take(chosen)
        everyone = scorer(rows, chosen, ratios, cap, split.units(chosen))
        sample = everyone.thin(ratios.weight, weighting.supremum, rng)
        scored = sample if options.method.rejects else everyone
        counted_rows[scored.rows[scored.weights.credit > 0]] = True
        calibration = _calibrate(
            scored, terms(scored, options.epsilon), sample, cap, options, delta
        )
        if math.isinf(calibration.found.threshold):
            shortfall = explain_shortfall(everyone, scored, ratios, options, delta)
            calibration = replace(calibration, shortfall=shortfall)
        calibrations.append(calibration)
    tally = tally_study(study, weighting, split.calibrating)
    fit = Fit(study, weighting, scorer, delta, tuple(calibrations), counted_rows, tally)
    judge(fit)
    return fit


def tally_study(study: Study, weighting: Weighting, calibrating: BoolArray) -> Tally:
    contexts = study.features.contexts(study.rows)
    origins = [float(context.values[0]) for context in contexts]
    plain, weight, relative = weighting.plain, weighting.ratios.weight, weighting.policy.relative
    return tally_rows(study.rows, calibrating, plain, weight, contexts, origins, relative=relative)


def _calibrate(
    scored: Scored, evidence: Evidence, sample: Scored, cap: Cap, options: Options, delta: float
) -> Calibration:
    found = options.method.threshold(evidence, options.epsilon, delta)
    credit = scored.weights.credit
    units = unit_means(credit, scored.unit)
    return Calibration(
        found,
        evidence,
        sample.evidence(options.epsilon),
        cap,
        size=len(units),
        effective_size=effective_size(units),
        followers=int(np.count_nonzero(credit)),
        excess=float(scored.weights.excess.sum() / max(len(credit), 1)),
        miss_rate=float(credit @ ~evidence.covered(found.threshold) / (credit.sum() or 1)),
        shortfall="",
    )


def judge(fit: Fit) -> None:
    """Refuse an infinite threshold that no number of rows would mend, and warn of any other."""
    study, options = fit.study, fit.options
    pairs = list(zip(study.split.groups, fit.calibrations, strict=True))
    if short := [(group, each) for group, each in pairs if each.shortfall]:
        hole = locate_hole(study, fit.weighting.plain)
        refuse_hole(study, hole)
        group, first = short[0]
        where = "" if options.by is None else f" where {options.by} is {group!r}"
        also = f" The same goes for {counted(len(short) - 1, 'other group')}." if short[1:] else ""
        untried = f" The log never tried {hole.where}." if hole.where else ""
        warn(f"the limits are the whole reward range{where}. {first.shortfall}{also}{untried}")
    worst = max((each.miss_rate for _, each in pairs if not each.shortfall), default=0)
    if options.cluster is not None and worst > options.epsilon and not options.method.rejects:
        warn(
            f"the promise is for a random row of a new {options.cluster}, each counting equally. "
            f"Counted by rows, the limits missed {percent(worst)}, because the larger clusters "
            "miss more. For a promise by rows, fit large and small clusters apart, with by=."
        )
