import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pacopp_stats as ps
from benchmarks.actions import outcome, world

FORMULA = "y ~ x + z | a"


@pytest.fixture
def drawn():
    found = world("pooled, even shares", 0)
    return found.log, found.options["behavior"]


@pytest.mark.parametrize("name", ["pooled, even shares", "pooled, shares by context"])
def test_the_promise_holds(name):
    assert np.mean([outcome((name, seed))["missed"] for seed in range(4)]) < 0.1


def test_the_weights_are_those_of_the_mixture(drawn, weights):
    log, pooled = drawn
    share = log["logger"].eq("explore").mean()
    chance = share / 3 + (1 - share) * (log["x"].abs() < 0.7)
    assert_allclose(weights(log, 2, pooled, FORMULA), (log["a"] == 2) / chance, rtol=0.12)


def test_doses_are_pooled_too(trial, weights):
    wide = trial.index % 2 == 0
    log = trial.assign(wide=wide, dose=np.random.default_rng(0).normal(0, np.where(wide, 3, 1)))
    pooled = ps.Pooled("wide", {True: ps.Gaussian(0, 3), False: ps.Gaussian(0, 1)})
    mixture = (stats.norm.pdf(log["dose"], 0, 3) + stats.norm.pdf(log["dose"])) / 2
    found = weights(log, ps.Gaussian(1, 1), pooled, "r ~ 1 | dose")
    assert_allclose(found, stats.norm.pdf(log["dose"], 1) / mixture)


def test_a_curved_reward_is_not_taken_for_a_difference_between_the_loggers(drawn):
    log, pooled = drawn
    assert ps.pacopp(FORMULA, log.eval("y = y + 3 * x * x"), 2, behavior=pooled).informative


@pytest.mark.parametrize("change", ["y + 0.5 * rule", "x + (y - x) * (1 + rule)"])
def test_loggers_that_served_different_users_are_refused(drawn, change):
    log, pooled = drawn
    log = log.assign(rule=log["logger"] == "rule").eval(f"y = {change}")
    with pytest.raises(ps.BehaviorError, match="logger predicts y"):
        ps.pacopp(FORMULA, log, 2, behavior=pooled)


@pytest.mark.parametrize("behavior", [ps.Logged("p"), ps.Uniform(), ps.Rule("2 * (abs(x) < 0.7)")])
def test_the_error_for_such_a_log_suggests_it(drawn, behavior):
    log = drawn[0].assign(p=np.where(drawn[0]["logger"] == "rule", 1, 1 / 3))
    with pytest.raises(ps.PacoppError, match="Pooled"):
        ps.pacopp(FORMULA, log, 1, behavior=behavior)


@pytest.mark.parametrize(
    ("loggers", "message"),
    [
        ({"explore": ps.Uniform()}, "has 'rule', for which Pooled has no policy"),
        ({"explore": ps.Uniform(), "rule": 0}, "gives no chance to a = 2"),
        ({"explore": ps.Uniform(), "rule": ps.Logged("weight")}, "Logged does not give"),
        ({}, "does not say which logger"),
    ],
)
def test_a_wrong_account_of_the_loggers_is_refused(drawn, loggers, message):
    with pytest.raises(ps.BehaviorError, match=message):
        ps.pacopp(FORMULA, drawn[0], 2, behavior=ps.Pooled("logger", loggers))


def test_it_works_on_dask_and_in_a_report(drawn, tmp_path):
    import dask.dataframe as dd

    log, pooled = drawn
    assert ps.pacopp(FORMULA, dd.from_pandas(log, npartitions=3), 2, behavior=pooled).informative
    ps.pacopp(FORMULA, log, 2, behavior=pooled).report(tmp_path / "fit.html")
    assert "behavior=Pooled(" in (tmp_path / "fit.html").read_text(encoding="utf-8")


def two_buckets():
    rng = np.random.default_rng(0)
    x, served = rng.normal(size=3000), rng.random(3000) < 0.5
    a = np.where(served, x > 0, rng.integers(3, size=3000))
    return pd.DataFrame({"x": x, "a": a, "served": served, "y": rng.normal(x)})


def test_a_blank_action_is_not_held_against_its_logger():
    log = two_buckets()
    log["a"] = log["a"].mask(log.index % 20 == 0)
    behavior = ps.Pooled("served", {False: ps.Uniform(), True: ps.Rule("1 * (x > 0)")})
    assert ps.pacopp("y ~ x | a", log, 1, behavior=behavior).informative


@pytest.mark.filterwarnings("ignore:only .* rows are complete")
def test_a_loggers_column_is_needed_on_every_row():
    log = two_buckets()
    log["pick"] = log["a"].where(log["served"])
    behavior = ps.Pooled("served", {False: ps.Uniform(), True: ps.Rule("pick")})
    with pytest.raises(ps.DataError, match="gaps in 'pick' leave no rows"):
        ps.pacopp("y ~ x | a", log, 2, behavior=behavior)
