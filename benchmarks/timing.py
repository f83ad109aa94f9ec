"""What every timing benchmark shares: one thread, a timer, a table and the machine's details.

Import this module before NumPy, which reads the number of threads once, as it loads. Child
processes, such as R, inherit the setting.
"""

import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")


def seconds(work: Callable[[], object], *, budget: float = 1.0) -> float:
    """Median time of a call, repeated until `budget` seconds are spent.

    The first call is a warm-up, unless it spends the whole budget alone.
    """
    times: list[float] = []
    while sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def duration(elapsed: float) -> str:
    """Seconds to three figures, as ``1.25 ms`` or ``14.2 s``."""
    return f"{elapsed * 1000:.3g} ms" if elapsed < 0.9995 else f"{elapsed:.3g} s"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True), end="\n\n")


def machine(*peers: str) -> str:
    """The hardware, and the versions of Python, our numerical libraries and these packages."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    processor = next(models, platform.processor())
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "pandas", *peers))
    return (
        f"{processor} ({platform.machine()}), one thread, {platform.system()}; "
        f"Python {platform.python_version()}, {versions}"
    )
