"""Does the promise hold for censored times, and over several decisions, and how sharp is it?

    python -m benchmarks.follow_up --logs 200 [NAME ...]

Each world draws a log, and 100,000 uncensored cases under the target for the truth.
"""

import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.studies import command_line, run
from benchmarks.timing import print_table
from pacopp_stats import (
    Discrete,
    Gaussian,
    Logged,
    PacoppError,
    PacoppWarning,
    Shift,
    StatusQuo,
    pacopp,
    policy_value,
    reward_distribution,
)

FRESH = 100_000


def censored(frame, time, lost):
    return frame.assign(y=time, t=np.minimum(time, lost), seen=time <= lost)


def gui(rng, size, target):
    """Gui, Hore, Ren and Barber's third setting, which has no action."""
    x = rng.uniform(0, 4, size)
    time = np.exp(np.minimum(x, 2) + 0.5 * rng.normal(size=size))
    return censored(pd.DataFrame({"x": x, "a": 1}), time, rng.exponential(1 / (0.31 + x / 100)))


def clinic(losing, rng, size, target):
    """The treated are sicker, and `losing` gives the time at which each case is lost."""
    x, z = rng.normal(size=(2, size))
    a = np.ones(size, int) if target else 1 * (rng.random(size) < expit(0.6 * x))
    time = np.exp(1 - 0.4 * x + 0.3 * a + (0.5 + 0.4 * (x + z > 0)) * rng.normal(size=size))
    return censored(pd.DataFrame({"x": x, "z": z, "a": a}), time, losing(rng, x, z, a))


def by_hazard(log_hazard):
    return lambda rng, x, z, a: rng.exponential(np.exp(-log_hazard(x, z, a)))


LOSING = {
    "censoring by context and action": by_hazard(lambda x, z, a: -2.5 + x + 1.2 * a),
    "censoring by their product": by_hazard(lambda x, z, a: -2 + 1.2 * x * (2 * a - 1)),
    "censoring in a band": by_hazard(lambda x, z, a: -3 + 2.5 * (np.abs(x + z - 1) < 0.7)),
    "censoring early or late": lambda rng, x, z, a: 5 * rng.weibull(np.where(x > 0, 0.5, 4)),
    "staggered entry": lambda rng, x, z, a: 2 + 6 * expit(-2 * z) + rng.random(len(z)),
    "a closing date": lambda rng, x, z, a: np.minimum(4 - z, rng.exponential(20, len(z))).clip(0),
    "yearly visits": lambda rng, x, z, a: np.ceil(rng.exponential(np.exp(2 - 0.7 * x))),
}


def horizon(states, rng, size, target):
    """The horizon simulation of Zhang, Shi and Luo's COPP."""
    columns, x = {}, 0.5 * rng.normal(size=size)
    for k in range(states - 1):
        a = 1 * (rng.random(size) < expit(-0.5 + (0.5 if target else 1) * x))
        columns |= {f"x{k}": x, f"a{k}": a}
        x = 0.5 * x + 0.1 * a + 0.5 * rng.normal(size=size)
    return pd.DataFrame(columns).assign(y=x)


def horizon_call(states):
    chances = [f"1 / (1 + exp(0.5 - 0.5 * x{k}))" for k in range(states - 1)]
    return {
        "formula": "y ~ " + " | ".join(f"x{k} | a{k}" for k in range(states - 1)),
        "policy": [Discrete({1: p, 0: f"1 - {p}"}) for p in chances],
    }


def course(rng, size, target, leaving=False, responders=False):
    """A later state drives the later action, the reward and its spread; and perhaps who leaves."""
    x0 = rng.normal(size=size)
    p0 = expit(0.5 * x0)
    a0 = np.ones(size, int) if target else 1 * (rng.random(size) < p0)
    x1 = 0.5 * x0 + a0 + rng.normal(size=size)
    p1, well = expit(1 - 0.9 * x1), (x1 < 0.5) & responders
    a1 = np.where(well, 0, 1 if target else rng.random(size) < p1)
    y = x1 + a1 + (0.5 + a1 * np.abs(x1)) * rng.normal(size=size)
    log = pd.DataFrame({"x0": x0, "a0": a0, "x1": x1, "well": well, "a1": a1 * 1.0, "y": y})
    log = log.assign(p0=np.where(a0, p0, 1 - p0), p1=np.where(a1, p1, 1 - p1))
    log.loc[well, ["a1", "p1"]] = np.nan
    if leaving and not target:
        log.loc[rng.random(size) < expit(-2 + x0 + 0.5 * a0), ["x1", "a1", "p1", "y"]] = np.nan
        log.loc[rng.random(size) < expit(-3.5 + x1), ["a1", "p1", "y"]] = np.nan
    return log


def dosing(rng, size, target):
    x0 = rng.normal(size=size)
    a0 = rng.normal(0.3 * x0 + 0.5 * target, 1)
    x1 = a0 + rng.normal(size=size)
    a1 = rng.normal(0.8 * x1, 0.5) if target else rng.normal(0.5 * x1, 1.3)
    return pd.DataFrame({"x0": x0, "a0": a0, "x1": x1, "a1": a1, "y": rng.normal(x1 + a1)})


SURV = {"formula": "Surv(t, seen, horizon=4) ~ x + z | a", "policy": 1}
TWO = {"formula": "y ~ x0 | a0 | x1 | a1", "policy": [1, 1]}
GUI = {"policy": StatusQuo(), "side": "lower"}
STATED = [Discrete({1: p, 0: f"1 - {p}"}) for p in ("1/(1+exp(-x0/2))", "1/(1+exp(0.9*x1-1))")]
SMART = {"formula": "y ~ x0 | a0 | x1 + well | a1"}
# For each: the world, its rows, and the call.
WORLDS = {
    "Gui, horizon 4.5": (
        gui,
        2000,
        GUI | {"formula": "Surv(t, seen, horizon=4.5) ~ bs(x, df=4) | a"},
    ),
    "Gui, chosen horizon": (gui, 2000, GUI | {"formula": "Surv(t, seen) ~ bs(x, df=4) | a"}),
    "Gui, 200 rows": (gui, 200, GUI | {"formula": "Surv(t, seen) ~ bs(x, df=4) | a"}),
    **{
        f"{name}, {side}": (partial(clinic, losing), 4000, SURV | {"side": side})
        for name, losing in LOSING.items()
        for side in ("lower", "both")
    },
    **{f"COPP, {k} states": (partial(horizon, k), 2000, horizon_call(k)) for k in (3, 5, 10)},
    "later state, fitted": (course, 4000, TWO),
    "later state, stated": (course, 4000, TWO | {"behavior": STATED}),
    "later state, logged": (course, 4000, TWO | {"behavior": [Logged("p0"), Logged("p1")]}),
    "people leave": (partial(course, leaving=True), 8000, TWO),
    "only some have a decision": (partial(course, responders=True), 4000, TWO | SMART),
    "two doses": (dosing, 4000, TWO | {"policy": [Shift(0.5), Gaussian("0.8 * x1", 0.5)]}),
}


def one_log(case):
    name, seed = case
    (world, size, call), rng = (
        WORLDS[name],
        np.random.default_rng([seed, zlib.crc32(name.encode())]),
    )
    log, fresh = world(rng, size, False), world(rng, FRESH, True)
    warnings.simplefilter("ignore", PacoppWarning)
    try:
        fit = pacopp(data=log, seed=seed, **call)
    except PacoppError:
        return {"refused": 1}
    fresh = fresh[fit.supports(fresh)]
    limits, y = fit.predict(fresh), fresh["y"].clip(upper=fit._fit.log.reader.horizon)
    missed = 1 - y.between(limits["lower"], limits["upper"]).mean()
    found = {"refused": 0, "infinite": 1 - fit.informative, "broken": missed > 0.1}
    if fit.informative:
        floor = call.get("side") == "lower"
        size = limits["lower"] if floor else limits["upper"] - limits["lower"]
        found |= {"missed": missed, "size": size.mean()}
    try:
        low, high = policy_value(fit).tidy().iloc[2][["conf_low", "conf_high"]]
    except PacoppError:
        return found
    band = reward_distribution(fit).cdf(at := y.quantile([0.05, 0.1, 0.2, 0.3]).to_numpy())
    shares = (y.to_numpy() <= at[:, None]).mean(axis=1)
    found["band"] = bool(((band["conf_low"] <= shares) & (shares <= band["conf_high"])).all())
    return found | ({} if np.isnan(low) else {"mean": low <= y.mean() <= high})


def main():
    wanted, seeds = command_line(__doc__, 200)
    records = []
    for name in filter(wanted, WORLDS):
        found = pd.DataFrame(run(one_log, [(name, seed) for seed in seeds], name), dtype=float)
        found = found.reindex(
            columns=["refused", "infinite", "broken", "missed", "size", "mean", "band"]
        )
        counts, means = found.sum().astype(int), found.mean()
        records.append(
            {
                "World": name,
                "Rows": WORLDS[name][1],
                **{key.capitalize(): counts[key] for key in ("refused", "infinite", "broken")},
                "Missed": f"{means['missed']:.1%}",
                "Floor or width": f"{means['size']:.2f}",
                "Means covered": f"{counts['mean']} of {found['mean'].count()}",
                "Bands held": f"{counts['band']} of {found['band'].count()}",
            }
        )
    print_table(list(records[0]), [each.values() for each in records])


if __name__ == "__main__":
    main()
