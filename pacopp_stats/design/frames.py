"""Tables of any make as pandas frames, and the marks that a misread file leaves on them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.arrays import BoolArray
from pacopp_stats.errors import DataError, listing, suggestion


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame with text for column names, which later edits to `data` do not reach.

    Parameters
    ----------
    data : DataFrame, dict of columns, list of dicts, or polars or Arrow table

    Examples
    --------
    >>> list(as_frame({" age ": [31, 47], 1995: [0, 1]}))
    ['age', '1995']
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
        if isinstance(data, Mapping):
            one_row = data and all(map(pd.api.types.is_scalar, data.values()))
            return pd.DataFrame([dict(data)] if one_row else dict(data))
        if isinstance(data, list) and data and all(isinstance(row, dict) for row in data):
            return pd.DataFrame(data)
        return data.to_pandas() if hasattr(data, "to_pandas") else None
    except (ValueError, TypeError, ImportError) as error:
        raise DataError(
            f"data could not be made into a table ({error}). Pass a pandas DataFrame, or columns "
            "that are one-dimensional and equally long."
        ) from error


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
        for header in frame.columns[: 1 if separator == " " and frame.shape[1] == 1 else None]:
            parts = [part.strip(' "') for part in header.split(separator)]
            if name in parts and (frame.shape[1] == 1 or separator in ";\t"):
                return (
                    " The file seems to have been read as one column: pass "
                    f"sep={separator!r} to read_csv."
                )
    if name in frame.index.names:
        return " It is in the index: call reset_index() first."
    for row, cells in enumerate(frame.head(20).itertuples(name=None)):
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
        empty = empty | (column.astype("str").str.strip() == "").to_numpy()
    return np.asarray(empty)


def is_filler(column: pd.Series) -> bool:
    """Whether a column is only a saved index, or what a trailing comma leaves."""
    if re.fullmatch(r"(Unnamed: \d+(\.\d+)?)?", column.name):
        return True
    return bool(len(column) and is_empty(column.iloc[:1])[0] and is_empty(column).all())


def refuse_repeated_header(frame: pd.DataFrame, row: int) -> None:
    """Refuse a row that spells out the names of the columns."""
    echoed = [name for name, cell in frame.iloc[row].items() if str(cell).strip() == name]
    if len(echoed) > max(1, frame.shape[1] / 2):
        raise DataError(
            f"row {row:,} repeats the header ({listing(echoed, most=4)} hold their own names), as "
            "when files are joined end to end. That turns numbers into text. Remove the line "
            "from the file, or read each file alone and join them with pandas.concat."
        )
