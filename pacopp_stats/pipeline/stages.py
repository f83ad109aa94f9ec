"""The steps after the first action: who stays, who has a decision to make, and what is done.

Each is traced and prepared as a log of its own, on the first stage's split, with all that came
before it as its contexts.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pacopp_stats.behavior.specs import stated_policies
from pacopp_stats.common.arrays import BoolArray, IntArray
from pacopp_stats.common.findings import Heed, announce_refusal
from pacopp_stats.data.columns import read_columns
from pacopp_stats.errors import DataError, counted
from pacopp_stats.formula.stages import Decision
from pacopp_stats.pipeline.attendance import (
    find_undecided,
    no_action,
    refuse_unlike_leavers,
    with_stand_ins,
)
from pacopp_stats.pipeline.trace import trace, unknown_at
from pacopp_stats.policies import StatusQuo
from pacopp_stats.policies.regimes import at_stage
from pacopp_stats.study.log import Passage, PreparedLog, Request
from pacopp_stats.study.options import Options

type Prepare = Callable[[Request, pd.DataFrame, Heed, BoolArray], PreparedLog]
_MOST_LABELS = 20  # A number with more values, which no policy says is a label, is a dose.


def with_later_stages(log: PreparedLog, prepare: Prepare) -> PreparedLog:
    """The log with its steps. Whoever left has no usable reward."""
    walk = _Walk(
        log,
        prepare,
        log.rows.source.take(log.rows.columns.position),
        np.arange(len(log.rows)),
        [log.request],
    )
    for place in range(1, len(log.request.formula.decisions)):
        walk.decide(place)
    reward = np.full(len(log.rows), np.nan)
    reward[walk.rows] = log.rows.reward[walk.rows]
    walk.keep(~np.isnan(reward[walk.rows]), log.reader.reward_name, len(walk.decisions) - 1)
    return replace(log, rows=replace(log.rows, reward=reward), steps=tuple(walk.steps))


@dataclass(eq=False)
class _Walk:
    """The people who are still in the study, and the steps so far."""

    log: PreparedLog
    prepare: Prepare
    frame: pd.DataFrame
    rows: IntArray
    earlier: list[Request]  # of each decision so far
    steps: list[Passage] = field(default_factory=list)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        return self.log.request.formula.decisions

    def decide(self, place: int) -> None:
        action, whole = self.decisions[place].action, self.log.request
        targets = [at_stage(each, place) for each in whole.asked]
        future = unknown_at(whole.formula, whole.asked, whole.behaviors, place)
        options = replace(self._options(), behavior=whole.behaviors[place], missing="miss")
        text = f"{whole.formula.left} ~ {self._history(place, place)} | `{action}`"
        rewarded = whole.formula.reward is not None
        request = trace(
            text, self.frame, targets, options, whole.scope, needs_reward=rewarded, future=future
        )

        request, recorded = self._carrying(request), ~np.isnan(self.log.rows.reward[self.rows])
        undecided, where = find_undecided(request, self.frame, recorded)
        self.frame = with_stand_ins(request, self.frame, undecided)
        columns = read_columns(self.frame, request.roles, optional=request.optional)
        undecided = undecided[columns.position]
        self.keep(
            np.isin(np.arange(len(self.frame)), columns.position), f"stage {place + 1}", place - 1
        )
        acted = columns.frame[list(request.logged)].notna().all(axis=1).to_numpy()
        self.keep(acted | undecided, action, place - 1, place)
        due = acted[acted | undecided]
        self.earlier.append(request)
        if undecided.any() and place + 1 < len(self.decisions):
            where += f" (later stages read {action} there as {no_action(columns.frame[action])!r})"
        if request.weighed:
            own = self._prepared(request, self.frame[due], self.rows[due])
            self.steps.append(Passage(replace(own, factors=()), self.rows[due], place, where))
        if undecided.any():
            taken = columns.frame[action][acted | undecided]
            filled = taken.to_numpy(
                float if taken.dtype == float else object, na_value=no_action(taken)
            )
            self.frame = self.frame.assign(**{action: filled})

    def keep(self, stays: BoolArray, name: str, acted: int, known: int | None = None) -> None:
        """Go on with those who stay, whose chance may depend on the actions and contexts so far."""
        if stays.all():
            return
        missing, lacking = self.log.options.missing, counted(int((~stays).sum()), "row")
        if missing == "raise" or not stays.any():
            raise DataError(
                f"{name} is missing or incomplete in {lacking} of {len(stays):,}, "
                + (
                    "and missing='raise'. Fill them, or choose another setting."
                    if stays.any()
                    else "so there is nothing to fit. Check how its columns were read."
                )
            )
        if missing == "reweight":
            mark = name.replace("`", "")
            frame = self.frame.assign(**{mark: np.where(stays, 0.0, np.nan)})
            history, action = self._history(acted, known or acted), self.decisions[acted].action
            text = f"`{mark}` ~ {history} | `{action}`"
            options = replace(self._options(), behavior=None, reward_range=(-np.inf, np.inf))
            request = trace(text, frame, [StatusQuo()], options, self.log.request.scope)
            own = self._prepared(self._carrying(request), frame, self.rows)
            refuse_unlike_leavers(own, self.log.rows.reward[self.rows], self.log.reader.reward_name)
            factors = tuple(each for each in own.factors if not each.picks_cases)
            self.steps.append(Passage(replace(own, factors=factors), self.rows))
        self.frame, self.rows = self.frame[stays], self.rows[stays]

    def _carrying(self, request: Request) -> Request:
        """Whatever an earlier policy or logger read is part of the history too."""
        roles = {name: each.roles[name] for each in self.earlier for name in each.drivers}
        drivers = tuple(dict.fromkeys((*request.drivers, *roles)))
        return replace(request, roles=roles | request.roles, drivers=drivers)

    def _options(self) -> Options:
        """The first stage has settled whom the promise is for."""
        options = self.log.options
        return replace(
            options, action=None, population=None, weights=options.case_weights, calibration=None
        )

    def _prepared(self, request: Request, frame: pd.DataFrame, rows: IntArray) -> PreparedLog:
        own = self.prepare(request, frame, announce_refusal, self.log.split.calibrating[rows])
        first = self.log.split
        memorised = first.withheld and request.may_memorise
        return replace(own, split=replace(own.split, withheld=first.withheld, memorised=memorised))

    def _history(self, acted: int, known: int) -> str:
        """The contexts up to one stage, and the actions before another."""
        terms = [f"({each.contexts})" for each in self.decisions[: known + 1]]
        for place, each in enumerate(self.decisions[:acted]):
            terms.append(f"`{each.action}`" if self._is_number(place) else f"C(`{each.action}`)")
        return " + ".join(terms)

    def _is_number(self, place: int) -> bool:
        """Whether an action serves as a context as it is: a dose does, and so does a 0 or 1."""
        whole, column = self.log.request, self.frame[self.decisions[place].action]
        policies = (
            *(at_stage(each, place) for each in whole.asked),
            *stated_policies(whole.behaviors[place]),
        )
        kinds, count = {each.continuous for each in policies}, column.nunique()
        return True in kinds or count <= 2 or (False not in kinds and count > _MOST_LABELS)
