"""From a frame to rows: the log's own, or a fresh log's read in the same way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray
from pacopp_stats.common.findings import Caution, Finding, Refusal
from pacopp_stats.data.columns import Columns, Schema
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.heaps import Heaps
from pacopp_stats.data.limits import MAX_ACTIONS, MAX_ITEMS
from pacopp_stats.data.rows import Rows, as_labels, find_levels
from pacopp_stats.data.storage import SHORT_FLOATS, narrow
from pacopp_stats.errors import DataError, PolicyError, listing
from pacopp_stats.formula.matrices import Design
from pacopp_stats.formula.parsing import Formula
from pacopp_stats.formula.terms import evaluate_reward
from pacopp_stats.policies import Policy
from pacopp_stats.policies.values import Value
from pacopp_stats.prediction.domain import Domain
from pacopp_stats.study.follow_up import default_horizon, read_follow_up, refuse_telling_blanks
from pacopp_stats.study.options import Options
from pacopp_stats.study.population import outside_rows

# Where fewer of the rows are complete, the population has clearly changed.
_FEWEST_COMPLETE = 0.8


@dataclass(frozen=True, eq=False)
class Reader:
    """How the log's columns were read."""

    formula: Formula
    schema: Schema
    design: Design
    labels: tuple[object, ...] | None  # None for a dose
    hidden: tuple[str, ...]  # the columns that no policy sees
    optional: tuple[str, ...]  # the columns in which a gap leaves the row in
    reward_range: tuple[float, float]
    logged: tuple[str, ...]  # the action and its propensities, without which a row has no weight
    domain: Domain
    weights: Value | None
    heaps: Heaps | None
    horizon: float | None = None  # at which a censored time is cut

    @property
    def reward_name(self) -> str:
        if survival := self.formula.survival:
            return survival.names[0].strip("`")
        return "the reward" if self.formula.reward is None else self.formula.reward.text

    @property
    def stored_range(self) -> tuple[float, float]:
        """The reward range, which also holds its own ends as a short float would store them."""
        low, high = self.reward_range
        for name in self.formula.outcomes:
            if (style := self.schema.kinds[name].style) in SHORT_FLOATS:
                stored = narrow(ends := np.array(self.reward_range), style)
                least, most = np.where(np.isinf(stored), ends, stored).tolist()
                low, high = min(low, least), max(high, most)
        return low, high

    def read(self, frame: pd.DataFrame) -> Rows:
        outside = self.outside(frame)
        return self.rows(frame, self.schema.read(frame, optional=self.optional, outside=outside))

    def outside(self, frame: pd.DataFrame) -> BoolArray | None:
        """The rows that are not of the population."""
        return outside_rows(frame, self.domain, self.weights, self.hidden)

    def rows(self, frame: pd.DataFrame, columns: Columns) -> Rows:
        formula, clean = self.formula, columns.frame
        reward, censored = self.rewards(frame, columns)
        self._refuse_outside_range(reward if censored is None else reward[~censored])
        if (blank := self.unlogged(clean)).any():
            reward = np.where(blank, np.nan, reward)
        x = self.design.matrix(clean)[0]
        action = self._action(clean[formula.action])
        if self.heaps is not None:
            action = replace(action, values=self.heaps.spread(action.values))
        return Rows(frame, columns, self.hidden, action, reward, x, self.heaps, censored=censored)

    def rewards(self, frame: pd.DataFrame, columns: Columns) -> tuple[FloatArray, BoolArray | None]:
        """Each row's reward; and for a time, whether it was censored before the horizon."""
        if (terms := self.formula.reward) is None:
            return np.broadcast_to(0.0, len(columns.position)), None
        clean = self.schema.on_one_clock(frame, columns, terms.columns)
        if (survival := self.formula.survival) is None:
            return evaluate_reward(terms, clean), None
        (time, event), horizon = read_follow_up(survival, clean), self.horizon or np.inf
        time = np.where(np.isnan(event), np.nan, time)
        return np.minimum(time, horizon), (event == 0) & (time < horizon)

    def with_horizon(self, frame: pd.DataFrame, columns: Columns, training: IntArray) -> Reader:
        """For a censored time, the reader that cuts it. Only training rows choose where."""
        if (survival := self.formula.survival) is None:
            return self
        kind = self.schema.kinds.get(self.reward_name)
        if kind and kind.holds == "days" and kind.style != "durations":
            raise DataError(
                f"the time {self.reward_name} holds dates, but it must count from the action. "
                f"Write Surv({self.reward_name} - start, ...), where start is the action's date."
            )
        refuse_telling_blanks(survival, *read_follow_up(survival, columns.frame))
        horizon = survival.horizon or self.advised_horizon(frame, columns.take(training))
        low, high = max(self.reward_range[0], 0), min(self.reward_range[1], horizon)
        if low >= high:
            raise DataError(
                f"reward_range={self.reward_range} leaves no times from 0 to the horizon, "
                f"{horizon:g}. Leave it out, since those two already bound the limits."
            )
        return replace(self, horizon=horizon, reward_range=(low, high))

    def advised_horizon(self, frame: pd.DataFrame, columns: Columns) -> float:
        time, censored = replace(self, horizon=None).rewards(frame, columns)
        action = columns.frame.get(self.formula.action, np.zeros(len(time)))
        arms = pd.factorize(action, use_na_sentinel=False)[0] * bool(self.labels)
        return default_horizon(time, cast(BoolArray, censored), arms)

    def unlogged(self, clean: pd.DataFrame) -> BoolArray:
        """The rows whose reward cannot be used, for want of the action or its propensity."""
        gaps = [clean[name].isna().to_numpy() for name in self.logged]
        return np.logical_or.reduce(gaps) if gaps else np.zeros(len(clean), dtype=bool)

    def _action(self, column: pd.Series) -> Covariate:
        if (blank := column.isna().to_numpy()).any():
            # Logged values stand in, in turn, until there is a logger to draw from.
            logged = self._action(column[~blank])
            values = np.resize(logged.values, len(column))
            values[~blank] = logged.values
            return replace(logged, values=values)
        if self.labels is None:
            return Covariate(self.formula.action, column.to_numpy())
        action = as_labels(column, self.labels)
        if (new := action.values < 0).any():
            raise DataError(
                f"column {action.name!r} has {listing(find_levels(column[new].astype(object)))}, "
                "which the fitted log never had, so those rows have no weight. Keep to "
                f"{listing(self.labels)}."
            )
        return action

    def _refuse_outside_range(self, reward: FloatArray) -> None:
        low, high = self.stored_range
        if self.formula.reward and (outside := (reward < low) | (reward > high)).any():
            raise DataError(
                f"{self.reward_name} is {reward[outside][0]:g} in the log, outside reward_range="
                f"({low:g}, {high:g}), so limits cut to that range would miss it. Widen the range, "
                "or set the value to missing if it is a placeholder."
            )


def action_labels(column: pd.Series, policies: Sequence[Policy]) -> tuple[object, ...] | None:
    """The logged actions, or None if the action is a dose."""
    if any(policy.continuous for policy in policies):
        return None
    if not len(column := column.dropna()):
        raise DataError(
            f"{column.name} is missing from every usable row, so there is nothing to fit. Check "
            "how the column was read."
        )
    chosen, numeric = any(each.continuous is False for each in policies), column.dtype.kind == "f"
    # A dose shows itself in the first rows, which saves sorting a million of them.
    first = column.iloc[: 10 * MAX_ACTIONS].unique()
    whole = not numeric or (chosen and not (first % 1).any())
    if not whole and (len(first) > MAX_ACTIONS or column.nunique() > MAX_ACTIONS):
        if chosen:
            raise PolicyError(
                f"column {column.name!r} has over {MAX_ACTIONS} different values with decimals, so "
                "it is a dose, and an exact dose has no density: no row would follow the policy. "
                "Use a narrow Gaussian around the dose, or bin the column. For a dose that many "
                "rows have exactly, such as 0, write Where(condition, 0, Shift(0))."
            )
        return None
    if len(labels := find_levels(column)) > MAX_ITEMS:
        raise DataError(
            f"column {column.name!r} has {len(labels):,} different actions, such as {labels[0]!r}, "
            f"and the limit is {MAX_ITEMS:,}. Merge the actions that no policy tells apart."
        )
    return labels


def check_gaps(
    missing: Mapping[str, int], kept: int, given: int, options: Options
) -> Iterator[Finding]:
    """On the rows that were dropped as incomplete."""
    worst = sorted(missing.items(), key=lambda item: -item[1])
    lacking = listing((f"{name!r} in {count:,}" for name, count in worst), most=6, quote=False)
    if not given:
        yield Refusal(
            DataError,
            "the data has no rows, so there is nothing to fit. Check how it was read or filtered.",
        )
    if worst and options.missing == "raise":
        yield Refusal(
            DataError,
            f"values are missing from {lacking} of {given:,} rows, and missing='raise'. Fill or "
            "drop them, or choose another setting.",
        )
    if kept < _FEWEST_COMPLETE * given:
        message = (
            f"only {kept:,} of {given:,} rows are complete: values are missing from {lacking}. The "
            "promise is only for cases like the complete ones. Leave those columns out, or fill "
            "them."
        )
        yield Caution(message) if kept else Refusal(DataError, message)
