"""Rewards that tie, and rewards that are missing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from pacopp_stats import DataError, Logged, PacoppWarning, StatusQuo, Uniform, pacopp

TIED = {
    "binary": lambda s: stats.bernoulli(special.expit(2 * s)),
    "counts": lambda s: stats.poisson(np.exp(1 + s / 2)),
    "mostly zero": lambda s: stats.nbinom(0.003, 0.03 + 0 * s),
}


@pytest.mark.parametrize("law", TIED.values(), ids=TIED)
def test_whole_rewards_get_whole_limits_that_keep_the_promise(trial, keeps_promise, law):
    missed, law = [], law(trial["s"].to_numpy())
    for seed in range(40):
        log = trial.assign(r=law.rvs(random_state=seed))
        fit = pacopp("r ~ s | a", log, 1, behavior=Uniform(), epsilon=0.2, delta=0.1, seed=seed)
        limits = fit.predict()
        assert_array_equal(limits, limits.round())
        missed.append(1 - np.mean(law.cdf(limits["upper"]) - law.cdf(limits["lower"] - 1)))
    assert keeps_promise(missed)


@pytest.mark.parametrize("zeros", [0.4, 0.99])
@pytest.mark.parametrize("learner", ["linear", "forest", "density"])
def test_zero_is_inside_where_many_costs_are_zero(trial, zeros, learner):
    rng = np.random.default_rng(0)
    trial["r"] = rng.lognormal(5, 1, 1200) * (rng.random(1200) > zeros)
    limits = pacopp("r ~ s + site | a", trial, 1, learner=learner).predict()
    # A flat band holds 0 everywhere. One that wavers about 0 need only keep the promise.
    inside = ((limits["lower"] <= 0) & (limits["upper"] >= 0)).mean()
    assert inside == 1 if learner == "linear" else zeros * (1 - inside) < 0.1


@pytest.mark.parametrize("value", [0, 7, 0.1, -1e9 - 0.3])
def test_a_constant_reward_is_its_own_interval(trial, value):
    limits = pacopp("r ~ s + site | a", trial.assign(r=value), 1).predict()
    assert ((limits["lower"] <= value) & (limits["upper"] >= value)).all()
    assert_allclose(limits, value, rtol=1e-12)


def test_limits_are_cut_to_the_range_and_a_reward_outside_it_is_refused(trial):
    log = trial.assign(r=trial["r"].clip(-1, 3))
    cut = pacopp("r ~ s | a", log, 1, reward_range=(-1, 3)).predict()
    assert_array_equal(cut, pacopp("r ~ s | a", log, 1).predict().clip(-1, 3))
    with pytest.raises(DataError, match="outside reward_range"):
        pacopp("r ~ s | a", trial, 1, reward_range=(0, None))


def test_limits_are_on_the_scale_of_the_left_side(trial):
    logged = pacopp("np.log(cost) ~ s | a", trial.assign(cost=np.exp(trial["r"])), 1)
    assert_allclose(logged.predict(), pacopp("r ~ s | a", trial, 1).predict(), atol=1e-7)


@pytest.fixture
def gappy(trial):
    return trial.assign(r=trial["r"].mask(trial.index % 25 == 0))


def test_reweighting_divides_by_the_chance_of_being_recorded(cohort):
    chance = special.expit(2 + cohort["s"] - cohort["a"])
    recorded = np.random.default_rng(0).random(3000) < chance
    fit = pacopp("r ~ s | a", cohort.assign(r=cohort["r"].where(recorded)), StatusQuo())
    assert (fit.augment()["weight"] - recorded / chance).abs().mean() < 0.03
    assert (fit.nobs, fit.guarantee.kind) == (3000, "estimated")


def test_miss_scores_a_missing_reward_as_infinite(gappy):
    fit = pacopp("r ~ s | a", gappy, 1, behavior=Uniform(), missing="miss")
    scores = fit.augment().query("part == 'calibration' and a == 1")["score"].fillna(np.inf)
    test = stats.quantile_test(scores, p=0.9, alternative="less")
    assert fit.threshold == test.confidence_interval(0.95).high
    assert (fit.nobs, fit.guarantee.kind) == (1200, "known")


def test_miss_says_when_no_number_of_rows_would_help(trial):
    with pytest.warns(PacoppWarning, match="more would not help"):
        pacopp(
            "r ~ s | a", trial.assign(r=trial["r"].mask(trial.index % 4 == 0)), 1, missing="miss"
        )


def test_drop_narrows_the_promise_and_raise_refuses(gappy):
    fit = pacopp("r ~ s | a", gappy, 1, missing="drop")
    assert fit.nobs == 1152
    assert "whose r would be recorded" in str(fit.guarantee)
    with pytest.raises(DataError, match="'r' in 48"):
        pacopp("r ~ s | a", gappy, 1, missing="raise")


def test_a_reward_that_is_never_recorded_is_refused(trial):
    with pytest.raises(DataError, match="missing from every"):
        pacopp("r ~ s | a", trial.assign(r=np.nan), 1)


@pytest.mark.parametrize("behavior", [None, Uniform(), Logged("p")], ids=str)
def test_a_region_with_no_recorded_reward_is_named(trial, behavior):
    trial.loc[trial["site"] == "west", "r"] = np.nan
    with pytest.warns(PacoppWarning, match="cannot speak for 3.* where site is 'west'"):
        pacopp("r ~ s + site | a", trial.assign(p=0.5), 1, behavior=behavior)


@pytest.mark.parametrize("learner", ["linear", "boosting"])
def test_a_reward_that_is_nearly_always_zero_is_counted_and_shown_as_such(trial, learner):
    spend = np.exp(trial["r"]).where(trial.index % 50 == 0, 0)
    fit = pacopp("r ~ s | a", trial.assign(r=spend), 1, behavior=Uniform(), learner=learner)
    rows = fit.augment().query("part == 'calibration' and a == 1")
    assert fit.calibration["misses"].item() == (~rows["covered"]).sum()
    assert "is 0 in 98% of rows" in str(fit.summary())
    if learner == "linear":
        assert not fit.predict().to_numpy().any()
