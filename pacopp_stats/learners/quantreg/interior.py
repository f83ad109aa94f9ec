"""The Frisch–Newton interior-point method, ended by a proof of optimality.

A plane is optimal when each row has a *pull* between (q − 1)·weight and q·weight, at the top of
that range if the row is above the plane and at the bottom if below, and the pulls balance:
``pulls @ x == 0``. The method keeps two pairs of positive numbers for each row: the `parts` above
and below, whose difference is the residual, and the `slacks` from the pull to the top and bottom
of its range. Their products sum to the duality gap, and are driven to zero together.

References
----------
The manual of R's ``quantreg::rq.fit.fnb``, which traces the method to Frisch's barrier and to
Mehrotra, and refers to Koenker and Portnoy (1997) for the details.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, blocks, take_rows
from pacopp_stats.errors import PacoppError

# The steps allowed from a start that trusts its guess, and then from one that does not.
_TRUSTING_STEPS, _MOST_STEPS = 25, 500
_MOST_REFINEMENTS = 8
# The imbalance, as a share of the total pull, that the proof puts down to rounding error.
_BALANCED = 1e-12
_SIDES = np.array([[-1.0], [1.0]])


@dataclass(frozen=True, eq=False)
class Problem:
    """Find the plane b that minimises the weighted pinball loss of ``y - x @ b``.

    The columns of x are near orthonormal, a typical y is near 1 in size, the weights are
    positive and q is at most a half. `leverage` is 1 plus the mean square of a row of x.
    """

    x: Matrix
    y: FloatArray
    weights: FloatArray
    leverage: FloatArray
    q: float

    def take(self, rows: IntArray) -> Problem:
        """The problem on these rows alone."""
        x = take_rows(self.x, rows)
        return Problem(x, self.y[rows], self.weights[rows], self.leverage[rows], self.q)

    def residuals(self, plane: FloatArray) -> FloatArray:
        """How far each y lies above the plane."""
        return self.y - self.x @ plane

    def rounding(self, plane: FloatArray) -> float:
        """The size of residual below which a usual row counts as lying on the plane."""
        return 2e-14 * (1 + math.hypot(*plane.tolist()))

    def lies_on(self, plane: FloatArray) -> bool:
        """Whether every row is on the plane, to within rounding error."""
        allowed = self.rounding(plane) * np.sqrt(self.leverage)
        return bool((np.abs(self.residuals(plane)) <= allowed).all())


def inverse_root(x: Matrix, weights: FloatArray, *, cutoff: float) -> Matrix:
    """R such that ``R @ R.T`` is the pseudo-inverse of ``x.T @ diag(weights) @ x``.

    Directions whose singular value is below `cutoff` times the largest are left out.
    """
    roots = np.sqrt(weights)
    gram = np.zeros((x.shape[1], x.shape[1]))
    for rows in blocks(*x.shape):
        columns = x[rows].T * roots[rows]
        gram += columns @ columns.T
    with suppress(np.linalg.LinAlgError):
        root = np.linalg.inv(np.linalg.cholesky(gram)).T
        if np.vdot(root, root) * gram.trace() < 1e12:
            return root
    # The Gram matrix has lost the weakest directions, which a QR factorisation still holds.
    triangle: Any = np.zeros_like(gram)
    for rows in blocks(*x.shape):
        triangle = np.linalg.qr(np.vstack([triangle, x[rows] * roots[rows, None]]), mode="r")
    _, values, directions = np.linalg.svd(np.where(np.isfinite(triangle), triangle, 0))
    strong = values > cutoff * values[0]
    return directions[strong].T / values[strong]


def order_statistic(values: FloatArray, share: float) -> float:
    """A quantile without interpolation, at a fraction of the overhead of `numpy.quantile`."""
    rank = min(int(share * len(values)), len(values) - 1)
    return float(np.partition(values, rank)[rank])


def interior_point(
    problem: Problem, guess: FloatArray | None = None, *, product: float = 0, undecided: int = 0
) -> FloatArray:
    """The optimal plane, or one well inside the set of them.

    A close `guess` saves steps if `product` gives the size of the weighted residuals near it.
    With `undecided`, a rough plane is returned once fewer rows than that are in doubt.
    """
    guess = _first_guess(problem) if guess is None else guess
    plane = _follow_path(problem, guess, product, _TRUSTING_STEPS, undecided) if product else None
    if plane is None:
        # A start that trusts a poor guess only crawls away from it. This one trusts nothing.
        product = problem.q * float(np.mean(problem.weights * np.abs(problem.residuals(guess))))
        plane = _follow_path(problem, guess, product, _MOST_STEPS, undecided)
    if plane is None:
        raise PacoppError(
            "the quantile regression could not be proven optimal, so it has no answer. Look for "
            "weights or values many orders of magnitude from the rest, or a level too near 0 or 1."
        )
    return plane


def _first_guess(problem: Problem) -> FloatArray:
    """Least squares without the outliers, raised or lowered to the quantile."""
    low, high = order_statistic(problem.y, 0.05), order_statistic(problem.y, 0.95)
    fenced = problem.y.clip(low - 3 * (high - low), high + 3 * (high - low))
    root = inverse_root(problem.x, problem.weights, cutoff=1e-10)
    sums = np.array([problem.weights * fenced, problem.weights]) @ problem.x
    plane, constant = sums @ root @ root.T
    return plane + order_statistic(problem.residuals(plane), problem.q) * constant


def _follow_path(
    problem: Problem, plane: FloatArray, product: float, steps: int, undecided: int
) -> FloatArray | None:
    """Shrink the products from about `product`, or give up after so many steps."""
    if problem.lies_on(plane):
        return plane
    parts = np.maximum(-_SIDES * problem.residuals(plane), 0) + product / problem.weights
    slacks = parts[::-1] * (problem.weights / (parts[0] + parts[1]))
    top_pulls = problem.q * problem.weights
    total_pull, usual_weight = top_pulls.sum(), order_statistic(problem.weights, 0.5)
    for _ in range(steps):
        gap = float(np.vdot(parts, slacks))
        if not 0 < gap < np.inf:
            break
        product, residuals = gap / parts.size, problem.residuals(plane)
        if undecided and np.count_nonzero(top_pulls * np.abs(residuals) < 2 * product) < undecided:
            return plane
        imbalance = (top_pulls - slacks[0]) @ problem.x
        negligible = total_pull * problem.rounding(plane) / 20
        if gap < negligible and _balanced(problem, imbalance):
            return plane

        # Mehrotra's predictor aims at a gap of zero, and the corrector as far as that one got.
        system = _NewtonSystem(problem, residuals, imbalance, parts, slacks)
        step = system.step()
        share_left = system.gap_after(step) / gap
        if share_left < 0.05:  # Close enough to try for a proof, which ends the path early.
            target = plane + step.plane
            radius = max(10 * product / usual_weight, problem.rounding(plane))
            near = np.flatnonzero(np.abs(problem.residuals(target)) <= radius)
            if (proven := _proven_optimum(problem, target, near, slacks)) is not None:
                return proven
        # Aiming far below a negligible gap would only upset the balance.
        aim = max(gap * max(share_left, 1e-3) ** 3, negligible / 4) / parts.size
        step = system.step(aim - system.curvature(step))
        plane = plane + step.part_length * step.plane
        parts *= 1 + step.part_length * step.parts
        slacks *= 1 + step.slack_length * step.slacks
    return None


@dataclass(frozen=True, eq=False)
class _Step:
    """A move of the plane, relative changes in parts and slacks, and how much of each is safe."""

    plane: FloatArray
    parts: Matrix
    slacks: Matrix
    part_length: float
    slack_length: float


class _NewtonSystem:
    """The conditions for an optimum, linearised at one point and factorised."""

    def __init__(
        self,
        problem: Problem,
        residuals: FloatArray,
        imbalance: FloatArray,
        parts: Matrix,
        slacks: Matrix,
    ) -> None:
        self.problem, self.residuals, self.imbalance = problem, residuals, imbalance
        self.products = parts * slacks
        self.per_slack = _SIDES / slacks
        ratios = parts * self.per_slack
        self.stiffness = 1 / (ratios[1] - ratios[0])
        self.root = inverse_root(problem.x, self.stiffness, cutoff=1e-15)

    def step(self, aims: Matrix | None = None) -> _Step:
        """The step that balances the pulls and takes the products to `aims`, or to zero."""
        x, residuals = self.problem.x, self.residuals
        if aims is not None:
            residuals = residuals + (aims * self.per_slack).sum(axis=0)
        plane, pulls = np.zeros(len(self.root)), self.stiffness * residuals
        # A step that will be taken is solved again while rounding error leaves it unbalanced.
        for attempt in range(1 if aims is None else _MOST_REFINEMENTS):
            imbalance = pulls @ x + self.imbalance
            if attempt and _balanced(self.problem, 10 * imbalance):
                break
            move = self.root @ (imbalance @ self.root)
            plane += move
            pulls -= self.stiffness * (x @ move)
        slacks = pulls * self.per_slack
        parts = -1 - slacks
        if aims is not None:
            parts += aims / self.products
        return _Step(plane, parts, slacks, _safe_length(parts), _safe_length(slacks))

    def gap_after(self, step: _Step) -> float:
        """The sum of the products after a step."""
        with_new_parts = self.products * (1 + step.part_length * step.parts)
        change = step.slack_length * np.vdot(with_new_parts, step.slacks)
        return float(with_new_parts.sum() + change)

    def curvature(self, step: _Step) -> Matrix:
        """The change in the products that the linearisation leaves out of a step."""
        # Judged from a step that was cut short, this is a poor guide, and in full it stalls.
        trust = min(1, 2 * step.part_length, 2 * step.slack_length)
        return trust * self.products * step.parts * step.slacks


def _safe_length(relative_change: Matrix) -> float:
    """The share of a change, at most all of it, that leaves every value positive."""
    return 0.999 / max(-float(relative_change.min()), 0.999)


def _balanced(problem: Problem, imbalance: FloatArray) -> bool:
    """Whether the pulls cancel, to within the rounding error of their sum."""
    return bool(np.linalg.norm(imbalance) <= _BALANCED * problem.q * problem.weights.sum())


def _proven_optimum(
    problem: Problem, plane: FloatArray, near: IntArray, slacks: Matrix
) -> FloatArray | None:
    """The closest plane through the `near` rows, if pulls can be found that prove it optimal."""
    touching = problem.take(near)
    to_top, to_bottom = slacks.take(near, axis=1)
    room = to_top * to_bottom / touching.weights
    root = inverse_root(touching.x, room, cutoff=1e-10)
    plane = plane + root @ ((room * touching.residuals(plane)) @ touching.x @ root)
    if not touching.lies_on(plane):
        return None
    pulls = problem.weights * (problem.q - (problem.residuals(plane) < 0))
    pulls[near] = problem.q * touching.weights - to_top
    # The rows on the plane take up the imbalance, each according to its room.
    to_top += room * (touching.x @ (root @ (pulls @ problem.x @ root)))
    pulls[near] = problem.q * touching.weights - to_top.clip(0, touching.weights)
    return plane if _balanced(problem, pulls @ problem.x) else None
