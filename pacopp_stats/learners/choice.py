"""From the `learner` option to the function that fits a band."""

from collections.abc import Callable
from typing import Any

from pacopp_stats.errors import PacoppError, listing, suggestion
from pacopp_stats.learners.band import Learner
from pacopp_stats.learners.linear import fit_linear

_BY_NAME: dict[str, Learner] = {"linear": fit_linear}
LEARNERS = tuple(_BY_NAME)


def resolve_learner(learner: str | Callable[[float], Any]) -> Learner:
    """The learner that the option names."""
    if isinstance(learner, str) and learner in _BY_NAME:
        return _BY_NAME[learner]
    raise PacoppError(
        f"learner={learner!r} is unknown. Choose from {listing(LEARNERS)}."
        + suggestion(learner, LEARNERS)
    )
