"""Limits on each case's own gain or harm from one policy in place of another.

A case's two rewards are never seen together, so nothing says how they depend on each other. But if
each lies within its limits, their difference lies between the least and the greatest that those
allow. Each fails for at most a share ε of cases, so the difference is missed for at most 2ε.
"""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from pacopp_stats.common.arrays import Array
from pacopp_stats.diagnostics.audience import spoken_for
from pacopp_stats.errors import PacoppError
from pacopp_stats.prediction.predictor import hull
from pacopp_stats.result import PacoppResult
from pacopp_stats.study.options import Options


def effects(
    fits: Mapping[Hashable, PacoppResult], reference: PacoppResult, data: pd.DataFrame | None
) -> pd.DataFrame:
    options = reference._fit.options
    if not options.side.two_sided and not np.isfinite(reference._fit.log.reader.reward_range).any():
        raise PacoppError(
            f"with side={options.side.name!r} each policy has one open end, so a difference could "
            "be anything. Compare with side='both'."
        )
    base, usual, tables = reference.predict(data), _actions(reference, data), []
    supported = reference.supports(data).to_numpy()
    for fit in fits.values():
        # The reference has already warned of these rows.
        pieces, _ = fit._fit.predictor.pieces(fit._or_log(data))
        lower, upper = hull(pieces, len(base))
        ends = np.array([lower - base["upper"].to_numpy(), upper - base["lower"].to_numpy()])
        ends[:, supported & (_actions(fit, data) == usual)] = 0
        tables.append(pd.DataFrame(ends.T, base.index, ["lower", "upper"]))
    table = pd.concat(tables, keys=pd.Index(fits, name="policy", tupleize_cols=False))
    whom = spoken_for(reference._fit.log)
    table.attrs["promise"] = _promise(options) + (whom and f" This is for {whom}.")
    return table


def _actions(fit: PacoppResult, data: pd.DataFrame | None) -> Array | float:
    """Each row's action, or NaN where it is not known for sure."""
    if fit._fit.log.steps:  # The same first action may be followed by others.
        return np.nan
    with suppress(PacoppError):
        return fit.recommend(data).to_numpy(object, na_value=np.nan)
    return np.nan


def _promise(options: Options) -> str:
    cover = options.method.coverage(min(2 * options.epsilon, 1), options.delta)
    return (
        f"Limits on one case's own gain or harm cover {cover}, however its two rewards depend on "
        "each other."
    )


def effect_fields(options: Options) -> Iterator[tuple[str, str]]:
    if options.side.two_sided:
        yield "Effects", f"{_promise(options)} effect() gives them."
