import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.naive_bayes import CategoricalNB, GaussianNB

from whyfast.errors import InputError
from whyfast.glassbox import NaiveBayes

FRUIT = {"banana": (500, 400, 350, 450), "orange": (300, 0, 150, 300), "other": (200, 100, 150, 50)}


def fruit():
    rows = np.vstack([np.arange(total)[:, None] < counts for total, *counts in FRUIT.values()])
    labels = np.repeat(list(FRUIT), [500, 300, 200])
    return pd.DataFrame(rows, columns=["long", "sweet", "yellow"]), labels


@pytest.mark.parametrize("dtype", [bool, int, str])
def test_a_long_sweet_yellow_fruit_gets_the_textbook_scores(dtype):
    X, y = fruit()
    model = NaiveBayes(smoothing=0).fit(X.astype(dtype), y)
    assert_allclose(model.scores(X[:1].astype(dtype)), [[0.252, 0, 0.01875]])
    assert model.predict(X[:1].astype(dtype)) == ["banana"]


def test_evidence_is_the_ratio_of_likelihoods_and_adds_up():
    X, y = fruit()
    model = NaiveBayes(smoothing=0).fit(X, y)
    pair = model.evidence(X[:1], target="banana", against="other")
    assert_allclose(np.exp(pair.values), [[0.8 / 0.5, 0.7 / 0.75, 0.9 / 0.25]])
    assert_allclose(np.exp(pair.predictions), 0.252 / 0.01875)
    assert_allclose(softmax(model.evidence(X).predictions, axis=1), model.predict_proba(X))
    binary = NaiveBayes().fit(X, y == "banana")
    assert_allclose(expit(binary.evidence(X).predictions), binary.predict_proba(X)[:, 1])
    assert_allclose(binary.evidence(X, target=False).values, -binary.evidence(X).values)
    assert "P(long = True)" in str(model)


def test_probabilities_equal_scikit_learns():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 200)
    numbers, codes = rng.normal(y[:, None], size=(200, 3)), rng.integers(0, 4, (200, 2))
    for model, peer, X in [
        (NaiveBayes(), GaussianNB(), numbers),
        (NaiveBayes(categorical=[0, 1]), CategoricalNB(), codes),
    ]:
        assert_allclose(model.fit(X, y).predict_proba(X), peer.fit(X, y).predict_proba(X), 1e-6)


def test_missing_values_and_new_levels_are_no_evidence():
    X = pd.DataFrame(
        {"size": [1, 2, np.nan, 5, 7.0], "kind": ["a", "a", None, "b", "b"], "no": np.nan}
    )
    model = NaiveBayes().fit(X, [0, 0, 0, 1, 1])
    rows = pd.DataFrame({"size": np.nan, "kind": ["new", None], "no": 1.0})
    assert_allclose(model.predict_proba(rows), [[0.6, 0.4]] * 2)


def test_a_row_that_every_class_rules_out_is_refused():
    model = NaiveBayes(smoothing=0).fit([[0, 0], [1, 1]], ["a", "b"])
    with pytest.raises(InputError, match="Set smoothing above 0"):
        model.predict([[0, 1]])


def test_infinite_evidence_from_a_count_of_zero_is_drawn_and_named():
    X = pd.DataFrame({"colour": list("rrggbb"), "long": [0, 1, 0, 1, 1, 1]})
    evidence = NaiveBayes(smoothing=0).fit(X, [0, 0, 0, 1, 1, 1]).evidence(X)
    texts = {text.get_text() for text in evidence[4].plot().texts}
    assert {"+inf", "+1.1", "prediction inf"} <= texts
    for kind in None, "bar", "decision", "force", "heatmap", "scatter", "violin":
        figure = evidence.plot(kind=kind).figure
        figure.canvas.draw()
        drawn = figure.findobj(lambda artist: hasattr(artist, "get_text"))
        assert sum(text.get_text().count("infinite values are drawn at ±3") for text in drawn) == 1
