import numpy as np
import pytest

from pacopp_stats import PacoppWarning, pacopp
from pacopp_stats.behavior.selection.network import DipNetwork
from pacopp_stats.behavior.selection.probe import Event, Probe
from pacopp_stats.data.covariates import Covariate
from pacopp_stats.sampling.units import INDEPENDENT


def test_the_gradient_is_the_slope_of_the_loss():
    rng, network = np.random.default_rng(0), DipNetwork(4)
    z = np.vstack([rng.normal(size=(3, 200)), np.ones(200)])
    data = z, z**2 - 1, 1.0 * (rng.random(200) < 0.4), rng.normal(size=200), 1.0
    start = rng.normal(size=len(network.flat)) / 2

    def loss(flat):
        network.flat[:] = flat
        return network.loss(*data)

    steps = 1e-3 * np.eye(len(start))
    slopes = [(loss(start + step)[0] - loss(start - step)[0]) / 2e-3 for step in steps]
    np.testing.assert_allclose(loss(start)[1], slopes, atol=0.02)


def test_a_right_model_is_seldom_suspected():
    suspected = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        contexts = tuple(Covariate("s", line) for line in rng.normal(size=(5, 1000)))
        event = Event("heads", rng.random(1000) < 0.5, np.full(1000, 0.5))
        suspected += Probe.of(contexts, event, np.arange(1000), INDEPENDENT).suspicion > 0
    # At a true rate of 4%, more than eight has a chance under 1 in 1,000.
    assert suspected <= 8


@pytest.mark.parametrize(
    "score",
    [
        lambda s: s.sum(axis=0),
        lambda s: np.minimum(s[0] + s[1], s[2] - s[3]),
        lambda s: -((s[0] - 0.5) ** 2 + (s[1] + s[2]) ** 2),
        lambda s: -np.abs(s[0] - s[1] + s[2] - 1),
    ],
    ids=["half-space", "wedge", "ellipse", "slab"],
)
def test_a_hole_off_the_axes_is_left_out(score):
    rng = np.random.default_rng(1)
    s = rng.normal(size=(4, 10_000))
    barred = score(s) > np.quantile(score(s), 0.92)
    log = dict(zip("uvwx", s, strict=True)) | {"a": (rng.random(10_000) < 0.5) & ~barred}
    with pytest.warns(PacoppWarning, match="cannot speak for"):
        fit = pacopp("r ~ . | a", log | {"r": rng.normal(size=10_000)}, True, epsilon=0.2)
    assert fit.supports()[barred].mean() < 0.1
    assert 1 - fit.supports().mean() == pytest.approx(0.09, abs=0.02)
