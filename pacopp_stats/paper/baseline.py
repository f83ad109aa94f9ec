"""The paper's baseline, COPP (its Section 4), and the rows that its Appendix B asks for."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pacopp_stats.behavior.loggers import UNNEEDED
from pacopp_stats.behavior.specs import stated_policies
from pacopp_stats.calibration.methods import Method, Rejection
from pacopp_stats.common.arguments import checked_count
from pacopp_stats.common.arrays import FloatArray, IntArray, Matrix, Selection, blocks, take_rows
from pacopp_stats.common.findings import announce
from pacopp_stats.common.rounding import percent
from pacopp_stats.data.frames import as_frame
from pacopp_stats.data.rows import Rows
from pacopp_stats.errors import (
    BehaviorError,
    OverlapError,
    PacoppError,
    PolicyError,
    checked_share,
    listing,
    suggestion,
    warn,
)
from pacopp_stats.formula.parsing import caller_scope
from pacopp_stats.learners.band import Band, Pieces, Training
from pacopp_stats.paper.conformal import DistanceGrid, RewardDensity
from pacopp_stats.pipeline.learning import learnt
from pacopp_stats.pipeline.prepare import prepare
from pacopp_stats.pipeline.trace import trace
from pacopp_stats.pipeline.vet import vet_target
from pacopp_stats.pipeline.weigh import weigh
from pacopp_stats.policies import Logged, Policy, as_policy
from pacopp_stats.policies.base import scenario
from pacopp_stats.prediction.finish import Finish
from pacopp_stats.prediction.predictor import Predictor
from pacopp_stats.reporting.render.blocks import Fields
from pacopp_stats.reporting.render.document import Document, Printable
from pacopp_stats.sampling.groups import EVERYONE
from pacopp_stats.sampling.split import Split
from pacopp_stats.study.log import PreparedLog
from pacopp_stats.study.options import Options


@dataclass(frozen=True, eq=False)
class _Weigher:
    """The target and the logger, as the reward model compares them."""

    log: PreparedLog
    policy: Policy
    model: RewardDensity

    def weights(self, rows: Rows, chosen: IntArray, rewards: Matrix) -> Matrix:
        logger = self.log.logger
        if logger is UNNEEDED:
            return np.ones(rewards.shape)
        target = rows.once(self, lambda: self.policy.actions(rows, lambda: logger.actions(rows)))
        if untried := getattr(target, "untried", ()):
            raise OverlapError(
                f"the policy chooses {listing(untried)}, which never occurs in column "
                f"{rows.action.name!r}, so COPP has no model of its rewards. Keep to "
                f"{listing(rows.labels)}.{suggestion(untried[0], rows.labels)}"
            )
        x, usual = take_rows(rows.x, chosen), logger.actions(rows)
        return self.model.weights(x, rewards, target.take(chosen), usual.take(chosen))


@dataclass(frozen=True, eq=False, repr=False)
class CoppResult(Printable):
    """COPP's limits for one target policy. See `copp`."""

    _weigher: _Weigher
    _band: Band
    _finish: Finish
    _grid: DistanceGrid

    def predict(self, data: Any = None) -> pd.DataFrame:
        """The `lower` and `upper` limit of each row of `data`, by default the log.

        A new case has a weight of its own, so `data` needs every column that the policies read.
        Gaps and new levels are treated as in `PacoppResult.predict`.
        """
        log = self._weigher.log
        rows = log.rows if data is None else self._read(as_frame(data))
        # What is kept at any weight. It also settles the rows that have a gap or a new level.
        schema, least = log.reader.schema.select(log.features.columns), self._grid.distances[:1]
        inner = Predictor(schema, log.reader.design, self._band, self._finish, EVERYONE, least)
        lower, upper = np.array(inner.predict(rows.source)).T
        for part in blocks(len(rows), 2 * len(self._grid.distances)):
            chosen, place = np.arange(part.start, part.stop), rows.columns.position[part]
            pieces = self._limits(rows, chosen)
            lower[place] = np.minimum(lower[place], pieces.lower)
            upper[place] = np.maximum(upper[place], pieces.upper)
        return pd.DataFrame({"lower": lower, "upper": upper}, index=rows.source.index)

    def summary(self) -> Document:
        """The promise and what it rests on."""
        log, policy = self._weigher.log, self._weigher.policy
        options, action, reward = log.options, log.rows.action.name, log.reader.reward_name
        contexts = listing(log.features.columns, quote=False) or "nothing else"
        conditions = [f"the Gaussian model of {reward}, given {action} and {contexts}, is right"]
        unconfounded = f"nothing hidden drives both {action} and {reward}"
        conditions += filter(None, [log.logger.assumption(action, unconfounded)])
        conditions.append("and new cases are independent and resemble the complete rows.")
        size, training = len(log.rows), len(log.split.training)
        learner = "custom" if options.learner.given else options.learner.name
        draws = f"{len(self._weigher.model.levels):,} draws of {action}"
        fields = {
            "Policy": str(policy),
            "Promise": "Average coverage only, so this one log may fall short. Over many logs, "
            f"{percent(1 - options.epsilon)} of new cases fall inside their own interval.",
            "Holds only if": "; ".join(conditions),
            "Rows": f"{size:,} of {len(log.rows.source):,} used: {training:,} to fit, "
            f"{size - training:,} to calibrate",
            "Method": f"COPP; {learner} limits and reward model; "
            f"{f'a sum over {action}' if log.rows.labels else draws}; seed {options.seed}",
        }
        title = f"COPP intervals for {reward} {scenario(policy, action)}"
        return Document(title, (Fields("finding", tuple(fields.items())),))

    def _read(self, frame: pd.DataFrame) -> Rows:
        """New rows, which have no action and no reward yet."""
        log = self._weigher.log
        policies = (self._weigher.policy, *stated_policies(log.options.behavior))
        if any(policy.tabled for policy in policies):
            raise PolicyError(
                "a policy was given as a table for the log's rows, so COPP cannot weigh new ones. "
                "Give it as a function of the frame, or call predict() with no data."
            )
        columns = log.reader.schema.read(frame, log.features.columns)
        x = log.reader.design.matrix(columns.frame)[0]
        action = log.rows.action.take(slice(0))
        return Rows(frame, columns, log.rows.hidden, action, np.full(len(x), np.nan), x)

    def _limits(self, rows: Rows, chosen: IntArray) -> Pieces:
        """The least and greatest reward that the grid keeps in each chosen row."""
        band = self._band.sets(take_rows(rows.x, chosen), np.zeros(len(chosen)))
        distances = self._grid.distances
        rewards = np.hstack([band.lower[:, None] - distances, band.upper[:, None] + distances])
        weights = self._weigher.weights(rows, chosen, rewards)
        down, up = map(self._grid.furthest, np.hsplit(weights, 2))
        return self._finish(Pieces(band.row, band.lower - down, band.upper + up))


def copp(
    formula: str,
    data: Any,
    policy: Any,
    *,
    action: str | None = None,
    behavior: Any = None,
    epsilon: float = 0.1,
    learner: Any = "linear",
    calibration: Any = 0.5,
    reward_range: tuple[float | None, float | None] | None = None,
    draws: int = 100,
    seed: int | np.random.Generator | None = 0,
) -> CoppResult:
    """The paper's COPP baseline, which promises average coverage if its reward model is right.

    It fits the band to all training rows without weights. It then weighs each calibration reward
    by how much likelier a Gaussian model makes it under the target than under the logger, and
    searches a grid of rewards for each new case. Use it for comparison; `pacopp` promises more
    and assumes less.

    Parameters
    ----------
    formula, data, policy, action, behavior, epsilon, calibration, reward_range, seed
        As in `pacopp`, but neither policy may be `Logged`. Incomplete rows are dropped.
    learner : {"linear", "forest", "boosting", "neural"} or function
        What fits the band, and the reward's mean and standard deviation. The paper uses networks.
        Under ``"linear"`` the action's effect is the same in every context.
    draws : int
        The Monte Carlo doses from each policy: the paper's h. Discrete actions are summed exactly.

    Returns
    -------
    CoppResult
        It has `predict` and `summary`.

    Examples
    --------
    >>> from pacopp_stats import simulate
    >>> log = simulate("paper")
    >>> fit = copp(log.formula, log.data, log.policy, behavior=log.behavior, epsilon=0.2)
    >>> fit.predict({"s": [0]}).round(0)
       lower  upper
    0   -2.0    2.0
    """
    if learner == "density":
        raise PacoppError(
            "learner='density' has no quantiles, and COPP's band and reward model are made of "
            "them. Choose another learner."
        )
    draws = checked_count("draws", draws)
    options = Options.check(
        action=action,
        behavior=behavior,
        epsilon=epsilon,
        learner="linear" if learner is None else learner,
        calibration=0.5 if calibration is None else calibration,
        reward_range=reward_range,
        missing="drop",
        seed=seed,
    )
    options = replace(options, method=_Copp())
    target, frame = as_policy(policy), as_frame(data)
    request = trace(formula, frame, [target], options, caller_scope([formula, behavior], depth=1))
    if isinstance(request.behavior, Logged):
        raise BehaviorError(
            f"{options.behavior!r} gives only the chance of the action taken, but COPP needs the "
            "chances of the others. Give the whole policy, as Discrete or Gaussian."
        )
    request = learnt(request, frame)
    log, (target,) = prepare(request, frame, announce), request.asked
    fit, chosen = _fit(log, target.bare, draws), np.count_nonzero(log.split.calibrating)
    if fit._grid.unbounded < 1:
        warn(
            f"the {chosen:,} calibration rows weigh too little for epsilon={options.epsilon:g}, so "
            "many limits will be the end of the reward range. Give more rows, or a larger epsilon."
        )
    announce(vet_target(log, weigh(log, target)))
    return fit


class _Copp(Method):
    """It needs no bound on the weights, and fits its logger as COPP-RS does."""

    def modelled(self, split: Split) -> Selection:
        return Rejection().modelled(split)


def _fit(log: PreparedLog, policy: Policy, draws: int) -> CoppResult:
    options, rows, training = log.options, log.rows, log.split.training
    learner, rng = options.learner, options.rng("learner")
    x, y = take_rows(rows.x, training), rows.reward[training]
    band = learner.fit(Training(x, y, np.ones(len(y)), options.levels, rows.x, rng))
    finish = Finish.fit(y, log.reader.stored_range)
    weigher = _Weigher(log, policy, RewardDensity.fit(learner, rows, training, draws, rng))

    chosen = np.flatnonzero(log.split.calibrating)
    scores = finish.score(band, take_rows(rows.x, chosen), rows.reward[chosen])
    weights: FloatArray = weigher.weights(rows, chosen, rows.reward[chosen, None])[:, 0]
    grid = DistanceGrid.calibrate(scores, weights, options.epsilon)
    return CoppResult(weigher, band, finish, grid)


def behavior_rows(weight_bound: float, candidates: int, error: float, risk: float) -> int:
    """The training rows that the paper's Theorem 5 asks for, when the behaviour is `BestOf`.

    That is ``8 * weight_bound**2 * log(candidates / risk) / error**2``, rounded up. If one of the
    candidates chose the actions, the rejection method then misses at most ``epsilon + error``
    with probability ``(1 - risk) * (1 - delta)`` (Theorem 4).

    Parameters
    ----------
    weight_bound : float
        A bound on the target's weight against every candidate, in every context.
    candidates : int
        How many policies there are to choose among.
    error, risk : float
        How far off the weights may be in total variation, and the chance that they are further.

    Examples
    --------
    >>> behavior_rows(2, 10, error=0.05, risk=0.05)
    67819
    """
    if not isinstance(weight_bound, Real) or not 1 <= float(weight_bound) < math.inf:
        raise PacoppError(
            f"weight_bound={weight_bound!r} cannot bound weights, which average 1. Give a finite "
            "number from 1 up."
        )
    candidates = checked_count("candidates", candidates)
    # In fractions, so that no bound or error is extreme enough to overflow.
    ratio = Fraction(float(weight_bound)) / Fraction(checked_share("error", error))
    evidence = math.log(candidates) - math.log(checked_share("risk", risk))
    return math.ceil(8 * ratio**2 * Fraction(evidence))
