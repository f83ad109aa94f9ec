"""Where a target needs actions that the log never tried."""

from dataclasses import dataclass

import numpy as np

from pacopp_stats.actions import Actions, Categorical, Doses
from pacopp_stats.arrays import Array, BoolArray, FloatArray, jitter, thinned
from pacopp_stats.contexts import Context
from pacopp_stats.errors import listing
from pacopp_stats.models.inputs import Contexts, take_contexts
from pacopp_stats.models.scan import describe_rows

_SHORTEST_RUN = 100
_RARE_TAIL = 1e-3
_NODES = 20


@dataclass(frozen=True)
class Hole:
    """The target's mass on actions never tried in their contexts, and which and where they are."""

    mass: float
    where: str


def find_hole(
    contexts: Contexts,
    taken: Array,
    target: Actions,
    logger: Actions,
    *,
    training: BoolArray,
    fitted: bool,
    action: Context,
) -> Hole:
    """Measure and describe what the target does that the logger never did.

    Examples
    --------
    >>> age = Context("age", np.arange(20.0, 80.0))
    >>> young = age.values < 65
    >>> logger = Categorical(np.array([1 - young / 2, young / 2]))
    >>> arm = Context("arm", np.arange(60) % 2 * young, levels=("placebo", "drug"))
    >>> always = Categorical.constant(np.array([0.0, 1.0]))
    >>> find_hole((age,), arm.values, always, logger, training=young, fitted=False, action=arm)
    Hole(mass=0.25, where="'drug' where age > 64.5")
    """
    if isinstance(target, Categorical):
        assert isinstance(logger, Categorical)
        # A flexible model gives its own training rows low chances of whatever they did not take.
        rows = np.flatnonzero(~training) if fitted and not training.all() else np.arange(len(taken))
        rows = rows[thinned(len(rows), 200_000)]
        wanted = np.broadcast_to(target.take(rows).chances, (len(target.chances), len(rows)))
        missing = {listing(target.untried): 1 - wanted.sum(axis=0)} if target.untried else {}
        for code in np.flatnonzero(wanted.any(axis=1)).tolist():
            chance = np.broadcast_to(logger.chances[code], len(taken))
            never = _never_tried(chance, taken == code, training) if fitted else chance == 0
            missing[_name(action, code)] = wanted[code] * never[rows]
    else:
        assert not isinstance(logger, Categorical)
        rows = np.arange(len(taken))[thinned(len(taken))]
        missing = _doses_out_of_reach(taken, target.take(rows), logger, rows, action.name)
    return _described(take_contexts(contexts, rows), missing)


def _name(action: Context, code: int) -> str:
    """A text label speaks for itself, but a number needs its column."""
    text = action.levels is not None and isinstance(action.levels[code], str)
    return action.show(code) if text else f"{action.name} = {action.show(code)}"


def _never_tried(chance: FloatArray, tried: BoolArray, training: BoolArray) -> BoolArray:
    """The rows of lowest fitted chance in which an action does not occur, if they are many."""
    never = chance < chance.min(where=tried & training, initial=np.inf)
    # The other rows must bear the run out, but for the few that a slightly misplaced cut lets in.
    if np.count_nonzero(never & tried) > 0.02 * np.count_nonzero(tried):
        never = chance < chance.min(where=tried, initial=np.inf)
    return never & (np.count_nonzero(never) >= _SHORTEST_RUN)


def _doses_out_of_reach(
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


def _described(contexts: Contexts, missing: dict[str, FloatArray]) -> Hole:
    """Add up each row's missing masses, and put the largest few into words."""
    masses = {what: float(mass.mean()) for what, mass in missing.items()}
    total = sum(masses.values())
    parts = []
    for what in sorted(masses, key=lambda what: -masses[what])[:3]:
        if masses[what] > total / 20:
            rule = describe_rows(contexts, missing[what] > missing[what].max() / 2)
            parts.append(f"{what} where {rule}" if rule else what)
    return Hole(total, "; ".join(parts))
