import io
import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, logit
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

import whyfast as wf
from tests.oracles.owen import owen_values
from tests.oracles.shapley import game_values, interventional_game
from whyfast.compat import shap

X = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 4)), columns=[*"abcd"])
y = 2 * X.a + X.b * X.c
ROWS, BACKGROUND = X.to_numpy()[:2], X.to_numpy()[2:10]


def curved(rows):
    return expit(rows[:, 0] * rows[:, 1] * rows[:, 2] + rows[:, 3])


def truth(predict, link=lambda mean: mean, weights=None):
    game = interventional_game(predict, ROWS, 0, BACKGROUND, weights)[0]
    return game_values(lambda coalition: link(game(coalition)), 4)


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(4, max_depth=3, random_state=0).fit(X, y > 0)


def test_a_forest_has_values_for_both_classes_that_may_be_written_to(forest):
    explainer = shap.Explainer(forest)
    before, found = explainer.expected_value, explainer(X)
    assert type(explainer) is shap.TreeExplainer
    assert_allclose(found.values.sum(axis=1) + before, forest.predict_proba(X), atol=1e-12)
    assert found.feature_names == [*"abcd"]
    assert explainer.shap_values(X.iloc[0]).shape == (4, 2)
    assert explainer.shap_interaction_values(X[:3]).shape == (3, 4, 4, 2)
    shap.TreeExplainer(DecisionTreeRegressor().fit(X, y)).shap_values(X)[0] = 0


def test_values_follow_the_columns_of_a_shuffled_or_renamed_frame(forest):
    explainer = shap.TreeExplainer(forest, X)
    values = explainer.shap_values(X)
    shuffled = explainer.shap_values(X[[*"dcba"]].assign(id=1))
    assert_array_equal(shuffled, np.hstack([values[:, ::-1], 0 * values[:, :1]]))
    assert_array_equal(explainer.shap_values(X.set_axis(range(4), axis=1)), values)


def test_the_background_is_whole_unless_max_samples_is_given():
    column = np.arange(1000.0)[:, None]
    assert shap.Explainer(np.ravel, column)(column[:1]).base_values == pytest.approx(499.5)
    cut = shap.Explainer(np.ravel, shap.maskers.Independent(column, max_samples=10))
    assert cut(column[:1]).base_values == pytest.approx(shap.sample(column, 10).mean())


def test_no_feature_is_zeroed_unless_l1_reg_is_given():
    weights = np.arange(1.0, 21)
    explainer = shap.KernelExplainer(lambda rows: rows @ weights, np.zeros((1, 20)))
    assert_allclose(explainer.shap_values(np.ones(20)), weights)
    sparse = explainer.shap_values(np.ones(20), l1_reg="num_features(2)")
    assert_allclose(sparse, [0] * 18 + [19 + 85.5, 20 + 85.5])


def test_a_tree_models_bound_method_gets_tree_shap():
    wide = np.random.default_rng(0).normal(size=(80, 30))
    model = GradientBoostingRegressor(n_estimators=5).fit(wide, wide[:, :9].prod(axis=1))
    found = shap.KernelExplainer(model.predict, wide).shap_values(wide[:3], nsamples=1)
    assert_allclose(found, wf.shapley(model, wide[:3], background=wide).values, atol=1e-14)


@pytest.mark.parametrize("name", ["Kernel", "Sampling", "Exact", "Permutation"])
def test_few_features_give_exact_shap_values(name):
    found = getattr(shap.explainers, name)(curved, BACKGROUND)(ROWS)
    assert_allclose(found.values[0], truth(curved), atol=1e-12)


def test_a_link_applies_to_the_weighted_mean():
    summary = shap.utils._legacy.DenseData(BACKGROUND, [*"abcd"], None, np.arange(1, 9))
    explainer = shap.KernelExplainer(curved, summary, link="logit")
    assert_allclose(explainer.shap_values(ROWS)[0], truth(curved, logit, summary.weights))
    plain = shap.ExactExplainer(curved, BACKGROUND, shap.links.logit, linearize_link=False)
    assert_allclose(plain(ROWS).values[0], truth(curved, logit))


def test_a_linearised_link_keeps_a_logistic_model_additive():
    model = LogisticRegression().fit(X.to_numpy(), y > 0)
    found = shap.Explainer(model.predict_proba, BACKGROUND, link=shap.links.logit)(ROWS)[..., 1]
    assert_allclose(found.values[1] - found.values[0], model.coef_[0] * (ROWS[1] - ROWS[0]))
    assert_allclose(found.base_values, logit(model.predict_proba(BACKGROUND)[:, 1].mean()))


def test_a_clustering_gives_owen_values_and_the_extras_of_a_call():
    merges = np.array([[0, 3, 0, 2], [1, 4, 0, 3], [2, 5, 0, 4.0]])
    game = interventional_game(curved, ROWS, 0, BACKGROUND)[0]
    for kind in (shap.PartitionExplainer, shap.ExactExplainer, shap.PermutationExplainer):
        explainer = kind(curved, shap.maskers.Partition(BACKGROUND, clustering=merges))
        found = explainer(ROWS, main_effects=True, error_bounds=True, batch_size=3)
        assert_allclose(found.values[0], owen_values(game, [2, [1, [0, 3]]]), atol=1e-12)
    assert_allclose(
        found.main_effects[0], [game(frozenset([i])) - game(frozenset()) for i in range(4)]
    )
    assert_array_equal(found.error_std, np.zeros((2, 4)))


def test_tree_limit_explains_the_first_trees():
    booster = xgboost.train({}, xgboost.DMatrix(X, y), 6)
    explainer = shap.TreeExplainer(booster)
    expected = booster.predict(xgboost.DMatrix(X), pred_contribs=True, iteration_range=(0, 2))
    assert_allclose(explainer.shap_values(X, tree_limit=2), expected[:, :-1], atol=1e-5)
    assert explainer.expected_value == pytest.approx(expected[0, -1], abs=1e-5)
    model = lightgbm.LGBMClassifier(n_estimators=4, verbose=-1).fit(X, np.digitize(y, [-1, 1]))
    expected = model.predict(X, pred_contrib=True, num_iteration=2).reshape(-1, 3, 5)[..., :4]
    found = shap.TreeExplainer(model).shap_values(X, tree_limit=2)
    assert_allclose(found, expected.swapaxes(1, 2), atol=1e-12)


def test_approximate_gives_saabas_values():
    booster = xgboost.train({}, xgboost.DMatrix(X, y), 3)
    expected = booster.predict(xgboost.DMatrix(X), pred_contribs=True, approx_contribs=True)
    found = shap.TreeExplainer(booster).shap_values(xgboost.DMatrix(X), approximate=True)
    assert_allclose(found, expected[:, :-1], atol=1e-5)


def test_path_dependent_values_take_their_covers_from_a_background():
    stump = DecisionTreeRegressor(max_depth=1).fit(X, y)
    explainer = shap.TreeExplainer(stump, X[:20], feature_perturbation="tree_path_dependent")
    assert_allclose(explainer.shap_values(X)[:, 0], stump.predict(X) - stump.predict(X[:20]).mean())


def test_a_dictionary_of_a_models_own_arrays_gives_its_values():
    explainer = shap.TreeExplainer(GradientBoostingRegressor(n_estimators=3).fit(X, y))
    trees = {
        "trees": [vars(tree) for tree in explainer.model.trees],
        "base_offset": explainer.model.base_offset,
    }
    found, expected = shap.TreeExplainer(trees)(ROWS), explainer(X[:2])
    assert_allclose(found.values, expected.values)
    assert_allclose(found.base_values, expected.base_values)


def test_probabilities_and_losses_get_their_own_shapley_values():
    model = xgboost.XGBClassifier(n_estimators=4).fit(X.to_numpy(), y > 0)
    found = shap.TreeExplainer(model, BACKGROUND, "predict_proba").shap_values(ROWS)
    assert_allclose(found[0], truth(model.predict_proba), atol=1e-6)
    explainer = shap.TreeExplainer(model, BACKGROUND, "log_loss")
    losses = truth(lambda rows: -np.log(model.predict_proba(rows)[:, 0]))
    assert_allclose(explainer.shap_values(ROWS, [0, 1])[0], losses, atol=1e-6)
    assert explainer.expected_value(0) == pytest.approx(
        -np.log(model.predict_proba(BACKGROUND)[:, 0]).mean(), rel=1e-5
    )


def test_the_log_loss_of_a_dmatrix_adds_up():
    booster = xgboost.XGBClassifier(n_estimators=4).fit(X.to_numpy(), y > 0).get_booster()
    explainer, rows = shap.TreeExplainer(booster, BACKGROUND, "log_loss"), xgboost.DMatrix(ROWS)
    totals = explainer.shap_values(rows, [1, 1]).sum(axis=1) + explainer.expected_value(1)
    assert_allclose(totals, -np.log(booster.predict(rows)), atol=1e-6)
    with pytest.raises(ValueError, match='"log_loss" needs y'):
        explainer.shap_values(rows)


def test_a_pool_with_categories_has_the_values_of_its_frame():
    frame = X.assign(d=np.where(X.d > 0, "up", "down"))
    model = catboost.CatBoostRegressor(
        3, depth=3, verbose=0, allow_writing_files=False, thread_count=1
    )
    pool = catboost.Pool(frame, y + X.d, cat_features=["d"])
    explainer = shap.TreeExplainer(model.fit(pool))
    before, found = explainer.expected_value, explainer(pool)
    assert_allclose(found.values, explainer.shap_values(frame), atol=1e-9)
    assert_allclose(before + found.values.sum(axis=1), model.predict(frame))


def test_a_masked_model_gives_each_masks_mean_output():
    masker = shap.maskers.Independent(BACKGROUND)
    game = shap.utils.MaskedModel(curved, masker, shap.links.identity, True, ROWS[0])
    expected = curved(BACKGROUND).mean(), curved(ROWS)[0]
    assert_allclose(game(np.array([[False] * 4, [True] * 4])), expected)
    assert_allclose(
        game.main_effects([2])[1:3], [0, game(np.eye(4), batch_size=3)[2] - expected[0]]
    )
    assert list(game.varying_inputs()) == [0, 1, 2, 3]


def test_linear_values_are_weights_times_distances_from_the_mean():
    model = Ridge().fit(X, y)
    found = shap.Explainer(model, X[[*"dcba"]])(X[[*"bacd"]])
    assert_allclose(found.values, ((X - X.mean()) * model.coef_)[[*"bacd"]], atol=1e-12)


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_array, pd.DataFrame])
def test_linear_values_are_the_native_ones(form, outputs):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(30, 4)) * (rng.random((30, 4)) < 0.5)
    model = Ridge().fit(table, rng.normal(size=(30, outputs)))
    found = shap.LinearExplainer(model, form(table[:20]))(form(table))
    expected = wf.shapley(model, table, background=table[:20])
    assert_allclose(found.values, expected.values, atol=1e-12)
    assert_allclose(found.base_values, expected.base_values, atol=1e-12)


def test_a_linear_explainer_reads_columns_by_name_and_refuses_what_is_no_number():
    model = Ridge().fit(X, X["a"] - X["c"])
    explainer = shap.LinearExplainer(model, X[[*"dcba"]])
    found = explainer.shap_values(X.assign(e="text")[[*"ebacd"]])
    assert_allclose(found, ((X - X.mean()) * model.coef_).assign(e=0)[[*"ebacd"]], atol=1e-12)
    assert_allclose(explainer.shap_values(X.iloc[0][[*"bacd"]]), found[0, 1:])
    with pytest.raises(wf.InputTypeError, match="must hold numbers"):
        explainer(X.assign(a="text"))
    with pytest.raises(wf.InputError, match="has 1 columns"):
        explainer(ROWS[:, :1])
    with pytest.raises(wf.InputError, match="only finite values"):
        shap.LinearExplainer(model, X.assign(a=np.nan))


@pytest.mark.parametrize("options", [{}, {"approximate": True}, {"tree_limit": 3}])
def test_what_an_explainer_was_asked_before_does_not_change_its_values(options):
    table = np.where(np.abs(X) < 0.5, 0, X)
    model = xgboost.XGBRegressor(n_estimators=6, max_depth=3).fit(sparse.csr_matrix(table), y)
    used = shap.TreeExplainer(model)
    assert np.isfinite(used.expected_value)
    for rows in table[:9], table[9:18], sparse.csr_matrix(table[:9]), pd.DataFrame(table), table[0]:
        expected = shap.TreeExplainer(model).shap_values(rows, **options)
        assert_allclose(used.shap_values(rows, **options), expected, atol=1e-12)
    restored = pickle.loads(pickle.dumps(used))
    assert_allclose(restored.shap_values(rows, **options), expected, atol=1e-12)


def test_imputed_linear_values_are_those_of_the_gaussian_game():
    weights, root = np.array([1.0, -2, 0, 3]), np.random.default_rng(0).normal(size=(4, 4))
    covariance, x = root @ root.T, ROWS[0]

    def coalition_value(coalition):
        known = sorted(coalition)
        return (
            weights
            @ covariance[:, known]
            @ np.linalg.solve(covariance[np.ix_(known, known)], x[known])
        )

    masker = shap.maskers.Impute({"mean": np.zeros(4), "cov": covariance})
    assert_allclose(
        shap.LinearExplainer((weights, 5), masker).shap_values(x),
        game_values(coalition_value, 4),
        atol=1e-3,
    )


def test_texts_of_different_lengths_are_explained_by_token():
    def model(texts):
        return np.array([[text.count("good"), -2 * text.count("bad")] for text in texts])

    explainer = shap.Explainer(model, shap.maskers.Text(), output_names=["up", "down"])
    found = explainer(["a good film", "good, not bad at all", "bad"])
    assert found.shape == (3, None, 2)
    assert [*found[1].data] == ["good, ", "not ", "bad ", "at ", "all"]
    assert_array_equal(found[1, :, "down"].values, [0, 0, -2, 0, 0])
    assert found[:, :, "up"].sum(0)["good"].values == 1


def test_an_image_is_explained_for_its_top_outputs():
    def model(images):
        return np.column_stack([images[:, 0, 0, 0], 2 * images[:, 5, 2].sum(axis=1)])

    explainer = shap.Explainer(model, shap.maskers.Image(0, (8, 8, 3)), output_names=["cat", "dog"])
    found = explainer(np.ones((1, 8, 8, 3)), outputs=shap.Explanation.argsort.flip[:1])
    expected = np.zeros((1, 8, 8, 3, 1))
    expected[0, 5, 2] = 2
    assert_allclose(found.values, expected)
    assert found.output_names == ["dog"]


def test_a_function_masker_and_a_composite_one_hide_what_they_say():
    found = shap.Explainer(lambda rows: rows.sum(axis=1), lambda mask, x: (x * mask)[None])(X[:2])
    assert_allclose(found.values, ROWS)
    masker = shap.maskers.Composite(shap.maskers.Independent(0 * ROWS), shap.maskers.Fixed())
    scaled, _ = shap.Explainer(lambda rows, scale: rows.sum(axis=1) * scale, masker)(ROWS, [2, 3])
    assert_allclose(scaled.values, ROWS * [[2], [3]])


def test_explainers_survive_saving_and_pickling(forest):
    for explainer in (
        shap.Explainer(lambda rows: curved(rows), BACKGROUND, link=shap.links.logit),
        shap.KernelExplainer(curved, BACKGROUND),
    ):
        stream = io.BytesIO()
        explainer.save(stream)
        stream.seek(0)
        assert_array_equal(shap.Explainer.load(stream)(ROWS).values, explainer(ROWS).values)
    for explainer in (
        shap.Explainer(forest),
        shap.Explainer(forest.predict_proba, X),
        shap.Explainer(Ridge().fit(X, y), X),
    ):
        values = explainer(X[:2]).values
        assert_array_equal(pickle.loads(pickle.dumps(explainer))(X[:2]).values, values)


@pytest.mark.parametrize(
    "call",
    [
        lambda forest: shap.TreeExplainer(forest, link=shap.links.logit),
        lambda forest: shap.TreeExplainer(forest, model_output="probability"),
        lambda forest: shap.TreeExplainer(forest, X, "probability").shap_values(X, tree_limit=1),
        lambda forest: shap.TreeExplainer(Ridge().fit(X, y)),
        lambda forest: shap.Explainer(curved, BACKGROUND, colour="red"),
        lambda forest: shap.Explainer(curved, BACKGROUND)(ROWS, fixed_context=1),
        lambda forest: shap.Explainer(curved, BACKGROUND, algorithm="deep"),
        lambda forest: shap.KernelExplainer(curved, BACKGROUND).shap_values(ROWS, nsample=5),
        lambda forest: shap.ExactExplainer(curved, BACKGROUND)(ROWS, max_evals=2),
    ],
)
def test_what_is_not_covered_raises(forest, call):
    with pytest.raises((wf.WhyfastError, TypeError)):
        call(forest)


def test_the_cheapest_actions_are_found():
    class Add(shap.actions.Action):
        def __init__(self, step, cost):
            self.step, self.cost = step, cost

        def __call__(self, total):
            total[0] += self.step

    choices = [[Add(3, 9), Add(1, 1)], Add(2, 3), Add(4, 5)]
    found = shap.ActionOptimizer(lambda total: total[0] >= 5, choices)([0])
    assert [action.cost for action in found] == [1, 5]
