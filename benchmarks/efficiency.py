"""How many times more rows rejection needs to match the weighted method's width.

python -m benchmarks.efficiency [--logs 400]
"""

import argparse

import numpy as np

from benchmarks.timing import print_table
from benchmarks.validity import Cell, outcomes

ROWS = 2000
HEADLINE = ["paper", "dose_shift", "greedy", "softmax"]
MULTIPLES = 2 ** np.arange(8)
RESAMPLES = 1000


def widths(scenario, method, n, logs):
    """A refusal counts as an infinite width, and is also tallied."""
    found = outcomes(Cell(scenario, method=method, n=n), logs)
    width = np.array([np.inf if each.refusal else each.width for each in found])
    return width, sum(bool(each.refusal) for each in found)


def multiple(weighted, rejection):
    """Where rejection's median width, linear in log rows between doublings, meets the other's."""
    goal, medians = np.median(weighted), np.median(rejection, axis=1)
    if medians[0] <= goal:
        return 1.0
    if medians.min() > goal:
        return float(MULTIPLES[len(medians) - 1])
    last = np.argmax(medians <= goal)
    return 2 ** (last - (goal - medians[last]) / (medians[last - 1] - medians[last]))


def study(scenario, logs, most):
    """Double rejection's rows, up to `most` times, until it is clearly the narrower."""
    weighted, refused = widths(scenario, "weighted", ROWS, logs)
    rejection = []
    for times in MULTIPLES[most >= MULTIPLES]:
        width, more = widths(scenario, "rejection", ROWS * int(times), logs)
        rejection.append(width)
        refused += more
        if np.median(width) <= np.quantile(weighted, 0.4):
            break
    return weighted, np.array(rejection), refused


def with_interval(value, resampled):
    low, high = np.quantile(resampled, [0.025, 0.975])
    return f"{value:.1f} ({low:.1f} to {high:.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=int, default=400)
    logs = parser.parse_args().logs
    draws = np.random.default_rng(0).integers(logs, size=(RESAMPLES, logs))
    rows, found = [], []
    for scenario in [*HEADLINE, "trial", "poor_overlap"]:
        headline = scenario in HEADLINE
        weighted, rejection, refused = study(scenario, logs, MULTIPLES[-1] if headline else 1)
        ours, theirs, needed = np.median(weighted), np.median(rejection[0]), ""
        if headline:
            resampled = [multiple(weighted[draw], rejection[:, draw]) for draw in draws]
            found.append([multiple(weighted, rejection), *resampled])
            unmatched = np.median(rejection[-1]) > ours
            needed = "over " * int(unmatched) + with_interval(found[-1][0], resampled)
        change = f"{ours / theirs - 1:+.1%}" if np.isfinite(theirs) else ""
        rows.append([scenario, f"{ours:.3f}", f"{theirs:.3f}", change, needed, refused])
    mean, *resampled = np.exp(np.log(found).mean(axis=0))
    rows.append(["geometric mean", "", "", "", with_interval(mean, resampled), ""])
    print(f"Median width at {ROWS:,} rows, known behaviour, {logs:,} logs for each size\n")
    headers = ["Scenario", "Weighted", "Rejection", "Change", "Times the rows (95%)", "Refused"]
    print_table(headers, rows)


if __name__ == "__main__":
    main()
