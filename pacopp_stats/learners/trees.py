"""The tree learners: a quantile regression forest, and gradient boosting."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

from pacopp_stats.common.arrays import FloatArray, Matrix, blocks
from pacopp_stats.common.foreign import one_at_a_time
from pacopp_stats.learners.residuals import FAR, Predict, Residuals, fit_residual_quantiles

# Each tree keeps a few quantiles of each leaf, so that prediction needs no training rows.
_TREES, _KEPT = 100, 4


def _forest(rows: Residuals, levels: list[float], rng: np.random.Generator) -> Predict:
    """A quantile regression forest: a row's law is the mean over trees of the law in its leaf.

    It splits on squared error, which the manual of R's ``grf::quantile_forest`` gives as the
    approach of Meinshausen (2006).
    """
    size, width = rows.features.shape
    forest = RandomForestRegressor(
        n_estimators=_TREES,
        # Unequal weights take more rows to say as much as 20.
        min_samples_leaf=round(20 * min(float(np.mean(rows.weights**2)), 5)),
        max_features=min(width, 3 + width // 3),
        max_samples=min(size, 10_000),
        random_state=int(rng.integers(2**32)),
    ).fit(rows.features, rows.values, sample_weight=rows.weights)
    order, leaves = rows.values.argsort(), forest.apply(rows.features).T
    # The levels of each tree's quantiles fall between the other trees'.
    kept = (np.arange(_KEPT * _TREES).reshape(_KEPT, _TREES).T + 0.5) / (_KEPT * _TREES)
    tables = np.zeros((_TREES, leaves.max() + 1, _KEPT))
    for table, leaf, shares in zip(tables, leaves, kept, strict=True):
        by_leaf = order[leaf[order].argsort(kind="stable")]
        totals = np.bincount(leaf, rows.weights, len(table))[:, None]
        wanted = totals.cumsum(axis=0) - totals * (1 - shares)
        places = rows.weights[by_leaf].cumsum().searchsorted(wanted)
        table[:] = rows.values[by_leaf].take(places, mode="clip")
    ranks, trees = (np.array(levels) * _KEPT * _TREES).astype(int), forest.estimators_

    def predict(features: Matrix) -> Matrix:
        # The forest's own `apply` clears and rebuilds the process's warning filters for each tree.
        single = np.ascontiguousarray(features, dtype=np.float32)
        reached = np.transpose([tree.apply(single, check_input=False) for tree in trees])
        found = np.empty((len(features), len(levels)))
        for block in blocks(len(features), _KEPT * _TREES):
            pooled = tables[np.arange(_TREES), reached[block]].reshape(-1, _KEPT * _TREES)
            found[block] = np.sort(pooled)[:, ranks]
        return found

    return predict


def _boosting(rows: Residuals, levels: list[float], rng: np.random.Generator) -> Predict:
    """Boosted trees for the mean, and then for each side's quantile of what the mean leaves."""
    # Given weights and more values than bins, scikit-learn spends most of its time on binning.
    distinct = [np.unique(column) for column in rows.features.T]
    edges = [((values[1:] + values[:-1]) / 2)[:: len(values) // 255 + 1] for values in distinct]

    def binned(features: Matrix) -> Matrix:
        return np.column_stack([*map(np.searchsorted, edges, features.T, strict=True)]).astype(
            float
        )

    rows = replace(rows, features=binned(rows.features))
    fitted, held = rows.split()

    def boost(values: FloatArray, **options: Any) -> Any:
        seed = int(rng.integers(2**32))
        model = HistGradientBoostingRegressor(max_iter=300, early_stopping=True, random_state=seed)
        own, others = np.split(values, [len(fitted.values)])
        check = {"X_val": held.features, "y_val": others, "sample_weight_val": held.weights}
        return model.set_params(**options).fit(fitted.features, own, fitted.weights, **check)

    # A tail's pinball loss hears from few rows, so the shape that both sides share comes first.
    centre = boost(rows.values.clip(-FAR, FAR), max_depth=5, min_samples_leaf=20)
    around = rows.values - centre.predict(rows.features)
    sides = [
        boost(around, loss="quantile", quantile=level, max_depth=3, min_samples_leaf=50)
        for level in levels
    ]

    def predict(features: Matrix) -> Matrix:
        features = binned(features)
        with one_at_a_time():
            offsets = np.column_stack([side.predict(features) for side in sides])
            return centre.predict(features)[:, None] + offsets

    return predict


fit_forest = partial(fit_residual_quantiles, _forest, most_rows=20_000)
fit_boosting = partial(fit_residual_quantiles, _boosting, most_rows=100_000)
