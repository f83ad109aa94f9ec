"""A Dask frame as numbered runs of rows, and the sample that stands in for it until calibration."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import IntArray
from pacopp_stats.data.frames import as_frame
from pacopp_stats.data.labels import is_text
from pacopp_stats.data.limits import MAX_LEVELS
from pacopp_stats.errors import DataError
from pacopp_stats.study.log import Request

_FAN_IN = 4
# This many rows train, and as many again of the calibration rows join them for the checks.
TRAINING_ROWS = 200_000
_DECIMAL = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:E[+-][0-9]+)?"


@dataclass(frozen=True, eq=False)
class Parts:
    """Delayed pandas frames, and the position in the log at which each starts."""

    frames: list[Any]
    starts: IntArray
    size: int

    @classmethod
    def count(cls, data: Any) -> Parts:
        frames = data.to_delayed()
        edges = np.cumsum([0, *dask.compute(*map(dask.delayed(len), frames))])
        return cls(frames, edges[:-1], int(edges[-1]))

    def fold[T](
        self, function: Callable[..., T], shared: object, combine: Callable[[T, T], T]
    ) -> T:
        """``function(shared, frame, start)`` on each part, combined in a fixed order."""
        shared = opaque(shared)
        pairs = zip(self.frames, self.starts.tolist(), strict=True)
        results = [dask.delayed(function)(shared, frame, start) for frame, start in pairs]
        while len(results) > 1:
            batches = [results[at : at + _FAN_IN] for at in range(0, len(results), _FAN_IN)]
            results = [dask.delayed(functools.reduce)(combine, some) for some in batches]
        return results[0].compute()


def opaque(value: object) -> Any:
    """A value that Dask sends to each worker once, without looking inside it."""
    return dask.delayed(value, traverse=False, pure=False)


def within(positions: IntArray, start: int, size: int) -> IntArray:
    """Those of some sorted positions in the log that fall in one part, counted from its start."""
    first, last = positions.searchsorted([start, start + size])
    return positions[first:last] - start


@dataclass(frozen=True, eq=False)
class Draw:
    """Sorted positions in the log, and the columns whose every level must be in the sample."""

    training: IntArray
    sampled: IntArray
    required: list[str]
    labelled: list[str]
    outcomes: list[str]
    contexts: list[str]  # those of the labelled columns that may not be labels

    @classmethod
    def plan(cls, request: Request, example: pd.DataFrame, size: int) -> Draw:
        options = request.options
        # Actions and groups cannot be counted before there is a sample.
        plan = request.share_plan(actions=None if request.targets[0].continuous else 2, groups=1)
        training = min(size - max(plan.calibrating(size), 0), TRAINING_ROWS)
        # Drawn by position, the split is the same on a retry and however the log is partitioned.
        chosen = options.rng("split").choice(size, min(size, training + TRAINING_ROWS), False)
        roles = request.roles.items()
        contexts = [
            name
            for name, role in roles
            if role in ("context", "value") and example[name].dtype.kind in "OU"
        ]
        labelled = [name for name, role in roles if role in ("label", "action")] + contexts
        required = [name for name in request.roles if name not in request.optional]
        sampled = np.sort(chosen[:training]), np.sort(chosen)
        return cls(*sampled, required, labelled, [*request.optional], contexts)

    def firsts(self, frame: pd.DataFrame) -> IntArray:
        """The first row with each level, and the first that lacks a reward."""
        kinds = [frame[name] for name in self.labelled] + [
            frame[name].isna() for name in self.outcomes
        ]
        # Levels past the limit are not worth carrying: the fit will refuse them or do without.
        rows = [np.flatnonzero(~kind.duplicated())[: MAX_LEVELS + 1] for kind in kinds]
        return np.unique(np.concatenate([np.zeros(0, int), *rows]))

    def keep(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The drawn rows, and the firsts, of a frame whose index is the position in the log."""
        wanted = frame.index.isin(self.sampled)
        wanted[self.firsts(frame)] = True
        return frame[wanted]


def fingerprint(training: pd.DataFrame) -> int:
    """A number that adds up over parts, and changes if these are other rows."""
    return int(pd.util.hash_pandas_object(training, index=False).to_numpy().astype(np.uint32).sum())


def draw_sample(parts: Parts, draw: Draw) -> tuple[pd.DataFrame, int]:
    """The sample's complete rows, indexed by position, and the training rows' fingerprint."""
    frames, mark = parts.fold(_draw_part, draw, _joined)
    if not frames:
        raise DataError(
            f"none of the log's {parts.size:,} rows has all of {', '.join(draw.required)}, so "
            "there is nothing to fit. Check how it was read or filtered."
        )
    sample = draw.keep(pd.concat(frames))
    return sample.assign(**{name: _as_before_dask(sample[name]) for name in draw.contexts}), mark


def _as_before_dask(column: pd.Series) -> pd.Series:
    """Dask turns Python objects into text, and so Booleans with gaps and `Decimal`s.

    Once the sample has them back, the rest of the log is read as the sample was.
    """
    if not is_text(column) or not len(texts := pd.Index(column.dropna().unique())):
        return column
    if texts.isin(["True", "False"]).all():
        return column.map({"True": True, "False": False})
    # Whole numbers, leading zeros and both "1.1" and "1.10" could be codes, so they stay text.
    if texts.str.fullmatch(_DECIMAL).all() and texts.str.contains(".", regex=False).any():
        numbers = column.astype("Float64")
        return numbers if numbers.abs().nunique() == texts.str.lstrip("-").nunique() else column
    return column


def _draw_part(draw: Draw, frame: pd.DataFrame, start: int) -> tuple[list[pd.DataFrame], int]:
    frame = as_frame(frame).set_axis(pd.RangeIndex(start, start + len(frame)))
    mark = fingerprint(frame[draw.required].take(within(draw.training, start, len(frame))))
    kept = draw.keep(frame.dropna(subset=draw.required))
    return [kept] * bool(len(kept)), mark


def _joined(
    one: tuple[list[pd.DataFrame], int], other: tuple[list[pd.DataFrame], int]
) -> tuple[list[pd.DataFrame], int]:
    return one[0] + other[0], one[1] + other[1]
