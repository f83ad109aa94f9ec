"""Policies that choose among labels."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import Array, FloatArray, IntArray
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.labels import find_labels, native, refuse_rounded
from pacopp_stats.data.limits import check_chances
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import PolicyError, listing
from pacopp_stats.policies.base import LoggerActions, Policy
from pacopp_stats.policies.catalogues import Catalogue
from pacopp_stats.policies.distributions import Actions, Categorical
from pacopp_stats.policies.mixtures import Point
from pacopp_stats.policies.values import (
    call,
    check_value,
    checked_floats,
    columns_read,
    describe,
    evaluate,
    in_order,
    numbers,
    require,
)

# Room for probabilities that were typed or saved to a few decimals, such as 0.333.
_SUM_TOLERANCE = 0.011
# Room for a probability that was computed, such as 1 - a - b, to stray beyond 0 or 1.
_ROUNDING = 1e-9
# With more actions, one signal for the favourite stands in for a signal for each chance.
_MOST_SIGNALS = 10


def checked_label(label: object) -> Hashable:
    if not pd.api.types.is_scalar(label) or pd.isna(label):
        raise PolicyError(
            f"{label!r:.60} is not the label of one action. Give a value of the action's column; "
            "to choose a label for each row, use Rule."
        )
    return native(label)


def by_label(labels: Sequence[object], chances: Sequence[Array], rows: Rows) -> Actions:
    """Chances by label, laid out over the logged actions."""
    count, places = len(rows.labels), find_labels(list(labels), rows.labels)
    constant = all(np.ndim(chance) == 0 for chance in chances)
    triples = list(zip(labels, places, chances, strict=True))
    untried = tuple(label for label, place, chance in triples if place is None and np.any(chance))
    codes = [count if place is None else place for place in places]
    if rows.many_labels and (len(codes) == 1 or not constant):
        check_chances(len(rows), len(codes))
        return Catalogue(
            tuple(Point(np.array(code)) for code in codes), tuple(chances), count, untried
        )
    if constant:
        each = np.bincount(codes, np.array(chances, dtype=float), count + 1)[:count].astype(float)
        return (Catalogue.shared if rows.many_labels else Categorical.constant)(each, untried)
    check_chances(len(rows), count)
    table = np.zeros((count + 1, len(rows)))
    for code, chance in zip(codes, chances, strict=True):
        table[code] += chance
    return Categorical(table[:count], untried=untried)


def _predict(classifier: Any, method: str, rows: Rows) -> Array:
    def predict(frame: pd.DataFrame) -> Array:
        features = frame[columns_read(classifier, frame.columns)]
        named = features.set_axis(classifier.feature_names_in_, axis="columns")
        return np.asarray(getattr(classifier, method)(named))

    return rows.once(classifier, lambda: call(predict, rows, classifier), method)


def _check_classifier(classifier: object, policy: str) -> None:
    if not hasattr(classifier, "feature_names_in_"):
        raise PolicyError(
            f"{describe(classifier)} does not know its columns by name, so {policy} cannot tell "
            "which to give it. Fit it on a data frame, or wrap it in a function of the frame."
        )


@dataclass(frozen=True)
class Always(Policy):
    """The same action for everyone.

    Examples
    --------
    >>> print(Always("small"))
    always 'small'
    """

    action: Hashable

    def __post_init__(self) -> None:
        object.__setattr__(self, "action", checked_label(self.action))

    def __str__(self) -> str:
        return f"always {self.action!r}"

    def scenario(self, action: str) -> str:
        return f"if everyone had {self.subject(action)}"

    def subject(self, action: str) -> str:
        return f"{action} = {self.action}"

    def labels(self) -> list[object]:
        return [self.action]

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        return by_label([self.action], [np.ones(())], rows)


@dataclass(frozen=True)
class Rule(Policy):
    """The label that a column, a function or a fitted classifier gives for each row.

    Examples
    --------
    >>> print(Rule("recommended"))
    the action given by recommended
    """

    choice: Any

    def __post_init__(self) -> None:
        if hasattr(self.choice, "predict"):
            _check_classifier(self.choice, "Rule")
        else:
            check_value(self.choice, "Rule's choice")

    def __str__(self) -> str:
        return f"the action given by {describe(self.choice)}"

    def values(self) -> tuple[object, ...]:
        return (self.choice,)

    def _chosen(self, rows: Rows) -> tuple[IntArray, tuple[object, ...]]:
        """Each row's action, coded one past the last if it was never logged, and those labels."""
        if hasattr(self.choice, "predict"):
            chosen = _predict(self.choice, "predict", rows).ravel()
        else:
            chosen = evaluate(self.choice, rows)
        codes, labels = pd.factorize(np.broadcast_to(chosen, len(rows)))
        refuse_rounded(f"Rule's choice ({describe(self.choice)})", labels)
        given = [native(label) for label in labels]
        places = find_labels(given, rows.labels)
        recoded = [len(rows.labels) if place is None else place for place in places]
        untried = tuple(label for label, place in zip(given, places, strict=True) if place is None)
        return np.array(recoded, dtype=np.int32)[codes], untried

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        codes, untried = rows.once(self, lambda: self._chosen(rows))
        if rows.many_labels:
            return Catalogue.picked(codes, len(rows.labels), untried)
        check_chances(len(rows), len(rows.labels))
        table = np.arange(len(rows.labels))[:, None] == codes
        return Categorical(table.astype(float), untried=untried)

    def signals(self, rows: Rows) -> list[Covariate]:
        if not callable(self.choice):
            return []
        return [Covariate("policy's choice", self._chosen(rows)[0], (*rows.labels, "another"))]


@dataclass(frozen=True, eq=False)
class Discrete(Policy):
    """A random choice among labels.

    Parameters
    ----------
    probabilities
        ``{action: value}``, where an action left out has probability 0; a fitted classifier with
        ``predict_proba``; or a frame with a column for each action and a row for each row of the
        log, or a function that returns one.

    Examples
    --------
    >>> print(Discrete({"drug": "age / 100", "placebo": "1 - age / 100"}))
    'drug' with probability age / 100 and 'placebo' with probability 1 - age / 100
    """

    probabilities: Any

    def __post_init__(self) -> None:
        given = self.probabilities
        if isinstance(given, pd.DataFrame):
            given = given.copy()
        elif isinstance(given, Mapping | pd.Series) and len(given):
            given = {checked_label(label): value for label, value in given.items()}
            for label, value in given.items():
                check_value(value, f"the probability of {label!r}")
        elif hasattr(given, "predict_proba"):
            _check_classifier(given, "Discrete")
        elif not callable(given):
            raise PolicyError(
                f"Discrete cannot tell which probability belongs to which action in {given!r:.60}. "
                "Give {action: probability}, or a frame with a column for each action."
            )
        object.__setattr__(self, "probabilities", given)

    def __str__(self) -> str:
        if not isinstance(self.probabilities, dict):
            return f"at random, with probabilities from {describe(self.probabilities)}"
        items = self.probabilities.items()
        return listing((f"{a!r} with probability {describe(p)}" for a, p in items), quote=False)

    def values(self) -> tuple[object, ...]:
        given = self.probabilities
        return tuple(given.values()) if isinstance(given, dict) else (given,)

    def labels(self) -> list[object]:
        return list(self.probabilities) if isinstance(self.probabilities, dict) else []

    def _table(self, rows: Rows) -> pd.DataFrame | Mapping[object, Any]:
        given, index = self.probabilities, rows.source.index
        if isinstance(given, pd.DataFrame):
            return in_order(given, index, "the table of probabilities").take(rows.columns.position)
        if hasattr(given, "predict_proba"):
            check_chances(len(rows), len(given.classes_))
            return pd.DataFrame(_predict(given, "predict_proba", rows), columns=given.classes_)
        table = rows.once(given, lambda: call(given, rows))
        if not isinstance(table, pd.DataFrame):
            raise PolicyError(
                f"Discrete's function returned a {type(table).__name__}, which does not name the "
                "actions. Return a data frame with a column for each action."
            )
        return in_order(table, rows.visible.index, "Discrete's function", computed=True)

    def _chances(self, rows: Rows) -> list[tuple[object, FloatArray]]:
        if isinstance(self.probabilities, dict):
            items = self.probabilities.items()
            return [(a, numbers(p, f"the probability of {a!r}", rows)) for a, p in items]
        table = self._table(rows)
        return [(a, checked_floats(p, f"the probability of {a!r}")) for a, p in table.items()]

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        labelled = self._chances(rows)
        total = np.zeros(())
        for label, chance in labelled:
            valid = (chance >= -_ROUNDING) & (chance <= 1 + _ROUNDING)
            require(valid, chance, f"the probability of {label!r}", "from 0 to 1", rows)
            total = total + chance
        require(abs(total - 1) <= _SUM_TOLERANCE, total, "the sum of the probabilities", "1", rows)
        chances = [np.maximum(chance, 0) / total for _, chance in labelled]
        return by_label([label for label, _ in labelled], chances, rows)

    def signals(self, rows: Rows) -> list[Covariate]:
        if isinstance(self.probabilities, dict):
            return super().signals(rows)
        if hasattr(self.probabilities, "predict_proba") or rows.many_labels:
            return []
        chances = cast(Categorical, self.actions(rows, NotImplemented)).chances
        if len(chances) > _MOST_SIGNALS:
            return [Covariate("policy's favourite", chances.argmax(axis=0), rows.labels)]
        named = zip(rows.labels, chances, strict=True)
        return [Covariate(f"policy's chance of {label!r}", chance) for label, chance in named]


@dataclass(frozen=True, init=False)
class Uniform(Policy):
    """An even choice among these actions, by default the logged ones.

    Examples
    --------
    >>> print(Uniform(["a", "b"]))
    evenly at random among 'a' and 'b'
    """

    among: tuple[Hashable, ...] | None

    def __init__(self, actions: Iterable[object] | None = None) -> None:
        among = None
        if actions is not None:
            many = pd.api.types.is_list_like(actions)
            among = tuple(dict.fromkeys(map(checked_label, actions))) if many else ()
            if not among:
                raise PolicyError(
                    f"Uniform({actions!r}) has no actions to choose among. Give a list of labels, "
                    "or nothing for all the logged ones."
                )
        object.__setattr__(self, "among", among)

    def __repr__(self) -> str:
        return f"Uniform({list(self.among) if self.among else ''})"

    def __str__(self) -> str:
        return f"evenly at random among {listing(self.among) if self.among else 'all the actions'}"

    def actions(self, rows: Rows, logger: LoggerActions) -> Actions:
        if self.among is None:
            even = np.full(len(rows.labels), 1 / len(rows.labels))
            return (Catalogue.shared if rows.many_labels else Categorical.constant)(even)
        labels = self.among
        return by_label(labels, [np.array(1 / len(labels))] * len(labels), rows)
