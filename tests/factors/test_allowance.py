import numpy as np
import pytest

from pacopp_stats import StatusQuo, compare, pacopp


def fitted(chance):
    rng = np.random.default_rng(8)
    x, z = rng.normal(size=(2, 20_000))
    log = {"x": x, "z": z, "a": rng.random(len(x)) < chance(x, z), "y": rng.normal(x)}
    return log, pacopp("y ~ x + z | a", log, True)


def missed(fit):
    rows = fit.augment().dropna(subset="covered")
    return np.average(~rows["covered"].astype(bool), weights=rows["weight"])


def test_a_patchwork_of_steps_sets_an_eighth_of_epsilon_aside():
    log, fit = fitted(lambda x, z: 0.3 + 0.3 * (x > 0.5) + 0.3 * ((z < -0.5) & (x < 0)))
    # The margin for delta is about 0.006 at this size.
    assert missed(fit) == pytest.approx(0.1 * 7 / 8 - 0.006, abs=0.003)
    assert "12.5% of the allowed misses were set aside" in fit.guarantee.caveat
    usual = compare("y ~ x + z | a", log, {"now": StatusQuo(), "all": True}).fits["now"]
    assert missed(usual) > 0.09


def test_one_step_is_taken_at_its_word():
    _, fit = fitted(lambda x, z: 0.3 + 0.4 * (x > 0.5))
    assert missed(fit) == pytest.approx(0.1 - 0.006, abs=0.003)
    assert "set aside" not in fit.guarantee.caveat
