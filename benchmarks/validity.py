"""How often the promise breaks, by scenario, behaviour and method.

python -m benchmarks.validity [--logs 1000] [--behavior known logged estimated]
"""

import argparse
import itertools
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from benchmarks.studies import run
from benchmarks.timing import print_table
from pacopp_stats import Logged, PacoppError, PacoppWarning, pacopp, simulate
from pacopp_stats.datasets.simulation import SCENARIOS

EPSILON, DELTA = 0.2, 0.1
BEHAVIORS = ["known", "logged", "estimated"]
METHODS = ["weighted", "rejection"]


class Cell(NamedTuple):
    scenario: str
    behavior: str = "known"
    method: str = "weighted"
    n: int = 2000
    side: str = "both"
    tied: bool = False


class Outcome(NamedTuple):
    """The truth about one fit: NaN if it was refused, and then `refusal` names the error."""

    missed: float
    width: float
    refusal: str = ""
    infinite: float = 0.0  # the share of contexts whose limits are infinite


def truth(log, lower, upper):
    """The miscoverage and mean width of limits at the nodes of ``log.contexts()``."""
    s, mass = log.contexts()
    missed, width = 1 - mass @ (log.cdf(s, upper) - log.cdf(s, lower)), upper - lower
    return Outcome(missed, mass @ width, infinite=mass @ np.isinf(width))


def attempt(measure):
    """Measure a fit. Infinite limits and refusals are outcomes to count, not to stop for."""
    with warnings.catch_warnings(action="ignore", category=PacoppWarning):
        try:
            return measure()
        except PacoppError as error:
            return Outcome(np.nan, np.nan, type(error).__name__)


def outcome(cell, seed):
    log = simulate(cell.scenario, cell.n, seed=seed)
    behavior = {"known": log.behavior, "logged": Logged("propensity"), "estimated": None}
    data = log.data.assign(r=log.data["r"].round()) if cell.tied else log.data

    def measure():
        fit = pacopp(
            log.formula,
            data,
            log.policy,
            behavior=behavior[cell.behavior],
            epsilon=EPSILON,
            delta=DELTA,
            side=cell.side,
            method=cell.method,
            seed=seed,
        )
        s, mass = log.contexts()
        lower, upper = fit.predict({"s": s}).to_numpy().T
        # A rounded reward is covered when the unrounded one is within a half of the limits.
        slack = 0.5 * cell.tied
        # A floor has no width, so its distance below s takes that place.
        width = mass @ ((s if cell.side == "lower" else upper) - lower)
        # Cases that were left out miss nothing, so the others' share is larger.
        spoken = mass @ fit.supports({"s": s})
        return Outcome(truth(log, lower - slack, upper + slack).missed / spoken, width)

    return attempt(measure)


def outcomes(cell, logs):
    return run(partial(outcome, cell), range(logs), " ".join(map(str, cell[:4])))


def rate(events):
    """A share of the logs, with its Monte Carlo standard error."""
    share = np.mean(events)
    return f"{share:.1%} ± {100 * np.sqrt(share * (1 - share) / len(events)):.1f}"


def refusals(found):
    kinds, counts = np.unique([each.refusal for each in found if each.refusal], return_counts=True)
    return ", ".join(f"{count} {kind}" for kind, count in zip(kinds, counts, strict=True)) or "0"


def describe(found):
    missed, width = np.array([each[:2] for each in found]).T
    broken, given = missed > EPSILON, width[~np.isnan(width)]
    # Flag a rate that a valid method would reach in under one cell in a thousand.
    flag = " (too high)" if stats.binom.sf(broken.sum() - 1, len(found), DELTA) < 0.001 else ""
    median = f"{np.median(given):.3f}" if len(given) else ""
    return rate(broken) + flag, median, f"{np.isinf(width).mean():.1%}", refusals(found)


def tables():
    def cells(scenarios, behaviors, **variant):
        return [
            Cell(*names, **variant) for names in itertools.product(scenarios, behaviors, METHODS)
        ]

    some = ["paper", "greedy"]
    return {
        "2,000 rows": cells(SCENARIOS, BEHAVIORS),
        **{f"{n} rows": cells([*some, "trial"], BEHAVIORS, n=n) for n in (300, 100)},
        "A floor only (width is the mean of s - floor)": cells(some, ["known"], side="lower"),
        "Rewards rounded to whole numbers": cells(some, ["known"], tied=True),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=int, default=1000)
    parser.add_argument("--behavior", nargs="+", choices=BEHAVIORS, default=BEHAVIORS)
    arguments = parser.parse_args()
    headers = ["Scenario", "Behaviour", "Method", "Broken", "Median width", "Infinite", "Refused"]
    for title, cells in tables().items():
        wanted = [cell for cell in cells if cell.behavior in arguments.behavior]
        rows = [[*cell[:3], *describe(outcomes(cell, arguments.logs))] for cell in wanted]
        if rows:
            print(f"{title}; epsilon {EPSILON}, delta {DELTA}, {arguments.logs:,} logs a cell\n")
            print_table(headers, rows)


if __name__ == "__main__":
    main()
