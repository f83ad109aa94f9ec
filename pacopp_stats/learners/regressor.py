"""A user's own scikit-learn regressor as a learner."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
lazy from sklearn.base import clone
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.utils.validation import has_fit_parameter

from pacopp_stats.common.arrays import Matrix
from pacopp_stats.common.foreign import Layout, fit_in_any, one_at_a_time
from pacopp_stats.errors import PacoppError
from pacopp_stats.learners.band import QuantileBand, Training
from pacopp_stats.learners.residuals import constant_band, is_featureless, quantile_band, subsample

EXAMPLE = 'learner=lambda q: GradientBoostingRegressor(loss="quantile", alpha=q)'


def fit_regressor(make: Callable[[float], Any], training: Training) -> QuantileBand:
    """The band of ``make(level)`` for each side, fitted in the user's own units."""
    sample = subsample(training, 200_000)
    if is_featureless(sample):
        return constant_band(sample)
    with _blamed("be fitted"):
        regressors = [_fitted(make(level), sample) for level in sample.fitted_levels]

    def predict(x: Matrix) -> Matrix:
        with _blamed("predict"), one_at_a_time():
            limits = [np.reshape(fitted.predict(laid(x)), len(x)) for fitted, laid in regressors]
            return np.asarray_chkfinite(limits, dtype=float).T

    return quantile_band(predict, sample.levels)


def _fitted(template: Any, sample: Training) -> tuple[Any, Layout[Matrix]]:
    """A seeded copy of the regressor, fitted with weights or else on rows drawn by weight."""
    regressor = clone(template)
    for name, value in regressor.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            regressor.set_params(**{name: int(sample.rng.integers(2**32))})
    x, y, weights = sample.x, sample.y, {}
    if keyword := _weight_keyword(regressor):
        weights[keyword] = sample.weights
    else:
        # Systematic resampling adds the least noise, and under equal weights none.
        marks = np.arange(len(y)) + sample.rng.random()
        rows = sample.weights.cumsum()[:-1].searchsorted(marks, side="right")
        x, y = x[rows], y[rows]

    def fit(laid: Layout[Matrix]) -> Any:
        fresh = clone(regressor)
        fresh.fit(laid(x), y, **weights)
        return fresh

    return fit_in_any(_layouts(sample), fit)


def _layouts(sample: Training) -> Iterator[Layout[Matrix]]:
    yield lambda x: x[:, 1:]
    if sample.table is not None:
        yield from (partial(sample.table, labels=labels) for labels in (False, True))


def _weight_keyword(regressor: Any) -> str | None:
    """The argument of `fit` that takes weights, if there is one."""
    if isinstance(regressor, Pipeline):
        name, last = regressor.steps[-1]
        keyword = _weight_keyword(last)
        return keyword and f"{name}__{keyword}"
    return "sample_weight" if has_fit_parameter(regressor, "sample_weight") else None


@contextmanager
def _blamed(task: str) -> Iterator[None]:
    """Report a failure of the user's code as one of our errors."""
    try:
        yield
    except Exception as error:
        raise PacoppError(
            f"the learner's regressor could not {task}, so there are no limits "
            f"({type(error).__name__}: {error}). Give a function from a quantile level to a "
            f"scikit-learn regressor that predicts one finite number a row, such as {EXAMPLE}."
        ) from error
