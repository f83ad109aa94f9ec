"""A policy that is a short list of rules, as a shallow tree gives."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import BoolArray
from pacopp_stats.data.columns import as_covariate
from pacopp_stats.data.labels import find_labels, native
from pacopp_stats.data.rows import Rows
from pacopp_stats.policies.base import LoggerActions, Policy
from pacopp_stats.policies.discrete import by_label
from pacopp_stats.policies.distributions import Actions


@dataclass(frozen=True)
class Question:
    """Whether a column is among some labels, or else above a cut; and the `answer` that passes."""

    column: str
    cut: float
    labels: tuple[object, ...] | None
    answer: bool
    words: str

    def holds(self, rows: Rows) -> BoolArray:
        column = rows.frame[self.column]
        if self.labels is None:
            return (as_covariate(self.column, column).values > self.cut) == self.answer
        codes, seen = pd.factorize(column)
        places = find_labels([native(label) for label in seen], self.labels)
        return np.array([place is not None for place in places])[codes] == self.answer


type Leaf = tuple[tuple[Question, ...], Hashable]


@dataclass(frozen=True)
class Tree(Policy):
    """Each case passes the questions of just one leaf, and gets its action."""

    leaves: tuple[Leaf, ...]

    def __str__(self) -> str:
        actions = [action for _, action in self.leaves]
        usual = max(reversed(actions), key=actions.count)
        rules = [
            f"{action!r} if {' and '.join(each.words for each in questions)}"
            for questions, action in self.leaves
            if action != usual
        ]
        return "; ".join([*rules, f"otherwise {usual!r}"])

    def values(self) -> tuple[object, ...]:
        return tuple(dict.fromkeys(each.column for path, _ in self.leaves for each in path))

    def labels(self) -> list[object]:
        return list(dict.fromkeys(action for _, action in self.leaves))

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        inside = [np.all([each.holds(rows) for each in path], axis=0) for path, _ in self.leaves]
        return by_label([action for _, action in self.leaves], inside, rows)
