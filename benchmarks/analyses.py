"""Simulations that check each analysis against a known truth.

Run ``python -m benchmarks.analyses --logs 400``, or name some studies after it.
"""

import argparse
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

from benchmarks.timing import machine, print_table  # isort: skip
import numpy as np
import pandas as pd
from scipy import special

from benchmarks.studies import run
from pacopp_stats import (
    Always,
    Discrete,
    Gaussian,
    Logged,
    PacoppError,
    PacoppWarning,
    Shift,
    StatusQuo,
    Strata,
    Tilt,
    Where,
    calibrate,
    pacopp,
)
from pacopp_stats.analyses import (
    compare,
    policy_value,
    required_rows,
    reward_distribution,
    sensitivity,
)

# The context s is uniform on (-2, 2) in every world. These nodes integrate over it.
NODES = (np.arange(2000) + 0.5) / 500 - 2
FORMULA = "r ~ s | a"


def stream(name, seed):
    return np.random.default_rng([zlib.crc32(name.encode()), seed])


def quietly(function, *args, **options):
    """The result, or None if it is refused. Small logs are expected to warn."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PacoppWarning)
        try:
            return function(*args, **options)
        except PacoppError:
            return None


def share(flags):
    return f"{np.mean(flags):.1%}" if len(flags) else "-"


# --- Planning ---

PLANS = [(0.1, 0.05, None, 3), (0.05, 0.1, None, 10), (0.1, 0.05, 0.03, 1), (0.2, 0.1, 0.04, 4)]


def planned_miscoverage(plan, spread, seed):
    """With uniform scores, a threshold t misses 1 - t. Infinite limits give NaN."""
    rng, bound = stream("plan", seed), plan.weight_bound
    draws = rng.random(plan.calibration)
    weights = bound * draws ** (bound - 1) if spread else bound * (draws < 1 / bound)
    scores = rng.random(len(draws))
    found = quietly(calibrate, scores, plan.epsilon, plan.delta, weights=weights, bound=bound)
    return 1 - found.threshold if np.isfinite(found.threshold) else np.nan


def planning(logs):
    rows = []
    for epsilon, delta, margin, bound in PLANS:
        plan = required_rows(epsilon, delta, margin=margin, weight_bound=bound)
        for spread in (False, True)[: 1 + (bound > 1)]:
            missed = np.array(run(partial(planned_miscoverage, plan, spread), range(logs), "plan"))
            weights = f"spread to {bound}" if spread else f"0 or {bound}" if bound > 1 else "1"
            surplus = f"{epsilon - np.nan_to_num(missed).mean():.4f}" if margin else "-"
            found = (plan.calibration, share(np.isfinite(missed)), surplus)
            rows.append((epsilon, delta, margin or "-", weights, *found))
    print_table(["ε", "δ", "Margin", "Weights", "Rows", "Finite", "Over-coverage"], rows)


# --- Hidden confounding ---


def confounded(gamma, seed, *, n=4000, gaps=False):
    """A log in which cases with wild rewards are treated less: odds off by exactly gamma."""
    rng = stream("confounded", seed)
    s = rng.uniform(-2, 2, n)
    low, high, wild = hidden_cause(s, gamma)
    wild = rng.random(n) < wild
    a = (rng.random(n) < np.where(wild, low, high)).astype(int)
    r = rng.normal(s, np.where(wild, 3, 0.5))
    seen = rng.random(n) < (special.expit(1.5 + s / 2) if gaps else 1)
    return pd.DataFrame({"s": s, "a": a, "r": np.where(seen, r, np.nan)})


def hidden_cause(s, gamma):
    """The two true chances, and the share of wild cases that makes them average expit(s / 2)."""
    low, high = special.expit(s / 2 - np.log(gamma)), special.expit(s / 2 + np.log(gamma))
    return low, high, (high - special.expit(s / 2)) / (high - low)


def confounded_miscoverage(gamma, gaps, seed):
    """Of the plain fit, and of the one that allows for gamma."""
    fit = quietly(pacopp, FORMULA, confounded(gamma, seed, gaps=gaps), 1, delta=0.1, behavior="s")
    wild, found = hidden_cause(NODES, gamma)[2], []
    for each in (fit, sensitivity(fit, gamma).fits[gamma]):
        limits = each.predict({"s": NODES}).to_numpy().T - NODES
        calm, rough = (np.diff(special.ndtr(limits / sd), axis=0)[0] for sd in (0.5, 3))
        found.append(1 - np.mean(wild * rough + (1 - wild) * calm))
    return found


def confounding(logs):
    rows = []
    for gamma, gaps in [(1.5, False), (2, False), (2, True)]:
        missed = np.array(run(partial(confounded_miscoverage, gamma, gaps), range(logs), "gamma"))
        means = [f"{mean:.3f}" for mean in missed.mean(axis=0)]
        rows.append((gamma, "yes" if gaps else "no", *map(share, (missed > 0.1).T), *means))
    broke = ["Plain fit broke", "Widened broke", "Plain missed", "Widened missed"]
    print_table(["Γ", "Missing rewards", *broke], rows)


# --- Means and distributions ---


def curved(s, a):
    """A mean reward that a linear model gets wrong."""
    return 2 + s + a * (1 + s**2 / 2)


@dataclass(frozen=True)
class World:
    """A logger of a binary action or a dose, a reward, a target, and what the analyst is told."""

    chance: Callable | None = lambda s: special.expit(s / 2)  # None for a dose
    mean: Callable = curved
    noise: Callable = lambda rng, mean: rng.normal(mean)
    dose_noise: Callable = lambda rng, n: rng.normal(size=n)
    policy: object = field(default_factory=lambda: Always(1))
    # The chance of action 1, or the mean dose, under the target.
    target: Callable = lambda s: 1
    behavior: object = "known"
    n: int = 2000
    clusters: int = 0
    gaps: bool = False
    paired: bool = False  # whether to estimate the difference from the status quo
    options: dict = field(default_factory=dict)

    def draw(self, rng, n, *, logged=True):
        s = rng.uniform(-2, 2, n)
        if self.chance is None:
            a = (s / 2 if logged else self.target(s)) + self.dose_noise(rng, n)
        else:
            a = (rng.random(n) < (self.chance if logged else self.target)(s)).astype(int)
        return pd.DataFrame({"s": s, "a": a, "r": self.noise(rng, self.mean(s, a))})

    def log(self, rng):
        log = self.draw(rng, self.n)
        log["band"] = np.floor(2 * log["s"])
        if self.chance is not None:
            log["one"] = self.chance(log["s"])
            log["p"] = np.where(log["a"], log["one"], 1 - log["one"])
        if self.clusters:
            log["site"] = rng.integers(self.clusters, size=self.n)
            log["r"] += rng.normal(size=self.clusters)[log["site"]] * (1 + log["a"])
        if self.gaps:
            log["r"] = log["r"].where(rng.random(self.n) < special.expit(1 + log["s"] / 2))
        return log

    def fit(self, rng):
        known = Discrete({1: "one", 0: "1 - one"}) if self.chance else Gaussian("s / 2", 1)
        behavior = known if self.behavior == "known" else self.behavior
        options = {"behavior": behavior, "cluster": "site" if self.clusters else None}
        options |= {"epsilon": 0.3, **self.options}
        if self.paired:
            policies = {"old": StatusQuo(), "new": self.policy}
            return quietly(compare, FORMULA, self.log(rng), policies, **options)
        return quietly(pacopp, FORMULA, self.log(rng), self.policy, **options)

    def value(self):
        """The true mean. A dose's reward is linear in it, so the same sum serves."""

        def under(action):
            return np.mean(action * self.mean(NODES, 1) + (1 - action) * self.mean(NODES, 0))

        return under(self.target(NODES)) - (under(self.chance(NODES)) if self.paired else 0)


def steep(slope):
    return lambda s: special.expit(slope * s)


def holed(s):
    return np.where(s < -1.8, 0, 0.5)


def binary(scale):
    return {
        "mean": lambda s, a: scale * special.expit(s + a),
        "noise": lambda rng, mean: (rng.random(len(mean)) < mean).astype(float),
        "options": {"reward_range": (0, 1)},
    }


def lognormal(sd):
    return lambda rng, mean: mean * rng.lognormal(-(sd**2) / 2, sd, len(mean))


DOSE = {"chance": None, "target": lambda s: s / 2 + 0.5}
TILT = {"policy": Tilt(1, 3), "target": lambda s: special.expit(s / 2 + np.log(3))}
PART = {
    "policy": Where("s > 1", 1, StatusQuo()),
    "target": lambda s: np.where(s > 1, 1, special.expit(s / 2)),
    "paired": True,
}
WORLDS = {
    "good overlap, known": World(),
    "good overlap, Logged": World(behavior=Logged("p")),
    "good overlap, fitted": World(behavior=None),
    "good overlap, Strata": World(lambda s: 0.5 + np.floor(2 * s) / 12, behavior=Strata("band")),
    "200 rows, fitted": World(behavior="s", n=200),
    "weights to 55, known": World(steep(2)),
    "weights to 55, fitted": World(steep(2), behavior="s"),
    "weights to 400, known": World(steep(3)),
    "weights to 400, fitted": World(steep(3), behavior="s"),
    "0.5% unsupported, known": World(lambda s: np.where(s > 1.98, 0, 0.5)),
    "5% unsupported, known": World(holed, **binary(1)),
    "5% unsupported, Logged": World(holed, behavior=Logged("p"), **binary(1)),
    "5% unsupported, fitted": World(holed, behavior=None, **binary(1)),
    "40 clusters, fitted": World(behavior="s", clusters=40),
    "12 clusters": World(clusters=12),
    "missing rewards, fitted": World(behavior="s", gaps=True),
    "lognormal, log sd 1": World(noise=lognormal(1)),
    "lognormal, log sd 1.5": World(noise=lognormal(1.5)),
    "lognormal, log sd 2": World(noise=lognormal(2)),
    "1.4% successes": World(**binary(0.02)),
    "dose, known": World(policy=Gaussian("s / 2 + 0.5", 1), **DOSE),
    "Shift, fitted": World(policy=Shift(0.5), behavior="s", **DOSE),
    "Shift, fitted, skewed doses": World(
        policy=Shift(0.5), behavior=None, dose_noise=lambda rng, n: rng.gamma(4, 0.5, n) - 2, **DOSE
    ),
    "Tilt, fitted": World(behavior="s", **TILT),
    "paired, known": World(**PART),
    "paired, fitted": World(behavior="s", **PART),
}


def covered(name, seed):
    """For IPS, SNIPS, DR and the bound: 1 if it covers, 0 if not, and NaN if there is none."""
    world = WORLDS[name]
    fit = world.fit(stream(name, seed))
    value = fit and quietly(policy_value, fit, reference="old" if world.paired else None)
    if value is None:
        return np.full(4, np.nan)
    table = value.tidy().set_index("estimator").reindex(["ips", "snips", "dr", "exact"])
    narrowed = not world.paired and not fit.supports({"s": NODES}).all()
    mean = true_rewards(name, fit).mean() if narrowed else world.value()
    inside = (table["conf_low"] <= mean) & (mean <= table["conf_high"])
    return inside.astype(float).where(table["conf_low"].notna()).to_numpy()


def means(logs):
    rows = []
    for name in WORLDS:
        found = np.array(run(partial(covered, name), range(logs), name)).T
        given = np.isfinite(found)
        cells = (share(each[np.isfinite(each)]) for each in found)
        rows.append((name, int(given[2].sum()), *cells))
    print_table(["World", "Intervals given", "IPS", "SNIPS", "DR", "Bound"], rows)


BANDS = [
    "good overlap, known",
    "weights to 400, fitted",
    "0.5% unsupported, known",
    "missing rewards, fitted",
    "dose, known",
]


@cache
def future(name):
    return WORLDS[name].draw(stream("truth", 0), 10**6, logged=False).sort_values("r")


def true_rewards(name, fit):
    """Of a million cases under the target, the rewards of those that it speaks for, in order."""
    return future(name)["r"][fit.supports(future(name))].to_numpy()


def band_holds(name, seed):
    """Whether the band holds on both sides of its every step, and its width at the median."""
    if (fit := WORLDS[name].fit(stream(name, seed))) is None:
        return np.nan, np.nan
    law, truth = reward_distribution(fit), true_rewards(name, fit)
    steps = law.tidy()["r"].to_numpy()
    band = law.cdf(np.append(steps, np.nextafter(steps, -np.inf)))
    cdf = truth.searchsorted(band.index, side="right") / len(truth)
    middle = law.cdf(truth[len(truth) // 2]).iloc[0]
    holds = ((band["conf_low"] <= cdf) & (cdf <= band["conf_high"])).all()
    return holds, middle["conf_high"] - middle["conf_low"]


def bands(logs):
    rows = []
    for name in BANDS:
        found = np.array(run(partial(band_holds, name), range(logs), name), dtype=float)
        holds, widths = found[np.isfinite(found[:, 0])].T
        rows.append((name, len(holds), share(holds), f"{np.median(widths):.2f}"))
    print_table(["World", "Logs fitted", "Band held", "Width at the median"], rows)


# Each study, and its number of logs as a multiple of --logs.
STUDIES = {
    "planning": (planning, 5),
    "confounding": (confounding, 0.25),
    "means": (means, 1),
    "bands": (bands, 0.2),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}")
    parser.add_argument("--logs", type=int, default=400)
    arguments = parser.parse_args()
    for name in arguments.studies or STUDIES:
        study, multiple = STUDIES[name]
        logs = max(round(arguments.logs * multiple), 1)
        print(f"{name}: {logs:,} logs a row\n")
        study(logs)
    print(machine())
