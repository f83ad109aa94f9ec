"""What sets of rows give away: clusters, those that share a value, and those of one logger.

If the account of the actions is right, what it leaves unexplained in other rows says nothing of a
row's own action or reward. Rewards are read here only to refuse.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import special

from pacopp_stats.behavior.clusters import HABIT_CLUSTERS, are_clustered
from pacopp_stats.behavior.composite import PooledLoggers
from pacopp_stats.behavior.loggers import Logger, wanted_events
from pacopp_stats.behavior.selection.probe import Event
from pacopp_stats.checks.misfit import TOLERANCE
from pacopp_stats.checks.outcomes import clear_sums, residual_lines
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, thinned
from pacopp_stats.common.findings import Finding, Refusal
from pacopp_stats.common.rounding import percent
from pacopp_stats.errors import BehaviorError, OverlapError
from pacopp_stats.policies import Policy
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.sampling.units import INDEPENDENT, Clustered, Sampling
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.weights.ratios import Ratios

_TESTED_ROWS = 100_000  # at most, to bound the time
# Where fewer sets of rows than this mix their actions, they were assigned whole.
_LEAST_MIXED = 0.1
# A number can mark sets of rows, as a date does, if its values are at most this share of the rows.
_MOST_DISTINCT = 0.5
# A miss is a residual far out, so its covariance with a weight is about this share of theirs.
_MISS_SD = 0.3
# A set without a follower tells only if that had less than this chance.
_UNLIKELY, _FALSE_ALARM = 0.05, 1e-4


def check_habits(log: PreparedLog, policy: Policy, logger: Logger) -> Iterator[Finding]:
    """Whether the actions of a row's fellows predict its reward, and no model allowed for it."""
    if logger.traits.within_clusters or not (wanted := wanted_events(logger, [policy], log.rows)):
        return
    if (offer := logger.offer(log.rows)) is not None and offer.agreement is not None:
        return  # The column may well differ among fellows, and its guess is no model of it.
    clusters, action, reward = log.split.sampling, log.rows.action.name, log.reader.reward_name

    def refusal(name: str, remedy: str) -> Refusal:
        return Refusal(
            BehaviorError,
            f"some values of {name} favour certain values of {action}, and their {reward} differs "
            f"too, beyond what the contexts and a row's own {action} explain. So something about "
            f"each {name} confounds the two, and the limits would be wrong. Add the contexts that "
            f"describe each {name}{remedy}",
        )

    if isinstance(clusters, Clustered) and _confounding(log, wanted, clusters, INDEPENDENT):
        yield refusal(
            clusters.column,
            f". Given {HABIT_CLUSTERS / log.options.epsilon:,.0f} or more, nearly all with rows of "
            "each action, the default behavior=None would compare within them.",
        )
    # No model is exact, so along a context only a gap that could matter is refused.
    least = TOLERANCE * log.options.epsilon / _MISS_SD
    for sets in _sharing_values(log):
        if _confounding(log, wanted, sets, clusters.within(sets.codes)) > least:
            name = sets.column
            yield refusal(name, f", or give each its own chance with C({name}) in the formula.")


def find_blackouts(log: PreparedLog, plain: Ratios) -> Iterator[tuple[str, BoolArray]]:
    """Each number with scattered values that had no follower, as days without stock; and where."""
    target, logger = plain.target, plain.logger
    if not (isinstance(target, Categorical) and isinstance(logger, Categorical)):
        return
    if plain.opaque or plain.as_taken or not log.split.sampling.single_rows:
        return
    for sets in _sharing_values(log):
        chance = ((target.chances > 0) * logger.chances).sum(axis=0) + np.zeros(len(plain))
        seen, due = sets.sums(np.array([plain.weight > 0, chance]))
        empty, none = seen == 0, sets.sums(np.log1p(-chance.clip(0, 0.99)))
        by_chance = np.exp(none / _dispersion(seen[~empty], due[~empty], sets.sizes[~empty]))
        telling = by_chance < _UNLIKELY
        count, rows = np.count_nonzero(telling & empty), sets.spread(telling & empty)
        clear = count and special.pdtrc(count - 1, by_chance @ telling) < _FALSE_ALARM
        mixed = np.count_nonzero(telling & ~empty & (seen < sets.sizes))
        if clear and rows.mean() > log.options.epsilon / 4 and mixed > _LEAST_MIXED * telling.sum():
            yield sets.column, rows


def check_blackouts(log: PreparedLog, plain: Ratios) -> Iterator[Finding]:
    """On any that were not left out."""
    for name, rows in find_blackouts(log, plain):
        yield Refusal(
            OverlapError,
            f"no row followed the policy at some values of {name}, which hold "
            f"{percent(rows.mean())} of cases, though the account of the actions gives them a fair "
            f"chance. The log cannot speak for those cases. Put C({name}) in the formula and leave "
            "behavior out; or, if whole groups were assigned together, give cluster=.",
        )


def _dispersion(seen: FloatArray, due: FloatArray, sizes: IntArray) -> float:
    """How many rows count as one, as where families that nobody named were assigned whole."""
    due = due * seen.sum() / (due.sum() or 1)
    variance = (due * (1 - due / sizes)).clip(0).sum()
    return max(float(((seen - due) ** 2).sum() / (variance or 1)), 1.0)


def _sharing_values(log: PreparedLog) -> Iterator[Clustered]:
    """For each number whose values are often repeated, the rows that share each."""
    for context in log.contexts:
        some = context.values[thinned(len(context.values), 5_000)]
        if context.levels is None and len(np.unique(some)) <= _MOST_DISTINCT * len(some):
            yield Clustered(context.name, pd.factorize(context.values)[0])


def _confounding(
    log: PreparedLog, wanted: Sequence[Event], sets: Clustered, own: Sampling
) -> float:
    """The largest clear covariance of a row's residual with its fellows' relative surprise.

    Its fellows are the rest of its set, less the rows of its `own` unit.
    """
    largest, sizes = 0.0, sets.sizes
    for event in wanted:
        shares = sets.means(event.happened)[sizes > 1]
        mixed = np.count_nonzero((shares > 0) & (shares < 1))
        if mixed <= _LEAST_MIXED * len(shares) or not are_clustered(event, sets.numbers):
            continue
        lines = np.array([event.happened - event.chance, np.ones(len(event.chance))])
        surprise, fellows = sets.spread(sets.sums(lines)) - own.spread(own.sums(lines))
        chosen = log.rewarded(_TESTED_ROWS)
        rows, units = log.rows.take(chosen), sets.take(chosen)
        habit = (surprise / fellows.clip(1))[chosen] / (event.chance.mean() or 1)
        # A row's own action already says something of its fellows'.
        few = rows.labels and not rows.many_labels
        kinds = (rows.action.values if few else event.happened[chosen]).astype(int)
        habit -= (np.bincount(kinds, habit) / np.bincount(kinds).clip(1))[kinds]
        parts = units.means(residual_lines(rows, units) * habit)
        largest = max(largest, clear_sums(parts).max() / parts.shape[1])
    return largest


def check_pooling(log: PreparedLog, logger: Logger) -> Iterator[Finding]:
    """Whether the logger that served a row predicts its reward, given its contexts and action.

    Given those, each logger's chance of having served it is known. So no model of the reward has to
    be right, and its residuals only make the test sharper.
    """
    if not isinstance(logger, PooledLoggers):
        return
    chosen = log.rewarded(_TESTED_ROWS)
    rows, units = log.rows.take(chosen), log.split.sampling.take(chosen)
    chances = logger.served_by(log.rows)[:, chosen]
    surprises = (
        logger.kinds(log.rows).action.values[chosen] == np.arange(len(chances))[:, None]
    ) - chances
    for line in residual_lines(rows, units):
        if clear_sums(units.sums(surprises * line), max(len(chances) - 1, 1)).any():
            yield Refusal(
                BehaviorError,
                f"{logger.column} predicts {log.reader.reward_name} beyond the contexts and "
                f"{rows.action.name}, as when loggers serve different users. One logger's rows "
                "then cannot stand in for another's, and the limits would be wrong. Add the "
                "contexts that decided the logger, or keep to the rows of one that explored.",
            )
