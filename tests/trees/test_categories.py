"""Native categories: each library's own coding, and its rule for missing and unseen levels."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import whyfast as wf
from tests.trees.cases import (
    REGRESSORS,
    assert_enumerates,
    assert_predicts,
    labelled,
    needs_xgboost,
)

PLAIN = ("low", "mid", "high", "top")
MANY = tuple(f"level {number}" for number in range(60))


def fitted(library, X, y, columns=("c", "k")):
    columns = list(columns)
    trees = {
        "tree": DecisionTreeRegressor,
        "random": ExtraTreeRegressor,
        "forest": RandomForestRegressor,
    }
    if library in trees:
        if "categorical_features" not in trees[library]().get_params():
            pytest.skip("This scikit-learn has no categorical trees.")
        size = {"n_estimators": 3} if library == "forest" else {}
        return trees[library](
            max_depth=5, categorical_features=columns, random_state=0, **size
        ).fit(X, y)
    if library == "lightgbm":
        model = REGRESSORS[library](min_data_per_group=2, cat_smooth=1)
        return model.fit(X, y, categorical_feature=columns)
    options = {
        "xgboost": {"enable_categorical": True},
        "catboost": {"cat_features": columns, "one_hot_max_size": 99, "iterations": 20},
        "histogram": {"categorical_features": columns},
    }
    return REGRESSORS[library](**options[library]).fit(X, y)


LIBRARIES = ["xgboost", "lightgbm", "catboost", "histogram", "tree", "random", "forest"]
every_library = pytest.mark.parametrize("library", LIBRARIES)


@every_library
@pytest.mark.parametrize("levels", [("low", "mid", "high", "über"), MANY, (30, 10, 20)], ids=len)
def test_categories_equal_enumeration(library, levels):
    X, y = labelled(levels, missing=0.0 if library == "catboost" else 0.1)
    model = fitted(library, X, y)
    assert_enumerates(model, X[:2], X[2:22])
    assert_predicts(model, X, model.predict(X))


@every_library
def test_levels_in_another_order_or_a_subset_of_them_keep_their_meaning(library):
    needs_xgboost("3.1", when=library == "xgboost")
    X, y = labelled(PLAIN)
    model = fitted(library, X, y)
    rows = X[X.c != "mid"].astype({"c": pd.CategoricalDtype(["top", "low", "high"])})
    assert_predicts(model, rows, model.predict(X[X.c != "mid"]))


@every_library
@pytest.mark.parametrize("label", ["new", np.nan])
def test_an_unseen_or_missing_level_is_routed_or_refused_as_by_the_model(library, label):
    needs_xgboost("3.1", when=library == "xgboost")
    X, y = labelled(PLAIN)
    model = fitted(library, X, y)
    X["c"] = X.c.astype(object).where(np.arange(len(X)) != 1, label).astype("category")
    try:
        expected = model.predict(X)
    except Exception as error:
        with pytest.raises(type(error)):
            wf.shapley(model, X)
    else:
        if (library, label) == ("xgboost", "new"):
            # Version 3.2 takes it for a neighbouring level, which only calling it can follow.
            assert_enumerates(model, X[1:2], X[2:9], method="exact")
        else:
            assert_predicts(model, X, expected)


@pytest.mark.parametrize("library", LIBRARIES[1:])
def test_plain_integers_can_be_categories(library):
    X, y = labelled((7, 0, 1000, 3))
    X = X.astype({"c": int, "k": int})
    model = fitted(library, X, y)
    X.loc[:9, "c"] = [1, 2, 4, 6, 8, -1, 999, 1001, 5000, -7]
    assert_predicts(model, X, model.predict(X))


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_odd_codes_in_an_array_are_cut_as_the_library_cuts_them(library):
    X, y = labelled(range(9))
    X = X.astype(float).to_numpy(copy=True)
    if library == "xgboost":
        model = REGRESSORS[library](feature_types=list("qcqc"), enable_categorical=True).fit(X, y)
    else:
        model = fitted(library, X, y, [1, 3])
    X[:, 1] = np.resize([-0.5, -1, 0.5, 1.5, 3 - 1e-12, 4 - 1e-3, -1e-60, 99, np.nan], len(X))
    assert_predicts(model, X, model.predict(X))


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_path_dependent_values_of_categories_are_the_librarys_own(library):
    X, y = labelled(MANY, missing=0.1)
    model = fitted(library, X, y)
    if library == "xgboost":
        reference = model.get_booster().predict(
            xgboost.DMatrix(X, enable_categorical=True), pred_contribs=True
        )
    else:
        reference = model.predict(X, pred_contrib=True)
    assert_allclose(wf.shapley(model, X).values, reference[:, :-1], atol=1e-5)


@pytest.mark.parametrize("library", ["catboost", "histogram"])
def test_text_of_any_length_is_a_category(library):
    X, y = labelled(tuple("é" + "x" * length for length in (0, 3, 9, 20, 40, 70, 200)))
    X = X.astype({"c": str})
    model = fitted(library, X, y)
    assert_predicts(model, X, model.predict(X))
