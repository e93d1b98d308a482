"""What is particular to XGBoost, LightGBM and CatBoost."""

import ctypes

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import whyfast as wf
from tests.oracles import trees as walk
from tests.trees.cases import (
    CATBOOST,
    CLASSIFIERS,
    REGRESSORS,
    assert_enumerates,
    assert_predicts,
    classes,
    margin_of,
    needs_xgboost,
    numbers,
    probability_of,
    rows_near_thresholds,
)
from whyfast.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")

XGBOOST_LINKS = "logistic gamma tweedie squaredlogerror pseudohubererror absoluteerror"
LIGHTGBM_LINKS = "poisson gamma tweedie l1 huber fair quantile mape xentropy xentlambda"
CATBOOST_LINKS = "Poisson Tweedie:variance_power=1.5 MAE Quantile:alpha=0.2"
OBJECTIVES = [
    *[("xgboost", {"objective": f"reg:{name}"}) for name in XGBOOST_LINKS.split()],
    *[("xgboost", {"objective": name}) for name in ("count:poisson", "survival:cox")],
    ("xgboost", {"objective": "reg:quantileerror", "quantile_alpha": 0.3}),
    *[("lightgbm", {"objective": name}) for name in LIGHTGBM_LINKS.split()],
    ("lightgbm", {"reg_sqrt": True}),
    *[("catboost", {"loss_function": name}) for name in CATBOOST_LINKS.split()],
]


@pytest.mark.parametrize(("library", "options"), OBJECTIVES, ids=str)
def test_a_regressor_is_additive_in_its_margin_and_predicts_through_its_link(library, options):
    X, y = numbers()
    model = REGRESSORS[library](**options).fit(X, 1 / (1 + np.exp(1 - y)))
    assert_enumerates(model, X[:1], X[1:9], margin_of(model))
    assert_predicts(model, X, model.predict(X))
    assert_predicts(model.predict, X, model.predict(X))


@pytest.mark.parametrize(
    ("library", "count", "options"),
    [
        ("xgboost", 3, {"objective": "multi:softmax"}),
        ("xgboost", 2, {"base_score": 0.999}),
        ("xgboost", 3, {"num_parallel_tree": 2, "subsample": 0.5}),
        ("xgboost", 3, {"multi_strategy": "multi_output_tree"}),
        ("lightgbm", 2, {"sigmoid": 0.5}),
        ("lightgbm", 3, {"objective": "multiclassova", "sigmoid": 2}),
        ("catboost", 2, {"loss_function": "CrossEntropy"}),
        ("catboost", 3, {"loss_function": "MultiClassOneVsAll"}),
        ("catboost", 3, {"grow_policy": "Depthwise"}),
    ],
    ids=str,
)
def test_each_kind_of_classifier_is_imported_on_every_scale(library, count, options):
    needs_xgboost("3.2", when="multi_strategy" in options)
    X, y = numbers()
    model = CLASSIFIERS[library](**options).fit(X, classes(y + X[:, 3] ** 2, 4).clip(0, count - 1))
    assert_predicts(model, X, margin_of(model)(X), output="raw")
    assert_predicts(model, X, probability_of(model)(X))
    assert_predicts(model, X, model.predict(X), output="label")


def test_several_quantiles_are_additive_before_xgboost_puts_them_in_order():
    X, y = numbers()
    model = REGRESSORS["xgboost"](objective="reg:quantileerror", quantile_alpha=[0.4, 0.45, 0.5])
    assert_enumerates(model.fit(X, y), X[:2], X[2:9], margin_of(model))
    assert_enumerates(model.predict, X[:2], X[2:9], model.predict, "exact")


@pytest.mark.parametrize("objective", ["binary:logitraw", "binary:hinge"])
def test_xgboost_objectives_without_a_probability_have_a_margin(objective):
    X, y = numbers()
    model = CLASSIFIERS["xgboost"](objective=objective).fit(X, y > 1)
    assert_predicts(model, X, margin_of(model)(X), output="raw")


@pytest.mark.parametrize(
    ("library", "options"),
    [
        ("xgboost", {"booster": "dart", "rate_drop": 0.6}),
        ("xgboost", {"tree_method": "exact", "gamma": 20}),
        ("xgboost", {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 40}),
        ("lightgbm", {"boosting_type": "dart", "drop_rate": 0.6, "skip_drop": 0}),
        ("lightgbm", {"boosting_type": "rf", "subsample": 0.5, "subsample_freq": 1}),
        ("catboost", {"grow_policy": "Depthwise"}),
        ("catboost", {"grow_policy": "Lossguide", "max_leaves": 7}),
        ("catboost", {"nan_mode": "Max"}),
        ("catboost", {"ignored_features": [1]}),
    ],
    ids=str,
)
def test_weighted_pruned_and_odd_trees_sum_to_predict(library, options):
    X, y = numbers(missing=0.1)
    model = REGRESSORS[library](**options).fit(X, y + 10)
    assert_enumerates(model, X[:2], X[:30])
    assert_predicts(model, X, model.predict(X))


def test_path_dependent_values_are_catboosts_own_also_with_empty_leaves():
    X, y = numbers()
    model = REGRESSORS["catboost"](depth=7).fit(X[:60], y[:60])
    assert (model.get_leaf_weights() == 0).any()
    reference = model.get_feature_importance(catboost.Pool(X), type="ShapValues")
    assert_allclose(wf.shapley(model, X).values, reference[:, :-1], atol=1e-9)


@pytest.mark.parametrize("policy", ["Depthwise", "Lossguide"])
def test_path_dependent_values_of_catboosts_uneven_trees_equal_the_definition(policy):
    X, y = numbers()
    model = REGRESSORS["catboost"](grow_policy=policy).fit(X[:60], y[:60])
    expected = walk.values(walk.trees_of(model), X[:3])
    assert_allclose(wf.shapley(model, X[:3]).values, expected, atol=1e-12)


def test_catboosts_scale_and_bias_are_part_of_the_model():
    X, y = numbers()
    model = REGRESSORS["catboost"]().fit(X, y)
    model.set_scale_and_bias(-2.5, 7.0)
    assert_enumerates(model, X[:2], X[:30], atol=1e-12)


def test_catboosts_probability_threshold_decides_the_label():
    X, y = numbers()
    model = CLASSIFIERS["catboost"]().fit(X, classes(y, 2))
    model.set_probability_threshold(0.7)
    assert_predicts(model, X, model.predict(X), output="label")


@pytest.mark.parametrize("marker", [-999, 0, 0.1])
def test_xgboosts_marker_of_missing_values_is_honoured(marker):
    X, y = numbers(missing=0.2)
    model = REGRESSORS["xgboost"](missing=marker).fit(np.nan_to_num(X, nan=marker), y)
    near = [marker, np.nan, marker + 1e-50, marker * (1 + 1e-9), marker * (1 + 1e-6) + 1e-40]
    rows = np.vstack([np.where(np.isnan(X), value, X) for value in near])
    assert_predicts(model, rows, model.predict(rows))


@pytest.mark.parametrize(
    "options", [{"zero_as_missing": True}, {"use_missing": False}, {}], ids=str
)
def test_lightgbms_rules_for_zero_and_missing_are_honoured(options):
    X, y = numbers(missing=0.3)
    y = y + 4 * np.isnan(X[:, 0]) - 4 * np.isnan(X[:, 1])
    model = REGRESSORS["lightgbm"](**options).fit(np.nan_to_num(X), y)
    edge = float(np.float32(1e-35))
    near = [np.nan, 0, edge, -edge, np.nextafter(edge, 1), np.nextafter(-edge, -1), 1e-40]
    rows = np.vstack([np.where(np.isnan(X), value, X) for value in near])
    assert_predicts(model, rows, model.predict(rows), atol=1e-12)
    rows = rows_near_thresholds(model.predict, np.nan_to_num(X))
    assert_predicts(model, rows, model.predict(rows), atol=1e-12)


def test_an_xgboost_wrapper_stops_at_its_best_iteration_and_its_booster_does_not():
    X, y = numbers()
    model = REGRESSORS["xgboost"](n_estimators=50, learning_rate=1, early_stopping_rounds=3)
    model.fit(X[:99], y[:99], eval_set=[(X[99:], y[99:])], verbose=False)
    every = model.get_booster().predict(xgboost.DMatrix(X))
    assert np.abs(every - model.predict(X)).max() > 0.01
    assert_predicts(model, X, model.predict(X))
    assert_predicts(model.get_booster(), X, every)


def test_a_lightgbm_booster_stops_at_its_best_iteration():
    X, y = numbers()
    booster = lightgbm.train(
        {"learning_rate": 1, "verbose": -1},
        lightgbm.Dataset(X[:99], y[:99]),
        valid_sets=[lightgbm.Dataset(X[99:], y[99:])],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert booster.best_iteration < booster.current_iteration()
    assert_predicts(booster, X, booster.predict(X), atol=1e-12)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_a_bare_booster_has_the_outputs_of_its_wrapper(library, count):
    X, y = numbers()
    frame, y = pd.DataFrame(X, columns=list("dcba")), classes(y, count)
    model = CLASSIFIERS[library]().fit(frame, y)
    if library == "catboost":
        bare = catboost.CatBoost(
            CATBOOST | {"loss_function": model.get_all_params()["loss_function"]}
        )
        model = CLASSIFIERS[library]()
        bare.fit(frame, y)
        model.load_model(blob=bare._object._serialize_model())
    else:
        bare = model.get_booster() if library == "xgboost" else model.booster_
    for rows in (frame[list("abcd")], X):
        assert_predicts(bare, rows, margin_of(model)(frame), additive=True)
        assert_predicts(bare, rows, probability_of(model)(frame))
        assert_predicts(bare, rows, model.predict(frame), output="label")
    reference = margin_of(model) if library == "catboost" else probability_of(model)
    assert_predicts(bare.predict, frame, reference(frame))


def test_rankers_are_imported():
    X, y = numbers()
    grades, queries = classes(y, 4), np.arange(300) // 30
    for model in (
        xgboost.XGBRanker(n_estimators=3).fit(X, grades, qid=queries),
        lightgbm.LGBMRanker(n_estimators=3, verbose=-1).fit(X, grades, group=[30] * 10),
        catboost.CatBoostRanker(**CATBOOST).fit(X, grades, group_id=queries),
    ):
        assert_enumerates(model, X[:1], X[1:9])


@pytest.mark.parametrize(
    ("library", "options"),
    [
        ("xgboost", {}),
        ("xgboost", {"multi_strategy": "multi_output_tree"}),
        ("catboost", {"loss_function": "MultiRMSE"}),
    ],
    ids=str,
)
def test_each_of_several_targets_is_right(library, options):
    needs_xgboost("3.2", when="multi_strategy" in options)
    X, y = numbers()
    model = REGRESSORS[library](**options).fit(X, np.c_[y + 5, X[:, 3], -y])
    every = assert_enumerates(model, X[:2], X[:20])
    one = wf.shapley(model, X[:2], background=X[:20], target=1, method="tree")
    assert_allclose(one.values, every.values[..., 1], atol=1e-12)


@pytest.mark.parametrize("library", ["xgboost", "catboost"])
def test_a_multi_label_booster_has_an_output_for_each_label(library):
    X, _ = numbers()
    options = {"loss_function": "MultiLogloss"} if library == "catboost" else {}
    model = CLASSIFIERS[library](**options).fit(X, (X[:, :2] > 0.5).astype(int))
    assert assert_predicts(model, X, model.predict_proba(X)).output_names == ("0: 1", "1: 1")
    with pytest.raises(InputError, match="several labels"):
        wf.shapley(model, X, background=X, output="label")


def test_what_is_not_a_sum_of_leaves_is_a_black_box():
    X, y = numbers()
    model = REGRESSORS["lightgbm"](linear_tree=True)
    assert_enumerates(model.fit(X, y), X[:2], X[:9], method="exact")
    with pytest.raises(InputError, match=r"need a background.*model in each leaf"):
        wf.shapley(model, X)


def test_importing_leaves_the_libraries_threads_as_they_were():
    def threads():
        limit = ctypes.c_int()
        lightgbm.basic._LIB.LGBM_GetMaxThreads(ctypes.byref(limit))
        return limit.value, [pool["num_threads"] for pool in threadpool_info()]

    X, y = numbers()
    with threadpool_limits(2, "openmp"):
        before = threads()
        for library in ("xgboost", "lightgbm"):
            wf.shapley(REGRESSORS[library]().fit(X, y), X)
            assert threads() == before


def test_a_lightgbm_model_that_outgrows_the_buffer_is_imported(monkeypatch):
    monkeypatch.setattr("whyfast._models.trees.lightgbm._DUMP_BYTES", 100)
    X, y = numbers()
    model = REGRESSORS["lightgbm"]().fit(X, y)
    assert_predicts(model, X, model.predict(X))


def test_the_last_of_forty_thousand_features_is_found():
    y = np.arange(40) % 2.0
    X = scipy.sparse.csr_matrix((y + 1, (np.arange(40), np.full(40, 39_999))))
    result = wf.shapley(REGRESSORS["xgboost"](n_estimators=1).fit(X, y), X[:2])
    assert np.flatnonzero(result.values[1]).tolist() == [39_999]


def test_xgboost_refuses_a_sparse_table_against_a_dense_one():
    X, y = numbers()
    dense = X * (X > 0)
    model = REGRESSORS["xgboost"]().fit(scipy.sparse.csr_matrix(dense), y)
    with pytest.raises(wf.InputError, match="both sparse or both dense"):
        wf.shapley(model, scipy.sparse.csr_matrix(dense[:2]), background=dense[:9])
