"""The distribution of the reward under the target, with a band that holds everywhere at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pacopp_stats.analyses.bounds import Weighed, caps_for, mean_above, unchosen
from pacopp_stats.analyses.cases import Cases, grounds, without_strays
from pacopp_stats.analyses.shared import checked_fit, progress
from pacopp_stats.common.arguments import checked_numbers
from pacopp_stats.common.arrays import FloatArray
from pacopp_stats.common.rounding import percent
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.reporting.canvas import BLUE, Axes, axes, plain
from pacopp_stats.reporting.render.blocks import Block, Fields, Note, Table
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.result import PacoppResult
from pacopp_stats.sampling.units import effective_size

# The levels at which quantiles are bounded: even steps, and these in each tail. More levels make
# finer steps, but each then gets less of delta, so it takes this effective size to halve them.
_STEP, _HALVED_FROM, _TAILS = 0.05, 2_000, (0.025, 0.01, 0.005, 0.002, 0.001)
_FEW_VALUES = 12  # A reward with no more is bounded at its values alone.
# A sum of shares may fall this far short of the level that it equals.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class _Steps:
    """A distribution on a few values, which may be infinite. With none, it is unknown."""

    values: FloatArray
    levels: FloatArray  # the CDF at each, ending at 1

    @classmethod
    def weighted(cls, values: FloatArray, weights: FloatArray) -> _Steps:
        distinct, codes = np.unique(values[weights > 0], return_inverse=True)
        totals = np.bincount(codes, weights[weights > 0]).cumsum()
        return cls(distinct, totals / totals[-1:])

    def cdf(self, reward: FloatArray) -> FloatArray:
        start = 0.0 if len(self.values) else np.nan
        return np.append(start, self.levels)[self.values.searchsorted(reward, side="right")]

    def quantile(self, level: FloatArray) -> FloatArray:
        return np.append(self.values, np.nan)[self.levels.searchsorted(level * (1 - _ROUNDING))]

    def cvar(self, level: FloatArray) -> FloatArray:
        """The mean of the lowest share."""
        if not len(self.values):
            return np.full(len(level), np.nan)
        starts = np.append(0.0, self.levels)
        last = self.levels.searchsorted(level * (1 - _ROUNDING))
        masses = np.diff(starts)
        with np.errstate(invalid="ignore"):  # An infinite value with no mass adds nothing.
            sums = np.append(0.0, np.where(masses > 0, masses * self.values, 0).cumsum())
        return (sums[last] + (level - starts[last]) * self.values[last]) / level


@dataclass(frozen=True, eq=False, repr=False)
class RewardDistribution(Printable):
    """The reward's distribution under the target.

    Every bound that it gives holds at once, with probability ``1 - delta``.
    """

    delta: float
    _estimate: _Steps
    # The distributions in the band whose rewards are least and greatest.
    _worst: _Steps
    _best: _Steps
    _reward: str
    _scenario: str
    _grounds: tuple[tuple[str, str], ...]
    _horizon: float | None

    def cdf(self, r: ArrayLike) -> pd.DataFrame:
        """The chance of a reward of at most `r`: `estimate`, `conf_low` and `conf_high`."""
        r = checked_numbers("r", r, lambda r: ~np.isnan(r), "rewards, not NaN").ravel()
        return _frame("r", r, [each.cdf(r) for each in (self._estimate, self._best, self._worst)])

    def survival(self, r: ArrayLike) -> pd.DataFrame:
        """The chance of a reward above `r`; at a censored time's horizon, that of reaching it."""
        wanted = f"times up to the horizon, {self._horizon:g}" if self._horizon else "rewards"
        r = checked_numbers("r", r, lambda r: r <= (self._horizon or np.inf), wanted).ravel()
        at = np.where(r == self._horizon, np.nextafter(r, 0), r)
        laws = (self._estimate, self._worst, self._best)
        return _frame("r", r, [1 - each.cdf(at) for each in laws])

    def quantile(self, q: ArrayLike) -> pd.DataFrame:
        """The least reward that a share `q` of cases do not exceed, with its bounds."""
        q, laws = _checked_levels(q), (self._estimate, self._worst, self._best)
        return _frame("q", q, [each.quantile(q) for each in laws])

    def cvar(self, q: ArrayLike) -> pd.DataFrame:
        """The mean of the lowest share `q` of rewards. Its floor needs a `reward_range`."""
        q, laws = _checked_levels(q), (self._estimate, self._worst, self._best)
        return _frame("q", q, [each.cvar(q) for each in laws])

    def tidy(self) -> pd.DataFrame:
        """The CDF and its band at each reward `r` where the band steps."""
        return self.cdf(self._best.values[:-1]).reset_index()

    @property
    def _methods(self) -> str:
        return (
            "The outcome's distribution was estimated by weighting. Its band holds everywhere at "
            f"once with {percent(1 - self.delta)} confidence, by Gaffke's test at a grid of "
            "quantiles with Bonferroni's correction."
        )

    def summary(self) -> Document:
        """Some quantiles, and the means of the lowest rewards."""
        headers = ["Share", "Estimate", "At least", "At most"]
        quantiles, tails = (
            table.rename(index=percent).reset_index().set_axis(headers, axis="columns")
            for table in (self.quantile([0.05, 0.25, 0.5, 0.75, 0.95]), self.cvar([0.1, 0.25]))
        )
        promise = f"With {percent(1 - self.delta)} confidence, all these bounds hold at once."
        blocks: list[Block] = [
            Table("quantiles", quantiles, "Quantiles"),
            Table("cvar", tails, "Mean of the lowest share of cases (CVaR)"),
            Fields("promise", (("Promise", promise), *self._grounds)),
        ]
        if self._horizon:
            curve = 100 * self.survival(self._horizon * np.arange(1, 6) / 5).round(3)
            curve = curve.reset_index().set_axis(["Time", *headers[1:]], axis="columns")
            blocks[:2] = Table("survival", curve, "Survival, in % of cases"), blocks[0]
        notes = [
            "There are no estimates, since rewards that the policy would earn are missing."
            * (not len(self._estimate.values)),
            "Fit with a reward_range for finite bounds in the tails."
            * bool(np.isinf(self._worst.values[0])),
        ]
        title = f"Distribution of {self._reward} {self._scenario}"
        return Document(title, (*blocks, Note(" ".join(notes))))

    def plot(self, ax: Axes | None = None) -> Axes:
        """The estimated CDF inside its band; for a censored time, the survival curve."""
        ax, points = axes(ax), self._best.values[:-1]
        ends = (points[0], points[-1]) if len(points) else (0, 1)
        room = 0.05 * ((ends[1] - ends[0]) or 1)
        curve, meaning, corner = self.cdf, "share of cases at or below", "upper left"
        if self._horizon:
            curve, meaning, corner = self.survival, "share of cases that last longer", "lower left"
            ends, room = (0, self._horizon), 0
        band = curve(np.union1d(points, np.linspace(ends[0] - room, ends[1] + room, 500)))
        label = f"{percent(1 - self.delta)} band"
        shade: Any = {"color": BLUE, "alpha": 0.2, "linewidth": 0, "label": label}
        ax.fill_between(band.index, band["conf_low"], band["conf_high"], step="post", **shade)
        ax.step(band.index, band["estimate"], where="post", color=BLUE, label="estimate")
        ax.set(xlabel=plain(self._reward), ylabel=meaning, ylim=(0, 1.01))
        ax.set_title(plain(f"{'Survival' if self._horizon else 'Distribution'} {self._scenario}"))
        ax.legend(frameon=False, loc=corner)
        return ax


def _frame(name: str, at: FloatArray, columns: list[FloatArray]) -> pd.DataFrame:
    names = ["estimate", "conf_low", "conf_high"]
    return pd.DataFrame(np.transpose(columns), pd.Index(at, name=name), names)


def _checked_levels(q: ArrayLike) -> FloatArray:
    wanted = "shares above 0 and at most 1, such as 0.1 for 10%"
    return checked_numbers("q", q, lambda q: (q > 0) & (q <= 1), wanted).ravel()


def reward_distribution(fit: PacoppResult, *, group: object = None) -> RewardDistribution:
    """The distribution of the reward under a fit's target, over all contexts.

    The band holds at all rewards at once with the fit's `delta`, at any sample size. Whatever the
    log cannot show widens it.

    Parameters
    ----------
    fit : PacoppResult
    group : label, optional
        One of the fit's `by` groups. By default, all rows.

    Returns
    -------
    RewardDistribution

    Notes
    -----
    At each of K fixed levels, the calibration's own test bounds the quantile from above and from
    below. It also bounds the CDF at any value that many training rewards share. Each bound gets an
    equal part of δ. A CDF never falls, so they also hold between the points.

    Examples
    --------
    >>> from pacopp_stats import pacopp, simulate
    >>> from pacopp_stats.analyses import reward_distribution
    >>> log = simulate("trial")
    >>> fit = pacopp(log.formula, log.data, log.policy, behavior=log.behavior)
    >>> median = reward_distribution(fit).quantile(0.5).iloc[0]
    >>> bool(median["conf_low"] < 1 < median["conf_high"])
    True
    """
    own = checked_fit(fit, "reward_distribution")
    log, (low, high) = own.log, own.log.reader.reward_range
    reward, cases = log.rows.reward, Cases.of(log, group)
    points, at_most, at_least = _bounded(own, cases)
    ceiling = np.append(1 - np.maximum.accumulate(at_least[::-1])[::-1], 1)
    # Weights that happen to average over 1 can make the two sides cross.
    floor = np.minimum(np.maximum.accumulate(at_most), ceiling[1:])
    weight = own.weighting.weight * without_strays(own, cases).shares()
    known = not weight[np.isnan(reward)].any()
    return RewardDistribution(
        own.options.delta,
        _Steps.weighted(reward, weight * known),
        _Steps(np.append(low, points), ceiling),
        _Steps(np.append(points, high), np.append(floor, 1)),
        log.reader.reward_name,
        log.scenario(own.weighting.asked) + cases.words,
        grounds(own),
        log.reader.horizon,
    )


def _bounded(fit: Fit, cases: Cases) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Some rewards in order, and the shares that are surely at most and at least each."""
    caps, calibrating = caps_for(fit), fit.log.split.calibrating
    tested = Weighed.of(fit, unchosen(fit, cases, caps), caps).without_idle()
    uncensored = tested.by_misses or tested
    worth = effective_size(uncensored.sampling.means(uncensored.weights.credit))
    step = _STEP / (1 + (worth > _HALVED_FROM))
    # It takes some seven rows beyond a quantile to bound it.
    tails = np.array([level for level in _TAILS if 7 / max(worth, 1) < level < step])
    levels = np.concatenate([tails, np.arange(1, round(1 / step)) * step, 1 - tails])
    taught = (
        cases.among(~calibrating).shares() * fit.weighting.weight * ~np.isnan(fit.log.rows.reward)
    )
    law = _Steps.weighted(fit.log.rows.reward, taught)
    # One heavy row is no heap.
    tied = pd.Series(fit.log.rows.reward[taught > 0]).value_counts().sort_index().to_numpy() > 2
    heaps, sides = law.values[tied & (np.diff(law.levels, prepend=0) > step)], 3
    if tied.all() and 0 < len(tied) <= _FEW_VALUES:
        heaps, levels, sides = law.values, levels[:0], 2
    alpha = fit.options.delta / (2 * len(levels) + sides * len(heaps))
    found: list[tuple[float, float, float]] = []
    for level in progress(levels.tolist(), "levels"):
        # Over this share, and so the quantile at the level itself is bounded too.
        found.append((tested.quantile_above(1, level, alpha), level, 0))
        found.append((-tested.quantile_above(-1, level, alpha), 0, level + 1e-10))
    held = Weighed.of(fit, cases.among(calibrating), caps).without_idle() if len(heaps) else tested
    for heap in heaps.tolist():
        parts = (held.reward <= heap, held.reward >= heap, held.reward > heap)[:sides]
        below, at, *above = (min(mean_above([(held, 1.0 * part, 1)], alpha), 1) for part in parts)
        found += [(heap, below, at), *((np.nextafter(heap, np.inf), 0, each) for each in above)]
    table = pd.DataFrame(found).groupby(0).max().drop([-np.inf, np.inf], errors="ignore")
    table = table.loc[: fit.log.reader.horizon]
    return table.index.to_numpy(float), table[1].to_numpy(float), table[2].to_numpy(float)
