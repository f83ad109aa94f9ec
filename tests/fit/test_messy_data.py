"""Data as users bring it gives the clean log's limits, or an error that names the cause."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pacopp_stats import DataError, FormulaError, Logged, PacoppError, Uniform, Where, pacopp


def limits(data, formula="r ~ s + site | a", policy=1, **options):
    return pacopp(formula, data, policy, **options).predict().to_numpy()


@pytest.mark.parametrize(
    "convert",
    [
        lambda log: log.convert_dtypes(),
        lambda log: log.convert_dtypes(dtype_backend="pyarrow"),
        lambda log: log.astype(object),
        lambda log: log.astype({"site": "category", "a": "category"}),
        lambda log: log.assign(s=log["s"].map(lambda value: Decimal(repr(value)))),
        lambda log: log.assign(r=log["r"].map(repr, na_action="ignore")),
        lambda log: log.to_dict("list"),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
    ids=["nullable", "arrow", "object", "category", "decimal", "text", "dict", "polars", "table"],
)
def test_the_container_and_dtypes_change_nothing(trial, convert):
    trial.loc[1, "s"] = trial.loc[2, "site"] = trial.loc[3, "a"] = trial.loc[4::30, "r"] = None
    policy = Where("s > 0 or not smoker", 1, 0)
    assert_allclose(limits(convert(trial), policy=policy), limits(trial, policy=policy))


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1, 1e9), (-1e12, 0)])
def test_rewards_in_other_units_give_the_same_limits(trial, scale, shift):
    found = (limits(trial.assign(r=trial["r"] * scale + shift)) - shift) / scale
    assert_allclose(np.sort(found), limits(trial), atol=1e-5)


def test_a_context_in_epoch_seconds_or_as_dates_gives_the_same_limits(trial):
    seconds = 1.7e9 + 86_400 * trial["s"]
    for s in seconds, pd.to_datetime(seconds, unit="s"):
        assert_allclose(limits(trial.assign(s=s)), limits(trial), atol=1e-5)


def test_collinear_and_constant_contexts_change_nothing(trial):
    log = trial.assign(twice=2 * trial["s"] + 1, one=1, country="UK")
    assert_allclose(
        limits(log, "r ~ s + twice + one + country + site | a"), limits(trial), atol=1e-6
    )


def test_more_columns_than_training_rows_is_a_clear_error(trial):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 60))).add_prefix("x")
    with pytest.raises(PacoppError, match=r"61 .*columns.* 50 "):
        pacopp("r ~ . | a", wide.join(trial[["r", "a"]]), 1)


@pytest.mark.parametrize("labels", [(-1, 0, 1), (2.0, 0.5, 1.0), ("Nan", "é b", "<1>")])
def test_labels_change_nothing_and_appear_in_the_tables(trial, labels):
    log = trial.assign(
        site=trial["site"].map(dict(zip(["north", "south", "west"], labels, strict=True)))
    )
    fit = pacopp("r ~ s | site", log, labels[2])
    assert_allclose(fit.predict(), limits(trial, "r ~ s | site", "west"), atol=1e-3)
    assert set(fit.diagnostics.weights["action"]) == {"(all)", *labels}


def test_two_spellings_of_an_action_are_both_named(trial):
    with pytest.raises(DataError, match="'Small' and 'small '"):
        limits(trial.assign(a=np.where(trial["a"], "Small", "small ")), policy="Small")


@pytest.mark.parametrize("column", ["site", "a"])
@pytest.mark.parametrize("method", ["weighted", "rejection"])
def test_a_level_that_the_training_rows_lack_gives_a_fit(trial, column, method):
    trial.loc[0, column] = {"site": "east", "a": 2}[column]
    assert np.isfinite(limits(trial, calibration=trial.index % 2 == 0, method=method)).all()


def test_rows_stay_aligned_under_gaps_and_a_repeated_unsorted_index(trial):
    trial.loc[::11, "s"] = trial.loc[::13, "r"] = np.nan
    log = trial.set_axis(np.random.default_rng(0).integers(50, size=1200))
    policy = Where(lambda frame: frame["s"] > 0, 1, 0)
    messy, clean = (pacopp("r ~ s + site | a", data, policy).augment() for data in (log, trial))
    pd.testing.assert_frame_equal(messy, clean.set_axis(log.index))
    assert_array_equal(messy["lower"].isna(), trial["s"].isna())
    assert_array_equal(messy["weight"] > 0, trial.eval("a == (s > 0) and r == r and s == s"))


@pytest.mark.parametrize(
    "formula",
    [
        "`weight gain` ~ `income.1995` + région | `drug given`",
        "Q('weight gain') ~ Q('income.1995') + région | Q('drug given')",
        "`weight gain` ~ . | `drug given`",
    ],
)
def test_awkward_names_work_in_every_role(trial, formula):
    names = ["weight gain", "income.1995", "région", "drug given"]
    assert_allclose(
        limits(trial[["r", "s", "site", "a"]].set_axis(names, axis=1), formula), limits(trial)
    )


def test_splines_extend_beyond_the_training_rows(trial):
    beyond = [trial["s"].min() - 0.5, trial["s"].max() + 0.5]
    assert np.isfinite(pacopp("r ~ bs(s, df=5) | a", trial, 1).predict({"s": beyond})).all(
        axis=None
    )


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("r ~ a + s", FormulaError, r"r ~ s \| a"),
        ("r ~ s + a | a", FormulaError, "'a'"),
        ("r ~ s^2 | a", FormulaError, r"I\(s\*\*2\)"),
        ("r - s ~ site | a", FormulaError, r"I\(r - s\)"),
        ("r ~ I(s - s.mean()) | a", FormulaError, "other rows"),
        ("r ~ np.log(smoker) | a", DataError, r"np.log\(smoker\)"),
        ("r ~ trial | a", PacoppError, "'trial'"),
    ],
)
def test_a_formula_that_would_mislead_is_refused(trial, formula, error, message):
    with pytest.raises(error, match=message):
        pacopp(formula, trial, 1)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("r ~ name | a", {}, "'name'.*identifier"),
        ("r ~ C(id) | a", {}, "identifier"),
        ("r ~ C(id % 900):C(id % 899) | a", {}, "limit is 1,000"),
        ("r ~ s | name", {}, "limit is 30,000"),
        ("r ~ s | a", {"by": "id"}, "limit is 1,000"),
        ("r ~ s | a", {"behavior": "name"}, "identifier"),
    ],
)
def test_the_stated_limits_are_refused(trial, formula, options, message, monkeypatch):
    monkeypatch.setattr("pacopp_stats.study.reader.MAX_ITEMS", 30_000)
    log = pd.concat([trial] * 30, ignore_index=True).rename_axis("id").reset_index()
    with pytest.raises(PacoppError, match=message):
        pacopp(formula, log.assign(name="p" + log["id"].astype(str)), 1, **options)


@pytest.fixture
def clinic(trial):
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(trial.index % 200, "D")
    return (
        trial[["s", "site", "r"]]
        .round(3)
        .assign(day=day, a=np.where(trial["a"], "drug", "none"), p=0.5)
    )


def from_file(text, **options):
    log = pd.read_csv(io.StringIO(text), **options)
    policy = Where("site == 'west' or day >= '2024-03-01'", "drug", "none")
    found = limits(log, "r ~ . | a", policy, behavior=Logged("p"))
    return found[~np.isnan(found[:, 0])]


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (lambda log: log.to_csv(), {}),
        (lambda log: log.to_csv(index=False).replace("\n", "\n,,,,,\n", 3), {}),
        (lambda log: log.to_csv(index=False).replace("\n", ",\n"), {}),
        (lambda log: log.to_csv(index=False).replace(",", " , "), {}),
        (lambda log: log.to_csv(index=False, sep=";", decimal=","), {"sep": ";"}),
        (lambda log: log.to_csv(index=False, date_format="%d/%m/%Y"), {}),
        (lambda log: log.to_csv(index=False), {"parse_dates": ["day"]}),
    ],
    ids=["index", "empty rows", "last comma", "padded", "decimal comma", "day first", "parsed"],
)
def test_an_ordinary_file_gives_the_clean_files_limits(clinic, write, options):
    assert_allclose(from_file(write(clinic), **options), from_file(clinic.to_csv(index=False)))


def test_a_stray_word_among_numbers_is_named_with_its_column(clinic):
    with pytest.raises(DataError, match=r"'s'.*'pending'"):
        from_file(
            clinic.assign(s=clinic["s"].astype(object).mask(clinic.index == 9, "pending")).to_csv()
        )


def test_a_file_read_with_the_wrong_separator_says_so(clinic):
    with pytest.raises(PacoppError, match="sep=';'"):
        from_file(clinic.to_csv(index=False, sep=";"))


def test_the_logs_own_columns_survive_augment(trial):
    log = pacopp("r ~ weight | a", trial.assign(weight=trial["s"]), 1, behavior=Uniform()).augment()
    assert_array_equal(log[["weight_data", "weight"]], trial[["s", "a"]] * [1, 2])
