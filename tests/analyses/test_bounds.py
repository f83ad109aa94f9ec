"""In a trial, the exact bounds are those of the arm's own rows."""

import numpy as np
import pytest
from scipy import stats

import pacopp_stats as ps


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(5)
    return {"a": rng.integers(4, size=2000), "y": rng.random(2000)}


def test_a_rare_successs_bounds_are_clopper_and_pearsons_on_that_arm(log):
    won = log["y"] < 0.02
    fit = ps.pacopp(
        "y ~ 1 | a", log | {"y": 499.0 * won}, 1, behavior=ps.Uniform(), reward_range=(0, 499)
    )
    exact = stats.binomtest(won[log["a"] == 1].sum(), (log["a"] == 1).sum()).proportion_ci()
    _, _, low, high = ps.policy_value(fit).tidy().iloc[-1]
    assert [low / 499, high / 499] == pytest.approx([exact.low, exact.high])


def test_the_band_on_a_median_is_two_order_statistics_near_dkws(log):
    fit = ps.pacopp("y ~ 1 | a", log, 1, behavior=ps.Uniform())
    _, low, high = ps.reward_distribution(fit).quantile(0.5).iloc[0]
    arm = log["y"][log["a"] == 1]
    assert np.isin([low, high], arm).all()
    dkw = 2 * np.sqrt(np.log(2 / 0.05) / 2 / len(arm))
    assert dkw < np.mean((arm >= low) & (arm <= high)) < 1.2 * dkw
