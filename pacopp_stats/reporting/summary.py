"""A fit's summary and diagnostics, for a reader who has not seen the method."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import FloatArray, thinned
from pacopp_stats.common.rounding import number, percent
from pacopp_stats.diagnostics.audience import audience_fields
from pacopp_stats.diagnostics.guarantee import guarantee, promise
from pacopp_stats.diagnostics.stages import stage_table
from pacopp_stats.diagnostics.tables import (
    calibration_table,
    critical_values,
    row_counts,
    typical_limits,
)
from pacopp_stats.diagnostics.verdicts import checks_table
from pacopp_stats.errors import counted
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.pipeline.drift import Course
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.reporting.render.blocks import Block, Fields, Note, Table, visible
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.totals import balance_table, weight_table

_SHOWN_ACTIONS = 20
WORTH = "Worth is the number of equally weighted rows that would say as much."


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
        For each context, how far the rows that follow the policy are from the population, in
        standard deviations, before and after weighting.
    checks : DataFrame
        Each check's value, what it found, its verdict and any remedy.
    """

    rows: pd.DataFrame
    weights: pd.DataFrame
    balance: pd.DataFrame
    checks: pd.DataFrame

    def summary(self) -> Document:
        return Document("Diagnostics", (*check_blocks(self.checks), *detail_blocks(self)))


def diagnose(fit: Fit) -> Diagnostics:
    log, totals = fit.log, fit.totals
    return Diagnostics(
        row_counts(totals, fit.gaps_name),
        weight_table(log, totals),
        balance_table(log, totals),
        checks_table(fit),
    )


def check_blocks(checks: pd.DataFrame) -> Iterator[Block]:
    yield Table("checks", checks[["check", "found", "verdict"]].rename(columns=str.capitalize))
    if remedies := [f"{row.check}: {row.remedy}" for row in checks.itertuples() if row.remedy]:
        yield Fields("remedies", (("What to do", "\n".join(remedies)),))


def detail_blocks(diagnostics: Diagnostics) -> Iterator[Block]:
    rows, weights, balance = diagnostics.rows, diagnostics.weights, diagnostics.balance
    caption = "Weights"
    if len(weights) > _SHOWN_ACTIONS + 2:
        leading = weights[1:].nlargest(_SHOWN_ACTIONS, ["target_share", "rows"])
        caption = f"Weights, with the policy's top {_SHOWN_ACTIONS} of {len(weights) - 1:,} actions"
        weights = pd.concat([weights[:1], leading])
    yield Table("rows", rows.rename(columns=str.capitalize), "Where the rows went")
    shown = pd.DataFrame(
        {
            "Action": weights["action"].map(str),
            "Worth": weights["effective_size"].round(),
            "Rows": weights["rows"],
            "With weight": weights["weighted_rows"],
            "Mean": weights["mean_weight"],
            "Top": weights["top_weight"],
            "% of log": 100 * weights["logged_share"],
            "% of policy": 100 * weights["target_share"],
        }
    )
    doses = len(weights) == 1
    yield Table("weights", shown.iloc[:, :-2] if doses else shown, caption)
    yield Note(f"A row's weight is how much likelier the policy makes its action. {WORTH}")
    # The worst come first, as a long table is cut.
    balance = balance.sort_values("after", key=abs, ascending=False, kind="stable")
    yield Table(
        "balance",
        balance.round(2).rename(columns=str.capitalize),
        "Gap from the population in standard deviations, before and after weighting",
    )


def title(fit: Fit) -> str:
    clause = fit.log.scenario(fit.weighting.asked)
    return f"{fit.options.side.title} for {fit.log.reader.reward_name} {clause}"


def fitted_quantiles(fit: Fit) -> str:
    levels = [percent(level) for level in fit.scorer.levels if level is not None]
    return f"the {' and '.join(levels)} quantile{'s' * (len(levels) > 1)}"


def _some_rewards(fit: Fit) -> FloatArray:
    """Rewards from all along the log, which may be sorted."""
    rewards = fit.log.rows.reward
    rewards = rewards[thinned(len(rewards), 10_000)]
    return rewards[~np.isnan(rewards)]


def reward_scale(fit: Fit) -> float:
    """The size of the differences in reward that are worth printing."""
    rewards = _some_rewards(fit)
    return float(np.ptp(np.quantile(rewards, [0.05, 0.95]))) if len(rewards) else 0.0


def typical_field(fit: Fit, typical: pd.DataFrame) -> tuple[str, str]:
    # Limits far closer than the logged rewards' spread must still be told apart.
    width, scale = typical["width"].iloc[0], reward_scale(fit)
    scale = min(scale, 10 * width) or scale
    side = fit.options.side
    horizon, limits = fit.log.reader.horizon, (typical[end].iloc[0] for end in side.ends)
    reached = np.inf if horizon is None else horizon - 10 * fit.scorer.finish.tolerance
    ends = (
        f"at least {horizon:g}" if horizon and at >= reached else number(at, scale=scale)
        for at in limits
    )
    return f"Typical {side.limit}", " to ".join(dict.fromkeys(ends) if horizon else ends)


def summarize(fit: Fit) -> Document:
    typical = typical_limits(fit)
    blocks = (
        *alerts(fit),
        Fields("finding", (*finding(fit, typical), *assumptions(fit))),
        *check_blocks(checks_table(fit)),
        Fields("method", tuple(method(fit))),
        *by_stage(fit.log, fit.weighting),
        *groups(fit, typical),
        *by_period(fit),
        *band(fit),
    )
    return Document(title(fit), blocks)


def brief(fit: Fit) -> str:
    """The finding in a few lines, with any warning."""
    options = fit.options
    cover = options.method.coverage(options.epsilon, options.delta)
    basis = " (rests on a fitted model)" * (guarantee(fit).kind == "estimated")
    lines = [
        title(fit),
        *(note.text for note in alerts(fit) if note.alert),
        *map(": ".join, audience_fields(fit)),
        ": ".join(typical_field(fit, typical_limits(fit))),
        f"Covers {cover}{basis}.",
        f"{counted(fit.totals.used, 'row')}, {options.method.name} method. See .summary() for the "
        "assumptions and checks.",
    ]
    return "\n".join(textwrap.fill(visible(line), 80) for line in lines)


def alerts(fit: Fit) -> Iterator[Note]:
    if short := [label for label, _ in fit.short]:
        where = fit.grouping.phrase(" where {column} is {labels}", *short)
        text = f"the log is too small for this promise{where}, so the limits are the whole range."
        yield Note(f"Warning: {text}", alert=True)
    values, counts = np.unique(_some_rewards(fit), return_counts=True)
    rewards, cause = fit.log.rows.reward, ""
    if fit.log.reader.horizon is not None:
        return
    if len(values) == 2 and (np.isin(rewards, values) | np.isnan(rewards)).all():
        cause = "takes two values"
    elif len(values) > 1 and (share := counts.max() / counts.sum()) >= 1 - fit.options.epsilon:
        cause = f"is {number(values[counts.argmax()])} in {percent(round(share, 2))} of rows"
    if cause:
        yield Note(
            f"{fit.log.reader.reward_name} {cause}, so an interval says little."
            + " policy_value(fit) estimates its mean under the policy." * (not fit.options.time)
        )


def finding(fit: Fit, typical: pd.DataFrame) -> Iterator[tuple[str, str]]:
    yield from audience_fields(fit)
    policy, (label, limits) = fit.weighting.asked, typical_field(fit, typical)
    if fit.predictor.schema.kinds and np.isfinite(fit.thresholds).any():
        limits += f" (the median; each case has its own{fit.options.learner.gaps})"
    yield label, limits
    if policy.scenario(fit.log.rows.action.name) is None:
        yield "Policy", f"{policy}{_shares(fit)}"
    kind = "range" if fit.options.side.two_sided else "limit"
    meaning = f"This is a {kind} for one case, not for the average effect."
    yield "Promise", f"{promise(fit, named=False)}\n{meaning}"


def assumptions(fit: Fit) -> Iterator[tuple[str, str]]:
    promised, counts = guarantee(fit), fit.totals.rows
    yield "Holds only if", f"{promised.conditions}."
    if promised.caveat:
        yield "Caveat", promised.caveat
    clusters = (held := fit.log.split.sampling.held_in()) and f",{held}"
    parts = f"{counts['training']:,} to fit, {counts['calibration']:,} to calibrate"
    yield "Rows", f"{fit.totals.used:,} used{clusters}: {parts}"


def _shares(fit: Fit) -> str:
    table = weight_table(fit.log, fit.totals).iloc[1:]
    table = table[table["target_share"] > 0].sort_values("target_share", ascending=False)
    shares = [
        f"{fit.log.rows.action.name} = {row.action} for {percent(row.target_share)} of cases "
        f"({percent(row.logged_share)} in the log)"
        for row in table.head(6).itertuples()
    ]
    if len(table) > 6:
        shares[5:] = [f"and {counted(len(table) - 5, 'rarer action')}"]
    return "".join(f"\n{share}" for share in shares)


def method(fit: Fit) -> Iterator[tuple[str, str]]:
    options = fit.options
    yield "Method", f"{options.method.name}; {fit.learner.name} limits; seed {options.seed}"
    if form := fit.weighting.logger.describe(fit.log.rows.action.name):
        yield "Behaviour", form
    yield from (line for account in fit.accounts for line in account.models)
    if fit.grouping.columns:
        return
    (calibration,) = fit.calibrations
    if math.isfinite(threshold := calibration.found.threshold):
        missed = f"{percent(calibration.miss_rate)} missed ({percent(options.epsilon)} allowed)"
        movement = options.learner.movement(options.side, threshold, reward_scale(fit) / 10)
        yield "Calibration", f"{movement}; {missed}"
    (binomial,) = critical_values(fit, [options.delta]).itertuples()
    allowed, size = binomial.critical_value, binomial.size
    rule = f"at most k = {counted(allowed, 'miss')} in M = {counted(size, 'row')}"
    if allowed < 0:
        rule = f"k = -1 (no limit) from M = {counted(size, 'row')}"
    yield (
        "Exact binomial",
        rule if options.method.uses_binomial_rule else f"for reference, not used: {rule}",
    )


def groups(fit: Fit, typical: pd.DataFrame) -> Iterator[Block]:
    if not fit.grouping.columns:
        return
    table, binomial = calibration_table(fit), critical_values(fit, [fit.options.delta])
    columns = {
        "Group": [str(group) for group in table.index],
        "Lower": typical["lower"].to_numpy()[1:],
        "Upper": typical["upper"].to_numpy()[1:],
        "Worth": table["effective_size"].round().to_numpy(),
        "Threshold": table["threshold"].to_numpy(),
        "% missed": [
            np.nan if each.shortfall else round(100 * each.miss_rate, 1)
            for each in fit.calibrations
        ],
        "M": binomial["size"].to_numpy(),
        "k": binomial["critical_value"].to_numpy(),
    }
    open_ends = [end.capitalize() for end in {"lower", "upper"} - set(fit.options.side.ends)]
    caption = fit.grouping.phrase("Typical limits and calibration in each group of {column}")
    yield Table("groups", pd.DataFrame(columns).drop(columns=open_ends), caption)
    worth = WORTH.replace("row", fit.log.split.sampling.words.unit)
    rule = "The" if fit.options.method.uses_binomial_rule else "For reference, the"
    yield Note(
        f"{worth} {rule} exact binomial rule allows k misses in M rows; k = -1 means too few rows."
    )


def by_stage(log: PreparedLog, weighting: Weighting) -> Iterator[Table]:
    if log.request.formula.decisions:
        table = stage_table(log, weighting).round({"effective_size": 0})
        table.columns = ["Up to", "Rows", "With weight", "Worth", "Top weight"]
        yield Table("stages", table, "Overlap by stage (Worth: as many rows of equal weight)")


def by_period(fit: Fit) -> Iterator[Table]:
    if course := Course.of(fit):
        table = course.table()
        table[["coverage", "conf_low", "conf_high"]] *= 100
        table.columns = ["From", "To", "Rows", "% covered", "Low", "High"]
        caption = f"Coverage by period of {fit.options.time}, with 95% intervals"
        yield Table("periods", table.round(1), caption)


def band(fit: Fit) -> Iterator[Table]:
    if linear := fit.scorer.band.linear:
        sides = linear.coefficients()
        # A coefficient that moves no limit by more than the rounding error is shown as 0.
        spread = np.ptp(fit.log.rows.x[thinned(len(fit.log.rows), 10_000)], axis=0)
        for side, each in sides.items():
            sides[side] = np.where(
                (spread > 0) & (abs(each) * spread < fit.scorer.finish.tolerance), 0, each
            )
        columns = {
            "Term": fit.log.reader.design.names,
            **{s.capitalize(): c for s, c in sides.items()},
        }
        caption = f"Coefficients of {fitted_quantiles(fit)}, before calibration"
        yield Table("coefficients", pd.DataFrame(columns), caption)
