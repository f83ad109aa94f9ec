"""What a fit says of each row: its limits and part in the fit, and its recommended action."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from pacopp_stats.behavior.loggers import no_logger
from pacopp_stats.common.arrays import BoolArray
from pacopp_stats.common.findings import announce
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import PolicyError
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.policies import Policy
from pacopp_stats.policies.catalogues import Labels
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.prediction.predictor import Predictor, covers, hull
from pacopp_stats.study.log import PreparedLog

_ADDED = ("part", "weight", "score", "lower", "upper", "covered")


def augment(
    predictor: Predictor, log: PreparedLog, weighting: Weighting, counted: BoolArray
) -> pd.DataFrame:
    """`counted` marks the rows that carried weight in calibration."""
    rows, split = log.rows, log.split
    source, position = rows.source, rows.columns.position
    pieces, new_levels = predictor.pieces(source)
    announce(new_levels)
    part = np.full(len(source), 2)
    names = ["training", "calibration", "dropped", "outside"][: 3 + log.sets_aside]
    if (outside := log.reader.outside(source)) is not None:
        part[outside] = 3
    part[position] = split.calibrating
    part[position[weighting.lent]] = 0
    weight, score, reward = np.full((3, len(source)), np.nan)
    weight[position], reward[position] = log.by_row(weighting.ratios.weight), rows.reward
    unrewarded = np.isnan(rows.reward)
    scores = predictor.finish.score(predictor.band, rows.x, np.nan_to_num(rows.reward))
    score[position] = np.where(unrewarded, np.nan, scores)
    uncounted = np.ones(len(source), dtype=bool)
    uncounted[position] = ~counted
    parts = pd.Categorical.from_codes(part, names)
    covered = pd.arrays.BooleanArray(covers(pieces, reward), uncounted)
    return with_columns(source, [parts, weight, score, *hull(pieces, len(source)), covered])


def with_columns(source: pd.DataFrame, values: list[object]) -> pd.DataFrame:
    """The log and the added columns. One of its own that has such a name gains `_data`."""
    renamed = {}
    for name in source.columns.intersection(_ADDED):
        renamed[name] = name
        while renamed[name] in source.columns:
            renamed[name] += "_data"
    return source.rename(columns=renamed).assign(**dict(zip(_ADDED, values, strict=True)))


def recommend(log: PreparedLog, policy: Policy, frame: pd.DataFrame) -> pd.Series:
    by_chance = PolicyError(
        f"the policy ({policy}) involves chance or follows the log, so there is no one action to "
        "recommend. Fit a policy such as Always, Where or Rule."
    )
    if policy.relative or policy.continuous or policy.chance_column:
        raise by_chance
    if policy.tabled and frame is not log.rows.source:
        raise PolicyError(
            "the policy was given as a table for the log's rows, so it says nothing of new ones. "
            "Call recommend() with no data, or give a function of the frame."
        )
    names = policy.columns(log.reader.schema.kinds)
    if policy.runs_code:  # It has only been tried on rows that have their contexts.
        names += [name for name in log.features.in_formula if name in frame]
    columns, action = log.reader.schema.read(frame, names), log.rows.action.name
    size, labels = len(columns.position), log.rows.labels
    rows = Rows.undecided(frame, columns, log.rows.hidden)

    def law_among(labels: tuple[object, ...]) -> Labels:
        untaken = Covariate(action, np.zeros(0, int), labels)
        return cast(Labels, policy.actions(replace(rows, action=untaken), no_logger))

    law = law_among(labels) if size else Categorical(np.zeros((len(labels), 0)))
    if law.untried:
        law = law_among(labels := labels + law.untried)
    picks = law.favourite(size)
    if (law.chance(picks) < 1 - 1e-9).any():
        raise by_chance
    codes = np.full(len(frame), -1)
    codes[columns.position] = picks
    choices = pd.Series(labels) if size == len(frame) else pd.Series(labels).convert_dtypes()
    return pd.Series(choices.array.take(codes, allow_fill=True), frame.index, name=action)
