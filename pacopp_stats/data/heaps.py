"""Doses as people record them: heaped on round numbers, and with atoms such as 0 or a maximum.

A rounded value stands for a stretch of doses, and is spread evenly over it. The stretches keep the
doses' order and leave no gaps. They come from a quantile function that is drawn smoothly through a
few of the values: the largest heaps, and any others that lie clear of those.

An atom is a dose of its own. It is given a stretch too, but one so narrow that no smooth law has
any mass there. All doses then have a density, and a ratio of them at an atom is one of chances.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray
from pacopp_stats.errors import BehaviorError

# Doses are left as they are unless one value has this share of them, or the heaps that tower over
# their neighbours have so much between them. Fewer tied rows than the last may be chance.
_TIED_SHARE, _HEAPED_SHARE, _FEWEST_TIED = 0.03, 0.025, 8
# Zero, or a towering end of the range, is an atom from the first share; any value from the second.
_END_SHARE, _ATOM_SHARE = 0.01, 0.25
_SPIKE = 1e-9  # An atom's width, as a share of the largest dose.
_LANDING = 0.15  # in standard deviations of the doses
_FEWEST_VALUES = 5


@dataclass(frozen=True, eq=False)
class Heaps:
    """The recorded `values` in order, and the stretch from `low` to `high` that each stands for."""

    values: FloatArray
    low: FloatArray
    high: FloatArray
    atoms: FloatArray
    spike: float  # An atom's stretch starts at the atom, and is this wide.
    sd: float
    typical: float

    @classmethod
    def find(cls, dose: FloatArray, name: str) -> "Heaps | None":
        values, counts = np.unique(dose, return_counts=True)
        padded, shares = np.pad(counts, 1), counts / len(dose) * (counts >= _FEWEST_TIED)
        beside = np.maximum(padded[:-2], padded[2:])
        towering = counts > 2 * beside + 4 * np.sqrt(beside + 1)
        ends = towering & np.isin(values, values[[0, -1]]) | (values == 0) & (
            towering | (values[0] == 0)
        )
        atom = ends & (shares >= _END_SHARE) | (shares > _ATOM_SHARE)
        heaped = (counts - beside)[towering].sum() > _HEAPED_SHARE * len(dose)
        if not (heaped or atom.any() or shares.max() >= _TIED_SHARE):
            return None
        if len(values) - atom.sum() < _FEWEST_VALUES:
            raise BehaviorError(
                f"{name!r} takes only {len(values)} values, so the log says nothing of the doses "
                "between them. Give a policy that chooses among those values, such as Always or "
                "Where."
            )
        low, high = _stretches(values[~atom], counts[~atom])
        # No dose is spread past an atom at an end, such as below 0.
        bounds = (values[end] if atom[end] else far for end, far in [(0, -np.inf), (-1, np.inf)])
        spike, (least, most) = _SPIKE * float(np.abs(values).max()), bounds
        least = least + 2 * spike if values[0] < 0 or atom[0] else 0.0
        low, high = (each.clip(least, most - spike) for each in (low, high))
        typical = float((high - low)[counts[~atom].argmax()]) / 2
        return cls(values[~atom], low, high, values[atom], spike, float(dose.std()), typical)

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
        known = self.low[place] + levels * (self.high - self.low)[place]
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


def _stretches(values: FloatArray, counts: IntArray) -> tuple[FloatArray, FloatArray]:
    """A value is a knot unless it lies within half of a larger heap's mass from that heap."""
    from scipy.interpolate import PchipInterpolator

    above = counts.cumsum()
    middles, knot = above - counts / 2, np.ones(len(values), dtype=bool)
    for place in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 1)]:
        if knot[place]:
            # At most half of a tail is given up, or the line would run to its last outlier.
            sides = np.array([above[place] - counts[place], above[-1] - above[place]])
            reach = (counts[place] + np.minimum(sides, counts[place])) / 2 * [-1, 1]
            near = middles.searchsorted(middles[place] + reach)
            knot[slice(*near)], knot[place] = False, True
    # The outermost values reach half a step outward, and the line runs to there.
    first, last = 1.5 * values[[0, -1]] - 0.5 * values[[1, -2]]
    ranks, doses = np.r_[0, middles[knot], above[-1]], np.r_[first, values[knot], last]
    # A value that occurs once may be exact, and is given no width.
    half = np.where(counts > 1, counts / 2, 0)
    curve = PchipInterpolator(ranks, doses)
    return curve(middles - half), curve(middles + half)
