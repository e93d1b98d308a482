"""The models, tables and options that programs pass to shap's explainers."""

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestRegressor, VotingClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import whyfast as wf
from tests.oracles.owen import owen_values
from tests.oracles.shapley import interventional_game
from whyfast.compat import shap

X = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 4)), columns=[*"abcd"])
y = 2 * X.a + X.b * X.c
CATBOOST = {"depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def total(explanation):
    return explanation.values.sum(axis=1) + explanation.base_values


@pytest.mark.parametrize("options", [{}, {"approximate": True}])
@pytest.mark.parametrize("has_background", [False, True])
def test_a_dmatrix_keeps_its_levels_and_base_margin(has_background, options):
    frame = X.assign(d=np.array(["Ayr", "Bath", "Cork"])[np.digitize(X.d, [-0.5, 0.5])])

    def matrix(rows):
        typed = rows.astype({"d": "category"})
        return xgboost.DMatrix(
            typed, y[rows.index] + X.d[rows.index], base_margin=rows.b, enable_categorical=True
        )

    booster, later = xgboost.train({}, matrix(frame), 8), matrix(frame[frame.d != "Ayr"])
    found = shap.TreeExplainer(booster, matrix(frame) if has_background else None)(later, **options)
    assert found.feature_names == [*"abcd"]
    assert_allclose(total(found), booster.predict(later), atol=1e-5)


@pytest.mark.parametrize("categories", [None, ["d"]])
def test_a_pool_keeps_its_baseline(categories):
    pool = catboost.Pool(X.assign(d=(X.d > 0) * 1), y, cat_features=categories, baseline=X.b)
    model = catboost.CatBoostRegressor(4, **CATBOOST).fit(pool)
    assert_allclose(total(shap.TreeExplainer(model)(pool)), model.predict(pool), atol=1e-6)


def test_catboosts_own_values_are_checked(monkeypatch):
    pool = catboost.Pool(X.assign(d=(X.d > 0) * 1), y, cat_features=["d"])
    model = catboost.CatBoostRegressor(4, grow_policy="Lossguide", **CATBOOST).fit(pool)
    values = model.get_feature_importance(pool, "ShapValues")
    monkeypatch.setattr(model, "get_feature_importance", lambda *_: 2 * values)
    with pytest.raises(shap.utils._exceptions.ExplainerError, match="do not add up"):
        shap.TreeExplainer(model)(pool)


@pytest.mark.parametrize("rows", [50, 1])
@pytest.mark.parametrize(
    ("model", "target", "margin"),
    [
        (PLSRegression(2), y + 100, lambda model, rows: model.predict(rows)),
        (
            xgboost.XGBRegressor(booster="gblinear"),
            y + 100,
            lambda model, rows: model.predict(rows),
        ),
        (PoissonRegressor(), np.abs(y), lambda model, rows: np.log(model.predict(rows))),
        (SVC(kernel="linear"), np.digitize(y, [-1, 1]), SVC.decision_function),
    ],
)
def test_a_model_with_coefficients_adds_up_to_its_own_margin(model, target, margin, rows):
    table = X + np.array([5, 1, 2, 0])
    found = shap.Explainer(model.fit(table, target), table[:rows])(table[:5])
    assert_allclose(total(found), margin(model, table[:5]), atol=1e-4)


def test_coefficients_that_do_not_give_the_predictions_are_refused():
    class Clipped(Ridge):
        def predict(self, X):
            return super().predict(X).clip(0)

    model = Clipped().fit(X, y)
    with pytest.raises(wf.ModelError, match="does not give its predictions"):
        shap.LinearExplainer(model, X)
    assert_allclose(total(shap.Explainer(model, X[:20])(X[:9])), model.predict(X[:9]), atol=1e-9)


@pytest.mark.parametrize("model", [RandomForestRegressor(2), Ridge()])
def test_a_frame_with_some_other_names_is_refused(model):
    explainer = shap.Explainer(model.fit(X, y), X[:20])
    with pytest.raises(wf.InputError, match="lacks the column 'b'"):
        explainer(X.rename(columns={"b": "B"}))


def test_repeated_names_are_read_by_position():
    frame = X.set_axis([*"aaba"], axis=1)

    def function(rows):
        assert list(rows.columns) == [*"aaba"]
        return rows.to_numpy() @ [1, 2, 3, 4]

    for model in (RandomForestRegressor(2), Ridge()):
        expected = shap.Explainer(model.fit(X.to_numpy(), y), X.to_numpy()[:9])(X.to_numpy())
        found = shap.Explainer(model, frame[:9])(frame)
        assert found.feature_names == [*"aaba"]
        assert_allclose(found.values, expected.values)
    found = shap.Explainer(function, frame[:9])(frame[:2])
    assert_allclose(found.values, (X[:2] - X[:9].mean()) * [1, 2, 3, 4])


def test_approximate_in_the_constructor_has_no_effect():
    model = xgboost.XGBRegressor(n_estimators=5).fit(X, y)
    with pytest.warns(DeprecationWarning, match="no effect"):
        explainer = shap.TreeExplainer(model, approximate=True)
    assert_allclose(explainer.shap_values(X), wf.shapley(model, X).values)


@pytest.mark.parametrize("is_bare", [False, True])
def test_an_early_stopped_model_counts_up_to_its_best_round(is_bare):
    frame = X.assign(d=pd.Categorical(np.where(X.d > 0, "up", "down")))
    model = xgboost.XGBRegressor(early_stopping_rounds=4, learning_rate=1, enable_categorical=True)
    model.fit(frame[:99], (y + X.d)[:99], eval_set=[(frame[99:], y[99:])], verbose=False)
    booster, matrix = model.get_booster(), xgboost.DMatrix(frame, enable_categorical=True)
    explainer, best = shap.TreeExplainer(booster if is_bare else model), model.best_iteration + 1
    for limit, rounds in (None, best), (-1, 0), (best + 2, best + 2), (None, best):
        expected = booster.predict(matrix, pred_contribs=True, iteration_range=(0, rounds))
        assert_allclose(explainer.shap_values(frame, tree_limit=limit), expected[:, :-1], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (MultiOutputRegressor(xgboost.XGBRegressor(n_estimators=3)), X[["a", "b"]]),
        (make_pipeline(StandardScaler(), Ridge()), y),
        (make_pipeline(StandardScaler(), LogisticRegression()), y > 0),
        (GaussianNB(), np.digitize(y, [-1, 1])),
    ],
)
def test_explainer_takes_what_the_native_functions_take(model, target):
    expected = wf.shapley(model.fit(X, target), X[:3], background=X[:20])
    found = shap.Explainer(model, X[:20])(X[:3], check_additivity=False)
    assert_allclose(found.values, expected.values, atol=1e-9)
    assert_allclose(found.base_values, expected.base_values, atol=1e-9)


def test_lists_votes_and_files_of_trees_need_no_background(tmp_path):
    folds = [xgboost.XGBRegressor(n_estimators=3).fit(X[i::2], y[i::2]) for i in range(2)]
    mean = (folds[0].predict(X) + folds[1].predict(X)) / 2
    assert_allclose(total(shap.Explainer(folds)(X)), mean, atol=1e-5)
    folds[0].get_booster().save_model(path := tmp_path / "model.json")
    explainer = shap.Explainer(path)
    assert_allclose(
        explainer.expected_value + explainer.shap_values(X).sum(1), folds[0].predict(X), 0, 1e-5
    )
    members = [(f"tree{depth}", DecisionTreeClassifier(max_depth=depth)) for depth in (2, 3)]
    vote = VotingClassifier(members, voting="soft").fit(X, y > 0)
    assert_allclose(total(shap.Explainer(vote)(X)), vote.predict_proba(X), atol=1e-12)


def test_both_probabilities_of_a_black_box_classifier_are_explained():
    model = GaussianNB().fit(X, y > 0)
    found = shap.Explainer(model, shap.maskers.Partition(X[:20]))(X[:3], main_effects=True)
    assert_allclose(total(found), model.predict_proba(X[:3]), atol=1e-12)
    assert found.main_effects.shape == (3, 4, 2)


def test_errors_name_shaps_arguments():
    wide = np.random.default_rng(0).normal(size=(3, 30))
    with pytest.raises(wf.CostError, match="Raise max_evals") as raised:
        shap.ExactExplainer(lambda rows: rows.prod(axis=1), wide[1:])(wide[:1])
    assert "wf." not in str(raised.value)
    trees = [(f"tree{depth}", DecisionTreeClassifier(max_depth=depth)) for depth in (2, 3)]
    with pytest.raises(wf.InputError, match="pass data="):
        shap.TreeExplainer(VotingClassifier(trees).fit(X, y > 0))(X)
    with pytest.raises(wf.InputError, match=r"shape is \(3, 10, 3\). Flatten"):
        shap.KernelExplainer(np.sum, wide.reshape(3, 10, 3))


def test_a_dictionary_of_trees_has_probabilities():
    stump = {
        "children_left": np.array([1, -1, -1]),
        "children_right": np.array([2, -1, -1]),
        "children_default": np.array([2, -1, -1]),
        "features": np.array([0, -2, -2]),
        "thresholds": np.array([0.0, -2, -2]),
        "values": np.array([[0.0], [-1], [2]]),
        "node_sample_weight": np.array([2.0, 1, 1]),
    }
    model = {"trees": [stump], "base_offset": 0.5, "tree_output": "log_odds"}
    expected = expit(np.where(X.a <= 0, -0.5, 2.5))
    found = shap.TreeExplainer(model, X[:50], "probability")(X)
    assert_allclose(found.values[:, 0], expected - expected[:50].mean(), atol=1e-6)
    assert_allclose(found.values[:, 1:], 0, atol=1e-12)


def test_a_list_of_single_trees_gives_its_forests_values():
    forest = RandomForestRegressor(3, max_depth=4).fit(X, y)
    trees = [shap.explainers._tree.SingleTree(m.tree_, scaling=1 / 3) for m in forest.estimators_]
    assert_allclose(shap.Explainer(trees)(X).values, shap.Explainer(forest)(X).values, atol=1e-12)


def test_a_partition_tree_gives_its_owen_values():
    table = X.to_numpy()

    def product(rows):
        return np.asarray(rows).prod(axis=1)

    expected = owen_values(interventional_game(product, table, 0, table[1:9])[0], [[0, 3], [1, 2]])
    for background, tree in (
        (table[1:9], {"first": [0, 3], "second": [1, 2]}),
        (X[1:9], {"first": [*"ad"], "second": [*"bc"]}),
        (X[1:9], np.array([[0, 3, 0, 2], [1, 2, 0, 2], [4, 5, 0, 4.0]])),
    ):
        found = shap.PartitionExplainer(product, background, partition_tree=tree)(X[:1])
        assert_allclose(found.values[0], expected, atol=1e-12)


def test_options_at_shaps_defaults_are_taken():
    model, background = Ridge().fit(X, y), X[:9]
    expected = (X[:2] - background.mean()) * model.coef_
    defaults = {"main_effects": False, "error_bounds": False, "batch_size": "auto", "outputs": None}
    for explainer in (
        shap.LinearExplainer(model, background),
        shap.AdditiveExplainer(model.predict, background, link=None),
        shap.PartitionExplainer(model.predict, background, partition_tree=None),
        shap.CoalitionExplainer(model.predict, background, partition_tree={"x": [*"ab"]}),
    ):
        assert_allclose(explainer(X[:2], max_evals="auto", **defaults).values, expected)
        assert_allclose(explainer(X[:2], main_effects=True).main_effects.squeeze(), expected)
    kernel = shap.KernelExplainer(model.predict, background)
    assert_allclose(kernel.shap_values(X[:2], gc_collect=True, check_additivity=False), expected)


def test_the_logit_link_of_a_classifiers_margin_is_that_margin():
    for model in LogisticRegression(), xgboost.XGBClassifier(n_estimators=3):
        found = shap.Explainer(model.fit(X, y > 0), X[:20], link=shap.links.logit)(X)
        assert_allclose(expit(total(found)), model.predict_proba(X)[:, 1], atol=1e-6)


def test_text_and_image_explainers_keep_nothing_of_a_model_that_is_refitted():
    weight = np.ones(1)
    texts = shap.Explainer(lambda x: weight * [t.count("good") for t in x], shap.maskers.Text())
    images = shap.Explainer(
        lambda x: weight * x.sum(axis=(1, 2, 3)), shap.maskers.Image(0, (4, 4, 3))
    )
    for weight[0] in 1, 5:
        assert_allclose(texts(["a good film"]).values[0], [0, weight[0], 0])
        assert_allclose(images(np.ones((1, 4, 4, 3))).values, weight[0])
