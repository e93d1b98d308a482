"""CatBoost's target statistics and combinations, against CatBoost's own predictions and values."""

import json
from functools import cache

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

import whyfast as wf
from tests.oracles import shapley as oracle
from tests.trees.cases import (
    CLASSIFIERS,
    REGRESSORS,
    assert_enumerates,
    assert_predicts,
    classes,
    margin_of,
)
from whyfast.compat import shap
from whyfast.compat.shap.explainers import _pool
from whyfast.errors import InputError, WhyfastError

CATEGORIES = ["town", "shop", "flag", "code"]
# By default, so small a model has no combinations.
COMBINING = {"model_size_reg": 0, "max_ctr_complexity": 4}
OPTIONS = {"cat_features": CATEGORIES, "iterations": 25, "depth": 5, **COMBINING}


def table(rows=500, seed=0):
    """Text, categories, one-hot labels, large integers and numbers with gaps, which interact."""
    rng = np.random.default_rng(seed)
    town, shop, flag, code = (rng.integers(count, size=rows) for count in (12, 5, 2, 7))
    a, b = rng.normal(size=(2, rows))
    effects = np.random.default_rng(9).normal(size=(12, 7))
    y = effects[town, shop] + effects[shop, code] * (a > 0) + 2 * effects[town, 6] * flag + b
    X = pd.DataFrame(
        {
            "a": np.where(rng.random(rows) < 0.1, np.nan, a),
            "town": [f"tówn {i}" for i in town],
            "shop": pd.Categorical.from_codes(shop, list("edcba")),
            "b": b,
            "flag": np.where(flag, "yes", "no"),
            "code": (code - 2) * 1_000_003,
        }
    )
    return X, y


X, Y = table()
NEW = table(200, seed=1)[0]
NEW.loc[::3, "town"] = "unseen"
NEW.loc[1::4, "code"] = 5

SETTINGS = {
    "default": {},
    "deep": {"depth": 8, "iterations": 10},
    "missing above": {"nan_mode": "Max"},
    "single columns": {"max_ctr_complexity": 1},
    "depthwise": {"grow_policy": "Depthwise", "depth": 2},
    "depthwise, uneven": {"grow_policy": "Depthwise"},
    "lossguide, uneven": {"grow_policy": "Lossguide", "max_leaves": 9},
    **{
        name: {"simple_ctr": [name], "combinations_ctr": [name]}
        for name in (
            "Borders:TargetBorderCount=3:Prior=-1:Prior=2",
            "Buckets:TargetBorderCount=2",
            "BinarizedTargetMeanValue:TargetBorderCount=4",
            "Counter:CtrBorderCount=255",
        )
    },
    "few keys": {"ctr_leaf_count_limit": 6},
    "two classes": {"classes": 2},
    "three classes": {"classes": 3, "iterations": 12},
}


@cache
def fitted(name="default"):
    options = OPTIONS | SETTINGS[name]
    if count := options.pop("classes", None):
        return CLASSIFIERS["catboost"](**options).fit(X, classes(Y, count))
    return REGRESSORS["catboost"](**options).fit(X, Y)


def own_values(model, rows, kind="ShapValues"):
    values = model.get_feature_importance(catboost.Pool(rows, cat_features=CATEGORIES), kind)
    return np.moveaxis(values, 1, -1) if len(model.classes_) > 2 else values


def test_the_default_model_combines_categories_numbers_and_one_hot_labels(tmp_path):
    fitted().save_model(tmp_path / "m.json", format="json")
    statistics = json.loads((tmp_path / "m.json").read_text())["features_info"]["ctrs"]
    kinds = [[e["combination_element"] for e in each["elements"]] for each in statistics]
    assert any(each.count("cat_feature_value") > 1 for each in kinds)
    assert {"float_feature", "cat_feature_exact_value"} < {kind for each in kinds for kind in each}


@pytest.mark.parametrize("name", SETTINGS)
def test_values_without_a_background_are_catboosts_own_also_from_files(name, tmp_path):
    model = fitted(name)
    for form in ("cbm", "json"):
        model.save_model(tmp_path / form, format=form)
    expected = own_values(model, NEW)
    for source in (model, tmp_path / "cbm", tmp_path / "json"):
        result = wf.shapley(source, NEW)
        assert result.method == "tree"
        assert_allclose(result.predictions, margin_of(model)(NEW), atol=1e-12)
        assert_allclose(result.values.sum(axis=1) + result.base_values, result.predictions)
        # Where a split has a leaf on one side, CatBoost's values can fail to add up.
        if "uneven" not in name:
            assert_allclose(result.values, expected[:, :-1], atol=1e-9)
            assert_allclose(result.base_values, expected[:, -1], atol=1e-9)


@pytest.mark.parametrize("name", SETTINGS)
def test_values_with_a_background_equal_enumeration(name):
    model = fitted(name)
    assert_enumerates(model, NEW[:2], NEW[2:20], margin_of(model), atol=1e-12)


@pytest.mark.parametrize("name", ["default", "three classes"])
def test_interactions_are_catboosts_own_between_columns_and_sum_to_the_values(name):
    model, between = fitted(name), ~np.eye(6, dtype=bool)
    found = wf.shapley_interactions(model, NEW[:20]).values
    expected = own_values(model, NEW[:20], "ShapInteractionValues")[:, :-1, :-1]
    assert_allclose(found[:, between], expected[:, between], atol=1e-9)
    assert_allclose(found.sum(axis=2), own_values(model, NEW[:20])[:, :-1], atol=1e-9)


@pytest.mark.parametrize("name", ["default", "three classes"])
def test_interactions_with_a_background_equal_enumeration(name):
    model = fitted(name)
    found = wf.shapley_interactions(model, NEW[:2], background=NEW[2:9]).values
    assert_allclose(found, oracle.interactions(margin_of(model), NEW[:2], NEW[2:9]), atol=1e-12)


def test_groups_and_weights_equal_enumeration():
    model, weights = fitted(), np.arange(1.0, 10)
    groups = {"first": ["a", "town"], "second": ["shop", "code"]}
    result = wf.shapley(
        model, NEW[:3], background=NEW[3:12], background_weights=weights, groups=groups
    )
    players = [[0, 1], [2, 5], [3], [4]]
    expected = oracle.values(model.predict, NEW[:3], NEW[3:12], weights / weights.sum(), players)
    assert result.method == "tree"
    assert_allclose(result.values, expected, atol=1e-12)
    grouped = wf.shapley(model, NEW, groups=groups)
    assert_allclose(grouped.values.sum(axis=1) + grouped.base_values, model.predict(NEW))


def test_a_rows_values_depend_neither_on_the_other_rows_nor_on_the_threads():
    model, (rows, _) = fitted(), table(20_000, seed=2)
    one, two = (wf.shapley(model, rows, background=X, threads=n).values for n in (1, 2))
    assert_array_equal(one, two)
    assert_allclose(one[-3:], wf.shapley(model, rows[-3:], background=X).values, atol=1e-12)


def test_a_tree_with_more_players_than_are_listed_equals_enumeration():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.integers(2, size=(3000, 11))).add_prefix("x")
    wide["x0"] = rng.integers(4, size=3000)
    y = wide @ np.linspace(1, 2, 11) + 9 * (wide.x0 % 2 ^ wide.x1)
    options = {"iterations": 2, "depth": 12, **COMBINING, "l2_leaf_reg": 0}
    model = REGRESSORS["catboost"](cat_features=["x0"], **options).fit(wide, y)
    result = wf.shapley(model, wide[:2], background=wide[2:6])
    enumerated = wf.shapley(lambda rows: model.predict(rows), wide[:2], background=wide[2:6])
    assert (result.method, enumerated.method) == ("tree", "exact")
    assert_allclose(result.values, enumerated.values, atol=1e-12)


@pytest.mark.parametrize(
    "convert",
    [
        lambda rows: rows.astype(dict.fromkeys(CATEGORIES, "category")),
        lambda rows: rows.astype(dict.fromkeys(CATEGORIES, object)),
        lambda rows: rows.astype({"code": str, "town": "string"}),
        lambda rows: rows.astype({"code": "Int32"}),
        lambda rows: rows.to_numpy(),
    ],
    ids=["category", "object", "text", "nullable", "array"],
)
def test_a_level_is_the_same_in_any_type(convert):
    assert_predicts(fitted(), convert(NEW), fitted().predict(NEW), atol=1e-12)


def test_a_file_reads_a_polars_frame(tmp_path):
    fitted().save_model(tmp_path / "m.cbm")
    frame = pl.DataFrame({name: NEW[name].tolist() for name in NEW})
    assert_allclose(wf.shapley(tmp_path / "m.cbm", frame).predictions, fitted().predict(NEW))


@pytest.mark.parametrize(("column", "dtype"), [("town", object), ("code", "Int64")])
def test_a_missing_level_is_refused_as_by_catboost(column, dtype, tmp_path):
    rows = NEW.astype({column: dtype})
    rows.loc[150, column] = None
    fitted().save_model(tmp_path / "m.cbm")
    with pytest.raises((catboost.CatBoostError, TypeError)):
        fitted().predict(rows)
    with pytest.raises(InputError, match=f"refuses {column}="):
        wf.shapley(tmp_path / "m.cbm", rows)


def test_large_integers_are_one_hot_levels_too():
    model = REGRESSORS["catboost"](**OPTIONS, one_hot_max_size=20).fit(X, Y)
    assert_enumerates(model, NEW[:2], NEW[2:9], atol=1e-12)


def test_a_pipeline_before_catboost_is_folded_in():
    steps = make_column_transformer(
        (StandardScaler(), ["a", "b"]),
        (OrdinalEncoder(dtype=int), ["shop"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    model = make_pipeline(steps, REGRESSORS["catboost"](**OPTIONS)).fit(X, Y)
    assert_enumerates(model, NEW[:2], NEW[2:9], atol=1e-12)
    transformed = steps.transform(NEW)
    expected = pd.DataFrame(own_values(model[-1], transformed)[:, :-1], columns=transformed.columns)
    assert_allclose(wf.shapley(model, NEW).values, expected[NEW.columns], atol=1e-9)


def test_a_list_of_models_is_their_mean():
    models = [fitted(), fitted("deep"), fitted("depthwise")]
    expected = np.mean([own_values(model, NEW)[:, :-1] for model in models], axis=0)
    assert_allclose(wf.shapley(models, NEW).values, expected, atol=1e-9)

    def mean(rows):
        return np.mean([model.predict(rows) for model in models], axis=0)

    assert_enumerates(models, NEW[:2], NEW[2:9], mean, atol=1e-12)


def test_a_sum_of_models_equals_enumeration():
    total = catboost.sum_models([fitted(), fitted("deep")], [0.3, 0.7])
    assert_enumerates(total, NEW[:2], NEW[2:9], atol=1e-12)


@pytest.mark.parametrize(
    "method",
    [
        lambda model: wf.permutation_importance(model, X, Y, metric="mse", seed=0).values,
        lambda model: wf.partial_dependence(model, NEW, features="town")["town"].values,
        lambda model: wf.partial_dependence(model, NEW, features="code")["code"].values,
        lambda model: wf.partial_dependence(model, NEW, features="a")["a"].values,
        lambda model: wf.ale(model, NEW, features="b")["b"].values,
        lambda model: wf.lime(model, NEW[:2], background=X, seed=0).values,
    ],
    ids=["importance", "levels", "integers", "numbers", "ale", "lime"],
)
def test_other_methods_agree_with_calling_the_model(method):
    model = fitted()
    assert_allclose(method(model), method(lambda rows: model.predict(rows)), atol=1e-9)


@pytest.mark.parametrize("name", ["default", "depthwise, uneven", "three classes"])
def test_edits_of_many_rows_agree_with_calling_the_model(name):
    model, (rows, y) = fitted(name), table(1200, seed=2)
    predict = getattr(model, "predict_proba", model.predict)
    y, metric = (classes(y, 3), "log_loss") if name == "three classes" else (y, "mse")

    def results(model):
        curves = wf.partial_dependence(model, rows, features=["a", "town", "code"], individual=True)
        return [
            wf.permutation_importance(model, rows, y, metric=metric, seed=0).values,
            wf.interaction_strength(model, rows[:60]).values,
            wf.ale(model, rows, features="b")["b"].values,
            *(curves[name].individual for name in ("a", "town", "code")),
        ]

    for found, expected in zip(results(model), results(lambda rows: predict(rows)), strict=True):
        assert_allclose(found, expected, atol=1e-9)


def test_a_model_with_text_is_called():
    rows = X.assign(note=np.where(Y > 0, "good fine shop", "bad poor shop"))[["note", "town", "b"]]
    model = CLASSIFIERS["catboost"](cat_features=["town"], text_features=["note"]).fit(rows, Y > 0)
    assert_enumerates(model, rows[:2], rows[2:9], margin_of(model), method="exact")
    with pytest.raises(InputError, match=r"need a background.*text or embedding"):
        wf.shapley(model, rows)


def test_a_damaged_table_of_counts_is_an_error_or_a_model_that_is_explained(tmp_path):
    fitted().save_model(tmp_path / "m.cbm")
    intact, rng, refused = (tmp_path / "m.cbm").read_bytes(), np.random.default_rng(0), 0
    for _ in range(150):
        damaged = np.frombuffer(intact, np.uint8).copy()
        damaged[rng.integers(4, len(damaged))] = rng.choice([0, 1, 2, 127, 255])
        (tmp_path / "m.cbm").write_bytes(damaged)
        try:
            result = wf.shapley(tmp_path / "m.cbm", NEW[:3], background=NEW[3:6])
        except WhyfastError:
            refused += 1
            continue
        assert result.values.shape == (3, 6)
    assert 0 < refused < 150


@pytest.mark.parametrize("name", ["default", "missing above", "three classes"])
def test_the_drop_in_explains_a_pool_from_its_leaves(name, monkeypatch):
    model, pool = fitted(name), catboost.Pool(NEW, cat_features=CATEGORIES)
    expected = own_values(model, NEW)
    monkeypatch.delattr(catboost.CatBoost, "get_feature_importance")
    monkeypatch.setattr(_pool, "_CHUNK_LEAVES", 2000)
    explainer = shap.TreeExplainer(model)
    found = explainer(pool)
    assert_allclose(found.values, expected[:, :-1], atol=1e-9)
    assert_allclose(found.base_values, expected[:, -1], atol=1e-9)
    assert_allclose(explainer.shap_interaction_values(pool).sum(axis=2), found.values, atol=1e-9)


def test_catboost_explains_a_pool_for_trees_that_are_not_symmetric():
    model, pool = fitted("depthwise"), catboost.Pool(NEW, cat_features=CATEGORIES)
    assert_allclose(shap.TreeExplainer(model).shap_values(pool), own_values(model, NEW)[:, :-1])


def test_a_rankers_pool_is_divided_between_its_groups(monkeypatch):
    pool = catboost.Pool(X, Y > 0, cat_features=CATEGORIES, group_id=np.arange(len(X)) // 7)
    model = catboost.CatBoostRanker(**OPTIONS, verbose=0, allow_writing_files=False).fit(pool)
    monkeypatch.setattr(_pool, "_CHUNK_LEAVES", 2000)
    monkeypatch.setattr(_pool, "_VERIFIED_ROWS", 10)
    expected = model.get_feature_importance(pool, "ShapValues")[:, :-1]
    assert_allclose(shap.TreeExplainer(model).shap_values(pool), expected, atol=1e-9)
