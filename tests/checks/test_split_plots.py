import numpy as np
import pytest

from pacopp_stats import BehaviorError, Gaussian, Shift, Uniform, pacopp


def test_a_trial_that_randomises_one_factor_by_cluster_is_not_confounded():
    rng, village = np.random.default_rng(0), np.arange(3000) // 15
    whole, within = rng.integers(2, size=200)[village], rng.integers(2, size=3000)
    log = {"village": village, "a": 2 * whole + within, "y": rng.normal(0, 1 + 2 * whole)}
    assert pacopp("y ~ 1 | a", log, 1, behavior=Uniform(), cluster="village").informative


def test_rounding_is_named_when_it_contradicts_a_stated_law():
    rng = np.random.default_rng(0)
    log = {"a": rng.normal(10, 2, 6000).round(), "y": rng.normal(size=6000)}
    with pytest.raises(BehaviorError, match="a looks rounded"):
        pacopp("y ~ 1 | a", log, Shift(0.5), behavior=Gaussian(10, 2))
