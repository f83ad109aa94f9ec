"""What every policy can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator

import pandas as pd

from pacopp_stats.common.arrays import FloatArray
from pacopp_stats.common.findings import Finding
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.rows import Rows
from pacopp_stats.policies.distributions import Actions
from pacopp_stats.policies.values import columns_read, numbers

type LoggerActions = Callable[[], Actions]


class Policy(ABC):
    """A way to choose actions from contexts: a target, or a behaviour policy known by design.

    ``str(policy)`` says it in words.
    """

    @abstractmethod
    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        """The distribution of each row's action. Only a relative policy calls `logger`."""

    @abstractmethod
    def __str__(self) -> str: ...

    @property
    def continuous(self) -> bool | None:
        """Whether it chooses doses, or None if it suits either kind of action."""
        return False

    @property
    def relative(self) -> bool:
        """Whether it is defined by what the behaviour policy did."""
        return any(part.relative for part in self.parts())

    @property
    def reads_logger(self) -> bool:
        """Whether its weights need the behaviour policy's chances of actions not taken."""
        return self.relative

    @property
    def chance_column(self) -> str | None:
        """The column that holds its chance of the action taken, if nothing more is known."""
        return None

    @property
    def tabled(self) -> bool:
        """Whether some of it is a table for one log's rows, which says nothing of any others."""
        return any(isinstance(v, pd.DataFrame) for part in self.walk() for v in part.values())

    @property
    def runs_code(self) -> bool:
        """Whether some of it is a function or a fitted model, which may read any column."""
        values = [v for part in self.walk() for v in (*part.values(), *vars(part).values())]
        return any(callable(value) or hasattr(value, "feature_names_in_") for value in values)

    @property
    def bare(self) -> Policy:
        """The policy without any record of where it was learnt."""
        return self

    def known_actions(self, rows: Rows, logger: LoggerActions) -> Actions | None:
        """Its `actions`, or None if only its chance of the action taken is known."""
        return self.actions(rows, logger)

    def logged_chance(self, rows: Rows) -> FloatArray | None:
        """What its `chance_column` holds."""
        return None

    def scenario(self, action: str) -> str | None:
        """All that there is to say of it, as a clause that can end a title, if one will do."""
        return None

    def subject(self, action: str) -> str:
        """The actions that it takes, in a few words."""
        return "a wanted action"

    def parts(self) -> tuple[Policy, ...]:
        """The policies that it is made of."""
        return ()

    def values(self) -> tuple[object, ...]:
        """Its own numbers, expressions, functions and tables."""
        return ()

    def walk(self) -> Iterator[Policy]:
        yield self
        for part in self.parts():
            yield from part.walk()

    def labels(self) -> list[object]:
        """The actions that it singles out by name."""
        return [label for part in self.parts() for label in part.labels()]

    def columns(self, available: Collection[str]) -> list[str]:
        """The columns that it names."""
        values = (value for policy in self.walk() for value in policy.values())
        return [name for value in values for name in columns_read(value, available)]

    def signals(self, rows: Rows) -> list[Covariate]:
        """What its own functions return, which stands in for the columns that they read."""
        results = [numbers(f, "the value", rows) for f in self.values() if callable(f)]
        return [Covariate("policy's value", result) for result in results if result.ndim]

    def findings(self, log: Rows) -> Iterator[Finding]:
        """Any sign that it is not what the user meant for this log."""
        for part in self.parts():
            yield from part.findings(log)

    def weight_bound(self, behavior: object) -> float | None:
        """A bound on the weight in every possible context, if the two policies' forms give one."""
        return None


def scenario(policy: Policy, action: str) -> str:
    """The target as a clause that can end a title."""
    return policy.scenario(action) or f"under a new policy for {action}"
