"""Values through a link, from the model's parts, against enumeration with its own predictions."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
)
from sklearn.tree import DecisionTreeClassifier

import whyfast as wf
from tests.oracles import shapley as oracle


def table(width, rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    X[:, 1] = X[:, 1] > 0
    score = X @ rng.normal(size=width) / np.sqrt(width) + X[:, 0] * X[:, 2]
    return X, score + rng.normal(size=rows) / 2


def booster(**options):
    return lightgbm.LGBMClassifier(**{"n_estimators": 25, "verbose": -1, "n_jobs": 1} | options)


def forest():
    return RandomForestClassifier(10, random_state=0)


def with_ratio(X):
    return np.c_[X, X[:, 0] * X[:, 2] / (1 + X[:, 4] ** 2)]


CLASSIFIERS = {
    "booster": booster,
    "steep sigmoid": lambda: booster(sigmoid=2.5),
    "half log-odds": lambda: GradientBoostingClassifier(loss="exponential", n_estimators=15),
    "logistic": LogisticRegression,
    "splines": lambda: make_pipeline(SplineTransformer(), LogisticRegression()),
    "products": lambda: make_pipeline(PolynomialFeatures(2), LogisticRegression()),
    "three-way term": lambda: make_pipeline(FunctionTransformer(with_ratio), LogisticRegression()),
    "sigmoid calibration": lambda: CalibratedClassifierCV(booster(), cv=3),
    "isotonic calibration": lambda: CalibratedClassifierCV(booster(), method="isotonic", cv=3),
    "calibrated logistic": lambda: CalibratedClassifierCV(LogisticRegression(), cv=3),
    "calibrated forest": lambda: CalibratedClassifierCV(forest(), cv=2),
    "vote": lambda: VotingClassifier(
        [("a", booster()), ("b", forest()), ("c", LogisticRegression())], voting="soft"
    ),
    "stack": lambda: StackingClassifier([("a", booster()), ("b", forest())], cv=2),
}


def probabilities(model):
    return lambda rows: (p := model.predict_proba(rows))[:, 1 if p.shape[1] == 2 else slice(None)]


def assert_exact(a, expected):
    assert (a.method, a.model_rows) == ("exact", 0)
    np.testing.assert_allclose(a.values, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "classes"),
    [(name, 2) for name in CLASSIFIERS]
    + [(name, 3) for name in ("booster", "logistic", "products", "isotonic calibration", "vote")],
)
def test_probability_values_and_interactions_equal_enumeration(name, classes):
    X, score = table(6)
    model = CLASSIFIERS[name]().fit(X, np.digitize(score, [0, 1][: classes - 1]))
    # scikit-learn's trees read float32, and a vote must give all its members the same rows.
    X = X.astype(np.float32).astype(float)
    rows, background, weights = X[:2], X[1:8], np.arange(1.0, 8)
    explainer = wf.ShapleyExplainer(
        model, background, background_weights=weights, output="probability"
    )
    a, predict = explainer(rows), probabilities(model)
    assert_exact(a, oracle.values(predict, rows, background, weights))
    assert_exact(
        explainer.interactions(rows), oracle.interactions(predict, rows, background, weights)
    )
    assert not a.standard_errors.any()
    np.testing.assert_allclose(a.predictions, predict(rows), atol=1e-9)
    np.testing.assert_allclose(
        a.base_values[1], np.average(predict(background), 0, weights), atol=1e-9
    )


@pytest.mark.parametrize(
    "model", [PoissonRegressor(), HistGradientBoostingRegressor(loss="gamma", max_iter=20)]
)
def test_values_through_a_log_link_equal_enumeration(model):
    X, score = table(6)
    model.fit(X, np.exp(score))
    a = wf.shapley(model, X[:3], background=X[3:9], output="prediction")
    assert_exact(a, oracle.values(model.predict, X[:3], X[3:9]))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("make", [booster, forest])
def test_values_of_labels_equal_enumeration(make, classes):
    X, score = table(6)
    model = make().fit(X, np.digitize(score, [0, 1][: classes - 1]))
    a = wf.shapley(model, X[:3], background=X[3:9], output="label")
    assert_exact(a, oracle.values(model.predict, X[:3], X[3:9]))


def test_a_list_of_models_is_exact_in_the_mean_probability_of_the_first_class():
    X, score = table(6)
    folds = [booster().fit(X[i::3], score[i::3] > 0) for i in range(3)]
    a = wf.shapley(folds, X[:3], background=X[3:9], output="probability", target=False)

    def mean(rows):
        return np.mean([fold.predict_proba(rows)[:, 0] for fold in folds], axis=0)

    assert_exact(a, oracle.values(mean, X[:3], X[3:9]))


@pytest.mark.parametrize("encoded", [False, True])
def test_groups_categories_and_missing_values_are_exact(encoded):
    X, score = table(5)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(
        a=np.where(X[:, 3] > 0.5, np.nan, X[:, 0])
    )
    frame["c"] = pd.cut(frame["c"], 6, labels=list("uvwxyz"), ordered=False)
    encoder = make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough")
    model = (make_pipeline(encoder, booster()) if encoded else booster()).fit(frame, score > 0)
    rows, background = frame[:4], frame[4:12]
    a = wf.shapley(
        model, rows, background=background, output="probability", groups={"de": ["d", "e"]}
    )
    assert_exact(
        a, oracle.values(probabilities(model), rows, background, None, [[0], [1], [2], [3, 4]])
    )


@pytest.mark.parametrize("groups", [None, {"ac": ["a", "c"]}, {"ad": ["a", "d"]}])
def test_a_glm_with_interactions_is_exact_through_its_link(groups):
    sm = pytest.importorskip("statsmodels.api")
    X, score = table(4)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(b=np.where(X[:, 1], "yes", "no"))
    data, family = frame.assign(y=np.exp(score / 2).round()), sm.families.Poisson()
    model = sm.formula.glm("y ~ a * b + a * c + d", data, family=family).fit()
    rows, background = frame[:3], frame[3:143]
    options = {"background": background, "groups": groups}
    expected = wf.shapley(lambda X: np.asarray(model.predict(X)), rows, method="exact", **options)
    assert_exact(wf.shapley(model, rows, output="prediction", **options), expected.values)


@pytest.mark.parametrize("make", [booster, LogisticRegression, CLASSIFIERS["three-way term"]])
def test_a_wide_model_is_exact_against_rows_that_differ_in_few_columns(make):
    X, score = table(40, 1500)
    model, background, changed = (
        make().fit(X, score > 0),
        np.tile(X[0], (5, 1)),
        [0, 2, 7, 20, 31, 39],
    )
    background[:, changed] = X[1:6, changed]
    a, others = (
        wf.shapley(model, X[:1], background=background, output="probability"),
        np.ones(40, bool),
    )
    others[changed] = False
    expected = oracle.values(probabilities(model), X[:1], background, None, [[c] for c in changed])
    assert_exact(a[:, changed], expected)
    assert not a.values[:, others].any()


def test_a_path_of_more_features_than_a_pattern_holds_is_exact():
    X = np.vstack([np.eye(18), np.zeros((1, 18))])
    tree = DecisionTreeClassifier(random_state=0).fit(X, np.arange(19) == 18)
    assert tree.get_depth() == 18
    rows, background = X[-1:], (np.random.default_rng(0).random((6, 18)) < 0.3).astype(float)
    expected = wf.shapley(
        lambda X: tree.predict(X) * 1.0, rows, background=background, method="exact"
    )
    assert_exact(wf.shapley(tree, rows, background=background, output="label"), expected.values)


@pytest.fixture(scope="module")
def wide():
    X, score = table(19, 3000)
    return booster(n_estimators=60, learning_rate=0.2).fit(X, score > 0), X


def test_exact_method_enumerates_what_auto_samples(wide):
    model, X = wide
    options = {"background": X[1:41], "output": "probability"}
    exact, sampled = (wf.shapley(model, X[:1], method=m, **options) for m in ("exact", "auto"))
    assert (exact.method, sampled.method, sampled.seed) == ("exact", "sampled", 0)
    assert sampled.converged.all()
    assert np.linalg.norm(sampled.standard_errors) <= 0.01 * np.linalg.norm(sampled.values)
    assert (np.abs(sampled.values - exact.values) < 5 * sampled.standard_errors).all()
    np.testing.assert_allclose(
        sampled.values.sum(1), sampled.predictions - sampled.base_values, atol=1e-12
    )
    # Once more draws would cost more than enumeration, the games are enumerated.
    assert_exact(wf.shapley(model, X[:1], tolerance=1e-6, **options), exact.values)


def test_sampled_values_do_not_depend_on_threads_or_on_other_rows(wide):
    model, X = wide
    options = {"background": X[10:160], "output": "probability", "seed": 3}
    together, alone = (
        wf.shapley(model, X[:7], threads=1, **options),
        wf.shapley(model, X[5:6], threads=3, **options),
    )
    np.testing.assert_array_equal(together.values[5:6], alone.values)
    np.testing.assert_array_equal(together.standard_errors[5:6], alone.standard_errors)
    assert (wf.shapley(model, X[5:6], **options | {"seed": 4}).values != alone.values).any()


def test_exact_values_of_too_many_features_are_refused():
    X, score = table(40)
    model = LogisticRegression().fit(X, score > 0)
    with pytest.raises(wf.CostError, match="differs from the background in up to 40 features"):
        wf.shapley(model, X[:1], background=X[1:9], output="probability", method="exact")


def test_no_rows_give_an_empty_result(wide):
    model, X = wide
    assert wf.shapley(model, X[:0], background=X[:5], output="probability").values.shape == (0, 19)
