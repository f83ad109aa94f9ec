"""A multinomial logit for discrete actions, with a form chosen from the data."""

from dataclasses import dataclass, replace
from functools import partial
from math import inf, isfinite

import numpy as np

from pacopp_stats.behavior.estimation.basis import Basis, Form, inverse_root
from pacopp_stats.behavior.estimation.inputs import ModelRows, Regressors
from pacopp_stats.behavior.estimation.multinomial import Multinomial, softmax
from pacopp_stats.behavior.selection.corners import Corner
from pacopp_stats.behavior.selection.network import Dip, is_patchwork
from pacopp_stats.behavior.selection.ovals import Oval
from pacopp_stats.behavior.selection.planes import Wedge
from pacopp_stats.behavior.selection.rules import Box
from pacopp_stats.behavior.selection.search import Candidates, Trial, search
from pacopp_stats.behavior.selection.terms import AddedTerm, Step
from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, blocks, thinned
from pacopp_stats.policies.distributions import Categorical

# An action is barred from a step where it is so many times rarer than overall, if enough rows
# were expected there for that to mean anything: exp(-7) is about 1 in 1,000.
_RARER, _LEAST_EXPECTED = 15, 7
_BARRED = -300.0  # Its log odds there: far below any that a fit gives.
# The share of rows nearest to a cut, among which it may move.
_NEAR_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class ChoiceModel:
    """Log odds against the first action, and the chances themselves if they are `constant`."""

    form: Form
    slopes: Matrix
    constant: FloatArray | None = None

    @property
    def boxes(self) -> list[Box]:
        return [term.box for term in self.form.terms if isinstance(term, Step)]

    @property
    def approximate(self) -> bool:
        return is_patchwork(self.form.terms)

    @property
    def added(self) -> tuple[str, ...]:
        """The terms that the search added, in words."""
        return self.form.words

    def actions(self, inputs: Regressors) -> Categorical:
        if self.constant is not None:
            return Categorical.constant(self.constant)
        chances = np.empty((len(self.slopes) + 1, len(inputs.x)))
        for rows in blocks(len(inputs.x), len(chances)):
            chances[:, rows] = softmax(self.form.times(self.slopes, inputs.take(rows)))
        chances[chances < np.exp(_BARRED / 2)] = 0
        return Categorical(chances)

    def coefficients(self) -> tuple[tuple[str, ...], Matrix]:
        """The columns' names, and a line of coefficients for each action but the first."""
        return self.form.names, self.slopes


def fit_choices(
    inputs: Regressors,
    taken: IntArray,
    n_actions: int,
    sample: ModelRows,
    kept: tuple[AddedTerm, ...] = (),
) -> ChoiceModel:
    """Fit the chance of each action, coded from 0. A search starts with the `kept` terms."""
    form = Form.of(inputs)
    if n_actions == 1:
        return ChoiceModel(form, np.empty((0, len(form.names))), np.ones(1))
    fit_inputs, fit_taken = inputs.take(sample.fit_rows), taken[sample.fit_rows]
    if sample.search is not None:
        terms = _search(inputs, taken, n_actions, sample, kept)
        if 0 < len(sample.focus) < n_actions - 2:
            # Among many actions, a term that only the wanted ones need could never pay its price.
            merged = np.zeros(n_actions, dtype=int)
            merged[list(sample.focus)] = np.arange(len(sample.focus)) + 1
            terms |= _search(inputs, merged[taken], len(sample.focus) + 1, sample, kept)
        form = Form.of(inputs, (*kept, *terms.values()))
        # Better cuts give a sharper step, which in turn places the cuts better.
        for _ in range(2 if any(isinstance(term, Step) for term in form.terms) else 0):
            slopes = _slopes(form, fit_inputs, fit_taken, n_actions)
            form = settle_cuts(form, slopes, fit_inputs, fit_taken)
    slopes = _slopes(form, fit_inputs, fit_taken, n_actions)
    if kept:
        slopes = _with_holes(form, slopes, fit_inputs, fit_taken)
    if len(form.names) > 1:
        return ChoiceModel(form, slopes)
    return ChoiceModel(form, slopes, np.bincount(fit_taken, minlength=n_actions) / len(fit_taken))


def _slopes(form: Form, inputs: Regressors, taken: IntArray, count: int) -> Matrix:
    basis = form.basis(inputs)
    return Multinomial(basis, taken, count).solve() @ basis.change.T


def _with_holes(form: Form, slopes: Matrix, inputs: Regressors, taken: IntArray) -> Matrix:
    """The slopes, with no chance for an action that a network's step all but empties.

    A network misplaces an edge by a few rows. Given a small chance throughout, those rows would
    stand for the whole of a hole that they are not in.
    """
    logits, count = np.vstack((np.zeros(slopes.shape[1]), slopes)), len(slopes) + 1
    for term in form.terms:
        if isinstance(term, Corner | Dip | Wedge | Oval):
            inside = term.columns(inputs.contexts)[-1] > 0
            expected = inside.mean() * np.bincount(taken, minlength=count)
            seen = np.bincount(taken[inside], minlength=count)
            barred = (expected >= _LEAST_EXPECTED) & (seen < expected / _RARER)
            logits[barred, form.names.index(term.names(inputs.contexts)[-1])] = _BARRED
    return logits[1:] - logits[0]


def _search(
    inputs: Regressors, taken: IntArray, count: int, sample: ModelRows, kept: tuple[AddedTerm, ...]
) -> dict[str, AddedTerm]:
    """The terms worth adding, by their words."""
    # Sampling by the action moves only a logit's intercepts, so the form is still the log's.
    rows, sampling = sample.split_by(taken, count).searched()
    seen, codes = np.unique(taken[rows], return_inverse=True)
    if len(seen) < 2:
        return {}
    part, fit = inputs.take(rows), partial(_trial, codes, len(seen))
    terms = search(Form.of(part, kept).basis(part), fit, Candidates(part.contexts), sampling)[0]
    return {term.words(inputs.contexts): term for term in terms}


def _trial(taken: IntArray, count: int, basis: Basis, start: Matrix | None) -> Trial:
    """A fit whose residuals treat the rows' covariances as multiples of their average."""
    coefficients = Multinomial(basis, taken, count).solve(start, tolerance=1e-2)
    chances = softmax(basis.times(coefficients))
    chosen = taken == np.arange(count)[:, None]
    variances = (chances * (1 - chances)).sum(axis=0) + 1e-12
    totals = chances.sum(axis=1)
    root = inverse_root(np.diag(totals) - chances @ chances.T, totals) * np.sqrt(variances.sum())
    deviance = -2 * float(np.log(chances[taken, np.arange(len(taken))]).sum())
    return Trial(coefficients, deviance, root.T @ (chosen - chances), variances)


def settle_cuts(form: Form, slopes: Matrix, inputs: Regressors, taken: IntArray) -> Form:
    """Move each end of each step to where these slopes fit best, given the other ends.

    A search sees a sample, so it puts each cut a few rows off. Where an action is never taken
    inside a step, those few rows would pass for a small chance throughout, and would hide the hole.
    """
    for place, term in enumerate(form.terms):
        if not isinstance(term, Step):
            continue
        jump = slopes[:, [len(Form.of(inputs, form.terms[:place]).names)]]
        box = term.box
        for at, condition in enumerate(term.box.conditions):
            for end, open_end in ("low", -inf), ("high", inf):
                if not isfinite(cut := getattr(condition, end)):
                    continue
                values = inputs.contexts[condition.index].values
                rows = np.flatnonzero(_moved(term.box, at, end, open_end).holds(inputs.contexts))
                distance = np.abs(values[rows] - cut)
                radius = np.quantile(np.abs(values[thinned(len(values))] - cut), _NEAR_SHARE)
                rows = rows[distance <= radius]
                near, chosen = inputs.take(rows), (taken[rows], np.arange(len(rows)))
                outside = form.times(slopes, near) - jump * term.columns(near.contexts)
                gains = np.log(softmax(outside + jump)[chosen] / softmax(outside)[chosen])
                cut = _best_cut(values[rows], gains * np.sign(open_end), cut)
                box = _moved(box, at, end, cut)
        form = Form.of(
            inputs, (*form.terms[:place], replace(term, box=box), *form.terms[place + 1 :])
        )
    return form


def _moved(box: Box, at: int, end: str, cut: float) -> Box:
    condition = box.conditions[at]
    moved = replace(condition, low=cut) if end == "low" else replace(condition, high=cut)
    return Box((*box.conditions[:at], moved, *box.conditions[at + 1 :]))


def _best_cut(values: FloatArray, gains: FloatArray, cut: float) -> float:
    """The cut with the most gain below it: the given one, unless another does better."""
    distinct, codes = np.unique(values, return_inverse=True)
    below = np.cumsum(np.bincount(codes, gains))[:-1]
    if not len(below) or below.max() <= gains[values <= cut].sum() + 1e-9:
        return cut
    return float(distinct[below.argmax() :][:2].mean())
