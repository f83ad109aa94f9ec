"""The summary of a fit, and its diagnostics, as documents."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pacopp_stats.diagnostics.checks import checks_table
from pacopp_stats.diagnostics.guarantee import guarantee
from pacopp_stats.diagnostics.tables import (
    band_coefficients,
    calibration_table,
    critical_values,
    typical_limits,
    weight_table,
)
from pacopp_stats.errors import counted, listing
from pacopp_stats.model import Fit
from pacopp_stats.policies import Always, Policy, StatusQuo
from pacopp_stats.policies.values import describe
from pacopp_stats.reporting.document import Block, Document, Fields, Note, Printable, Table
from pacopp_stats.reporting.numbers import number, percent
from pacopp_stats.stages.checks import misfit_message


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Printable):
    """How far the log supports the fit.

    Attributes
    ----------
    rows : DataFrame
        Where each row went.
    weights : DataFrame
        The weights of all rows, then of each action's.
    balance : DataFrame
        For each context, how far the rows that follow the policy are from the whole log, in
        standard deviations, before and after weighting.
    checks : DataFrame
        Each check's value, what it found, its verdict and any remedy.
    """

    rows: pd.DataFrame
    weights: pd.DataFrame
    balance: pd.DataFrame
    checks: pd.DataFrame

    def summary(self) -> Document:
        weights = self.weights.astype({"action": str})
        weights.columns = [
            "Action",
            "Worth",
            "Rows",
            "Weighted",
            "Mean",
            "Top",
            "In log",
            "In target",
        ]
        balance = self.balance.round(2).rename(columns=str.capitalize)
        blocks = (
            *_checks(self.checks),
            Table("rows", self.rows.rename(columns=str.capitalize), "Where the rows went"),
            Table("weights", weights, "Weights, and each action's share"),
            Table("balance", balance, "Gap from the whole log in SD, before and after weighting"),
        )
        return Document("Diagnostics", blocks)


def scenario(policy: Policy, action: str) -> str:
    """The target as a clause that can end a title."""
    if isinstance(policy, Always):
        return f"if everyone had {action} = {policy.action}"
    if isinstance(policy, StatusQuo):
        return f"if {action} is chosen as in the log"
    return f"under a new policy for {action}"


def title(fit: Fit) -> str:
    kind = {"both": "Prediction intervals", "lower": "Lower limits", "upper": "Upper limits"}
    clause = scenario(fit.weighting.policy, fit.study.rows.action.name)
    return f"{kind[fit.options.side]} for {fit.study.reader.reward_name} {clause}"


def reward_scale(fit: Fit) -> float:
    """The size of the differences in reward that are worth printing."""
    rewards = fit.study.rows.reward[fit.study.split.training[:10_000]]
    rewards = rewards[~np.isnan(rewards)]
    return float(np.ptp(np.quantile(rewards, [0.05, 0.95]))) if len(rewards) else 0.0


def typical_field(fit: Fit, typical: pd.DataFrame) -> tuple[str, str]:
    scale = reward_scale(fit)
    lower, upper = (number(typical[side].iloc[0], scale=scale) for side in ("lower", "upper"))
    return {
        "both": ("Typical interval", f"{lower} to {upper}"),
        "lower": ("Typical floor", lower),
        "upper": ("Typical ceiling", upper),
    }[fit.options.side]


def summarize(fit: Fit) -> Document:
    typical = typical_limits(fit)
    blocks = (
        *_alerts(fit),
        Fields("finding", tuple(_finding(fit, typical))),
        *_checks(checks_table(fit)),
        Fields("method", tuple(_method(fit))),
        *_groups(fit, typical),
        *_band(fit),
    )
    return Document(title(fit), blocks)


def _alerts(fit: Fit) -> Iterator[Note]:
    misfit = fit.weighting.misfit
    if misfit is not None and misfit.failed:
        yield Note(f"Warning: {misfit_message(fit.study.rows.action.name, misfit)}", alert=True)
    if short := [
        g
        for g, each in zip(fit.study.split.groups, fit.calibrations, strict=True)
        if each.shortfall
    ]:
        where = "" if fit.options.by is None else f" where {fit.options.by} is {listing(short)}"
        text = f"the log is too small for this promise{where}, so the limits are the whole range."
        yield Note(f"Warning: {text}", alert=True)
    rewards = fit.study.rows.reward[:10_000]
    if len(np.unique(rewards[~np.isnan(rewards)])) == 2:
        yield Note(
            f"{fit.study.reader.reward_name} takes two values, so an interval says little. "
            "policy_value(fit) estimates its mean under the policy."
        )


def _finding(fit: Fit, typical: pd.DataFrame) -> Iterator[tuple[str, str]]:
    policy, promised, counts = fit.weighting.policy, guarantee(fit), fit.tally.rows
    yield typical_field(fit, typical)
    if not isinstance(policy, Always | StatusQuo):
        yield "Policy", f"{policy}{_shares(fit)}"
    yield (
        "Promise",
        f"{promised.promise}\nThis is a range for one case, not for the average effect.",
    )
    yield "Holds only if", f"{promised.conditions}.\n{promised.caveat}".strip()
    parts = f"{counts['training']:,} to fit, {counts['calibration']:,} to calibrate"
    used = f"{fit.tally.used:,} used: {parts}"
    unit = fit.study.split.unit
    yield "Rows", used if unit is None else f"{used}, in {counted(int(unit.max()) + 1, 'cluster')}"


def _shares(fit: Fit) -> str:
    table = weight_table(fit.study, fit.tally).iloc[1:].nlargest(200, "target_share")
    shares = [
        f"{row.action} for {percent(row.target_share)} ({percent(row.logged_share)} in the log)"
        for row in table[table["target_share"] > 0].itertuples()
    ]
    return f"\nThat gives {listing(shares, most=5, quote=False)}." if shares else ""


def _checks(checks: pd.DataFrame) -> Iterator[Block]:
    yield Table("checks", checks[["check", "found", "verdict"]].rename(columns=str.capitalize))
    if remedies := [remedy for remedy in checks["remedy"] if remedy]:
        yield Fields("remedies", (("What to do", "\n".join(remedies)),))


def learner_name(fit: Fit) -> str:
    learner = fit.options.learner
    return learner if isinstance(learner, str) else f"custom ({describe(learner)})"


def _method(fit: Fit) -> Iterator[tuple[str, str]]:
    options, logger = fit.options, fit.study.logger
    yield "Method", f"{options.method.name}; {learner_name(fit)} limits; seed {options.seed}"
    if logger is not None and not isinstance(fit.weighting.policy, StatusQuo):
        yield "Behaviour", logger.describe(fit.study.rows.action.name)
    if options.by is not None:
        return
    (calibration,), (binomial,) = (
        fit.calibrations,
        critical_values(fit, [options.delta]).itertuples(),
    )
    if math.isfinite(threshold := calibration.found.threshold):
        distance = number(abs(threshold), scale=reward_scale(fit) / 10)
        moved = f"each limit moved {'out' if threshold >= 0 else 'in'} by {distance}"
        if options.learner == "density":
            moved = f"rewards with a fitted density of at least {number(-threshold)}"
        missed = f"{percent(calibration.miss_rate)} missed ({percent(options.epsilon)} allowed)"
        yield "Calibration", f"{moved}; {missed}"
    allowed, size = binomial.critical_value, binomial.size
    rule = f"at most k = {counted(allowed, 'miss')} in M = {counted(size, 'row')}"
    if allowed < 0:
        rule = f"k = -1, as M = {size:,} is too few rows"
    used = options.method.rejects and options.method.pac
    yield "Exact binomial", rule if used else f"for reference, not used: {rule}"


def _groups(fit: Fit, typical: pd.DataFrame) -> Iterator[Table]:
    if fit.options.by is None:
        return
    table, binomial = calibration_table(fit), critical_values(fit, [fit.options.delta])
    columns = {
        "Group": [str(group) for group in table.index],
        "Lower": typical["lower"].to_numpy()[1:],
        "Upper": typical["upper"].to_numpy()[1:],
        "Worth": table["effective_size"].round().to_numpy(),
        "Threshold": table["threshold"].to_numpy(),
        "Missed": [percent(each.miss_rate) for each in fit.calibrations],
        "M": binomial["size"].to_numpy(),
        "k": binomial["critical_value"].to_numpy(),
    }
    caption = (
        f"Typical limits by {fit.options.by}, and the exact binomial rule (k misses in M rows)"
    )
    open_side = {"both": [], "lower": ["Upper"], "upper": ["Lower"]}[fit.options.side]
    yield Table("groups", pd.DataFrame(columns).drop(columns=open_side), caption)


def _band(fit: Fit) -> Iterator[Table]:
    if sides := band_coefficients(fit):
        # A coefficient that moves no limit by more than the rounding error is shown as 0.
        reach = np.ptp(fit.study.rows.x[:10_000], axis=0)
        for side, each in sides.items():
            sides[side] = np.where(
                (reach > 0) & (abs(each) * reach < fit.scorer.finish.tolerance), 0, each
            )
        columns = {
            "Term": fit.study.reader.design.names,
            **{s.capitalize(): c for s, c in sides.items()},
        }
        yield Table("coefficients", pd.DataFrame(columns), "The band before calibration")
