"""What the analyses share: the fits that each refuses, and a row for each refit."""

import inspect
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy from tqdm import tqdm

from pacopp_stats.common.arguments import one_of
from pacopp_stats.common.findings import Caution, Findings
from pacopp_stats.common.rounding import percent
from pacopp_stats.data.frames import as_frame, is_partitioned
from pacopp_stats.diagnostics.tables import glance
from pacopp_stats.errors import DataError, PacoppError
from pacopp_stats.factors.chain import Weighting
from pacopp_stats.pipeline.conclude import conclude
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.pipeline.train import train
from pacopp_stats.pipeline.vet import review
from pacopp_stats.policies import Tilt
from pacopp_stats.result import PacoppResult
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.options import Options

_IN_MEMORY = "Call .compute() on the frame, or on a .sample() of it, and use that."
# Of cases whose time is never seen. Less moves a curve by about its own error in a large study.
_MOST_UNSEEN = 0.02

LIMITS = ("lower", "upper", "width")
# The row of a fit that was refused.
NO_LIMITS = {
    **dict.fromkeys((*LIMITS, "threshold", "effective_size"), math.nan),
    "informative": False,
}


def checked_fit(result: object, analysis: str) -> Fit:
    """The fit inside a result, if this analysis has a meaning for it."""
    if not isinstance(result, PacoppResult):
        raise PacoppError(
            f"{analysis}() was given a {type(result).__name__}, but needs a fit with its log. Pass "
            "what pacopp() returns, or one of a comparison's .fits."
        )
    fit = result._fit
    log, options = fit.log, fit.options
    if log.partitioned:
        raise DataError(
            f"{analysis}() needs every row in memory, and this fit was made on a Dask frame. "
            + _IN_MEMORY
        )
    unrecorded = fit.totals.rows["unrewarded"] > 0 and options.missing == "miss"
    unseen = fit.weighting.unseen(log)
    table = [
        (
            ("policy_value", "reward_distribution", "best"),
            unseen > _MOST_UNSEEN,
            f"needs every kind of case to be followed to the horizon sometimes, but about "
            f"{percent(unseen)} outlast a follow-up that seldom or never goes so far. "
            + "".join(each.remedy for each in fit.accounts),
        ),
        (
            ("stability", "sensitivity", "policy_value", "reward_distribution"),
            fit.weighting.gamma > 1,
            f"does not allow for the hidden confounding (gamma={fit.weighting.gamma:g}) that this "
            "fit does. Pass the original fit.",
        ),
        (
            ("stability", "policy_value", "reward_distribution", "best"),
            options.time is not None,
            "needs independent rows, and under time= the logger may have learnt from earlier "
            "rewards. If it did not, and rewards do not drift, fit without time.",
        ),
        (
            ("stability",),
            options.masked,
            "draws new splits, but this fit's calibration mask fixes the split. Fit with a share, "
            "such as calibration=0.5.",
        ),
        (
            ("sensitivity",),
            options.method.rejects,
            f"changes the terms of the weighted test, which method={options.method.name!r} does "
            "not use. Fit with method='weighted'.",
        ),
        (
            ("sensitivity",),
            bool(log.request.formula.decisions),
            "bounds the confounding of one action, and this fit has several stages. Fit the last "
            "stage on its own, with the earlier ones among its contexts.",
        ),
        (
            ("sensitivity",),
            not log.rows.labels,
            f"bounds the odds of an action, but {log.rows.action.name!r} is a continuous dose, "
            "which has none. Bin the dose into a few actions.",
        ),
        (
            ("sensitivity",),
            any(isinstance(part, Tilt) for part in fit.weighting.policy.walk()),
            "doubts the logged odds, and Tilt is defined by them, so the target itself would "
            "change. Give a policy that does not depend on them, such as Always or Where.",
        ),
        (
            ("sensitivity",),
            log.request.action_condition is not None and len(log.rows.labels) > 2,
            "bounds the odds of one action against the rest, which does not bound the weights of "
            "a population that one of three or more actions defines. Merge the actions into two.",
        ),
        (
            ("policy_value", "best"),
            unrecorded and not np.isfinite(log.reader.reward_range).any(),
            "has nothing to go by: missing='miss' assumes nothing of the missing rewards, so the "
            "mean could be anything. Fit with a reward_range, or with missing='reweight'.",
        ),
    ]
    for analyses, refused, message in table:
        if refused and analysis in analyses:
            raise PacoppError(f"{analysis}() {message}")
    return fit


def checked_frame(data: object, analysis: str) -> pd.DataFrame:
    """The data as a frame, unless reading it would compute a Dask graph."""
    if is_partitioned(data):
        raise DataError(
            f"{analysis}() needs every row in memory, and was given a Dask frame. {_IN_MEMORY}"
        )
    return as_frame(data)


def checked_options(options: dict[str, Any]) -> Options:
    """The keyword arguments of `pacopp`."""
    for name in options:
        one_of("option", name, inspect.signature(Options.check).parameters)
    return Options.check(**options)


def limits_record(fit: Fit) -> dict[str, Any]:
    """The median limits and width over the log's contexts, and what they rest on."""
    found = glance(fit).rename(columns=lambda name: name.removeprefix("median_"))
    return {name: found[name].item() for name in NO_LIMITS}


def fitted(
    log: PreparedLog, weighting: Weighting, vetted: Findings, compared: int
) -> tuple[Fit | None, Findings]:
    """The fit unless it is refused, and what was found before and after calibration."""
    if vetted.refusal:
        return None, vetted
    weighting = replace(weighting, verdicts=vetted.verdicts)
    fit = conclude(log, weighting, train(log, weighting), compared)
    found = Findings.gather(itertools.chain(map(Caution, vetted.cautions), review(fit)))
    return None if found.refusal else fit, found


def progress[T](items: Sequence[T], description: str) -> Iterable[T]:
    """The items, with a progress bar once they have taken a while."""
    return tqdm(items, description, delay=3, leave=False)


def sentence(message: str) -> str:
    """An error's message as a sentence, unless it begins with a name."""
    return "T" + message[1:] if message.startswith("the ") else message
