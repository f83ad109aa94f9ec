"""A policy for each of several decisions in a row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pacopp_stats.common.findings import Finding
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import PolicyError, counted, listing
from pacopp_stats.policies.base import LoggerActions, Policy
from pacopp_stats.policies.distributions import Actions
from pacopp_stats.policies.relative import StatusQuo


@dataclass(frozen=True)
class Regime(Policy):
    """What a list of policies means. The log's own rows are those of the first decision."""

    policies: tuple[Policy, ...]

    def __str__(self) -> str:
        return "first " + "; then ".join(map(str, self.policies))

    @property
    def bare(self) -> Policy:
        return self.policies[0].bare

    @property
    def continuous(self) -> bool | None:
        return self.bare.continuous

    def parts(self) -> tuple[Policy, ...]:
        return self.policies

    def findings(self, log: Rows) -> Iterator[Finding]:
        return self.policies[0].findings(log)

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        return self.bare.actions(rows, logger)


def at_stage(target: Policy, place: int) -> Policy:
    """Its policy for one decision. A lone `StatusQuo` is for all of them."""
    return target.policies[place] if isinstance(target, Regime) else target


def require_one_each(target: Policy, actions: Sequence[str]) -> None:
    count = len(target.policies) if isinstance(target, Regime) else 1
    if count != len(actions) and target != StatusQuo():
        raise PolicyError(
            f"the formula has {counted(len(actions), 'action')} ({listing(actions)}), and the "
            f"policy ({target}) is for {count}. Give a list with one policy for each, in order; "
            "StatusQuo() leaves an action as it was logged."
        )
