import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr

import pacopp_stats as ps
from pacopp_stats.behavior.selection.cycles import find_cycles
from pacopp_stats.data.covariates import Covariate

DAY = 86_400


def periods(values, chance, rng):
    line = 1.0 * (rng.random(len(values)) < chance)
    return [cycle.period for cycle in find_cycles(Covariate("t", values), line[None])]


@pytest.mark.parametrize(
    ("period", "span", "low"),
    [(7, 182, 2), (7, 182, 1), (24, 2_000, 8), (DAY, 90 * DAY, DAY / 4), (12, 120, 3)],
)
def test_the_period_is_found_exactly(period, span, low):
    rng = np.random.default_rng(0)
    values = 1.0 * rng.integers(span, size=4_000)
    assert periods(values, np.where(values % period < low, 0.1, 0.6), rng) == [period]


def test_a_day_and_a_week_are_both_found():
    rng = np.random.default_rng(0)
    hours = rng.uniform(0, 24 * 140, 20_000)
    chance = 0.7 - 0.35 * (hours % 24 < 6) - 0.2 * (hours % 168 < 48)
    assert sorted(periods(hours, chance, rng)) == [24, 168]


@pytest.mark.parametrize(
    "chance",
    [
        lambda x: 0.5,
        lambda x: expit(2 * x),
        lambda x: 0.8 * (x > 0.3),
        lambda x: 0.5 * (x**2 > 0.1),
    ],
    ids=["flat", "trend", "step", "hole"],
)
def test_other_shapes_are_no_rhythm(chance):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(10, 5_000)), rng.uniform(-2, 2, (10, 5_000))
    assert not any(periods(x, chance(x), rng) for x in np.vstack(samples))


def weekends(seed, chance=0.1, size=2_000):
    """The drug is given less at weekends, when it also does 3 more."""
    rng = np.random.default_rng(seed)
    date = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.uniform(0, 182, size), "D")
    weekend = date.day_of_week >= 5
    a = 1 * (rng.random(size) < np.where(weekend, chance, 0.6))
    return pd.DataFrame({"date": date, "a": a, "y": rng.normal(3 * weekend * a)}), weekend


def test_a_logger_with_a_weekly_rhythm_keeps_the_promise():
    missed = []
    for seed in range(5):
        log, weekend = weekends(seed)
        fit = ps.pacopp("y ~ date | a", log, 1)
        assert "weekday of date is one of 'Sat' and 'Sun'" in " ".join(str(fit.summary()).split())
        lower, upper = fit.predict().to_numpy().T
        missed.append(1 - np.mean(ndtr(upper - 3 * weekend) - ndtr(lower - 3 * weekend)))
    assert 0 < np.mean(missed) < 0.1


@pytest.mark.parametrize(
    ("chance", "behavior", "error"),
    [
        (0, None, ps.OverlapError),
        (0.1, "date", ps.BehaviorError),
        (0.1, {0: 0.54, 1: 0.46}, ps.BehaviorError),
    ],
)
def test_a_weekly_hole_or_misfit_is_refused_by_name(chance, behavior, error):
    with pytest.raises(error, match="weekday of date"):
        ps.pacopp("y ~ date | a", weekends(0, chance)[0], 1, behavior=behavior)


def test_rewards_that_go_unrecorded_at_weekends_are_reweighted():
    log, weekend = weekends(0, chance=0.6, size=4_000)
    log["y"] = log["y"].mask(weekend & (np.arange(len(log)) % 4 > 0))
    fit = ps.pacopp("y ~ date | a", log, ps.StatusQuo())
    value = ps.policy_value(fit).tidy().set_index("estimator").loc["snips", "estimate"]
    assert value == pytest.approx(3 * 0.6 * 2 / 7, abs=0.12)
