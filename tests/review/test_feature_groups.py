import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor

import whyfast as wf


def planted(rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    age, angle, town = rng.uniform(18, 80, rows), rng.normal(size=rows), rng.integers(0, 40, rows)
    return pd.DataFrame(
        {
            "age": age,
            "noise": rng.normal(size=rows),
            "town": [f"t{code}" for code in town],
            "angle": angle,
            "band": pd.cut(age, [0, 30, 60, 99]).astype(str),
            "square": angle**2 + 0.05 * rng.normal(size=rows),
            "coastal": town % 3 == 0,
            "born": pd.Timestamp("2020") - pd.to_timedelta((365 * age).round(), "D"),
            "id": [f"row {i}" for i in range(rows)],
            "constant": 1.0,
            "blank": np.nan,
        }
    )


def as_sets(groups):
    return {frozenset(columns) for columns in groups.values()}


@pytest.mark.parametrize("rows", [400, 5000])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_related_columns_of_mixed_types_are_grouped_and_others_left_out(rows, frame):
    expected = [{"age", "band", "born"}, {"town", "coastal"}, {"angle", "square"}]
    assert as_sets(wf.feature_groups(frame(planted(rows)))) == set(map(frozenset, expected))


@pytest.mark.parametrize("correlation", [0.3, -0.6, 0.9])
def test_the_association_of_normal_columns_is_their_correlation(correlation):
    covariance = [[1, correlation], [correlation, 1]]
    X = np.random.default_rng(0).multivariate_normal([0, 0], covariance, 20_000)
    assert wf.feature_groups(X).associations[0, 1] == pytest.approx(abs(correlation), abs=0.03)


@pytest.mark.parametrize("rows", [1, 2, 12, 60, 1000])
def test_independent_columns_form_no_group_however_few_the_rows(rows):
    rng = np.random.default_rng(rows)
    X = pd.DataFrame(rng.normal(size=(rows, 10)))
    for levels in (2, 5, 30, 300):
        X[f"of {levels}"] = rng.integers(0, levels, rows).astype(str)
        X[f"flag {levels}"] = rng.random(rows) < 1 / levels
    assert dict(wf.feature_groups(X, threshold=0.3)) == {}


def test_one_hot_columns_are_one_group_under_their_prefix():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=900), "job": rng.choice(list("abcdefgh"), 900)})
    groups = wf.feature_groups(pd.get_dummies(X).assign(coin=rng.random(900) < 0.5))
    assert dict(groups) == {"job": [f"job_{level}" for level in "abcdefgh"]}


def test_columns_that_are_missing_together_are_related():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    X[rng.random(1000) < 0.4, :2] = np.nan
    assert dict(wf.feature_groups(X)) == {"x0 + x1": [0, 1]}


def test_weights_choose_the_rows_that_count():
    X = np.random.default_rng(0).normal(size=(3000, 2))
    X[:600, 1] = X[:600, 0]
    first = np.arange(3000) < 600
    assert not wf.feature_groups(X, threshold=0.9)
    assert wf.feature_groups(X, threshold=0.9, sample_weight=first + 1e-4)
    assert_allclose(
        wf.feature_groups(X, sample_weight=first).associations,
        wf.feature_groups(X[:600]).associations,
    )


def test_linkage_decides_whether_a_chain_is_one_group():
    a, b = np.random.default_rng(0).normal(size=(2, 5000))
    X = np.column_stack([a, a + b, b])
    assert dict(wf.feature_groups(X, threshold=0.6, linkage="single")).popitem()[1] == [0, 1, 2]
    assert len(dict(wf.feature_groups(X, threshold=0.6)).popitem()[1]) == 2


def test_known_groups_keep_their_names_and_gain_related_columns():
    groups = wf.feature_groups(planted(), groups={"mine": ["noise", "angle"]})
    assert groups["mine"] == ["noise", "angle", "square"]


def test_a_groups_name_is_never_that_of_another_column():
    levels = np.random.default_rng(0).choice(list("abc"), 300)
    X = pd.get_dummies(pd.DataFrame({"job": levels})).assign(job=np.arange(300.0))
    assert list(wf.feature_groups(X)) == ["job (group)"]


@pytest.mark.parametrize("frame", [pd.DataFrame, np.asarray])
def test_the_result_is_what_groups_takes(frame, tmp_path):
    X = planted()[["age", "angle", "noise", "square"]]
    model, groups = DecisionTreeRegressor(max_depth=3).fit(X, X.age), wf.feature_groups(frame(X))
    wf.ShapleyExplainer(model, X[:5], groups=groups).save(tmp_path / "saved.whyfast")
    assert wf.load(tmp_path / "saved.whyfast")(X[:2]).feature_names == ["age", *groups, "noise"]
    assert json.loads(json.dumps(groups.to_dict()))["rows"][1]["group"] == next(iter(groups))


def test_the_plot_frames_each_group():
    groups = wf.feature_groups(planted())
    ax = groups.plot()
    assert [patch.get_width() for patch in ax.patches] == [3, 2, 2]
    assert [label.get_text() for label in ax.get_yticklabels()][:3] == ["age", "band", "born"]
    assert_array_equal(np.diag(ax.images[0].get_array()), 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 2}, "threshold"),
        ({"linkage": "ward"}, "linkage"),
        ({"groups": {"a": ["z"]}}, "'z'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(wf.InputError, match=message):
        wf.feature_groups(planted(50), **options)
