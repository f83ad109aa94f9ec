"""A model of continuous actions: a mean, a spread and a shape, each chosen from the data.

The mean is fitted by least squares with weights 1/sd², and the log sd by a Gamma GLM with a log
link on the residuals' sizes, in turn until they agree. statsmodels has both, but a search refits
them dozens of times on columns that are already orthogonal, where each is a few matrix products.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pacopp_stats.behavior.estimation.basis import Basis, Form
from pacopp_stats.behavior.estimation.inputs import ModelRows, Regressors
from pacopp_stats.behavior.estimation.shape import (
    NO_EDGES,
    choose_mixture,
    find_edges,
    find_gaps,
    refit_mixture,
    refit_within,
)
from pacopp_stats.behavior.estimation.warps import Warp, Warped
from pacopp_stats.behavior.selection.network import is_patchwork
from pacopp_stats.behavior.selection.search import Candidates, Trial, search
from pacopp_stats.behavior.selection.terms import AddedTerm
from pacopp_stats.common.arrays import FloatArray, Matrix, thinned
from pacopp_stats.errors import OverlapError
from pacopp_stats.policies.distributions import Doses, Normal, NormalMixture, rescale, truncate
from pacopp_stats.sampling.units import Sampling

# No row's spread is taken for less than this share of the typical one.
_LEAST_SPREAD = 1e-4
# A search needs two rows for each column and so many more, or its residuals say too little.
_SPARE_ROWS = 10
_FEWEST_WARPED = 200  # With fewer distinct doses, their overall law is mostly noise.


@dataclass(frozen=True, eq=False)
class DoseModel:
    """The dose is its mean plus its sd times a draw from `shape`.

    `limits` bound the log sd, which would otherwise run away beyond the rows that were fitted.
    """

    mean: Form
    mean_slopes: FloatArray
    log_sd: Form
    log_sd_slopes: FloatArray
    limits: tuple[float, float]
    shape: Doses
    # Where the standardised doses, and the doses themselves, stop short of the shape's tails.
    shape_edges: tuple[float, float] = NO_EDGES
    edges: tuple[float, float] = NO_EDGES
    gaps: tuple[tuple[float, float], ...] = ()
    warp: Warp | None = None  # if all of this is about the doses' normal scores

    @property
    def _cut_off(self) -> bool:
        return (self.shape_edges, self.edges, self.gaps) != (NO_EDGES, NO_EDGES, ())

    @property
    def approximate(self) -> bool:
        """Neither a cut-off nor a warp follows the doses exactly near a hard limit."""
        return (
            self._cut_off
            or self.warp is not None
            or is_patchwork(self.mean.terms + self.log_sd.terms)
        )

    @property
    def added(self) -> tuple[str, ...]:
        """The terms that the search added to the mean, in words."""
        return self.mean.words

    @property
    def beyond_mean(self) -> tuple[str, ...]:
        """What it found of the spread and the shape."""
        words = [f"log sd: {' + '.join(self.log_sd.words)}"] * bool(self.log_sd.words)
        if isinstance(self.shape, NormalMixture) and len(self.shape.shares) > 1:
            words.append(f"residuals: a mixture of {len(self.shape.shares)} Gaussians")
        if self._cut_off:
            words.append("cut off where the logged doses stop")
        return (*words, *["all for the doses' normal scores"] * (self.warp is not None))

    def placed(self, inputs: Regressors, spread: Regressors | None = None) -> tuple[Any, Any]:
        """Each row's mean and sd."""
        mean = _predict(self.mean, self.mean_slopes, inputs)
        log_sd = _predict(self.log_sd, self.log_sd_slopes, spread_inputs(inputs, spread))
        return mean, np.exp(np.clip(log_sd, *self.limits))

    def actions(self, inputs: Regressors, spread: Regressors | None = None) -> Doses:
        return self.unwarped(self.modelled(inputs, spread))

    def unwarped(self, law: Doses) -> Doses:
        return law if self.warp is None else Warped(law, self.warp)

    def modelled(self, inputs: Regressors, spread: Regressors | None = None) -> Doses:
        """The law on the scale that was modelled."""
        doses = rescale(truncate(self.shape, *self.shape_edges), *self.placed(inputs, spread))
        return truncate(doses, *self.edges, self.gaps)

    def coefficients(self) -> dict[str, tuple[tuple[str, ...], FloatArray]]:
        """The columns' names and coefficients, for the mean and for the log sd."""
        return {
            "mean": (self.mean.names, self.mean_slopes),
            "log sd": (self.log_sd.names, self.log_sd_slopes),
        }


def _predict(form: Form, slopes: FloatArray, inputs: Regressors) -> FloatArray | float:
    return float(slopes[0]) if len(slopes) == 1 else form.times(slopes, inputs)


def spread_inputs(inputs: Regressors, spread: Regressors | None = None) -> Regressors:
    """The given terms of the log sd, by default the intercept, with the mean's contexts."""
    if spread is None:
        return Regressors(inputs.x[:, :1], inputs.names[:1], inputs.contexts)
    return replace(spread, contexts=inputs.contexts)


def fit_doses(
    inputs: Regressors,
    dose: FloatArray,
    sample: ModelRows,
    spread: Regressors | None = None,
    kept: tuple[AddedTerm, ...] = (),
) -> DoseModel:
    """Fit the distribution of the dose given the contexts.

    Without a search this is the Gaussian model of greatest likelihood whose mean is linear in
    ``inputs.x``, and whose log sd is constant or linear in ``spread.x``. A search starts with the
    `kept` terms in both. If it finds more than a Gaussian, the doses' normal scores are tried too.
    """
    plain = _fit_as_given(inputs, dose, sample, spread, kept)
    if sample.search is None or (isinstance(plain.shape, Normal) and not plain.approximate):
        return plain
    if len(np.unique(dose)) < _FEWEST_WARPED:
        return plain
    warp = Warp.of(dose)
    warped = replace(_fit_as_given(inputs, warp.scores(dose), sample, spread, kept), warp=warp)
    some = thinned(len(dose))
    rows, size = (inputs.take(some), spread and spread.take(some)), len(dose[some])

    def criterion(model: DoseModel) -> float:
        """Akaike's, since neither model is taken to be true."""
        count = len(model.mean_slopes) + len(model.log_sd_slopes)
        count += 3 * len(getattr(model.shape, "shares", [1])) + (
            model.warp.knots if model.warp else 0
        )
        return model.actions(*rows).log_density(dose[some]).sum() - count * size / len(dose)

    return max(plain, warped, key=criterion)


def _fit_as_given(
    inputs: Regressors,
    dose: FloatArray,
    sample: ModelRows,
    spread: Regressors | None,
    kept: tuple[AddedTerm, ...],
) -> DoseModel:
    spread = spread_inputs(inputs, spread)
    # A large level would otherwise leak rounding error into every coefficient.
    level = dose.mean()
    dose = dose - level
    mean, log_sd, mixture = Form.of(inputs), Form.of(spread), None
    if sample.search is not None:
        rows, sampling = sample.searched()
        parts = inputs.take(rows), spread.take(rows)
        mean, log_sd, mixture = _search(*parts, dose[rows], sampling, kept)
    fit_rows = sample.fit_rows
    means, spreads = mean.basis(inputs.take(fit_rows)), log_sd.basis(spread.take(fit_rows))
    power = 2 if sample.search is None else 1
    centre, width, residuals = _fit(means, spreads, dose[fit_rows], power)
    logs = spreads.times(width)
    shape: Doses = Normal(0.0, 1.0)
    if mixture is not None and len(mixture.shares) > 1:
        shape = refit_mixture(residuals, mixture)
    limits = float(logs.min()) - 1, float(logs.max()) + 1
    slopes = means.change @ centre
    slopes[0] += level
    model = DoseModel(mean, slopes, log_sd, spreads.change @ width, limits, shape)
    if sample.search is None:
        return model
    # A smooth tail past a hard limit would pass for overlap where no dose can ever be logged.
    location, scale = model.placed(inputs, spread)
    dose += level
    standard = (dose - location) / scale
    some = thinned(len(dose))
    if (edges := find_edges(shape, standard)) != NO_EDGES:
        shape = refit_within(standard[some], shape, edges)
        model = replace(model, shape=shape, shape_edges=edges)
    law = model.actions(inputs.take(some), spread.take(some))
    return replace(model, edges=find_edges(law, dose), gaps=find_gaps(law, dose))


def _fit(
    means: Basis, spreads: Basis, dose: FloatArray, power: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Coefficients of the mean and the log sd, fitted in turn, and the standardised residuals.

    The spread is fitted to a power of the residuals. Squares give the Gaussian likelihood, and
    plain sizes are steadier when the tails may be heavy.
    """
    weights, width, logs = None, None, np.zeros(1)
    for _ in range(50):
        centre = _fit_mean(means, dose, weights)
        residuals = dose - means.times(centre)
        check_spread(dose, residuals)
        if spreads.rank == 1:
            width = np.zeros(1)
            break
        last, width = width, _fit_log_mean(spreads, _sizes_of(residuals, power), width)
        logs = spreads.times(width) / power
        if last is not None and np.abs(width - last).max() < (1e-6 if power == 2 else 1e-2):
            break
        weights = np.exp(2 * (logs.mean() - logs))
    assert width is not None
    residuals *= np.exp(-logs)
    scale = np.sqrt(residuals @ residuals / len(dose))
    return centre, width / power + np.log(scale) * spreads.means, residuals / scale


def _search(
    inputs: Regressors,
    spread: Regressors,
    dose: FloatArray,
    sampling: Sampling,
    kept: tuple[AddedTerm, ...],
) -> tuple[Form, Form, NormalMixture | None]:
    """Choose the mean's terms and the spread's, then the shape of what is left."""
    candidates = Candidates(inputs.contexts)
    given, given_spread = (Form.of(each, kept).basis(each) for each in (inputs, spread))
    if len(dose) < 2 * given.rank + _SPARE_ROWS:
        return Form.of(inputs), Form.of(spread), None
    weights = None
    # Unequal spread passes for a bend in the mean, so a second pass starts afresh with weights.
    for _ in range(2):
        terms, means = search(given, partial(_mean_trial, dose, weights), candidates, sampling)
        residuals = dose - means.times(_fit_mean(means, dose, weights))
        check_spread(dose, residuals)
        fit = partial(_spread_trial, _sizes_of(residuals, 1))
        spread_terms, spreads = search(given_spread, fit, candidates, sampling)
        _, width, residuals = _fit(means, spreads, dose, 1)
        if spreads.rank == 1:
            break
        logs = spreads.times(width)
        weights = np.exp(2 * (logs.mean() - logs))
    units = sampling.count(len(dose))
    forms = Form.of(inputs, kept + terms), Form.of(spread, kept + spread_terms)
    return *forms, choose_mixture(residuals, units)


def _fit_mean(basis: Basis, dose: FloatArray, weights: FloatArray | None) -> FloatArray:
    """Least squares, on the orthogonal columns."""
    if weights is None:
        return basis.cross(dose) / basis.size
    return np.linalg.solve(basis.gram(weights), basis.cross(dose * weights)).astype(np.float64)


def check_spread(dose: FloatArray, residuals: FloatArray) -> None:
    """Refuse a dose whose residuals are only rounding error."""
    if residuals.std() <= 1e-7 * dose.std() + 1e-14 * abs(dose.mean()):
        raise OverlapError(
            "the contexts decide the logged dose outright, so the log says nothing about any "
            "other dose for the same case. Use a log in which like cases got different doses, "
            "or leave out any context that was computed from the dose."
        )


def _fit_log_mean(basis: Basis, sizes: FloatArray, start: FloatArray | None = None) -> FloatArray:
    """Coefficients for the log of the mean of positive sizes, by damped Newton steps."""

    def loss(point: FloatArray) -> tuple[float, FloatArray]:
        logs = basis.times(point)
        ratios = sizes * np.exp(np.minimum(-logs, 300))
        return float(ratios.sum() + logs.sum()), ratios

    point = np.log(sizes.mean()) * basis.means if start is None else start
    value, ratios = loss(point)
    for _ in range(100):
        slope = basis.cross(ratios - 1)
        step = np.linalg.solve(basis.gram(ratios + 1e-3), slope)
        if slope @ step < 1e-12 * basis.size:
            return point + step
        for length in 0.5 ** np.arange(30):
            new_value, ratios = loss(point + length * step)
            if new_value < value:
                break
        else:
            break
        point, value = point + length * step, new_value
    return point


def _sizes_of(residuals: FloatArray, power: int) -> FloatArray:
    """A power of the residuals' sizes, kept off 0 so that its log has a finite fit."""
    sizes = np.abs(residuals)
    return np.maximum(sizes, _LEAST_SPREAD * sizes.mean()) ** power


def _mean_trial(
    dose: FloatArray, weights: FloatArray | None, basis: Basis, start: Matrix | None
) -> Trial:
    coefficients = _fit_mean(basis, dose, weights)
    residuals = dose - basis.times(coefficients)
    check_spread(dose, residuals)
    weights = np.ones(len(dose)) if weights is None else weights
    variance = float(weights @ residuals**2) / len(dose)
    scores = weights * residuals / np.sqrt(variance)
    deviance = len(dose) * np.log(variance)
    # A wide model on a short log leaves few rows to spare, and each fall in deviance is larger.
    dispersion = len(dose) / max(len(dose) - basis.rank, 1)
    return Trial(coefficients[None], deviance, scores[None], weights, dispersion)


def _spread_trial(sizes: FloatArray, basis: Basis, start: Matrix | None) -> Trial:
    coefficients = _fit_log_mean(basis, sizes, None if start is None else start[0])
    logs = basis.times(coefficients)
    ratios = sizes * np.exp(-logs)
    dispersion = max(float(ratios.var()), 1e-2)
    scores = (ratios - 1) / np.sqrt(dispersion)
    deviance = 2 * float(ratios.sum() + logs.sum())
    return Trial(coefficients[None], deviance, scores[None], np.ones(len(sizes)), dispersion)
