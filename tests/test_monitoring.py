"""Serving a fit, and watching it."""

import pickle

import numpy as np
import pandas as pd
import pytest

import pacopp_stats as ps
from benchmarks.in_time import FORMULA, LOGGED, bandit_log, even, stream, watch


@pytest.fixture(scope="module")
def log():
    return bandit_log(np.random.default_rng(0), even, 2).assign(secret="unused text")


@pytest.fixture(scope="module")
def fit(log):
    return ps.pacopp(FORMULA, log, 1, behavior=ps.Uniform())


def cases(fit, rate, size=500, seed=0, on_policy=True):
    return stream(np.random.default_rng(seed), fit, size, rate, on_policy)


@pytest.mark.parametrize("learner", ["pooled", "auto", "forest", "boosting", "neural", "density"])
def test_the_predictor_pickles_without_the_log(log, learner):
    def half(x):
        return x / 2

    fit = ps.pacopp("y ~ half(x) | a", log[:1500], 1, behavior=LOGGED, learner=learner)
    content = pickle.dumps(fit.predictor)
    assert b"unused text" not in content
    assert b"pandas.core.frame" not in content
    for name in "predict", "predict_sets", "supports":
        assert getattr(pickle.loads(content), name)(log).equals(getattr(fit, name)(log))


@pytest.mark.parametrize("name", ["on policy", "weighted"])
def test_it_is_quiet_at_epsilon_and_notices_a_rise(fit, name):
    assert not any(watch(fit, f"{name}, no rise", seed)[0] for seed in range(2))
    assert all(watch(fit, f"{name}, rise at once", seed)[1] <= 2000 for seed in range(3))


def test_the_alarm_stays_and_the_table_counts_the_misses(fit):
    monitor, bad = fit.monitor(on_policy=True), cases(fit, 0.4)
    assert not monitor.alarm
    assert "None so far" in str(monitor)
    monitor.update(bad).update(cases(fit, 0, 5000))
    table = monitor.tidy()
    assert monitor.alarm
    assert table["alarm"].all()
    assert table["missed"].tolist() == [(bad["y"] > fit.predict(bad)["upper"]).mean(), 0]
    assert "by batch 1, after 500 cases" in monitor.summary().as_markdown()
    assert len(monitor.plot().lines) == 3


def test_a_sorted_batch_is_no_evidence(fit):
    batch = cases(fit, 0.09, 5000)
    batch = batch.take((fit.predict(batch)["upper"] - batch["y"]).argsort())
    assert not fit.monitor(on_policy=True).update(batch).alarm


@pytest.mark.parametrize("behavior", [ps.Uniform(), LOGGED, None], ids=str)
def test_its_state_is_small_and_goes_on_after_a_pickle(log, behavior):
    fit = ps.pacopp(FORMULA, log, ps.Rule(lambda rows: 1 + 0 * rows["x"]), behavior=behavior)
    first, second = (cases(fit, 0.2, 300, seed, False).assign(p=0.5) for seed in (0, 1))
    monitor = fit.monitor().update(first)
    assert len(content := pickle.dumps(monitor)) < 20_000
    assert pickle.loads(content).update(second).tidy().equals(monitor.update(second).tidy())


def test_the_table_stops_growing_and_loses_no_case(fit, monkeypatch):
    monkeypatch.setattr("pacopp_stats.monitoring.monitor._MOST_PERIODS", 8)
    monitor = fit.monitor(on_policy=True)
    for seed in range(37):
        monitor.update(cases(fit, 0.1, 3, seed))
    table = monitor.tidy()
    assert len(table) <= 8
    assert (table["batch"].iloc[-1], table["cases"].sum()) == (37, 111)


@pytest.mark.filterwarnings("ignore:the batch speaks for only")
@pytest.mark.parametrize("on_policy", [True, False])
def test_empty_batches_gaps_and_single_rows_are_taken(fit, on_policy):
    batch, monitor = cases(fit, 0, 4), fit.monitor(on_policy=on_policy)
    for each in batch[:0], batch[:1], batch.assign(x=np.nan), batch.assign(y=np.nan):
        monitor.update(each)
    assert monitor.tidy()["cases"].tolist() == [0, 1, 0, 0 if on_policy else 4]
    assert not monitor.alarm


@pytest.mark.parametrize("on_policy", [True, False])
@pytest.mark.parametrize("column", ["x", "y"])
def test_a_broken_feed_is_not_passed_over_in_silence(fit, column, on_policy):
    with pytest.warns(ps.PacoppWarning, match="speaks for only 0% of its 500 cases"):
        fit.monitor(on_policy=on_policy).update(cases(fit, 0.1).assign(**{column: np.nan}))


def test_blanks_are_missed_if_the_promise_says_so(log, tmp_path):
    fit = ps.pacopp(FORMULA, log, 1, behavior=LOGGED, missing="miss")
    fit.save(tmp_path / "fit.json")
    batch = cases(fit, 0, on_policy=False).assign(p=0.5, y=np.nan)
    assert fit.monitor().update(batch).alarm
    assert ps.load(tmp_path / "fit.json").monitor(on_policy=True).update(batch).alarm


def test_a_new_logger_is_weighed_in_full_but_a_corrupt_chance_is_not(log):
    fit = ps.pacopp(FORMULA, log, 1, behavior=LOGGED)
    rare = cases(fit, 0.3, 4000).assign(a=lambda rows: 1 * (rows.index % 10 == 0))
    assert fit.monitor().update(rare.assign(p=0.9 - 0.8 * rare["a"])).alarm
    corrupt = cases(fit, 0.05, on_policy=False).assign(p=0.5)
    corrupt.loc[:2, ["a", "y", "p"]] = 1, 99, 1e-9
    assert not fit.monitor().update(corrupt).alarm


def test_rows_that_the_target_chose_are_not_weighed_as_the_loggers(fit):
    monitor = fit.monitor()
    with pytest.raises(ps.BehaviorError, match="on_policy=True"):
        monitor.update(cases(fit, 0.1))
    assert monitor.tidy().empty


def test_each_group_is_watched(log):
    fit = ps.pacopp(FORMULA, log.assign(g=log.index % 5), 1, behavior=LOGGED, by="g")
    batch = pd.DataFrame({"x": 0.0, "g": np.arange(2000) % 5})
    batch["y"] = 99 * (batch.index % 20 == 3)  # A quarter of one group, and 5% of all.
    assert "where g is 3" in str(fit.monitor(on_policy=True).update(batch))


def test_a_cluster_counts_once(log):
    fit = ps.pacopp(FORMULA, log.assign(user=log.index // 3), 1, behavior=LOGGED, cluster="user")
    batch = pd.DataFrame({"x": 0.0, "y": np.full(200, 99)})
    assert not fit.monitor(on_policy=True).update(batch.assign(user=1)).alarm
    assert fit.monitor(on_policy=True).update(batch.assign(user=batch.index)).alarm
    assert len(pickle.dumps(fit.monitor())) < 8000


def test_a_loaded_fit_is_watched_on_policy(log, tmp_path):
    fit = ps.pacopp("I(2 * y) ~ x | a", log, 1, behavior=LOGGED)
    fit.save(tmp_path / "fit.json")
    loaded = ps.load(tmp_path / "fit.json")
    ours, theirs = (each.monitor(on_policy=True).update(log).tidy() for each in (fit, loaded))
    assert ours.equals(theirs)
    with pytest.raises(ps.PacoppError, match="has no policy"):
        loaded.monitor()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"time": "day"}, "cannot foretell"), ({"weights": "day + 1"}, "counts new cases equally")],
)
def test_what_it_cannot_weigh_is_refused(log, options, message):
    with pytest.raises(ps.PacoppError, match=message):
        ps.pacopp(FORMULA, log, 1, **options).monitor()
