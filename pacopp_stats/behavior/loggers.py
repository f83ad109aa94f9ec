"""What every logger can do; the loggers that a user states; and those that are fitted models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from pacopp_stats.behavior.estimation.basis import Form
from pacopp_stats.behavior.estimation.doses import spread_inputs
from pacopp_stats.behavior.estimation.inputs import Covariates, Regressors
from pacopp_stats.behavior.selection.probe import Event, Probe, events
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Matrix, jitter
from pacopp_stats.common.findings import Finding, Refusal
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import BehaviorError, listing
from pacopp_stats.policies import Policy
from pacopp_stats.policies.distributions import Actions, Categorical, rescale
from pacopp_stats.sampling.units import Sampling

# How far a linear predictor is moved, to take a derivative.
STEP = 1e-6
FITTED_MODEL = "a fitted model"
SEVERAL = " If several loggers made the log, give behavior=Pooled(column, {label: policy})."

type RegressorsOf = Callable[[Rows], Regressors]


@dataclass(frozen=True, eq=False)
class LinearPredictor[T]:
    """One linear predictor of a fitted model, for the error that fitting it brings to a mean."""

    width: int
    columns: Callable[[slice], Matrix]  # as lines, for a run of rows
    # With the predictor moved by `STEP`: each row's residual in the equation that was solved, the
    # slope of its log likelihood, and what the model has become.
    nudge: Callable[[], tuple[FloatArray, FloatArray, T]]
    counted: bool = False  # whether it is a stratum's shares, which come from all rows


class Propensity(NamedTuple):
    """What a column of propensities says of each row's action. Its `chance` may be NaN."""

    chance: FloatArray
    most: FloatArray  # that the chance could have been before it was rounded
    agreement: FloatArray | None  # see `Ratios`


class Traits(NamedTuple):
    """What sets one logger apart from others of its kind."""

    # Its form was chosen here, and not by the user.
    searched: bool = False
    # Its chances on the rows that it was fitted to are too good to check, or to use in a mean.
    flexible: bool = False
    # It may be fitted again to a fresh log, and then weigh that log.
    refittable: bool = False
    # It allows for whatever a cluster's rows share.
    within_clusters: bool = False
    # Its chances would read the same if an action were sometimes barred.
    hides_holes: bool = False
    floored: bool = False  # Its column shows that every action has a chance everywhere.


class Logger(ABC):
    """The behaviour policy, ready for any rows."""

    # What was estimated, in words, if it was learnt from the log.
    basis: ClassVar[str] = ""
    # Whether a large weight can be believed.
    trusted: ClassVar[bool] = True
    # Whether it gives some chance even to what was never tried.
    smooth: ClassVar[bool] = False
    # Whether a fresh log must have a logger of its own, since this one knows only the old rows.
    tied_to_log: ClassVar[bool] = False
    remedy: ClassVar[str] = "Correct behavior"
    traits: Traits = Traits()

    @property
    def stated(self) -> Policy | None:
        """The policy that the user gave for it."""
        return None

    @property
    def approximate(self) -> bool:
        """Whether its own form shows that it is only near the truth."""
        return False

    def for_target(self, policy: Policy) -> Logger:
        return self

    @abstractmethod
    def _actions(self, rows: Rows) -> Actions: ...

    @abstractmethod
    def describe(self, action: str) -> str:
        """Its form, for the summary."""

    @abstractmethod
    def assumption(self, action: str, contexts: str) -> str:
        """What must be true of it for the promise to hold."""

    def actions(self, rows: Rows) -> Actions:
        return rows.once(self, lambda: self._actions(rows))

    def offer(self, rows: Rows) -> Propensity | None:
        """The chances of the actions taken, if they are known better than `actions` has them."""
        return None

    @property
    def parameters(self) -> int:
        """How many numbers were estimated to give each action its chances."""
        return 1

    def coefficients(self) -> dict[str, tuple[tuple[str, ...], FloatArray]]:
        """The names and estimates of each of its linear predictors."""
        return {}

    def predictors(self, rows: Rows) -> Iterator[LinearPredictor[Actions]]:
        yield from ()

    def findings(self, rows: Rows) -> Iterator[Finding]:
        """Any sign that these rows could not have come from it."""
        yield from ()

    def lacking(self, rows: Rows, target: Actions) -> str:
        """In words, what the target does that it is sure never to have done."""
        return ""

    def chance_taken(self, rows: Rows) -> FloatArray:
        """Of each row's action, which is discrete."""
        if (offer := self.offer(rows)) is not None:
            return np.nan_to_num(offer.chance)
        return cast(Categorical, self.actions(rows)).chance(rows.action.values)

    def with_blanks_drawn(self, rows: Rows) -> Rows:
        """The rows with each blank action drawn from the logger.

        Such a row has no weight. The draw only lets the model of the gaps see it among the rows
        that it was like.
        """
        if not len(blank := np.flatnonzero(rows.frame[rows.action.name].isna())):
            return rows
        law, levels = self.actions(rows).take(blank), jitter(len(blank))
        taken = rows.action.values.copy()
        taken[blank] = law.draw(levels) if isinstance(law, Categorical) else law.quantile(levels)
        return replace(rows, action=replace(rows.action, values=taken))


class Unneeded(Logger):
    """Stands in where every target is the status quo, whose weights are 1 under any logger."""

    def _actions(self, rows: Rows) -> Actions:
        return no_logger()

    def describe(self, action: str) -> str:
        return ""

    def assumption(self, action: str, contexts: str) -> str:
        return ""

    def with_blanks_drawn(self, rows: Rows) -> Rows:
        return rows


UNNEEDED = Unneeded()


def odds_predictors(
    logger: Logger, rows: Rows, width: int, columns: Callable[[slice], Matrix], *, counted: bool
) -> Iterator[LinearPredictor[Actions]]:
    """The log odds of each action but the first, all in the same columns."""

    def nudge(code: int) -> tuple[FloatArray, FloatArray, Actions]:
        usual = cast(Categorical, logger.actions(rows)).chances
        chances = usual / (1 + STEP * usual[code])
        chances[code] *= 1 + STEP
        score = (rows.action.values == code) - usual[code]
        return score, score, Categorical(chances)

    for code in range(1, len(rows.labels)):
        yield LinearPredictor(width, columns, partial(nudge, code), counted)


def no_logger() -> Actions:
    raise AssertionError("only a relative target asks for the logger, and it always has one")


@dataclass(frozen=True, eq=False)
class Known(Logger):
    """A policy that the user states."""

    policy: Policy

    @property
    def stated(self) -> Policy:
        return self.policy

    def _actions(self, rows: Rows) -> Actions:
        return self.policy.actions(rows, no_logger)

    def describe(self, action: str) -> str:
        return f"known: {self.policy}"

    def assumption(self, action: str, contexts: str) -> str:
        return f"{action} really was chosen as stated"

    def findings(self, rows: Rows, among: BoolArray | bool = True) -> Iterator[Finding]:
        action = rows.action
        actions = self.actions(rows)
        impossible = np.isneginf(actions.log_density(action.values)) & among
        if impossible.any():
            untried = getattr(actions, "untried", ())
            yield Refusal(
                BehaviorError,
                f"the behaviour policy ({self.policy}) gives no chance to {action.name} = "
                f"{action.show(action.values[impossible.argmax()])}, yet {impossible.sum():,} rows "
                "of the log have an action that it rules out, so it is not what chose them. "
                + (f"It names {listing(untried)}, which the log never has. " if untried else "")
                + "Correct it, or leave behavior out to have it estimated."
                + SEVERAL * (among is True),
            )


@dataclass(frozen=True, eq=False)
class Likeliest(Known):
    """One of several stated policies, picked on the training rows."""

    basis = FITTED_MODEL
    trusted = False

    def describe(self, action: str) -> str:
        return f"likeliest candidate: {self.policy}"

    def assumption(self, action: str, contexts: str) -> str:
        return f"the likeliest candidate is the policy that chose {action}"


@dataclass(frozen=True, eq=False)
class Modelled(Logger):
    """A fitted multinomial, Gaussian or scikit-learn model."""

    model: Any
    # One for each of the model's linear predictors that has terms of its own.
    inputs: tuple[RegressorsOf, ...]
    family: str
    form: str
    labels: tuple[object, ...]
    given: tuple[str, ...] = ()  # the terms that no search added, in words
    traits: Traits = field(default_factory=Traits)

    basis = FITTED_MODEL
    trusted = False
    smooth = True

    @property
    def approximate(self) -> bool:
        return self.traits.searched and self.model.approximate

    @property
    def added(self) -> tuple[str, ...]:
        return self.model.added

    @property
    def parameters(self) -> int:
        return max((len(names) for names, _ in self.coefficients().values()), default=1)

    def _actions(self, rows: Rows) -> Actions:
        return self.model.actions(*(inputs(rows) for inputs in self.inputs))

    def describe(self, action: str) -> str:
        return f"{self.family} model for {action}: {self.form}"

    def assumption(self, action: str, contexts: str) -> str:
        return f"{contexts}; the model for {action} is right"

    def coefficients(self) -> dict[str, tuple[tuple[str, ...], FloatArray]]:
        if self.traits.flexible:
            return {}
        if not self.labels:
            return self.model.coefficients()
        names, estimates = self.model.coefficients()
        lines = zip(self.labels[1:], estimates, strict=True)
        return {str(label): (names, line) for label, line in lines}

    def predictors(self, rows: Rows) -> Iterator[LinearPredictor[Actions]]:
        if self.traits.flexible:
            return
        model, (mean, *spread) = self.model, (read(rows) for read in self.inputs)
        if self.labels:
            yield from odds_predictors(self, rows, *whitened(model.form, mean), counted=False)
            return
        given = spread_inputs(mean, *spread)
        yield LinearPredictor(*whitened(model.mean, mean), partial(self._move_doses, rows, 1, 0))
        yield LinearPredictor(*whitened(model.log_sd, given), partial(self._move_doses, rows, 0, 1))

    def _move_doses(
        self, rows: Rows, shift: int, stretch: int
    ) -> tuple[FloatArray, FloatArray, Actions]:
        model, inputs = self.model, [read(rows) for read in self.inputs]
        usual, (mean, sd) = model.modelled(*inputs), model.placed(*inputs)
        dose = rows.action.values if model.warp is None else model.warp.scores(rows.action.values)
        typical = float(np.median(sd))
        moved = rescale(usual, STEP * (shift * typical - stretch * mean), 1 + STEP * stretch)
        score = (moved.log_density(dose) - usual.log_density(dose)) / STEP
        # Whatever the shape, the mean is fitted by weighted least squares and the scale by squares.
        z = (dose - mean) / sd
        return z * typical / sd if shift else z**2 - 1, score, model.unwarped(moved)


def whitened(form: Form, inputs: Regressors) -> tuple[int, Callable[[slice], Matrix]]:
    """How many orthogonal columns a model has, and their values in a run of rows."""
    basis = form.basis(inputs)
    return basis.rank, lambda rows: basis.change.T @ basis.columns(rows)


def wanted_events(logger: Logger, targets: Iterable[Policy], rows: Rows) -> list[Event]:
    """The events that matter to any of these targets."""
    if logger is UNNEEDED:
        return []
    usual, taken = logger.actions(rows), rows.action.values
    laws = (target.known_actions(rows, lambda: usual) for target in targets)
    return list({each.name: each for law in laws for each in events(taken, usual, law)}.values())


def probes(
    model: object,
    rows: Rows,
    contexts: Covariates,
    wanted: Iterable[Event],
    among: IntArray,
    sampling: Sampling,
) -> list[Probe]:
    """What the learner makes of each of a model's events, kept for its repair and its check."""
    key = among.sum()
    return [
        rows.once(model, partial(Probe.of, contexts, each, among, sampling), f"{each.name} {key}")
        for each in wanted
    ]
