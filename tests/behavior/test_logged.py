import numpy as np
import pytest
from numpy.testing import assert_allclose

from pacopp_stats import (
    BehaviorError,
    DataError,
    Logged,
    OverlapError,
    PacoppWarning,
    PolicyError,
    pacopp,
    policy_value,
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


@pytest.mark.parametrize("size", [300, 20_000])
@pytest.mark.parametrize("digits", [2, 16])
def test_an_even_trial_gets_the_limits_of_its_known_design(size, digits):
    log = simulate("trial", size)
    result = fit(log.data.round({"propensity": digits}), 2)
    assert result.guarantee.kind == "known"
    known = pacopp(log.formula, log.data, 2, behavior=log.behavior)
    assert result.threshold == pytest.approx(known.threshold)


@pytest.mark.parametrize("scenario", ["softmax", "paper", "dose_shift"])
def test_a_smooth_column_gets_nearly_the_limits_of_its_whole_policy(scenario):
    log = simulate(scenario, 4000)
    known = pacopp(log.formula, log.data, log.policy, behavior=log.behavior)
    assert fit(log.data, log.policy).threshold == pytest.approx(known.threshold, abs=0.1)


def test_two_actions_get_the_limits_of_the_whole_policy(cohort):
    logged, known = (
        pacopp("r ~ s | a", cohort, 1, behavior=b, calibration=0.5)
        for b in (Logged("chance"), {0: "1 - p", 1: "p"})
    )
    assert logged.threshold == pytest.approx(known.threshold)


def test_only_rejection_assumes_that_the_logger_reached_everything():
    result = fit(simulate("softmax").data, method="rejection", epsilon=0.3)
    assert result.guarantee.kind == "logged"
    assert "never reached adds to the share missed" in str(result.guarantee)


@pytest.mark.parametrize("stray", [1e-2, 1e-4, 1e-9])
@pytest.mark.parametrize("part", ["training", "calibration"])
def test_one_stray_propensity_carries_neither_the_test_nor_a_bound(stray, part):
    log = simulate("trial", 6000).data.assign(r=lambda log: 1.0 * (log["r"] > 3))
    clean = fit(log, 2, reward_range=(0, 1))
    row = clean.augment().query("a == 2 and r == 0 and part == @part").index[0]
    log.loc[row, "propensity"] = stray
    result = fit(log, 2, reward_range=(0, 1))
    assert result.calibration["effective_size"].item() == clean.calibration["effective_size"].item()
    bounds = [policy_value(each).tidy().iloc[-1, -2:].tolist() for each in (clean, result)]
    assert bounds[1] == pytest.approx(bounds[0])
    means = [policy_value(each).tidy()["estimate"][:3].tolist() for each in (clean, result)]
    assert means[1] == pytest.approx(means[0], rel=0.01)
    assert result.diagnostics.checks.set_index("check").loc["Overlap", "verdict"] == "note"


@pytest.mark.parametrize("column", ["propensity", "a"])
@pytest.mark.parametrize("missing", ["reweight", "miss", "drop"])
def test_a_blank_action_or_propensity_is_a_missing_reward(column, missing):
    log = simulate("trial", 4000).data
    blank = np.random.default_rng(0).random(4000) < np.where(log["s"] > 1, 0.2, 0.01)
    found, like = (
        fit(log.assign(**{name: log[name].mask(blank)}), 2, missing=missing)
        for name in (column, "r")
    )
    assert found.nobs == like.nobs == 4000 - blank.sum() * (missing == "drop")
    assert found.threshold == pytest.approx(like.threshold, abs=0.1)
    assert not found.augment()["covered"][blank].any()


def test_a_softmax_log_with_enough_rows_gets_finite_limits():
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


def test_a_hole_is_left_out_by_its_place():
    with pytest.warns(PacoppWarning, match=r"cannot speak for 1\d.* where s > (0\.9|1)"):
        assert fit(with_hole(2000, 1).data, 2).informative


def test_a_small_hole_that_no_context_describes_is_paid_for_and_a_large_one_refused():
    def blind(log):
        return pacopp("r ~ 1 | a", log.data, 2, behavior=Logged("propensity"))

    log = with_hole(60_000, 1.645)
    assert log.miscoverage(blind(log)) < 0.1
    with pytest.raises(OverlapError, match=r"weights average 0\.[67]"):
        blind(with_hole(60_000, 0.5))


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


def many_arms(count, barred):
    """An even choice, saved to two decimals, in which a hidden share of cases never get arm 0."""
    rng, size = np.random.default_rng(0), 10_000
    hole = rng.random(size) < barred
    a, chance = rng.integers(1 * hole, count), np.round(1 / (count - hole), 2)
    return {"s": rng.normal(size=size), "a": a, "propensity": chance, "r": rng.normal(size=size)}


def test_rounding_that_could_hide_a_hole_is_paid_for_or_stated():
    with pytest.warns(PacoppWarning, match="whole reward range"):
        fit(many_arms(15, 0.08), 0)
    exact = fit(many_arms(20, 0), 0)
    assert (exact.informative, exact.guarantee.kind) == (True, "logged")


def test_one_heavy_training_row_does_not_buy_a_cap_that_makes_the_limits_infinite():
    log = simulate("softmax", 20_000, seed=19)
    data = log.data.assign(g=np.arange(20_000) % 4)
    fit = pacopp(log.formula, data, log.policy, behavior=Logged("propensity"), by="g", seed=19)
    assert fit.informative
