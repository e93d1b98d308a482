import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import is_valid_linkage, linkage, to_tree
from sklearn.ensemble import RandomForestClassifier

import whyfast as wf
from tests.oracles.owen import owen_values
from tests.oracles.shapley import interventional_game
from whyfast._methods.owen.clustering import cluster_by_redundancy
from whyfast._owen.hierarchies import image_hierarchy, text_hierarchy

TREE = [[0, [3, 5]], [1, 2, 6], 4]


def interacting(X):
    return np.column_stack([np.sin(X[:, :4].prod(axis=1)) + X[:, 4] * X[:, 5], X.max(axis=1)])


def tables(seed=0, width=7, rows=6):
    table = np.random.default_rng(seed).integers(-1, 3, (rows + 2, width)).astype(float)
    return table[:2], table[2:]


def nested(node):
    return node.id if node.is_leaf() else [nested(node.left), nested(node.right)]


@pytest.mark.parametrize("method", ["exact", "sampled", "refined"])
def test_values_within_the_budget_equal_the_mean_over_orders(method):
    (X, background), weights = tables(), np.arange(6)
    a = wf.owen(
        interacting,
        X,
        background=background,
        background_weights=weights,
        hierarchy=TREE,
        method=method,
    )
    for row in range(2):
        game = interventional_game(interacting, X, row, background, weights)[0]
        assert_allclose(a.values[row], owen_values(game, TREE), atol=1e-12)
    assert a.method == "owen, exact"
    assert not a.standard_errors.any()


@pytest.mark.parametrize("seed", range(5))
def test_a_linkage_matrix_gives_the_values_of_its_tree(seed):
    X, background = tables(seed)
    merges = linkage(np.random.default_rng(seed).random((7, 2)))
    game, _ = interventional_game(interacting, X, 0, background)
    expected = owen_values(game, nested(to_tree(merges)))
    assert_allclose(
        wf.owen(interacting, X, background=background, hierarchy=merges).values[0],
        expected,
        atol=1e-12,
    )


def test_a_flat_hierarchy_gives_shapley_values_of_a_native_model():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=[*"abcd"])
    forest = RandomForestClassifier(5, random_state=0).fit(X, X.a * X.b * X.c > 0)
    found = wf.owen(forest, X[:3], background=X, hierarchy=["c"])
    assert_allclose(found.values, wf.shapley(forest, X[:3], background=X).values, atol=1e-12)


def test_by_default_correlated_features_form_a_group():
    base = np.random.default_rng(0).normal(size=(40, 2))
    background, X = np.column_stack([base, -base[:, 0]]), np.full((1, 3), 2.0)
    found, expected = (
        wf.owen(lambda X: X.prod(axis=1), X, background=background, hierarchy=hierarchy)
        for hierarchy in (None, [[0, 2], 1])
    )
    assert_allclose(found.values, expected.values)


@pytest.mark.parametrize("budget", [1500, 300], ids=["whole background", "sampled background"])
def test_sampled_values_add_up_and_lie_within_their_standard_errors(budget):
    table = np.random.default_rng(1).normal(size=(41, 7))
    call = {"X": table[:1], "background": table[1:], "hierarchy": TREE}
    exact = wf.owen(interacting, **call).values
    runs = [wf.owen(interacting, **call, budget=budget, seed=seed) for seed in range(60)]
    values, errors = (
        np.array([getattr(a, n) for a in runs]) for n in ("values", "standard_errors")
    )
    assert_allclose(values.sum(axis=2), np.broadcast_to(exact.sum(axis=1), (60, 1, 2)))
    assert (np.abs(values.mean(axis=0) - exact) < 4 * values.std(axis=0) / 60**0.5 + 0.01).all()
    assert 0.6 < (errors**2).sum() / ((values - exact) ** 2).sum() < 1.8
    assert max(a.model_rows for a in runs) <= budget + 45


def test_refinement_finds_one_feature_among_hundreds_for_few_model_rows():
    ones = np.ones((1, 256))
    merges = text_hierarchy([0] * 255)
    a = wf.owen(
        lambda X: X[:, 77],
        ones,
        background=0 * ones,
        hierarchy=merges,
        method="refined",
        budget=1000,
    )
    assert_allclose(a.values[0], np.arange(256) == 77)
    assert a.model_rows <= 1012


def test_what_refinement_does_not_reach_is_shared_evenly_and_not_converged():
    ones = np.ones((1, 4))
    a = wf.owen(
        lambda X: X[:, 0],
        ones,
        background=0 * ones,
        hierarchy=[[0, 1], [2, 3]],
        method="refined",
        budget=2,
    )
    assert_array_equal(a.values, [[0.5, 0.5, 0, 0]])
    assert_array_equal(a.standard_errors, [[0.5, 0.5, np.nan, np.nan]])
    assert not a.converged[0]


@pytest.mark.parametrize(("siblings", "expected"), [("present", [3, 1, 5]), ("absent", [4, 2, 3])])
def test_fixed_siblings_share_what_their_contexts_leave_over(siblings, expected):
    def model(X):
        return 2 * X[:, 0] + X[:, 2] + 6 * X.prod(axis=1)

    ones = np.ones((1, 3))
    a = wf.owen(model, ones, background=0 * ones, hierarchy=[[0, 1], 2], siblings=siblings)
    assert_allclose(a.values[0], expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"hierarchy": [0, [0, 1]]}, wf.InputError, "twice"),
        ({"hierarchy": ["age"]}, wf.InputError, "none of the features"),
        ({"hierarchy": np.zeros((6, 4))}, wf.InputError, "each feature once"),
        ({"hierarchy": np.zeros((2, 4))}, wf.InputError, "shape"),
        ({"hierarchy": "tree"}, wf.InputTypeError, "nested lists"),
        ({"method": "exact", "budget": 5}, wf.CostError, "model rows"),
        ({"budget": 5}, wf.InputError, "too small"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    X, background = tables()
    with pytest.raises(error, match=message):
        wf.owen(interacting, X, background=background, **options)


def test_words_of_a_phrase_share_its_contribution_before_other_sentences_do():
    def model(texts):
        return [float(all(word in text for word in ("not", "bad", "Go"))) for text in texts]

    a = wf.owen_text(model, "not bad. Go")
    assert dict(zip(a.feature_names, a.values, strict=True)) == {
        "not": 0.25,
        "bad": 0.25,
        "Go": 0.5,
    }
    assert [len(one.values) for one in wf.owen_text(model, ["", "a b"])] == [0, 2]


@pytest.mark.parametrize("channels_first", [False, True])
def test_an_images_contribution_lands_on_the_pixels_that_the_model_reads(channels_first):
    image = np.ones((3, 12, 10) if channels_first else (12, 10, 3))

    def model(images):
        return (images[:, :, 5, 7] if channels_first else images[:, 5, 7]).sum(axis=1)

    a = wf.owen_image(model, image, fill=0, channels_first=channels_first, budget=1000)
    assert_allclose(a.heatmap(), 3 * np.outer(np.arange(12) == 5, np.arange(10) == 7))


def test_image_and_text_hierarchies_are_linkage_matrices():
    tiles, merges = image_hierarchy((13, 7), 20)
    assert_array_equal(np.unique(tiles), np.arange(len(merges) + 1))
    assert len(merges) < 20
    assert is_valid_linkage(merges)
    assert nested(to_tree(text_hierarchy([0, 20, 0, 0]))) == [[0, 1], [[2, 3], 4]]


def test_redundancy_joins_features_that_replace_each_other_without_correlation():
    base = np.random.default_rng(0).normal(size=(2000, 2))
    matrix = np.column_stack([base, base[:, 0] ** 2])
    merges = cluster_by_redundancy(matrix, matrix[:, 1:].sum(axis=1), "single", 0)
    assert set(merges[0, :2]) == {0, 2}
    assert merges[0, 2] < 0.3 < 0.9 < merges[1, 2]
