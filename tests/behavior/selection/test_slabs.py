import numpy as np
import pandas as pd
import pytest

from pacopp_stats import pacopp
from pacopp_stats.behavior.selection.planes import find_wedge
from pacopp_stats.data.covariates import Covariate

pytestmark = pytest.mark.filterwarnings("ignore::pacopp_stats.PacoppWarning")


def trial(seed, slopes, half_width):
    """Four even arms, but arm 1 is never given near a plane."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2000, len(slopes)))
    hole = np.abs(x @ slopes / np.linalg.norm(slopes) - 0.3) < half_width
    a = np.where(hole, rng.choice([0, 2, 3], 2000), rng.integers(4, size=2000))
    return pd.DataFrame(x).add_prefix("x").assign(a=a, y=rng.normal(size=2000)), hole


def left_out(log):
    return ~pacopp(f"y ~ {' + '.join(log.filter(like='x'))} | a", log, 1).supports().to_numpy()


@pytest.mark.parametrize(
    "slopes", [[1, -1, 1, 0.5, 0, -1, 0], [1, 0.15, -0.15, 0.1]], ids=["slanting", "nearly upright"]
)
def test_a_slab_that_lacks_fifty_followers_is_left_out(slopes):
    for seed in range(4):
        log, hole = trial(seed, slopes, 0.135)
        found = left_out(log)
        assert (hole & found).sum() > 0.7 * (hole | found).sum()


def test_a_slab_along_one_context_is_still_named_by_it():
    log, _ = trial(0, [1, 0, 0, 0], 0.2)
    assert "< x0 <=" in repr(pacopp("y ~ x0 + x1 + x2 + x3 | a", log, 1))


def test_a_slab_does_not_part_rows_that_are_alike():
    # Sorted by the action, the rows of each cell would end in a long run without an event.
    x = np.random.default_rng(0).integers(2, size=(3, 2000)).astype(float)
    contexts = tuple(Covariate(f"x{place}", line) for place, line in enumerate(x))
    assert find_wedge(contexts, np.arange(2000) < 500, np.full(2000, 0.25), "", slab=True) is None
