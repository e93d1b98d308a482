"""Every other method with an offset, against the library's own prediction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_squared_error

import whyfast as wf
from tests.offsets.models import CLAIMS, LAPSED, LOG_EXPOSURE, X, fitted, held, with_keyword
from tests.oracles.shapley import values

ROWS, BACKGROUND, OFFSET = X[:4], X[100:130], LOG_EXPOSURE[[0, 1, 0, 3]]
CASES = [
    ("xgboost", "poisson", "raw"),
    ("xgboost", "multiclass", "probability"),
    ("lightgbm", "binary", "probability"),
    ("catboost", "poisson", "prediction"),
    ("glm", "poisson", "raw"),
    ("glm", "poisson", "prediction"),
]
every_case = pytest.mark.parametrize(("library", "task", "output"), CASES)


@every_case
@pytest.mark.parametrize("individual", [False, True])
def test_partial_dependence_keeps_each_rows_offset(library, task, output, individual):
    case = fitted(library, task)
    options = {"offset": case.offset, "output": output, "individual": individual}
    effect = wf.partial_dependence(case.model, X, features=["age"], grid_size=12, **options)["age"]
    curves = [case.predict(output)(X.assign(age=age), case.offset) for age in effect.grid]
    assert_allclose(effect.values, np.mean(curves, axis=1), atol=1e-5)
    if individual:
        assert_allclose(effect.individual, np.swapaxes(curves, 0, 1), atol=1e-5)


@every_case
def test_ale_equals_that_of_the_offset_as_one_more_column(library, task, output):
    case, features = fitted(library, task), ["age", ("power", "density")]
    offsets = case.offset.reshape(len(X), -1)
    wide = X.assign(**{f"t{k}": column for k, column in enumerate(offsets.T)})

    def predict(rows):
        return case.predict(output)(rows[list(X)], rows.to_numpy()[:, 3:].squeeze().copy())

    found = wf.ale(case.model, X, features=features, offset=case.offset, output=output)
    for ours, theirs in zip(
        found.effects, wf.ale(predict, wide, features=features).effects, strict=True
    ):
        assert_allclose(ours.values, theirs.values, atol=1e-5)


@every_case
def test_deletion_drops_from_the_output_at_the_rows_offset(library, task, output):
    case = fitted(library, task)
    predict, offset = case.predict(output), case.offset[:4]
    a = wf.feature_deletion(case.model, ROWS, background=BACKGROUND, offset=offset, output=output)
    without = np.mean([predict(ROWS.assign(age=age), offset) for age in BACKGROUND.age], axis=0)
    assert_allclose(a.values[:, 0], predict(ROWS, offset) - without, atol=1e-5)
    bases = [held(predict, each)(BACKGROUND).mean(axis=0) for each in offset]
    assert_allclose(a.base_values, bases, atol=1e-5)


@every_case
@pytest.mark.parametrize("method", [wf.lime, wf.owen])
def test_lime_and_owen_values_are_those_of_each_row_alone(method, library, task, output):
    case = fitted(library, task)
    options = {"background": BACKGROUND, "budget": 500}
    a = method(case.model, ROWS[:2], offset=case.offset[:2], output=output, **options)
    for i in range(2):
        alone = method(held(case.predict(output), case.offset[i]), ROWS[i : i + 1], **options)
        for name in ("values", "standard_errors", "base_values", "predictions"):
            assert_allclose(getattr(a[i], name), getattr(alone[0], name), atol=1e-4)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost", "glm"])
def test_permutation_importance_never_shuffles_the_offset(library):
    case, frame = fitted(library, "poisson"), X.assign(t=LOG_EXPOSURE)
    found = wf.permutation_importance(case.model, frame, CLAIMS, offset="t", metric="mse")
    assert_allclose(found.baseline, mean_squared_error(CLAIMS, case.linked(X, LOG_EXPOSURE)), 1e-5)
    as_column = wf.permutation_importance(
        lambda rows: case.linked(rows[list(X)], rows.t.to_numpy()), frame, CLAIMS, metric="mse"
    )
    assert_allclose(found.values, as_column.values[:3], atol=1e-5)


def test_permutation_importance_of_a_function_and_of_a_scorer_that_calls_the_model():
    case = fitted("lightgbm", "binary")
    function = with_keyword(lambda rows, at: 1 * (case.raw(rows, at) > 0))
    found = wf.permutation_importance(function, X, LAPSED, offset=LOG_EXPOSURE)
    assert_allclose(found.baseline, np.mean(function(X, LOG_EXPOSURE) == LAPSED))
    with pytest.raises(wf.InputError, match="cannot give it the offset"):
        wf.permutation_importance(case.model, X, LAPSED, offset=0, metric=lambda model, X, y: 1.0)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_rules_and_counterfactuals_hold_at_each_rows_offset(library):
    case, offset = fitted(library, "binary"), np.array([0.25, -0.25, 0.25, 0.0])
    labels = 1 * (case.raw(ROWS, offset) > 0)
    options = {"background": X, "offset": offset}
    assert_array_equal(
        [r.prediction for r in wf.lore(case.model, ROWS, budget=300, **options)], labels
    )
    for rule, label, each in zip(
        wf.anchors(case.model, ROWS, **options), labels, offset, strict=True
    ):
        assert rule.prediction == label
        assert np.mean((held(case.raw, each)(X[rule.covers(X)]) > 0) == label) > 0.8
    changed = wf.counterfactuals(case.model, ROWS, **options)
    assert changed.found.all()
    assert_array_equal(case.raw(changed.rows, offset) > 0, 1 - labels)


def test_a_counterfactual_reaches_a_range_of_claims_at_the_rows_exposure():
    case = fitted("glm", "poisson")
    changed = wf.counterfactuals(case.model, ROWS, background=X, desired=(0.3, 0.4), offset=OFFSET)
    assert changed.found.all()
    assert_allclose(changed.before, case.linked(ROWS, OFFSET))
    assert_allclose(case.linked(changed.rows, OFFSET), 0.35, atol=0.05 + 1e-12)


def test_functions_of_the_features_alone_take_the_model_at_the_mean_offset():
    case, rows, offset = fitted("lightgbm", "binary"), X[:40], LOG_EXPOSURE[:40]
    predict = held(case.linked, offset.mean())
    assert_allclose(wf.decompose(case.model, rows, offset=offset).predictions, predict(rows))
    strength = wf.interaction_strength(case.model, rows, offset=offset)
    assert_allclose(strength.overall, wf.interaction_strength(predict, rows).overall, atol=1e-9)
    tree = wf.surrogate_tree(case.model, rows, offset=offset, output="probability")
    assert_allclose(tree.predict(rows), wf.surrogate_tree(predict, rows).predict(rows))
    labels = lambda rows: 1 * (predict(rows) > 0.5)  # noqa: E731
    summary = wf.muse(case.model, rows, offset=offset)
    assert_array_equal(summary.predict(rows), wf.muse(labels, rows).predict(rows))


@pytest.mark.parametrize("output", ["raw", "prediction"])
def test_each_model_of_a_list_gets_the_offset(output):
    cases = [fitted(library, "poisson") for library in ("xgboost", "lightgbm")]
    models = [case.model for case in cases]
    a = wf.shapley(models, ROWS, background=BACKGROUND[:5], offset=OFFSET, output=output)
    each = [
        values(held(case.predict(output), OFFSET[1]), ROWS[1:2], BACKGROUND[:5]) for case in cases
    ]
    assert_allclose(a.values[1:2], np.mean(each, axis=0), atol=1e-5)
    expected = np.mean([case.predict(output)(ROWS, OFFSET) for case in cases], axis=0)
    assert_allclose(a.predictions, expected, atol=1e-5)
    assert output != "raw" or a.method == "tree"


def test_a_statsmodels_glm_gets_the_offset():
    api = pytest.importorskip("statsmodels.api")
    frame = X.assign(claims=CLAIMS)
    family, exposure = api.families.Poisson(), np.exp(LOG_EXPOSURE)
    model = api.formula.glm("claims ~ age + power", frame, family=family, exposure=exposure).fit()
    a = wf.shapley(model, ROWS, background=BACKGROUND, offset=LOG_EXPOSURE[:4], output="prediction")
    assert_allclose(a.predictions, model.fittedvalues[:4])
    assert_allclose(a.base_values + a.values.sum(axis=1), a.predictions)
