"""`pacopp` on a Dask frame, and a result whose log stays on the cluster."""

import itertools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta, meta_nonempty

from pacopp_stats.behavior.strata import Stratified
from pacopp_stats.checks.weights import believed, check_high_mean
from pacopp_stats.common.findings import announce
from pacopp_stats.data.frames import as_frame, require_columns
from pacopp_stats.data.limits import MAX_ACTIONS
from pacopp_stats.diagnostics.rows import augment
from pacopp_stats.errors import DataError, PolicyError
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.partitioned.grid import ScoreGrid, as_evidence
from pacopp_stats.partitioned.sample import Draw, Parts, draw_sample, opaque
from pacopp_stats.partitioned.worker import PartTotals, Plan, count_strata, report_on
from pacopp_stats.pipeline.conclude import (
    Counts,
    calibrate_groups,
    score_groups,
)
from pacopp_stats.pipeline.narrowing import narrowed
from pacopp_stats.pipeline.prepare import prepare
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.pipeline.trace import trace
from pacopp_stats.pipeline.train import train
from pacopp_stats.pipeline.vet import review, vet_target
from pacopp_stats.policies import Policy
from pacopp_stats.prediction.predictor import Predictor
from pacopp_stats.result import PacoppResult
from pacopp_stats.study.log import PreparedLog, Request
from pacopp_stats.study.options import Options, refuse_on_dask
from pacopp_stats.study.reader import check_gaps

_FEW_ROWS = 50


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedResult(PacoppResult):
    """A `PacoppResult` whose `predict()` and `augment()` give lazy Dask frames."""

    _data: Any
    _plan: Plan

    def augment(self) -> Any:
        settled = self._fit.predictor, self._plan
        frames, shared = self._data.to_delayed(), opaque(settled)
        starts = itertools.accumulate(map(dask.delayed(len), frames[:-1]), initial=0)
        parts = [dask.delayed(_augment)(shared, *part) for part in zip(frames, starts, strict=True)]
        meta = _augment(settled, make_meta(self._data), 0)
        return dd.from_delayed(parts, meta=meta, verify_meta=False)

    def _or_log(self, data: object) -> object:
        return self._data if data is None else data


def _augment(settled: tuple[Predictor, Plan], frame: pd.DataFrame, start: int) -> pd.DataFrame:
    predictor, plan = settled
    log, weighting = plan.at(frame, start)
    weight = weighting.ratios.weight
    return augment(predictor, log, weighting, log.split.calibrating & (weight > 0))


def fit_partitions(
    formula: str, data: Any, policy: Policy, options: Options, scope: Mapping[str, Any]
) -> PartitionedResult:
    example = as_frame(meta_nonempty(make_meta(data)))
    refuse_on_dask(options, policy, formula)
    request = trace(formula, example, [policy], options, scope)
    options, parts = request.options, Parts.count(_columns_in_use(data, example, request))
    draw = Draw.plan(request, example, parts.size)
    sample, mark = draw_sample(parts, draw)
    again = partial(_prepare_sample, sample=sample, draw=draw, parts=parts)
    log, weighting = narrowed(again(request), policy, again)
    weighting = replace(weighting, verdicts=announce(vet_target(log, weighting)))
    if not weighting.ratios.opaque:
        # The sample's contexts do not bound the weights in the rest of the log.
        weighting = replace(weighting, supremum=weighting.ratios.ceiling or np.inf)
    plan = _lightened(Plan(log, weighting, train(log, weighting), draw))

    fit, report = _calibrate(log, weighting, plan, parts)
    if report.mark != mark:
        raise DataError(
            "the Dask frame gave its rows in another order when it was read again, as it may after "
            "a shuffle or a merge, so training rows would have been used to calibrate. Write it to "
            "Parquet and read that, or call persist() on it."
        )
    totals = fit.totals
    announce(report.findings)
    announce(check_gaps(totals.missing, totals.used, totals.used + totals.dropped, options))
    weights = believed(report.weights.index.to_numpy(), weighting.caps)
    announce(check_high_mean(log, policy, weights, report.weights.to_numpy(int)))
    announce(review(fit))
    return PartitionedResult(fit, data, plan)


def _columns_in_use(data: Any, example: pd.DataFrame, request: Request) -> Any:
    """Only these are read from disk, unless a policy's function may want any of them."""
    require_columns(example, request.roles)
    if any(policy.runs_code for policy in request.policies):
        return data
    return data[list(data.columns[example.columns.isin(list(request.roles))])]


def _prepare_sample(
    request: Request, sample: pd.DataFrame, draw: Draw, parts: Parts
) -> PreparedLog:
    calibrating = ~sample.index.isin(draw.training)
    stands_for = (parts.size - len(draw.training)) / max(len(draw.sampled) - len(draw.training), 1)
    log = replace(
        prepare(request, sample, announce, calibrating), partitioned=True, stands_for=stands_for
    )
    if log.rows.many_labels:
        raise DataError(
            f"{log.rows.action.name!r} has over {MAX_ACTIONS} actions, which a sample of a Dask "
            "frame cannot list. Merge them, or, if the log fits in memory, pass data.compute()."
        )
    if not isinstance(log.logger, Stratified):
        return log
    counts = pd.concat(parts.fold(count_strata, (log.reader, log.logger.columns), operator.add))
    counts = counts.groupby(level=list(range(counts.index.nlevels)), observed=True).sum()
    return replace(log, logger=replace(log.logger, strata=counts.index, counts=counts.to_numpy().T))


def _lightened(plan: Plan) -> Plan:
    """The plan on a few rows, which also shows whether a row's weight depends on the others."""
    whole = plan.log.rows
    log, weighting = plan.at(whole.source.take(whole.columns.position[:_FEW_ROWS]).copy(), 0)
    if not np.allclose(weighting.plain.weight, plan.weighting.plain.weight[:_FEW_ROWS], 1e-6, 0):
        raise PolicyError(
            "a policy gives the same row different chances among different rows, as one that uses "
            "a column's mean or draws at random does, so each partition would follow a policy of "
            "its own. Work such values out beforehand, and write them into the policy."
        )
    stands_for = log.stands_for * len(whole) / len(log.rows)
    return replace(plan, log=replace(log, stands_for=stands_for), weighting=weighting)


def _calibrate(
    log: PreparedLog, weighting: Weighting, plan: Plan, parts: Parts
) -> tuple[Fit, PartTotals]:
    options = log.options
    epsilon, delta = options.epsilon, options.delta / len(log.split.grouping)
    pilots = list(score_groups(log, weighting, plan.scorer, options.rng("pilot")))
    grids = tuple(
        ScoreGrid.around(pilot.everyone, log.rows.reward, epsilon, delta) for pilot in pilots
    )
    plan = replace(plan, grids=grids)
    report = parts.fold(report_on, plan, operator.add)
    groups = []
    for pilot, table, sample, sums in zip(
        pilots, report.evidence, report.samples, report.sums, strict=True
    ):
        bound, credit = pilot.everyone.evidence(epsilon).bound, table["credit"].to_numpy()
        evidence = as_evidence(table, bound), as_evidence(sample, 1 - epsilon)
        groups.append((Counts(*evidence, credit, sums), pilot))
    calibrations = calibrate_groups(groups, options, delta)
    counted = log.split.calibrating & (weighting.ratios.weight > 0)
    return Fit(log, weighting, plan.scorer, calibrations, counted, report.totals), report
