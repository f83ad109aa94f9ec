"""The rows that a mean is taken over, and bounds on a mean that hold at any sample size."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from pacopp_stats.actions import Categorical
from pacopp_stats.arrays import BoolArray, FloatArray, IntArray
from pacopp_stats.behavior import Modelled
from pacopp_stats.calibration import mean_lower_bound
from pacopp_stats.design import find_label
from pacopp_stats.diagnostics.guarantee import guarantee
from pacopp_stats.errors import PacoppError, listing
from pacopp_stats.model import Fit, Study
from pacopp_stats.policies import Logged, StatusQuo
from pacopp_stats.stages.weigh import choose_caps
from pacopp_stats.units import members, unit_means
from pacopp_stats.weights import Cap, cap_weights


@dataclass(frozen=True, eq=False)
class Cases:
    """Some of a study's rows. Each cluster among them counts equally, as in the promise."""

    chosen: BoolArray
    unit: IntArray | None  # of all the study's rows
    words: str  # which they are, to end a title

    @classmethod
    def of(cls, study: Study, group: object) -> "Cases":
        """All the rows, or one group's."""
        split, by = study.split, study.options.by
        if group is None:
            return cls(np.ones(len(study.rows), dtype=bool), split.unit, "")
        place = None if by is None else find_label(group, split.groups)
        if place is None:
            known = "it has no by=" if by is None else f"{by} is one of {listing(split.groups)}"
            raise PacoppError(
                f"group={group!r} is not a group of this fit: {known}. Leave it out for all rows."
            )
        return cls(split.group == place, split.unit, f", where {by} is {split.groups[place]!r}")

    def among(self, rows: BoolArray) -> "Cases":
        return Cases(self.chosen & rows, self.unit, self.words)

    def shares(self) -> FloatArray:
        """What each of the study's rows counts for in a mean."""
        shares = self.chosen.astype(float)
        if self.unit is not None:
            shares /= np.maximum(np.bincount(self.unit, shares), 1)[self.unit]
        return shares / (shares.sum() or 1)

    def unit_means(self, values: FloatArray) -> FloatArray:
        unit = None if self.unit is None else self.unit[self.chosen]
        return unit_means(values[self.chosen], unit)

    def lower_bound(self, values: FloatArray, alpha: float) -> float:
        """Gaffke's bound on the mean of values that are never negative."""
        means = self.unit_means(values)
        positive = means[means > 0]
        counts = np.append(np.ones(len(positive)), len(means) - len(positive))
        return mean_lower_bound(np.append(positive, 0.0), alpha, counts)


def overfitted(fit: Fit) -> bool:
    """Whether the training rows' weights come from a flexible model of those very rows."""
    logger = fit.study.logger
    weighted = not isinstance(fit.weighting.policy, StatusQuo)
    return weighted and isinstance(logger, Modelled) and logger.flexible


def unrecorded(fit: Fit) -> bool:
    """Whether some rewards are missing, and nothing is assumed of them."""
    return fit.study.recording is None and bool(fit.tally.rows["unrewarded"])


def chance_taken(study: Study) -> FloatArray:
    """The logger's chance of each row's action, which is discrete."""
    rows, behavior = study.rows, study.options.behavior
    if isinstance(behavior, Logged):
        return behavior.chance(rows, of_logger=True)
    assert study.logger is not None
    return cast(Categorical, study.logger.actions(rows)).chance(rows.action.values)


def credit(fit: Fit) -> FloatArray:
    """The part of each recorded row's weight that can be believed: all of it, unless it is fitted.

    A bound from below stays valid under any smaller weight, and one overstated weight breaks it.
    """
    study, ratios = fit.study, fit.weighting.ratios
    caps = choose_caps(study, ratios) if fit.options.method.rejects else fit.weighting.caps
    found = np.empty(len(ratios))
    for cap, rows in zip(caps, members(study.split.group, len(caps)), strict=True):
        # The excess is not needed, and a complete cap spares computing it.
        found[rows] = cap_weights(ratios.take(rows), [Cap(cap.value, complete=True)])[0].credit
    return np.where(np.isnan(study.rows.reward), 0, found)


def conditions(fit: Fit) -> str:
    """What the weights rest on, and whom a mean is for."""
    options, reader = fit.options, fit.study.reader
    text = f"{guarantee(fit).conditions}."
    if options.cluster is not None:
        text += f" Each {options.cluster} counts equally."
    if fit.dropped_rewards:
        text += f" This is only for cases whose {reader.reward_name} would be recorded."
    return text
