"""On a small finite world, every row can be listed, so the terms' mean is known exactly."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from pacopp_stats import Discrete, Uniform, pacopp
from pacopp_stats.behavior.estimation.guesses import Constant, Greedy
from pacopp_stats.behavior.loggers import Known
from pacopp_stats.behavior.missingness import MissingnessModel
from pacopp_stats.calibration.terms import Scored
from pacopp_stats.factors.action import ActionFactor, Confounded
from pacopp_stats.factors.chain import compose
from pacopp_stats.factors.recording import CountedAsMissed, Reweighted
from pacopp_stats.learners.band import QuantileBand
from pacopp_stats.partitioned.grid import ScoreGrid, as_evidence
from pacopp_stats.policies.distributions import Categorical
from pacopp_stats.sampling.units import INDEPENDENT, Clustered
from pacopp_stats.weights.caps import Cap, cap_weights
from pacopp_stats.weights.ratios import Ratios, policy_ceiling

COUNT, EPSILON = 4, 0.1
# The band is the point 0, so each reward is its own score. A threshold lies just below each.
REWARDS = np.array([0.37, 1.21, 2.53, 3.89])
THRESHOLDS = [*(REWARDS - 1e-6), 5.0]


def law(rng, *, holes):
    chances = rng.dirichlet(np.full(COUNT, rng.choice([0.3, 3])))
    chances[rng.permutation(COUNT)[: rng.integers(COUNT) * holes]] = 0
    return chances / chances.sum()


def assert_valid(rng, logger, target, guess, agreement, weight, cap_value):
    """One context, with a row for each action that the logger can take."""
    missed, taken = rng.random(COUNT) < 0.3, logger > 0
    known = None if target is None else Categorical.constant(target)
    ratios = Ratios(weight, weight, known, guess, agreement=agreement)
    caps = [Cap(cap_value, believed=rng.uniform(0, 30))]
    caps += [Cap(ceiling, complete=True)] if (ceiling := policy_ceiling(known, guess)) else []
    for weights in cap_weights(ratios, caps):
        scored = Scored(np.flatnonzero(taken), 1.0 * missed[taken], weights)
        evidence = scored.evidence(EPSILON)
        terms = evidence.terms(0.5)
        # What the logger never does counts as missed, whatever its reward.
        miscoverage = 1 - (logger[taken] * weight) @ ~missed[taken]
        assert logger[taken] @ terms >= miscoverage - EPSILON - 1e-9
        assert terms.max() <= evidence.bound + 1e-9


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("opaque_target", [False, True])
def test_any_guess_at_a_logged_policy_leaves_the_test_valid(seed, opaque_target):
    rng = np.random.default_rng(seed)
    for _ in range(200):
        logger, target = law(rng, holes=True), law(rng, holes=True)
        design, taken = Constant(law(rng, holes=False), borne_out=True), logger > 0
        _, agreement = design.reconcile(design.chances[taken], logger[taken], 0.0)
        weight, known = target[taken] / logger[taken], None if opaque_target else target
        assert_valid(
            rng, logger, known, design.actions(None), agreement, weight, rng.uniform(0, 20)
        )


@pytest.mark.parametrize("seed", range(5))
def test_an_epsilon_greedy_guess_leaves_it_valid_for_any_logger(seed):
    rng = np.random.default_rng(seed)
    for _ in range(400):
        design = Greedy(rng.uniform(0.01, 1 / (2 * COUNT - 1)), COUNT)
        usual = design.floor + design.rest * np.eye(COUNT)[rng.integers(COUNT)]
        # The design itself, with some actions barred; or any logger at all.
        barred = usual * (rng.random(COUNT) < 0.7) + 1e-3 * np.eye(COUNT)[0]
        logger = [usual, barred / barred.sum(), law(rng, holes=True)][rng.integers(3)]
        target, taken = law(rng, holes=True), logger > 0
        _, agreement = design.reconcile(None, logger[taken], 0.0)
        weight = target[taken] / logger[taken]
        assert_valid(
            rng, logger, target, design.actions(None), agreement, weight, rng.uniform(0, 60)
        )


def test_a_right_guess_costs_nothing_and_a_hole_costs_its_own_share():
    even, always = Categorical.constant(np.full(4, 0.25)), Categorical.constant(np.eye(4)[0])
    # Rows of a full context, and then of one in which the first action is barred.
    weight, agreement = np.array([4.0, 0, 0, 0, 0, 0, 0]), np.repeat([1, 0.75], [4, 3])
    ratios = Ratios(weight, weight, always, even, agreement=agreement)
    (weights,) = cap_weights(ratios, [Cap(4, complete=True)])
    assert weights.excess.tolist() == [0, 0, 0, 0, 1, 1, 1]


@pytest.fixture(scope="module")
def fit():
    """Only its reader, features and scorer are used, on the rows of other worlds."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"a": np.arange(800) % COUNT, "y": rng.normal(size=800)})
    return pacopp("y ~ 1 | a", log, 0, behavior=Uniform(), missing="miss")._fit


@dataclass
class World:
    """One context, in which every action, reward and gap that can be logged has a row."""

    fit: object
    logger: np.ndarray
    target: np.ndarray
    rewards: np.ndarray  # the chance of each reward, by action
    recorded: np.ndarray | float = 1.0  # the chance of a record, by action and reward

    @classmethod
    def random(cls, fit, rng, *, holes=True):
        logger = law(rng, holes=holes and rng.random() < 0.3)
        return cls(fit, logger, law(rng, holes=True), reward_laws(rng))

    def __post_init__(self):
        joint = self.logger[:, None] * self.rewards
        chances = np.array([joint * self.recorded, joint * (1 - self.recorded)])
        lost, action, reward = chances.nonzero()
        frame = pd.DataFrame({"a": action, "y": np.where(lost, np.nan, REWARDS[reward])})
        self.chances, self.rows = chances[chances > 0], self.fit.log.reader.read(frame)
        self.policies = stated(self.target), Known(stated(self.logger))

    def miscoverage(self, threshold):
        """At worst: what the logger never does is missed, whatever its reward."""
        return 1 - (self.target * (self.logger > 0)) @ self.rewards @ (threshold >= REWARDS)

    def ratios(self, *later):
        return compose([ActionFactor(*self.policies), *later], self.rows)[1]

    def scored(self, ratios, cap, chosen=None, sampling=INDEPENDENT):
        chosen = np.arange(len(self.rows)) if chosen is None else chosen
        band = QuantileBand(lambda x: (np.zeros(len(x)), np.zeros(len(x))))
        scorer = replace(self.fit.scorer, band=band)
        return scorer(self.rows, chosen, ratios.take(chosen), cap, sampling)


def stated(chances):
    return Discrete(dict(enumerate(chances.tolist())))


def reward_laws(rng):
    return np.array([law(rng, holes=False) for _ in range(COUNT)])


def worlds(fit, *, holes=True, count=40):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        yield World.random(fit, rng, holes=holes), rng


def any_caps(ratios, rng):
    caps = [Cap(value, believed=rng.uniform(0, 30)) for value in (0.0, *rng.uniform(0, [2, 20]))]
    return [*caps, Cap(ratios.ceiling, complete=True)] if ratios.ceiling else caps


def assert_keeps_the_promise(evidence, chances, miscoverage):
    assert chances.sum() == pytest.approx(1)
    for threshold in THRESHOLDS:
        terms = evidence.terms(threshold)
        assert chances @ terms >= miscoverage(threshold) - EPSILON - 1e-9
        assert terms.max() <= evidence.bound + 1e-9


def assert_valid_at_any_cap(world, ratios, rng, miscoverage):
    for cap in any_caps(ratios, rng):
        evidence = world.scored(ratios, cap).evidence(EPSILON)
        assert_keeps_the_promise(evidence, world.chances, miscoverage)


def test_known_chances_are_valid_at_any_cap(fit):
    for world, rng in worlds(fit):
        assert_valid_at_any_cap(world, world.ratios(), rng, world.miscoverage)


def test_known_chances_give_nothing_away_where_every_weight_is_believed(fit):
    for world, rng in worlds(fit):
        ratios = world.ratios()
        cap = Cap(rng.uniform(0, 5), believed=ratios.weight.max() + 5)
        terms = world.scored(ratios, cap).evidence(EPSILON).terms(2.0)
        assert world.chances @ terms == pytest.approx(world.miscoverage(2.0) - EPSILON)


def recording_model(fit, chances):
    """The real model, with the true chance for each action in place of its regression."""

    def actions(inputs):
        chance = chances[inputs.contexts[-1].values]
        return Categorical(np.array([1 - chance, chance]))

    return MissingnessModel(SimpleNamespace(actions=actions, approximate=False), fit.log.features)


def test_reweighting_by_the_true_chance_of_a_record_is_valid(fit):
    for world, rng in worlds(fit):
        recorded = rng.uniform(0.05, 1, COUNT)
        gappy = replace(world, recorded=recorded[:, None])
        ratios = gappy.ratios(Reweighted(recording_model(fit, recorded)))
        assert_valid_at_any_cap(gappy, ratios, rng, world.miscoverage)


def test_counting_gaps_as_missed_is_valid_however_they_arise(fit):
    for world, rng in worlds(fit):
        # At worst, the very rewards that are lost are the largest.
        gappy = replace(world, recorded=np.sort(rng.random((COUNT, len(REWARDS))) ** 0.3)[:, ::-1])
        assert_valid_at_any_cap(gappy, gappy.ratios(CountedAsMissed()), rng, world.miscoverage)


@pytest.mark.parametrize("gamma", [1.0, 1.3, 4.0])
def test_the_surcharge_covers_the_worst_odds_within_gamma(fit, gamma):
    for world, rng in worlds(fit):

        def miscoverage(threshold, world=world):
            # Given its reward, the odds of an action are within gamma of those stated just if that
            # reward is within gamma as likely among the cases that did not get the action.
            seen = np.where(world.logger > 0, world.rewards @ (threshold < REWARDS), 1)
            unseen = np.minimum(gamma * seen, 1 - (1 - seen) / gamma)
            return world.target @ (world.logger * seen + (1 - world.logger) * unseen)

        ratios = compose([Confounded(*world.policies, gamma)], world.rows)[1]
        assert_valid_at_any_cap(world, ratios, rng, miscoverage)


def test_cluster_means_are_valid_where_size_matters_and_rows_repeat(fit):
    for small, rng in worlds(fit):
        # Half of the clusters are one row. The others have rewards of their own, and three rows of
        # which two are the same.
        large, size = replace(small, rewards=reward_laws(rng)), len(small.rows)
        first, second = np.indices((size, size)).reshape(2, -1)
        chosen = np.append(np.arange(size), np.transpose([first, second, second]))
        codes = np.repeat(np.arange(size + size**2), np.repeat([1, 3], [size, size**2]))
        chances = np.append(small.chances, large.chances[first] * large.chances[second]) / 2
        mixed = replace(small, rewards=(small.rewards + large.rewards) / 2)
        ratios = small.ratios()
        for cap in any_caps(ratios, rng):
            scored = small.scored(ratios, cap, chosen, Clustered("c", codes))
            assert_keeps_the_promise(scored.evidence(EPSILON), chances, mixed.miscoverage)


@pytest.mark.parametrize("bounded", [True, False])
def test_thinning_is_valid_over_all_its_draws(fit, bounded):
    for world, rng in worlds(fit, holes=not bounded):
        ratios, size = world.ratios(), len(world.rows)
        supremum = ratios.supremum() if bounded else np.inf
        cap = Cap(supremum, complete=True) if bounded else Cap(rng.uniform(0, 5))
        # A row's fate changes only at these draws, so one draw stands for each stretch between.
        weights = world.scored(ratios, cap).weights
        turns = np.append(weights.excess, weights.capped + weights.excess) / weights.bound
        edges = np.union1d(np.linspace(0, 1, 101), turns.clip(0, 1))
        chosen = np.repeat(np.arange(size), len(edges) - 1)
        draws = np.tile((edges[:-1] + edges[1:]) / 2, size)
        chances = np.outer(world.chances, np.diff(edges)).ravel()

        scored = replace(world.scored(ratios, cap, chosen), rows=np.arange(len(chosen)))
        fixed = SimpleNamespace(random=lambda _, draws=draws: draws)
        sample = scored.thin(ratios.take(chosen), supremum, fixed)
        kept = chances[sample.rows]
        assert_keeps_the_promise(sample.evidence(EPSILON), kept / kept.sum(), world.miscoverage)


@pytest.mark.parametrize("round_terms", [True, False])
def test_the_grid_lowers_no_term_and_raises_none_above_the_bound(fit, round_terms):
    for world, rng in worlds(fit, count=10):
        ratios = world.ratios()
        cap = any_caps(ratios, rng)[-rng.integers(1, 4)]
        exact = world.scored(ratios, cap).evidence(EPSILON)
        low, high = np.sort(rng.uniform(0, 4, 2))
        edges = np.sort([low, *rng.uniform(0, 4.5, 3)])
        grid = ScoreGrid(rng.uniform(0.05, 0.5), low, high, edges, EPSILON)
        # A row at a time, since rows that share a cell would lose their own chances.
        lines = [
            grid.count(world.scored(ratios, cap, np.array([row])), round_terms=round_terms)
            for row in range(len(world.rows))
        ]
        rounded = as_evidence(pd.concat(lines), exact.bound)
        assert_keeps_the_promise(rounded, world.chances, world.miscoverage)
        for threshold in THRESHOLDS:
            assert (rounded.terms(threshold) >= exact.terms(threshold) - 1e-12).all()


def test_a_population_scales_the_terms_mean_and_keeps_its_sign(fit):
    for world, rng in worlds(fit):
        size = rng.uniform(0.05, 8)
        ratios = world.ratios().among(np.full(len(world.rows), size))
        for cap in any_caps(ratios, rng):
            evidence = world.scored(ratios, replace(cap, most_excess=size)).evidence(EPSILON)
            for threshold in THRESHOLDS:
                terms = evidence.terms(threshold)
                assert (
                    world.chances @ terms >= size * (world.miscoverage(threshold) - EPSILON) - 1e-9
                )
                assert terms.max() <= evidence.bound + 1e-9
