"""Tables of any make as pandas frames, and the marks that a misread file leaves on them."""

import re
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import Array, BoolArray
from pacopp_stats.data.storage import any_long
from pacopp_stats.errors import DataError, listing, suggestion

# The rows to try as a stray header. A title above one is short, and one repeat of it is enough.
_HEADER_ROWS = 20


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame with text for column names, which later edits to `data` do not reach.

    It may be a DataFrame, a dict of columns, a list of dicts, a record array, or a polars or
    Arrow table.
    """
    if is_partitioned(data):
        raise DataError(
            "data is a Dask frame, which only pacopp() and predict() take: here the whole of it "
            "would have to be in memory. If it fits, pass data.compute(), or else a sample."
        )
    if isinstance(data, pd.Series):
        raise DataError(
            "data is a Series, which could be one row or one column. Keep it a DataFrame with "
            "double brackets, as in df.iloc[[0]] or df[['age']]."
        )
    frame = _to_pandas(data)
    if not isinstance(frame, pd.DataFrame):
        raise DataError(
            f"data is of type {type(data).__name__}, which has no named columns. Pass a pandas "
            "DataFrame, a dict of columns, or a polars or Arrow table."
        )
    given = frame.columns.tolist()
    if frame.columns.nlevels > 1:
        raise DataError(
            f"the columns have names in several levels, such as {listing(given[:1])}, which a "
            "formula cannot refer to. Give each column a single name."
        )
    names = [str(name).strip() for name in given]
    if names != given:
        frame.columns = names
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise DataError(
            f"more than one column is named {listing(repeated)}, so the name is ambiguous. "
            "Rename or drop the extra columns."
        )
    return frame


def is_partitioned(data: object) -> bool:
    """Whether this is a Dask frame."""
    return hasattr(type(data), "map_partitions")


def _to_pandas(data: Any) -> Any:
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)
    try:
        data = data.collect() if hasattr(data, "sink_parquet") else data  # polars' LazyFrame
        frame = _converted(data)
        if isinstance(frame, pd.DataFrame):
            _restore_long_integers(frame, data)
        return frame
    except (ValueError, TypeError, ImportError) as error:
        raise DataError(
            f"data could not be made into a table ({error}). Pass a pandas DataFrame, or columns "
            "that are one-dimensional and equally long."
        ) from error


def _converted(data: Any) -> Any:
    if isinstance(data, Mapping):
        one_row = data and all(map(pd.api.types.is_scalar, data.values()))
        return pd.DataFrame([dict(data)] if one_row else dict(data))
    if isinstance(data, list) and data and all(isinstance(row, dict) for row in data):
        return pd.DataFrame(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        native = data.astype(data.dtype.newbyteorder("="))
        return pd.DataFrame({name: native[name] for name in data.dtype.names})
    if hasattr(data, "get_columns") and find_spec("pyarrow") is None:
        # polars converts to pandas through pyarrow, which neither of them installs.
        return pd.DataFrame({column.name: _from_polars(column) for column in data.get_columns()})
    return data.to_pandas() if hasattr(data, "to_pandas") else None


def _from_polars(column: Any) -> Any:
    values = column.to_numpy()
    if type(column.dtype).__name__ in ("Enum", "Categorical"):
        ordered = type(column.dtype).__name__ == "Enum"
        return pd.Categorical(values, column.dtype.categories if ordered else None, ordered)
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone)
    return list(values) if values.ndim > 1 else values


def _restore_long_integers(frame: pd.DataFrame, data: Any) -> None:
    """Undo the cast to floats that one gap brings on a column of identifiers."""
    for at, (name, column) in enumerate(frame.items()):
        if column.dtype == np.float64 and any_long(column.to_numpy()) and column.hasnans:
            given = [row.get(name) for row in data] if isinstance(data, list) else data[name]
            if not isinstance(given, pd.Series):
                cells = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
                exact = np.array(cells, dtype=object)
                exact[column.isna()] = None
                frame.isetitem(at, exact)


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Refuse a name that is not a column."""
    for name in names:
        if name not in frame.columns:
            raise absent_column(frame, name)


def absent_column(frame: pd.DataFrame, name: str, remark: str = "") -> DataError:
    """The error for a name that is not a column, with the likeliest cause."""
    return DataError(
        f"the data have no column {name!r}. Their columns are {listing(frame.columns) or 'none'}."
        f"{_cause(frame, name)}{remark}"
    )


def _cause(frame: pd.DataFrame, name: str) -> str:
    for separator in ";\t,| ":
        for header in frame.columns:
            parts = [part.strip(' "') for part in header.split(separator)]
            if name in parts and (frame.shape[1] == 1 or separator in ";\t"):
                return (
                    " The file seems to have been read as one column: pass "
                    f"sep={separator!r} to read_csv."
                )
    if name in frame.index.names:
        return " It is in the index: call reset_index() first."
    for row, cells in enumerate(frame.head(_HEADER_ROWS).itertuples(name=None)):
        if name in (str(cell).strip() for cell in cells):
            return (
                f" The name occurs in row {row}, so the header seems to be further down the "
                "file: pass skiprows= or header= to read_csv."
            )
    return suggestion(name, frame.columns)


def is_empty(column: pd.Series) -> BoolArray:
    """Where a column is missing or holds blank text."""
    empty = column.isna().to_numpy()
    if column.dtype.kind in "OU":
        empty = empty | (_stripped(column) == "")
    return np.asarray(empty)


def _stripped(column: pd.Series) -> Array:
    """Each cell as text without its padding, and a missing one as blank."""
    return np.asarray(column.astype("string[python]").str.strip().fillna(""), dtype=object)


def is_filler(column: pd.Series) -> bool:
    """Whether a column is only a saved index, or what a trailing comma leaves."""
    if re.fullmatch(r"(Unnamed: \d+(\.\d+)?)?", column.name):
        return True
    return bool(len(column) and is_empty(column.iloc[:1])[0] and is_empty(column).all())


def refuse_repeated_header(frame: pd.DataFrame, name: str) -> None:
    """Refuse a row that spells out the names of the columns, if this column leads to one."""
    for row in np.flatnonzero(_stripped(frame[name]) == name)[:_HEADER_ROWS]:
        echoed = [own for own, cell in frame.iloc[row].items() if str(cell).strip() == own]
        if len(echoed) > max(1, frame.shape[1] / 2):
            raise DataError(
                f"row {row:,} repeats the header ({listing(echoed, most=4)} hold their own names), "
                "as when files are joined end to end. That turns numbers into text. Remove the "
                "line from the file, or read each file alone and join them with pandas.concat."
            )
