"""Does the promise hold under loggers that learn, and does the monitor alarm when it should?

    python -m benchmarks.in_time --logs 200 [NAME ...]

Every other option has its default. The truth is over fresh cases of the last day.
"""

import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks.studies import command_line, run
from benchmarks.timing import print_table
from pacopp_stats import Logged, PacoppError, PacoppWarning, Rule, Uniform, pacopp

DAYS, DAILY, FORMULA = 40, 150, "y ~ x | a"
BEST = "1 * (x > 0)"


def law(x, a):
    """The reward's mean and standard deviation. Action 1 is better where x is positive."""
    return x + 0.3 * np.sign(x) * (a == 1) - 0.2 * (a == 2), 0.6 + 0.5 * (a == 1) + np.abs(x) / 4


def thompson(rng, day, sums, counts):
    """Each action's chance of being best on either side of x = 0, kept above 5%."""
    draws = rng.normal(sums / counts, counts**-0.5, (400, *sums.shape)).argmax(axis=2)
    shares = (draws[..., None] == np.arange(sums.shape[1])).mean(axis=0)
    return 0.05 + (1 - 0.05 * sums.shape[1]) * shares


def greedy(rng, day, sums, counts):
    count = sums.shape[1]
    return 0.3 / count + 0.7 * np.eye(count)[(sums / counts).argmax(axis=1)]


def ramp(rng, day, sums, counts):
    share = 0.1 + 0.8 * day / DAYS
    return np.tile([1 - share, share], (2, 1))


def even(rng, day, sums, counts):
    return np.full(sums.shape, 1 / sums.shape[1])


def launch(rng, day, sums, counts):
    """A trial, which gives way to a bandit only after the rows that will train."""
    return (even if day < 22 else greedy)(rng, day, sums, counts)


def bandit_log(rng, logger, arms, shift=lambda day: 0.0):
    """The logger is retrained each night on all the rewards so far. The rows come shuffled."""
    sums, counts, days = np.zeros((2, arms)), np.ones((2, arms)), []
    for day in range(DAYS):
        x = rng.normal(size=DAILY)
        chances = logger(rng, day, sums, counts)[side := 1 * (x > 0)]
        a = (rng.random((DAILY, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
        y = rng.normal(*law(x, a)) + shift(day)
        np.add.at(sums, (side, a), y - x)
        np.add.at(counts, (side, a), 1)
        days.append(
            pd.DataFrame({"day": day, "x": x, "a": a, "y": y, "p": chances[range(DAILY), a]})
        )
    return pd.concat(days).sample(frac=1, random_state=rng, ignore_index=True)


def missed(fit, action, shift=0.0):
    """The exact share of the target's rewards that the limits miss."""
    x = special.ndtri((np.arange(2000) + 0.5) / 2000)
    limits, (mean, sd) = fit.predict({"x": x}), law(x, action(x))
    reward = stats.norm(mean + shift, sd)
    spoken = fit.supports({"x": x}).to_numpy()
    return (reward.cdf(limits["lower"]) + reward.sf(limits["upper"]))[spoken].mean()


def flat(day):
    return 0.0


TARGETS = {"the best rule": (Rule(BEST), lambda x: 1 * (x > 0)), "always 1": (1, np.ones_like)}
LOGGED = Logged("p")
# The logger, its number of actions, the behaviour given, the target, and the rewards' drift.
WORLDS = {
    "even chances, known": (even, 2, Uniform(), "always 1", flat),
    "even chances, Logged": (even, 2, LOGGED, "always 1", flat),
    "Thompson, 2 arms, best rule": (thompson, 2, LOGGED, "the best rule", flat),
    "Thompson, 2 arms, always 1": (thompson, 2, LOGGED, "always 1", flat),
    "Thompson, 3 arms, best rule": (thompson, 3, LOGGED, "the best rule", flat),
    "Thompson, 3 arms, always 1": (thompson, 3, LOGGED, "always 1", flat),
    "greedy daily, best rule": (greedy, 3, LOGGED, "the best rule", flat),
    "greedy daily, always 1": (greedy, 3, LOGGED, "always 1", flat),
    "trial then greedy, 2 arms": (launch, 2, LOGGED, "the best rule", flat),
    "trial then greedy, 3 arms": (launch, 3, LOGGED, "the best rule", flat),
    "ramp, Logged": (ramp, 2, LOGGED, "always 1", flat),
    "ramp, fitted": (ramp, 2, None, "always 1", flat),
    "ramp, fitted, early trend": (ramp, 2, None, "always 1", lambda day: min(day / 20, 1) - 1),
    "ramp, fitted, steady trend": (ramp, 2, None, "always 1", lambda day: day / 20),
    "ramp, fitted, late jump": (ramp, 2, None, "always 1", lambda day: 1.5 * (day >= 36)),
}


def outcome(name, seed):
    """The shares missed with time=, and without it on a split of the same size."""
    logger, arms, behavior, target, shift = WORLDS[name]
    log = bandit_log(np.random.default_rng([zlib.crc32(name.encode()), seed]), logger, arms, shift)
    (policy, action), found = TARGETS[target], []
    for options in {"time": "day"}, {"calibration": 0.5, "seed": seed}:
        with warnings.catch_warnings(action="ignore", category=PacoppWarning):
            try:
                fit = pacopp(FORMULA, log, policy, behavior=behavior, **options)
                found.append(missed(fit, action, shift(DAYS - 1)))
            except PacoppError:
                found.append(np.nan)
    return found


def stream(rng, fit, size, rate, on_policy):
    """New cases, each of which the limits miss with exactly this chance under the target."""
    x = rng.normal(size=size)
    limits, a = fit.predict({"x": x}), rng.integers(2, size=size) | on_policy
    y = np.where(rng.random(size) < rate, limits["upper"] + 1, limits.mean(axis=1))
    return pd.DataFrame({"x": x, "a": a, "y": y})


# Whether it is on policy, the cases at exactly 10% missed, and then those at 18%.
STREAMS = {
    "on policy, no rise": (True, 6_000, 0),
    "weighted, no rise": (False, 6_000, 0),
    "on policy, rise at once": (True, 0, 2_000),
    "on policy, rise after 3,000": (True, 3_000, 2_000),
    "on policy, rise after 100,000": (True, 100_000, 2_000),
    "weighted, rise at once": (False, 0, 2_000),
    "weighted, rise after 100,000": (False, 100_000, 2_000),
}


def watch(fit, name, seed):
    """Whether it alarmed while the limits held; and if not, after how many cases of the rise."""
    on_policy, quiet, risen = STREAMS[name]
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    monitor = fit.monitor(on_policy=on_policy)
    for _ in range(30 * bool(quiet)):
        monitor.update(stream(rng, fit, quiet // 30, 0.1, on_policy))
    if monitor.alarm:
        return True, np.nan
    for seen in range(100, risen + 1, 100):
        if monitor.update(stream(rng, fit, 100, 0.18, on_policy)).alarm:
            return False, seen
    return False, np.inf


def watch_with_mapie(fit, name, seed):
    """The same for MAPIE's monitor of a risk, which has no weights and halves its level."""
    from mapie.exchangeability_testing import RiskMonitoring

    _, quiet, risen = STREAMS[name]
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    monitor = RiskMonitoring("accuracy", test_level=0.1, threshold=0.1, warn=False)

    def alarms(size, rate):
        batch = stream(rng, fit, size, rate, True)
        covered = 1 * (batch["y"] <= fit.predict(batch)["upper"]).to_numpy()
        return monitor.update(np.ones(size, dtype=int), covered).harmful_shift_detected

    if any(alarms(quiet // 30, 0.1) for _ in range(30 * bool(quiet))):
        return True, np.nan
    return False, next((seen for seen in range(100, risen + 1, 100) if alarms(100, 0.18)), np.inf)


def main():
    (asked, seeds), rows = command_line(__doc__, 200), []
    for name in filter(asked, WORLDS):
        timed, plain = (
            pd.Series(each) for each in np.transpose(run(partial(outcome, name), seeds, name))
        )
        both = timed, plain
        counts = (
            " / ".join(str(holds(each).sum()) for each in both)
            for holds in (np.isnan, lambda each: each == 0, lambda each: each > 0.1)
        )
        means = (each[each > 0].mean() for each in both)
        rows.append([name, *counts, " / ".join("-" if np.isnan(m) else f"{m:.2%}" for m in means)])
    print("With time= / without")
    headers = ["Refused", "Infinite", "Broken", "Mean missed"]
    print_table(["World", *headers], rows)
    log, rows = bandit_log(np.random.default_rng(0), even, 2), []
    fit = pacopp(FORMULA, log, 1, behavior=Uniform())
    for name in filter(asked, STREAMS):
        on_policy, quiet, risen = STREAMS[name]
        monitors = {"ours": (watch, seeds)}
        if on_policy and risen and quiet <= 3_000:  # It takes seconds for each stream this long.
            monitors["MAPIE"] = watch_with_mapie, seeds[::10]
        for whose, (each, some) in monitors.items():
            false, delay = np.transpose(run(partial(each, fit, name), some, name))
            delay, noticed = delay[false == 0], ["", ""]
            if risen:
                noticed = [
                    f"{np.isfinite(delay).mean():.1%}",
                    f"{np.sort(delay)[len(delay) // 2]:,.0f}",
                ]
            rows.append([name, whose, f"{false.mean():.1%}", *noticed])
    print_table(["Stream", "Monitor", "False alarms", "Noticed within 2,000", "Median delay"], rows)


if __name__ == "__main__":
    main()
