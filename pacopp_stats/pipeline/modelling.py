"""From the `behavior` option to the log's logger, which may be made of several models."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pacopp_stats.behavior.composite import (
    Following,
    ForEachTarget,
    Kinds,
    PooledLoggers,
    WithAtoms,
    atom_kinds,
    follower_kinds,
    logger_kinds,
    popularity,
)
from pacopp_stats.behavior.features import LoggerData
from pacopp_stats.behavior.fitting import NamedTerms, fit_logger
from pacopp_stats.behavior.loggers import Known, Logger
from pacopp_stats.behavior.specs import Pooled, Strata, stated_policies
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import DataError, listing
from pacopp_stats.policies import Policy, Uniform
from pacopp_stats.sampling.split import Split
from pacopp_stats.study.log import PreparedLog


def new_logger(log: PreparedLog) -> Logger:
    """The logger, fitted to the rows that say what was done."""
    request, rows, split = log.request, log.rows, log.split
    if (blank := log.reader.unlogged(rows.frame)).any():
        rows, split = rows.take(logged := np.flatnonzero(~blank)), split.take(logged)
        if not len(split.training):
            raise DataError(
                f"no training row has {listing(log.reader.logged)}, so nothing says how actions "
                "were chosen. Give a log with more complete rows."
            )
    behavior, fit = request.behavior, partial(_fit, log)
    if isinstance(behavior, Pooled):
        _require_every_logger(behavior, rows)
        kinds = Kinds(partial(logger_kinds, behavior))
        stated = tuple(map(Known, behavior.loggers.values()))
        return PooledLoggers(kinds, fit(None, kinds(rows), split), behavior.column, stated)
    if (heaps := rows.heaps) is not None and len(heaps.atoms) and not isinstance(behavior, Strata):
        kinds = Kinds(atom_kinds)
        terms = NamedTerms(behavior.mean, None) if isinstance(behavior, NamedTerms) else None
        rest = np.flatnonzero(kinds(rows).action.values == 0)
        body = fit(behavior, rows.take(rest), split.take(rest))
        return WithAtoms(kinds, fit(terms, kinds(rows), split), body, heaps)
    if rows.many_labels and not stated_policies(behavior):
        return ForEachTarget(tuple(_following(log, each, rows, split) for each in request.weighed))
    return fit(behavior, rows, split)


def _require_every_logger(pooled: Pooled, rows: Rows) -> None:
    """A logger's own column is often filled only where it served."""
    read = {name for each in pooled.loggers.values() for name in each.columns(rows.frame.columns)}
    gaps = read & set(rows.columns.missing)
    if gaps and rows.frame[pooled.column].nunique() < len(pooled.loggers):
        raise DataError(
            f"the gaps in {listing(sorted(gaps))} leave no rows from some of Pooled's loggers. The "
            "weights need what each logger would have done in every row, also where another "
            "served. Fill the column in for all rows."
        )


def _following(log: PreparedLog, policy: Policy, rows: Rows, split: Split) -> Following:
    derived: Any = (*log.features.derived, partial(popularity, policy))
    own = replace(log, features=replace(log.features, derived=derived))
    kinds = Kinds(partial(follower_kinds, policy))
    followed = kinds(rows)
    return Following(
        kinds, _fit(own, log.request.behavior, followed, split, followed.labels[1:]), policy
    )


def _fit(
    log: PreparedLog, behavior: object, rows: Rows, split: Split, wanted: tuple[object, ...] = ()
) -> Logger:
    """Rows whose actions are kinds are modelled for the `wanted` ones, by default all."""
    targets = log.features.targets if rows.origin is None else (Uniform(wanted or None),)
    contexts, sample, epsilon = (
        log.request.formula.contexts,
        log.model_rows(split),
        log.options.epsilon,
    )
    data = LoggerData(rows, log.features, contexts, split, sample, epsilon, targets)
    return fit_logger(behavior, data, log.options.rng("behavior"))
