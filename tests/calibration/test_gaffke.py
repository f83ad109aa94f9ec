import numpy as np
import pytest
from scipy import special, stats

from pacopp_stats.calibration.gaffke import p_value, ratio_lower_bound


def mean_lower_bound(values, alpha):
    return ratio_lower_bound(values, np.ones(len(values)), 1.0, alpha, values.max(initial=0))


def recursion(terms):
    """The exact p-value: the positive and negative exponentials race, one of each at a time."""
    terms = np.asarray(terms, dtype=float)
    a, b = terms[terms > 0], -terms[terms < 0]
    f = np.zeros((len(a) + 1, len(b) + 1))
    f[:-1, -1] = 1
    for diagonal in range(len(a) + len(b) - 2, -1, -1):
        i = np.arange(max(0, diagonal - len(b) + 1), min(len(a), diagonal + 1))
        j = diagonal - i
        f[i, j] = (a[i] * f[i, j + 1] + b[j] * f[i + 1, j]) / (a[i] + b[j])
    return f[0, 0]


def test_five_terms_give_the_fraction_worked_by_hand():
    assert recursion([2, 1, -1, -0.5, -3]) == pytest.approx(103 / 300, rel=1e-14)
    assert p_value(np.array([1, -1, -0.5, -3]), 2) == pytest.approx(103 / 300, rel=1e-8)


@pytest.mark.parametrize("inequality", [0.1, 1, 3, 12])
@pytest.mark.parametrize("size", [2, 5, 30, 300])
def test_p_matches_the_recursion_in_the_middle_and_both_tails(size, inequality):
    rng = np.random.default_rng(size)
    for _ in range(25):
        terms = rng.lognormal(0, inequality, size)
        negative = rng.random(size) < rng.random()
        negative[0] = True
        bound = terms[~negative].max(initial=1) * rng.choice([1, 1.5, 30])
        balance = (bound + terms[~negative].sum()) / terms[negative].sum()
        terms[negative] *= -balance * rng.lognormal(0.3, rng.choice([0.2, 2]))
        assert p_value(terms, bound) == pytest.approx(recursion([*terms, bound]), rel=1e-7, abs=0)


@pytest.mark.parametrize("total", [0.01, 0.7, 3, 18, 200])
def test_one_large_term_against_a_million_small_ones_is_a_product(total):
    sizes = np.random.default_rng(0).random(1_000_000) * 2e-6 * total
    expected = np.exp(-np.log1p(sizes).sum())
    assert p_value(-sizes, 1) == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.parametrize("size", [10**3, 10**6, 10**9])
@pytest.mark.parametrize("z", [-8, -5.6, -1.6, 0, 3, 9])
def test_huge_counts_match_the_beta_distribution(size, z):
    misses = round(0.1 * size + z * 0.3 * size**0.5)
    # The third term is too small to matter, but keeps the sample from being binomial.
    terms, counts = np.array([0.9, -0.1, 1e-30]), np.array([misses, size - misses, 1])
    expected = special.betaincc(misses + 1, size - misses, 0.1)
    assert p_value(terms, 0.9, counts) == pytest.approx(expected, rel=1e-7, abs=0)


def test_counts_repeat_terms_and_zeros_are_ignored():
    rng = np.random.default_rng(0)
    terms, counts = rng.uniform(-1.3, 1, 60), rng.integers(0, 5, 60)
    expected = recursion([*np.repeat(terms, counts), 1])
    padded = p_value(np.append(terms, [0, -1e9]), 1, np.append(counts, [1000, 0]))
    assert padded == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_p_has_no_units(scale):
    terms = np.array([1, -1, -0.5, -3]) * scale
    assert p_value(terms, 2 * scale) == pytest.approx(103 / 300, rel=1e-8)


def test_overwhelming_samples_give_zero_and_one():
    terms = np.random.default_rng(0).random(200_000)
    assert p_value(terms - 0.9, 0.1) == 0
    assert p_value(terms - 0.1, 0.9) == pytest.approx(1, abs=1e-8)
    assert p_value(np.array([-1e300, -1, 0.5]), 1) < 1e-40
    assert p_value(np.array([]), 1) == p_value(np.zeros(3), 0) == 1
    assert p_value(np.array([-1.0, 0]), 0) == 0


@pytest.mark.parametrize(("ones", "size"), [(1, 1), (1, 500), (7, 20), (20, 20), (4000, 10**6)])
@pytest.mark.parametrize("alpha", [1e-6, 0.05, 0.5])
def test_the_bound_on_a_binary_mean_is_clopper_and_pearsons(ones, size, alpha):
    found = mean_lower_bound(np.repeat([0.0, 3.0], [size - ones, ones]), alpha)
    assert found == pytest.approx(3 * stats.beta.ppf(alpha, ones, size - ones + 1), rel=1e-6)


def test_the_bound_on_a_mean_is_a_quantile_of_dirichlet_averages():
    rng = np.random.default_rng(0)
    values = rng.lognormal(0, 1.5, 15)
    averages = rng.dirichlet(np.ones(16), 200_000)[:, 1:] @ values
    assert np.mean(averages < mean_lower_bound(values, 0.05)) == pytest.approx(0.05, abs=0.002)


def test_no_positive_value_bounds_the_mean_at_zero():
    assert mean_lower_bound(np.zeros(5), 0.05) == mean_lower_bound(np.array([]), 0.05) == 0
