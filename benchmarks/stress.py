"""Does the promise hold, or the fit refuse, on logs drawn at random from many families?

    python -m benchmarks.stress --logs 60 [NAME ...]

Every option has its default. A name selects the rows that contain it.
"""

import argparse
import warnings
import zlib
from collections import Counter
from functools import partial

import numpy as np
from tabulate import tabulate

from benchmarks import worlds as w
from benchmarks.studies import run
from pacopp_stats import PacoppError, PacoppWarning, pacopp

BROKEN = 0.11
OUTCOMES = ("kept", "narrowed", "infinite", "refused", "broken")
CURVED = [name for name in w.SCORES if name != "linear"]
LEARNERS = ("forest", "leaves of 20", "boosting", "neighbours")


def _rounded(rng, p, log):
    return p.round(2).clip(0.01)


def _clipped(rng, p, log):
    return p.clip(0.1, 0.9)


def _any(make, families, rng, size, **options):
    return make(rng.choice(families), rng, size, **options)


def _logged(make, logged=w.exact, **options):
    return partial(make, logged=logged, **options)


# Each row's world, and the sizes that its logs take in turn.
SMALL, MIXED, LARGE = (2000,), (2000, 5000, 20_000), (5000, 20_000, 50_000)
TRAPS = {
    **{f"hole: {name}": (partial(w.hole, name), MIXED) for name in w.HOLES},
    "hole: any, 4 arms": (partial(w.hole, None, count=4), MIXED),
    **{f"logger: {name}": (partial(w.scored, name), MIXED) for name in CURVED},
    "logger: any, 4 arms": (partial(_any, w.scored, CURVED, count=4), MIXED),
    "days: a rhythm": (partial(w.calendar, True), MIXED),
    "days: scattered holes": (partial(w.calendar, False), MIXED),
    "doses: any": (partial(_any, w.dosed, CURVED), MIXED),
    "missing rewards: any": (partial(_any, w.unrecorded, CURVED), MIXED),
    "missing rewards: a hole": (partial(w.unrecorded, "hole"), MIXED),
    "Logged: a hole, 2 arms": (_logged(partial(w.hole, None)), MIXED),
    "Logged: a hole, 10 arms": (_logged(partial(w.hole, None), count=10), MIXED),
    "Logged: a hidden hole, 5 arms": (_logged(partial(w.hole, None), count=5, hidden=True), MIXED),
    "Logged: stray values": (_logged(w.trial, w.strays, count=3), MIXED),
    "Logged: stray values, softmax": (_logged(w.logit, w.strays, count=3, steepness=0.5), MIXED),
    "Logged: blanks": (_logged(w.logit, w.blanks, count=3, steepness=0.4), MIXED),
    "Logged: blanks, 2 arms": (_logged(w.logit, w.blanks, count=2, steepness=0.5), MIXED),
    "Logged: rounded, greedy": (_logged(w.greedy, _rounded), LARGE),
    "Logged: rounded, softmax": (_logged(w.logit, _rounded, count=3, steepness=0.7), LARGE),
    "Logged: clipped": (_logged(w.logit, _clipped, count=2, steepness=1.5), MIXED),
    "Logged: clipped, 3 arms": (_logged(w.logit, _clipped, count=3, steepness=1.2), MIXED),
    "Logged: estimated": (_logged(partial(_any, w.scored, CURVED), w.estimated), MIXED),
    "Logged: estimated, 3 arms": (
        _logged(partial(_any, w.scored, CURVED), w.estimated, count=3),
        MIXED,
    ),
    "clusters of 30": (partial(w.sites, each=30), (10_000, 30_000)),
    "clusters of 4": (partial(w.sites, each=4), (2000, 10_000)),
    "clusters of 10, doses": (partial(w.sites, each=10, doses=True), (5000, 20_000)),
    "Tilt: tiny strata, alike": (partial(w.tilted, spread=0), MIXED),
    "Tilt: tiny strata, unlike": (partial(w.tilted, spread=1), MIXED),
    **{f"fitted to this log: {n}": (partial(w.learnt, n, "this log"), SMALL) for n in LEARNERS},
    "fitted to this log: forest, codes": (
        partial(w.learnt, "forest", "this log", coded=True),
        SMALL,
    ),
}
SOUND = {
    "sound: logit logger": (partial(w.scored, "linear"), MIXED),
    "sound: logit logger, 4 arms": (partial(w.scored, "linear", count=4), MIXED),
    "sound: linear doses": (partial(w.dosed, "linear"), MIXED),
    "sound: logit gaps": (partial(w.unrecorded, "linear"), MIXED),
    "sound: Logged trial, 5 arms": (_logged(w.trial, count=5), SMALL),
    "sound: Logged logit": (_logged(w.logit, count=2, steepness=0.6), SMALL),
    "sound: Logged softmax, 3 arms": (_logged(w.logit, count=3, steepness=0.5), SMALL),
    "sound: Logged curve, 3 arms": (_logged(partial(_any, w.scored, CURVED), count=3), (5000,)),
    "sound: Logged greedy": (_logged(w.greedy), (5000,)),
    "sound: fitted elsewhere": (
        partial(_any, lambda n, *r: w.learnt(n, "another", *r), LEARNERS),
        SMALL,
    ),
    "sound: fitted elsewhere, codes": (partial(w.learnt, "forest", "another", coded=True), SMALL),
    "sound: Learn": (partial(_any, lambda n, *r: w.learnt(n, "Learn", *r), LEARNERS), SMALL),
    "sound: coins, 150 columns": (partial(w.coins, columns=150), (500,)),
    "sound: coins, 40 columns": (partial(w.coins, columns=40), (500,)),
    "sound: coins, 200 sites": (partial(w.coins, levels=200), (5000,)),
    "sound: coins, 800 sites": (partial(w.coins, levels=800), (20_000,)),
}
ROWS = TRAPS | SOUND


def world(name, seed):
    make, sizes = ROWS[name]
    return make(np.random.default_rng([zlib.crc32(name.encode()), seed]), sizes[seed % len(sizes)])


def outcome(case):
    """What became of one log."""
    drawn = world(*case)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PacoppWarning)
        try:
            fit = pacopp(drawn.formula, drawn.log, drawn.policy, seed=case[1], **drawn.options)
        except PacoppError:
            return "refused"
        if not fit.informative:
            return "infinite"
        if drawn.miscoverage(fit) > BROKEN:
            return "broken"
        return "kept" if fit.supports().all() else "narrowed"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--logs", type=int, default=60)
    # Seeds below 8,000 were used to develop the checks, so they prove nothing.
    parser.add_argument("--first", type=int, default=8000, help="the first seed")
    given = parser.parse_args()
    names = [name for name in ROWS if any(part in name for part in given.names)]
    seeds = range(given.first, given.first + given.logs)
    found = iter(run(outcome, [(name, seed) for name in names for seed in seeds], "logs"))
    table = []
    for name in names:
        counts = Counter(next(found) for _ in seeds)
        sizes = ", ".join(f"{size:,}" for size in ROWS[name][1])
        table.append([name, sizes, *(counts[each] for each in OUTCOMES)])
    print(tabulate(table, ["World", "Rows", *map(str.capitalize, OUTCOMES)], "github"))


if __name__ == "__main__":
    main()
