"""Dicts as rows, and an explainer's schema, which no request changes."""

import datetime as dt
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import whyfast as wf
from tests.serving.loans import LOANS, MODELS, TEXT, TREES, Y, fitted, records_of
from whyfast._methods.shapley import explainer as explainer_module

RECORDS = records_of(TEXT[10:40])
RECORD = {"income": 20.5, "loan term": 60, "owns": True, "state": "WA", "debt": 0.5}
CASES = [(name, True) for name in MODELS] + [(name, False) for name in TREES]


def explainer_of(name, has_background=True):
    model, frame = fitted(name)
    return wf.ShapleyExplainer(model, frame[:10] if has_background else None)


@pytest.fixture
def preparations(monkeypatch):
    """The calls that prepare a model for an explainer."""
    calls, adapt = [], explainer_module.adapt_for
    monkeypatch.setattr(
        explainer_module, "adapt_for", lambda *a, **k: calls.append(1) or adapt(*a, **k)
    )
    return calls


@pytest.mark.parametrize(("name", "has_background"), CASES)
def test_dicts_have_the_values_of_their_frame_and_prepare_nothing_again(
    name, has_background, preparations
):
    model, frame = fitted(name)
    background = frame[:10] if has_background else None
    expected = wf.shapley(model, frame[10:40], background=background).values
    assert_allclose(wf.shapley(model, RECORDS, background=background).values, expected, atol=1e-9)
    explainer = explainer_of(name, has_background)
    explainer(RECORD)
    preparations.clear()
    one_by_one = np.concatenate([explainer(record).values for record in RECORDS])
    assert_allclose(one_by_one, expected, atol=1e-9)
    framed = np.concatenate([explainer(pd.DataFrame([record])).values for record in RECORDS])
    assert_allclose(framed, expected, atol=1e-9)
    assert not preparations
    assert_allclose(explainer(RECORDS).values, expected, atol=1e-9)


def test_what_an_explainer_accepts_does_not_depend_on_earlier_calls():
    model, _ = fitted("lightgbm")
    request = pd.DataFrame(RECORDS[:1])
    warm = wf.ShapleyExplainer(model)
    warm(LOANS[:1])
    with pytest.raises(wf.InputError):
        warm(RECORD | {"state": "ZZ"})
    for explainer in (wf.ShapleyExplainer(model), warm, pickle.loads(pickle.dumps(warm))):
        assert_allclose(explainer(request).predictions, model.predict(LOANS[10:11], raw_score=True))


def test_a_column_of_none_is_a_missing_number_to_a_model_file(tmp_path):
    model, _ = fitted("lightgbm")
    model.booster_.save_model(path := tmp_path / "model.txt")
    expected = model.predict(LOANS[10:11].assign(debt=np.nan), raw_score=True)
    for rows in (RECORDS[0] | {"debt": None}, pd.DataFrame([RECORDS[0] | {"debt": None}])):
        assert_allclose(wf.shapley(path, rows).predictions, expected)


def test_catboost_takes_whole_numbers_as_labels_without_a_background():
    rows = TEXT.assign(state=TEXT.state.astype("category").cat.codes + 7)
    model = fitted("catboost one-hot")[0].copy().fit(rows, Y)
    explainer = wf.ShapleyExplainer(model)
    found = [explainer(record).predictions[0] for record in records_of(rows[10:30])]
    assert_allclose(found, model.predict(rows[10:30], prediction_type="RawFormulaVal"))


def test_a_frame_may_have_a_level_that_the_model_ignores():
    model, _ = fitted("logistic")
    explainer, rows = explainer_of("logistic"), TEXT[10:12].assign(state="ZZ")
    assert_allclose(explainer(rows).predictions, model.decision_function(rows))
    with pytest.raises(wf.InputError, match="unknown level"):
        explainer(records_of(rows))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"income": "12"}, "^'income' must be a number, not '12'.$"),
        ({"income": [1]}, r"^'income' must be a number, not \[1\].$"),
        ({"income": True}, "^'income' must be a number, not True.$"),
        ({"income": 10**400}, "^'income' is too large a number.$"),
        ({"owns": 2}, "^'owns' must be true or false, not 2.$"),
        (
            {"state": "ZZ"},
            "^'state' is 'ZZ', which is an unknown level. .* 'CA', 'NY', 'TX', 'WA'.$",
        ),
        ({"state": 3}, "^'state' is 3, which is an unknown level"),
        ({"state": {"a": 1}}, "^'state' must be a single label"),
        ({"state": "Z" * 10**6}, "^.{,150}$"),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("name", ["lightgbm", "logistic"])
def test_a_bad_value_is_named_and_leaves_the_explainer_as_it_was(name, change, message):
    explainer = explainer_of(name)
    with pytest.raises(wf.InputError, match=message):
        explainer(RECORD | change)
    assert_array_equal(explainer(RECORD).values, explainer_of(name)(RECORD).values)


def test_a_bad_row_among_several_is_located():
    explainer = explainer_of("lightgbm")
    with pytest.raises(wf.InputError, match=r"^The row lacks the keys 'owns', 'debt'\. Send null"):
        explainer({"income": 1, "loan term": 36, "state": "NY"})
    with pytest.raises(wf.InputError, match=r"^In X\[1\], 'debt' must be a number"):
        explainer([RECORD, RECORD | {"debt": "low"}])
    with pytest.raises(wf.InputError, match=r"^X\[1\] must be a dict"):
        explainer([RECORD, 5])


def test_a_value_that_the_model_refuses_is_named():
    with pytest.raises(wf.InputError, match=r"^'owns' is null, which the model does not take\.$"):
        explainer_of("logistic")(RECORD | {"owns": None})
    with pytest.raises(wf.InputError, match=r"'loan term' is 48, .* 36, 60"):
        explainer_of("logistic")(RECORD | {"loan term": 48})


def test_extra_keys_their_order_and_the_spelling_of_a_level_do_not_matter():
    explainer = explainer_of("lightgbm")
    other = dict(reversed(RECORD.items())) | {"id": [1], "state": " wa", "debt": np.float32(0.5)}
    before = dict(other)
    assert_array_equal(explainer(other).values, explainer(RECORD).values)
    assert other == before
    assert explainer([]).values.shape == (0, 5)


def test_a_function_gets_the_backgrounds_types_and_any_new_level():
    def score(frame):
        assert frame.day.dtype.kind == "M"
        return frame.day.dt.day + frame.town.str.len() + frame.rooms.fillna(-1)

    background = pd.DataFrame(
        {"day": pd.to_datetime(["2024-01-02"]), "town": ["Ely"], "rooms": [3]}
    )
    explainer = wf.ShapleyExplainer(score, background)
    found = explainer(
        [
            {"day": "2024-03-12", "town": "Leeds", "rooms": None},
            {"day": dt.date(2024, 1, 2), "town": "Ely", "rooms": 3.5},
        ]
    )
    assert_allclose(found.values, [[10, 2, -4], [0, 0, 0.5]], atol=1e-12)
    assert found.reasons(1).to_list()[0][0]["value"] == "2024-03-12T00:00:00"
    with pytest.raises(wf.InputError, match="'day' must be a date"):
        explainer({"day": 5, "town": "Ely", "rooms": 1})


def test_dicts_are_never_matched_to_columns_by_their_order():
    model = LinearRegression().fit(np.eye(3)[:, :2], [1, 2, 0])
    for background in (np.zeros((1, 2)), [{"a": 0, "b": 0}]):
        with pytest.raises(wf.InputError, match="without column names"):
            wf.shapley(model, {"b": 1, "a": 0}, background=background)


def test_a_dict_of_columns_is_refused_with_a_remedy():
    with pytest.raises(wf.InputError, match=r"dict is one row.*DataFrame"):
        wf.shapley(lambda X: X[:, 0], {"a": np.ones(2)}, background=np.ones((1, 1)))


def test_a_key_can_hold_the_offset():
    model, _ = fitted("xgboost")
    explainer = wf.ShapleyExplainer(model, offset="prior")
    expected = model.predict(LOANS[10:11], output_margin=True, base_margin=[0.7])
    assert_allclose(explainer(RECORDS[0] | {"prior": 0.7}).predictions, expected, rtol=1e-5)
    with pytest.raises(wf.InputError, match="lacks the key 'prior'"):
        explainer(RECORD)


def test_a_request_with_an_offset_does_not_serialise_the_booster(monkeypatch):
    model, frame = fitted("lightgbm")
    explainer = wf.ShapleyExplainer(model, frame[:10], offset="shift")
    at_zero = explainer(RECORD | {"shift": 0}).predictions
    monkeypatch.delattr(type(model.booster_), "model_to_string")
    assert_allclose(explainer(RECORD | {"shift": 2}).predictions, at_zero + 2)


def test_influence_takes_dicts():
    X = TEXT[["debt", "loan term"]][:20]
    y = X.debt**2
    model, rows = LinearRegression().fit(X, y), records_of(X.iloc[:, ::-1])
    expected = wf.influence(model, X, y, on=X[:1])
    assert_allclose(wf.influence(model, rows, y, on=rows[0]).changes, expected.changes)


def test_threads_get_their_own_answers():
    explainer = explainer_of("lightgbm")
    with ThreadPoolExecutor(4) as pool:
        found = [result.values[0] for result in pool.map(explainer, RECORDS * 10)]
    assert_allclose(found, np.tile(explainer(RECORDS).values, (10, 1)), atol=1e-12)


def test_a_refit_after_the_first_dict_is_reported():
    model = pickle.loads(pickle.dumps(fitted("lightgbm")[0]))
    explainer = wf.ShapleyExplainer(model)
    explainer(RECORD)
    model.fit(LOANS, Y[::-1])
    with pytest.raises(wf.ModelError, match="has changed"):
        explainer(RECORDS * 5)


def test_a_glass_box_takes_dicts():
    model = wf.glassbox.DecisionTreeClassifier().fit(records_of(TEXT), Y)
    expected = wf.glassbox.DecisionTreeClassifier().fit(TEXT, Y).predict_proba(TEXT[10:40])
    assert_allclose(model.predict_proba(RECORDS), expected)


def test_reasons_are_json_with_the_requests_own_values():
    result = explainer_of("lightgbm")(RECORD | {"income": None})
    [reasons] = json.loads(json.dumps(result.reasons(5).to_list(), allow_nan=False))
    assert {x["feature"]: x["value"] for x in reasons}.items() <= (
        RECORD | {"income": None}
    ).items()
    assert [abs(x["contribution"]) for x in reasons] == sorted(
        np.abs(result.values[result.values != 0]), reverse=True
    )
    assert {type(x["value"]) for x in reasons} == {type(None), int, bool, str, float}


def test_a_request_can_reveal_that_a_step_reads_another_column():
    def capped(X):
        return X.assign(a=np.where(X["b"] > 50, 9.0, X["a"]))

    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    model = make_pipeline(FunctionTransformer(capped), LinearRegression()).fit(
        rows, rows.a + rows.b
    )
    explainer, rare = wf.ShapleyExplainer(model, rows[:5]), {"a": 0.5, "b": 99.0}
    for record in records_of(rows[:9]):
        explainer(record)
    expected = wf.shapley(lambda X: model.predict(X), pd.DataFrame([rare]), background=rows[:5])
    assert_allclose(explainer(rare).values, expected.values)
