"""A short list of promising terms, from cheap looks at a model's residuals.

Building every spline, step and product would cost more than the rest of a fit. Sums of the
residuals within bins, and against products, show which few are worth building.
"""

from collections.abc import Iterator
from math import inf, log

import numpy as np

from pacopp_stats.arrays import FloatArray, Matrix
from pacopp_stats.models.inputs import Contexts
from pacopp_stats.models.rules import Box, Condition, binned, sums_by
from pacopp_stats.models.scan import Scan
from pacopp_stats.models.terms import Levels, Product, Standard, Step, Term, splines

_MOST_LEVELS = 50
_MOST_LEVELS_IN_PRODUCTS = 12
_MOST_COLUMNS_IN_TRIPLES = 24
_MOST_LINES = 3


def _step(box: Box) -> Step:
    """A step down at one cut is the same term as a step up there, so it is written that way."""
    first, *others = box.conditions
    if not others and first.levels is None and first.low == -inf:
        return Step(Box((Condition(first.index, low=first.high),)))
    return Step(box)


class Candidates:
    """The contexts of the search rows, prepared once for all rounds."""

    def __init__(self, contexts: Contexts) -> None:
        self.contexts = contexts
        self.fine, self.coarse = binned(contexts), binned(contexts, 8)
        self.factors: list[Term] = []
        for index, context in enumerate(contexts):
            values = context.values
            if values.min() == values.max():
                continue
            if context.levels is None:
                self.factors.append(Standard(index, float(values.mean()), float(values.std())))
            elif len(context.levels) <= _MOST_LEVELS_IN_PRODUCTS:
                self.factors.append(Levels(index))
        self._squares = {
            factor.index: [Product((factor, factor))]
            for factor in self.factors
            if isinstance(factor, Standard)
        }
        parts = [factor.columns(contexts) for factor in self.factors]
        self.widths = np.array([len(part) for part in parts])
        self.columns = np.vstack(parts) if parts else np.empty((0, 1))
        self.columns -= self.columns.mean(axis=1, keepdims=True)
        self.squared = self.columns**2

    def propose(self, residuals: Matrix, variances: FloatArray) -> dict[Term, float]:
        """Terms to try, each with the log of the number of rivals that it was picked from."""
        values = np.vstack((variances, residuals))
        sums = [sums_by(bins.codes, bins.size, values) for bins in self.coarse]
        if len(residuals) > _MOST_LINES:
            # With many actions, look only at the few contrasts that vary most between bins.
            scaled = np.hstack([each[1:] / np.sqrt(each[0] + 1e-9) for each in sums])
            contrasts = np.linalg.eigh(scaled @ scaled.T)[1][:, -_MOST_LINES:]
            values = np.vstack((variances, contrasts.T @ residuals))
        boxes = Scan(self.contexts, self.fine, values).boxes(depth=3)[:3]
        # A linear term absorbs most of a step, and what it leaves looks like a narrow range.
        boxes += [wider for box in boxes[:2] for wider in box.opened()]
        steps = ((_step(box), log(8) + box.freedom(self.contexts)) for box in boxes)
        return dict([*self._curves(sums), *self._products(values), *steps])

    def _curves(self, sums: list[Matrix]) -> Iterator[tuple[Term, float]]:
        """Splines, squares or dummies for the contexts whose bins differ most."""
        surprise = []
        for each in sums:
            df = max(1, (int(np.count_nonzero(each[0])) - 1) * (len(each) - 1))
            surprise.append(((each[1:] ** 2 / (each[0] + 1e-9)).sum() - df) / np.sqrt(df))
        freedom = log(8 * len(sums))
        for index in np.argsort(surprise)[-3:].tolist():
            context = self.contexts[index]
            if context.levels is None:
                curves = [*splines(index, context.values), *self._squares.get(index, ())]
                yield from ((curve, freedom) for curve in curves)
            elif len(context.levels) <= _MOST_LEVELS:
                yield Levels(index), freedom

    def _pair_strengths(self, values: Matrix) -> Matrix:
        """For each two factors, the chi-squared statistic of their product less its mean."""
        found = sum(((self.columns * line) @ self.columns.T) ** 2 for line in values[1:])
        found = found / ((self.squared * values[0]) @ self.squared.T + 1e-9) - (len(values) - 1)
        starts = np.cumsum(self.widths) - self.widths
        return np.add.reduceat(np.add.reduceat(found, starts, axis=0), starts, axis=1)

    def _products(self, values: Matrix) -> Iterator[tuple[Term, float]]:
        """The strongest products of two contexts, and of three."""
        count = len(self.factors)
        if count < 2:
            return
        firsts, seconds = np.triu_indices(count, 1)
        for best in np.argsort(self._pair_strengths(values)[firsts, seconds])[-3:]:
            pair = self.factors[firsts[best]], self.factors[seconds[best]]
            yield Product(pair), log(4 * len(firsts))
        if len(self.columns) > _MOST_COLUMNS_IN_TRIPLES:
            return
        triples = {}
        for third in np.flatnonzero(self.widths <= 2):
            line = self.columns[self.widths[:third].sum()]
            scaled = values * line
            scaled[0] *= line
            strengths = self._pair_strengths(scaled)[firsts, seconds]
            best = strengths.argmax()
            triples[tuple(sorted((firsts[best], seconds[best], third)))] = strengths[best]
        for triple in sorted(triples, key=lambda each: triples[each])[-2:]:
            yield Product(tuple(self.factors[place] for place in triple)), log(2 * count**3)
