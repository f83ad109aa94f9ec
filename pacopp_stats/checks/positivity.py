"""What a target does that the log never tried, and where.

Weights can speak only for actions that the logger sometimes takes. The target's mass on the others
counts as missed, so no limits can keep the promise once it is epsilon or more. A stated logger
shows such a hole by a chance of 0. A fitted one seldom does, so there the hole is the run of rows
of lowest fitted chance in which the action never occurs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from pacopp_stats.behavior.estimation.inputs import Covariates, take_covariates
from pacopp_stats.behavior.loggers import SEVERAL
from pacopp_stats.behavior.selection.scan import CLOSE_SHARE, describe_rows, describing_box
from pacopp_stats.behavior.specs import Pooled
from pacopp_stats.common.arrays import Array, BoolArray, FloatArray, jitter, thinned
from pacopp_stats.common.findings import Caution, Finding, Refusal
from pacopp_stats.common.rounding import percent
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.errors import OverlapError, counted, listing, suggestion
from pacopp_stats.policies.catalogues import Catalogue
from pacopp_stats.policies.distributions import Actions, Categorical, Doses
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.weights.ratios import Ratios

# A fitted model's hole must hold so many rows, since a shorter run without the action may be luck.
_SHORTEST_RUN = 100
# The share of an action's rows that a slightly misplaced cut may let into its hole.
_STRAY_SHARE = 0.02
# A dose is untried only if it is both beyond all those logged and this far into the logger's tail.
_RARE_TAIL = 1e-3
_NODES = 20  # Of each row's target doses, staggered from row to row so that errors cancel.
# With fewer rows than this for each term, a model can separate the actions by chance alone.
_ROWS_PER_TERM = 5


@dataclass(frozen=True)
class PositivityViolation:
    """The target's mass on actions never tried in their contexts, and which and where they are."""

    mass: float
    where: str


def find_violation(
    contexts: Covariates,
    taken: Array,
    target: Actions,
    logger: Actions,
    *,
    training: BoolArray,
    fitted: bool,
    action: Covariate,
    members: FloatArray | None = None,
) -> PositivityViolation:
    """Measure and describe what the target does that the logger never did."""

    def share(values: FloatArray) -> float:
        mass = None if members is None else members[rows]
        return float(values.mean() if mass is None else values @ mass / (mass.sum() or 1))

    if isinstance(target, Categorical):
        assert isinstance(logger, Categorical)
        # A flexible model gives its own training rows low chances of whatever they did not take.
        rows = np.flatnonzero(~training) if fitted and not training.all() else np.arange(len(taken))
        rows = rows[thinned(len(rows), 200_000)]
        wanted = np.broadcast_to(target.take(rows).chances, (len(target.chances), len(rows)))
        unlogged = 1 - share(wanted.sum(axis=0))
        parts = [(unlogged, partial(listing, target.untried))] if target.untried else []
        for code in np.flatnonzero(wanted.any(axis=1)).tolist():
            chance, tried = np.broadcast_to(logger.chances[code], len(taken)), taken == code
            never = never_tried(chance, tried, training) if fitted else chance == 0
            needed = never & (target.chances[code] > 0)
            words = partial(_lacking, contexts, _name(action, code), needed, tried)
            parts.append((share(wanted[code] * never[rows]), words))
    else:
        assert not isinstance(logger, Categorical)
        rows = np.arange(len(taken))[thinned(len(taken))]
        if isinstance(target, Catalogue):
            ratios = Ratios(np.zeros(len(rows)), None, target.take(rows), logger.take(rows))
            missing = {f"the policy's {action.name}": ratios.excess([1e300])[0]}
        else:
            missing = _untried_doses(taken, target.take(rows), logger, rows, action.name)
        some = take_covariates(contexts, rows)
        parts = [(share(m), partial(_beyond, some, what, m)) for what, m in missing.items()]
    total = sum(mass for mass, _ in parts)
    largest = sorted(parts, key=lambda part: -part[0])[:3]
    where = "; ".join(words() for mass, words in largest if mass > total / 20)
    return PositivityViolation(total, where)


def _lacking(contexts: Covariates, name: str, never: BoolArray, tried: BoolArray) -> str:
    """Words that follow "the log never tried", with the counts if a rule alone would be untrue."""
    box, size = describing_box(contexts, never), int(never.sum())
    inside = never if box is None else box.holds(contexts)
    if never.all() or (box is not None and not (inside & tried).any()):
        whole = box is None or (inside & never).sum() >= CLOSE_SHARE * size
        words = f"{name} where {box.words(contexts)}" if box else name
        return words if whole else f"{words}, and nearby"
    exceptions = int((never & tried).sum())
    how_many = f"{size - exceptions:,}" if exceptions else "any"
    words = f"{name} in {how_many} of {counted(size, 'like case')}"
    if box is None:
        return words
    return (
        f"{words}, roughly those where {box.words(contexts)} ({(inside & tried).sum():,} of the "
        f"{inside.sum():,} rows there have it)"
    )


def _beyond(contexts: Covariates, what: str, mass: FloatArray) -> str:
    rule = describe_rows(contexts, mass > mass.max() / 2)
    return f"{what} where {rule}" if rule else what


def _name(action: Covariate, code: int) -> str:
    """A text label speaks for itself, but a number needs its column."""
    text = action.levels is not None and isinstance(action.levels[code], str)
    return action.show(code) if text else f"{action.name} = {action.show(code)}"


def never_tried(chance: FloatArray, tried: BoolArray, training: BoolArray) -> BoolArray:
    """The rows of lowest fitted chance in which an action does not occur, if they are many."""
    never = chance < chance.compress(tried & training).min(initial=np.inf)
    # The other rows must bear the run out.
    if np.count_nonzero(never & tried) > _STRAY_SHARE * np.count_nonzero(tried):
        never = chance < chance.compress(tried).min(initial=np.inf)
    never |= chance == 0
    return never & (np.count_nonzero(never) >= _SHORTEST_RUN)


def _untried_doses(
    taken: FloatArray, target: Doses, logger: Doses, rows: Array, name: str
) -> dict[str, FloatArray]:
    """Each row's target mass where the logger has no density, or further out than it ever went."""
    seen, logger = logger.cdf(taken), logger.take(rows)
    doses = target.quantile((np.arange(_NODES)[:, None] + jitter(len(rows))) / _NODES)
    levels = logger.cdf(doses)
    low = levels <= min(seen.min(), _RARE_TAIL)
    high = levels >= max(seen.max(), 1 - _RARE_TAIL)
    between = np.isneginf(logger.log_density(doses)) & ~low & ~high
    return {
        f"values of {name!r} {place} those logged for like cases": found.mean(axis=0)
        for place, found in (("below", low), ("above", high), ("between", between))
    }


def check_untried(log: PreparedLog, plain: Ratios) -> Iterator[Finding]:
    """A little of the target may go to actions never logged, and is counted as missed."""
    if not plain.untried:
        return
    action, labels = log.rows.action, log.rows.labels
    if isinstance(target := plain.target, Catalogue):
        mass = float(np.mean(target.mean_of(np.append(np.zeros(target.count), 1))))
    else:
        mass = 1 - cast(Categorical, target).chances.sum(axis=0).mean()
    spellings = {str(label).strip().casefold() for label in labels}
    misspelt = any(str(label).strip().casefold() in spellings for label in plain.untried)
    message = (
        f"the policy chooses {listing(plain.untried)}, which never occurs in column "
        f"{action.name!r}, so the log says nothing about the rewards of {percent(mass)} of cases. "
        f"The logged actions are {listing(labels)}."
    )
    if isinstance(first := plain.untried[0], str):
        message += suggestion(first, labels)
        if first in log.rows.source.columns or set(first) & set("<=>"):
            message += " To choose by a column or a condition, use Rule or Where."
    elif any(isinstance(label, float) for label in labels):
        message += " For a dose, use a narrow Gaussian or bin the column."
    if misspelt or mass >= log.options.epsilon:
        yield Refusal(OverlapError, message)
    yield Caution(f"{message} Those cases count as missed, which widens the limits.")


def locate_violation(log: PreparedLog, plain: Ratios) -> PositivityViolation:
    """What the target does that the logger never did."""
    return log.rows.once(plain, lambda: _locate(log, plain), "violation")


def _locate(log: PreparedLog, plain: Ratios) -> PositivityViolation:
    rows = log.rows
    if plain.opaque or plain.ceiling is not None:
        return PositivityViolation(0.0, "")
    hole = find_violation(
        log.contexts,
        rows.action.values,
        cast(Actions, plain.target),
        cast(Actions, plain.logger),
        training=~log.halves,
        fitted=log.logger.smooth,
        action=rows.action,
        members=None if plain.members is None else log.by_row(plain.members),
    )
    return PositivityViolation(hole.mass, lacking) if (lacking := never_taken(log, plain)) else hole


def check_violation(log: PreparedLog, hole: PositivityViolation) -> Iterator[Finding]:
    if hole.mass >= log.options.epsilon:
        yield Refusal(OverlapError, hole_message(log, hole))


def too_many_terms(log: PreparedLog) -> bool:
    return log.logger.smooth and len(log.rows) < _ROWS_PER_TERM * log.logger.parameters


def hole_message(log: PreparedLog, hole: PositivityViolation) -> str:
    remedy = "Keep to the logged actions there, with Where(condition, StatusQuo(), ...)"
    if not log.rows.labels:
        remedy = "Keep the doses nearer to the logged ones"
    logger, behavior = log.logger, log.options.behavior
    several = behavior is not None and not isinstance(behavior, Pooled)
    if too_many_terms(log):
        return (
            f"there are too many contexts for these rows: with {logger.parameters:,} terms for "
            f"{len(log.rows):,} rows, the model of {log.rows.action.name} sets "
            f"{percent(hole.mass)} of the policy's cases apart from all that followed it. Use "
            "fewer contexts, or state the true policy as behavior."
        )
    return (
        f"the log never tried {hole.where}. That is {percent(round(hole.mass, 9))} "
        "of what the policy does, "
        f"and the limits may miss only {percent(log.options.epsilon)}. {remedy}, or name other "
        f"cases with population=.{SEVERAL * several}"
    )


def never_taken(log: PreparedLog, plain: Ratios) -> str:
    """In words, what the target does that the logger is sure never to have done."""
    if plain.ceiling is not None or plain.opaque:
        return ""
    return log.logger.lacking(log.rows, cast(Actions, plain.target))


def unbounded(log: PreparedLog, plain: Ratios) -> str:
    """Why the weights have no bound."""
    if where := locate_violation(log, plain).where:
        return f"the log never tried {where}"
    if log.rows.labels:
        return "the behaviour model gives some of the target's actions no chance"
    return "the target's doses reach further than the logger's"


def untried_shares(log: PreparedLog, plain: Ratios) -> FloatArray:
    """Each row's share of the target that goes to labels which a smooth model shows never tried."""
    target, usual, shares = plain.target, plain.logger, np.zeros(len(plain))
    if isinstance(target, Categorical) and isinstance(usual, Categorical):
        for code in np.flatnonzero(target.chances.any(axis=1)):
            chance, tried = (
                np.broadcast_to(usual.chances[code], len(plain)),
                log.rows.action.values == code,
            )
            shares += target.chances[code] * never_tried(chance, tried, ~log.halves)
    return shares
