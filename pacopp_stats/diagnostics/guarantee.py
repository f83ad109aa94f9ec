"""The promise and its assumptions, in plain words."""

from collections.abc import Iterable
from dataclasses import dataclass

from pacopp_stats.behavior.loggers import FITTED_MODEL
from pacopp_stats.common.rounding import number, percent
from pacopp_stats.diagnostics.audience import spoken_for
from pacopp_stats.pipeline.drift import Course
from pacopp_stats.pipeline.records import Fit


@dataclass(frozen=True)
class Guarantee:
    """What the intervals promise, and what that rests on. ``str()`` says both.

    Attributes
    ----------
    kind : str
        ``"known"``: exact, given the behaviour policy. ``"logged"``: the same, if the logger could
        reach all that the target does. ``"estimated"``: it rests on a fitted model. ``"average"``:
        it holds on average over logs, with no delta.
    promise : str
    assumptions : tuple of str
    caveat : str
        What a failed assumption costs, where the theory says.
    """

    kind: str
    promise: str
    assumptions: tuple[str, ...]
    caveat: str

    @property
    def conditions(self) -> str:
        """The assumptions as one clause."""
        return "; ".join(
            [*self.assumptions[:-1], "and " * (len(self.assumptions) > 1) + self.assumptions[-1]]
        )

    def __str__(self) -> str:
        return f"{self.promise} This holds only if {self.conditions}. {self.caveat}".strip()


def guarantee(fit: Fit) -> Guarantee:
    log, accounts = fit.log, fit.accounts
    bases = {account.basis for account in accounts if account.basis}
    caveats = [account.caveat for account in accounts if account.caveat]
    kind = fit.options.method.kind or ("estimated" if bases else "logged" if caveats else "known")
    if kind == "estimated":
        basis = FITTED_MODEL if FITTED_MODEL in bases else min(bases)
        if log.partitioned and basis == FITTED_MODEL:
            basis = f"a model fitted on a sample of {len(log.rows):,} rows"
        rests = (
            f"The promise rests on {basis}. If the weights misplace a share epsilon' of the "
            f"policy's cases, the share missed can reach {number(fit.options.epsilon)} + epsilon'."
        )
        caveats.insert(0, rests)
    these = "the complete rows" if fit.totals.missing else "these"
    if course := Course.of(fit):
        these = f"those from {fit.options.time} = {course.when(0)} on"
    these += " once weighted" * (fit.weighting.ratios.population is not None)
    assumptions = (
        *(each for account in accounts for each in account.assumptions),
        *(each for account in accounts for each in account.provisos),
        f"{log.split.sampling.words.independent} are independent and resemble {these}",
    )
    return Guarantee(
        kind, promise(fit), tuple(dict.fromkeys(assumptions)), " ".join(dict.fromkeys(caveats))
    )


def promise(fit: Fit, *, named: bool = True) -> str:
    options, words = fit.options, fit.log.split.sampling.words
    cases = words.cases
    if fit.dropped_rewards:
        cases += f" whose {fit.log.reader.reward_name} would be recorded"
    if whom := spoken_for(fit.log):
        whom = f" This is for {whom}."
    scope = fit.grouping.phrase(
        "within each group of {column}, for all groups at once",
        otherwise="overall, not in every subgroup",
    )
    share = percent(1 - options.epsilon)
    claim = f"{share} of {cases} {options.side.covered}: {scope}{words.scope}."
    return options.method.promise(claim, options.delta) + whom * named


def most_assuming(fits: Iterable[Fit]) -> Fit:
    """The fit that speaks for several on one log. The status quo assumes nothing of the actions."""
    return max(fits, key=lambda fit: sum(bool(each.assumptions) for each in fit.accounts))
