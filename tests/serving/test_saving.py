"""The `.whyfast` file: what is loaded answers as what was saved, and a damaged file is refused."""

import os
import pickle
import pkgutil
import struct
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.ensemble import IsolationForest, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import whyfast as wf
from tests.serving.loans import (
    GLASS_BOXES,
    IS_BAD,
    LOANS,
    MODELS,
    TEXT,
    TREES,
    Y,
    fitted,
    records_of,
)
from whyfast._saved import container
from whyfast._saved.kinds import CLASSES

RECORDS = records_of(TEXT[10:40])
ARRAY = np.random.default_rng(0).normal(size=(60, 3))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.whyfast"


def reloaded(saved, path):
    saved.save(path)
    return wf.load(path)


@pytest.mark.parametrize(
    ("name", "has_background"), [(name, True) for name in MODELS] + [(n, False) for n in TREES]
)
def test_a_loaded_explainer_gives_the_originals_values(name, has_background, path):
    model, frame = fitted(name)
    background = frame[:10] if has_background else None
    expected = wf.shapley(model, frame[10:40], background=background)
    loaded = reloaded(wf.ShapleyExplainer(model, background), path)
    for rows in (RECORDS, frame[10:40], pd.DataFrame(RECORDS).iloc[:, ::-1]):
        found = loaded(rows)
        assert_allclose(found.values, expected.values, atol=1e-9)
        assert_allclose(found.predictions, expected.predictions, atol=1e-9)
        assert found.labels() | {"model_rows": 0} == expected.labels() | {"model_rows": 0}
    for copy in (pickle.loads(pickle.dumps(loaded)), reloaded(loaded, path)):
        assert_array_equal(copy(RECORDS).values, loaded(RECORDS).values)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lightgbm", {"target": "bad", "background_weights": np.arange(10)}),
        ("lightgbm", {"output": "probability", "groups": {"money": ["income", "debt"]}}),
        ("lightgbm", {"output": "rescaled_probability"}),
        ("forest", {"output": "raw"}),
        ("poisson", {"output": "prediction"}),
        ("perceptron", {"method": "kernel", "budget": 200, "seed": 3, "target": "TX"}),
        ("xgboost", {"offset": "debt"}),
    ],
)
def test_the_options_are_saved(name, options, path):
    model, frame = fitted(name)
    explainer = wf.ShapleyExplainer(model, frame[:10], **options)
    found, expected = reloaded(explainer, path)(RECORDS), explainer(RECORDS)
    assert_allclose(found.values, expected.values, atol=1e-9)
    assert_allclose(found.base_values, expected.base_values, atol=1e-9)
    assert (found.output_label, found.feature_names) == (
        expected.output_label,
        expected.feature_names,
    )


def test_a_bound_method_keeps_its_output(path):
    model, frame = fitted("lightgbm")
    found = reloaded(wf.ShapleyExplainer(model.predict_proba, frame[:10]), path)(RECORDS)
    assert_allclose(found.predictions, model.predict_proba(frame[10:40])[:, 1])


@pytest.mark.parametrize("form", [np.asarray, np.float32, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("kind", [RandomForestRegressor, IsolationForest])
def test_a_model_of_arrays_is_saved(kind, form, path):
    model = kind(n_estimators=3, random_state=0).fit(ARRAY, ARRAY[:, 0])
    explainer = wf.ShapleyExplainer(model, None if form is np.asarray else form(ARRAY[:5]))
    assert_allclose(reloaded(explainer, path)(form(ARRAY)).values, explainer(form(ARRAY)).values)


@pytest.mark.parametrize("name", ["lightgbm", "logistic", "catboost", "catboost one-hot"])
def test_a_table_may_have_a_level_that_the_model_never_saw(name, path):
    model, frame = fitted(name)
    rows = TEXT[10:14].assign(state=["ZZ", "WA", "YY", "TX"])
    rows = rows.astype({"state": "category"}) if frame is LOANS else rows
    found = reloaded(wf.ShapleyExplainer(model, frame[:10]), path)(rows)
    assert_allclose(1 / (1 + np.exp(-found.predictions)), model.predict_proba(rows)[:, 1])
    assert found.table.schema.describe(found.table.matrix()[0]).count("state=ZZ")


@pytest.mark.parametrize("name", ["boosting", "xgboost"])
def test_a_level_that_the_model_refuses_is_refused(name, path):
    model, frame = fitted(name)
    with pytest.raises(wf.InputError, match=r"'state' is .*unknown level"):
        reloaded(wf.ShapleyExplainer(model, frame[:10]), path)(TEXT[:2].assign(state="ZZ"))


def test_the_loaded_model_serves_other_methods(path):
    model, frame = fitted("lightgbm")
    loaded = reloaded(wf.ShapleyExplainer(model), path).model
    for rows in (frame, TEXT[::-1]):
        found = wf.partial_dependence(loaded, rows, features="debt")["debt"]
        assert_allclose(
            found.values, wf.partial_dependence(model, frame, features="debt")["debt"].values
        )
    anchor = wf.anchors(loaded, RECORDS[0], background=frame)[0]
    assert anchor.prediction == model.predict(frame[10:11])[0]


def test_a_file_opens_without_pickle_or_any_library_but_numpy(path):
    model, frame = fitted("forest")
    explainer = wf.ShapleyExplainer(model, frame[:10])
    explainer.save(path)
    code = (
        "import sys, pickle; pickle.load = pickle.loads = None;"
        "sys.modules.update(dict.fromkeys(['sklearn', 'scipy', 'pandas', 'pyarrow', 'joblib']));"
        f"import whyfast; print(whyfast.load(sys.argv[1])({RECORDS[0]}).reasons().to_list())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    assert printed.strip() == str(wf.load(path)(RECORDS[0]).reasons().to_list())


def test_a_file_is_the_same_whatever_was_explained(path):
    explainer = wf.ShapleyExplainer(fitted("lightgbm")[0])
    explainer.save(path)
    before = path.read_bytes()
    explainer(RECORDS)
    explainer.save(path)
    assert path.read_bytes() == before


def squash(X):
    return np.tanh(X) + X[:, ::-1]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda X: X[:, 0], "function"),
        (KNeighborsRegressor().fit(ARRAY, ARRAY[:, 0]), "KNeighborsRegressor"),
        (
            make_pipeline(FunctionTransformer(squash), Ridge()).fit(ARRAY, ARRAY[:, 0]),
            "squash must be run",
        ),
    ],
    ids=["function", "neighbours", "step"],
)
def test_a_model_that_must_be_called_is_refused_and_nothing_is_overwritten(model, reason, path):
    path.write_bytes(b"earlier")
    with pytest.raises(wf.UnreadableModelError, match=f"cannot be saved.*({reason})"):
        wf.ShapleyExplainer(model, ARRAY[:3]).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


def test_any_changed_byte_and_any_truncation_is_refused(path):
    wf.ShapleyExplainer(fitted("lightgbm")[0]).save(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for i in [*range(70), *rng.integers(len(whole), size=40), len(whole) - 1]:
        for damaged in (whole[:i] + bytes([whole[i] ^ 0xFF]) + whole[i + 1 :], whole[:i]):
            path.write_bytes(damaged)
            with pytest.raises(wf.ModelError, match="is damaged"):
                wf.load(path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_a_damaged_file_is_refused_under_a_cap_on_memory(path):
    wf.ShapleyExplainer(fitted("lightgbm")[0]).save(path)
    whole, claims = path.read_bytes(), path.with_name("claims.whyfast")
    claims.write_bytes(whole[:16] + struct.pack("<Q", 2**40) + whole[24:])
    # This one is as long as it claims to be, and longer than the cap.
    text_bytes = struct.unpack("<Q", whole[16:24])[0]
    path.write_bytes(whole[:24] + struct.pack("<Q", 2**27 - 64 - text_bytes) + whole[32:])
    os.truncate(path, 2**27)
    code = """
import resource, sys, whyfast as wf, whyfast._saved.loading
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**25, -1))
for path in sys.argv[1:]:
    try:
        wf.load(path)
    except wf.ModelError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", code, claims, path], text=True)
    assert printed.count("is damaged") == 2


def rewritten(path, change):
    """Change a file's document or data, and give it a right checksum."""
    container.write_file(path, *change(*container.read_file(path)))
    return path


def test_a_model_that_does_not_give_the_stored_answers_is_refused(path):
    wf.ShapleyExplainer(fitted("lightgbm")[0]).save(path)
    rewritten(path, lambda document, data: (document, data[:-8] + struct.pack("<d", 1e3)))
    with pytest.raises(wf.ModelError, match="does not give the answers"):
        wf.load(path)


def test_a_file_of_a_later_release_asks_for_an_upgrade(path, monkeypatch):
    wf.ShapleyExplainer(fitted("lightgbm")[0]).save(path)
    rewritten(path, lambda document, data: (document | {"content": {"os.system": {}}}, data))
    with pytest.raises(wf.ModelError, match=r"does not know\. Upgrade"):
        wf.load(path)
    with monkeypatch.context() as patched:
        patched.setattr(container, "FORMAT", 2)
        rewritten(path, lambda *parts: parts)
    with pytest.raises(wf.ModelError, match=r"format 2.*Upgrade"):
        wf.load(path)


def test_every_listed_class_exists():
    assert all(isinstance(pkgutil.resolve_name(name), type) for name in CLASSES.values())


@pytest.mark.parametrize("kind", GLASS_BOXES, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("form", ["frame", "array"])
def test_a_loaded_glass_box_predicts_and_prints_as_it_did(kind, form, path):
    days = pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(np.arange(150), "D")
    X = LOANS[:150].fillna({"income": 9}).assign(day=days, band=pd.cut(LOANS.debt[:150], 3))
    X = X if form == "frame" else X[["income", "debt"]].to_numpy()
    model = kind().fit(X, Y[:150] if is_classifier(kind()) else IS_BAD[:150])
    loaded = reloaded(model, path)
    assert (type(loaded), str(loaded), repr(loaded)) == (kind, str(model), repr(model))
    assert_array_equal(loaded.predict(X), model.predict(X))
    explained = [wf.shapley(each, X[:2], background=X[2:4]).values for each in (loaded, model)]
    assert_array_equal(*explained)


def test_a_glass_box_that_holds_code_is_refused(path):
    model = wf.glassbox.SparseLinearRegression(cv=KFold(2)).fit(ARRAY, ARRAY[:, 0])
    with pytest.raises(wf.InputError, match="its cv holds a KFold"):
        model.save(path)


def test_the_explainer_of_a_called_glass_box_points_to_the_models_own_file(path):
    model = wf.glassbox.DecisionTreeClassifier(max_depth=2).fit(LOANS, Y)
    with pytest.raises(wf.UnreadableModelError, match="Save the model with its own save"):
        wf.ShapleyExplainer(model, LOANS[:5]).save(path)
    found = wf.ShapleyExplainer(reloaded(model, path), LOANS[:5])(RECORDS)
    assert_allclose(found.predictions, model.predict_proba(LOANS[10:40])[:, 1])


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"No such folder: .*absent'"):
        wf.ShapleyExplainer(fitted("lightgbm")[0]).save(tmp_path / "absent" / "model.whyfast")
