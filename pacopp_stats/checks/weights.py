"""What the weights show: a mean that cannot be right, thin overlap, or contexts out of balance.

Given the context, a true weight has as its mean the target's mass on what the logger can do, which
is at most 1. A mean that is too low or too high is found by the same test as calibration uses.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from pacopp_stats.behavior.estimation.inputs import take_covariates
from pacopp_stats.behavior.loggers import SEVERAL
from pacopp_stats.behavior.selection.rules import regions
from pacopp_stats.calibration.gaffke import p_value
from pacopp_stats.checks.leakage import blame_target
from pacopp_stats.common.arrays import FloatArray, IntArray
from pacopp_stats.common.findings import Finding, Refusal, Verdict
from pacopp_stats.common.rounding import number, percent
from pacopp_stats.errors import BehaviorError, OverlapError
from pacopp_stats.policies import Policy
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.totals import Totals, balance_table, weight_table
from pacopp_stats.weights.caps import Cap
from pacopp_stats.weights.ratios import Ratios

if TYPE_CHECKING:
    from pacopp_stats.pipeline.records import Fit

# Of each of the two tests, so that true weights are refused in under one log of a thousand.
_LEVEL = 0.0005
# As a share of epsilon. Chances saved to a few decimals move the mean, and a large log can tell.
_SLACK = 0.1
_BALANCED_GAP = 0.1  # In standard deviations of a context: the usual rule of thumb.


def believed(weight: FloatArray, caps: Sequence[Cap]) -> FloatArray:
    """The weights, with any stray one held near the most that could earn credit."""
    return np.minimum(weight, 2 * max(max(cap.value, cap.believed, 1) for cap in caps))


def check_low_mean(log: PreparedLog, ratios: Ratios, *, everywhere: bool) -> Iterator[Finding]:
    """True weights have a mean of 1, less whatever the logger never does.

    That may be up to epsilon, unless the logger is assumed to overlap the target `everywhere`.
    """
    # Otherwise the excess accounts for what was never done.
    if not (ratios.opaque or everywhere):
        return
    largest = max(float(ratios.weight.max()), 2)
    needed = 1 - log.options.epsilon * (_SLACK if everywhere else 1)
    checked = log.split.positions(log.split.checked)
    places: list[tuple[str, IntArray]] = []
    if everywhere:
        found = regions(take_covariates(log.contexts, checked))
        places = [(f"where {words}", checked[inside]) for words, inside in found]
    # The worst region comes first, since it names the cause best.
    places.sort(key=lambda place: ratios.weight[place[1]].mean())
    tests = [(*place, _LEVEL / len(places)) for place in places] + [("overall", checked, _LEVEL)]
    for words, rows, level in tests:
        weight = log.split.sampling.take(rows).means(ratios.weight[rows])
        if _clearly_negative(weight - needed, largest - needed, level):
            yield Refusal(
                OverlapError,
                f"the weights average {number(weight.mean())} {words}, not 1, so the logger seldom "
                "or never did there what the policy does, or its reward went unrecorded, or the "
                "stated chances are too large. The log cannot speak for those cases: keep the "
                f"policy to actions that were tried.{SEVERAL}",
            )


def check_high_mean(
    log: PreparedLog, policy: Policy, weight: FloatArray, count: IntArray | None = None
) -> Iterator[Finding]:
    """Nor can they average more than 1, which shows that stated chances are too small."""
    most = 1 + _SLACK * log.options.epsilon
    logger = log.logger
    if logger.stated is None or logger.basis:
        return
    if _clearly_negative(most - weight, most, _LEVEL, count):
        yield Refusal(
            BehaviorError,
            f"the weights average {number(np.average(weight, weights=count))}, but true ones "
            f"average at most 1, so the limits would be too narrow. {blame_target(log, policy)}"
            f"The stated chances ({logger.stated}) may be too small. Check that they are those of "
            f"the {log.rows.action.name} logged, and that no rows were filtered out by action or "
            "reward; or leave behavior out to have them estimated.",
        )


def _clearly_negative(
    terms: FloatArray, bound: float, level: float, count: IntArray | None = None
) -> bool:
    # The p-value is above a quarter while the terms add up to more than 0.
    total = terms.sum() if count is None else terms @ count
    return bool(total < 0) and p_value(terms, bound, count) <= level


def judge_overlap(fit: Fit) -> Verdict:
    totals, policy, action = fit.totals, fit.weighting.policy, fit.log.rows.action.name
    top = float(totals.top_weights.max())
    found = f"top weight {number(top)}"
    if not np.isnan(totals.lowest_chance):
        wanted = policy.subject(action)
        found = f"lowest chance of {wanted} is {percent(totals.lowest_chance)}; {found}"
    # Where large weights are believed, what the cap cuts off is credited back.
    fitted = fit.weighting.ratios.trusted is None
    worst = max(fit.calibrations, key=lambda each: each.excess)
    lost = worst.excess if fitted else 0
    if lost >= fit.options.epsilon / 10:
        found += f"; {above_cap(lost, worst.cap.value)}"
    heavy = top > max(totals.used / 10, 3)
    thin = lost > fit.options.epsilon / 3 or totals.lowest_chance == 0 or heavy
    remedy = "The log is thin for some cases, which widens the limits. overlap() shows where."
    if fit.weighting.strays.any():
        remedy = (
            "That weight is too large to be believed, and earns little. Check for stray values."
        )
        thin = True
    return Verdict("Overlap", top, found).unless(not thin, "note", remedy)


def above_cap(excess: float, cap: float) -> str:
    return (
        f"{percent(excess)} of the policy is above the cap of {number(cap)}, and counts as missed"
    )


def judge_balance(log: PreparedLog, totals: Totals) -> Iterator[Verdict]:
    table = balance_table(log, totals).dropna()
    if table.empty:
        return
    before, after = table["before"].abs().max(), table["after"].abs().max()
    worth = weight_table(log, totals)["effective_size"].iloc[0]
    # The largest of that many gaps, were they due to chance alone.
    chance = (1 + np.sqrt(2 * np.log(2 * len(table)))) / np.sqrt(max(worth, 1))
    worst = table["context"][table["after"].abs().idxmax()]
    found = f"largest gap {before:.2f} SD before weighting, {after:.2f} after"
    remedy = f"Weighting leaves a gap in {worst}. Check overlap and the behaviour model there."
    balanced = after <= max(_BALANCED_GAP, chance)
    yield Verdict("Balance", after, found).unless(balanced, "note", remedy)
