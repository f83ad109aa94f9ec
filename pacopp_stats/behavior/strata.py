"""Actions that were randomised within strata, at the shares seen in each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import pandas as pd

from pacopp_stats.behavior.features import LoggerData
from pacopp_stats.behavior.loggers import LinearPredictor, Logger, odds_predictors
from pacopp_stats.behavior.specs import Strata
from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, pair_products
from pacopp_stats.data.labels import find_label
from pacopp_stats.data.limits import check_chances
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import BehaviorError, listing
from pacopp_stats.policies import Policy, Tilt
from pacopp_stats.policies.distributions import Actions, Categorical
from pacopp_stats.policies.values import numbers
from pacopp_stats.sampling.units import INDEPENDENT, Sampling

# Strata differ if their counts vary by so many standard errors more than coin tosses' would. They
# were dealt in fixed numbers if by so many less, which asks more, since a mistake there is silent.
_UNLIKE_Z, _DEALT_Z = 2.6, -5.0
# As a share of epsilon: the most of the target's cases that this may put on the wrong action.
TILT_TOLERANCE = 1 / 6


@dataclass(frozen=True, eq=False)
class Stratified(Logger):
    """Randomised within strata, at the shares seen in each."""

    columns: tuple[str, ...]
    strata: pd.Index
    counts: FloatArray  # actions by strata
    dealt: bool = False  # whether the shares are known to have been fixed, not tossed for

    basis = "estimated shares"
    tied_to_log = True

    @property
    def parameters(self) -> int:
        return 1 if self.dealt else len(self.strata)

    @classmethod
    def count(cls, columns: tuple[str, ...], rows: Rows, sampling: Sampling = INDEPENDENT) -> Self:
        """Each unit counts equally, as it does in the promise."""
        each = np.broadcast_to(sampling.emphasis(), len(rows))
        keys = cls._keys(columns, rows)
        strata = keys.unique()
        cells = rows.action.values * np.int64(len(strata)) + strata.get_indexer(keys)
        counts = np.bincount(cells, each, minlength=len(rows.labels) * len(strata))
        return cls(columns, strata, counts.reshape(-1, len(strata)).astype(float))

    @staticmethod
    def _keys(columns: tuple[str, ...], rows: Rows) -> pd.Index:
        if len(columns) > 1:
            return pd.MultiIndex.from_frame(rows.frame[list(columns)])
        return pd.Index(rows.frame[columns[0]] if columns else np.zeros(len(rows), dtype=int))

    def codes(self, rows: Rows) -> IntArray:
        return self.strata.get_indexer(self._keys(self.columns, rows))

    def _actions(self, rows: Rows) -> Categorical:
        shares = self.counts / self.counts.sum(axis=0)
        if not self.columns:
            return Categorical.constant(shares[:, 0])
        check_chances(len(rows), len(shares))
        return Categorical(shares[:, self.codes(rows)])

    def _where(self) -> str:
        return f" within {listing(self.columns, quote=False)}" if self.columns else ""

    def describe(self, action: str) -> str:
        return f"shares of {action} seen{self._where()}"

    def assumption(self, action: str, contexts: str) -> str:
        return f"{action} was randomised{self._where()}, at the shares seen"

    def predictors(self, rows: Rows) -> Iterator[LinearPredictor[Actions]]:
        codes, strata = self.codes(rows), np.arange(len(self.strata))[:, None]
        return odds_predictors(
            self, rows, len(strata), lambda run: (codes[run] == strata).astype(float), counted=True
        )

    def lacking(self, rows: Rows, target: Actions) -> str:
        wanted, usual = cast(Categorical, target), cast(Categorical, self.actions(rows))
        if not (lacking := (wanted.chances > 0) & (usual.chances == 0)).any():
            return ""
        labels = [rows.labels[code] for code in np.flatnonzero(lacking.any(axis=1))]
        strata = self.strata[np.unique(self.codes(rows)[lacking.any(axis=0)])].tolist()
        where = f"{', '.join(self.columns)} is {listing(strata)}"
        return f"{rows.action.name} = {listing(labels)} where {where}"


def fit_strata(strata: Strata, log: LoggerData) -> Stratified:
    """The shares seen; pooled over the strata if a tilt needs that and the strata allow it."""
    rows, features = log.rows, log.features
    if not rows.labels:
        raise BehaviorError(
            f"Strata counts the shares of a few actions, but {rows.action.name!r} is a dose. Give "
            "the strata as terms, such as behavior='C(site)', or bin the dose."
        )
    by, sampling = features.grouping.columns, log.split.sampling.within(log.split.group)
    logger = Stratified.count(tuple(dict.fromkeys(strata.columns + by)), rows, sampling)
    if tilt_bias(features.targets, logger, rows, logger.parameters) <= TILT_TOLERANCE * log.epsilon:
        return logger
    pooled = Stratified.count(by, rows, sampling)
    z = _dispersion(rows.action.values, logger.codes(rows), pooled._actions(rows).chances)
    if z < _DEALT_Z:
        return replace(logger, dealt=True)
    return pooled if z < _UNLIKE_Z else logger


def _dispersion(taken: IntArray, stratum: IntArray, chances: Matrix) -> float:
    """How much more the strata's counts vary than coin tosses' would, in standard errors.

    It is well below 0 where actions were dealt out in fixed numbers.
    """
    residuals = (taken == np.arange(len(chances))[:, None]) - chances
    products = sum(pair_products(stratum, line) for line in residuals)
    return float(np.sum(products) / (np.linalg.norm(products) or 1))


def tilt_bias(targets: Iterable[Policy], logger: Logger, rows: Rows, parameters: int) -> float:
    """About what share of cases a tilt misplaces, if so many parameters estimate each chance.

    `Tilt` maps a chance p to f(p) = odds·p / (1 + (odds − 1)·p). That is curved, so the f of a
    noisy estimate is not f(p) on average: in strata of four rows, the shares seen are 0, 1/4, 1/2
    and so on, and tilting them gives quite another policy than tilting the coin that was tossed.
    """
    biases = [0.0]
    for tilt in (part for target in targets for part in target.walk() if isinstance(part, Tilt)):
        if (code := find_label(tilt.action, rows.labels)) is not None:
            odds = numbers(tilt.odds, "Tilt's odds", rows, positive=True)
            each, fitted = len(rows) / parameters, cast(Categorical, logger.actions(rows))
            # A stratum's own share may be 0 by chance, so it is drawn towards the overall one.
            p = (each * fitted.chances[code] + np.mean(rows.action.values == code)) / (each + 1)
            # Half of f''(p), times the variance of the estimate.
            curvature = odds * np.abs(odds - 1) / (1 + (odds - 1) * p) ** 3
            biases.append(float(np.mean(curvature * p * (1 - p)) * (parameters - 1) / len(rows)))
    return max(biases)
