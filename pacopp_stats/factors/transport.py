"""The factor for a population that is given as a frame of new contexts.

The frame is stacked under the log, and a model is found for which of the two a row is from, as for
an action. A log row's factor is the odds of the frame, up to a cap. What the cap cuts off is
measured on the frame's own rows, so it includes any of its cases that have no like in the log.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pacopp_stats.behavior.estimation.choices import ChoiceModel, fit_choices
from pacopp_stats.behavior.estimation.inputs import ModelRows, Regressors
from pacopp_stats.behavior.features import Features
from pacopp_stats.behavior.loggers import FITTED_MODEL
from pacopp_stats.behavior.selection.probe import Event, Probe, repaired
from pacopp_stats.behavior.selection.scan import describe_rows
from pacopp_stats.behavior.selection.terms import AddedTerm
from pacopp_stats.checks.gaps import PolicyGaps
from pacopp_stats.checks.misfit import Misfit, find_misfit
from pacopp_stats.checks.positivity import never_tried
from pacopp_stats.common.arrays import FloatArray
from pacopp_stats.common.findings import Caution, Finding, Refusal
from pacopp_stats.common.rounding import percent
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import DataError, OverlapError, PacoppError, counted, listing
from pacopp_stats.factors.allowance import allowance_words, allowed_for
from pacopp_stats.factors.chain import Account, Factor, TargetCases, Weighting
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.prediction.domain import LEAST_SHARE
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.population import raise_few_cases, raise_in_population
from pacopp_stats.weights.ratios import Ratios

if TYPE_CHECKING:
    from pacopp_stats.pipeline.records import Fit

# With fewer of the frame's rows, or fewer than two for each term, the model would be mostly noise.
_FEWEST_CASES = 30
# Raising the cap by 1 costs the test about this many of the log's rows' worth of coverage.
_CAP_PRICE = 10.0


def fit_transport(log: PreparedLog) -> Factor | None:
    if (frame := log.options.target_frame) is None:
        return None
    # Whatever else drives the action is allowed for too, if the frame has it.
    others = tuple(name for name in log.features.others if name in frame)
    features = replace(log.features, others=others, targets=(), derived=())
    cases, lacking, unseen = _read_cases(log, features, frame)
    pairs = zip(features.contexts(log.rows), features.contexts(cases), strict=True)
    inputs = _Alike(features, tuple(_coarser_decimals(*pair) for pair in pairs))
    own, new = inputs(log.rows), inputs(cases)
    if len(cases) < (least := max(_FEWEST_CASES, 2 * len(own.names))):
        raise_few_cases(len(cases), len(frame), least)
    pairs = zip(own.contexts, new.contexts, strict=True)
    contexts = tuple(replace(one, values=np.append(one.values, two.values)) for one, two in pairs)
    stack = Regressors(np.asfortranarray(np.vstack((own.x, new.x))), own.names, contexts)
    every = np.arange(len(stack.x))
    logged, sampling = every < len(log.rows), log.split.sampling.followed_by(len(cases))

    def fit(kept: tuple[AddedTerm, ...] | None) -> ChoiceModel:
        sample = ModelRows(None if kept is None else every, None, sampling)
        return fit_choices(stack, logged.astype(int), 2, sample, kept or ())

    @cache
    def probes(model: ChoiceModel) -> list[Probe]:
        chance = np.broadcast_to(model.actions(stack).chances[1], len(every))
        return [Probe.of(contexts, Event("logged", logged, chance), every, sampling)]

    model = repaired(fit, probes, lambda each: each.boxes)
    (probe,), prior = probes(model), len(cases) / len(log.rows)
    chance = np.broadcast_to(model.actions(stack).chances[1], len(every))
    odds = _odds(chance, prior)
    caps = np.geomspace(1, max(odds[logged].max(), 1), 30)
    prices = [_cut_off(odds[~logged], cap).mean() + _CAP_PRICE * cap / logged.sum() for cap in caps]
    cap = float(caps[np.argmin(prices)])
    unlike = never_tried(chance, logged, np.ones(len(every), dtype=bool)) | (chance == 0)
    lost = np.where(unlike, 1, _cut_off(odds, cap))[~logged]

    # The check, as of a target that takes the log's side, wherever the frame has cases.
    side = Covariate("the source", logged.astype(int), ("population", "log"))
    wanted = Categorical(np.array([0 * chance, (1 - chance) / (1 - chance).mean()]))
    gaps = PolicyGaps.of(side, wanted, Categorical(np.array([1 - chance, chance])), 2 * cap)
    outlines, epsilon = [probe.outlines(len(every))], log.options.epsilon
    misfit = find_misfit(contexts, gaps, outlines, epsilon=epsilon, sampling=sampling)

    codes, count = features.grouping.codes, len(features.grouping)
    sizes = np.bincount(codes(log.rows.frame).clip(0), None, count).clip(1)
    unreached = np.bincount(codes(cases.frame), lost, count) / sizes / prior
    need = np.where(unlike, np.inf, odds)[~logged]
    target = TargetCases(cases, features.contexts(cases), need, unseen, lacking)
    return Transport(model, inputs, prior, cap, unreached, target, misfit)


@dataclass(frozen=True, eq=False)
class _Alike:
    """A model's inputs, with each context that the search reads rounded alike in both sources.

    Otherwise the values between one source's round numbers would pass for holes in it.
    """

    features: Features
    decimals: tuple[int | None, ...]

    def __call__(self, rows: Rows) -> Regressors:
        inputs = self.features.inputs(rows)
        contexts = (
            each if digits is None else replace(each, values=each.values.round(digits))
            for each, digits in zip(inputs.contexts, self.decimals, strict=True)
        )
        return replace(inputs, contexts=tuple(contexts))


def _coarser_decimals(own: Covariate, new: Covariate) -> int | None:
    """Those of whichever was recorded to fewer, unless so few would blur the log's own spread."""
    if own.levels is not None or not (spread := own.values.std()):
        return None
    fewest = math.ceil(-math.log10(1.5 * spread))
    for digits in range(fewest, fewest + 4):
        for values in own.values, new.values:
            # One or two round values may be no sign of rounding.
            enough = digits > fewest or len(np.unique(values)) > 2
            if enough and np.allclose(values, values.round(digits), rtol=1e-7, atol=0):
                return digits
    return None


def _odds(chance: FloatArray, prior: float) -> FloatArray:
    """The frame's density over the log's, from the chance of being a row of the log."""
    return (1 - chance) / np.maximum(chance, 1e-12) / prior


def _cut_off(odds: FloatArray, cap: float) -> FloatArray:
    return 1 - cap / np.maximum(odds, cap)


def _read_cases(log: PreparedLog, features: Features, frame: pd.DataFrame) -> tuple[Rows, int, int]:
    """The frame's usable rows, and how many others lack a context, or have a new level."""
    reader = log.reader
    try:
        columns = reader.schema.read(frame, features.columns, outside=reader.domain.excludes(frame))
        x, unseen = reader.design.matrix(columns.frame)
    except PacoppError as error:
        raise_in_population(error)
    new = np.any([*unseen.values(), features.grouping.codes(columns.frame) < 0], axis=0)
    rows = replace(Rows.undecided(frame, columns, reader.hidden), x=x)
    lacking = len(frame) - len(x) - columns.blank - columns.outside
    return rows.take(np.flatnonzero(~new)), lacking, int(new.sum())


@dataclass(frozen=True, eq=False)
class Transport(Factor):
    """`prior` is the frame's size over the log's. `unreached` has a value for each group."""

    model: ChoiceModel
    inputs: _Alike
    prior: float
    cap: float
    unreached: FloatArray
    cases: TargetCases
    misfit: Misfit

    picks_cases = True

    @property
    def whom(self) -> str:
        return "cases like those of the frame given as population"

    def apply(self, before: Ratios, rows: Rows) -> Ratios:
        chance = self.model.actions(self.inputs(rows)).chances[1]
        odds = np.broadcast_to(np.minimum(_odds(chance, self.prior), self.cap), len(rows))
        unreached = self.unreached[self.inputs.features.grouping.codes(rows.frame)]
        # Clusters are already weighted by their rows, and so must this be.
        unreached = unreached * before.sizes
        # A fitted weight earns no credit above the cap.
        after = replace(before.among(odds), trusted=None, ceiling=None, unreached=unreached)
        after = replace(after, estimated=before.estimated or not before.recorded)
        return allowed_for(after, self.model.approximate)

    def check(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        if self.cases.lacking:
            yield Caution(
                f"{counted(self.cases.lacking, 'row')} of population lack a context, so the "
                "promise is for cases like the others. Fill the gaps to speak for them too."
            )
        if self.cases.unseen:
            yield Caution(
                f"{counted(self.cases.unseen, 'row')} of population have a level that the log "
                "lacks, so the promise is for cases like the others. Check its spelling."
            )
        if (share := self.cases.usable * log.request.domain.share) < LEAST_SHARE:
            yield Refusal(
                OverlapError,
                f"the log can speak for only {percent(share)} of population's cases, since "
                "the rest lack a context or have a level that is new to it. Mend those, or give "
                "only the cases that you mean.",
            )
        if self.misfit.failed:
            yield from self.explain(log, weighting)
            yield Refusal(
                DataError,
                "no model that was tried explains how population differs from the log: "
                f"{self.misfit.where}. Limits built on it could break the promise. Give the "
                "population as a condition on the log's own columns, or use fewer contexts.",
            )

    def explain(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        unlike = np.isinf(self.cases.need)
        if unlike.mean() >= log.options.epsilon:
            where = describe_rows(self.cases.contexts, unlike)
            yield Refusal(
                OverlapError,
                f"the log has no cases like {percent(unlike.mean())} of population's"
                f"{where and f', where {where}'}, so it cannot speak for them. Check that both "
                "use the same units, or give a population nearer to the log.",
            )

    def account(self, fit: Fit) -> Account:
        given = listing(self.inputs.features.columns, most=30, quote=False) or "nothing"
        form = " + ".join(["the formula's terms", *self.model.added])
        return Account(
            (f"given {given}, the population's cases respond as the log's do",),
            basis=FITTED_MODEL,
            caveat=allowance_words(self.model.approximate, "the population").strip(),
            sentence="Each row was also weighted by the odds that its contexts were the target "
            f"population's and not the log's, from a logistic model in {form}.",
        )
