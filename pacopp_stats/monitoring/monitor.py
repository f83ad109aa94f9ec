"""A running watch on whether a fit's limits still hold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.calibration.alarm import Wealth
from pacopp_stats.common.arguments import checked_on_policy
from pacopp_stats.common.arrays import Array, FloatArray, members
from pacopp_stats.common.findings import Caution, Finding, Refusal, announce
from pacopp_stats.common.pickling import PicklesCode
from pacopp_stats.common.rounding import percent
from pacopp_stats.data.columns import read_columns
from pacopp_stats.data.frames import as_frame
from pacopp_stats.errors import BehaviorError, counted
from pacopp_stats.monitoring.batches import Watched, Weigher
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.prediction.predictor import Predictor, covers
from pacopp_stats.reporting.canvas import BLUE, GREY, ORANGE, Axes, axes, heading
from pacopp_stats.reporting.render.blocks import Fields, Note, Table
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.sampling.units import find_sampling

# Past so many periods, neighbours are merged, so that the state does not grow.
_MOST_PERIODS = 256
# Weights that average 1 reach this wealth in under one stream of a million.
_WRONG_WEIGHTS = math.log(1e6)
# Weights are cut at the least of so many that are the heaviest so far.
_CUT_WEIGHTS = 5
# A batch that clearly speaks for less than this share of its cases earns a warning.
_SPOKEN_FOR = 0.8


@dataclass(eq=False, repr=False)
class Monitor(Printable, PicklesCode):
    """A watch on a fit's limits. `update` changes it, and it pickles without the log.

    While the limits miss at most epsilon, the chance that it ever alarms is at most delta.
    """

    _predictor: Predictor
    _watched: Watched
    _weigher: Weigher | None = None
    _wealth: dict[int, Wealth] = field(default_factory=dict)  # by group
    _overweight: Wealth = field(default_factory=Wealth.unstaked)
    _heaviest: FloatArray = field(default_factory=lambda: np.zeros(_CUT_WEIGHTS))
    # For each period: its batches, cases, weight and weight missed, and its largest log wealth.
    _periods: list[FloatArray] = field(default_factory=list)
    _stride: int = 1  # batches to a period
    _raised: str = ""

    @property
    def alarm(self) -> bool:
        """Whether the limits have been shown to miss more than epsilon. It stays true."""
        return bool(self._raised)

    def update(self, batch: Any) -> Monitor:
        """Take in rows that neither it nor the fit has seen. A refused batch changes nothing."""
        watched, predictor, frame = self._watched, self._predictor, as_frame(batch)
        outside = predictor.domain.excludes(frame)
        expected = len(frame) - (0 if outside is None else int(outside.sum()))
        frame = frame[predictor.supports(frame).to_numpy()]
        if watched.cluster:
            frame = frame.take(read_columns(frame, {watched.cluster: "label"}).position)
        reward = watched.rewards(frame)
        known = ~np.isnan(reward) | watched.blanks_miss
        weight, heaviest = np.where(known, 1, np.nan), self._heaviest
        if self._weigher is not None and len(frame):
            weight = self._weigher(frame) * known
            # Cutting weights can only delay an alarm, and so a few corrupt ones cannot raise it.
            heaviest = np.sort(np.append(heaviest, np.nan_to_num(weight)))[-len(heaviest) :]
            weight = weight.clip(max=max(heaviest[0], self._weigher.usual))
        frame, reward, weight = (each[~np.isnan(weight)] for each in (frame, reward, weight))
        missed = weight * ~covers(predictor.pieces(frame)[0], reward) if len(frame) else weight
        labels = read_columns(frame, dict.fromkeys(filter(None, [watched.cluster]), "label"))
        units = find_sampling(labels.frame, watched.cluster)
        overweight = (
            self._overweight.after(units.means(weight) - 1) if len(frame) else self._overweight
        )
        announce(_check_batch(weight, expected, overweight))
        self._overweight, self._heaviest = overweight, heaviest
        grouping = predictor.grouping
        group = grouping.codes(predictor.schema.read(frame, grouping.columns).frame)
        for code, rows in enumerate(members(group, len(grouping))):
            if len(rows):
                terms = units.take(rows).means(missed[rows]) / watched.epsilon - 1
                self._wealth[code] = self._wealth.get(code, Wealth.unstaked()).after(terms)
        self._record(len(frame), weight.sum(), missed.sum())
        return self

    def _record(self, cases: int, weight: float, missed: float) -> None:
        logs, periods = {code: each.log for code, each in self._wealth.items()}, self._periods
        worst, grouping = max(logs, key=logs.__getitem__, default=0), self._predictor.grouping
        # The groups share delta.
        evidence = logs.get(worst, 0) - math.log(len(grouping))
        periods.append(np.array([1, cases, weight, missed, evidence]))
        if len(periods) > 1 and periods[-2][0] < self._stride:
            periods[-2:] = [_merged(*periods[-2:])]
        if len(periods) > _MOST_PERIODS:
            periods[:-1] = map(_merged, periods[:-1:2], periods[1:-1:2], strict=True)
            self._stride *= 2
        if not self._raised and evidence >= -math.log(self._watched.delta):
            batches, seen = np.sum(periods, axis=0)[:2].astype(int).tolist()
            where = grouping.phrase(" where {column} is {labels}", grouping.labels[worst])
            self._raised = f"Raised{where} by batch {batches:,}, after {counted(seen, 'case')}"

    def tidy(self) -> pd.DataFrame:
        """A row per batch: its `cases`, the share `missed`, the `p_value` so far, and `alarm`.

        Past 256 batches, a row stands for several, up to the one that `batch` counts.
        """
        batches, cases, weight, missed, evidence = np.reshape(self._periods, (-1, 5)).T
        p_value = np.exp(-np.maximum.accumulate(evidence).clip(0))
        return pd.DataFrame(
            {
                "batch": batches.cumsum().astype(int),
                "cases": cases.astype(int),
                "missed": missed / np.where(weight, weight, np.nan),
                "p_value": p_value,
                "alarm": p_value <= self._watched.delta,
            }
        )

    def summary(self) -> Document:
        """Whether it has alarmed, and the latest batches."""
        table, watched = self.tidy(), self._watched
        batches, cases = int(table["batch"].to_numpy().max(initial=0)), int(table["cases"].sum())
        how = "on policy" if self._weigher is None else "weighted"
        fields = (
            ("Alarm", self._raised or "None so far"),
            (
                "Seen",
                f"{counted(cases, 'case')} in {batches:,} batch{'es' * (batches != 1)}, {how}",
            ),
            (
                "Promise",
                f"While the limits miss at most {percent(watched.epsilon)}, the chance of ever "
                f"alarming is at most {percent(watched.delta)}, however often this is read.",
            ),
        )
        shown = table.tail(5).assign(missed=(100 * table["missed"]).round(1)).drop(columns="alarm")
        shown.columns = ["Batch", "Cases", "% missed", "p-value so far"]
        advice = "The limits no longer hold. Refit on recent rows." * self.alarm
        return Document(
            f"Monitor of the limits for {watched.reward.text}",
            (Note(advice, alert=True), Fields("finding", fields), Table("batches", shown)),
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The share missed in each batch, and where the alarm was raised."""
        ax, table, epsilon = axes(ax), self.tidy(), self._watched.epsilon
        seen = table["cases"].cumsum()
        ax.plot(seen, table["missed"], ".-", color=BLUE, linewidth=0.8, label="Missed")
        ax.axhline(epsilon, color=GREY, linestyle="--", label=f"Allowed: {percent(epsilon)}")
        for first in seen[table["alarm"]].head(1):
            ax.axvline(first, color=ORANGE, label="Alarm")
        ax.yaxis.set_major_formatter(lambda share, _: percent(share))
        ax.set(xlabel="Cases so far", ylabel="Share of the batch", ylim=(0, None))
        heading(ax, f"Monitor of the limits for {self._watched.reward.text}", columns=3)
        return ax


def _merged(earlier: Array, later: Array) -> FloatArray:
    return np.append((earlier + later)[:-1], max(earlier[-1], later[-1]))


def _check_batch(weight: FloatArray, expected: int, overweight: Wealth) -> Iterator[Finding]:
    if overweight.log > _WRONG_WEIGHTS:
        yield Refusal(
            BehaviorError,
            "the new rows follow the target more often than the behaviour policy allows, so their "
            "weights are wrong and could raise a false alarm. If the target chose these actions, "
            "use monitor(on_policy=True). If the logger has changed, fit with Logged(column).",
        )
    # A short batch may lack the target's actions by chance.
    noise = 4 * np.sqrt(np.square(weight - 1).sum() + 25 * (weight != 1).any())
    if weight.sum() + noise < _SPOKEN_FOR * expected:
        yield Caution(
            f"the batch speaks for only {percent(weight.sum() / expected)} of its "
            f"{counted(expected, 'case')}, so the monitor may overlook a rise. Look for blank "
            "contexts, rewards or chances, for levels that the log never had, and for a logger "
            "that no longer takes the policy's actions."
        )


def start_monitor(fit: Fit, on_policy: bool) -> Monitor:
    unweighted = checked_on_policy(on_policy) or fit.weighting.ratios.as_taken
    return Monitor(fit.predictor, Watched.of(fit), None if unweighted else Weigher.of(fit))
