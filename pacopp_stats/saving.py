"""A fit's predictor and summary as a JSON file, which holds no rows and no code to run."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.common.arguments import checked_on_policy
from pacopp_stats.data.columns import Schema
from pacopp_stats.data.labels import plain_label
from pacopp_stats.data.saved_kinds import checked_labels
from pacopp_stats.errors import DataError, PacoppError
from pacopp_stats.formula.saved_designs import load_design, save_design
from pacopp_stats.learners.band import LinearQuantiles, QuantileBand
from pacopp_stats.monitoring.batches import Watched
from pacopp_stats.monitoring.monitor import Monitor
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.prediction.domain import Domain
from pacopp_stats.prediction.finish import Finish
from pacopp_stats.prediction.predictor import Predictor
from pacopp_stats.prediction.serving import PacoppPredictor
from pacopp_stats.reporting.files import PathLike, as_path, write_atomically
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.reporting.summary import summarize
from pacopp_stats.sampling.groups import EVERYONE, ByColumn
from pacopp_stats.version import __version__

_FORMAT, _VERSION = "pacopp-stats fit", 4
# JSON has no infinity, and a string could be taken for a label.
_FLOAT = "$float"


@dataclass(frozen=True, eq=False, repr=False)
class SavedFit(Printable, PacoppPredictor):
    """What `load` returns: a fit's limits and summary, without its log or its policy."""

    _summary: Document
    _watched: Watched | None

    def monitor(self, *, on_policy: bool = False) -> Monitor:
        """A watch on new batches whose actions the target chose, as `PacoppResult.monitor` is."""
        if not checked_on_policy(on_policy):
            raise PacoppError(
                "a loaded fit has no policy, so it cannot weigh new rows. If the target chose "
                "their actions, pass on_policy=True. Otherwise pickle the fit's own monitor()."
            )
        if self._watched is None:
            raise PacoppError(
                "this file does not say how to judge a new row: it is in an earlier format, or its "
                "fit has weights or a reward that needs code. Save the fit again, or pickle its "
                "own monitor()."
            )
        return Monitor(self._predictor, self._watched)

    def summary(self) -> Document:
        """The fit's summary when it was saved."""
        return self._summary


def save(fit: Fit, path: PathLike) -> None:
    """Write the file that `load` reads."""
    predictor = fit.predictor
    if (quantiles := predictor.band.linear) is None:
        raise PacoppError(
            f"{fit.learner.name} limits cannot be saved, since the file holds only the "
            "coefficients of linear ones. Use pickle on the fit or its .predictor, or refit with "
            "learner='pooled', with splines such as cr(x, df=5) for curves."
        )
    saved = {
        "format": _FORMAT,
        "version": _VERSION,
        "written_by": __version__,
        "columns": predictor.schema.to_json(),
        "design": save_design(predictor.design),
        "band": quantiles.to_json(),
        "finish": asdict(predictor.finish),
        "by": fit.options.by,
        "groups": [] if fit.options.by is None else list(map(plain_label, fit.grouping.labels)),
        "thresholds": predictor.thresholds.tolist(),
        "domain": predictor.domain.to_json(),
        "watched": _watched(fit),
        "summary": summarize(fit).to_json(),
    }
    write_atomically(path, json.dumps(_strict(saved), indent=1, allow_nan=False) + "\n")


def _watched(fit: Fit) -> dict[str, Any] | None:
    """Limits that cannot be monitored from a file are still worth saving."""
    try:
        return Watched.of(fit).to_json()
    except PacoppError:
        return None


def load(path: PathLike) -> SavedFit:
    """Read a fit that `PacoppResult.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    SavedFit
        With `predict(data)`, `predict_sets(data)`, `supports(data)`, `summary()` and
        `monitor(on_policy=True)`.

    Raises
    ------
    PacoppError
        If the file is cut short, altered, of another kind, or in a newer format.

    Examples
    --------
    >>> import tempfile
    >>> from pacopp_stats import pacopp, simulate
    >>> from pacopp_stats.saving import load
    >>> log = simulate("trial")
    >>> fit = pacopp(log.formula, log.data, log.policy, behavior=log.behavior)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/fit.json")
    ...     loaded = load(f"{folder}/fit.json")
    >>> loaded.predict(log.data).equals(fit.predict())
    True
    """
    content, name = as_path(path).read_bytes(), repr(str(path))
    try:
        saved = json.loads(content, object_hook=_infinity)
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{name} is not a whole JSON file ({error}), so it cannot be loaded. If it was cut "
            "short, copy or save it again. A pickle is read with pickle.load."
        ) from error
    if not isinstance(saved, dict) or saved.get("format") != _FORMAT:
        raise DataError(f"{name} is JSON, but not a saved fit. Give a file that save() wrote.")
    if (version := saved.get("version")) not in range(1, _VERSION + 1):
        raise DataError(
            f"{name} is in format version {version!r}, and this release reads versions 1 to "
            f"{_VERSION}. Upgrade pacopp-stats, or save the fit again with this release."
        )
    try:
        predictor, summary = _predictor(saved), Document.from_json(saved["summary"])
        watched = saved["watched"] if saved["version"] > 2 else None
        return SavedFit(predictor, summary, watched and Watched.from_json(watched))
    except PacoppError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"{name} is damaged ({fault}), so its limits cannot be trusted. Save the fit again."
        ) from error


def _predictor(saved: dict[str, Any]) -> Predictor:
    """The file's predictor, once its parts are known to fit together."""
    schema = Schema.from_json(saved["columns"])
    design = load_design(saved["design"], schema, typed=saved["version"] > 1)
    by = saved["by"]
    groups: tuple[Any, ...] = (None,)
    if by is not None:
        if by not in schema.kinds:
            raise ValueError(f"it does not say how to read {by!r}")
        dated, groups = schema.kinds[by].holds == "dates", checked_labels(saved["groups"])
        groups = tuple(pd.Timestamp(group) if dated else group for group in groups)
    thresholds = np.array(saved["thresholds"], dtype=float)
    if thresholds.shape != (len(groups),) or len(set(groups)) < len(groups):
        raise ValueError("it does not have one threshold for each group")
    if not (thresholds > -np.inf).all():
        raise ValueError("a threshold is not a number")
    band = _band(saved["band"], len(design.names))
    grouping = EVERYONE if by is None else ByColumn(by, groups)
    domain = Domain.from_json(saved["domain"]) if saved["version"] > 2 else Domain()
    return Predictor(schema, design, band, _finish(**saved["finish"]), grouping, thresholds, domain)


def _band(saved: dict[str, Any], width: int) -> QuantileBand:
    quantiles = LinearQuantiles.from_json(saved)
    parts = [part for part in vars(quantiles).values() if part is not None]
    if len(parts) < 2 or not all(p.shape == (width,) and np.isfinite(p).all() for p in parts):
        raise ValueError("the band does not have a finite coefficient for each design column")
    return QuantileBand(quantiles)


def _finish(
    whole: object, tolerance: float, low: float, high: float, usual: Any = (-math.inf, math.inf)
) -> Finish:
    if not (isinstance(whole, bool) and 0 <= tolerance < math.inf and float(low) < float(high)):
        raise ValueError("the rounding or the reward range is impossible")
    least, most = map(float, usual)
    if not (least <= most and least < math.inf and most > -math.inf):
        raise ValueError("the usual rewards are impossible")
    return Finish(whole, float(tolerance), float(low), float(high), (least, most))


def _strict(value: Any) -> Any:
    """Plain data in which every float is finite."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return {_FLOAT: str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _infinity(record: dict[str, Any]) -> Any:
    """The inverse of `_strict`, for one object."""
    return float(record[_FLOAT]) if isinstance(record.get(_FLOAT), str) else record
