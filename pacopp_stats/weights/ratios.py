"""A target against a logger: each row's weight, the target's mass above a cap, and the supremum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy import special

from pacopp_stats.common.arrays import (
    Array,
    BoolArray,
    FloatArray,
    Selection,
    blocks,
    jitter,
    picked,
)
from pacopp_stats.policies.catalogues import Catalogue, Labels
from pacopp_stats.policies.distributions import Actions, Categorical, Density, Doses, Normal
from pacopp_stats.policies.mixtures import Point

# Far beyond any useful weight, and small enough to square and sum.
_LOG_LARGEST = 230.0
# No log is large enough to calibrate on such a bound, and claiming it would hide a lack of overlap.
USELESS_BOUND = 1e7
_BY_ROW = (
    "beyond",
    "agreement",
    "markup",
    "uncapped",
    "population",
    "unreached",
    "members",
    "at_least",
    "lead",
)


def density_ratio(log_target: FloatArray, log_logger: FloatArray) -> FloatArray:
    with np.errstate(invalid="ignore"):
        return np.exp(np.fmin(log_target - log_logger, _LOG_LARGEST))


@dataclass(frozen=True, eq=False)
class Ratios:
    """The weight w of each row, and the two distributions that it is the ratio of."""

    weight: FloatArray
    # The part of w that may be credited above the cap; None if it all rests on a fitted model.
    trusted: FloatArray | None
    target: Actions | None  # None where only its chance of the action taken is known
    logger: Density
    # A bound on w in every possible context. It follows from the policies, never from rows.
    ceiling: float | None = None
    # For a target that moves the logged dose: whether it moves this row's to where the logger
    # never goes. A fitted density blurs a hard edge, and this does not.
    beyond: BoolArray | None = None
    # Where `logger` is only a guess at the policy behind a column of propensities: its chance of
    # the action taken, over the column's.
    agreement: FloatArray | None = None
    # Whether the target does as the logger did, so that each law has one node: the action taken.
    as_taken: bool = False
    # Whether the logger is an estimate, which may be held to its range over the log's contexts.
    estimated: bool = False
    # Whether the chances were read from a column, in which any one value may be corrupt.
    recorded: bool = False
    # A miss counts for 1 + `markup` times its weight. That adds at most `most_markup` times the
    # weight, plus `most_added`.
    markup: FloatArray | None = None
    most_markup: float = 0.0
    most_added: float = 0.0
    # The product of the factors that read the outcome, whose excess is unknown.
    uncapped: FloatArray | None = None
    # Where it is not NaN, the test knows only that the reward lies from here to the range's top.
    at_least: FloatArray | None = None
    # The population's factor u, which is part of the weight, and its bound. The target's mass in
    # a row's context is u and not 1, and `unreached` more is out of the log's sight.
    population: FloatArray | None = None
    most_population: float = 1.0
    unreached: FloatArray | None = None
    # How much of the population each row itself is. Given its context, the mean of that is u.
    members: FloatArray | None = None
    # With several stages, the two laws are the first action's, and its weight is the `lead`. Each
    # later step has ratios of its own, which count in the rows that are marked.
    lead: FloatArray | None = None
    later: tuple[tuple[Ratios, BoolArray], ...] = ()
    # The share of the weight that the logger's model may have put on the wrong rows.
    misplaced: float = 0.0

    @classmethod
    def unweighted(cls, size: int) -> Ratios:
        """The weights of rows that already follow the target."""
        ones, taken = np.ones(size), Categorical.constant(np.ones(1))
        return cls(ones, ones, taken, taken, ceiling=1.0, as_taken=True)

    def __len__(self) -> int:
        return len(self.weight)

    @property
    def opaque(self) -> bool:
        """Whether either policy's chances of the actions not taken are unknown."""
        return self.target is None or self.agreement is not None

    @property
    def stated(self) -> bool:
        """Whether each weight is no more than the ratio of two stated tables of chances."""
        tables = isinstance(self.target, Categorical) and isinstance(self.logger, Categorical)
        others = self.recorded or self.as_taken or self.later or self.population is not None
        return tables and self.trusted is self.weight and not others

    @property
    def untried(self) -> tuple[object, ...]:
        """The labels that the target chooses and the log never has."""
        return self.target.untried if isinstance(self.target, Labels) else ()

    @property
    def sizes(self) -> FloatArray | float:
        return 1.0 if self.population is None else self.population

    @property
    def most_excess(self) -> float:
        return self.most_population + (
            0 if self.unreached is None else self.unreached.max(initial=0)
        )

    def among(self, sizes: FloatArray, members: FloatArray | None = None) -> Ratios:
        """For a population in which each row's context has so many times its share in the log."""
        members = sizes if members is None else members
        population = self.sizes * sizes
        return replace(
            self.bounded(float(population.max(initial=0)) or 1),
            weight=self.weight * sizes,
            trusted=None if self.trusted is None else self.trusted * sizes,
            lead=None if self.lead is None else self.lead * sizes,
            population=population,
            unreached=None if self.unreached is None else self.unreached * sizes,
            members=members if self.members is None else self.members * members,
        )

    def bounded(self, most: float) -> Ratios:
        """With this bound on the population's factor."""
        ceiling = self.ceiling and self.ceiling / self.most_population * most
        return replace(self, most_population=most, ceiling=ceiling)

    def for_outcome(self, weight: FloatArray) -> FloatArray:
        """What a row's reward stands for, given its weight or a part of that."""
        return weight if self.uncapped is None else weight * self.uncapped

    def marked_up(self, markup: FloatArray, most: float) -> Ratios:
        """With each miss counted 1 + `markup` times more. No credit above the cap is then safe."""
        added = (1 + most) * self.most_added
        if self.markup is not None:
            markup = (1 + self.markup) * (1 + markup) - 1
            most = (1 + self.most_markup) * (1 + most) - 1
        return replace(self, trusted=None, markup=markup, most_markup=most, most_added=added)

    def with_censoring(self, factor: FloatArray, held: FloatArray, most: float) -> Ratios:
        """With a factor that reads the outcome. As `held` for the test, it adds up to `most`."""
        added = (1 + self.most_markup) * most
        return replace(self.marked_up(held - 1, 0), uncapped=factor, most_added=added)

    def take(self, rows: Selection) -> Ratios:
        def some(values: Array | None) -> Any:
            return None if values is None else picked(values, rows)

        weight = self.weight[rows]
        return replace(
            self,
            weight=weight,
            trusted=weight if self.trusted is self.weight else some(self.trusted),
            target=self.target and self.target.take(rows),
            logger=self.logger.take(rows),
            later=tuple((step.take(rows), active[rows]) for step, active in self.later),
            **{name: some(vars(self)[name]) for name in _BY_ROW},
        )

    def excess(self, caps: Sequence[float]) -> FloatArray:
        """The target's mass above each cap, as caps by rows, if `logger` is right."""
        limits = np.array(caps, dtype=float)[:, None]
        if self.population is None:
            return self.excess_above(np.broadcast_to(limits, (len(caps), len(self))))
        excess = self.population * self.excess_above(limits / np.maximum(self.population, 1e-100))
        return excess if self.unreached is None else excess + self.unreached

    def excess_above(self, caps: FloatArray) -> FloatArray:
        """For a target of mass 1, where each row has caps of its own."""
        excess = np.ones(caps.shape)
        if self.target is None:
            # At worst, the whole target goes to the logger's rarest action.
            rarest: Any = (
                self.logger.chances.min(axis=0) if isinstance(self.logger, Categorical) else 0
            )
            rarest = self.logger.floor.min() if isinstance(self.logger, Catalogue) else rarest
            return (excess - caps * rarest).clip(0)
        nodes = int(np.clip(2_000_000 // max(len(self), 1), 8, 32))
        if isinstance(self.target, Catalogue) and all(
            isinstance(p, Point) for p in self.target.parts
        ):
            nodes = min(nodes, 4 * len(self.target.parts) - 3)
        for block in blocks(len(self), nodes):
            target, logger = self.target.take(block), self.logger.take(block)
            if isinstance(target, Normal) and isinstance(logger, Normal):
                excess[:, block] = gaussian_excess(target, logger, caps[:, block])
                continue
            wanted, offered = _masses(target, logger, block, nodes)
            if self.beyond is not None:
                excess[:, block] += self.beyond[block] - (wanted * (offered == 0)).sum(axis=0)
            for row, cap in zip(excess, caps, strict=True):
                row[block] -= np.minimum(wanted, cap[block] * offered).sum(axis=0)
        excess[excess < 1e-12] = 0
        return np.minimum(excess, 1, out=excess)

    def correction(self, cap: FloatArray | float) -> FloatArray | float:
        """What makes up, on average, for any error in a guessed logger's excess.

        For any fixed b(s, a) >= 0, b(s, A) / p averages at most the sum of b over the actions.
        With b = max(cap * guess - target, 0), that sum is cap - 1 + the guess's excess. So the
        capped weight, that excess and this add up to at least 1 on average, whatever the guess.
        It is 0 wherever the guess agrees with the column.
        """
        if self.agreement is None:
            return 0.0
        spare = np.maximum(cap * self.agreement - self.weight, 0)
        # Raising a term is always safe, and stops one tiny propensity from carrying the test.
        return np.maximum(cap - spare, -cap) - np.minimum(self.weight, cap)

    def exact_supremum(self) -> float | None:
        """The largest weight that any action could have in these contexts, if in closed form."""
        target, logger = self.target, self.logger
        if self.lead is not None:
            first = replace(self, weight=self.lead, lead=None, later=())
            each = (step.exact_supremum() for step in (first, *(step for step, _ in self.later)))
            return math.prod(max(most or np.inf, 1) for most in each)
        if self.untried:
            return np.inf
        if self.opaque:
            return max(float(self.weight.max()), 1.0)
        if self.unreached is not None:
            return None
        if isinstance(target, Normal) and isinstance(logger, Normal):
            return self.most_population * _gaussian_supremum(target, logger)
        if not (isinstance(target, Categorical) and isinstance(logger, Categorical)):
            return None
        with np.errstate(all="ignore"):
            pairs = zip(target.chances, logger.chances, strict=True)
            return max(float(np.fmax.reduce(self.sizes * e / b, initial=0)) for e, b in pairs)

    def supremum(self) -> float:
        """The same, searching a fine grid of the target's doses where there is no closed form."""
        if (exact := self.exact_supremum()) is not None:
            return exact
        levels = special.ndtr(np.linspace(-7, 7, 281))[:, None]
        largest = float(self.weight.max())
        for block in blocks(len(self), len(levels)):
            target = cast(Doses, self.target).take(block)
            doses = target.quantile(levels) + np.zeros(block.stop - block.start)
            logger = self.logger.take(block)
            ratio = density_ratio(target.log_density(doses), logger.log_density(doses))
            # A ratio that still climbs at the far end of a tail has no bound.
            if (ratio[[0, -1]] > 1.001 * ratio[[1, -2]]).any() or ratio.max() > 1e99:
                return np.inf
            largest = max(largest, float(ratio.max()))
        return largest


def _masses(
    target: Actions, logger: Density, block: slice, nodes: int
) -> tuple[FloatArray | float, FloatArray]:
    """The target's and the logger's mass on each action, or on equal slices of the target."""
    if isinstance(target, Categorical):
        return target.chances, cast(Categorical, logger).chances
    # Staggered from row to row, the nodes' errors cancel in the mean, even at a density's edge.
    offset = jitter(block.stop - block.start)
    doses = target.quantile((np.arange(nodes)[:, None] + offset) / nodes)
    offered = logger.log_density(doses)
    ratio = np.where(offered > -np.inf, density_ratio(offered, target.log_density(doses)), 0)
    return 1 / nodes, ratio / nodes


def gaussian_excess(target: Normal, logger: Normal, cap: FloatArray) -> FloatArray:
    """In the target's z-score, log(w / cap) is a quadratic: integrate where it is positive."""
    ratio, gap = target.sd / logger.sd, (target.mean - logger.mean) / logger.sd
    with np.errstate(all="ignore"):
        a, b, c = (ratio**2 - 1) / 2, gap * ratio, gap**2 / 2 - np.log(ratio * cap)
        discriminant = b**2 - 4 * a * c
        half = -(b + np.copysign(np.sqrt(discriminant), b)) / 2
        low, high = np.minimum(half / a, c / half), np.maximum(half / a, c / half)

        def mass(low: FloatArray, high: FloatArray) -> FloatArray:
            tails = special.ndtr(low) + special.ndtr(-high)
            return np.where(a < 0, 1 - tails, tails)

        excess = mass(low, high) - cap * mass(gap + ratio * low, gap + ratio * high)
    return np.where((discriminant > 0) & (cap > 0), excess, 1 - cap).clip(0, 1)


def _gaussian_supremum(target: Normal, logger: Normal) -> float:
    gap, room = np.square(target.mean - logger.mean), np.square(logger.sd) - np.square(target.sd)
    if np.any((room < 0) | ((room == 0) & (gap > 0))):
        return np.inf
    with np.errstate(over="ignore"):
        return float(np.max(logger.sd / target.sd * np.exp(gap / (2 * np.where(room, room, 1)))))


def policy_ceiling(target: Actions | None, logger: Density) -> float | None:
    """The bound on w that the target's ceilings and the logger's floors give, if they give one."""
    if target is None and isinstance(logger, Categorical):
        target = Categorical(logger.chances)
    if isinstance(target, Labels) and isinstance(logger, Labels) and not target.untried:
        with np.errstate(all="ignore"):
            bound = np.fmax.reduce(np.divide(target.ceiling, logger.floor), axis=None)
    elif isinstance(target, Normal) and isinstance(logger, Normal):
        fixed = not any(map(np.ndim, (target.mean, target.sd, logger.mean, logger.sd)))
        bound = _gaussian_supremum(target, logger) if fixed else np.inf
    else:
        return None
    return float(bound) if bound < USELESS_BOUND else None
