"""Labels: how a column becomes a list of them, and when two are the same."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import Array, IntArray
from pacopp_stats.data import storage
from pacopp_stats.data.text import (
    LIKE_DATE,
    LIKE_NUMBER,
    PLAIN_NUMBER,
    as_seen,
    parse_dates,
    parse_numbers,
)
from pacopp_stats.errors import DataError

# Longer runs of digits are codes. An amount such as "$1,200" is read through a float, which
# keeps any 15 digits.
_LONGEST_NUMBER, _LONGEST_AMOUNT = 40, 16
_TRUTHS = {"true": 1, "false": 0}
# The type that this version of pandas gives to text.
_TEXT = pd.Index([""]).dtype
_TIME_OF_DAY = re.compile(r"(\d\d?):([0-5]\d)(:[0-5]\d(?:\.\d+)?)?")


class Levels(tuple[Any, ...]):
    """A column's labels, with the style in which another label is read to be found among them."""

    style: str

    def __new__(cls, labels: Iterable[object], style: str = "") -> Levels:
        levels = super().__new__(cls, labels)
        levels.style = style
        return levels


def find_label(label: object, levels: Sequence[Any]) -> int | None:
    """The position of a label among the levels, or None if it matches none or several.

    An equal level wins. Failing that, what cannot be seen is ignored,
    1, 1.0, True and "1" match, and so do two ways to write one date or time.
    """
    return find_labels([label], levels)[0]


def find_labels(labels: Iterable[object], levels: Sequence[Any]) -> list[int | None]:
    """`find_label` for many labels, in time linear in their number."""
    exact = {level: position for position, level in enumerate(levels)}
    alike: dict[object, list[int]] = {}
    style = levels.style if isinstance(levels, Levels) else ""

    def find(label: object) -> int | None:
        if pd.api.types.is_hashable(label) and label in exact:
            return exact[label]
        label = _as_held(label, style)
        if not alike:
            for position, level in enumerate(levels):
                alike.setdefault(meaning(level), []).append(position)
        matches = alike.get(meaning(label), [])
        if isinstance(label, str):
            # Between two texts the spelling counts: "007" is not "7", nor "1.10" "1.1".
            spelt = [at for at in matches if _spelling(levels[at]) == _spelling(label)]
            matches = spelt or [at for at in matches if not isinstance(levels[at], str)]
        return matches[0] if len(matches) == 1 else None

    given = list(labels)
    places = [find(label) for label in given]
    dates = {at: v for at, v in enumerate(given) if places[at] is None and is_date(v)}
    if dates:
        for at, place in zip(dates, _find_dates([*dates.values()], levels, style), strict=True):
            places[at] = place
    return places


def _as_held(label: object, style: str) -> object:
    """The label as a column of this style would hold it."""
    if style in storage.SHORT_FLOATS and isinstance(label, float):
        return storage.as_stored(np.array([label]), style).item()
    if style.startswith(storage.PERIOD) and isinstance(label, date):
        return pd.Period(storage.wall_clock(label), style.removeprefix(storage.PERIOD))
    return label


def is_date(label: object) -> bool:
    """Whether the label is a date, or text that looks like one."""
    return isinstance(label, date | str) and bool(LIKE_DATE.fullmatch(str(label)))


def as_moments(name: str, labels: Iterable[object], style: str) -> tuple[pd.DatetimeIndex, str]:
    """Labels that are dates, on their column's clock, and their order of day and month."""
    moments, order = parse_dates(name, [str(label) for label in labels])
    zoned = moments.tz is not None and style.startswith(storage.ZONE)
    return moments.tz_convert(style.removeprefix(storage.ZONE)) if zoned else moments, order


def _find_dates(dates: list[object], levels: Sequence[Any], style: str) -> list[int | None]:
    """For each date, the position of the one level that is the same moment."""
    dated = [at for at, level in enumerate(levels) if is_date(level)]
    try:
        moments, order = as_moments("", (levels[at] for at in dated), style)
    except DataError:
        dated = []

    def find(some: list[object]) -> list[int | None]:
        try:
            wanted = parse_dates("", [str(label) for label in some], order)[0]
        except DataError:  # One that is not clear must not keep the others from being found.
            half = len(some) // 2
            return find(some[:half]) + find(some[half:]) if half else [None]
        known = pd.Series(dated, moments if wanted.tz else storage.wall_clock(moments))
        places = known[~known.index.duplicated(keep=False)].to_dict()
        return [places.get(moment) for moment in wanted]

    return find(dates) if dated else [None] * len(dates)


def time_of_day(label: object) -> str | None:
    """A time such as "9:30" as "09:30:00", which sorts as it should."""
    parts = _TIME_OF_DAY.fullmatch(str(label))
    return f"{parts[1]:0>2}:{parts[2]}{parts[3] or ':00'}" if parts else None


def _spelling(label: object) -> str:
    if isinstance(label, float) and not label.is_integer() and abs(label) < storage.LONG:
        # Single precision's 0.1 comes out of tolist() as 0.10000000149.
        label = single if float(single := np.float32(label)) == label else label
    text = re.sub(r"(?<=\d)(\.0+| 00:00:00)$", "", as_seen(str(label)))
    return time_of_day(text) or str(_TRUTHS.get(text.lower(), text))


def meaning(label: object) -> Decimal | str:
    """The number that a label stands for, or else its spelling."""
    text = _spelling(label)
    # A hash such as "12e45678901" is a label, and beyond Decimal's range.
    plain = PLAIN_NUMBER.fullmatch(text) and not re.search(r"[eE][+-]?\d{4}", text)
    if plain and len(text) < _LONGEST_NUMBER:
        return Decimal(text)
    if len(text) < _LONGEST_AMOUNT and "e" not in text.lower() and LIKE_NUMBER.fullmatch(text):
        with contextlib.suppress(DataError):
            return Decimal(str(parse_numbers("", [text])[0][0]))
    return text


def native(label: object) -> Any:
    """A NumPy scalar as Python's own, and any other label as it is."""
    if isinstance(label, np.floating):
        return storage.widen(np.array([label])).item()
    if isinstance(label, np.datetime64):
        return pd.Timestamp(label)
    if isinstance(label, np.timedelta64):
        return pd.Timedelta(label)
    return label.item() if isinstance(label, np.generic) else label


def plain_label(label: object) -> object:
    """The label as JSON can hold it. `find_label` matches it with the original."""
    label = native(label)
    return label if isinstance(label, str | int | float) else str(label)


def as_index(labels: Sequence[object]) -> pd.Index:
    """The labels as an index, in which a fraction does not turn long integers into floats."""
    index = pd.Index(labels, tupleize_cols=False)
    if index.dtype.kind == "f" and storage.any_long(index.to_numpy()):
        return pd.Index(labels, dtype=object)
    return index


def is_text(values: pd.Index | pd.Series) -> bool:
    """Whether these are strings, which pandas 2 holds as objects."""
    return bool(pd.api.types.infer_dtype(values) == "string")


def refuse_rounded(what: str, labels: Array | pd.Series) -> None:
    """Refuse long identifiers that have been through a float, and so may have merged."""
    if labels.dtype.kind != "f":
        return
    labels = np.asarray(labels)
    if labels.dtype == np.float64 and storage.any_long(finite := labels[np.isfinite(labels)]):
        raise DataError(
            f"{what} holds {finite[np.abs(finite).argmax()]:.17g} as a float, which cannot tell "
            "such long labels from their neighbours, so some may have merged. One empty cell does "
            "that to a column: pass dtype='Int64' or dtype=str for it to read_csv."
        )


def encode(column: pd.Series) -> tuple[IntArray, pd.Index]:
    """A column's distinct values, tidied and in order, and each row's code: -1 if missing."""
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    try:
        codes, found = (
            (column.array.codes, column.dtype.categories) if declared else column.factorize()
        )
        tidy = _tidy(found)
    except UnicodeEncodeError as error:
        raise DataError(
            f"column {column.name!r} holds {error.object[error.start]!r} in its text, which is not "
            "a character but the mark of a file read in the wrong encoding. Pass the right "
            "encoding= to read_csv."
        ) from error
    except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
        raise DataError(
            f"column {column.name!r}, starting with {column.dropna().iloc[0]!r}, cannot be read "
            f"({error}). Give each row one number, date or label; spread collections over columns."
        ) from error
    if declared and tidy is found:
        return codes.copy(), found
    merged, labels = tidy.factorize(sort=not declared)
    return recode(codes, merged), labels


def recode(codes: IntArray, new: Any) -> IntArray:
    """``new[codes]``, with -1 left as it is."""
    return np.append(new, -1).astype(np.int32)[codes]


def _tidy(found: pd.Index) -> pd.Index:
    """Labels of one wide NumPy type or as text, with no padding, and NaN for a blank."""
    if not isinstance(found.dtype, np.dtype | pd.IntervalDtype) and found.dtype != _TEXT:
        found = pd.Index(np.asarray(found)) if found.dtype.kind in "iuf" else found.astype(object)
    if found.dtype == object or found.dtype.kind == "S":
        found = _of_one_type(found.tolist())
    if is_text(found):
        return _tidy_text(found)
    if found.dtype.kind == "f":
        values = storage.widen(found.to_numpy())
        whole = ((values == np.round(values)) & (np.abs(values) < 2**63)).all()
        return pd.Index(values.astype(np.int64) if whole else values)
    # Arithmetic on a narrow type would overflow.
    narrow = found.dtype.kind in "iu" and found.dtype != np.int64
    if narrow and found.to_numpy().max(initial=0) < 2**63:
        return pd.Index(found.to_numpy().astype(np.int64))
    return found


def _tidy_text(found: pd.Index) -> pd.Index:
    tidy = found.str.strip()
    if len(unusual := np.flatnonzero(tidy.str.contains(r"[^\x00-\x7f]"))):
        texts = tidy.to_numpy(dtype=object, copy=True)
        "".join(texts[unusual]).encode()  # Raises for half of a surrogate pair.
        seen = texts.copy()
        seen[unusual] = [as_seen(text) for text in texts[unusual]]
        # A label with only one spelling keeps it, since the user's own code may look for that.
        twins = pd.Index(seen).duplicated(keep=False) | (seen == "")
        tidy = pd.Index(np.where(twins, seen, texts))
    if "" in tidy.array:
        return tidy.where(tidy != "")
    return found if tidy.equals(found) else tidy


def _of_one_type(values: list[Any]) -> pd.Index:
    if values and all(isinstance(value, bool | np.bool_) for value in values):
        return pd.Index(np.array(values, dtype=bool))
    if all(isinstance(value, Real | Decimal | np.bool_) for value in values):
        return as_index([int(v) if float(v).is_integer() else float(native(v)) for v in values])
    same = pd.Index(values, tupleize_cols=False)
    if same.dtype != object or is_text(same):
        return same
    # Spreadsheets and long files mix 1 with "1". Python's own dates are read again from text.
    return pd.Index([_as_text(value) for value in values])


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def drop_unused(labels: pd.Categorical) -> pd.Categorical:
    """The same labels, without the categories that no row has."""
    used = np.zeros(len(labels.categories) + 1, dtype=bool)
    used[labels.codes] = True
    used = used[:-1]
    if used.all():
        return labels
    dtype = pd.CategoricalDtype(labels.categories[used], labels.ordered)
    codes = recode(labels.codes, used.cumsum() - 1)
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def match_labels(column: pd.Series, known: pd.CategoricalDtype, style: str) -> pd.Categorical:
    """New data as the known labels, followed by any that are new."""
    if column.dtype is known:
        return column.array.copy()
    refuse_rounded(f"column {column.name!r}", column)
    codes, found = encode(column)
    labels, levels = found.tolist(), known.categories.tolist()
    places = find_labels(labels, Levels(levels, style))
    for at, place in enumerate(places):
        if place is None:
            places[at] = len(levels)
            levels.append(labels[at])
    if len(levels) > len(known.categories):
        known = pd.CategoricalDtype(as_index(levels), known.ordered)
    return pd.Categorical.from_codes(recode(codes, places), dtype=known, validate=False)
