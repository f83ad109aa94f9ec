"""Each way to say how the logged actions were chosen."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.linear_model import LinearRegression, LogisticRegression

from pacopp_stats import (
    Always,
    BehaviorError,
    Gaussian,
    OverlapError,
    PacoppWarning,
    Shift,
    StatusQuo,
    Strata,
    Uniform,
    pacopp,
)
from pacopp_stats.behavior.specs import BestOf

TRUE = {0: "1 - p", 1: "p"}


@pytest.mark.parametrize(
    ("behavior", "options", "kind"),
    [
        (TRUE, {}, "known"),
        (None, {}, "estimated"),
        ("s", {}, "estimated"),
        (LogisticRegression(), {}, "estimated"),
        (BestOf([Uniform(), TRUE]), {}, "estimated"),
        (TRUE, {"method": "rejection"}, "known"),
        (TRUE, {"method": "copp-rs"}, "average"),
    ],
)
def test_each_form_finds_the_true_weights_and_says_what_it_rests_on(
    cohort, behavior, options, kind
):
    fit = pacopp("r ~ s | a", cohort, 1, behavior=behavior, epsilon=0.2, **options)
    assert fit.guarantee.kind == kind
    error = fit.augment()["weight"] - cohort["a"] / cohort["p"]
    assert error.abs().mean() < (0.06 if kind == "estimated" else 1e-12)


def test_the_status_quo_fits_no_model(cohort):
    fit = pacopp("r ~ s | a", cohort, StatusQuo())
    assert fit.guarantee.kind == "known"
    assert set(fit.tidy()["model"]) == {"lower", "upper"}


@pytest.mark.parametrize("method", ["weighted", "rejection"])
def test_named_terms_are_a_logit_on_all_rows_or_for_rejection_the_training_rows(cohort, method):
    fit = pacopp("r ~ 1 | a", cohort, 1, behavior="s + C(site)", method=method, epsilon=0.3)
    log = fit.augment()
    used = log if method == "weighted" else log[log["part"] == "training"]
    logit = smf.logit("a ~ s + C(site)", used).fit(disp=False)
    assert_allclose(log["weight"], log["a"] / logit.predict(log), rtol=5e-3)
    found = fit.tidy().query("model == 'behavior: 1'").set_index("term")["estimate"]
    assert_allclose(found[logit.params.index], logit.params, atol=2e-3)


def test_terms_after_a_bar_model_the_log_spread_of_a_dose(cohort, weights):
    sd = np.exp(0.3 * cohort["s"])
    cohort["a"] = np.random.default_rng(0).normal(cohort["s"], sd)
    true = stats.norm.pdf(cohort["a"], cohort["s"] + 0.3, sd)
    true /= stats.norm.pdf(cohort["a"], cohort["s"], sd)
    assert np.abs(weights(cohort, Shift(0.3), "s | s") - true).mean() < 0.02


def test_a_regressor_gives_the_mean_of_a_gaussian_dose_and_is_not_itself_fitted(trial, weights):
    regressor = LinearRegression()
    found = weights(trial, Gaussian("s", 1), regressor, "r ~ s | dose")
    true = stats.norm.pdf(trial["dose"], trial["s"]) / stats.norm.pdf(trial["dose"], trial["s"], 2)
    assert np.abs(found - true).mean() < 0.1
    assert not hasattr(regressor, "coef_")


@pytest.mark.parametrize("columns", [[], ["site"], ["site", "smoker"]])
def test_strata_use_the_shares_seen_in_each(trial, weights, columns):
    share = trial.groupby(columns or np.zeros(len(trial)))["a"].transform("mean")
    assert_allclose(weights(trial, 1, Strata(*columns)), trial["a"] / share)


def test_a_small_stratum_that_lacks_the_action_is_named_and_a_large_one_refused(trial):
    trial.loc[:19, ["site", "a"]] = "east", 0
    with pytest.warns(PacoppWarning, match="never tried a = 1 where site is 'east'"):
        assert pacopp("r ~ s | a", trial, 1, behavior=Strata("site")).informative
    trial.loc[:199, ["site", "a"]] = "east", 0
    with pytest.raises(OverlapError, match="never tried a = 1 where site is 'east'"):
        pacopp("r ~ s | a", trial, 1, behavior=Strata("site"))


@pytest.mark.parametrize(
    ("formula", "policy", "by"),
    [
        ("r ~ s | a", 1, "site"),
        ("r ~ s | a", lambda frame: frame["site"] == "west", None),
        ("r ~ s | a", {0: "0.5 * (site == 'west')", 1: "1 - 0.5 * (site == 'west')"}, None),
    ],
)
def test_the_model_reads_by_and_whatever_the_target_reads(cohort, formula, policy, by):
    chance = np.where(cohort["site"] == "west", 0.2, 0.7)
    cohort["a"] = (np.random.default_rng(0).random(len(cohort)) < chance).astype(int)
    log = pacopp(formula, cohort, policy, by=by).augment()
    assert_allclose(log.groupby("site")["weight"].mean(), 1, atol=0.07)


@pytest.fixture
def curved(cohort):
    chance = special.expit(1.5 - cohort["s"] ** 2).clip(0.1)
    return cohort.assign(p=chance, a=1 * (np.random.default_rng(0).random(len(cohort)) < chance))


def test_the_default_finds_a_curve_and_the_summary_shows_it(curved):
    fit = pacopp("r ~ s | a", curved, 1)
    assert (fit.augment()["weight"] - curved["a"] / curved["p"]).abs().mean() < 0.12
    assert "model for a: s + " in " ".join(fit.summary().as_text().split())


@pytest.mark.parametrize("behavior", ["s", {0: 0.35, 1: 0.65}])
def test_a_misfit_in_the_users_own_account_is_refused(curved, behavior):
    with pytest.raises(BehaviorError, match=r"the log contradicts.* leave behavior out"):
        pacopp("r ~ s | a", curved, 1, behavior=behavior)


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        (Always(1), "gives no chance to a = 0"),
        ({"no": 0.5, "yes": 0.5}, "names 'no' and 'yes', which the log never has"),
        ({0: 0.8, 1: 0.2}, "weights average 2"),
        (0.5, "does not say how"),
        (np.full(1200, 0.5), r"is a ndarray.*Logged\(column\)"),
        (LogisticRegression, "does not say how"),
        ("s + r", "'r', which is the reward"),
        ("s | s", "Remove the bar"),
    ],
)
def test_an_account_that_cannot_be_right_is_refused(trial, behavior, message):
    with pytest.raises(BehaviorError, match=message):
        pacopp("r ~ s | a", trial, 1, behavior=behavior)


def test_strata_need_names_and_a_discrete_action(trial):
    with pytest.raises(BehaviorError, match="each name on its own"):
        Strata(["site", "smoker"])
    with pytest.raises(BehaviorError, match="'dose' is a dose"):
        pacopp("r ~ s | dose", trial, Shift(1), behavior=Strata("site"))


@pytest.mark.parametrize("policies", [[], Uniform(), {0: 0.5, 1: 0.5}])
def test_best_of_needs_a_list_of_policies(policies):
    with pytest.raises(BehaviorError, match="Give a list"):
        BestOf(policies)
