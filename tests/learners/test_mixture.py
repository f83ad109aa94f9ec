import numpy as np
import pytest
from scipy import stats

from pacopp_stats.learners.density import RewardMixture


def one_row(shares, means, sds):
    return RewardMixture(*(np.array(part, dtype=float)[:, None] for part in (shares, means, sds)))


def test_one_gaussian_gives_a_central_interval():
    pieces = one_row([1], [3], [2]).highest(np.array([stats.norm.pdf(1.96) / 2]))
    assert [*pieces.lower, *pieces.upper] == pytest.approx([3 - 3.92, 3 + 3.92], abs=1e-7)


@pytest.mark.parametrize("components", [2, 3, 6])
def test_the_pieces_hold_exactly_the_points_that_are_dense_enough(components):
    rng = np.random.default_rng(components)
    size = 300
    shares = rng.dirichlet(np.ones(components), size).T
    means, sds = rng.normal(0, 2, shares.shape), rng.lognormal(-0.5, 1.2, shares.shape)
    points = np.vstack([*(means + sds * z for z in np.linspace(-5, 5, 201))])
    density = (shares * stats.norm.pdf(points[:, None], means, sds)).sum(axis=1)
    level = density[rng.integers(len(points), size=size), np.arange(size)]
    pieces = RewardMixture(shares, means, sds).highest(level)
    at = points[:, pieces.row]
    inside = np.zeros(points.shape, dtype=int)
    np.add.at(inside.T, pieces.row, ((pieces.lower <= at) & (at <= pieces.upper)).T)
    assert (inside[density >= level] == 1).all()
    assert (inside[density < level * (1 - 1e-5)] == 0).all()
    assert len(pieces.row) > size
    assert np.array_equal(np.lexsort((pieces.lower, pieces.row)), np.arange(len(pieces.row)))


def test_a_level_just_under_a_minor_peak_keeps_its_sliver():
    grid = np.linspace(2, 4, 2_000_001)
    density = 0.7 * stats.norm.pdf(grid) + 0.3 * stats.norm.pdf(grid, 3, 0.8)
    pieces = one_row([0.7, 0.3], [0, 3], [1, 0.8]).highest(density.max(keepdims=True))
    assert len(pieces.row) == 2
    assert pieces.lower[1] < grid[density.argmax()] < pieces.upper[1] < pieces.lower[1] + 1e-3


def test_a_level_too_high_gives_the_mode_and_one_too_low_the_whole_line():
    mixture = one_row([0.3, 0.3, 0.4], [-0.5, 0.5, 20], [1, 1, 1])
    high, low = mixture.highest(np.array([5.0])), mixture.highest(np.array([0.0]))
    assert [*high.lower, *high.upper] == pytest.approx([0, 0], abs=1e-9)
    assert [*low.lower, *low.upper] == [-np.inf, np.inf]
