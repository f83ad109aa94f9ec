"""Logged chances among items of which many are first seen in calibration."""

import numpy as np
import pytest
from scipy import stats

from pacopp_stats import Logged, OverlapError, pacopp

GRID = stats.norm.ppf(np.arange(0.005, 1, 0.01))
ZIPF = 1 / np.arange(1, 301)


def missed(chances, seed, barred=0.0):
    """Item 0 is never shown to a share `barred` of cases, who all count as missed."""
    rng = np.random.default_rng(seed)
    x, hidden = rng.normal(size=1500), rng.random(1500) < barred
    laws = np.array([chances, np.append(0, chances[1:])])
    laws /= laws.sum(axis=1, keepdims=True)
    a = np.where(hidden, *(rng.choice(len(law), 1500, p=law) for law in laws[::-1]))
    log = {"x": x, "a": a, "p": laws[1 * hidden, a], "y": rng.normal(x + 1.5 * (a == 0))}
    low, high = pacopp("y ~ x | a", log, 0, behavior=Logged("p")).predict({"x": GRID}).to_numpy().T
    assert np.isfinite(high).all()
    return 1 - (1 - barred) * np.mean(
        stats.norm.cdf(high - GRID - 1.5) - stats.norm.cdf(low - GRID - 1.5)
    )


@pytest.mark.parametrize(
    "chances", [ZIPF, np.append(260, np.ones(260)), np.append(190, np.ones(190))]
)
def test_true_chances_keep_the_promise_and_are_not_refused(chances):
    assert sum(missed(chances, seed) > 0.1 for seed in range(12)) <= 2


def test_a_hole_still_shows_in_the_other_items_chances():
    with pytest.raises(OverlapError, match=r"weights average 0\.7"):
        missed(ZIPF, 0, barred=0.25)
