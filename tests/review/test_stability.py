from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import whyfast as wf

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 5)), columns=list("abcde"))
Y = 3 * X.a + X.b + X.c * X.d + RNG.normal(size=300)
FORESTS = [RandomForestRegressor(2, max_depth=4, random_state=i).fit(X, Y) for i in range(4)]


def reasons(row, top, direction):
    kept = [j for j in np.argsort(-abs(row)) if {"any": abs(row[j]), "up": row[j]}[direction] > 0]
    return {(X.columns[j], row[j] > 0) for j in kept[:top]}


@pytest.mark.parametrize("direction", ["any", "up"])
def test_agreement_and_swaps_are_those_of_each_pair_of_models(direction):
    rows, weights = X[:60], np.arange(60) / 1770
    values = np.array([wf.shapley(model, rows).values for model in FORESTS])
    same, swaps = np.zeros((60, 3)), Counter()
    for first, second in combinations(values, 2):
        for i in range(60):
            for top in (1, 2, 3):
                a, b = reasons(first[i], top, direction), reasons(second[i], top, direction)
                same[i, top - 1] += (a == b) / 6
            for pair in ((lost, gained) for lost, _ in a - b for gained, _ in b - a):
                swaps[tuple(sorted(pair))] += weights[i] / 6
    result = wf.stability(FORESTS, rows, top=3, direction=direction, sample_weight=weights)
    assert_allclose(result.row_agreement, same[:, 2])
    assert_allclose(result.agreement_by_rank, weights @ same)
    assert result.unanimous == pytest.approx(weights @ (same[:, 2] > 0.99))
    assert {swap[:2]: swap.share for swap in result.swaps} == pytest.approx(dict(+swaps))
    assert_allclose(result.values, values.mean(axis=0), atol=1e-12)
    assert_allclose(result.spreads, values.std(axis=0, ddof=1), atol=1e-12)
    assert_allclose(result.importances, weights @ abs(values))
    correlations = [spearmanr(a, b)[0] for a, b in combinations(result.importances, 2)]
    assert result.rank_correlation == pytest.approx(np.mean(correlations))


def test_copies_of_one_model_agree_everywhere():
    result = wf.stability(FORESTS[:1] * 3, X, top=9)
    assert (result.top, result.swaps, result.ranking_agreement) == (5, [], 1)
    assert_allclose([result.agreement, result.unanimous, result.overlap], 1)


def test_twin_columns_trade_places_until_they_are_a_group():
    twins = X.assign(twin=X.a + 1e-3 * X.e)
    models = [RandomForestRegressor(1, max_depth=4, random_state=i).fit(twins, Y) for i in range(6)]
    apart = wf.stability(models, twins, top=1)
    assert apart.swaps[0][:2] == ("a", "twin")
    grouped = wf.stability(models, twins, top=1, groups=wf.feature_groups(twins))
    assert grouped.agreement > apart.agreement + 0.2


def test_models_that_need_a_background_get_x_and_may_read_other_columns():
    models = [LinearRegression().fit(X[own], Y) for own in (["b", "a"], ["a", "c"])]
    result = wf.stability(models, X, top=1)
    own = wf.shapley(models[1], X, background=X).importance().values
    assert result.feature_names == ["b", "a", "c"]
    assert_allclose(result.importances[1], [0, *own])
    assert_array_equal(result.ranks, [[2, 1, 3], [3, 1, 2]])


def test_models_on_different_scales_are_compared_in_probabilities():
    models = [each.fit(X, Y > 0) for each in (RandomForestClassifier(2), LogisticRegression())]
    assert wf.stability(models, X[:20]).scale == "probability"


def test_each_row_is_explained_for_its_own_class():
    labels = np.array(list("xyz"))[np.digitize(Y, [-1, 1])]
    models = [RandomForestClassifier(3, max_depth=3, random_state=i).fit(X, labels) for i in (0, 1)]
    classes = np.mean([model.predict_proba(X) for model in models], axis=0).argmax(axis=1)
    expected = wf.shapley(models, X).values[np.arange(300), :, classes]
    assert_allclose(wf.stability(models, X).values, expected, atol=1e-12)


def test_the_plot_has_a_dot_for_each_model_and_feature():
    result = wf.stability(FORESTS, X)
    dots = result.plot().collections[1].get_offsets()
    assert_allclose(np.sort(dots[:, 0]), np.sort(result.importances.ravel()))


def test_bad_models_are_named():
    with pytest.raises(wf.InputTypeError, match="list of fitted models"):
        wf.stability(FORESTS[0], X)
    with pytest.raises(wf.InputError, match="two or more"):
        wf.stability(FORESTS[:1], X)
    with pytest.raises(wf.InputError, match="target="):
        wf.stability([LinearRegression().fit(X, X[["a", "b"]])] * 2, X)
