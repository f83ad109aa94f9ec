"""Several policies on one split, with all their promises holding at once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from pacopp_stats.analyses.best import Best, choose_best
from pacopp_stats.analyses.cases import Cases
from pacopp_stats.analyses.effects import effect_fields, effects
from pacopp_stats.analyses.means import ESTIMATORS, estimate_means
from pacopp_stats.analyses.shared import (
    NO_LIMITS,
    checked_fit,
    checked_frame,
    checked_options,
    fitted,
    limits_record,
    progress,
)
from pacopp_stats.checks.outcomes import OutcomeRegression
from pacopp_stats.common.arguments import checked_flag
from pacopp_stats.common.findings import Caution, Findings, Refusal, announce, announce_refusal
from pacopp_stats.common.rounding import percent
from pacopp_stats.data.frames import as_frame
from pacopp_stats.data.limits import MAX_ACTIONS
from pacopp_stats.diagnostics.audience import audience_fields
from pacopp_stats.diagnostics.guarantee import guarantee, promise
from pacopp_stats.errors import (
    OverlapError,
    PacoppError,
    PolicyError,
    checked_share,
    listing,
    suggestion,
)
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.formula.parsing import caller_scope
from pacopp_stats.learners.choice import Side
from pacopp_stats.pipeline.learning import learn
from pacopp_stats.pipeline.narrowing import narrowed, restricted, together
from pacopp_stats.pipeline.prepare import prepare
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.pipeline.trace import trace
from pacopp_stats.pipeline.vet import left_out, vet_target
from pacopp_stats.pipeline.weigh import weigh
from pacopp_stats.policies import Policy, StatusQuo, as_policy
from pacopp_stats.prediction.domain import LEAST_SHARE
from pacopp_stats.reporting.canvas import Axes, plain
from pacopp_stats.reporting.files import PathLike, write_atomically
from pacopp_stats.reporting.ranges import draw_limits
from pacopp_stats.reporting.render.blocks import Block, Fields, Note, Table
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.reporting.report import comparison_report
from pacopp_stats.result import PacoppResult
from pacopp_stats.study.log import PreparedLog, Request
from pacopp_stats.study.reader import check_gaps


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printable):
    """Limits for several policies.

    Attributes
    ----------
    fits : dict
        A `PacoppResult` for each policy that has one.
    problems : dict
        For each other policy, why it has none.
    """

    fits: Mapping[Hashable, PacoppResult]
    problems: Mapping[Hashable, str]
    _table: pd.DataFrame
    _notes: tuple[str, ...]
    _side: Side
    _reward: str
    _given: Mapping[Hashable, Any]

    def predict(self, data: Any = None) -> pd.DataFrame:
        """Each fit's `lower` and `upper` limits, stacked under an outer index level `policy`."""
        if not self.fits:
            raise OverlapError(
                "the log supports none of the policies, so there are no limits. The summary says "
                "why."
            )
        data = None if data is None else as_frame(data)
        limits = [fit.predict(data) for fit in self.fits.values()]
        return pd.concat(limits, keys=pd.Index(self.fits, name="policy", tupleize_cols=False))

    def effect(self, data: Any = None, *, reference: Hashable) -> pd.DataFrame:
        """Limits on each case's own reward under each policy, less its reward under `reference`.

        They run from the least to the greatest difference that the two policies' limits allow. So
        they miss at most twice epsilon, however a case's two rewards depend on each other; the
        frame's ``attrs["promise"]`` says so. Where both policies take the same action, they are 0.

        Returns
        -------
        DataFrame
            `lower` and `upper`, indexed as by `predict`, without the reference.
        """
        self._require(reference)
        fits = {name: fit for name, fit in self.fits.items() if name != reference}
        return effects(fits, self.fits[reference], None if data is None else as_frame(data))

    def best(self, reference: Hashable, *, minimize: bool = False, level: float = 0.95) -> Best:
        """The policy to adopt: `reference`, unless another's mean is better beyond doubt.

        However many candidates are no better, one is adopted in at most ``1 - level`` of logs. Of
        those that are clearly better, the one with the best estimate wins.

        Parameters
        ----------
        reference : name
            The policy in use.
        minimize : bool
            Whether a lower mean reward is better.
        level : float
            The confidence with which all the differences' intervals hold at once.
        """
        self._require(reference, least=1)
        fits = {name: checked_fit(fit, "best") for name, fit in self.fits.items()}
        minimize, level = checked_flag("minimize", minimize), checked_share("level", level)
        return choose_best(fits, reference, minimize, level, self._unfitted)

    def report(self, path: PathLike, include: Any = ()) -> None:
        """Write one offline HTML file, as a fit's `report` does.

        Parameters
        ----------
        path
            The file, which is replaced if it exists.
        include
            Analyses to add with their plots, such as ``[comparison.best("now")]``.
        """
        self._require(next(iter(self.fits), None), least=1)
        fits = {name: fit._fit for name, fit in self.fits.items()}
        write_atomically(path, comparison_report(self, fits, self._given, include))

    @property
    def _methods(self) -> str:
        return f"We also compared {len(self._table):,} policies on one split, sharing δ among them."

    @property
    def _unfitted(self) -> str:
        return f"Left out, as the comparison has no fit: {listing(self.problems)}." * bool(
            self.problems
        )

    def _require(self, reference: Hashable, least: int = 2) -> None:
        if len(self.fits) < least:
            raise PacoppError(
                f"the log supports only {listing(self.fits) or 'none'} of the policies, so there "
                "is nothing to compare. The comparison's summary says why."
            )
        if reference not in list(self.fits):
            raise PacoppError(
                f"reference={reference!r} has no fit in this comparison. Choose from "
                f"{listing(self.fits)}.{suggestion(reference, self.fits)}"
            )

    def tidy(self) -> pd.DataFrame:
        """A row per `policy`: its median limits and width, doubly robust `mean`, or `problem`."""
        return self._table.copy()

    def summary(self) -> Document:
        """The policies side by side."""
        table = self._table[["policy", *self._side.shown, "effective_size", "mean"]]
        table = table.astype({"policy": str}).round({"effective_size": 0})
        table = table.rename(columns={"effective_size": "worth"}).rename(columns=str.capitalize)
        refused = [f"No limits for {name!r}: {why}" for name, why in self.problems.items()]
        blocks: list[Block] = [
            Table("policies", table, "Typical limits, calibration's effective size, and the mean"),
            *(Note(text, alert=True) for text in (*refused, *self._notes)),
        ]
        if self.fits:
            promises = [guarantee(fit._fit) for fit in self.fits.values()]
            fullest = max(promises, key=lambda each: len(each.conditions))
            first = next(iter(self.fits.values()))._fit
            jointly = " It holds for all the policies at once." * (fullest.kind != "average")
            further = " policy_value() gives intervals, and best() says which to adopt."
            means = "Doubly robust." + further * (not first.options.time)
            fields = (
                *audience_fields(first),
                ("Promise", promise(first, named=False) + jointly),
                ("Holds only if", f"{fullest.conditions}.\n{fullest.caveat}".strip()),
                ("Means", means),
                *effect_fields(first.options),
            )
            blocks.append(Fields("promise", fields))
        return Document(f"Limits for {self._reward} under each policy", tuple(blocks))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each policy's typical limits and mean reward."""
        table = self._table
        labels = [
            f"{name}" if np.isnan(worth) else f"{name}\n(worth {worth:,.0f})"
            for name, worth in zip(table["policy"], table["effective_size"], strict=True)
        ]
        ax = draw_limits(ax, labels, table[["lower", "upper"]], table["mean"])
        ax.set(xlabel=plain(self._reward), title="Typical limits for one case")
        return ax


def compare(
    formula: str, data: Any, policies: Mapping[Any, Any] | Sequence[Hashable], **options: Any
) -> Comparison:
    """Fit several policies on one split, so that all their promises hold at once.

    Each of P policies is calibrated at ``delta / P``. The design and the behaviour model are
    built once. A policy that cannot be fitted gets a row that says why.

    Parameters
    ----------
    formula, data, **options
        As in `pacopp`.
    policies : dict or list
        ``{name: policy}``, in any of the forms that `pacopp` takes; or some actions' labels.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from pacopp_stats import StatusQuo, simulate
    >>> from pacopp_stats.analyses import compare
    >>> log = simulate("trial")
    >>> policies = {"now": StatusQuo(), "arm 2": 2, "arm 7": 7}
    >>> comparison = compare(log.formula, log.data, policies, behavior=log.behavior)
    >>> list(comparison.fits), list(comparison.problems)
    (['now', 'arm 2'], ['arm 7'])
    """
    frame, checked = checked_frame(data, "compare"), checked_options(options)
    if isinstance(policies, list | tuple) and all(map(pd.api.types.is_scalar, policies)):
        policies = dict(zip(policies, policies, strict=True))
    if not isinstance(policies, Mapping) or not policies:
        raise PolicyError(
            f"policies={policies!r:.60} names no policies to compare. Give a dict such as "
            "{'now': StatusQuo(), 'treat all': Always(1)}, or a list of labels. For several "
            "stages, each value in the dict is a list."
        )
    scope = caller_scope([formula, options.get("behavior")], depth=1)
    read = partial(trace, formula, frame, options=checked, scope=scope)
    log, targets, problems = _shared_log(read, frame, policies)
    announce(
        check_gaps(log.rows.columns.missing, len(log.rows), log.rows.columns.given(frame), checked)
    )
    log, weightings = _shared_population(log, targets, problems, len(policies))
    fits, notes = {}, [each.message for each in left_out(log)]
    for name, policy in progress(list(targets.items()), "policies"):
        fit, found = _fit(log, policy, len(policies), weightings.get(name))
        if found.refusal:
            problems[name] = found.refusal.message
        elif fit:
            fits[name] = fit
            notes += [f"For {name!r}, {text}" for text in found.cautions if text not in notes]
    announce(map(Caution, notes))
    cases, model = Cases.of(log, None), OutcomeRegression.fit(log.rows, log.halves)
    records = []
    for name in policies:
        record, mean = NO_LIMITS, np.nan
        if name in fits:
            record = limits_record(fits[name])
            means = estimate_means(fits[name], cases, model, bare=True)
            mean = means.estimates[ESTIMATORS.index("dr")]
        records.append({"policy": name, **record, "mean": mean, "problem": problems.get(name, "")})
    return Comparison(
        {name: PacoppResult(fit) for name, fit in fits.items()},
        {name: problems[name] for name in policies if name in problems},
        pd.DataFrame(records),
        tuple(notes),
        checked.side,
        log.reader.reward_name,
        dict(policies),
    )


def _shared_log(
    read: Callable[[Sequence[Policy]], Request],
    frame: pd.DataFrame,
    policies: Mapping[Hashable, Any],
) -> tuple[PreparedLog, dict[Hashable, Policy], dict[Hashable, str]]:
    """One prepared log for all the policies that can share it, and why any other cannot."""

    def prepared(*targets: Policy) -> PreparedLog:
        log = prepare(read(targets or [StatusQuo()]), frame, announce_refusal)
        # Every policy's checks read what all their functions return, so a failure must show here.
        log.features.contexts(log.rows)
        return log

    plain = read([StatusQuo()])
    action, behavior = plain.formula.action, plain.options.behavior
    targets, problems = {}, {}
    for name, given in policies.items():
        try:
            # Every Learn is given the same rows, which no other policy's columns affect.
            policy = learn(policy := as_policy(given), read([policy]), frame)
            read([policy])
            targets[name] = policy
        except PacoppError as error:
            problems[name] = str(error)
    kinds = [policy.continuous for policy in targets.values()]
    if {*kinds} >= {True, False}:
        dose = frame[action].dtype.kind in "fiu" and (
            kinds.count(True) > kinds.count(False) or frame[action].nunique() > MAX_ACTIONS
        )
        for name in [name for name, policy in targets.items() if policy.continuous is (not dose)]:
            del targets[name]
            problems[name] = (
                f"it chooses {'an exact value' if dose else 'a dose'}, but other policies take "
                f"{action!r} for {'a dose' if dose else 'a label'}. Fit it on its own."
            )
    try:
        return prepared(*targets.values()), targets, problems
    except PacoppError:
        # A fault that no target brought is raised. StatusQuo would never read a given logger.
        alone = isinstance(behavior, Policy) and not plain.formula.decisions
        prepared(cast(Policy, behavior) if alone else StatusQuo())
    for name, policy in list(targets.items()):
        try:
            prepared(policy)
        except PacoppError as error:
            del targets[name]
            problems[name] = str(error)
    return prepared(*targets.values()), targets, problems


def _shared_population(
    log: PreparedLog, targets: dict[Hashable, Policy], problems: dict[Hashable, str], compared: int
) -> tuple[PreparedLog, dict[Hashable, Weighting]]:
    """The log less what any policy leaves out, and any weights that still hold for it.

    A policy that would be refused alone moves from `targets` to `problems`, and narrows nothing.
    """
    domains, weightings = {}, {}
    for name, policy in targets.items():
        try:
            own, weightings[name] = narrowed(log, policy, compared=compared)
        except PacoppError as error:
            problems[name] = str(error)
            continue
        if own is not log:
            if refusal := _fit(own, policy, compared, weightings.pop(name))[1].refusal:
                problems[name] = refusal.message
            else:
                domains[name] = own.request.domain
    while domains and together(log, list(domains.values())).share < LEAST_SHARE:
        del domains[name := min(domains, key=lambda name: domains[name].share)]
        problems[name] = (
            "the log speaks for it in so few of the cases where it speaks for the other policies "
            f"that under {percent(LEAST_SHARE)} would be left to compare. Fit it on its own."
        )
    for name in problems.keys() & targets.keys():
        del targets[name]
    return (
        (restricted(log, together(log, list(domains.values()))), {})
        if domains
        else (log, weightings)
    )


def _fit(
    log: PreparedLog, policy: Policy, compared: int, weighting: Weighting | None
) -> tuple[Fit | None, Findings]:
    """The policy's fit, or why it has none. A learner's failure is not the policy's, and raises."""
    try:
        weighting = weighting or weigh(log, policy)
        found = Findings.gather(vet_target(log, weighting))
    except PacoppError as error:  # The policy could not give these rows their actions.
        return None, Findings.gather([Refusal(type(error), str(error))])
    return fitted(log, weighting, found, compared)
