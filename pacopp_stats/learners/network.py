"""A network with one tanh layer beside a linear path, fitted to any loss by L-BFGS.

It starts from constant outputs, and keeps the step that did best on held-out rows. Under the
pinball loss it is the "neural" learner: Wan, Li and Wu (2025, Section 4) fit quantiles by networks.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.optimize import minimize

from pacopp_stats.common.arrays import Array, FloatArray, Matrix
from pacopp_stats.learners.residuals import Predict, Residuals, fit_residual_quantiles

# From outputs (a row for each) and residuals to each case's loss and its slope in each output.
Loss = Callable[[Array, Array], tuple[Array, Array]]

_HIDDEN = 32
# The penalty on each squared weight, against a loss summed over rows.
_DECAY = 0.3
# L-BFGS stops after so many steps, or so many without a gain on the held-out rows.
_STEPS, _PATIENCE = 500, 70
# L-BFGS needs the loss's corner rounded, here over this share of the residuals' spread.
_ROUNDING = 0.05


@dataclass(frozen=True, eq=False)
class Network:
    """Weights into the hidden layer, and from it and the inputs to the outputs."""

    inner: Array
    outer: Array

    def __call__(self, features: Matrix) -> Matrix:
        """A row for each output, and a column for each case."""
        return self.forward(_layers(features, np.float64))

    def forward(self, layers: Array) -> Array:
        """The outputs, filling in the hidden part of `layers` on the way."""
        np.tanh(self.inner @ layers[_HIDDEN:], out=layers[:_HIDDEN])
        return self.outer @ layers


def fit_network(
    rows: Residuals, loss: Loss, start: FloatArray, rng: np.random.Generator
) -> tuple[Network, float]:
    """The network that does best on held-out rows, from constant outputs; and its loss there."""
    fitted, held = map(_in_single_precision, rows.split())
    inputs = rows.features.shape[1] + 1
    inner = rng.normal(size=(_HIDDEN, inputs))
    inner[:, :-1] /= np.sqrt(inputs)
    outer = np.zeros((len(start), _HIDDEN + inputs))
    outer[:, -1] = start
    effective_decay = _DECAY * (rows.weights @ rows.weights) / len(rows.values) ** 2
    decay = np.full(inner.size + outer.size, effective_decay)
    # The biases go free.
    decay[inputs - 1 : inner.size : inputs] = 0
    decay[inner.size :].reshape(outer.shape)[:, -1] = 0

    def unpack(flat: FloatArray) -> Network:
        first, second = np.split(flat.astype(np.float32), [inner.size])
        return Network(first.reshape(inner.shape), second.reshape(outer.shape))

    def objective(flat: FloatArray) -> tuple[float, FloatArray]:
        network, (layers, values, weights) = unpack(flat), fitted
        losses, slopes = loss(network.forward(layers), values)
        slopes *= weights
        back = network.outer[:, :_HIDDEN].T @ slopes
        back *= 1 - layers[:_HIDDEN] ** 2
        gradient = np.concatenate([back @ layers[_HIDDEN:].T, slopes @ layers.T], axis=None)
        return (losses * weights).sum(dtype=float) + decay @ flat**2 / 2, gradient + decay * flat

    def held_loss(flat: FloatArray) -> float:
        layers, values, weights = held
        return float(loss(unpack(flat).forward(layers), values)[0] @ weights)

    best = np.concatenate([inner, outer], axis=None)
    least, waited = held_loss(best), 0

    def watch(intermediate_result: Any) -> None:
        nonlocal best, least, waited
        waited += 1
        if (current := held_loss(intermediate_result.x)) < least:
            best, least, waited = intermediate_result.x.copy(), current, 0
        if waited > _PATIENCE:
            raise StopIteration

    options = {"maxiter": _STEPS}
    minimize(objective, best, jac=True, method="L-BFGS-B", callback=watch, options=options)
    return unpack(best), least


def _in_single_precision(rows: Residuals) -> tuple[Array, Array, Array]:
    """Layers, values and shares. That is several times faster, and far finer than the noise."""
    values = rows.values.clip(-1e4, 1e4).astype(np.float32)
    shares = (rows.weights / rows.weights.sum()).astype(np.float32)
    return _layers(rows.features, np.float32), values, shares


def _layers(features: Matrix, dtype: type) -> Array:
    """Room for the hidden layer, then the features, then a row of ones."""
    layers: Array = np.ones((_HIDDEN + features.shape[1] + 1, len(features)), dtype)
    # Nearly the identity within three standard units, and logarithmic beyond.
    layers[_HIDDEN:-1] = np.arcsinh(features.T / 3) * 3
    return layers


def _neural(rows: Residuals, levels: list[float], rng: np.random.Generator) -> Predict:
    """One network, with an output for each side."""
    # Four times the pinball loss, which is about as steep as a log density: one decay suits both.
    tilts = 4 * np.array(levels, dtype=np.float32)[:, None] - 2

    def pinball(outputs: Array, values: Array) -> tuple[Array, Array]:
        errors = values - outputs
        sizes = np.sqrt(errors**2 + _ROUNDING**2)
        return (tilts * errors + 2 * sizes).sum(axis=0), -tilts - 2 * errors / sizes

    network, _ = fit_network(rows, pinball, rows.quantiles(levels), rng)
    return lambda features: network(features).T


fit_neural = partial(fit_residual_quantiles, _neural, most_rows=30_000)
