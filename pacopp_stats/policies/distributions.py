"""Distributions over actions, one for each row.

Rows run along the last axis. A parameter that is the same for every possible context has no
such axis, or one of length 1, and broadcasts.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import special

from pacopp_stats.common.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    Selection,
    blocks,
    take_lines,
)

_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)
# A mixture's CDF is inverted by interpolation, at these z-scores of each of its components. Beyond
# 8, a normal tail is lost in the rounding of 1.
_INVERSE_NODES = np.linspace(-8, 8, 1601)
# Keeps a truncated density finite in a row whose law lies wholly outside the bounds.
_LEAST_MASS = 1e-12


def take_parameter(parameter: Any, rows: Selection) -> Any:
    return parameter if np.shape(parameter)[-1:] in ((), (1,)) else take_lines(parameter, rows)


@dataclass(frozen=True, eq=False)
class Categorical:
    """Chances of the logged actions, as actions by rows.

    `floor` and `ceiling` bound each action's chance in every possible context, not only in
    these rows. A column sums to less than 1 where the rest goes to the `untried` labels, which
    never occur in the log.
    """

    chances: FloatArray
    floor: FloatArray | float = 0.0
    ceiling: FloatArray | float = 1.0
    untried: tuple[object, ...] = ()

    @classmethod
    def constant(cls, chances: FloatArray, untried: tuple[object, ...] = ()) -> Categorical:
        return cls(chances[:, None], chances, chances, untried)

    def chance(self, taken: Array) -> FloatArray:
        found = np.empty(len(taken))
        for block in blocks(len(taken), 4):
            chances = take_parameter(self.chances, block)
            width = chances.shape[1]
            found[block] = chances.take(taken[block] * np.intp(width) + np.arange(width))
        return found

    def draw(self, levels: FloatArray) -> IntArray:
        """The action at each level of its row's chances, which are scaled to add up to 1."""
        below = self.chances.cumsum(axis=0)
        return (levels * below[-1] > below[:-1]).sum(axis=0)

    def favourite(self, size: int) -> IntArray:
        return np.broadcast_to(self.chances.argmax(axis=0), size)

    def log_density(self, taken: Array) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(self.chance(taken))

    def take(self, rows: Selection) -> Categorical:
        return replace(self, chances=take_parameter(self.chances, rows))


class Density(Protocol):
    """All that weights need of a logger."""

    def log_density(self, taken: Array) -> FloatArray: ...
    def take(self, rows: Selection) -> Density: ...


class Doses(Density, Protocol):
    """Continuous actions. Arguments may have leading axes, such as nodes by rows."""

    def cdf(self, dose: FloatArray) -> FloatArray: ...
    def quantile(self, level: FloatArray) -> FloatArray: ...
    def take(self, rows: Selection) -> Doses: ...


type Actions = Categorical | Doses


@dataclass(frozen=True, eq=False)
class Normal:
    """Gaussian doses."""

    mean: FloatArray | float
    sd: FloatArray | float

    def log_density(self, taken: Array) -> FloatArray:
        return -0.5 * ((taken - self.mean) / self.sd) ** 2 - np.log(self.sd) - _LOG_ROOT_TWO_PI

    def cdf(self, dose: FloatArray) -> FloatArray:
        return special.ndtr((dose - self.mean) / self.sd)

    def quantile(self, level: FloatArray) -> FloatArray:
        return self.mean + self.sd * special.ndtri(level)

    def take(self, rows: Selection) -> Normal:
        return Normal(take_parameter(self.mean, rows), take_parameter(self.sd, rows))


@dataclass(frozen=True, eq=False)
class NormalMixture:
    """One mixture of Gaussians for all rows; `rescale` gives it a location and scale in each."""

    shares: FloatArray
    means: FloatArray
    sds: FloatArray

    def _components(self) -> list[tuple[float, Normal]]:
        return list(zip(self.shares, map(Normal, self.means, self.sds, strict=True), strict=True))

    def log_density(self, taken: Array) -> FloatArray:
        parts = [np.log(share) + law.log_density(taken) for share, law in self._components()]
        top = np.max(parts, axis=0)
        return top + np.log(sum(np.exp(part - top) for part in parts))

    def cdf(self, dose: FloatArray) -> FloatArray:
        return np.sum([share * law.cdf(dose) for share, law in self._components()], axis=0)

    @cached_property
    def _inverse(self) -> tuple[FloatArray, FloatArray]:
        doses = np.sort(self.means + self.sds * _INVERSE_NODES[:, None], axis=None)
        return self.cdf(doses), doses

    def quantile(self, level: FloatArray) -> FloatArray:
        return np.asarray(np.interp(level, *self._inverse))

    def take(self, rows: Selection) -> NormalMixture:
        return self


@dataclass(frozen=True, eq=False)
class Law:
    """A frozen `scipy.stats` distribution, whose parameters may vary by row."""

    frozen: Any

    def log_density(self, taken: Array) -> FloatArray:
        with np.errstate(all="ignore"):
            return self.frozen.logpdf(taken)

    def cdf(self, dose: FloatArray) -> FloatArray:
        return self.frozen.cdf(dose)

    def quantile(self, level: FloatArray) -> FloatArray:
        return self.frozen.ppf(level)

    def take(self, rows: Selection) -> Law:
        args = [take_parameter(np.asarray(value), rows) for value in self.frozen.args]
        named = {
            name: take_parameter(np.asarray(value), rows)
            for name, value in self.frozen.kwds.items()
        }
        return Law(self.frozen.dist(*args, **named))


@dataclass(frozen=True, eq=False)
class RandomVariable:
    """One of SciPy's random variables, such as `stats.Normal`, on the rows at `positions`.

    SciPy has no way to take some rows of one, so `make` builds it afresh for those that are wanted.
    """

    make: Callable[[IntArray], Any]
    positions: IntArray

    @cached_property
    def _variable(self) -> Any:
        return self.make(self.positions)

    def log_density(self, taken: Array) -> FloatArray:
        with np.errstate(all="ignore"):
            return self._variable.logpdf(taken)

    def cdf(self, dose: FloatArray) -> FloatArray:
        return self._variable.cdf(dose)

    def quantile(self, level: FloatArray) -> FloatArray:
        return self._variable.icdf(level)

    def take(self, rows: Selection) -> RandomVariable:
        return RandomVariable(self.make, self.positions[rows])


@dataclass(frozen=True, eq=False)
class Rescaled:
    """The dose ``offset + scale * base``, for a positive scale."""

    base: Doses
    offset: FloatArray | float
    scale: FloatArray | float

    def log_density(self, taken: Array) -> FloatArray:
        return self.base.log_density((taken - self.offset) / self.scale) - np.log(self.scale)

    def cdf(self, dose: FloatArray) -> FloatArray:
        return self.base.cdf((dose - self.offset) / self.scale)

    def quantile(self, level: FloatArray) -> FloatArray:
        return self.offset + self.scale * self.base.quantile(level)

    def take(self, rows: Selection) -> Rescaled:
        return Rescaled(
            self.base.take(rows),
            take_parameter(self.offset, rows),
            take_parameter(self.scale, rows),
        )


@dataclass(frozen=True, eq=False)
class Either:
    """One law of doses where a condition holds, and another elsewhere."""

    holds: BoolArray
    then: Doses
    otherwise: Doses

    def log_density(self, taken: Array) -> FloatArray:
        return np.where(self.holds, self.then.log_density(taken), self.otherwise.log_density(taken))

    def cdf(self, dose: FloatArray) -> FloatArray:
        return np.where(self.holds, self.then.cdf(dose), self.otherwise.cdf(dose))

    def quantile(self, level: FloatArray) -> FloatArray:
        return np.where(self.holds, self.then.quantile(level), self.otherwise.quantile(level))

    def take(self, rows: Selection) -> Either:
        return Either(self.holds[rows], self.then.take(rows), self.otherwise.take(rows))


@dataclass(frozen=True, eq=False)
class Truncated:
    """The base's doses from `low` to `high`, which have `mass` in all, and `below` beneath them.

    In the `gaps` there is no density either, though the little mass there is not shared out.
    """

    base: Doses
    low: FloatArray | float
    high: FloatArray | float
    below: FloatArray
    mass: FloatArray
    gaps: tuple[tuple[float, float], ...]

    def log_density(self, taken: Array) -> FloatArray:
        inside = (self.low <= taken) & (taken <= self.high)
        for start, stop in self.gaps:
            inside &= (taken <= start) | (stop <= taken)
        return np.where(inside, self.base.log_density(taken) - np.log(self.mass), -np.inf)

    def cdf(self, dose: FloatArray) -> FloatArray:
        return ((self.base.cdf(dose) - self.below) / self.mass).clip(0, 1)

    def quantile(self, level: FloatArray) -> FloatArray:
        return self.base.quantile(self.below + level * self.mass).clip(self.low, self.high)

    def take(self, rows: Selection) -> Truncated:
        each = (take_parameter(v, rows) for v in (self.low, self.high, self.below, self.mass))
        low, high, below, mass = each
        return Truncated(self.base.take(rows), low, high, below, mass, self.gaps)


def truncate(
    base: Doses,
    low: FloatArray | float,
    high: FloatArray | float,
    gaps: tuple[tuple[float, float], ...] = (),
) -> Doses:
    if not gaps and np.all(low == -np.inf) and np.all(high == np.inf):
        return base
    below = base.cdf(np.array(low))
    mass = np.maximum(base.cdf(np.array(high)) - below, _LEAST_MASS)
    return Truncated(base, low, high, below, mass, gaps)


def rescale(base: Doses, offset: FloatArray | float, scale: FloatArray | float) -> Doses:
    """The law of ``offset + scale * base``. A Gaussian stays one, and keeps its closed forms."""
    if isinstance(base, Normal):
        return Normal(offset + scale * base.mean, scale * base.sd)
    return Rescaled(base, offset, scale)
