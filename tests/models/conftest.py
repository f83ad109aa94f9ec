import numpy as np
import pytest

from pacopp_stats.contexts import Context
from pacopp_stats.models import Inputs


@pytest.fixture
def linear():
    """Inputs with an intercept and a term for each line of contexts, named s0, s1 and so on."""

    def build(lines):
        names = [f"s{index}" for index in range(len(lines))]
        x = np.vstack((np.ones(lines.shape[1]), lines)).T
        return Inputs(x, ("Intercept", *names), tuple(map(Context, names, lines)))

    return build
