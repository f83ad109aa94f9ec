"""Which columns a call reads, and as what."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from pacopp_stats.behavior.fitting import NamedTerms
from pacopp_stats.behavior.specs import Pooled, Strata, stated_policies
from pacopp_stats.data.kinds import Role
from pacopp_stats.data.labels import find_label
from pacopp_stats.errors import (
    BehaviorError,
    FormulaError,
    PacoppError,
    PolicyError,
    counted,
    listing,
)
from pacopp_stats.formula.parsing import Formula, parse_behavior, parse_formula
from pacopp_stats.formula.stages import future_columns
from pacopp_stats.policies import Logged, Policy
from pacopp_stats.policies.regimes import at_stage, require_one_each
from pacopp_stats.policies.values import columns_read
from pacopp_stats.prediction.domain import Domain
from pacopp_stats.study.log import Request
from pacopp_stats.study.options import (
    Options,
    refuse_cluster_among,
    refuse_combinations,
    refuse_for_formula,
)
from pacopp_stats.study.population import split_condition, weight_roles

# Where a column has several roles, the later of these wins.
_PRECEDENCE: tuple[Role, ...] = ("label", "value", "context", "action", "number")


def trace(
    text: str,
    frame: pd.DataFrame,
    targets: Sequence[Policy],
    options: Options,
    scope: Mapping[str, Any],
    *,
    needs_reward: bool = True,
    future: Mapping[str, str] | None = None,
) -> Request:
    """Read the call against the frame's column names, and refuse what has no meaning.

    `future` says what each column is that belongs to a later stage.
    """
    behaviors = options.behavior if isinstance(options.behavior, tuple) else (options.behavior,)
    options = replace(options, behavior=(behavior := behaviors[0]))
    policies = (*(target.bare for target in targets), *stated_policies(behavior))
    chances = [policy.chance_column for policy in policies if policy.chance_column]
    strata = list(behavior.columns) if isinstance(behavior, Strata) else []
    labels = options.labelled + strata + ([behavior.column] if isinstance(behavior, Pooled) else [])
    weighing = weight_roles(options.weights, frame)
    timed = [options.time] if options.time else []
    formula = parse_formula(
        text,
        frame,
        scope,
        action=options.action,
        reserved=[*labels, *chances, *weighing, *timed],
        needs_reward=needs_reward,
        likely_action=lambda name: _could_be_action(frame[name], targets),
    )
    behaviors = _one_each(formula, targets, behaviors)
    refuse_for_formula(options, formula, targets)
    hidden = {formula.action: "the action"} | dict.fromkeys(formula.outcomes, "the reward")
    hidden |= unknown_at(formula, targets, behaviors, 0) if future is None else future
    unknown = (*hidden, *chances)
    criterion, after = split_condition(options.population, frame, formula.action, unknown)
    for target in targets:
        refuse_combinations(options, target.bare, after)
    named = [name for policy in policies for name in policy.columns(frame.columns)]
    _refuse_hidden(chances, hidden, "Logged", PolicyError)
    hidden |= dict.fromkeys(chances, "the chance of the action taken")
    _refuse_hidden(formula.contexts.columns, hidden, "the formula", FormulaError)
    _refuse_hidden(named, hidden, "a policy", PolicyError)
    _refuse_hidden(labels, hidden, "by, cluster, Strata or Pooled", PacoppError)
    _refuse_hidden(list(weighing), hidden, "weights", PacoppError)
    _refuse_hidden(timed, hidden, "time", PacoppError)
    picking = list(criterion.schema.kinds) if criterion else []
    # The behaviour model must know whatever the condition sets beside the action.
    beside = [name for name in columns_read(after, frame.columns) if name != formula.action]
    _refuse_hidden([*picking, *beside], hidden, "population", PacoppError)
    named += beside
    if criterion:
        criterion.require_row_by_row(frame)
    modelled: list[Mapping[str, Role]] = []
    if isinstance(behavior, str):
        reserved = [*hidden, *labels]
        behavior = NamedTerms(*parse_behavior(behavior, frame, scope, reserved=reserved))
        modelled = [side.roles for side in behavior.sides]
    terms = [name for roles in modelled for name in roles]
    _refuse_hidden(terms, hidden, "the behaviour model", BehaviorError)
    refuse_cluster_among(options, formula.contexts.columns, "contexts", FormulaError)
    refuse_cluster_among(options, terms, "behaviour model's terms", BehaviorError)

    dose = any(policy.continuous for policy in policies)
    claims: list[Mapping[str, Role]] = [
        formula.reward_roles,
        formula.contexts.roles,
        {formula.action: "number" if dose else "action"},
        dict.fromkeys([*named, *picking, *timed], "value"),
        weighing,
        dict.fromkeys(chances, "number"),
        dict.fromkeys(labels, "label"),
        *modelled,
    ]
    roles: dict[str, Role] = {}
    for name, role in (item for claim in claims for item in claim.items()):
        roles[name] = max(role, roles.get(name, role), key=_PRECEDENCE.index)
    drivers = tuple(dict.fromkeys([*named, *terms, *strata, *timed]))
    return Request(
        formula,
        tuple(targets),
        options,
        scope,
        behavior,
        roles,
        tuple(hidden),
        drivers,
        Domain(criterion),
        after,
        behaviors,
    )


def _one_each(
    formula: Formula, targets: Sequence[Policy], behaviors: tuple[object, ...]
) -> tuple[object, ...]:
    """The behaviour of each stage, once every target is known to have a policy for each."""
    actions = [each.action for each in formula.decisions] or [formula.action]
    for target in targets:
        require_one_each(target, actions)
    if len(behaviors) not in (1, len(actions)):
        raise BehaviorError(
            f"behavior lists {len(behaviors)} values, and the formula has "
            f"{counted(len(actions), 'action')} ({listing(actions)}). Give one for each, in order, "
            "or one value for all."
        )
    behaviors *= len(actions) // len(behaviors)
    columns = [each.chance_column for each in behaviors if isinstance(each, Logged)]
    if len(set(columns)) < len(columns):
        raise BehaviorError(
            f"behavior gives one column ({listing(columns[:1])}) as the chance of several actions. "
            "Give a list, with Logged(column) for each stage's own chance."
        )
    return behaviors


def unknown_at(
    formula: Formula, targets: Sequence[Policy], behaviors: Sequence[object], place: int
) -> dict[str, str]:
    """The columns of the stages after this one, and what each is."""
    found = future_columns(formula.decisions, place)
    for later in range(place + 1, len(formula.decisions)):
        policies = (
            *(at_stage(each, later) for each in targets),
            *stated_policies(behaviors[later]),
        )
        chances = filter(None, (policy.chance_column for policy in policies))
        found |= dict.fromkeys(chances, "the chance of a later action")
    return found


def _could_be_action(column: pd.Series, targets: Sequence[Policy]) -> bool:
    """Whether the column holds every label that the targets name."""
    labels = [label for target in targets for label in target.labels()]
    held = column.head(10_000).dropna().unique().tolist()
    return bool(labels) and len(held) <= 20 and all(find_label(a, held) is not None for a in labels)


def _refuse_hidden(
    names: Sequence[str], hidden: Mapping[str, str], reader: str, error: type[PacoppError]
) -> None:
    relative = (
        ""
        if reader in ("weights", "population", "time")
        else "; StatusQuo(), Shift and Tilt start from what the log did"
    )
    for name in names:
        if name in hidden:
            raise error(
                f"{reader} reads {name!r}, which is {hidden[name]} and so is not yet known when a "
                f"new case arrives. Use only columns that are fixed before the action{relative}."
            )
