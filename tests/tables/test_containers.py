"""A DMatrix, a Pool and a Dataset are read like the tables that they were made from."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from scipy import sparse

import whyfast as wf
from whyfast._tables import containers

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 3)).astype(np.float32), columns=[*"abc"])
X.loc[::7, "b"] = np.nan
TOWNS = X.assign(c=pd.Categorical(rng.choice(["Ayr", "Bath", "Cork", None], len(X))))
y = X.a + 2 * (TOWNS.c == "Bath") + X.b.isna()
CLASSES, OFFSETS = np.digitize(y, [0, 1]), rng.normal(size=(len(X), 3))
CATBOOST = {"depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def total(result):
    return result.values.sum(axis=1) + result.base_values


def dmatrix(table, *args, **options):
    return xgboost.DMatrix(table, *args, enable_categorical=True, **options)


@pytest.fixture(scope="module")
def booster():
    return xgboost.train({}, dmatrix(TOWNS, y), 5)


def test_a_dmatrix_has_its_frames_names_and_levels(booster):
    later = TOWNS[TOWNS.c != "Ayr"].assign(c=lambda rows: rows.c.cat.remove_unused_categories())
    found = wf.shapley(booster, dmatrix(later[[*"cab"]]), background=dmatrix(TOWNS))
    assert_allclose(found.values, wf.shapley(booster, later, background=TOWNS).values)
    assert_allclose(total(found), booster.predict(dmatrix(later)), atol=1e-5)


def test_a_dmatrix_that_is_misread_is_refused(booster, monkeypatch):
    monkeypatch.setattr(containers, "_dmatrix_levels", lambda *_: {2: ["Bath", "Ayr", "Cork"]})
    with pytest.raises(wf.InputError, match="predicts other values for this DMatrix"):
        wf.shapley(booster, dmatrix(TOWNS))


def test_levels_beyond_ascii_are_right_or_refused():
    frame = TOWNS.assign(c=TOWNS.c.cat.rename_categories({"Ayr": "Aéa"}))
    model = xgboost.train({}, matrix := dmatrix(frame, y), 5)
    if tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 3):
        with pytest.raises(wf.InputError, match="garbled"):
            wf.shapley(model, matrix)
    else:
        assert_allclose(total(wf.shapley(model, matrix)), model.predict(matrix), atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: xgboost.DMatrix(sparse.csr_matrix(X.fillna(0).clip(0)), y),
        lambda: xgboost.DMatrix(X.fillna(-9).to_numpy(), y, missing=-9),
        lambda: xgboost.QuantileDMatrix(X, y),
        lambda: dmatrix(
            TOWNS.assign(c=TOWNS.c.cat.codes + 1).to_numpy(), y, feature_types=[*"qqc"]
        ),
        lambda: dmatrix(X, y, base_margin=OFFSETS[:, 0]),
    ],
)
def test_each_kind_of_dmatrix_adds_up_to_its_prediction(make):
    model = xgboost.train({}, matrix := make(), 5)
    assert_allclose(total(wf.shapley(model, matrix)), model.predict(matrix), atol=1e-5)


def test_each_class_has_its_own_offset():
    matrix = dmatrix(X, CLASSES, base_margin=OFFSETS)
    model = xgboost.train({"objective": "multi:softprob", "num_class": 3}, matrix, 2)
    assert_allclose(total(wf.shapley(model, matrix)), model.predict(matrix, True), atol=1e-5)
    pool = catboost.Pool(X, CLASSES, baseline=OFFSETS)
    model = catboost.CatBoostClassifier(3, **CATBOOST).fit(pool)
    assert_allclose(total(wf.shapley(model, pool)), model.predict(pool, "RawFormulaVal"), atol=1e-6)
    for scores in OFFSETS, OFFSETS.ravel("F"):
        dataset = lightgbm.Dataset(TOWNS, CLASSES, init_score=scores, free_raw_data=False)
        model = lightgbm.train(
            {"objective": "multiclass", "num_class": 3, "verbose": -1}, dataset, 2
        )
        expected = model.predict(TOWNS, raw_score=True) + OFFSETS
        assert_allclose(total(wf.shapley(model, dataset)), expected)
        assert_allclose(total(wf.shapley(model, dataset.subset([2, 5]))), expected[[2, 5]])


def test_a_pool_is_matched_by_name():
    model = catboost.CatBoostRegressor(3, **CATBOOST).fit(X, y)
    assert_allclose(total(wf.shapley(model, catboost.Pool(X[[*"cab"]]))), model.predict(X))


def test_containers_without_their_rows_are_refused_with_a_remedy():
    dataset = lightgbm.Dataset(X, y)
    model = lightgbm.train({"verbose": -1}, dataset, 2)
    with pytest.raises(wf.InputTypeError, match="free_raw_data=False"):
        wf.shapley(model, dataset)
    with pytest.raises(wf.InputTypeError, match="Pass the table that it was made from"):
        wf.shapley(model, catboost.Pool(X.assign(c="Ayr"), cat_features=["c"]))


@pytest.mark.parametrize("is_subset", [False, True])
def test_a_dataset_that_was_never_constructed_is_explained(is_subset):
    rows = np.random.default_rng(0).normal(size=(100, 3))
    model = lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows, rows[:, 0]), 3)
    dataset = lightgbm.Dataset(rows, params={"verbose": -1}, free_raw_data=False)
    found = wf.shapley(model, dataset.subset(list(range(40))) if is_subset else dataset)
    assert_allclose(found.predictions, model.predict(rows[:40] if is_subset else rows))
