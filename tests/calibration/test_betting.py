"""The bets, against every path that a few rows can take."""

import itertools

import numpy as np
import pytest

from pacopp_stats.calibration.alarm import Wealth
from pacopp_stats.calibration.betting import best_stake, bet


@pytest.mark.parametrize("stake", [0.1, 0.6, 50])
@pytest.mark.parametrize("drift", [0, 0.25])
def test_the_wealth_has_a_mean_of_at_most_one_under_a_logger_that_learns(stake, drift):
    """The logger follows less often after a miss, and the share missed averages epsilon."""
    epsilon, rates, rejected = 0.4, 0.4 + drift * np.linspace(-1, 1, 7), np.zeros(3)
    levels = np.array([0.05, 0.3, 0.6])
    for path in itertools.product(["other", "covered", "missed"], repeat=len(rates)):
        chance, terms, follows = 1.0, [], 0.9
        for step, rate in zip(path, rates, strict=True):
            chance *= {"other": 1 - follows, "covered": follows * (1 - rate)}.get(
                step, follows * rate
            )
            terms.append(1 - epsilon - (step == "covered") / follows)
            follows = 0.3 if step == "missed" else 0.9
        rejected += chance * (bet(stake, 1, np.array(terms), 1 - epsilon) <= levels)
    assert (rejected <= levels).all()
    assert rejected[-1] > 0 or stake < 0.5


def test_the_p_value_never_falls_as_a_term_rises_and_counts_repeat_terms():
    terms = np.random.default_rng(0).uniform(-1, 0.6, 200)
    found = [bet(0.3, 1, terms + rise * (terms < 0), 0.9) for rise in (0, 0.1, 0.2)]
    assert found[0] < found[1] < found[2]
    assert bet(0.3, 1, terms, 0.9, np.full(200, 2)) == pytest.approx(
        bet(0.3, 1, terms.repeat(2), 0.9)
    )


def test_the_margin_is_within_1_6_times_the_normal_tests():
    size, sd = 100_000, 0.3
    terms = np.resize([-sd, sd], size) - 1.6 * 1.645 * sd / np.sqrt(size)
    assert bet(best_stake(sd**2, size, 0.05), 1, terms, 0.9) < 0.05


def test_the_alarms_wealth_is_a_martingale_where_epsilon_is_missed():
    epsilon, mean = 0.2, 0.0
    for path in map(np.array, itertools.product([0, 1], repeat=7)):
        wealth = Wealth.unstaked()
        for batch in np.split(path, [1, 4]):
            wealth = wealth.after(batch / epsilon - 1)
        mean += np.exp(wealth.log) * np.where(path, epsilon, 1 - epsilon).prod()
    assert mean == pytest.approx(1)
