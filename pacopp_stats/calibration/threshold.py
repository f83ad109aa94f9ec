"""The smallest threshold at which the calibration rows pass Gaffke's test.

No term rises with the threshold, so neither does the p-value, and it changes only at the score of a
row with credit. The search narrows a bracket on those scores until a failure and a pass are
adjacent. It tries the score at which a normal approximation gives δ, and at last bisects.
"""

import itertools
import math
import sys
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pacopp_stats.calibration.gaffke import count_chosen, normal_score, p_value
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Selection
from pacopp_stats.sampling.units import INDEPENDENT, Sampling

_ALL = slice(None)
# Guesses converge in two or three steps when they converge at all.
_GUESSES = 6
# A sample of about this many rows nearly always places the threshold within this share of credit.
_SAMPLE, _MARGIN = 20_000, 0.03


class MeanTest(Protocol):
    """The p-value of "the terms' mean is positive". It never falls as a term rises."""

    def __call__(
        self, terms: FloatArray, bound: float, count: IntArray | None, /, *, delta: float = ...
    ) -> float: ...


@dataclass(frozen=True)
class Threshold:
    """The outcome of calibration.

    Attributes
    ----------
    threshold : float
        The smallest score that keeps the promise, or infinity if none does.
    p_value : float
        The p-value there of "more than epsilon is missed"; at infinity, the smallest attainable.
    misses : int
        The rows with weight whose score is above the threshold or is infinite.
    """

    threshold: float
    p_value: float
    misses: int


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that the test sees: each row's score, and its term if missed and if covered."""

    scores: FloatArray
    if_missed: FloatArray
    # At most `if_missed`. Where they are equal, the score is not read.
    if_covered: FloatArray
    # No unit's term could be larger.
    bound: float
    # A unit's term is the mean over its rows.
    sampling: Sampling = INDEPENDENT
    # How many units each row stands for; only given where rows are units.
    count: IntArray | None = None
    test: MeanTest = p_value

    def covered(self, threshold: float, rows: Selection = _ALL) -> BoolArray:
        """Which rows are covered. One that scores infinity never is."""
        return self.scores[rows] <= min(threshold, sys.float_info.max)

    def terms(self, threshold: float) -> FloatArray:
        """The units' terms."""
        return self.sampling.means(self.row_terms(threshold))

    def p_value(self, threshold: float) -> float:
        return self.test(self.terms(threshold), self.bound, self.count)

    def row_terms(self, threshold: float, rows: Selection = _ALL) -> FloatArray:
        """The rows' own terms."""
        return np.where(self.covered(threshold, rows), self.if_covered[rows], self.if_missed[rows])

    def credits(self) -> FloatArray:
        """How far the sum of the units' terms falls when each row is covered."""
        credits = self.if_missed - self.if_covered
        return credits * (self.sampling.shares() if self.count is None else self.count)


def find_threshold(evidence: Evidence, delta: float) -> Threshold:
    """The smallest score of a row with credit whose p-value is at most `delta`, or infinity."""
    credits = evidence.credits()
    has_credit = credits > 0
    candidate = has_credit & evidence.covered(math.inf)
    if candidate.any():
        threshold, p = _search(evidence, credits, candidate, delta)
    else:
        threshold, p = math.inf, evidence.p_value(math.inf)
    misses = count_chosen(has_credit & ~evidence.covered(threshold), evidence.count)
    return Threshold(threshold, p, misses)


def _search(
    evidence: Evidence, credits: FloatArray, candidate: BoolArray, delta: float
) -> tuple[float, float]:
    """The threshold and its p-value. Where rows are many, only the likely ones are sorted."""
    scores, first = evidence.scores, float(evidence.scores[candidate.argmax()])
    if not (candidate & (scores != first)).any():
        p = evidence.test(evidence.terms(first), evidence.bound, evidence.count, delta=delta)
        return first if p <= delta else math.inf, p
    stride = max(int(np.count_nonzero(candidate)) // _SAMPLE, 1)
    sample = _Ladder(scores, credits, np.flatnonzero(candidate)[::stride].copy())
    # The threshold lies near the score whose credit brings the sum of the terms down to zero.
    owed = _total(evidence, evidence.sampling.means(evidence.if_missed))
    share = owed / (credits @ candidate) + np.array([-_MARGIN, 0, _MARGIN])
    places = sample.earned.searchsorted(share * sample.earned[-1])
    low, start, high = sample.rungs.take(places, mode="clip")
    if stride == 1:
        return _first_passing(evidence, sample, start, delta)
    high = math.inf if high == sample.rungs[-1] else high
    likely = np.flatnonzero(candidate & (scores >= low) & (scores <= high))
    threshold, p = _first_passing(evidence, _Ladder(scores, credits, likely), start, delta)
    if low < threshold <= high:
        return threshold, p
    return _first_passing(
        evidence, _Ladder(scores, credits, np.flatnonzero(candidate)), start, delta
    )


class _Ladder:
    """Some rows' distinct scores in order, and the credit earned up to each."""

    def __init__(self, scores: FloatArray, credits: FloatArray, rows: IntArray) -> None:
        self.rows = rows
        order = rows[scores[rows].argsort()]
        scores = scores[order]
        last_of_tie = np.append(scores[1:] > scores[:-1], True)
        self.rungs = scores[last_of_tie]
        self.earned = credits[order].cumsum()[last_of_tie]


def _first_passing(
    evidence: Evidence, ladder: _Ladder, start: float, delta: float
) -> tuple[float, float]:
    """The first rung that passes, and its p-value. Only p decides; the guesses save time."""
    count, bound, rungs, earned = evidence.count, evidence.bound, ladder.rungs, ladder.earned
    row_terms = evidence.row_terms(start)
    # The normal score of p is about the sum of the terms over its standard deviation.
    terms = evidence.sampling.means(row_terms)
    sd = math.sqrt(bound**2 + terms @ (terms if count is None else terms * count))
    needed = earned[rungs.searchsorted(start)] + _total(evidence, terms) - normal_score(delta) * sd

    fails, passes, found = -1, len(rungs), (math.inf, 1.0)
    for step in itertools.count():
        guess = int(earned.searchsorted(needed)) if step < _GUESSES else (fails + passes) // 2
        guess = min(max(guess, fails + 1), passes - 1)
        row_terms[ladder.rows] = evidence.row_terms(rungs[guess], ladder.rows)
        p = evidence.test(evidence.sampling.means(row_terms), bound, count, delta=delta)
        if p <= delta:
            passes, found = guess, (float(rungs[guess]), p)
        else:
            fails = guess
        if passes - fails == 1:
            break
        needed = earned[guess] + (normal_score(p) - normal_score(delta)) * sd
    return found if passes < len(rungs) else (math.inf, p)


def _total(evidence: Evidence, terms: FloatArray) -> float:
    """The sum of the units' terms and the bound."""
    return evidence.bound + float(terms.sum() if evidence.count is None else terms @ evidence.count)
