"""scikit-survival's models, against enumeration with their own `predict`.

It needs scikit-learn 1.9, so it is installed only on Python 3.11, which has no later one.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import whyfast as wf
from tests.oracles import shapley as oracle
from tests.trees.cases import (
    assert_enumerates,
    assert_predicts,
    labelled,
    numbers,
)
from whyfast.compat import shap

pytestmark = pytest.mark.filterwarnings("error::whyfast.SlowPathWarning")

X, Y = numbers()
ROWS, BACKGROUND = X[:3], X[5:11]
EVENTS = np.rec.fromarrays([np.arange(len(Y)) % 4 > 0, 1 + np.exp(-Y / 3)], names=["event", "time"])


@pytest.mark.parametrize(
    ("name", "options", "kind"),
    [
        ("tree.SurvivalTree", {"max_depth": 4}, "tree"),
        ("ensemble.RandomSurvivalForest", {"n_estimators": 9}, "tree"),
        ("ensemble.ExtraSurvivalTrees", {"n_estimators": 3, "low_memory": True}, "tree"),
        ("ensemble.GradientBoostingSurvivalAnalysis", {"n_estimators": 5}, "tree"),
        (
            "ensemble.GradientBoostingSurvivalAnalysis",
            {"n_estimators": 5, "dropout_rate": 0.3, "loss": "ipcwls"},
            "tree",
        ),
        ("ensemble.ComponentwiseGradientBoostingSurvivalAnalysis", {"loss": "squared"}, "linear"),
        ("linear_model.CoxPHSurvivalAnalysis", {"alpha": 1.0}, "linear"),
        ("linear_model.CoxnetSurvivalAnalysis", {"n_alphas": 9}, "linear"),
    ],
)
def test_survival_scores(name, options, kind):
    module, name = name.split(".")
    final = getattr(pytest.importorskip(f"sksurv.{module}"), name)(**options)
    table, _ = labelled()
    steps = make_column_transformer((OneHotEncoder(), ["c", "k"]), (StandardScaler(), ["a", "b"]))
    link = np.log if "loss" in options else lambda score: score
    for model, rows in ((final, X), (make_pipeline(steps, final), table[:300])):
        model.fit(rows, EVENTS)
        assert_enumerates(model, rows[:3], rows[5:11], lambda r, m=model: link(m.predict(r)), kind)
        assert_predicts(model, rows, model.predict(rows), kind)
        importance = wf.permutation_importance(model, rows, EVENTS, repeats=1)
        assert importance.method == kind
        assert_allclose(importance.baseline, model.score(rows, EVENTS))


def test_the_drop_in_reads_a_survival_booster():
    boosting = pytest.importorskip("sksurv.ensemble").GradientBoostingSurvivalAnalysis
    model = boosting(n_estimators=5).fit(X, EVENTS)
    expected = oracle.values(model.predict, ROWS, BACKGROUND)
    for explainer in (shap.Explainer, shap.TreeExplainer):
        assert_allclose(explainer(model, BACKGROUND)(ROWS).values, expected, atol=1e-9)
