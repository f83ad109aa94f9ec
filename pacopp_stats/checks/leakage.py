"""Recognising a target that has memorised the log.

Nothing can prove that a function was fixed beforehand, but memorising shows in three ways.

A model fitted to these very rows agrees with the logged action where the reward was lucky, and
stops doing so as soon as the contexts are moved a little. A rule that is right for other reasons
loses value too, since some rows cross its borders, but in proportion to the distance. So one test
is of whether a small move costs more than its share of a large one.

A mean over neighbours changes too slowly for that. But it follows a row if that row or its
neighbours were lucky, so among rows that it treats alike, the luck of one speaks against the luck
of the next. A true effect makes neighbours more alike, never less.

Among discrete contexts there is no small move. There, such a model has picked the luckier action in
nearly every cell, whereas a rule fixed beforehand looks worse in some by chance.

Calibration rewards are read here only to refuse, which cannot make a broken promise likelier.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special
lazy from scipy.spatial import KDTree

from pacopp_stats.behavior.features import Features
from pacopp_stats.behavior.loggers import no_logger
from pacopp_stats.checks.outcomes import standard_residuals
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Matrix, thinned
from pacopp_stats.common.findings import Finding, Refusal
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import PolicyError
from pacopp_stats.policies import Always, Policy
from pacopp_stats.policies.catalogues import Labels
from pacopp_stats.policies.distributions import Actions, Categorical
from pacopp_stats.study.log import PreparedLog

_FEWEST_ROWS, _TESTED_ROWS = 20, 40_000  # Fewer could show nothing, and more cost time.
# In standard deviations of the contexts.
_NEAR, _FAR = 0.1, 0.5
# Each move is made both ways, and again in fresh directions while the rows are few.
_MOVED_ROWS, _MOST_DRAWS = 12_000, 3
# A target fixed beforehand passes this in about one log of a thousand.
_MEMORISED_Z = 3.1
# In standard deviations of the reward, or as a share of rows. Less could move no limit.
_LEAST_FALL = 0.004
# Along a path through the contexts, a rule by hand goes there and back. A memory turns more.
_PATHS, _PATH_POINTS, _MOST_TURNS = 100, 60, 3.5
# Each row's luck is set against that of so many neighbours, for at most so many rows.
_NEIGHBOURS, _NEIGHBOURED_ROWS = 10, 5_000
# Cells are too lucky if under this share of the expected losers is seen, at this level.
_FEWEST_CELLS, _LOSERS_SEEN, _LUCK_LEVEL = 20, 0.7, 2e-3
_MEDIAN_STEP = 0.954  # between two standard normal draws: √2·Φ⁻¹(3/4)

_REMEDY = (
    "Give policy=Learn(how), where how(rows) fits it to the training rows that it is given, or "
    "fit it to other data."
)


def check_memory(log: PreparedLog, policy: Policy) -> Iterator[Finding]:
    """Whether the target knows these rows' rewards or actions."""
    if not log.request.may_memorise:
        return
    chosen = log.rewarded(_TESTED_ROWS, log.split.checked)
    if len(chosen) < _FEWEST_ROWS:
        return
    rewards, actions = _sensitive(log, policy, chosen)
    if rewards or _too_lucky(log, policy, chosen):
        yield Refusal(
            PolicyError,
            f"the policy ({policy}) seems to have been fitted to this log's rewards: it follows "
            "the rows that were lucky more closely than anything fixed beforehand could. Limits "
            f"and means from the same rows would be far too hopeful. {_REMEDY}",
        )
    if actions and log.logger.basis:
        yield Refusal(
            PolicyError,
            f"the policy ({policy}) seems to have been fitted to this log's actions: it matches "
            "them, and stops doing so when their contexts are barely changed. The limits would be "
            f"those of the log, not of the policy. {_REMEDY} If it is the very rule that the "
            "logger followed, state the logger as behavior.",
        )


def blame_target(log: PreparedLog, policy: Policy) -> str:
    """For weights that are too large: the likeliest cause, if the target could be it."""
    if not (log.rows.labels and log.request.may_memorise) or isinstance(policy, Always):
        return ""
    return (
        "If the policy was fitted to this log, that is the likely cause: it has learnt the logged "
        f"actions. {_REMEDY} "
    )


@dataclass(frozen=True, eq=False)
class Nudger:
    """Moves are made in normal scores, with ties in random order, and mapped back to logged values.

    So a column keeps its distribution and its dtype, and a short move takes only a few rows off a
    value that many share, such as 0.
    """

    policy: Policy
    rows: Rows
    usual: Actions  # the logger, which stays at the unmoved contexts
    ordered: dict[str, pd.Series]  # each column's values, sorted, without its gaps
    scores: Matrix  # columns by rows

    @classmethod
    def of(
        cls,
        policy: Policy,
        rows: Rows,
        usual: Actions,
        features: Features,
        rng: np.random.Generator,
    ) -> Nudger:
        source, shuffled = rows.source.take(rows.columns.position), rng.permutation(len(rows))
        shown = (name for name in source.columns if name not in rows.hidden)
        names = [name for name in shown if _is_quantity(source[name], features)]
        if rows.many_labels:  # Whole numbers are then likely to be items.
            names = [name for name in names if (source[name] % 1).any()]
        ordered = {name: source[name].dropna().sort_values() for name in names}
        scores = np.empty((len(names), len(rows)))
        for line, name in zip(scores, names, strict=True):
            values = source[name].to_numpy(float, na_value=np.nan)
            ranks = pd.Series(values[shuffled]).rank(method="first")
            line[shuffled] = special.ndtri((ranks.to_numpy() - 0.5) / len(ordered[name]))
        return cls(policy, rows, usual, ordered, scores)

    def directions(self, rng: np.random.Generator) -> Matrix:
        """Other rows' scores, which have the contexts' own correlations and keep rows plausible."""
        return np.nan_to_num(self.scores[:, rng.permutation(len(self.rows))])

    def following(
        self, directions: Matrix, distance: FloatArray | float, chosen: IntArray
    ) -> FloatArray:
        """The target's chance of each chosen row's action, so many standard deviations away."""
        # A rotation, which leaves normal scores normal.
        here, there = self.scores[:, chosen], directions[:, chosen]
        scores = np.cos(distance) * here + np.sin(distance) * there
        rows = self.rows.take(chosen)
        moved = rows.source.take(rows.columns.position)
        for (name, values), line in zip(self.ordered.items(), scores, strict=True):
            places = np.minimum(special.ndtr(line) * len(values), len(values) - 1)
            gaps = np.isnan(places)
            places = np.where(gaps, -1, places).astype(int)
            moved[name] = values.array.take(places, allow_fill=gaps.any())
        columns = replace(rows.columns, position=np.arange(len(rows)))
        nudged = replace(rows, source=moved, columns=columns)
        target = self.policy.actions(nudged, lambda: self.usual.take(chosen))
        if isinstance(target, Labels):
            return target.chance(rows.action.values)
        # A density has no natural scale, but twice the nearer tail is 1 where it peaks.
        return 1 - np.abs(2 * target.cdf(rows.action.values) - 1)


def _is_quantity(column: pd.Series, features: Features) -> bool:
    """Whole numbers may be codes, unless the formula says otherwise or they seldom repeat."""
    if column.dtype.kind not in "fiu" or not len(values := column.dropna().to_numpy(float)):
        return False
    in_formula = column.name in features.in_formula and features.levels[str(column.name)] is None
    fractional = bool((values != values.round()).any())
    return in_formula or fractional or len(np.unique(values)) > len(values) / 50


def _sensitive(log: PreparedLog, policy: Policy, chosen: IntArray) -> tuple[bool, bool]:
    """Whether a near move costs it too much of the lucky rewards, and of the logged actions."""
    if not policy.runs_code or policy.tabled:
        return False, False
    # Among many items a memory follows far more rows than chance allows. Their weights show it.
    if log.rows.many_labels and not log.logger.basis:
        return False, False
    rows, rng = log.rows.take(chosen), log.options.rng("memorising")
    usual = log.logger.actions(log.rows).take(chosen)
    nudger = Nudger.of(policy, rows, usual, log.features, rng)
    try:
        # No path returns to one item among many, so there a memory does not turn.
        if not nudger.ordered or not (rows.many_labels or _turns(nudger, rng) > _MOST_TURNS):
            return False, False
        fall = _excess_fall(nudger, rng)
    except PolicyError:  # A function that works on nothing but the log cannot be tried on others.
        return False, False
    means = log.split.sampling.take(chosen).means
    if rows.many_labels:
        return False, _clearly_positive(means(fall))
    residuals = standard_residuals(rows, np.arange(len(rows)) % 2 == 0)
    rewards = _clearly_positive(means(fall * residuals))
    rewards = rewards or _neighbours_disagree(nudger, residuals)
    return rewards, _clearly_positive(means(fall))


def _neighbours_disagree(nudger: Nudger, residuals: FloatArray) -> bool:
    """Whether neighbours' residuals are opposed, once the target's choice is regressed out."""
    rows, every = nudger.rows, np.arange(len(residuals))
    if not rows.labels:
        return False
    follows = nudger.following(nudger.scores, 0, every)
    follows, residuals = follows - follows.mean(), residuals - residuals.mean()
    if not _clearly_positive(follows * residuals):
        return False
    left = residuals - follows * (follows @ residuals) / (follows @ follows)
    points, some = np.nan_to_num(nudger.scores.T), every[thinned(len(every), _NEIGHBOURED_ROWS)]
    near = KDTree(points).query(points[some], _NEIGHBOURS + 1, eps=0.5)[1]
    # Luck under another action counts against this one.
    signs = np.where(rows.action.values[near] == rows.action.values[some, None], 1, -1)
    products = signs * left[some, None] * left[near] * (near != some[:, None])
    # Two rows may each be the other's neighbour, which at most doubles the variance.
    return bool(products.sum() < -_MEMORISED_Z * np.sqrt(2) * np.linalg.norm(products))


def _turns(nudger: Nudger, rng: np.random.Generator) -> float:
    """How often the target crosses its own range, on the more winding of some paths."""
    starts = rng.integers(len(nudger.rows), size=_PATHS)
    distances = np.tile(np.linspace(-1.2, 1.2, _PATH_POINTS), _PATHS)
    along = nudger.following(nudger.directions(rng), distances, starts.repeat(_PATH_POINTS))
    along = along.reshape(_PATHS, _PATH_POINTS)
    return float(np.quantile(np.abs(np.diff(along)).sum(axis=1) / (np.ptp(along) or 1), 0.95))


def _excess_fall(nudger: Nudger, rng: np.random.Generator) -> FloatArray:
    """How far each row's chance under the target falls on a near move, beyond a far one's share."""
    every = np.arange(len(nudger.rows))
    own, falls = nudger.following(nudger.scores, 0, every), []
    for _ in range(int(np.clip(_MOVED_ROWS // len(every), 1, _MOST_DRAWS))):
        directions = nudger.directions(rng)
        forth, back, far = (nudger.following(directions, by, every) for by in (_NEAR, -_NEAR, _FAR))
        falls.append(own - (forth + back) / 2 - (own - far) * _NEAR / _FAR)
    return np.mean(falls, axis=0)


def _too_lucky(log: PreparedLog, policy: Policy, chosen: IntArray) -> bool:
    """Whether its followers do better in too many cells: of each discrete context, or of all."""
    rows = log.rows
    target = None if policy.relative else policy.known_actions(rows, no_logger)
    if not isinstance(target, Categorical):
        return False
    target = target.take(chosen)
    follows = target.chance(rows.action.values[chosen]) >= target.chances.max(axis=0)
    codes = [pd.factorize(each.values[chosen])[0] for each in log.contexts]
    discrete = [each for each in codes if each.max() < len(chosen) / 3]
    if len(discrete) > 1:
        discrete.append(pd.MultiIndex.from_arrays(discrete).factorize()[0])
    reward = rows.reward[chosen] / (np.abs(rows.reward[chosen]).max() or 1)
    cells = (cell for cell in discrete if cell.max() >= _FEWEST_CELLS)
    return any(_too_few_losers(cell, follows, reward) for cell in cells)


def _too_few_losers(cell: IntArray, follows: BoolArray, reward: FloatArray) -> bool:
    """If followers lead by t standard errors on average, they trail in at least Φ(−t) of cells."""
    side = 2 * cell + follows
    sizes, sums = (np.bincount(side, w, 2 * cell.max() + 2).reshape(-1, 2) for w in (None, reward))
    order = np.argsort(side, kind="stable")
    steps = np.diff(reward[order])[np.diff(side[order]) == 0]
    both = sizes.all(axis=1)
    # The median errs low where the noise is uneven, which makes the test harder to fail.
    sd = np.median(np.abs(steps)) / _MEDIAN_STEP if len(steps) else 0
    if both.sum() < _FEWEST_CELLS or not sd:
        return False
    leads = np.diff(sums[both] / sizes[both]).ravel() / np.sqrt((1 / sizes[both]).sum(axis=1)) / sd
    losers, expected = int((leads <= 0).sum()), special.ndtr(-max(leads.mean(), 0))
    # Skewed rewards let the smaller side lead more often than not, with no effect at all.
    skew = np.mean(np.sign(reward - (sums.sum(axis=1) / sizes.sum(axis=1).clip(1))[cell]))
    expected *= 1 - abs(skew)
    unlikely = special.bdtr(losers, len(leads), expected) < _LUCK_LEVEL
    return bool(unlikely and losers < _LOSERS_SEEN * expected * len(leads))


def _clearly_positive(values: FloatArray) -> bool:
    total = values.sum()
    return bool(total > _MEMORISED_Z * np.linalg.norm(values) and total > _LEAST_FALL * len(values))
