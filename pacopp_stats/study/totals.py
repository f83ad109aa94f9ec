"""Counts and sums over all the rows, and the tables of weights and balance that they give."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import FloatArray, blocks
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.rows import Rows
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.weights.ratios import Ratios


@dataclass(frozen=True, eq=False)
class Totals:
    """Every field adds up over parts of a log, but for the two extremes."""

    rows: Counter[str]  # given, blank, outside, training, calibration, unrewarded and unlogged
    missing: Counter[str]  # dropped rows, by the column that they lack
    # A column for each action, or one for all doses: the rows, those with weight, the sums of the
    # weights and their squares, the target's mass, and what that mass is a share of.
    by_action: FloatArray
    top_weights: FloatArray
    lowest_chance: float  # that the logger gave an action which the target wants; NaN if unknown
    # A column for the constant, then for each number or level: its sum over all rows, over those
    # that follow the target, and under the capped weights; and the sum of its squares.
    moments: FloatArray

    @property
    def used(self) -> int:
        return self.rows["training"] + self.rows["calibration"]

    @property
    def dropped(self) -> int:
        return self.rows["given"] - self.rows["blank"] - self.rows["outside"] - self.used

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            self.rows + other.rows,
            self.missing + other.missing,
            self.by_action + other.by_action,
            np.maximum(self.top_weights, other.top_weights),
            float(np.fmin(self.lowest_chance, other.lowest_chance)),
            self.moments + other.moments,
        )

    @classmethod
    def of_dropped(cls, rows: Rows) -> Totals:
        """The rows that were given and dropped, and nothing of those that were kept."""
        counts, zero = (
            Counter(given=len(rows.source), blank=rows.columns.blank, outside=rows.columns.outside),
            np.zeros(()),
        )
        return cls(counts, Counter(rows.columns.missing), zero, zero, np.nan, zero)


def total_log(
    log: PreparedLog,
    plain: Ratios,
    weight: FloatArray,
    *,
    relative: bool,
    lent: int = 0,
    like: PreparedLog | None = None,
) -> Totals:
    """`weight` is the whole chain's. Parts of a log add up if all are made `like` the same one."""
    rows, like = log.rows, like or log
    # Numbers are measured from a row's own, to lose no digits.
    origins = [float(context.values[0]) for context in like.contexts]
    cap = max(math.sqrt(len(like.rows) * like.stands_for), plain.ceiling or 0)
    calibration = int(np.count_nonzero(log.split.calibrating)) - lent
    counts = Counter(
        training=len(rows) - calibration,
        calibration=calibration,
        unrewarded=int(np.isnan(rows.reward).sum()),
        unlogged=int(log.reader.unlogged(rows.frame).sum()),
    )
    totals = replace(dropped := Totals.of_dropped(rows), rows=dropped.rows + counts)
    if plain.members is not None:
        plain = replace(plain, members=(members := log.by_row(plain.members)))
        weight, cap = log.by_row(weight), cap * max(members.max(), 1)
    for block in blocks(len(rows), 4):
        some, part = plain.take(block), weight[block]
        by_action, top, lowest, following = _actions(rows.action.take(block), some, part, relative)
        columns = [context.take(block) for context in log.contexts]
        moments = _moments(columns, origins, following, np.minimum(part, cap), some.members)
        totals += Totals(Counter(), Counter(), by_action, top, lowest, moments)
    return totals


def _actions(
    action: Covariate, plain: Ratios, weight: FloatArray, relative: bool
) -> tuple[FloatArray, FloatArray, float, FloatArray]:
    """The sums and top weight of each action, the lowest chance, and how far each row follows."""
    labels = len(action.levels or ())
    taken = action.values.astype(np.intp) if labels else np.zeros(len(weight), dtype=np.intp)
    lines = (None, weight > 0, weight, weight**2)
    rows, weighted, total, squares = (np.bincount(taken, each, labels or 1) for each in lines)
    # Unless the target's chances are known, its mass on each action is the weight found there.
    sums = np.array([rows, weighted, total, squares, total, total], float)
    top = np.zeros(labels or 1)
    np.maximum.at(top, taken, weight)
    target, logger, lowest = plain.target, plain.logger, np.nan
    following = (plain.weight > 0).astype(float)
    if isinstance(target, Categorical) and len(target.chances) == labels:
        sums[-2:] = target.chances.mean(axis=1) * len(weight), sums[0]
        if (members := plain.members) is not None:
            sums[-2:] = (target.chances * members).sum(axis=1), np.bincount(taken, members, labels)
        following = following if relative else target.chance(taken)
        if isinstance(logger, Categorical) and not plain.opaque:
            wanted = target.chances if members is None else target.chances * members
            lowest = float(np.where(wanted > 0, logger.chances, 1).min())
    return sums, top, lowest, following


def _moments(
    contexts: Sequence[Covariate],
    origins: Sequence[float],
    following: FloatArray,
    weight: FloatArray,
    members: FloatArray | None,
) -> FloatArray:
    members = np.ones(len(weight)) if members is None else members
    sums: list[Any] = [[[line.sum()] for line in (members, following, weight, members)]]
    for context, origin in zip(contexts, origins, strict=True):
        if context.levels is None:
            values = context.values - origin
            sums.append(
                [[values @ line] for line in (members, following, weight, members * values)]
            )
        else:
            count = len(context.levels)
            each = [np.bincount(context.values, w, count) for w in (members, following, weight)]
            sums.append([*each, each[0]])
    return np.hstack(sums, dtype=float)


def weight_table(log: PreparedLog, totals: Totals) -> pd.DataFrame:
    """The weights of all rows, and then of each action's."""
    labels = log.rows.labels
    sums = np.column_stack([totals.by_action.sum(axis=1), totals.by_action])[:, : len(labels) + 1]
    rows, weighted, total, squares, target, whole = sums
    top = np.append(totals.top_weights.max(), totals.top_weights)[: len(rows)]
    return pd.DataFrame(
        {
            "action": pd.Series(["(all)", *labels], dtype=object),
            "effective_size": total**2 / np.where(squares, squares, 1),
            "rows": rows.astype(int),
            "weighted_rows": weighted.astype(int),
            "mean_weight": total / np.maximum(rows, 1),
            "top_weight": top,
            "logged_share": rows / rows[0],
            "target_share": target / (whole[0] or 1),
        }
    )


def balance_table(log: PreparedLog, totals: Totals) -> pd.DataFrame:
    """How far the rows that follow the target are from the population, in standard deviations."""
    contexts = log.contexts
    names = [
        context.name if context.levels is None else f"{context.name} = {level}"
        for context in contexts
        for level in context.levels or [None]
    ]
    # One level of two says all that the other does.
    shown = [
        len(c.levels or ()) != 2 or place == 1
        for c in contexts
        for place in range(len(c.levels or [None]))
    ]
    with np.errstate(all="ignore"):
        mean, before, after, square = _with_cases(
            log, totals.moments[:, 1:] / totals.moments[:, :1]
        )
        sd = np.sqrt(square - mean**2)
        gaps = np.where(sd > 0, (np.array([before, after]) - mean) / sd, 0)
    table = pd.DataFrame(
        {"context": pd.Series(names, dtype=str), "before": gaps[0], "after": gaps[1]}
    )
    return table[np.array(shown, dtype=bool)].reset_index(drop=True)


def _with_cases(log: PreparedLog, means: FloatArray) -> FloatArray:
    """Where the population is another frame, its own means and squares for the contexts it has."""
    if (cases := log.target_cases) is None:
        return means
    own, ones, start = {each.name: each for each in cases.contexts}, np.ones(len(cases.rows)), 0
    for context in log.contexts:
        stop = start + len(context.levels or [None])
        if context.name in own:
            sums = _moments([own[context.name]], [float(context.values[0])], ones, ones, None)
            means[[0, 3], start:stop] = sums[[0, 3], 1:] / len(ones)
        start = stop
    return means
