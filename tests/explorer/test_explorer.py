"""What the explorer's page holds, against the model's own predictions."""

import json
from html import unescape

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from lightgbm import LGBMRanker
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import whyfast as wf
from tests.explorer.content import N, classifier, column_of, content_of, curves_of, poisson
from tests.report.models import HOSTILE, pipeline
from whyfast._explorer import counterfactuals
from whyfast.cli import main

RNG = np.random.default_rng(0)


def explored(*arguments, **options):
    return content_of(wf.explore(*arguments, **options).html)


def with_value(X, name, value):
    return X.assign(**{name: value}).astype(X.dtypes)


def changed_rows(X, content):
    """The counterfactuals as a reader would enter them, from their text."""
    rows = X.copy()
    for label, changes in zip(X.index, content["counterfactuals"]["changes"], strict=True):
        for name, _, text in changes or ():
            is_level = X[name].dtype == "category"
            value = text if is_level else json.loads(text.lower().replace("missing", "NaN"))
            rows.loc[label, name] = value
    return rows


@pytest.mark.parametrize(
    ("borders", "target"), [((0,), None), ((0,), "bad"), ((-1, 1), None), ((-1, 1), "worse")]
)
def test_outputs_contributions_and_curves_are_those_of_each_class(borders, target):
    model, X, y = classifier(borders)
    content = explored(model, X, y, target=target)
    assert len(content["outputs"]) == (3 if len(borders) == 2 and target is None else 1)
    for index, output in enumerate(content["outputs"]):
        label = output["label"].removeprefix("probability of “")[:-1]
        assert label == target or target is None
        k = list(model.classes_).index(label)
        assert_allclose(output["predicted"], model.predict_proba(X)[:, k])
        assert_array_equal(output["actual"], y == label)
        expected = wf.shapley(model, X, target=label).to_frame()[content["features"]]
        assert_allclose(output["contributions"].reshape(4, N).T, expected, atol=1e-6)
        for name in ("income", "age", "home"):
            points, curves, rounding = curves_of(content, name, index)
            truth = [model.predict_proba(with_value(X, name, point))[:, k] for point in points]
            assert (np.abs(curves - np.transpose(truth)) <= rounding).all()


@pytest.mark.parametrize("borders", [(0,), (-1, 1)])
def test_a_counterfactual_as_written_gives_the_runner_up_class(borders):
    model, X, _ = classifier(borders)
    content = explored(model, X, fixed="has_car")
    found = np.array([changes is not None for changes in content["counterfactuals"]["changes"]])
    rows, runner_up = changed_rows(X, content), model.predict_proba(X).argsort(axis=1)[:, -2]
    assert found.mean() > 0.95
    assert rows.has_car.equals(X.has_car)
    assert_array_equal(model.predict(rows)[found], model.classes_[runner_up][found])
    assert content["counterfactuals"]["goals"] == [f"“{c}”" for c in model.classes_[runner_up]]


def test_every_row_that_a_short_search_fails_on_gets_a_full_one(monkeypatch):
    monkeypatch.setattr(counterfactuals, "_TOTAL_BUDGET", 1)
    monkeypatch.setattr(counterfactuals, "_MIN_BUDGET", 1)
    model, X, _ = classifier()
    assert (model.predict(changed_rows(X, explored(model, X))) != model.predict(X)).all()


def test_counterfactuals_follow_a_desired_range_and_constraints():
    model, X, _ = classifier()
    options = {"desired": (0.7, None), "constraints": {"directions": {"age": "increase"}}}
    content = explored(model, X[:60], **options)
    rows, result = changed_rows(X[:60], content), content["counterfactuals"]
    assert result["goals"][0] == "a probability of “good” of at least 0.7"
    assert (rows.age >= X.age[:60]).all()
    assert_allclose(result["after"][0], model.predict_proba(rows)[:, 1])
    assert_array_equal(result["after"][0] >= 0.7, [each is not None for each in result["changes"]])


def test_an_exposure_is_in_every_output_but_not_in_the_counterfactuals_goal():
    model, X, y, offset = poisson()
    content = explored(model, X, y, offset=offset)
    [output], result = content["outputs"], content["counterfactuals"]
    assert (output["link"], next(iter(output["terms"]))) == ("log", "Poisson deviance")
    assert_allclose(content["exposure"], np.exp(offset))
    assert_allclose(output["predicted"], model.predict(X, base_margin=offset), rtol=1e-5)
    points, curves, rounding = curves_of(content, "age")
    truth = [model.predict(with_value(X, "age", age), base_margin=offset) for age in points]
    assert (np.abs(curves - np.transpose(truth)) <= rounding).all()
    rates = model.predict(changed_rows(X, content), base_margin=np.zeros(N))
    assert_allclose(result["after"][0], rates * np.exp(offset), rtol=1e-5)
    for goal, rate in zip(result["goals"], rates, strict=True):
        side, bound = goal.removesuffix(" per unit of exposure").split()[-2:]
        assert rate <= float(bound) if side == "most" else rate >= float(bound)


def test_a_sample_keeps_its_ids_segments_weights_and_outcomes_together():
    model, X, y = classifier()
    weights, extra = np.arange(N) % 3, X.assign(key=np.arange(N) + 7, branch=np.arange(N) * 2.0)
    options = {"ids": "key", "segments": "branch", "sample_weight": weights, "max_rows": 50}
    page = wf.explore(model, extra, y, **options)
    content, rows = content_of(page.html), page.rows
    assert (len(rows), content["totalRows"]) == (50, N)
    assert content["ids"] == [str(row + 7) for row in rows]
    assert_array_equal(column_of(content, "branch")["values"], rows * 2)
    assert_array_equal(content["weights"], weights[rows])
    assert_array_equal(content["outputs"][0]["actual"], y[rows] == "good")
    assert wf.explore(model, extra, y, **options, threads=1).html == page.html


def test_a_one_hot_group_is_one_category():
    X = pd.get_dummies(pd.Series(RNG.choice(["a", "b", "c"], 80)), dtype=int).assign(x=range(80))
    model = LinearRegression().fit(X, 30 * X.a + 70 * X.b + X.x)
    content = explored(model, X, groups={"kind": ["a", "b", "c"]}, names={"a": "A", "kind": "K"})
    points, curves, rounding = curves_of(content, "K")
    assert points == ["A", "b", "c"]
    assert (np.abs(curves - X[["x"]].to_numpy() - [30, 70, 0]) <= rounding).all()


def test_nothing_that_the_model_ignores_reaches_the_page():
    words = [f"{RNG.choice(['late', 'paid'])} note{i}" for i in range(300)]
    X = pd.DataFrame({"note": words, "x": RNG.normal(size=300), "name": "Secret Name"})
    encode = make_column_transformer((TfidfVectorizer(), "note"), ("passthrough", ["x"]))
    model = make_pipeline(encode, LogisticRegression()).fit(
        X, X.note.str.contains("late") ^ (X.x > 1)
    )
    page = wf.explore(model, X.assign(phone="Secret Phone"), max_rows=150)
    content = content_of(page.html)
    assert "Secret" not in repr(content)
    assert sorted(column_of(content, "note")["levels"]) == sorted(X.note[page.rows])
    edited = {name for edits in content["counterfactuals"]["changes"] for name, *_ in edits or ()}
    assert edited <= {"x"}


def test_markup_stays_text_in_the_page_and_in_a_notebook():
    page = wf.explore(*pipeline(), title=HOSTILE)
    assert page.html.count("</script>") == 3
    assert HOSTILE in content_of(page.html)["features"]
    frame = page._repr_html_()
    assert 'sandbox="allow-scripts"' in frame
    assert unescape(frame.split('srcdoc="')[1].split('"')[0]) == page.html


def test_a_function_is_sampled_with_errors():
    X = RNG.normal(size=(25, 14))
    content = explored(lambda X: np.tanh(X.sum(axis=1)), X, budget=2000)
    [output] = content["outputs"]
    assert output["errors"].all()
    total = output["contributions"].reshape(14, 25).sum(axis=0) + output["base"]
    assert_allclose(total, np.tanh(X.sum(axis=1)), atol=1e-5)


def test_a_wide_sparse_table_keeps_its_most_important_features():
    X = sparse.random(40, 300, density=0.3, random_state=0, format="csr")
    content = explored(LinearRegression().fit(X, 5 * X[:, 299].toarray()[:, 0]), X)
    assert (len(content["features"]), content["totalFeatures"]) == (200, 300)
    assert content["features"][0] == "x299"


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_several_targets_on_polars_with_dates_in_their_own_time_zone():
    X = pl.DataFrame({"a": RNG.normal(size=30), "b": RNG.normal(size=30)})
    model = DecisionTreeRegressor().fit(X.to_numpy(), y := X.to_numpy() * [1, 100])
    days = pd.Series(pd.date_range("2024-03-20", periods=30, tz="Europe/Paris"))
    content = explored(
        model, X.with_columns(key=pl.int_range(30)), y, ids="key", segments={"d": days}
    )
    assert_allclose(content["outputs"][1]["predicted"], y[:, 1])
    shown = pd.to_datetime(column_of(content, "d")["values"], unit="ms")
    assert list(shown) == list(days.dt.tz_localize(None))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": ["bad"]}, "y has shape"),
        ({"y": ["fine"] * N}, "y holds 'fine'"),
        ({"ids": "key"}, "X lacks the column 'key'"),
        ({"ids": [1, 2]}, "ids has 2 values"),
        ({"segments": {"branch": [1]}}, "segments has 1 row"),
        ({"target": "cat"}, "target is 'cat'"),
        ({"output": "loss"}, "output must be"),
        ({"names": {"Age": "age"}}, "names has 'Age'"),
        ({"class_names": ["one"]}, "the model has 2 classes"),
        ({"fixed": ["height"]}, "fixed names 'height'"),
        ({"constraints": {"count": 2}}, "constraints has 'count'"),
        ({"max_rows": 0}, "max_rows must"),
    ],
)
def test_bad_options_are_refused(options, message):
    model, X, _ = classifier()
    with pytest.raises(wf.InputError, match=message):
        wf.explore(model, X, **options)


def test_a_risk_or_a_relevance_is_not_scored_as_if_it_were_the_outcome(tmp_path):
    X, y = RNG.normal(size=(50, 2)), RNG.integers(1, 4, 50)
    cox = XGBRegressor(objective="survival:cox", n_estimators=2).fit(X, y)
    cox.save_model(tmp_path / "cox.ubj")
    ranker = LGBMRanker(n_estimators=2, verbose=-1).fit(X, y, group=[50])
    for model in (make_pipeline(cox), tmp_path / "cox.ubj", ranker):
        with pytest.raises(wf.InputError, match="a risk or a relevance"):
            wf.explore(model, X, y)
        assert_array_equal(column_of(explored(model, X, segments={"y": y}), "y")["values"], y)


def test_the_command_reads_ids_as_text_and_segments_by_their_type(tmp_path, monkeypatch):
    model, X, y = classifier()
    monkeypatch.chdir(tmp_path)
    model.booster_.save_model("model.txt")
    score = np.where(np.arange(N) % 2, np.nan, np.arange(N) / 2)
    table = X.assign(
        Key=[f"{i:04}" for i in range(N)], score=score, city="Oslo", paid=(y == "good") * 1
    )
    table.to_csv("rows.csv", index=False)
    options = "--id key --label paid --segment score,city --class-name 1=repaid --name age=Years"
    result = CliRunner().invoke(main, f"explore model.txt rows.csv --out page.html {options}")
    assert result.output == "Wrote page.html, with 400 of 400 rows.\n"
    content = content_of((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert content["ids"] == list(table.Key)
    assert_array_equal(column_of(content, "score")["values"], score)
    assert column_of(content, "city")["levels"] == ["Oslo"]
    assert_array_equal(column_of(content, "Years")["values"], X.age)
    assert content["outputs"][0]["label"] == "probability of “repaid”"
    assert_allclose(content["outputs"][0]["predicted"], model.predict_proba(X)[:, 1])
