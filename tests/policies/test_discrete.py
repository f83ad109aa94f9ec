"""Under a fair coin, a row's weight is twice the target's chance of its action."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from pacopp_stats import (
    Always,
    Discrete,
    EpsilonGreedy,
    Gaussian,
    OverlapError,
    PacoppWarning,
    PolicyError,
    Rule,
    StatusQuo,
    Tilt,
    Uniform,
    Where,
)

COIN = {0: 0.5, 1: 0.5}


def expected(trial, chance_of_one):
    return 2 * np.where(trial["a"] == 1, chance_of_one, 1 - np.asarray(chance_of_one, float))


def table(frame):
    return pd.DataFrame({1: expit(frame["s"]), 0: expit(-frame["s"])})


@pytest.mark.parametrize(
    ("policy", "chance_of_one"),
    [
        (Always(1), lambda d: 1),
        (0, lambda d: 0),
        (Rule("smoker"), lambda d: d.smoker),
        (Rule("s > 0"), lambda d: d.s > 0),
        (lambda frame: np.where(frame["site"] == "west", 1, 0), lambda d: d.site == "west"),
        ({0: 0.25, 1: 0.75}, lambda d: 0.75),
        ({1: 1}, lambda d: 1),
        (pd.Series({0: 0.25, 1: 0.75}).pipe(Discrete), lambda d: 0.75),
        ({0: "smoker / 2", 1: lambda frame: 1 - frame["smoker"] / 2}, lambda d: 1 - d.smoker / 2),
        (Discrete(table), lambda d: expit(d.s)),
        (Uniform(), lambda d: 0.5),
        (Uniform([1]), lambda d: 1),
        (Where("s > 0", 1, 0), lambda d: d.s > 0),
        (Where("smoker", 0, StatusQuo()), lambda d: (1 - d.smoker) / 2),
        (Where("s > 0", Where("smoker", 1, 0), COIN), lambda d: d.smoker.where(d.s > 0, 0.5)),
        (EpsilonGreedy(1, 0.2), lambda d: 0.9),
        (EpsilonGreedy(Rule("s > 0"), "smoker"), lambda d: np.where(d.smoker, 0.5, d.s > 0)),
        (Tilt(1, 3), lambda d: 0.75),
        (Tilt(0, "exp(s)"), lambda d: expit(-d.s)),
        (StatusQuo(), lambda d: 0.5),
    ],
    ids=lambda value: "" if callable(value) else str(value)[:40],
)
def test_each_policy_gives_the_chances_that_it_describes(trial, weights, policy, chance_of_one):
    assert_allclose(weights(trial, policy, COIN), expected(trial, chance_of_one(trial)))


def test_a_classifier_gives_labels_to_rule_and_chances_to_discrete(trial, weights):
    contexts = trial[["smoker", "s"]]
    model = LogisticRegression().fit(contexts, trial["dose"] > 0)
    assert_allclose(weights(trial, model, COIN), expected(trial, model.predict(contexts)))
    chance = model.predict_proba(contexts)[:, 1]
    assert_allclose(weights(trial, Discrete(model), COIN), expected(trial, chance))


@pytest.mark.parametrize("make", [Rule, Discrete])
def test_a_classifier_fitted_on_arrays_is_refused(trial, make):
    with pytest.raises(PolicyError, match="Fit it on a data frame"):
        make(LogisticRegression().fit(trial[["s"]].to_numpy(), trial["a"]))


def test_a_table_follows_its_index_past_dropped_rows(trial, weights):
    trial.index = trial.index * 7 + 3
    chances, right = table(trial).sample(frac=1, random_state=0), expected(trial, expit(trial.s))
    trial.loc[3, "s"], right[0] = np.nan, np.nan
    assert_allclose(weights(trial, chances, COIN), right)


def test_a_table_that_could_match_by_position_or_label_is_refused(trial, weights):
    with pytest.raises(PolicyError, match="by position or by label"):
        weights(trial.sort_values("s"), table(trial), COIN)


def test_what_a_function_numbers_afresh_goes_by_position(trial, weights):
    log = trial.sort_values("s")
    policy = Discrete(lambda frame: table(frame).reset_index(drop=True))
    assert_allclose(weights(log, policy, COIN), expected(log, expit(log.s)))


def test_probabilities_typed_to_three_decimals_are_taken_as_meant(trial, weights):
    thirds = dict.fromkeys(["north", "south", "west"], 0.333)
    assert_allclose(weights(trial, "west", thirds, "r ~ s | site"), 3 * (trial["site"] == "west"))


@pytest.mark.parametrize("logged", [int, float, bool, str, "category", "Int64"])
@pytest.mark.parametrize("label", [1, 1.0, True, "1", np.int8(1)])
def test_one_matches_however_it_is_written(trial, weights, logged, label):
    assert_allclose(weights(trial.astype({"a": logged}), label, COIN), 2 * trial["a"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Always([0, 1]), "use Rule"),
        (lambda: Always(None), "not the label"),
        (lambda: Rule([0, 1]), "is a list"),
        (lambda: Discrete([0.5, 0.5]), "which probability belongs to which action"),
        (lambda: Discrete({}), "which probability"),
        (lambda: Discrete({0: np.ones(3)}), "is a ndarray"),
        (lambda: Uniform([]), "no actions"),
        (lambda: Uniform("ab"), "no actions"),
        (lambda: Where("s > 0", "none", Gaussian(0, 1)), "mixes a label with a dose"),
        (lambda: EpsilonGreedy(Gaussian(0, 1), 0.1), "widen the Gaussian"),
        (lambda: Where("s > 0", StatusQuo, 1), r"Call it: StatusQuo\("),
    ],
)
def test_a_malformed_policy_is_refused_as_it_is_made(make, message):
    with pytest.raises(PolicyError, match=message):
        make()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({0: 0.5, 1: 0.4}, "sum of the probabilities is 0.9"),
        ({0: 30, 1: 70}, "probability of 0 is 30"),
        ({0: "s", 1: "1 - s"}, r"in row \d+.*from 0 to 1"),
        ({0: "site", 1: 0.5}, "must give numbers"),
        (Discrete(lambda frame: np.ones((len(frame), 2)) / 2), "does not name the actions"),
        (pd.DataFrame({0: [0.5], 1: [0.5]}), "1 rows where the log has 1,200"),
        (pd.DataFrame(COIN, range(5, 1205)), "index that is not the log's"),
        (lambda frame: frame[["smoker", "smoker"]], "several values"),
        (lambda frame: frame["smoker"].where(frame["s"] > 0), "must be known"),
        (lambda frame: frame["s"].map(lambda s: [0, 1]), "several values"),
        (lambda frame: COIN, "2 rows where"),
        (Where("s > 99", 1, 0), "False on every row"),
        (Where("s", 1, 0), "true or false"),
        (EpsilonGreedy(1, 20), "from 0 to 1"),
        (Tilt(2, 2), "logged actions are 0 and 1"),
        (Tilt(1, 0), "positive and finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_policy_that_is_no_distribution_is_refused(trial, weights, policy, message):
    with pytest.raises(PolicyError, match=message):
        weights(trial, policy, COIN)


def test_a_misspelt_label_is_refused_with_the_right_one(trial, weights):
    with pytest.raises(OverlapError, match=r"'West'.*column 'site'.*Did you mean 'west'"):
        weights(trial, {"West": 0.01, "north": 0.99}, Uniform(), "r ~ s | site")


def test_a_little_mass_on_an_action_never_logged_counts_as_missed(trial, weights):
    with pytest.warns(PacoppWarning, match="chooses 2.*2% of cases.*count as missed"):
        assert_allclose(weights(trial, {1: 0.98, 2: 0.02}, COIN), 1.96 * trial["a"])


def test_later_edits_do_not_reach_a_policy():
    chances = {0: 0.5, 1: 0.5}
    policy = Discrete(chances)
    chances[0] = 0
    assert str(policy) == "0 with probability 0.5 and 1 with probability 0.5"


def test_the_repr_of_uniform_can_be_typed_back():
    assert [repr(Uniform([0, "b"])), repr(Uniform())] == ["Uniform([0, 'b'])", "Uniform()"]
