import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from pacopp_stats import BehaviorError, Strata, Tilt, pacopp


def hospitals(each, *, on_action=1.0, on_reward=1.0, size=30_000):
    rng, site = np.random.default_rng(0), np.arange(size) // each
    x, quality = rng.normal(size=size), rng.normal(size=size)[site]
    a = rng.random(size) < expit(x / 2 + on_action * quality)
    y = rng.normal(x + on_reward * quality)
    return pd.DataFrame({"x": x, "site": site, "quality": quality, "a": a, "y": y})


def fit(log, **options):
    return pacopp("y ~ x | a", log, True, cluster="site", **options)


def test_weights_balance_what_drives_a_clusters_actions():
    log = fit(hospitals(30)).augment()
    assert log["quality"][log["a"]].mean() - log["quality"].mean() > 0.3
    for name in "quality", "x":
        assert np.average(log[name], weights=log["weight"]) == pytest.approx(
            log[name].mean(), abs=0.04
        )


def test_clusters_without_habits_get_no_term():
    assert "habit" not in str(fit(hospitals(30, on_action=0)).summary())


@pytest.mark.parametrize(("each", "behavior"), [(3, None), (30, "x")])
def test_habits_that_no_model_allows_for_are_refused_only_if_they_predict_rewards(each, behavior):
    with pytest.raises(BehaviorError, match="something about each site confounds"):
        fit(hospitals(each), behavior=behavior)
    assert fit(hospitals(each, on_reward=0), behavior=behavior).informative


def test_a_trial_that_assigns_whole_clusters_is_not_refused():
    log = hospitals(20)
    assert fit(log.assign(a=log["site"] % 2 == 0)).informative


def share_treated(a):
    log = {"a": a, "g": np.arange(len(a)) // 4, "y": np.random.default_rng(1).normal(size=len(a))}
    augmented = pacopp("y ~ 1 | a", log, Tilt(True, 4), behavior=Strata("g")).augment()
    return np.average(a, weights=augmented["weight"])


def test_one_coin_in_tiny_strata_is_tilted_as_a_coin():
    # Odds of 1 to 4, times 4, are even. Tilting each stratum's own share would give 0.38.
    assert share_treated(np.random.default_rng(0).random(20_000) < 0.2) == pytest.approx(
        0.5, abs=0.015
    )


def test_fixed_numbers_in_tiny_strata_are_tilted_as_they_are():
    dealt = np.tile([True, False, False, False, True, True, False, False], 2000)
    assert share_treated(dealt) == pytest.approx((4 / 7 + 4 / 5) / 2)


def test_unlike_coins_in_tiny_strata_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(BehaviorError, match="about 4 rows each"):
        share_treated(rng.random(20_000) < rng.uniform(0, 0.5, 5000).repeat(4))


def test_harmless_habits_do_not_cost_a_few_clusters_their_limits():
    assert fit(hospitals(20, on_reward=0, size=6000)).informative
