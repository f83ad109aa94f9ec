"""Columns that the call left out, and that the training rows suggest it should not have.

Only the user knows whether a column came before the action, so these are named and never added.
"""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
from scipy import special

from pacopp_stats.behavior.estimation.hazards import expected_counts
from pacopp_stats.behavior.loggers import wanted_events
from pacopp_stats.checks.outcomes import standard_residuals
from pacopp_stats.common.arrays import FloatArray, IntArray
from pacopp_stats.common.findings import Verdict
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import listing
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.factors.stages import decisions
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.study.log import PreparedLog

# The sample has at most so many rows and cells. Repeats of a unit are rare in a small one.
_MOST_ROWS, _MOST_CELLS, _MOST_COLUMNS = 50_000, 2_000_000, 1_000
_BINS = 5
_SAME_TIME = 0.7  # A column that explains more of a censored time is that time in other units.
# Clear means beyond chance at this level, and explaining this share of the variance.
_LEVEL, _LEAST_SHARE = 1e-4, 0.005
# With fewer values than this, a column describes cases and does not identify them.
_FEWEST_UNITS = 20


def check_unused(fit: Fit) -> Iterator[Verdict]:
    first, source = fit.log, fit.log.rows.source
    logs = first, *(step.log for step in first.steps)
    used = {*first.request.hidden, *(name for log in logs for name in log.request.roles)}
    columns = dict.fromkeys([*source.columns, *filter(None, source.index.names)])
    names = [name for name in columns if name not in used][:_MOST_COLUMNS]
    for log, weighting in decisions(first, fit.weighting) if names else ():
        found = _unused(log, weighting, names)
        yield from (each for each in found if log is first or each.check != "Repeats")


def _unused(log: PreparedLog, weighting: Weighting, names: list[str]) -> Iterator[Verdict]:
    source = log.rows.source
    if indexes := [name for name in names if name not in source.columns]:
        source = source.reset_index(indexes)
    chosen = np.append(log.split.training, weighting.lent)
    chosen = chosen[~np.isnan(log.rows.reward[chosen])]
    chosen, most = _independent(log, chosen), min(_MOST_ROWS, _MOST_CELLS // len(names))
    # Lent rows were picked by their actions, so those are read on rows of either part.
    chosen, anyone = chosen[:most], _independent(log, np.arange(len(log.rows)))[:most]
    if len(chosen) < 2 * _FEWEST_UNITS:
        return
    rows, actions = log.rows.take(chosen), []
    rewards, *losses = _residuals(rows, log.reader.horizon)
    # Where the logger is only guessed from its propensities, it may rightly read other columns.
    if weighting.plain.agreement is None:
        wanted = wanted_events(weighting.logger, [weighting.policy], log.rows)
        actions = [each.happened[anyone] - each.chance[anyone] for each in wanted]

    confounders, censors, units = {}, {}, {}
    for name in names:
        bins, levels = _codes(source[name].take(rows.columns.position))
        if losses and _explained(bins, rows.reward) > _SAME_TIME:
            continue
        on_reward = max(_explained(bins, line) for line in (rewards, abs(rewards)))
        if on_reward and actions:
            others, _ = _codes(source[name].take(log.rows.columns.position[anyone]))
            confounders[str(name)] = on_reward * max(_explained(others, line) for line in actions)
        if losses:
            censors[str(name)] = _explained(bins, rewards) * _explained(bins, losses[0])
        if levels is not None and levels.max() + 1 >= _FEWEST_UNITS:
            # A quantity in whole numbers, such as an age, differs by value too, but smoothly.
            units[str(name)] = _explained(
                levels, rewards, None if bins is levels else _fine(levels)
            )
    action, reward = log.rows.action.name, log.reader.reward_name
    later = ", or give it to the stage at which it became known" * bool(log.steps)
    for cause, strengths in (action, confounders), ("censoring", censors):
        if names := _strongest(strengths):
            verb = "predicts" if len(names) == 1 else "predict"
            found = f"{listing(names, most=6, quote=False)} {verb} both {cause} and {reward}"
            remedy = (
                f"Add to the formula any that was fixed before {action}, or the limits may be "
                f"wrong. Leave out any that came after it{later}."
            )
            yield Verdict("Left out", len(names), found, "note", remedy)
    if names := _strongest(units):
        found = f"rows with the same {' or '.join(names[:4])} have like values of {reward}"
        remedy = (
            f"If it names repeated units, such as patients, pass cluster={names[0]!r}, or the "
            "limits may be too narrow. If new cases will have the same values, make it a context."
        )
        yield Verdict("Repeats", len(names), found, "note", remedy)


def _residuals(rows: Rows, horizon: float | None) -> list[FloatArray]:
    """Of the reward; or the martingale residuals of the event and of censoring."""
    lines = [rows.reward]
    if rows.censored is not None:
        ended = ~rows.censored & (rows.reward != horizon)
        lines = [each - expected_counts(rows.reward, each) for each in (ended, rows.censored)]
    halves = np.arange(len(rows)) % 2 == 0
    return [standard_residuals(replace(rows, reward=line), halves) for line in lines]


def _independent(log: PreparedLog, rows: IntArray) -> IntArray:
    """One of these rows from each unit, in a random order."""
    return log.split.sampling.first_of_each(log.options.rng("unused columns").permutation(rows))


def _strongest(strengths: dict[str, float]) -> list[str]:
    return sorted((name for name in strengths if strengths[name]), key=lambda n: -strengths[n])


def _codes(column: pd.Series) -> tuple[IntArray, IntArray | None]:
    """The column in a few bins, and by its values if they could name units. A gap is a value."""
    values, text = column.reset_index(drop=True), column.dtype.kind not in "biufmM"
    if text:
        # Whatever a column holds, such as bytes or lists, can be spelt out.
        spelt = [ascii(value).strip("'") for value in values.astype(object).map(_plain)]
        values = pd.to_numeric(pd.Series(spelt).where(values.notna()), errors="coerce")
        if values.count() < column.count():
            levels = pd.factorize(np.array(spelt))[0]
            return levels, levels
    levels = pd.factorize(values, sort=True, use_na_sentinel=False)[0]
    ranks = pd.Series(levels).where(values.notna()).rank(pct=True)
    bins = np.ceil(_BINS * ranks.fillna(0).to_numpy()).astype(int)
    numbers = values.dropna().to_numpy(float) if values.dtype.kind == "f" else np.zeros(0)
    whole = (numbers == numbers.round()).all()
    return (levels if levels.max() < _BINS else bins), levels if whole else None


def _plain(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else value


def _fine(levels: IntArray) -> IntArray:
    """Runs of neighbouring values: at least three values to a run, and at most 30 runs."""
    return levels // max(3, (int(levels.max()) + 30) // 30)


def _explained(codes: IntArray, values: FloatArray, within: IntArray | None = None) -> float:
    """The share of variance that the codes explain beyond coarser ones, if it is clear."""
    (count, left), (fewer, total) = (
        _left_over(each, values) for each in (codes, 0 * codes if within is None else within)
    )
    df, spare = count - fewer, len(values) - count
    if df < 1 or spare < _FEWEST_UNITS or total <= 1e-12:
        return 0.0
    share = 1 - left / spare / (total / (df + spare))
    clear = special.betainc(spare / 2, df / 2, min(left / total, 1)) < _LEVEL
    return float(share) if clear and share > _LEAST_SHARE else 0.0


def _left_over(codes: IntArray, values: FloatArray) -> tuple[int, float]:
    """The number of groups, and the sum of squares within them."""
    sizes = np.bincount(codes)
    residuals = values - (np.bincount(codes, values) / sizes.clip(1))[codes]
    return int(np.count_nonzero(sizes)), float(residuals @ residuals)
