"""What kind of values one column holds, and how to read a column as that kind."""

from dataclasses import dataclass
from datetime import timezone
from typing import Any, Literal, TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from pacopp_stats.arrays import Array, FloatArray, IntArray
from pacopp_stats.design import text
from pacopp_stats.design.labels import encode, find_labels, recode
from pacopp_stats.design.limits import FEW_VALUES, MAX_LEVELS, too_many_levels
from pacopp_stats.errors import DataError

Role: TypeAlias = Literal["context", "number", "label", "action"]
# A NumPy array with NaN or NaT for a gap (Booleans with gaps are floats), or a Categorical.
Values: TypeAlias = Any

# Distinct texts enough to tell numbers, dates and labels apart.
_SAMPLE = 2 * MAX_LEVELS
_ZONE = "zone "


@dataclass(frozen=True, eq=False)
class Kind:
    """How the log's column was read. `style` is a decimal mark, a date format or a time zone."""

    holds: Literal["numbers", "days", "booleans", "dates", "labels"]
    style: str = ""
    labels: pd.CategoricalDtype | None = None

    def read(self, column: pd.Series) -> Values:
        """New data, as the log's column was read."""
        if self.labels is not None:
            return _match(column, self.labels)
        if self.holds == "booleans":
            return _booleans(column)
        if self.holds == "numbers":
            return _numbers(column, self.style)[0]
        moments = _dates(column, self.style)[0]
        return moments if self.holds == "dates" else days(moments)


def days(times: Array) -> FloatArray:
    """Durations in days, or dates in days since 1970."""
    spans = times - np.datetime64(0, "D") if times.dtype.kind == "M" else times
    return spans / np.timedelta64(1, "D")


def infer(column: pd.Series, role: Role) -> tuple[Values, Kind]:
    """A column of the log as its role needs it, and the kind that it turned out to be."""
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if role == "label" or (declared and role != "number"):
        return _labels(column, *encode(column), role)
    if column.dtype.kind in "iufmc" or (column.dtype.kind == "b" and role == "number"):
        return _numbers(column)[0], Kind("numbers")
    if column.dtype.kind == "b" and role == "context":
        return _booleans(column), Kind("booleans")
    if column.dtype.kind == "M" and role != "action":
        return _dated(column, role)
    if role == "context" and len(column) > 10 * _SAMPLE:
        # Refuse an identifier without sorting all of it.
        _refuse_identifier(column.name, encode(column.iloc[:_SAMPLE])[1])

    codes, found = encode(column)
    if isinstance(found, pd.PeriodIndex) and role != "action":
        return _dated(column, role)
    sort = _sort_of_text(column, found, role) if found.dtype == "str" else found.dtype.kind
    if sort == "M" and role != "action":
        return _dated(column, role)
    if sort in "iufm" or role == "number":
        values, style = _numbers(column)
        return values, Kind("numbers", style)
    if sort == "b" and role == "context":
        return _booleans(column), Kind("booleans")
    return _labels(column, codes, found, role)


def _sort_of_text(column: pd.Series, found: pd.Index, role: Role) -> str:
    """NumPy's letter for what the text spells: "f" for numbers, "M" for dates, "O" for labels."""
    texts = found[:: 1 + len(found) // _SAMPLE].tolist()
    unmarked = [value for value in texts if not text.MISSING_MARK.fullmatch(value)]
    if 2 * sum(bool(text.LIKE_DATE.fullmatch(value)) for value in unmarked) > len(unmarked):
        return "M"
    numbers = [value for value in unmarked if text.LIKE_NUMBER.fullmatch(value)]
    if role == "number" or 2 * len(numbers) <= len(unmarked):
        return "O"
    few = len(found) <= FEW_VALUES
    marked = len(numbers) == len(unmarked) < len(texts)
    if role == "action":
        return "O" if few and not marked else "f"
    codes = few and not marked and all(map(text.WHOLE_NUMBER.fullmatch, numbers))
    if all(map(text.PLAIN_NUMBER.fullmatch, texts)):
        # Plain numbers are text on purpose, unless cells of spaces or of mixed types explain it.
        if pd.api.types.infer_dtype(column) != "string" or column.str.isspace().any():
            return "f"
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


def _refuse_identifier(name: str, found: pd.Index) -> None:
    if len(found) > MAX_LEVELS and found.dtype == "str":
        spelt = (text.LIKE_NUMBER.fullmatch(v) or text.LIKE_DATE.fullmatch(v) for v in found)
        if 2 * sum(map(bool, spelt)) <= len(found):
            raise too_many_levels(name, len(found), found[0])


def _labels(column: pd.Series, codes: IntArray, found: pd.Index, role: Role) -> tuple[Values, Kind]:
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if found.dtype == "str" and (role == "action" or (role == "context" and not declared)):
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
    return values, Kind("labels", labels=dtype)


def _match(column: pd.Series, known: pd.CategoricalDtype) -> pd.Categorical:
    if column.dtype is known:
        return column.array.copy()
    codes, found = encode(column)
    labels, levels = found.tolist(), known.categories.tolist()
    places = find_labels(labels, levels)
    for at, place in enumerate(places):
        if place is None:
            places[at] = len(levels)
            levels.append(labels[at])
    if len(levels) > len(known.categories):
        known = pd.CategoricalDtype(pd.Index(levels, tupleize_cols=False), known.ordered)
    return pd.Categorical.from_codes(recode(codes, places), dtype=known, validate=False)


def _numbers(column: pd.Series, style: str = "") -> tuple[FloatArray, str]:
    if column.dtype.kind in "iufb":
        values = column.to_numpy(dtype=np.float64, copy=column.dtype != np.float64)
    else:
        codes, found = encode(column)
        if found.dtype.kind == "m":
            distinct = days(found.to_numpy())
        elif found.dtype.kind in "iufb":
            distinct = found.to_numpy(dtype=np.float64)
        else:
            texts = [str(value) for value in found.tolist()]
            distinct, style = text.parse_numbers(column.name, texts, style)
        values = np.append(distinct, np.nan)[codes]
    if (infinite := np.isinf(values)).any():
        row = infinite.argmax()
        raise DataError(
            f"column {column.name!r} holds {values[row]} in row {row:,}, which no model can use. "
            "Correct it, or replace it with NaN if the value is unknown."
        )
    return values, style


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


def _dated(column: pd.Series, role: Role) -> tuple[Values, Kind]:
    moments, style = _dates(column)
    if role == "number":
        return days(moments), Kind("days", style)
    return moments, Kind("dates", style)


def _dates(column: pd.Series, style: str = "") -> tuple[Array, str]:
    """Moments on the clock of the log's time zone."""
    if column.dtype.kind == "M" and isinstance(column.dtype, np.dtype):
        return column.to_numpy(), style
    codes, found = encode(column)
    if isinstance(found, pd.PeriodIndex):
        found = found.to_timestamp()
    zone = style.removeprefix(_ZONE) if style.startswith(_ZONE) else None
    if not isinstance(found, pd.DatetimeIndex):
        found, style = text.parse_dates(column.name, [str(v) for v in found.tolist()], style)
    if found.tz is not None:
        # dateutil's zones have no name that could be saved and read back.
        zone = zone or (str(found.tz) if isinstance(found.tz, ZoneInfo | timezone) else "UTC")
        found, style = found.tz_convert(zone).tz_localize(None), _ZONE + zone
    return np.append(found.to_numpy(), np.datetime64("NaT", "s"))[codes], style
