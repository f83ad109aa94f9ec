"""From the `learner` option to the function that fits a band."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pacopp_stats.errors import PacoppError, import_extra, listing, suggestion
from pacopp_stats.learners.band import Learner
from pacopp_stats.learners.density import fit_density
from pacopp_stats.learners.linear import fit_linear
from pacopp_stats.learners.neural import fit_neural
from pacopp_stats.learners.regressor import EXAMPLE, fit_regressor
from pacopp_stats.learners.trees import fit_boosting, fit_forest

# Each learner, and the optional module that it needs.
_BY_NAME: dict[str, tuple[Learner, str | None]] = {
    "linear": (fit_linear, None),
    "forest": (fit_forest, "sklearn"),
    "boosting": (fit_boosting, "sklearn"),
    "neural": (fit_neural, None),
    "density": (fit_density, None),
}
LEARNERS = tuple(_BY_NAME)


def resolve_learner(learner: str | Callable[[float], Any]) -> Learner:
    """The learner that the option names, once it is known that it can run."""
    if hasattr(learner, "fit"):
        name = (learner if isinstance(learner, type) else type(learner)).__name__
        raise PacoppError(
            f"learner is the estimator {name}, which cannot be told which quantile to fit. "
            f"Give a function from the level to a regressor, such as {EXAMPLE}."
        )
    if callable(learner):
        import_extra("sklearn", "learners")
        return partial(fit_regressor, learner)
    if not isinstance(learner, str) or learner not in _BY_NAME:
        raise PacoppError(
            f"learner={learner!r} is not a learner. The choices are {listing(LEARNERS)}, or a "
            f"function such as {EXAMPLE}.{suggestion(learner, LEARNERS)}"
        )
    fit, module = _BY_NAME[learner]
    if module:
        import_extra(module, "learners")
    return fit
