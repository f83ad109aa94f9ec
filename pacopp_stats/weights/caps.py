"""Capping the weights, and choosing the cap that is predicted to cost the least coverage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from pacopp_stats.common.arrays import BoolArray, FloatArray, in_proportion
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.sampling.units import Sampling
from pacopp_stats.weights.ratios import Ratios
from pacopp_stats.weights.stages import in_turn, whole_excess

_PRICED_UNITS = 2_000
# A weight is believed up to twice the third largest in training, so that one or two stray values
# set no limit, and never beyond a twentieth of the calibration rows, or 5 in a tiny log.
_WITNESSES, _HEADROOM, _MOST_OF_TEST = 3, 2.0, 1 / 20
_STRAY = 10.0
_BOUND_PRICE = 2  # What the test's one extra term costs, in bounds, by simulation.


class Stake(NamedTuple):
    """A bet's λ, and its share of delta."""

    size: float
    share: float


@dataclass(frozen=True)
class Cap:
    """The cap c. If it is `complete`, no weight is above it and so nothing is cut off."""

    value: float
    complete: bool = False
    # Above the cap, a weight that needs no model earns credit in full up to this.
    believed: float = 0.0
    # A context could lose the whole target to the cap, unless the logger is held to a range.
    most_excess: float = 1.0
    stake: Stake | None = None  # for rows in time, which are tested by a bet

    @property
    def bound(self) -> float:
        """The most that a capped weight and its excess can add up to."""
        return self.value if self.complete else self.value + self.most_excess

    def times(self, unit: float) -> Cap:
        return Cap(self.value * unit, self.complete, self.believed * unit, self.most_excess * unit)

    def strays(self, ratios: Ratios) -> BoolArray:
        """The weights that need no model, and are too far beyond all the others to be real."""
        limit = np.inf if ratios.trusted is None else _STRAY * max(self.value, self.believed, 1)
        return ratios.weight > limit * np.maximum(ratios.sizes, 1)

    def credit(self, ratios: Ratios, capped: FloatArray) -> FloatArray:
        """Any credit up to the weight is valid. It falls again for weights beyond belief."""
        if ratios.trusted is None or self.believed <= self.value:
            return capped
        falling = self.believed**2 / np.maximum(ratios.trusted, self.believed)
        return np.maximum(capped, np.minimum(ratios.trusted, falling))


@dataclass(frozen=True, eq=False)
class Weights:
    """Each row's capped weight, the target's mass that the cap cut off, and its credit."""

    capped: FloatArray
    excess: FloatArray
    credit: FloatArray
    bound: float  # on a capped weight and its excess together
    # What a miss adds to each row's term beyond its weight, and the most that it could add.
    surcharge: FloatArray | None = None
    most_surcharge: float = 0.0
    uncapped: FloatArray | None = None  # see `Ratios`
    stake: Stake | None = None  # see `Cap`

    @property
    def earned(self) -> FloatArray:
        """What each row's reward stands for."""
        return self.credit if self.uncapped is None else self.credit * self.uncapped


def cap_weights(ratios: Ratios, caps: Sequence[Cap]) -> list[Weights]:
    """The weights under each of these caps."""
    cutting = [cap.value for cap in caps if not cap.complete]
    excesses = iter(ratios.excess(cutting) if cutting else ())
    results = []
    for cap in caps:
        excess = np.zeros(len(ratios)) if cap.complete else next(excesses)
        capped, later, correction = in_turn(ratios, cap.value, complete=cap.complete)
        excess += later
        np.minimum(excess, cap.most_excess, out=excess)
        excess += correction
        credit, surcharge = cap.credit(ratios, capped), None
        credit = credit * (1 - ratios.misplaced) if ratios.misplaced else credit
        if ratios.markup is not None:  # A miss must never lower a term, even a censored row's.
            surcharge = np.maximum(ratios.markup * capped, -credit)
        most = ratios.most_markup * cap.value + ratios.most_added
        results.append(
            Weights(capped, excess, credit, cap.bound, surcharge, most, ratios.uncapped, cap.stake)
        )
    return results


def candidate_caps(ratios: Ratios, top: float) -> list[Cap]:
    """The caps worth trying, up to about `top`."""
    largest = float(np.clip(ratios.weight.max(initial=0), 1, min(top, ratios.ceiling or top)))
    caps = [Cap(float(value)) for value in (largest, *np.geomspace(1, 2 * largest, 20))]
    if ratios.ceiling is not None:
        caps.insert(0, Cap(ratios.ceiling, complete=True))
    caps += [] if ratios.trusted is None else [Cap(0.0)]
    return [with_most_excess(cap, ratios) for cap in caps]


def with_most_excess(cap: Cap, ratios: Ratios) -> Cap:
    """Each later step could lose all that reached it."""
    return replace(cap, most_excess=ratios.most_excess + len(ratios.later) * cap.value)


def representative(ratios: Ratios, sampling: Sampling) -> tuple[Ratios, Sampling, FloatArray]:
    """A few thousand units, the heaviest all among them, and the share that each stands for."""
    heft = sampling.means(ratios.weight)
    size, half = len(heft), _PRICED_UNITS // 2
    if size <= _PRICED_UNITS:
        return ratios, sampling, np.full(size, 1 / size)
    heavy = heft > np.sort(heft)[size - half]  # A partition is slower on so many zeros.
    light = np.flatnonzero(~heavy)
    share = heavy / size
    share[light[np.linspace(0, len(light) - 1, half).astype(int)]] = len(light) / half / size
    chosen = share > 0
    rows = np.flatnonzero(sampling.spread(chosen))
    return ratios.take(rows), sampling.take(rows), share[chosen]


def _every_action(ratios: Ratios, share: FloatArray) -> tuple[Ratios, FloatArray]:
    """A row for each action that the target may take in each context, and one for all the others.

    A small log may by chance have few of its heaviest rows, or none. Stated chances show them all.
    """
    laws = (cast(Categorical, law).chances for law in (ratios.target, ratios.logger))
    wanted, offered, _ = np.broadcast_arrays(*laws, share)
    action, row = np.nonzero((wanted > 0) & (offered > 1e-100))
    chance, each = offered[action, row], np.arange(len(share))
    weight = np.pad(wanted[action, row] / chance, (0, len(share)))
    rest = (1 - np.bincount(row, chance, len(share))).clip(0)
    rows = replace(ratios.take(np.append(row, each)), weight=weight, trusted=weight)
    return rows, np.append(chance * share[row], rest * share)


def as_expected(ratios: Ratios, sampling: Sampling) -> Ratios:
    """Rows of equal share, with each action as often as it is due if the chances are stated."""
    if not (len(ratios) and sampling.single_rows and ratios.stated):
        return ratios
    some, _, share = representative(ratios, sampling)
    some, share = _every_action(some, share)
    return some.take(in_proportion(share, 3 * _PRICED_UNITS))


def variances(weights: Weights, sampling: Sampling, epsilon: float) -> FloatArray:
    """Each unit's part of the terms' variance, where a share epsilon is missed."""
    credit = sampling.means(weights.credit)
    slack = sampling.means(weights.capped + weights.excess) - credit
    return epsilon * (1 - epsilon) * credit**2 + ((1 - epsilon) * slack) ** 2


def _prices(
    caps: Sequence[Cap], training: Ratios, sampling: Sampling, size: int, epsilon: float
) -> FloatArray:
    """The coverage that each cap is predicted to give up, with `size` calibration units."""
    training, sampling, share = representative(training, sampling)
    if sampling.single_rows and training.stated:
        training, share = _every_action(training, share)
    prices, plain = [], max(float(share @ sampling.means(training.weight)), 1.0)
    for cap, weights in zip(caps, cap_weights(training, caps), strict=True):
        uncredited = (
            weights.excess if training.trusted is None else training.weight - weights.credit
        )
        lost = share @ sampling.means(uncredited)
        if training.opaque:
            # Here the excess may overstate, by what it adds to a mean of 1.
            lost += np.maximum(share @ sampling.means(weights.capped + weights.excess) - plain, 0)
        variance = share @ variances(weights, sampling, epsilon)
        # The constants do not follow delta, so that a smaller delta never narrows the limits.
        prices.append(
            (1 - epsilon) * (lost + _BOUND_PRICE * cap.bound / size)
            + 1.645 * np.sqrt(variance / size)
        )
    return np.array(prices)


def choose_cap(
    training: Ratios,
    sampling: Sampling,
    *,
    size: int,
    epsilon: float,
    held: bool = False,
) -> Cap:
    """The cap for `size` calibration units.

    If the logger is `held` to its range, no context has more excess than one of these rows'.
    """
    # Caps are priced for weights that average 1, which a population's need not in every group.
    if training.population is not None and training.population.any():
        unit, most = float(sampling.means(training.population).mean()), training.most_population
        scaled = training.among(np.full(len(training), 1 / unit)).bounded(most / unit)
        return _cheapest(scaled, sampling, max(size, 1), epsilon, held).times(unit)
    return _cheapest(training, sampling, max(size, 1), epsilon, held)


def _cheapest(training: Ratios, sampling: Sampling, size: int, epsilon: float, held: bool) -> Cap:
    believed = _believed(training, size if sampling.single_rows else max(size, len(training)))
    # One heavy row would otherwise buy a cap whose bound the other rows could never pay off.
    caps = candidate_caps(training, top=max(believed * training.recorded or size, 1))
    if held and len(training) and training.ceiling is None:
        caps = _held(caps, training, top=size)
    caps = [replace(cap, believed=believed) for cap in caps]
    # Weights of 0 or b, as in a trial, keep the exact binomial rule.
    binomial = sampling.single_rows and np.isin(training.weight, (0, training.ceiling or 0)).all()
    if not len(training) or (
        binomial
        and training.ceiling
        and not np.any(in_turn(training, training.ceiling, complete=True).correction)
    ):
        return caps[0]
    return caps[int(_prices(caps, training, sampling, size, epsilon).argmin())]


def _held(caps: list[Cap], rows: Ratios, top: float) -> list[Cap]:
    """The caps with the largest excess in these rows' contexts, and one that leaves none."""
    if (supremum := rows.exact_supremum() or np.inf) <= top:
        caps = [*caps, Cap(max(supremum, 1))]
    largest = whole_excess(rows, [cap.value for cap in caps]).max(axis=1).tolist()
    return [replace(cap, most_excess=most) for cap, most in zip(caps, largest, strict=True)]


def _believed(training: Ratios, size: int) -> float:
    if training.trusted is None or not len(training):
        return 0.0
    if training.ceiling:  # No weight within the policies' own bound is a stray one.
        return training.ceiling
    # The fewer rows train, the less far their weights go, but only a column can hold a stray one.
    unseen = 1.0 if training.recorded else max(size // len(training), 1) ** 0.5
    witnessed = _HEADROOM * unseen * np.sort(training.trusted)[-_WITNESSES:][0]
    return float(min(witnessed, max(_MOST_OF_TEST * size, 5)))
