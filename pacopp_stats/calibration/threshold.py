"""The smallest threshold at which the calibration rows pass Gaffke's test."""

import itertools
import math
import sys
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacopp_stats.arrays import BoolArray, FloatArray, IntArray
from pacopp_stats.calibration.gaffke import normal_score, p_value, tally

# Guesses converge in two or three steps when they converge at all.
_GUESSES = 6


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
    # Each row's cluster, whose term is the mean over its rows. Without it, a row is a unit.
    unit: IntArray | None = None
    # How many units each row stands for; never given with `unit`.
    count: IntArray | None = None

    def covered(self, threshold: float) -> BoolArray:
        """Which rows are covered. One that scores infinity never is."""
        return self.scores <= min(threshold, sys.float_info.max)

    def terms(self, threshold: float) -> FloatArray:
        """The units' terms, with clusters in the order of their codes."""
        terms = np.where(self.covered(threshold), self.if_covered, self.if_missed)
        if self.unit is None:
            return terms
        cluster, sizes = self._clusters
        return np.bincount(cluster, terms) / sizes

    def credits(self) -> FloatArray:
        """How far the sum of the units' terms falls when each row is covered."""
        credits = self.if_missed - self.if_covered
        if self.unit is not None:
            cluster, sizes = self._clusters
            return credits / sizes[cluster]
        return credits if self.count is None else credits * self.count

    @cached_property
    def _clusters(self) -> tuple[IntArray, IntArray]:
        """Each row's cluster, numbered from 0, and each cluster's size."""
        assert self.unit is not None
        return np.unique(self.unit, return_inverse=True, return_counts=True)[1:]


def find_threshold(evidence: Evidence, delta: float) -> Threshold:
    """The smallest score of a row with credit whose p-value is at most `delta`, or infinity."""
    credits = evidence.credits()
    has_credit = credits > 0
    rows = np.flatnonzero(has_credit & evidence.covered(math.inf))
    if len(rows):
        threshold, p = _search(evidence, *_ladder(evidence.scores[rows], credits[rows]), delta)
    else:
        threshold, p = math.inf, p_value(evidence.terms(math.inf), evidence.bound, evidence.count)
    misses = tally(has_credit & ~evidence.covered(threshold), evidence.count)
    return Threshold(threshold, p, misses)


def _ladder(scores: FloatArray, credits: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The distinct scores in order, and the credit earned up to each."""
    order = scores.argsort()
    scores, earned = scores[order], credits[order].cumsum()
    last_of_tie = np.append(scores[1:] > scores[:-1], True)
    return scores[last_of_tie], earned[last_of_tie]


def _search(
    evidence: Evidence, scores: FloatArray, earned: FloatArray, delta: float
) -> tuple[float, float]:
    """The first of the scores that passes, and its p-value. Only p decides; guesses save time."""
    count, bound = evidence.count, evidence.bound

    def spread(terms: FloatArray) -> float:
        scaled = terms / bound
        return bound * math.sqrt(1 + scaled @ (scaled if count is None else scaled * count))

    # The normal score of p is about the sum of the terms over their spread.
    terms = evidence.terms(math.inf)
    balance = earned[-1] + bound + (terms.sum() if count is None else terms @ count)
    terms = evidence.terms(scores[min(earned.searchsorted(balance), len(scores) - 1)])
    sd, wanted = spread(terms), normal_score(delta)
    needed = balance - wanted * sd

    fails, passes, found = -1, len(scores), (math.inf, 1.0)
    for step in itertools.count():
        guess = int(earned.searchsorted(needed)) if step < _GUESSES else (fails + passes) // 2
        guess = min(max(guess, fails + 1), passes - 1)
        p = p_value(evidence.terms(scores[guess]), bound, count, delta=delta)
        if p <= delta:
            passes, found = guess, (float(scores[guess]), p)
        else:
            fails = guess
        if passes - fails == 1:
            break
        needed = earned[guess] + (normal_score(p) - wanted) * sd
    return found if passes < len(scores) else (math.inf, p)
