"""How much of the possible gain does Learn() find, and how often does best() switch in vain?

python -m benchmarks.decisions --logs 200
"""

import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from benchmarks.studies import command_line, run
from benchmarks.timing import print_table
from pacopp_stats import (
    Learn,
    PacoppWarning,
    Rule,
    StatusQuo,
    Uniform,
    compare,
    pacopp,
    policy_value,
)
from pacopp_stats.errors import PacoppError

FRESH, FORMULA = 20_000, "y ~ . | a"


def stream(name, seed):
    return np.random.default_rng([zlib.crc32(name.encode()), seed])


def random_tree(rng, x, depth, count):
    """Each row's best action. Neighbouring leaves differ, and each cut leaves a quarter or more."""
    if depth == 0:
        return np.full(len(x), rng.integers(count))
    while True:
        column = x[:, rng.integers(x.shape[1])]
        high, best = column > np.quantile(column, rng.uniform(0.25, 0.75)), np.empty(len(x), int)
        for side in high, ~high:
            best[side] = random_tree(rng, x[side], depth - 1, count)
        if np.ptp(best):
            return best


def learnt(name, seed, size=4_000):
    """The share of the best rule's gain over the best single action, and the leaves found."""
    count, width, depth, effect, confounded = TREES[name]
    rng = stream(name, seed)
    x = rng.normal(size=(size + FRESH, width))
    best = random_tree(rng, x, depth, count)
    chances = softmax(confounded * x[:size, :count].T / 2, axis=0)
    a = (rng.random(size) > chances.cumsum(axis=0)[:-1]).sum(axis=0)
    mean = x[:size, 0] + np.abs(x[:size, 1]) / 2 + effect * (a == best[:size])
    frame = pd.DataFrame(x).add_prefix("x")
    log, behavior = frame[:size].assign(a=a, y=rng.normal(mean)), None if confounded else Uniform()
    with warnings.catch_warnings(action="ignore", category=PacoppWarning):
        try:
            fit = pacopp(FORMULA, log, Learn(depth=max(depth, 2)), behavior=behavior, seed=seed)
        except PacoppError:
            return np.nan, np.nan
    right, single = (
        np.mean(fit.recommend(frame[size:]) == best[size:]),
        np.bincount(best).max() / len(best),
    )
    gain = (right - single) / (1 - single) if depth else np.nan
    return gain, len(getattr(fit.policy.bare, "leaves", [0]))


# Actions, contexts, the best tree's depth, its action's effect in SD, and whether it is confounded.
TREES = {
    "depth 2": (2, 5, 2, 1.0, False),
    "depth 2, half the effect": (2, 5, 2, 0.5, False),
    "depth 2, 20 contexts": (2, 20, 2, 1.0, False),
    "depth 2, 3 arms, confounded": (3, 5, 2, 1.0, True),
    "depth 1": (2, 5, 1, 1.0, False),
    "depth 3": (2, 5, 3, 1.0, False),
    "no effect": (2, 5, 0, 0.0, False),
}


def candidates(rng, similar, count=30):
    """Cuts on one context that differ little, or on directions drawn at random."""
    if similar:
        return {f"rule {k}": Rule(f"1 * (x0 > {k / 100})") for k in range(count)}
    slopes = rng.normal(size=(count, 4)).round(2)
    sums = (" + ".join(f"{b} * x{j}" for j, b in enumerate(each)) for each in slopes)
    return {f"rule {k}": Rule(f"1 * ({each} > 0)") for k, each in enumerate(sums)}


def decided(name, seed, size=2_000):
    """Whether it switched; whether picking by single intervals would have; and the width's cost."""
    similar, gain, skewed, fitted, clustered = CHOICES[name]
    rng = stream(name, seed)
    log = pd.DataFrame(rng.normal(size=(size, 4))).add_prefix("x")
    log["a"] = 1 * (rng.random(size) < expit(fitted * log["x1"] / 2))
    noise = rng.lognormal(0, 0.9, size) if skewed else rng.normal(size=size)
    log["user"] = np.arange(size) // 5
    # A user's own effect averages 0, so no rule on the contexts is better.
    own = clustered * rng.normal(size=size)[log["user"]]
    log["y"] = log["x1"] + noise + log["a"] * (own + gain * np.sign(log["x0"]))
    options = {"behavior": None if fitted else Uniform(), "cluster": "user" if clustered else None}
    policies = {"now": StatusQuo(), **candidates(rng, similar)}
    with warnings.catch_warnings(action="ignore", category=PacoppWarning):
        comparison = compare(
            "y ~ x0 + x1 + x2 + x3 | a", log, policies, learner="linear", **options
        )
    best = comparison.best("now")
    single = policy_value(comparison, reference="now").tidy().query("estimator == 'dr'")
    joint, alone = ((t["conf_high"] - t["conf_low"]).mean() for t in (best.tidy(), single))
    return best.policy != "now", (single["conf_low"] > 0).any(), joint / alone


# Whether the rules are similar, the gain, skewed rewards, a fitted logger, and clusters.
CHOICES = {
    "no better, unlike": (False, 0, False, False, False),
    "no better, similar": (True, 0, False, False, False),
    "no better, skewed, fitted": (False, 0, True, True, False),
    "no better, clusters": (False, 0, False, False, True),
    "better by 0.075, similar": (True, 0.15, False, False, False),
}


def main():
    (asked, seeds), rows = command_line(__doc__, 200), []
    for name in filter(asked, TREES):
        gain, leaves = np.transpose(run(partial(learnt, name), seeds, name))
        gain, refused = gain[~np.isnan(leaves)], np.isnan(leaves).sum()
        shares = [f"{each:.0%}" for each in (gain.mean(), np.quantile(gain, 0.1))]
        rows.append(
            [name, *(shares if TREES[name][2] else ["", ""]), f"{np.nanmean(leaves):.2f}", refused]
        )
    print_table(
        ["Best rule", "Mean share of the gain", "Lowest tenth", "Mean leaves", "Refused"], rows
    )
    rows = []
    for name in filter(asked, CHOICES):
        switched, naive, cost = np.mean(run(partial(decided, name), seeds, name), axis=0)
        rows.append([name, f"{switched:.1%}", f"{naive:.1%}", f"{cost:.2f}"])
    print_table(["30 candidates", "Switched", "By single intervals", "Width over single"], rows)


if __name__ == "__main__":
    main()
