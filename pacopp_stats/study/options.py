"""The options of a fit, checked once, and the combinations of them that are refused by name."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.behavior.specs import BestOf, Pooled, Strata, as_behavior, stated_policies
from pacopp_stats.calibration.methods import METHODS, InTime, Method
from pacopp_stats.common.arguments import as_seed, column_name, one_of
from pacopp_stats.data.limits import MAX_ACTIONS
from pacopp_stats.errors import BehaviorError, PacoppError, PolicyError, checked_share
from pacopp_stats.formula.parsing import Formula
from pacopp_stats.formula.syntax import split
from pacopp_stats.learners.choice import SIDES, Learner, Side, resolve_learner
from pacopp_stats.policies import Learn, Learnt, Logged, Policy, Tilt
from pacopp_stats.policies.values import Value
from pacopp_stats.study.population import Supported, as_population, as_weights


@dataclass(frozen=True, eq=False)
class Options:
    """The keyword arguments of `pacopp`, each in one form."""

    action: str | None
    behavior: object
    epsilon: float
    delta: float
    side: Side
    quantiles: tuple[float, float] | None
    method: Method
    learner: Learner
    calibration: Any  # a share, a mask, or None for a share that suits the log
    reward_range: tuple[float, float]
    by: str | None
    cluster: str | None
    missing: str
    weights: Value | None
    population: Any  # None, a condition, a frame or `Supported`
    time: str | None
    seed: int

    @classmethod
    def check(
        cls,
        *,
        action: str | None = None,
        behavior: object = None,
        epsilon: float = 0.1,
        delta: float = 0.05,
        side: str = "both",
        quantiles: Sequence[float] | None = None,
        method: str = "weighted",
        learner: Any = None,
        calibration: Any = None,
        reward_range: Sequence[float | None] | None = None,
        by: str | None = None,
        cluster: str | None = None,
        missing: str = "reweight",
        weights: object = None,
        population: object = None,
        time: str | None = None,
        seed: int | np.random.Generator | None = 0,
    ) -> Options:
        chosen = METHODS[one_of("method", method, METHODS)]
        if (time := column_name("time", time)) is not None and not chosen.rejects:
            chosen = InTime()
        resolved = resolve_learner(chosen.learner if learner is None else learner)
        if pd.api.types.is_list_like(calibration):
            calibration = _mask(calibration)
        elif calibration is not None:
            calibration = checked_share("calibration", calibration)
        return cls(
            action=action,
            behavior=as_behavior(behavior),
            epsilon=checked_share("epsilon", epsilon),
            delta=checked_share("delta", delta),
            side=SIDES[one_of("side", side, SIDES)],
            quantiles=None if quantiles is None else _quantiles(quantiles),
            method=chosen,
            learner=resolved,
            calibration=calibration,
            reward_range=_reward_range(reward_range),
            by=column_name("by", by),
            cluster=column_name("cluster", cluster),
            missing=one_of("missing", missing, ("reweight", "miss", "drop", "raise")),
            weights=as_weights(weights),
            population=as_population(population),
            time=time,
            seed=as_seed(seed),
        )

    @property
    def masked(self) -> bool:
        return not isinstance(self.calibration, float | None)

    @property
    def target_frame(self) -> pd.DataFrame | None:
        return self.population if isinstance(self.population, pd.DataFrame) else None

    @property
    def case_weights(self) -> Value | None:
        """A frame of cases counts them by rows, so the log's clusters must count by theirs."""
        return self.weights if self.target_frame is None else 1

    @property
    def levels(self) -> tuple[float | None, float | None]:
        """The quantiles that the learner fits; None leaves a side open."""
        tail = self.epsilon / 2 if self.side.two_sided else self.epsilon
        lower, upper = self.quantiles or (tail, 1 - tail)
        ends = self.side.ends
        return lower if "lower" in ends else None, upper if "upper" in ends else None

    @property
    def labelled(self) -> list[str]:
        """The columns that only say which rows go together."""
        return [name for name in (self.by, self.cluster) if name is not None]

    def rng(self, purpose: str, *key: int) -> np.random.Generator:
        """A random stream that no other purpose shares, nor a log simulated with the same seed."""
        spawn_key = (zlib.crc32(purpose.encode()), *key)
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=spawn_key))


def _pair(value: Any) -> tuple[Any, ...]:
    items = tuple(value) if pd.api.types.is_list_like(value, allow_sets=False) else ()
    return items if len(items) == 2 else (math.nan, math.nan)


def _quantiles(value: object) -> tuple[float, float]:
    lower, upper = _pair(value)
    if not (
        isinstance(lower, Real) and isinstance(upper, Real) and 0 < float(lower) <= float(upper) < 1
    ):
        raise PacoppError(
            f"quantiles={value!r} gives the learner no band. Give two levels in order, strictly "
            "between 0 and 1, such as (0.05, 0.95)."
        )
    return float(lower), float(upper)


def _reward_range(value: object) -> tuple[float, float]:
    low, high = (None, None) if value is None else _pair(value)
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if not (isinstance(low, Real) and isinstance(high, Real) and float(low) < float(high)):
        raise PacoppError(
            f"reward_range={value!r} is not a range. Give (low, high) with low below high, and "
            "None for an open end, such as (0, None)."
        )
    return float(low), float(high)


def _mask(value: Any) -> Any:
    """A copy of the mask, which keeps its index if it has one."""
    flags = np.array(value) if np.ndim(value) == 1 else np.array([])
    if flags.dtype != bool:
        raise PacoppError(
            f"calibration holds {flags[:3].tolist()}..., so it does not mark rows. Give a share "
            "such as 0.5, or one True or False for each row."
        )
    return pd.Series(flags, index=value.index) if isinstance(value, pd.Series) else flags


def refuse_combinations(options: Options, policy: Policy, action_condition: str | None) -> None:
    """Refuse, by name, options that have no meaning together."""
    stated = stated_policies(options.behavior)
    kinds = {part.continuous for part in (policy, *stated)}
    table: list[tuple[bool, type[PacoppError], str]] = [
        (
            policy.reads_logger and isinstance(options.behavior, Logged),
            PolicyError,
            "Shift, Tilt and a nested StatusQuo need the chances of actions that were not taken, "
            "which Logged does not give. Give the whole behaviour policy, or leave behavior out "
            "to have it estimated.",
        ),
        (
            isinstance(policy, Logged) and options.behavior is None,
            BehaviorError,
            "a Logged target does not say which columns it read, so no behaviour model can be "
            "chosen to include them. Give the behaviour policy, or name terms that cover all that "
            "either policy depends on.",
        ),
        (
            isinstance(options.behavior, Pooled) and any(each.chance_column for each in stated),
            BehaviorError,
            "Pooled needs each logger's chance of the other loggers' actions, which Logged does "
            "not give. Give each whole policy, or work out the mixture's chance in one column.",
        ),
        (
            any(part.relative for part in stated),
            BehaviorError,
            "StatusQuo, Shift and Tilt are defined by the behaviour policy, so they cannot be it. "
            "Pass them as policy=, or say how the actions were chosen.",
        ),
        (
            any(
                isinstance(inner, Logged)
                for part in (policy, *stated)
                for inner in [*part.walk()][1:]
            ),
            PolicyError,
            "Logged gives only the chance of the action taken, so it cannot be part of another "
            "policy. Work out the combined chance in a column, and give Logged that.",
        ),
        (
            any(isinstance(part, Learn) for part in [*policy.walk()][1:])
            or any(isinstance(inner, Learn) for part in stated for inner in part.walk()),
            PolicyError,
            "Learn makes a whole target, so it cannot be the behaviour or part of another policy. "
            "Give it as policy=, and have its function return the whole policy.",
        ),
        (
            kinds >= {True, False},
            PolicyError,
            "one of the target and the behaviour policy chooses a dose and the other a label, and "
            "an exact dose has no density. Use a narrow Gaussian for the label, or bin the dose.",
        ),
        (
            not options.learner.has_quantiles
            and (not options.side.two_sided or bool(options.quantiles)),
            PacoppError,
            "learner='density' gives the likeliest rewards wherever they lie, so side and "
            "quantiles have no meaning for it. Leave them out, or choose another learner.",
        ),
        (
            options.by is not None and options.by == options.cluster,
            PacoppError,
            f"by and cluster both name {options.by!r}, so each group would be a single cluster and "
            "could not be calibrated. Use cluster for a promise about new clusters, or by for "
            "one about new rows of these.",
        ),
        (
            action_condition is not None and policy.reads_logger,
            PolicyError,
            f"population={action_condition!r} picks cases by their logged action, so Shift, Tilt "
            "and a nested StatusQuo, which start from the logger's chances for all cases, have no "
            "one meaning. Give a policy such as Always or Rule, or StatusQuo() alone.",
        ),
        (
            bool(options.time) and options.method.rejects,
            PacoppError,
            f"method={options.method.name!r} needs independent rows, which time= says these are "
            "not. Use method='weighted'.",
        ),
        (
            bool(options.time) and options.masked,
            PacoppError,
            "time= has the later rows calibrate, and a calibration mask may mark others. Give a "
            "share, such as calibration=0.5.",
        ),
        (
            bool(options.time and options.cluster),
            PacoppError,
            "time= splits the rows at a moment, which would part a cluster's rows. Keep one row "
            "of each cluster; or, if the logger did not learn from rewards, leave time out.",
        ),
        (
            options.weights is not None and options.target_frame is not None,
            PacoppError,
            "weights and a frame as population each say whom the promise is for, and they may "
            "differ. Give one; for a weighted frame, draw its rows by their weights.",
        ),
        (
            options.method.rejects
            and (action_condition is not None or options.case_weights is not None),
            PacoppError,
            f"method={options.method.name!r} does not take weights, a frame as population, or a "
            "condition on the action. Use method='weighted'.",
        ),
    ]
    for refused, error, message in table:
        if refused:
            raise error(message)


def refuse_for_formula(options: Options, formula: Formula, targets: Sequence[Policy]) -> None:
    """Refuse, by name, what a censored time or several stages cannot be combined with."""
    learnt = any(isinstance(part, Learn | Learnt) for each in targets for part in each.walk())
    method = f"method={options.method.name!r}"
    with_surv = {
        f"{method}, which has no weights for censoring": options.method.rejects,
        "time=, since the later rows, which would calibrate, are followed the least": options.time,
        "learner='density', since a cut time has no density": not options.learner.has_quantiles,
    }
    with_stages = {
        "Surv, since nothing says at which stage a time ended": formula.survival,
        f"{method}, which weighs one action": options.method.rejects,
        "time=, since people's stages overlap in time": options.time,
        "Learn, which finds a rule for one action": learnt,
        "missing='drop', since who leaves may depend on their actions": options.missing == "drop",
    }
    for subject, table in (
        ("Surv does", with_surv if formula.survival else {}),
        ("several stages do", with_stages if formula.decisions else {}),
    ):
        for reason in (reason for reason, refused in table.items() if refused):
            raise PacoppError(f"{subject} not work with {reason}. Do without one of the two.")


def refuse_cluster_among(
    options: Options, names: Sequence[str], place: str, error: type[PacoppError]
) -> None:
    if (cluster := options.cluster) in names:
        raise error(
            f"{cluster!r} is the cluster and also among the {place}, but the promise is for new "
            "clusters, which have no coefficient. Leave it out; if actions were randomised within "
            f"clusters, give behavior=Strata({cluster!r})."
        )


def refuse_on_dask(options: Options, asked: Policy, formula: object) -> None:
    """Refuse, by name, what needs every row on one machine."""
    table = {
        "cluster": (options.cluster is not None, "a cluster may span partitions"),
        "a formula with several stages": (
            isinstance(formula, str) and len(split(formula, "|")) > 3,
            "no sample shows who left, or had no decision",
        ),
        "time": (options.time is not None, "no sample shows where the later rows begin"),
        "weights": (options.weights is not None, "no sample can bound them"),
        "population, unless it is Supported(),": (
            not isinstance(options.population, Supported | None),
            "its cases cannot be counted before they are sampled",
        ),
        "a calibration mask": (options.masked, "it cannot follow rows into partitions"),
        f"method={options.method.name!r}": (options.method.rejects, "only 'weighted' runs there"),
        "Learn, or a policy that it found,": (
            any(isinstance(part, Learn | Learnt) for part in asked.walk()),
            "the rows that it is learnt from cannot be followed into partitions",
        ),
        "a policy given as a table": (
            any(policy.tabled for policy in (asked, *stated_policies(options.behavior))),
            "it cannot follow rows into partitions",
        ),
    }
    for name, (refused, reason) in table.items():
        if refused:
            raise PacoppError(
                f"{name} does not work on a Dask frame: {reason}. Do without it, or, if the log "
                "fits in memory, pass data.compute()."
            )


def refuse_among_many(
    options: Options, targets: Sequence[Policy], action_condition: str | None, count: int
) -> None:
    """Refuse, by name, what needs every action's chance in every row."""
    table = {
        f"method={options.method.name!r}": targets and options.method.rejects,
        "Tilt": any(isinstance(part, Tilt) for target in targets for part in target.walk()),
        type(options.behavior).__name__: targets and isinstance(options.behavior, Strata | BestOf),
        "a population that reads the action": targets and action_condition is not None,
    }
    for name in (name for name, refused in table.items() if refused):
        raise PacoppError(
            f"{name} takes at most {MAX_ACTIONS} actions, and the log has {count:,}. Do without "
            "it, or merge the actions that no policy tells apart."
        )
