"""Bounds on means and quantiles that hold at any sample size.

They test the same terms as calibration does. A row's capped weight and excess have a known mean, so
setting them against its credit removes the noise of how many rows happened to follow the target. In
a trial, that leaves just the arm's own rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pacopp_stats.analyses.cases import Cases, held_out
from pacopp_stats.calibration.gaffke import ratio_lower_bound
from pacopp_stats.calibration.terms import Scored
from pacopp_stats.calibration.threshold import find_threshold
from pacopp_stats.common.arrays import FloatArray, members
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.pipeline.weigh import choose_caps
from pacopp_stats.sampling.units import Sampling
from pacopp_stats.weights.caps import Cap, Weights, cap_weights


@dataclass(frozen=True, eq=False)
class Weighed:
    """Some rows' rewards, and weights under which a missing reward earns no credit."""

    reward: FloatArray
    weights: Weights
    sampling: Sampling
    # For censored times, the same rows as calibration has them. To count the early events is far
    # less noisy than to count those that outlast them.
    by_misses: Weighed | None = None

    @classmethod
    def of(cls, fit: Fit, cases: Cases, caps: Sequence[Cap]) -> Weighed:
        log, rows, ratios = fit.log, np.flatnonzero(cases.chosen), fit.weighting.ratios
        lines, bound, most = np.empty((3, len(rows))), 0.0, 0.0
        for cap, own in zip(caps, members(log.split.group[rows], len(caps)), strict=True):
            if len(own):
                (each,) = cap_weights(ratios.take(rows[own]), [cap])
                lines[:, own] = each.capped, each.excess, each.credit
                bound, most = max(bound, each.bound), max(most, each.most_surcharge)
        reward, sampling = log.rows.reward[rows], cases.sampling.take(rows)
        lines[2, np.isnan(reward)] = 0
        # A weighted cluster has a part of its own in each group.
        parts = sampling.presence(len(rows))
        (capped, excess, credit), scale = lines * parts, parts.max(initial=1)
        weights = Weights(capped, excess, credit, bound * scale)
        if ratios.uncapped is None or ratios.markup is None or ratios.at_least is None:
            return cls(reward, weights, sampling)
        marked = replace(
            weights,
            surcharge=np.maximum(ratios.markup[rows] * capped, -credit),
            most_surcharge=most * scale,
        )
        by_misses = cls(np.fmin(reward, ratios.at_least[rows]), marked, sampling)
        return cls(
            reward, replace(weights, credit=credit * ratios.uncapped[rows]), sampling, by_misses
        )

    def quantile_above(self, sign: int, level: float, alpha: float) -> float:
        """A value that over this share of the rewards, times `sign`, do not exceed."""
        if self.by_misses and sign < 0:
            return self.by_misses.quantile_above(sign, level, alpha)
        scores = np.fmin(sign * self.reward, np.inf)  # A missing reward is never covered.
        evidence = Scored(np.zeros(0, int), scores, self.weights, self.sampling).evidence(1 - level)
        return find_threshold(evidence, alpha).threshold

    def without_idle(self) -> Weighed:
        """Units whose terms are always 0 only cost time. The rest are searched faster in order."""
        weights, sampling = self.weights, self.sampling
        sizes = weights.capped + np.abs(weights.excess) + weights.credit
        rows = np.flatnonzero(sampling.spread(sampling.sums(sizes) > 0))
        rows = rows[self.reward[rows].argsort()]
        lines = {name: line[rows] for name, line in vars(weights).items() if np.ndim(line) == 1}
        by_misses = self.by_misses and self.by_misses.without_idle()
        return Weighed(self.reward[rows], replace(weights, **lines), sampling.take(rows), by_misses)


def mean_above(parts: Sequence[tuple[Weighed, FloatArray, float]], alpha: float) -> float:
    """A bound from below on the sum of some targets' means of values that are never negative.

    Each part has a target's rows, their values, and a guess at its share of the sum. The guesses
    add up to 1, and any will do that were made on other rows.
    """
    earned, mass, most = np.zeros(()), np.zeros(()), 0.0
    for each, values, share in parts:
        weights, means = each.weights, each.sampling.means
        earned = earned + means(weights.credit * np.nan_to_num(values))
        mass = mass + share * means(weights.capped + weights.excess)
        most += share * weights.bound
    if not earned.any():
        return 0.0
    return ratio_lower_bound(earned, mass, most, alpha, earned.sum() / max(mass.sum(), most))


def caps_for(fit: Fit, variance: float | None = None) -> tuple[Cap, ...]:
    """The fit's own caps, or those that suit values from 0 to 1 with this variance."""
    if variance is None and not fit.options.method.rejects:
        return fit.weighting.caps
    return choose_caps(fit.log, fit.weighting.ratios, variance)


def unchosen(fit: Fit, cases: Cases, caps: Sequence[Cap]) -> Cases:
    """The cases that did not choose these caps. A fitted model has seen them all in any case."""
    free = bool(fit.weighting.logger.basis) or all(cap.complete for cap in caps)
    return held_out(fit, cases) if free else cases.among(fit.log.split.calibrating)


def mean_bounds(fit: Fit, base: Fit | None, cases: Cases, alpha: float) -> FloatArray:
    """On the mean reward, or on its difference from that under `base`, given the reward's range."""
    low, high = fit.log.reader.reward_range
    ends = np.array([low, high] if base is None else [low - high, high - low])
    if not np.isfinite(ends).any():
        return ends
    taught = fit.log.rows.reward[fit.log.split.training]
    variance, place = None, 0.5
    if np.isfinite(high - low) and len(taught := taught[~np.isnan(taught)]):
        scaled = (taught - low) / (high - low)
        variance, place = float(np.clip(scaled.var(), 1e-6, 0.25)), float(scaled.mean())
    caps = caps_for(fit, variance)
    cases = unchosen(fit, cases, caps) if base is None else cases.among(fit.log.split.calibrating)
    own = Weighed.of(fit, cases, caps)
    other = base and Weighed.of(base, cases, caps_for(base, variance))
    bounds = ends.copy()
    for side, (near, far, share) in enumerate([(low, high, place), (high, low, 1 - place)]):
        if np.isfinite(ends[side]):
            parts = [(own, np.abs(own.reward - near), share if other else 1.0)]
            parts += [(other, np.abs(own.reward - far), 1 - share)] if other else []
            bounds[side] += (1 - 2 * side) * mean_above(parts, alpha / 2)
    # Weights that happen to average over 1 can make the two cross.
    return np.sort(bounds.clip(*ends))
