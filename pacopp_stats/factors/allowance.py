"""An allowance for a model that only approximates what it stands for.

A network, several steps, a cut-off or a slanting hole shows that no simple terms describe the
truth. It is then likely to have parts too faint for the search to find, and for the check to see.
So calibration sets aside as much of epsilon as the check lets pass.
"""

from dataclasses import replace

import numpy as np

from pacopp_stats.checks.misfit import TOLERANCE
from pacopp_stats.common.rounding import percent
from pacopp_stats.weights.ratios import Ratios

_MARKUP = TOLERANCE / (1 - TOLERANCE)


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
