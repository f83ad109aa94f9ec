"""Whether a log can speak for a policy, judged before any reward is read."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from pacopp_stats.analyses.shared import checked_frame, checked_options, sentence
from pacopp_stats.behavior.estimation.inputs import take_covariates
from pacopp_stats.behavior.selection.rules import regions
from pacopp_stats.behavior.selection.scan import describe_rows
from pacopp_stats.calibration.methods import Method
from pacopp_stats.checks.positivity import hole_message, locate_violation
from pacopp_stats.checks.weights import above_cap
from pacopp_stats.common.arrays import FloatArray, Matrix, thinned
from pacopp_stats.common.findings import Findings, Refusal, announce
from pacopp_stats.common.rounding import number, percent
from pacopp_stats.diagnostics.audience import spoken_for
from pacopp_stats.errors import OverlapError
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.formula.parsing import caller_scope
from pacopp_stats.learners.band import Band
from pacopp_stats.pipeline.conclude import (
    Counts,
    calibrate_groups,
    group_sums,
    score_groups,
)
from pacopp_stats.pipeline.learning import learnt
from pacopp_stats.pipeline.narrowing import narrowed
from pacopp_stats.pipeline.prepare import prepare
from pacopp_stats.pipeline.records import ScoredGroup, Scorer
from pacopp_stats.pipeline.shortfall import smallest_epsilon
from pacopp_stats.pipeline.trace import trace
from pacopp_stats.pipeline.vet import left_out, vet_weights
from pacopp_stats.pipeline.weigh import weigh
from pacopp_stats.policies import as_policy
from pacopp_stats.prediction.finish import Finish
from pacopp_stats.reporting.canvas import BLUE, GREY, Axes, axes, plain
from pacopp_stats.reporting.render.blocks import Block, Fields, Note, Table
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.reporting.summary import by_stage
from pacopp_stats.sampling.units import effective_size
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.totals import balance_table, total_log, weight_table
from pacopp_stats.weights.ratios import Ratios

# The log is thin for whatever the target does this many times as often as the logger.
_THIN = 10.0
_NEGLIGIBLE = 0.001
_DESCRIBED_ROWS = 200_000


@dataclass(frozen=True, eq=False, repr=False)
class Overlap(Printable):
    """How far a log can speak for a policy.

    Attributes
    ----------
    supported : bool
        Whether `pacopp` would give finite limits with these options, if only for some cases.
    smallest_epsilon : float
        About the least epsilon that gives finite limits; 1 if none does.
    untried : float
        The share of the policy that goes to actions never tried in like cases.
    problems : tuple of str
        What `pacopp` would refuse, or warn of.
    regions : DataFrame
        Each level or tenth of each context, thinnest first: its `rows`, their `effective_size`,
        and the share of the policy there that is `thin`, which is its excess over a cap of 10.
    weights, balance : DataFrame
        As in a fit's diagnostics.
    """

    supported: bool
    smallest_epsilon: float
    untried: float
    problems: tuple[str, ...]
    regions: pd.DataFrame
    weights: pd.DataFrame
    balance: pd.DataFrame
    _groups: pd.DataFrame
    _title: str
    _findings: Fields
    _stages: tuple[Table, ...]

    def tidy(self) -> pd.DataFrame:
        """A row per group: its calibration rows as `fit.calibration` has them, and the verdict."""
        return self._groups.copy()

    _methods = (
        "Overlap was judged without reading any outcome, by the weights' effective size within "
        "each level or tenth of each context."
    )

    def summary(self) -> Document:
        """The verdict, the thinnest regions and the least balanced contexts."""
        thinnest = self.regions.head(5).round({"effective_size": 0})
        thinnest["thin"] = thinnest["thin"].round(3).map(percent, na_action="ignore")
        thinnest.columns = ["Where", "Rows", "Worth", "Thin"]
        balance = self.balance.sort_values("before", key=abs, ascending=False).head(10)
        groups = self._groups.filter(["group", "size", "effective_size", "smallest_epsilon"])
        headers = {"effective_size": "worth", "smallest_epsilon": "smallest epsilon"}
        groups = groups.rename(columns=headers).rename(columns=str.capitalize)
        blocks: tuple[Block, ...] = (
            self._findings,
            *(Note(sentence(problem), alert=True) for problem in self.problems),
            *self._stages,
            *([Table("groups", groups.astype({"Group": str}))] if "Group" in groups else []),
            Table(
                "regions",
                thinnest.dropna(axis="columns"),
                "Where the log is thinnest (Worth: as many rows of equal weight)",
            ),
            Table(
                "balance",
                balance.round(2).rename(columns=str.capitalize),
                "Largest gaps from the population in SD, before and after weighting",
            ),
        )
        return Document(self._title, blocks)

    def plot(self, ax: Axes | None = None) -> Axes:
        """What 100 rows are worth in the thinnest regions, and in the whole log."""
        ax, shown, whole = axes(ax), self.regions.head(15), self.weights.iloc[0]
        places = np.arange(len(shown))
        ax.barh(places, 100 * shown["effective_size"] / shown["rows"], color=BLUE)
        ax.set_yticks(places, [plain(where) for where in shown["region"]])
        ax.yaxis.set_inverted(True)
        ax.axvline(100 * whole["effective_size"] / whole["rows"], color=GREY, linestyle="--")
        ax.set_xlim(left=0)
        ax.set_xlabel("effective size of 100 rows (dashed: the whole log)")
        ax.set_title("Where the log is thinnest")
        return ax


def overlap(
    formula: str, data: Any, policy: Any, *, behavior: Any = None, **options: Any
) -> Overlap:
    """Judge whether a log can speak for a policy, before anyone sees a reward.

    A design that `pacopp` would refuse for want of overlap is reported, not raised.

    Parameters
    ----------
    formula : str
        ``"~ contexts | action"``. If it names a reward, only its gaps have any effect.
    data, policy, behavior, **options
        As in `pacopp`.

    Returns
    -------
    Overlap

    Examples
    --------
    >>> from pacopp_stats import simulate
    >>> from pacopp_stats.analyses import overlap
    >>> log = simulate("trial")
    >>> overlap("~ s | a", log.data, log.policy, behavior=log.behavior).supported
    True
    """
    frame, target = checked_frame(data, "overlap"), as_policy(policy)
    checked = checked_options({"behavior": behavior, **options})
    scope = caller_scope([formula, behavior], depth=1)
    request = learnt(trace(formula, frame, [target], checked, scope, needs_reward=False), frame)
    log, (target,) = prepare(request, frame, announce), request.asked
    whole = log
    try:
        log, weighting = narrowed(whole, target)
        found = Findings.gather(vet_weights(log, weighting))
    except OverlapError as error:
        weighting, found = weigh(log, target), Findings.gather([Refusal(OverlapError, str(error))])
    if found.refusal:
        if found.refusal.error is not OverlapError:
            announce([found.refusal])
        # No bound from weights that were refused is taken on trust.
        weighting = replace(weigh(log, target, Method()), supremum=math.inf)
    refusal = found.refusal.message if found.refusal else ""
    hole = locate_violation(log, weighting.plain)
    groups = pd.DataFrame(group_prospects(log, weighting))
    reasons = groups.pop("shortfall")
    shortfalls = [text for text in reasons if text]
    if shortfalls and not refusal:
        refusal = hole_message(log, hole) if hole.mass >= checked.epsilon else ""
    supported, least = not (refusal or shortfalls), float(groups["smallest_epsilon"].max())
    groups["supported"] = (reasons == "") & (not refusal)
    totals = total_log(
        log,
        weighting.plain,
        weighting.ratios.weight,
        relative=target.bare.relative,
        lent=len(weighting.lent),
    )
    weights, everyone = (
        weight_table(log, totals),
        weighting if log is whole else weigh(whole, target),
    )
    # The verdict is for the cases that a fit would keep, but thin places are shown among all.
    hole = locate_violation(whole, everyone.plain)
    table, thin = _thin_places(whole, everyone.per_case(whole.rows))
    cautions = [each.message for each in left_out(log)]
    verdict = "supports" if supported else "does not support"
    findings = {
        "Verdict": f"The log {verdict} epsilon = {checked.epsilon:g}, delta = {checked.delta:g}.",
        "Speaks for": spoken_for(log),
        "Within reach": f"epsilon from about {least:g}, though near that the limits are wide"
        if least < 1
        else "",
        "Effective size": f"{totals.used:,} rows are worth {weights['effective_size'][0]:,.0f}; "
        f"top weight {number(weights['top_weight'][0])}",
        "Excess": _excess(groups, weighting.ratios),
        "Thin": thin,
        "Never tried": f"{hole.where}: {percent(hole.mass)} of the policy"
        * (hole.mass >= _NEGLIGIBLE),
    }
    return Overlap(
        supported,
        least,
        hole.mass,
        (refusal,) if refusal else (*cautions, *found.cautions, *shortfalls[:1]),
        table,
        weights,
        balance_table(log, totals),
        groups,
        f"Overlap {log.scenario(target)}",
        Fields("finding", tuple(item for item in findings.items() if item[1])),
        tuple(by_stage(log, weighting)),
    )


def _excess(groups: pd.DataFrame, ratios: Ratios) -> str:
    worst = groups.loc[groups["excess"].idxmax()]
    if ratios.trusted is not None and worst["excess"]:
        return "none is given up to the cap, as these chances need no model"
    if not worst["excess"]:
        return "none"
    return above_cap(worst["excess"], worst["cap"])


def _thin_places(log: PreparedLog, ratios: Ratios) -> tuple[pd.DataFrame, str]:
    """A row for each region, and the thin part of the policy in words."""
    rows = thinned(len(ratios), _DESCRIBED_ROWS)
    contexts, some = take_covariates(log.contexts, rows), ratios.take(rows)
    thin = np.full(len(some), np.nan) if some.opaque else some.excess([_THIN])[0]
    scale = len(ratios) / len(some)
    records = [
        (
            words,
            round(scale * held.sum()),
            scale * effective_size(some.weight[held]),
            thin[held].mean(),
        )
        for words, held in regions(contexts)
    ]
    table = pd.DataFrame(records, columns=["region", "rows", "effective_size", "thin"])
    order = np.argsort((table["effective_size"] / table["rows"]).to_numpy(float), kind="stable")
    words = ""
    if thin.mean() >= _NEGLIGIBLE:
        rule = describe_rows(contexts, thin > thin.max() / 2)
        words = f"{percent(thin.mean())} of the policy is beyond a weight of {_THIN:g}"
        words += rule and f", most of all where {rule}"
    return table.take(order).reset_index(drop=True), words


@dataclass(frozen=True)
class _Everything:
    """A band that misses no reward: the best that any learner could do."""

    def score(self, x: Matrix, y: FloatArray) -> FloatArray:
        return np.zeros(len(y))


def _best_case(log: PreparedLog, weighting: Weighting) -> list[ScoredGroup]:
    """Each group's calibration rows, none of them missed."""
    options = log.options
    scorer = Scorer(cast(Band, _Everything()), Finish(False, 0.0, *options.reward_range))
    groups = score_groups(log, weighting, scorer, options.rng("calibration rows kept"))
    # A rejection sample that the method does not use would only take up memory.
    return [replace(group, sample=group.kept) for group in groups]


def group_prospects(log: PreparedLog, weighting: Weighting) -> Iterator[dict[str, object]]:
    """What each group's calibration rows are worth, and why they fall short if they do."""
    options, grouping = log.options, log.split.grouping
    epsilons, delta = _least_epsilons(log, weighting), options.delta / len(grouping)

    def counted(group: ScoredGroup) -> tuple[Counts, ScoredGroup]:
        kept, evidence = group.kept, group.kept.evidence(options.epsilon)
        return Counts(evidence, evidence, kept.weights.credit, group_sums(kept)), group

    calibrations = calibrate_groups(map(counted, _best_case(log, weighting)), options, delta)
    for label, epsilon, found in zip(grouping.labels, epsilons, calibrations, strict=True):
        where = grouping.phrase("Where {column} is {labels}: ", label)
        yield {
            **grouping.record(label),
            "size": found.size,
            "effective_size": found.effective_size,
            "cap": found.cap.value,
            "excess": found.excess,
            "smallest_epsilon": epsilon,
            "shortfall": found.shortfall and where + found.shortfall,
        }


def _least_epsilons(log: PreparedLog, weighting: Weighting) -> list[float]:
    """Each group's least epsilon. The checks follow epsilon too, so the largest is tried out."""
    options = log.options

    def under(weighting: Weighting) -> list[float]:
        groups = _best_case(log, weighting)
        return [smallest_epsilon(each, options, options.delta / len(groups)) for each in groups]

    epsilons, tried = under(weighting), 0.0
    while tried < max(epsilons) < 1:
        tried = max(epsilons)
        other = replace(log, request=replace(log.request, options=replace(options, epsilon=tried)))
        misplaced, weighting = weighting.ratios.misplaced, weigh(other, weighting.asked)
        if Findings.gather(vet_weights(other, weighting)).refusal:
            found = [min(float(f"{1.5 * tried:.2g}"), 1.0)] * len(epsilons)
        elif weighting.ratios.misplaced != misplaced:
            found = under(weighting)
        else:
            break
        epsilons = list(map(max, epsilons, found, strict=True))
    return epsilons
