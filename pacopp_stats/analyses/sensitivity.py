"""Limits that allow for hidden confounding, under the marginal sensitivity model."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd

from pacopp_stats.analyses.shared import checked_fit, limits_record, progress
from pacopp_stats.behavior.loggers import UNNEEDED
from pacopp_stats.common.arguments import as_list
from pacopp_stats.diagnostics.audience import audience_fields
from pacopp_stats.errors import PacoppError, listing
from pacopp_stats.factors.action import Confounded
from pacopp_stats.factors.chain import Factor
from pacopp_stats.pipeline.conclude import conclude
from pacopp_stats.pipeline.lending import keeping_idle
from pacopp_stats.pipeline.records import Calibration, Fit
from pacopp_stats.pipeline.weigh import choose_caps
from pacopp_stats.policies.base import scenario
from pacopp_stats.reporting.canvas import Axes, plain
from pacopp_stats.reporting.ranges import draw_limits
from pacopp_stats.reporting.render.blocks import Fields, Note, Table
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.result import PacoppResult
from pacopp_stats.weights.caps import Cap


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Printable):
    """A fit's limits, widened for hidden confounding of several strengths.

    Attributes
    ----------
    fits : dict
        A `PacoppResult` for each gamma, whose promise holds under confounding that strong.
    """

    fits: Mapping[float, PacoppResult]
    _original: PacoppResult

    def tidy(self) -> pd.DataFrame:
        """A row per `gamma`: the median limits and width, and the largest threshold."""
        return _table(self.fits)

    @property
    def _methods(self) -> str:
        gammas = listing((f"{gamma:g}" for gamma in self.fits), quote=False)
        return (
            "As a sensitivity analysis, we recalibrated the limits under the marginal sensitivity "
            f"model, in which hidden causes change an action's odds by up to a factor of {gammas}."
        )

    def summary(self) -> Document:
        """The typical limits at each gamma, after the fit's own."""
        fit, table = self._original._fit, _table({1.0: self._original, **self.fits})
        action, reward = fit.log.rows.action.name, fit.log.reader.reward_name
        shown = table[["gamma", *fit.options.side.shown, "threshold"]]
        notes = [
            Note(
                "Each row gives typical limits that keep the promise even if something unrecorded "
                f"multiplied or divided the odds of any value of {action} by up to gamma. At 1 "
                "nothing is hidden. The log cannot say which gamma is true."
            )
        ]
        if fit.weighting.logger is UNNEEDED:
            notes.append(Note(f"This policy keeps the logged {action}, so no cause of it matters."))
        for gamma in table["gamma"][~table["informative"]].head(1):
            text = f"From gamma = {gamma:g}, the log is too small for some or all finite limits."
            notes.append(Note(text, alert=True))
        title = f"Hidden confounding: limits for {reward} {scenario(fit.weighting.policy, action)}"
        whom = Fields("population", tuple(audience_fields(fit)))
        return Document(
            title, (whom, Table("limits", shown.rename(columns=str.capitalize)), *notes)
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The typical limits at each gamma."""
        table = _table({1.0: self._original, **self.fits})
        labels = [f"{gamma:g}" for gamma in table["gamma"]]
        ax = draw_limits(ax, labels, table[["lower", "upper"]])
        ax.set(xlabel=plain(self._original._fit.log.reader.reward_name), ylabel="gamma")
        ax.set_title("Typical limits under hidden confounding")
        return ax


def _table(fits: Mapping[float, PacoppResult]) -> pd.DataFrame:
    return pd.DataFrame([{"gamma": g, **limits_record(fit._fit)} for g, fit in fits.items()])


def sensitivity(fit: PacoppResult, gammas: float | Iterable[float] = (1.25, 1.5, 2)) -> Sensitivity:
    """Widen a fit's limits so that its promise survives hidden confounding.

    Parameters
    ----------
    fit : PacoppResult
        For discrete actions, by the weighted method.
    gammas : float or iterable of float
        The factors, from 1 up, by which something unrecorded may have changed the odds of each
        action. 1 gives back the fit.

    Returns
    -------
    Sensitivity

    Examples
    --------
    >>> from pacopp_stats import pacopp, simulate
    >>> from pacopp_stats.analyses import sensitivity
    >>> log = simulate("trial")
    >>> fit = pacopp(log.formula, log.data, log.policy)
    >>> sensitivity(fit).fits[2].threshold > fit.threshold
    True
    """
    own, gammas = checked_fit(fit, "sensitivity"), _checked_gammas(gammas)
    if own.weighting.logger is UNNEEDED:
        return Sensitivity(dict.fromkeys(gammas, fit), fit)
    # Weights that are in doubt earn no credit above the cap, which moves the best cap.
    caps = choose_caps(own.log, replace(own.weighting.ratios, trusted=None))
    caps = keeping_idle(own.log, own.weighting, caps)
    fits = {
        gamma: PacoppResult(_widen(own, caps, gamma)) if gamma > 1 else fit
        for gamma in progress(gammas, "gammas")
    }
    return Sensitivity(fits, fit)


def _widen(fit: Fit, caps: tuple[Cap, ...], gamma: float) -> Fit:
    """Calibrate the same band again. Only the action is in doubt, not the later factors."""
    weighting = fit.weighting
    wholly = fit.log.request.action_condition is not None
    action: Factor = Confounded(
        weighting.policy, weighting.logger, gamma, wholly, rough=fit.log.request.domain.rough
    )
    chain = action, *weighting.chain[1:]
    weighting = replace(weighting, chain=chain, caps=caps, gamma=gamma).on(fit.log.rows)
    # It is not reviewed: an infinite limit is a result here.
    widened = conclude(fit.log, weighting, fit.scorer, fit.compared)
    pairs = zip(widened.calibrations, fit.calibrations, strict=True)
    return replace(widened, calibrations=tuple(_wider(new, old) for new, old in pairs))


def _wider(new: Calibration, old: Calibration) -> Calibration:
    """Another cap can pass at a lower threshold by luck, but doubt must never narrow the limits."""
    new = replace(new, sample=old.sample)  # Doubt does not change the rejection sample.
    if new.found.threshold < old.found.threshold:
        found = replace(old.found, p_value=new.evidence.p_value(old.found.threshold))
        return replace(new, found=found, miss_rate=old.miss_rate, shortfall=old.shortfall)
    return replace(new, shortfall=new.shortfall and (old.shortfall or new.shortfall))


def _checked_gammas(gammas: object) -> list[float]:
    listed = as_list(gammas)
    if not listed or not all(isinstance(g, Real) and 1 <= float(g) < math.inf for g in listed):
        raise PacoppError(
            f"gammas={gammas!r:.60} are not factors by which odds could be off. Give finite "
            "numbers from 1 up, such as (1.25, 1.5, 2)."
        )
    return np.unique(np.array(listed, dtype=float)).tolist()
