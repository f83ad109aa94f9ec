"""What the simulation studies share: running many logs on all cores."""

import argparse
from concurrent.futures import ProcessPoolExecutor

from threadpoolctl import threadpool_limits
from tqdm import tqdm


def run(function, cases, description):
    """``[function(case) for case in cases]``. Each case seeds itself, so workers change nothing."""
    cases = list(cases)
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        results = pool.map(function, cases, chunksize=1 + len(cases) // 400)
        return list(tqdm(results, desc=description, total=len(cases), mininterval=1))


def command_line(doc, logs):
    """Whether a world's name was asked for, and the seeds."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--logs", type=int, default=logs)
    # Seeds below 1,000 were used in development, and by the tests.
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    given = parser.parse_args()
    seeds = range(given.first, given.first + given.logs)
    return lambda name: any(part in name for part in given.names), seeds
