"""Replacing a `Learn` by what it learns from the training rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from pacopp_stats.checks.outcomes import OutcomeRegression
from pacopp_stats.common.arrays import Matrix
from pacopp_stats.common.findings import announce_refusal
from pacopp_stats.data.columns import as_covariate
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.data.fingerprints import Fingerprint
from pacopp_stats.data.limits import MAX_ACTIONS
from pacopp_stats.data.rows import Rows, tidied
from pacopp_stats.errors import PolicyError, listing
from pacopp_stats.factors.action import ActionFactor
from pacopp_stats.factors.chain import compose, training_rewards
from pacopp_stats.learners.policy_tree import Node, fit_tree
from pacopp_stats.pipeline.prepare import prepare, split_rows, usable_columns
from pacopp_stats.pipeline.trace import trace
from pacopp_stats.policies import Always, Learn, Learnt, Policy, Uniform
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.policies.trees import Leaf, Question, Tree
from pacopp_stats.study.log import PreparedLog, Request
from pacopp_stats.study.reader import action_labels

# An action is vouched for where its weight is at most this. Its share beyond is scored as the
# worst of the actions, less so many standard deviations of the reward.
_VOUCHED, _DOUBT = 20.0, 1.0
# Among many actions a larger weight will do, if it leaves about so many rows to calibrate on.
_FEWEST_FOLLOWERS = 100


def learnt(request: Request, frame: pd.DataFrame) -> Request:
    """The request, with a `Learn` replaced by what it learns, which may read other columns."""
    if not any(isinstance(target, Learn) for target in request.asked):
        return request
    return _asking(request, frame, [learn(target, request, frame) for target in request.asked])


def _asking(request: Request, frame: pd.DataFrame, targets: list[Policy]) -> Request:
    formula, options = request.formula, request.options
    rewarded = formula.reward is not None
    traced = trace(formula.text, frame, targets, options, request.scope, needs_reward=rewarded)
    return replace(traced, domain=request.domain)


def learn(target: Policy, request: Request, frame: pd.DataFrame) -> Policy:
    """The target itself, unless it is to be learnt from this request's training rows."""
    if not isinstance(target, Learn):
        return target
    formula, columns = request.formula, usable_columns(request, frame, announce_refusal)
    split = split_rows(request, frame, columns)
    training = columns.position[split.training]
    witnesses = [formula.action, *formula.outcomes]
    fingerprint = Fingerprint.of(frame, witnesses, formula.contexts.columns, training)
    if target.how is not None:
        rows = tidied(frame.take(training), columns.frame.take(split.training))
        return target.learn(rows, fingerprint)
    labels = action_labels(columns.frame[formula.action], request.policies)
    if formula.reward is None or not 0 < len(labels or ()) <= MAX_ACTIONS:
        raise PolicyError(
            f"Learn() picks among up to {MAX_ACTIONS} actions by their rewards, so it needs a "
            "reward in the formula, and an action that is not a dose. Bin or merge the actions, or "
            "give Learn a function."
        )
    calibrating = np.ones(len(frame), dtype=bool)
    calibrating[training] = False
    log = prepare(_asking(request, frame, [Uniform()]), frame, announce_refusal, calibrating)
    return Learnt(_tree(log, target), target, fingerprint)


def _tree(log: PreparedLog, target: Learn) -> Policy:
    training = log.split.training
    rows, sampling = log.rows.take(training), log.split.sampling.take(training)
    contexts = [as_covariate(name, rows.frame[name]) for name in log.features.predicting]
    reward = training_rewards(log, log.factors, training)[training]
    scores = _scores(log, replace(rows, reward=-reward if target.minimize else reward))
    root = fit_tree(contexts, scores * sampling.shares(), target.depth, sampling)
    leaves = tuple(_leaves(root, contexts, rows.labels))
    return Tree(leaves) if len(leaves) > 1 else Always(rows.labels[root.action])


def _scores(log: PreparedLog, rows: Rows) -> Matrix:
    """The doubly robust score of each action in each training row, less the row's mean."""
    training, count = log.split.training, len(rows.labels)
    ratios = compose([ActionFactor(Uniform(), log.logger), *log.factors], log.rows)[1].take(
        training
    )
    model = OutcomeRegression.fit(rows, log.split.sampling.take(training).alternate(len(rows)))
    residuals = np.nan_to_num(rows.reward - model.taken)
    vouched = max(_VOUCHED, min(4 * count, len(rows) / _FEWEST_FOLLOWERS))
    unseen = (1 - vouched * cast(Categorical, ratios.logger).chances).clip(0)
    scale = np.abs(residuals).max() or 1
    worst = model.parts.min(axis=0) - _DOUBT * scale * np.std(residuals / scale)
    scores = ratios.sizes * ((1 - unseen) * model.parts + unseen * worst)
    weight = np.minimum(count * ratios.weight, vouched * ratios.sizes)
    scores[rows.action.values, np.arange(len(rows))] += weight * residuals
    return (scores - scores.mean(axis=0)) / scale


def _leaves(
    node: Node,
    contexts: list[Covariate],
    labels: tuple[object, ...],
    path: tuple[Question, ...] = (),
) -> Iterator[Leaf]:
    if (fork := node.fork) is None:
        yield path, labels[node.action]
        return
    context, chosen = contexts[fork.index], None
    name = context.name
    shown = context.show(fork.cut // 1) if context.dated else f"{fork.cut:.15g}"
    words = f"{name} <= {shown}", f"{name} > {shown}"
    if fork.levels is not None and context.levels is not None:
        chosen = tuple(context.levels[code] for code in fork.levels)
        among = "one of " * (len(chosen) > 1) + listing(chosen, most=50)
        words = f"{name} is not {among}".replace("not one of", "none of"), f"{name} is {among}"
    for answer, branch in enumerate(node.branches):
        question = Question(name, fork.cut, chosen, bool(answer), words[answer])
        # A later cut on the same side of the same number says all that the earlier one did.
        same = name, None, bool(answer)
        needed = (q for q in path if chosen or (q.column, q.labels, q.answer) != same)
        yield from _leaves(branch, contexts, labels, (*needed, question))
