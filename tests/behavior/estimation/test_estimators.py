import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from pacopp_stats.behavior.estimation.estimators import fit_estimator
from pacopp_stats.errors import BehaviorError

TRAINING = np.arange(500)


@pytest.fixture
def inputs(linear):
    return linear(np.random.default_rng(0).normal(size=(2, 1000)))


def fit(estimator, inputs, taken, count):
    return fit_estimator(estimator, inputs, taken, count, TRAINING, np.random.default_rng(1))


def test_a_classifier_is_copied_and_fitted_on_the_training_rows(inputs):
    taken, given = np.random.default_rng(2).choice([0, 2], 1000), LogisticRegression()
    chances = fit(given, inputs, taken, 3).actions(inputs).chances
    oracle = LogisticRegression().fit(inputs.x[:500, 1:], taken[:500])
    np.testing.assert_allclose(chances[[0, 2]].T, oracle.predict_proba(inputs.x[:, 1:]), atol=1e-7)
    assert chances[1].max() < 1e-7
    assert not hasattr(given, "coef_")


def test_a_forest_in_a_pipeline_is_seeded_and_gives_no_chance_of_zero(inputs):
    taken, forest = np.arange(1000) % 2, make_pipeline(RandomForestClassifier(5))
    first, second = (fit(forest, inputs, taken, 2).actions(inputs).chances for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert first.min() > 0


def test_the_sd_comes_from_rows_that_the_regressor_has_not_seen(inputs):
    dose = np.random.default_rng(3).normal(size=1000)
    # One neighbour has no residual on its own rows, and the variance of two draws on others.
    law = fit(KNeighborsRegressor(1), inputs, dose, None).actions(inputs)
    assert law.sd == pytest.approx(np.sqrt(2), rel=0.15)


@pytest.mark.parametrize(
    ("estimator", "count", "cause"),
    [
        (LinearSVC(), 2, "predict_proba"),
        (LinearRegression(), 2, "predict_proba"),
        (LogisticRegression(), None, "needs a regressor"),
        (LogisticRegression(tol=-1), 2, "'tol' parameter"),
    ],
)
def test_an_unfit_estimator_is_a_behavior_error(inputs, estimator, count, cause):
    with pytest.raises(BehaviorError, match=cause):
        fit(estimator, inputs, np.arange(1000) % 2, count)
