"""The usable rows of a log, as every later stage sees them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Matrix, take_rows
from pacopp_stats.data.columns import Columns
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.heaps import Heaps
from pacopp_stats.data.labels import Levels, as_index
from pacopp_stats.data.limits import MAX_ACTIONS
from pacopp_stats.data.storage import style_of


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows that lack nothing, unless it is the reward, which is then NaN."""

    source: pd.DataFrame  # the user's frame, with all its rows
    columns: Columns
    hidden: tuple[str, ...]  # the action and the reward's columns, which no policy sees
    action: Covariate
    reward: FloatArray
    x: Matrix
    heaps: Heaps | None = None  # by which the doses were spread
    origin: Rows | None = None  # the same rows with their own actions, if these are coarser
    # Whether follow-up ended before both the event and the horizon, so the reward is too low.
    censored: BoolArray | None = None
    _remembered: list[tuple[object, str, Any]] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def undecided(cls, source: pd.DataFrame, columns: Columns, hidden: tuple[str, ...]) -> Rows:
        """Cases that have had no action or reward yet."""
        size = len(columns.position)
        untaken = Covariate("", np.broadcast_to(0, size))
        return cls(source, columns, hidden, untaken, np.zeros(size), np.zeros((size, 0)))

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def frame(self) -> pd.DataFrame:
        """The columns in use, cleaned."""
        return self.columns.frame

    @property
    def labels(self) -> tuple[object, ...]:
        """The logged actions; none if they are doses."""
        return self.action.levels or ()

    @property
    def many_labels(self) -> bool:
        """Whether there are too many for a table of actions by rows."""
        return len(self.labels) > MAX_ACTIONS

    @cached_property
    def visible(self) -> pd.DataFrame:
        """What a policy's function is given: the user's columns and index, with text tidied."""
        visible = self.source.drop(columns=list(self.hidden), errors="ignore")
        if len(self) < len(visible):
            visible = visible.take(self.columns.position)
        return tidied(visible, self.frame)

    def take(self, chosen: IntArray) -> Rows:
        columns = self.columns.take(chosen)
        action, x = self.action.take(chosen), take_rows(self.x, chosen)
        censored = None if self.censored is None else self.censored[chosen]
        reward = self.reward[chosen]
        return Rows(
            self.source, columns, self.hidden, action, reward, x, self.heaps, None, censored
        )

    def once[T](self, owner: object, compute: Callable[[], T], purpose: str = "") -> T:
        """Compute a value one time for these rows: a user's function may be slow, or random."""
        for known_owner, known_purpose, value in self._remembered:
            if known_owner is owner and known_purpose == purpose:
                return value
        value = compute()
        self._remembered.append((owner, purpose, value))
        return value


def tidied(given: pd.DataFrame, clean: pd.DataFrame) -> pd.DataFrame:
    """Put the cleaned text into a copy of the user's own rows."""
    for name in given.columns.intersection(clean.columns):
        if pd.api.types.is_string_dtype(given[name].dtype) and clean[name].dtype.kind != "M":
            given[name] = np.asarray(clean[name])
    return given


def find_levels(column: pd.Series) -> tuple[object, ...]:
    """The distinct values of a cleaned column, in order, with 1.0 written as 1."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Levels(column.cat.categories.tolist(), style_of(column))
    values = pd.Index(column.unique()).sort_values().tolist()
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    return Levels(whole, style_of(column))


def level_codes(column: pd.Series, levels: tuple[object, ...]) -> IntArray:
    """Each value's place among the levels, or -1."""
    return as_index(levels).get_indexer(column).astype(np.int32)


def as_labels(column: pd.Series, levels: tuple[object, ...]) -> Covariate:
    return Covariate(str(column.name), level_codes(column, levels), levels)
