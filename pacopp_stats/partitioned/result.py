"""A result whose log stays on the cluster."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from pacopp_stats.diagnostics.evaluation import augment
from pacopp_stats.model import Fit
from pacopp_stats.partitioned.parts import opaque
from pacopp_stats.partitioned.worker import Plan
from pacopp_stats.result import PacoppResult


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedResult(PacoppResult):
    """A `PacoppResult` whose `predict()` and `augment()` give lazy Dask frames."""

    _data: Any
    _plan: Plan

    def augment(self) -> Any:
        fit = self._fit
        # The workers need the thresholds, but neither the sample nor the evidence.
        nothing = replace(fit.calibrations[0].sample, scores=np.zeros(0))
        calibrations = tuple(
            replace(each, evidence=nothing, sample=nothing) for each in fit.calibrations
        )
        light = replace(
            fit, study=self._plan.study, weighting=self._plan.weighting, calibrations=calibrations
        )
        frames, shared = self._data.to_delayed(), opaque((light, self._plan))
        starts = itertools.accumulate(map(dask.delayed(len), frames), initial=0)
        parts = [
            dask.delayed(_augment)(shared, *part) for part in zip(frames, starts, strict=False)
        ]
        meta = _augment((light, self._plan), self._data._meta, 0)
        return dd.from_delayed(parts, meta=meta, verify_meta=False)

    def _or_log(self, data: object) -> object:
        return self._data if data is None else data


def _augment(shared: tuple[Fit, Plan], frame: pd.DataFrame, start: int) -> pd.DataFrame:
    fit, plan = shared
    study, weighting = plan.at(frame, start)
    counted = study.split.calibrating & (weighting.ratios.weight > 0)
    return augment(replace(fit, study=study, weighting=weighting, counted=counted))
