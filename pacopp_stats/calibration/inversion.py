"""The chance that a weighted sum of independent unit exponentials is positive.

With K(t) = -sum(log(1 - t x)) the sum's cumulant generating function, that chance is the integral
of exp(K(t)) / (2 pi i t) along any upward path that crosses the real axis between 0 and the first
pole. The path here crosses at the saddle point and then follows the steepest descent. On a vertical
line the integrand can oscillate for ever, as when one large term faces many small ones.

Small terms enter K through their power sums, so each point of the path costs only the large ones.
"""

import math

import numpy as np
from numpy.typing import NDArray

from pacopp_stats.common.arrays import FloatArray, blocks

type ComplexArray = NDArray[np.complex128]

# Gauss-Legendre on [0, 1], for each straight leg of the path.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2
# In natural logarithms: the integrand's fall along one leg, and along the whole path.
_LEG_FALL, _PATH_FALL = 6.0, 19.0
# The series stops at a power whose sum is negligible. It at least halves with each order.
_NEGLIGIBLE, _ORDERS = 1e-6, 60
_LOG_UNDERFLOW = -750.0  # Its exponential is 0 in double precision.


def chance_positive(terms: FloatArray, counts: FloatArray | None) -> float:
    """P(sum of terms times exponentials >= 0), where the largest term is 1 and one is negative."""
    repeated = terms if counts is None else terms * counts
    size = len(terms) if counts is None else float(counts.sum())
    mean, sd = float(repeated.sum()), math.sqrt(repeated @ terms)
    # Start from a normal law's saddle point, but no further out than is needed to see underflow.
    start = min((math.hypot(mean, 2 * sd) - mean) / (2 * sd * sd), 60 / sd, 0.8)
    start = max(start, 1 / (size + 1))
    cumulants = _Cumulants(terms, counts, radius=start + 8 / sd)
    if cumulants.at(start) < _LOG_UNDERFLOW:  # Chernoff's bound
        return 0.0
    saddle, width = _saddle_point(cumulants, start)
    corners = _descent(cumulants, saddle, width)
    legs = np.diff(corners)
    offsets = corners[:-1, None] + legs[:, None] * _NODES
    rise = cumulants.rise(saddle, offsets.ravel()).reshape(offsets.shape)
    # The path's lower half mirrors its upper half, which leaves twice the imaginary part.
    integral = (legs @ (np.exp(rise) / (saddle + offsets)) @ _WEIGHTS).imag / math.pi
    return min(math.exp(cumulants.at(saddle) + math.log(integral)), 1.0)


class _Cumulants:
    """K(t), with the terms that are small for |t| <= radius folded into one power series."""

    def __init__(self, terms: FloatArray, counts: FloatArray | None, radius: float) -> None:
        self._terms, self._counts = terms, counts
        self._split(radius)

    def _split(self, radius: float) -> None:
        terms, counts = self._terms, self._counts
        limit = 0.5 if len(terms) > 32 else 0.0
        sums, found = np.zeros(_ORDERS), []
        for block in blocks(len(terms), 4):
            scaled = terms[block] * radius
            large = (np.abs(scaled) > limit).nonzero()[0]
            scaled[large] = 0
            found.append(block.start + large)
            own = None if counts is None else counts[block]
            _add_power_sums(sums, scaled, own, _NEGLIGIBLE * len(scaled) / len(terms))
        large = np.concatenate(found)
        self._radius = radius
        self._large = terms[large]
        self._large_counts = np.ones(len(large)) if counts is None else counts[large]
        # The coefficients of K' in powers of t / radius, highest first.
        self._series = (sums[: sums.nonzero()[0].max(initial=-1) + 1] / radius).tolist()[::-1]

    def _extend(self, needed: float) -> None:
        if needed > self._radius:
            self._split(2 * needed if self._series else 1e100)

    def _small_part(self, t: ComplexArray | float) -> ComplexArray:
        orders = np.arange(len(self._series), 0, -1)
        powers = np.vander(np.atleast_1d(t) / self._radius, len(orders))
        return t * (powers @ (self._series / orders))

    def at(self, t: float) -> float:
        """K at a real point."""
        self._extend(t)
        return self._small_part(t)[0].real - self._large_counts @ np.log1p(-t * self._large)

    def derivatives(self, t: complex) -> tuple[complex, complex]:
        """The first two derivatives of K(t) - log t, the logarithm of the integrand."""
        self._extend(abs(t))
        first: complex = 0.0
        second: complex = 0.0
        scaled = t / self._radius
        for coefficient in self._series:
            first, second = first * scaled + coefficient, second * scaled + first
        tilted = self._large / (1 - t * self._large)
        repeated = self._large_counts * tilted
        return (
            first + repeated.sum().item() - 1 / t,
            second / self._radius + (repeated @ tilted).item() + 1 / t**2,
        )

    def rise(self, origin: float, offsets: ComplexArray) -> ComplexArray:
        """K(origin + offsets) - K(origin), within the radius that the path has opened."""
        small = self._small_part(origin + np.append(offsets, 0))
        total = small[:-1] - small[-1]
        tilted = self._large / (1 - origin * self._large)
        for block in blocks(len(tilted), len(offsets)):
            # NumPy's complex log1p is slow, and loses the digits that large counts multiply.
            real = offsets.real[:, None] * tilted[block]
            imaginary = offsets.imag[:, None] * tilted[block]
            counts = self._large_counts[block]
            total -= np.log1p(real * (real - 2) + imaginary**2) @ counts / 2
            total += 1j * (np.arctan2(imaginary, 1 - real) @ counts)
        return total


def _add_power_sums(
    sums: FloatArray, values: FloatArray, counts: FloatArray | None, enough: float
) -> None:
    """Add the sums of the values' powers, until an even power's shows the rest negligible."""
    power = values
    sums[0] += values.sum() if counts is None else counts @ values
    for k in range(1, len(sums) - 1, 2):
        counted = power if counts is None else power * counts
        sums[k] += (total := counted @ power)
        if total < enough:
            return
        power = power * values
        sums[k + 1] += counted @ power


def _saddle_point(cumulants: _Cumulants, t: float) -> tuple[float, float]:
    """Roughly where the integrand is least on (0, 1), and its width there. Any point is exact."""
    low, high = 0.0, 1.0
    while True:
        slope, curvature = (value.real for value in cumulants.derivatives(t))
        if slope * slope < 0.05 * curvature:
            return t, curvature**-0.5
        low, high = (low, t) if slope > 0 else (t, high)
        t -= slope / curvature
        if not low < t < high:
            t = (low + high) / 2


def _descent(cumulants: _Cumulants, saddle: float, width: float) -> ComplexArray:
    """The corners of a path down from the saddle point, as offsets from it."""
    corners = [0j]
    leg, slope, fall = 1j * width, 0j, 0.0
    while True:
        corners.append(corners[-1] + leg)
        previous, slope = slope, cumulants.derivatives(saddle + corners[-1])[0]
        fall -= (leg * (previous + slope)).real / 2
        if fall + math.log(abs(slope) * width) > _PATH_FALL:
            return np.array(corners)
        # The poles are real, so a leg no longer than its height above them is smooth.
        length = min(corners[-1].imag, _LEG_FALL / abs(slope))
        leg = -length * slope.conjugate() / abs(slope)
