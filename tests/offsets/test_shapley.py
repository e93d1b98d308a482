"""SHAP values with an offset equal those of the library's own prediction at the row's offset."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import whyfast as wf
from tests.offsets.models import (
    BOOSTERS,
    CLAIMS,
    EVERY,
    LOG_EXPOSURE,
    X,
    fitted,
    held,
    with_keyword,
)
from tests.oracles.shapley import values
from whyfast import _core
from whyfast._models import adapt, read_rows

ROWS, BACKGROUND = X[:3], X[100:110]


def enumerated(predict, offsets):
    each = (values(held(predict, offsets[i]), ROWS[i : i + 1], BACKGROUND) for i in range(3))
    return np.concatenate([*each])


@pytest.mark.parametrize("is_raw", [True, False])
@pytest.mark.parametrize(("library", "task"), EVERY)
def test_values_equal_enumeration_at_each_rows_offset(library, task, is_raw):
    case = fitted(library, task)
    output, offset = "raw" if is_raw else case.output, case.offset[:3]
    a = wf.shapley(case.model, ROWS, background=BACKGROUND, offset=offset, output=output)
    table = read_rows(case.model, ROWS, offset=offset)
    assert not adapt(case.model, [table], _core.Job(1), output=output).fallback_reason
    assert_allclose(a.values, enumerated(case.predict(output), offset), atol=1e-5)
    assert_allclose(a.predictions, case.predict(output)(ROWS, offset), atol=1e-5)
    assert_allclose(a.base_values + a.values.sum(axis=1), a.predictions, atol=1e-9)
    assert_array_equal(a.offset, offset)
    assert_array_equal(a[1].offset, offset[1])


@pytest.mark.parametrize(("library", "task"), EVERY[:-1])
def test_path_dependent_values_and_interactions_add_up_to_the_margin(library, task):
    case = fitted(library, task)
    a = wf.shapley(case.model, X, offset=case.offset)
    assert_allclose(a.base_values + a.values.sum(axis=1), case.raw(X, case.offset), atol=1e-5)
    pairs = wf.shapley_interactions(case.model, ROWS, offset=case.offset[:3])
    assert_allclose(pairs.base_values, a.base_values[:3])
    assert_allclose(pairs.values.sum(axis=2), a.values[:3], atol=1e-9)


def test_a_list_of_models_with_log_links_is_read_at_each_rows_offset():
    cases = [fitted(library, "poisson") for library in ("xgboost", "lightgbm", "glm")]
    models, offset = [case.model for case in cases], LOG_EXPOSURE[:3]

    def mean(rows, at):
        return np.mean([case.linked(rows, at) for case in cases], axis=0)

    options = {"background": BACKGROUND, "offset": offset}
    a = wf.shapley(models, ROWS, output="prediction", **options)
    assert (a.method, a.model_rows, a.fallback_reason) == ("exact", 0, "")
    assert_allclose(a.values, enumerated(mean, offset), atol=1e-5)
    assert_allclose(a.predictions, mean(ROWS, offset), atol=1e-5)
    curve = wf.partial_dependence(models, X, features=["age"], offset=LOG_EXPOSURE)["age"]
    expected = [mean(X.assign(age=age), LOG_EXPOSURE).mean() for age in curve.grid]
    assert_allclose(curve.values, expected, rtol=1e-5)


def test_a_saved_list_with_log_links_takes_offsets(tmp_path):
    cases = [fitted(library, "poisson") for library in ("xgboost", "lightgbm")]
    models, offset, path = [case.model for case in cases], LOG_EXPOSURE[:3], tmp_path / "m.whyfast"
    wf.ShapleyExplainer(models, BACKGROUND, output="prediction", offset=0).save(path)
    expected = np.mean([enumerated(case.linked, offset) for case in cases], axis=0)
    assert_allclose(wf.load(path)(ROWS, offset=offset).values, expected, atol=1e-5)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_a_list_of_classifiers_is_read_at_each_rows_offset(task, tmp_path):
    cases = [fitted(library, task) for library in BOOSTERS]
    models, offsets = [case.model for case in cases], cases[0].offset
    offset, path = offsets[:3], tmp_path / "m.whyfast"

    def mean(rows, at):
        return np.mean([case.linked(rows, at) for case in cases], axis=0)

    options = {"background": BACKGROUND, "output": "probability"}
    a = wf.shapley(models, ROWS, offset=offset, **options)
    assert (a.method, a.model_rows, a.fallback_reason) == ("exact", 0, "")
    assert_allclose(a.values, enumerated(mean, offset), atol=1e-5)
    assert_allclose(a.predictions, mean(ROWS, offset), atol=1e-5)
    sampled = wf.shapley(models, ROWS, offset=offset, method="kernel", **options)
    assert_allclose(sampled.predictions, a.predictions, atol=1e-9)
    curve = wf.partial_dependence(models, X, features=["age"], offset=offsets)["age"]
    expected = [mean(X.assign(age=age), offsets).mean(axis=0) for age in curve.grid]
    assert_allclose(curve.values, expected, atol=1e-5)
    wf.ShapleyExplainer(models, offset=0, **options).save(path)
    assert_allclose(wf.load(path)(ROWS, offset=offset).values, a.values, atol=1e-9)


@pytest.mark.parametrize("output", ["label", "loss"])
def test_a_list_of_classifiers_with_offsets_explains_its_labels_and_losses(output):
    cases, offset = [fitted(library, "binary") for library in BOOSTERS], LOG_EXPOSURE[:3]

    def truth(rows, at):
        mean = np.mean([case.linked(rows, at) for case in cases], axis=0)
        return 1.0 * (mean > 0.5) if output == "label" else -np.log(mean)

    options = {"output": output, "y": np.ones(3, int) if output == "loss" else None}
    models = [case.model for case in cases]
    a = wf.shapley(models, ROWS, background=BACKGROUND, offset=offset, **options)
    assert (a.method, a.model_rows) == ("exact", 0)
    assert_allclose(a.values, enumerated(truth, offset), atol=1e-5)


def test_a_function_gets_the_offset_by_keyword():
    case, offset = fitted("lightgbm", "binary"), LOG_EXPOSURE[[0, 1, 0]]
    a = wf.shapley(with_keyword(case.linked), ROWS, background=BACKGROUND, offset=offset)
    assert_allclose(a.values, enumerated(case.linked, offset), atol=1e-12)


def test_the_first_class_is_the_complement_of_the_second():
    case = fitted("xgboost", "binary")
    for output, total in [("raw", 0), ("probability", 1)]:
        options = {"background": BACKGROUND, "offset": case.offset[:3], "output": output}
        first, second = (wf.shapley(case.model, ROWS, target=c, **options) for c in (0, 1))
        assert_allclose(first.base_values + second.base_values, total, atol=1e-12)
        assert_allclose(first.values, -second.values, atol=1e-12)


@pytest.mark.parametrize("as_function", [False, True])
def test_a_named_column_is_the_offset_and_no_feature(as_function):
    case = fitted("xgboost", "poisson")
    model, frame = with_keyword(case.raw) if as_function else case.model, X.assign(t=case.offset)
    expected = wf.shapley(model, ROWS, background=BACKGROUND, offset=case.offset[:3])
    for background in (BACKGROUND, frame[100:110]):
        a = wf.shapley(model, frame[:3], background=background, offset="t")
        assert a.feature_names == list(X)
        assert_array_equal(a.values, expected.values)
        assert_array_equal(a.base_values, expected.base_values)


def test_an_explainer_takes_an_offset_for_each_call_or_none():
    case = fitted("xgboost", "poisson")
    explainer = wf.ShapleyExplainer(case.model, BACKGROUND)
    for offset in (case.offset[:3], None, case.offset[3:6]):
        assert_allclose(explainer(ROWS, offset=offset).predictions, case.raw(ROWS, offset), 1e-5)
    named = pickle.loads(pickle.dumps(wf.ShapleyExplainer(case.model, offset="t")))
    for offset in (1.0, -2.0):
        expected = held(case.raw, offset)(ROWS)
        assert_allclose(named(ROWS.assign(t=offset)).predictions, expected, 1e-5)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_a_saved_model_takes_an_offset_as_its_library_does(library, tmp_path):
    case, path = fitted(library, "poisson"), tmp_path / "model.ubj"
    getattr(case.model, "booster_", case.model).save_model(str(path))
    a = wf.shapley(path, ROWS, background=BACKGROUND, offset=case.offset[:3], output="prediction")
    assert_allclose(a.values, enumerated(case.linked, case.offset), atol=1e-5)


def test_a_pipeline_passes_the_offset_to_its_last_step():
    xgb = pytest.importorskip("xgboost")
    booster = xgb.XGBRegressor(objective="count:poisson", n_estimators=5, n_jobs=1)
    model = make_pipeline(StandardScaler(), booster)
    model.fit(X, CLAIMS, xgbregressor__base_margin=LOG_EXPOSURE)
    a = wf.shapley(model, X, offset=LOG_EXPOSURE)
    assert_allclose(np.exp(a.predictions), model.predict(X, base_margin=LOG_EXPOSURE), 1e-5)


@pytest.mark.parametrize(
    ("offset", "message"),
    [
        ([0.0, 1.0], r"shape \(2,\), but X has 3 rows"),
        (np.zeros((3, 2)), r"shape \(3, 2\)"),
        ([0.0, -np.inf, 0.0], "-inf in row 1.*exposure of 0"),
        ("exposure", "lacks the column 'exposure'"),
        ({"a": 1}, "must be a number for each row"),
    ],
)
def test_a_bad_offset_is_refused(offset, message):
    with pytest.raises(wf.InputError, match=message):
        wf.shapley(fitted("lightgbm", "poisson").model, ROWS, offset=offset)


def test_a_model_without_margins_refuses_an_offset():
    forest = RandomForestRegressor(2, max_depth=2).fit(X, CLAIMS)
    with pytest.raises(wf.InputError, match="RandomForestRegressor cannot take an offset"):
        wf.shapley(forest, ROWS, offset=0.0)
