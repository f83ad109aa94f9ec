"""The shallow tree of actions with the greatest total score, cut back to what the rows support.

Each context is put into a few dozen bins. The sums of the scores over every two contexts' bins then
give the best tree of depth 2 exactly, in one pass over the rows for each pair. A deeper tree tries
the roots that do best at that depth, and then improves its root and its branches in turn.

References
----------
R's ``policytree`` searches for such trees on doubly robust scores, after Athey and Wager.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from operator import attrgetter

import numpy as np

from pacopp_stats.common.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    jitter,
    sums_by,
    thinned,
)
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.sampling.units import Sampling

_BINS, _FOLDS = 48, 5
# A label is split by an order of its levels, and also by each of so many levels on its own.
_LONE_LEVELS = 8
# Rows times pairs of contexts times actions, in one search and in each that validates it.
_MOST_WORK, _MOST_FOLD_WORK, _LEAST_ROWS = 3e8, 3e7, 5_000
# Among more contexts, a pair is tried only if one of it is among so many that do best alone.
_PAIRED = 25
_ROOTS = 5  # that are tried for a tree of depth 3
_VALUE = attrgetter("value")
# By how many standard errors a tree must beat one action for all, and beat a smaller tree.
_ANY_SPLIT_Z, _FURTHER_Z = 2.0, 1.0
_SLIGHT_GAIN = 0.02  # As a share of the whole gain, this is not worth a longer rule.


@dataclass(frozen=True, eq=False)
class Fork:
    """The context at `index` is among `levels`, or else above `cut`."""

    index: int
    cut: float = 0.0
    levels: tuple[int, ...] | None = None

    def holds(self, contexts: Sequence[Covariate], rows: IntArray) -> BoolArray:
        values = contexts[self.index].values[rows]
        return values > self.cut if self.levels is None else np.isin(values, self.levels)


@dataclass(frozen=True, eq=False)
class Node:
    """Its best action and that action's total score; and, unless it is a leaf, a fork."""

    action: int
    total: float
    fork: Fork | None = None
    branches: tuple[Node, ...] = ()  # for no, and for yes
    bonus: float = 0.0  # from moving the fork once its branches were totalled

    @property
    def value(self) -> float:
        return (
            self.bonus + sum(each.value for each in self.branches) if self.branches else self.total
        )

    @property
    def forks(self) -> int:
        return sum(each.forks for each in self.branches) + bool(self.branches)

    def choose(self, contexts: Sequence[Covariate], rows: IntArray) -> IntArray:
        chosen = np.full(len(rows), self.action)
        if self.fork is not None:
            yes = self.fork.holds(contexts, rows)
            for branch, own in zip(self.branches, (~yes, yes), strict=True):
                chosen[own] = branch.choose(contexts, rows[own])
        return chosen

    def prunings(self) -> Iterator[Node]:
        """The trees that lack just one of its last forks."""
        if self.forks == 1:
            yield Node(self.action, self.total)
        for place, branch in enumerate(self.branches):
            for pruned in branch.prunings():
                yield replace(
                    self, branches=(*self.branches[:place], pruned, *self.branches[place + 1 :])
                )


def fit_tree(contexts: Sequence[Covariate], scores: Matrix, depth: int, sampling: Sampling) -> Node:
    """The smallest tree that no larger one clearly beats on rows that neither has seen.

    `scores` has a line for each action. A unit's rows are held out together.
    """
    size = scores.shape[1]
    pairs = len(contexts) * min(len(contexts), 2 * _PAIRED) * len(scores) / 2 + 1
    pairs *= _ROOTS ** max(depth - 2, 0)
    every, some = (
        np.arange(size)[thinned(size, max(int(work / pairs), _LEAST_ROWS))]
        for work in (_MOST_WORK, _MOST_FOLD_WORK)
    )
    fold = sampling.spread((jitter(sampling.count(size)) * _FOLDS).astype(int))
    earned = np.zeros((2**depth, size))
    for held in range(_FOLDS):
        rows, taught = np.flatnonzero(fold == held), some[fold[some] != held]
        for line, tree in zip(earned, _by_size(contexts, scores, taught, depth), strict=True):
            line[rows] = scores[tree.choose(contexts, rows), rows]
    behind = sampling.sums(earned[earned.sum(axis=1).argmax()] - earned)
    errors = np.linalg.norm(behind - behind.mean(axis=1, keepdims=True), axis=1)
    z = np.where(np.arange(len(earned)), _FURTHER_Z, _ANY_SPLIT_Z)
    lost = behind.sum(axis=1)
    forks = int(np.argmax(lost <= z * errors + _SLIGHT_GAIN * lost[0]))
    trees = _by_size(contexts, scores, every, depth if forks else 0)[: forks + 1]
    enough = trees[-1].value - _SLIGHT_GAIN * (trees[-1].value - trees[0].value)
    return next(tree for tree in trees if tree.value >= enough)


def _by_size(
    contexts: Sequence[Covariate], scores: Matrix, rows: IntArray, depth: int
) -> list[Node]:
    """The best tree found with at most 0 forks, at most 1, and so on."""
    found = [_grow(contexts, scores, rows, each) for each in range(depth + 1)]
    for tree in found[2:]:
        while tree.forks > 1:
            tree = max(tree.prunings(), key=_VALUE)
            found.append(_rerooted(tree, contexts, scores, rows))
    # A fork that changes nothing may seem to gain by rounding.
    slight = 1e-9 * np.abs(scores[:, rows]).sum()
    return [
        max((t for t in found if t.forks <= most), key=lambda t: t.value - slight * t.forks)
        for most in range(2**depth)
    ]


def _grow(contexts: Sequence[Covariate], scores: Matrix, rows: IntArray, depth: int) -> Node:
    own = scores[:, rows]
    totals = own.sum(axis=1)
    leaf = Node(int(totals.argmax()), float(totals.max()))
    if not depth or not len(rows) or not (axes := list(_axes(contexts, own, rows))):
        return leaf
    values = [_split_values(sums_by(axis.codes, axis.size, own)) for axis in axes]
    if depth > 1:
        values = _look_ahead(axes, own, values)

    def rooted(values: list[Array], place: int) -> Node:
        fork = axes[place].fork(int(values[place].argmax()))
        yes = fork.holds(contexts, rows)
        branches = tuple(_grow(contexts, scores, rows[side], depth - 1) for side in (~yes, yes))
        return replace(leaf, fork=fork, branches=branches)

    leading = np.argsort([-each.max() for each in values], kind="stable")
    tree = max(
        (rooted(values, place) for place in leading[: _ROOTS if depth == 3 else 1]), key=_VALUE
    )
    for _ in range(2 if depth > 2 else 0):
        gains = _root_gains(tree, contexts, own, rows, axes)
        place = int(np.argmax([each.max() for each in gains]))
        if gains[place].max() <= tree.value + 1e-9:
            break
        tree = rooted(gains, place)
    return tree


def _root_gains(
    tree: Node, contexts: Sequence[Covariate], scores: Matrix, rows: IntArray, axes: list[_Axis]
) -> list[Array]:
    """The tree's total with its root at each cut, and its branches as they are."""
    no, yes = (scores[each.choose(contexts, rows), np.arange(len(rows))] for each in tree.branches)
    return [yes.sum() + np.bincount(axis.codes, no - yes, axis.size).cumsum()[:-1] for axis in axes]


def _rerooted(tree: Node, contexts: Sequence[Covariate], scores: Matrix, rows: IntArray) -> Node:
    """A pruned tree, whose root was placed to suit a fork that it no longer has."""
    axes = list(_axes(contexts, scores[:, rows], rows))
    gains = _root_gains(tree, contexts, scores[:, rows], rows, axes)
    place = int(np.argmax([each.max() for each in gains]))
    return replace(
        tree,
        fork=axes[place].fork(int(gains[place].argmax())),
        bonus=gains[place].max() - tree.value,
    )


@dataclass(frozen=True, eq=False)
class _Axis:
    """Rows in ordered bins, and the fork that follows each bin but the last."""

    codes: IntArray
    size: int
    fork: Callable[[int], Fork]


def _axes(contexts: Sequence[Covariate], scores: Matrix, rows: IntArray) -> Iterator[_Axis]:
    for index, context in enumerate(contexts):
        values = context.values[rows]
        if context.levels is None:
            if len(cuts := _round_cuts(values)):
                yield _Axis(cuts.searchsorted(values), len(cuts) + 1, partial(_above, index, cuts))
            continue
        seen, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(seen) < 2:
            continue
        # Levels are ordered along the contrast of the actions that differs most among them.
        means = sums_by(codes, len(seen), scores - scores.mean(axis=0)) / counts
        centred = means - (means @ counts / len(rows))[:, None]
        rank = (
            (np.linalg.eigh((centred * counts) @ centred.T)[1][:, -1] @ means).argsort().argsort()
        )
        bins = [rank * min(_BINS, len(seen)) // len(seen)]
        if len(seen) > 2:
            bins += [1 * (seen == level) for level in seen[np.argsort(-counts)[:_LONE_LEVELS]]]
        for each in bins:
            yield _Axis(each[codes], int(each.max()) + 1, partial(_among, index, seen, each))


def _above(index: int, cuts: FloatArray, last: int) -> Fork:
    return Fork(index, cut=float(cuts[last]))


def _among(index: int, seen: IntArray, bins: IntArray, last: int) -> Fork:
    return Fork(index, levels=tuple(seen[bins > last].tolist()))


def _round_cuts(values: FloatArray) -> FloatArray:
    """Cuts near the quantiles, with no more digits than a person would write."""
    ordered = np.sort(values[thinned(len(values))])
    marks = np.unique(ordered[np.arange(_BINS) * len(ordered) // _BINS])
    after = np.append(ordered, ordered[-1])[ordered.searchsorted(marks, side="right")]
    # The gap to the next mark says how fine a digit could matter.
    gaps = np.diff(marks, append=max(after[-1], marks[-1]))
    marks, gaps, after = marks[gaps > 0], gaps[gaps > 0], after[gaps > 0]
    digits = np.ceil(-np.log10(gaps / 2)).astype(int)
    cuts = [
        round(mark, places) for mark, places in zip(marks.tolist(), digits.tolist(), strict=True)
    ]
    # Rounding down would move a whole heap of tied values across the cut.
    raised = [round(cut + 10.0**-n, n) for cut, n in zip(cuts, digits.tolist(), strict=True)]
    return np.unique(np.where(cuts >= marks, cuts, raised))


def _split_values(sums: Array) -> Array:
    """For sums by action, and last by bin: the best total with a cut after each bin."""
    below = sums.cumsum(axis=-1)
    return below[..., :-1].max(axis=0) + (below[..., -1:] - below[..., :-1]).max(axis=0)


def _look_ahead(axes: list[_Axis], scores: Matrix, alone: list[Array]) -> list[Array]:
    """For each cut of each axis, the best total once both sides have been cut again."""
    sides = [np.full((2, axis.size - 1), -np.inf) for axis in axes]
    leading = np.argsort([-each.max() for each in alone])[:_PAIRED].tolist()
    for first, second in combinations_with_replacement(range(len(axes)), 2):
        if first not in leading and second not in leading:
            continue
        one, other = axes[first], axes[second]
        cells = sums_by(one.codes * other.size + other.codes, one.size * other.size, scores)
        cells = cells.reshape(-1, one.size, other.size)
        for place, table in (first, cells), (second, cells.swapaxes(1, 2)):
            below = table.cumsum(axis=1)
            halves = np.stack([below[:, :-1], below[:, -1:] - below[:, :-1]], axis=1)
            np.maximum(sides[place], _split_values(halves).max(axis=-1), out=sides[place])
    return [each.sum(axis=0) for each in sides]
