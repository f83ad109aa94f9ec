"""The chance that a reward is recorded, given the context and the action."""

from dataclasses import dataclass, replace

import numpy as np

from pacopp_stats.behavior.estimation.choices import ChoiceModel, fit_choices
from pacopp_stats.behavior.estimation.inputs import ModelRows, Regressors
from pacopp_stats.behavior.features import Features, with_covariates
from pacopp_stats.behavior.loggers import probes
from pacopp_stats.behavior.selection.probe import Event, Probe, repaired
from pacopp_stats.behavior.selection.terms import AddedTerm
from pacopp_stats.common.arrays import Array, FloatArray, IntArray, Selection, blocks
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.limits import MAX_ACTIONS, check_chances
from pacopp_stats.data.rows import Rows
from pacopp_stats.policies.distributions import Actions, Categorical, Density
from pacopp_stats.sampling.units import Sampling

# So few gaps say nothing of where gaps fall, and the given terms would invent a hole around them.
_FEW_GAPS = 5


def with_action(inputs: Regressors, action: Covariate) -> Regressors:
    """Many items get no column each, but the search may still pick any of them out."""
    entering = [action] * (len(action.levels or ()) <= MAX_ACTIONS)
    return replace(with_covariates(inputs, entering), contexts=(*inputs.contexts, action))


@dataclass(frozen=True, eq=False)
class MissingnessModel:
    """A logistic model of whether the reward was recorded, whose form is chosen from the data."""

    model: ChoiceModel
    features: Features
    # Whether a search had to choose every term but the action.
    bare: bool = False

    @classmethod
    def fit(cls, rows: Rows, features: Features, sample: ModelRows) -> MissingnessModel:
        inputs, gaps = features.inputs(rows), int(np.isnan(rows.reward).sum())
        bare = gaps <= _FEW_GAPS
        inputs = with_action(features.bare_inputs(rows) if bare else inputs, rows.action)
        if rows.labels and not rows.many_labels:
            sample = sample.split_by(rows.action.values, len(rows.labels))
        recorded, among = (~np.isnan(rows.reward)).astype(int), sample.search
        assert among is not None

        def fit(kept: tuple[AddedTerm, ...] | None) -> MissingnessModel:
            searching = replace(sample, search=None) if kept is None else sample
            return cls(fit_choices(inputs, recorded, 2, searching, kept or ()), features, bare)

        return repaired(
            fit,
            lambda model: model.probes(rows, among, sample.sampling),
            lambda each: each.model.boxes,
        )

    def inputs(self, rows: Rows) -> Regressors:
        return self.features.bare_inputs(rows) if self.bare else self.features.inputs(rows)

    @property
    def added(self) -> tuple[str, ...]:
        return self.model.added

    def probes(self, rows: Rows, among: IntArray, sampling: Sampling) -> list[Probe]:
        """Where the general learner thinks that rewards are lost more often than this says."""
        contexts = (*self.features.contexts(rows), rows.action)
        event = Event("recorded", ~np.isnan(rows.reward), self.chance(rows))
        return probes(self, rows, contexts, [event], among, sampling)

    def _chance(self, inputs: Regressors, action: Covariate, taken: Array) -> FloatArray:
        taken = np.broadcast_to(taken, len(inputs.x))
        chance = np.empty(len(taken))
        for block in blocks(len(taken), 4):
            part = with_action(inputs.take(block), replace(action, values=taken[block]))
            chance[block] = self.model.actions(part).chances[1]
        return chance

    def chance(self, rows: Rows) -> FloatArray:
        """For each row, at the action that it took."""
        action, inputs = rows.action, self.inputs
        return rows.once(self, lambda: self._chance(inputs(rows), action, action.values))

    def thin(self, logger: Density, target: Actions | None, rows: Rows) -> Density:
        """The logger's chance of taking each action and also recording its reward."""
        inputs = self.inputs(rows)
        if not isinstance(logger, Categorical):
            return _RecordedDoses(logger, self, inputs, rows.action)
        check_chances(len(rows), len(rows.labels))
        chances = np.zeros((len(rows.labels), len(rows)))
        wanted = target if isinstance(target, Categorical) else logger
        for code in np.flatnonzero(wanted.chances.any(axis=1)):
            chances[code] = logger.chances[code] * self._chance(inputs, rows.action, np.array(code))
        return Categorical(chances)


@dataclass(frozen=True, eq=False)
class _RecordedDoses:
    logger: Density
    recording: MissingnessModel
    inputs: Regressors
    action: Covariate

    def log_density(self, taken: Array) -> FloatArray:
        nodes = np.atleast_2d(taken)
        chances = [self.recording._chance(self.inputs, self.action, node) for node in nodes]
        with np.errstate(divide="ignore"):
            return self.logger.log_density(taken) + np.log(chances).reshape(taken.shape)

    def take(self, rows: Selection) -> _RecordedDoses:
        return replace(self, logger=self.logger.take(rows), inputs=self.inputs.take(rows))
