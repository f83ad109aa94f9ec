import numpy as np
import pytest
from scipy.stats import norm
from statsmodels.regression.quantile_regression import QuantReg

from pacopp_stats import Gaussian, Uniform, pacopp
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.learners.band import Pool, Training
from pacopp_stats.learners.pooled import fit_pooled

pytestmark = pytest.mark.filterwarnings("error")
Z = norm.ppf(0.95)


def design(*columns):
    return np.asfortranarray(np.column_stack([np.ones(len(columns[0])), *columns]))


def fit(x, y, weights, *, action=None, dose=False, levels=(0.05, 0.95), population=None):
    """The quantiles, from a pool in which the rows with weight are the followers."""
    weights = np.asarray(weights, dtype=float)
    own, order = weights > 0, np.argsort(weights == 0, kind="stable")
    action = own.astype(int) if action is None else action
    labels = None if dose else tuple(range(action.max() + 1))
    pool = Pool(x[order], y[order], weights[order], Covariate("a", action[order], labels))
    population = x if population is None else population
    training = Training(x[own], y[own], weights[own], levels, population, None, None, lambda: pool)
    return fit_pooled(training).linear


def trial(seed, followers=30, others=300, columns=4):
    rng = np.random.default_rng(seed)
    s, own = rng.normal(size=(columns, followers + others)), np.arange(followers + others)
    return design(*s), s[0] - 0.5 * s[1], rng.normal(size=len(own)), own < followers


def error(quantiles, x, mean, sd=1.0):
    """The root mean square distance from the normal law's 5% and 95% quantiles."""
    return np.sqrt(np.mean(np.square(quantiles(x) - np.array([mean - Z * sd, mean + Z * sd]))))


def test_thirty_followers_do_as_well_as_tail_regressions_on_a_hundred_and_fifty():
    errors = []
    for seed in range(20):
        x, mean, noise, own = trial(seed)
        errors.append(error(fit(x, mean + 3 * own + noise, own), x, mean + 3))
    # The asymptotic error of a quantile regression with five columns.
    assert np.mean(errors) < np.sqrt(5 / 150 * 0.05 * 0.95) / norm.pdf(Z)


@pytest.mark.parametrize(("slope", "sd"), [(-1, 1), (0, 1), (1000, 1000), (1, 1e-3)])
def test_other_actions_that_differ_do_not_mislead(slope, sd):
    x, mean, noise, own = trial(0, followers=100)
    y = np.where(own, mean + noise, slope * mean + sd * noise)
    assert error(fit(x, y, own), x, mean) < np.sqrt(5 / 100 * 0.05 * 0.95) / norm.pdf(Z)


def test_it_tends_to_quantile_regression_where_mean_and_spread_do_not_tell_all():
    rng = np.random.default_rng(0)
    s = rng.random(30_000)
    y = np.where(rng.random(len(s)) < 0.5, -1, 1 + 3 * s) * rng.exponential(size=len(s))
    # The empty column keeps the fit from being handed to the linear learner.
    found = fit(design(s, 0 * s), y, np.ones(len(s))).coefficients()
    for side, level in [("lower", 0.05), ("upper", 0.95)]:
        assert found[side][:2] == pytest.approx(QuantReg(y, design(s)).fit(level).params, abs=0.1)


def test_weights_decide_whose_mean_is_fitted():
    rng = np.random.default_rng(0)
    s, dose = rng.normal(size=(2, 4000))
    y, weights = s + dose + rng.normal(size=4000), np.exp(0.5 * s * dose - s**2 / 8)
    x = design(s)  # Under these weights the dose is N(s / 2, 1).
    assert error(fit(x, y, weights, action=dose, dose=True), x, 1.5 * s, np.sqrt(2)) < 0.2


def test_a_few_strong_columns_are_found_among_more_columns_than_rows():
    x, mean, noise, own = trial(0, followers=25, others=75, columns=150)
    fresh, fresh_mean, *_ = trial(1, columns=150)
    assert error(fit(x, 3 * mean + noise, own), fresh, 3 * fresh_mean) < 1


@pytest.mark.parametrize("offset", [0, 1, 2])
def test_a_thin_level_gets_no_sliver(offset):
    covered = []
    for seed in range(40):
        x, mean, noise, own = trial(seed, followers=250, others=1000)
        thin = np.isin(np.arange(len(x)), [0, 300, 301, 302, 303])
        quantiles = fit(design(*x.T[1:], thin), mean + offset * thin + noise, own)
        lower, upper = quantiles(design(*x.T[1:], np.ones(len(x)))) - mean - offset
        covered.append(np.mean(norm.cdf(upper) - norm.cdf(lower)))
    assert np.mean(covered) > 0.85


@pytest.mark.parametrize(("followers", "others"), [(12, 40), (40, 200), (600, 600)])
@pytest.mark.parametrize("unit", [1e-100, -3.0, 1e100])
def test_units_origins_reference_levels_and_labels_do_not_matter(followers, others, unit):
    x, mean, noise, own = trial(0, followers, others)
    rng = np.random.default_rng(1)
    level, action = rng.integers(1, 4, len(x)), np.where(own, 0, rng.integers(1, 3, len(x)))
    level[[0, -1, -2]] = 0
    y, weights = np.exp((mean + noise + level) / 2), own * rng.uniform(0.5, 2, len(x))
    first = design(*x.T[1:], *(level == k for k in (1, 2, 3)))
    second = design(*(level == k for k in (3, 0, 1)), 1.7e9 + 1e4 * x[:, 1], *1e-8 * x.T[2:])
    expected = fit(first, y, weights, action=action)(first)
    found = np.array(fit(second, unit * (y + 1e4), weights, action=2 - action)(second)) / unit - 1e4
    np.testing.assert_allclose(found[:: int(np.sign(unit))], expected, atol=1e-5)


def test_a_collinear_column_changes_nothing():
    x, mean, noise, own = trial(0)
    wide = design(*x.T[1:], x[:, 1] - x[:, 2], np.full(len(x), 7))
    np.testing.assert_allclose(fit(wide, mean + noise, own)(wide), fit(x, mean + noise, own)(x))


@pytest.mark.parametrize("reference", range(3))
def test_a_level_that_the_pool_lacks_gets_the_followers_mean_limits(reference):
    x, mean, noise, own = trial(0)
    level, seen = np.arange(len(x)) % 3, np.arange(len(x)) % 3 > 0
    x = design(1.7e9 + 1e4 * x[:, 1], *(level == k for k in range(3) if k != reference))
    quantiles = fit(x[seen], (mean + 5 * level + noise)[seen], own[seen], population=x)
    limits = np.array(quantiles(x))
    assert limits[:, ~seen].mean(axis=1) == pytest.approx(limits[:, seen & own].mean(axis=1))


@pytest.mark.parametrize("columns", [4, 100])
def test_other_contexts_in_the_population_play_no_part(columns):
    x, mean, noise, own = trial(0, 20, 40, columns)
    more = np.vstack([x, trial(1, columns=columns)[0]])
    assert (
        fit(x, mean + noise, own).to_json() == fit(x, mean + noise, own, population=more).to_json()
    )


@pytest.mark.parametrize("followers", [0, 1, 2, 3])
@pytest.mark.parametrize("others", [0, 1, 50])
@pytest.mark.parametrize("levels", [(0.05, 0.95), (None, 0.9), (1e-6, None), (0.5, 0.6)])
def test_the_fewest_rows_give_finite_limits(followers, others, levels):
    x, mean, noise, own = trial(0, followers, others)
    fresh = trial(1)[0]
    quantiles = fit(
        x, mean + noise, own, action=own * 1.0, dose=True, levels=levels, population=fresh
    )
    for side, level in zip(quantiles(fresh), levels, strict=True):
        assert np.isinf(side).all() if level is None else np.abs(side).max() < 100


@pytest.mark.parametrize("followers", [1, 3, 30])
def test_a_constant_reward_is_both_limits(followers):
    x, _, _, own = trial(0, followers)
    assert np.all(np.array(fit(x, np.full(len(x), 0.1), own)(x)) == 0.1)


@pytest.mark.parametrize("followers", [5, 50, 500])
def test_a_side_along_a_mass_of_ties_is_exactly_flat(followers):
    x, mean, noise, own = trial(0, followers)
    assert not fit(x, np.maximum(0.3 * mean + noise, 0), own)(x)[0].any()
    assert not np.any(fit(x, np.exp(mean) * (noise > 2.5), own)(x))
    lower, upper = fit(x, 1.0 * (0.3 * mean + noise > 0), own)(x)
    assert (set(lower), set(upper)) == ({0}, {1})


@pytest.mark.parametrize("row", [0, -1])
def test_a_gross_outlier_moves_the_limits_little(row):
    x, mean, noise, own = trial(0, followers=60)
    y = mean + noise
    y[row] = 1e12
    assert error(fit(x, y, own), x, mean) < 0.5


def test_it_needs_no_pool():
    x, mean, noise, _ = trial(0)
    training = Training(x, mean + noise, np.ones(len(x)), (0.05, 0.95), x, None)
    assert error(fit_pooled(training).linear, x, mean) < 0.25


def test_a_follower_with_nearly_all_the_weight_does_not_blow_up_the_slopes():
    for seed in range(50):
        x, mean, noise, own = trial(seed, followers=10, others=2, columns=2)
        weights = own * np.append(1e5, np.ones(11))
        assert np.abs(fit(x, mean + noise, weights)(x)).max() < 20


@pytest.mark.parametrize("dose", [True, False])
def test_a_random_target_far_from_the_logger_gets_as_good_a_band_as_its_own_rows_would(dose):
    errors, target, logger = [], Gaussian(1, 0.5), Gaussian(0, 1)
    if not dose:  # Any other action is so far off that the middle 90% are all action 1's.
        target, logger = {0: 0.02, 1: 0.96, 2: 0.02}, Uniform()
    sd = np.hypot(1.5, 1) if dose else norm.ppf(0.5 + 0.45 / 0.96) / Z
    for seed in range(10):
        rng = np.random.default_rng(seed)
        s, noise = rng.normal(size=(2, 600))
        a = rng.normal(size=600) if dose else rng.integers(3, size=600)
        log = {"s": s, "a": a, "y": s + (3 if dose else 8) * (a - 1) + noise}
        fit = pacopp("y ~ s | a", log, target, behavior=logger, calibration=0.5)
        errors.append(error(fit._fit.scorer.band.linear, design(s), s, sd))
    # The asymptotic error of a quantile regression with two columns, on the rows that train.
    rows = 300 if dose else 100
    assert np.mean(errors) < sd * np.sqrt(2 / rows * 0.05 * 0.95) / norm.pdf(Z)
