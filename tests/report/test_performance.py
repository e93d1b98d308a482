"""The measures that the pages show, against scikit-learn's."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression, TweedieRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import LinearSVC

import whyfast as wf
from whyfast import _core
from whyfast._methods.performance import Outcomes
from whyfast._models import read_rows
from whyfast._models.task import Task

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(200, 3)), RNG.random(200)
SCORE = X[:, 0] + RNG.normal(size=200)
WEIGHTED = {"sample_weight": WEIGHTS}


def measures(model, y, column):
    table, job = read_rows(model, X), _core.Job(1)
    return Outcomes.of(Task.of(model, table, y, job), table, y, job).measures(column, WEIGHTS)


@pytest.mark.parametrize("borders", [[0], [-1, 1]])
def test_a_class_has_the_measures_of_its_probabilities(borders):
    y = np.array(["a", "b", "c"])[np.digitize(SCORE, borders)]
    model = LogisticRegression().fit(X, y)
    probabilities, is_first = model.predict_proba(X), y == "a"
    assert measures(model, y, 0) == pytest.approx(
        {
            "AUC": metrics.roc_auc_score(is_first, probabilities[:, 0], **WEIGHTED),
            "accuracy": model.score(X, y, **WEIGHTED),
            "log loss": metrics.log_loss(y, probabilities, **WEIGHTED),
            "Brier score": metrics.brier_score_loss(is_first, probabilities[:, 0], **WEIGHTED),
            "actual / predicted": WEIGHTS @ is_first / (WEIGHTS @ probabilities[:, 0]),
        }
    )


def test_accuracy_follows_the_models_own_threshold():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.8).fit(X, SCORE > 0)
    expected = model.score(X, SCORE > 0, **WEIGHTED)
    assert measures(model, SCORE > 0, 1)["accuracy"] == pytest.approx(expected)


def test_scores_are_only_ranked():
    assert list(measures(LinearSVC().fit(X, SCORE > 0), SCORE > 0, 1)) == ["AUC", "accuracy"]


def test_a_function_of_one_probability_is_a_classifier_of_outcomes_of_0_and_1():
    model = LogisticRegression().fit(X, SCORE > 0)
    found = measures(lambda X: model.predict_proba(X)[:, 1], SCORE > 0, 1)
    assert found == pytest.approx(measures(model, SCORE > 0, 1))


@pytest.mark.parametrize("power", [1, 1.5, 2, 3])
def test_counts_and_prices_have_their_deviance(power):
    y = np.exp(SCORE / 2) if power >= 2 else np.floor(np.exp(SCORE))
    model = TweedieRegressor(power=power).fit(X, y)
    name, deviance = next(iter(measures(model, y, 0).items()))
    assert "deviance" in name
    expected = metrics.mean_tweedie_deviance(y, model.predict(X), power=power, **WEIGHTED)
    assert deviance == pytest.approx(expected)


def test_other_regressors_have_their_errors():
    model = LinearRegression().fit(X, SCORE)
    pair = SCORE, model.predict(X)
    assert measures(model, SCORE, 0) == pytest.approx(
        {
            "mean absolute error": metrics.mean_absolute_error(*pair, **WEIGHTED),
            "RMSE": metrics.root_mean_squared_error(*pair, **WEIGHTED),
            "R²": metrics.r2_score(*pair, **WEIGHTED),
        }
    )


def test_an_outcome_that_is_no_class_is_refused():
    with pytest.raises(wf.InputError, match="y holds 'yes'"):
        measures(LogisticRegression().fit(X, SCORE > 0), np.full(200, "yes"), 1)
