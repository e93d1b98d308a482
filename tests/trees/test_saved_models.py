"""Saved models, sound and damaged."""

import contextlib
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import whyfast as wf
from tests.trees.cases import (
    CLASSIFIERS,
    REGRESSORS,
    assert_predicts,
    classes,
    labelled,
    margin_of,
    needs_xgboost,
    numbers,
    probability_of,
)
from tests.trees.test_boosters import OBJECTIVES
from whyfast._models import infer_column_specs
from whyfast.errors import InputError, ModelError, UnreadableModelError, WhyfastError
from whyfast.models import load_model

FORMATS = ["xgboost.json", "xgboost.ubj", "lightgbm.txt", "catboost.cbm", "catboost.json"]
OPTIONS = {
    "xgboost": {"enable_categorical": True},
    "lightgbm": {"min_data_per_group": 2},
    "catboost": {"cat_features": ["c", "k"], "one_hot_max_size": 9, "nan_mode": "Max"},
}
every_format = pytest.mark.parametrize("name", FORMATS)


def save(model, path):
    options = {"format": path.suffix[1:]} if path.stem == "catboost" else {}
    getattr(model, "booster_", model).save_model(str(path), **options)
    return path


def classifier(path, count=2, **options):
    X, y = labelled(("low", "mid", "high", "top"))
    X.loc[::7, "a"] = np.nan
    model = CLASSIFIERS[path.stem](**OPTIONS[path.stem], **options).fit(X, classes(y, count))
    save(model, path)
    return model, X


@every_format
@pytest.mark.parametrize("count", [2, 3])
def test_a_file_gives_what_its_model_gives(name, count, tmp_path):
    needs_xgboost("3.1", when="xgboost" in name)
    model, X = classifier(path := tmp_path / name, count)
    shuffled = X.iloc[:, ::-1].astype({"c": str})
    result = wf.shapley(str(path), shuffled)
    assert_allclose(result.values, wf.shapley(model, X).values, atol=1e-12)
    assert_allclose(result.predictions, margin_of(model)(X), atol=1e-5)
    assert_predicts(path, X, probability_of(model)(X))
    assert_predicts(path, X, model.predict(X), output="label")


@pytest.mark.parametrize("name", FORMATS[3:])
def test_catboosts_uneven_trees_and_class_names_are_in_its_files(name, tmp_path):
    X, y = numbers()
    labels = np.array(["c", "a", "b"])[classes(y, 3)]
    model = CLASSIFIERS["catboost"](grow_policy="Lossguide", max_leaves=6).fit(X, labels)
    adapted = assert_predicts(save(model, tmp_path / name), X, model.predict_proba(X))
    assert list(adapted.output_names) == list(model.classes_)


@pytest.mark.parametrize(("library", "options"), OBJECTIVES[::2], ids=str)
def test_a_file_predicts_through_its_link(library, options, tmp_path):
    X, y = numbers()
    model = REGRESSORS[library](**options).fit(X, 1 / (1 + np.exp(1 - y)))
    path = save(model, tmp_path / next(name for name in FORMATS if library in name))
    assert_predicts(path, X, model.predict(X))


def test_a_file_that_a_wrapper_saved_stops_at_the_best_iteration(tmp_path):
    X, y = numbers()
    model = REGRESSORS["xgboost"](n_estimators=50, learning_rate=1, early_stopping_rounds=3)
    model.fit(X[:99], y[:99], eval_set=[(X[99:], y[99:])], verbose=False)
    assert_predicts(save(model, tmp_path / "xgboost.ubj"), X, model.predict(X))


def test_a_file_that_is_overwritten_is_read_again(tmp_path):
    X, y = numbers()
    for sign in (1, -1):
        model = REGRESSORS["lightgbm"]().fit(X, sign * y)
        assert_predicts(save(model, tmp_path / "lightgbm.txt"), X, model.predict(X))


@every_format
def test_a_cut_file_is_an_error_and_a_mutated_one_never_crashes(name, tmp_path):
    _, X = classifier(path := tmp_path / name)
    sound, rng = path.read_bytes(), np.random.default_rng(0)
    for fraction in (0.01, 0.1, 0.3):
        path.write_bytes(sound[: int(fraction * len(sound))])
        with pytest.raises(ModelError, match="damaged"):
            wf.shapley(path, X)
    for _ in range(150):
        mutated = np.frombuffer(sound, np.uint8).copy()
        mutated[rng.integers(len(sound), size=2)] = rng.choice([*b"0123456789-", 0, 1, 255], 2)
        path.write_bytes(mutated.tobytes())
        with contextlib.suppress(WhyfastError):
            assert np.isfinite(wf.shapley(path, X[:2]).values).all()


@every_format
def test_a_loaded_file_reports_its_columns_and_needs_the_file_no_more(name, tmp_path):
    model, X = classifier(path := tmp_path / name)
    loaded = load_model(path)
    path.unlink()
    assert infer_column_specs(loaded) == infer_column_specs(model)
    assert_predicts(pickle.loads(pickle.dumps(loaded)), X, probability_of(model)(X))


def test_a_pickle_is_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    (path := tmp_path / "model.pkl").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(ModelError, match="such as pickles, yourself"):
        wf.shapley(path, np.ones((1, 2)))
    assert not (tmp_path / "loaded").exists()


def test_what_a_file_cannot_do_is_refused_with_advice(tmp_path):
    needs_xgboost("3.1", when=True)
    X, y = numbers()
    with pytest.raises(InputError, match="no model file"):
        wf.shapley(tmp_path / "absent.json", X)
    path = save(REGRESSORS["lightgbm"](linear_tree=True).fit(X, y), tmp_path / "lightgbm.txt")
    with pytest.raises(UnreadableModelError, match="Load the model with its library"):
        wf.shapley(path, X, background=X)
    _, frame = classifier(path := tmp_path / "xgboost.json")
    with pytest.raises(InputError, match=r"refuses c=new in the row"):
        wf.shapley(path, frame.assign(c="new"))
    with pytest.raises(UnreadableModelError, match="'k' as a category"):
        wf.shapley(path, frame.astype({"k": int}))
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"version": [4, 0, 0]}))
    with pytest.raises(UnreadableModelError, match="Only the files of XGBoost"):
        wf.shapley(path, frame)


def test_spaces_at_the_ends_of_lightgbms_lines_change_nothing(tmp_path):
    X, y = numbers()
    model, path = REGRESSORS["lightgbm"]().fit(X, y), tmp_path / "model.txt"
    first, rest = model.booster_.model_to_string().split("\n", 1)
    path.write_text(first + "\n" + rest.replace("\n", " \n"))
    assert_predicts(path, X, model.predict(X))


def test_a_file_names_the_column_whose_value_it_refuses(tmp_path):
    X, y = numbers()
    REGRESSORS["xgboost"]().fit(X, y).save_model(tmp_path / "model.json")
    X[7, 2] = np.inf
    with pytest.raises(wf.InputError, match="refuses x2=inf"):
        wf.shapley(tmp_path / "model.json", X)


def test_a_file_is_read_after_an_editor_and_other_files_are_named(tmp_path):
    X, y = numbers()
    model = REGRESSORS["lightgbm"]().fit(X, y)
    path = save(model, tmp_path / "lightgbm.txt")
    text = path.read_text()
    path.write_text("\n" + text, "utf-8-sig", newline="\r\n")
    assert_predicts(path, X, model.predict(X))
    for content, message in [
        (b"", "is empty"),
        (text.encode("utf-16"), "UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"boosters": [1]}', "CVBooster is damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ModelError, match=message):
            load_model(path)
