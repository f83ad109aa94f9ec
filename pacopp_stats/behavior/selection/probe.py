"""Asking a general learner whether a model of the actions has missed something, and repairing it.

Any model is first reduced to a few yes-or-no events, such as "the row got the drug", or "its dose
was among the highest for its context", so that one learner serves for all.

A network is fitted to each half of the rows, starting from the model's own chance of an event, and
scores the other half. If the model is right, those scores say nothing of which rows had the event.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from pacopp_stats.behavior.estimation.inputs import Covariates, take_covariates
from pacopp_stats.behavior.selection.corners import find_corner
from pacopp_stats.behavior.selection.network import Dip, Encoding, fit_dip
from pacopp_stats.behavior.selection.ovals import find_oval
from pacopp_stats.behavior.selection.planes import Slab, find_slab, find_wedge, log_likelihoods
from pacopp_stats.behavior.selection.rules import Box
from pacopp_stats.behavior.selection.terms import AddedTerm
from pacopp_stats.common.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    Selection,
    take_lines,
    thinned,
)
from pacopp_stats.policies.catalogues import Catalogue
from pacopp_stats.policies.distributions import Actions, Categorical
from pacopp_stats.sampling.units import INDEPENDENT, Sampling

# Each action that a target wants this often is an event of its own, up to so many. Beyond that,
# the one event is that the target favours the action taken.
_LEAST_SHARE, _MOST_ACTIONS = 0.01, 5
# A dose is high or low if it lies in this share at one end of the logger's law.
_TAIL = 0.3
# The shares of rows, from either end of the scores, in which events are counted.
_SHARES = np.array([0.03, 0.06, 0.12, 0.25, 0.5])
# For the lowest scores, the highest and the slab: whether events are thought rarer or commoner.
_SIGNS = np.repeat([-1, 1, -1], [5, 5, 1])
# Each half trains the other's scores, and the slab is the best of many, so no formula gives the z
# that chance would reach. In simulations, a right model passes the first of each pair in a few logs
# of a hundred, and may then gain a needless term. It passes the second in about one of a thousand.
_SCORE_Z = (2.6, 4.0)
# With few events a needless network costs the limits, and the margin for delta covers more.
_FEW_EVENTS, _SMALL_LOG_Z = 400, 3.4
# The slab's is the root of this, plus so much for each input that it may tilt along.
_SLAB_CHI2, _CHI2_PER_INPUT = (25, 37), 1.6
# With fewer events, or fewer of their opposite, no region could stand out from chance.
_FEWEST_EVENTS = 30
# Rows that are scored: this many, or enough to hold so many of a rare event.
_SCORED_ROWS, _SCORED_EVENTS = 40_000, 5_000
_MOST_INPUTS = 10  # Of a network that becomes a term: see `Probe.learn`.
# With more events than this, the network finds any hole that a search for wedges would.
_WEDGE_EVENTS = 3_000
# A dip is deep if it holds under this share of the events that the model expects there.
_DEEP = 0.55
# A network displaces terms that can be read if they leave this much of what it found.
_LEFT_Z = 2.0
_TILT_GAIN = 2.5  # The log likelihood, for each context, by which a slab must beat such terms.
_MOST_REPAIRS = 3  # Each costs a search. What is still wrong then is left to the check.


@dataclass(frozen=True, eq=False)
class Event:
    """Whether something happened in each row, and a model's chance of it."""

    name: str
    happened: BoolArray
    chance: FloatArray

    def take(self, rows: IntArray) -> Event:
        return Event(self.name, self.happened[rows], self.chance[rows])


def events(taken: Array, logger: Actions, target: Actions | None) -> Iterator[Event]:
    """The events on whose chances this target's weights depend. Equal names mean equal events."""
    size = len(taken)
    if isinstance(logger, Catalogue):
        picks = (target if isinstance(target, Catalogue) else logger).favourite(size)
        if (picks < logger.count).any():
            yield Event(
                f"picked {zlib.crc32(picks.tobytes())}", taken == picks, logger.chance(picks)
            )
        return
    if not isinstance(logger, Categorical):
        level, chance = logger.cdf(taken), np.broadcast_to(_TAIL, size)
        yield from (Event("low", level < _TAIL, chance), Event("high", level > 1 - _TAIL, chance))
        return
    wanted = (target if isinstance(target, Categorical) else logger).chances
    shares = wanted.mean(axis=1)
    codes = np.flatnonzero(shares > _LEAST_SHARE)
    if len(codes) <= _MOST_ACTIONS and shares[codes].sum() >= shares.sum() / 2:
        for code in codes:
            yield Event(str(code), taken == code, np.broadcast_to(logger.chances[code], size))
        return
    favoured = Categorical((wanted > logger.chances).astype(float))
    chance = np.broadcast_to((favoured.chances * logger.chances).sum(axis=0), size)
    name = f"favoured {zlib.crc32(favoured.chances.tobytes())}"
    yield Event(name, favoured.chance(taken) > 0, chance)


@dataclass(frozen=True, eq=False)
class Outlines:
    """Regions among the rows that were `scored`, and the z at which a gap in each is clear."""

    scored: BoolArray
    inside: BoolArray  # regions by rows
    z: FloatArray

    def take(self, rows: Selection) -> Outlines:
        return Outlines(self.scored[rows], self.inside[:, rows], self.z)


class _Learnt(NamedTuple):
    regions: BoolArray  # the lowest and highest rows by the other half's network, then the slab's
    slab: Slab
    used: FloatArray  # how far the networks rely on each input


@dataclass(frozen=True, eq=False)
class Probe:
    """Some rows, and the regions in which the learner thinks that their event is mismodelled."""

    rows: IntArray
    contexts: Covariates
    event: Event
    sampling: Sampling
    second: Callable[[], Probe] | None = None  # on as many other rows, if the log has them

    @classmethod
    def of(cls, contexts: Covariates, event: Event, rows: IntArray, sampling: Sampling) -> Probe:
        """On a bounded sample of these rows, or on none if they could show nothing."""
        rarer = min(count := int(event.happened[rows].sum()), len(rows) - count)
        if rarer < _FEWEST_EVENTS:
            return cls(rows[:0], (), event.take(rows[:0]), INDEPENDENT)
        size = max(_SCORED_ROWS, _SCORED_EVENTS * len(rows) // rarer)
        some = rows[thinned(len(rows), size)]
        own = take_covariates(contexts, some)
        if not any((each.values != each.values[0]).any() for each in own):
            return cls(rows[:0], (), event.take(rows[:0]), INDEPENDENT)
        if len(rows) <= 2 * size:
            return cls(some, own, event.take(some), sampling.take(some))
        spare = np.delete(rows, thinned(len(rows), size))[thinned(len(rows) - size, size)]
        seen, units = event.take(spare), sampling.take(spare)

        def second() -> Probe:
            return cls(spare, take_covariates(contexts, spare), seen, units)

        return cls(some, own, event.take(some), sampling.take(some), second)

    @cached_property
    def _happened(self) -> BoolArray:
        """Where the model has a hole, the few events that it lets in earn nothing."""
        return self.event.happened & (self.event.chance > 0)

    @cached_property
    def _learnt(self) -> _Learnt:
        size, happened, chance = len(self.rows), self._happened, self.event.chance
        z, scores = Encoding.of(self.contexts)(self.contexts), np.zeros(size)
        # Not by `jitter`, which also places the nodes that the check integrates doses on; nor from
        # a plain seed, which a simulated log may share.
        first = np.random.default_rng(zlib.crc32(b"halves")).random(size) < 0.5
        first, used = self.sampling.spread(first), np.zeros(len(z) - 1)
        halves = np.flatnonzero(first), np.flatnonzero(~first)
        # A lone number has no other direction, and its ranges and cycles are checked anyway.
        worthwhile = len(used) > 1 and all(map(len, halves))
        for own, other in (halves, halves[::-1]) if worthwhile else ():
            network = fit_dip(take_lines(z, own), happened[own], chance[own])
            scores[other] = np.add(*network.parts(take_lines(z, other)))
            used += network.use
        low, high = (np.quantile(scores, levels)[:, None] for levels in (_SHARES, 1 - _SHARES))
        slab = find_slab(z, happened - chance)
        ends = np.vstack([scores <= low, scores >= high]) & worthwhile
        return _Learnt(np.vstack([ends, slab.holds(z)]), slab, used)

    @property
    def _thresholds(self) -> Matrix:
        """For each region, the z that is suspicious and the z that is clear."""
        inputs = len(self._learnt.slab.plane) if len(self.rows) else 0
        slab = np.sqrt(np.array(_SLAB_CHI2) + _CHI2_PER_INPUT * inputs)
        few = min(self._happened.sum(), (~self._happened).sum()) < _FEW_EVENTS
        scores = np.maximum(_SCORE_Z, _SMALL_LOG_Z * few)
        return np.repeat(np.transpose([scores, slab]), [len(_SIGNS) - 1, 1], axis=1)

    def outlines(self, size: int) -> Outlines:
        """Its regions, among all the rows of the log."""
        scored, inside = np.zeros(size, dtype=bool), np.zeros((len(_SIGNS), size), dtype=bool)
        if len(self.rows):
            scored[self.rows], inside[:, self.rows] = True, self._learnt.regions
        return Outlines(scored, inside, self._thresholds[1])

    @cached_property
    def _surprises(self) -> FloatArray:
        """By how many standard errors each region's events pass what would be suspicious."""
        if not len(self.rows):
            return -self._thresholds[0]
        return self._z(self.event.chance) - self._thresholds[0]

    def _z(self, chance: FloatArray) -> FloatArray:
        """How far each region's events depart from these chances, in the foretold direction."""
        inside, happened = self._learnt.regions, self.event.happened & (chance > 0)
        gaps, variances = inside * (happened - chance), inside @ (chance * (1 - chance))
        # The spread seen guards against clusters, and against the skew of a rare outcome.
        seen = self.sampling.sums(gaps)
        variances = np.maximum(variances, (seen**2).sum(axis=1))
        return _SIGNS * gaps.sum(axis=1) / np.sqrt(variances + 1)

    def outlasts(self, others: Sequence[Probe]) -> bool:
        """Whether what it found is still there under another model, whose probes these are."""
        same = [each for each in others if each.event.name == self.event.name]
        if not same or not np.array_equal(same[0].rows, self.rows):
            return True
        z = self._z(same[0].event.chance)
        return bool(z[:-1].max() > _LEFT_Z or (z[-1] > 2 * _LEFT_Z and self._surprises[-1] > 0))

    @cached_property
    def suspicion(self) -> float:
        """Above 0 if the model should be repaired.

        No repair to a long log can mend a fluke in its sample, so another must bear out a doubt.
        """
        found, (suspicious, clear) = float(self._surprises.max()), self._thresholds
        if self.second is None or found <= 0 or (self._surprises > clear - suspicious).any():
            return found
        return min(found, self.second().suspicion)

    @property
    def _distinct(self) -> tuple[Covariates, BoolArray, FloatArray]:
        """Rows are repeated so that clusters count equally, but a repeat is no more evidence."""
        once = np.sort(np.unique(self.rows, return_index=True)[1])
        return take_covariates(self.contexts, once), self._happened[once], self.event.chance[once]

    def hole(self, boxes: Sequence[Box], number: int) -> AddedTerm | None:
        """A hole that the network misses: in one of the model's boxes, or among too few events."""
        seen = self._distinct
        if not (count := seen[1].sum()):
            return None
        for box in boxes:
            if oval := find_oval(*seen, box, f"oval[{number}]"):
                return oval
        if count >= _WEDGE_EVENTS:
            return None
        return find_corner(*seen) or find_wedge(*seen, f"wedge[{number}]")

    def slab(self) -> AddedTerm | None:
        if not 0 < self._happened.sum() < _WEDGE_EVENTS:
            return None
        return find_wedge(*self._distinct, "wedge[1]", slab=True)

    @property
    def likelihood(self) -> float:
        """Its logarithm. The few events that a hole lets in cost much, but not without bound."""
        return float(log_likelihoods(self.event.happened, self.event.chance.clip(0.01, 0.99)).sum())

    def learn(self, name: str) -> Dip:
        """The network fitted to all the rows, as a term.

        Fitted to the very rows that it weighs, a network can carve a false hole out of any thin
        region. So it gets few inputs, and a sharp edge only if held-out rows show a deep dip.
        """
        (regions, slab, used), happened, chance = self._learnt, self._happened, self.event.chance
        along = slab if self._surprises[-1] > 0 else None
        lowest = regions[[0, 1, 2] if along is None else [0, 1, 2, -1]]
        sharp = bool(np.any(lowest @ (1.0 * happened) < _DEEP * (lowest @ chance)))
        weights = used if along is None else np.abs(along.plane[:-1])
        inputs = np.sort(np.argsort(-weights)[:_MOST_INPUTS])
        encoding = Encoding.of(self.contexts).only(inputs)
        start = None if along is None else along.scaled()[np.append(inputs, -1)]
        z = encoding(self.contexts)
        network = fit_dip(z, happened, chance, sharp=sharp, slab=start)
        return Dip.of(encoding, network, z, happened, name)


class Searched(Protocol):
    @property
    def added(self) -> tuple[str, ...]:
        """The terms that a search added."""


def repaired[Model: Searched](
    fit: Callable[[tuple[AddedTerm, ...] | None], Model],
    probes: Callable[[Model], Sequence[Probe]],
    boxes: Callable[[Model], Sequence[Box]] | None,
) -> Model:
    """The model that a search gives, or a repaired one.

    `fit` takes the terms that a search starts with, or None for no search. `boxes` gives a
    model's steps; it is None for a dose, which cannot be barred from a region.
    """
    learned: tuple[AddedTerm, ...] = ()
    model = fit(learned)
    # Steps along the axes can take up most of a slanting hole, and leave the learner only slivers
    # that it cannot find. So it first looks at the model without them. Where one slab explains
    # everything, that is sharper than a network.
    bare = probes(fit(None) if model.added else model)
    worst = _suspicious(bare)
    slabs = (each.slab() for each in bare if boxes and (worst or model.added))
    slab = next(filter(None, slabs), None)
    if slab and len((rival := fit((slab,))).added) == 1 and _better(probes(rival), probes(model)):
        learned, model = (slab,), rival
    elif worst and model.added and worst.outlasts(probes(model)):
        learned = (worst.learn("network[1]"),)
        model = fit(learned)
    while len(learned) < _MOST_REPAIRS:
        found, number = probes(model), len(learned) + 1
        holes = (each.hole(boxes(model), number) for each in found if boxes)
        worst = _suspicious(found)
        term = worst.learn(f"network[{number}]") if worst else next(filter(None, holes), None)
        if term is None:
            break
        model = fit(learned := (*learned, term))
    return model


def _better(slab: Sequence[Probe], other: Sequence[Probe]) -> bool:
    """Whether a slab leaves nothing amiss, and fits better than its free tilt alone would."""
    gain = sum(each.likelihood for each in slab) - sum(each.likelihood for each in other)
    return not _suspicious(slab) and gain > _TILT_GAIN * max(len(each.contexts) for each in slab)


def _suspicious(probes: Sequence[Probe]) -> Probe | None:
    worst = max(probes, key=lambda each: each.suspicion, default=None)
    return worst if worst and worst.suspicion > 0 else None
