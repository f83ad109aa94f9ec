"""Finding a rhythm along a context, such as a logger that treats less at weekends.

Any range of days holds its share of weekends, so no search or check along the context itself can
see one. But a rhythm is a sharp peak in the periodogram, and the place in its cycle can then be
searched and checked like any other context. One that is found by chance only costs a little time.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, sums_by
from pacopp_stats.data.covariates import Covariate

# The grid has a cell for so many rows, up to a limit. A cycle must span four cells.
_ROWS_PER_CELL, _MOST_CELLS = 2, 8192
# Fewer cycles than this are an ordinary curve.
_FEWEST_CYCLES = 4
# Noise gives each frequency an exponential power of mean 1, so among thousands few logs reach this.
_CLEAR_POWER = 17.0
# A trend or a step has much power at all the frequencies near a peak, and a rhythm has none.
_NEIGHBOURS = np.arange(-12, 13)
_MOST_CYCLES = 2  # along one context, such as the day and the week
_PLACES = 42  # in a cycle, which divide evenly among the days of a week
_MOST_PLACES = 31  # A whole number in so short a cycle becomes a label.
_WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")  # from the first day of 1970


@dataclass(frozen=True)
class Cycle:
    """A context's remainder after whole periods."""

    column: str
    period: float
    levels: tuple[object, ...] | None = None

    def __call__(self, context: Covariate) -> Covariate:
        name = f"{self.column} % {self.period:g}{' days' * context.dated}"
        name = f"the weekday of {self.column}" if self.levels == _WEEKDAYS else name
        place = context.values % self.period
        if self.levels is None:
            return Covariate(name, place)
        return Covariate(name, place.astype(np.intp) % len(self.levels), self.levels)


def find_cycles(context: Covariate, lines: Matrix) -> Iterator[Cycle]:
    """The rhythms in any of these lines of values along a numeric context."""
    values, kept = context.values, lines.std(axis=1) > 0
    ordered, lines = np.sort(values), lines[kept] - lines[kept].mean(axis=1, keepdims=True)
    low, high = ordered[len(values) // 200], ordered[-1 - len(values) // 200]
    cells = min(1 << (len(values) // _ROWS_PER_CELL).bit_length(), _MOST_CELLS)
    # Evenly spaced values show every rhythm again beyond half their number.
    most = min(cells // 4, int(np.count_nonzero(np.diff(ordered))) // 2 + 1)
    if most <= _FEWEST_CYCLES or not (len(lines) and low < high):
        return
    inside = np.flatnonzero((values >= low) & (values <= high))
    values, lines = values[inside], lines.take(inside, axis=1)
    cell = ((values - low) / (high - low) * (cells - 1)).round().astype(np.intp)
    for _ in range(_MOST_CYCLES):
        lines = lines / (np.linalg.norm(lines, axis=1, keepdims=True) + 1e-100)
        if (peak := _peak(cell, cells, most, lines)) is None:
            return
        period = _period(values - low, lines[peak[0]], peak[1] / (high - low), 1 / (high - low))
        yield Cycle(context.name, period, _levels(context, period))
        # Its mean at each place is taken out, so that a second rhythm can show.
        place = (values % period / period * _PLACES).astype(np.intp)
        counts = np.bincount(place).clip(1)
        lines = lines - (sums_by(place, len(counts), lines) / counts)[:, place]


def _peak(cell: IntArray, cells: int, most: int, lines: Matrix) -> tuple[int, float] | None:
    """The line and the number of cycles of the strongest peak that stands alone, if one does."""
    # Padding gives two frequencies for each further cycle.
    waves = np.fft.rfft(sums_by(cell, cells, lines), 2 * cells)[:, : 2 * most + 1]
    power = waves.real**2 + waves.imag**2
    line, place = np.nonzero(power[:, 2 * _FEWEST_CYCLES :] > _CLEAR_POWER)
    if not len(place := place + 2 * _FEWEST_CYCLES):
        return None
    near = power[line[:, None], (place[:, None] + _NEIGHBOURS).clip(1, 2 * most)]
    # Rows that share both a value and an action, as a family's do, raise every frequency.
    noise = np.maximum(np.median(near, axis=1), np.median(power, axis=1)[line]) / np.log(2)
    alone = power[line, place] * (power[line, place] > _CLEAR_POWER * noise)
    best = alone.argmax()
    return (int(line[best]), float(place[best] / 2)) if alone[best] else None


def _period(values: FloatArray, line: FloatArray, frequency: float, step: float) -> float:
    """The roundest period that suits a peak, or a slower rhythm of which that is an overtone."""

    def power(frequencies: FloatArray) -> FloatArray:
        angles = (2 * np.pi * (np.outer(frequencies, values) % 1)).astype(np.float32)
        return (np.cos(angles) @ line) ** 2 + (np.sin(angles) @ line) ** 2

    tried = frequency + step * np.linspace(-0.5, 0.5, 21)
    frequency, most = tried[(found := power(tried)).argmax()], found.max()
    slower = np.arange(1, 1 + min(4, int(frequency / step / _FEWEST_CYCLES + 0.5)))
    times = slower[power(frequency / slower) > most / 2].max(initial=1)
    rounded = np.array([float(f"{times / frequency:.{digits}g}") for digits in range(1, 8)])
    # An error in a peak's place costs it about a unit of power, or more where there is much.
    return float(rounded[(power(times / rounded) > 0.97 * most - 3).argmax()])


def _levels(context: Covariate, period: float) -> tuple[object, ...] | None:
    if context.dated and period == len(_WEEKDAYS):
        return _WEEKDAYS
    whole = period.is_integer() and not (context.values % 1).any()
    return tuple(range(int(period))) if whole and 1 < period <= _MOST_PLACES else None
