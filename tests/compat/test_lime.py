import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

from whyfast import InputError
from whyfast.compat import UnsupportedError, lime

Tabular = lime.lime_tabular.LimeTabularExplainer
Text = lime.lime_text.LimeTextExplainer
X = np.c_[np.random.default_rng(0).normal(size=(400, 2)), np.arange(400) % 3]
HOSTILE = "<script>$x^$</script>"


def stepped(rows):
    return 3.0 * (rows[:, 0] > np.percentile(X[:, 0], 75)) - 2.0 * (rows[:, 2] == 1)


def praise(texts):
    good = np.array([0.2 + 0.6 * ("good" in text) for text in texts])
    return np.c_[1 - good, good]


def regression(data=X, **options):
    return Tabular(data, "regression", random_state=0, **options)


def test_weights_are_the_steps_of_the_model_under_their_conditions():
    names = {"feature_names": "abc", "categorical_features": [2], "categorical_names": {2: "xyz"}}
    found = regression(**names).explain_instance(np.array([2.0, 0, 1]), stepped, num_features=2)
    cut = np.percentile(X[:, 0], 75)
    assert dict(found.as_list()) == pytest.approx({f"a > {cut:.2f}": 3, "c=y": -2}, abs=0.02)
    assert found.as_map()[0] == [(at, -weight) for at, weight in found.as_map()[1]]
    assert (found.predicted_value, found.min_value, found.max_value) == (1, -2, 3)
    assert_allclose([found.score, *found.local_pred, found.intercept[1]], [1, 1, 0], atol=0.02)


def test_a_native_classifier_has_both_classes_as_a_black_box_one_does():
    model = LogisticRegression().fit(X, X[:, 0] > X[:, 1])
    read, called = (
        Tabular(X, random_state=0).explain_instance(X[0], function, top_labels=2)
        for function in (model.predict_proba, lambda rows: model.predict_proba(rows))
    )
    assert_allclose(read.predict_proba, model.predict_proba(X[:1])[0])
    assert read.available_labels() == [*np.argsort(-read.predict_proba)]
    for label in (0, 1):
        assert_allclose(read.local_exp[label], called.local_exp[label], atol=1e-6)
        assert read.intercept[label] == pytest.approx(called.intercept[label], abs=1e-6)


@pytest.mark.parametrize("unit", [1e-5, 1, 1e9])
@pytest.mark.parametrize("kind", ["quartile", "decile", "entropy"])
def test_printed_conditions_hold_for_their_rows(unit, kind):
    data, labels = X * unit, X[:, 0] > X[:, 1]
    explainer = regression(data, feature_names="abc", discretizer=kind, training_labels=labels)
    found = explainer.explain_rows(data, stepped, num_samples=100)
    for row, explanation in zip(data, found, strict=True):
        assert all(
            eval(text, dict(zip("abc", row, strict=True))) for text, _ in explanation.as_list()
        )


def test_long_sorted_training_data_gives_the_weights_of_all_of_it():
    data = np.linspace(0, 1, 100_000)[:, None]
    found = regression(data).explain_instance([0.9], lambda rows: rows[:, 0])
    assert found.as_list() == [("0 > 0.75", pytest.approx(0.875 - 0.375, abs=0.02))]


def test_a_missing_value_has_its_own_bin():
    data = np.where(X > 1, np.nan, X)
    found = regression(data).explain_instance([np.nan, 0, 0], lambda rows: np.isnan(rows[:, 0]))
    assert found.as_list()[0] == ("0 is missing", pytest.approx(1, abs=0.02))


def test_without_bins_a_weight_is_the_change_for_a_standard_deviation():
    model = LinearRegression().fit(X, 2 * X[:, 1])
    found = regression(discretize_continuous=False).explain_instance(X[0], model.predict)
    assert found.as_list()[0] == ("1", pytest.approx(2 * X[:, 1].std(), rel=0.02))


@pytest.mark.parametrize("row", [[0, 1.5, 0], [0, 0, 0]])
def test_the_zeros_of_a_sparse_row_stay_zero(row):
    def total(rows):
        assert not rows[:, [0, 2]].count_nonzero()
        return np.ravel(rows.sum(axis=1))

    found = regression(sparse.csr_matrix(X)).explain_instance(sparse.csr_matrix([row]), total)
    expected = {"0": 0, "1": X[:, 1].std() * any(row), "2": 0}
    assert dict(found.as_list()) == pytest.approx(expected, abs=0.03)


def test_statistics_stand_in_for_the_training_data():
    whole = regression(categorical_features=[2])
    stats = {name: getattr(whole.discretizer, name) for name in ("means", "stds", "mins", "maxs")}
    stats |= {name: getattr(whole, name) for name in ("feature_values", "feature_frequencies")}
    stats["bins"] = whole.discretizer.cuts
    blind = regression(X[:2] * 0, categorical_features=[2], training_data_stats=stats)
    ours, theirs = (dict(e.explain_instance(X[1], stepped).as_list()) for e in (blind, whole))
    assert ours == pytest.approx(theirs, abs=0.2)


def test_a_series_is_named_by_feature_and_lag():
    series = np.random.default_rng(0).normal(size=(200, 3, 2))
    explainer = lime.lime_tabular.RecurrentTabularExplainer(
        series, "regression", feature_names="uv", discretize_continuous=False
    )
    assert explainer.explain_instance(series[0], lambda s: s[:, 0, 1]).as_list()[0][0] == "v_t-2"


def test_a_seeded_explainer_gives_the_same_answer_twice_and_an_unseeded_one_does_not():
    def twice(explainer):
        return [explainer.explain_instance(X[0], stepped).as_map() for _ in range(2)]

    first, second = twice(regression())
    assert [first, second] == [second, first] == twice(regression())
    first, second = twice(Tabular(X, "regression"))
    assert first != second


def test_a_list_of_categorical_names_leaves_the_codes_as_in_lime():
    flags = np.column_stack([X[:, 0] > 0, X[:, 1]])
    explainer = regression(flags, categorical_features=[0], categorical_names=["member"])
    found = explainer.explain_instance(np.ones(2), lambda rows: rows[:, 0])
    assert found.as_list()[0][0] == "0=1"


def test_an_explanation_pickles_without_its_model():
    found = regression().explain_instance(X[0], lambda rows: stepped(rows))
    copy = pickle.loads(pickle.dumps(found))
    assert (copy.as_list(), copy.max_value) == (found.as_list(), 3)


@pytest.mark.parametrize(
    "options", [{"distance_metric": "cosine"}, {"model_regressor": Ridge(alpha=2)}]
)
def test_unsupported_options_raise(options):
    with pytest.raises(UnsupportedError, match=next(iter(options))):
        regression().explain_instance(X[0], stepped, **options)


def test_bad_inputs_are_refused():
    with pytest.raises(UnsupportedError, match="kernel"):
        Text(kernel=np.exp)
    with pytest.raises(NotImplementedError, match="predict_proba"):
        Tabular(X).explain_instance(X[0], stepped, top_labels=1)
    with pytest.raises(InputError, match="one output"):
        regression().explain_instance(X[0], lambda rows: rows)
    with pytest.raises(InputError, match="2 values"):
        regression().explain_instance(X[0, :2], stepped)
    with pytest.raises(InputError, match="label 2"):
        Text().explain_instance("good", praise, labels=[2])


@pytest.mark.parametrize(
    ("options", "name", "hidden"),
    [
        ({}, "good_2-8", "a ,  film"),
        ({"split_expression": str.split}, "good,_2", "a  good film"),
        ({"bow": False}, "good_2", "a UNKWORDZ, good film"),
    ],
)
def test_a_text_is_divided_and_hidden_as_its_options_say(options, name, hidden):
    def model(texts):
        return praise(["good" * ("good," in text) for text in texts])

    found = Text(random_state=0, **options).explain_instance("a good, good film", model)
    assert found.as_list(positions=True)[0] == (name, pytest.approx(0.6, abs=0.02))
    assert found.domain_mapper.indexed_string.inverse_removing([1]) == hidden


def test_a_text_without_words_has_no_terms():
    assert Text().explain_instance("?!", praise).as_list() == []


def test_pages_and_figures_show_the_terms_and_keep_text_as_text(tmp_path):
    plt = pytest.importorskip("matplotlib.pyplot")
    text = Text(class_names=["no", HOSTILE]).explain_instance(f"good {HOSTILE}", praise)
    row = regression(feature_names=[HOSTILE, "b", "c"]).explain_instance(X[0], stepped)
    for found in (text, row):
        found.save_to_file(tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text("utf-8")
        assert "<script" not in page
        assert "&lt;script&gt;" in page
        figure = found.as_pyplot_figure()
        assert [bar.get_width() for bar in figure.axes[0].patches] == [
            w for _, w in found.as_list()
        ]
        plt.close(figure)


def test_superpixels_keep_their_labels_and_masks_mark_them():
    def scores(images):
        score = 0.5 + 0.4 * images[:, 0, 0, 0] - 0.2 * images[:, 1, 1, 0]
        return np.c_[1 - score, score]

    segments = np.array([[1, 2], [3, 7]])
    found = lime.lime_image.LimeImageExplainer().explain_instance(
        np.full((2, 2), 0.5), scores, hide_color=0, segmentation_fn=lambda _: segments
    )
    assert found.top_labels == [1, 0]
    assert_allclose(found.local_exp[1][:2], [(1, 0.2), (7, -0.1)], atol=0.01)
    image, mask = found.get_image_and_mask(1, hide_rest=True, min_weight=0.05)
    assert_array_equal(mask, [[1, 0], [0, 0]])
    assert_array_equal(image, np.dstack([mask / 2] * 3))
    assert_array_equal(found.get_image_and_mask(1, False, num_features=2)[1], [[1, 0], [0, -1]])


def test_the_pick_covers_different_reasons():
    rows = np.array([[2.0, 0, 0], [2.1, 0, 0], [0, 0, 1], [2.2, 0, 0]])
    explainer = regression(categorical_features=[2])
    pick = lime.submodular_pick.SubmodularPick(
        explainer, rows, stepped, "full", num_exps_desired=2, num_features=1
    )
    assert pick.V[1] == 2
    assert pick.sp_explanations == [pick.explanations[i] for i in pick.V]
