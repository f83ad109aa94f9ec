"""Recognising some rows of one log in another, without keeping their values.

The other log may be the same one sorted, filtered, renumbered, extended, rounded or partly edited.
It may also be a fresh one that shares labels or values by chance, and setting such matches aside
could select rows by their rewards. So a *key*, such as the index, an ID or a measured context,
marks rows only once it is *witnessed*: the rows that it pairs up also agree in their actions or
rewards, far beyond chance. A log of a few discrete columns has no key, and is known by its counts.

Notes
-----
Among the n rows that a key pairs up, let a share p agree in a witness, where c would by chance.
If some pairs are true and the rest are random, the true share is (p - c) / (1 - c). The key that
pairs up most rows truly is used, if p - c is also many times its standard error, √(c(1 - c) / n).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pacopp_stats.common.arrays import Array, BoolArray, IntArray
from pacopp_stats.errors import PolicyError

# A fit keeps four bytes a row for each view of a column, so a wide log is not hashed whole.
_MOST_COLUMNS = 20
# Agreement is beyond chance at so many standard errors, if it also closes this share of the gap.
_WITNESSED_Z, _LEAST_KAPPA = 5.0, 0.3
# Counts that stay on one side of the old ones are no accident if so many should have crossed.
_CROSSINGS = 7
# The count of true pairs is an estimate, so two counts within this share of each other are a tie.
_TIE = 0.05
# With less than this share of the old rows of its kinds, a log's counts cannot say which it has.
_LEAST_KEPT = 0.9

# A column's name, and the decimals to which it was rounded, if it was.
_View = tuple[str, int | None]


def _hashes(column: pd.Series, decimals: int | None = None) -> Array:
    """Hashes that survive a change of dtype, and the last digits that a text file loses."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        own = _hashes(pd.Series(column.cat.categories), decimals)
        return np.append(own, np.uint32(0))[column.cat.codes]
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        with np.errstate(over="ignore", invalid="ignore"):
            # Long IDs need all their digits, and other numbers may have been through float32.
            values = np.where(values % 1 == 0, values, values.astype(np.float32)) + 0
            values = values if decimals is None else values.round(decimals) + 0
    else:
        values = np.array([ascii(value) for value in column.astype(object)], dtype=object)
    return np.where(column.isna(), 0, pd.util.hash_array(values)).astype(np.uint32)


def _decimals(column: pd.Series) -> list[int | None]:
    """None, and for a measured quantity also the decimals that keep a thousandth of its spread."""
    if column.dtype.kind != "f":
        return [None]
    with np.errstate(all="ignore"):
        digits = 3 - np.floor(np.log10(np.ptp(column.quantile([0.05, 0.95]).to_numpy(float))))
    return [None, int(digits)] if abs(digits) < 30 else [None]


def _combined(columns: Iterable[Array]) -> Array:
    frame = pd.DataFrame(dict(enumerate(columns)))
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _labels(index: pd.Index) -> Array:
    return _combined(_hashes(pd.Series(index.get_level_values(k))) for k in range(index.nlevels))


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """Hashes of a log's index and columns, and which of its rows are marked."""

    labels: Array
    views: dict[_View, Array]
    witnesses: tuple[str, ...]  # the action and the reward's columns
    contexts: tuple[str, ...]
    marked: IntArray

    @classmethod
    def of(
        cls, log: pd.DataFrame, witnesses: Sequence[str], contexts: Sequence[str], marked: IntArray
    ) -> Fingerprint:
        names = list(dict.fromkeys([*witnesses, *contexts, *log.columns]))[:_MOST_COLUMNS]
        views = {(n, d): _hashes(log[n], d) for n in names for d in _decimals(log[n])}
        return cls(_labels(log.index), views, tuple(witnesses), tuple(contexts), marked)

    def find(self, log: pd.DataFrame) -> BoolArray:
        """Which of this log's rows are the marked ones."""
        new = {(n, d): _hashes(log[n], d) for n, d in self.views if n in log.columns}
        found, most = np.zeros(len(log), dtype=bool), 0.0
        possible = min(len(log), len(self.labels))
        for before, now, name in self._keys(log, new):
            # One key is enough, and each more could only add matches by chance.
            if (paired := self._witnessed(before, now, new, name)) > (1 + _TIE) * most:
                found, most = pd.Series(now).isin(before[self.marked]).to_numpy(), paired
            if most > (1 - _TIE) * possible:
                break
        return found if most > possible / 2 else found | self._by_counts(new, len(log))

    def _keys(
        self, log: pd.DataFrame, new: dict[_View, Array]
    ) -> Iterator[tuple[Array, Array, str]]:
        """Each old and new key, with the column that it is, if any. The finer come first."""
        for view in sorted(new, key=lambda view: view[0] in self.witnesses):
            if view[1] is None:
                yield self.views[view], new[view], view[0]
        yield self.labels, _labels(log.index), ""
        for rounded in False, True:
            # The last view of a column is its rounded one.
            views = {v[0]: v for v in new if v[0] in self.contexts and (rounded or v[1] is None)}
            if used := views.values():
                yield _combined(self.views[v] for v in used), _combined(new[v] for v in used), ""
        yield from ((self.views[view], new[view], view[0]) for view in new if view[1] is not None)

    def _witnessed(self, before: Array, now: Array, new: dict[_View, Array], key: str) -> float:
        """How many rows this key pairs up truly, if a witness bears it out; otherwise 0."""
        alone = np.flatnonzero(~pd.Series(before).duplicated(keep=False))
        places = pd.Index(before[alone]).get_indexer(now)
        if len(alone) < len(before) / 2 or not len(rows := np.flatnonzero(places >= 0)):
            return 0.0
        best = 0.0
        for view in (view for view in new if view[0] in self.witnesses and view[0] != key):
            one, other = self.views[view][alone[places[rows]]], new[view][rows]
            shares = pd.Series(self.views[view]).value_counts(normalize=True)
            chance = float(pd.Series(other).map(shares).fillna(1 / len(before)).mean())
            gain = float((one == other).mean()) - chance
            noise = np.sqrt((chance * (1 - chance) + 1 / len(before)) / len(rows))
            if gain > max(_WITNESSED_Z * noise, _LEAST_KAPPA * (1 - chance)):
                best = max(best, len(rows) * gain / (1 - chance))
        return best

    def _by_counts(self, new: dict[_View, Array], size: int) -> BoolArray:
        """For rows that cannot be told apart: as many of each kind as were marked."""
        views = [view for view in new if view[0] in (*self.witnesses, *self.contexts)]
        if not views:
            return np.zeros(size, dtype=bool)
        before, now = (pd.Series(_combined(each[v] for v in views)) for each in (self.views, new))
        counts = pd.concat([before.value_counts(), now.value_counts()], axis=1).fillna(0)
        old, held = counts.to_numpy().T
        kept = old[held > 0].sum()
        within, around = (held <= old).all(), (held >= old).all()
        scale = size / max(kept if within else len(before), 1)
        # How many counts of a fresh log of this size would have been on the other side.
        crossings = special.ndtr(-np.abs(scale - 1) * np.sqrt(old / (scale + scale**2)))[held > 0]
        if not (within and around) and not ((within or around) and crossings.sum() > _CROSSINGS):
            return np.zeros(size, dtype=bool)
        if size < _LEAST_KEPT * kept:
            raise PolicyError(
                "this log holds some of the rows that the policy was learnt from, but they have "
                "been renumbered and have too few values to be told from the others. Keep the "
                "first log's index, or give both logs a column of IDs."
            )
        quota = before.take(self.marked).value_counts()
        return (now.groupby(now).cumcount() < now.map(quota)).to_numpy()
