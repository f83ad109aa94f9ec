"""The factor for rewards that are missing: 1 over the chance of a record, where there is one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pacopp_stats.behavior.estimation.inputs import Covariates
from pacopp_stats.behavior.loggers import FITTED_MODEL, STEP, LinearPredictor, whitened
from pacopp_stats.behavior.missingness import MissingnessModel, with_action
from pacopp_stats.checks.behavior import worst_misfit
from pacopp_stats.checks.gaps import PolicyGaps
from pacopp_stats.checks.positivity import find_violation
from pacopp_stats.common.arrays import jitter
from pacopp_stats.common.findings import Finding, Refusal, Verdict
from pacopp_stats.common.rounding import percent
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import BehaviorError, OverlapError, counted, listing
from pacopp_stats.factors.allowance import allowance_words, allowed_for
from pacopp_stats.factors.chain import Account, Factor, Weighting
from pacopp_stats.policies.distributions import Actions, Categorical, Density
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.weights.ratios import Ratios, density_ratio

if TYPE_CHECKING:
    from pacopp_stats.pipeline.records import Fit

# A fitted chance of being recorded is believed down to this. Below it, the cap decides.
_TRUSTED_RECORDING = 0.5


def fit_recording(log: PreparedLog) -> Factor | None:
    """The factor that the `missing` option asks for, if there is any need of one."""
    if log.options.missing == "miss":
        return CountedAsMissed()
    staged = log.request.formula.decisions  # Each stage then models its own gaps.
    if log.options.missing == "reweight" and not staged and np.isnan(log.rows.reward).any():
        return Reweighted(MissingnessModel.fit(log.rows, log.features, log.model_rows()))
    return None


class CountedAsMissed(Factor):
    """A row without a reward keeps its weight, and no limits cover it. That assumes nothing."""

    def account(self, fit: Fit) -> Account:
        return _told(fit, "counted as missed", "any such calibration row was counted as missed", "")


@dataclass(frozen=True, eq=False)
class Reweighted(Factor):
    """The logger must both take the action and record its reward, which is missing at random."""

    model: MissingnessModel
    # How far the model's log odds have been moved, to take a derivative.
    step: float = 0.0

    def apply(self, before: Ratios, rows: Rows) -> Ratios:
        chance = self.model.chance(rows)
        usable = ~np.isnan(rows.reward) & (chance > 0)
        weight = np.divide(before.weight, chance, out=np.zeros(len(rows)), where=usable)
        if self.step:
            return replace(before, weight=weight * (1 - self.step * (1 - chance)))
        trusted = None
        if before.trusted is not None:
            trusted = np.minimum(weight, before.trusted / _TRUSTED_RECORDING)
        if before.as_taken:
            logger: Density = Categorical(chance[None, :])
        else:
            logger = self.model.thin(before.logger, before.target, rows)
        # With a ceiling before, all that could raise a weight further is this model.
        fitted = before.estimated or (before.ceiling is not None and not before.opaque)
        after = replace(before, weight=weight, trusted=trusted, logger=logger, ceiling=None)
        return allowed_for(replace(after, estimated=fitted), self.model.model.approximate)

    def check(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        plain, checked = weighting.plain, log.split.positions(log.split.checked)
        if not (weight := plain.weight).any():
            return
        if plain.opaque:
            # A column's weights are blank in the very rows at issue, so they cannot pick any.
            taken, target = log.rows.action.values, plain.target or plain.logger
            weight = density_ratio(target.log_density(taken), plain.logger.log_density(taken))
        # Gaps count as shares of the target's cases, which may be few of the log's.
        like_target = jitter(len(weight)) * np.quantile(weight[weight > 0], 0.9) < weight
        if not len(seen := checked[like_target[checked]]):
            return
        contexts, recorded, always, logger = self._as_logging(log)
        found = self.model.probes(log.rows, checked, log.split.sampling)
        gaps = PolicyGaps.of(recorded, always, logger, np.sqrt(len(weight)))
        if (misfit := worst_misfit(log, contexts, gaps, found, seen)).failed:
            yield Refusal(
                BehaviorError,
                f"no model that was tried explains where {log.reader.reward_name} is missing: "
                f"{misfit.where}. Reweighting could break the promise. Use missing='miss', which "
                "assumes nothing, or missing='drop'.",
            )

    def explain(self, log: PreparedLog, weighting: Weighting) -> Iterator[Finding]:
        contexts, recorded, always, logger = self._as_logging(log)
        training, taken, epsilon = ~log.halves, recorded.values, log.options.epsilon
        hole = find_violation(
            contexts,
            taken,
            always,
            logger,
            training=training,
            fitted=True,
            action=recorded,
            members=weighting.plain.members,
        )
        if hole.mass >= epsilon:
            yield Refusal(
                OverlapError,
                f"the log never has {hole.where}. That is {percent(hole.mass)} of the rows, and "
                f"the limits may miss only {percent(epsilon)}. Leave those cases out; or, for a "
                "single decision, use missing='drop' for a promise about the others.",
            )

    def predictors(self, rows: Rows) -> Iterator[LinearPredictor[Factor]]:
        inputs = with_action(self.model.inputs(rows), rows.action)
        score, moved = ~np.isnan(rows.reward) - self.model.chance(rows), replace(self, step=STEP)
        columns = whitened(self.model.model.form, inputs)
        yield LinearPredictor(*columns, lambda: (score, score, moved))

    def account(self, fit: Fit) -> Account:
        names = [*fit.log.features.columns, fit.log.rows.action.name]
        given = listing(
            [name for name in names if name != fit.gaps_name] or ["nothing"], most=31, quote=False
        )
        told = _told(
            fit,
            "taken as missing at random and reweighted",
            "the others were reweighted by the estimated chance that it was recorded",
            "If the gaps may depend on the reward itself, use missing='miss'.",
        )
        assumption = f"{fit.gaps_name} is missing at random, given {given}"
        caveat = allowance_words(self.model.model.approximate, "the gaps").strip()
        return replace(told, assumptions=(assumption,), basis=FITTED_MODEL, caveat=caveat)

    def _as_logging(self, log: PreparedLog) -> tuple[Covariates, Covariate, Actions, Actions]:
        """Recording a reward, seen as an action that the target always takes.

        It gives the contexts, that action, the target and the logger.
        """
        chance, recorded = self.model.chance(log.rows), (~np.isnan(log.rows.reward)).astype(int)
        return (
            (*log.contexts, log.rows.action),
            Covariate(log.reader.reward_name, recorded, ("missing", "recorded")),
            Categorical.constant(np.array([0.0, 1.0])),
            Categorical(np.array([1 - chance, chance])),
        )


def _told(fit: Fit, briefly: str, fully: str, remedy: str) -> Account:
    """How many rewards were missing, and what became of their rows."""
    if not (count := fit.totals.rows["unrewarded"]):
        return Account()
    rows, name = counted(count, "row"), fit.gaps_name
    return Account(
        sentence=f"In {rows} {name} was missing, and {fully}.",
        verdicts=(Verdict(f"Missing {name}", count, f"{rows}, {briefly}", "note", remedy),),
    )
