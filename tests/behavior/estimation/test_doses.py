import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from pacopp_stats.behavior.estimation.doses import fit_doses
from pacopp_stats.behavior.estimation.inputs import ModelRows
from pacopp_stats.errors import OverlapError
from pacopp_stats.policies.distributions import Normal


def searching(size):
    return ModelRows(search=np.arange(0, size, 2))


def test_named_terms_give_least_squares(linear):
    rng = np.random.default_rng(0)
    inputs = linear(rng.normal(size=(3, 500)))
    dose = inputs.x @ [1, 2, 0, -1] + rng.exponential(size=500)
    model, oracle = fit_doses(inputs, dose, ModelRows()), sm.OLS(dose, inputs.x).fit()
    np.testing.assert_allclose(model.coefficients()["mean"][1], oracle.params)
    law = model.actions(inputs)
    assert law.sd == pytest.approx(np.sqrt(oracle.ssr / 500))
    assert law.log_density(dose).sum() == pytest.approx(oracle.llf)


def test_a_named_spread_is_the_fixed_point_of_wls_and_a_gamma_glm(linear):
    rng = np.random.default_rng(1)
    s = rng.normal(size=(3, 2000))
    inputs, spread = linear(s[:2]), linear(s[1:])
    dose = s[0] + np.exp(0.5 * s[1] - 0.2 * s[2]) * rng.normal(size=2000)
    model = fit_doses(inputs, dose, ModelRows(), spread)
    law, found = model.actions(inputs, spread), model.coefficients()
    mean = sm.WLS(dose, inputs.x, weights=law.sd**-2).fit()
    family = sm.families.Gamma(sm.families.links.Log())
    variance = sm.GLM(mean.resid**2, spread.x, family).fit()
    np.testing.assert_allclose(found["mean"][1], mean.params, atol=1e-5)
    np.testing.assert_allclose(found["log sd"][1], variance.params / 2, atol=1e-4)


@pytest.mark.parametrize(
    ("truth", "words"),
    [
        (lambda s: stats.norm(np.sin(2 * s[0]), 1), "spline(s0"),
        (lambda s: stats.norm(2.0 * (s[1] > 1), 1), "step(s1 > "),
        (lambda s: stats.norm(s[0] * s[1], 1), "s0:s1"),
        (lambda s: stats.norm(s[0], np.exp(s[2] / 2)), "sd: s2"),
        (lambda s: stats.gamma(2, loc=s[0]), "mixture of"),
        (lambda s: stats.t(3, loc=s[0]), "mixture of"),
    ],
    ids=["curved", "stepped", "interacting", "heteroscedastic", "skewed", "heavy-tailed"],
)
def test_the_search_comes_close_to_the_true_density(linear, truth, words):
    rng = np.random.default_rng(2)
    s, fresh = rng.normal(size=(2, 5, 8000))
    model = fit_doses(linear(s), truth(s).rvs(random_state=rng), searching(8000))
    doses = truth(fresh).rvs(random_state=rng)
    ratio = np.exp(model.actions(linear(fresh)).log_density(doses) - truth(fresh).logpdf(doses))
    assert any(words in term for term in model.added + model.beyond_mean)
    total_variation = np.maximum(1 - ratio, 0).mean()
    assert total_variation < 0.05


def test_a_linear_gaussian_dose_nearly_always_stays_one(linear):
    plain = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        inputs = linear(rng.normal(size=(6, 600)))
        model = fit_doses(inputs, inputs.x[:, 1] + rng.normal(size=600), searching(600))
        unchanged = not model.added and not model.beyond_mean
        plain += isinstance(model.actions(inputs), Normal) and unchanged
    assert plain >= 37


def test_the_model_follows_a_change_of_units(linear):
    rng = np.random.default_rng(3)
    s = rng.normal(size=(2, 3000))
    dose = s[0] ** 2 + np.exp(s[1] / 3) * rng.gamma(3, size=3000)
    inputs, dated = linear(s), linear(s * 86_400 + 1.7e9)
    first = fit_doses(inputs, dose, searching(3000)).actions(inputs)
    second = fit_doses(dated, 1e-6 * dose + 1, searching(3000)).actions(dated)
    np.testing.assert_allclose(second.cdf(1e-6 * dose + 1), first.cdf(dose), atol=1e-6)


def test_a_level_with_one_row_does_not_break_a_named_spread(linear):
    rng = np.random.default_rng(4)
    inputs = linear(np.vstack((rng.normal(size=300), np.arange(300) == 0)))
    dose = rng.normal(size=300)
    law = fit_doses(inputs, dose, ModelRows(), inputs).actions(inputs, inputs)
    assert np.isfinite(law.log_density(dose)).all()
    assert np.median(law.sd) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("rule", [lambda s: 2 * s + 1, lambda s: 3.0 * (s > 0), np.ones_like])
def test_a_dose_that_the_contexts_decide_is_an_overlap_error(linear, rule):
    s = np.random.default_rng(5).integers(-20, 20, size=(1, 1000)).astype(float)
    with pytest.raises(OverlapError, match="decide the logged dose outright"):
        fit_doses(linear(s), rule(s[0]), searching(1000))
