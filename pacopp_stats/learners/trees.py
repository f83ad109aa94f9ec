"""The tree learners: a quantile regression forest, and gradient boosting."""

import random
from dataclasses import replace
from typing import Any

import numpy as np

from pacopp_stats.arrays import FloatArray, Matrix
from pacopp_stats.learners.band import QuantileBand, Training
from pacopp_stats.learners.residuals import Predict, Residuals, fit_residual_quantiles


def fit_forest(training: Training) -> QuantileBand:
    """The band of a weighted quantile regression forest."""
    # The time to predict one row grows with the number of training rows.
    return fit_residual_quantiles(training, _forest, most_rows=20_000)


def fit_boosting(training: Training) -> QuantileBand:
    """The band of boosted trees."""
    return fit_residual_quantiles(training, _boosting, most_rows=100_000)


def _forest(rows: Residuals, levels: list[float], rng: np.random.Generator) -> Predict:
    from quantile_forest import RandomForestQuantileRegressor

    size, width = rows.features.shape
    forest = RandomForestQuantileRegressor(
        n_estimators=100,
        # Unequal weights take more rows to say as much as 20.
        min_samples_leaf=round(20 * min(float(np.mean(rows.weights**2)), 5)),
        max_features=min(width, 3 + width // 3),
        max_samples=min(size, 10_000),
        # Memory and the time to predict go as the largest leaf, which ties can make enormous.
        max_samples_leaf=16,
        # The weights act only through the bootstrap.
        bootstrap=True,
        random_state=int(rng.integers(2**32)),
    )
    # quantile-forest reseeds Python's global generator when it trims a leaf.
    state = random.getstate()
    try:
        forest.fit(rows.features, rows.values, sample_weight=rows.weights)
    finally:
        random.setstate(state)
    return lambda features: forest.predict(features, quantiles=levels).reshape(len(features), -1)


def _boosting(rows: Residuals, levels: list[float], rng: np.random.Generator) -> Predict:
    from sklearn.ensemble import HistGradientBoostingRegressor

    # Given weights and more values than bins, scikit-learn spends most of its time on binning.
    distinct = [np.unique(column) for column in rows.features.T]
    edges = [((values[1:] + values[:-1]) / 2)[:: len(values) // 255 + 1] for values in distinct]

    def binned(features: Matrix) -> Matrix:
        return np.column_stack([*map(np.searchsorted, edges, features.T)]).astype(float)

    rows = replace(rows, features=binned(rows.features))
    fitted, held = rows.split()

    def boost(values: FloatArray, **options: Any) -> Any:
        cut = len(fitted.values)
        return HistGradientBoostingRegressor(
            max_iter=300, early_stopping=True, random_state=int(rng.integers(2**32)), **options
        ).fit(
            fitted.features,
            values[:cut],
            fitted.weights,
            X_val=held.features,
            y_val=values[cut:],
            sample_weight_val=held.weights,
        )

    # A tail's pinball loss hears from few rows, so the shape that both sides share comes first.
    centre = boost(rows.tamed(), max_depth=5, min_samples_leaf=20)
    around = rows.values - centre.predict(rows.features)
    sides = [
        boost(around, loss="quantile", quantile=level, max_depth=3, min_samples_leaf=50)
        for level in levels
    ]

    def predict(features: Matrix) -> Matrix:
        features = binned(features)
        offsets = np.column_stack([side.predict(features) for side in sides])
        return centre.predict(features)[:, None] + offsets

    return predict
