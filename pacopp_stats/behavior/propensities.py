"""A logger of which only a column of propensities is known."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pacopp_stats.behavior.estimation.guesses import Constant, Guess, Sightings
from pacopp_stats.behavior.features import Features
from pacopp_stats.behavior.loggers import Logger, Propensity, Traits
from pacopp_stats.common.arrays import Matrix, take_rows, thinned
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import BehaviorError
from pacopp_stats.policies import Logged, Policy
from pacopp_stats.policies.catalogues import Catalogue
from pacopp_stats.policies.distributions import Actions, Categorical
from pacopp_stats.policies.relative import completed
from pacopp_stats.sampling.split import Split

_FITTED_ROWS = 5_000  # The column holds no noise, so few rows pin a guess down.
_LEAST_COMPLETE = 0.1  # As a share of rows. It stops a few from standing in for all the blanks.


@dataclass(frozen=True, eq=False)
class Propensities(Logger):
    """The column, and a guess from the training rows at the chances of the actions not taken."""

    policy: Logged
    features: Features
    seen: Sightings
    traits: Traits
    steady: bool = True  # whether the chances that were seen in training go on

    remedy = "Give the chances that the logger really used, not clipped, rounded or estimated"

    @property
    def stated(self) -> Policy:
        return self.policy

    @classmethod
    def fit(cls, policy: Logged, rows: Rows, features: Features, split: Split) -> Self:
        column, count = policy.chance(rows, of_logger=True), len(rows.labels)
        if count > 1 and (column == 1).all():
            raise BehaviorError(
                f"column {policy.column!r} is 1 on every row, though {rows.action.name!r} takes "
                f"{count} values. If the actions were random, it is not their chance: leave "
                "behavior out to have that estimated. If they were not, the log speaks only for "
                "StatusQuo()."
            )
        # Many items have no guess but a chance for each, and that takes many more rows to see.
        training = split.latest(split.training)
        some = training[thinned(len(training), max(_FITTED_ROWS, 50 * count * rows.many_labels))]
        x = take_rows(cls._inputs(features, rows), some)
        seen = Sightings(x, rows.action.values[some], count, column[some])
        traits = Traits(hides_holes=seen.hides_holes(), floored=seen.floored())
        return cls(policy, features, seen, traits, split.moment is None)

    @cached_property
    def _design(self) -> Guess:
        return self.seen.guess()

    @cached_property
    def _paired(self) -> bool:
        """Whether 1 - p is the other action's chance. A simple trial is sharper as a design."""
        return self.seen.count == 2 and (self.seen.trial is None or not self.steady)

    def _guess(self, rows: Rows) -> Actions:
        guess = self._design.actions(self._inputs(self.features, rows))
        if not (rows.many_labels and isinstance(guess, Categorical)):
            return guess
        return replace(Catalogue.shared(guess.chances[:, 0]), bounded=bool(np.any(guess.floor)))

    @staticmethod
    def _inputs(features: Features, rows: Rows) -> Matrix:
        return rows.x[:, :1] if rows.many_labels else features.inputs(rows).x

    def _actions(self, rows: Rows) -> Actions:
        if not self._paired:
            return self._guess(rows)
        column = self.policy.chance(rows, of_logger=True)
        paired = completed(column, rows.action.values)
        if not (blank := np.isnan(column)).any():
            return paired
        guess = self._guess(rows)
        assert isinstance(guess, Categorical)
        return Categorical(np.where(blank, guess.chances, paired.chances))

    def offer(self, rows: Rows) -> Propensity:
        return rows.once(self, lambda: self._offer(rows), "offer")

    def _offer(self, rows: Rows) -> Propensity:
        column, rounding = self.policy.chance(rows, of_logger=True), self.seen.rounding
        guess, blank = np.exp(self.actions(rows).log_density(rows.action.values)), np.isnan(column)
        column = np.where(blank, guess, column)
        if self._paired:
            return Propensity(column, column + rounding, None)
        design = self._design
        chance, agreement = design.reconcile(guess, column, rounding)
        if isinstance(design, Constant):
            agreement = design.beyond_training(rows.action.values, agreement)
        if blank.any():
            # The complete rows' corrections stand in for those that the blank ones lack.
            complete = max(1 - blank.mean(), _LEAST_COMPLETE)
            agreement = np.where(blank, 1, 1 + (agreement - 1) / complete)
            if not (isinstance(design, Constant) and design.borne_out):
                chance[blank] = np.nan
        # A long log has no room for arrays that say nothing.
        if (agreement == 1).all():
            agreement = np.broadcast_to(1.0, len(rows))
        most = np.fmax(chance, column + rounding) if rounding else chance
        return Propensity(chance, most, agreement)

    def describe(self, action: str) -> str:
        return f"{action} chosen {self.policy}"

    def assumption(self, action: str, contexts: str) -> str:
        return f"{self.policy.column} holds the true chance of the logged value of {action}"
