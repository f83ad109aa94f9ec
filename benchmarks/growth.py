"""How the time and memory of a fit grow, up to ten million rows with ten contexts.

python -m benchmarks.growth
"""

from benchmarks.timing import duration, machine, print_table, seconds  # isort: skip

import tracemalloc
from functools import partial

import pacopp_stats as ps
from benchmarks.logs import synthetic


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(sizes):
    before = {}
    for rows in sizes:
        data, terms, _ = synthetic(rows, numbers=10, text=False)
        frame = data.memory_usage(deep=True).sum()
        for name, behavior in [("named terms", terms), ("`None`", None)]:
            fit = partial(ps.pacopp, f"y ~ {terms} | a", data, 1, behavior=behavior)
            time = seconds(fit, budget=2 + rows / 400_000)  # Enough for a warm-up at every size.
            growth = f"{time / before[name]:.1f}" if name in before else ""
            before[name] = time
            yield f"{rows:,}", name, duration(time), growth, f"{1 + peak_bytes(fit) / frame:.1f}"


if __name__ == "__main__":
    print(machine(), end="\n\n")
    headers = [
        "Rows",
        "Behaviour",
        "Time",
        "÷ time for a tenth",
        "Peak memory, with the frame ÷ frame",
    ]
    print_table(headers, measure([10_000, 100_000, 1_000_000, 10_000_000]))
