"""A whole training table as the background."""

import logging
import pickle

import cloudpickle
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import whyfast as wf
from whyfast.compat import shap

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(5000, 11)), np.zeros(5000)])
y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=len(X))


@pytest.fixture(scope="module")
def forest():
    return RandomForestRegressor(8, max_features=3, random_state=0).fit(X, y)


def assert_errors_are_honest(found, exact):
    is_sampled = found.error_std > 0
    scores = (found.values - exact)[is_sampled] / found.error_std[is_sampled]
    assert 0.4 < np.sqrt(np.mean(scores**2)) < 1.8
    assert_allclose(found.values[~is_sampled], exact[~is_sampled], atol=1e-9)


@pytest.mark.parametrize("kind", ["forest", "tree", "method"])
def test_deep_trees_get_a_sample_with_its_error_and_the_whole_base_value(forest, kind, caplog):
    model = DecisionTreeRegressor(random_state=0).fit(X, y) if kind == "tree" else forest
    with caplog.at_level(logging.WARNING, "shap"):
        found = shap.Explainer(model.predict if kind == "method" else model, X)(X[:12])
    assert "max_samples" in caplog.text
    assert_allclose(found.base_values, model.predict(X).mean())
    assert_allclose(found.base_values + found.values.sum(axis=1), model.predict(X[:12]))
    assert_array_equal(found.values[:, -1], 0)
    assert_errors_are_honest(found, wf.shapley(model, X[:12], background=X).values)


def test_sampled_values_repeat_in_another_batch_or_form(forest):
    explainer = shap.TreeExplainer(forest, X)
    values = explainer.shap_values(X[:20])
    assert_allclose(explainer.shap_values(X[3:40])[:17], values[3:], atol=1e-12)
    assert_array_equal(pickle.loads(pickle.dumps(explainer)).shap_values(X[:20]), values)
    stored = sparse.csr_matrix(X)
    assert_allclose(shap.TreeExplainer(forest, stored).shap_values(stored[:20]), values, atol=1e-12)


def test_each_class_of_a_sampled_forest_adds_up():
    model = RandomForestClassifier(4, random_state=0).fit(X, np.digitize(y, [-1, 1]))
    found = shap.Explainer(model, X)(X[:5])
    assert found.error_std.shape == (5, 12, 3)
    assert_allclose(found.base_values + found.values.sum(1), model.predict_proba(X[:5]), atol=1e-12)


@pytest.mark.parametrize("count", [1, 100, 128, 600])
def test_a_small_background_and_one_with_max_samples_are_exact(forest, count):
    masker = X[:count] if count <= 128 else shap.maskers.Independent(X[:count], max_samples=count)
    found = shap.Explainer(forest, masker)(X[-2:])
    assert found.error_std is None
    assert_allclose(found.values, wf.shapley(forest, X[-2:], background=X[:count]).values, 0, 1e-12)


def test_a_deep_boosters_uneven_trees_are_sampled_without_bias():
    model = xgboost.XGBRegressor(n_estimators=12, max_depth=16, learning_rate=0.6).fit(X, y)
    found = shap.Explainer(model, np.tile(X, (8, 1)))(X[:10])
    assert_errors_are_honest(found, wf.shapley(model, X[:10], background=X).values)


def test_a_loop_over_rows_gets_exact_values_once_their_tables_pay_off():
    model = RandomForestRegressor(60, max_depth=7, max_features=3, random_state=0).fit(X, y)
    explainer = shap.Explainer(model, X)
    assert explainer(X[:1]).error_std is not None
    exact = next(found for _ in range(300) if (found := explainer(X[:1])).error_std is None)
    assert_allclose(exact.values, wf.shapley(model, X[:1], background=X).values)


def test_a_booster_is_exact_against_the_whole_table():
    model = xgboost.XGBRegressor(n_estimators=20, max_depth=5).fit(X, y)
    found = shap.Explainer(model, X)(X[:1])
    assert found.error_std is None
    assert_allclose(found.values, wf.shapley(model, X[:1], background=X).values)


@pytest.mark.parametrize("width", [3, 8])
def test_a_function_gets_no_more_rows_than_shap_would_send(width):
    table, sizes = X[:, :width], []

    def function(rows):
        sizes.append(len(rows))
        return np.tanh(rows[:, 0] * rows[:, 1]) + np.sin(rows).sum(axis=1)

    found = shap.ExactExplainer(function, table)(table[:3])
    assert sum(sizes) <= 3 * 2**width * 100
    assert_allclose(found.base_values + found.values.sum(axis=1), function(table[:3]))
    exact = wf.shapley(function, table[:3], background=table, method="exact").values
    assert (np.abs(found.values - exact) < 4 * found.error_std).all()


def test_a_loop_over_rows_predicts_the_sampled_background_once():
    table, sizes = X[:, :5], []

    def function(rows):
        sizes.append(len(rows))
        return np.sin(rows).prod(axis=1)

    explainer, counts = shap.ExactExplainer(function, table), []
    for _ in range(2):
        sizes.clear()
        found = explainer(table[:1])
        counts.append(sum(sizes))
    assert counts[1] <= counts[0] - 500
    assert_array_equal(pickle.loads(cloudpickle.dumps(explainer))(table[:1]).values, found.values)


@pytest.mark.parametrize("count", [300, len(X)])
@pytest.mark.parametrize("output", ["probability", "log_loss", "predict_proba as a function"])
def test_a_boosters_probability_and_loss_are_sampled_from_the_whole_base_value(output, count):
    model = xgboost.XGBClassifier(n_estimators=15, max_depth=4).fit(X, y > 0)
    rows, background, labels = X[-8:], X[:count], np.ones(8, int)
    function, options = np.asarray, {"output": "probability"}
    if output == "probability":
        found = shap.TreeExplainer(model, background, output)(rows)
    elif output == "log_loss":
        found = shap.TreeExplainer(model, background, output)(rows, labels)
        function, options = (lambda p: -np.log(p)), {"output": "loss", "y": labels}
    else:
        found = shap.Explainer(model.predict_proba, background)(rows)[..., 1]
    outputs, references = (function(model.predict_proba(x)[:, 1]) for x in (rows, background))
    assert_allclose(found.base_values, references.mean(), atol=1e-5)
    assert_allclose(found.base_values + found.values.sum(axis=1), outputs, atol=1e-5)
    exact = wf.shapley(model, rows, background=background, method="exact", **options).values
    error = np.linalg.norm(found.values - exact)
    assert 0 < error < min(2 * np.linalg.norm(found.error_std), 0.1 * np.linalg.norm(exact))
    assert not found.values[:, -1].any()


def test_interaction_values_of_a_probability_use_the_whole_background():
    model = xgboost.XGBClassifier(n_estimators=5, max_depth=3).fit(X[:, :4], y > 0)
    found = shap.TreeExplainer(model, X[:, :4], "probability").shap_interaction_values(X[:2, :4])
    exact = wf.shapley(model, X[:2, :4], background=X[:, :4], output="probability", method="exact")
    assert_allclose(found.sum(axis=2), exact.values, atol=1e-9)


def test_a_function_on_many_rows_has_the_whole_base_value_and_honest_errors():
    table = np.random.default_rng(1).normal(size=(60_000, 12))
    found = shap.Explainer(lambda rows: np.sin(rows).sum(axis=1), table)(table[:20])
    terms = np.sin(table)
    assert_allclose(found.base_values, terms.sum(axis=1).mean())
    assert_allclose(found.base_values + found.values.sum(axis=1), terms[:20].sum(axis=1))
    error = np.linalg.norm(found.values - (terms[:20] - terms.mean(axis=0)))
    assert 0.5 < error / np.linalg.norm(found.error_std) < 1.5


@pytest.mark.parametrize("count", [100, len(X)])
def test_an_additive_function_costs_one_model_row_for_each_cell(count):
    sizes = []

    def function(rows):
        sizes.append(len(rows))
        return np.sin(rows).sum(axis=1)

    found, terms = shap.AdditiveExplainer(function, X[:count])(X[-600:]), np.sin(X)
    assert sum(sizes) < 3 * X[-600:].size
    errors = 0 if count == 100 else 3 * found.error_std
    assert (np.abs(found.values - terms[-600:] + terms[:count].mean(axis=0)) <= errors + 1e-9).all()
    assert_allclose(found.base_values + found.values.sum(axis=1), terms[-600:].sum(axis=1))


def test_a_product_given_as_additive_still_gets_its_shapley_values():
    found = shap.AdditiveExplainer(lambda x: x.prod(axis=1), np.zeros((1, 2)))(np.full((1, 2), 3.0))
    assert_allclose(found.values, [[4.5, 4.5]])
