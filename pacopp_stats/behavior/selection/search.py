"""Forward selection of terms, for any model that is linear in its columns.

Building every spline, step and product would cost more than the rest of a fit. So each round reads
a short list off sums of the residuals, within bins and against products; ranks it by the score
statistic, which needs no refit; and refits the best few. A term enters if the deviance falls by

    k·log(n) + 2·log(m)

for k new coefficients, n independent units, and m rivals that it was picked from. The first part
is BIC's. The second is about the largest of m chi-squared statistics that are all noise.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf, log

import numpy as np

from pacopp_stats.behavior.estimation.basis import Basis, inverse_root
from pacopp_stats.behavior.estimation.inputs import Covariates
from pacopp_stats.behavior.selection.rules import Box, Condition, binned
from pacopp_stats.behavior.selection.scan import Scan
from pacopp_stats.behavior.selection.terms import (
    AddedTerm,
    Dummies,
    Product,
    Spline,
    Standard,
    Step,
    splines,
)
from pacopp_stats.common.arrays import FloatArray, Matrix, sums_by
from pacopp_stats.sampling.units import Sampling

# These bound the time: rounds, refits in each, and the lines of residuals that are looked at.
_MOST_ROUNDS, _REFITS, _MOST_LINES = 12, 5, 3
# With fewer spare rows than this for each new column, a term could fit single rows.
_ROWS_PER_COLUMN = 10
# Products multiply columns, so they take only labels of few levels, and triples only few contexts.
_MOST_LEVELS, _MOST_LEVELS_IN_PRODUCTS, _MOST_COLUMNS_IN_TRIPLES = 50, 12, 24


@dataclass(frozen=True, eq=False)
class Trial:
    """A model fitted to the search rows.

    `residuals` are uncorrelated lines of scores, one for each linear predictor, whose variance
    in each row is `variances`. The deviance, over `dispersion`, is on the chi-squared scale.
    """

    coefficients: Matrix
    deviance: float
    residuals: Matrix
    variances: FloatArray
    dispersion: float = 1.0


@dataclass(frozen=True, eq=False)
class _Offer:
    """A term, its score statistic, and the fall in deviance that it must bring."""

    term: AddedTerm
    columns: Matrix
    score: float
    price: float
    inflation: float


def _step(box: Box) -> Step:
    """A step down at one cut is the same term as a step up there, so it is written that way."""
    first, *others = box.conditions
    if not others and first.levels is None and first.low == -inf:
        return Step(Box((Condition(first.index, low=first.high),)))
    return Step(box)


class Candidates:
    """The contexts of the search rows, prepared once for all rounds."""

    def __init__(self, contexts: Covariates) -> None:
        self.contexts = contexts
        self.fine, self.coarse = binned(contexts), binned(contexts, 8)
        self.parts: list[Standard | Dummies] = []
        for index, context in enumerate(contexts):
            values = context.values
            if values.min() == values.max():
                continue
            if context.levels is None:
                self.parts.append(Standard(index, float(values.mean()), float(values.std())))
            elif len(context.levels) <= _MOST_LEVELS_IN_PRODUCTS:
                self.parts.append(Dummies(index))
        lines = [part.columns(contexts) for part in self.parts]
        self.pairs = np.triu_indices(len(lines), 1)
        self.widths = np.array([len(each) for each in lines])
        self.columns = np.vstack(lines) if lines else np.empty((0, 1))
        self.columns -= self.columns.mean(axis=1, keepdims=True)
        self.squared = self.columns**2

    def propose(self, residuals: Matrix, variances: FloatArray) -> dict[AddedTerm, float]:
        """Terms to try, each with the log of the number of rivals that it was picked from."""
        values = np.vstack((variances, residuals))
        sums = [sums_by(bins.codes, bins.size, values) for bins in self.coarse]
        if len(residuals) > _MOST_LINES:
            # With many actions, look only at the few contrasts that vary most between bins.
            scaled = np.hstack([each[1:] / np.sqrt(each[0] + 1e-9) for each in sums])
            contrasts = np.linalg.eigh(scaled @ scaled.T)[1][:, -_MOST_LINES:]
            values = np.vstack((variances, contrasts.T @ residuals))
        count = max(len(self.parts), 1)
        proposals = dict(self._curves(sums))
        proposals |= {Product(pair): log(2 * count**2) for pair in self._pairs(values)}
        proposals |= {Product(triple): log(2 * count**3) for triple in self._triples(values)}
        for box in self._boxes(values):
            proposals[_step(box)] = log(8) + box.freedom(self.contexts)
        return proposals

    def _boxes(self, values: Matrix) -> list[Box]:
        scan = Scan(self.contexts, self.fine, values)
        boxes = sorted(dict.fromkeys(scan.boxes(depth=3)), key=scan.merit, reverse=True)[:4]
        # Linear terms absorb most of a step, and what they leave looks like a narrow range.
        return boxes + [wider for box in boxes[:2] for wider in box.opened()]

    def _curves(self, sums: list[Matrix]) -> Iterator[tuple[AddedTerm, float]]:
        """Splines, squares or dummies for the contexts whose bins differ most."""
        surprise = []
        for each in sums:
            df = max(1, (int(np.count_nonzero(each[0])) - 1) * (len(each) - 1))
            surprise.append(((each[1:] ** 2 / (each[0] + 1e-9)).sum() - df) / np.sqrt(df))
        freedom = log(8 * len(sums))
        for index in np.argsort(surprise)[-3:].tolist():
            context = self.contexts[index]
            if context.levels is None:
                squares = [Product((each, each)) for each in self.parts if each.index == index]
                curves: list[AddedTerm] = [*splines(index, context.values), *squares]
                yield from ((curve, freedom) for curve in curves)
            elif len(context.levels) <= _MOST_LEVELS:
                yield Dummies(index), freedom

    def _pair_strengths(self, values: Matrix) -> Matrix:
        """For each two parts, the chi-squared statistic of their product less its mean."""
        found = sum(((self.columns * line) @ self.columns.T) ** 2 for line in values[1:])
        found = found / ((self.squared * values[0]) @ self.squared.T + 1e-9) - (len(values) - 1)
        starts = np.cumsum(self.widths) - self.widths
        return np.add.reduceat(np.add.reduceat(found, starts, axis=0), starts, axis=1)

    def _pairs(self, values: Matrix) -> list[tuple[AddedTerm, ...]]:
        """The strongest products of two contexts, best first."""
        if len(self.parts) < 2:
            return []
        strengths = self._pair_strengths(values)[self.pairs]
        best = np.transpose(self.pairs)[np.argsort(-strengths)[:3]]
        return [(self.parts[first], self.parts[second]) for first, second in best]

    def _triples(self, values: Matrix) -> list[tuple[AddedTerm, ...]]:
        """The strongest products of three, among which a context may come twice."""
        if len(self.parts) < 2 or len(self.columns) > _MOST_COLUMNS_IN_TRIPLES:
            return []
        found = {}
        for third in np.flatnonzero(self.widths <= 2):
            line = self.columns[self.widths[:third].sum()]
            scaled = values * line
            scaled[0] *= line
            strengths = self._pair_strengths(scaled)[self.pairs]
            best = strengths.argmax()
            found[tuple(sorted((*np.transpose(self.pairs)[best], third)))] = strengths[best]
        triples = sorted(found, key=lambda triple: found[triple])[-2:]
        return [tuple(self.parts[place] for place in triple) for triple in triples]


def search(
    basis: Basis,
    fit: Callable[[Basis, Matrix | None], Trial],
    candidates: Candidates,
    sampling: Sampling,
) -> tuple[tuple[AddedTerm, ...], Basis]:
    """Add the best term while one pays its price. `fit` takes a basis and a starting point."""
    terms: list[AddedTerm] = []
    if not candidates.contexts:
        return (), basis
    trial = fit(basis, None)
    for _ in range(_MOST_ROUNDS):
        best_gain, best = 0.0, None
        for offer in _offers(basis, trial, candidates, sampling)[:_REFITS]:
            # A score statistic is seldom under half of the fall in deviance that it predicts.
            if 2 * offer.score - offer.price < best_gain:
                continue
            wider = basis.extended(offer.columns)
            start = np.pad(trial.coefficients, ((0, 0), (0, wider.rank - basis.rank)))
            refit = fit(wider, start)
            fall = (trial.deviance - refit.deviance) / refit.dispersion / offer.inflation
            if fall - offer.price > best_gain:
                best_gain, best = fall - offer.price, (offer.term, wider, refit)
        if best is None:
            break
        term, basis, trial = best
        terms = [*(each for each in terms if not _contains(term, each)), term]
    return tuple(terms), basis


def _contains(term: AddedTerm, other: AddedTerm) -> bool:
    return isinstance(term, Spline) and isinstance(other, Spline) and term.index == other.index


def _offers(basis: Basis, trial: Trial, candidates: Candidates, sampling: Sampling) -> list[_Offer]:
    """The proposed terms that add something to the basis, most promising first."""
    units = sampling.count(basis.size)
    gram = basis.gram(trial.variances)
    # The columns are orthonormal, so only variances that vanish could make this singular.
    inverse = np.linalg.inv(gram + 1e-11 * np.diag(gram.diagonal()))
    offers = []
    for term, freedom in candidates.propose(trial.residuals, trial.variances).items():
        columns = term.columns(candidates.contexts)
        weighted = columns * trial.variances
        left = columns - basis.times(basis.cross(weighted) @ inverse)
        new = inverse_root((left * trial.variances) @ left.T, np.vecdot(weighted, columns))
        fresh = new.T @ left
        if not 0 < _ROWS_PER_COLUMN * len(fresh) <= basis.size - basis.rank:
            continue
        inflation = _inflation(fresh, trial.residuals, sampling)
        score = float(((fresh @ trial.residuals.T) ** 2).sum()) / inflation
        price = len(fresh) * len(trial.residuals) * log(units) + 2 * freedom
        offers.append(_Offer(term, columns, score, price, inflation))
    return sorted(offers, key=lambda offer: offer.price - offer.score)


def _inflation(columns: Matrix, residuals: Matrix, sampling: Sampling) -> float:
    """How many times more the scores vary between units than independent rows' would."""
    if sampling.count(rows := residuals.shape[1]) == rows:
        return 1.0
    clustered = sum((sampling.sums(columns * line) ** 2).sum() for line in residuals)
    independent = (columns**2).sum(axis=0) @ (residuals**2).sum(axis=0)
    return float(clustered / independent) if clustered > independent else 1.0
