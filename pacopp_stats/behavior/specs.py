"""The ways to say how the logged actions were chosen, besides a policy, terms or an estimator."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pacopp_stats.data.limits import MAX_STAGES
from pacopp_stats.errors import BehaviorError
from pacopp_stats.policies import Discrete, Logged, Policy, as_policy
from pacopp_stats.policies.discrete import checked_label


@dataclass(frozen=True, init=False)
class Strata:
    """Actions were randomised within each combination of these columns, at the shares seen there.

    With no columns, they were randomised over the whole log.

    Examples
    --------
    >>> Strata("school", "year")
    Strata(columns=('school', 'year'))
    """

    columns: tuple[str, ...]

    def __init__(self, *columns: str) -> None:
        if not all(isinstance(name, str) for name in columns):
            raise BehaviorError(
                f"Strata{columns!r:.60} does not name columns. Give each name on its own, as in "
                "Strata('school', 'year')."
            )
        object.__setattr__(self, "columns", tuple(dict.fromkeys(columns)))


@dataclass(frozen=True, init=False)
class BestOf:
    """The likeliest of these policies on the training rows: the paper's Appendix B.

    Examples
    --------
    >>> len(BestOf([{0: 0.5, 1: 0.5}, {0: 0.2, 1: 0.8}]).policies)
    2
    """

    policies: tuple[Policy, ...]

    def __init__(self, policies: Iterable[object]) -> None:
        listed = pd.api.types.is_list_like(policies) and not isinstance(policies, Mapping)
        candidates = tuple(map(as_policy, policies)) if listed else ()
        if not candidates or any(isinstance(policy, Logged) for policy in candidates):
            raise BehaviorError(
                f"BestOf({policies!r:.60}) has no whole policies to choose among. Give a list of "
                "one or more, such as Gaussian or Discrete."
            )
        object.__setattr__(self, "policies", candidates)


@dataclass(frozen=True, init=False)
class Pooled:
    """Each row came from the logger that `column` names, and these are the loggers' policies.

    The weights use their mixture, so one logger's exploration covers for another's holes.

    Examples
    --------
    >>> from pacopp_stats import Uniform
    >>> list(Pooled("bucket", {"explore": Uniform(), "exploit": "b"}).loggers)
    ['explore', 'exploit']
    """

    column: str
    loggers: dict[Hashable, Policy]

    def __init__(self, column: str, loggers: Mapping[Any, object]) -> None:
        if not (isinstance(column, str) and isinstance(loggers, Mapping) and loggers):
            raise BehaviorError(
                f"Pooled({column!r:.40}, {loggers!r:.40}) does not say which logger served each "
                "row. Give a column's name and a dict, such as {'explore': Uniform(), 'rule': ...}."
            )
        object.__setattr__(self, "column", column.strip())
        policies = {checked_label(label): as_policy(each) for label, each in loggers.items()}
        object.__setattr__(self, "loggers", policies)


def as_behavior(given: object) -> object:
    """The `behavior` option, with its short forms written out."""
    if isinstance(given, Mapping | pd.DataFrame):
        return Discrete(given)
    if isinstance(given, list | tuple) and 0 < len(given) <= MAX_STAGES:
        return tuple(map(as_behavior, given))
    estimator = hasattr(given, "fit") and not isinstance(given, type)
    if given is None or isinstance(given, str | Policy | Strata | BestOf | Pooled) or estimator:
        return given
    shown = f"a {type(given).__name__}" if pd.api.types.is_list_like(given) else repr(given)
    raise BehaviorError(
        f"behavior is {shown:.60}, which does not say how the actions were chosen. Give a policy "
        "such as Discrete(...) or Gaussian(...), Logged(column), Strata(column), terms such as "
        "'age + site', a scikit-learn estimator, or None to have a model chosen."
    )


def stated_policies(behavior: object) -> tuple[Policy, ...]:
    if isinstance(behavior, BestOf):
        return behavior.policies
    if isinstance(behavior, Pooled):
        return tuple(behavior.loggers.values())
    return (behavior,) if isinstance(behavior, Policy) else ()
