"""What a model of the actions is fitted to, and on which rows."""

import bisect
from dataclasses import dataclass, replace

import numpy as np

from pacopp_stats.common.arrays import IntArray, Matrix, Selection, jitter, take_rows, thinned
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.sampling.units import INDEPENDENT, Sampling

type Covariates = tuple[Covariate, ...]

# Enough rows to see any shape that matters, and few enough to look at many times.
SEARCH_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Regressors:
    """The terms that every model keeps, intercept first, and the raw columns to make more from."""

    x: Matrix
    names: tuple[str, ...]
    contexts: Covariates

    def take(self, rows: Selection) -> Regressors:
        if not isinstance(rows, slice) and np.array_equal(rows, np.arange(len(self.x))):
            return self
        return Regressors(take_rows(self.x, rows), self.names, take_covariates(self.contexts, rows))


@dataclass(frozen=True, eq=False)
class ModelRows:
    """The rows that choose a model's form and its coefficients, and every row's unit.

    Without `search` rows nothing is added to the given terms. Without `fit` rows, all are used.
    """

    search: IntArray | None = None
    fit: IntArray | None = None
    sampling: Sampling = INDEPENDENT
    # Kinds of row that a search must see enough of, however rare they are.
    kind: IntArray | None = None
    # The actions that a target singles out.
    focus: tuple[int, ...] = ()

    def split_by(self, codes: IntArray, count: int) -> ModelRows:
        """The same, with each kind divided by these codes."""
        kind = codes if self.kind is None else self.kind * np.int64(count) + codes
        return replace(self, kind=kind)

    @property
    def fit_rows(self) -> Selection:
        return slice(None) if self.fit is None else self.fit

    def searched(self) -> tuple[IntArray, Sampling]:
        """The rows to search on, and their units."""
        assert self.search is not None
        rows = self.search
        if self.kind is None:
            rows = rows[thinned(len(rows), SEARCH_ROWS)]
        elif len(rows) > SEARCH_ROWS:
            rows = rows[_shared_out(self.kind[rows])]
        return rows, self.sampling.take(rows)


def _shared_out(kind: IntArray) -> IntArray:
    """About `SEARCH_ROWS` rows: all of a rare kind, and equally many of each of the others."""
    sizes = np.bincount(kind)
    quota = bisect.bisect(
        range(SEARCH_ROWS), SEARCH_ROWS, key=lambda q: int(sizes.clip(0, q).sum())
    )
    return np.flatnonzero(jitter(len(kind)) * sizes[kind] < quota)


def take_covariates(contexts: Covariates, rows: Selection) -> Covariates:
    return tuple(context.take(rows) for context in contexts)
