"""No edit to a saved file can make `predict` hang, exhaust memory or give NaN."""

import contextlib
import copy
import json
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pacopp_stats import PacoppError, PacoppWarning, Uniform, load, pacopp

VERSION_1 = Path(__file__).parent / "fixtures" / "fit_version_1.json"
rng = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "x": rng.normal(size=900),
        "z": rng.uniform(1, 9, 900).astype(np.float32),
        "g": rng.choice(["u", "v", "w"], 900),
        "pain": pd.Categorical.from_codes(rng.integers(1, 3, 900), ["no", "some", "much"], True),
        "flag": rng.random(900) < 0.5,
        "day": pd.date_range("2024-01-01", periods=900, tz="Europe/Paris"),
        "a": rng.integers(2, size=900),
        "y": rng.normal(size=900),
    }
)
FORMULA = (
    "y ~ I(x ** 2) + bs(z, df=4) + standardize(x):C(g, Sum) + I(pain > 'some') + day"
    " + te(cr(x, df=3), cc(z, df=2), constraints='center') | a"
)
ODD = [
    *(None, True, 0, -1, 2, 10**9, 10**400, 0.5, 1e308, -1e308, 1e-320, "", "x", "g", "zone Mars"),
    *([], [[]], [None], [0, 0], [[1e308] * 3], {}, {"$float": "nan"}, {"$float": "inf"}),
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.json"
    pacopp(FORMULA, LOG, 1, behavior=Uniform(), by="flag").save(path)
    return json.loads(path.read_text())


@pytest.fixture
def reload(tmp_path):
    def reload(saved):
        (tmp_path / "fit.json").write_text(json.dumps(saved))
        return load(tmp_path / "fit.json")

    return reload


def with_term(saved, code):
    """The file with this code in place of its term I(x ** 2)."""
    saved = json.loads(json.dumps(saved).replace('"I(x ** 2)"', json.dumps(code)))
    (factor,) = (factor for factor in saved["design"]["factors"] if factor["code"] == code)
    factor["columns"] = ["x", "g"]
    factor["states"] = {
        str(at): {"knots": [*range(900)], "degree": 3, "skip": 0} for at in (2, 3, 4)
    }
    factor["states"]["1"] = {"constraints": None}
    return saved


@pytest.mark.parametrize(
    "code",
    [
        "I(x ** 9 ** 9 ** 9)",
        "I(x + abs(9) ** I(9) ** I(9) ** 9)",
        "I(x + ((1 < 2) + (1 < 2)) ** 10 ** 10)",
        "I(x + (1 << 10 ** 10))",
        "I(x + (g == 'u' * 10 ** 9))",
        "I(x + (g * 10 ** 9 == 'u'))",
        "I(x + (np.multiply(g, 10 ** 9) == 'u'))",
        "I(x + ('%1000000000d' % 1 == g))",
        "I(x + np.round(10 ** 30, -10 ** 9))",
        "np.where(x > 0, None, 9) ** 10 ** 10 << 1",
        "te(bs(x), bs(x), bs(x))",
        "I(bs(bs(bs(x))))",
        "np.where(x > 0, te(x), 0)",
        pytest.param("I(" + "x + " * 50_000 + "x)", id="long"),
        pytest.param(f"np.where(x > 0, '{'u' * 10**6}', 'v')", id="wide"),
    ],
)
def test_a_term_that_would_run_away_is_refused_by_load_in_little_memory(saved, reload, code):
    altered = with_term(saved, code)
    tracemalloc.start()
    try:
        with pytest.raises(PacoppError, match=r"damaged|altered"):
            reload(altered)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_a_harmless_term_in_the_same_place_is_not_refused(saved, reload):
    limits = reload(with_term(saved, "I(x ** 2 ** 1 + 0 * (g == 'u'))")).predict(LOG)
    assert limits.equals(reload(saved).predict(LOG))


def places(value):
    """Every container in the file, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("design", "states", {}),
        ("design", "sd", 0),
        ("design", "mean", None),
        ("design", "knots", [3, 2, 1]),
        ("design", "degree", 10**9),
        ("design", "constraints", [[1]]),
        ("design", "width", 10**9),
        ("columns", "style", "zone Mars"),
        ("columns", "span", [2, 1]),
        ("columns", "scale", ["no"]),
        ("summary", "values", [[1]]),
    ],
    ids=str,
)
def test_load_itself_finds_the_damage(saved, reload, part, key, value):
    altered = copy.deepcopy(saved)
    for parent in [parent for parent, found in places(altered[part]) if found == key]:
        parent[key] = value
    with pytest.raises(PacoppError, match="damaged"):
        reload(altered)


def test_a_null_in_a_contrast_matrix_is_refused(saved, reload):
    altered = copy.deepcopy(saved)
    altered["design"]["blocks"][0][0][1]["cells"][0][2] = None
    with pytest.raises(PacoppError, match=r"damaged.*contrasts"):
        reload(altered)


@pytest.mark.parametrize("part", ["columns", "design", "summary", None])
@pytest.mark.parametrize("seed", range(3))
def test_any_edit_is_refused_by_load_or_gives_limits_in_order(saved, reload, part, seed):
    rng, new = np.random.default_rng(seed), LOG.head(20)
    for _ in range(60):
        altered = copy.deepcopy(saved)
        found = list(places(altered[part])) if part else list(places(altered))
        parent, key = found[rng.integers(len(found))]
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = ODD[rng.integers(len(ODD))]
        try:
            loaded = reload(altered)
        except PacoppError:
            continue
        for render in "as_text", "as_markdown", "as_html", "as_latex":
            getattr(loaded, render)()
        # A plausible number can still overflow on these rows, which is said in so many words.
        ignored = warnings.catch_warnings(action="ignore", category=PacoppWarning)
        with ignored, contextlib.suppress(PacoppError):
            limits = loaded.predict(new)
            assert (limits["lower"] <= limits["upper"]).all()


def test_a_version_1_term_keeps_the_meaning_that_it_was_fitted_with(reload):
    # Then, the sum of two Booleans was their "or".
    text = VERSION_1.read_text()
    saved = json.loads(text)
    saved["design"]["factors"][0]["code"] = saved["design"]["blocks"][0][0][0] = "I(flag + flag)"
    new = {"flag": [True, False], "income": [2.5, 1], "site": ["007", "größe"]}
    assert reload(saved).predict(new).equals(load(VERSION_1).predict(new))
