"""Which rows train and which calibrate, and the group and unit of each."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray, IntArray, Selection, members
from pacopp_stats.errors import DataError, PolicyError, counted
from pacopp_stats.sampling.groups import Grouping
from pacopp_stats.sampling.share import SharePlan
from pacopp_stats.sampling.units import Sampling


@dataclass(frozen=True, eq=False)
class Split:
    """An item of each array for every usable row of a log."""

    calibrating: BoolArray
    sampling: Sampling
    grouping: Grouping
    group: IntArray
    # Whether a target may have seen the training rows, so that only the others can judge it.
    withheld: bool = False
    # Whether it may even know them one by one, so that its weights mean nothing there.
    memorised: bool = False
    plan: SharePlan | None = None  # None for a mask
    moment: IntArray | None = None  # for rows in time, the rank of each one's time

    @cached_property
    def training(self) -> IntArray:
        return np.flatnonzero(~self.calibrating)

    @property
    def checked(self) -> Selection:
        """The rows whose actions can be set against the target."""
        return np.flatnonzero(self.calibrating) if self.memorised else slice(None)

    def positions(self, rows: Selection) -> IntArray:
        return np.arange(len(self.group))[rows] if isinstance(rows, slice) else rows

    def take(self, rows: IntArray) -> Split:
        sampling, group = self.sampling.take(rows), self.group[rows]
        calibrating, moment = self.calibrating[rows], self.moment
        moment = None if moment is None else moment[rows]
        return replace(self, calibrating=calibrating, sampling=sampling, group=group, moment=moment)

    def latest(self, rows: IntArray) -> IntArray:
        """Those training rows that best foretell the others: in time, the later half."""
        if self.moment is None or not len(rows):
            return rows
        return rows[self.moment[rows] >= np.median(self.moment[rows])]

    def as_promised(self, rows: Selection = slice(None)) -> Selection:
        """These rows, with each unit counting equally, as in the promise.

        Where actions vary with cluster size, a model that is right by rows is wrong by clusters.
        """
        return self.sampling.evenly(rows, self.group)

    def by_group(self, *, calibrating: bool) -> list[IntArray]:
        """Each group's training or calibration rows."""
        rows = np.flatnonzero(self.calibrating) if calibrating else self.training
        if len(self.grouping) == 1:
            return [rows]
        return [rows[part] for part in members(self.group[rows], len(self.grouping))]


def draw_split(
    sampling: Sampling, plan: SharePlan, taught: BoolArray, rng: np.random.Generator
) -> BoolArray:
    """The rows of a random share of the units. Those that `taught` a target all train."""
    free = sampling.sums(taught) == 0
    wanted = plan.calibrating(len(free))
    calibrating = np.zeros(len(free), dtype=bool)
    calibrating[free] = rng.permutation(np.arange(free.sum()) < wanted)
    return sampling.spread(calibrating)


def require_two_parts(
    calibrating: BoolArray, sampling: Sampling, taught: BoolArray, frame: pd.DataFrame
) -> None:
    """Raise unless the two parts are independent of each other, and neither is empty."""
    sampling.require_whole(calibrating, frame)
    if taught.any() and (taught[calibrating].any() or not calibrating.any()):
        raise PolicyError(
            f"the policy was learnt from {counted(int(taught.sum()), 'row')} of this log, and "
            + ("the mask marks some of them" if calibrating.any() else "no others are free")
            + " to calibrate, which would flatter it. Calibrate on rows that it has not seen."
        )
    if calibrating.all() or not calibrating.any():
        raise DataError(
            f"of {counted(len(frame), 'usable row')}{sampling.held_in()}, {calibrating.sum():,} "
            "would calibrate, but some must fit the limits and others calibrate them. Give a "
            "larger log, or a mask with both True and False."
        )
