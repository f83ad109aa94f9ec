"""What is drawn is read back from the axes, and set against the fit's public numbers."""

import io
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from pacopp_stats import PacoppError, PacoppResult, pacopp, simulate

KINDS = ["intervals", "calibration", "weights", "balance"]


def drawn(fit, kind="intervals", **options):
    return fit.plot(kind, ax=Figure().subplots(), **options)


def artist(ax, start):
    handles, labels = ax.get_legend_handles_labels()
    (found,) = (h for h, label in zip(handles, labels, strict=True) if label.startswith(start))
    return found


def test_every_plot_of_every_fit_has_a_title_a_legend_and_finite_axes(any_fit):
    figure = Figure()
    for kind, ax in zip(KINDS, figure.subplots(4), strict=True):
        assert any_fit.plot(kind, ax=ax) is ax
        assert ax.get_title("left")
        assert ax.get_legend().get_texts()
        assert np.isfinite(ax.axis()).all()
    figure.draw_without_rendering()


def test_with_one_context_the_band_is_what_predict_gives(fits):
    lower, upper = drawn(fits("plain")).lines
    limits = fits("plain").predict({"x": lower.get_xdata()})
    np.testing.assert_allclose(lower.get_ydata(), limits["lower"])
    np.testing.assert_allclose(upper.get_ydata(), limits["upper"])


def test_with_several_contexts_the_band_is_the_median_limit_of_each_level(fits, log):
    ax = drawn(fits("floor"), x="site")
    medians = fits("floor").predict()["lower"].groupby(log["site"]).median()
    assert [label.get_text() for label in ax.get_xticklabels()] == medians.index.tolist()
    np.testing.assert_allclose(ax.lines[0].get_ydata()[::3], medians)
    assert (ax.lines[1].get_ydata() > ax.get_ylim()[1]).all()


def test_a_set_with_a_gap_leaves_the_gap_unshaded(fits):
    shapes = artist(drawn(fits("density")), "Set").get_paths()
    shaded = [any(shape.contains_point((0.1, y)) for shape in shapes) for y in (-4, 0, 4)]
    assert shaded == [True, False, True]


def test_the_rings_are_the_rows_that_their_own_limits_miss(fits):
    rows = fits("estimated").augment()
    missed = rows[~rows["y"].between(rows["lower"], rows["upper"])]
    rings = artist(drawn(fits("estimated"), x="z"), "Outside")
    np.testing.assert_allclose(rings.get_offsets(), missed[["z", "y"]])
    area = rings.get_sizes() / missed["weight"]
    assert missed["weight"].nunique() > 1
    np.testing.assert_allclose(area, area.iloc[0])


def test_dates_are_drawn_as_dates(fits, log):
    first = mpl.dates.num2date(drawn(fits("dates")).dataLim.x0).replace(tzinfo=None)
    assert abs(first - log["day"].min()) < pd.Timedelta(days=5)


def test_an_outlier_is_put_on_the_edge_and_does_not_flatten_the_band(log):
    data = log.assign(y=log["y"].mask(log.index == log["a"].argmax(), 1e9))
    ax = drawn(pacopp("y ~ x | a", data, 1, behavior={0: 0.5, 1: 0.5}))
    assert ax.get_ylim()[1] < 30
    assert len(artist(ax, "Beyond").get_offsets()) == 1


def test_large_rewards_are_labelled_in_full(log):
    ax = drawn(pacopp("I(y * 1e6) ~ x | a", log, 1, behavior={0: 0.5, 1: 0.5}))
    assert "2,000,000" in [label.get_text() for label in ax.get_yticklabels()]


def test_of_many_levels_the_commonest_are_shown_and_the_axis_says_so(fits):
    assert drawn(fits("many groups")).get_xlabel() == "many (the 20 commonest of 30)"


@pytest.mark.parametrize("name", ["plain", "dose", "rejection"])
def test_the_curve_is_the_weighted_share_of_calibration_scores_above_the_threshold(fits, name):
    fit = fits(name)
    rows, ax = fit.augment().dropna(subset="covered"), drawn(fit, "calibration")
    x, y = artist(ax, "Calibration rows").get_data()
    expected = [np.average(rows["score"] > at, weights=rows["weight"]) for at in x]
    np.testing.assert_allclose(y, expected, atol=1e-12)
    missed = np.average(~rows["covered"].to_numpy(bool), weights=rows["weight"])
    (margin,) = artist(ax, "Margin").get_segments()
    np.testing.assert_allclose(margin, [[fit.threshold, missed], [fit.threshold, 0.1]])


def test_a_table_of_counts_draws_the_curve_of_the_rows_that_it_stands_for(fits):
    whole = fits("plain")._fit
    (calibration,) = whole.calibrations
    evidence = calibration.evidence
    count = np.random.default_rng(0).integers(1, 4, len(evidence.scores))
    fields = ("scores", "if_missed", "if_covered")
    repeated = replace(evidence, **{f: getattr(evidence, f).repeat(count) for f in fields})
    counted, written_out = (
        PacoppResult(replace(whole, calibrations=(replace(calibration, evidence=each),)))
        for each in (replace(evidence, count=count), repeated)
    )
    np.testing.assert_allclose(
        *(drawn(fit, "calibration").lines[0].get_xydata() for fit in (counted, written_out))
    )


def test_average_coverage_has_no_margin_for_delta(fits):
    labels = drawn(fits("copp-rs"), "calibration").get_legend_handles_labels()[1]
    assert not any("δ" in label for label in labels)


@pytest.mark.parametrize("kind", ["intervals", "calibration"])
def test_infinite_limits_are_explained(fits, kind):
    assert "too small" in drawn(fits("too small"), kind).texts[0].get_text()


def test_the_weights_plot_shows_the_share_with_weight_and_the_cap(fits, log):
    ax = drawn(fits("plain"), "weights")
    assert artist(ax, "Logged").get_data().values.sum() == pytest.approx(log["a"].mean())
    assert artist(ax, "Cases").get_data().values.sum() == pytest.approx(1)
    assert artist(ax, "Bound").get_segments()[0][0, 0] == 2


def test_the_love_plot_puts_each_gap_beside_its_context(fits):
    ax, table = drawn(fits("floor"), "balance"), fits("floor").diagnostics.balance
    table = table.set_index("context").loc[[label.get_text() for label in ax.get_yticklabels()]]
    assert len(table) == 4
    np.testing.assert_allclose(artist(ax, "Before").get_xdata(), table["before"])
    np.testing.assert_allclose(artist(ax, "After").get_xdata(), table["after"])


def test_a_large_log_draws_no_more_than_a_small_one():
    log = simulate("softmax", 200_000)
    fit = pacopp(log.formula, log.data, log.policy, behavior=log.behavior)
    assert sum(len(points.get_offsets()) for points in drawn(fit).collections[1:]) == 2000
    assert len(drawn(fit, "calibration").lines[0].get_xdata()) < 600


def test_names_and_labels_are_drawn_as_typed(fit_named, awkward):
    figure, svg = Figure(), io.BytesIO()
    for kind, ax in zip(KINDS, figure.subplots(4), strict=True):
        fit_named(awkward).plot(kind, ax=ax)
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    texts = {node.text for node in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")}
    assert {f"{awkward} y", f"{awkward} x"} <= texts
    if len(awkward) <= 20:
        assert {awkward, f"Group {awkward}"} <= texts


def test_a_plot_opens_one_figure_and_changes_no_setting(fits):
    plt.switch_backend("agg")
    settings, before = dict(mpl.rcParams), len(plt.get_fignums())
    figure = fits("plain").plot().figure
    assert len(plt.get_fignums()) == before + 1
    plt.close(figure)
    assert dict(mpl.rcParams) == settings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "weight"}, "Did you mean 'weights'"),
        ({"x": "y"}, "not a context.*Choose from 'x'"),
        ({"kind": "balance", "x": "x"}, "no meaning for the balance plot"),
    ],
)
def test_a_refused_plot_opens_no_figure(fits, options, message):
    before = plt.get_fignums()
    with pytest.raises(PacoppError, match=message):
        fits("plain").plot(**options)
    assert plt.get_fignums() == before


def test_a_figure_or_an_array_of_axes_is_refused(trial):
    fit, figure = pacopp("r ~ s | a", trial, 1), Figure()
    for ax in (figure, figure.subplots(1, 2)):
        with pytest.raises(PacoppError, match=r"such as axs\[0\]"):
            fit.plot(ax=ax)
