"""How many rows a promise needs, before any are collected."""

import bisect
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from pacopp_stats.calibration.binomial import binomial_cdf
from pacopp_stats.common.arrays import BoolArray, IntArray
from pacopp_stats.common.rounding import number, percent
from pacopp_stats.data.limits import MAX_ACTIONS
from pacopp_stats.errors import PacoppError, checked_share
from pacopp_stats.reporting.render.blocks import Fields
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.sampling.share import SharePlan

# How many rows follow the policy is left to chance. The plan suffices in this share of logs.
_ASSURANCE = 0.95
_FINEST_MARGIN = 1e-5
_MOST_ROWS = 10**15


@dataclass(frozen=True, repr=False)
class RequiredRows(Printable):
    """The size of log that a promise needs.

    Attributes
    ----------
    calibration, total : int
        The rows to calibrate on, and to collect in all.
    followers : int
        How many of the calibration rows must follow the policy.
    epsilon, delta, margin, weight_bound
        As given.
    """

    calibration: int
    total: int
    followers: int
    epsilon: float
    delta: float
    margin: float | None
    weight_bound: float

    def tidy(self) -> pd.DataFrame:
        """The attributes as one row."""
        return pd.DataFrame([asdict(self)]).astype({"margin": float})

    @property
    def _methods(self) -> str:
        return f"By the exact binomial rule, the study was planned to need {self.total:,} rows."

    def summary(self) -> Document:
        """The plan and what it buys."""
        gain = "Finite limits, which may be wide. Give margin= to plan for tight ones."
        if self.margin is not None:
            most = percent(min(1 - self.epsilon + self.margin, 1))
            gain = f"Finite limits whose expected coverage is at most {most}."
        fields = [("Rows", f"{self.total:,} in all, {self.calibration:,} of them to calibrate")]
        if self.weight_bound > 1:
            following = (
                f"At most {number(self.weight_bound)}. At worst one row in "
                f"{number(self.weight_bound)} follows the policy, and {percent(_ASSURANCE)} of "
                f"such logs have the {self.followers:,} that calibration needs."
            )
            fields.append(("Weights", following))
        promise = f"{percent(1 - self.epsilon)} coverage with {percent(1 - self.delta)} confidence"
        return Document(f"Rows needed for {promise}", (Fields("plan", (*fields, ("Gives", gain))),))


def required_rows(
    epsilon: float,
    delta: float,
    *,
    margin: float | None = None,
    weight_bound: float = 1,
    calibration: float | None = None,
) -> RequiredRows:
    """How many rows give finite limits, or limits that are not much wider than they must be.

    Parameters
    ----------
    epsilon, delta : float
        As in `pacopp`. For G groups or compared policies, give ``delta / G``.
    margin : float, optional
        The most by which the expected coverage may exceed ``1 - epsilon``, for the planned log
        and for every larger one.
    weight_bound : float
        The largest weight: 3 for one arm of an even three-arm trial. At 1 the answer is exact.
        Above 1 it suffices in 95% of logs even if every weight is 0 or this bound.
    calibration : float, optional
        The share of rows that will calibrate. By default it is the least that `pacopp` would
        choose for a log of that size. For `Learn` or the paper's methods, give 0.5.

    Returns
    -------
    RequiredRows

    Examples
    --------
    >>> from pacopp_stats.analyses import required_rows
    >>> plan = required_rows(0.1, 0.05)
    >>> plan.calibration, plan.total
    (29, 32)
    """
    epsilon, delta = checked_share("epsilon", epsilon), checked_share("delta", delta)
    share = None if calibration is None else checked_share("calibration", calibration)
    if not isinstance(weight_bound, Real) or not 1 <= weight_bound < math.inf:
        raise PacoppError(
            f"weight_bound={weight_bound!r} cannot bound weights that average 1. Give a finite "
            "number from 1 up: 1 over the lowest chance of an action that the policy takes."
        )
    if margin is not None and (margin := checked_share("margin", margin)) < _FINEST_MARGIN:
        raise PacoppError(
            f"margin={margin!r} is too fine to plan for. Give at least {_FINEST_MARGIN:g}."
        )
    followers, chance = _followers(epsilon, delta, margin or epsilon), 1 / float(weight_bound)
    rows = _first(
        lambda n: special.betainc(followers, n - followers + 1, chance) >= _ASSURANCE, followers
    )
    total = SharePlan(share, thrifty=True, actions=MAX_ACTIONS).total(rows)
    return RequiredRows(rows, total, followers, epsilon, delta, margin, float(weight_bound))


def _followers(epsilon: float, delta: float, margin: float) -> int:
    """The size from which on the binomial rule is finite, and over-covers by at most `margin`."""

    def enough(sizes: IntArray) -> BoolArray:
        # Allowing k misses in M rows gives an expected miscoverage of (k + 1) / (M + 1).
        misses = np.maximum(np.ceil((epsilon - margin) * (sizes + 1) - 1e-9) - 1, 0).astype(int)
        levels = np.full(len(sizes), epsilon), np.full(len(sizes), delta)
        return (misses < sizes) & (binomial_cdf(misses, sizes, *levels) <= delta)

    size = _first(lambda n: bool(enough(np.array([n]))[0]), 1)
    # The coverage is a sawtooth in M. Its teeth, 1 / M high, fall clear within 2 / margin rows.
    while margin < epsilon:
        ahead = size + np.arange(math.ceil(3 / margin))
        if not len(failing := ahead[~enough(ahead)]):
            break
        size = int(failing[-1]) + 1
    return size


def _first(enough: Callable[[int], bool], start: int) -> int:
    """A size that is enough where one fewer is not."""
    stop = start
    while not enough(stop):
        start, stop = stop + 1, 2 * stop
        if stop > _MOST_ROWS:
            raise PacoppError(
                "no log could be large enough for this plan. Raise epsilon or margin, or lower "
                "weight_bound."
            )
    return start + bisect.bisect_left(range(start, stop), True, key=enough)
