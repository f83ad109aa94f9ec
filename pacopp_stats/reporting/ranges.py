"""Ranges, top down. Where cases fall is a broad band, and where a mean lies is a thin whisker."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix
from pacopp_stats.reporting.canvas import BLUE, GREY, ORANGE, Axes, axes, plain


def draw_limits(
    ax: Axes | None, labels: Iterable[object], ends: pd.DataFrame, means: Iterable[float] = ()
) -> Axes:
    """Limits for single cases, each with a stroke at any mean."""
    marks = np.fromiter(means, float)
    ax, places, drawn = _frame(ax, labels, ends, marks)
    shade: Any = {"color": BLUE, "alpha": 0.25, "label": "where single cases fall"}
    ax.barh(places, drawn[:, 1] - drawn[:, 0], 0.55, drawn[:, 0], **shade)
    ax.use_sticky_edges = False
    if len(marks):
        ax.vlines(marks, places - 0.275, places + 0.275, color=ORANGE, linewidth=2, label="mean")
    ax.legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.14))
    return ax


def draw_means(
    ax: Axes | None, labels: Iterable[object], ends: pd.DataFrame, estimates: Iterable[float]
) -> Axes:
    """Estimates, with their confidence intervals."""
    marks = np.fromiter(estimates, float)
    ax, places, drawn = _frame(ax, labels, ends, marks)
    finite = np.isfinite(ends.to_numpy(float))
    ax.hlines(places, *drawn.T, color=BLUE, linewidth=2)
    ax.plot(drawn[finite], finite.nonzero()[0], "|", color=BLUE, markeredgewidth=2)
    ax.plot(marks, places, "o", color=ORANGE)
    return ax


def _frame(
    ax: Axes | None, labels: Iterable[object], ends: pd.DataFrame, marks: FloatArray
) -> tuple[Axes, IntArray, Matrix]:
    """Labelled axes, the rows' places, and their ends. An infinite end is an arrow at the edge."""
    ax, values = axes(ax), ends.to_numpy(float)
    finite = np.append(values[np.isfinite(values)], marks[np.isfinite(marks)])
    low, high = (finite.min(), finite.max()) if len(finite) else (-1, 1)
    room = 0.15 * ((high - low) or abs(high) or 1)
    places, drawn = np.arange(len(values)), values.clip(low - room, high + room)
    for marker, chosen in ("<", np.isneginf(values)), (">", np.isposinf(values)):
        ax.plot(drawn[chosen], chosen.nonzero()[0], marker, color=BLUE, markeredgewidth=2)
    for place in places[np.isnan(values).all(axis=1)]:
        ax.text(0.02, place, "none", color=GREY, va="center", transform=ax.get_yaxis_transform())
    ax.set_yticks(places, [plain(each) for each in labels])
    ax.set_ylim(len(values) - 0.5, -0.5)
    return ax, places, drawn
