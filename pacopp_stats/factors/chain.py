"""A row's weight as a chain of factors.

The first factor is the action: its chance under the target, over that under the logger. Each later
one makes up for something else that had to happen for the row to be of use, such as that its reward
was recorded. Given all before it, a factor has mean 1. The population's factors are the
exception: they may have any mean, since only the sign of the terms' mean is tested.

A factor carries its own checks and words. So the fit, Dask, `evaluate`, the analyses and the
summary all go through the chain, and none knows which factors are in it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from pacopp_stats.behavior.estimation.inputs import Covariates
from pacopp_stats.behavior.loggers import LinearPredictor, Logger
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Matrix
from pacopp_stats.common.findings import Finding, Verdict
from pacopp_stats.data.rows import Rows
from pacopp_stats.policies import Policy
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.weights.caps import Cap
from pacopp_stats.weights.ratios import Ratios

if TYPE_CHECKING:
    from pacopp_stats.pipeline.records import Fit


@dataclass(frozen=True)
class Account:
    """What one factor has to say in the summary and the report."""

    assumptions: tuple[str, ...] = ()
    # Those about the rows that were dropped, which are listed last.
    provisos: tuple[str, ...] = ()
    # What was estimated, and what an assumption that cannot be checked may cost.
    basis: str = ""
    caveat: str = ""
    sentence: str = ""  # for the Methods paragraph
    verdicts: tuple[Verdict, ...] = ()
    # Labelled lines of the summary: on what the limits are for, and on the models.
    scope: tuple[tuple[str, str], ...] = ()
    models: tuple[tuple[str, str], ...] = ()
    remedy: str = ""  # for any share that it leaves `unseen`


@dataclass(frozen=True, eq=False)
class TargetCases:
    """A population that is not the log's own rows."""

    rows: Rows
    contexts: Covariates
    need: FloatArray  # the weight that a row of the log would need to stand for each
    # How many more have a level that the log lacks, and lack a context.
    unseen: int
    lacking: int

    @property
    def usable(self) -> float:
        return len(self.rows) / (len(self.rows) + self.unseen + self.lacking)


class Factor(ABC):
    """One factor of the weight, fitted and ready for any rows."""

    # Whether it says whom the promise is for, and not what had to happen for a row to be of use.
    picks_cases: ClassVar[bool] = False

    @property
    def whom(self) -> str:
        """The population that it speaks for."""
        return ""

    def apply(self, before: Ratios, rows: Rows) -> Ratios:
        """The product so far, times this factor, which by default is 1."""
        return before

    @abstractmethod
    def account(self, fit: Fit) -> Account: ...

    def check(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        """Whether the log bears it out."""
        yield from ()

    def explain(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        """Given an infinite threshold, any reason why more rows would not mend it."""
        yield from ()

    def predictors(self, rows: Rows) -> Iterator[LinearPredictor[Factor]]:
        """Those of any model that it rests on, each giving the factor as it is when nudged."""
        yield from ()

    def completed(self, log: PreparedLog, chosen: IntArray, reward: FloatArray) -> FloatArray:
        """These rows' rewards as a band should learn them. No other row's may be read."""
        return reward

    def spared(self, rows: Rows, parts: Matrix) -> Matrix | float:
        """If it reads the outcome: what fitting it adds to the errors of these weighted parts."""
        return 0.0

    def unseen(self, log: PreparedLog, weighting: Weighting) -> float:
        """The share of the target whose outcome it hides for good."""
        return 0.0


def training_rewards(log: PreparedLog, chain: Sequence[Factor], chosen: IntArray) -> FloatArray:
    """All rows' rewards, with those of the chosen ones ready to be learnt from."""
    reward = log.rows.reward
    if log.rows.censored is not None and len(chosen := chosen[~np.isnan(reward[chosen])]):
        reward = reward.copy()
        for factor in chain:
            reward[chosen] = factor.completed(log, chosen, reward[chosen])
    return reward


def compose(chain: Sequence[Factor], rows: Rows) -> tuple[Ratios, Ratios]:
    """The first factor, and the product of all. No weight is put together anywhere else."""
    plain = ratios = chain[0].apply(Ratios.unweighted(len(rows)), rows)
    for factor in chain[1:]:
        ratios = factor.apply(ratios, rows)
    return plain if ratios.members is None else replace(plain, members=ratios.members), ratios


@dataclass(frozen=True, eq=False)
class Weighting:
    """One target's weights on a log's rows."""

    asked: Policy  # as given, or as learnt
    logger: Logger  # that the weights rest on
    chain: tuple[Factor, ...]
    plain: Ratios
    ratios: Ratios
    caps: tuple[Cap, ...]  # one for each group
    supremum: float  # the paper's b, or infinity
    lent: IntArray  # the calibration rows that train the band instead
    verdicts: tuple[Verdict, ...] = ()  # of the checks that it passed
    gamma: float = 1.0  # the factor by which hidden confounding may change an action's odds

    @property
    def policy(self) -> Policy:
        return self.asked.bare

    @property
    def weight(self) -> FloatArray:
        """What each row's reward stands for."""
        return self.ratios.for_outcome(self.ratios.weight)

    @property
    def flexible(self) -> bool:
        """Whether a model's chances on its own training rows are too good to use in a mean."""
        return self.logger.traits.flexible or any(each.flexible for each in self.later)

    @property
    def later(self) -> list[Weighting]:
        """Those of the steps that follow the first action."""
        return [each.weighting for each in self.chain if hasattr(each, "weighting")]

    def unseen(self, log: PreparedLog) -> float:
        return sum(factor.unseen(log, self) for factor in self.chain)

    @property
    def strays(self) -> BoolArray:
        """The rows whose stated chance is too small to be believed."""
        return max(self.caps, key=lambda cap: max(cap.value, cap.believed)).strays(self.ratios)

    def per_case(self, rows: Rows) -> Ratios:
        """The first stage's weights, as they would be if every case of the log counted equally."""
        if self.ratios.population is None and not self.later:
            return self.ratios
        first = self.chain[: len(self.chain) - len(self.later)]
        return compose([each for each in first if not each.picks_cases], rows)[1]

    def on(self, rows: Rows) -> Weighting:
        """The same chain and caps, on other rows."""
        plain, ratios = compose(self.chain, rows)
        return replace(self, plain=plain, ratios=ratios)
