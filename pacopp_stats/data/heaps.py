"""Doses as people record them: heaped on round numbers, and with atoms such as 0 or a maximum.

A rounded value stands for a stretch of doses, and is spread over it along a smooth quantile
function. The stretches keep the doses' order and leave no gaps. Where all doses are rounded alike,
they meet midway between the values. Otherwise the function is drawn through a few of the values:
the largest heaps, and any others that lie clear of those.

An atom is a dose of its own. It is given a stretch too, but one so narrow that no smooth law has
any mass there. All doses then have a density, and a ratio of them at an atom is one of chances.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.interpolate import PchipInterpolator

from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Matrix
from pacopp_stats.errors import BehaviorError

# Doses are left as they are unless one value has this share of them, or the heaps that tower over
# their neighbours have so much between them. Fewer tied rows than the last may be chance.
_TIED_SHARE, _HEAPED_SHARE, _FEWEST_TIED = 0.03, 0.025, 8
# Zero, or a towering end of the range, is an atom from the first share. Any other value needs the
# second, and so many times the rows of every other, which the mode of rounded doses lacks.
_END_SHARE, _ATOM_SHARE, _DWARFS = 0.01, 0.25, 5
_SPIKE = 1e-9  # An atom's width, as a share of the largest dose.
_LANDING = 0.15  # in standard deviations of the doses
_FEWEST_VALUES = 5


@dataclass(frozen=True, eq=False)
class Heaps:
    """The recorded `values` in order, and the stretch from `low` to `high` that each stands for."""

    values: FloatArray
    low: FloatArray
    high: FloatArray
    curve: Callable[[FloatArray], FloatArray]  # from ranks to doses
    ranks: Matrix  # the first and last of each value's
    atoms: FloatArray
    spike: float  # An atom's stretch starts at the atom, and is this wide.
    sd: float
    typical: float

    @classmethod
    def find(cls, dose: FloatArray, name: str) -> Heaps | None:
        values, counts = np.unique(dose, return_counts=True)
        shares, towering = counts / len(dose) * (counts >= _FEWEST_TIED), _stands_out(counts, 2)
        ends = towering & np.isin(values, values[[0, -1]]) | (values == 0) & (
            towering | (values[0] == 0)
        )
        atom = ends & (shares >= _END_SHARE)
        second = np.sort(np.append(counts[~atom], [0, 0]))[-2]
        atom |= (shares > _ATOM_SHARE) & (counts > _DWARFS * second)
        heaped = (counts - _beside(counts))[towering].sum() > _HEAPED_SHARE * len(dose)
        if not (heaped or atom.any() or shares.max() >= _TIED_SHARE):
            return None
        if len(values) - atom.sum() < _FEWEST_VALUES:
            raise BehaviorError(
                f"{name!r} takes only {len(values)} values, so the log says nothing of the doses "
                "between them. Give a policy that chooses among those values, such as Always or "
                "Where."
            )
        curve, ranks = _quantiles(values[~atom], counts[~atom])
        # No dose is spread past an atom at an end, such as below 0.
        bounds = (values[end] if atom[end] else far for end, far in [(0, -np.inf), (-1, np.inf)])
        spike, (least, most) = _SPIKE * float(np.abs(values).max()), bounds
        least = least + 2 * spike if values[0] < 0 or atom[0] else 0.0
        low, high = (each.clip(least, most - spike) for each in map(curve, ranks))
        typical = float((high - low)[counts[~atom].argmax()]) / 2
        sd = float(dose.std())
        return cls(values[~atom], low, high, curve, ranks, values[atom], spike, sd, typical)

    @property
    def reach(self) -> float:
        """How far the most heaped value is spread either way, or else a moved atom."""
        return max(self.typical, self.landing * bool(len(self.atoms)))

    @property
    def landing(self) -> float:
        """How far from its new place an atom that is moved may land."""
        return _LANDING * self.sd

    def spread(self, dose: FloatArray) -> FloatArray:
        """Each dose, somewhere in its stretch. A new value moves with its neighbours."""
        # Evenly spread like `jitter`, but not in step with it.
        levels = np.arange(1, len(dose) + 1) * (2**0.5 - 1) % 1
        place = self.values.searchsorted(dose).clip(max=len(self.values) - 1)
        first, last = self.ranks[:, place]
        known = self.curve(first + levels * (last - first))
        # Where a stretch was cut at an atom, it is squeezed to fit.
        start, stop = self.curve(self.ranks)[:, place]
        low, high = self.low[place], self.high[place]
        known = low + (high - low) * ((known - start) / np.maximum(stop - start, 1e-300)).clip(0, 1)
        moved = dose + np.interp(dose, self.values, (self.low + self.high) / 2 - self.values, 0, 0)
        found = np.where(self.values[place] == dose, known, moved)
        return np.where(np.isin(dose, self.atoms), dose + levels * self.spike, found)

    def kinds(self, spread: FloatArray) -> IntArray:
        """For spread doses: 0, or 1 more than the place of their atom."""
        kind = np.zeros(np.shape(spread), dtype=int)
        for code, atom in enumerate(self.atoms, start=1):
            kind[self._at(spread, atom)] = code
        return kind

    def _at(self, spread: FloatArray, atom: float) -> BoolArray:
        return (spread >= atom) & (spread <= atom + self.spike)

    def recorded(self, spread: FloatArray) -> FloatArray:
        """How these spread doses would have been written down."""
        found = self.values.take(self.high.searchsorted(spread), mode="clip")
        kind = self.kinds(spread)
        return np.where(kind, np.append(0, self.atoms)[kind], found)

    @cached_property
    def edges(self) -> FloatArray:
        """Between the values' stretches, and beyond the outermost."""
        return np.concatenate([[-np.inf], (self.high[:-1] + self.low[1:]) / 2, [np.inf]])

    def span(self, low: float, high: float) -> tuple[float, float]:
        """The stretch that the values from `low` to `high` stand for, atoms aside."""
        first, last = self.values.searchsorted(low), self.values.searchsorted(high, "right")
        return self.edges[first], self.edges[last]


def _beside(counts: IntArray) -> IntArray:
    """The larger of each value's two neighbours' counts."""
    padded = np.pad(counts, 1)
    return np.maximum(padded[:-2], padded[2:])


def _stands_out(counts: IntArray, times: float) -> BoolArray:
    """Which values have so many times the rows of either neighbour, beyond chance."""
    beside = _beside(counts)
    return counts > times * beside + 4 * np.sqrt(beside + 1)


def _quantiles(
    values: FloatArray, counts: IntArray
) -> tuple[Callable[[FloatArray], FloatArray], Matrix]:
    """A smooth curve from ranks to doses, and the ranks that each value is spread over."""
    above = counts.cumsum()
    middles = above - counts / 2
    if _evenly_rounded(counts):
        # The share of doses below the midpoint of two values is then known.
        ranks, doses, half = above[:-1].astype(float), (values[:-1] + values[1:]) / 2, counts / 2
    else:
        # A value that occurs once may be exact, and is given no width.
        knot, half = _knots(counts), counts / 2 * (counts > 1)
        ranks, doses = middles[knot], values[knot]
    # The outermost values reach half a step outward, and the curve runs to there.
    first, last = 1.5 * values[[0, -1]] - 0.5 * values[[1, -2]]
    curve = PchipInterpolator(np.r_[0, ranks, above[-1]], np.r_[first, doses, last])
    return curve, np.array([middles - half, middles + half])


def _evenly_rounded(counts: IntArray) -> bool:
    """Whether all doses are rounded alike: no value stands out but a coarse grid's mode."""
    peaks = _stands_out(counts, 1.3)
    peaks[counts.argmax()] &= counts.max() < 0.2 * counts.sum()
    return bool(not peaks.any() and counts[counts >= _FEWEST_TIED].sum() > 0.9 * counts.sum())


def _knots(counts: IntArray) -> BoolArray:
    """A value is a knot unless it lies within half of a larger heap's mass from that heap."""
    above = counts.cumsum()
    middles, knot = above - counts / 2, np.ones(len(counts), dtype=bool)
    for place in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 1)]:
        if knot[place]:
            # At most half of a tail is given up, or the curve would run to its last outlier.
            sides = np.array([above[place] - counts[place], above[-1] - above[place]])
            reach = (counts[place] + np.minimum(sides, counts[place])) / 2 * [-1, 1]
            near = middles.searchsorted(middles[place] + reach)
            knot[slice(*near)], knot[place] = False, True
    return knot
