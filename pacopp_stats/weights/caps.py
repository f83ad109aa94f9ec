"""Capping the weights, and choosing the cap that is predicted to cost the least coverage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pacopp_stats.arrays import FloatArray, IntArray
from pacopp_stats.units import unit_means
from pacopp_stats.weights.ratios import Ratios

_PRICED_UNITS = 2_000


@dataclass(frozen=True)
class Cap:
    """The cap c. If it is `complete`, no weight is above it and so nothing is cut off."""

    value: float
    complete: bool = False

    @property
    def bound(self) -> float:
        """The most that a capped weight and its excess can add up to."""
        return self.value if self.complete else self.value + 1


@dataclass(frozen=True, eq=False)
class Weights:
    """Each row's capped weight, the target's mass that the cap cut off, and its credit."""

    capped: FloatArray
    excess: FloatArray
    credit: FloatArray


def cap_weights(ratios: Ratios, caps: Sequence[Cap]) -> list[Weights]:
    """The weights under each of these caps."""
    cutting = [cap.value for cap in caps if not cap.complete]
    excesses = iter(ratios.excess(cutting) if cutting else ())
    results = []
    for cap in caps:
        capped = np.minimum(ratios.weight, cap.value)
        credit = capped if ratios.trusted is None else np.maximum(capped, ratios.trusted)
        excess = np.zeros(len(ratios)) if cap.complete else next(excesses)
        results.append(Weights(capped, excess, credit))
    return results


def candidate_caps(ratios: Ratios, top: float) -> list[Cap]:
    """The caps worth trying, up to about `top`, where the actions not taken are known."""
    largest = float(np.clip(ratios.weight.max(initial=0), 1, top))
    caps = [Cap(float(value)) for value in (largest, *np.geomspace(1, 2 * largest, 20))]
    if ratios.ceiling is not None:
        caps.insert(0, Cap(ratios.ceiling, complete=True))
    return caps if ratios.trusted is None else [*caps, Cap(0.0)]


def representative(
    ratios: Ratios, unit: IntArray | None
) -> tuple[Ratios, IntArray | None, FloatArray]:
    """A few thousand units, the heaviest all among them, and the share that each stands for."""
    heft = unit_means(ratios.weight, unit)
    size, half = len(heft), _PRICED_UNITS // 2
    if size <= _PRICED_UNITS:
        return ratios, unit, np.full(size, 1 / size)
    heavy = heft > np.sort(heft)[size - half]  # A partition is slower on so many zeros.
    light = np.flatnonzero(~heavy)
    share = heavy / size
    share[light[np.linspace(0, len(light) - 1, half).astype(int)]] = len(light) / half / size
    chosen = share > 0
    if unit is None:
        return ratios.take(np.flatnonzero(chosen)), None, share[chosen]
    rows = np.flatnonzero(chosen[np.unique(unit, return_inverse=True)[1]])
    return ratios.take(rows), unit[rows], share[chosen]


def _prices(
    caps: Sequence[Cap], training: Ratios, unit: IntArray | None, size: int, epsilon: float
) -> FloatArray:
    """The coverage that each cap is predicted to give up, with `size` calibration units."""
    training, unit, share = representative(training, unit)
    prices = []
    for cap, weights in zip(caps, cap_weights(training, caps), strict=True):
        credit = unit_means(weights.credit, unit)
        slack = unit_means(weights.capped + weights.excess, unit) - credit
        uncredited = (
            weights.excess if training.trusted is None else training.weight - weights.credit
        )
        lost = share @ unit_means(uncredited, unit)
        variance = share @ (epsilon * (1 - epsilon) * credit**2 + ((1 - epsilon) * slack) ** 2)
        # The constants do not follow delta, so that a smaller delta never narrows the limits.
        prices.append(
            (1 - epsilon) * (lost + 3 * cap.bound / size) + 1.645 * np.sqrt(variance / size)
        )
    return np.array(prices)


def choose_cap(
    training: Ratios, unit: IntArray | None, *, size: int, epsilon: float, largest: float
) -> Cap:
    """The cap for `size` calibration units. `largest` is the top weight in the whole log."""
    size = max(size, 1)
    if training.opaque:
        caps = [Cap(0.0), Cap(max(largest, 1.0), complete=True)]
        if training.trusted is None or training.untried or not len(training):
            return caps[training.trusted is None]
        # The first assumes less, so it need not be the cheaper as long as it is cheap.
        assuming_less, assuming_more = _prices(caps, training, unit, size, epsilon)
        # But past half of epsilon it often ends in no limits at all, where the second would not.
        if 3 * caps[1].bound < epsilon * size:
            assuming_more = min(assuming_more, epsilon / 2)
        return caps[int(assuming_less > max(epsilon / 3, assuming_more))]
    caps = candidate_caps(training, top=size)
    # Weights of 0 or b, as in a trial, keep the exact binomial rule.
    binomial = unit is None and np.isin(training.weight, (0, training.ceiling or 0)).all()
    if not len(training) or (binomial and training.ceiling):
        return caps[0]
    return caps[int(_prices(caps, training, unit, size, epsilon).argmin())]
