"""`output="rescaled_probability"`, against its definition."""

import lightgbm
import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import whyfast as wf
from tests.oracles import shapley as oracle

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 4))
SCORE = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=400) / 4


def booster(**options):
    return lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1, **options).fit(
        X, SCORE > 0
    )


def rescaled(log_odds, row, background, weights):
    """Each background row's values of the log-odds, times the slope of the sigmoid."""
    own, total = log_odds(row[None])[0], 0
    for other, margin, weight in zip(background, log_odds(background), weights, strict=True):
        slope = (
            (expit(own) - expit(margin)) / (own - margin)
            if own != margin
            else expit(own) * expit(-own)
        )
        total += weight * slope * oracle.values(log_odds, row[None], other[None])[0]
    return total / sum(weights)


@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize("offset", [None, np.array([-2.0, 0.0, 4.0])])
def test_tree_values_equal_the_definition(factor, offset):
    model, background, weights = booster(sigmoid=factor, learning_rate=0.5), X[:30], rng.random(30)
    a = wf.shapley(
        model,
        X[:3],
        background=background,
        background_weights=weights,
        offset=offset,
        output="rescaled_probability",
    )
    assert (a.output, a.scale, a.method) == ("rescaled_probability", "probability", "tree")
    for i, shift in enumerate(np.zeros(3) if offset is None else offset):

        def log_odds(rows, shift=shift):
            return factor * (model.predict(rows, raw_score=True) + shift)

        np.testing.assert_allclose(
            a.values[i], rescaled(log_odds, X[i], background, weights), atol=1e-9
        )
        assert a.predictions[i] == pytest.approx(expit(log_odds(X[i : i + 1]))[0])
        assert a.base_values[i] == pytest.approx(
            np.average(expit(log_odds(background)), 0, weights)
        )


def test_linear_values_equal_the_definition_far_from_the_background():
    model, background = LogisticRegression().fit(X, X[:, 2] > X[:, 3]), X[:60]
    rows = X[60:64] * [[0.01], [1], [10], [300]]
    a = wf.shapley(model, rows, background=background, output="rescaled_probability")
    expected = [rescaled(model.decision_function, row, background, np.ones(60)) for row in rows]
    np.testing.assert_allclose(a.values, expected, rtol=0, atol=1e-9)


def test_the_first_class_has_the_opposite_values():
    explain = {"background": X[:20], "output": "rescaled_probability"}
    second, first = (wf.shapley(booster(), X[:3], target=t, **explain) for t in (True, False))
    np.testing.assert_allclose(first.values, -second.values, atol=1e-9)
    np.testing.assert_allclose(first.predictions, 1 - second.predictions)


def test_a_forest_has_nothing_to_rescale():
    model = RandomForestClassifier(5, random_state=0).fit(X, SCORE > 0)
    a = wf.shapley(model, X[:3], background=X[:20], output="rescaled_probability")
    np.testing.assert_array_equal(a.values, wf.shapley(model, X[:3], background=X[:20]).values)


def test_models_without_one_log_odds_are_refused():
    three = LogisticRegression().fit(X, np.digitize(SCORE, [0, 1]))
    for model in (three, lambda rows: expit(rows[:, 0])):
        with pytest.raises(wf.UnreadableModelError, match='Use output="probability"'):
            wf.shapley(model, X[:3], background=X[:20], output="rescaled_probability")
    with pytest.raises(wf.InputError, match="needs a background"):
        wf.shapley(booster(), X[:3], output="rescaled_probability")
