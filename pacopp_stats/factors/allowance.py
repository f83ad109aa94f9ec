"""An allowance for a model that only approximates what it stands for.

A network, several steps, a cut-off or a slanting hole shows that no simple terms describe the
truth. It is then likely to have parts too faint for the search to find, and for the check to see.
So calibration sets aside as much of epsilon as the check lets pass.

A model of doses may also have a gap that the check does see, and that no search can close. Doses
that are a product, as pack-years are, heap at other values in every context. Such a gap counts as
missed, on top of the allowance.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from pacopp_stats.calibration.methods import Method
from pacopp_stats.checks.behavior import logger_misfit
from pacopp_stats.checks.misfit import TOLERANCE
from pacopp_stats.common.rounding import percent
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.weights.ratios import Ratios

_MARKUP = TOLERANCE / (1 - TOLERANCE)
# As a share of epsilon. A model with a larger gap is too far off for one gap to measure its error.
_MOST_COUNTED = 1 / 2


def allowed_for(ratios: Ratios, approximate: bool) -> Ratios:
    """The ratios, with each miss counted for more if the model is approximate."""
    if not approximate:
        return ratios
    marked = ratios.marked_up(np.full(len(ratios), _MARKUP), _MARKUP)
    return replace(marked, trusted=ratios.trusted)


def allowance_words(approximate: bool, subject: str) -> str:
    return (
        f" The model of {subject} is only an approximation, so {percent(TOLERANCE)} of the "
        "allowed misses were set aside for its errors."
    ) * approximate


def with_gap_counted(log: PreparedLog, weighting: Weighting, method: Method) -> Weighting:
    """The weighting, with any modest gap in a searched model of doses counted as missed."""
    logger, options = weighting.logger, log.options
    # The paper's methods take the weights as they are, or not at all.
    if log.rows.labels or options.behavior is not None or not (logger.basis and method.narrows):
        return weighting
    sizes = weighting.ratios.population
    misfit = logger_misfit(log, weighting.policy, logger, weighting.plain, weighting.caps, sizes)
    if misfit.failed and misfit.most <= _MOST_COUNTED * options.epsilon:
        misfit = replace(misfit, counted=misfit.most)
    action, *later = weighting.chain
    weighting = replace(weighting, chain=(replace(cast(Any, action), misfit=misfit), *later))
    return weighting.on(log.rows) if misfit.counted else weighting
