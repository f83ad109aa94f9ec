"""A model's columns: the given ones, the added ones, and an orthonormal basis for both."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy import sparse

from pacopp_stats.behavior.estimation.inputs import Covariates, Regressors, take_covariates
from pacopp_stats.behavior.selection.terms import AddedTerm
from pacopp_stats.common import dummies
from pacopp_stats.common.arrays import FloatArray, Matrix, Selection, blocks, take_lines
from pacopp_stats.common.dummies import Compact
from pacopp_stats.common.whitening import whitening


def inverse_root(gram: Matrix, scale: FloatArray) -> Matrix:
    """R with ``R.T @ gram @ R`` the identity, less the directions that are nil beside `scale`."""
    shrink = 1 / np.sqrt(np.where(scale > 0, scale, np.inf))
    sizes, directions = np.linalg.eigh(gram * shrink * shrink[:, None])
    kept = sizes > 1e-11  # Less may be only the rounding of the Gram matrix.
    return shrink[:, None] * directions[:, kept] / np.sqrt(sizes[kept])


@dataclass(frozen=True, eq=False)
class Basis:
    """Columns, stored as lines, and the `change` that makes them orthogonal with mean square 1.

    The change is applied to coefficients and to sums, so the columns are never copied whole.
    """

    given: Compact
    added: Matrix
    change: Matrix

    @property
    def size(self) -> int:
        return self.given.shape[1]

    @property
    def rank(self) -> int:
        return self.change.shape[1]

    @property
    def sparse(self) -> bool:
        return not isinstance(self.given, np.ndarray)

    def _given(self, rows: slice) -> Compact:
        # A slice of a sparse array is a copy.
        return self.given if rows.indices(self.size) == (0, self.size, 1) else self.given[:, rows]

    def take(self, rows: Selection) -> Basis:
        given = self.given[:, rows] if self.sparse else take_lines(self.given, rows)
        return Basis(given, take_lines(self.added, rows), self.change)

    def columns(self, rows: slice) -> Matrix:
        given = self._given(rows)
        given = given.toarray() if self.sparse else given
        return np.vstack((given, self.added[:, rows])) if len(self.added) else given

    def times(self, coefficients: Matrix, rows: slice = slice(None)) -> Matrix:
        """The linear predictors, for coefficients on the orthogonal columns."""
        original, count = coefficients @ self.change.T, self.given.shape[0]
        found = original[..., :count] @ self._given(rows)
        if len(self.added):
            found += original[..., count:] @ self.added[:, rows]
        return found

    def cross(self, values: Matrix, rows: slice = slice(None)) -> Matrix:
        """The sums of each line of values times each orthogonal column."""
        sums = (self._given(rows) @ values.T, self.added[:, rows] @ values.T)
        return np.concatenate(sums).T @ self.change

    @cached_property
    def means(self) -> FloatArray:
        """The coefficients of the constant 1."""
        return self.cross(np.ones(self.size)) / self.size

    def gram(self, weights: FloatArray) -> Matrix:
        """The weighted products of the orthogonal columns."""
        if self.sparse:
            x = sparse.vstack([self.given, self.added]).T.tocsr()
            return dummies.gram(x, weights, self.change)
        runs = blocks(self.size, self.rank)
        grams = (dummies.gram(self.columns(rows).T, weights[rows], self.change) for rows in runs)
        return sum(grams, np.zeros((self.rank, self.rank)))

    def extended(self, columns: Matrix) -> Basis:
        """The basis with more columns. The earlier orthogonal columns stay as they are."""
        shared, gram = self.cross(columns) / self.size, np.zeros((len(columns), len(columns)))
        # A difference of Gram matrices would take the rounding of epoch seconds for a new column.
        for rows in blocks(self.size, len(columns)):
            left = columns[:, rows] - self.times(shared, rows)
            gram += left @ left.T / self.size
        new = inverse_root(gram, gram.diagonal() + (shared**2).sum(axis=1))
        earlier = np.hstack((self.change, -self.change @ shared.T @ new))
        later = np.hstack((np.zeros((len(columns), self.rank)), new))
        added = np.vstack((self.added, columns)) if len(self.added) else columns
        return Basis(self.given, added, np.vstack((earlier, later)))


@dataclass(frozen=True, eq=False)
class Form:
    """The terms that a search added to the given ones, and the names of all the columns."""

    terms: tuple[AddedTerm, ...]
    words: tuple[str, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, inputs: Regressors, terms: tuple[AddedTerm, ...] = ()) -> Form:
        words = tuple(term.words(inputs.contexts) for term in terms)
        names = (name for term in terms for name in term.names(inputs.contexts))
        return cls(terms, words, (*inputs.names, *names))

    def _columns(self, contexts: Covariates, rows: slice) -> Matrix:
        contexts = take_covariates(contexts, rows)
        return np.vstack([term.columns(contexts) for term in self.terms])

    def basis(self, inputs: Regressors) -> Basis:
        x = dummies.compact(inputs.x)
        basis = Basis(x.T, np.empty((0, len(inputs.x))), whitening(x))
        if not self.terms:
            return basis
        added = np.empty((len(self.names) - len(inputs.names), basis.size))
        for rows in blocks(basis.size, len(added)):
            added[:, rows] = self._columns(inputs.contexts, rows)
        return basis.extended(added)

    def times(self, coefficients: Matrix, inputs: Regressors) -> Matrix:
        """The linear predictors, for coefficients on the original columns."""
        size, count = inputs.x.shape
        found = coefficients[..., :count] @ inputs.x.T
        if self.terms:
            for rows in blocks(size, len(self.names) - count):
                found[..., rows] += coefficients[..., count:] @ self._columns(inputs.contexts, rows)
        return found
