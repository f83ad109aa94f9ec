"""Maximum likelihood for the multinomial logit.

statsmodels' MNLogit has no ridge, returns NaN under separation and on some ordinary logs, and
is slow with many actions. This takes damped Newton steps on orthogonal columns. Between Hessians,
or without them where they would be too large, it learns the curvature as L-BFGS does:
`_direction` is SciPy's `optimize.LbfgsInvHessProduct`, but starts from the last inverse Hessian.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacopp_stats.behavior.estimation.basis import Basis
from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, Selection, blocks, thinned

# Next to one row's information this is nothing, but it keeps separated fits finite.
_RIDGE = 1e-3
# In coefficients. Up to the first, a fit starts with a Hessian; past the second, it never has one.
_CHEAP_HESSIAN, _LARGEST_HESSIAN = 100, 2000
_PILOT_ROWS = 30_000  # A fit to so many starts a long log near its answer.
# There each step is a pass over memory, and this leaves a small part of a standard error.
_LONG_TOLERANCE = 1e-5
_SINGLE_ROWS = 10_000  # From so many, a rough fit takes its exponentials in single precision.
_UNSHIFTED = 35.0  # Up to such logits, that holds both the odds and their reciprocals.

_Inverse = Callable[[Matrix], Matrix]


def _odds(logits: Matrix) -> tuple[Matrix, FloatArray | float]:
    """The exponentials of the logits, less any shift that they need not to overflow; and that."""
    top = np.maximum(logits.max(axis=0), 0) if logits.max(initial=0) > _UNSHIFTED else 0.0
    odds = logits - top
    # The floor keeps every chance positive, and clear of slow subnormal arithmetic.
    floor = -200 if odds.dtype == float else -_UNSHIFTED
    return np.exp(odds.clip(floor, 200, out=odds), out=odds), top


def softmax(logits: Matrix) -> Matrix:
    """Chances of all actions, from the log odds of the others against the first."""
    chances = np.empty((len(logits) + 1, logits.shape[1]))
    chances[1:], top = _odds(logits)
    chances[0] = np.exp(-np.minimum(top, 200))
    chances /= chances.sum(axis=0)
    return chances


@dataclass(frozen=True, eq=False)
class Multinomial:
    """The problem of fitting `count` actions. Coefficients are on the orthogonal columns."""

    basis: Basis
    taken: IntArray
    count: int

    @cached_property
    def _ridge(self) -> Matrix:
        """A penalty on the logits about their mean, which favours no action as the reference."""
        return _RIDGE * (np.eye(self.count - 1) - 1 / self.count)

    @cached_property
    def _observed(self) -> Matrix:
        """The sum of each column over the rows that took each action but the first."""
        others = np.arange(1, self.count)[:, None]
        taken = ((rows, (self.taken[rows] == others).astype(float)) for rows in self._blocks())
        return np.sum([self.basis.cross(dummies, rows) for rows, dummies in taken], axis=0)

    def _blocks(self) -> list[slice]:
        if self.basis.sparse:
            return list(blocks(self.basis.size, self.count // 8))
        return list(blocks(self.basis.size, self.count + len(self.basis.change) // 2))

    def loss(self, coefficients: Matrix, precision: type = float) -> tuple[float, Matrix]:
        """The penalised negative log likelihood, and its gradient."""
        pull = self._ridge @ coefficients
        loss, gradient = np.vdot(pull / 2 - self._observed, coefficients), pull - self._observed
        for rows in self._blocks():
            odds, top = _odds(self.basis.times(coefficients, rows).astype(precision, copy=False))
            total = odds.sum(axis=0) + np.exp(-top, dtype=precision)
            loss += np.sum(top, dtype=float) + np.log(total).sum(dtype=float)
            odds /= total
            gradient += self.basis.cross(odds.astype(float, copy=False), rows)
        return float(loss), gradient

    def _inverse_curvature(self, coefficients: Matrix, *, exact: bool) -> _Inverse:
        """Multiplication by the inverse Hessian or, unless `exact`, by that of an average row."""
        others, rank = coefficients.shape
        width = rank if exact else 1
        hessian = np.kron(self._ridge, np.eye(width))
        diagonal, each = hessian.reshape(others, width, others, width), np.arange(others)
        for rows in blocks(self.basis.size, others * width):
            chances = softmax(self.basis.times(coefficients, rows))[1:]
            if exact:
                white = self.basis.change.T @ self.basis.columns(rows)
            else:
                white = np.ones((1, chances.shape[1]))
            spread = (chances[:, None] * white).reshape(others * width, -1)
            hessian -= spread @ spread.T
            diagonal[each, :, each] += (spread @ white.T).reshape(others, width, width)
        inverse = np.linalg.inv(hessian)
        return lambda slope: (inverse @ slope.reshape(len(inverse), -1)).reshape(slope.shape)

    def _take(self, rows: Selection) -> Multinomial:
        return Multinomial(self.basis.take(rows), self.taken[rows], self.count)

    def _start(self) -> tuple[Matrix, _Inverse]:
        """A pilot fit and its curvature if the log is long, and otherwise constant chances."""
        size, counts = self.basis.size, np.bincount(self.taken, minlength=self.count) + 0.5
        constant = np.outer(np.log(counts[1:] / counts[0]), self.basis.means)
        pilot_size = max(_PILOT_ROWS, 100 * constant.size)
        if size < 3 * pilot_size:
            return constant, self._inverse_curvature(constant, exact=False)
        pilot = self._take(thinned(size, pilot_size))
        start = pilot.solve(constant, tolerance=1e-2)
        inverse = pilot._inverse_curvature(start, exact=start.size <= _CHEAP_HESSIAN)
        return start, lambda slope: inverse(slope) * (pilot_size / size)

    def solve(self, start: Matrix | None = None, *, tolerance: float = 1e-12) -> Matrix:
        """The coefficients, to within about `tolerance` in deviance for each thousand rows."""
        size = self.basis.size
        if start is None:
            point, inverse = self._start()
            tolerance = max(tolerance, _LONG_TOLERANCE * (size >= 3 * _PILOT_ROWS))
        else:
            point = start
            inverse = self._inverse_curvature(point, exact=point.size <= _CHEAP_HESSIAN)
        rough = size >= _SINGLE_ROWS and tolerance >= _LONG_TOLERANCE
        rough &= point.size <= _CHEAP_HESSIAN
        tolerance *= max(1, size / 1000)
        precision, rounding = (np.float32, 1e-7 * size) if rough else (float, 1e-11 * size)
        loss, gradient = self.loss(point, precision)
        history: deque[tuple[Matrix, Matrix]] = deque(maxlen=20)
        last, slow_steps = np.inf, 0
        newton = point.size <= _LARGEST_HESSIAN
        # Without Hessians, later steps would only drive chances that are already tiny nearer 0.
        for _ in range(600 if newton else 80):
            step = _direction(gradient, inverse, history)
            promise = float(np.vdot(gradient, step))
            if promise < tolerance:
                return point - step
            for length in 0.25 ** np.arange(20):
                new_loss, new_gradient = self.loss(point - length * step, precision)
                # Near the optimum the fall is smaller than the loss's rounding error.
                if new_loss <= loss - 1e-4 * length * promise + rounding:
                    break
            else:
                break
            moved, turned = -length * step, new_gradient - gradient
            if np.vdot(moved, turned) > 0:
                history.append((moved, turned))
            point, loss, gradient = point + moved, new_loss, new_gradient
            last, slow_steps = promise, slow_steps + (promise > last / 30)
            # Pay for a Hessian once slow steps have cost about as much as it does.
            if newton and slow_steps > 1 + point.size / 20:
                inverse, slow_steps = self._inverse_curvature(point, exact=True), 0
                history.clear()
        return point


def _direction(
    gradient: Matrix, inverse: _Inverse, history: deque[tuple[Matrix, Matrix]]
) -> Matrix:
    """The L-BFGS two-loop recursion around an earlier inverse Hessian."""
    shares: list[float] = []
    for moved, turned in reversed(history):
        shares.append(float(np.vdot(moved, gradient) / np.vdot(moved, turned)))
        gradient = gradient - shares[-1] * turned
    step = inverse(gradient)
    if history:
        moved, turned = history[-1]
        step = step * (np.vdot(moved, turned) / np.vdot(turned, inverse(turned)))
    for moved, turned in history:
        step = step + (shares.pop() - np.vdot(turned, step) / np.vdot(moved, turned)) * moved
    return step
