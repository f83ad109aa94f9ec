"""The first stage: learn any target, clean and split the rows, and fit the design and logger."""

from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd

from pacopp_stats.behavior.features import Features
from pacopp_stats.behavior.loggers import UNNEEDED, Logger
from pacopp_stats.behavior.specs import stated_policies
from pacopp_stats.common.arrays import BoolArray, thinned
from pacopp_stats.common.findings import Heed
from pacopp_stats.data.columns import Columns, read_columns
from pacopp_stats.data.heaps import Heaps
from pacopp_stats.data.limits import MAX_ACTIONS
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import DataError, PolicyError
from pacopp_stats.factors.censoring import fit_censoring
from pacopp_stats.factors.population import fit_case_weights, fit_condition
from pacopp_stats.factors.recording import fit_recording
from pacopp_stats.factors.transport import fit_transport
from pacopp_stats.formula.matrices import Design
from pacopp_stats.pipeline.modelling import new_logger
from pacopp_stats.pipeline.stages import with_later_stages
from pacopp_stats.policies.values import describe, in_order
from pacopp_stats.sampling.groups import find_grouping
from pacopp_stats.sampling.split import Split, draw_split, require_two_parts
from pacopp_stats.sampling.time import later_rows, moments
from pacopp_stats.sampling.units import find_sampling
from pacopp_stats.study.log import PreparedLog, Request
from pacopp_stats.study.options import refuse_among_many
from pacopp_stats.study.population import case_weights, log_case_weight, outside_rows, raise_empty
from pacopp_stats.study.reader import Reader, action_labels, check_gaps

# Each gives a factor that follows the action in every target's weight, or None if it has no part.
_LATER_FACTORS = (fit_condition, fit_recording, fit_case_weights, fit_transport, fit_censoring)
# Fewer rows may lack the distinct values that a spline needs, so then all rows place its knots.
_KNOT_ROWS = 50


def prepare(
    request: Request, frame: pd.DataFrame, heed: Heed, calibrating: BoolArray | None = None
) -> PreparedLog:
    """Do all that several targets can share. The rows are split here, unless they already are."""
    formula, options = request.formula, request.options
    columns = usable_columns(request, frame, heed)
    # What a policy means, such as "all the actions", does not depend on whom it is asked for.
    actions = {formula.action: request.roles[formula.action]}
    everyone = read_columns(frame, actions) if columns.outside else columns
    labels = action_labels(everyone.frame[formula.action], request.policies)
    split = split_rows(request, frame, columns, calibrating)
    design = _design(request, columns.frame, split)
    reader = Reader(
        formula,
        columns.schema,
        design,
        labels,
        request.hidden,
        request.optional,
        options.reward_range,
        request.logged if request.weighed else (),
        request.domain,
        options.weights,
        _heaps(request, everyone.frame[formula.action]) if labels is None else None,
    ).with_horizon(frame, columns, split.training)
    if len(labels or ()) > MAX_ACTIONS:
        refuse_among_many(
            request.options, request.weighed, request.action_condition, len(labels or ())
        )
    rows = reader.rows(frame, columns)
    if np.isnan(rows.reward).all():
        lacking = [name for name in reader.logged if columns.frame[name].isna().any()]
        raise DataError(
            f"{' or '.join(lacking) or reader.reward_name} is missing from every usable row, so "
            "there is nothing to fit. Check how the column was read."
        )

    in_formula = formula.contexts.columns
    others = tuple(n for n in request.drivers if n not in (*in_formula, *options.labelled))
    levels = {name: columns.schema.levels(name) for name in (*in_formula, *others)}
    names = tuple(design.names)
    varied = options.weights is not None and not isinstance(options.weights, Real)
    derived = (partial(log_case_weight, options.weights),) if varied and options.weights else ()
    features = Features(names, in_formula, others, levels, split.grouping, request.weighed, derived)
    log = PreparedLog(request, reader, rows, split, features.with_cycles(rows))
    log = with_logger(log, new_logger(log) if request.weighed else UNNEEDED)
    heed(log.logger.findings(log.rows))
    return log


def _heaps(request: Request, dose: pd.Series) -> Heaps | None:
    """Only a model of the doses needs them spread. A stated law is read at the recorded ones."""
    if not request.weighed or stated_policies(request.behavior) or not len(dose := dose.dropna()):
        return None
    return Heaps.find(dose.to_numpy(float), str(dose.name))


def _design(request: Request, frame: pd.DataFrame, split: Split) -> Design:
    """A formula that suits half of the log is not refused because we chose to train on less."""
    terms, training = request.formula.contexts, split.training
    if request.options.calibration is not None or len(training) >= len(frame) // 2:
        return Design.fit(terms, frame, training)
    knotted = training if len(training) >= _KNOT_ROWS else np.arange(len(frame))
    return Design.fit(terms, frame, knotted, widest=len(frame) // 2)


def usable_columns(request: Request, frame: pd.DataFrame, heed: Heed) -> Columns:
    """The columns in use. Word of their gaps comes first, since it may explain a later error."""
    options = request.options
    outside = outside_rows(frame, request.domain, options.weights, request.hidden)
    columns = read_columns(frame, request.roles, optional=request.optional, outside=outside)
    if columns.outside and not columns.given(frame):
        named = request.domain.criterion
        raise_empty(
            f"is in the population ({describe(named.condition)})" if named else "has weight"
        )
    heed(check_gaps(columns.missing, len(columns.frame), columns.given(frame), options))
    return columns


def split_rows(
    request: Request, frame: pd.DataFrame, columns: Columns, calibrating: BoolArray | None = None
) -> Split:
    """Split the frame's usable rows, unless all its rows are already marked."""
    options, clean, position = request.options, columns.frame, columns.position
    sampling, taught = find_sampling(clean, options.cluster), request.taught(frame)[position]
    grouping, plan = find_grouping(clean, options.by), None
    if options.masked:
        calibrating = _in_order(options.calibration, frame.index)
    else:
        plan = request.share_plan(_count_actions(request, clean), len(grouping))
    moment = moments(columns, options.time) if options.time and len(clean) else None
    if calibrating is None and plan and moment is not None:
        calibrating = later_rows(moment, plan)
    elif calibrating is None and plan:
        calibrating = draw_split(sampling, plan, taught, options.rng("split"))
    else:
        calibrating = np.asarray(calibrating)[position]
    require_two_parts(calibrating, sampling, taught, clean)
    withheld = options.masked or bool(taught.any())
    memorised = withheld and request.may_memorise
    group = grouping.codes(clean)
    if options.case_weights is not None:
        rows = Rows.undecided(frame, columns, request.hidden)
        sampling = sampling.weighted(case_weights(options.case_weights, rows), group)
    return Split(calibrating, sampling, grouping, group, withheld, memorised, plan, moment)


def _count_actions(request: Request, frame: pd.DataFrame) -> int | None:
    """Among how many actions the rows are shared, or None for a dose."""
    count = frame[request.formula.action].iloc[thinned(len(frame))].nunique()
    kinds = {policy.continuous for policy in request.policies}
    dose = True in kinds or (count > MAX_ACTIONS and False not in kinds)
    return None if dose else int(np.clip(count, 1, MAX_ACTIONS))


def _in_order(mask: pd.Series | BoolArray, index: pd.Index) -> BoolArray:
    try:
        return np.asarray(in_order(mask, index, "the calibration mask"))
    except PolicyError as error:
        raise DataError(*error.args) from None


def with_logger(log: PreparedLog, logger: Logger) -> PreparedLog:
    """The log with this logger, and the later factors fitted to its rows."""
    log = replace(log, rows=logger.with_blanks_drawn(log.rows), logger=logger)
    if log.request.formula.decisions:
        log = with_later_stages(log, prepare)
    return replace(log, factors=tuple(filter(None, (fit(log) for fit in _LATER_FACTORS))))
