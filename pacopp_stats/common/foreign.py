"""Calls into code that is not ours: keeping threads apart, and fitting a user's estimator."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import pandas as pd
lazy from sklearn import config_context

from pacopp_stats.common.arrays import Matrix

# From some rows to the table of them that an estimator is given.
type Layout[T] = Callable[[T], Any]

_FILTERS = threading.RLock()
_QUOTED = re.compile(r"""^Q\((['"])(.*?)\1\)(?=\[|$)""")


def one_at_a_time() -> AbstractContextManager[bool]:
    """Keep our other threads out of pandas and scikit-learn meanwhile.

    Both swap the process's warning filters, and swap them back, inside ordinary calls. Two threads
    that do so at once can leave the wrong filters in place for good.
    """
    return _FILTERS


def as_table(x: Matrix, names: tuple[str, ...], labels: Mapping[str, Any]) -> pd.DataFrame:
    """Named columns, with each of `labels`, as its codes and levels, in place of its dummies."""
    names = tuple(_QUOTED.sub(r"\2", name) for name in names)
    dummies = tuple(f"{name}[" for name in labels)
    columns = {name: x[:, at] for at, name in enumerate(names) if not name.startswith(dummies)}
    columns |= {name: pd.Categorical.from_codes(*coded) for name, coded in labels.items()}
    return pd.DataFrame(columns)


def fit_in_any[T](
    layouts: Iterable[Layout[T]], fit: Callable[[Layout[T]], Any]
) -> tuple[Any, Layout[T]]:
    """What `fit` gives in the first layout that it accepts, and that layout.

    An estimator does not say whether it picks its columns by position or by name, and names such
    as ``site[T.north]`` are refused by some, so it can only be tried.
    """
    errors: dict[str, Exception] = {}
    for layout in layouts:
        try:
            # With routing on, weights would have to be requested by each step of a pipeline.
            with config_context(enable_metadata_routing=False):
                return fit(layout), layout
        except Exception as error:
            errors[str(error).strip().rstrip(".")] = error
    (first, cause), *_ = errors.items()
    if len(errors) == 1:
        raise cause
    raise ValueError(f"on an array, {first}; on a frame, {list(errors)[-1]}") from cause
