"""Policies made of other policies, and the short ways to write one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, cast

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray
from pacopp_stats.common.findings import Finding, Refusal
from pacopp_stats.data.limits import MAX_STAGES
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import PolicyError, listing
from pacopp_stats.policies.base import LoggerActions, Policy
from pacopp_stats.policies.catalogues import mix
from pacopp_stats.policies.discrete import Always, Discrete, Rule, Uniform
from pacopp_stats.policies.distributions import Actions, Categorical, Doses, Either, Normal
from pacopp_stats.policies.mixtures import Stretch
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
        labels = (p for p in self.walk() if p.continuous is False and not isinstance(p, Where))
        if self.continuous and not all(_is_number(label) for label in labels):
            raise PolicyError(
                f"Where mixes a label with a dose ({self}). Beside a dose, give another dose, or "
                "one number that many logged doses are exactly, such as 0."
            )

    def __str__(self) -> str:
        return f"where {describe(self.condition)}, {self.then}; otherwise {self.otherwise}"

    @property
    def continuous(self) -> bool | None:
        kinds = (part.continuous for part in self.parts())
        return max((kind for kind in kinds if kind is not None), default=None)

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
        one, other = (_branch(part, rows, logger) for part in self.parts())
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


def _is_number(policy: Policy) -> bool:
    return isinstance(policy, Always) and isinstance(policy.action, Real)


def _branch(policy: Policy, rows: Rows, logger: LoggerActions) -> Actions:
    """Among doses, only an atom of the log has a chance to weigh an exact one by."""
    if rows.labels or not isinstance(policy, Always):
        return policy.actions(rows, logger)
    dose, heaps = cast(float, policy.action), rows.heaps
    # A column of short floats holds an atom such as 0.1 only nearly.
    if heaps and (same := np.isclose(heaps.atoms, dose, rtol=1e-6, atol=0)).any():
        return Stretch(heaps.atoms[same][0], heaps.spike)
    atoms = listing((f"{atom:g}" for atom in heaps.atoms), quote=False) if heaps else ""
    raise PolicyError(
        f"Where gives {rows.action.name!r} the exact dose {dose:g}, which has no density, so no "
        "row would follow it. An exact dose must be an atom of a fitted behaviour model"
        f"{f', which here has {atoms}' if atoms else ', and here there is none'}. Use a narrow "
        "Gaussian in its place."
    )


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
