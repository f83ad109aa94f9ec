"""From contexts to limits. A predictor holds no policy and no rows of the log."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
lazy from dask.dataframe.utils import make_meta

from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Matrix, Selection, take_rows
from pacopp_stats.common.findings import Caution, announce
from pacopp_stats.common.foreign import one_at_a_time
from pacopp_stats.data.columns import Columns, Schema, as_covariate
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.frames import as_frame, is_partitioned
from pacopp_stats.errors import counted, listing
from pacopp_stats.formula.matrices import Design
from pacopp_stats.learners.band import Band, Pieces
from pacopp_stats.prediction.domain import Domain
from pacopp_stats.prediction.finish import Finish
from pacopp_stats.sampling.groups import Grouping

# Distances beyond the log's range, in widths of that range. Fresh cases often fall just outside,
# so only past the first are limits that cross reopened, and only the second earns a warning.
_OUTSIDE, _FAR = 0.1, 1.0


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that prediction needs: how to read the contexts, the band, and each group's threshold."""

    schema: Schema
    design: Design
    band: Band
    finish: Finish
    grouping: Grouping
    thresholds: FloatArray
    domain: Domain = field(default_factory=Domain)

    def sets(self, x: Matrix, threshold: FloatArray, outside: BoolArray | None = None) -> Pieces:
        """The finished set of each row. An infinite threshold gives the whole range.

        `outside` marks the rows that lie beyond the log's contexts.
        """
        outside = np.zeros(len(x), dtype=bool) if outside is None else outside
        if not (finite := np.isfinite(threshold)).all():
            rows, others = np.flatnonzero(finite), np.flatnonzero(~finite)
            pieces = self.sets(take_rows(x, rows), threshold[rows], outside[rows])
            return _merged(pieces, rows, others, self.finish.low, self.finish.high)
        with np.errstate(over="ignore", invalid="ignore"):
            pieces = self.band.sets(x, threshold)
            if not (sound := (pieces.lower < np.inf) & (pieces.upper > -np.inf)).all():
                overflowed = np.isin(np.arange(len(x)), pieces.row[~sound])
                return self.sets(x, np.where(overflowed, np.inf, threshold), outside)
            return self.finish(self._reopened(pieces, outside) if outside.any() else pieces)

    def pieces(self, frame: pd.DataFrame) -> tuple[Pieces, list[Caution]]:
        """The same for a frame, and word of any new levels. A row that lacks a context gets NaN."""
        return self._pieces(frame)[:2]

    def predict(self, data: Any) -> pd.DataFrame:
        if is_partitioned(data):
            return _by_partition(self.predict, data)
        pieces, index = self._predicted(data)
        return _limits(*hull(pieces, len(index)), index, slice(None))

    def predict_sets(self, data: Any) -> pd.DataFrame:
        if is_partitioned(data):
            return _by_partition(self.predict_sets, data)
        pieces, index = self._predicted(data)
        return _limits(pieces.lower, pieces.upper, index, pieces.row)

    def supports(self, data: Any) -> pd.Series:
        if is_partitioned(data):
            return _by_partition(self.supports, data)
        with one_at_a_time():
            frame = as_frame(data)
            columns, _, _, unseen, _ = self._read(frame)
            spoken = np.zeros(len(frame), dtype=bool)
            spoken[columns.position] = ~np.any(list(unseen.values()), axis=0)
            return pd.Series(spoken, frame.index, name="supports")

    def _read(
        self, frame: pd.DataFrame
    ) -> tuple[Columns, Matrix, IntArray, dict[str, BoolArray], IntArray]:
        """The usable rows, their design, groups and new levels, and the excluded rows' places."""
        columns, excluded = self.schema.read(frame), np.zeros(0, dtype=int)
        if (outside := self.domain.excludes(frame, if_blank=True)) is not None:
            excluded = columns.position[outside := outside[columns.position]]
            columns = columns.take(np.flatnonzero(~outside))
        x, unseen = self.design.matrix(columns.frame)
        group = self.grouping.codes(columns.frame)
        unseen |= dict.fromkeys(self.grouping.columns, group < 0)
        return (
            columns,
            x,
            group,
            {name: rows for name, rows in unseen.items() if rows.any()},
            excluded,
        )

    def _predicted(self, data: Any) -> tuple[Pieces, pd.Index]:
        with one_at_a_time():
            frame = as_frame(data)
        pieces, new, far = self._pieces(frame)
        announce([*new, *far])
        return pieces, frame.index

    def _pieces(self, frame: pd.DataFrame) -> tuple[Pieces, list[Caution], list[Caution]]:
        """The pieces, and word of new levels and of rows that are far from the log or left out."""
        with one_at_a_time():
            columns, x, group, unseen, excluded = self._read(frame)
            new = [_new_levels(columns.frame, *each) for each in unseen.items()]
            beyond = list(beyond_the_log(columns, self.design.columns))
        threshold = np.full(len(x), self.thresholds[0])
        if len(self.thresholds) > 1:
            threshold = self.thresholds[group]
        for rows in unseen.values():
            threshold[rows] = np.inf
        outside = np.zeros(len(x), dtype=bool)
        for context in beyond:
            outside |= context.outside
        pieces = self.sets(x, threshold, outside)
        cautions = [Caution(each.message()) for each in beyond if each.far.any()]
        if len(x) < len(frame):
            others = np.delete(np.arange(len(frame)), columns.position)
            known = np.where(np.isin(others, excluded), 1, np.nan)
            ends = known * self.finish.low, known * self.finish.high
            pieces = _merged(pieces, columns.position, others, *ends)
        if len(excluded):
            cautions.append(self.domain.caution(len(excluded)))
        return pieces, new, cautions

    def _reopened(self, pieces: Pieces, outside: BoolArray) -> Pieces:
        """Beyond the log, an empty set is widened to span its two limits and the usual rewards.

        There it only shows that two fitted curves have met, and a point would pass for certainty.
        """
        lower, upper, (least, most) = pieces.lower, pieces.upper, self.finish.usual
        empty = outside[pieces.row] & self.band.crossed(pieces, self.finish.tolerance)
        return Pieces(
            pieces.row,
            np.where(empty, np.minimum(upper, least), lower),
            np.where(empty, np.maximum(lower, most), upper),
        )


def _new_levels(frame: pd.DataFrame, name: str, rows: BoolArray) -> Caution:
    new = frame[name][rows].unique().tolist() if name in frame else []
    return Caution(
        f"{name} has a level that the log never had{f' ({listing(new)})' if new else ''}, so the "
        f"limits are the whole reward range in {counted(int(rows.sum()), 'row')}. Check its "
        "spelling, or refit on a log that has it."
    )


def _by_partition(predict: Callable[[Any], object], data: Any) -> Any:
    return data.map_partitions(predict, meta=predict(make_meta(data)))


def _limits(lower: FloatArray, upper: FloatArray, index: pd.Index, rows: Selection) -> pd.DataFrame:
    with one_at_a_time():
        return pd.DataFrame({"lower": lower, "upper": upper}, index[rows], copy=False)


def _merged(
    pieces: Pieces,
    rows: IntArray,
    others: IntArray,
    lower: FloatArray | float,
    upper: FloatArray | float,
) -> Pieces:
    """The pieces of some rows, with one fixed piece for each of the others."""
    row = np.concatenate([rows[pieces.row], others])
    order = row.argsort(kind="stable")
    filler = np.ones(len(others))
    return Pieces(
        row[order],
        np.concatenate([pieces.lower, filler * lower])[order],
        np.concatenate([pieces.upper, filler * upper])[order],
    )


def hull(pieces: Pieces, size: int) -> tuple[FloatArray, FloatArray]:
    """Each row's lowest and highest limit."""
    if len(pieces.row) == size:
        return pieces.lower, pieces.upper
    edges = pieces.row.searchsorted(np.arange(size + 1))
    return pieces.lower[edges[:-1]], pieces.upper[edges[1:] - 1]


def widths(pieces: Pieces, size: int) -> FloatArray:
    """The total length of each row's set."""
    return np.bincount(pieces.row, pieces.upper - pieces.lower, size).astype(float)


def covers(pieces: Pieces, reward: FloatArray) -> BoolArray:
    inside = (pieces.lower <= reward[pieces.row]) & (reward[pieces.row] <= pieces.upper)
    return np.bincount(pieces.row, inside, len(reward)) > 0


@dataclass(frozen=True, eq=False)
class Beyond:
    """The rows in which one context lies clearly outside the log's range."""

    context: Covariate
    span: tuple[float, float]
    outside: BoolArray
    far: BoolArray

    def message(self) -> str:
        """What to tell the user of the rows that are far."""
        logged = Covariate(self.context.name, np.array(self.span), dated=self.context.dated)
        low, high, value = map(logged.show, (*self.span, self.context.values[self.far.argmax()]))
        return (
            f"{logged.name} is far outside the log's range of {low} to {high} in "
            f"{counted(int(self.far.sum()), 'row')}, as at {value}, so the limits there are a "
            "guess. Check its units, or refit on a log that has such cases."
        )


def beyond_the_log(columns: Columns, names: Iterable[str]) -> Iterator[Beyond]:
    """Each of these contexts that some row has clearly outside the log's range."""
    for name in names:
        if (span := columns.schema.kinds[name].span) is None:
            continue
        context, (low, high) = as_covariate(name, columns.frame[name]), span
        outside, far = (
            (context.values < low - margin) | (context.values > high + margin)
            for margin in (_OUTSIDE * (high - low), _FAR * (high - low))
        )
        if outside.any():
            yield Beyond(context, span, outside, far)
