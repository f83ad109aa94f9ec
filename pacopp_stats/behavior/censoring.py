"""G, the chance of not being censored before a time, given the contexts and the action.

It starts as a Kaplan-Meier curve for each action, and gains Cox's slopes where contexts matter.

To search and check it as a logger is, each censored row is paired with one drawn from those still
at risk, in proportion to the model's hazard. If the model is right, nothing about a row then says
which of the two it is. So "was censored" is an event of chance one half, and the same search, the
same general learner and the same check apply.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from pacopp_stats.behavior.estimation.basis import Form
from pacopp_stats.behavior.estimation.choices import fit_choices
from pacopp_stats.behavior.estimation.closing import Closing, find_closing
from pacopp_stats.behavior.estimation.hazards import (
    Baseline,
    cox_slopes,
    expected_counts,
    risk_sets,
)
from pacopp_stats.behavior.estimation.inputs import Covariates, ModelRows, Regressors
from pacopp_stats.behavior.missingness import with_action
from pacopp_stats.behavior.selection.network import is_patchwork
from pacopp_stats.behavior.selection.probe import Event, Probe
from pacopp_stats.behavior.selection.terms import AddedTerm
from pacopp_stats.common.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    members,
    sums_by,
    thinned,
)
from pacopp_stats.common.whitening import whitening
from pacopp_stats.data.rows import Rows
from pacopp_stats.sampling.units import INDEPENDENT, Clustered, Sampling

# Censorings for each slope. With fewer, only a search may bring a context in.
_LOST_PER_SLOPE = 5
_CONTEXTS_LEVEL = 0.01  # of the test by which the given terms enter
# These bound the time: a Cox fit's rows times its squared columns, its rows, and the repairs.
_COX_WORK, _COX_ROWS, _MOST_REPAIRS = 4e6, 20_000, 3
_MOST_PAIRS = 10_000
# A period in which slopes clearly change is halved, if it has so many censorings.
_MOST_HALVINGS, _DRIFT_LEVEL, _FEWEST_TO_DRIFT = 4, 0.01, 80
_MOST_LOG_RISK = 30.0  # Far beyond any hazard ratio that matters, and safe to sum.


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Rows' times, and what their censoring may depend on."""

    time: FloatArray
    censored: BoolArray
    stratum: IntArray
    inputs: Regressors
    unit: IntArray

    @classmethod
    def of(cls, rows: Rows, inputs: Regressors, sampling: Sampling = INDEPENDENT) -> Self:
        """Each of a few actions is a stratum. A dose is one more term."""
        assert rows.censored is not None
        action, stratum = rows.action, np.zeros(len(rows), dtype=int)
        if rows.labels and not rows.many_labels:
            inputs, stratum = replace(inputs, contexts=(*inputs.contexts, action)), action.values
        elif action.name:
            inputs = with_action(inputs, action)
        unit = sampling.spread(np.arange(sampling.count(len(rows))))
        return cls(rows.reward, rows.censored & (rows.reward >= 0), stratum, inputs, unit)

    def take(self, rows: IntArray) -> FollowUp:
        time, censored, stratum = self.time[rows], self.censored[rows], self.stratum[rows]
        return FollowUp(time, censored, stratum, self.inputs.take(rows), self.unit[rows])

    def during(self, start: float, stop: float) -> FollowUp:
        """The same rows, with only this period's censorings."""
        return replace(self, censored=self.censored & (self.time >= start) & (self.time < stop))

    @cached_property
    def strata(self) -> list[IntArray]:
        return members(self.stratum, int(self.stratum.max(initial=0)) + 1)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Censored rows, and then the row drawn for each."""

    rows: IntArray
    time: FloatArray  # of the pair's censoring
    source: FollowUp
    share: float  # of all censorings that are here

    @cached_property
    def inputs(self) -> Regressors:
        return self.source.inputs.take(self.rows)

    @property
    def event(self) -> Event:
        size = len(self.rows)
        return Event("censored", np.arange(size) < size // 2, np.full(size, 0.5))

    @cached_property
    def sampling(self) -> Sampling:
        """A row may be drawn many times."""
        return Clustered("row", self.source.unit[self.rows])

    def probe(self, contexts: Covariates) -> Probe:
        return Probe.of(contexts, self.event, np.arange(len(self.rows)), self.sampling)

    def drifts(self, log_risk: FloatArray) -> bool:
        """Schoenfeld's test: whether the two of a pair differ one way early, and another late."""
        if (size := len(self.rows) // 2) < _FEWEST_TO_DRIFT:
            return False
        columns = np.column_stack([self.inputs.x[:, 1:], log_risk[self.rows]])
        ordered = np.sort(time := self.time[:size])
        ranks = ordered.searchsorted(time) + ordered.searchsorted(time, "right") - size
        parts = ranks[:, None] * (columns[:size] - columns[size:])
        parts /= np.abs(parts).max(axis=0).clip(1e-300)
        bar = -special.ndtri(_DRIFT_LEVEL / 2 / parts.shape[1])
        return bool((np.abs(parts.sum(axis=0)) > bar * np.linalg.norm(parts, axis=0)).any())

    def missed_terms(self, number: int) -> tuple[AddedTerm, ...]:
        """What tells the two of a pair apart: terms that can be read, or else a network."""
        if not (size := len(self.rows)):
            return ()
        bare = Regressors(self.inputs.x[:, :1], self.inputs.names[:1], self.inputs.contexts)
        sample = ModelRows(np.arange(size), None, self.sampling)
        terms = fit_choices(bare, self.event.happened.astype(int), 2, sample).form.terms
        # Several steps along the axes are a poor copy of something that lies across them.
        if terms and not is_patchwork(terms):
            return terms
        probe = self.probe(self.inputs.contexts)
        return (probe.learn(f"network[{number}]"),) if probe.suspicion > 0 else terms


@dataclass(frozen=True, eq=False)
class Hazard:
    """A Cox model for one period, with a baseline for each stratum. It may have no slopes."""

    start: float
    stop: float
    form: Form
    slopes: FloatArray
    given: bool  # whether the given terms have slopes
    baselines: tuple[Baseline, ...]

    @classmethod
    def fit(cls, seen: FollowUp, start: float, stop: float, rng: np.random.Generator) -> Hazard:
        seen = seen.take(np.flatnonzero(seen.time >= start)).during(start, stop)
        model = cls._with(seen, start, stop, (), given=False)
        if model._needs_contexts(seen):
            model = cls._with(seen, start, stop, (), given=True)
        for number in range(1, _MOST_REPAIRS + 1):
            if not (terms := model.pairs(seen, rng).missed_terms(number)):
                break
            model = cls._with(seen, start, stop, (*model.form.terms, *terms), given=model.given)
        return model

    @classmethod
    def _with(
        cls, seen: FollowUp, start: float, stop: float, terms: tuple[AddedTerm, ...], *, given: bool
    ) -> Hazard:
        form = Form.of(seen.inputs, terms)
        slopes, used = np.zeros(len(form.names)), np.ones(len(form.names), dtype=bool)
        used[1 : len(seen.inputs.names)] = given
        if used[1:].any():
            most = int(
                np.clip(_COX_WORK / used.sum() ** 2, 2 * _LOST_PER_SLOPE * used.sum(), _COX_ROWS)
            )
            some = seen.take(_sample(seen.censored, most))
            x = form.basis(some.inputs).columns(slice(None))[used].T
            change = whitening(x)[:, 1:]
            if change.size:
                slopes[used] = change @ cox_slopes(
                    x @ change, some.time, some.censored, some.stratum
                )
        model = cls(start, stop, form, slopes, given, ())
        risk = model.risk(seen)
        fits = (Baseline.fit(seen.time[own], seen.censored[own], risk[own]) for own in seen.strata)
        return replace(model, baselines=tuple(fits))

    def _needs_contexts(self, seen: FollowUp) -> bool:
        """The score test of all the given terms, where there are censorings enough for them."""
        width = len(seen.inputs.names) - 1
        if not 0 < _LOST_PER_SLOPE * width <= seen.censored.sum():
            return False
        seen = seen.take(np.arange(len(seen.time))[thinned(len(seen.time), 5 * _COX_ROWS)])
        expected = np.zeros(len(seen.time))
        for own in seen.strata:
            expected[own] = expected_counts(seen.time[own], seen.censored[own])
        white = seen.inputs.x @ whitening(seen.inputs.x, expected)[:, 1:]
        score = np.sum(((seen.censored - expected) @ white) ** 2) / (expected.sum() or 1)
        return bool(white.size and special.chdtrc(white.shape[1], score) < _CONTEXTS_LEVEL)

    def risk(self, seen: FollowUp) -> FloatArray:
        if not self.slopes.any():
            return np.ones(len(seen.time))
        return np.exp(
            self.form.times(self.slopes, seen.inputs).clip(-_MOST_LOG_RISK, _MOST_LOG_RISK)
        )

    def parts(self, seen: FollowUp) -> Iterator[tuple[IntArray, Baseline, FloatArray]]:
        """Each stratum's rows, its baseline and their risks."""
        risk = self.risk(seen)
        return (
            (own, each, risk[own]) for own, each in zip(seen.strata, self.baselines, strict=False)
        )

    def pairs(self, seen: FollowUp, rng: np.random.Generator) -> Pairs:
        seen, lost, drawn = seen.during(self.start, self.stop), [], []
        for own, _, risk in self.parts(seen):
            order, ends = risk_sets(seen.time[own], seen.censored[own])
            total, ends = risk[order].cumsum(), ends[chosen := seen.censored[own[order]]]
            lost.append(own[order][chosen])
            drawn.append(own[order][total.searchsorted(total[ends] * rng.random(len(ends)))])
        both = np.array([np.concatenate(lost), np.concatenate(drawn)])
        some = both[:, thinned(both.shape[1], _MOST_PAIRS)]
        return Pairs(
            some.ravel(), np.tile(seen.time[some[0]], 2), seen, some.size / max(both.size, 1)
        )


def _sample(censored: BoolArray, most: int) -> IntArray:
    """So many rows, or more if that would hold too few of the censored."""
    most = max(most, min(most // 4 * len(censored) // max(int(censored.sum()), 1), 10 * most))
    return np.arange(len(censored))[thinned(len(censored), most)]


@dataclass(frozen=True, eq=False)
class CensoringModel:
    """A hazard for each period, in order."""

    hazards: tuple[Hazard, ...]
    closing: Closing | None = None

    @classmethod
    def fit(cls, seen: FollowUp, rng: np.random.Generator) -> Self:
        closed = cls((), find_closing(seen.inputs.contexts, seen.time, seen.censored, rng))
        seen = closed.before_closing(seen)

        def periods(start: float, stop: float, halvings: int) -> tuple[Hazard, ...]:
            whole = Hazard.fit(seen, start, stop, rng)
            pairs = whole.pairs(seen, rng)
            if not (halvings and pairs.drifts(np.log(whole.risk(seen)))):
                return (whole,)
            later = pairs.time[pairs.time > pairs.time.min()]
            middle = max(float(np.quantile(pairs.time, 0.5, method="higher")), later.min())
            return periods(start, middle, halvings - 1) + periods(middle, stop, halvings - 1)

        return replace(closed, hazards=periods(0, np.inf, _MOST_HALVINGS))

    def last(self, seen: FollowUp) -> FloatArray:
        """The time at which the study's end stops each row's follow-up, or infinity."""
        closing = self.closing
        return closing.times(seen.inputs.contexts) if closing else np.full(len(seen.time), np.inf)

    def before_closing(self, seen: FollowUp) -> FollowUp:
        """What the hazards are a model of."""
        last = self.last(seen)
        return replace(
            seen, time=np.minimum(seen.time, last), censored=seen.censored & (seen.time < last)
        )

    @property
    def approximate(self) -> bool:
        return any(is_patchwork(each.form.terms) for each in self.hazards)

    def terms(self, given: str) -> str:
        """Its terms in words, or nothing if it has no slopes."""
        words = [given] * any(each.given for each in self.hazards)
        words += [word for each in self.hazards for word in each.form.words]
        return " + ".join(dict.fromkeys(words))

    def chance(self, seen: FollowUp, time: FloatArray | float) -> FloatArray:
        """G just before each row's time."""
        total, time = np.zeros(len(seen.time)), np.broadcast_to(time, len(seen.time))
        for own, baseline, risk in (part for each in self.hazards for part in each.parts(seen)):
            total[own] += risk * baseline.before(time[own])
        return np.exp(-total)

    def falling(self, seen: FollowUp, chance: FloatArray) -> FloatArray:
        """The time at which each row's G falls below this chance, or infinity."""
        left, found = np.full(len(seen.time), -np.log(chance)), self.last(seen)
        for own, baseline, risk in (part for each in self.hazards for part in each.parts(seen)):
            found[own] = np.minimum(found[own], baseline.passing(left[own] / risk))
            left[own] -= risk * baseline.levels[-1]
        return found

    def spared(self, seen: FollowUp, parts: Matrix) -> Matrix:
        """What each row adds to the error of some sums of weighted parts, by moving the baselines.

        A row that is censored hands its weight to those still at risk, and so stands for their
        mean part. Leaving out the slopes' own effect only overstates the variance.
        """
        found, seen = np.zeros(parts.shape), self.before_closing(seen)
        for hazard in self.hazards:
            censored = seen.during(hazard.start, hazard.stop).censored
            for own, _, risk in hazard.parts(seen):
                order, ends = risk_sets(seen.time[own], censored[own])
                rows, risk = own[order], risk[order]
                at_risk = risk.cumsum()[ends]
                handed = censored[rows] * (parts[:, rows] * risk).cumsum(axis=1)[:, ends] / at_risk
                due = sums_by(ends, len(ends), handed / at_risk)[:, ::-1].cumsum(axis=1)[:, ::-1]
                found[:, rows] += handed - risk * due
        return found
