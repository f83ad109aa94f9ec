import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pacopp_stats import Gaussian, PacoppError, StatusQuo, Uniform, pacopp

pytestmark = pytest.mark.filterwarnings("ignore::pacopp_stats.PacoppWarning")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)
NOISES = [
    lambda rng, size: rng.normal(size=size),
    lambda rng, size: rng.standard_cauchy(size),
    lambda rng, size: rng.exponential(size=size) ** 3,
]


def make_log(seed, size, noise):
    rng = np.random.default_rng(seed)
    s, site = rng.normal(size=size), rng.choice(["x", "y", "z"], size)
    a, dose = rng.integers(2, size=size), rng.normal(0, 2, size)
    return pd.DataFrame({"s": s, "site": site, "a": a, "dose": dose, "r": s + noise(rng, size)})


@st.composite
def calls(draw):
    """The arguments of an ordinary call."""
    log = make_log(
        draw(st.integers(0, 999)), draw(st.integers(60, 900)), draw(st.sampled_from(NOISES))
    )
    action, policy, behavior = draw(
        st.sampled_from(
            [
                ("a", {0: 0.37, 1: 0.63}, None),
                ("a", 1, Uniform()),
                ("a", StatusQuo(), None),
                ("dose", Gaussian(0.3, 1), Gaussian(0, 2)),
            ]
        )
    )
    return {
        "formula": f"r ~ {draw(st.sampled_from(['s', 's * site', 'bs(s, df=4)']))} | {action}",
        "data": log,
        "policy": policy,
        "behavior": behavior,
        "epsilon": draw(st.floats(0.1, 0.6)),
        "side": draw(st.sampled_from(["both", "lower", "upper"])),
        "method": draw(st.sampled_from(["weighted", "rejection"])),
        "by": draw(st.sampled_from([None, "site"])),
    }


def limits(call, **changes):
    return pacopp(**call | changes).predict().to_numpy()


@seeded
@given(calls(), st.floats(-8, 8), st.floats(-1000, 1000))
def test_limits_follow_a_change_of_units(call, power, shift):
    log, scale = call["data"], 10**power
    moved = log.assign(r=(log["r"] + shift) * scale, s=(log["s"] - shift) / scale)
    assert_allclose(limits(call, data=moved) / scale - shift, limits(call), rtol=1e-4, atol=1e-4)


@seeded
@given(calls(), st.permutations(["p", "q", "1 r"]), st.permutations(range(5)))
def test_labels_column_order_and_the_index_change_nothing(call, names, order):
    log = call["data"].replace({"site": dict(zip("xyz", names, strict=True))}).iloc[:, order]
    log = log.astype({"a": bool}).set_axis(-(log.index % 7))
    assert_allclose(limits(call, data=log), limits(call), rtol=1e-4, atol=1e-4)


def test_the_order_of_group_labels_does_not_change_the_rejection_sample(trial):
    call = {"formula": "r ~ s | a", "policy": {0: 0.3, 1: 0.7}, "method": "rejection", "by": "site"}
    renamed = trial.replace({"site": {"west": "east"}})
    assert_allclose(limits(call, data=renamed), limits(call, data=trial))


@seeded
@given(calls(), st.floats(0.001, 0.9), st.floats(0.01, 1))
def test_a_smaller_delta_never_narrows_the_limits(call, delta, factor):
    loose, strict = limits(call, delta=delta), limits(call, delta=delta * factor)
    # Where the limits cross, their midpoint is the same but for its last digit.
    assert ((strict[:, 0] <= loose[:, 0] + 1e-12) & (strict[:, 1] >= loose[:, 1] - 1e-12)).all()


@seeded
@given(calls(), st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=6), st.booleans())
def test_a_row_alone_equals_that_row_in_a_batch_and_its_limits_are_in_order(call, s, whole):
    fit = pacopp(**call | {"data": call["data"].round({"r": 0 if whole else 9})})
    new = call["data"].head(len(s)).assign(s=s)
    batch = fit.predict(new)
    assert_allclose(pd.concat(fit.predict(new.loc[[row]]) for row in new.index), batch, rtol=1e-10)
    assert_array_equal(batch["lower"] <= batch["upper"], True)


WORDS = [*"rsa~|+-*:/^().,`'01 ", "site", "dose", "**", "C(", "I(", "Q(", "bs(", "np.log(", "df=3"]
SOUP = st.lists(st.sampled_from(WORDS), max_size=7).map("".join)
TERMS = st.recursive(
    st.sampled_from(["s", "site", "dose", "a", "r", "1", "0", "."]),
    lambda terms: (
        st.builds("{}{}{}".format, terms, st.sampled_from([*"+-*:/", "**", ">"]), terms)
        | st.builds(
            "{}({})".format, st.sampled_from(["", "C", "I", "np.exp", "center", "cr"]), terms
        )
    ),
    max_leaves=4,
)
SMALL = make_log(0, 200, NOISES[0])


@settings(seeded, max_examples=400)
@given(
    st.text(max_size=12)
    | SOUP
    | (SOUP | TERMS).map("r ~ {} | a".format)
    | TERMS.map("{} ~ s | a".format)
)
def test_any_formula_gives_a_fit_or_one_of_our_errors(formula):
    with contextlib.suppress(PacoppError):
        assert len(pacopp(formula, SMALL, 1).predict()) == 200
