import numpy as np
import pandas as pd
import pytest

from benchmarks.analyses import WORLDS, quietly, stream
from pacopp_stats import Discrete, Logged, OverlapError, PacoppWarning, StatusQuo, pacopp, simulate
from pacopp_stats.analyses import overlap


def test_the_numbers_are_those_of_the_fit_that_follows():
    log = simulate("softmax")
    found = overlap("~ s | a", log.data.drop(columns="r"), log.policy)
    fit = pacopp(log.formula, log.data, log.policy)
    shared = ["size", "effective_size", "cap", "excess"]
    pd.testing.assert_frame_equal(found.tidy()[shared], fit.calibration[shared])
    pd.testing.assert_frame_equal(found.balance, fit.diagnostics.balance)


def test_a_hundred_plain_rows_reach_the_binomial_epsilon():
    # 1 - 0.05 ** (1 / 100) is 0.0295.
    log = simulate("trial", 200).data
    assert overlap("~ s | a", log, StatusQuo(), calibration=0.5).smallest_epsilon == 0.03


@pytest.mark.parametrize(
    ("scenario", "method"),
    [("trial", "weighted"), ("softmax", "weighted"), ("paper", "weighted"), ("paper", "rejection")],
)
def test_a_fit_is_finite_at_the_smallest_epsilon_and_not_far_below(scenario, method):
    log = simulate(scenario, 600)
    options = {"behavior": log.behavior, "method": method}
    reach = overlap("~ s | a", log.data, log.policy, **options).smallest_epsilon
    for epsilon, finite in [(reach, True), (0.7 * reach, False)]:
        fit = quietly(pacopp, log.formula, log.data, log.policy, epsilon=epsilon, **options)
        judged = overlap("~ s | a", log.data, log.policy, epsilon=epsilon, **options)
        assert fit.informative == judged.supported == finite


def test_a_hole_that_a_fit_leaves_out_is_reported_and_located():
    log = WORLDS["5% unsupported, known"].log(stream("hole", 0))
    options = {"behavior": Discrete({1: "one", 0: "1 - one"}), "epsilon": 0.03}
    with pytest.warns(PacoppWarning) as warned:
        pacopp("r ~ s | a", log, 1, **options)
    found = overlap("~ s | a", log, 1, **options)
    assert found.supported
    assert found.problems == (str(warned[0].message),)
    with pytest.raises(OverlapError) as refusal:
        pacopp("r ~ 1 | a", log, 1, **options)
    assert overlap("~ 1 | a", log, 1, **options).problems == (str(refusal.value),)
    assert found.untried == pytest.approx((log["s"] < -1.8).mean())
    assert found.regions.iloc[0].tolist() == ["one <= 0.25", (log["s"] < -1.8).sum(), 0, 1]
    assert "most of all where" in " ".join(str(found).split())


def test_the_smallest_epsilon_allows_for_a_hole_that_logged_chances_hide():
    log = WORLDS["5% unsupported, Logged"].log(stream("hole", 0))
    reach = overlap("~ 1 | a", log, 1, behavior=Logged("p"), epsilon=0.02).smallest_epsilon
    assert reach > 0.05
    assert pacopp("r ~ 1 | a", log, 1, behavior=Logged("p"), epsilon=reach).informative


def test_an_action_never_logged_is_reported():
    found = overlap("~ s | a", simulate("trial").data, 7)
    assert (found.supported, found.untried, found.smallest_epsilon) == (False, 1, 1)
    assert "never occurs" in found.problems[0]


def test_a_small_group_is_named():
    log = simulate("trial").data.assign(site=np.where(np.arange(2000) < 60, "tiny", "big"))
    found = overlap("~ s | a", log, 2, by="site")
    assert found.tidy()["group"].tolist() == ["big", "tiny"]
    assert found.problems[0].startswith("Where site is 'tiny'")
    with pytest.warns(PacoppWarning, match="tiny"):
        pacopp("r ~ s | a", log, 2, by="site")


def test_the_values_of_a_named_reward_change_nothing():
    log = simulate("softmax").data
    assert str(overlap("r ~ s | a", log, 1)) == str(overlap("~ s | a", log, 1))
