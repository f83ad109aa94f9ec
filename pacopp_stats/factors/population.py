"""Factors that say whom the promise is for: case weights, and a condition on the logged action."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from pacopp_stats.behavior.loggers import Logger
from pacopp_stats.common.arrays import BoolArray, FloatArray, jitter
from pacopp_stats.common.findings import Finding, Refusal
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import PacoppError
from pacopp_stats.factors.chain import Account, Factor, Weighting
from pacopp_stats.policies.distributions import Categorical, Density, Doses
from pacopp_stats.policies.relative import completed
from pacopp_stats.policies.values import Value, describe
from pacopp_stats.prediction.domain import meets
from pacopp_stats.sampling.groups import Grouping
from pacopp_stats.sampling.units import find_sampling
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.population import case_weights, raise_empty
from pacopp_stats.weights.ratios import Ratios

if TYPE_CHECKING:
    from pacopp_stats.pipeline.records import Fit

_NODES = 16  # Of each row's doses, staggered from row to row so that errors cancel.


def fit_case_weights(log: PreparedLog) -> Factor | None:
    options = log.options
    if (value := options.case_weights) is None:
        return None
    factor = CaseWeights(value, options.cluster, log.split.grouping)
    return replace(factor, scale=float(log.split.sampling.means(factor.sizes(log.rows)).mean()))


@dataclass(frozen=True, eq=False)
class CaseWeights(Factor):
    """Each row stands for so many cases.

    A cluster's term is the weighted mean of its rows' terms, so each row carries the whole
    cluster's weight. The bound on the terms is then the heaviest cluster's, not the heaviest row's.
    """

    value: Value
    cluster: str | None
    grouping: Grouping
    scale: float = 1.0

    picks_cases = True

    @property
    def whom(self) -> str:
        if isinstance(self.value, Real):
            return "cases counted by rows" * bool(self.cluster)
        return f"the population that the weights ({describe(self.value)}) stand for"

    def sizes(self, rows: Rows) -> FloatArray:
        units = find_sampling(rows.frame, self.cluster).within(self.grouping.codes(rows.frame))
        return units.spread(units.sums(case_weights(self.value, rows))) / self.scale

    def apply(self, before: Ratios, rows: Rows) -> Ratios:
        return before.among(self.sizes(rows))

    def account(self, fit: Fit) -> Account:
        unit, name = fit.log.split.sampling.words.unit, describe(self.value)
        if isinstance(self.value, Real):
            return Account(provisos=(f"no {unit} is larger than any here",) * bool(self.cluster))
        return Account(
            provisos=(f"no {unit} has more weight than the log's heaviest",),
            sentence=f"Each row stood for a number of cases given by {name}.",
        )


def fit_condition(log: PreparedLog) -> Factor | None:
    if (condition := log.request.action_condition) is None:
        return None
    if not (share := float(meets(condition, log.rows).mean())):
        raise_empty(f"meets population={condition!r}")
    return ActionCondition(condition, log.logger, share)


@dataclass(frozen=True, eq=False)
class ActionCondition(Factor):
    """The cases whose logged action meets a condition, such as the treated.

    Cases with a row's contexts belong with the logger's chance of meeting it. It follows the action
    in a chain, and reads the logger from there, so that an error in the model moves both.
    """

    condition: str
    logger: Logger
    share: float

    picks_cases = True

    @property
    def whom(self) -> str:
        return f"cases like the log's with {self.condition}"

    def apply(self, before: Ratios, rows: Rows) -> Ratios:
        members = meets(self.condition, rows) / self.share
        if before.as_taken:
            return before.among(members)
        return before.among(self._chance(before.logger, rows) / self.share, members)

    def _chance(self, usual: Density, rows: Rows) -> FloatArray:
        if not isinstance(usual, Categorical):
            levels = (np.arange(_NODES)[:, None] + jitter(len(rows))) / _NODES
            doses = cast(Doses, usual).quantile(levels)
            doses = rows.heaps.recorded(doses) if rows.heaps else doses
            return np.mean([self._met_with(each, rows) for each in doses], axis=0)
        offer = self.logger.offer(rows)
        if offer is not None and len(rows.labels) == 2:
            usual = completed(np.nan_to_num(offer.chance, nan=0.5), rows.action.values)
        return (usual.chances * rows.once(self, lambda: self._table(rows))).sum(axis=0)

    def _table(self, rows: Rows) -> BoolArray:
        """Whether each row would meet it, under each action."""
        dtype = rows.frame[rows.action.name].dtype
        each = (pd.Series(label, rows.frame.index, dtype) for label in rows.labels)
        return np.array([self._met_with(actions, rows) for actions in each])

    def _met_with(self, actions: object, rows: Rows) -> BoolArray:
        columns = replace(rows.columns, frame=rows.frame.assign(**{rows.action.name: actions}))
        return meets(self.condition, replace(rows, columns=columns))

    def check(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        if weighting.plain.agreement is not None and len(log.rows.labels) != 2:
            yield Refusal(
                PacoppError,
                f"population={self.condition!r} needs the logger's chances of actions that were "
                "not taken, which Logged gives only for two actions. Give the whole behaviour "
                "policy, or leave behavior out to have it estimated.",
            )

    def account(self, fit: Fit) -> Account:
        if fit.weighting.ratios.as_taken:
            return Account()
        return Account(
            provisos=("no case is likelier to meet the population's condition than any here",),
            sentence=f"To speak for {self.whom}, each row was also weighted by the behaviour "
            "policy's chance of meeting that condition in its context.",
        )
