"""Over 200 actions, with nothing of rows by actions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pacopp_stats as ps
from benchmarks.actions import WORLDS, outcome
from benchmarks.items import USUAL, calls, make, peak

ITEMS = 300
TARGETS = {
    "rule": ps.Rule("new"),
    "exploring": ps.EpsilonGreedy(ps.Rule("usual"), 0.5),
    "nested": ps.Where("x > 1.5", ps.Uniform(), ps.Rule("usual")),
    "two by row": ps.Where("x > 2", {1: "0.2 + 0 * x", 2: "0.8 + 0 * x"}, ps.Rule("usual")),
}


@pytest.fixture(scope="module")
def log():
    return make(20_000, ITEMS)


def chance_of(name, log):
    usual, item, x = log["item"] == log["usual"], log["item"], log["x"]
    return {
        "rule": 1.0 * (item == log["new"]),
        "exploring": 0.5 / ITEMS + 0.5 * usual,
        "nested": np.where(x > 1.5, 1 / ITEMS, usual),
        "two by row": np.where(x > 2, 0.2 * (item == 1) + 0.8 * (item == 2), usual),
    }[name]


@pytest.mark.parametrize("behavior", [USUAL, ps.Logged("p")], ids=["known", "Logged"])
@pytest.mark.parametrize("name", TARGETS)
def test_the_weights_are_the_ratio_of_the_chances_of_the_item_shown(log, name, behavior):
    fit = ps.pacopp("y ~ x | item", log, TARGETS[name], behavior=behavior)
    assert fit.informative
    assert_allclose(fit.augment()["weight"], chance_of(name, log) / log["p"], rtol=1e-6)


def test_the_excess_is_the_sum_over_all_items(log):
    ratios = ps.pacopp("y ~ x | item", log, TARGETS["nested"], behavior=USUAL)._fit.weighting.ratios
    # Only the even choice has weights above 2: 1 / 0.3, on all items but the usual one.
    exact = (log["x"] > 1.5).mean() * (ITEMS - 1) * (1 - 2 * 0.3) / ITEMS
    assert ratios.excess([2.0]).mean() == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("name", [name for name in WORLDS if "items" in name])
def test_the_promise_holds(name):
    assert np.mean([outcome((name, seed))["missed"] for seed in range(2)]) < 0.1


@pytest.mark.parametrize(
    "behavior", [USUAL, ps.Logged("p"), None], ids=["known", "Logged", "fitted"]
)
@pytest.mark.parametrize("text", [False, True])
def test_the_analyses_follow(log, behavior, text):
    if text:
        log = log.assign(**{name: "sku" + log[name].astype(str) for name in ("usual", "item")})
    log = log.assign(y=log["y"].mask(log.index % 17 == 0))
    fit = ps.pacopp("y ~ x | item", log, ps.Rule("usual"), behavior=behavior, reward_range=(-9, 9))
    table = ps.policy_value(fit).tidy()
    assert (table["conf_low"] < 1.01).all()
    assert (table["conf_high"] > 0.99).all()
    assert fit.recommend().eq(log["usual"]).all()
    assert len(fit.diagnostics.summary().tables["weights"]) == 21
    assert ps.sensitivity(fit, 1.2).fits[1.2].threshold > fit.threshold
    assert fit.evaluate(log)["coverage"].item() == pytest.approx(0.905, abs=0.015)


def test_each_compared_policy_gets_its_own_model(log):
    policies = {"now": ps.StatusQuo(), "usual": ps.Rule("usual"), "new": ps.Rule("new")}
    policies["any"] = ps.Uniform()
    # Item 7 was shown to one in a thousand of those with x > 2.
    with pytest.warns(ps.PacoppWarning, match="cannot speak for .* where x > 2"):
        both = ps.compare("y ~ x | item", log, policies)
    assert "involves chance" in both.problems["any"]
    for name in "usual", "new":
        rows = both.fits[name].augment().dropna(subset="weight")
        assert (rows["weight"] > 0).equals(rows["item"] == rows[name])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": ps.Tilt(1, 2)}, "Tilt takes at most 200"),
        ({"behavior": ps.Strata()}, "Strata takes"),
        ({"method": "rejection"}, "'rejection' takes"),
        ({"policy": ps.Learn()}, "up to 200 actions"),
        ({"policy": ps.Uniform()}, "involves chance"),
    ],
)
def test_what_needs_every_items_chance_is_refused_by_name(log, options, message):
    with pytest.raises(ps.PacoppError, match=message):
        ps.pacopp("y ~ x | item", log, **{"policy": ps.Rule("usual")} | options)


@pytest.mark.parametrize(
    "behavior", [USUAL, ps.Logged("p"), None], ids=["known", "Logged", "fitted"]
)
def test_a_rule_that_remembers_the_lucky_rows_is_refused(log, behavior):
    known = log.sort_values("x")
    items = known["item"].where(known["y"] > known["x"] + 0.7, known["usual"]).to_numpy()

    def remembered(frame):
        return items.take(known["x"].searchsorted(frame["x"]), mode="clip")

    with pytest.raises(ps.PacoppError, match="fitted to this log"):
        ps.pacopp("y ~ x | item", log, ps.Rule(remembered), behavior=behavior)


def test_half_a_million_rows_and_20_000_items_take_under_five_times_the_frame():
    log = make(500_000, 20_000)
    found = calls(log, TARGETS["rule"], ps.Logged("p"))
    for name in "pacopp", "overlap", "policy_value", "sensitivity":
        assert peak(found[name]) < 5 * log.memory_usage().sum(), name


def test_a_table_of_actions_by_rows_has_a_limit(monkeypatch, trial):
    monkeypatch.setattr("pacopp_stats.data.limits.MAX_CHANCES", 2000)
    with pytest.raises(ps.DataError, match="each of 2 actions in each of 1,200 rows"):
        ps.pacopp("r ~ s | a", trial, 1)
