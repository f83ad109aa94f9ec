"""The Frisch–Newton interior-point method, ended by a proof of optimality.

A plane is optimal when each row has a *pull* between (q − 1)·weight and q·weight, at the top of
that range if the row is above the plane and at the bottom if below, and the pulls balance:
``pulls @ x == 0``. The method keeps two pairs of positive numbers for each row: the `parts` above
and below, whose difference is the residual, and the `slacks` from the pull to the two ends of its
range. It drives the products of parts and slacks, whose sum is the duality gap, to zero together.
"""

import numpy as np

from pacopp_stats.arrays import BoolArray, FloatArray, Matrix
from pacopp_stats.errors import PacoppError
from pacopp_stats.quantreg.problem import Problem, inverse_root, order_statistic

_MOST_STEPS = 500
_SIDES = np.array([[-1.0], [1.0]])


def interior_point(problem: Problem, plane: FloatArray | None = None) -> FloatArray:
    """The optimal plane, or one well inside the set of them, starting from a guess if given."""
    x, weights = problem.x, problem.weights
    plane = _first_guess(problem) if plane is None else plane
    residuals = problem.residuals(plane)
    if (np.abs(residuals) <= problem.rounding(plane)).all():
        return plane
    parts, slacks = _centred_start(problem, residuals)
    top_pulls = problem.q * weights
    total_pull = top_pulls.sum()
    usual_weight = order_statistic(weights, 0.5)
    for _ in range(_MOST_STEPS):
        products = parts * slacks
        gap = products.sum()
        imbalance = (top_pulls - slacks[0]) @ x
        if gap < 1e-15 * total_pull * (1 + (plane @ plane) ** 0.5) and _balanced(
            problem, imbalance
        ):
            return plane
        inverse_slacks = _SIDES / slacks
        ratios = parts * inverse_slacks
        stiffness = 1 / (ratios[1] - ratios[0])
        root = inverse_root(x, stiffness, cutoff=1e-15)

        # Mehrotra's predictor aims at a gap of zero. Changes are relative to present values.
        move = root @ (((stiffness * residuals) @ x + imbalance) @ root)
        predicted = residuals - x @ move
        slack_change = stiffness * predicted * inverse_slacks
        part_change = -1 - slack_change
        slack_step, part_step = _longest_step(slack_change), _longest_step(part_change)
        second_order = products * slack_change * part_change
        first_order = np.vdot(products, slack_change)
        left = (
            1
            - part_step
            + ((slack_step - part_step) * first_order + slack_step * part_step * second_order.sum())
            / gap
        )
        mean_product = gap / products.size
        if left < 0.05:
            near = np.abs(predicted) <= np.maximum(
                10 * mean_product / usual_weight, problem.rounding(plane)
            )
            proven = _proven_optimum(problem, plane + move, near, slacks)
            if proven is not None:
                return proven

        # The corrector aims as far as the predictor could go, and allows for its curvature.
        # After a short predictor step that curvature is a poor guide, and in full it stalls.
        trust = min(1, 2 * slack_step, 2 * part_step)
        aims = mean_product * max(left, 1e-3) ** 3 - trust * second_order
        shifts = aims * inverse_slacks
        shifted = residuals + shifts[0] + shifts[1]
        move = root @ (((stiffness * shifted) @ x + imbalance) @ root)
        slack_change = stiffness * (shifted - x @ move) * inverse_slacks
        part_change = aims / products - 1 - slack_change
        slack_step, part_step = _longest_step(slack_change), _longest_step(part_change)
        slacks *= 1 + slack_step * slack_change
        parts *= 1 + part_step * part_change
        plane = plane + part_step * move
        residuals = problem.residuals(plane)
    raise PacoppError(
        f"the quantile regression was not proven optimal in {_MOST_STEPS} steps, so it has no "
        "answer. Look for weights or values that are many orders of magnitude from the rest."
    )


def _first_guess(problem: Problem) -> FloatArray:
    """Least squares without the outliers, raised or lowered to the quantile."""
    shares = problem.weights / problem.weights.sum()
    plane = (shares * problem.y.clip(-20, 20)) @ problem.x
    return plane + order_statistic(problem.residuals(plane), problem.q) * (shares @ problem.x)


def _centred_start(problem: Problem, residuals: FloatArray) -> tuple[Matrix, Matrix]:
    """Parts and slacks that fit the residuals and have nearly equal products."""
    product = problem.q * (problem.weights @ np.abs(residuals)) / len(residuals)
    parts = np.maximum(-_SIDES * residuals, 0) + product / problem.weights
    return parts, parts[::-1] * (problem.weights / (parts[0] + parts[1]))


def _longest_step(relative_change: Matrix) -> float:
    """The share of a change, at most all of it, that leaves every value positive."""
    return 0.999 / max(-float(relative_change.min()), 0.999)


def _balanced(problem: Problem, imbalance: FloatArray) -> bool:
    """Whether the pulls cancel, to within the rounding error of their sum."""
    return bool(np.linalg.norm(imbalance) <= 1e-12 * problem.q * problem.weights.sum())


def _proven_optimum(
    problem: Problem, plane: FloatArray, near: BoolArray, slacks: Matrix
) -> FloatArray | None:
    """The closest plane through the `near` rows, if pulls can be found that prove it optimal."""
    rows = np.flatnonzero(near)
    touching = problem.take(rows)
    room = slacks[0, rows] * slacks[1, rows] / touching.weights
    root = inverse_root(touching.x, room, cutoff=1e-10)
    plane = plane + root @ ((room * touching.residuals(plane)) @ touching.x @ root)
    if (np.abs(touching.residuals(plane)) > touching.rounding(plane)).any():
        return None
    pulls = problem.weights * (problem.q - (problem.residuals(plane) < 0))
    slack = slacks[0, rows]
    pulls[rows] = problem.q * touching.weights - slack
    slack += room * (touching.x @ (root @ (pulls @ problem.x @ root)))
    pulls[rows] = problem.q * touching.weights - slack.clip(0, touching.weights)
    return plane if _balanced(problem, pulls @ problem.x) else None
