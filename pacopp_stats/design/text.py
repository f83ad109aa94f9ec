"""Numbers and dates that a file left as text.

A column is read in one style: a decimal mark, or a date format. Where two styles fit and disagree,
the style of the log decides, and without one the column is refused.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.arrays import FloatArray
from pacopp_stats.errors import DataError

PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
WHOLE_NUMBER = re.compile(r"[+-]?\d+(\.0*)?")
LIKE_NUMBER = re.compile(r"[-+−(]?[$€£¥₹]?\s?-?[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?[$€£¥₹%]?\)?")
MISSING_MARK = re.compile(
    r"[-–—.?*_]+|#.*[!?]|#?n[./]?[ad]\.?|<na>|\\n|nan|nat|null|missing|-?inf", re.I
)
LIKE_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.])\d\d?\2\d\d(\d\d)?"
    r"|\d\d?[- ]?MONTH[- ]?\d\d(\d\d)?|MONTH \d\d?,? \d{4})([ T]\d\d?:\d\d.*)?".replace(
        "MONTH", "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
    ),
    re.I,
)

_CURRENCY = re.compile(r"\s?([$€£¥₹])\s?")
_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{group}'’\s]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
# No format has a two-digit year, whose century would be a guess.
_DATE_FORMATS = [
    *(form.replace("/", mark) for form in ("%d/%m/%Y", "%m/%d/%Y") for mark in "/.-"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
]


def parse_numbers(name: str, texts: list[str], style: str = "") -> tuple[FloatArray, str]:
    """The numbers that the texts spell, and their decimal mark."""
    if style != "," and all(map(PLAIN_NUMBER.fullmatch, texts)):
        return np.array(texts, dtype=np.float64), style
    signs = {sign: text for text in texts for sign in _CURRENCY.findall(text)}
    if len(signs) > 1:
        first, second, *_ = signs.values()
        raise DataError(
            f"column {name!r} mixes currencies, as in {first!r} and {second!r}, so its amounts "
            "cannot be compared. Convert them to numbers in one currency."
        )
    bare = [_CURRENCY.sub("", text).replace("−", "-") for text in texts]
    readings = {
        mark: np.array([re.sub(rf"[^\deE+\-{mark}]", "", b).replace(",", ".") for b in bare], float)
        for mark, pattern in _BY_DECIMAL_MARK.items()
        if all(map(pattern.fullmatch, bare))
    }
    if not readings:
        raise _not_numbers(name, texts, bare)
    remedy = "Pass decimal=',' or thousands=',' to read_csv to say which."
    return _settle(name, texts, readings, style, remedy)


def _not_numbers(name: str, texts: list[str], bare: list[str]) -> DataError:
    misfits = [
        [text for text, digits in zip(texts, bare, strict=True) if not pattern.fullmatch(digits)]
        for pattern in _BY_DECIMAL_MARK.values()
    ]
    value = min(misfits, key=len)[0]
    if value.endswith("%"):
        remedy = "A percentage can be read on two scales: remove the sign, and divide if need be."
    elif LIKE_NUMBER.fullmatch(value):
        remedy = "Write all its numbers in one style, with one decimal mark."
    else:
        remedy = f"If that marks a missing value, pass na_values=[{value!r}] to read_csv."
    return DataError(
        f"column {name!r} holds the text {value!r}, so it cannot be read as numbers. {remedy}"
    )


def parse_dates(name: str, texts: list[str], style: str = "") -> tuple[pd.DatetimeIndex, str]:
    """The moments that the texts spell, and their format."""
    dates = [text for text in texts if LIKE_DATE.fullmatch(text)]
    sample = dates[0] if dates else ""
    formats = ["ISO8601"]
    if sample and not re.match(r"\d{4}", sample):
        clock = ["", " %H:%M", " %H:%M:%S"][min(sample.count(":"), 2)]
        if sample.upper().endswith(("AM", "PM")):
            clock = clock.replace("%H", "%I") + " %p"
        formats = [day + clock for day in _DATE_FORMATS]
    tried = {
        form: pd.to_datetime(texts, format=form, errors="coerce", utc=True).tz_localize(None)
        for form in formats
        if form == "ISO8601" or pd.notna(pd.to_datetime(sample, format=form, errors="coerce"))
    }
    readings = {form: found.to_numpy() for form, found in tried.items() if not found.hasnans}
    remedy = "Convert it with pandas.to_datetime, giving format=."
    if len(dates) < len(texts) or not readings:
        strays = [text for text in texts if not LIKE_DATE.fullmatch(text)]
        failed = min((found.isna() for found in tried.values()), key=np.sum, default=[True])
        value = strays[0] if strays else texts[np.argmax(failed)]
        raise DataError(
            f"column {name!r} holds {value!r}, so it cannot be read as dates in one format. "
            f"{remedy}"
        )
    moments, style = _settle(name, texts, readings, style, remedy)
    zoned = re.search(r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$", sample)
    return pd.DatetimeIndex(moments, tz="UTC" if zoned else None), style


def _settle(
    name: str, texts: list[str], readings: dict[str, Any], style: str, remedy: str
) -> tuple[Any, str]:
    """The one reading that fits, and its style."""
    if style in readings:
        return readings[style], style
    (style, values), *others = readings.items()
    for _, other in others:
        if (differs := values != other).any():
            at = differs.argmax()
            one, two = (str(reading[at]).partition("T")[0] for reading in (values, other))
            raise DataError(
                f"column {name!r} holds {texts[at]!r}, which could mean {one} or {two}. {remedy}"
            )
    return values, "" if others else style
