import numpy as np
import pytest

from pacopp_stats import Shift, pacopp
from pacopp_stats.common import dummies
from pacopp_stats.common.whitening import whitening


@pytest.fixture
def design():
    rng = np.random.default_rng(0)
    seconds = rng.normal(1.7e9, 1e4, 3000)
    return np.column_stack([np.ones(3000), seconds, np.eye(80)[rng.integers(80, size=3000), 1:]])


def test_sparse_products_are_the_dense_ones(design):
    weights, x = np.linspace(0, 2, len(design)), dummies.compact(design)
    assert x.nnz == np.count_nonzero(design)
    assert dummies.gram(x, weights) == pytest.approx(design.T @ (design * weights[:, None]))


@pytest.mark.parametrize("twice", [[], [5]])
@pytest.mark.parametrize("first", [1, 2])
def test_wide_dummies_are_whitened_with_or_without_epoch_seconds_and_repeats(design, first, twice):
    x = design[:, [0, *range(first, 81), *twice]]
    white = x @ whitening(x)
    assert white.T @ white / len(x) == pytest.approx(np.eye(82 - first), abs=1e-8)


@pytest.mark.parametrize("action", ["a", "dose"])
def test_a_fit_does_not_depend_on_whether_its_dummies_are_held_sparsely(trial, monkeypatch, action):
    log = trial.assign(site=np.arange(len(trial)) % 60)
    policy = 1 if action == "a" else Shift(0.3)
    fits = [pacopp(f"r ~ s + C(site) | {action}", log, policy)]
    monkeypatch.setattr(dummies, "_FEWEST_COLUMNS", 1000)
    fits.append(pacopp(f"r ~ s + C(site) | {action}", log, policy))
    assert fits[0].informative
    assert fits[0].predict().to_numpy() == pytest.approx(fits[1].predict().to_numpy(), abs=1e-5)
