"""What the flexible learners start from: a bounded sample, without units or a linear trend.

They model only what the trend leaves, so where the truth is linear they lose little to a line.
Calibration makes any band valid, so no constant of a learner can break the promise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, blocks, take_rows
from pacopp_stats.learners.band import Limits, LinearQuantiles, QuantileBand, Training
from pacopp_stats.learners.linear import fit_quantiles

# With fewer rows than this, a flexible learner ignores the contexts.
FEWEST_ROWS = 20
# In standard units. A wild value then has no more say in a fit than one that is merely far out.
FAR = 10.0

# From features to a column of residual quantiles for each level.
Predict = Callable[[Matrix], Matrix]
Fitter = Callable[["Residuals", list[float], np.random.Generator], Predict]


@dataclass(frozen=True, eq=False)
class Scaling:
    """The map from contexts to features, and from rewards to residuals."""

    columns: IntArray
    centres: FloatArray
    spreads: FloatArray
    intercept: float = 0.0
    slopes: FloatArray | float = 0.0
    scale: float = 1.0

    def features(self, x: Matrix) -> Matrix:
        """The contexts that vary, in standard units and within the range of single precision."""
        return np.clip((x[:, self.columns] - self.centres) / self.spreads, -1e6, 1e6)

    def trend(self, features: Matrix) -> FloatArray:
        """The reward whose residual is 0."""
        return self.intercept + (features * self.slopes).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Residuals:
    """Training rows in standard units and random order, with weights that average 1."""

    features: Matrix
    values: FloatArray
    weights: FloatArray

    def split(self) -> tuple[Residuals, Residuals]:
        """Four fifths to fit on, and a fifth that says when to stop."""
        cut = len(self.values) * 4 // 5
        fitted = Residuals(self.features[:cut], self.values[:cut], self.weights[:cut])
        return fitted, Residuals(self.features[cut:], self.values[cut:], self.weights[cut:])

    def quantiles(self, levels: FloatArray | list[float]) -> FloatArray:
        """The values' weighted quantiles."""
        return np.quantile(self.values, levels, weights=self.weights, method="inverted_cdf")


def subsample(training: Training, most: int) -> Training:
    """At most so many rows in random order, by priority sampling, which keeps the heavy ones."""
    weights, rows = training.weights, np.arange(len(training.y))
    if len(rows) > most:
        priority = weights / (1 - training.rng.random(len(rows)))
        order = np.argpartition(-priority, most)
        rows, weights = order[:most], np.maximum(weights, priority[order[most]])
    rows = training.rng.permutation(rows)
    weights = weights[rows] / weights.max(initial=0)
    weights *= len(rows) / (weights.sum() or 1)
    return replace(training, x=take_rows(training.x, rows), y=training.y[rows], weights=weights)


def standardise(sample: Training) -> tuple[Scaling, Residuals]:
    """The scaling of a subsample, which has at least one row, and its rows once scaled."""
    x, y, weights = sample.x, sample.y, sample.weights
    columns = np.flatnonzero((x != x[0]).any(axis=0) & (len(y) >= FEWEST_ROWS))
    centres, spreads = np.array([_locate(x[:, j]) for j in columns]).reshape(-1, 2).T
    features = Scaling(columns, centres, spreads).features(x)
    centre, spread = _locate(y)
    y = (y - centre) / spread
    slopes = _ridge(features, y, weights * (FAR / np.abs(y).clip(FAR)) ** 2)
    left = y - features @ slopes
    shift = float(np.median(left))
    # Not a median: where most rewards tie, that would measure only the trend's error.
    scale = max(float(np.sqrt(np.mean((left - shift).clip(-FAR, FAR) ** 2))), 1e-9)
    intercept = centre + spread * shift
    scaling = Scaling(columns, centres, spreads, intercept, spread * slopes, spread * scale)
    return scaling, Residuals(features, (left - shift) / scale, weights)


def fit_residual_quantiles(fit: Fitter, training: Training, *, most_rows: int) -> QuantileBand:
    """The band of a model for the residuals' quantiles."""
    sample = subsample(training, most_rows)
    if is_featureless(sample):
        return constant_band(sample)
    scaling, residuals = standardise(sample)
    model = fit(residuals, training.fitted_levels, training.rng)

    def predict(x: Matrix) -> Matrix:
        features = scaling.features(x)
        return scaling.trend(features)[:, None] + scaling.scale * model(features)

    return quantile_band(predict, training.levels)


def is_featureless(sample: Training) -> bool:
    """Whether there is too little for a flexible model to learn from."""
    x, y = sample.x, sample.y
    return len(y) < FEWEST_ROWS or bool((y == y[0]).all() or (x == x[0]).all())


def constant_band(sample: Training) -> QuantileBand:
    """The weighted quantiles of the rewards, whatever the contexts."""
    intercept, zeros = sample.x[:, :1], np.zeros(sample.x.shape[1])
    flat = fit_quantiles(replace(sample, x=intercept, population=intercept))
    lower = None if flat.lower is None else np.append(flat.lower, zeros[1:])
    upper = None if flat.upper is None else np.append(flat.upper, zeros[1:])
    return QuantileBand(LinearQuantiles(zeros, lower, upper))


def quantile_band(predict: Predict, levels: tuple[float | None, float | None]) -> QuantileBand:
    """The band of a function that gives a column for each side that is not open."""
    sides = [side for side, level in enumerate(levels) if level is not None]

    def quantiles(x: Matrix) -> Limits:
        limits = np.repeat([[-np.inf], [np.inf]], len(x), axis=1)
        for rows in blocks(len(x), 8):
            limits[sides, rows] = predict(x[rows]).T
        return limits[0], limits[1]

    return QuantileBand(quantiles)


def _locate(values: FloatArray) -> tuple[float, float]:
    """A centre and a positive spread that neither outliers nor heavy ties upset."""
    centre = float(np.median(values))
    distances = np.abs(values - centre)
    distances = distances[distances > 0]
    # The standard deviation of a normal law is about 1.5 median distances.
    return centre, 1.5 * float(np.median(distances)) if len(distances) else abs(centre) or 1.0


def _ridge(features: Matrix, y: FloatArray, weights: FloatArray) -> FloatArray:
    """Weighted ridge slopes, with the penalty chosen by generalised cross-validation."""
    shares = weights / weights.sum()
    size, root = 1 / (shares @ shares), np.sqrt(shares)
    x, y = root[:, None] * (features - shares @ features), root * (y - shares @ y)
    variances, axes = np.linalg.eigh(x.T @ x)
    variances, products = variances.clip(0), y @ x @ axes
    inverses = 1 / (variances + np.logspace(-6, 4, 31)[:, None])
    kept = variances * inverses
    errors = y @ y - (inverses * (2 - kept)) @ products**2
    freedom = np.maximum(size - 1 - kept.sum(axis=1), 1e-6)
    return axes @ (products * inverses[np.argmin(errors / freedom**2)])
