"""Whether the training rows show that a linear band is of the wrong shape.

Notes
-----
Curves and products of the design columns are screened against the residuals of a linear mean, and
against the size of those residuals. That finds what is beyond chance, but a mean may bend where no
limit does, as for a yes-or-no reward. So what is found counts only if it also lowers the pinball
loss of the band's own quantile regressions. Only followers are read: another action's rewards may
bend where the target's do not.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import special

from pacopp_stats.common.arrays import FloatArray, Matrix, take_rows
from pacopp_stats.common.findings import Verdict
from pacopp_stats.common.whitening import whitening
from pacopp_stats.errors import listing
from pacopp_stats.factors.chain import training_rewards
from pacopp_stats.learners.quantreg import solve_quantiles
from pacopp_stats.learners.surface import Axis
from pacopp_stats.pipeline.records import Fit

# These bound the time: rows read, columns tried for curves, and columns tried in pairs.
_MOST_ROWS, _MOST_CURVED, _MOST_PAIRED = 1_000, 30, 10
# With fewer rows than this beyond one for each column, residuals say nothing of shape.
_FEWEST_SPARE = 30
# The chance that any term passes the screen by luck, and the most that are then tried.
_LEVEL, _MOST_TERMS = 0.01, 4
# A smaller fall in the loss is not worth a band that cannot be read as coefficients.
_LEAST_GAIN = 0.05
# In mean absolute residuals. A few huge rewards would otherwise hide what the rest show.
_FAR = 4.0


def shape_verdicts(fit: Fit) -> Iterator[Verdict]:
    """A note if a linear band fits badly, and otherwise nothing."""
    if not fit.learner.straight:
        return
    log, weights = fit.log, fit.weighting.ratios.weight
    rows = log.split.training
    reward = training_rewards(log, fit.weighting.chain, rows)
    rows = rows[(weights[rows] > 0) & ~np.isnan(log.rows.reward[rows])]
    rows = log.options.rng("shape").choice(rows, min(len(rows), 20 * _MOST_ROWS), replace=False)
    rows = log.split.sampling.first_of_each(rows)[:_MOST_ROWS]  # so that they are independent
    x, levels = take_rows(log.rows.x, rows), [q for q in fit.scorer.levels if q is not None]
    weights = np.minimum(weights[rows], np.sqrt(len(rows)))
    gain, columns = find_bends(x, reward[rows], weights, levels)
    if gain >= _LEAST_GAIN:
        names = listing([log.reader.design.names[j] for j in columns], most=4, quote=False)
        found = f"{log.reader.reward_name} or its spread is not linear in {names}"
        remedy = (
            "This makes the limits wider or their misses uneven, but does not affect the promise. "
            "Try learner='auto', or add interactions or splines such as cr(x, df=5)."
        )
        yield Verdict("Shape", gain, found, "note", remedy)


def find_bends(
    x: Matrix, y: FloatArray, weights: FloatArray, levels: list[float]
) -> tuple[float, list[int]]:
    """The share of the pinball loss that clear curves and products save, and their columns."""
    if len(y) < x.shape[1] + _FEWEST_SPARE or not np.ptp(y) or not np.ptp(x, axis=0).any():
        return 0.0, []
    root, y = np.sqrt(weights / weights.sum()), (y - np.median(y)) / np.ptp(y)
    linear = x @ whitening(x, weights)
    basis = root[:, None] * linear

    def left(lines: Matrix) -> Matrix:
        """What a linear fit leaves of each line, times the root of the weights."""
        return root * lines - (root * lines) @ basis @ basis.T

    residuals = left(y) / root
    if (size := root**2 @ np.abs(residuals)) < 1e-9:
        return 0.0, []
    residuals = residuals.clip(-_FAR * size, _FAR * size)
    # A row that pulls the fit towards itself has a small residual for that reason alone.
    sizes = np.abs(residuals) / np.sqrt(1 - np.vecdot(basis, basis).clip(0, 0.99))
    shown = left(np.array([residuals, sizes]))
    columns, terms = zip(*_terms(x, root**2 * y), strict=True)
    added = left(np.array(terms))
    # The larger of the classical and the robust variance, as each is too small for some rewards.
    classical = np.outer(np.vecdot(added, added), np.vecdot(shown, shown)) / (len(y) - x.shape[1])
    variances = np.maximum(added**2 @ shown.T**2, classical) + 1e-18 * size**2
    strength = ((added @ shown.T) ** 2 / variances).max(axis=1)
    bar = special.ndtri(_LEVEL / 4 / len(terms)) ** 2  # for two signs and two kinds of residual
    clear = [i for i in np.argsort(-strength)[:_MOST_TERMS] if strength[i] > bar]
    if not clear:
        return 0.0, []

    def loss(design: Matrix) -> float:
        above = y - solve_quantiles(np.asfortranarray(design), y, levels, weights) @ design.T
        return float((np.array(levels)[:, None] * above - above.clip(None, 0)).sum(0) @ weights)

    before, after = loss(linear), loss(np.column_stack([linear, *(terms[i] for i in clear)]))
    return 1 - after / (before or 1), [*dict.fromkeys(j for i in clear for j in columns[i])]


def _terms(x: Matrix, pull: FloatArray) -> Iterator[tuple[tuple[int, ...], FloatArray]]:
    """Each term to try and its columns, starting with those that the reward leans on most."""
    varying = [j for j in range(x.shape[1]) if np.ptp(x[:, j])]
    units = (x[:, varying] - x[:, varying].mean(axis=0)) / np.ptp(x[:, varying], axis=0)
    order = np.argsort(-np.abs(pull @ units) / units.std(axis=0))[:_MOST_CURVED]
    axes = {varying[i]: Axis.of(x[:, varying[i]]) for i in order}
    waves = {j: [axis(x[:, j], wave) for wave in axis.waves(3)] for j, axis in axes.items()}
    yield from (((j,), wave) for j in waves for wave in waves[j])
    for j, k in combinations([*waves][:_MOST_PAIRED], 2):
        yield (j, k), waves[j][0] * waves[k][0]
