"""The limits set against rewards: the log's own, or a fresh log's."""

import numpy as np
import pandas as pd
from scipy import special

from pacopp_stats.arguments import column_name
from pacopp_stats.arrays import BoolArray, FloatArray, IntArray
from pacopp_stats.behavior import Recording, Stratified, reweigh, stated_policies, weigh
from pacopp_stats.design import as_frame, evaluate_reward, read_columns
from pacopp_stats.errors import DataError, PacoppError, PolicyError
from pacopp_stats.model import Fit, Study
from pacopp_stats.models import Sample
from pacopp_stats.predictor import Predictor, covers, hull, widths
from pacopp_stats.rows import level_codes
from pacopp_stats.split import find_groups
from pacopp_stats.units import effective_size, members, unit_means

_ADDED = ("part", "weight", "score", "lower", "upper", "covered")


def augment(
    predictor: Predictor, study: Study, weights: FloatArray, counted: BoolArray
) -> pd.DataFrame:
    """`counted` marks the rows that carried weight in calibration."""
    rows, split = study.rows, study.split
    source, position = rows.source, rows.columns.position
    pieces = predictor.pieces(source)
    part = np.full(len(source), 2)
    part[position] = split.calibrating
    weight, score, reward = np.full((3, len(source)), np.nan)
    weight[position], reward[position] = weights, rows.reward
    unrewarded = np.isnan(rows.reward)
    scores = predictor.finish.score(predictor.band, rows.x, np.nan_to_num(rows.reward))
    score[position] = np.where(unrewarded, np.nan, scores)
    uncounted = np.ones(len(source), dtype=bool)
    uncounted[position] = ~counted
    parts = pd.Categorical.from_codes(part, ["training", "calibration", "dropped"])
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


def evaluate(fit: Fit, data: object, by: str | None, on_policy: bool) -> pd.DataFrame:
    if not pd.api.types.is_bool(on_policy):
        raise PacoppError(
            f"on_policy={on_policy!r:.60} does not say who chose these rows' actions. Give True if "
            "the target did, and False if the behaviour policy did."
        )
    frame, by, cluster = as_frame(data), column_name("by", by), fit.options.cluster
    labels = read_columns(frame, {name: "label" for name in (by, cluster) if name is not None})
    if len(labels.position) < len(frame):
        frame = frame.take(labels.position)
    position, reward, weight, unreached = (_on_policy if on_policy else _off_policy)(fit, frame)
    if not len(position):
        raise DataError(
            "no row of the new data is complete, so there is nothing to evaluate. Check how it was "
            "read."
        )
    pieces = fit.predictor.pieces(frame.take(position))
    covered, width = covers(pieces, reward), widths(pieces, len(position))
    marks = labels.frame.take(position) if len(labels.frame.columns) else labels.frame
    unit = None if cluster is None else pd.factorize(marks[cluster])[0]
    groups = (None,) if by is None else find_groups(marks[by])
    codes = np.zeros(len(position), dtype=int) if by is None else level_codes(marks[by], groups)
    records = []
    for rows in members(codes, len(groups)):
        estimate, low, high = _coverage(
            covered[rows], weight[rows], None if unit is None else unit[rows]
        )
        # Cases that the new log cannot reach may be all missed, or all covered.
        hole, width_mean = (
            _clear_share(unreached[rows]),
            width[rows].mean() if len(rows) else np.nan,
        )
        records.append((estimate, low * (1 - hole), high + hole * (1 - high), width_mean))
    index = None if by is None else pd.Index(groups, name=by)
    return pd.DataFrame(records, index, ["coverage", "conf_low", "conf_high", "width"])


def _clear_share(values: FloatArray) -> float:
    """The mean, if it is three standard errors above 0."""
    clear = len(values) and values.mean() > 3 * values.std() / np.sqrt(len(values))
    return float(values.mean()) if clear else 0.0


def _on_policy(
    fit: Fit, frame: pd.DataFrame
) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
    """Rows that the target itself produced need no action and no weight."""
    reader = fit.study.reader
    assert reader.formula.reward is not None
    columns = reader.schema.read(
        frame, {*fit.predictor.schema.kinds, *reader.formula.reward.columns}
    )
    ones = np.ones(len(columns.position))
    return columns.position, evaluate_reward(reader.formula.reward, columns.frame), ones, 0 * ones


def _off_policy(
    fit: Fit, frame: pd.DataFrame
) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
    study, policy = fit.study, fit.weighting.policy
    if any(whole.tabled for whole in (policy, *stated_policies(study.options.behavior))):
        raise PolicyError(
            "a policy was given as a table for the old rows, so it says nothing of new ones. Put "
            "the probabilities in columns and name them, or give a function of the frame."
        )
    rows, logger = study.reader.read(frame), study.logger
    if np.isnan(rows.reward).all():
        return rows.columns.position[:0], rows.reward, rows.reward, rows.reward
    cluster = study.options.cluster
    unit = None if cluster is None else pd.factorize(rows.frame[cluster])[0]
    if isinstance(logger, Stratified):
        logger = Stratified.count(logger.columns, rows, unit)
    plain = weigh(policy, logger, rows)
    # The new log has gaps of its own, or none, whatever the old one had.
    recording = None
    if study.options.missing == "reweight" and np.isnan(rows.reward).any():
        recording = Recording.fit(rows, study.features, Sample(np.arange(len(rows))))
    weight = reweigh(plain, recording, rows).weight
    # Where the actions not taken are unknown, only a mean weight below 1 shows what is missing.
    unreached = 1 - plain.weight if plain.opaque else plain.excess([float(len(rows))])[0]
    return rows.columns.position, rows.reward, weight, unreached


def _coverage(
    covered: BoolArray, weight: FloatArray, unit: IntArray | None
) -> tuple[float, float, float]:
    """The weighted share and its 95% Clopper-Pearson interval, on the effective number of units."""
    hits, weight = unit_means(weight * covered, unit), unit_means(weight, unit)
    if not weight.any():
        return np.nan, 0.0, 1.0
    share = min(hits.sum() / weight.sum(), 1.0)
    size = effective_size(weight)
    if (variance := np.sum(((hits - share * weight) / weight.sum()) ** 2)) > 0 and 0 < share < 1:
        by_variance = share * (1 - share) / variance
        # A cluster's mean varies less than one row does, but that is only as sure as their number.
        penalty = (special.ndtri(0.975) / special.stdtrit(max(size - 1, 1), 0.975)) ** 2
        size = min(size, by_variance) if unit is None else by_variance * penalty
    inside, outside = share * size, (1 - share) * size
    low = special.betaincinv(inside, outside + 1, 0.025) if inside else 0.0
    high = special.betaincinv(inside + 1, outside, 0.975) if outside else 1.0
    return float(share), float(low), float(high)
