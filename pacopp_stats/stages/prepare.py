"""The first stage: clean the columns, split the rows, build the design and fit the logger."""

import numpy as np
import pandas as pd

from pacopp_stats.behavior import Features, Recording, fit_logger
from pacopp_stats.design import Design, read_columns
from pacopp_stats.errors import DataError
from pacopp_stats.model import Request, Study
from pacopp_stats.models import Sample
from pacopp_stats.reader import Reader, action_labels, check_gaps
from pacopp_stats.split import split_rows


def prepare(request: Request, frame: pd.DataFrame) -> Study:
    """Do all that several targets can share."""
    formula, options = request.formula, request.options
    columns = read_columns(frame, request.roles, optional=request.optional)
    check_gaps(columns.missing, len(columns.frame), len(frame) - columns.blank, options)
    labels = action_labels(columns.frame[formula.action], request.policies)
    split = split_rows(columns, frame.index, options)
    design = Design.fit(formula.contexts, columns.frame, split.training)
    reader = Reader(
        formula,
        columns.schema,
        design,
        labels,
        request.hidden,
        request.optional,
        options.reward_range,
    )
    rows = reader.rows(frame, columns)
    unrewarded = np.isnan(rows.reward)
    if unrewarded.all():
        raise DataError(
            f"{reader.reward_name} is missing from every usable row, so there is nothing to fit. "
            "Check how the column was read."
        )

    in_formula = formula.contexts.columns
    others = tuple(
        n for n in request.drivers if n not in (*in_formula, options.by, options.cluster)
    )
    levels = {name: columns.schema.levels(name) for name in (*in_formula, *others)}
    features = Features(
        tuple(design.names), in_formula, others, levels, options.by, split.groups, request.targets
    )
    fitted = split.modelled(options)
    searched, group = np.arange(len(rows))[fitted], None if options.by is None else split.group
    sample = Sample(searched, None if isinstance(fitted, slice) else fitted, split.unit, group)
    logger = recording = None
    if request.needs_logger:
        rng = options.rng("behavior")
        logger = fit_logger(
            request.behavior, rows, features, formula.contexts, split.training, sample, rng
        )
    if options.missing == "reweight" and unrewarded.any():
        recording = Recording.fit(rows, features, sample)
    return Study(request, reader, rows, split, features, logger, recording)
