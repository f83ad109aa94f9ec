"""Saved fits: what they predict, what they hold, and which files are refused."""

import datetime
import errno
import json
import os
import pickle
import subprocess
import sys
import warnings
from decimal import Decimal
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pacopp_stats
from pacopp_stats import DataError, FormulaError, PacoppError, PacoppWarning, Rule, pacopp
from pacopp_stats.saving import load

VERSION_1 = Path(__file__).parent / "fixtures" / "fit_version_1.json"
KNOTS = [-0.5, 0.5]


def make_log(size=900):
    rng = np.random.default_rng(0)
    x, a = rng.normal(size=size), rng.integers(0, 2, size)
    columns = {
        "x": x,
        "income": rng.lognormal(size=size),
        "site": rng.choice(["größe", "007", "$float"], size),
        "flag": rng.random(size) < 0.5,
        "day": pd.Timestamp("2021-01-01", tz="Europe/Paris")
        + pd.to_timedelta(np.arange(size), "h"),
        "a": a,
        "y": x + a + rng.normal(size=size),
        "visits": rng.poisson(3, size),
    }
    return pd.DataFrame(columns, [f"patient{row}" for row in range(size)])


LOG = make_log()


def fitted(formula="y ~ x | a", data=LOG, policy=1, **options):
    with warnings.catch_warnings(action="ignore", category=PacoppWarning):
        return pacopp(formula, data, policy, behavior={0: 0.5, 1: 0.5}, **options)


def doubled(x):
    return 2 * x


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.json"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ 1 | a", {}),
        ("y ~ bs(x, knots=KNOTS) + np.log(income) * site + flag | a", {}),
        ("y ~ cr(x, df=4) + standardize(income) + C(site, Sum) + day | a", {"by": "flag"}),
        ("visits ~ x | a", {"side": "upper", "reward_range": (0, None)}),
        ("doubled(y) ~ x | a", {"side": "lower", "method": "rejection"}),
        ("y ~ x | a", {"calibration": 0.01}),
        ("y ~ x | a", {"policy": Rule(lambda frame: frame["x"] > 0), "method": "copp-rs"}),
    ],
)
def test_a_loaded_fit_gives_the_same_limits_and_summary(path, formula, options):
    fit, new = fitted(formula, **options), LOG.assign(x=(1.05 * LOG["x"]).mask(LOG["x"] > 2))
    fit.save(path)
    loaded = load(path)
    assert strict_json(path)["version"] == 4
    assert loaded.predict(new).equals(fit.predict(new))
    assert loaded.predict_sets(new).equals(fit.predict_sets(new))
    assert repr(loaded) == fit.summary().as_text()
    assert loaded.summary().as_latex() == fit.summary().as_latex()


DAYS = pd.to_datetime(["2020-01-01", "2021-06-01"])


@pytest.mark.parametrize("formula", ["y ~ x | a", "y ~ x + g | a"])
@pytest.mark.parametrize(
    "labels",
    [
        ["007", "7"],
        [2**53, 2**53 + 4],
        [0.1, 2.0],
        [False, True],
        [1, "b"],
        [Decimal("1.5"), Decimal("2")],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        DAYS,
        DAYS + pd.Timedelta("90min"),
        DAYS.tz_localize("Asia/Tokyo"),
        DAYS.to_period("M"),
        DAYS - DAYS[0],
        pd.cut([1, 9], [0, 5, np.inf]),
        pd.Categorical(["low", "high"], ["low", "high"], ordered=True),
    ],
    ids=lambda labels: str(labels[1]),
)
def test_groups_of_any_type_keep_their_thresholds(path, formula, labels):
    data = LOG.assign(g=pd.Series(labels).take(LOG["flag"].astype(int)).array)
    fit = fitted(formula, data, by="g")
    fit.save(path)
    assert np.isfinite(fit.threshold).all()
    assert fit.threshold.nunique() == 2
    assert load(path).predict(data).equals(fit.predict())


def test_a_new_group_gets_the_whole_range_and_a_warning(path):
    fitted(by="site").save(path)
    with pytest.warns(PacoppWarning, match="never had"):
        limits = load(path).predict({"x": [0.0], "site": ["new"]})
    assert limits.to_numpy().tolist() == [[-np.inf, np.inf]]


def test_a_new_process_predicts_the_same_limits(path):
    fit = fitted("y ~ bs(x, knots=KNOTS) + np.log(income) | a", by="site")
    fit.save(path)
    LOG.to_pickle(path.with_name("log"))
    script = (
        "import pandas; from pacopp_stats.saving import load;"
        "load('fit.json').predict(pandas.read_pickle('log')).to_pickle('limits')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=path.parent, check=True)
    assert pd.read_pickle(path.with_name("limits")).equals(fit.predict())


def test_the_file_does_not_grow_with_the_log_or_name_its_rows(path):
    sizes = []
    for size in (900, 18_000):
        fitted(data=make_log(size)).save(path)
        sizes.append(path.stat().st_size)
        assert "patient" not in path.read_text()
    assert sizes[1] < 1.05 * sizes[0]


def test_a_version_1_file_predicts_what_its_numbers_say():
    saved, loaded = strict_json(VERSION_1), load(VERSION_1)
    assert saved["design"]["names"] == ["Intercept", "flag[T.True]", "np.log(income)"]
    row = np.array([1, 1, np.log(2.5)]) - saved["band"]["centre"]
    threshold = saved["thresholds"][saved["groups"].index("007")]
    expected = [row @ saved["band"]["lower"] - threshold, row @ saved["band"]["upper"] + threshold]
    limits = loaded.predict({"flag": [True], "income": [2.5], "site": ["007"]})
    np.testing.assert_allclose(limits.iloc[0], expected, atol=1e-7)
    assert loaded.summary().title == "Prediction intervals for y if everyone had a = 1"


@pytest.mark.parametrize(
    ("formula", "learner"), [("y ~ doubled(x) | a", "linear"), ("y ~ x | a", "neural")]
)
def test_a_fit_that_needs_code_is_pointed_to_pickle(path, formula, learner):
    fit = fitted(formula, learner=learner)
    with pytest.raises(PacoppError, match=r"cannot be saved.*pickle"):
        fit.save(path)
    assert not any(path.parent.iterdir())
    assert pickle.loads(pickle.dumps(fit)).predict().equals(fit.predict())


def test_a_failed_write_leaves_the_old_file_alone(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device", "a draft")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*fit\.json"):
        fitted().save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_saving_through_a_link_keeps_the_link_and_the_permissions(path):
    path.touch(0o600)
    (link := path.with_name("latest.json")).symlink_to(path)
    fitted().save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert strict_json(path)["format"] == "pacopp-stats fit"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("locked", ["file", "folder"])
def test_what_is_read_only_is_named_and_left_as_it_was(path, locked):
    path.write_text("old")
    (path if locked == "file" else path.parent).chmod(0o555)
    with pytest.raises(PacoppError, match=r"fit\.json.*read-only"):
        fitted().save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_checkout_that_is_not_installed_can_save_and_report(path, monkeypatch):
    def version(name, installed=metadata.version):
        return installed("absent" if name == "pacopp-stats" else name)

    monkeypatch.setattr(metadata, "version", version)
    fitted().save(path)
    assert strict_json(path)["written_by"] == pacopp_stats.__version__
    fitted().report(path)
    assert f"pacopp-stats {pacopp_stats.__version__}" in path.read_text()


def test_a_path_that_cannot_be_a_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent" / "fit.json", None):
        with pytest.raises(PacoppError, match="Give a"):
            fitted().save(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a whole JSON file"),
        (VERSION_1.read_bytes()[:500], "not a whole JSON file"),
        (pickle.dumps([1]), "not a whole JSON file"),
        (b"[" * 100_000, "not a whole JSON file"),
        (b"[1, 2]", "not a saved fit"),
        (b'{"version": 1}', "not a saved fit"),
        (b'{"format": "pacopp-stats fit", "version": 5}', "version 5.*Upgrade"),
        (b'{"format": "pacopp-stats fit", "version": 1}', "lacks 'columns'"),
    ],
    ids=range(8),
)
def test_a_cut_foreign_or_newer_file_is_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(DataError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (["thresholds"], [1.0]),
        (["thresholds", 0], None),
        (["thresholds", 0], {"$float": "-inf"}),
        (["groups"], ["a", "a", "b"]),
        (["groups", 0], []),
        (["by"], "elsewhere"),
        (["band", "lower"], [1.0]),
        (["band", "upper", 0], {"$float": "nan"}),
        (["band"], {"centre": [0, 0, 0], "lower": None, "upper": None}),
        (["band"], 3),
        (["finish", "low"], {"$float": "inf"}),
        (["finish", "tolerance"], -1),
        (["finish", "whole"], "no"),
        (["columns"], {}),
        (["columns", "income", "holds"], "code"),
        (["design", "names"], ["Intercept"]),
        (["design", "factors", 0, "levels", 0], []),
        (["summary"], []),
    ],
    ids=str,
)
def test_parts_that_do_not_fit_together_are_refused(path, place, value):
    saved = parent = strict_json(VERSION_1)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    path.write_text(json.dumps(saved))
    with pytest.raises(DataError, match="damaged"):
        load(path)


@pytest.mark.parametrize(
    "code",
    [
        "open('ran', 'w')",
        "np.save('ran', income)",
        "income.to_csv('ran')",
        "I(income + __import__('os').mkdir('ran'))",
    ],
)
def test_code_in_a_term_is_refused_and_not_run(path, monkeypatch, code):
    monkeypatch.chdir(path.parent)
    path.write_text(VERSION_1.read_text().replace("np.log(income)", code))
    with pytest.raises(FormulaError, match="will not be run"):
        load(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("learner", ["neural", "density"])
def test_a_flexible_learner_with_nothing_to_learn_gives_a_flat_band(trial, tmp_path, learner):
    fit = pacopp("r ~ s | a", trial.assign(r=1.5), 1, behavior={0: 0.5, 1: 0.5}, learner=learner)
    assert fit.tidy()["estimate"].tolist() == [1.5, 0, 1.5, 0]
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(load(tmp_path / "fit.json").predict(trial), fit.predict(trial))


def test_a_version_2_file_gives_the_limits_that_it_gave_when_it_was_written():
    loaded, new = load(VERSION_1.with_name("fit_version_2.json")), {"s": [-1, 2]}
    then = [[-2.703494520577491, 2.6405657119649546], [0.5341155836818751, 5.877336527758726]]
    assert loaded.predict(new).to_numpy() == pytest.approx(np.array(then), rel=1e-12)
    assert loaded.supports(new).all()


@pytest.mark.filterwarnings("ignore::pacopp_stats.PacoppWarning")
def test_a_version_3_file_keeps_its_dummies_its_population_and_its_monitor():
    loaded = load(VERSION_1.with_name("fit_version_3.json"))
    new = {"s": [-1, 1, 2], "site": ["south", "west", "north"]}
    then = [
        [-1.854765485093646, 1.7270845110969553],
        [1.16922612253667, 4.73108659425755],
        [-np.inf, np.inf],
    ]
    assert loaded.predict(new).to_numpy() == pytest.approx(np.array(then), rel=1e-12)
    assert loaded.supports(new).tolist() == [True, True, False]
    assert not loaded.monitor(on_policy=True).alarm


def test_a_file_grows_with_the_levels_and_not_with_their_square(trial, tmp_path):
    sizes = []
    for count in 20, 200:
        log = trial.assign(site=(np.arange(len(trial)) // 2 % count).astype(str))
        fit = pacopp("r ~ C(site) | a", log, 1, behavior={0: 0.5, 1: 0.5})
        fit.save(path := tmp_path / "fit.json")
        assert load(path).predict(log).equals(fit.predict())
        sizes.append(path.stat().st_size)
    assert sizes[1] < 10 * sizes[0]
