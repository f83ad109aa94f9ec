"""What a check finds, as values. Only a public entry point turns them into warnings and errors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pacopp_stats.errors import PacoppError, warn


class Verdict(NamedTuple):
    """A row of the summary's table of checks."""

    check: str
    value: float
    found: str
    verdict: str = "ok"  # or "note", or "problem"
    remedy: str = ""

    def unless(self, passed: bool, verdict: str, remedy: str) -> Verdict:
        return self if passed else self._replace(verdict=verdict, remedy=remedy)


class Caution(NamedTuple):
    """Something that the user must be told, though the limits stand."""

    message: str


class Refusal(NamedTuple):
    """A reason to give no limits, and the kind of error that it becomes."""

    error: type[PacoppError]
    message: str


type Finding = Verdict | Caution | Refusal


@dataclass(frozen=True)
class Findings:
    """What some checks found, up to their first refusal."""

    verdicts: tuple[Verdict, ...]
    cautions: tuple[str, ...]
    refusal: Refusal | None

    @classmethod
    def gather(cls, checks: Iterable[Finding]) -> Findings:
        """Checks are generators, so none runs on what an earlier one has refused."""
        found: list[Finding] = []
        for finding in checks:
            found.append(finding)
            if isinstance(finding, Refusal):
                break
        return cls(
            tuple(each for each in found if isinstance(each, Verdict)),
            tuple(each.message for each in found if isinstance(each, Caution)),
            next((each for each in found if isinstance(each, Refusal)), None),
        )


# How an entry point deals with findings that arise before a stage has finished.
type Heed = Callable[[Iterable[Finding]], object]


def announce(checks: Iterable[Finding]) -> tuple[Verdict, ...]:
    """Warn of each caution, raise any refusal, and give back the verdicts."""
    found = Findings.gather(checks)
    for caution in found.cautions:
        warn(caution)
    if found.refusal:
        raise found.refusal.error(found.refusal.message)
    return found.verdicts


def announce_refusal(checks: Iterable[Finding]) -> None:
    """The same, for a trial run whose cautions would only be repeated."""
    announce(finding for finding in checks if isinstance(finding, Refusal))
