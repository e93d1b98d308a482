"""Effects of models that are swept part by part equal those from their own predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline as chain
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, SplineTransformer

import whyfast as wf
from tests.oracles import effects as oracle

rng = np.random.default_rng(0)
X = rng.normal(1, 1, (150, 4)).round(2)
WEIGHTS = rng.uniform(size=len(X))
y = X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + rng.normal(size=len(X)) / 4
CLASSES = np.digitize(y, [1, 2.5])
FOREST = RandomForestClassifier(5, max_depth=4, random_state=0)
MEMBERS = [("forest", FOREST), ("booster", GradientBoostingClassifier(n_estimators=5))]
MEMBERS += [("linear", LogisticRegression())]
BOOSTER = GradientBoostingRegressor(n_estimators=10)


def with_ratio(X):
    return np.column_stack([X[:, 1:3], X[:, 0] / (1 + X[:, 1] ** 2)])


MODELS = {
    "vote": (VotingClassifier(MEMBERS, voting="soft", weights=[3, 2, 1]), CLASSES),
    "vote of two classes": (VotingClassifier(MEMBERS, voting="soft"), y > 1),
    "vote of regressors": (VotingRegressor([("trees", BOOSTER), ("linear", Ridge())]), y),
    "stack": (StackingClassifier(MEMBERS, cv=2), CLASSES),
    "isotonic": (CalibratedClassifierCV(FOREST, method="isotonic", cv=2), y > 1),
    "target": (TransformedTargetRegressor(BOOSTER, func=np.log1p, inverse_func=np.expm1), y**2),
    "splines": (chain(SplineTransformer(), Ridge()), np.column_stack([y, -(y**2)])),
    "splines of classes": (chain(SplineTransformer(), LogisticRegression()), CLASSES),
    "polynomial": (chain(PolynomialFeatures(3), Ridge()), np.column_stack([y, -(y**2)])),
    "ratio": (chain(FunctionTransformer(with_ratio), Ridge()), y),
}


@pytest.fixture(scope="module", params=MODELS)
def model_and_function(request):
    model, target = MODELS[request.param]
    model.fit(X, target)
    if not hasattr(model, "classes_"):
        return model, model.predict
    shown = 1 if len(model.classes_) == 2 else slice(None)
    return model, lambda rows: model.predict_proba(rows)[:, shown]


@pytest.mark.parametrize("individual", [False, True])
def test_partial_dependence_is_the_mean_prediction(model_and_function, individual):
    model, predict = model_and_function
    result = wf.partial_dependence(model, X, sample_weight=WEIGHTS, individual=individual)
    assert result.method != "callback"
    for column in range(X.shape[1]):
        effect = result[f"x{column}"]
        curves = oracle.individual_curves(predict, X, column, effect.grid[::9])
        assert_allclose(effect.values[::9], np.average(curves, axis=0, weights=WEIGHTS), atol=1e-9)
        if individual:
            assert_allclose(effect.individual[:, ::9], curves, atol=1e-9)


def test_interaction_strength_follows_its_definition(model_and_function):
    model, predict = model_and_function
    result = wf.interaction_strength(model, X, sample_weight=WEIGHTS)
    assert_allclose(result.overall[1], oracle.overall_strength(predict, X, 1, WEIGHTS), atol=1e-9)
    assert_allclose(
        result.pairwise[0], oracle.pair_strength(predict, X, [0, 1], WEIGHTS), atol=1e-9
    )


def test_a_curve_is_computed_once_for_each_distinct_value(monkeypatch):
    model = chain(SplineTransformer(), Ridge()).fit(X, y)
    rows = rng.choice(X[:20].ravel(), (5000, 4))
    expected = model.predict(rows)
    explainer, sizes = wf.ShapleyExplainer(model, X), []
    explainer(rows)
    transform = SplineTransformer.transform
    monkeypatch.setattr(
        SplineTransformer, "transform", lambda s, X: sizes.append(len(X)) or transform(s, X)
    )
    assert_allclose(explainer(rows).predictions, expected, atol=1e-9)
    assert 0 < max(sizes) < 1000
