"""What a model of the log may read: the contexts, and whatever else the policies depend on."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pacopp_stats.behavior.estimation.inputs import SEARCH_ROWS, ModelRows, Regressors
from pacopp_stats.behavior.selection.cycles import Cycle, find_cycles
from pacopp_stats.common.arrays import Matrix, thinned
from pacopp_stats.data.columns import as_covariate
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.limits import MAX_LEVELS, check_cells
from pacopp_stats.data.rows import Rows
from pacopp_stats.formula.terms import Terms
from pacopp_stats.policies import Policy
from pacopp_stats.sampling.groups import Grouping
from pacopp_stats.sampling.split import Split

# With more levels than this, a column outside the formula enters only if the search picks it.
_ENTERING_LEVELS = 50
_WATCHED = 5  # The commonest actions, in which rhythms are sought.


def with_covariates(inputs: Regressors, contexts: Sequence[Covariate]) -> Regressors:
    """The inputs with more columns: a number as it is, and a label as dummies."""
    if not contexts:
        return inputs
    names = list(inputs.names)
    for context in contexts:
        name, levels = context.name, context.levels
        names += [name] if levels is None else [f"{name}[T.{level}]" for level in levels[1:]]
    check_cells(len(inputs.x), len(names))
    x: Matrix = np.zeros((len(inputs.x), len(names)), order="F")
    x[:, : (start := len(inputs.names))] = inputs.x
    for context in contexts:
        if context.levels is None:
            x[:, start] = context.values
            start += 1
        else:
            rows = np.flatnonzero(context.values)
            x[rows, context.values[rows].astype(int) + (start - 1)] = 1
            start += len(context.levels) - 1
    return replace(inputs, x=x, names=tuple(names))


@dataclass(frozen=True, eq=False)
class Features:
    """From any rows to the same inputs. Nothing here reads a reward, or a row's own action."""

    names: tuple[str, ...]  # of the formula's design columns
    in_formula: tuple[str, ...]
    others: tuple[str, ...]  # columns that the target or the behaviour policy reads
    levels: dict[str, tuple[object, ...] | None]
    grouping: Grouping
    targets: tuple[Policy, ...]  # those that need a logger
    # Other contexts, which are worked out from the rows.
    derived: tuple[Callable[[Rows], Covariate], ...] = ()
    # Rhythms along the columns. They are searched and checked, but no model starts with them.
    cycles: tuple[Cycle, ...] = ()

    def with_cycles(self, rows: Rows) -> Features:
        """With any rhythms in the actions, if a target needs them, or in the gaps of the reward."""
        some = thinned(len(rows))
        taken, lines = rows.action.values[some], [np.isnan(rows.reward[some])]
        if self.targets and rows.labels:
            counts = np.bincount(taken)
            commonest = np.argsort(-counts, kind="stable")[: 1 if len(counts) < 3 else _WATCHED]
            lines += [taken == code for code in commonest]
        elif self.targets:
            lines += [taken > level for level in np.quantile(taken, [0.25, 0.75])]
        if not np.any(lines):
            return self
        columns = (self._column(name, rows) for name in (*self.in_formula, *self.others))
        numbers = (each.take(some) for each in columns if each.levels is None)
        found = (find_cycles(each, np.array(lines, dtype=float)) for each in numbers)
        return replace(self, cycles=tuple(itertools.chain.from_iterable(found)))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.in_formula, *self.others, *self.grouping.columns)))

    @property
    def predicting(self) -> tuple[str, ...]:
        """The columns that prediction reads, so the only ones that a region or a rule may name."""
        return tuple(dict.fromkeys((*self.in_formula, *self.grouping.columns)))

    def groups(self, rows: Rows) -> list[Covariate]:
        grouping, labels = self.grouping, self.grouping.labels
        coded = (Covariate(name, grouping.codes(rows.frame), labels) for name in grouping.columns)
        return [_known_levels(each, labels) for each in coded]

    def _column(self, name: str, rows: Rows) -> Covariate:
        return _known_levels(as_covariate(name, rows.frame[name]), self.levels[name])

    def _beyond_formula(self, rows: Rows) -> list[Covariate]:
        parts = [part for target in self.targets for part in target.walk()]
        contexts = [self._column(name, rows) for name in self.others]
        contexts += [signal for part in parts for signal in part.signals(rows)]
        contexts += [derive(rows) for derive in self.derived]
        return [context for context in contexts if len(context.levels or ()) <= MAX_LEVELS]

    def contexts(self, rows: Rows) -> tuple[Covariate, ...]:
        """The raw columns, in which regions are searched for, checked and described."""

        def gather() -> tuple[Covariate, ...]:
            by = self.grouping.columns
            own = [self._column(name, rows) for name in self.in_formula if name not in by]
            cycles = [cycle(self._column(cycle.column, rows)) for cycle in self.cycles]
            return (*own, *self._beyond_formula(rows), *self.groups(rows), *cycles)

        rows = rows.origin or rows
        return rows.once(self, gather)

    def inputs(self, rows: Rows) -> Regressors:
        """The terms that a search starts from, and the contexts that it may add others in."""
        contexts = self.contexts(rows)
        plain = contexts[: len(contexts) - len(self.cycles)]
        beyond = [c for c in plain if c.name not in self.in_formula + self.grouping.columns]
        entering = [c for c in beyond if len(c.levels or ()) <= _ENTERING_LEVELS]
        given = Regressors(rows.x, self.names, contexts)
        build = partial(with_covariates, given, entering + self.groups(rows))
        # Dummies for many groups are slow to build, and a long log's take too much room to keep.
        return rows.once(self, build, "inputs") if len(rows) <= SEARCH_ROWS else build()

    def bare_inputs(self, rows: Rows) -> Regressors:
        """The same, where the search must choose every term but the intercept and the groups."""
        bare = Regressors(rows.x[:, :1], self.names[:1], self.contexts(rows))
        return with_covariates(bare, self.groups(rows))


def _known_levels(context: Covariate, levels: tuple[object, ...] | None) -> Covariate:
    """Fresh rows may bring new labels, which count as the first."""
    if levels is None:
        return context
    new = (context.values < 0) | (context.values >= len(levels))
    values = np.where(new, 0, context.values) if new.any() else context.values
    return replace(context, values=values, levels=levels)


@dataclass(frozen=True, eq=False)
class LoggerData:
    """What a logger is fitted to."""

    rows: Rows
    features: Features
    contexts: Terms  # the formula's
    split: Split
    sample: ModelRows  # for the models that we fit ourselves
    epsilon: float
    targets: tuple[Policy, ...]  # whose weights it must get right
