"""Permutation importance of survival models, against the definition of the concordance index."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import whyfast as wf


class SurvivalAnalysisMixin:
    """Like a model of scikit-survival, with tied predictions."""

    def __init__(self, predicts_risk=True):
        self._predict_risk_score = predicts_risk

    def predict(self, rows):
        return np.round(3 * rows[:, 0]) * (1 if self._predict_risk_score else -1)


def survival_data(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 2))
    times = np.round(rng.normal(size=150) - X[:, 0], seed)
    return X, np.rec.fromarrays([rng.random(150) < 0.6, times]), rng.random(150)


@pytest.mark.parametrize("seed", range(4))
def test_the_index_is_the_weighted_share_of_pairs_in_the_right_order(seed):
    X, y, weights = survival_data(seed)
    events, times, risks = y.f0, y.f1, SurvivalAnalysisMixin().predict(X)
    outlasts = (times > times[:, None]) | (times == times[:, None]) & ~events
    pairs = events[:, None] * outlasts * np.outer(weights, weights)
    expected = np.average((1 + np.sign(risks[:, None] - risks)) / 2, weights=pairs)

    model = SurvivalAnalysisMixin(predicts_risk=seed % 2)
    result = wf.permutation_importance(model, X, y, sample_weight=weights, repeats=30)
    assert_allclose(result.baseline, expected)
    assert_allclose(result.values, [expected - 0.5, 0], atol=0.03)


def test_an_index_without_a_meaning_is_refused():
    X, y, _ = survival_data(0)
    with pytest.raises(wf.InputError, match="a model of scikit-survival"):
        wf.permutation_importance(lambda rows: rows[:, 0], X, y)
    y.f0 = False
    with pytest.raises(wf.InputError, match="No event"):
        wf.permutation_importance(SurvivalAnalysisMixin(), X, y)
