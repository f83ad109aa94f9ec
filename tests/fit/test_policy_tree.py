"""Learn() with no function."""

import itertools

import numpy as np
import pandas as pd
import pytest

import pacopp_stats as ps
from benchmarks.decisions import learnt
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.learners.policy_tree import _grow


def test_the_tree_of_depth_two_is_the_best_of_all():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, scores = rng.integers(4, size=(3, 60)).astype(float), rng.normal(size=(3, 60))
        forks = [line > cut for line in x for cut in range(3)]

        def stump(rows, forks=forks, scores=scores):
            return max((scores @ (rows & f)).max() + (scores @ (rows & ~f)).max() for f in forks)

        tree = _grow([Covariate("x", line) for line in x], scores, np.arange(60), 2)
        assert tree.value == pytest.approx(max(stump(f) + stump(~f) for f in forks))


@pytest.mark.parametrize("name", ["depth 2", "depth 2, 3 arms, confounded", "depth 1"])
def test_it_finds_nine_tenths_of_the_gain_from_4000_rows(name):
    assert np.mean([learnt(name, seed)[0] for seed in range(4)]) >= 0.9


def test_it_seldom_splits_where_no_action_is_better():
    assert sum(learnt("no effect", seed, 1000)[1] > 1 for seed in range(20)) <= 4


@pytest.fixture
def clinic():
    rng, size = np.random.default_rng(4), 4000
    log = pd.DataFrame(
        {
            "age group": rng.integers(20, 80, size),
            "site": rng.choice(["east", "north", "south", "west"], size),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=size), "D"),
            "arm": rng.choice(["drug", "none"], size),
        }
    )
    helped = (log["age group"] > 50) & log["site"].isin(["east", "west"])
    return log.assign(y=rng.normal(np.where(helped, 2, -2) * (log["arm"] == "drug")), helped=helped)


FORMULA = "y ~ `age group` + site + day | arm"


def test_the_rule_reads_as_words_and_can_be_given_to_another_fit(clinic):
    fit = ps.pacopp(FORMULA, clinic, ps.Learn())
    words = str(fit.policy)
    assert words.startswith("'drug' if")
    assert "age group > 50" in words
    assert words.endswith("otherwise 'none' (learnt as a tree from 2,000 rows)")
    assert fit.recommend().eq("drug").equals(clinic["helped"].rename("arm"))
    other = ps.pacopp("y ~ 1 | arm", clinic[::-1], fit.policy)
    assert other.recommend(clinic).equals(fit.recommend())
    assert other.augment()["part"].sort_index().equals(fit.augment()["part"])


def test_minimize_and_the_rewards_units_turn_nothing_else(clinic):
    low = ps.pacopp(FORMULA, clinic.assign(y=7e9 - 1e6 * clinic["y"]), ps.Learn(minimize=True))
    assert str(low.policy) == str(ps.pacopp(FORMULA, clinic, ps.Learn()).policy)


def test_calibration_rewards_do_not_reach_the_rule(clinic):
    fit = ps.pacopp(FORMULA, clinic, ps.Learn())
    turned = clinic["y"].where(fit.augment()["part"] == "training", -clinic["y"])
    assert str(ps.pacopp(FORMULA, clinic.assign(y=turned), ps.Learn()).policy) == str(fit.policy)


def test_its_gain_over_the_status_quo_is_estimated_on_the_other_rows(clinic):
    fit = ps.pacopp(FORMULA, clinic, ps.Learn())
    _, _, low, high = ps.policy_value(fit, reference=ps.StatusQuo()).tidy().iloc[2]
    # Half of all cases get the worse arm in the log, which costs each of them 2.
    assert 0.85 < low < 1 < high < 1.15


def test_it_keeps_away_from_an_action_where_the_log_never_tried_it(cohort):
    # The action helps more and more as s grows, as far as the log can see.
    cohort["a"] *= cohort["s"] < 1
    cohort["r"] = np.random.default_rng(0).normal(cohort["a"] * (2 + cohort["s"].clip(-1)))
    fit = ps.pacopp("r ~ s | a", cohort, ps.Learn())
    assert fit.recommend({"s": [0, 1.5]}).tolist() == [1, 0]


@pytest.mark.parametrize(("cluster", "gaps"), list(itertools.product([None, "id"], [0, 0.2])))
def test_it_takes_clusters_and_missing_rewards(clinic, cluster, gaps):
    lost = np.random.default_rng(0).random(4000) < gaps
    log = clinic.assign(id=clinic.index // 4, y=clinic["y"].mask(lost))
    fit = ps.pacopp(FORMULA, log, ps.Learn(), cluster=cluster)
    assert (fit.recommend().eq("drug") == clinic["helped"]).mean() > 0.97


def test_what_it_cannot_do_is_refused_by_name(trial):
    with pytest.raises(ps.PolicyError, match="not a dose"):
        ps.pacopp("r ~ s | dose", trial, ps.Learn())
    with pytest.raises(ps.PolicyError, match="depth=9"):
        ps.Learn(depth=9)
    with pytest.raises(ps.PolicyError, match="would ignore them"):
        ps.Learn(len, minimize=True)
