"""The plot of coverage by period."""

import numpy as np

from pacopp_stats.common.rounding import percent
from pacopp_stats.pipeline.drift import Course
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.reporting.canvas import BLUE, ORANGE, Axes, heading, remark, short


def draw_periods(fit: Fit, ax: Axes) -> None:
    promised = 1 - fit.options.epsilon
    ax.axhline(promised, color=ORANGE, linestyle="--", label=f"Promised: {percent(promised)}")
    if course := Course.of(fit):
        table = course.table()
        places = np.arange(len(table))
        ax.vlines(places, table["conf_low"], table["conf_high"], color=BLUE)
        ax.plot(places, table["coverage"], "o", color=BLUE, label="Covered, with 95% interval")
        labels = [short(first, 26) for first in table["first"]]
        ax.set_xticks(places, labels, rotation=30, ha="right", rotation_mode="anchor")
    else:
        remark(ax, "The limits are the whole range.")
    ax.yaxis.set_major_formatter(lambda share, _: percent(share))
    ax.set(xlabel=f"Start of the period ({short(fit.options.time)})", ylabel="Coverage")
    heading(ax, "Coverage of the calibration rows, by period")
