import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from pacopp_stats.behavior.selection.corners import find_corner
from pacopp_stats.behavior.selection.planes import find_wedge
from pacopp_stats.data.covariates import Covariate


def log(seed, barred):
    """One arm of four, among eight numbers and a label."""
    rng = np.random.default_rng([31, seed])
    x, site = rng.normal(size=(8, 2000)), rng.integers(3, size=2000)
    hole = barred(x, site)
    happened = (rng.random(2000) < 0.25) & ~hole
    contexts = [Covariate(f"x{i}", line) for i, line in enumerate(x)]
    contexts = (*contexts, Covariate("site", site, ("a", "b", "c")))
    chance = LogisticRegression().fit(x.T, happened).predict_proba(x.T)[:, 1]
    return hole, (contexts, happened, chance)


def overlap(term, contexts, hole):
    inside = np.zeros_like(hole) if term is None else term.columns(contexts)[0] > 0
    return (inside & hole).sum() / (inside | hole).sum()


@pytest.mark.parametrize(
    "barred",
    [
        lambda x, site: (x[1] > 0.2) & (x[4] < -0.3) & (x[6] > 0.1),
        lambda x, site: (x[2] < 0) & (x[3] > 0.3) & (site == 1),
    ],
)
def test_a_rule_of_three_conditions_is_found_among_500_followers(barred):
    logs = [log(seed, barred) for seed in range(10)]
    assert sum(overlap(find_corner(*seen), seen[0], hole) > 0.8 for hole, seen in logs) >= 9


def test_a_risk_score_that_bars_one_case_in_twelve_is_found():
    logs = [log(seed, lambda x, site: x[:4].sum(axis=0) / 2 > 1.38) for seed in range(10)]
    assert sum(overlap(find_wedge(*seen, ""), seen[0], hole) > 0.6 for hole, seen in logs) >= 8


def test_chance_alone_leaves_no_corner_empty_enough():
    assert not any(find_corner(*log(seed, lambda x, site: site < 0)[1]) for seed in range(40))
