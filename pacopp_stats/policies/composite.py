"""Policies made of other policies, and the short ways to write one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray
from pacopp_stats.common.findings import Finding, Refusal
from pacopp_stats.data.limits import MAX_STAGES
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import PolicyError
from pacopp_stats.policies.base import LoggerActions, Policy
from pacopp_stats.policies.catalogues import mix
from pacopp_stats.policies.discrete import Always, Discrete, Rule, Uniform
from pacopp_stats.policies.distributions import Actions, Categorical, Doses, Either, Normal
from pacopp_stats.policies.regimes import Regime
from pacopp_stats.policies.values import Value, check_value, describe, numbers, require, truths


def as_policy(given: object) -> Policy:
    """A label means `Always`, a dict or frame `Discrete`, and a function or classifier `Rule`."""
    if isinstance(given, Policy):
        return given
    if isinstance(given, list | tuple) and 0 < len(given) <= MAX_STAGES:
        parts = tuple(map(as_policy, given))
        return Regime(parts) if len(parts) > 1 else parts[0]
    if hasattr(given, "loggers"):
        raise PolicyError("Pooled says how a log was made, and is no target. Give it as behavior=.")
    if isinstance(given, type):
        raise PolicyError(
            f"{given.__name__} is a class, not a policy. Call it: {given.__name__}(...)."
        )
    if isinstance(given, Mapping | pd.DataFrame):
        return Discrete(given)
    return Rule(given) if callable(given) or hasattr(given, "predict") else Always(given)


@dataclass(frozen=True)
class Where(Policy):
    """One label or policy where the condition holds, and another elsewhere.

    Examples
    --------
    >>> print(Where("cigarettes >= 20", "quit", "smoke"))
    where cigarettes >= 20, always 'quit'; otherwise always 'smoke'
    """

    condition: Value
    then: Any
    otherwise: Any

    def __post_init__(self) -> None:
        check_value(self.condition, "Where's condition")
        object.__setattr__(self, "then", as_policy(self.then))
        object.__setattr__(self, "otherwise", as_policy(self.otherwise))
        if {self.then.continuous, self.otherwise.continuous} == {True, False}:
            raise PolicyError(
                f"Where mixes a label with a dose ({self}), and an exact dose has no density. "
                "Use a narrow Gaussian in place of the label."
            )

    def __str__(self) -> str:
        return f"where {describe(self.condition)}, {self.then}; otherwise {self.otherwise}"

    @property
    def continuous(self) -> bool | None:
        return self.otherwise.continuous if self.then.continuous is None else self.then.continuous

    def parts(self) -> tuple[Policy, ...]:
        return self.then, self.otherwise

    def values(self) -> tuple[object, ...]:
        return (self.condition,)

    def holds(self, rows: Rows) -> BoolArray:
        result = truths(self.condition, rows)
        role = f"Where's condition ({describe(self.condition)})"
        require((result == 0) | (result == 1), result, role, "true or false", rows)
        return np.broadcast_to(result == 1, len(rows))

    def findings(self, log: Rows) -> Iterator[Finding]:
        holds = self.holds(log)
        if holds.all() or not holds.any():
            yield Refusal(
                PolicyError,
                f"Where's condition ({describe(self.condition)}) is {bool(holds[0])} on every row "
                "of the log, so one branch is never used. Check its spelling, units and types "
                "(the text '1' is not the number 1), or give that one branch as the policy.",
            )
        yield from super().findings(log)

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        holds = self.holds(rows)
        one, other = (part.actions(rows, logger) for part in self.parts())
        if isinstance(one, Categorical) and isinstance(other, Categorical):
            return Categorical(
                np.where(holds, one.chances, other.chances),
                np.minimum(one.floor, other.floor),
                np.maximum(one.ceiling, other.ceiling),
                tuple(dict.fromkeys(one.untried + other.untried)),
            )
        if rows.many_labels:
            return mix([one, other], [holds.astype(float), (~holds).astype(float)])
        if isinstance(one, Normal) and isinstance(other, Normal):
            return Normal(np.where(holds, one.mean, other.mean), np.where(holds, one.sd, other.sd))
        return Either(holds, cast(Doses, one), cast(Doses, other))


@dataclass(frozen=True)
class EpsilonGreedy(Policy):
    """An even choice among the logged actions with probability `explore`; otherwise `policy`.

    Examples
    --------
    >>> print(EpsilonGreedy("a", 0.1))
    evenly at random with probability 0.1; otherwise always 'a'
    """

    policy: Any
    explore: Value

    def __post_init__(self) -> None:
        object.__setattr__(self, "policy", as_policy(self.policy))
        check_value(self.explore, "EpsilonGreedy's explore")
        if self.policy.continuous:
            raise PolicyError(
                f"EpsilonGreedy explores among labels, but its policy chooses {self.policy}. To "
                "explore doses, widen the Gaussian."
            )

    def __str__(self) -> str:
        explore = describe(self.explore)
        return f"evenly at random with probability {explore}; otherwise {self.policy}"

    def parts(self) -> tuple[Policy, ...]:
        return (self.policy,)

    def values(self) -> tuple[object, ...]:
        return (self.explore,)

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        explore = numbers(self.explore, "explore", rows)
        require((explore >= 0) & (explore <= 1), explore, "explore", "from 0 to 1", rows)
        laws = [each.actions(rows, logger) for each in (Uniform(), self.policy)]
        return mix(laws, [explore, 1 - explore])
