"""Does the promise hold for heaped doses, doses at a limit, many items and pooled loggers?

    python -m benchmarks.actions --logs 100 [NAME ...]

Every option but the behaviour has its default. The truth is over fresh cases, with the doses that
the target would really give them: rounded as the log's are, and then moved.
"""

import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.populations import FRESH, World, percent, truth
from benchmarks.studies import command_line, run
from benchmarks.timing import print_table
from pacopp_stats import (
    EpsilonGreedy,
    Gaussian,
    Logged,
    PacoppError,
    PacoppWarning,
    Pooled,
    Rule,
    Shift,
    Uniform,
    Where,
    pacopp,
    policy_value,
)


def contexts(rng, size):
    frame = pd.DataFrame({"x": rng.normal(size=size), "z": rng.normal(size=size), "weight": 1.0})
    return frame.assign(usual=usual_item)


def world_of(rng, size, logged, target, reward, policy, **options):
    """`logged` and `target` draw actions for a frame, and `reward` gives their mean and sd."""
    log, fresh = contexts(rng, size), contexts(rng, FRESH)
    log = log.assign(a=logged(log))
    log["y"] = rng.normal(*reward(log, log["a"]))
    # Without many more cases, the true mean's own error makes a sound interval seem to miss.
    fresh = pd.concat([fresh, contexts(rng, 14 * FRESH)], ignore_index=True)
    mean, sd = reward(fresh, target(fresh))
    return World(log, fresh.assign(mean=mean, sd=sd), policy, {}, options)


def heaped(rng, policy, move, zeros=0.2, top=np.inf, stopped=None):
    """Doses near 40, of which 30% are rounded to tens, 30% to fives and the rest to units."""

    def logged(frame):
        step = rng.choice([10, 5, 1], len(frame), p=[0.3, 0.3, 0.4])
        dose = np.round(rng.normal(40 + 5 * frame["x"], 11).clip(4) / step).clip(1) * step
        return np.where(
            rng.random(len(frame)) < 2 * zeros * expit(-frame["x"]), 0, dose.clip(0, top)
        )

    def reward(frame, dose):
        return frame["x"] + dose / 15, 0.5 + (dose / 45) ** 2

    def target(frame):
        doses = move(rng, logged(frame))
        return doses if stopped is None else np.where(frame.eval(stopped), 0, doses)

    policy = policy if stopped is None else Where(stopped, 0, policy)
    return world_of(rng, 5_000, logged, target, reward, policy)


def coarse(rng, policy, move):
    """Every dose is rounded to tens, and nearly a third are 40."""

    def logged(frame):
        return rng.normal(40 + 3 * frame["x"], 12).round(-1).clip(10)

    def reward(frame, dose):
        return frame["x"] + dose / 8, 1.0

    return world_of(rng, 8_000, logged, lambda f: move(rng, logged(f)), reward, policy)


def pack_years(rng, policy, move, reward):
    """Years of smoking, which follow the contexts, times packs a day, which heap on halves."""
    packs, shares = np.array([0.25, 0.5, 0.75, 1, 1.5, 2]), rng.dirichlet([3, 10, 5, 22, 5, 5])
    heaped_share = rng.uniform(0.4, 0.7)

    def years(frame):
        return np.round(3 + 50 * expit(frame["x"] - 0.3 * frame["z"]))

    def logged(frame):
        size = len(frame)
        exact = np.ceil(rng.gamma(2, 8, size)) / 20  # in cigarettes
        daily = np.where(rng.random(size) < heaped_share, rng.choice(packs, size, p=shares), exact)
        return (years(frame) * daily).round(2)

    def law(frame, dose):
        return reward(frame["x"], dose, dose / years(frame))

    return world_of(rng, 10_000, logged, lambda f: move(logged(f)), law, policy)


CUTS = {
    "less a tenth": (Shift(scale=0.9), lambda d: 0.9 * d),
    "heavy less a fifth": (
        Shift(scale=0.8, only=(20, None)),
        lambda d: np.where(d < 20, d, 0.8 * d),
    ),
}
# A mean and an sd. The last two do their harm just where a cut moves those who smoke one pack.
HARMS = {
    "smooth": lambda x, dose, packs: (x + dose / 15, 0.5 + dose / 30),
    "bump": lambda x, dose, packs: (x, 1 + 3 * np.exp(-(((packs - 0.8) / 0.2) ** 2) / 2)),
    "cliff": lambda x, dose, packs: (x, 1 + 3 * (packs < 0.99)),
}


def limited(rng, size, amount):
    """Doses stop at 1, and just past that the reward jumps."""

    def logged(frame):
        return rng.beta(2 + 0.5 * np.tanh(frame["x"]), 1.2)

    def reward(frame, dose):
        return frame["x"] + dose + 20 * (dose > 1), 1.0

    return world_of(rng, size, logged, lambda f: logged(f) + amount, reward, Shift(amount))


ITEMS = 1_000


def usual_item(frame):
    return (np.floor(expit(frame["x"]) * ITEMS)).astype(int)


def new_item(frame):
    """The usual item, unless z is high: then one of the five most popular."""
    return np.where(frame["z"] > 0.5, frame["usual"] // 200, frame["usual"])


def catalogue(rng, behavior, explore=0.0):
    """Half of the log takes the usual item, and half draws by popularity, after Zipf's law."""
    zipf = 1 / np.arange(1, ITEMS + 1)
    zipf /= zipf.sum()

    def logged(frame):
        return np.where(
            rng.random(len(frame)) < 0.5, usual_item(frame), rng.choice(ITEMS, len(frame), p=zipf)
        )

    def target(frame):
        return np.where(
            rng.random(len(frame)) < explore, rng.integers(ITEMS, size=len(frame)), new_item(frame)
        )

    def reward(frame, item):
        return frame["x"] + (item < 5), 1.0 + (item < 5)

    policy = EpsilonGreedy(Rule(new_item), explore) if explore else Rule(new_item)
    found = world_of(rng, 40_000, logged, target, reward, policy, behavior=behavior)
    found.log["p"] = (zipf[found.log["a"]] + (found.log["a"] == usual_item(found.log))) / 2
    return found


def explored(rng, policy):
    """The logger is epsilon-greedy among all the items, and is stated."""

    def drawn(explore, frame):
        return np.where(
            rng.random(len(frame)) < explore,
            rng.integers(ITEMS, size=len(frame)),
            usual_item(frame),
        )

    def reward(frame, item):
        return frame["x"] - (item != usual_item(frame)), 1.0 + (item != usual_item(frame))

    target, behavior = EpsilonGreedy(Rule(usual_item), policy), EpsilonGreedy(Rule(usual_item), 0.2)
    return world_of(
        rng, 40_000, partial(drawn, 0.2), partial(drawn, policy), reward, target, behavior=behavior
    )


def pooled(rng, slope):
    """Part of the log explores three arms, and the rest follows a rule."""
    found = world_of(
        rng, 4_000, lambda f: 0, lambda f: 2, lambda f, a: (f["x"] + a / 2, 1 + np.abs(f["x"])), 2
    )
    log = found.log
    log["logger"] = np.where(
        rng.random(len(log)) < expit(slope * log["x"].clip(-2, 2)), "explore", "rule"
    )
    log["a"] = np.where(
        log["logger"] == "explore", rng.integers(3, size=len(log)), 2 * (log["x"].abs() < 0.7)
    )
    log["y"] = rng.normal(log["x"] + log["a"] / 2, 1 + log["x"].abs())
    found.options["behavior"] = Pooled(
        "logger", {"explore": Uniform(), "rule": Rule("2 * (abs(x) < 0.7)")}
    )
    return found


WORLDS = {
    "heaped, Shift by a tenth": partial(heaped, policy=Shift(scale=1.1), move=lambda _, d: 1.1 * d),
    "heaped, Shift by 5": partial(heaped, policy=Shift(5), move=lambda _, d: d + 5, zeros=0),
    "heaped, Shift of zeros to 30": partial(
        heaped, policy=Shift(30, only=(0, 0)), move=lambda _, d: np.where(d, d, 30)
    ),
    "heaped, Shift only from 40": partial(
        heaped,
        policy=Shift(scale=0.8, only=(40, None)),
        move=lambda _, d: np.where(d < 40, d, 0.8 * d),
    ),
    "heaped, Shift up to a maximum": partial(
        heaped,
        policy=Shift(5, only=(1, 55)),
        move=lambda _, d: d + 5 * ((d > 0) & (d <= 55)),
        top=60,
    ),
    "heaped, 0 or Shift": partial(
        heaped, policy=Shift(scale=1.2), move=lambda _, d: 1.2 * d, stopped="z > 0.5"
    ),
    "heaped, Gaussian": partial(
        heaped, policy=Gaussian(47, 6), move=lambda rng, d: rng.normal(47, 6, len(d))
    ),
    "tens, Shift by 10": partial(coarse, policy=Shift(10), move=lambda _, d: d + 10),
    "tens, Gaussian": partial(
        coarse, policy=Gaussian(35, 2), move=lambda rng, d: rng.normal(35, 2, len(d))
    ),
    **{
        f"pack-years, {cut}, {harm}": partial(pack_years, policy=policy, move=move, reward=reward)
        for cut, (policy, move) in CUTS.items()
        for harm, reward in HARMS.items()
    },
    "hard limit, 3,000 rows": partial(limited, size=3_000, amount=0.03),
    "hard limit, 20,000 rows": partial(limited, size=20_000, amount=0.04),
    "1,000 items, Logged": partial(catalogue, behavior=Logged("p")),
    "1,000 items, Logged, exploring": partial(catalogue, behavior=Logged("p"), explore=0.05),
    "1,000 items, fitted": partial(catalogue, behavior=None),
    "1,000 items, known": partial(explored, policy=0.5),
    "pooled, even shares": partial(pooled, slope=0),
    "pooled, shares by context": partial(pooled, slope=0.8),
}


def world(name, seed):
    return WORLDS[name](np.random.default_rng([zlib.crc32(name.encode()), seed]))


def outcome(case):
    drawn, found = world(*case), dict.fromkeys(("missed", "share", "held"), np.nan)
    with warnings.catch_warnings(action="ignore", category=PacoppWarning):
        try:
            fit = pacopp("y ~ x + z | a", drawn.log, drawn.policy, seed=case[1], **drawn.options)
        except PacoppError:
            return found
        missed, found["share"], mean = truth(fit, drawn)
    found["missed"] = missed if fit.informative else np.nan
    _, _, low, high = policy_value(fit).tidy().iloc[2]
    return found | {"held": np.nan if np.isnan(low) else float(low <= mean <= high)}


def main():
    (asked, seeds), rows = command_line(__doc__, 100), []
    for name in filter(asked, WORLDS):
        found = pd.DataFrame(run(outcome, [(name, seed) for seed in seeds], name))
        counts = found["share"].isna().sum(), found["missed"].count(), percent(found["share"])
        held = f"{found['held'].sum():.0f} of {found['held'].count()}"
        rows.append([name, *counts, percent(found["missed"]), (found["missed"] > 0.1).sum(), held])
    headers = ["World", "Refused", "Finite", "Spoken for", "Mean missed", "Broken", "Mean held"]
    print_table(headers, rows)


if __name__ == "__main__":
    main()
