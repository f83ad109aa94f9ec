"""Pictures of a fit. None changes matplotlib's settings."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib import dates, ticker

from pacopp_stats.common.arguments import column_name, one_of
from pacopp_stats.common.arrays import FloatArray, IntArray, take_rows, thinned
from pacopp_stats.common.rounding import number, percent
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.errors import PacoppError, listing, suggestion
from pacopp_stats.learners.band import Pieces
from pacopp_stats.pipeline.records import Calibration, Fit
from pacopp_stats.prediction.predictor import covers
from pacopp_stats.reporting.canvas import BLUE, GREY, ORANGE, Axes, axes, heading, remark, short
from pacopp_stats.reporting.periods import draw_periods
from pacopp_stats.reporting.summary import title
from pacopp_stats.study.totals import balance_table, weight_table

_BAND_ROWS = 20_000
# About the most of each that one plot draws.
_POINTS, _STEPS, _LEVELS, _CONTEXTS = 2_000, 500, 20, 20
_FINE_BINS, _COARSE_BINS, _ROWS_PER_BIN = 150, 15, 25
# Groups are named while each can have a line of its own.
_LINES = list(itertools.product([BLUE, GREY], ["-", "--", ":"]))
_BARS = 40
# Weights below this say next to nothing, and share the first bar.
_SLIGHT = 0.01


def plot(fit: Fit, kind: str, x: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw one kind of plot. A refused call opens no figure."""
    others = {"calibration": _draw_calibration, "weights": _draw_weights, "balance": _draw_balance}
    if fit.options.time:
        others["time"] = draw_periods
    elif kind == "time":
        raise PacoppError("this fit has no periods to draw. Fit with time='column'.")
    if one_of("kind", kind, ("intervals", *others)) == "intervals":
        draw = partial(_draw_intervals, context=_choose_context(fit, x))
    elif x is None:
        draw = partial(others[kind])
    else:
        raise PacoppError(
            f"x={x!r} has no meaning for the {kind} plot. Leave it out, or use kind='intervals'."
        )
    ax = axes(ax)
    draw(fit, ax)
    return ax


def _choose_context(fit: Fit, x: str | None) -> Covariate:
    """The named context, or else the first. A fit with none gets a single level."""
    features, rows = fit.log.features, fit.log.rows
    contexts = {c.name: c for c in features.contexts(rows) if c.name in features.columns}
    if (name := column_name("x", x)) is None:
        everyone = Covariate("", np.zeros(len(rows), dtype=np.int8), ("All cases",))
        return next((contexts[name] for name in fit.predictor.schema.kinds), everyone)
    if name not in contexts:
        remedy = f"Choose from {listing(contexts)}." if contexts else "It has none: leave x out."
        raise PacoppError(
            f"x={x!r} is not a context of this fit, so the limits cannot be drawn against it. "
            f"{remedy}{suggestion(name, contexts)}"
        )
    return contexts[name]


def _draw_intervals(fit: Fit, ax: Axes, context: Covariate) -> None:
    """The limits against one context, for the log's own rows, so never for an impossible case."""
    place = _horizontal_axis(ax, context)
    placed = np.flatnonzero(~np.isnan(place))
    labelled = context.levels is not None
    exact = set(fit.predictor.schema.kinds) <= {context.name}
    rows = placed[thinned(len(placed), _BAND_ROWS)]
    band = _median_sets(_sets(fit, rows), place[rows], labelled=labelled, exact=exact)
    # The end of the reward range is no fitted limit.
    ends = {"lower": -np.inf, "upper": np.inf}
    band = band.assign(**{end: ends[end] for end in ends if end not in fit.options.side.ends})

    reward, weight = fit.log.rows.reward, fit.weighting.ratios.weight
    followers = placed[(weight[placed] > 0) & ~np.isnan(reward[placed])]
    points = followers[thinned(len(followers), _POINTS)]
    bottom, top = _vertical_range(band[["lower", "upper"]].to_numpy(), reward[points])
    name = fit.options.learner.limit(fit.options.side)
    # An open side runs off the plot.
    band = band.assign(**band[["lower", "upper"]].clip(2 * bottom - top, 2 * top - bottom))
    smooth = not labelled and band["middle"].is_unique and len(band) > 2
    _draw_band(ax, band, name.capitalize() if exact else f"Median {name}", smooth=smooth)
    jitter = fit.options.rng("plot").uniform(-0.3, 0.3, len(points)) * labelled
    _draw_rewards(fit, ax, points, place[points] + jitter, (bottom, top), len(followers))
    ax.set(ylim=(bottom, top), ylabel=short(fit.log.reader.reward_name))
    # In full, since a multiplier in the corner would lie under the legend.
    ax.yaxis.set_major_formatter(lambda value, _: number(value, scale=(top - bottom) / 10))
    if np.isinf(fit.thresholds).all():
        remark(ax, "The log is too small for the promise,\nso the limits are the whole range.")
    heading(ax, title(fit))


def _horizontal_axis(ax: Axes, context: Covariate) -> FloatArray:
    """Label the axis, and give each row's place on it: NaN for a level that is left out."""
    ax.set_xlabel(short(context.name, 60))
    if context.dated:
        ax.xaxis_date()
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
        return context.values + dates.date2num(np.datetime64(0, "D"))
    if context.levels is None:
        return context.values
    counts = np.bincount(context.values, minlength=len(context.levels))
    shown = np.sort(np.argsort(-counts, kind="stable")[:_LEVELS])
    if len(shown) < len(counts):
        ax.set_xlabel(f"{short(context.name)} (the {_LEVELS} commonest of {len(counts):,})")
    labels = [short(context.levels[level], 20) for level in shown]
    crowded = max(map(len, labels)) * len(labels) > 55
    slant: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(len(shown)), labels, **slant)
    ax.set_xlim(-0.6, len(shown) - 0.4)
    places = np.full(len(counts), np.nan)
    places[shown] = range(len(shown))
    return places[context.values]


def _sets(fit: Fit, rows: IntArray) -> Pieces:
    threshold = fit.thresholds[fit.log.split.group[rows]]
    return fit.predictor.sets(take_rows(fit.log.rows.x, rows), threshold)


def _bins(place: FloatArray, *, exact: bool) -> FloatArray:
    """Edges of runs of the context: narrow ones where nothing else moves the limits."""
    distinct = np.unique(place)
    if len(distinct) == 1:
        return distinct + max(0.5, 1e-6 * abs(distinct[0])) * np.array([-1, 1])
    edges = np.concatenate([distinct[:1], distinct[:-1] / 2 + distinct[1:] / 2, distinct[-1:]])
    count = _FINE_BINS if exact else int(np.clip(len(place) // _ROWS_PER_BIN, 2, _COARSE_BINS))
    if len(distinct) <= count:
        return edges
    # Rows are sparse in the tails, where bins of equal counts alone would be too wide.
    tails = np.geomspace(min(_ROWS_PER_BIN / 2 / len(place), 1 / count), 1 / count, 3)[:-1]
    cuts = np.quantile(place, [*np.arange(1, count) / count, *tails, *(1 - tails)])
    cuts = np.append(cuts, np.linspace(distinct[0], distinct[-1], count)) if exact else cuts
    return np.union1d(edges[distinct.searchsorted(cuts)], edges[[0, -1]])


def _median_sets(pieces: Pieces, place: FloatArray, *, labelled: bool, exact: bool) -> pd.DataFrame:
    """The median ends of each piece in each bin, among rows with the usual number of pieces."""
    if labelled:
        left, right = place - 0.4, place + 0.4
    else:
        edges = _bins(place, exact=exact)
        run = edges[1:-1].searchsorted(place, side="right")
        left, right = edges[run], edges[run + 1]
    counts = np.bincount(pieces.row)
    table = pd.DataFrame({"left": left, "right": right, "middle": place, "pieces": counts})
    usual = table.groupby("left")["pieces"].transform("quantile", interpolation="lower")
    rank = np.arange(len(pieces.row)) - pieces.row.searchsorted(pieces.row)
    ends = table.take(pieces.row).assign(lower=pieces.lower, upper=pieces.upper, rank=rank)
    ends = ends[(table["pieces"] == usual).to_numpy()[pieces.row]]
    return ends.groupby(["left", "rank"]).median().reset_index()


def _vertical_range(limits: FloatArray, rewards: FloatArray) -> tuple[float, float]:
    """Room for the finite limits, and for all the rewards but those that would flatten the rest."""
    bulk = np.quantile(rewards, [0.02, 0.98]) if len(rewards) else rewards
    core = np.append(limits[np.isfinite(limits)], bulk)
    low, high = (core.min(), core.max()) if len(core) else (0.0, 0.0)
    span = (high - low) or np.ptp(np.append(rewards, low)) or max(1, abs(low) / 100)
    low = max(rewards.min(initial=low), low - span)
    high = min(rewards.max(initial=high), high + span)
    return low - span / 20, high + span / 20


def _draw_band(ax: Axes, band: pd.DataFrame, label: str, *, smooth: bool) -> None:
    shade: Any = {"color": BLUE, "alpha": 0.16, "linewidth": 0, "label": label}
    if smooth:
        ax.fill_between(band["middle"], band["lower"], band["upper"], **shade)
        ax.plot(band["middle"], band[["lower", "upper"]], color=BLUE, zorder=3)
        return
    # One outline for all the boxes, with NaN between them, so that they make one legend entry.
    x = band[["left", "right"]].assign(gap=np.nan).to_numpy().ravel()
    lower, upper = (band[end].to_numpy().repeat(3) for end in ("lower", "upper"))
    ax.fill_between(x, lower, upper, antialiased=False, **shade)
    ax.plot(x, np.column_stack([lower, upper]), color=BLUE, solid_capstyle="butt", zorder=3)


def _draw_rewards(
    fit: Fit, ax: Axes, rows: IntArray, x: FloatArray, shown: tuple[float, float], among: int
) -> None:
    if not len(rows):
        return
    reward, weight = fit.log.rows.reward[rows], fit.weighting.ratios.weight[rows]
    inside = covers(_sets(fit, rows), reward)
    usual = np.clip(8_000 / len(rows), 6, 24)
    area = np.minimum(usual * weight / weight.mean(), 400)
    margin = (shown[1] - shown[0]) / 100
    y = reward.clip(shown[0] + margin, shown[1] - margin)
    far, name = y != reward, fit.options.learner.limit(fit.options.side)
    rings: Any = {"facecolors": "none", "edgecolors": ORANGE, "linewidths": 0.9}
    missed = {"interval": "Outside", "set": "Outside", "floor": "Below", "ceiling": "Above"}[name]
    dots = f"{'Sampled' if len(rows) < among else 'Logged'} row, area by weight"
    seen = ~far if fit.log.rows.censored is None else ~far & ~fit.log.rows.censored[rows]
    for chosen, label, style in [
        (inside & seen, dots, {"color": GREY, "alpha": 0.45, "lw": 0}),
        (~inside & seen, f"{missed} its own {name}", rings),
        (~seen & ~far, "Censored", {"color": GREY, "marker": "+", "lw": 0.7}),
        (far, "Beyond the axis", {"color": "black", "marker": "d", "lw": 0}),
    ]:
        if chosen.any():
            ax.scatter(x[chosen], y[chosen], area[chosen], label=label, rasterized=True, **style)


def _draw_calibration(fit: Fit, ax: Axes) -> None:
    """The share of calibration rows missed at each threshold."""
    options, groups = fit.options, fit.grouping
    epsilon = options.epsilon
    curves = [
        _curve(each, worst_case=fit.weighting.ratios.markup is not None)
        for each in fit.calibrations
    ]
    chosen = [
        (threshold, rates[scores.searchsorted(threshold, side="right") - 1])
        for threshold, (scores, rates) in zip(fit.thresholds, curves, strict=True)
        if math.isfinite(threshold)
    ]
    # Only the part near epsilon matters, unless the curve never comes down to it.
    top = min(max([3 * epsilon, *(1.5 * rates[-1] for _, rates in curves if len(rates))]), 1.0)
    left, right = _horizontal_range(curves, [threshold for threshold, _ in chosen], top, epsilon)
    for place, (scores, rates) in enumerate(curves):
        if not len(scores):
            continue
        inside = scores[(left < scores) & (scores < right)]
        own = fit.thresholds[place : place + 1].clip(left, right)
        x = np.union1d(inside[:: 1 + len(inside) // _STEPS], [left, *own, right])
        y = np.append(1.0, rates)[scores.searchsorted(x, side="right")]
        ax.step(x, y, where="post", **_line(fit, place))

    ax.axhline(epsilon, color=ORANGE, linewidth=0.8, label=f"Allowed: ε = {percent(epsilon)}")
    if chosen:
        at, rate = np.transpose(chosen)
        label = f"Chosen: τ = {number(at[0])}" if len(groups) == 1 else "Chosen τ"
        ax.plot(at, rate, "o", color=ORANGE, label=label, clip_on=False, zorder=4)
        if options.method.margin:
            label = f"Margin for δ = {number(options.delta)}"
            ax.vlines(at, rate, epsilon, color=ORANGE, linewidth=2, label=label)
    else:
        remark(ax, "The log is too small for the promise,\nso no threshold is enough.")
    meaning = options.learner.threshold_meaning(short(fit.log.reader.reward_name, 24))
    worst = "Worst-case" if fit.weighting.gamma > 1 else "Weighted"
    ax.set(xlim=(left, right), ylim=(0, top), xlabel=f"Threshold τ: {meaning}")
    ax.set_ylabel(f"{worst} share missed")
    ax.yaxis.set_major_formatter(lambda share, _: percent(share))
    heading(ax, "How the threshold was chosen" + groups.phrase(" within each {column}"))


def _curve(calibration: Calibration, *, worst_case: bool) -> tuple[FloatArray, FloatArray]:
    """The finite scores in order, and the share of the credit that lies above each."""
    evidence = calibration.evidence
    credits = evidence.credits()
    rows = np.flatnonzero((credits > 0) & np.isfinite(evidence.scores))
    rows = rows[evidence.scores[rows].argsort()]
    missed = (credits.sum() - credits[rows].cumsum()).clip(min=0)
    # Hidden confounding inflates the credits, and dividing by their sum would undo that.
    return evidence.scores[rows], missed / (calibration.size if worst_case else credits.sum())


def _horizontal_range(
    curves: list[tuple[FloatArray, FloatArray]], chosen: list[float], top: float, epsilon: float
) -> tuple[float, float]:
    """From where the curves come into view to where they have all but levelled out."""
    ends = list(chosen)
    for scores, rates in curves:
        if len(scores):
            ends += [scores[(rates <= max(top, rates[-1])).argmax()]]
            ends += [scores[(rates <= rates[-1] + epsilon / 10).argmax()]]
    left, right = min(ends, default=0.0), max(ends, default=0.0)
    if chosen and max(chosen) > left:  # A long tail must not squeeze the part that matters.
        right = min(right, left + 2.5 * (max(chosen) - left))
    margin = (right - left) / 10 or max(abs(left), 1) / 2
    return left - margin, right + margin


def _line(fit: Fit, place: int) -> dict[str, object]:
    """The style and label of one group's curve."""
    groups = fit.grouping.labels
    if not fit.grouping.columns:
        return {"color": BLUE, "label": "Calibration rows"}
    if len(groups) > len(_LINES):
        label = None if place else f"Each of {len(groups):,} groups"
        return {"color": BLUE, "alpha": 0.35, "linewidth": 0.8, "label": label}
    (color, dashes), few = _LINES[place], math.isinf(fit.thresholds[place])
    # matplotlib leaves out a label that starts with an underscore.
    label = f"Group {short(groups[place], 20)}{' (too few rows)' * few}"
    return {"color": color, "linestyle": dashes, "label": label}


def _draw_weights(fit: Fit, ax: Axes) -> None:
    """The log's rows and the target's cases, each by weight. Under good overlap they coincide."""
    weight, overall = fit.weighting.ratios.weight, weight_table(fit.log, fit.totals).iloc[0]
    positive = weight[weight > 0]
    caps = [cap.value for cap in fit.weighting.caps if cap.value > 0]
    low = max(positive.min(initial=1), _SLIGHT) / 1.5
    high = 1.5 * max(positive.max(initial=1), *caps, 1)
    edges = np.geomspace(low, high, _BARS + 1)
    bar = edges[1:-1].searchsorted(positive)
    logged = np.bincount(bar, minlength=_BARS) / len(weight)
    target = np.bincount(bar, positive, _BARS) / (positive.sum() or 1)
    unused = 1 - overall["weighted_rows"] / overall["rows"]
    label = f"Logged rows ({percent(unused)} have weight 0)" if unused else "Logged rows"
    ax.stairs(logged, edges, fill=True, color=GREY, alpha=0.45, label=label)
    ax.stairs(target, edges, color=BLUE, linewidth=1.8, label="Cases under the policy")
    if caps:
        name = "Bound" if all(cap.complete for cap in fit.weighting.caps) else "Cap"
        label = f"{name}: {number(caps[0])}" if len(set(caps)) == 1 else f"{name} of each group"
        across = ax.get_xaxis_transform()
        ax.vlines(caps, 0, 1, transform=across, color=ORANGE, linestyle="--", label=label)
    else:
        ax.plot([], [], " ", label="Cap: 0, so every weight counts in full")
    ax.set(xscale="log", xlim=(low, high), ylabel="Share")
    action = short(fit.log.rows.action.name, 20)
    ax.set_xlabel(f"Weight: how much likelier the policy makes the logged {action}")
    ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    ax.xaxis.set_major_formatter(lambda value, _: number(value))
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    ax.yaxis.set_major_formatter(lambda share, _: percent(share))
    worth = f"{overall['effective_size']:,.0f}"
    heading(ax, f"Overlap with the policy: {fit.totals.used:,} rows are worth {worth}")


def _draw_balance(fit: Fit, ax: Axes) -> None:
    """A love plot, with the largest gaps at the top."""
    table = balance_table(fit.log, fit.totals).dropna()
    gaps = table[["before", "after"]].abs()
    shown = table.loc[gaps.max(axis=1).nlargest(_CONTEXTS).index[::-1]]
    height = np.arange(len(shown))
    ax.axvspan(-0.1, 0.1, color=GREY, alpha=0.12, linewidth=0, label="Within 0.1 SD")
    ax.axvline(0, color=GREY, linewidth=1)
    if shown.empty:
        remark(ax, "There are no contexts to balance.")
    else:
        ax.hlines(height, shown["before"], shown["after"], color=GREY, linewidth=0.8)
        ax.plot(shown["before"], height, "o", ms=8, mfc="none", c=ORANGE, label="Before weighting")
        ax.plot(shown["after"], height, "o", ms=5, c=BLUE, label="After")
    extent = 1.15 * gaps.to_numpy().max(initial=0.15)
    ax.set_yticks(height, [short(name, 28) for name in shown["context"]])
    ax.set(xlim=(-extent, extent), ylim=(-0.6, max(len(shown), 1) - 0.4))
    some = f" (the largest {_CONTEXTS} of {len(table):,})" if len(shown) < len(table) else ""
    ax.set_xlabel(f"Gap from the whole log, in SD{some}")
    heading(ax, "Balance of rows that follow the policy", columns=3)
