"""What calibration would find if no reward were missed: the best that a design allows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from pacopp_stats.analyses.refits import held_warnings
from pacopp_stats.arrays import FloatArray, Matrix
from pacopp_stats.errors import PacoppError
from pacopp_stats.learners import Band
from pacopp_stats.model import ScoredGroup, Scorer, Study, Weighting
from pacopp_stats.predictor import Finish
from pacopp_stats.stages import weigh_target
from pacopp_stats.stages.conclude import Counts, calibrate_group, score_groups, totals
from pacopp_stats.stages.reach import epsilon_within_reach


@dataclass(frozen=True)
class _Everything:
    """A band that misses no reward: the best that any learner could do."""

    def score(self, x: Matrix, y: FloatArray) -> FloatArray:
        return np.zeros(len(y))


def _best_case(study: Study, weighting: Weighting) -> list[ScoredGroup]:
    """Each group's calibration rows, none of them missed."""
    options = study.options
    scorer = Scorer(cast(Band, _Everything()), Finish(False, 0.0, *options.reward_range))
    return list(score_groups(study, weighting, scorer, options.rng("calibration rows kept")))


def group_prospects(study: Study, weighting: Weighting) -> Iterator[dict[str, object]]:
    """What each group's calibration rows are worth, and why they fall short if they do."""
    options, labels = study.options, study.split.groups
    cases, reaches = _best_case(study, weighting), _reaches(study, weighting)
    for label, cap, reach, group in zip(labels, weighting.caps, reaches, cases, strict=True):
        kept = group.kept
        evidence = kept.evidence(options.epsilon)
        counts = Counts(evidence, evidence, kept.weights.credit, totals(kept))
        found = calibrate_group(counts, group, cap, options, options.delta / len(labels))
        where = "" if options.by is None else f"Where {options.by} is {label!r}: "
        yield {
            **({} if options.by is None else {"group": label}),
            "size": found.size,
            "effective_size": found.effective_size,
            "cap": cap.value,
            "excess": found.excess,
            "smallest_epsilon": reach,
            "shortfall": found.shortfall and where + found.shortfall,
        }


def _reaches(study: Study, weighting: Weighting) -> list[float]:
    """Each group's least epsilon. The checks follow epsilon too, so the largest is tried out."""
    options = study.options

    def under(weighting: Weighting) -> list[float]:
        groups = _best_case(study, weighting)
        return [epsilon_within_reach(each, options, options.delta / len(groups)) for each in groups]

    reaches, tried = under(weighting), 0.0
    while tried < max(reaches) < 1:
        tried = max(reaches)
        request = replace(study.request, options=replace(options, epsilon=tried))
        with held_warnings():
            try:
                found = under(weigh_target(replace(study, request=request), weighting.policy))
            except PacoppError:
                found = [min(float(f"{1.5 * tried:.2g}"), 1.0)] * len(reaches)
        reaches = list(map(max, reaches, found))
    return reaches
