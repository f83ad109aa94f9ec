import numpy as np
import pytest
from numpy.testing import assert_allclose

from pacopp_stats import (
    BehaviorError,
    DataError,
    Logged,
    OverlapError,
    PolicyError,
    pacopp,
    simulate,
)


def fit(log, policy=1, **options):
    return pacopp("r ~ s | a", log, policy, behavior=Logged("propensity"), **options)


@pytest.mark.parametrize("scenario", ["softmax", "paper"])
def test_the_column_gives_the_weights_that_the_whole_policy_would(scenario, weights):
    log = simulate(scenario)
    whole = weights(log.data, log.policy, log.behavior)
    assert_allclose(weights(log.data, log.policy, Logged("propensity"), epsilon=0.2), whole)


def test_a_target_may_be_logged_too(cohort, weights):
    cohort["wanted"] = np.where(cohort["a"], 0.7, 0.3)
    for behavior in Logged("chance"), {0: "1 - p", 1: "p"}:
        assert_allclose(weights(cohort, Logged("wanted"), behavior), cohort.wanted / cohort.chance)


def test_a_large_log_gets_the_cap_that_assumes_nothing():
    result = fit(simulate("trial", 20_000).data, 2)
    assert result.guarantee.kind == "known"
    assert result.calibration[["cap", "excess"]].to_numpy().tolist() == [[0, 1]]


def test_a_third_saved_to_two_decimals_does_not_narrow_the_limits():
    log = simulate("trial", 20_000).data
    rounded = fit(log.round({"propensity": 2}), 2)
    assert rounded.threshold == pytest.approx(fit(log, 2).threshold)


def test_a_small_log_gets_the_largest_weight_and_says_what_that_assumes():
    result = fit(simulate("trial", 1000).data, 2)
    assert result.guarantee.kind == "logged"
    assert result.calibration[["cap", "excess"]].to_numpy().tolist() == [[3, 0]]
    assert "never reached adds to the share missed" in str(result.guarantee)


def test_the_first_cap_is_not_risked_where_the_second_is_sure_of_finite_limits():
    logs = (simulate("softmax", seed=seed).data for seed in range(40))
    # 29 rows for each unit of the largest weight, and 1,000 to calibrate.
    enough = [log for log in logs if log.query("a == 1")["propensity"].min() > 35 / 1000]
    assert len(enough) > 20
    assert all(fit(log).informative for log in enough)


def with_hole(size, beyond):
    """A trial in which arm 2 was never given for s above a cut."""
    log = simulate("trial", size)
    inside = log.data["s"] > beyond
    log.data.loc[inside, ["a", "propensity"]] = 0, 1.0
    return log


def test_under_the_second_cap_a_hole_is_refused_by_its_place():
    with pytest.raises(OverlapError, match=r"weights average 0 where .*s"):
        fit(with_hole(2000, 1).data, 2)


def test_under_the_first_cap_a_small_hole_is_paid_for_and_a_large_one_refused():
    log = with_hole(60_000, 1.645)
    assert log.miscoverage(fit(log.data, 2)) < 0.06
    with pytest.raises(OverlapError, match=r"weights average 0\.[67]"):
        fit(with_hole(60_000, 0.5).data, 2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p.where(p.index != 7, 0), "holds 0.*rounding"),
        (np.log, "not a logarithm"),
        (lambda p: 100 * p, "percent"),
        (lambda p: 1 / p, "give 1 over them"),
        (lambda p: 1.0, "is 1 on every row"),
        (lambda p: p / 2, "too small"),
    ],
)
def test_a_column_that_cannot_hold_the_chances_is_refused_with_the_cause(spoil, message):
    log = simulate("softmax").data
    with pytest.raises(BehaviorError, match=message):
        fit(log.assign(propensity=spoil(log["propensity"])))


def test_logged_needs_the_name_of_a_column(cohort):
    with pytest.raises(PolicyError, match="give its name"):
        Logged(cohort["chance"])
    with pytest.raises(DataError, match="no column 'propensity'"):
        fit(cohort)


def test_a_policy_may_not_read_the_column_which_gives_away_the_action(cohort):
    with pytest.raises(PolicyError, match="'chance'"):
        pacopp("r ~ s | a", cohort, {0: "1 - chance", 1: "chance"}, behavior=Logged("chance"))
