"""Several decisions in a row."""

import itertools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import pacopp_stats as ps
from benchmarks.follow_up import STATED, course, one_log
from pacopp_stats.calibration.terms import Scored
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.weights.caps import Cap, cap_weights, with_most_excess
from pacopp_stats.weights.ratios import Ratios, policy_ceiling
from pacopp_stats.weights.stages import followed_by

FORMULA = "y ~ x0 | a0 | x1 | a1"


def draw(size=4000, seed=0, **kind):
    return course(np.random.default_rng(seed), size, False, **kind)


@pytest.fixture(scope="module")
def truth():
    return course(np.random.default_rng(99), 100_000, True)


def missed(fit, truth):
    limits = fit.predict(truth[["x0"]])
    return 1 - truth["y"].between(limits["lower"], limits["upper"]).mean()


@pytest.mark.parametrize("guessed", [False, True])
def test_the_terms_keep_the_promise_on_every_path_of_a_small_world(guessed):
    """Three decisions among three actions, whose chances depend on all before them."""
    rng, paths = np.random.default_rng(0), np.array([*itertools.product(range(3), repeat=3)])
    every = np.arange(len(paths))
    for _ in range(100):
        ratios, logged, wanted = None, np.ones(len(paths)), np.ones(len(paths))
        for stage, taken in enumerate(paths.T):
            history = paths[:, :stage] @ 3 ** np.arange(stage)
            logger, target, guess = (rng.dirichlet([0.7] * 3, 9)[history].T for _ in range(3))
            guess = guess if guessed else logger
            chance = logger[taken, every]
            law, aim = (Categorical(each, each.min(), each.max()) for each in (guess, target))
            weight = target[taken, every] / chance
            step = Ratios(weight, weight, aim, law, None if guessed else policy_ceiling(aim, law))
            if guessed:
                step = Ratios(weight, weight, aim, law, agreement=guess[taken, every] / chance)
            ratios = step if ratios is None else followed_by(ratios, step, every)
            logged, wanted = logged * chance, wanted * target[taken, every]
        lost = rng.random(len(paths)) < 0.3
        caps = [with_most_excess(Cap(c, believed=rng.uniform(0, 30)), ratios) for c in (0, 1.5, 8)]
        caps += [Cap(ratios.ceiling, complete=True)] if ratios.ceiling else []
        for weights in cap_weights(ratios, caps):
            evidence = Scored(every, 1.0 * lost, weights).evidence(0.1)
            assert logged @ evidence.terms(0.5) >= wanted @ lost - 0.1 - 1e-9
            assert evidence.terms(0.5).max() <= evidence.bound + 1e-9
            if not guessed:
                assert logged @ (weights.capped + weights.excess) == pytest.approx(1)


@pytest.mark.parametrize(
    "behavior",
    [
        None,
        STATED,
        [ps.Logged("p0"), ps.Logged("p1")],
        ["x0", "x1"],
        [STATED[0], None],
        LogisticRegression(),
    ],
    ids=["searched", "stated", "logged", "terms", "mixed", "estimator"],
)
def test_every_kind_of_behaviour_works_stage_by_stage(behavior, truth):
    fit = ps.pacopp(FORMULA, draw(8000), [1, 1], behavior=behavior)
    assert 0.05 < missed(fit, truth) < 0.105


def test_leaving_the_second_stage_out_breaks_the_promise(truth):
    assert missed(ps.pacopp("y ~ x0 | a0", draw(8000), 1), truth) > 0.15


def test_the_weight_is_the_product_of_the_stages():
    log = draw()
    fit = ps.pacopp(FORMULA, log, [1, 1], behavior=STATED)
    expected = log["a0"] * log["a1"] / (log["p0"] * log["p1"])
    assert fit.augment()["weight"].tolist() == pytest.approx(expected.tolist())
    table = fit.summary().tables["stages"]
    assert table["With weight"].tolist() == [log["a0"].sum(), (expected > 0).sum()]
    assert table["Worth"][1] == round(expected.sum() ** 2 / (expected**2).sum())


def test_a_stage_left_as_logged_changes_nothing():
    log, options = draw(), {"behavior": STATED[0], "calibration": 0.5}
    one = ps.pacopp("y ~ x0 | a0", log, 1, **options)
    assert ps.pacopp(FORMULA, log, [1, ps.StatusQuo()], **options).predict().equals(one.predict())


@pytest.mark.parametrize(("states", "longest"), [(3, 2.03), (5, 2.19)])
def test_the_limits_are_no_longer_than_copps(states, longest):
    found = pd.DataFrame([one_log((f"COPP, {states} states", seed)) for seed in range(5)])
    assert found["size"].mean() < longest
    assert found["missed"].mean() < 0.1


@pytest.mark.parametrize("name", ["people leave", "only some have a decision", "two doses"])
def test_the_promise_holds(name):
    found = pd.DataFrame([one_log((name, seed)) for seed in range(3)])
    assert found["missed"].between(0.03, 0.11).all()


def test_those_who_leave_count_as_missed_if_asked():
    log = draw()
    log.loc[::8, ["x1", "a1", "y"]] = np.nan
    with pytest.warns(ps.PacoppWarning, match="whole reward range"):
        assert not ps.pacopp(FORMULA, log, [1, 1], missing="miss").informative
    with pytest.raises(ps.DataError, match="missing='raise'"):
        ps.pacopp(FORMULA, log, [1, 1], missing="raise")


def test_a_blank_action_and_a_label_for_no_decision_agree():
    log, formula = draw(responders=True), "y ~ x0 | a0 | x1 + well | a1"
    blank = ps.pacopp(formula, log, [1, 1], behavior=STATED)
    stated, policy = ps.Where("well", -1, STATED[1]), ps.Where("well", -1, 1)
    named = ps.pacopp(formula, log.fillna({"a1": -1}), [1, policy], behavior=[STATED[0], stated])
    assert blank.augment()["weight"].tolist() == pytest.approx(named.augment()["weight"].tolist())
    assert "Where well is True, no decision was due" in repr(blank)


def test_blank_actions_that_nothing_explains_are_refused():
    log = draw()
    log.loc[::3, "a1"] = np.nan
    with pytest.raises(ps.DataError, match="a1 is blank in 1,334 rows"):
        ps.pacopp(FORMULA, log, [1, 1])


def test_a_hole_counts_only_where_the_target_leads():
    log = draw()
    log.loc[log["a0"] == 0, "a1"] = 0
    assert ps.pacopp(FORMULA, log, [1, 1]).informative
    with pytest.raises(ps.OverlapError, match="never tried a1 = 1"):
        ps.pacopp(FORMULA, log, [0, 1])


def test_a_later_logger_that_the_log_contradicts_is_refused():
    with pytest.raises(ps.BehaviorError, match="a1"):
        ps.pacopp(FORMULA, draw(), [1, 1], behavior=[STATED[0], ps.Uniform()])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policy": [ps.Where("x1 > 0", 1, 0), 1]}, "reads 'x1', which is measured after a0"),
        ({"policy": [ps.Where("a1 == 1", 1, 0), 1]}, "reads 'a1', which is a later action"),
        ({"policy": [lambda rows: 1 * (rows["x1"] > 0), 1]}, "failed with KeyError"),
        ({"policy": [1, ps.Where("y > 0", 1, 0)]}, "reads 'y', which is the reward"),
        ({"behavior": "x0 + x1"}, "behaviour model reads 'x1'"),
        ({"by": "x1"}, "reads 'x1'"),
        ({"population": "x1 > 0"}, "population reads 'x1'"),
        ({"formula": "y ~ x0 + a1 | a0 | x1 | a1"}, "among the contexts that come before it"),
        ({"formula": "y ~ x0 | a0 | x1 | a0"}, "action of two stages"),
        ({"formula": "y ~ x0 | a0 | x1"}, "For several decisions"),
        ({"formula": "y ~ . | a0 | x1 | a1"}, "dot cannot be used"),
        ({"policy": 1}, "one policy for each"),
        ({"policy": [1, 1, 1]}, "one policy for each"),
        ({"behavior": [None] * 3}, "behavior lists 3"),
        ({"behavior": ps.Logged("p0")}, "chance of several actions"),
        ({"policy": [1, ps.Learn()]}, "not work with Learn"),
        ({"method": "rejection"}, "not work with method"),
        ({"missing": "drop"}, "not work with missing='drop'"),
        ({"data": dd.from_pandas(draw(50), 1)}, "several stages does not work on a Dask"),
    ],
)
def test_the_future_and_other_bad_input_are_refused(changes, message):
    with pytest.raises(ps.PacoppError, match=message):
        ps.pacopp(**{"formula": FORMULA, "data": draw(500), "policy": [1, 1]} | changes)


def test_the_analyses_follow(truth, tmp_path):
    log = draw(8000)
    comparison = ps.compare(FORMULA, log, {"both": [1, 1], "first": [1, 0], "now": ps.StatusQuo()})
    fit, means = comparison.fits["both"], ps.policy_value(comparison).tidy()
    own = means[means["policy"] == "both"]
    assert own["estimate"].tolist() == pytest.approx([truth["y"].mean()] * 3, abs=0.2)
    assert comparison.best("now").policy == "both"
    assert comparison.effect(reference="first").loc["both", "upper"].min() > 1
    for found in fit.evaluate(draw(20_000, 1)), fit.evaluate(truth, on_policy=True):
        assert found["coverage"].item() == pytest.approx(1 - missed(fit, truth), abs=0.02)
    assert ps.overlap("~ x0 | a0 | x1 | a1", log, [1, 1]).supported
    assert ps.stability(fit, 2).tidy()["informative"].all()
    fit.save(tmp_path / "fit.json")
    assert ps.load(tmp_path / "fit.json").predict(log).equals(fit.predict())
    with pytest.raises(ps.PacoppError, match="several stages"):
        ps.sensitivity(fit, 2)


def test_options_on_whom_it_is_for_carry_over(truth):
    log = draw(8000).assign(site=np.arange(8000) // 4, side=lambda log: log["x0"] > 0, w=2)
    for options in {"cluster": "site"}, {"by": "side"}, {"weights": "w"}:
        fit = ps.pacopp(FORMULA, log, [1, 1], **options)
        limits = fit.predict(truth.assign(side=truth["x0"] > 0))
        assert 0.89 < truth["y"].between(limits["lower"], limits["upper"]).mean() < 0.97


def with_deaths(log):
    dead = (np.random.default_rng(5).random(len(log)) < 0.08) & (log["a0"] == 1)
    return log.assign(
        dead=dead, y=log["y"].mask(dead, -20), x1=log["x1"].mask(dead), a1=log["a1"].mask(dead)
    )


def test_those_who_die_between_stages_keep_their_reward(truth):
    log, fresh = with_deaths(draw(8000)), with_deaths(truth)
    fit = ps.pacopp("y ~ x0 | a0 | x1 + dead | a1", log, [1, 1])
    assert missed(fit, fresh) < 0.105
    assert ps.policy_value(fit).tidy()["estimate"][2] == pytest.approx(fresh["y"].mean(), abs=0.4)
    with pytest.raises(ps.DataError, match="differs clearly from like people's"):
        ps.pacopp(FORMULA, log, [1, 1])


def test_a_context_that_is_blank_by_the_reward_is_refused_and_one_blank_at_random_is_not():
    log = draw()
    assert ps.pacopp(FORMULA, log.assign(x1=log["x1"].mask(log.index % 4 == 0)), [1, 1]).informative
    with pytest.raises(ps.DataError, match="stage 2 is blank or incomplete"):
        ps.pacopp(FORMULA, log.assign(x1=log["x1"].mask(log["y"] < -0.5)), [1, 1])


def test_what_an_earlier_logger_read_is_part_of_the_history_and_anything_else_is_named(truth):
    log, formula = draw(8000).drop(columns=["p0", "p1"]), "y ~ x0 | a0 | 1 | a1"
    checks = ps.pacopp(formula, log, [1, 1]).diagnostics.checks
    assert "x1 predicts both a1 and y" in checks["found"].tolist()
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=len(log))
    log = log.assign(z=z, a1=1 * (rng.random(len(z)) < 0.2 + 0.6 * z), y=rng.normal(4 * z))
    fit = ps.pacopp(formula, log, [1, 1], behavior=["x0 + z", None])
    assert ps.policy_value(fit).tidy()["estimate"][2] == pytest.approx(2, abs=0.15)
