import numpy as np
import pytest
from scipy import stats

from pacopp_stats import PacoppWarning, StatusQuo, pacopp, simulate


def fit(log, method="copp-rs", **options):
    return pacopp(
        log.formula, log.data, log.policy, behavior=log.behavior, method=method, **options
    )


def sorted_scores(result):
    rows = result.augment()
    return np.sort(rows.loc[rows["covered"].notna(), "score"])


# In floating point, (1 - 0.7) * 10 is above 3 and (1 - 0.18) * 150 is above 123.
@pytest.mark.parametrize(
    ("size", "epsilon", "rank"), [(9, 0.1, 9), (9, 0.7, 3), (100, 0.2, 81), (149, 0.18, 123)]
)
def test_the_threshold_has_the_conformal_rank(size, epsilon, rank):
    data, held = simulate("trial", 50 + size).data, np.arange(50 + size) >= 50
    options = {"method": "copp-rs", "epsilon": epsilon, "calibration": held}
    result = pacopp("r ~ s | a", data, StatusQuo(), **options)
    assert result.threshold == pytest.approx(sorted_scores(result)[rank - 1])


def test_eight_rows_are_too_few_for_90_percent_on_average():
    with pytest.warns(PacoppWarning, match="whole reward range"):
        result = pacopp("r ~ s | a", simulate("trial", 16).data, StatusQuo(), method="copp-rs")
    assert not result.informative


def test_it_differs_from_algorithm_1_only_in_the_rank():
    log = simulate("paper", 600)
    average, pac = fit(log), fit(log, "rejection")
    np.testing.assert_array_equal(sorted_scores(average), sorted_scores(pac))
    assert average.critical_values(0.05)["binomial_threshold"].item() == pac.threshold
    assert average.threshold < pac.threshold


@pytest.mark.parametrize("scenario", ["paper", "trial"])
def test_it_covers_on_average_but_falls_short_in_many_logs(scenario):
    logs = [simulate(scenario, 600, seed=seed) for seed in range(120)]
    missed = np.array([log.miscoverage(fit(log, epsilon=0.2)) for log in logs])
    # Rounding the rank up costs about half of 1 / M, and M is at least about 100.
    assert abs(missed.mean() - 0.2) < 3 * stats.sem(missed) + 0.005
    assert (missed > 0.2).mean() > 0.3


def test_its_summary_promises_average_coverage_only():
    result = fit(simulate("paper", 600))
    assert result.guarantee.kind == "average"
    assert "Average coverage only" in result.summary().as_text()
