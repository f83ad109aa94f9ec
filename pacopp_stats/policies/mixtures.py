"""Laws made of several parts, and what becomes of a law of doses when some of them are moved."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from scipy import special

from pacopp_stats.common.arrays import Array, FloatArray, Matrix, Selection
from pacopp_stats.data.heaps import Heaps
from pacopp_stats.policies.distributions import (
    Doses,
    Either,
    rescale,
    take_parameter,
    truncate,
)

# Gauss–Hermite quadrature, for the moments of a smooth law.
_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(7)


@dataclass(frozen=True, eq=False)
class Mixture:
    """Each row's action comes from one of the `parts`, with these chances.

    Its `quantile` goes through the parts in turn. That turns even levels into its actions, which is
    all that an integral over them needs, but does not put those actions in order.
    """

    parts: tuple[Doses, ...]
    shares: tuple[FloatArray | float, ...]

    def density(self, taken: Array) -> FloatArray:
        pairs = zip(self.shares, self.parts, strict=True)
        return cast(
            FloatArray, sum(share * np.exp(part.log_density(taken)) for share, part in pairs)
        )

    def log_density(self, taken: Array) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(self.density(taken))

    def cdf(self, dose: FloatArray) -> FloatArray:
        pairs = zip(self.shares, self.parts, strict=True)
        return cast(FloatArray, sum(share * part.cdf(dose) for share, part in pairs))

    def quantile(self, level: FloatArray) -> Array:
        found: Array = np.zeros((), dtype=int)
        start = np.zeros(())
        for share, part in zip(self.shares, self.parts, strict=True):
            own = ((level - start) / np.maximum(share, 1e-300)).clip(1e-12, 1 - 1e-12)
            found = np.where((level >= start) & (share > 0), part.quantile(own), found)
            start = start + share
        return found

    def take(self, rows: Selection) -> Self:
        shares = tuple(take_parameter(share, rows) for share in self.shares)
        return replace(self, parts=tuple(part.take(rows) for part in self.parts), shares=shares)


@dataclass(frozen=True, eq=False)
class Stretch:
    """Doses spread evenly over a `width` from `start`."""

    start: FloatArray | float
    width: FloatArray | float

    def log_density(self, taken: Array) -> FloatArray:
        inside = (taken >= self.start) & (taken <= self.start + self.width)
        return np.where(inside, -np.log(self.width), -np.inf)

    def cdf(self, dose: FloatArray) -> FloatArray:
        return ((dose - self.start) / self.width).clip(0, 1)

    def quantile(self, level: FloatArray) -> FloatArray:
        return self.start + level * self.width

    def take(self, rows: Selection) -> Stretch:
        return Stretch(take_parameter(self.start, rows), take_parameter(self.width, rows))


@dataclass(frozen=True, eq=False)
class Point:
    """One sure action for each row. Its density is a chance, so it suits only coded labels."""

    values: Array

    def log_density(self, taken: Array) -> FloatArray:
        return np.where(taken == self.values, 0, -np.inf)

    def cdf(self, dose: FloatArray) -> FloatArray:
        return (dose >= self.values).astype(float)

    def quantile(self, level: FloatArray) -> Array:
        return self.values + np.zeros(np.shape(level), dtype=self.values.dtype)

    def take(self, rows: Selection) -> Point:
        return Point(take_parameter(self.values, rows))


class Recorded(Point):
    """Each row's dose as it was written down, and not spread."""


@dataclass(frozen=True, eq=False)
class Move:
    """The doses recorded from `low` to `high` are multiplied by `scale`, and `amount` is added."""

    amount: FloatArray
    scale: FloatArray
    low: float
    high: float
    heaps: Heaps | None

    def __call__(self, law: Doses) -> Doses:
        match law:
            case Mixture(parts, shares):
                return Mixture(tuple(map(self, parts)), shares)
            case Stretch(start, width) if self.heaps:
                return self._atom(float(start), float(width), self.heaps)
            case Recorded(values):
                return Point(replace(self, heaps=None)._doses(values))
            case Point(values):
                return Point(self._doses(values))
        low, high = self.heaps.span(self.low, self.high) if self.heaps else (self.low, self.high)
        inf = np.inf
        pieces: list[tuple[Doses, FloatArray]] = []

        def share(start: FloatArray | float, stop: FloatArray | float) -> FloatArray:
            return np.maximum(law.cdf(np.array(stop)) - law.cdf(np.array(start)), 0)

        for side in (-inf, np.nextafter(low, -inf)), (np.nextafter(high, inf), inf):
            if side[0] < side[1]:
                pieces.append((truncate(law, *side), share(*side)))
        moving: list[tuple[FloatArray, FloatArray]] = [(np.asarray(low), np.asarray(high))]
        for atom, first, last in self._joining():
            first, last = first.clip(low, high), last.clip(low, high)
            start, stop = moving.pop()
            moving += [(start, np.maximum(first, start)), (np.maximum(last, start), stop)]
            pieces.append((atom, share(np.maximum(first, start), last)))
        if not pieces:
            return rescale(law, self.amount, self.scale)
        for ends in moving:
            pieces.append((rescale(truncate(law, *ends), self.amount, self.scale), share(*ends)))
        return Mixture(*zip(*(each for each in pieces if each[1].any()), strict=True))

    def _joining(self) -> Iterator[tuple[Stretch, FloatArray, FloatArray]]:
        """Each atom at an end of the doses, and the stretch that is moved into it, in order.

        A rounded dose may be moved just as far as 0 or the maximum, and its stretch overshoots.
        """
        if (heaps := self.heaps) is None:
            return
        for atom in heaps.atoms:
            source = (atom - self.amount) / self.scale
            if atom < heaps.values[0]:
                first = heaps.edges[heaps.values.searchsorted(source - heaps.spike)]
                last = (heaps.low[0] - self.amount) / self.scale
            elif atom > heaps.values[-1]:
                first = (heaps.high[-1] - self.amount) / self.scale
                last = heaps.edges[heaps.values.searchsorted(source + heaps.spike)]
            else:
                continue
            first, last = (
                np.asarray(end).clip(heaps.low[0], heaps.high[-1]) for end in (first, last)
            )
            # Only a move towards the atom can overshoot it.
            towards = np.abs(source - heaps.values.mean()) < abs(atom - heaps.values.mean())
            if ((first < last) & towards).any():
                yield (
                    Stretch(atom, heaps.spike),
                    first,
                    np.where(towards, np.maximum(last, first), first),
                )

    def _doses(self, values: FloatArray) -> FloatArray:
        """Where these very doses go."""
        recorded = self.heaps.recorded(values) if self.heaps else values
        moved = self.amount + self.scale * values
        for atom, first, last in self._joining():
            moved = np.where(
                (values >= first) & (values < last), atom.quantile(np.array(0.5)), moved
            )
        if self.heaps and (kind := self.heaps.kinds(values)).any():
            for code, start in enumerate(self.heaps.atoms, start=1):
                landed = self._atom(start, self.heaps.spike, self.heaps).quantile(np.array(0.5))
                moved = np.where(kind == code, landed, moved)
        return np.where((recorded >= self.low) & (recorded <= self.high), moved, values)

    def _atom(self, atom: float, spike: float, heaps: Heaps) -> Stretch:
        """It stays an atom where it lands on one. Elsewhere it stands for the doses nearby."""
        if not self.low <= atom <= self.high:
            return Stretch(atom, spike)
        landed = self.amount + self.scale * atom
        nearest = heaps.atoms[np.abs(landed[..., None] - heaps.atoms).argmin(axis=-1)]
        half = np.minimum(heaps.landing, np.abs(landed - nearest) / 2)
        stays = half < spike
        return Stretch(np.where(stays, nearest, landed - half), np.where(stays, spike, 2 * half))


def dose_moments(law: Doses, origin: float, scale: float) -> Matrix:
    """The mean and the mean square of each row's standardised dose, as two lines."""
    match law:
        case Mixture(parts, shares):
            each = (s * dose_moments(p, origin, scale) for s, p in zip(shares, parts, strict=True))
            return cast(Matrix, sum(each))
        case Either(holds, then, otherwise):
            return np.where(
                holds, *(dose_moments(each, origin, scale) for each in (then, otherwise))
            )
    doses = (law.quantile(special.ndtr(_NODES)[:, None]) - origin) / scale
    return np.array([_MASSES @ doses, _MASSES @ doses**2]) / _MASSES.sum()
