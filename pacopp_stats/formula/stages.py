"""The later parts of ``reward ~ x0 | a0 | x1 | a1``, in the order of time."""

from collections.abc import Sequence
from dataclasses import dataclass

from pacopp_stats.data.limits import MAX_STAGES
from pacopp_stats.errors import FormulaError


@dataclass(frozen=True)
class Decision:
    """One action, and the contexts that became known since the one before."""

    contexts: str  # as they were written
    columns: tuple[str, ...]
    action: str


def refuse_disorder(decisions: Sequence[Decision]) -> None:
    """An action is taken once, and is not known before it is."""
    if len(decisions) > MAX_STAGES:
        raise FormulaError(
            f"the formula has {len(decisions)} stages, and the limit is {MAX_STAGES}. Keep those "
            "at which the policy differs from the log."
        )
    for place, decision in enumerate(decisions):
        name, earlier = decision.action, decisions[:place]
        if name in (each.action for each in earlier):
            raise FormulaError(
                f"{name!r} is the action of two stages. Give each stage's action a column of its "
                "own, with one row for each person."
            )
        if any(name in each.columns for each in (*earlier, decision)):
            raise FormulaError(
                f"the action {name!r} is among the contexts that come before it, but it is not "
                "known until it is taken. Remove it there: each action is a context for all later "
                "stages without being named."
            )


def future_columns(decisions: Sequence[Decision], place: int) -> dict[str, str]:
    """What each column is that is not yet known when this stage's action is taken."""
    past = {name for each in decisions[: place + 1] for name in (*each.columns, each.action)}
    found: dict[str, str] = {}
    for each in decisions[place + 1 :]:
        found |= dict.fromkeys(each.columns, f"measured after {decisions[place].action}")
        found[each.action] = "a later action"
    return {name: words for name, words in found.items() if name not in past}
