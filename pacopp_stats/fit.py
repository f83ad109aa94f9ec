"""The main entry point."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Literal

import numpy as np

from pacopp_stats.common.findings import announce
from pacopp_stats.data.frames import as_frame, is_partitioned
from pacopp_stats.formula.parsing import caller_scope
from pacopp_stats.pipeline.conclude import conclude
from pacopp_stats.pipeline.learning import learnt
from pacopp_stats.pipeline.narrowing import narrowed
from pacopp_stats.pipeline.prepare import prepare
from pacopp_stats.pipeline.trace import trace
from pacopp_stats.pipeline.train import train
from pacopp_stats.pipeline.vet import review, vet_target
from pacopp_stats.policies import as_policy
from pacopp_stats.result import PacoppResult
from pacopp_stats.study.options import Options
lazy from pacopp_stats.partitioned.fitting import fit_partitions


def pacopp(
    formula: str,
    data: Any,
    policy: Any,
    *,
    action: str | None = None,
    behavior: Any = None,
    epsilon: float = 0.1,
    delta: float = 0.05,
    side: Literal["both", "lower", "upper"] = "both",
    quantiles: Sequence[float] | None = None,
    method: Literal["weighted", "rejection", "copp-rs"] = "weighted",
    learner: Any = None,
    calibration: Any = None,
    reward_range: Sequence[float | None] | None = None,
    by: str | None = None,
    cluster: str | None = None,
    missing: Literal["reweight", "miss", "drop", "raise"] = "reweight",
    weights: Any = None,
    population: Any = None,
    time: str | None = None,
    seed: int | np.random.Generator | None = 0,
) -> PacoppResult:
    """Prediction intervals for the rewards that a new policy would earn.

    With probability ``1 - delta`` over the log, they miss at most `epsilon` of those rewards.

    Parameters
    ----------
    formula : str
        ``"reward ~ contexts | action"``, in patsy's terms. Backticks quote a name, ``.`` stands
        for every column with no other role, and ``1`` for no contexts. The reward may be a censored
        time, ``Surv(time, event, horizon=5)``. Several decisions are ``y ~ x0 | a0 | x1 | a1``.
    data : DataFrame, dict of columns, polars or Arrow table, or Dask DataFrame
        The log. It is never modified. A Dask frame is calibrated where it lies.
    policy : Policy, label, dict or function
        The target. A label means `Always`, a dict `Discrete` and a function `Rule`. One
        that is to be fitted to this log must be given as `Learn`. For several decisions, a list.
    action : str, optional
        The action's column, in place of the bar.
    behavior : Policy, dict, Strata, str or estimator, optional
        How the logged actions were chosen: a known policy, ``Logged(column)``, ``Strata(...)``,
        the terms of a multinomial or Gaussian model, or a scikit-learn estimator. By default a
        model's form is chosen from the data, and the fit is refused if none will do. For several
        decisions, a list or one value for all.
    epsilon, delta : float
        The share of rewards that may be missed, and the chance that more are.
    side : {"both", "lower", "upper"}
        An interval, a floor or a ceiling.
    quantiles : pair of float, optional
        The levels that the learner fits; by default ``(epsilon / 2, 1 - epsilon / 2)``.
    method : {"weighted", "rejection", "copp-rs"}
        Calibrate on every row; on the paper's rejection sample; or on that sample for average
        coverage only.
    learner : str or function, optional
        What fits the band: ``"pooled"``, ``"linear"``, ``"auto"``, ``"forest"``, ``"boosting"``,
        ``"neural"`` or ``"density"``. By default it is the first, or under the paper's methods the
        second. A function takes a quantile level and gives a scikit-learn regressor.
    calibration : float or Boolean mask, optional
        The share of rows kept for calibration, or those rows. By default the share suits the
        log's size; under the paper's methods it is 0.5.
    reward_range : (low, high), optional
        The limits are cut to it. Either end may be None.
    by : str, optional
        A column. The promise then holds within each of its groups, for all at once.
    cluster : str, optional
        A column that names dependent rows, such as a school or a patient.
    missing : {"reweight", "miss", "drop", "raise"}
        For rows that lack the reward, the action or its propensity: take them as missing at
        random, count them as missed, or drop them. Rows that lack anything else are dropped;
        ``"raise"`` refuses any gap.
    weights : str, number or function, optional
        How many cases each row stands for, such as a survey's weights. With `cluster`, rows then
        count by weight, so ``weights=1`` gives a promise by rows.
    population : str, function, frame or Supported, optional
        Whom the promise is for: the cases that meet a condition, which may read the logged action;
        cases like those of a frame of contexts; or those with good overlap. Whichever it is, a
        region that the log cannot speak for is left out.
    time : str, optional
        A column of dates or numbers. Earlier rows then train and later ones calibrate, the logger
        may have learnt from earlier rewards, and rewards that clearly drift are refused.
    seed : int, Generator or None
        For the split and any other random step.

    Returns
    -------
    PacoppResult

    Raises
    ------
    PacoppError
        Or one of its kinds, with the value at fault, the consequence and the remedy.

    Warns
    -----
    PacoppWarning
        If the log is too small for the promise. The limits are then the whole reward range. Also
        if a region is left out, whose cases then get that range.

    Examples
    --------
    >>> from pacopp_stats import Always, datasets, pacopp
    >>> log = datasets.health_insurance()
    >>> fit = pacopp("visits ~ conditions | coinsurance", log, Always(0), side="upper")
    >>> fit.predict({"conditions": [5, 30]}).columns.tolist()
    ['lower', 'upper']
    """
    given = locals()
    options = Options.check(**{field.name: given[field.name] for field in fields(Options)})
    target, scope = as_policy(policy), caller_scope([formula, behavior], depth=1)
    if is_partitioned(data):
        return fit_partitions(formula, data, target, options, scope)
    frame = as_frame(data)
    request = learnt(trace(formula, frame, [target], options, scope), frame)
    log, weighting = narrowed(prepare(request, frame, announce), request.asked[0])
    weighting = replace(weighting, verdicts=announce(vet_target(log, weighting)))
    fit = conclude(log, weighting, train(log, weighting))
    announce(review(fit))
    return PacoppResult(fit)
