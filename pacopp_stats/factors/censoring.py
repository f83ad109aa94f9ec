"""The factor for censored times: 1 / G where the time was seen, and 0 where it was not.

It reads the outcome, so it has no excess and is not capped. The test counts each miss at it
instead, and needs a bound on what that adds to a row's weight. Where a row would pass the bound
before the horizon, its follow-up is taken to stop. If it is still at risk then, only limits that
hold every later time cover it. That costs a floor nothing unless it lies later still.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from pacopp_stats.behavior.censoring import CensoringModel, FollowUp
from pacopp_stats.behavior.features import Features
from pacopp_stats.behavior.loggers import FITTED_MODEL
from pacopp_stats.checks.gaps import PolicyGaps, PopulationGaps
from pacopp_stats.checks.misfit import Misfit, find_misfit
from pacopp_stats.checks.outcomes import OutcomeRegression
from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix
from pacopp_stats.common.findings import Finding, Refusal, Verdict
from pacopp_stats.common.rounding import percent
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.limits import MAX_ACTIONS
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import BehaviorError, OverlapError, counted, listing
from pacopp_stats.factors.allowance import allowance_words, allowed_for
from pacopp_stats.factors.chain import Account, Factor, Weighting
from pacopp_stats.learners.completion import completed_times
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.sampling.units import INDEPENDENT, Sampling
from pacopp_stats.study.follow_up import rounded_down
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.weights.ratios import Ratios

if TYPE_CHECKING:
    from pacopp_stats.pipeline.records import Fit

# The bound, as a share of the units and of their root. The first leaves room for a threshold in a
# small log, and the second keeps its price below that of the noise in a large one.
_OF_UNITS, _OF_ROOT = 1 / 100, 1 / 3
# A horizon to which under this share of cases would be followed is beyond the study.
_NEAR_ZERO = 0.05
# No log has rows enough with a smaller G to average over.
_UNREACHED = 0.02
_HALF = Categorical.constant(np.array([0.5, 0.5]))


def fit_censoring(log: PreparedLog) -> Factor | None:
    if (horizon := log.reader.horizon) is None:
        return None
    units = log.split.sampling.count(len(log.rows)) * log.stands_for / len(log.split.grouping)
    most = min(_OF_UNITS * units, _OF_ROOT * units**0.5)
    seen = FollowUp.of(log.rows, log.features.inputs(log.rows), log.split.sampling)
    fitted, rng = _modelled(log), log.options.rng("censoring")
    model = CensoringModel.fit(seen.take(fitted), rng)
    return Censoring(model, log.features, horizon, most, ranged=not log.partitioned)


@dataclass(frozen=True, eq=False)
class Censoring(Factor):
    """Censoring is independent of the time, given the contexts and the action."""

    model: CensoringModel
    features: Features
    horizon: float
    most: float  # that it may add to a weight
    ranged: bool  # whether the rows at hand are all that there are, so that theirs is the bound

    def _seen(self, rows: Rows, sampling: Sampling = INDEPENDENT) -> FollowUp:
        return FollowUp.of(rows, self.features.inputs(rows), sampling)

    def _least(self, weight: FloatArray | float) -> FloatArray:
        """The G at which follow-up stops."""
        return np.maximum(weight / (weight + self.most), _UNREACHED)

    def apply(self, before: Ratios, rows: Rows) -> Ratios:
        seen, least = rows.once(self, lambda: self._seen(rows)), self._least(before.weight)
        stop, blank = self.model.falling(seen, least), np.isnan(seen.time)
        stopped = (seen.time >= stop) & (stop < self.horizon)
        chances = (self.model.chance(seen, t) for t in (seen.time, np.minimum(seen.time, stop)))
        whole, held = (np.where(blank, 1, 1 / each.clip(1e-12)) for each in chances)
        held, most = np.minimum(held, 1 / least) * (stopped | ~seen.censored), self.most
        if self.ranged:
            last = self.model.chance(seen, np.minimum(self.model.last(seen), self.horizon))
            most = np.max(before.weight * (1 / np.maximum(last, least) - 1))
        after = before.with_censoring(whole * ~seen.censored, held, float(most))
        after = replace(after, at_least=np.where(stopped, stop, np.nan))
        return allowed_for(after, self.model.approximate)

    def completed(self, log: PreparedLog, chosen: IntArray, reward: FloatArray) -> FloatArray:
        rows, rng = log.rows.take(chosen), log.options.rng("censored times")
        seen, halves = self._seen(rows), log.split.sampling.take(chosen).alternate(len(chosen))

        def regress(logs: FloatArray) -> FloatArray:
            return OutcomeRegression.fit(replace(rows, reward=logs), halves).taken

        times = completed_times(reward, seen.censored | (reward >= self.horizon), regress, rng)
        if "upper" in log.options.side.ends and seen.censored.any():
            # The limits must hold the horizon for those who outlast their follow-up.
            usual = min(len(rows.labels) or 1, MAX_ACTIONS) if log.request.weighed else 1
            stop = CensoringModel.fit(seen, rng).falling(seen, self._least(usual))
            times = np.where(times >= stop, np.inf, times)
        return np.minimum(times, self.horizon)

    def spared(self, rows: Rows, parts: Matrix) -> Matrix:
        known, spared = np.flatnonzero(~np.isnan(rows.reward)), np.zeros(parts.shape)
        spared[:, known] = self.model.spared(self._seen(rows).take(known), parts[:, known])
        return spared

    def _misfit(self, log: PreparedLog, weight: FloatArray) -> Misfit:
        """The worst period's. A gap is weight that the model misplaces among these rows."""
        rows = _modelled(log)
        seen, weight = self._seen(log.rows, log.split.sampling).take(rows), weight[rows]
        seen = self.model.before_closing(seen)
        worst, rng = Misfit(0.0, False, ""), log.options.rng("censoring check")
        for pairs in (each.pairs(seen, rng) for each in self.model.hazards):
            chance = self.model.chance(seen.take(pairs.rows), pairs.time)
            sizes = weight[pairs.rows] / np.maximum(chance, self._least(weight[pairs.rows]))
            if not (scale := sizes.sum() / (weight.sum() * pairs.share or 1)):
                continue
            event = Covariate("follow-up", 1 * pairs.event.happened, ("continued", "censored"))
            gaps = PolicyGaps.of(event, Categorical.constant(np.array([0.0, 1.0])), _HALF, 2)
            contexts = (*pairs.inputs.contexts, Covariate(log.reader.reward_name, pairs.time))
            found = find_misfit(
                contexts,
                PopulationGaps(gaps, sizes / sizes.mean()),
                [pairs.probe(contexts).outlines(len(sizes))],
                epsilon=log.options.epsilon / scale,
                sampling=pairs.sampling,
            )
            worst = max(worst, replace(found, gap=found.gap * scale), key=lambda each: each.gap)
        return worst

    def _followed(self, rows: Rows) -> FloatArray:
        """Each row's chance of being followed to the horizon."""
        seen = rows.once(self, lambda: self._seen(rows))
        return self.model.chance(seen, self.horizon) * (self.model.last(seen) >= self.horizon)

    def check(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        rows, name, weight = log.rows, log.reader.reward_name, _held(log, weighting)
        followed = weight @ self._followed(rows) / weight.sum() if weight.any() else 1.0
        if followed < _NEAR_ZERO and not _is_chosen(log):
            yield Refusal(
                OverlapError,
                f"only {percent(followed)} of cases would be followed to horizon="
                f"{self.horizon:g}, so the log cannot say how many last that long. {_advice(log)}",
            )
        if (misfit := self._misfit(log, weight)).failed:
            yield Refusal(
                BehaviorError,
                f"no model that was tried explains when {name} is censored: {misfit.where}. "
                "Weighting by it could break the promise. Give an earlier horizon, or terms in the "
                "formula that say who is followed for how long.",
            )
        lost = counted(int(np.count_nonzero(self._seen(rows).censored)), "row")
        found = f"{lost} before {self.horizon:g}; {percent(followed)} would be followed that long"
        remedy = "So few widen the limits. An earlier horizon may narrow them."
        yield Verdict("Censoring", followed, found).unless(followed > 0.15, "note", remedy)

    def unseen(self, log: PreparedLog, weighting: Weighting) -> float:
        ratios, weight = weighting.ratios, _held(log, weighting)
        held, stop = 1 + cast(FloatArray, ratios.markup), cast(FloatArray, ratios.at_least)
        lost = (self._followed(log.rows) < _UNREACHED) & (stop >= 0)
        return float(weight @ (held * lost) / (weight.sum() or 1))

    def account(self, fit: Fit) -> Account:
        log, name = fit.log, fit.log.reader.reward_name
        action = log.rows.action.name
        given = listing([*self.features.columns, action], most=31, quote=False)
        each = f" for each {action}" * bool(log.rows.labels and not log.rows.many_labels)
        terms, periods = (
            self.model.terms(log.request.formula.contexts.text),
            len(self.model.hazards),
        )
        form = f"Cox model with a baseline{each}: {terms}" if terms else f"Kaplan-Meier{each}"
        form += f"; slopes for each of {periods} periods" * bool(terms and periods > 1)
        if closing := self.model.closing:
            form += f"; a closing date, by {closing.name}"
        # To which all but a few have some chance of being followed.
        ends = self.model.falling(self._seen(log.rows), np.array(2 * _UNREACHED))
        safe = float(np.quantile(np.minimum(ends, self.horizon), 0.01, method="lower"))
        horizon, chosen = f"{self.horizon:g}", ", chosen on the training rows" * _is_chosen(log)
        return Account(
            (f"censoring says nothing of {name}, given {given}",),
            basis=FITTED_MODEL,
            caveat=allowance_words(self.model.approximate, "censoring").strip(),
            sentence=f"Times were cut at {horizon}{chosen}, and those seen were weighted by the "
            f"inverse of their estimated chance of not being censored ({form}).",
            scope=(("Horizon", f"{horizon}{chosen}. A value there means at least {horizon}."),),
            models=(("Censoring", form),),
            remedy=f"Fit with an earlier horizon, such as {rounded_down(safe):g}." * bool(safe),
        )


def _modelled(log: PreparedLog) -> IntArray:
    """All rows with a time: a curve from training rows alone would add its noise to the test."""
    rows = log.split.positions(log.split.as_promised())
    return rows[~np.isnan(log.rows.reward[rows])]


def _held(log: PreparedLog, weighting: Weighting) -> FloatArray:
    """Each row's weight, where no one row may decide."""
    return np.minimum(log.by_row(weighting.ratios.weight), np.sqrt(len(log.rows)))


def _is_chosen(log: PreparedLog) -> bool:
    survival = log.request.formula.survival
    return survival is not None and survival.horizon is None


def _advice(log: PreparedLog) -> str:
    advised = log.reader.advised_horizon(log.rows.source, log.rows.columns)
    return f"Give an earlier horizon, such as {advised:g}, or leave it out to have one chosen."
