"""Rounded doses, atoms, and Shift(only=)."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pacopp_stats as ps
from benchmarks.actions import WORLDS, outcome, world
from benchmarks.populations import truth
from pacopp_stats.behavior.estimation.warps import Warp, Warped
from pacopp_stats.data.heaps import Heaps
from pacopp_stats.policies.distributions import Normal


@pytest.fixture(scope="module")
def log():
    return world("heaped, Shift up to a maximum", 0).log


@pytest.mark.parametrize("name", [name for name in WORLDS if "heaped" in name or "3,000" in name])
def test_the_promise_holds_for_the_doses_that_would_really_be_given(name):
    assert np.mean([outcome((name, seed))["missed"] for seed in range(3)]) < 0.1


def test_spreading_keeps_the_order_and_the_atoms_and_can_be_undone(log):
    dose = log["a"].to_numpy()
    heaps = Heaps.find(dose, "a")
    spread = heaps.spread(dose)
    assert heaps.atoms.tolist() == [0, 60]
    assert (np.diff(dose[np.argsort(spread)]) >= 0).all()
    assert_allclose(heaps.recorded(spread), dose)
    assert np.abs(spread - dose).max() < 6


def test_mixed_rounding_is_spread_back_to_the_smooth_law():
    rng = np.random.default_rng(0)
    step = rng.choice([10, 5, 1], 20_000)
    dose = np.round(rng.normal(70, 12, 20_000) / step) * step
    law = stats.norm(70, 12).cdf
    assert stats.kstest(dose, law).statistic > 0.08
    assert stats.kstest(Heaps.find(dose, "a").spread(dose), law).statistic < 0.02


@pytest.mark.parametrize("sd", [6, 12, 18])
def test_the_mode_of_coarse_doses_is_no_atom_and_stretches_meet_midway(sd):
    dose = np.random.default_rng(0).normal(100, sd, 20_000).round(-1)
    heaps = Heaps.find(dose, "a")
    assert not len(heaps.atoms)
    assert_allclose(heaps.span(100, 100), (95, 105))
    assert heaps.spread(dose).std() == pytest.approx(sd, rel=0.02 + 0.04 * (sd < 10))
    assert (heaps.recorded(heaps.spread(dose)) == dose).all()


def test_a_standard_dose_that_dwarfs_the_others_is_an_atom():
    rng = np.random.default_rng(0)
    dose = np.where(rng.random(5000) < 0.4, 50, rng.normal(45, 12, 5000).round())
    assert Heaps.find(dose, "a").atoms.tolist() == [50]


def test_one_label_does_not_evict_the_dose_policies(log):
    policies = {"less": ps.Shift(scale=0.9), "fixed": ps.Gaussian(40, 6), "none": 0}
    assert list(ps.compare("y ~ x + z | a", log, policies).problems) == ["none"]


def test_doses_without_ties_are_left_alone():
    assert Heaps.find(np.random.default_rng(0).gamma(2, size=5000).round(2), "a") is None


def test_a_warped_law_has_mass_one_and_is_the_doses_own():
    dose = np.random.default_rng(1).beta(0.8, 2, 20_000)
    law, grid = Warped(Normal(0.0, 1.0), Warp.of(dose)), (np.arange(100_000) + 0.5) / 100_000
    assert np.exp(law.log_density(grid)).mean() == pytest.approx(1, abs=0.01)
    assert_allclose(law.cdf(grid), stats.beta(0.8, 2).cdf(grid), atol=0.01)
    assert_allclose(law.cdf(law.quantile(grid)), grid, atol=1e-9)


def test_only_moves_the_doses_in_its_range_under_a_stated_law(trial, weights):
    found = weights(trial, ps.Shift(-1, only=(1, 3)), ps.Gaussian("s", 2), "r ~ s | dose")
    dose, usual = trial["dose"], stats.norm(trial["s"], 2).pdf
    stays, arrives = ~dose.between(1, 3), dose.between(0, 2)
    assert_allclose(found, stays + arrives * usual(dose + 1) / usual(dose))


def test_only_reads_the_recorded_doses_and_an_atom_that_stays_has_weight_one(log, weights):
    found = pd.Series(weights(log, ps.Shift(-15, only=(50, None)), None, "y ~ x + z | a"))
    # The maximum lands around 45, within reach of doses that were rounded up to 50.
    assert (found[log["a"] == 50] == 0).mean() > 0.8
    assert (found[log["a"] > 50] == 0).all()
    assert_allclose(found[log["a"] <= 25], 1)
    assert found.mean() == pytest.approx(1, abs=0.03)


def test_doses_that_are_moved_to_the_maximum_join_its_atom(log):
    fit = ps.pacopp("y ~ x + z | a", log, ps.Shift(5, only=(1, 55)))
    assert fit.calibration["excess"].item() < 0.01
    assert (fit.augment()["weight"][log["a"] == 60] > 1).all()
    assert "act alike" in str(fit.guarantee)


def test_an_atom_that_is_moved_where_no_doses_were_logged_is_not_spoken_for(log):
    with pytest.raises(ps.OverlapError):
        ps.pacopp("y ~ 1 | a", log, ps.Shift(-20, only=(0, 0)))


def test_the_analyses_and_a_fresh_log_take_heaps(log):
    fit = ps.pacopp("y ~ x + z | a", log, ps.Shift(scale=0.9))
    found = fit.evaluate(world("heaped, Shift up to a maximum", 1).log).iloc[0]
    assert found["conf_low"] < 0.92 < found["conf_high"]
    assert ps.overlap("~ x + z | a", log, ps.Shift(scale=0.9)).supported
    treated = ps.pacopp("y ~ x + z | a", log, ps.Gaussian(35, 6), population="a >= 40")
    mean = log.query("a >= 40")["x"].mean() + 35 / 15
    assert ps.policy_value(treated).tidy()["estimate"].iloc[2] == pytest.approx(mean, abs=0.1)


@pytest.mark.parametrize(
    ("only", "message"),
    [
        ((5, 1), "not a range"),
        (3, "not a range"),
        (("a", 1), "not a range"),
        ((99, None), "none of"),
    ],
)
def test_a_range_that_moves_nothing_is_refused(log, only, message):
    with pytest.raises(ps.PolicyError, match=message):
        ps.pacopp("y ~ x | a", log, ps.Shift(1, only=only))


def test_a_few_values_are_labels_and_not_doses(trial):
    with pytest.raises(ps.BehaviorError, match="only 2 values"):
        ps.pacopp("r ~ s | a", trial, ps.Shift(0.5))


def test_cigarettes_heaped_on_packs_get_limits(nhefs):
    fit = ps.pacopp(
        "wt82_71 ~ age + sex + wt71 | smokeintensity", nhefs, ps.Shift(scale=0.8, only=(25, None))
    )
    assert fit.informative


def test_an_exact_dose_that_is_an_atom_is_weighed_by_its_chance(weights):
    drawn = world("heaped, 0 or Shift", 0)
    log = drawn.log
    found = pd.Series(weights(log, drawn.policy, None, "y ~ x + z | a"))
    stopped, none = log["z"] > 0.5, log["a"] == 0
    assert (found[stopped & ~none] == 0).all()
    assert_allclose(found[~stopped & none], 1)
    # A dose is 0 with the chance 0.4 / (1 + exp(x)).
    chance = 0.4 / (1 + np.exp(log["x"]))
    assert (found * chance)[stopped & none].median() == pytest.approx(1, abs=0.1)


def test_atoms_can_be_nested_beside_a_dose(log):
    policy = ps.Where("z > 1.5", ps.Where("x > 0.5", 60, 0), ps.Shift(scale=0.9))
    assert ps.pacopp("y ~ x + z | a", log, policy).informative


@pytest.mark.parametrize(
    ("dose", "behavior", "message"),
    [(40, None, "which here has 0 and 60"), (0, ps.Gaussian(35, 20), "here there is none")],
)
def test_an_exact_dose_that_is_no_atom_is_refused(log, dose, behavior, message):
    with pytest.raises(ps.PolicyError, match=message):
        ps.pacopp("y ~ x + z | a", log, ps.Where("z > 0", dose, ps.Shift(1)), behavior=behavior)


def test_a_shift_far_smaller_than_the_rounding_has_its_true_effect():
    # The mean reward rises by 1/8 for each unit of the recorded dose.
    fit = ps.pacopp("y ~ x + z | a", world("tens, Shift by 10", 0).log, ps.Shift(1))
    found = ps.policy_value(fit, reference=ps.StatusQuo()).tidy()
    assert found["estimate"].iloc[2] == pytest.approx(1 / 8, rel=0.02)
    assert ((found["conf_low"] < 1 / 8) & (found["conf_high"] > 1 / 8)).all()


@pytest.fixture(scope="module")
def counted():
    """The first log with a modest gap, and its fit. Others have none, or one too large to count."""
    for seed in range(8):
        smokers = world("pack-years, heavy less a fifth, cliff", seed)
        with suppress(ps.BehaviorError):
            fit = ps.pacopp("y ~ x + z | a", smokers.log, smokers.policy)
            if fit._fit.weighting.ratios.misplaced:
                return smokers, fit
    pytest.fail("no gap was counted in any log")


def test_a_modest_gap_in_a_searched_dose_model_counts_as_missed(counted):
    smokers, fit = counted
    assert "of the weight is misplaced" in str(fit.summary())
    # An eighth of epsilon is set aside in any case, and a gap that fails the check is as large.
    assert truth(fit, smokers)[0] < 0.1 - 2 * 0.1 / 8
    assert "may misplace" in ps.policy_value(fit).notes[0]


@pytest.mark.parametrize("options", [{"epsilon": 0.04}, {"behavior": "x + z"}])
def test_a_gap_is_refused_beyond_half_of_epsilon_or_in_a_model_that_was_named(counted, options):
    smokers, _ = counted
    with pytest.raises(ps.BehaviorError, match="of the weight"):
        ps.pacopp("y ~ x + z | a", smokers.log, smokers.policy, **options)
