"""The `learner` and `side` options, each with what it fits and the words for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

from pacopp_stats.common.rounding import number
from pacopp_stats.errors import PacoppError, import_extra, listing, suggestion
from pacopp_stats.learners.auto import ChosenBand, fit_auto
from pacopp_stats.learners.band import Band, Training
from pacopp_stats.learners.density import fit_density
from pacopp_stats.learners.linear import fit_linear
from pacopp_stats.learners.network import fit_neural
from pacopp_stats.learners.pooled import fit_pooled
from pacopp_stats.learners.regressor import EXAMPLE, fit_regressor
from pacopp_stats.learners.smooth import fit_smooth
from pacopp_stats.learners.trees import fit_boosting, fit_forest
from pacopp_stats.policies.values import describe


class Side(NamedTuple):
    """Which ends of the limits are fitted."""

    name: str
    ends: tuple[str, ...]
    limit: str
    title: str
    covered: str  # what covered cases do
    # What the threshold moves, and which way that widens and narrows the limits.
    movement: tuple[str, str, str]

    @property
    def shown(self) -> list[str]:
        """The columns worth printing: an open end says nothing, and nor does its width."""
        return [*self.ends, "width"] if self.two_sided else [*self.ends]

    @property
    def two_sided(self) -> bool:
        return len(self.ends) == 2


SIDES = {
    "both": Side("both", ("lower", "upper"), "interval", "Prediction intervals",
                 "fall inside their own interval", ("each limit", "out", "in")),
    "lower": Side("lower", ("lower",), "floor", "Lower limits",
                  "are at or above their own floor", ("the floor", "down", "up")),
    "upper": Side("upper", ("upper",), "ceiling", "Upper limits",
                  "are at or below their own ceiling", ("the ceiling", "up", "down")),
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Learner:
    """A way to fit a band between quantiles."""

    name: str
    fit: Callable[[Training], Band]
    words: str
    needs_sklearn: bool = False
    given: object = None  # the user's own function
    # Whether it learns from rows that do not follow the target, and needs few of those that do.
    borrows: bool = False
    thrifty: bool = False
    # Whether its band is linear in the design whatever the rows show.
    straight: bool = False

    has_quantiles = True
    gaps = ""
    threshold_use = "The limits were then shifted by"

    def behind(self, band: Band) -> Learner:
        """The learner as it turned out, given the band that it fitted."""
        return self

    def limit(self, side: Side) -> str:
        """What each case is given."""
        return side.limit

    def fitted(self, quantiles: str, reward: str) -> str:
        return f"{quantiles} of {reward} by {self.words}"

    def threshold_meaning(self, reward: str) -> str:
        return f"how far the limits move out, in {reward}"

    def movement(self, side: Side, threshold: float, scale: float) -> str:
        """What the threshold did to the band."""
        subject, wider, narrower = side.movement
        distance = number(abs(threshold), scale=scale)
        if distance == "0":
            return f"{subject} stayed as fitted"
        return f"{subject} moved {wider if threshold > 0 else narrower} by {distance}"


class DensityLearner(Learner):
    """A way to fit the rewards' density, whose sets lie wherever it is highest."""

    has_quantiles = False
    gaps = ", which may have gaps"
    threshold_use = "Each set holds the values whose fitted density is at least −τ, for"

    def limit(self, side: Side) -> str:
        return "set"

    def fitted(self, quantiles: str, reward: str) -> str:
        return f"the density of {reward} as {self.words}"

    def threshold_meaning(self, reward: str) -> str:
        return "minus the lowest density that is kept"

    def movement(self, side: Side, threshold: float, scale: float) -> str:
        return f"rewards with a fitted density of at least {number(-threshold)}"


class AutoLearner(Learner):
    """A choice among the others, which takes its name and words from what was chosen."""

    def behind(self, band: Band) -> Learner:
        chosen = cast(ChosenBand, band)
        parts = [(_CANDIDATES[name], share) for name, share in chosen.shares.items()]
        name, words = parts[0][0].name, parts[0][0].words
        if len(parts) > 1:
            name = ", ".join(f"{share:.0%} {each.name}" for each, share in parts)
            words = "; ".join(f"{share:.0%} from {each.words}" for each, share in parts)
            words = f"a weighted mean of limits ({words})"
        if chosen.compared:
            words += f", chosen among {len(chosen.compared)} learners by cross-validation there"
        sklearn = any(_CANDIDATES[each].needs_sklearn for each in chosen.compared)
        return replace(self, name=f"{self.name} ({name})", words=words, needs_sklearn=sklearn)


def _fit_best(training: Training) -> Band:
    sklearn = find_spec("sklearn") is not None
    usable = [each for each in _CANDIDATES.values() if sklearn or not each.needs_sklearn]
    return fit_auto({each.name: each.fit for each in usable}, training)


_SMOOTH = "penalised regressions for the mean and spread, with curves and pairwise interactions"
_POOLED = "shrunken linear quantile regression, which also drew on the rows of other actions"
LEARNERS = {
    learner.name: learner
    for learner in (
        Learner("pooled", fit_pooled, _POOLED, borrows=True, thrifty=True, straight=True),
        Learner("linear", fit_linear, "linear quantile regression", straight=True),
        AutoLearner("auto", _fit_best, "the best of several learners", borrows=True),
        Learner("forest", fit_forest, "a quantile regression forest", needs_sklearn=True),
        Learner("boosting", fit_boosting, "gradient boosting", needs_sklearn=True),
        Learner("neural", fit_neural, "a neural network"),
        DensityLearner("density", fit_density, "a Gaussian mixture"),
    )
}
# What "auto" chooses among. The first is the one to beat.
_CANDIDATES = {
    "pooled": LEARNERS["pooled"],
    "smooth": Learner("smooth", fit_smooth, _SMOOTH),
    **{name: LEARNERS[name] for name in ["neural", "boosting", "forest"]},
}


def resolve_learner(learner: str | Callable[[float], Any]) -> Learner:
    """The learner that the option names, once it is known that it can run."""
    if hasattr(learner, "fit"):
        name = (learner if isinstance(learner, type) else type(learner)).__name__
        raise PacoppError(
            f"learner is the estimator {name}, which cannot be told which quantile to fit. "
            f"Give a function from the level to a regressor, such as {EXAMPLE}."
        )
    if callable(learner):
        name, fit = f"custom ({describe(learner)})", partial(fit_regressor, learner)
        found = Learner(name, fit, "a regressor of our own choice", True, learner)
    elif isinstance(learner, str) and learner in LEARNERS:
        found = LEARNERS[learner]
    else:
        raise PacoppError(
            f"learner={learner!r} is not a learner. The choices are {listing(LEARNERS)}, or a "
            f"function such as {EXAMPLE}.{suggestion(learner, LEARNERS)}"
        )
    if found.needs_sklearn:
        import_extra("sklearn", "learners")
    return found
