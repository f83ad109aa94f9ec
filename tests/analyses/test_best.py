import html

import numpy as np
import pytest
from scipy import optimize, stats

import pacopp_stats as ps
from pacopp_stats.analyses.best import each_level


def test_independent_estimates_pay_sidaks_price_and_copies_pay_none():
    assert each_level(np.eye(30), 0.05) == pytest.approx(1 - 0.95 ** (1 / 30), rel=0.06)
    assert each_level(np.ones((30, 5)), 0.05) == pytest.approx(0.05, rel=0.06)


def test_arms_against_one_control_pay_dunnetts():
    """Given the control's error, the five differences are independent."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(60)

    def held(z):
        inside = stats.norm.cdf(nodes + z * 2**0.5) - stats.norm.cdf(nodes - z * 2**0.5)
        return masses @ inside**5 / masses.sum() - 0.95

    level = each_level(np.hstack([np.eye(5), -np.ones((5, 1))]), 0.05)
    assert stats.norm.isf(level / 2) == pytest.approx(optimize.brentq(held, 2, 3), abs=0.02)


@pytest.fixture(scope="module")
def comparison():
    policies = {"now": ps.StatusQuo(), "<b>0</b>": 0, "two": 2, "one": 1, "seven": 7}
    return ps.compare("r ~ s | a", ps.simulate("trial").data, policies)


def test_the_winner_is_the_best_of_those_that_are_clearly_better(comparison):
    best = comparison.best("now")
    table = best.tidy()
    assert best.policy == "two"
    assert table["policy"].tolist() == ["two", "one", "<b>0</b>"]
    assert table["better"].tolist() == [True, False, False]
    assert ((table["conf_low"] < [0.5, 0, -0.5]) & (table["conf_high"] > [0.5, 0, -0.5])).all()
    assert "'seven'" in best.notes[0]
    assert comparison.best("now", minimize=True).policy == "<b>0</b>"
    assert comparison.best("two").policy == "two"


def test_its_intervals_are_wider_than_single_ones_and_narrower_than_bonferronis(comparison):
    def width(table):
        return (table["conf_high"] - table["conf_low"]).sum()

    alone, bonferroni = (
        width(ps.policy_value(comparison, reference="now", level=level).tidy()[2::3])
        for level in (0.95, 1 - 0.05 / 3)
    )
    assert alone < width(comparison.best("now").tidy()) < bonferroni


def test_a_policy_without_an_interval_is_never_adopted(trial):
    with pytest.warns(ps.PacoppWarning):
        few = ps.compare(
            "r ~ s | a", trial[:30].eval("r = r + 99 * a"), [0, 1], behavior=ps.Uniform()
        )
    assert few.best(0).policy == 0
    assert "No approximate interval" in few.best(0).notes[0]


def test_a_comparisons_report_covers_what_it_includes(comparison, tmp_path):
    comparison.report(tmp_path / "both.html", include=[comparison.best("now")])
    page = (tmp_path / "both.html").read_text(encoding="utf-8")
    assert "<b>0</b>" not in page
    methods = html.unescape(page.partition("<h2>Methods</h2>")[2])
    assert "max-t" in methods
    assert "compare(" in methods
    fit = comparison.fits["two"]
    fit.report(tmp_path / "one.html", include=[ps.policy_value(fit), ps.sensitivity(fit, 1.5)])
    methods = (tmp_path / "one.html").read_text(encoding="utf-8").partition("<h2>Methods</h2>")[2]
    assert "doubly robustly" in methods
    assert "a factor of 1.5" in methods


def test_limits_are_drawn_as_bands_and_means_as_whiskers(comparison):
    from matplotlib.figure import Figure

    limits, means = Figure().subplots(2)
    assert len(comparison.plot(limits).patches) == 5
    assert not comparison.best("now").plot(means).patches
