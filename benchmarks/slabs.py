"""Which thin slabs could any search find in 2,000 rows, and which does the default find?

    python -m benchmarks.slabs --logs 100

The oracle is a likelihood-ratio test that starts from the true slab. It must beat what chance
leaves in 99% of logs without a hole, which are searched twenty times as hard as a fit searches. A
harder search could only raise that bar.
"""

import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks import worlds as w
from benchmarks.stress import BROKEN
from benchmarks.studies import command_line, run
from benchmarks.timing import print_table
from pacopp_stats import PacoppError, PacoppWarning, pacopp
from pacopp_stats.behavior.selection import planes, slabs

ROWS, SEARCHES = 2000, 20


def seen(x, happened):
    """Sphered contexts, a logit's log odds, and each row's lack and worth."""
    z = np.vstack((x.T, np.ones(ROWS))).astype(np.float32)
    z, slopes = planes._sphere(z) @ z, np.zeros(len(z))
    for _ in range(6):
        chance = special.expit(slopes @ z)
        slopes += np.linalg.solve((z * chance * (1 - chance)) @ z.T, z @ (happened - chance))
    middle, worth = planes.emptiness(happened, slopes @ z)
    return z, slopes @ z, (middle - happened).astype(np.float32), worth


def by_chance(case):
    """The number of contexts, and the gain of the best slab in a log without a hole."""
    rng = np.random.default_rng([0, *case])
    x, happened = w._contexts(rng, ROWS)[:ROWS], rng.random(ROWS) < 1 / case[0]
    (z, logit, lack, worth), gains = seen(x, happened), []
    for _ in range(SEARCHES):
        z[:-1] = stats.ortho_group.rvs(len(z) - 1, random_state=rng) @ z[:-1]
        inside = np.abs(slabs.emptiest_slab(z, lack, worth) @ z) < 1
        gains.extend(planes.gains_of_holes(z, happened, logit, inside[None]))
    return x.shape[1], max(gains)


def with_slab(case):
    """The number of contexts, the oracle's gain, and whether the default broke the promise."""
    drawn = w.hole("slab", np.random.default_rng([1, *case]), ROWS, count=case[0])
    x = w._contexts(rng := np.random.default_rng([1, *case]), ROWS)
    barred, happened = w._barred("slab", rng, x)[:ROWS], (drawn.log["a"] == 1).to_numpy()
    z, logit, _, worth = seen(x[:ROWS], happened)
    normal = np.linalg.eigh(np.cov(z[:-1, barred]))[1][:, 0]
    along = normal @ z[:-1, barred]
    start = np.append(normal, -along.mean())[None] / (np.ptp(along) / 2)
    climbed = slabs._best_runs(slabs._sharpened(start, z, worth), z, worth)[0][0]
    regions = barred, np.abs(climbed @ z) < 1
    gain = planes.gains_of_holes(z, happened, logit, np.array(regions)).max()
    try:
        with warnings.catch_warnings(action="ignore", category=PacoppWarning):
            fit = pacopp(drawn.formula, drawn.log, drawn.policy, seed=case[1])
            return x.shape[1], gain, fit.informative and drawn.miscoverage(fit) > BROKEN
    except PacoppError:
        return x.shape[1], gain, False


def main():
    seeds, rows = command_line(__doc__, 100)[1], []
    for arms in 2, 4:
        cases = [(arms, seed) for seed in seeds]
        widths, gains = np.transpose(run(by_chance, cases, "no hole"))
        line = np.polyfit(widths, gains, 1)
        spare = np.quantile(gains - np.polyval(line, widths), 0.99)
        found = pd.DataFrame(run(with_slab, cases, "slab"), columns=["width", "gain", "broken"])
        clear = found["gain"] > np.polyval(line, found["width"]) + spare
        # What an empty hole gains for each follower that it lacks.
        each = arms * np.log((arms - 1 / planes.HOLE_RARER) / (arms - 1))
        typical, bar = (
            ", ".join(f"{gain / each:.0f}" for gain in np.polyval(line, [4, 7, 10]) + more)
            for more in (0, spare)
        )
        broken = found["broken"]
        rows.append([arms, typical, bar, (~clear).sum(), broken.sum(), (broken & clear).sum()])
    headers = ["Arms", "Followers lacked by chance (4, 7, 10 contexts)", "The oracle needs"]
    print_table([*headers, "Oracle misses", "Default breaks", "Of those, oracle finds"], rows)


if __name__ == "__main__":
    main()
