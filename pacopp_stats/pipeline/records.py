"""The frozen records that training and calibration give."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pacopp_stats.calibration.terms import Scored
from pacopp_stats.calibration.threshold import Evidence, Threshold
from pacopp_stats.common.arrays import BoolArray, FloatArray, IntArray, blocks, take_rows
from pacopp_stats.data.rows import Rows
from pacopp_stats.factors.chain import Account, Weighting
from pacopp_stats.learners.band import Band
from pacopp_stats.learners.choice import Learner
from pacopp_stats.prediction.finish import Finish
from pacopp_stats.prediction.predictor import Predictor
from pacopp_stats.sampling.groups import Grouping
from pacopp_stats.sampling.share import SharePlan
from pacopp_stats.sampling.units import Sampling
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.options import Options
from pacopp_stats.study.totals import Totals
from pacopp_stats.weights.caps import Cap, cap_weights
from pacopp_stats.weights.ratios import Ratios


@dataclass(frozen=True, eq=False)
class Scorer:
    """What the training rows settled, ready to score any other rows."""

    band: Band
    finish: Finish
    levels: tuple[float | None, float | None] = (None, None)  # of the quantiles that were fitted

    def __call__(
        self, rows: Rows, chosen: IntArray, ratios: Ratios, cap: Cap, sampling: Sampling
    ) -> Scored:
        """Score the chosen rows, whose ratios and units these are."""
        (weights,) = cap_weights(ratios, [cap])
        scores = np.full(len(chosen), np.nan)
        for block in blocks(len(chosen), 4):
            credited = np.flatnonzero(weights.credit[block] > 0)
            scores[block][credited] = np.inf
            known = credited[~np.isnan(rows.reward[chosen[block][credited]])]
            some = chosen[block][known]
            x = take_rows(rows.x, some)
            scores[block][known] = self.finish.score(self.band, x, rows.reward[some])
        if ratios.at_least is not None:
            wanted = (weights.credit > 0) & ~np.isnan(ratios.at_least)
            x, least = take_rows(rows.x, chosen[wanted]), ratios.at_least[wanted]
            ends = least, np.full(len(least), self.finish.high)
            scores[wanted] = np.maximum(*(self.finish.score(self.band, x, end) for end in ends))
        return Scored(chosen, scores, weights, sampling)


@dataclass(frozen=True, eq=False)
class ScoredGroup:
    """One group's calibration rows, and the rejection sample drawn from them."""

    ratios: Ratios
    everyone: Scored
    sample: Scored
    kept: Scored  # whichever of the two the method calibrates on
    cap: Cap
    cap_at: Callable[[float], Cap]  # the cap that a fit with another epsilon would choose
    lent: int  # units that were set aside to calibrate, and train instead
    plan: SharePlan | None


@dataclass(frozen=True, eq=False)
class Calibration:
    """How one group's threshold was reached."""

    found: Threshold
    evidence: Evidence
    sample: Evidence  # the paper's rejection sample, whichever method was used
    cap: Cap
    size: int  # units
    effective_size: float
    followers: int  # rows with credit
    excess: float
    miss_rate: float  # weighted, by rows
    shortfall: str  # why the threshold is infinite, if it is


@dataclass(frozen=True, eq=False)
class Fit:
    """Everything that was found for one target."""

    log: PreparedLog
    weighting: Weighting
    scorer: Scorer
    calibrations: tuple[Calibration, ...]
    counted: BoolArray  # the log's rows that carried weight in calibration
    totals: Totals
    compared: int = 1  # how many policies share delta

    def level(self, delta: float | None = None) -> float:
        """Of each group's test: its share of this delta, or of the fit's own."""
        return (delta or self.options.delta) / self.compared / len(self.calibrations)

    @property
    def grouping(self) -> Grouping:
        return self.log.split.grouping

    @property
    def short(self) -> list[tuple[object, Calibration]]:
        """The groups whose threshold is infinite."""
        pairs = zip(self.grouping.labels, self.calibrations, strict=True)
        return [(label, each) for label, each in pairs if each.shortfall]

    @cached_property
    def accounts(self) -> list[Account]:
        """What each factor of the weight says of itself."""
        return [factor.account(self) for factor in self.weighting.chain]

    @property
    def options(self) -> Options:
        return self.log.options

    @property
    def learner(self) -> Learner:
        """What fitted the band, which the options may have left to the training rows."""
        return self.options.learner.behind(self.scorer.band)

    @property
    def dropped_rewards(self) -> bool:
        """Whether rows were dropped for lack of a reward, which narrows whom results are for."""
        lacking = set(self.totals.missing) & set(self.log.reader.formula.outcomes)
        return self.options.missing == "drop" and bool(lacking)

    @property
    def gaps_name(self) -> str:
        """What the rows without a usable reward lack."""
        reader, counts = self.log.reader, self.totals.rows
        names = [reader.reward_name] * (counts["unrewarded"] > counts["unlogged"])
        names += reader.logged if counts["unlogged"] else ()
        return " or ".join(names) or reader.reward_name

    @property
    def thresholds(self) -> FloatArray:
        return np.array([calibration.found.threshold for calibration in self.calibrations])

    @property
    def predictor(self) -> Predictor:
        reader, band, finish = self.log.reader, self.scorer.band, self.scorer.finish
        schema = reader.schema.select([*reader.formula.contexts.columns, *self.grouping.columns])
        return Predictor(
            schema, reader.design, band, finish, self.grouping, self.thresholds, reader.domain
        )
