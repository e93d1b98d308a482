"""A list of models is the mean of its members, on the scale that is asked for."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, LabelEncoder, OneHotEncoder, StandardScaler

import whyfast as wf
from tests.contract import world
from tests.contract.case import all_cases
from tests.oracles import shapley as oracle
from tests.trees.cases import (
    CLASSIFIERS,
    REGRESSORS,
    assert_enumerates,
    assert_predicts,
    classes,
    labelled,
    margin_of,
    numbers,
    probability_of,
)
from whyfast.cli import main

X, Y = numbers()
FRAME = pd.DataFrame(X, columns=["age", "net pay", "debt", "rent"])
BOOSTERS = ("xgboost", "lightgbm", "catboost")


def mean_of(functions):
    functions = list(functions)
    return lambda rows: np.mean([function(rows) for function in functions], axis=0)


def folds(makers, names, X, y):
    return [makers[name]().fit(X[i::2], y[i::2]) for i, name in enumerate(names)]


@pytest.mark.parametrize("count", [2, 3])
def test_classifiers_are_averaged_on_the_scale_that_is_asked_for(count):
    models = folds(CLASSIFIERS, BOOSTERS, X, classes(Y, count))
    margin = assert_enumerates(models, X[:2], X[5:9], mean_of(map(margin_of, models)))
    assert margin.scale == ("log-odds" if count == 2 else "softmax margin")
    probability = mean_of(map(probability_of, models))
    assert_predicts(tuple(models), X, probability(X), "native")
    methods = [model.predict_proba for model in models]
    result = wf.shapley(methods, X[:2], background=X[5:9])
    assert_allclose(result.values, oracle.values(probability, X[:2], X[5:9]), atol=1e-5)
    labels = mean_of(model.predict_proba for model in models)(X).argmax(axis=1)
    assert_predicts(models, X, labels, "native", output="label")


def test_without_a_background_the_values_are_the_mean_of_the_members_values():
    models = folds(REGRESSORS, (*BOOSTERS, "forest"), X, Y)
    each = [wf.shapley(model, X).values for model in models]
    assert_allclose(wf.shapley(models, X).values, np.mean(each, axis=0), atol=1e-9)


def test_the_raw_output_of_forests_is_their_probability():
    models = folds(CLASSIFIERS, ("forest", "extra"), X, classes(Y, 2))
    first_class = mean_of(lambda rows, m=m: m.predict_proba(rows)[:, 0] for m in models)
    assert_enumerates(models, X[:2], X[5:9], first_class, output="raw", target=0)


def test_raw_outputs_on_different_scales_are_not_averaged():
    models = folds(CLASSIFIERS, ("lightgbm", "forest"), X, classes(Y, 2))
    result = wf.shapley(models, X[:2], background=X[5:9], target=0)
    expected = oracle.values(mean_of(map(probability_of, models)), X[:2], X[5:9])
    assert result.output == "probability"
    assert_allclose(result.values, -expected, atol=1e-6)
    with pytest.raises(wf.InputError, match=r"different scales.*log-odds.*probability"):
        wf.shapley(models, X, background=X, output="raw")
    counts = np.exp(Y / 4)
    models = [PoissonRegressor().fit(X, counts), Ridge().fit(X, counts)]
    result = wf.shapley(models, X[:2], background=X[5:9])
    assert_allclose(result.predictions, mean_of(m.predict for m in models)(X[:2]))
    with pytest.raises(wf.InputError, match='output="prediction"'):
        wf.shapley(models, X, background=X, output="raw")


def test_the_prediction_of_poisson_models_is_not_the_link_of_their_mean_margin():
    models = [PoissonRegressor().fit(X[i::9], np.exp(Y[i::9] / 3)) for i in range(2)]
    assert_predicts(models, X, mean_of(m.predict for m in models)(X), "native")
    logs = mean_of(lambda rows, m=m: np.log(m.predict(rows)) for m in models)
    assert assert_enumerates(models, X[:2], X[5:9], logs, "linear").scale == "log"


@pytest.mark.parametrize("convert", [pd.DataFrame, lambda f: pl.DataFrame(dict(f.items()))])
def test_each_member_reads_its_own_columns_by_name(convert):
    subsets = [["rent", "net pay", "age"], ["age", "debt", "net pay"], ["debt", "age"]]
    makers = [REGRESSORS["lightgbm"], REGRESSORS["xgboost"], Ridge]
    models = [make().fit(FRAME[names], Y) for make, names in zip(makers, subsets, strict=True)]
    predict = mean_of(
        lambda rows, m=m, names=names: m.predict(rows[names])
        for m, names in zip(models, subsets, strict=True)
    )
    result = wf.shapley(models, convert(FRAME[:2]), background=convert(FRAME[5:9]))
    order = FRAME.columns.get_indexer(result.feature_names)
    assert result.method == "tree+linear"
    expected = oracle.values(predict, FRAME[:2], FRAME[5:9])
    assert_allclose(result.values, expected[:, order], atol=1e-5)
    with pytest.raises(wf.InputError, match="array is ambiguous"):
        wf.shapley(models, X[:2], background=X[5:9])


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_a_member_without_names_gets_the_columns_as_they_were_passed():
    backwards = FRAME.columns[::-1]
    named, unnamed = Ridge().fit(FRAME[backwards], Y), Ridge().fit(X, -3 * Y)
    predict = mean_of([lambda rows: named.predict(rows[backwards]), unnamed.predict])
    assert_enumerates([named, unnamed], FRAME[:2], FRAME[5:9], predict, "linear")


def test_members_keep_their_own_encoders_and_levels():
    table, y = labelled()
    models = []
    for absent in ("low", "high"):
        rows = table[table.c != absent]
        rows = rows.assign(c=rows.c.cat.remove_unused_categories())
        steps = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), ["c", "k"]), (StandardScaler(), ["a", "b"])
        )
        models.append(make_pipeline(steps, REGRESSORS["forest"]()).fit(rows, y[rows.index]))
        models.append(REGRESSORS["lightgbm"]().fit(rows, y[rows.index]))
    assert_enumerates(models, table[:4], table[5:12], mean_of(m.predict for m in models))


def test_a_cvbooster_is_the_mean_of_its_folds(tmp_path):
    options = {"objective": "binary", "verbose": -1, "num_threads": 1}
    booster = lightgbm.cv(options, lightgbm.Dataset(X, Y > 0), 3, nfold=2, return_cvbooster=True)
    booster = booster["cvbooster"]
    assert_enumerates(
        booster, X[:2], X[5:9], lambda rows: np.mean(booster.predict(rows, raw_score=True), axis=0)
    )
    assert_predicts(booster, X, np.mean(booster.predict(X), axis=0), "native")
    booster.save_model(tmp_path / "folds.json")
    assert_allclose(wf.shapley(tmp_path / "folds.json", X).values, wf.shapley(booster, X).values)


def test_one_member_that_cannot_be_read_is_named():
    models = [Ridge().fit(X, Y), KNeighborsRegressor().fit(X, Y)]
    assert_enumerates(models, X[:2], X[5:9], mean_of(m.predict for m in models), "exact")
    with pytest.raises(wf.InputError, match=r"KNeighborsRegressor.*model 1 of the list"):
        wf.shapley(models, X)


def test_lists_without_a_mean_are_refused():
    two, three = (LogisticRegression().fit(X, classes(Y, count)) for count in (2, 3))
    for models, message in [
        ([], "empty"),
        ([two, three], "model 1 has the classes 0, 1, 2"),
        ([two, Ridge().fit(X, Y)], "model 1 is not a classifier"),
        ([two.predict_proba, two.decision_function], "different outputs"),
        ([Ridge().fit(X, Y), Ridge().fit(X, X[:, :2])], "gives 1 outputs"),
    ]:
        with pytest.raises(wf.WhyfastError, match=message):
            wf.shapley(models, X[:2], background=X[5:9])


@pytest.mark.parametrize("case", all_cases(), ids=str)
def test_every_method_explains_a_list_as_it_does_a_soft_vote(case):
    models = [world.forest(4, 3), world.forest(3, 4, 200)]
    vote = VotingClassifier([("a", models[0]), ("b", models[1])], voting="soft")
    vote.estimators_, vote.le_ = models, LabelEncoder().fit([0, 1])
    vote.classes_ = vote.le_.classes_
    tables = world.numbers(2 if case.local else 80, seed=1), world.numbers(30, seed=2)
    assert_allclose(*(case.numbers(case.run(m, *tables)) for m in (models, vote)), atol=1e-9)


def test_a_list_of_functions_is_a_function():
    functions = [lambda rows: rows[:, 0] * rows[:, 1], lambda rows: np.abs(rows[:, 2])]
    assert_enumerates(functions, X[:2], X[5:9], mean_of(functions), "exact")


def test_counterfactuals_change_the_label_of_the_mean_probability():
    models = folds(CLASSIFIERS, ("lightgbm", "forest"), X, classes(Y, 2))
    probability = mean_of(map(probability_of, models))
    rows = X[probability(X) < 0.5][:3]
    found = wf.counterfactuals(models, rows, background=X, count=1)
    assert (probability(found.rows) > 0.5).all()


def test_a_batch_job_takes_a_list_of_files(tmp_path):
    models = folds(CLASSIFIERS, BOOSTERS[:2], FRAME, classes(Y, 2))
    paths = [tmp_path / "first.json", tmp_path / "second.txt"]
    models[0].save_model(paths[0])
    models[1].booster_.save_model(paths[1])
    FRAME.to_parquet(tmp_path / "rows.parquet")
    wf.explain_files(paths, tmp_path / "rows.parquet", tmp_path / "out")
    found = pq.read_table(tmp_path / "out").to_pandas()
    assert_allclose(found.model_probability, mean_of(map(probability_of, models))(FRAME), atol=1e-6)
    assert_allclose(found.prediction, mean_of(map(margin_of, models))(FRAME), atol=1e-6)


def test_the_report_takes_a_list():
    models = folds(CLASSIFIERS, ("lightgbm", "lightgbm"), FRAME, classes(Y, 2))
    report = wf.report(models, FRAME[:60], classes(Y, 2)[:60])
    assert "mean of 2 models" in report.html
    assert report.model_rows is None


def test_a_function_beside_estimators_is_averaged_with_their_predictions():
    model, function = PoissonRegressor().fit(X, np.exp(Y / 4)), lambda rows: np.abs(rows[:, 2])
    assert_enumerates([model, function], X[:2], X[5:9], mean_of([model.predict, function]), "exact")
    model, function = LogisticRegression().fit(X, Y > 0), lambda rows: (rows[:, 2] > 0) / 2
    expected = mean_of([probability_of(model), function])
    assert_enumerates([model, function], X[:2], X[5:9], expected, "exact", output="probability")


def test_the_command_line_takes_files_that_know_different_levels(tmp_path):
    table, y = labelled()
    models, paths = [], [str(tmp_path / f"{absent}.txt") for absent in ("low", "high")]
    for absent, path in zip(("low", "high"), paths, strict=True):
        rows = table[table.c != absent]
        rows = rows.assign(c=rows.c.cat.remove_unused_categories())
        models.append(REGRESSORS["lightgbm"]().fit(rows, y[rows.index]))
        models[-1].booster_.save_model(path)
    table.to_csv(tmp_path / "rows.csv", index=False)
    arguments = ["explain", *paths, str(tmp_path / "rows.csv"), "--out", str(tmp_path / "out")]
    assert (run := CliRunner().invoke(main, arguments)).exit_code == 0, run.output
    assert_allclose(
        wf.load(tmp_path / "out").predictions, mean_of(m.predict for m in models)(table)
    )


def test_folds_of_default_catboost_keep_their_exact_values():
    table, y = labelled()
    make = REGRESSORS["catboost"]
    models = [make(cat_features=["c", "k"]).fit(table[i::2], y[i::2]) for i in range(2)]
    assert_enumerates(models, table[:3], table[5:12], mean_of(m.predict for m in models))
    each = [wf.shapley(model, table[:9]).values for model in models]
    assert_allclose(wf.shapley(models, table[:9]).values, np.mean(each, axis=0), atol=1e-9)


def behind_a_lambda(last):
    return make_pipeline(FunctionTransformer(lambda rows: np.cos(rows)), last)


@pytest.mark.parametrize(
    ("lasts", "method"),
    [
        ((REGRESSORS["lightgbm"], REGRESSORS["xgboost"]), "tree"),
        ((REGRESSORS["lightgbm"], Ridge), "tree+linear"),
        ((Ridge, Ridge), "linear"),
    ],
)
def test_members_with_and_without_called_steps_keep_their_closed_forms(lasts, method):
    models = [behind_a_lambda(lasts[0]()).fit(X, Y), lasts[1]().fit(X, 2 - Y)]
    assert_enumerates(models, X[:2], X[5:9], mean_of(m.predict for m in models), method)
    if method == "tree":
        each = [wf.shapley_interactions(model, X[:9]).values for model in models]
        assert_allclose(wf.shapley_interactions(models, X[:9]).values, np.mean(each, 0), atol=1e-9)


def test_the_first_class_of_forests_with_and_without_called_steps():
    forest = RandomForestClassifier(3, random_state=0)
    models = [
        each.fit(X, Y > 0) for each in (behind_a_lambda(clone(forest)), forest, clone(forest))
    ]
    predict = mean_of(lambda rows, m=m: m.predict_proba(rows)[:, 0] for m in models)
    assert_enumerates(models, X[:2], X[5:9], predict, target=False)


@pytest.mark.parametrize("has_background", [True, False])
def test_an_explainer_serves_members_that_disagree_on_what_is_a_category(has_background, tmp_path):
    table, y = labelled()
    table = table.assign(flag=table.a > 0, band=pd.cut(table.b, 3, labels=[*"zyx"]))
    table = table[["flag", "a", "c", "band"]]
    models = [
        REGRESSORS["lightgbm"]().fit(table, y),
        REGRESSORS["catboost"](cat_features=["flag", "c", "band"]).fit(table, y),
    ]
    explainer = wf.ShapleyExplainer(models, table[:9] if has_background else None)
    expected = mean_of(m.predict for m in models)(table)
    assert_allclose(explainer(table).predictions, expected, atol=1e-9)
    assert_allclose(explainer(table[:5].to_dict("records")).predictions, expected[:5], atol=1e-9)
