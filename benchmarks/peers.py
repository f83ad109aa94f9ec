"""Whole fits, calibration and import, each beside what an analyst would otherwise run.

python -m benchmarks.peers
"""

from benchmarks.timing import duration, machine, print_table, seconds  # isort: skip

import compileall
import importlib.util
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import patsy
import statsmodels.api as sm
from scipy import stats

import pacopp_stats as ps
from benchmarks.logs import synthetic


def by_hand(data, terms, epsilon=0.1, delta=0.05):
    """The paper's Algorithm 1 for "always action 1", with patsy and statsmodels."""
    rng = np.random.default_rng(0)
    y, x = (np.asarray(side) for side in patsy.dmatrices(f"y ~ {terms}", data))
    y, action, training = y[:, 0], data["a"].to_numpy(), rng.random(len(y)) < 0.5
    chance = sm.MNLogit(action[training], x[training]).fit(disp=False).predict(x)[:, 1]
    kept = rng.random(len(y)) <= (action == 1) * chance.min() / chance
    model = sm.QuantReg(y[kept & training], x[kept & training])
    lower, upper = (model.fit(q).params for q in (epsilon / 2, 1 - epsilon / 2))
    x, y = x[kept & ~training], y[kept & ~training]
    scores = np.sort(np.maximum(x @ lower - y, y - x @ upper))
    return scores[len(scores) - int(stats.binom.ppf(delta, len(scores), epsilon))]


def with_mapie(data, terms):
    from mapie.regression import ConformalizedQuantileRegressor
    from sklearn.linear_model import QuantileRegressor

    y, x = (np.asarray(side) for side in patsy.dmatrices(f"y ~ {terms}", data))
    half, y, x = len(y) // 2, y[:, 0], x[:, 1:]
    model = ConformalizedQuantileRegressor(QuantileRegressor(alpha=0), confidence_level=0.9)
    model.fit(x[:half], y[:half]).conformalize(x[half:], y[half:])


def fits():
    for rows in (2_000, 250_000, 1_000_000):
        data, terms, _ = synthetic(rows)
        peer = seconds(partial(by_hand, data, terms), budget=3)
        for name, behavior in [("named terms", terms), ("`behavior=None`", None)]:
            fit = partial(ps.pacopp, f"y ~ {terms} | a", data, 1, behavior=behavior)
            yield f"`pacopp()`, {name}, {rows:,} rows", seconds(fit, budget=3), "by hand", peer
    if importlib.util.find_spec("mapie") is None:
        print("MAPIE is not installed, so it is skipped.")
        return
    data, terms, _ = synthetic(20_000)
    ours = seconds(partial(ps.pacopp, f"y ~ {terms} | a", data, ps.StatusQuo()))
    yield (
        "`pacopp()`, `StatusQuo()`, 20,000 rows",
        ours,
        "MAPIE",
        seconds(partial(with_mapie, data, terms)),
    )


def calibration():
    rng = np.random.default_rng(0)
    scores, weights = rng.standard_normal(1_000_000), rng.uniform(0, 2, 1_000_000)
    ours = seconds(lambda: ps.calibrate(scores, 0.1, 0.05, weights=weights, bound=2))
    return "`calibrate`, 1,000,000 weighted scores", ours, "`argsort`", seconds(scores.argsort)


def importing():
    def time(modules):
        command = [sys.executable, "-c", f"import {modules}"]
        return seconds(partial(subprocess.run, command, check=True), budget=5)

    # An install compiles the source, but a checkout may never have been.
    compileall.compile_dir(ps.__path__[0], quiet=1)
    peers = "pandas, patsy, scipy.special"
    return "`import pacopp_stats`", time("pacopp_stats"), f"`import {peers}`", time(peers)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="statsmodels")
    print(machine("statsmodels", "patsy"), end="\n\n")
    print_table(
        ["Work", "Ours", "Beside", "Its time", "Its time ÷ ours"],
        [
            (work, duration(ours), peer, duration(theirs), f"{theirs / ours:.3g}")
            for work, ours, peer, theirs in [*fits(), calibration(), importing()]
        ],
    )
