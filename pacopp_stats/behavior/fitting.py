"""From the `behavior` option to a fitted logger."""

from dataclasses import dataclass, replace

import numpy as np

from pacopp_stats.arrays import IntArray
from pacopp_stats.behavior.features import Features, widen
from pacopp_stats.behavior.loggers import Known, Likeliest, Logger, Modelled, Stratified, no_logger
from pacopp_stats.behavior.specs import BestOf, Strata
from pacopp_stats.design import Design, Terms, find_label
from pacopp_stats.errors import BehaviorError
from pacopp_stats.models import (
    ChoiceModel,
    DoseModel,
    Inputs,
    Sample,
    check_heaps,
    fit_choices,
    fit_doses,
    fit_estimator,
)
from pacopp_stats.policies import Policy
from pacopp_stats.rows import Rows


@dataclass(frozen=True, eq=False)
class NamedTerms:
    """A behaviour model's terms, as the user wrote them."""

    mean: Terms
    spread: Terms | None

    @property
    def sides(self) -> list[Terms]:
        return [self.mean] if self.spread is None else [self.mean, self.spread]


@dataclass(frozen=True, eq=False)
class _TermInputs:
    design: Design | None  # None where the terms are the formula's own
    features: Features

    def __call__(self, rows: Rows) -> Inputs:
        if self.design is None:
            inputs = Inputs(rows.x, self.features.names, ())
        else:
            inputs = Inputs(self.design.matrix(rows.frame)[0], tuple(self.design.names), ())
        return widen(inputs, self.features.grouping(rows))


def fit_logger(
    behavior: object,
    rows: Rows,
    features: Features,
    contexts: Terms,
    training: IntArray,
    sample: Sample,
    rng: np.random.Generator,
) -> Logger:
    """The logger that the option describes. `sample` is for the models that we fit ourselves."""
    action = rows.action
    if isinstance(behavior, Policy | BestOf):
        logger = (
            Known(behavior)
            if isinstance(behavior, Policy)
            else _likeliest(behavior, rows, training)
        )
        logger.refuse_impossible(rows)
        return logger
    if isinstance(behavior, Strata):
        if not rows.labels:
            raise BehaviorError(
                f"Strata counts the shares of a few actions, but {action.name!r} is a dose. Give "
                "the strata as terms, such as behavior='C(site)', or bin the dose."
            )
        by = () if features.by is None else (features.by,)
        unit = sample.unit
        if unit is not None and sample.kind is not None:
            # Under `by`, a cluster counts once in each group that it has rows in.
            unit = np.unique(unit * len(features.groups) + sample.kind, return_inverse=True)[1]
        return Stratified.count(tuple(dict.fromkeys(behavior.columns + by)), rows, unit)
    if not rows.labels:
        check_heaps(action.values, action.name)
    if behavior is None or isinstance(behavior, NamedTerms):
        return _fit_model(behavior, rows, features, contexts, training, sample)
    count = len(rows.labels) or None
    model = fit_estimator(behavior, features.inputs(rows), action.values, count, training, rng)
    form = " + ".join(features.columns) or "1"
    family = type(behavior).__name__
    return Modelled(model, (features.inputs,), family, form, rows.labels, flexible=True)


def _likeliest(candidates: BestOf, rows: Rows, training: IntArray) -> Likeliest:
    def likelihood(policy: Policy) -> float:
        return policy.actions(rows, no_logger).log_density(rows.action.values)[training].sum()

    return Likeliest(max(candidates.policies, key=likelihood))


def _fit_model(
    named: NamedTerms | None,
    rows: Rows,
    features: Features,
    contexts: Terms,
    training: IntArray,
    sample: Sample,
) -> Modelled:
    if named is None:
        readers, terms, others = [features.inputs], contexts, features.columns
    else:
        designs = [
            None if side.code == contexts.code else Design.fit(side, rows.frame, training)
            for side in named.sides
        ]
        readers = [_TermInputs(design, features) for design in designs]
        terms, sample = named.mean, replace(sample, search=None)
        others = () if features.by is None else (features.by,)
    inputs, *spread = (read(rows) for read in readers)
    model: ChoiceModel | DoseModel
    if not rows.labels:
        family, model = "Gaussian", fit_doses(inputs, rows.action.values, sample, *spread)
    elif spread:
        raise BehaviorError(
            f"terms after a bar model the spread of a dose, but {rows.action.name!r} takes only "
            f"{len(rows.labels)} values. Remove the bar and what follows it."
        )
    else:
        family = "logistic" if len(rows.labels) <= 2 else "multinomial"
        named_labels = (label for target in features.targets for label in target.labels())
        focus = {find_label(label, rows.labels) for label in named_labels}
        sample = replace(sample, focus=tuple(sorted(code for code in focus if code is not None)))
        model = fit_choices(inputs, rows.action.values, len(rows.labels), sample)
    extra = [name for name in others if name not in terms.columns]
    form = " + ".join([terms.text, *extra, *model.added])
    if named is not None and named.spread is not None:
        form += f"; log sd: {named.spread.text}"
    if isinstance(model, DoseModel):
        form = "; ".join([form, *model.beyond_mean])
    return Modelled(model, tuple(readers), family, form, rows.labels, searched=named is None)
