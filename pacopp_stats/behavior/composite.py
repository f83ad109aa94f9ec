"""Loggers that rest on a model of which of a few kinds each row's action is.

The kinds are a dose's atoms, the logger that served the row, or whether it followed a target.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
from scipy import special

from pacopp_stats.behavior.loggers import (
    FITTED_MODEL,
    Known,
    LinearPredictor,
    Logger,
    Traits,
    no_logger,
)
from pacopp_stats.behavior.specs import Pooled
from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, jitter
from pacopp_stats.common.findings import Finding
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.heaps import Heaps
from pacopp_stats.data.labels import find_labels, native
from pacopp_stats.data.limits import MAX_ACTIONS
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import BehaviorError, listing
from pacopp_stats.policies import Policy
from pacopp_stats.policies.catalogues import Catalogue, mix
from pacopp_stats.policies.distributions import Actions, Categorical
from pacopp_stats.policies.mixtures import Point, Stretch

type Nudged = tuple[FloatArray, FloatArray, Actions]


@dataclass(frozen=True, eq=False)
class Kinds:
    """Each row's kind, seen as an action."""

    read: Callable[[Rows], Covariate]

    def __call__(self, rows: Rows) -> Rows:
        return rows.once(
            self, lambda: replace(rows, action=self.read(rows), heaps=None, origin=rows)
        )


@dataclass(frozen=True, eq=False)
class Composite(Logger):
    """A law for each kind, mixed by the `chooser`'s chances of the kinds."""

    kinds: Kinds
    chooser: Logger

    basis = FITTED_MODEL
    trusted = False
    smooth = True

    @abstractmethod
    def _law(self, rows: Rows, shares: FloatArray) -> Actions: ...

    def shares(self, rows: Rows) -> FloatArray:
        return cast(Categorical, self.chooser.actions(self.kinds(rows))).chances

    def _actions(self, rows: Rows) -> Actions:
        return self._law(rows, self.shares(rows))

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return self.chooser.traits

    @property
    def approximate(self) -> bool:
        return self.chooser.approximate

    @property
    def parameters(self) -> int:
        return self.chooser.parameters

    def coefficients(self) -> dict[str, tuple[tuple[str, ...], FloatArray]]:
        return self.chooser.coefficients()

    def assumption(self, action: str, contexts: str) -> str:
        return self.chooser.assumption(action, contexts)

    def predictors(self, rows: Rows) -> Iterator[LinearPredictor[Actions]]:
        def nudge(predictor: LinearPredictor[Actions]) -> Nudged:
            residual, score, moved = predictor.nudge()
            return residual, score, self._law(rows, cast(Categorical, moved).chances)

        for each in self.chooser.predictors(self.kinds(rows)):
            yield replace(each, nudge=partial(nudge, each))


def atom_kinds(rows: Rows) -> Covariate:
    heaps = cast(Heaps, rows.heaps)
    labels = ("another dose", *(f"exactly {atom:g}" for atom in heaps.atoms))
    return Covariate(rows.action.name, heaps.kinds(rows.action.values), labels)


@dataclass(frozen=True, eq=False)
class WithAtoms(Composite):
    """Each atom has its own chance, and the `body` is a model of all other doses."""

    body: Logger
    heaps: Heaps

    def _law(self, rows: Rows, shares: FloatArray, body: Actions | None = None) -> Actions:
        spikes = [Stretch(atom, self.heaps.spike) for atom in self.heaps.atoms]
        return mix([body or self.body.actions(rows), *spikes], list(shares))

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        return self.body.traits

    @property
    def approximate(self) -> bool:
        return self.chooser.approximate or self.body.approximate

    def describe(self, action: str) -> str:
        atoms = listing((f"{atom:g}" for atom in self.heaps.atoms), quote=False)
        chooser = self.chooser.describe(f"{action} at exactly {atoms}")
        return f"{chooser}; otherwise, {self.body.describe(action)}"

    def coefficients(self) -> dict[str, tuple[tuple[str, ...], FloatArray]]:
        return self.chooser.coefficients() | self.body.coefficients()

    def predictors(self, rows: Rows) -> Iterator[LinearPredictor[Actions]]:
        def nudge(predictor: LinearPredictor[Actions]) -> Nudged:
            with np.errstate(invalid="ignore"):  # The body has no density at an atom.
                *lines, moved = predictor.nudge()
            residual, score = np.where(self.kinds(rows).action.values == 0, np.array(lines), 0)
            return residual, score, self._law(rows, self.shares(rows), moved)

        yield from super().predictors(rows)
        for each in self.body.predictors(rows):
            yield replace(each, nudge=partial(nudge, each))


def logger_kinds(pooled: Pooled, rows: Rows) -> Covariate:
    codes, seen = pd.factorize(rows.frame[pooled.column])
    labels = tuple(pooled.loggers)
    places = find_labels(given := [native(label) for label in seen], labels)
    if unknown := [label for label, place in zip(given, places, strict=True) if place is None]:
        raise BehaviorError(
            f"column {pooled.column!r} has {listing(unknown)}, for which Pooled has no policy, so "
            f"those rows have no weight. It names {listing(labels)}; give one for every logger."
        )
    return Covariate(pooled.column, np.array(places, dtype=int)[codes], labels)


@dataclass(frozen=True, eq=False)
class PooledLoggers(Composite):
    """Several stated loggers, each serving its share of the cases in any context."""

    column: str
    loggers: tuple[Known, ...]

    smooth = False

    def _law(self, rows: Rows, shares: FloatArray) -> Actions:
        return mix([each.actions(rows) for each in self.loggers], list(shares))

    def served_by(self, rows: Rows) -> Matrix:
        """Each logger's chance of having served each row, given its context and its action."""
        logs = [each.actions(rows).log_density(rows.action.values) for each in self.loggers]
        return special.softmax(np.array(logs) + np.log(self.shares(rows) + 1e-300), axis=0)

    def describe(self, action: str) -> str:
        labelled = "; ".join(str(each.policy) for each in self.loggers)
        return f"pooled ({labelled}), at shares from a {self.chooser.describe(self.column)}"

    def assumption(self, action: str, contexts: str) -> str:
        return (
            f"each logger really chose {action} as stated; and given the contexts, {self.column} "
            "has no other bearing on the reward"
        )

    def findings(self, rows: Rows) -> Iterator[Finding]:
        served, recorded = (
            self.kinds(rows).action.values,
            rows.frame[rows.action.name].notna().to_numpy(),
        )
        for code, logger in enumerate(self.loggers):
            yield from logger.findings(rows, among=(served == code) & recorded)


def favourites(policy: Policy, rows: Rows) -> IntArray:
    """Each row's item, under a target that involves no chance."""
    law = None if policy.relative else policy.known_actions(rows, no_logger)
    if not (isinstance(law, Catalogue) and law.is_sure(len(rows))):
        raise BehaviorError(
            f"{rows.action.name!r} has {len(rows.labels):,} actions, and among over {MAX_ACTIONS} "
            "a model is fitted only to whether each row followed the target. The policy "
            f"({policy}) involves chance, so give Logged(column) or the true policy as behavior."
        )
    return law.favourite(len(rows))


def follower_kinds(policy: Policy, rows: Rows) -> Covariate:
    followed = favourites(policy, rows) == rows.action.values
    return Covariate(rows.action.name, followed.astype(np.int8), ("another", "the policy's"))


def popularity(policy: Policy, rows: Rows) -> Covariate:
    """How often each row's item was taken: a logger offers some far more than others.

    It is counted in the other half of the rows, so it cannot betray the row's own action.
    """
    taken, picks = rows.action, favourites(policy, rows)
    half = jitter(len(rows)) < 0.5
    counts = np.bincount(2 * taken.values + half, minlength=2 * len(rows.labels) + 2)
    share = (2 * counts[2 * picks + ~half] + 1) / len(rows)
    return Covariate("log share of the policy's item", np.log(share))


@dataclass(frozen=True, eq=False)
class Following(Composite):
    """Among many items: the chance of the one that a target picks, and nothing of the others."""

    policy: Policy

    tied_to_log = True

    def _law(self, rows: Rows, shares: FloatArray) -> Actions:
        return Catalogue((Point(favourites(self.policy, rows)),), (shares[-1],), len(rows.labels))

    def describe(self, action: str) -> str:
        return self.chooser.describe(f"whether {action} is the policy's")


@dataclass(frozen=True, eq=False)
class ForEachTarget(Logger):
    """Among many items, each target has a model of its own."""

    models: tuple[Following, ...]

    basis = FITTED_MODEL
    trusted = False
    tied_to_log = True

    def for_target(self, policy: Policy) -> Logger:
        return next((each for each in self.models if each.policy is policy), self.models[0])

    def _actions(self, rows: Rows) -> Actions:
        return self.models[0].actions(rows)

    def describe(self, action: str) -> str:
        return self.models[0].describe(action)

    def assumption(self, action: str, contexts: str) -> str:
        return self.models[0].assumption(action, contexts)

    def with_blanks_drawn(self, rows: Rows) -> Rows:
        return rows
