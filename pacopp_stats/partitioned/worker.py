"""What is done to one partition, by the same stages that serve a log in memory."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pacopp_stats.behavior.strata import Stratified
from pacopp_stats.common.arrays import FloatArray
from pacopp_stats.common.findings import Finding
from pacopp_stats.data.frames import as_frame
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.partitioned.grid import ScoreGrid, merged
from pacopp_stats.partitioned.sample import Draw, fingerprint, within
from pacopp_stats.pipeline.conclude import group_sums, score_groups
from pacopp_stats.pipeline.records import Scorer
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.reader import Reader
from pacopp_stats.study.totals import Totals, total_log

# Weights are rounded down to this for the test of their mean.
_WEIGHT_STEP = 1 / 1024


@dataclass(frozen=True, eq=False)
class Plan:
    """All that the sample settled. Its log holds a few rows only, so that it travels light."""

    log: PreparedLog
    weighting: Weighting
    scorer: Scorer
    draw: Draw
    grids: tuple[ScoreGrid, ...] = ()

    def at(self, frame: pd.DataFrame, start: int) -> tuple[PreparedLog, Weighting]:
        """The log and its weights, on the partition that starts here."""
        log, weighting = self.log, self.weighting
        rows = log.reader.read(as_frame(frame))
        calibrating = np.ones(len(frame), dtype=bool)
        calibrating[within(self.draw.training, start, len(frame))] = False
        calibrating = calibrating[rows.columns.position]
        codes = log.split.grouping.codes(rows.frame)
        # A group that the sample lacks is predicted as the whole range, and calibrates nothing.
        split = replace(log.split, calibrating=calibrating & (codes >= 0), group=codes.clip(0))
        if not len(rows):
            nothing = weighting.plain.take(slice(0))
            weighting = replace(weighting, plain=nothing, ratios=nothing)
            return replace(log, rows=rows, split=split), weighting
        rows = log.logger.with_blanks_drawn(rows)
        return replace(log, rows=rows, split=split), weighting.on(rows)


@dataclass(frozen=True, eq=False)
class PartTotals:
    """What some partitions come to. Each list has an item for each group."""

    totals: Totals
    mark: int
    weights: pd.Series  # the number of rows with each plain weight
    evidence: list[pd.DataFrame]
    samples: list[pd.DataFrame]
    sums: FloatArray
    findings: tuple[Finding, ...] = ()

    def __add__(self, other: PartTotals) -> PartTotals:
        if not (self.evidence and other.evidence):
            some = self if self.evidence else other
            return replace(some, totals=self.totals + other.totals, mark=self.mark + other.mark)
        return PartTotals(
            self.totals + other.totals,
            self.mark + other.mark,
            self.weights.add(other.weights, fill_value=0),
            list(map(merged, self.evidence, other.evidence, strict=True)),
            list(map(merged, self.samples, other.samples, strict=True)),
            self.sums + other.sums,
            self.findings or other.findings,
        )


def report_on(plan: Plan, frame: pd.DataFrame, start: int) -> PartTotals:
    log, weighting = plan.at(frame, start)
    training = within(plan.draw.training, start, len(frame))
    mark = fingerprint(log.rows.source[plan.draw.required].take(training))
    if not len(log.rows):
        return PartTotals(Totals.of_dropped(log.rows), mark, pd.Series(), [], [], np.zeros(0))
    rng = log.options.rng("calibration rows kept", start)
    pairs = list(zip(plan.grids, score_groups(log, weighting, plan.scorer, rng), strict=True))
    plain, weight = weighting.plain, weighting.ratios.weight
    return PartTotals(
        total_log(log, plain, weight, relative=weighting.policy.relative, like=plan.log),
        mark,
        pd.Series(np.floor(plain.weight / _WEIGHT_STEP) * _WEIGHT_STEP).value_counts(sort=False),
        [grid.count(group.everyone, round_terms=True) for grid, group in pairs],
        [grid.count(group.sample, round_terms=False) for grid, group in pairs],
        np.array([group_sums(group.everyone) for _, group in pairs]),
        tuple(log.logger.findings(log.rows)),
    )


def count_strata(
    shared: tuple[Reader, tuple[str, ...]], frame: pd.DataFrame, start: int
) -> list[pd.DataFrame]:
    """The actions taken in each stratum, as strata by actions."""
    reader, columns = shared
    rows = reader.read(as_frame(frame))
    rows = rows.take(np.flatnonzero(~reader.unlogged(rows.frame)))
    if not len(rows):
        return []
    seen = Stratified.count(columns, rows)
    return [pd.DataFrame(seen.counts.T, seen.strata)]
