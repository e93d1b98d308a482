"""Reasons in a service's words, and results as plain Python."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import whyfast as wf

ROW = pd.DataFrame({"a": [4.0], "b": [-3.0], "c": [2.0], "d": [np.nan]})
RESULT = wf.shapley(lambda X: X.fillna(1).sum(axis=1), ROW, background=ROW.fillna(0) * 0)


def shown(**options):
    [reasons] = RESULT.reasons(2, **options).to_list()
    return [(x["feature"], x["value"], round(x["contribution"], 9)) for x in reasons]


def test_an_excluded_feature_gives_its_place_to_the_next():
    assert shown() == [("a", 4, 4), ("b", -3, -3)]
    assert shown(exclude="a") == [("b", -3, -3), ("c", 2, 2)]
    assert shown(exclude=["a"], direction="up") == [("c", 2, 2), ("d", None, 1)]


def test_features_that_share_a_name_are_one_reason():
    assert shown(names={"a": "AB", "b": "AB", "c": "C"}, exclude=["d"]) == [
        ("C", 2, 2),
        ("AB", {"a": 4, "b": -3}, 1),
    ]


def test_codes_are_listed_and_framed():
    reasons = RESULT.reasons(2, codes={"b": "R2"})
    assert [x["code"] for x in reasons.to_list()[0]] == [None, "R2"]
    assert reasons.to_frame()["code"].iloc[1] == "R2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": ["e"]}, "exclude has 'e', but the features are 'a'"),
        ({"names": ["a"]}, "must map features"),
        ({"names": {"a": "A", "b": "A"}, "codes": {"a": 1, "b": 2}}, "have the codes 1, 2"),
        ({"exclude": list("abcd")}, "leaves no feature"),
    ],
)
def test_bad_wording_is_refused(options, message):
    with pytest.raises(wf.InputError, match=message):
        RESULT.reasons(**options)


@pytest.mark.parametrize(("direction", "strength"), [("any", abs), ("down", np.negative)])
def test_reasons_are_the_start_of_a_stable_sort(direction, strength):
    X = np.random.default_rng(0).integers(-3, 4, (50, 9)).astype(float)
    result = wf.shapley(wf.glassbox.LinearRegression().fit(X, X.sum(axis=1)), X, background=X[:1])
    strengths = strength(result.values)
    order = np.argsort(-strengths, axis=1, kind="stable")[:, :3]
    expected = np.where(np.take_along_axis(strengths, order, 1) > 0, order, -1)
    assert_array_equal(result.reasons(3, direction=direction).positions, expected)


def test_an_attribution_as_a_dict_has_its_arrays_and_rows():
    plain = json.loads(json.dumps(RESULT.to_dict(), allow_nan=False))
    assert plain["features"] == list("abcd")
    assert plain["data"] == [{"a": 4, "b": -3, "c": 2, "d": None}]
    assert_allclose(plain["values"], [[4, -3, 2, 1]])
    assert_allclose(plain["predictions"], [4])
    assert RESULT.to_list() == [pytest.approx({"a": 4, "b": -3, "c": 2, "d": 1})]


def test_a_group_is_shown_by_its_name_and_a_one_hot_group_by_the_column_that_is_set():
    X = pd.DataFrame({"own": [0, 0], "rent": [1, 0], "debt": [18.5, 0], "limit": [900, 0]})
    groups = {"Home": ["own", "rent"], "Debt": ["debt", "limit"]}
    found = wf.shapley(lambda X: X.rent + X.debt, X[:1], background=X[1:], groups=groups)
    reasons = found.reasons()
    assert reasons.describe(0).split() == ["Debt", "+18.5", "Home", "=", "rent", "+1"]
    assert reasons[0][0].value == {"debt": 18.5, "limit": 900}
