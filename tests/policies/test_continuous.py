import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pacopp_stats import Continuous, Gaussian, PolicyError, Shift, StatusQuo, Where, pacopp

FORMULA, USUAL = "r ~ s | dose", Gaussian("s", 2)


def logistic(frame):
    return stats.logistic(frame["s"], scale=0.5)


@pytest.mark.parametrize(
    ("policy", "density"),
    [
        (Gaussian("s / 2", 1), lambda s, a: stats.norm.pdf(a, s / 2)),
        (Gaussian(0, lambda f: 1 + (f["s"] > 0)), lambda s, a: stats.norm.pdf(a, 0, 1 + (s > 0))),
        (Continuous(logistic), lambda s, a: stats.logistic.pdf(a, s, 0.5)),
        (Continuous(stats.uniform(-1, 2)), lambda s, a: (abs(a) < 1) / 2),
        (Shift(1), lambda s, a: stats.norm.pdf(a, s + 1, 2)),
        (Shift("-s", scale=0.5), lambda s, a: stats.norm.pdf(a, -s / 2, 1)),
        (
            Where("s > 0", Shift(-1), StatusQuo()),
            lambda s, a: stats.norm.pdf(a, s - (s > 0), 2),
        ),
        (
            Where("s > 0", Continuous(logistic), Gaussian(0, 1)),
            lambda s, a: np.where(s > 0, stats.logistic.pdf(a, s, 0.5), stats.norm.pdf(a)),
        ),
    ],
    ids=lambda value: "" if callable(value) else str(value),
)
def test_the_weight_is_the_ratio_of_the_densities(trial, weights, policy, density):
    s, dose = trial["s"], trial["dose"]
    expected = density(s, dose) / stats.norm.pdf(dose, s, 2)
    assert_allclose(weights(trial, policy, USUAL, FORMULA), expected)


def test_shift_moves_a_logger_that_is_not_gaussian(trial, weights):
    trial["dose"] = stats.t.rvs(4, trial["s"], random_state=0)
    usual = Continuous(lambda frame: stats.t(4, frame["s"]))
    expected = stats.t.pdf(trial["dose"], 4, 0.8 * trial["s"] + 0.2, 0.8)
    found = weights(trial, Shift(0.2, scale=0.8), usual, FORMULA)
    assert_allclose(found, expected / stats.t.pdf(trial["dose"], 4, trial["s"]))


def test_a_gaussian_given_as_a_law_gets_nearly_the_closed_form_excess(trial):
    law = Continuous(lambda frame: stats.norm(frame["s"] + 1, 2))
    exact, summed = (pacopp(FORMULA, trial, p, behavior="s") for p in (Gaussian("s + 1", 2), law))
    assert exact.calibration["excess"].item() > 0
    assert_allclose(summed.calibration["excess"], exact.calibration["excess"], atol=5e-4)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Gaussian(0, 0), "sd .0. is 0.0.*positive"),
        (Gaussian(0, "s"), "positive and finite"),
        (Gaussian("1 / smoker", 1), "is inf in row"),
        (Shift(scale=-1), "positive"),
        (Continuous(lambda frame: stats.poisson(3)), "not a frozen continuous"),
        (Continuous(lambda frame: stats.gamma(frame["s"])), "valid parameters"),
        (Continuous(stats.norm([0, 1])), "2 rows where the log has 1,200"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_dose_with_no_density_is_refused(trial, policy, message):
    with pytest.raises(PolicyError, match=message):
        pacopp(FORMULA, trial, policy, behavior=USUAL)


@pytest.mark.parametrize("behavior", [None, USUAL])
def test_an_exact_dose_is_refused_with_advice(trial, behavior):
    with pytest.raises(PolicyError, match=r"narrow Gaussian.*bin the"):
        pacopp(FORMULA, trial, 1.5, behavior=behavior)


@pytest.mark.parametrize(
    ("variable", "frozen"),
    [
        (lambda: stats.Normal(mu=0.5, sigma=1), stats.norm(0.5)),
        (lambda: lambda f: stats.Normal(mu=f["s"], sigma=1), lambda f: stats.norm(f["s"])),
        (
            lambda: lambda f: 2 * stats.Uniform(a=0, b=1) + f["s"],
            lambda f: stats.uniform(f["s"], 2),
        ),
    ],
    ids=["fixed", "normal", "moved"],
)
@pytest.mark.parametrize("behavior", [USUAL, "s"])
def test_a_random_variable_gives_what_its_frozen_twin_does(trial, variable, frozen, behavior):
    new, old = (
        pacopp(FORMULA, trial, Continuous(law), behavior=behavior) for law in (variable(), frozen)
    )
    assert "dose from" in new.summary().as_text()
    assert_allclose(new.augment()["weight"], old.augment()["weight"], rtol=1e-6)
    assert_allclose(new.calibration, old.calibration, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (lambda f: stats.Normal(mu=0, sigma=f["s"]), "valid parameters"),
        (lambda f: stats.Normal(mu=f["s"] - f["s"].mean(), sigma=1), "come from one row"),
        (lambda f: stats.Normal(mu=[0, 1], sigma=1), "come from one row"),
    ],
    ids=range(3),
)
def test_a_random_variable_with_no_law_for_each_row_is_refused(trial, law, message):
    with pytest.raises(PolicyError, match=message):
        pacopp(FORMULA, trial, Continuous(law), behavior=USUAL)
