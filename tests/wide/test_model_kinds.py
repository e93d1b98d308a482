"""interpret's EBM and NGBoost, against enumeration with their own `predict`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import whyfast as wf
from tests.oracles import shapley as oracle
from tests.trees.cases import (
    assert_enumerates,
    assert_predicts,
    classes,
    labelled,
    numbers,
    probability_of,
)
from whyfast.compat import shap

pytestmark = pytest.mark.filterwarnings("error::whyfast.SlowPathWarning")

X, Y = numbers()
ROWS, BACKGROUND = X[:3], X[5:11]
EVENTS = np.rec.fromarrays([np.arange(len(Y)) % 4 > 0, 1 + np.exp(-Y / 3)], names=["event", "time"])


def ebm(kind, **options):
    glassbox = pytest.importorskip("interpret.glassbox")
    quick = {"outer_bags": 1, "max_rounds": 15, "smoothing_rounds": 5, "n_jobs": 1}
    options = quick | {"interaction_smoothing_rounds": 5, "interactions": 3} | options
    return getattr(glassbox, f"ExplainableBoosting{kind}")(**options)


def mixed_table():
    table, y = labelled(missing=0.1)
    table["a"] = table.a.where(table.index % 7 > 0)
    table["flag"], table["whole"] = y > 1, (y > 0) * 2.0
    return table.assign(c=table.c.astype(object)), y


def test_ebm_pairs_missing_values_and_unknown_levels():
    table, y = mixed_table()
    pairs = [("a", "k"), ("c", "b"), ("a", "b"), ("flag", "whole", "a")]
    model = ebm("Regressor", interactions=pairs).fit(table, y)
    table.loc[1::5, "c"], table.loc[2::5, "whole"], table.loc[3, "b"] = "new", 0.5, -np.inf
    assert_enumerates(model, table[:8], table[8:15], atol=1e-10)
    assert_predicts(model, table, model.predict(table), atol=1e-10)


def test_ebm_rows_on_a_cut_and_arrays():
    model = ebm("Regressor").fit(X, Y)
    cuts = np.column_stack([np.resize(np.concatenate(bins), 400) for bins in model.bins_])
    for rows in (cuts, np.nextafter(cuts, -np.inf)):
        assert_predicts(model, rows, model.predict(rows), atol=1e-10)


def test_without_a_background_main_effects_get_their_own_scores():
    table, y = mixed_table()
    model = ebm("Regressor", interactions=0).fit(table, y)
    assert_allclose(wf.shapley(model, table).values, model.eval_terms(table), atol=1e-7)


@pytest.mark.parametrize("count", [2, 3])
def test_ebm_classifiers(count):
    model = ebm("Classifier", interactions=2 * (count == 2)).fit(X, classes(Y, count))
    assert_enumerates(model, ROWS, BACKGROUND, model.decision_function, atol=1e-10)
    assert_predicts(model, X, probability_of(model)(X))
    assert_predicts(model, X, model.predict(X), output="label")


def test_ebm_with_a_log_link_and_an_offset():
    model = ebm("Regressor", objective="poisson_deviance").fit(X, np.exp(Y / 4))
    result = assert_enumerates(model, ROWS, BACKGROUND, lambda rows: np.log(model.predict(rows)))
    assert result.scale == "log"
    result = wf.shapley(model, ROWS, offset=Y[:3])
    assert_allclose(np.exp(result.predictions), model.predict(ROWS, init_score=Y[:3]))


@pytest.mark.parametrize("name", ["Normal", "Laplace", "Exponential", "Gamma", "Poisson"])
def test_ngboost_means(name):
    ngboost = pytest.importorskip("ngboost")
    options = {"n_estimators": 5, "col_sample": 0.8, "verbose": False, "random_state": 0}
    y = np.exp(Y / 4).astype(int) + 1 if name == "Poisson" else np.exp(Y / 4)
    model = ngboost.NGBRegressor(getattr(ngboost.distns, name), **options).fit(X, y)
    link = (lambda mean: mean) if name in ("Normal", "Laplace") else np.log
    assert_enumerates(model, ROWS, BACKGROUND, lambda rows: link(model.predict(rows)), atol=1e-10)
    assert_predicts(model, pd.DataFrame(X), model.predict(X))


def test_ngboost_survival_is_additive_in_the_mean_log_time():
    ngboost = pytest.importorskip("ngboost")
    model = ngboost.NGBSurvival(n_estimators=5, verbose=False).fit(X, EVENTS.time, EVENTS.event)
    assert_enumerates(model, ROWS, BACKGROUND, lambda rows: model.pred_param(rows)[:, 0])
    assert_enumerates(model, ROWS, BACKGROUND, method="exact", output="prediction")


@pytest.mark.parametrize("count", [2, 3])
def test_ngboost_classifiers(count):
    ngboost = pytest.importorskip("ngboost")
    model = ngboost.NGBClassifier(ngboost.distns.k_categorical(count), n_estimators=5)
    model.set_params(verbose=False).fit(X, classes(Y, count))

    def logits(rows):
        logs = np.log(model.predict_proba(rows))
        return (logs - logs[:, :1])[:, 1 if count == 2 else slice(None)]

    assert_enumerates(model, ROWS, BACKGROUND, logits)
    assert_predicts(model, X, probability_of(model)(X))
    assert_predicts(model, X, model.predict(X), output="label")


@pytest.mark.parametrize("parameter", [0, 1])
def test_the_drop_in_explains_each_parameter_of_ngboost_as_shap_does(parameter):
    ngboost, real = pytest.importorskip("ngboost"), pytest.importorskip("shap")
    model = ngboost.NGBRegressor(n_estimators=5, col_sample=0.8, verbose=False).fit(X, Y)
    ours, theirs = (each.TreeExplainer(model, model_output=parameter) for each in (shap, real))
    values = ours.shap_values(X)
    assert_allclose(values, theirs.shap_values(X), atol=1e-6)
    assert_allclose(values.sum(axis=1) + ours.expected_value, model.pred_param(X)[:, parameter])


def test_the_drop_in_reads_an_ebm():
    model = ebm("Regressor").fit(X, Y)
    expected = oracle.values(model.predict, ROWS, BACKGROUND)
    for explainer in (shap.Explainer, shap.TreeExplainer):
        assert_allclose(explainer(model, BACKGROUND)(ROWS).values, expected, atol=1e-9)
