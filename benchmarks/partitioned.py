"""A Parquet log on a local Dask cluster of two workers, each held to 2 GB.

python -m benchmarks.partitioned [--rows 50000000]

The log takes about 70 bytes a row in a temporary folder. The check against the exact threshold
gathers the calibration rows' scores and terms in this process.
"""

from benchmarks.timing import duration, machine, print_table  # isort: skip

import argparse
import os
import signal
import tempfile
import threading
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

import pacopp_stats as ps
from benchmarks.logs import synthetic
from pacopp_stats.calibration.threshold import Evidence, find_threshold
from pacopp_stats.pipeline.conclude import score_groups

PART_ROWS = 500_000
FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 + x5 + region | a"


def write_part(path, seed):
    data, _, extra = synthetic(PART_ROWS, numbers=6, seed=seed)
    data.assign(p=extra["p"]).to_parquet(path)
    return str(path)


def timed_fit(paths, behavior):
    start = time.perf_counter()
    fit = ps.pacopp(FORMULA, dd.read_parquet(paths), 1, behavior=behavior)
    return fit, time.perf_counter() - start


def gap_from_exact(fit, paths):
    """How far the threshold is above the exact one for the same rows, as a share of the width."""
    plan, parts = fit._plan, []
    for number, path in enumerate(paths):
        log, weighting = plan.at(pd.read_parquet(path), number * PART_ROWS)
        (group,) = score_groups(log, weighting, plan.scorer, np.random.default_rng(0))
        evidence = group.everyone.evidence(fit.epsilon)
        parts.append([evidence.scores, evidence.if_missed, evidence.if_covered])
    exact = find_threshold(Evidence(*np.hstack(parts), evidence.bound), fit.delta).threshold
    return (fit.threshold - exact) / fit.glance()["median_width"][0]


def peak_memory(client):
    def high_water_mark():
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    return max(client.run(high_water_mark).values())


def main(rows, folder, client):
    numbers = range(rows // PART_ROWS)
    paths = list(
        dask.compute(*(dask.delayed(write_part)(folder / f"{n}.parquet", n) for n in numbers))
    )
    logged, table = ps.Logged("p"), []
    timed_fit(paths[:2], logged)  # The workers import the package.
    for count in (len(paths) // 10, len(paths) // 2, len(paths)):
        for name, behavior in [("`None`", None), ("`Logged`", logged)]:
            fit, elapsed = timed_fit(paths[:count], behavior)
            table.append(
                (f"{fit.nobs:,}", name, duration(elapsed), f"{elapsed / fit.nobs * 1e6:.2f} s")
            )
    print_table(["Rows", "Behaviour", "Time", "Per million rows"], table)
    print(f"Peak memory of a worker: {peak_memory(client) / 1e9:.2f} GB")

    victim = next(iter(client.run(os.getpid).values()))
    killer = threading.Timer(0.75 * elapsed, os.kill, (victim, signal.SIGKILL))
    killer.start()
    again, elapsed = timed_fit(paths, logged)
    assert not psutil.pid_exists(victim), "the fit ended before the worker was killed"
    same = again.calibration.equals(fit.calibration) and again.critical_values().equals(
        fit.critical_values()
    )
    print(f"With a worker killed: {duration(elapsed)}, the same answer: {same}")
    print(f"Threshold above the exact one by {gap_from_exact(fit, paths):.3%} of the width")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    print(machine("dask"), end="\n\n")
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, memory_limit="2GB", **local) as cluster,
        Client(cluster) as client,
    ):
        main(parser.parse_args().rows, Path(folder), client)
