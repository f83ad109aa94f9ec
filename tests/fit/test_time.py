"""Rows in time."""

import numpy as np
import pandas as pd
import pytest

import pacopp_stats as ps
from benchmarks.in_time import (
    BEST,
    FORMULA,
    LOGGED,
    bandit_log,
    even,
    missed,
    outcome,
    ramp,
    thompson,
)


@pytest.fixture(scope="module")
def log():
    return bandit_log(np.random.default_rng(0), thompson, 2)


def fit_to(log, policy=1, **options):
    return ps.pacopp(FORMULA, log, policy, **{"behavior": LOGGED, "time": "day"} | options)


def test_earlier_days_train_and_later_ones_calibrate(log):
    days = fit_to(log, calibration=0.61).augment().groupby("part", observed=True)["day"]
    assert days.max()["training"] == 15
    assert days.min()["calibration"] == 16


START = pd.Timestamp("2024-03-20")
TIMES = {
    "dates": lambda day: START + pd.to_timedelta(day, "D"),
    "text": lambda day: (START + pd.to_timedelta(day, "D")).dt.strftime("%Y-%m-%d"),
    "zoned": lambda day: (
        pd.Timestamp("2024-10-27 00:30", tz="Europe/London") + day * pd.Timedelta("3min")
    ),
    "nanoseconds": lambda day: 1_700_000_000_000_000_000 + day * 10**9,
    "ordered": lambda day: pd.Categorical(
        "d" + day.astype(str), [f"d{k}" for k in range(40)], True
    ),
}


@pytest.mark.parametrize("kind", TIMES)
def test_neither_the_rows_order_nor_the_times_type_matters(log, kind):
    other = log.assign(day=TIMES[kind](log["day"])).sort_values("y")
    assert fit_to(other).threshold == pytest.approx(fit_to(log).threshold, abs=0.02)
    assert fit_to(other).augment()["part"].sort_index().equals(fit_to(log).augment()["part"])


@pytest.mark.parametrize(
    "name", ["Thompson, 2 arms, best rule", "greedy daily, best rule", "ramp, fitted"]
)
def test_the_promise_holds(name):
    assert 0.06 < np.mean([outcome(name, seed)[0] for seed in range(3)]) < 0.1


@pytest.mark.parametrize("arms", [2, 4])
def test_a_trial_may_give_way_to_other_chances_after_training(arms):
    def launched(rng, day, sums, counts):
        return np.tile(np.where(np.arange(arms) == 1, 0.7, 0.3 / (arms - 1)), (2, 1))

    def logger(rng, day, sums, counts):
        return (even if day < 25 else launched)(rng, day, sums, counts)

    logs = (bandit_log(np.random.default_rng(seed), logger, arms) for seed in range(4))
    found = [missed(fit_to(each), np.ones_like) for each in logs]
    assert 0 < min(found) <= np.mean(found) < 0.1


def test_a_weekly_cycle_is_no_drift():
    rng, day = np.random.default_rng(0), np.arange(21_000) // 500
    log = pd.DataFrame({"day": day, "x": rng.normal(size=len(day)), "a": 1})
    log["y"] = rng.normal(log["x"], np.where(day % 7 > 4, 1.4, 1))
    assert fit_to(log, ps.StatusQuo(), behavior=None).informative


def test_drift_is_not_said_to_be_checked_within_one_time(log):
    assert "not checked" in str(fit_to(log.assign(day=log["day"] // 20)).summary())


def test_time_enters_a_fitted_model():
    log = bandit_log(np.random.default_rng(0), ramp, 2)
    rows = fit_to(log, behavior=None).augment().query("a == 1")
    assert np.median(np.abs(rows["weight"] * rows["p"] - 1)) < 0.05


@pytest.mark.parametrize("name", ["steady trend", "late jump"])
def test_drift_is_refused(name):
    assert np.isnan(outcome(f"ramp, fitted, {name}", 0)[0])


def test_the_remedy_for_drift_works(log):
    log = log.assign(y=log["y"] + 2 * (log["day"] >= 32))
    with pytest.raises(ps.DataError, match=r"y drifts: from day = 3. on.*more recent window"):
        fit_to(log, ps.StatusQuo())
    assert fit_to(log[log["day"] >= 32], ps.StatusQuo()).informative


def test_coverage_by_period_is_shown(log, tmp_path):
    fit = fit_to(log, ps.StatusQuo())
    table, rows = fit.summary().tables["periods"], fit.augment()
    last = rows[rows["day"] >= int(table["From"].iloc[-1])]
    assert table["% covered"].iloc[-1] == round(100 * last["covered"].mean(), 1)
    assert table["Rows"].sum() == 3000
    assert "those from day = 20 on" in str(fit.guarantee)
    fit.report(tmp_path / "report.html")
    assert "split by day, earliest first" in (tmp_path / "report.html").read_text("utf-8")


def test_what_uses_the_same_test_still_works(log):
    fit = fit_to(log, ps.Rule(BEST))
    assert ps.sensitivity(fit, 1.1).fits[1.1].threshold > fit.threshold
    assert ps.overlap(FORMULA, log, 1, behavior=LOGGED, time="day").supported
    assert not ps.compare(FORMULA, log, [0, 1], behavior=LOGGED, time="day").problems
    assert fit_to(log, ps.Learn()).informative


@pytest.mark.parametrize("analysis", [ps.policy_value, ps.reward_distribution, ps.stability])
def test_what_needs_independent_rows_is_refused_by_name(log, analysis):
    with pytest.raises(ps.PacoppError, match=f"{analysis.__name__}.. needs independent rows"):
        analysis(fit_to(log))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "rejection"}, "needs independent rows"),
        ({"cluster": "user"}, "part a cluster"),
        ({"calibration": np.arange(6000) % 2 == 0}, "calibration mask"),
        ({"time": "y"}, "time reads 'y'"),
        ({"time": "name"}, "rows have no order"),
        ({"time": "one"}, "on every row"),
    ],
)
def test_refusals(log, options, message):
    log = log.assign(user=log.index // 3, one=1, name=np.resize(["May", "June"], len(log)))
    with pytest.raises(ps.PacoppError, match=message):
        fit_to(log, **options)
