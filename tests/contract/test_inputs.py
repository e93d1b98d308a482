"""What every method promises about the user's tables, during the call and after it."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import whyfast as wf
from tests.contract import world
from tests.contract.case import all_cases

every_case = pytest.mark.parametrize("case", all_cases(), ids=str)
GLASS_BOXES = [
    kind for name in wf.glassbox.__all__ if hasattr(kind := getattr(wf.glassbox, name), "fit")
]
ARRAY = np.random.default_rng(0).normal(size=(40, 3))


@pytest.fixture
def every_table_is_large(monkeypatch):
    monkeypatch.setattr("whyfast._tables.reading.CHUNK_CELLS", 0)
    monkeypatch.setattr("whyfast._tables.reading._MAX_SPARSE_AS_DENSE", 0)


def wrapped(frame):
    """An array, and a frame in its memory."""
    array = np.array(frame, order="C")
    return array, pd.DataFrame(array, columns=frame.columns, copy=False)


@every_case
@pytest.mark.usefixtures("every_table_is_large")
def test_a_result_does_not_change_with_the_table(case):
    array, X = wrapped(world.numbers(4 if case.local else 150, seed=1))
    others, background = wrapped(world.numbers(60, seed=2))
    result = case.run(world.forest(), X, background)
    before = pickle.dumps(result)
    array += 1
    others += 1
    X.index.name = "edited"
    assert pickle.dumps(result) == before


def in_memory_of(form, tmp_path):
    """A table, and the array that holds its entries."""
    if form == "memmap":
        np.save(tmp_path / "cells.npy", ARRAY)
        return (np.load(tmp_path / "cells.npy", mmap_mode="r+"),) * 2
    if form == "sparse":
        matrix = sp.csr_matrix(ARRAY)
        return matrix, matrix.data
    array = np.asfortranarray(ARRAY, np.float32 if form == "float32" else None)
    columns = dict(zip("abc", array.T, strict=True))
    if form == "tensor":
        return pytest.importorskip("torch").from_numpy(array), array
    frames = {"polars": pl.DataFrame, "pyarrow": pa.table}
    return frames[form](columns) if form in frames else array, array


@pytest.mark.parametrize("form", ["float32", "memmap", "sparse", "tensor", "polars", "pyarrow"])
@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("calls", [False, True])
@pytest.mark.usefixtures("every_table_is_large")
def test_an_explainer_and_its_results_do_not_change_with_the_table(form, calls, tmp_path):
    ridge, weights = Ridge().fit(ARRAY, ARRAY.sum(axis=1)), np.arange(40.0)
    model = (lambda X: ridge.predict(X if sp.issparse(X) else np.asarray(X))) if calls else ridge
    table, array = in_memory_of(form, tmp_path)
    explainer = wf.ShapleyExplainer(model, table, background_weights=weights)
    result = wf.shapley(model, table, background=table, background_weights=weights)
    array *= 3
    weights[:] = weights[::-1]
    assert_allclose(result.table.matrix(), ARRAY, rtol=1e-6)
    assert_allclose(explainer(ARRAY).values, result.values, atol=1e-5)


@pytest.mark.usefixtures("every_table_is_large")
@pytest.mark.parametrize("kind", GLASS_BOXES)
def test_a_glass_box_does_not_change_with_the_table(kind):
    array, y = ARRAY.copy(), (ARRAY[:, 0] ** 2 > 0.5).astype(float)
    model = kind().fit(array, y)
    before = pickle.dumps(model)
    array += 1
    y[:] = 1 - y
    assert pickle.dumps(model) == before


def dropping(final):
    """A Pipeline that was fitted with a first column `id`, and drops it."""
    X = world.numbers(200, seed=3)
    steps = make_column_transformer((StandardScaler(), [1, 2]), ("passthrough", world.COLUMNS[2:]))
    return make_pipeline(steps, final), with_id(X, range(200)), world.labels(X)


def with_id(X, values):
    return pd.concat([pd.Series(list(values), name="id"), X], axis=1)


@every_case
def test_a_column_that_the_pipeline_drops_is_not_required(case):
    model, train, y = dropping(DecisionTreeClassifier(max_depth=4, random_state=0))
    model.fit(train, y)
    X, background = world.numbers(4 if case.local else 150, seed=1), world.numbers(60, seed=2)
    expected = case.numbers(case.run(model, X, background))
    lists = with_id(X, ([i] for i in range(len(X))))
    assert_array_equal(case.numbers(case.run(model, lists, background)), expected)
    assert case.run(model, X, with_id(background, range(60))).to_frame() is not None
    with pytest.raises(wf.InputError, match="lacks the column 'age',"):
        case.run(model, X.drop(columns="age"), background)


@pytest.mark.parametrize(
    "around",
    [
        lambda model: model,
        lambda model: make_pipeline(model[:1], model[1]),
        lambda model: GridSearchCV(model, {}, cv=2),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: VotingClassifier([("a", model), ("b", model)], voting="soft"),
    ],
)
@pytest.mark.parametrize("final", [LogisticRegression(), KNeighborsClassifier()])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_a_dropped_column_changes_no_value_whatever_it_holds(around, final, frame):
    if not hasattr(frame(pd.DataFrame()), "__dataframe__"):
        pytest.importorskip("sklearn", minversion="1.9", reason="It takes this for no frame.")
    model, train, y = dropping(final)
    model, whole = around(model).fit(train, y), train[:5]
    expected = wf.shapley(model.predict_proba, whole, background=whole)
    assert expected.feature_names == list(train)
    rest = whole.drop(columns="id")
    tables = [frame(t) for t in (whole, rest, with_id(rest, [[1]] * 5), with_id(rest, "abcde"))]
    for X, background in [(0, 1), (1, 0), (1, 1), (2, 0), (2, 2), (3, 0), (0, 3)]:
        found = wf.shapley(model.predict_proba, tables[X], background=tables[background])
        assert_allclose(found[:, world.COLUMNS].values, expected.values[:, 1:], atol=1e-9)
    is_native = wf.partial_dependence(model, tables[1], features=["age"]).method != "callback"
    assert is_native == isinstance(final, LogisticRegression)


def test_a_column_that_one_member_uses_is_required():
    model, train, y = dropping(LogisticRegression())
    vote = VotingClassifier([("a", model), ("b", LogisticRegression())], voting="soft")
    with pytest.raises(wf.InputError, match="lacks the column 'id'"):
        wf.partial_dependence(vote.fit(train, y), train[world.COLUMNS])


def test_columns_of_a_multi_index_are_matched_as_xgboost_spells_them():
    X = pd.DataFrame(ARRAY, columns=pd.MultiIndex.from_tuples([("u", "a b"), ("u", 2), ("v", "")]))
    model = xgb.XGBRegressor(n_estimators=3, n_jobs=1).fit(X, ARRAY[:, 0])
    result = wf.shapley(model, X.iloc[:, ::-1], background=X)
    assert result.method == "tree"
    assert_allclose(result.predictions, model.predict(X), atol=1e-6)


@pytest.mark.parametrize("labels", [pd.date_range("2020", periods=40), [*map(str, range(40))]])
def test_rows_are_chosen_by_their_labels(labels):
    X = pd.DataFrame(ARRAY, index=labels)
    result = wf.shapley(Ridge().fit(ARRAY, ARRAY[:, 0]), X, background=X)
    assert_array_equal(result[labels[5]].values, result.values[5])
    assert_array_equal(result[[labels[7], labels[3]], 1].values, result.values[[7, 3], 1])
    assert_array_equal(result[labels[3] : labels[5]].values, result.values[3:6])
    with pytest.raises(KeyError):
        result[pd.Timestamp("1999")]
