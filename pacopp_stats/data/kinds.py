"""What kind of values one column holds, and how to read a column as that kind."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import Array, FloatArray, IntArray
from pacopp_stats.data import storage, text
from pacopp_stats.data.labels import (
    as_index,
    encode,
    find_labels,
    is_text,
    match_labels,
    refuse_rounded,
)
from pacopp_stats.data.limits import FEW_VALUES, MAX_ACTIONS, MAX_LEVELS, too_many_levels
from pacopp_stats.errors import DataError

# A "value" is a context that only a policy reads.
type Role = Literal["context", "value", "number", "label", "action"]
# A NumPy array with NaN or NaT for a gap (Booleans with gaps are floats), a Categorical, or
# pandas' integers with gaps or times with a zone.
type Values = Any

# Distinct texts enough to tell numbers, dates and labels apart.
_PROBED = 2 * MAX_LEVELS
_CONTEXTS = ("context", "value")


@dataclass(frozen=True, eq=False)
class Kind:
    """How the log's column was read.

    Attributes
    ----------
    holds : str
    style : str
        For numbers, a decimal mark or the type that they were stored in. For dates, a format,
        a time zone or a period. Labels have the style of the numbers or dates that they are.
    labels : CategoricalDtype, optional
        The labels that occur.
    scale : tuple
        Every label of an ordered column, lowest first, whether or not it occurs.
    span : pair of float, optional
        A context's least and greatest value, with dates as days.
    """

    holds: Literal["numbers", "days", "booleans", "dates", "labels"]
    style: str = ""
    labels: pd.CategoricalDtype | None = None
    scale: tuple[Any, ...] = ()
    span: tuple[float, float] | None = None

    def read(self, column: pd.Series) -> Values:
        """New data, as the log's column was read."""
        if self.labels is not None:
            return match_labels(column, self.labels, self.style)
        if self.holds == "booleans":
            return _booleans(column)
        if self.holds != "numbers":
            moments = _dates(column, self.style)[0]
            if self.style.startswith(storage.PERIOD):
                frequency = self.style.removeprefix(storage.PERIOD)
                periods = pd.DatetimeIndex(moments).to_period(frequency)
                moments = periods.to_timestamp().to_numpy(copy=True)
            return moments if self.holds == "dates" else storage.days(moments)
        if self.style == storage.LONG_INTEGERS and (whole := _integers(column)) is not None:
            return whole
        values, style = _numbers(column, self.style)
        stored = self.style in storage.SHORT_FLOATS and style != self.style
        return storage.as_stored(values, self.style) if stored else values


def infer(column: pd.Series, role: Role) -> tuple[Values, Kind]:
    """A column of the log as its role needs it, and the kind that it turned out to be."""
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if role == "label" or (declared and role != "number"):
        return _labels(column, *encode(column), role)
    sort, encoded = column.dtype.kind, None
    if sort == "c":
        return _numeric(column, role)
    if sort not in "iufbmM":  # The type says nothing, so the distinct values must.
        _refuse_identifier(column, role)
        encoded = encode(column)
        sort = _sort_of(column, encoded[1], role)
    if sort == "M" and role != "action":
        moments, style = _dates(column)
        if role == "number":
            return storage.days(moments), Kind("days", style)
        return moments, Kind("dates", style)
    if sort in "iufm" or role == "number":
        return _numeric(column, role)
    if sort == "b" and role in _CONTEXTS:
        return _booleans(column), Kind("booleans")
    return _labels(column, *(encoded or encode(column)), role)


def _numeric(column: pd.Series, role: Role) -> tuple[Values, Kind]:
    """Floats, unless they would merge values that may be labels."""
    values, style = _numbers(column)
    if role == "number":
        return values, Kind("numbers", style)
    long = storage.any_long(values)
    if role == "action" and (long or is_text(column)):
        if pd.Series(values).nunique() <= MAX_ACTIONS:
            return _labels(column, *encode(column), role)
    elif long and (whole := _integers(column)) is not None:
        return whole, Kind("numbers", storage.LONG_INTEGERS)
    return values, Kind("numbers", style)


def _sort_of(column: pd.Series, found: pd.Index, role: Role) -> str:
    """NumPy's letter for what the values spell: "f" for numbers, "M" for dates, "O" for labels."""
    if not is_text(found):
        return "M" if isinstance(found, pd.PeriodIndex) else str(found.dtype.kind)
    texts = found[:: 1 + len(found) // _PROBED].tolist()
    unmarked = [value for value in texts if not text.MISSING_MARK.fullmatch(value)]
    if 2 * sum(bool(text.LIKE_DATE.fullmatch(value)) for value in unmarked) > len(unmarked):
        return "M"
    numbers = [value for value in unmarked if text.LIKE_NUMBER.fullmatch(value)]
    if role == "number" or 2 * len(numbers) <= len(unmarked):
        return "O"
    marked = len(numbers) == len(unmarked) < len(texts)
    could_be_actions = len(found) <= MAX_ACTIONS and not marked
    if role == "action":
        return "O" if could_be_actions else "f"
    codes = len(found) <= FEW_VALUES and not marked
    codes = codes and all(map(text.WHOLE_NUMBER.fullmatch, numbers))
    if all(map(text.PLAIN_NUMBER.fullmatch, texts)):
        # Plain numbers are text on purpose, unless cells of spaces or of mixed types explain it.
        if not is_text(column) or column.str.isspace().any():
            return "f"
        codes = codes or (role == "value" and could_be_actions)
        if not codes:
            text.parse_numbers(column.name, found.tolist())  # A stray value is the better clue.
            raise DataError(
                f"column {column.name!r} holds numbers as text, such as {texts[0]!r}, which could "
                "be amounts or codes. Convert it with pandas.to_numeric, or wrap it in C() if "
                "they are labels."
            )
    if codes:
        return "O"
    try:
        text.parse_numbers(column.name, texts)
    except DataError as error:
        if len(texts) == len(found):
            raise DataError(f"{error} If it holds labels, wrap it in C().") from None
    return "f"


def _refuse_identifier(column: pd.Series, role: Role) -> None:
    """Refuse a long column of identifiers by its first rows, without sorting all of it."""
    if role not in _CONTEXTS or len(column) <= 10 * _PROBED:
        return
    found = encode(column.iloc[:_PROBED])[1]
    if len(found) > MAX_LEVELS and is_text(found):
        spelt = (text.LIKE_NUMBER.fullmatch(v) or text.LIKE_DATE.fullmatch(v) for v in found)
        if 2 * sum(map(bool, spelt)) <= len(found):
            raise too_many_levels(column.name, len(found), found[0])


def _labels(column: pd.Series, codes: IntArray, found: pd.Index, role: Role) -> tuple[Values, Kind]:
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    refuse_rounded(f"column {column.name!r}", column)
    if is_text(found) and (role == "action" or (role in _CONTEXTS and not declared)):
        first: dict[str, int] = {}
        for at, label in enumerate(found.tolist()):
            twin = first.setdefault(label.casefold(), at)
            if twin != at and (codes == twin).any() and (codes == at).any():
                one, two = (column.iloc[(codes == code).argmax()] for code in (twin, at))
                keep = "rename one" if role == "action" else "wrap the column in C()"
                raise DataError(
                    f"column {column.name!r} holds both {one!r} and {two!r}, which would count as "
                    "different labels. If they are the same, spell them alike, as with "
                    f".str.strip().str.lower(); if not, {keep}."
                )
    dtype = pd.CategoricalDtype(found, ordered=declared and column.dtype.ordered)
    values = pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
    style = storage.short_type(column) or storage.calendar_style(found)
    return values, Kind("labels", style, dtype, tuple(found) if dtype.ordered else ())


def _numbers(column: pd.Series, logged: str | None = None) -> tuple[FloatArray, str]:
    """The numbers and their style. New data come with the style that was `logged`."""
    style = storage.WHOLE if column.dtype.kind in "iu" else storage.short_type(column)
    if column.dtype == np.float64:
        values = column.to_numpy()
    elif column.dtype.kind == "f":
        given = np.asarray(column, getattr(column.dtype, "subtype", None))  # A sparse one widens.
        values = storage.widen(given)
    elif column.dtype.kind in "iub":
        values = column.to_numpy(dtype=np.dtype(float), copy=True)
    else:
        codes, found = encode(column)
        if found.dtype.kind == "m":
            distinct, style = storage.days(found.to_numpy()), storage.DURATIONS
        elif found.dtype.kind in "iufb":
            distinct = found.to_numpy().astype(np.float64)
        elif logged == storage.DURATIONS:
            distinct = np.array([_duration(column.name, str(value)) for value in found.tolist()])
        else:
            texts = [str(value) for value in found.tolist()]
            distinct, style = text.parse_numbers(column.name, texts, logged)
        values = np.append(distinct, np.nan)[codes]
    if (infinite := np.isinf(values)).any():
        row = infinite.argmax()
        raise DataError(
            f"column {column.name!r} holds {values[row]} in row {row:,}, which no model can use. "
            "Correct it, or replace it with NaN if the value is unknown."
        )
    return values, style


def _duration(name: str, spelt: str) -> float:
    try:
        if text.PLAIN_NUMBER.fullmatch(spelt):
            return float(spelt)
        if not text.LIKE_NUMBER.fullmatch(spelt):  # pandas would take it for nanoseconds.
            return float(pd.Timedelta(spelt) / pd.Timedelta(days=1))
    except ValueError, OverflowError:
        pass
    raise DataError(
        f"column {name!r} holds {spelt!r}, but in the log it held durations, so it cannot be read. "
        "Write one such as '36h' or '1 days 12:00:00', or a number of days."
    )


def _integers(column: pd.Series) -> Values | None:
    """The column with every digit, if it holds integers that have not been through a float."""
    if column.dtype.kind == "f":
        return None
    if column.dtype == np.int64:
        return column.to_numpy()
    codes, found = encode(column)
    if is_text(found) and found.str.fullmatch(r"[+-]?[0-9]{1,20}").all():
        found = as_index([int(value) for value in found])
    if found.dtype.kind not in "iu":
        return None
    return pd.array(found.to_numpy()).take(codes, allow_fill=True)


def _booleans(column: pd.Series) -> Array:
    if column.dtype == bool:
        return column.to_numpy()
    codes, found = encode(column)
    truths = find_labels(found.tolist(), (False, True))
    if None in truths:
        raise DataError(
            f"column {column.name!r} holds {found.tolist()[truths.index(None)]!r}, but in the log "
            "it was True or False. Give one of those."
        )
    return np.array([*truths, np.nan])[codes]


def _dates(column: pd.Series, logged: str | None = None) -> tuple[Values, str]:
    """Moments in the log's time zone, and their style."""
    zone = logged.removeprefix(storage.ZONE) if logged and logged.startswith(storage.ZONE) else None
    if column.dtype.kind == "M" and isinstance(column.dtype, np.dtype) and zone is None:
        return column.to_numpy(), ""
    (codes, found), style = encode(column), ""
    if isinstance(found, pd.PeriodIndex):
        found, style = found.to_timestamp(), storage.calendar_style(found)
    if not isinstance(found, pd.DatetimeIndex):
        found, style = text.parse_dates(column.name, [str(v) for v in found.tolist()], logged)
    if found.tz is not None and len(found):
        style = storage.calendar_style(found) if logged is None else logged
        if not style.startswith(storage.ZONE):
            raise DataError(
                f"column {column.name!r} holds {found[0]}, which has a time zone, but the log's "
                "times have none, so they are not on one clock. Convert it to the log's zone "
                "with .dt.tz_convert(), then drop the zone with .dt.tz_localize(None)."
            )
        found = found.tz_convert(style.removeprefix(storage.ZONE))
    elif zone is not None and found.tz is None:
        summer = np.ones(len(found), dtype=bool)
        found = found.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")
    moments = found.array.take(codes, allow_fill=True)
    return moments if found.tz else moments.to_numpy(), style
