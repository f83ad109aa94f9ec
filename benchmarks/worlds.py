"""Logs drawn at random from several families, each with its true rewards under the target.

Every log has a logger of its own: new contexts, new directions and new coefficients. Rewards are
made worst where the logger is least likely to follow the target, so that a misfit costs coverage.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

from pacopp_stats import Always, Gaussian, Learn, Logged, Rule, Shift, Strata, Tilt, Uniform

FRESH = 10_000


@dataclass(frozen=True)
class World:
    """A log and a call, and fresh contexts whose rewards under the target are N(mean, sd)."""

    log: pd.DataFrame
    policy: object
    fresh: pd.DataFrame
    mean: np.ndarray
    sd: np.ndarray | float
    options: dict = field(default_factory=dict)
    # For a target that is not known until it is learnt: from its actions to (mean, sd).
    under: object = None

    @property
    def formula(self):
        return f"y ~ {' + '.join(self.fresh)} | a"

    def miscoverage(self, fit):
        """Among the cases that the fit speaks for."""
        lower, upper = fit.predict(self.fresh).to_numpy().T
        mean, sd = self.mean, self.sd
        if self.under is not None:
            mean, sd = self.under(fit.recommend(self.fresh).to_numpy())
        covered = ndtr((upper - mean) / sd) - ndtr((lower - mean) / sd)
        return 1 - covered[fit.supports(self.fresh)].mean()


def _contexts(rng, size):
    """Four to ten correlated contexts, one of them skewed and one binary, for log and future."""
    width = rng.integers(4, 11)
    x = rng.normal(size=(size + FRESH, width)) + 0.5 * rng.normal(size=(size + FRESH, 1))
    x[:, -1], x[:, -2] = x[:, -1] > 0, np.exp(x[:, -2] / 2)
    return _standard(x)


def _standard(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _directions(rng, x, count):
    """Projections on random directions, each of which leans on a few contexts."""
    slopes = rng.normal(size=(x.shape[1], count)) * (rng.random((x.shape[1], count)) < 0.6)
    slopes[rng.integers(x.shape[1] - 1, size=count), np.arange(count)] += 1
    return _standard(x @ slopes).T


def _some(rng, x, count):
    return x[:, rng.choice(x.shape[1] - 1, count, replace=False)].T


def _tree(rng, x, depth=4):
    if not depth or len(x) < 400:
        return np.full(len(x), rng.normal())
    column = x[:, rng.integers(x.shape[1])]
    low, score = column <= np.quantile(column, rng.uniform(0.25, 0.75)), np.empty(len(x))
    for side in (low, ~low):
        score[side] = _tree(rng, x[side], depth - 1)
    return score + rng.normal()


# Scores whose highest values are barred from the target's action.
HOLES = {
    "half-space": lambda rng, x: _directions(rng, x, 1)[0],
    "wedge": lambda rng, x: _directions(rng, x, 2).min(axis=0),
    "two wedges": lambda rng, x: _directions(rng, x, 2).prod(axis=0),
    "box": lambda rng, x: (_some(rng, x, 3) * rng.choice([-1, 1], (3, 1))).min(axis=0),
    "ball": lambda rng, x: -((_some(rng, x, 2) - rng.normal(0, 0.6, (2, 1))) ** 2).sum(axis=0),
    "outskirts": lambda rng, x: (_directions(rng, x, 3) ** 2).sum(axis=0),
    "slab": lambda rng, x: -np.abs(_directions(rng, x, 1)[0] - rng.uniform(-1, 1)),
}
# Scores that set the log odds of that action, or the mean dose.
SCORES = {
    "tree": _tree,
    "network": lambda rng, x: rng.normal(size=5) @ np.tanh(2 * _directions(rng, x, 5) + 1),
    "quadratic": lambda rng, x: np.tanh(_directions(rng, x, 2).prod(axis=0)),
    "wave": lambda rng, x: np.sin(rng.uniform(1, 2.5) * _directions(rng, x, 1)[0] + rng.random()),
    "largest": lambda rng, x: _directions(rng, x, 3).max(axis=0),
    "linear": lambda rng, x: _directions(rng, x, 1)[0] / 2,
}


def _score(family, rng, x):
    score = SCORES[family](rng, x)
    return score if family == "linear" else _standard(score)


def _world(rng, x, a, reward, policy, wanted, **options):
    """`reward` gives every row's mean and sd under some actions; the last rows are the future."""
    frame, future = pd.DataFrame(x).add_prefix("x"), slice(-FRESH, None)
    log = frame.assign(a=a, y=rng.normal(*reward(a)))[:-FRESH]
    mean, sd = (np.broadcast_to(each, len(x))[future] for each in reward(wanted))
    return World(log, policy, frame[future], mean, sd, options)


def _arms(rng, x, chances, reward, logged=None):
    """The target is arm 1. `logged` turns the true propensities into the saved column."""
    a = (rng.random(len(x)) > chances.cumsum(axis=0)[:-1]).sum(axis=0)
    world = _world(rng, x, a, reward, Always(1), 1)
    if logged is None:
        return world
    column = logged(rng, chances[a, np.arange(len(x))][:-FRESH], world.log)
    return replace(world, log=world.log.assign(p=column), options={"behavior": Logged("p")})


def _sharing(first, count):
    """Arm 1 has this chance, and the others share the rest."""
    chances = np.tile((1 - first) / (count - 1), (count, 1))
    chances[1] = first
    return chances


def _barred(shape, rng, x):
    score = HOLES[shape or rng.choice(list(HOLES))](rng, x)
    return score > np.quantile(score, 1 - rng.uniform(0.03, 0.2))


def hole(shape, rng, size, count=2, logged=None, hidden=False):
    """An even trial, but 3% to 20% of cases never get arm 1, which would harm them."""
    x = _contexts(rng, size)
    barred = _barred(shape, rng, _standard(rng.normal(size=x.shape)) if hidden else x)
    chances = _sharing(np.where(barred, rng.choice([0, 0.002]), 1 / count), count)
    return _arms(rng, x, chances, lambda a: (x[:, 0] + (a == 1) * (0.5 - 3 * barred), 1.0), logged)


def calendar(rhythmic, rng, size):
    """One context is the day. On some days, in a cycle or scattered, arm 1 is rare and harmful."""
    x = _contexts(rng, size)
    x[:, 1] = day = rng.integers(rng.integers(60, 400), size=len(x))
    period, share = rng.choice([5, 7, 7, 14, 30]), rng.uniform(0.1, 0.35)
    low = day % period < share * period if rhythmic else (rng.random(400) < share / 2)[day]
    chances = _sharing(np.where(low, rng.choice([0, 0.1, 0.2] if rhythmic else [0]), 0.55), 2)
    return _arms(rng, x, chances, lambda a: (x[:, 0] + (a == 1) * (0.5 - 3 * low), 1.0))


def _scored_reward(u):
    return lambda a: (u + a / 2, np.exp(-0.3 * u.clip(-3, 3)))


def scored(family, rng, size, count=2, logged=None):
    """A score sets the chance of arm 1. Low scorers earn less and vary more."""
    u = _score(family, rng, x := _contexts(rng, size))
    first = (0.1 + 1.8 * expit(1.5 * u)) / count
    return _arms(rng, x, _sharing(first, count), _scored_reward(u), logged)


def dosed(family, rng, size):
    """A score sets the mean dose. The target is a shift, or one law for everyone."""
    u = _score(family, rng, x := _contexts(rng, size)).clip(-2.5, 2.5)
    a, fixed = rng.normal(0.6 * u), rng.normal(0.4, 0.6, len(x))
    policy, wanted = [(Shift(0.5), a + 0.5), (Gaussian(0.4, 0.6), fixed)][rng.integers(2)]
    return _world(rng, x, a, _scored_reward(u), policy, wanted)


def unrecorded(family, rng, size):
    """An even trial that loses rewards by a score, or all those in a hole."""
    x = _contexts(rng, size)
    u = -3.0 * _barred(None, rng, x) if family == "hole" else _score(family, rng, x)
    chance = np.where(u < 0, 0, 0.9) if family == "hole" else 0.15 + 0.85 * expit(1 + 1.5 * u)
    world = _arms(rng, x, np.full((2, len(x)), 0.5), _scored_reward(u))
    log = world.log.assign(y=world.log["y"].where(rng.random(size) < chance[:size]))
    return replace(world, log=log, options={"behavior": Uniform()})


def exact(rng, p, log):
    return p


def strays(rng, p, log):
    rows = rng.choice(np.flatnonzero(log["a"] == 1), rng.integers(1, 6), replace=False)
    return np.where(log.index.isin(rows), 10.0 ** -rng.integers(2, 7), p)


def blanks(rng, p, log):
    return np.where(rng.random(len(p)) < expit(-2 + 1.5 * log["x1"]), np.nan, p)


def estimated(rng, p, log):
    """The analyst's own multinomial logit."""
    from sklearn.linear_model import LogisticRegression

    x = log.filter(like="x")
    return LogisticRegression().fit(x, log["a"]).predict_proba(x)[np.arange(len(p)), log["a"]]


def trial(rng, size, count, logged):
    x = _contexts(rng, size)
    return _arms(rng, x, np.full((count, len(x)), 1 / count), _scored_reward(-x[:, 1]), logged)


def greedy(rng, size, logged):
    """Epsilon-greedy among three to five arms, around a tree."""
    x, count, explore = _contexts(rng, size), rng.integers(3, 6), rng.uniform(0.1, 0.5)
    best = np.argmax([_tree(rng, x, 3) + 1.5 * (arm == 1) for arm in range(count)], axis=0)
    chances = explore / count + (1 - explore) * np.eye(count)[best].T
    return _arms(rng, x, chances, _scored_reward(np.where(best == 1, 1.0, -1.0)), logged)


def logit(rng, size, count, steepness, logged):
    u = _directions(rng, x := _contexts(rng, size), count).clip(-3, 3)
    chances = softmax(steepness * u, axis=0)
    return _arms(rng, x, chances, _scored_reward(_standard(np.log(chances[1]))), logged)


def sites(rng, size, each, doses=False):
    """Sites of about so many rows, whose quality drives both their actions and their rewards."""
    x = _contexts(rng, size)
    site = np.append(rng.integers(size // each, size=size), size + np.arange(FRESH))
    quality = rng.normal(size=size + FRESH)[site]
    push = 0.4 * x[:, 0] + rng.uniform(0.5, 1.2) * quality
    a = rng.normal(push / 2) if doses else (rng.random(len(x)) < expit(push)).astype(int)
    policy, wanted = (Gaussian(0.3, 0.7), rng.normal(0.3, 0.7, len(x))) if doses else (Always(1), 1)
    world = _world(rng, x, a, _scored_reward(quality), policy, wanted, cluster="site")
    return replace(world, log=world.log.assign(site=site[:size]))


def tilted(rng, size, spread):
    """Coins in strata of 2 to 12 rows, whose log odds have this sd, with the odds tilted."""
    x, odds = _contexts(rng, size), rng.uniform(2, 6)
    stratum = np.arange(len(x)) // rng.integers(2, 13)
    logits = rng.uniform(-2, 0) + spread * rng.normal(size=len(x))[stratum]
    a, wanted = (1 * (rng.random(len(x)) < expit(logits + push)) for push in (0, np.log(odds)))
    world = _world(rng, x, a, lambda a: (x[:, 0] + a, 1 + 1.5 * a), Tilt(1, odds), wanted)
    log = world.log.assign(stratum=stratum[:size])
    return replace(world, log=log, options={"behavior": Strata("stratum")})


def preferred(model, rows):
    """The arm that a model of each arm's rewards prefers."""
    names = list(rows.filter(like="x"))
    fits = [model().fit(arm[names].to_numpy(), arm["y"]) for _, arm in rows.groupby("a")]
    return Rule(lambda new: np.argmax([f.predict(new[names].to_numpy()) for f in fits], axis=0))


def learner(name):
    from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
    from sklearn.neighbors import KNeighborsRegressor

    forest = partial(RandomForestRegressor, 15, max_features=0.5, random_state=0)
    return {
        "forest": forest,
        "leaves of 20": partial(forest, min_samples_leaf=20),
        "boosting": partial(HistGradientBoostingRegressor, max_iter=40),
        "neighbours": KNeighborsRegressor,
    }[name]


def learnt(name, source, rng, size, coded=False):
    """An even trial, and a target fitted to "this log", to "another", or by "Learn"."""
    x = _contexts(rng, 2 * size)
    x = x[:, :4].clip(-2, 2).round() if coded else x
    # From no effect to one that jumps by 4 SD.
    gain = rng.choice([0, 0.4, 2]) * np.tanh(rng.choice([1, 100]) * _directions(rng, x, 1)[0])
    world = _arms(rng, x, np.full((2, len(x)), 0.5), lambda a: (x[:, 0] / 2 + a * gain, 1.0))
    log, how = world.log[:size], partial(preferred, learner(name))
    policy = (
        Learn(how) if source == "Learn" else how(log if source == "this log" else world.log[size:])
    )

    def under(a):
        return x[-FRESH:, 0] / 2 + a * gain[-FRESH:], 1.0

    return replace(world, log=log, policy=policy, options={"behavior": Uniform()}, under=under)


def coins(rng, size, columns=0, levels=0):
    """A coin flip, and contexts that are nearly all noise."""
    x = rng.normal(size=(size + FRESH, 1 + columns))
    world = _arms(rng, x, np.full((2, len(x)), 0.5), lambda a: (x[:, 0] + a / 2, 1.0))
    if not levels:
        return world
    log, fresh = (
        frame.assign(site=pd.Categorical(np.arange(len(frame)) % levels))
        for frame in (world.log, world.fresh)
    )
    return replace(world, log=log, fresh=fresh)
