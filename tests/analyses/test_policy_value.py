import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from benchmarks.analyses import WORLDS, covered, stream
from pacopp_stats import (
    Discrete,
    Gaussian,
    PacoppError,
    Shift,
    StatusQuo,
    Strata,
    Tilt,
    pacopp,
    simulate,
)
from pacopp_stats.analyses import compare, policy_value
from pacopp_stats.reporting.render.document import Document

LOG = WORLDS["good overlap, known"].log(stream("value", 0))
KNOWN = Discrete({1: "one", 0: "1 - one"})


def value(log=LOG, policy=1, *, group=None, **options):
    fit = pacopp("r ~ s | a", log, policy, **{"behavior": KNOWN, "epsilon": 0.3, **options})
    return policy_value(fit, group=group).tidy().set_index("estimator")


def standard_error(row):
    """From the side that skewness did not lengthen."""
    return min(row["estimate"] - row["conf_low"], row["conf_high"] - row["estimate"]) / 1.96


def test_ips_and_snips_are_the_textbook_sums():
    weight, found = LOG["a"] / LOG["p"], value()
    assert found["estimate"]["ips"] == pytest.approx((weight * LOG["r"]).mean())
    assert found["estimate"]["snips"] == pytest.approx(np.average(LOG["r"], weights=weight))
    assert standard_error(found.loc["ips"]) == pytest.approx(stats.sem(weight * LOG["r"]), rel=0.01)


def test_the_status_quo_gets_the_plain_mean_and_its_t_interval():
    expected = stats.ttest_1samp(LOG["r"], 0).confidence_interval()
    for _, row in value(policy=StatusQuo()).iterrows():
        assert row.tolist() == pytest.approx([LOG["r"].mean(), *expected], abs=0.002)


def test_dr_is_right_under_wrong_weights_if_the_reward_is_linear():
    log = LOG.assign(r=LOG["s"] * (1 + LOG["a"]) + 3 * LOG["a"])
    # Too few rows for the check to see that constant chances are wrong.
    log = log.head(120)
    found = value(log, {0: 0.1, 1: 0.9}, behavior="1", epsilon=0.4)
    truth = 1.9 * log["s"].mean() + 2.7
    assert found["estimate"]["dr"] == pytest.approx(truth, abs=0.05)
    assert abs(found["estimate"]["snips"] - truth) > 0.3


def test_huge_rewards_give_the_scaled_answer():
    np.testing.assert_allclose(value(LOG.assign(r=LOG["r"] * 1e160)), value() * 1e160, rtol=1e-6)


def test_dr_integrates_a_quadratic_dose_response():
    log = simulate("paper").data.eval("r = s + a ** 2")
    found = value(log, Gaussian(1, 1.5), behavior=Gaussian("s / 4", 2))
    assert found["estimate"]["dr"] == pytest.approx(log["s"].mean() + 1 + 1.5**2, abs=0.03)


def test_strata_get_the_post_stratified_standard_error():
    cells = LOG[LOG["a"] == 1].groupby("band")["r"].agg(["mean", "var", "size"])
    share = LOG["band"].value_counts(normalize=True)
    mean = share @ cells["mean"]
    variance = (
        share**2 @ (cells["var"] / cells["size"]) + share @ (cells["mean"] - mean) ** 2 / 2000
    )
    found = value(behavior=Strata("band")).loc["ips"]
    assert found["estimate"] == pytest.approx(mean)
    assert standard_error(found) == pytest.approx(np.sqrt(variance), rel=0.02)


@pytest.mark.parametrize(
    ("world", "policy"),
    [("missing rewards, fitted", 1), ("Tilt, fitted", Tilt(1, 3)), ("Shift, fitted", Shift(0.5))],
)
def test_standard_errors_under_fitted_weights_match_the_spread_over_logs(world, policy):
    logs = (WORLDS[world].log(stream("spread", seed)) for seed in range(80))
    found = pd.concat([value(log, policy, behavior="s") for log in logs]).dropna()
    for _, rows in found.groupby("estimator"):
        stated = rows.apply(standard_error, axis=1).mean()
        assert stated == pytest.approx(rows["estimate"].std(), rel=0.25)


@pytest.mark.parametrize("world", ["good overlap, Logged", "40 clusters, fitted", "paired, fitted"])
def test_intervals_cover_at_their_level(world):
    hits = np.sum([covered(world, seed)[:3] for seed in range(80)], axis=0)
    assert hits.min() >= stats.binom.ppf(0.001, 80, 0.95)


@pytest.mark.parametrize("behavior", ["known", "Logged", "fitted"])
def test_an_interval_holds_among_the_cases_outside_a_hole(behavior):
    found = np.array([covered(f"5% unsupported, {behavior}", seed) for seed in range(12)])
    assert (np.nansum(found, axis=0) >= 9).all()


@pytest.mark.parametrize("world", ["weights to 400, known", "12 clusters", "lognormal, log sd 2"])
def test_an_interval_that_would_undercover_is_withheld(world):
    found = np.array([covered(world, seed) for seed in range(8)])
    # The decision reads the log's effective size, so an odd log may pass.
    assert np.isfinite(found[:, :3]).any(axis=1).sum() <= 1


def test_a_flexible_behaviour_model_gets_only_the_bound():
    found = value(behavior=LogisticRegression(), reward_range=(-10, 20))
    assert found["conf_low"].notna().tolist() == [False, False, False, True]


def test_the_bound_on_a_plain_share_is_clopper_pearson():
    log = LOG.assign(r=(LOG["r"] > 5).astype(int))
    expected = stats.binomtest(int(log["r"].sum()), 2000).proportion_ci()
    found = value(log, StatusQuo(), reward_range=(0, 1)).loc["exact"]
    assert found.tolist()[1:] == pytest.approx(expected)
    floor = value(log, StatusQuo(), reward_range=(0, None)).loc["exact"]
    assert floor.tolist()[1:] == pytest.approx([expected.low, np.inf])


def test_missing_rewards_that_count_as_missed_leave_only_worst_case_bounds():
    log = LOG.assign(r=(LOG["r"] > 3).astype(float).mask(LOG.index < 200))
    found = value(log, StatusQuo(), reward_range=(0, 1), missing="miss")
    low, high = (stats.binomtest(int(log["r"].sum()) + k, 2000).proportion_ci() for k in (0, 200))
    assert found.loc["exact"].tolist()[1:] == pytest.approx([low.low, high.high])
    assert found["estimate"].isna().all()


def test_copying_rows_within_clusters_adds_no_certainty():
    log = LOG[:300].assign(person=range(300))
    copies = log.loc[log.index.repeat(1 + log.index % 4)]
    options = {"cluster": "person", "reward_range": (-10, 20)}
    once, again = (value(each, **options).drop("dr") for each in (log, copies))
    pd.testing.assert_frame_equal(once, again)


def test_a_group_gets_the_mean_of_its_own_rows():
    log = LOG.assign(side=np.where(LOG["s"] > 0, "right", "left"))
    found = value(log, by="side", group="left")["estimate"]["ips"]
    assert found == pytest.approx(log.query("side == 'left'").eval("a / p * r").mean())
    with pytest.raises(PacoppError, match="'left' and 'right'"):
        value(log, by="side", group="middle")


def test_differences_are_paired_row_by_row():
    policies = {"now": StatusQuo(), "same": StatusQuo(), "more": Tilt(1, 1.2)}
    comparison = compare("r ~ s | a", LOG, policies, behavior=KNOWN, reward_range=(-10, 20))
    found = policy_value(comparison, reference="now").tidy().set_index(["policy", "estimator"])
    assert np.allclose(found.loc["same"].drop("exact"), 0)
    gains = LOG.eval("((1 + 0.2 * a) / (1 + 0.2 * one) - 1) * r")
    assert found["estimate"]["more", "ips"] == pytest.approx(gains.mean())
    assert standard_error(found.loc["more", "ips"]) == pytest.approx(stats.sem(gains), rel=0.01)
    assert -0.1 < found["conf_low"]["same", "exact"] < 0 < found["conf_high"]["same", "exact"] < 0.1
    with pytest.raises(PacoppError, match="Did you mean 'now'"):
        policy_value(comparison, reference="Now")


def test_the_units_of_the_reward_do_not_matter():
    plain = value(behavior="s").drop("ips")
    pd.testing.assert_frame_equal(
        value(LOG.eval("r = r * 1e-8"), behavior="s").drop("ips") * 1e8, plain
    )
    moved = value(LOG.eval("r = r + 1e9"), behavior="s").drop("ips") - 1e9
    pd.testing.assert_frame_equal(moved, plain, atol=0.002)


def test_a_small_hole_does_not_mislead_ips_when_rewards_are_far_from_zero():
    log = LOG.assign(r=LOG["r"] + 500, band=LOG["band"].mask((LOG["a"] == 0) & (LOG.index < 16), 9))
    with pytest.warns(UserWarning, match="never tried"):
        found = value(log, behavior=Strata("band"))
    truth = 500 + WORLDS["good overlap, known"].value()
    assert found["estimate"]["ips"] < truth - 1
    assert ((found["conf_low"] < truth) & (truth < found["conf_high"])).all()


def test_an_estimate_and_its_limits_are_printed_to_one_decimal_place():
    fit = pacopp("r ~ s | a", LOG.assign(r=10 * LOG["r"] + 3), 1, behavior=KNOWN)
    found = policy_value(fit)
    table = found.tidy().set_index("estimator")
    assert 1 <= (table["conf_high"] - table["conf_low"]).min() < 10
    (line,) = (line for line in str(found).splitlines() if line.startswith("Doubly robust"))
    assert line.split()[2:] == [f"{value:.2f}" for value in table.loc["dr"]]
    assert str(Document.from_json(found.summary().to_json())) == str(found)
