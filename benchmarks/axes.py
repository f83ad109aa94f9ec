"""How time grows with levels and groups, and what the analyses cost beside a fit.

python -m benchmarks.axes
"""

from benchmarks.timing import duration, machine, print_table, seconds  # isort: skip

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import pacopp_stats as ps
from benchmarks.logs import synthetic


def with_labels(rows, levels=1, groups=1, seed=0):
    """A log in which a site shifts the reward, and a group stretches it."""
    data, rng = (
        synthetic(rows, numbers=3, text=False, seed=seed)[0],
        np.random.default_rng(seed + 1),
    )
    site, group = rng.integers(levels, size=rows), rng.integers(groups, size=rows)
    y = (data["y"] + rng.normal(size=levels)[site]) * rng.uniform(1, 2, groups)[group]
    return data.assign(y=y, site=[f"s{k}" for k in site], group=[f"g{k}" for k in group])


def fitting(rows, levels=1, groups=1):
    formula = f"y ~ x0 + x1 + x2{' + site' * (levels > 1)} | a"
    by = "group" if groups > 1 else None
    return partial(ps.pacopp, formula, with_labels(rows, levels, groups), 1, by=by)


def saved_bytes(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder, "fit.json"))
        return path.stat().st_size


def timed(label, work, base):
    ours, theirs = seconds(work), seconds(base)
    return label, duration(ours), duration(theirs), f"{ours / theirs:.1f}"


def lines():
    for rows in 20_000, 200_000:
        few, many = fitting(rows, levels=90), fitting(rows, levels=900)
        yield timed(f"900 levels against 90, {rows:,} rows", many, few)
        many_groups, few_groups = (fitting(rows, groups=count) for count in (1000, 100))
        yield timed(f"1,000 groups against 100, {rows:,} rows", many_groups, few_groups)
    plain = fitting(1_000_000)
    label = "900 levels and 900 groups on 20,000 rows, against a plain million"
    yield timed(label, fitting(20_000, 900, 900), plain)
    doubted = (partial(ps.sensitivity, fitting(200_000, groups=count)()) for count in (200, 20))
    yield timed("`sensitivity`, 200 groups against 20", *doubted)
    large, small = saved_bytes(many()), saved_bytes(few())
    yield (
        "The saved file, 900 levels against 90",
        f"{large:,}",
        f"{small:,}",
        f"{large / small:.1f}",
    )
    for rows in 2_000, 1_000_000:
        fit = fitting(rows)
        yield timed(
            f"`overlap` against the fit, {rows:,} rows", partial(ps.overlap, *fit.args), fit
        )
        work = partial(ps.reward_distribution, fit())
        yield timed(f"`reward_distribution` against the fit, {rows:,} rows", work, fit)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ps.PacoppWarning)
    print(machine(), end="\n\n")
    print_table(["Work", "It takes", "The other", "Ratio"], lines())
