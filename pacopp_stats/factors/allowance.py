"""An allowance for a model that only approximates what it stands for.

A network or a patchwork of steps shows that no simple terms describe the truth. It is then likely
to have parts too faint for the search to find, and for the check to see. So calibration sets aside
as much of epsilon as the check lets pass.
"""

from dataclasses import replace

import numpy as np

from pacopp_stats.behavior.estimation.basis import Form
from pacopp_stats.behavior.selection.network import Dip
from pacopp_stats.behavior.selection.terms import Step
from pacopp_stats.checks.misfit import TOLERANCE
from pacopp_stats.common.rounding import percent
from pacopp_stats.weights.ratios import Ratios

_MARKUP = TOLERANCE / (1 - TOLERANCE)


def is_patchwork(forms: tuple[Form, ...]) -> bool:
    """One step alone may well be the whole of a guideline."""
    terms = [term for form in forms for term in form.terms]
    return sum(2 * isinstance(term, Dip) + isinstance(term, Step) for term in terms) > 1


def allowed_for(ratios: Ratios, forms: tuple[Form, ...]) -> Ratios:
    """The ratios, with each miss counted for more if the model has such a form."""
    if not is_patchwork(forms):
        return ratios
    marked = ratios.marked_up(np.full(len(ratios), _MARKUP), _MARKUP)
    return replace(marked, trusted=ratios.trusted)


def allowance_words(forms: tuple[Form, ...], subject: str) -> str:
    return (
        f" The model of {subject} is only an approximation, so {percent(TOLERANCE)} of the "
        "allowed misses were set aside for its errors."
    ) * is_patchwork(forms)
