"""A target that is learnt from the log, and remembers which rows taught it."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral
from typing import Any

import pandas as pd

from pacopp_stats.common.arguments import checked_flag
from pacopp_stats.common.findings import Finding
from pacopp_stats.data.fingerprints import Fingerprint
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import PacoppError, PolicyError
from pacopp_stats.policies.base import LoggerActions, Policy
from pacopp_stats.policies.composite import as_policy
from pacopp_stats.policies.distributions import Actions
from pacopp_stats.policies.values import describe

_DEEPEST = 4


@dataclass(frozen=True)
class Learn(Policy):
    """A target learnt on the training rows alone, so that the others can judge it.

    Parameters
    ----------
    how
        A function of the training rows' frame, with their actions and rewards, that returns
        anything that ``policy=`` accepts. Without it, a tree of rules in the formula's contexts is
        sought, with no more branches than those rows support.
    depth
        The most questions that the tree may ask of a case, from 0 to 4.
    minimize
        Whether the tree seeks the lowest mean reward, and not the highest.

    Examples
    --------
    >>> from pacopp_stats import pacopp, simulate
    >>> def best_arm(rows):
    ...     return rows.groupby("a")["r"].mean().idxmax()
    >>> print(pacopp("r ~ s | a", simulate("trial").data, Learn(best_arm)).policy)
    always 2 (learnt by best_arm() from 1,000 rows)
    >>> print(pacopp("r ~ s | a", simulate("trial").data, Learn(minimize=True)).policy)
    always 0 (learnt as a tree from 1,000 rows)
    """

    how: Callable[[pd.DataFrame], Any] | None = None
    _: KW_ONLY
    depth: int = 2
    minimize: bool = False

    continuous = None

    def __post_init__(self) -> None:
        if not (isinstance(self.depth, Integral) and 0 <= self.depth <= _DEEPEST):
            raise PolicyError(
                f"Learn's depth={self.depth!r} gives no rule that a person could read. Give a "
                f"whole number from 0 to {_DEEPEST}, or a function that fits a larger model."
            )
        checked_flag("minimize", self.minimize)
        if self.how is None:
            return
        if (self.depth, self.minimize) != (2, False):
            raise PolicyError(
                "depth and minimize are for the tree that Learn() seeks by itself, and a function "
                "would ignore them. Leave out either them or the function."
            )
        if not callable(self.how) or isinstance(self.how, type):
            raise PolicyError(
                f"Learn was given {self.how!r:.60}, which is not a function, so nothing can be "
                "learnt. Give a function of the training rows that returns a policy, such as "
                "lambda rows: Rule(model.fit(rows[columns], labels))."
            )

    def __str__(self) -> str:
        return f"to be learnt {self.way}"

    @property
    def way(self) -> str:
        return "as a tree" if self.how is None else f"by {describe(self.how)}"

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        raise AssertionError("a target is learnt before its actions are asked for")

    def learn(self, training: pd.DataFrame, fingerprint: Fingerprint) -> Learnt:
        assert self.how is not None
        try:
            given = self.how(training)
        except Exception as error:
            raise PolicyError(
                f"Learn called {describe(self.how)}, which failed with {type(error).__name__}: "
                f"{error}. It gets the {len(training):,} training rows as a pandas frame, with any "
                "gaps in their rewards, and must return a policy."
            ) from error
        try:
            policy = as_policy(given)
        except PacoppError as error:
            raise PolicyError(
                f"Learn called {describe(self.how)}, which did not return a policy: {error}"
            ) from error
        if policy.tabled or any(isinstance(part, Learn) for part in policy.walk()):
            raise PolicyError(
                f"Learn called {describe(self.how)}, which returned {policy}. That says nothing of "
                "the other rows. Return a label, a rule, a function of the frame or a fitted model."
            )
        return Learnt(policy, self, fingerprint)


@dataclass(frozen=True, eq=False)
class Learnt(Policy):
    """What `Learn` found. No fit calibrates it on the rows that it came from."""

    policy: Policy
    source: Learn
    fingerprint: Fingerprint = field(repr=False)

    def __str__(self) -> str:
        return (
            f"{self.policy} (learnt {self.source.way} from {len(self.fingerprint.marked):,} rows)"
        )

    @property
    def continuous(self) -> bool | None:
        return self.policy.continuous

    @property
    def bare(self) -> Policy:
        return self.policy.bare

    def findings(self, log: Rows) -> Iterator[Finding]:
        """A learnt rule that never takes one branch is no slip of the user's."""
        yield from ()

    def parts(self) -> tuple[Policy, ...]:
        return (self.policy,)

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        return self.policy.actions(rows, logger)
