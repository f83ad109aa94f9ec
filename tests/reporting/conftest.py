"""One log, and a fit of it for each kind of option."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest

from pacopp_stats import (
    Gaussian,
    Logged,
    PacoppWarning,
    StatusQuo,
    Strata,
    Tilt,
    Where,
    pacopp,
)

AWKWARD = ["<script>alert(1)</script>", "a|b", "50%_&#", "[x]", "$x$", "007", "größe", "_x", "$^$"]
COIN = {0: 0.5, 1: 0.5}


def make_log(size=1200):
    rng = np.random.default_rng(0)
    x, a, dose = rng.normal(size=size), rng.integers(0, 2, size), rng.normal(0, 2, size)
    y = x + a + rng.normal(size=size)
    return pd.DataFrame(
        {
            "x": x,
            "z": rng.normal(size=size),
            "site": rng.choice(["north", "south", "west"], size, p=[0.5, 0.48, 0.02]),
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 700, size), "D"),
            "school": rng.integers(0, 300, size),
            "many": pd.Categorical(rng.integers(0, 30, size)),
            "one": 1.0,
            "a": a,
            "p": 0.5,
            "dose": dose,
            "y": y,
            "visits": rng.poisson(3, size),
            "binary": (y > 0).astype(int),
            "two_humps": y / 4 + rng.choice([-4, 4], size),
            "gappy": np.where(rng.random(size) < 0.03, np.nan, y),
        }
    )


CALLS = {
    "plain": ("y ~ x | a", 1, {}),
    "estimated": ("y ~ x + z | a", Tilt(1, 2), {"behavior": None}),
    "floor": ("y ~ site + x | a", 1, {"side": "lower", "behavior": Logged("p")}),
    "ceiling": ("visits ~ x | a", 1, {"side": "upper", "reward_range": (0, None)}),
    "by": ("y ~ x | a", Where("x > 0", 1, 0), {"by": "site"}),
    "many groups": ("y ~ many | a", 1, {"by": "many", "epsilon": 0.5, "delta": 0.5}),
    "cluster": ("y ~ x | a", 1, {"cluster": "school", "behavior": Strata("site")}),
    "dates": ("y ~ day | a", 1, {"seed": 7, "quantiles": (0.1, 0.8)}),
    "no contexts": ("y ~ 1 | a", StatusQuo(), {"behavior": None}),
    "constant": ("one ~ I(z * 0) | a", 1, {}),
    "dose": ("y ~ x | dose", Gaussian(0, 1), {"behavior": Gaussian(0, 2)}),
    "rejection": ("y ~ x | a", 1, {"method": "rejection"}),
    "copp-rs": ("y ~ x | a", 1, {"method": "copp-rs"}),
    "too small": ("y ~ x | a", 1, {"calibration": 0.02}),
    "density": ("two_humps ~ x | a", 1, {"learner": "density"}),
    "reweighted": ("gappy ~ x | a", 1, {}),
    "missed": ("gappy ~ x | a", 1, {"missing": "miss"}),
    "dropped": ("gappy ~ x | a", 1, {"missing": "drop"}),
    "binary": ("binary ~ x | a", 1, {}),
}


@pytest.fixture(scope="session")
def log():
    return make_log()


@pytest.fixture(scope="session")
def fits(log):
    @functools.cache
    def fit(name):
        formula, policy, options = CALLS[name]
        with warnings.catch_warnings(action="ignore", category=PacoppWarning):
            return pacopp(formula, log, policy, **{"behavior": COIN, **options})

    return fit


@pytest.fixture(params=CALLS)
def any_fit(request, fits):
    return fits(request.param)


@pytest.fixture(params=AWKWARD)
def awkward(request):
    return request.param


@pytest.fixture(scope="session")
def fit_named(log):
    """A fit whose reward, context, action and groups, and a label of each, hold the text."""

    @functools.cache
    def fit(text):
        data = {
            f"{text} y": log["y"],
            f"{text} x": np.where(log["z"] > 0, text, "other"),
            f"{text} a": np.where(log["a"], text, "other"),
            f"{text} g": np.where(log["x"] > 0, text, "other"),
        }
        options = {"action": f"{text} a", "by": f"{text} g", "behavior": Strata()}
        return pacopp(f"`{text} y` ~ `{text} x`", data, text, **options)

    return fit
