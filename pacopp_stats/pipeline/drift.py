"""Coverage by period, for rows in time. The promise is for the calibration period's average."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pacopp_stats.calibration.gaffke import p_value, ratio_lower_bound
from pacopp_stats.checks.misfit import TOLERANCE
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, members, take_rows
from pacopp_stats.common.findings import Finding, Refusal, Verdict
from pacopp_stats.common.rounding import percent
from pacopp_stats.errors import DataError
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.prediction.predictor import covers
from pacopp_stats.sampling.time import periods

# The latest one, two, four and eight of so many periods are each tested at this level.
_TESTED, _WINDOWS, _LEVEL = 20, (1, 2, 4, 8), 1e-3
_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Course:
    """The calibration rows that count, in order of time."""

    times: pd.Series
    moment: IntArray
    weight: FloatArray
    missed: BoolArray
    beyond: FloatArray  # each score, less its threshold

    @classmethod
    def of(cls, fit: Fit) -> Course | None:
        if (moment := fit.log.split.moment) is None:
            return None
        return fit.log.rows.once(fit.calibrations, lambda: cls._scored(fit, moment))

    @classmethod
    def _scored(cls, fit: Fit, moment: IntArray) -> Course | None:
        log, ratios = fit.log, fit.weighting.ratios
        threshold = fit.thresholds[log.split.group]
        rows = np.flatnonzero(fit.counted & np.isfinite(threshold) & ~np.isnan(log.rows.reward))
        if not len(rows := rows[moment[rows].argsort(kind="stable")]):
            return None
        x, reward, scorer = take_rows(log.rows.x, rows), log.rows.reward[rows], fit.scorer
        missed = ~covers(fit.predictor.sets(x, threshold[rows]), reward)
        beyond = scorer.finish.score(scorer.band, x, reward) - threshold[rows]
        weight = ratios.for_outcome(ratios.weight)[rows]
        # A few heavy rows would hide a change in all the others.
        weight = np.minimum(weight, np.quantile(weight, 0.99))
        times = log.rows.frame[fit.options.time].take(rows)
        return cls(times, moment[rows], weight, missed, beyond)

    def rate(self, rows: IntArray) -> float:
        return float(np.average(self.missed[rows], weights=self.weight[rows]))

    def worst(self, size: int, before: int) -> float:
        """The highest share missed in so many rows running, before this row."""
        starts = range(0, before - size + 1, max(size // 4, 1))
        return max((self.rate(np.arange(start, start + size)) for start in starts), default=0)

    def trend(self) -> tuple[float, float]:
        """The p-value of a rise in the scores, and the share missed at the end of a fitted line."""
        weight = self.weight / self.weight.sum()
        ranks = (pd.Series(each).rank(pct=True).to_numpy() for each in (self.moment, self.beyond))
        time, score = (each - weight @ each for each in ranks)
        if not (spread := np.linalg.norm(products := weight * time * score)) > 1e-12:
            return 1.0, float(weight @ self.missed)
        slope = (weight * time) @ self.missed / (weight @ time**2)
        last = float(weight @ self.missed + slope * time[-1])
        return float(special.ndtr(-products.sum() / spread)), min(last, 1.0)

    def when(self, row: int) -> str:
        time = self.times.iloc[row]
        if isinstance(time, float):
            return np.format_float_positional(time, precision=6, trim="-")
        return str(time).removesuffix(" 00:00:00")

    def table(self) -> pd.DataFrame:
        """A row per period, with a 95% interval that takes its own rows to be independent."""
        period, records = periods(self.moment, _SHOWN), []
        for rows in members(period, int(period.max()) + 1):
            weight, missed = self.weight[rows], self.missed[rows]
            low, lost = (
                ratio_lower_bound(weight * side, weight, weight.max(), 0.025, top=1.0)
                for side in (~missed, missed)
            )
            ends = self.when(rows[0]), self.when(rows[-1])
            records.append((*ends, len(rows), 1 - self.rate(rows), low, 1 - lost))
        columns = ["first", "last", "rows", "coverage", "conf_low", "conf_high"]
        return pd.DataFrame(records, columns=columns)


def check_drift(fit: Fit) -> Iterator[Finding]:
    """Whether the latest periods clearly miss more than epsilon."""
    if (course := Course.of(fit)) is None:
        return
    if course.moment[0] == course.moment[-1]:
        found = f"not checked: all calibration rows have {fit.options.time} = {course.when(0)}"
        yield Verdict("Drift", np.nan, found, "note", "Give a finer time.")
        return
    epsilon, period = fit.options.epsilon, periods(course.moment, _TESTED)
    windows = [np.flatnonzero(period > period.max() - count) for count in _WINDOWS]

    def chance(rows: IntArray) -> float:
        weight = course.weight[rows]
        return p_value(weight * (epsilon - course.missed[rows]), epsilon * weight.max())

    rows, name = min(windows, key=chance), fit.options.time
    since, rate, found = course.when(int(rows[0])), course.rate(rows), ""
    # A slow trend shows in the scores long before it does in any one window's misses.
    rising, last = course.trend()

    def is_new(rate: float, size: int, before: int) -> bool:
        """In a weekly cycle, some earlier stretch was at least half as far over epsilon."""
        return rate > max((1 + TOLERANCE) * epsilon, 2 * course.worst(size, before) - epsilon)

    if chance(rows) < _LEVEL and is_new(rate, len(rows), int(rows[0]) - len(rows)):
        found = f"from {name} = {since} on, the limits miss {percent(rate)}"
    elif rising < _LEVEL and is_new(last, len(windows[1]), len(period) // 2):
        since = course.when(int(windows[-1][0]))
        found = f"by {name} = {course.when(-1)}, the limits miss about {percent(round(last, 2))}"
    if found:
        yield Refusal(
            DataError,
            f"{fit.log.reader.reward_name} drifts: {found} where {percent(epsilon)} is allowed, so "
            f"they would not hold for new cases. Fit to a more recent window, from {since} on, "
            "once that spans several times; or add a context that explains the change, such as the "
            "day of the week.",
        )
    since, rate = course.when(int(windows[2][0])), course.rate(windows[2])
    yield Verdict("Drift", rate, f"{percent(rate)} missed from {name} = {since} on")
