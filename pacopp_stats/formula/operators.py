"""What comparisons and arithmetic mean on clean columns, in a formula and in a policy alike.

`Rewrite` turns each operator in a syntax tree into a call to an `Operators`. The result then does
not depend on how a column was stored, and no sum can be made to run without end.
"""

import ast
import contextlib
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray
from pacopp_stats.data import storage
from pacopp_stats.data.labels import as_index, find_label
from pacopp_stats.errors import listing
from pacopp_stats.formula import literals
from pacopp_stats.formula.rewriting import equality_tests

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_UFUNCS = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.power: "pow", np.mod: "mod"}
# No float has a digit further than this from the point.
_MOST_DECIMALS = 324
_MICROSECONDS_A_DAY = 86_400e6
# A float below this fits in int64, with a few of its own steps to spare for rounding.
_FITS_INT64 = 2**63 - 2**12


@dataclass(frozen=True, eq=False)
class Operators:
    """The operators on one clean frame. Unless `typed`, they mean what they do in pandas."""

    frame: pd.DataFrame
    typed: bool = True

    def labels(self, name: str) -> pd.Series:
        """The column, with any labels still as labels, and an ordered one on its whole scale."""
        column = self.frame[name]
        if scale := self.frame.attrs.get("scales", {}).get(name):
            known = set(scale)
            others = [label for label in column.dtype.categories if label not in known]
            return column.cat.set_categories(as_index([*scale, *others]))
        return column if self.typed else storage.wall_clock(column)

    def column(self, name: str) -> pd.Series:
        """The column as ordinary values, which the user's code may do as it likes with."""
        return literals.plain(self.labels(name)).copy(deep=False)

    def off_scale(self, name: str) -> BoolArray:
        """The rows whose label has no rank, since the log's scale does not have it."""
        if scale := self.frame.attrs.get("scales", {}).get(name):
            return np.asarray(self.labels(name).array.codes >= len(scale))
        return np.zeros(len(self.frame), dtype=bool)

    def unreadable(self, name: str) -> BoolArray:
        """The rows off the scale, or whose label is no number, date or time as the log's are."""
        logged = self.frame.attrs.get("labels", {}).get(name)
        if logged is None or logged.ordered:
            return self.off_scale(name)
        sorts, labels = set(map(literals.sort_of, logged.categories)), self.frame[name].array
        return np.array([literals.sort_of(v) not in sorts for v in labels.categories])[labels.codes]

    def mistyped(self, tree: ast.expr, columns: Collection[str], *, strict: bool) -> str | None:
        """What is wrong with a test for a label that its column cannot hold, if there is one.

        An ordered column holds only its scale. Any other may have labels that the log lacks, so
        there the sign of a slip is another case, or if `strict`, any such label in ``==``.
        """
        for name, literal, listed in equality_tests(tree):
            if name is None or name not in columns or self.frame[name].dtype != "category":
                continue
            each = literals.each_label(self.labels(name))
            with contextlib.suppress(ValueError):
                if literals.is_among(each, [literal], self._style(each)).any():
                    continue
            held = each.tolist()
            match = find_label(str(literal).casefold(), [str(v).casefold() for v in held])
            if match is not None or each.dtype.ordered or (strict and not listed):
                right = "one of those" if match is None else repr(held[match])
                return (
                    f"{name!r} holds labels, {listing(held)}, so to compare it with {literal!r} "
                    f"gives the same on every row. Write {right} in its place."
                )
        return None

    def compare(self, sign: str, left: Any, right: Any) -> Any:
        """One comparison, named as in the `operator` module, or "in" or "not in"."""
        negated, member = sign in ("ne", "not in"), sign in ("in", "not in")
        if self.typed:
            left, right = self._indexed(left), right if member else self._indexed(right)
        if isinstance(right, pd.Series) and not isinstance(left, pd.Series):
            sign, left, right = _MIRRORED.get(sign, sign), right, left
        if not (self.typed and isinstance(left, pd.Series)):
            if member:
                return np.isin(left, list(right), invert=negated)
            return getattr(operator, sign)(literals.plain(left), literals.plain(right))
        style, one = self._style(left), pd.api.types.is_scalar(right)
        if member or (sign in ("eq", "ne") and (one or isinstance(right, list | tuple))):
            found = literals.is_among(left, [right] if one else list(right), style)
            return ~found if negated else found
        if not isinstance(right, pd.Series):
            return getattr(operator, sign)(*literals.aligned(left, right, style))
        sides = (
            literals.beside(values, other, self._style(values), ranked=sign in _MIRRORED)
            for values, other in [(left, right), (right, left)]
        )
        return getattr(operator, sign)(*self._paired(*sides))

    def _style(self, values: Any) -> str:
        return storage.style_of(values, self.frame)

    def _indexed(self, values: Any) -> Any:
        """What a NumPy function gave for each row, as a column."""
        whole = isinstance(values, np.ndarray) and values.shape == (len(self.frame),)
        return pd.Series(values, self.frame.index) if whole else values

    def _paired(self, left: Any, right: Any) -> tuple[Any, Any]:
        """Two operands on one clock, and equal where one is the other's short float, cast."""

        def matched(values: Any, other: Any) -> Any:
            short = self._style(other)
            floats = isinstance(values, pd.Series) and _kind(values) == _kind(other) == "f"
            if short in storage.SHORT_FLOATS and floats:
                return values.mask(values == storage.narrow(other, short), other)
            return values

        return literals.on_one_clock(left := matched(left, right), matched(right, left))

    def between(self, values: Any, left: Any, right: Any, inclusive: str = "both") -> Any:
        """`Series.between`."""
        above, below = {
            "both": ("ge", "le"),
            "left": ("ge", "lt"),
            "right": ("gt", "le"),
            "neither": ("gt", "lt"),
        }[inclusive]
        return self.compare(above, values, left) & self.compare(below, values, right)

    def calculate(self, sign: str, left: Any, right: Any) -> Any:
        """One step of arithmetic, named as in the `operator` module."""
        # Text may be joined to text. Repeating or formatting it could take any amount of memory.
        if sign not in ("add", "sub") or {_kind(left), _kind(right)} & set("iufb"):
            left, right = _numeric(left), _numeric(right)
        if sign in ("pow", "lshift") and isinstance(left, int) and isinstance(right, int):
            # Python's integers have no ceiling, but a float overflows at once.
            _ = float(left) ** right if sign == "pow" else 2.0**right
        if not self.typed:
            return _arithmetic(sign, left, right)
        if sign != "mul":  # NumPy's sum of Booleans is an "or".
            left, right = _cast(left, "b", np.int64), _cast(right, "b", np.int64)
            left, right = self._as_span(left, right), self._as_span(right, left)
        if sign in ("add", "sub"):
            left, right = self._paired(left, right)
        result = _exact(sign, left, right, _arithmetic(sign, left, right))
        if isinstance(result, pd.Series):
            result.name = self._heir(sign, left, right, result)
        return result

    def _as_span(self, values: Any, other: Any) -> Any:
        """A column of durations, which is held as days, as durations again if beside a time."""
        timed = _kind(other) in "mM" or isinstance(other, date | timedelta)
        if timed and _kind(values) == "f" and self._style(values) == storage.DURATIONS:
            return (values * _MICROSECONDS_A_DAY).round().astype("timedelta64[us]")
        return values

    def _heir(self, sign: str, left: Any, right: Any, result: pd.Series) -> Any:
        """The name of a column whose style the result still has, or None."""
        sides = left, right
        styles = [storage.WHOLE if isinstance(v, int) else self._style(v) for v in sides]
        if result.dtype.kind == "M":
            heirs = [v for v in sides if _kind(v) == "M"]
        elif storage.DURATIONS in styles:
            timed = [style == storage.DURATIONS for style in styles]
            scaled = not all(timed) and (sign == "mul" or (sign == "truediv" and timed[0]))
            heirs = [sides[timed.index(True)]] if scaled or sign in ("add", "sub", "mod") else []
        elif styles == [storage.WHOLE, storage.WHOLE]:
            heirs = [v for v in sides if sign != "truediv"]
        else:
            return None if self._style(result) == storage.WHOLE else result.name
        return next((v.name for v in heirs if isinstance(v, pd.Series)), None)

    def astype(self, values: Any, dtype: Any) -> Any:
        """`astype`, by which a column of integers, though held as floats, is spelt without .0."""
        result = values.astype(dtype)
        if self._style(values) == storage.WHOLE and pd.api.types.is_string_dtype(result):
            return result.str.removesuffix(".0")
        return result

    def condition(self, sign: str, *operands: Any) -> Any:
        """Minus or plus where a condition is wanted. On Booleans, they are "not" and "or"."""
        if all(_kind(values) == "b" for values in operands):
            return getattr(operator, sign)(*operands)
        return self.negative(*operands) if sign == "neg" else self.calculate(sign, *operands)

    def negative(self, values: Any) -> Any:
        """Minus a Boolean is a number, where pandas would take it for "not"."""
        return -(_cast(values, "b", np.int64) if self.typed else values)

    def truth(self, values: Any) -> Any:
        """Whether each is true, or a number other than 0."""
        values = literals.spelt_numbers(values)
        if _kind(values) not in "iufb":
            raise ValueError("and, or and not need values that are true or false")
        return np.not_equal(values, 0)

    def call(self, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        """Any function, with NumPy's own names for the operators meaning the same as they do."""
        if isinstance(function, np.ufunc) and not named:
            if function in _UFUNCS:
                return self.calculate(_UFUNCS[function], *map(_arrayed, args))
            if function is np.square:
                return self.calculate("pow", _arrayed(*args), 2)
        picks = any(function is f for f in (np.where, np.minimum, np.maximum))
        if picks and any(map(storage.is_zoned, args)):
            return self._in_zone(function, *args)
        if function is np.isin and len(args) == 2 and not named:
            return self.compare("in", *args)
        if function is np.round and len(args) == 2 and abs(args[1]) > _MOST_DECIMALS:
            raise ValueError(f"no number has {args[1]} decimals")
        return function(*args, **named)

    def _in_zone(self, function: Callable[..., Any], *args: Any) -> pd.Series:
        """NumPy knows no zones, so it is given the times on one clock."""
        zone = pd.Series(next(filter(storage.is_zoned, args))).dt.tz

        def on_utc(values: Any) -> Any:
            if not (_kind(values) == "M" or isinstance(values, date)):
                return values
            times = pd.Series(values, self.frame.index)
            times = times if storage.is_zoned(times) else times.dt.tz_localize(zone)
            return times.dt.tz_convert(None)

        found = pd.Series(function(*map(on_utc, args)), self.frame.index)
        return found.dt.tz_localize("UTC").dt.tz_convert(zone)


def _arithmetic(sign: str, left: Any, right: Any) -> Any:
    if sign in ("mul", "pow"):  # Integers would wrap around.
        left, right = _cast(left, "iu", np.float64), _cast(right, "iu", np.float64)
    kinds = {_kind(left), _kind(right)}
    if sign in ("add", "sub") and kinds & set("mM") and kinds & set("iuf"):
        raise ValueError(
            "a number has no unit, so it cannot be added to a date or a duration or taken from "
            "one. Use a column of durations"
        )
    return getattr(operator, sign)(left, right)


def _exact(sign: str, left: Any, right: Any, result: Any) -> Any:
    """The result again in integers, if a float has lost digits of whole numbers that fit in one."""
    parts = left, right, result
    if _kind(result) != "f" or not np.ndim(result) or any(_kind(v) not in "iufb" for v in parts):
        return result
    floats = [np.asarray(v, dtype=np.float64).ravel() for v in parts]
    if sign == "truediv" or not any(map(storage.any_long, floats)):
        return result
    fit = all(((v == np.rint(v)) & (np.abs(v) < _FITS_INT64)).all() for v in floats)
    if fit and not (sign == "pow" and (floats[1] < 0).any()):
        whole = (v.astype(np.int64) if np.ndim(v) else int(v) for v in (left, right))
        return getattr(operator, sign)(*whole)
    if sign == "mod" and storage.any_long(floats[0]):
        raise ValueError(
            f"{np.nanmax(np.abs(floats[0])):.3g} has lost its last digits, so its remainder would "
            "be wrong. Keep to whole numbers below 2**63, as by taking a remainder sooner"
        )
    return result


def _arrayed(values: Any) -> Any:
    return np.asarray(values) if isinstance(values, list | tuple | range) else values


def _kind(values: Any) -> str:
    """NumPy's letter for a column or a single value, and "-" for anything else."""
    if isinstance(values, str | int | float):
        return np.dtype(type(values)).kind
    typed = isinstance(values, pd.Series | np.ndarray | np.generic)
    return str(values.dtype.kind) if typed else "-"


def _numeric(values: Any) -> Any:
    if _kind(values) not in "OUS":
        return values
    return pd.to_numeric(values if isinstance(values, pd.Series | str) else values.tolist())


def _cast(values: Any, kinds: str, dtype: type) -> Any:
    is_column = isinstance(values, pd.Series | np.ndarray)
    return values.astype(np.dtype(dtype)) if is_column and values.dtype.kind in kinds else values
