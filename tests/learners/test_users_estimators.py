"""Estimators as users build them: picking columns by name, and under any configuration."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from pacopp_stats import Discrete, Gaussian, PacoppError, Rule, Uniform, pacopp

FORMULA = "r ~ `past spend` + C(site, Sum) | a"
STEPS = {
    "by position": lambda: FunctionTransformer(lambda x: x[:, ::-1]),
    "by name": lambda: make_column_transformer(
        (StandardScaler(), ["past spend"]), remainder="passthrough"
    ),
    "labels by name": lambda: make_column_transformer(
        (OneHotEncoder(drop="first"), ["site"]), ("passthrough", ["past spend"])
    ),
}


@pytest.fixture
def log(trial):
    return trial.head(400).rename(columns={"s": "past spend"})


def line(level):
    return QuantileRegressor(quantile=level, alpha=0)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("step", STEPS)
def test_a_linear_pipeline_gives_the_linear_learners_limits(log, step, routing):
    def limits(learner):
        policy = {0: 0.3, 1: 0.7}
        return pacopp(FORMULA, log, policy, behavior=Uniform(), learner=learner).predict()

    with sklearn.config_context(enable_metadata_routing=routing):
        found = limits(lambda level: make_pipeline(STEPS[step](), line(level)))
    assert_allclose(found, limits("linear"), atol=1e-5)


def test_a_column_that_the_formula_lacks_is_named(log):
    picker = make_column_transformer(("passthrough", ["smoker"]))
    with pytest.raises(PacoppError, match=r"on a frame, .*column"):
        pacopp(FORMULA, log, 1, learner=lambda level: make_pipeline(picker, line(level)))


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("action", "policy", "model"),
    [
        ("a", 1, LogisticRegression(alpha=1e-9, tol=1e-9)),
        ("dose", Gaussian(0, 1), LinearRegression()),
    ],
)
def test_a_behaviour_pipeline_may_pick_by_name_too(log, weights, step, action, policy, model):
    formula = f"r ~ `past spend` + site | {action}"
    found = weights(log, policy, make_pipeline(STEPS[step](), model), formula)
    assert_allclose(found, weights(log, policy, model, formula), rtol=1e-4)


class Renaming:
    """As LightGBM does, it knows a column with a space by a name with an underscore."""

    feature_names_in_ = np.array(["past_spend"])
    classes_ = np.array([0, 1])

    def predict(self, frame):
        return (frame.iloc[:, 0] > 0).astype(int)

    def predict_proba(self, frame):
        return np.eye(2)[self.predict(frame)]


@pytest.mark.parametrize("policy", [Rule, Discrete])
def test_a_classifier_finds_a_column_that_it_renamed(log, weights, policy):
    found = weights(log, policy(Renaming()), Uniform(), FORMULA)
    assert_array_equal(found, 2 * (log["a"] == (log["past spend"] > 0)))


def test_a_classifier_gets_its_padded_names_back(trial, weights):
    log = trial.assign(**{" age": trial["s"]})
    model = LogisticRegression().fit(log[[" age"]], log["smoker"] | (log["s"] > 0))
    expected = 2 * (log["a"] == model.predict(log[[" age"]]))
    assert_array_equal(weights(log, Rule(model), Uniform()), expected)
