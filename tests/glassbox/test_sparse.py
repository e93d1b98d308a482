import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from whyfast.errors import InputError
from whyfast.glassbox import SparseLinearRegression, SparseLogisticRegression


def planted(rows=150, width=10, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    y = 3 * X[:, 0] - 2 * X[:, 1] + rng.normal(size=rows)
    return X * rng.uniform(0.1, 100, width) + 5, y


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("width", [10, 200])
@pytest.mark.parametrize("logistic", [False, True])
def test_the_fit_meets_the_conditions_of_optimality(logistic, width, l1_ratio):
    X, y = planted(100, width)
    y = (y > 1) if logistic else y
    kind = SparseLogisticRegression if logistic else SparseLinearRegression
    model = kind(alpha=0.03, l1_ratio=l1_ratio).fit(X, y)
    residuals = y - (model.predict_proba(X)[:, 1] if logistic else model.predict(X))
    weights = model.coef_ * X.std(axis=0)
    gradients = (
        residuals @ StandardScaler().fit_transform(X) / 100 - 0.03 * (1 - l1_ratio) * weights
    )
    assert abs(residuals.mean()) < 1e-5
    assert_allclose(gradients[weights != 0], 0.03 * l1_ratio * np.sign(weights[weights != 0]), 1e-2)
    assert np.abs(gradients).max() < 0.03 * l1_ratio * 1.01


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("classes", [3, 4])
def test_several_classes_meet_the_conditions_of_optimality(classes, l1_ratio):
    X, y = planted(200)
    labels = pd.qcut(y, classes, labels=False)
    model = SparseLogisticRegression(alpha=0.02, l1_ratio=l1_ratio).fit(X, labels)
    residuals = np.eye(classes)[labels] - model.predict_proba(X)
    weights, bound = model.coef_ * X.std(axis=0), 0.02 * l1_ratio
    gradients = residuals.T @ StandardScaler().fit_transform(X) / 200 - (0.02 - bound) * weights
    assert_allclose(residuals.mean(axis=0), 0, atol=2e-4)
    assert_allclose(gradients[weights != 0], bound * np.sign(weights[weights != 0]), 2e-2)
    assert np.abs(gradients).max() < bound * 1.02


def test_several_classes_select_the_planted_terms():
    X, y = planted(300)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-1.5, 1.5])]
    model = SparseLogisticRegression(path_length=10, cv=3, max_terms=4).fit(X, labels)
    assert model.coef_.any(axis=0).tolist() == [True, True] + [False] * 8
    assert model.score(X, labels) > 0.75
    assert model.path_.sizes[model.path_.chosen] == model.size_["terms"] == 4
    assert model.summaries_["high"].values[1] > 0 > model.summaries_["low"].values[1]
    assert str(model).count("terms selected") == 3
    assert_allclose(model.effects(X).predictions, model.decision_function(X))
    assert model.stability(X, labels, resamples=4).values[:2].tolist() == [1, 1]


def test_the_cross_validated_loss_is_that_of_a_pipeline():
    (X, y), folds = planted(), KFold(3)
    path = SparseLinearRegression(cv=folds, path_length=8).fit(X, y).path_
    peer = make_pipeline(StandardScaler(), Lasso(path.alphas[3], tol=1e-9))
    losses = -cross_val_score(peer, X, y, cv=folds, scoring="neg_mean_squared_error")
    assert_allclose(path.losses[3], losses.mean(), rtol=1e-5)
    assert_allclose(path.standard_errors[3], losses.std(ddof=1) / 3**0.5, rtol=1e-3)
    best = path.losses.argmin()
    close = path.losses <= path.losses[best] + path.standard_errors[best]
    assert path.chosen == np.flatnonzero(close)[0]
    assert path.sizes[0] == 0
    assert path.to_frame()["chosen"].sum() == repr(path).count("chosen") == 1


def test_weights_count_in_the_users_own_folds_as_repeated_rows_do():
    (X, y), counts = planted(), np.random.default_rng(1).integers(0, 3, 150)
    rows, thirds = np.repeat(np.arange(150), counts), np.arange(150) % 3
    weighted = SparseLinearRegression(cv=PredefinedSplit(thirds), path_length=6).fit(X, y, counts)
    repeated = SparseLinearRegression(cv=PredefinedSplit(thirds[rows]), path_length=6)
    assert_allclose(weighted.path_.losses, repeated.fit(X[rows], y[rows]).path_.losses, rtol=1e-6)
    assert weighted.stability(X, y, sample_weight=counts, resamples=4).values[0] == 1


@pytest.mark.parametrize("logistic", [False, True])
def test_planted_terms_lead_among_more_features_than_rows(logistic):
    X, y = planted(100, 200)
    kind = SparseLogisticRegression if logistic else SparseLinearRegression
    model = kind(path_length=10, cv=3).fit(X, y > 0 if logistic else y)
    assert model.summary_.terms[:3] == ["intercept", "x0", "x1"]
    assert model.size_["terms"] < 40
    with pytest.raises(InputError, match="no valid standard errors"):
        model.summary_.intervals()


def test_max_terms_caps_the_selection():
    assert SparseLinearRegression(max_terms=1).fit(*planted()).summary_.terms[1:] == ["x0"]


@pytest.mark.parametrize("blur", [0, 0.02])
def test_stability_shows_that_the_choice_between_duplicates_is_arbitrary(blur):
    X, y = planted(300)
    X = pd.DataFrame(X).add_prefix("x")
    X["twin"] = X.x0 + blur * X.x0.std() * np.random.default_rng(1).normal(size=300)
    model = SparseLinearRegression(alpha=0.4).fit(X, y)
    found = model.stability(X, y)
    assert found.values[1] == 1
    assert [pair[:2] for pair in found.rivals] == [("x0", "twin")]
    assert "between x0 and twin is arbitrary" in repr(found)
    assert_array_equal(found.selections, model.stability(X, y).selections)
    alone = SparseLinearRegression(alpha=0.4).fit(X.iloc[:, :10], y).stability(X, y)
    assert alone.score > 0.95 > found.score
    assert not alone.rivals


def test_constant_input_selects_nothing():
    X, y = planted()
    assert_allclose(SparseLinearRegression().fit(X, y * 0 + 0.1).predict(X), 0.1)
    assert_allclose(
        SparseLogisticRegression().fit(X * 0, y > 0).predict_proba(X)[:, 1], (y > 0).mean()
    )
    with pytest.raises(InputError, match="a class has 1 sample"):
        SparseLogisticRegression().fit(X, y == y.max())
