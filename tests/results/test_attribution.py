"""Slicing, tables and reasons of an `Attribution`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import whyfast as wf

X = pd.DataFrame(
    {"a": [1.0, -4.0, 0.0], "b": [2, 3, 0], "c": pd.Series(["up", None, "flat"], dtype=object)}
).set_axis(["r0", "r1", "r2"])
VALUES = np.array([[1.0, 2, 5], [-4, 3, -1], [0, 0, 0]])


def score(rows):
    c = np.array([{"up": 5, "flat": 0}.get(label, -1) for label in rows["c"]])
    return np.asarray(rows["a"]) + np.asarray(rows["b"]) + c


@pytest.fixture(scope="module")
def one():
    return wf.shapley(score, X, background=X[2:])


@pytest.fixture(scope="module")
def several():
    return wf.shapley(lambda rows: np.outer(score(rows), [1, -2]), X, background=X[2:])


@pytest.mark.parametrize(
    "key",
    [
        1,
        -1,
        slice(1, None),
        [2, 0],
        np.array([True, False, True]),
        [],
        (0, 1),
        (slice(None), [2, 0]),
        (..., 1),
    ],
)
def test_a_result_is_sliced_as_its_values_are(one, several, key):
    for result in (one, several):
        part = result[key]
        assert_array_equal(part.values, result.values[key], strict=True)
        assert part.standard_errors.shape == part.values.shape
        assert repr(part)


def test_slices_keep_labels_and_rows_in_step(several):
    part = several[[1], ["c", "a"], 1]
    assert (part.feature_names, part.target, part.predictions.tolist()) == (["c", "a"], 1, [4.0])
    pd.testing.assert_frame_equal(part.to_frame(), pd.DataFrame({"c": 2.0, "a": 8.0}, index=["r1"]))
    assert [(r.feature, r.value) for r in part.reasons()[0]] == [("a", -4.0), ("c", None)]
    assert_allclose(several["b"].values, several.values[:, 1])
    with pytest.raises(KeyError, match="'d' is none of 'a', 'b', 'c'"):
        several[:, "d"]
    with pytest.raises(IndexError):
        several[3]


def test_arrays_are_read_only(one):
    with pytest.raises(ValueError, match="read-only"):
        one.values[0, 0] = 1


def test_frames_come_in_the_users_library(one, several):
    pd.testing.assert_frame_equal(one.to_frame(), pd.DataFrame(VALUES, X.index, X.columns))
    assert_allclose(several.to_frame()["b [1]"], -2 * VALUES[:, 1])
    table = pl.DataFrame(X.to_dict("list"))
    a = wf.shapley(score, table, background=table[2:])
    assert_allclose(a.to_frame().to_numpy(), VALUES)
    assert a.reasons(1).to_frame()["value"].to_list() == ["up", "-4"]
    assert a.importance().to_frame()["feature"].to_list()[0] == "c"


def test_importance_is_the_mean_absolute_value(one, several):
    assert_allclose(one.importance().values, np.abs(VALUES).mean(axis=0))
    assert_allclose(one.importance().standard_errors, np.abs(VALUES).std(axis=0, ddof=1) / 3**0.5)
    assert_allclose(several.importance().values, np.outer(np.abs(VALUES).mean(axis=0), [1, 2]))


@pytest.mark.parametrize(
    ("direction", "expected"),
    [
        ("any", [[("c", "up"), ("b", 2)], [("a", -4.0), ("b", 3)], []]),
        ("up", [[("c", "up"), ("b", 2)], [("b", 3)], []]),
        ("down", [[], [("a", -4.0), ("c", None)], []]),
    ],
)
def test_reasons_are_the_strongest_features_in_the_users_labels(one, direction, expected):
    reasons = one.reasons(2, direction=direction)
    assert [[(reason.feature, reason.value) for reason in row] for row in reasons] == expected
    assert reasons.to_frame()["feature"].tolist() == [name for row in expected for name, _ in row]


def test_reasons_that_the_errors_cannot_separate_are_marked(one):
    def ties(error, k):
        noisy = replace(one, standard_errors=np.full((3, 3), error))
        return [reason.tied for reason in noisy.reasons(k)[0]]

    assert ties(0.3, 3) == [False, False, False]
    assert ties(0.4, 3) == [False, True, True]
    assert ties(0.4, 2) == [False, True]


def test_a_groups_reason_holds_all_its_columns_and_prints_none():
    a = wf.shapley(score, X, background=X[2:], groups={"bc": ["b", "c"]})
    assert a.reasons(1)[0][0].value == {"b": 2, "c": "up"}
    assert "bc     +7" in repr(a[0])


def test_reasons_need_one_output(several):
    with pytest.raises(wf.InputError, match="target="):
        several.reasons()


def test_a_frame_of_interactions_holds_each_pairs_total():
    pairs = wf.shapley_interactions(
        lambda r: r[:, 0] * r[:, 1] + r[:, 0], [[2, 3]], background=[[0, 0]]
    )
    assert pairs.to_frame().iloc[0].to_dict() == {"x0": 2, "x0 × x1": 6, "x1": 0}
    assert pairs[0, ["x1"]].values.shape == (1, 1)
