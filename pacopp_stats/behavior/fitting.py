"""From the `behavior` option to a fitted logger."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from pacopp_stats.behavior.clusters import with_habits
from pacopp_stats.behavior.estimation.choices import ChoiceModel, fit_choices
from pacopp_stats.behavior.estimation.doses import DoseModel, fit_doses
from pacopp_stats.behavior.estimation.estimators import fit_estimator
from pacopp_stats.behavior.estimation.inputs import Regressors
from pacopp_stats.behavior.features import Features, LoggerData, with_covariates
from pacopp_stats.behavior.loggers import (
    Known,
    Likeliest,
    Logger,
    Modelled,
    RegressorsOf,
    Traits,
    no_logger,
    probes,
    wanted_events,
)
from pacopp_stats.behavior.propensities import Propensities
from pacopp_stats.behavior.selection.probe import Probe, repaired
from pacopp_stats.behavior.selection.terms import AddedTerm
from pacopp_stats.behavior.specs import BestOf, Strata
from pacopp_stats.behavior.strata import fit_strata
from pacopp_stats.common.arrays import take_rows
from pacopp_stats.common.whitening import whitening
from pacopp_stats.data.labels import find_label
from pacopp_stats.data.limits import check_chances
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import BehaviorError
from pacopp_stats.formula.matrices import Design
from pacopp_stats.formula.terms import Terms
from pacopp_stats.policies import Logged, Policy

# With this many columns, and fewer rows than this for each, a model learns its own noise.
_MANY_COLUMNS, _ROWS_PER_COLUMN = 30, 10
# Such columns stay out of the model unless together they predict the action at this level.
_CROWDED_LEVEL = 0.001


@dataclass(frozen=True, eq=False)
class NamedTerms:
    """A behaviour model's terms, as the user wrote them."""

    mean: Terms
    spread: Terms | None

    @property
    def sides(self) -> list[Terms]:
        return [self.mean] if self.spread is None else [self.mean, self.spread]


def fit_logger(behavior: object, log: LoggerData, rng: np.random.Generator) -> Logger:
    """The logger that the option describes."""
    rows, features, action = log.rows, log.features, log.rows.action
    if isinstance(behavior, Logged):
        return Propensities.fit(behavior, rows, features, log.split)
    if isinstance(behavior, Policy):
        return Known(behavior)
    if isinstance(behavior, BestOf):
        return _likeliest(behavior, log)
    if isinstance(behavior, Strata):
        return fit_strata(behavior, log)
    if behavior is None:
        return with_habits(_searched(log), log, partial(_repaired, log))
    if isinstance(behavior, NamedTerms):
        return _named(behavior, log)
    count = len(rows.labels) or None
    model = fit_estimator(
        behavior, features.inputs(rows), action.values, count, log.split.training, rng
    )
    form = " + ".join(features.columns) or "1"
    family = type(behavior).__name__
    return Modelled(
        model, (features.inputs,), family, form, rows.labels, traits=Traits(flexible=True)
    )


def _likeliest(candidates: BestOf, log: LoggerData) -> Likeliest:
    def likelihood(policy: Policy) -> float:
        logs = policy.actions(log.rows, no_logger).log_density(log.rows.action.values)
        return logs[log.split.training].sum()

    return Likeliest(max(candidates.policies, key=likelihood))


def _term_inputs(design: Design | None, features: Features, rows: Rows) -> Regressors:
    """The columns of some named terms, or with no `design` those of the formula's own."""
    if design is None:
        inputs = Regressors(rows.x, features.names, ())
    else:
        inputs = Regressors(design.matrix(rows.frame)[0], tuple(design.names), ())
    return with_covariates(inputs, features.groups(rows))


def _named(named: NamedTerms, log: LoggerData) -> Modelled:
    rows, by = log.rows, log.features.grouping.columns
    if rows.labels and named.spread is not None:
        raise BehaviorError(
            f"terms after a bar model the spread of a dose, but {rows.action.name!r} takes only "
            f"{len(rows.labels)} values. Remove the bar and what follows it."
        )
    designs = [
        None if side.code == log.contexts.code else Design.fit(side, rows.frame, log.split.training)
        for side in named.sides
    ]
    readers = tuple(partial(_term_inputs, design, log.features) for design in designs)
    given = [named.mean.text, *(name for name in by if name not in named.mean.columns)]
    logger = _model(log, readers, given, None)
    if named.spread is None:
        return logger
    return replace(logger, form=f"{logger.form}; log sd: {named.spread.text}")


def _searched(log: LoggerData) -> Modelled:
    """The formula's terms and what a search adds; or, where those are too many, what it picks."""
    features, rows = log.features, log.rows
    width = len(features.inputs(rows).names)
    if width >= _MANY_COLUMNS and len(rows) < _ROWS_PER_COLUMN * width:
        sparse = _repaired(log, features.bare_inputs, [])
        if not _predicts_residuals(sparse, log):
            return sparse
    others = [name for name in features.columns if name not in log.contexts.columns]
    return _repaired(log, features.inputs, [log.contexts.text, *others])


def _predicts_residuals(logger: Modelled, log: LoggerData) -> bool:
    """The F test of all the given columns, on what a model leaves unexplained."""
    rows = np.unique(log.sample.searched()[0])
    x = take_rows(log.features.inputs(log.rows).x, rows)
    white = x @ whitening(x)
    df, spare = white.shape[1] - 1, len(rows) - white.shape[1]
    wanted = wanted_events(logger, log.targets, log.rows)
    for event in wanted if df > 0 and spare > 0 else ():
        residuals = (event.happened - event.chance)[rows]
        residuals -= residuals.mean()
        explained = np.sum((residuals @ white) ** 2) / len(rows) / (residuals @ residuals or 1)
        # With no effect, 1 − R² follows a beta law.
        if special.betainc(spare / 2, df / 2, max(1 - explained, 0)) < _CROWDED_LEVEL / len(wanted):
            return True
    return False


def _repaired(log: LoggerData, inputs: RegressorsOf, given: list[str]) -> Modelled:
    rows, features, among = log.rows, log.features, log.sample.search
    assert among is not None

    def probe(logger: Modelled) -> list[Probe]:
        wanted = wanted_events(logger, log.targets, rows)
        return probes(logger, rows, features.contexts(rows), wanted, among, log.sample.sampling)

    return repaired(
        partial(_model, log, (inputs,), given),
        probe,
        (lambda logger: logger.model.boxes) if rows.labels else None,
    )


def _model(
    log: LoggerData,
    readers: tuple[RegressorsOf, ...],
    given: list[str],
    kept: tuple[AddedTerm, ...] | None,
) -> Modelled:
    """A multinomial or Gaussian model. `given` has its given terms in words.

    A search starts with the `kept` terms; if they are None, there is no search.
    """
    rows, sample = log.rows, replace(log.sample, search=None) if kept is None else log.sample
    kept = kept or ()
    inputs, *spread = (read(rows) for read in readers)
    model: ChoiceModel | DoseModel
    if rows.labels:
        check_chances(len(rows), len(rows.labels))
        family = "logistic" if len(rows.labels) <= 2 else "multinomial"
        named = (label for target in log.targets for label in target.labels())
        focus = {find_label(label, rows.labels) for label in named}
        sample = replace(sample, focus=tuple(sorted(code for code in focus if code is not None)))
        model = fit_choices(inputs, rows.action.values, len(rows.labels), sample, kept)
        beyond: tuple[str, ...] = ()
    else:
        family = "Gaussian"
        model = fit_doses(inputs, rows.action.values, sample, next(iter(spread), None), kept)
        beyond = model.beyond_mean
    form = "; ".join([" + ".join([*given, *model.added]) or "1", *beyond])
    traits = Traits(searched=sample.search is not None, refittable=True)
    return Modelled(model, readers, family, form, rows.labels, tuple(given), traits)
