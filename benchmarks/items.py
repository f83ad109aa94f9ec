"""How much memory do the fit and each analysis take for half a million rows and 20,000 items?

    python -m benchmarks.items [NAME ...]

Each cell is the most that one call held at once, by tracemalloc, over the frame's 24 MB. What was
there before the call, the frame and an analysis's fit, is not counted.
"""

import sys
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd

import pacopp_stats as ps
from benchmarks.timing import print_table

FORMULA, USUAL = "y ~ x | item", ps.EpsilonGreedy(ps.Rule("usual"), 0.3)
BEHAVIORS = {"known": USUAL, "Logged": ps.Logged("p")}
TARGETS = {"rule": ps.Rule("new"), "exploring": ps.EpsilonGreedy(ps.Rule("usual"), 0.32)}


def make(size, items):
    """Six numeric columns. The new rule gives one item to the few cases with a high x."""
    rng = np.random.default_rng(0)
    x, usual = rng.normal(size=size), rng.integers(items, size=size)
    item = np.where(rng.random(size) < 0.3, rng.integers(items, size=size), usual)
    chance = 0.3 / items + 0.7 * (item == usual)
    columns = {"x": x, "usual": usual, "new": np.where(x > 2, 7, usual), "item": item, "p": chance}
    return pd.DataFrame(columns).assign(y=rng.normal(x + (item == usual)))


def calls(log, policy, behavior):
    fitted = partial(ps.pacopp, FORMULA, log, policy, behavior=behavior)
    fit, both = fitted(), {"new": policy, "now": ps.StatusQuo()}
    return {
        "pacopp": fitted,
        "overlap": partial(ps.overlap, FORMULA, log, policy, behavior=behavior),
        "policy_value": partial(ps.policy_value, fit),
        "reward_distribution": partial(ps.reward_distribution, fit),
        "sensitivity": partial(ps.sensitivity, fit),
        "stability": partial(ps.stability, fit, 2),
        "evaluate": partial(fit.evaluate, log),
        "compare": partial(ps.compare, FORMULA, log, both, behavior=behavior),
    }


def peak(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def main():
    log, table = make(500_000, 20_000), {}
    warnings.simplefilter("ignore", ps.PacoppWarning)
    for logger, behavior in BEHAVIORS.items():
        for target, policy in TARGETS.items():
            small = calls(make(5_000, 250), policy, behavior)
            for name, call in calls(log, policy, behavior).items():
                if name in (sys.argv[1:] or small):
                    small[name]()  # Modules that load on first use are no part of the work.
                    ratio = peak(call) / log.memory_usage().sum()
                    table.setdefault(name, {})[f"{logger}, {target}"] = f"{ratio:.1f}"
    frame = pd.DataFrame(table).T
    print_table(["Call", *frame], frame.itertuples())


if __name__ == "__main__":
    main()
