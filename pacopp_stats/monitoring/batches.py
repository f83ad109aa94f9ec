"""From a batch of new rows to their rewards and weights. Nothing here holds rows of the log."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.behavior.loggers import Logger, no_logger
from pacopp_stats.behavior.specs import stated_policies
from pacopp_stats.common.arrays import FloatArray
from pacopp_stats.data.columns import Schema
from pacopp_stats.data.kinds import Role
from pacopp_stats.errors import PacoppError
from pacopp_stats.factors.action import chance_ratio
from pacopp_stats.formula.portable import load_expression, save_expression
from pacopp_stats.formula.terms import Terms, evaluate_reward
from pacopp_stats.pipeline.records import Fit
from pacopp_stats.policies import Logged, Policy
from pacopp_stats.study.reader import Reader


@dataclass(frozen=True, eq=False)
class Watched:
    """The promise that is watched, and how to read a reward."""

    epsilon: float
    delta: float
    cluster: str | None
    blanks_miss: bool  # whether a row without a reward counts as missed
    reward: Terms
    schema: Schema  # of the reward's columns

    @classmethod
    def of(cls, fit: Fit) -> Watched:
        options, reader = fit.options, fit.log.reader
        if options.case_weights is not None or fit.log.request.action_condition is not None:
            raise PacoppError(
                "monitor() counts new cases equally, but this promise is for cases with weights, "
                "like a frame, or picked by their logged action. Use evaluate()."
            )
        if reader.horizon is not None:
            raise PacoppError(
                "monitor() judges each row once, but a censored time may yet be followed further. "
                "Use evaluate() when the follow-up is over."
            )
        reward = reader.formula.reward
        assert reward is not None
        schema = reader.schema.select(reward.columns)
        return cls(
            options.epsilon,
            options.delta,
            options.cluster,
            options.missing == "miss",
            reward,
            schema,
        )

    def rewards(self, frame: pd.DataFrame) -> FloatArray:
        """Each row's reward, or NaN."""
        columns, reward = self.schema.read(frame), np.full(len(frame), np.nan)
        clean = self.schema.on_one_clock(frame, columns, self.reward.columns)
        reward[columns.position] = evaluate_reward(self.reward, clean)
        return reward

    def to_json(self) -> dict[str, Any]:
        (expression,) = self.reward.variables.values()
        return {
            "epsilon": self.epsilon,
            "delta": self.delta,
            "cluster": self.cluster,
            "blanks_miss": self.blanks_miss,
            "reward": save_expression(expression),
            "columns": self.schema.to_json(),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Watched:
        expression, schema = (
            load_expression(saved["reward"], typed=True),
            Schema.from_json(saved["columns"]),
        )
        epsilon, delta, cluster = saved["epsilon"], saved["delta"], saved["cluster"]
        if not (0 < epsilon < 1 and 0 < delta < 1 and isinstance(cluster, str | None)):
            raise ValueError("its promise is impossible")
        roles: dict[str, Role] = dict.fromkeys(expression.columns, "number")
        reward = Terms(((expression.code,),), {expression.code: expression}, roles)
        return cls(
            epsilon,
            delta,
            cluster,
            saved["blanks_miss"] is True,
            reward,
            schema.select(expression.columns),
        )


@dataclass(frozen=True, eq=False)
class Weigher:
    """The target's chance of each new row's action over the logger's."""

    reader: Reader
    policy: Policy
    logger: Logger | Logged
    usual: float  # the most that nearly all of the log's weights come to

    @classmethod
    def of(cls, fit: Fit) -> Weigher:
        policy, logger, behavior = fit.weighting.policy, fit.weighting.logger, fit.options.behavior
        stated = stated_policies(behavior)
        table = {
            "it has several stages": bool(fit.log.request.formula.decisions),
            "a policy was given as a table for the old rows": any(
                each.tabled for each in (policy, *stated)
            ),
            "its behaviour model is of the old rows alone": logger.tied_to_log,
            "its behaviour model cannot foretell later times": fit.options.time and logger.basis,
        }
        for reason in (reason for reason, refused in table.items() if refused):
            raise PacoppError(
                f"monitor() cannot weigh new rows for this fit: {reason}. Fit with the chances in "
                "a column, as Logged(column); or, if the target chooses the new actions, pass "
                "on_policy=True."
            )
        weight = fit.weighting.plain.weight
        cap = np.quantile(weight[weight > 0], 0.99) if weight.any() else 1
        # The clusters' labels would name everyone in the log.
        reader, unread = fit.log.reader, {fit.options.cluster} - set(fit.log.request.drivers)
        schema = reader.schema.select([name for name in reader.schema.kinds if name not in unread])
        reader = replace(reader, schema=schema, reward_range=(-np.inf, np.inf))
        return cls(
            reader, policy, behavior if isinstance(behavior, Logged) else logger, max(cap, 1)
        )

    def __call__(self, frame: pd.DataFrame) -> FloatArray:
        """NaN for a row that lacks a context, and 0 for one that lacks its action or its chance."""
        reader, logger, weight = self.reader, self.logger, np.full(len(frame), np.nan)
        columns = reader.schema.read(frame, optional=reader.optional)
        weight[columns.position] = 0
        columns = columns.take(np.flatnonzero(~reader.unlogged(columns.frame)))
        if not len(columns.position):
            return weight
        rows = reader.rows(frame, columns)
        usual = None if isinstance(logger, Logged) else logger.actions(rows)
        offered = logger.chance(rows, of_logger=True) if isinstance(logger, Logged) else None
        target = self.policy.known_actions(rows, no_logger if usual is None else lambda: usual)
        found = chance_ratio(rows, (target, self.policy.logged_chance(rows)), (usual, offered))
        weight[columns.position] = found
        return weight
