"""The rows that a mean is taken over, and what it rests on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pacopp_stats.common.arrays import BoolArray, FloatArray
from pacopp_stats.data.labels import find_label
from pacopp_stats.diagnostics.audience import audience_fields
from pacopp_stats.diagnostics.guarantee import guarantee
from pacopp_stats.errors import PacoppError
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.sampling.units import Sampling
from pacopp_stats.study.log import PreparedLog


@dataclass(frozen=True, eq=False)
class Cases:
    """Some of a log's rows. Each unit among them counts equally, as in the promise."""

    chosen: BoolArray
    sampling: Sampling  # of all the log's rows
    words: str  # which they are, to end a title

    @classmethod
    def of(cls, log: PreparedLog, group: object) -> Cases:
        """All the rows, or one group's."""
        split, grouping = log.split, log.split.grouping
        if group is None:
            return cls(np.ones(len(log.rows), dtype=bool), split.sampling, "")
        if (place := find_label(group, grouping.labels)) is None:
            template = "{column} is one of {labels}"
            known = grouping.phrase(template, *grouping.labels, otherwise="it has no by=")
            raise PacoppError(
                f"group={group!r} is not a group of this fit: {known}. Leave it out for all rows."
            )
        words = grouping.phrase(", where {column} is {labels}", grouping.labels[place])
        return cls(split.group == place, split.sampling, words)

    def among(self, rows: BoolArray) -> Cases:
        return replace(self, chosen=self.chosen & rows)

    def shares(self) -> FloatArray:
        """What each of the log's rows counts for in a mean."""
        shares = self.sampling.shares_among(self.chosen)
        return shares / (shares.sum() or 1)

    def unit_means(self, values: FloatArray) -> FloatArray:
        return self._chosen_units.sums(
            (self.sampling.shares_among(self.chosen) * values)[self.chosen]
        )

    @cached_property
    def _chosen_units(self) -> Sampling:
        return self.sampling.take(np.flatnonzero(self.chosen))


def held_out(fit: Fit, cases: Cases) -> Cases:
    """Those of the cases that neither the target nor a flexible logger may have seen."""
    split = fit.log.split
    return cases.among(split.calibrating) if split.withheld or fit.weighting.flexible else cases


def without_strays(fit: Fit, cases: Cases) -> Cases:
    """The cases that an estimate can use: one stray weight would otherwise be all of it."""
    return held_out(fit, cases).among(~fit.weighting.strays)


def grounds(fit: Fit) -> tuple[tuple[str, str], ...]:
    """The fields that say whom a mean is for, and what the weights rest on."""
    return *audience_fields(fit), ("Holds only if", _conditions(fit))


def _conditions(fit: Fit) -> str:
    text = f"{guarantee(fit).conditions}.{fit.log.split.sampling.words.mean}"
    if fit.log.split.withheld:
        text += " Only the calibration rows are used, since the policy may have seen the others."
    if fit.dropped_rewards:
        text += f" This is only for cases whose {fit.log.reader.reward_name} would be recorded."
    return text
