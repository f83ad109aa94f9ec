"""A call as it was understood, and its log made ready for any of its targets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pacopp_stats.behavior.estimation.inputs import Covariates, ModelRows
from pacopp_stats.behavior.features import Features
from pacopp_stats.behavior.loggers import UNNEEDED, Logger
from pacopp_stats.behavior.specs import stated_policies
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, Selection, thinned
from pacopp_stats.data.kinds import Role
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import listing
from pacopp_stats.formula.parsing import Formula
from pacopp_stats.policies import Learn, Learnt, Policy, StatusQuo
from pacopp_stats.policies.base import scenario
from pacopp_stats.prediction.domain import Domain
from pacopp_stats.sampling.share import SharePlan
from pacopp_stats.sampling.split import Split
from pacopp_stats.study.options import Options
from pacopp_stats.study.reader import Reader
from pacopp_stats.weights.ratios import Ratios

if TYPE_CHECKING:
    from pacopp_stats.factors.chain import Factor, TargetCases

# A model's weights are uneven, and its cap is typically about so many times a trial's bound.
_MODEL_DILUTION = 3


@dataclass(frozen=True, eq=False)
class Request:
    """A call's formula, targets and options, traced to the frame's columns."""

    formula: Formula
    asked: tuple[Policy, ...]  # the targets as given, or as learnt
    options: Options
    scope: Mapping[str, Any]
    behavior: object  # the option, with any terms parsed
    roles: dict[str, Role]
    hidden: tuple[str, ...]  # the columns that are not yet known when a new case arrives
    drivers: tuple[str, ...]  # the columns that some policy or behaviour model depends on
    domain: Domain
    action_condition: str | None  # the part of the population's condition that reads the action
    behaviors: tuple[object, ...]  # of each stage, as given

    @property
    def targets(self) -> tuple[Policy, ...]:
        return tuple(target.bare for target in self.asked)

    @property
    def policies(self) -> tuple[Policy, ...]:
        return *self.targets, *stated_policies(self.behavior)

    @property
    def weighed(self) -> tuple[Policy, ...]:
        """The targets that need a logger."""
        return tuple(target for target in self.targets if not isinstance(target, StatusQuo))

    @property
    def logged(self) -> tuple[str, ...]:
        """The columns that say what was done, and with what chance."""
        chances = (policy.chance_column for policy in self.policies if policy.chance_column)
        return self.formula.action, *chances

    @property
    def optional(self) -> tuple[str, ...]:
        """The columns in which a gap leaves the row in."""
        if self.options.missing not in ("reweight", "miss"):
            return ()
        optional = (*self.formula.outcomes, *self.logged)
        # With no contexts, a row that lacks its action is no more than an empty line.
        lone = set(self.roles) <= set(optional)
        lone = lone or self.action_condition is not None
        if self.formula.decisions:  # Later stages read the first action.
            return self.formula.outcomes
        return tuple(name for name in optional if not (lone and name == self.formula.action))

    @property
    def may_memorise(self) -> bool:
        """Whether a target could tell single rows apart, by code or by a column made for it."""
        named = {name for target in self.targets for name in target.columns(self.roles)}
        opaque = any(each.runs_code or each.tabled or each.chance_column for each in self.targets)
        return opaque or not named <= set(self.formula.contexts.columns)

    def share_plan(self, actions: int | None, groups: int) -> SharePlan:
        """For a log with so many actions and groups."""
        options = self.options
        if options.calibration is not None:
            return SharePlan(options.calibration)
        # The training rows then have more to do than to fit the band.
        learns = any(isinstance(each, Learn | Learnt) for a in self.asked for each in a.walk())
        if (
            learns
            or any(hasattr(each, "fit") for each in self.behaviors)
            or not options.method.lends
        ):
            return SharePlan(0.5)
        # A dose, or a target that starts from the log, finds some weight in every row.
        picks = any(not (each.relative or each.continuous) for each in self.weighed)
        modelled = self.weighed and isinstance(options.behavior, str | None)
        dilution = ((actions or 1) if picks else 1) * (_MODEL_DILUTION if modelled else 1)
        if self.action_condition is not None or options.case_weights is not None:
            dilution *= 2
        dilution *= 2 ** len(self.formula.decisions[1:4])
        thrifty, lent = options.learner.thrifty, bool(picks and actions and options.learner.borrows)
        return SharePlan(None, thrifty, lent, actions or 2, dilution, groups)

    def taught(self, frame: pd.DataFrame) -> BoolArray:
        """The frame's rows that some target was learnt from."""
        learnt = (part for each in self.asked for part in each.walk() if isinstance(part, Learnt))
        found = [part.fingerprint.find(frame) for part in learnt]
        return np.logical_or.reduce(found) if found else np.zeros(len(frame), dtype=bool)


@dataclass(frozen=True, eq=False)
class PreparedLog:
    """All that several targets can share."""

    request: Request
    reader: Reader
    rows: Rows
    split: Split
    features: Features
    logger: Logger = UNNEEDED
    # The factors that follow the action in every target's weight.
    factors: tuple[Factor, ...] = ()
    steps: tuple[Passage, ...] = ()  # that follow those, if there are several stages
    # Of a partitioned log, `rows` are a sample, and each of its calibration rows stands for many.
    partitioned: bool = False
    stands_for: float = 1.0

    @property
    def options(self) -> Options:
        return self.request.options

    @property
    def pinned(self) -> Request:
        """The request, with any horizon that was chosen for it given."""
        formula = self.request.formula
        survival = formula.survival and replace(formula.survival, horizon=self.reader.horizon)
        return replace(self.request, formula=replace(formula, survival=survival))

    def scenario(self, asked: Policy) -> str:
        """The target as a clause that can end a title."""
        actions = [each.action for each in self.request.formula.decisions]
        if not actions or asked == StatusQuo():
            return scenario(asked.bare, self.rows.action.name)
        return scenario(asked, listing(actions, quote=False))

    @property
    def contexts(self) -> Covariates:
        return self.features.contexts(self.rows)

    @property
    def sets_aside(self) -> bool:
        """Whether a complete row could be outside the population."""
        return self.request.domain.narrows or self.options.weights is not None

    @property
    def target_cases(self) -> TargetCases | None:
        return next((each.cases for each in self.factors if hasattr(each, "cases")), None)

    def by_row(self, weight: FloatArray) -> FloatArray:
        """Each row's own weight, from that with which it enters its unit's term."""
        scale = self.split.sampling.row_scale()
        return weight * scale if np.ndim(scale) else weight

    def members(self) -> tuple[Rows, FloatArray | None]:
        """The population's cases, and what each counts for unless they count equally."""
        if (cases := self.target_cases) is not None:
            return cases.rows, None
        ratios = Ratios.unweighted(len(self.rows))
        for factor in self.factors:
            ratios = factor.apply(ratios, self.rows) if factor.picks_cases else ratios
        return self.rows, None if ratios.members is None else self.by_row(ratios.members)

    @property
    def halves(self) -> BoolArray:
        """Two sets of whole units, of which each can test what the other suggests."""
        if self.split.withheld or self.split.plan is None or self.split.plan.fixed:
            return self.split.calibrating
        return self.split.sampling.alternate(len(self.rows))

    def model_rows(self, split: Split | None = None) -> ModelRows:
        """The rows that choose and fit a model of the log."""
        split = split or self.split
        fitted = self.options.method.modelled(split)
        group = split.group if len(split.grouping) > 1 else None
        some = None if isinstance(fitted, slice) else fitted
        return ModelRows(split.positions(fitted), some, split.sampling, group)

    def rewarded(self, most: int, among: Selection = slice(None)) -> IntArray:
        """At most so many of the rows that have a reward."""
        rows = self.split.positions(among)
        rows = rows[~np.isnan(self.rows.reward[rows])]
        return rows[thinned(len(rows), most)]


@dataclass(frozen=True, eq=False)
class Passage:
    """Something that must happen after the first action: a later one, or that a person stays.

    It has a log of its own, whose contexts are all that came before it.
    """

    log: PreparedLog
    rows: IntArray  # where that log's rows are among the first stage's
    stage: int | None = None  # whose action it is; None for staying
    undecided: str = ""  # in words, where that action was not due
