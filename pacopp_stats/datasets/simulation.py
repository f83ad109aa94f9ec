"""Simulated logs whose true miscoverage can be computed."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pacopp_stats.common.arguments import as_seed, checked_count, one_of
from pacopp_stats.common.arrays import FloatArray, IntArray
from pacopp_stats.policies import Always, Discrete, EpsilonGreedy, Gaussian, Policy, Rule, Uniform

# From contexts and a random stream to the logged actions, their chances and their rewards.
Draw = Callable[[FloatArray, np.random.Generator], tuple[Any, FloatArray, FloatArray]]
# Noise this large has a CDF of 0 or 1. It stands in for an infinite limit, which would give NaN.
_FAR = 99


@dataclass(frozen=True)
class _Scenario:
    policy: Policy
    behavior: Policy
    context_sd: float
    draw: Draw
    # The chance, under the target, of a reward no larger than r in context s.
    cdf: Callable[[FloatArray, FloatArray], FloatArray]


def _doses(slope: float, intercept: float, sd: float, mean: str) -> _Scenario:
    """The paper's world: the reward is s + a, plus N(0, 1) and U(-2, 2) noise."""

    def draw(s: FloatArray, rng: np.random.Generator) -> tuple[Any, FloatArray, FloatArray]:
        z = rng.standard_normal(len(s))
        dose = s / 4 + 2 * z
        return dose, _bell(z) / 2, rng.normal(s + dose) + rng.uniform(-2, 2, len(s))

    def cdf(s: FloatArray, r: FloatArray) -> FloatArray:
        # A normal plus a uniform: the mean of a normal CDF, whose integral is z * Phi + phi.
        spread = np.hypot(sd, 1)
        noise = np.clip(r - s - slope * s - intercept, -_FAR, _FAR)
        z = (noise + np.array([[2], [-2]])) / spread
        integral = z * special.ndtr(z) + _bell(z)
        return spread / 4 * (integral[0] - integral[1])

    return _Scenario(Gaussian(mean, sd), Gaussian("s / 4", 2), 2.0, draw, cdf)


def _bell(z: FloatArray) -> FloatArray:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def _arms(
    policy: Policy,
    behavior: Policy,
    target: Callable[[FloatArray], Any],
    chances: Callable[[FloatArray], FloatArray],
    sd: Callable[[FloatArray, Any], FloatArray],
) -> _Scenario:
    """A normal reward with mean s + a / 2. `chances` are rows by arms."""

    def draw(s: FloatArray, rng: np.random.Generator) -> tuple[Any, FloatArray, FloatArray]:
        table = chances(s)
        arm = (rng.random((len(s), 1)) > table.cumsum(axis=1)[:, :-1]).sum(axis=1)
        return arm, table[np.arange(len(s)), arm], rng.normal(s + arm / 2, sd(s, arm))

    def cdf(s: FloatArray, r: FloatArray) -> FloatArray:
        return special.ndtr((r - s - target(s) / 2) / sd(s, target(s)))

    return _Scenario(policy, behavior, 1.0, draw, cdf)


def _sd_by_arm(s: FloatArray, arm: Any) -> FloatArray:
    return 1 + arm / 4


def _even(s: FloatArray) -> FloatArray:
    return np.full((len(s), 3), 1 / 3)


def _greedy() -> _Scenario:
    usual, new = (-0.7, 0, 0.7), (-0.9, 0.2, 0.9)

    def rule(cuts: tuple[float, ...]) -> Rule:
        return Rule(" + ".join(f"1 * (s >= {cut})" for cut in cuts))

    def target(s: FloatArray) -> IntArray:
        return np.digitize(s, new)

    def chances(s: FloatArray) -> FloatArray:
        return 0.05 + 0.8 * np.eye(4)[np.digitize(s, usual)]

    return _arms(rule(new), EpsilonGreedy(rule(usual), 0.2), target, chances, _sd_by_arm)


def _softmax(slope: float) -> _Scenario:
    def chances(s: FloatArray) -> FloatArray:
        return special.softmax(np.outer(s, [0, slope, -slope]), axis=1)

    def softmax(frame: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(chances(frame["s"].to_numpy()))

    def sd(s: FloatArray, arm: Any) -> FloatArray:
        return 0.5 + 0.7 * abs(s)

    return _arms(Always(1), Discrete(softmax), lambda s: 1, chances, sd)


SCENARIOS = {
    "paper": _doses(0.25, 0, 1, "s / 4"),
    "dose_shift": _doses(0.5, 1, 1.5, "s / 2 + 1"),
    "trial": _arms(Always(2), Uniform([0, 1, 2]), lambda s: 2, _even, _sd_by_arm),
    "greedy": _greedy(),
    "softmax": _softmax(0.6),
    "poor_overlap": _softmax(1.2),
}


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated log and the truth behind it.

    Attributes
    ----------
    data : DataFrame
        The context `s`, the action `a`, the reward `r` and the action's `propensity`.
    formula : str
    policy, behavior : Policy
        The target, and the policy that chose the logged actions.
    """

    data: pd.DataFrame = field(repr=False)
    formula: str
    policy: Policy
    behavior: Policy
    _scenario: _Scenario = field(repr=False)

    def contexts(self) -> tuple[FloatArray, FloatArray]:
        """Nodes for integrating over the context, and their masses."""
        # The midpoint rule out to 7 standard deviations. No jump in a target falls on a node.
        z = (np.arange(-1400, 1400) + 0.5) / 200
        return z * self._scenario.context_sd, _bell(z) / _bell(z).sum()

    def cdf(self, s: FloatArray, reward: FloatArray) -> FloatArray:
        """The true chance, under the target, of at most this reward in each context."""
        return self._scenario.cdf(s, reward)

    def miscoverage(self, fit: Any) -> float:
        """The share of rewards under the target that a fit's limits miss, by quadrature.

        It is a share of the cases that the fit speaks for.
        """
        s, mass = self.contexts()
        if hasattr(fit, "supports"):
            spoken = fit.supports({"s": s}).to_numpy()
            s, mass = s[spoken], mass[spoken] / mass[spoken].sum()
        with warnings.catch_warnings():  # The outer nodes lie beyond any small log.
            warnings.filterwarnings("ignore", "s is far outside")
            sets = getattr(fit, "predict_sets", fit.predict)(pd.DataFrame({"s": s}))
        s, mass = s[sets.index], mass[sets.index]
        inside = self.cdf(s, sets["upper"].to_numpy()) - self.cdf(s, sets["lower"].to_numpy())
        return max(0.0, float(1 - mass @ inside))


def simulate(
    scenario: str = "paper", n: int = 2000, *, seed: int | np.random.Generator | None = 0
) -> Simulation:
    """Draw a log from a world in which the truth is known.

    Parameters
    ----------
    scenario : {"paper", "dose_shift", "trial", "greedy", "softmax", "poor_overlap"}
        The first two have a continuous action.
    n : int
        The number of rows.
    seed : int, Generator or None

    References
    ----------
    The "paper" world is that of section 4 of Wan, Li and Wu (2025), *PAC Off-Policy Prediction in
    Contextual Bandits*.

    Examples
    --------
    >>> from pacopp_stats import pacopp
    >>> log = simulate("paper", 2000)
    >>> fit = pacopp(log.formula, log.data, log.policy, behavior=log.behavior)
    >>> 0.05 < log.miscoverage(fit) < 0.12
    True
    """
    world = SCENARIOS[one_of("scenario", scenario, SCENARIOS)]
    n, rng = checked_count("n", n), np.random.default_rng(as_seed(seed))
    s = rng.normal(0, world.context_sd, n)
    action, propensity, reward = world.draw(s, rng)
    data = pd.DataFrame({"s": s, "a": action, "r": reward, "propensity": propensity})
    return Simulation(data, "r ~ s | a", world.policy, world.behavior, world)
