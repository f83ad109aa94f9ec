"""Labels: how a column becomes a list of them, and when two are the same."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.arrays import IntArray
from pacopp_stats.design.text import PLAIN_NUMBER
from pacopp_stats.errors import DataError

_TRUTHS = {"true": 1, "false": 0}


def find_label(label: object, levels: Sequence[Any]) -> int | None:
    """The position of a label among the levels, or None if it matches none or several.

    An equal level wins. Failing that, padding is ignored, and 1, 1.0, True and "1" match.

    Examples
    --------
    >>> find_label(1.0, ["0", "1"]), find_label(" b", ["a", "b"]), find_label(1, ["1", "01"])
    (1, 1, None)
    """
    return find_labels([label], levels)[0]


def find_labels(labels: Iterable[object], levels: Sequence[Any]) -> list[int | None]:
    """`find_label` for many labels, in time linear in their number."""
    exact = {level: position for position, level in enumerate(levels)}
    alike: dict[object, list[int]] = {}

    def find(label: object) -> int | None:
        if pd.api.types.is_hashable(label) and label in exact:
            return exact[label]
        if not alike:
            for position, level in enumerate(levels):
                alike.setdefault(_meaning(level), []).append(position)
        matches = alike.get(_meaning(label), [])
        if isinstance(label, str):
            # Between two texts the spelling counts: "007" is not "7", nor "1.10" "1.1".
            spelt = [at for at in matches if _spelling(levels[at]) == _spelling(label)]
            matches = spelt or [at for at in matches if not isinstance(levels[at], str)]
        return matches[0] if len(matches) == 1 else None

    return [find(label) for label in labels]


def _spelling(label: object) -> str:
    text = re.sub(r"(?<=\d)(\.0+| 00:00:00)$", "", str(label).strip())
    return str(_TRUTHS.get(text.lower(), text))


def _meaning(label: object) -> object:
    """The number that a label stands for, or else its spelling."""
    text = _spelling(label)
    return Decimal(text) if len(text) < 40 and _is_modest_number(text) else text


def _is_modest_number(text: str) -> bool:
    # A hash such as "12e45678901" is a label, and beyond Decimal's range.
    return bool(PLAIN_NUMBER.fullmatch(text)) and not re.search(r"[eE][+-]?\d{4}", text)


def plain_label(label: object) -> object:
    """The label as JSON can hold it. `find_label` matches it with the original."""
    label = label.item() if isinstance(label, np.number | np.bool_) else label
    return label if isinstance(label, str | int | float) else str(label)


def encode(column: pd.Series) -> tuple[IntArray, pd.Index]:
    """A column's distinct values, tidied and in order, and each row's code: -1 if missing."""
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    try:
        codes, found = (
            (column.array.codes, column.dtype.categories) if declared else column.factorize()
        )
        tidy = _tidy(found)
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
    """Labels of one NumPy or text type, with no padding, and NaN for a blank."""
    if found.dtype != "str" and not isinstance(found.dtype, np.dtype | pd.IntervalDtype):
        found = found.astype(object)
    if found.dtype == object:
        found = _of_one_type(found.tolist())
    if found.dtype == "str":
        stripped = found.str.strip()
        if "" in stripped.array:
            return stripped.where(stripped != "")
        return found if stripped.equals(found) else stripped
    if found.dtype.kind == "f":
        values = found.to_numpy()
        if ((values == np.round(values)) & (np.abs(values) < 2**63)).all():
            return found.astype(np.int64)
    return found


def _of_one_type(values: list[Any]) -> pd.Index:
    if values and all(isinstance(value, bool | np.bool_) for value in values):
        return pd.Index(values, dtype=bool)
    if all(isinstance(value, Real | Decimal | np.bool_) for value in values):
        return pd.Index([int(v) if float(v).is_integer() else float(v) for v in values])
    same = pd.Index(values, tupleize_cols=False)
    if same.dtype != object:
        return same
    # Spreadsheets and long files mix 1 with "1". Python's own dates are read again from text.
    return pd.Index([_as_text(value) for value in values], dtype="str")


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
