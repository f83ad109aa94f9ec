"""A target that needs what the log never tried is told which action, and where."""

import numpy as np
import pytest
from scipy import stats

from pacopp_stats import (
    BehaviorError,
    Continuous,
    Gaussian,
    Logged,
    OverlapError,
    PacoppWarning,
    Rule,
    Shift,
    StatusQuo,
    Strata,
    Uniform,
    Where,
    pacopp,
)


@pytest.fixture
def log(cohort):
    return cohort.assign(age=np.arange(3000) % 60 + 20, a=np.where(cohort["a"], "drug", "none"))


@pytest.mark.parametrize("method", ["weighted", "rejection"])
@pytest.mark.parametrize("behavior", [None, "age", Where("age < 60", "drug", "none")], ids=str)
def test_a_context_that_decides_the_action_is_named_with_its_cut(log, behavior, method):
    log["a"] = np.where(log["age"] < 60, "drug", "none")
    told = pytest.warns if method == "weighted" else pytest.raises
    with told((OverlapError, PacoppWarning)[method == "weighted"], match=r"where age > (59|60)"):
        pacopp("r ~ s + age | a", log, "drug", behavior=behavior, method=method)


def test_an_action_withheld_beyond_a_cut_is_named_and_the_remedy_works(log):
    log.loc[log["age"] >= 60, "a"] = "none"
    with pytest.raises(OverlapError, match=r"'drug' where age > (59|60).*Where\(condition, Stat"):
        pacopp("r ~ s | a", log, "drug", behavior=Where("age < 60", Uniform(), "none"))
    assert pacopp("r ~ s + age | a", log, Where("age >= 60", StatusQuo(), "drug")).informative


def test_an_action_withheld_at_one_level_is_named(log):
    log.loc[log["site"] == "west", "a"] = "none"
    with pytest.warns(PacoppWarning, match=r"where site is 'west'"):
        pacopp("r ~ s + site | a", log, "drug")


def test_separation_is_harmless_to_a_target_that_agrees_with_the_log(log):
    log["a"] = log["s"] > 0
    fit = pacopp("r ~ s | a", log, Rule("s > 0"))
    assert fit.informative
    assert np.isfinite(fit.tidy()["estimate"]).all()


def test_a_hole_smaller_than_epsilon_is_paid_for(cohort):
    def missed(log):
        fit = pacopp("r ~ s | a", log, 1, behavior={0: "1 - p", 1: "p"}, epsilon=0.2)
        limits = fit.predict() - (log[["s"]].to_numpy() + 1)
        inside = stats.norm.cdf(limits["upper"]) - stats.norm.cdf(limits["lower"])
        return 1 - (inside * (log["p"] > 0)).mean()

    # Even if every reward in the hole were missed.
    cohort.loc[cohort["site"].eq("west") & (cohort["s"] > 0.5), ["p", "a"]] = 0
    assert missed(cohort) < 0.2


@pytest.mark.parametrize("behavior", [None, Gaussian("s", 2)], ids=str)
def test_doses_beyond_those_logged_are_refused(trial, behavior):
    with pytest.raises(OverlapError, match="values of 'dose' above those logged"):
        pacopp("r ~ s | dose", trial, Shift(9), behavior=behavior)


def test_a_fixed_dose_far_from_the_loggers_is_refused_though_its_weight_has_a_bound(trial):
    log = trial.assign(dose=trial["dose"] - trial["s"])
    with pytest.raises(OverlapError, match="above those logged"):
        pacopp("r ~ s | dose", log, Gaussian(50, 1), behavior=Gaussian(0, 2))


@pytest.mark.parametrize("behavior", ["s + site", Strata("site")], ids=str)
def test_a_logged_target_is_refused_where_the_log_lacks_its_action(trial, behavior):
    trial.loc[trial["site"] == "west", "a"] = 0
    trial["wanted"] = np.where(trial["a"], 0.9, 0.1)
    with pytest.raises(OverlapError, match="'west'"):
        pacopp("r ~ s | a", trial, Logged("wanted"), behavior=behavior)


def test_a_shift_past_a_bounded_dose_is_refused(cohort):
    cohort["a"] = np.random.default_rng(0).random(3000)
    for behavior in None, Continuous(stats.uniform()):
        with pytest.raises((OverlapError, BehaviorError), match="'a'"):
            pacopp("r ~ s | a", cohort, Shift(0.3), behavior=behavior)


def test_a_shift_of_skewed_doses_keeps_the_promise_or_is_refused(keeps_promise):
    missed, dose = [], stats.gamma(2).ppf((np.arange(400) + 0.5) / 400) + 0.5
    for seed in range(15):
        rng = np.random.default_rng(seed)
        given = rng.gamma(2, size=3000)
        log = {"a": given, "r": rng.normal(given, 0.3)}
        try:
            fit = pacopp("r ~ 1 | a", log, Shift(0.5), epsilon=0.2, delta=0.1)
        except BehaviorError, OverlapError:
            continue
        limits = fit.predict().iloc[0].to_numpy()
        missed.append(1 - np.diff(stats.norm.cdf(limits, dose[:, None], 0.3)).mean())
    assert len(missed) > 7
    assert keeps_promise(missed)


def test_a_curved_logger_refuses_a_linear_logit_and_is_learnt_by_the_default(keeps_promise):
    def missed(seed, behavior):
        rng = np.random.default_rng(seed)
        s = rng.uniform(-2, 2, 3000)
        a = rng.random(3000) < 1 / (1 + np.exp(0.9 * s**2 - 1.5))
        log = {"s": s, "a": a, "r": rng.normal(0, 0.3 + s**2)}
        fit = pacopp("r ~ s | a", log, True, behavior=behavior, epsilon=0.2, delta=0.1)
        return 1 - np.diff(stats.norm.cdf(fit.predict() / (0.3 + s[:, None] ** 2))).mean()

    assert keeps_promise([missed(seed, None) for seed in range(30)])
    for seed in range(10):
        with pytest.raises(BehaviorError, match="the log contradicts"):
            missed(seed, "s")
