"""AdaBoost, PLS, gblinear and two-class softmax, against enumeration with their own `predict`."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import CCA, PLSCanonical, PLSRegression
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import whyfast as wf
from tests.oracles import shapley as oracle
from tests.trees.cases import (
    CLASSIFIERS,
    REGRESSORS,
    assert_enumerates,
    assert_predicts,
    classes,
    labelled,
    margin_of,
    numbers,
    probability_of,
)
from whyfast.compat import shap

pytestmark = pytest.mark.filterwarnings("error::whyfast.SlowPathWarning")

X, Y = numbers()
ROWS, BACKGROUND = X[:3], X[5:11]


def encoded(final):
    steps = make_column_transformer((OneHotEncoder(), ["c", "k"]), (StandardScaler(), ["a", "b"]))
    return make_pipeline(steps.set_params(sparse_threshold=0), final)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("member", [None, DecisionTreeClassifier(max_depth=3)])
def test_adaboost_votes_are_a_sum_of_trees(member, count):
    labels = np.array(list("abcd"))[classes(Y, count)]
    model = AdaBoostClassifier(member, n_estimators=9, random_state=0).fit(X, labels)
    assert_enumerates(model, ROWS, BACKGROUND, model.decision_function, atol=1e-12)
    assert_predicts(model, X, probability_of(model)(X))
    assert_predicts(model, X, np.searchsorted(model.classes_, model.predict(X)), output="label")
    assert_allclose(wf.shapley(model, X).predictions, model.decision_function(X), atol=1e-12)


def test_adaboost_that_stopped_early_behind_a_pipeline():
    table, _ = labelled()
    model = encoded(AdaBoostClassifier()).fit(table, table.c == "mid")
    assert len(model[-1].estimators_) == 1
    assert_enumerates(model, table[:4], table[5:12], model.decision_function)


@pytest.mark.parametrize("count", [2, 3])
def test_adaboost_of_other_members_is_predicted_natively(count):
    model = AdaBoostClassifier(LogisticRegression(), n_estimators=4).fit(X, classes(Y, count))
    assert_predicts(model, X, probability_of(model)(X), "native")
    assert_enumerates(model, ROWS, BACKGROUND, probability_of(model), "exact")


@pytest.mark.parametrize("member", [None, Ridge()])
def test_adaboost_regression_is_a_weighted_median(member):
    model = AdaBoostRegressor(member, n_estimators=12, random_state=0).fit(X, Y)
    assert_predicts(model, X, model.predict(X), "native", atol=1e-12)
    assert_enumerates(model, ROWS, BACKGROUND, method="exact")


@pytest.mark.parametrize("kind", [PLSRegression, PLSCanonical, CCA])
@pytest.mark.parametrize("targets", [Y, np.c_[Y, X[:, 1]]], ids=["one", "two"])
def test_partial_least_squares_are_linear(kind, targets):
    table = pd.DataFrame(X * [1, 10, 100, 0.1] + 50, columns=list("abcd"))
    model = kind(1).fit(table, targets)
    assert_enumerates(model, table[:3], table[5:11], method="linear", atol=1e-9)


@pytest.mark.parametrize(
    ("objective", "y"),
    [
        ("reg:squarederror", Y + 5),
        ("count:poisson", np.exp(Y / 4)),
        ("binary:logistic", classes(Y, 2)),
        ("multi:softprob", classes(Y, 3)),
    ],
)
def test_a_linear_booster_adds_nothing_for_a_missing_value(objective, y):
    rows, _ = numbers(missing=0.2)
    kind = xgboost.XGBRegressor if y.dtype.kind == "f" else xgboost.XGBClassifier
    model = kind(booster="gblinear", objective=objective, n_estimators=5, n_jobs=1).fit(rows, y)
    for each in (model, model.get_booster()):
        assert_enumerates(each, rows[:6], rows[6:12], margin_of(model), "linear")
        assert_predicts(each, rows, probability_of(model)(rows), "linear")


def test_a_linear_booster_takes_sparse_rows_a_pipeline_and_offsets():
    model = xgboost.XGBRegressor(booster="gblinear", n_estimators=5, n_jobs=1)
    rows = sparse.csr_matrix(X * (X > 0))
    assert_predicts(model.fit(rows, Y + 3), rows, model.predict(rows), "linear")
    result = wf.shapley(model, ROWS, background=BACKGROUND, offset=Y[:3])
    assert result.method == "linear"
    assert_allclose(result.predictions, model.predict(ROWS, base_margin=Y[:3]), atol=1e-5)
    table, y = labelled()
    assert_enumerates(encoded(model).fit(table, y), table[:4], table[5:12], method="linear")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("xgboost", {"objective": "multi:softprob", "num_class": 2}),
        ("xgboost", {"objective": "multi:softprob", "num_class": 2, "booster": "gblinear"}),
        ("lightgbm", {"objective": "multiclass", "num_class": 2}),
        ("catboost", {"loss_function": "MultiClass"}),
    ],
)
def test_two_class_softmax(name, options):
    model = CLASSIFIERS[name](**options).fit(X, classes(Y, 2))
    kind = "linear" if "booster" in options else "tree"
    probabilities = model.predict_proba(X)
    assert_enumerates(model, ROWS, BACKGROUND, margin_of(model), kind)
    assert_predicts(model, X, probabilities[:, 1], kind)
    assert_predicts(model, X, probabilities[:, 0], kind, target=0)
    assert_predicts(model, X, probabilities.argmax(axis=1), kind, output="label")


@pytest.mark.parametrize("wrapped", [True, False])
@pytest.mark.parametrize("dtype", [object, np.int64])
def test_lightgbm_rounds_arrays_of_objects_and_integers_as_it_does_itself(dtype, wrapped):
    rows = 2**30 + np.random.default_rng(0).integers(300, size=(300, 2))
    model = REGRESSORS["lightgbm"]().fit(rows.astype(float), rows[:, 0] % 300 / 100)
    model, rows = model if wrapped else model.booster_, rows.astype(dtype)
    assert isinstance(model, lightgbm.Booster) != wrapped
    assert_predicts(model, rows, model.predict(rows))


@pytest.mark.parametrize(
    "fit",
    [
        lambda: AdaBoostClassifier(n_estimators=5).fit(X, Y > 0),
        lambda: AdaBoostRegressor(n_estimators=5).fit(X, Y),
        lambda: PLSRegression().fit(X + 3, Y),
        lambda: xgboost.XGBRegressor(booster="gblinear", n_estimators=5).fit(X, Y + 5),
        lambda: sm.OLS(Y, X).fit(),
    ],
    ids=["votes", "median", "pls", "gblinear", "ols"],
)
def test_the_drop_in_explains_them(fit):
    model = fit()
    predict = getattr(model, "decision_function", model.predict)
    found = shap.Explainer(model, BACKGROUND)(ROWS)
    assert_allclose(found.values, oracle.values(predict, ROWS, BACKGROUND), atol=1e-5)
    assert_allclose(found.base_values, predict(BACKGROUND).mean(), atol=1e-5)
