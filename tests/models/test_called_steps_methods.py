"""Every method behind called steps gives what it gives for the Pipeline's own `predict`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer as by_columns
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline as chain
from sklearn.preprocessing import FunctionTransformer as apply

import whyfast as wf
from tests.models.steps import (
    FINALS,
    NUMBERS,
    Winsorizer,
    columnwise,
    date_parts,
    one_hot,
    people,
    with_ratio,
)
from tests.trees.cases import CLASSIFIERS, classes
from whyfast.compat import shap

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

X, y = people(200)


def derived():
    parts = (Winsorizer(), ["ratio", "kids"]), (apply(date_parts), "day")
    return chain(apply(with_ratio), by_columns(*parts, (TfidfVectorizer(), "note")))


STEPS = {"columnwise": columnwise, "derived": derived}


@pytest.fixture(
    scope="module", params=[(s, f) for s in STEPS for f in ("lightgbm", "linear")], ids=str
)
def model(request):
    steps, final = request.param
    return chain(STEPS[steps](), FINALS[final]()).fit(X, y)


def both(method, model, *arguments, **options):
    read, called = (
        method(each, *arguments, **options) for each in (model, lambda X: model.predict(X))
    )
    assert not read.fallback_reason
    return read, called


PAIRS = [*X.columns, ("day", "town"), ("debt", "income"), ("kids", "note")]


def test_partial_dependence_and_ice(model):
    read, called = both(
        wf.partial_dependence, model, X[:40], features=PAIRS, individual=True, grid_size=6
    )
    means, _ = both(wf.partial_dependence, model, X[:40], features=PAIRS, grid_size=6)
    for key in PAIRS:
        assert_allclose(read[key].individual, called[key].individual, atol=1e-9)
        assert_allclose(means[key].values, called[key].values, atol=1e-9)


def test_ale(model):
    features = ["debt", "kids", "day", "town", ("debt", "income")]
    read, called = both(wf.ale, model, X, features=features, bins=4)
    for key in features:
        assert_allclose(read[key].values, called[key].values, atol=1e-9)


def test_permutation_importance(model):
    groups = {"when": ["day", "town"]}
    for options in ({}, {"groups": groups}):
        read, called = both(wf.permutation_importance, model, X, y, metric="mse", **options)
        assert_allclose(read.values, called.values, atol=1e-9)
        assert ((read.values == 0) == (called.values == 0)).all()


def test_h_statistic(model):
    read, called = both(wf.interaction_strength, model, X[:20])
    assert_allclose(read.overall, called.overall, atol=1e-7)
    assert_allclose(read.pairwise, called.pairwise, atol=1e-7)


def test_feature_deletion(model):
    read, called = both(wf.feature_deletion, model, X[:9], background=X[9:30])
    assert_allclose(read.values, called.values, atol=1e-9)


def test_lime_and_owen_values(model):
    read, called = both(wf.lime, model, X[:2], background=X, budget=500)
    assert_allclose(read.values, called.values, atol=1e-7)
    groups = {"money": ["debt", "income"], "rest": ["town", "note", "kids", "day"]}
    read, called = both(wf.owen, model, X[:2], background=X[2:8], hierarchy=groups)
    assert_allclose(read.values, called.values, atol=1e-9)


@pytest.fixture(scope="module", params=STEPS)
def classifier(request):
    return chain(STEPS[request.param](), CLASSIFIERS["lightgbm"]()).fit(X, classes(y, 2))


def test_anchors_and_counterfactuals(classifier):
    read, called = both(wf.anchors, classifier, X[:2], background=X)
    assert_allclose(read.precision, called.precision)
    found = wf.counterfactuals(classifier, X[:3], background=X)
    assert found.found.all()
    assert (classifier.predict(found.rows) != classifier.predict(X[:3])).all()


def test_the_report_reads_the_trees(classifier):
    report = wf.report(classifier, X, classes(y, 2))
    assert report.model_rows is None
    assert {"tree"} <= {result.method for result in report.results.values()}


def test_the_report_explains_rows_that_do_not_show_a_columns_input():
    def flag(X):
        return X[NUMBERS].assign(flag=X["note"].map(lambda text: text[::-1][-4:] == "etal"))

    model = chain(apply(flag), FINALS["lightgbm"]()).fit(X, y)
    calm = int(X["note"].str.startswith("late").argmin())
    values = wf.report(model, X, rows=[calm]).results["Shapley values"]
    assert_allclose(values.predictions, model.predict(X), atol=1e-9)


def test_the_drop_in_reads_the_trees(model):
    if hasattr(model[-1], "booster_"):
        found = shap.TreeExplainer(model, X[:20]).shap_values(X[:3])
    else:
        found = shap.Explainer(model.predict, X[:20])(X[:3]).values
    assert_allclose(found, wf.shapley(model, X[:3], background=X[:20]).values, atol=1e-7)


def test_a_step_is_not_called_on_every_edited_row():
    sizes = []

    def counted(values):
        sizes.append(len(values))
        return np.sqrt(values)

    table, target = people(2000)
    steps = by_columns((apply(counted), NUMBERS), (one_hot(), ["town"]))
    model = chain(steps, FINALS["lightgbm"]()).fit(table, target)
    for call in (
        lambda: wf.partial_dependence(model, table),
        lambda: wf.permutation_importance(model, table, target, repeats=10),
        lambda: wf.shapley(model, table[:50], background=table[:100], method="exact"),
    ):
        sizes.clear()
        call()
        assert sum(sizes) < 15 * len(table)
