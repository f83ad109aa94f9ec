"""Rows that share a value of a number. Clusters and pooled loggers have tests of their own."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pacopp_stats as ps


def days(share, chance, harm, seed=0):
    """On a random share of 180 days the action has this chance, and rewards are higher."""
    rng = np.random.default_rng(seed)
    day = rng.integers(180, size=2_500)
    odd = (rng.random(180) < share)[day]
    a = 1 * (rng.random(len(day)) < np.where(odd, chance, 0.6))
    return pd.DataFrame({"day": day, "a": a, "y": rng.normal(harm * odd), "odd": odd})


def test_scattered_days_that_drive_action_and_reward_are_refused():
    with pytest.raises(ps.BehaviorError, match=r"each day confounds.*C\(day\)"):
        ps.pacopp("y ~ day | a", days(0.3, 0.25, 3), 1)


def test_they_pass_if_they_drive_the_action_alone_or_are_described():
    assert ps.pacopp("y ~ day | a", days(0.3, 0.35, 0), 1).informative
    assert ps.pacopp("y ~ day + odd | a", days(0.3, 0.25, 3), 1).informative


def test_days_without_the_action_are_left_out_and_stay_so_in_a_saved_fit(tmp_path):
    log = days(0.08, 0, 0)
    with pytest.warns(ps.PacoppWarning, match="cannot speak for .* day is one of"):
        fit = ps.pacopp("y ~ day | a", log, 1)
    assert fit.informative
    # A day of very few rows could lack the action by chance.
    assert (fit.supports() != log["odd"]).mean() > 0.99
    fit.save(tmp_path / "fit.json")
    assert (ps.load(tmp_path / "fit.json").supports(log) == fit.supports()).all()


def test_under_stated_chances_those_days_are_refused():
    with pytest.raises(ps.OverlapError, match="no row followed the policy at some values of day"):
        ps.pacopp("y ~ day | a", days(0.08, 0, 0), 1, behavior={0: 0.44, 1: 0.56})


def test_rands_site_without_the_dearest_plan_is_left_out():
    log = ps.datasets.health_insurance()
    with pytest.warns(ps.PacoppWarning, match="cannot speak for"):
        fit = ps.pacopp("visits ~ conditions | coinsurance", log, 95)
    # None of the 150 people with these values had that plan, which a sixth of the others had.
    assert not fit.supports({"conditions": [4.3, 8.7, 17.4]}).any()
    assert fit.supports({"conditions": [3.4, 6.9]}).all()


def test_whole_families_that_share_a_number_and_an_action_are_no_hole():
    rng = np.random.default_rng(0)
    income, a = rng.normal(size=400).repeat(6), rng.integers(2, size=400).repeat(6)
    log = {"income": income, "a": a, "y": rng.normal(income + a), "home": np.arange(400).repeat(6)}
    assert ps.pacopp("y ~ income | a", log, 1, behavior=ps.Uniform(), cluster="home").informative


@pytest.mark.filterwarnings("ignore::pacopp_stats.PacoppWarning")
def test_a_true_logger_is_not_refused_for_clusters_of_unequal_size():
    # Counted as independent, the copies that even out the clusters refused one such log in forty.
    for seed in range(40):
        rng = np.random.default_rng(seed)
        p = expit(1.5 * (x := rng.normal(size=700)))
        log = {"x": x, "a": 1 * (rng.random(700) < p), "p": p, "y": x + rng.normal(size=700)}
        log["site"], behavior = rng.integers(233, size=700), {1: "p", 0: "1 - p"}
        fit = ps.pacopp("y ~ x | a", log, ps.Uniform(), behavior=behavior, cluster="site")
        assert "misfit in the regions checked" in str(fit.summary())


@pytest.mark.parametrize(
    "behavior", [ps.Strata("bucket"), ps.Where("bucket == 'rule'", 0, ps.Uniform())]
)
def test_a_hole_that_is_one_loggers_part_of_the_log_points_to_pooled(behavior):
    rng = np.random.default_rng(0)
    bucket = rng.choice(["explore", "rule"], 1_000)
    a = np.where(bucket == "rule", 0, rng.integers(3, size=1_000))
    log = {"x": rng.normal(size=1_000), "bucket": bucket, "a": a, "y": rng.normal(a)}
    with pytest.raises(ps.OverlapError, match=r"a = 2 where.*Pooled"):
        ps.pacopp("y ~ x | a", log, 2, behavior=behavior)
