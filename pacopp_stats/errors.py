"""The package's errors, and the pieces that their messages share.

A message names the value, the consequence and the remedy.
"""

import difflib
import importlib
import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterable
from numbers import Real
from types import ModuleType


class PacoppError(ValueError):
    """Input that the package cannot give a trustworthy answer for."""


class FormulaError(PacoppError):
    """A formula that cannot be read or evaluated."""


class DataError(PacoppError):
    """A column or value that is unusable or ambiguous."""


class PolicyError(PacoppError):
    """A policy that does not give each row a distribution over actions."""


class BehaviorError(PacoppError):
    """An account of how actions were chosen that the log contradicts."""


class OverlapError(PacoppError):
    """A target policy that needs actions which the log never tried."""


class PacoppWarning(UserWarning):
    """A result that says less than was asked for, or rests on something doubtful."""


def warn(message: str) -> None:
    """Issue a `PacoppWarning` that points at the user's own line."""
    here = inspect.currentframe()
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(here))
    ours = itertools.takewhile(lambda module: module.startswith(f"{__package__}."), modules)
    warnings.warn(message, PacoppWarning, stacklevel=len(list(ours)) + 1)


def listing(items: Iterable[object], *, most: int = 8, quote: bool = True) -> str:
    """Items as in a sentence: ``'a', 'b' and 3 more``."""
    words = [repr(item) if quote else str(item) for item in items]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(number: int, noun: str) -> str:
    """A count with its noun: ``1 row``, ``1,200 rows``, ``2 misses``."""
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def suggestion(wanted: object, known: Iterable[object]) -> str:
    """A sentence that offers the closest known name, or nothing if none is close."""
    by_spelling = {str(name).casefold(): name for name in known}
    close = difflib.get_close_matches(str(wanted).casefold(), by_spelling, n=1, cutoff=0.75)
    return f" Did you mean {by_spelling[close[0]]!r}?" if close else ""


def checked_share(name: str, value: object) -> float:
    """The value as a float, if it lies strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise PacoppError(
            f"{name}={value!r} is not a probability. Give a number strictly between 0 and 1, "
            "such as 0.1 for 10%."
        )
    return float(value)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PacoppError(
            f"this needs {module.partition('.')[0]}, which is not installed. In a checkout of "
            f'pacopp-stats, run: pip install ".[{extra}]"'
        ) from error
