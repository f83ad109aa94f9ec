"""The columns in use, cleaned, with their incomplete rows set aside and counted."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray, IntArray
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.frames import is_empty, refuse_repeated_header, require_columns
from pacopp_stats.data.kinds import Kind, Role, Values, infer
from pacopp_stats.data.labels import drop_unused
from pacopp_stats.data.saved_kinds import load_kind, save_kind
from pacopp_stats.data.storage import ZONE, days, wall_clock
from pacopp_stats.errors import DataError


@dataclass(frozen=True, eq=False)
class Schema:
    """How each column of the log was read, so that new data are read the same way."""

    kinds: Mapping[str, Kind]

    def read(
        self,
        frame: pd.DataFrame,
        names: Collection[str] | None = None,
        *,
        optional: Collection[str] = (),
        outside: BoolArray | None = None,
    ) -> Columns:
        """Read some or all of the columns from new data. New labels follow the log's."""
        schema = self if names is None else self.select(names)
        require_columns(frame, schema.kinds)
        values = {name: kind.read(frame[name]) for name, kind in schema.kinds.items()}
        return _complete_rows(frame, values, optional, outside, lambda kept: schema)

    def on_one_clock(
        self, frame: pd.DataFrame, read: Columns, names: Collection[str]
    ) -> pd.DataFrame:
        """The clean frame, with the zoned times among these numbers on the clock of the first.

        Their differences are then the time that passed, across zones and changes of the clocks.
        """
        zoned = {
            name: replace(kind, holds="dates")
            for name in names
            if (kind := self.kinds[name]).holds == "days" and kind.style.startswith(ZONE)
        }
        if len(zoned) < 2:
            return read.frame
        times = {name: kind.read(frame[name])[read.position] for name, kind in zoned.items()}
        first = next(iter(times.values()))
        return read.frame.assign(
            **{name: days(first) + days(v - first) for name, v in times.items()}
        )

    def levels(self, name: str) -> tuple[Any, ...] | None:
        """The labels that a categorical column had in the log, or None for any other column."""
        labels = self.kinds[name].labels
        return None if labels is None else tuple(labels.categories.tolist())

    def select(self, names: Collection[str]) -> Schema:
        """The schema of these columns alone."""
        return Schema({name: self.kinds[name] for name in names})

    def to_json(self) -> dict[str, Any]:
        """The schema as plain data."""
        return {name: save_kind(kind) for name, kind in self.kinds.items()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Schema:
        """The schema that `to_json` described."""
        try:
            return cls({name: load_kind(**kind) for name, kind in saved.items()})
        except Exception as error:  # The file may hold any JSON in any place.
            raise DataError(
                f"the saved columns are damaged ({error}), so new data cannot be read. "
                "Save the fit again."
            ) from error


@dataclass(frozen=True, eq=False)
class Columns:
    """Clean columns, and an account of the rows that were left out.

    Attributes
    ----------
    frame : DataFrame
        The rows that are complete in every column that is not optional. Its `attrs` hold the
        columns' "styles", "scales" and "labels" in the log, by which they are compared.
    position : array
        Where each of them is in the data.
    missing : dict
        For each column that dropped rows lack, how many lack it, blank rows aside.
    blank : int
        The dropped rows in which every column of the data is empty.
    schema : Schema
    outside : int
        The rows that are not of the population, whatever they lack.
    """

    frame: pd.DataFrame
    position: IntArray
    missing: dict[str, int]
    blank: int
    schema: Schema
    outside: int = 0

    def take(self, chosen: IntArray) -> Columns:
        frame = self.frame.take(chosen).reset_index(drop=True)
        return replace(self, frame=frame, position=self.position[chosen])

    def given(self, frame: pd.DataFrame) -> int:
        """How many of the frame's rows might have been used."""
        return len(frame) - self.blank - self.outside


def read_columns(
    frame: pd.DataFrame,
    roles: Mapping[str, Role],
    *,
    optional: Collection[str] = (),
    outside: BoolArray | None = None,
) -> Columns:
    """Read the log's columns as their roles need them.

    A "number" becomes a float and a "label" a Categorical. An "action" becomes one or the other.
    A "context" or "value" may also stay Boolean or a date, or long integers. A gap in an
    `optional` column does not drop the row.
    """
    require_columns(frame, roles)
    values, kinds = {}, {}
    for name, role in roles.items():
        try:
            values[name], kinds[name] = infer(frame[name], role)
        except DataError:
            refuse_repeated_header(frame, name)
            raise
        if (labels := kinds[name].labels) is not None and name in labels.categories.array:
            refuse_repeated_header(frame, name)

    def describe(kept: dict[str, Values]) -> Schema:
        for name, kind in kinds.items():
            if kind.labels is not None:
                kept[name] = drop_unused(kept[name])
                kinds[name] = replace(kind, labels=kept[name].dtype)
            elif roles[name] == "context" and name not in optional and kind.holds != "booleans":
                kinds[name] = replace(kind, span=_span(kept[name]))
        return Schema(kinds)

    return _complete_rows(frame, values, optional, outside, describe)


def _span(values: Values) -> tuple[float, float] | None:
    if not len(values):
        return None
    values = np.asarray(wall_clock(values))
    ends = np.array([values.min(), values.max()])
    low, high = days(ends) if ends.dtype.kind == "M" else ends
    return float(low), float(high)


def _complete_rows(
    frame: pd.DataFrame,
    values: dict[str, Values],
    optional: Collection[str],
    outside: BoolArray | None,
    describe: Callable[[dict[str, Values]], Schema],
) -> Columns:
    inside = True if outside is None or not outside.any() else ~outside
    gaps = {
        name: gap
        for name, column in values.items()
        if name not in optional and (gap := pd.isna(column)).any() and (gap := gap & inside).any()
    }
    position, missing, blank = np.arange(len(frame)), {}, 0
    if gaps:
        inside = inside & ~np.logical_or.reduce(list(gaps.values()))
        blank = _count_blank(frame, np.logical_and.reduce(list(gaps.values())))
        missing = {name: n for name, gap in gaps.items() if (n := int(gap.sum()) - blank)}
    if inside is not True:
        position = np.flatnonzero(inside)
        values = {name: column[position] for name, column in values.items()}
    schema = describe(values)
    for name, kind in schema.kinds.items():
        if kind.holds == "booleans" and not np.isnan(values[name]).any():
            values[name] = values[name].astype(bool, copy=False)
        if isinstance(values[name], pd.arrays.IntegerArray):
            values[name] = np.array(values[name])
        if isinstance(values[name], np.ndarray) and not values[name].flags.writeable:
            # A view of the user's column. Only as a Series does copy-on-write protect it.
            values[name] = frame[name].reset_index(drop=True)
    clean = pd.DataFrame(values, index=pd.RangeIndex(len(position)), copy=False)
    kinds = schema.kinds.items()
    notes = {
        "styles": _Shared({name: kind.style for name, kind in kinds if kind.style}),
        "scales": _Shared({name: kind.scale for name, kind in kinds if kind.scale}),
        "labels": _Shared({name: kind.labels for name, kind in kinds if kind.labels is not None}),
    }
    clean.attrs = {key: note for key, note in notes.items() if note}
    return Columns(
        clean, position, missing, blank, schema, 0 if outside is None else int(outside.sum())
    )


class _Shared(dict[str, Any]):
    """pandas copies a frame's `attrs` in depth whenever a column is fetched. These never change."""

    def __deepcopy__(self, memo: object) -> _Shared:
        return self


def _count_blank(frame: pd.DataFrame, suspects: BoolArray) -> int:
    rows = np.flatnonzero(suspects)
    for name in frame.columns:
        if len(rows):
            rows = rows[is_empty(frame[name].take(rows))]
    return len(rows)


def as_covariate(name: str, column: pd.Series) -> Covariate:
    """A clean column as a plain array."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Covariate(name, column.array.codes, tuple(column.array.categories.tolist()))
    values = wall_clock(column).to_numpy()
    if values.dtype == bool:
        return Covariate(name, values.view(np.int8), (False, True))
    if values.dtype.kind == "M":
        return Covariate(name, days(values), dated=True)
    return Covariate(name, values.astype(np.float64, copy=False))
