from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from pacopp_stats import EpsilonGreedy, Gaussian, StatusQuo, Tilt, Uniform, pacopp
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.sampling.units import INDEPENDENT, Clustered, effective_size
from pacopp_stats.weights.caps import Cap, cap_weights, choose_cap, representative
from pacopp_stats.weights.ratios import Ratios


def always_one(size, *, trusted):
    """The ratios of "always 1" under a logistic logger, and the logger's chance of 1."""
    rng = np.random.default_rng(0)
    chance = special.expit(1.5 * rng.normal(size=size))
    weight = (rng.random(size) < chance) / chance
    target = Categorical.constant(np.array([0.0, 1.0]))
    logger = Categorical(np.array([1 - chance, chance]))
    return Ratios(weight, weight if trusted else None, target, logger), chance


def test_capped_weight_and_excess_have_mean_one_and_stay_within_the_bound():
    ratios, _ = always_one(100_000, trusted=True)
    caps = [Cap(0), Cap(1), Cap(3), Cap(20)]
    for cap, weights in zip(caps, cap_weights(ratios, caps), strict=True):
        total = weights.capped + weights.excess
        assert abs(total.mean() - 1) <= 4 * total.std() / np.sqrt(100_000)
        assert total.max() <= cap.bound


def test_only_trusted_weights_are_credited_above_the_cap():
    for trusted, most in [(True, np.inf), (False, 3)]:
        ratios, _ = always_one(500, trusted=trusted)
        assert_allclose(
            cap_weights(ratios, [Cap(3, believed=1e6)])[0].credit, ratios.weight.clip(max=most)
        )


def test_a_weight_within_the_policies_own_bound_is_believed_however_small_the_log():
    ratios, _ = always_one(30, trusted=True)
    assert (
        choose_cap(replace(ratios, ceiling=40.0), INDEPENDENT, size=30, epsilon=0.2).believed == 40
    )


def test_credit_falls_again_for_weights_beyond_belief():
    ratios, _ = always_one(5, trusted=True)
    weight = np.array([2.0, 10, 20, 50, 1e6])
    credit = Cap(3, believed=10).credit(
        replace(ratios, weight=weight, trusted=weight), weight.clip(max=3)
    )
    assert credit.tolist() == [2, 10, 5, 3, 3]


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize("size", [1000, 50_000])
def test_the_cap_has_nearly_the_least_price(trusted, size):
    ratios, chance = always_one(size, trusted=trusted)

    def price(cap):
        capped, excess = ratios.weight.clip(max=cap), (1 - cap * chance).clip(0)
        credit, lost = (ratios.weight, 0) if trusted else (capped, excess.mean())
        variance = 0.09 * np.mean(credit**2) + 0.81 * np.mean((capped + excess - credit) ** 2)
        return 0.9 * (lost + 3 * (cap + 1) / size) + 1.645 * np.sqrt(variance / size)

    cap = choose_cap(ratios, INDEPENDENT, size=size, epsilon=0.1)
    assert price(cap.value) <= 1.03 * min(map(price, np.geomspace(1, 1000, 100)))


@pytest.mark.parametrize("unit", [INDEPENDENT, Clustered("c", np.arange(30_000) // 3)])
def test_a_representative_few_keep_the_heaviest_and_stand_for_all(unit):
    ratios, _ = always_one(30_000, trusted=True)
    few, units, share = representative(ratios, unit)
    assert len(share) == units.count(len(few)) <= 2000
    assert share.sum() == pytest.approx(1)
    assert few.weight.max() == ratios.weight.max()


@pytest.mark.parametrize(
    ("action", "policy", "behavior", "bound"),
    [
        ("a", 1, Uniform(), 2),
        ("a", {0: 0.2, 1: 0.8}, Uniform(), 1.6),
        ("a", EpsilonGreedy(lambda frame: frame["smoker"], 0.5), Uniform(), 1.5),
        ("a", StatusQuo(), None, 1),
        ("a", Tilt(1, 0.5), Uniform(), 2),
        ("dose", Gaussian("s", 1), Gaussian("s", 2), 2),
    ],
)
def test_the_policies_own_bound_leaves_no_excess(trial, action, policy, behavior, bound):
    found = pacopp(f"r ~ s | {action}", trial, policy, behavior=behavior).calibration
    assert found["cap"].item() == pytest.approx(bound)
    assert found["excess"].item() == pytest.approx(0, abs=1e-12)


def test_the_effective_size_is_kishs_at_any_scale():
    assert effective_size(np.array([1.0, 1, 2, 0]) * 1e200) == pytest.approx(16 / 6)
    assert effective_size(np.zeros(3)) == 0


def test_under_stated_chances_the_cap_does_not_depend_on_which_heavy_rows_were_drawn():
    chance = np.where(np.arange(300) % 5, 0.85, 0.05)
    target = Categorical.constant(np.array([0.0, 1.0]))
    logger = Categorical(np.array([1 - chance, chance]))
    caps = set()
    for heavy in 0, 1, 8:
        weight = np.where(chance > 0.5, 1 / chance, 0)
        weight[: 5 * heavy : 5] = 20
        ratios = Ratios(weight, weight, target, logger, ceiling=20.0)
        caps.add(choose_cap(ratios, INDEPENDENT, size=20_000, epsilon=0.2).bound)
    # With so many rows the bound costs next to nothing, and no cap has less variance than none.
    assert caps == {20}
