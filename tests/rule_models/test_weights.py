"""A rule model counts a row as often as its weight says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import whyfast as wf
from whyfast import glassbox
from whyfast._surrogate_data import repeat_by_weight

rng = np.random.default_rng(0)
X = rng.integers(0, 10, (300, 3)).astype(float)
MODELS = [
    glassbox.OneRuleClassifier(),
    glassbox.RuleListClassifier(),
    glassbox.RuleSetClassifier(),
    glassbox.RuleFitClassifier(trees=10),
    glassbox.RuleFitRegressor(trees=10),
]


def outputs(model):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_whole_number_weights_equal_repeated_rows(model, classes):
    rng = np.random.default_rng(1)
    y = np.digitize(X[:, 0] + X[:, 1] + rng.normal(size=300), [8, 12][: classes - 1])
    weights = rng.integers(0, 4, 300)
    weighted = clone(model).fit(X, y, sample_weight=weights)
    repeated = clone(model).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(outputs(weighted), outputs(repeated), atol=1e-5)


@pytest.mark.parametrize("scale", [1e-9, 0.37, 1e9])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_the_heavier_rows_decide_whatever_the_weights_scale(model, scale, monkeypatch):
    monkeypatch.setattr("whyfast._surrogate_data._MAX_REPEATED_CELLS", 6000)
    y = 1 * (X[:, 0] > 4)
    weights = scale * np.repeat([1, 0.05, 0.05], 300)
    fitted = clone(model).fit(np.tile(X, (3, 1)), np.concatenate([y, 1 - y, 1 - y]), weights)
    assert_array_equal(fitted.predict(X).round(), y)


def test_each_row_is_repeated_within_one_copy_of_its_share():
    weights = np.random.default_rng(2).exponential(0.1, 500)
    copies = np.bincount(repeat_by_weight(weights, 3), minlength=500)
    assert np.abs(copies - weights / weights.mean()).max() <= 1


def test_muse_finds_and_measures_its_rules_on_the_weighted_rows():
    def model(X):
        return np.where(X[:, 2] > 2, X[:, 0] > 4, X[:, 1] > 4)

    weights = np.where(X[:, 2] > 2, 0, 1 + X[:, 0] / 7)
    summary = wf.muse(model, X, sample_weight=weights)
    assert summary.fidelity == 1
    assert {c.feature for rule in summary.rules for c in rule.conditions} == {"x1"}
    for rule in summary.rules:
        assert rule.coverage == pytest.approx(np.average(rule.covers(X), weights=weights))
