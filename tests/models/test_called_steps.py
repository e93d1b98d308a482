"""SHAP values behind steps that are called rather than folded, against enumeration."""

import pickle
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import preprocessing as prep
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer as by_columns
from sklearn.decomposition import PCA, FastICA, KernelPCA, TruncatedSVD
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline as chain, make_union
from sklearn.preprocessing import FunctionTransformer as apply
from sklearn.svm import LinearSVC

import whyfast as wf
from tests.models.steps import (
    FINALS,
    NUMBERS,
    Dummies,
    Winsorizer,
    columnwise,
    date_parts,
    encode,
    one_hot,
    people,
    with_ratio,
)
from tests.oracles import shapley as oracle
from tests.trees.cases import CLASSIFIERS, REGRESSORS, assert_enumerates, assert_predicts, classes
from whyfast._base import slow_path
from whyfast._models.pipeline.dependencies import separating_masks
from whyfast.errors import InputError, ModelError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

X, y = people()
ROWS, BACKGROUND = X[:4], X[10:22]


def text_of(frame):
    return frame["note"].str.upper()


COLUMNWISE = {
    "branches": lambda: [columnwise()],
    "then_scaled": lambda: [columnwise(), prep.MaxAbsScaler()],
    "whole_frame": lambda: [apply(lambda X: X.assign(debt=np.sin(3 * X["debt"]))), encode()],
    "own_dummies": lambda: [Dummies()],
    "tfidf": lambda: [by_columns((TfidfVectorizer(), "note"), ("passthrough", NUMBERS))],
    "sparse": lambda: [
        by_columns((CountVectorizer(), "note"), (Winsorizer(), NUMBERS), sparse_threshold=1)
    ],
    "selected_terms": lambda: [
        by_columns((HashingVectorizer(n_features=64), "note"), (one_hot(), ["town"])),
        SelectKBest(f_regression, k=6),
    ],
    "union": lambda: [
        make_union(chain(apply(text_of), TfidfVectorizer(), TruncatedSVD(3)), Dummies())
    ],
    "nested": lambda: [chain(apply(lambda X: X.fillna({"town": "a"})), chain(columnwise()))],
    "weighted": lambda: [columnwise().set_params(transformer_weights={"winsorizer": 3.0})],
    "records": lambda: [
        apply(lambda X: X[[*NUMBERS, "town"]].fillna("").to_dict("records")),
        DictVectorizer(),
    ],
    "tokens": lambda: [
        apply(lambda X: X.assign(note=X["note"].str.split())),
        by_columns((CountVectorizer(analyzer=list), "note"), ("passthrough", NUMBERS)),
    ],
    "bands": lambda: [
        apply(lambda X: X.assign(town=pd.cut(X["debt"], [0, 1, 2, np.inf]).astype(str))),
        encode(),
    ],
}
DERIVED = {
    "ratio": lambda: [apply(with_ratio), encode("ratio")],
    "ratio_and_text": lambda: [
        apply(with_ratio),
        by_columns((prep.StandardScaler(), ["ratio", "kids"]), (TfidfVectorizer(), "note")),
    ],
    "condition": lambda: [
        apply(lambda X: X.assign(busy=X["kids"] * (X["day"].dt.day_of_week > 3) * (X.town != "e"))),
        encode("busy"),
    ],
    "crossed_labels": lambda: [
        apply(lambda X: X.assign(town=X["town"].fillna("") + X["kids"].astype(str))),
        encode(),
    ],
    "polynomial": lambda: [by_columns((prep.PolynomialFeatures(), NUMBERS))],
    "normalized": lambda: [by_columns((prep.Normalizer(), NUMBERS), (one_hot(), ["town"]))],
    "small_pca": lambda: [
        by_columns((chain(Winsorizer(), PCA(2)), NUMBERS), (one_hot(), ["town"]))
    ],
}


def fitted(steps, final="lightgbm"):
    return chain(*steps, FINALS[final]()).fit(X, y)


def method_of(final):
    return "linear" if final == "linear" else "tree"


@pytest.mark.parametrize("final", ["xgboost", "lightgbm", "linear"])
@pytest.mark.parametrize("steps", [*COLUMNWISE, *DERIVED])
def test_values_equal_enumeration_in_the_original_columns(steps, final):
    model = fitted((COLUMNWISE | DERIVED)[steps](), final)
    result = assert_enumerates(model, ROWS, BACKGROUND, method=method_of(final))
    assert result.model_rows == 0


@pytest.mark.parametrize("final", ["forest", "linear"])
@pytest.mark.parametrize("steps", ["branches", "ratio", "polynomial"])
def test_interactions_and_weighted_groups_equal_enumeration(steps, final):
    model, weights = fitted((COLUMNWISE | DERIVED)[steps](), final), np.arange(12.0)
    found = wf.shapley_interactions(model, ROWS[:2], background=BACKGROUND)
    assert found.method == method_of(final)
    assert_allclose(found.values, oracle.interactions(model.predict, X[:2], BACKGROUND), atol=1e-9)
    groups = {"first": ["debt", "town"], "second": ["income", "note"], "third": ["kids", "day"]}
    found = wf.shapley(
        model, ROWS, background=BACKGROUND, background_weights=weights, groups=groups
    )
    expected = oracle.values(model.predict, ROWS, BACKGROUND, weights, [[0, 1], [2, 3], [4, 5]])
    assert_allclose(found.values, expected, atol=1e-9)


@pytest.mark.parametrize("rows", [1, 3, 400])
def test_path_dependent_values_credit_the_levels_that_the_rows_lack(rows):
    model = fitted([Dummies()])
    by_hand = wf.shapley(model[-1], model[0].transform(X[:rows]), groups={"town": list("abcde")})
    result = wf.shapley(model, X[:rows])
    for name in [*NUMBERS, "town"]:
        assert_allclose(result.to_frame()[name], by_hand.to_frame()[name], atol=1e-12)


@pytest.mark.parametrize("rows", [1, 400])
def test_a_derived_column_needs_a_background_unless_its_inputs_are_one_group(rows):
    model = fitted(DERIVED["ratio"]())
    with pytest.raises(InputError, match=r"background=.*groups="):
        wf.shapley(model, X[:rows])
    result = wf.shapley(model, X[:rows], groups={"money": ["debt", "income"]})
    groups = {"money": [0, 1, 3], "town": list(range(4, 10))}
    by_hand = wf.shapley(model[-1], model[:-1].transform(X[:rows]), groups=groups)
    assert_allclose(result.to_frame()["money"], by_hand.to_frame()["money"], atol=1e-12)


DUMMY_NAMES = pd.get_dummies(X[[*NUMBERS, "town"]]).columns


def reindexed_dummies(X):
    return pd.get_dummies(X[[*NUMBERS, "town"]]).reindex(columns=DUMMY_NAMES, fill_value=False)


def test_levels_are_found_in_the_names_of_reindexed_dummies():
    model = fitted([apply(reindexed_dummies)])
    groups = {"town": [f"town_{level}" for level in "abcde"]}
    by_hand = wf.shapley(model[-1], reindexed_dummies(X[:1]), groups=groups).to_frame()
    assert_allclose(wf.shapley(model, X[:1]).to_frame()[by_hand.columns], by_hand, atol=1e-12)


def test_a_derived_column_that_is_switched_off_in_all_rows_still_needs_a_background():
    model = fitted([apply(lambda X: X[NUMBERS].assign(cost=X["debt"] * (X["kids"] > 0)))])
    with pytest.raises(InputError, match=r"background=.*groups="):
        wf.shapley(model, X[X["kids"] == 0])


def test_long_work_on_a_derived_column_is_forecast(monkeypatch):
    def slow_ratio(X):
        time.sleep(0.051 * (len(X) > 2000))
        return with_ratio(X)[[*NUMBERS, "ratio"]]

    model = fitted([apply(slow_ratio)])
    monkeypatch.setattr(slow_path, "LONG_SECONDS", 0.0)
    with pytest.warns(wf.SlowPathWarning, match="derives a column from several.* with groups"):
        wf.shapley(model, people(1500)[0], background=X[:200])


def test_a_feature_whose_input_nothing_shows_is_not_credited_to_a_guess():
    def flag(X):
        return X[NUMBERS].assign(flag=X["note"].map(lambda text: text[::-1][-4:] == "etal"))

    model = fitted([apply(flag)])
    calm = X[~X["note"].str.startswith("late")]
    assert_enumerates(model, calm[:3], calm[3:9])
    with pytest.raises(InputError, match="background"):
        wf.shapley(model, calm)


def rare_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(5, size=(3000, 6)), columns=list("abcdef")).astype(float)
    table["f"] = rng.random(3000)
    return table


def overriding(table):
    """Only a value in the middle of the range of f, which no sample holds, overrides a."""
    return table.assign(a=np.where(table["f"] == 0.123456, 9.0, table["a"]))


def fitted_on_overrides(final):
    table = rare_table()
    table.loc[::5, "f"] = 0.123456
    return chain(apply(overriding), FINALS[final]()).fit(table, overriding(table)["a"] + table["b"])


@pytest.mark.parametrize("final", ["lightgbm", "linear"])
@pytest.mark.parametrize("side", ["X", "background"])
def test_a_dependence_that_shows_in_one_row_is_found(side, final):
    model, table = fitted_on_overrides(final), rare_table()
    table.loc[1777, "f"] = 0.123456
    rows, background = (table, table[:5]) if side == "X" else (table[1:3], table)
    shown = slice(1776, 1778) if side == "X" else slice(2)
    result = wf.shapley(model, rows, background=background)
    assert result.method == method_of(final)
    expected = oracle.values(model.predict, rows[shown], background)
    assert np.abs(expected[:, -1]).max() > 1e-4
    assert_allclose(result.values[shown], expected, atol=1e-9)


def test_a_dependence_that_shows_in_a_later_call_or_at_a_grid_point_is_found():
    model, table = fitted_on_overrides("lightgbm"), rare_table()[:50]
    explainer, late = wf.ShapleyExplainer(model, table[:9]), table[:1].assign(f=0.123456)
    explainer(table)
    assert_allclose(
        explainer(late).values, oracle.values(model.predict, late, table[:9]), atol=1e-9
    )
    with pytest.warns(wf.SlowPathWarning):
        effect = wf.partial_dependence(model, table, features=["f"], grid={"f": [0.123456, 0.5]})
    means = [model.predict(table.assign(f=point)).mean() for point in (0.123456, 0.5)]
    assert_allclose(effect["f"].values, means)


@pytest.mark.parametrize("width", [1, 2, 3, 7, 44, 300])
def test_some_mix_takes_any_column_from_the_row_and_any_other_from_the_partner(width):
    masks = separating_masks(width)
    assert ((masks.T.astype(int) @ ~masks > 0) | np.eye(width, dtype=bool)).all()


@pytest.mark.parametrize("columns", [["debt"], ["debt", "income"]])
@pytest.mark.parametrize(
    "function",
    [
        lambda X: X - X.mean(),
        lambda X: X.rank(),
        lambda X: X.fillna(X.median()),
        lambda X: X.clip(upper=X.quantile(0.99), axis=1),
        lambda X: X.shift(1),
        lambda X: X.mask(X["debt"].map(X["debt"].value_counts()) > 20, 0, axis=0),
        lambda X: 2000 + X.clip(upper=X.quantile(0.9), axis=1),
    ],
    ids=["centred", "ranked", "filled", "clipped", "lagged", "counted", "far_from_zero"],
)
def test_a_step_that_depends_on_its_batch_is_refused(function, columns):
    table = X.copy()
    table.loc[137, "debt"] = np.nan
    model = chain(by_columns((apply(function), columns)), FINALS["lightgbm"]()).fit(table, y)
    with pytest.raises(ModelError, match="<lambda> for a row depends on the other rows"):
        wf.shapley(model, table, background=BACKGROUND)


def test_a_rare_dependence_on_the_batch_is_refused_before_a_black_box_too():
    table = X[NUMBERS].copy()
    table.loc[137, "debt"] = np.nan
    model = chain(apply(lambda X: X.fillna(X.median()).fillna(0)), KNeighborsRegressor())
    with pytest.raises(ModelError, match="<lambda> for a row depends on the other rows"):
        wf.shapley(model.fit(table, y), table, background=table[:5])


@pytest.mark.parametrize("final", [MultinomialNB, ComplementNB])
@pytest.mark.parametrize("count", [2, 3])
def test_naive_bayes_behind_a_vectorizer_is_imported(final, count):
    steps = by_columns((CountVectorizer(), "note"), (one_hot(), ["town"]))
    model = chain(steps, final()).fit(X, classes(y, count))
    assert_predicts(model, X, model.predict_proba(X)[:, int(count == 2) :], "linear", 1e-12)
    assert_predicts(model, X, model.predict(X), "linear", output="label")


def test_the_members_of_a_wrapper_are_imported_behind_many_terms():
    steps = by_columns((HashingVectorizer(n_features=5000), "note"), ("passthrough", NUMBERS))
    model = chain(steps, CalibratedClassifierCV(LinearSVC(), cv=2)).fit(X, classes(y, 2))
    assert_predicts(model, X, model.predict_proba(X)[:, 1], "native", 1e-9)


def test_a_step_that_changes_its_input_in_place_leaves_the_tables_alone():
    def double(values):
        values[:, 0] *= 2
        return values

    array = X[NUMBERS].to_numpy(float)
    model, before = chain(apply(double), FINALS["lightgbm"]()).fit(array.copy(), y), array.copy()
    assert_enumerates(model, array[:3], array[3:9], lambda rows: model.predict(rows.copy()))
    assert (array == before).all()


class Counted(Winsorizer):
    rows = 0

    def transform(self, X):
        Counted.rows += len(X)
        return super().transform(X)


def test_declared_dependencies_are_not_verified_on_every_row():
    step, table = Counted(), rare_table()
    model = chain(step, FINALS["lightgbm"]()).fit(table, table["a"] * table["f"])
    found, counts = [], []
    for declared in (None, {}):
        step.feature_dependencies, Counted.rows = declared, 0
        found.append(wf.shapley(model, table, background=table[:9]).values)
        counts.append(Counted.rows)
    assert_allclose(*found)
    assert counts[1] < 1.5 * len(table) < counts[0] / 3


def test_a_declared_derived_column_is_enumerated():
    model = fitted(DERIVED["ratio"]())
    model[0].feature_dependencies = {"ratio": ["debt", "income"]}
    assert_enumerates(model, ROWS, BACKGROUND)
    model[0].feature_dependencies = {"ratio": ["debt", "wage"]}
    with pytest.raises(InputError, match="feature_dependencies needs the input 'wage'"):
        wf.shapley(model, ROWS, background=BACKGROUND)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "histogram", "catboost"])
@pytest.mark.parametrize("labels", ["kept", "from_numbers", "with_ratio"])
def test_labels_from_a_step_reach_a_booster_as_categories(library, labels):
    def prepare(X):
        town = X["kids"].astype(str) if labels == "from_numbers" else X["town"].fillna("none")
        levels = [*"abcde0123", "none"]
        table = X[["debt", "income"]].assign(town=pd.Categorical(town, levels))
        return with_ratio(table) if labels == "with_ratio" else table

    options = {"xgboost": {"enable_categorical": True}, "catboost": {"cat_features": ["town"]}}
    final = REGRESSORS[library](**options.get(library, {}))
    model = chain(apply(prepare), final).fit(X, y)
    assert_enumerates(model, ROWS, BACKGROUND)
    effect = wf.partial_dependence(model, X[:30], features=["kids"])["kids"]
    assert_allclose(
        effect.values, [model.predict(X[:30].assign(kids=k)).mean() for k in range(4)], 1e-5
    )


def test_polars_frames_reach_the_steps_as_polars():
    def prepare(frame):
        return frame.select("kids", pl.col("debt") / pl.col("income"), pl.col("town") == "b")

    table = pl.DataFrame({name: X[name].fillna("a").to_list() for name in [*NUMBERS, "town"]})
    model = chain(apply(prepare), FINALS["forest"]()).fit(table, y)
    rows = X[[*NUMBERS, "town"]].fillna("a")
    predict = lambda frame: model.predict(pl.DataFrame(frame.to_dict("list")))  # noqa: E731
    result = wf.shapley(model, table[:4], background=table[10:22])
    assert result.method == "tree"
    assert_allclose(result.values, oracle.values(predict, rows[:4], rows[10:22]), atol=1e-9)


def wide_table(width=9):
    rng = np.random.default_rng(0)
    table = rng.normal(3, 1, size=(200, width)) @ rng.normal(size=(width, width))
    return table, np.sin(table[:, 0]) + table[:, 1]


@pytest.mark.parametrize(
    "steps",
    [
        lambda: [prep.StandardScaler(), PCA(4, whiten=True), prep.MinMaxScaler()],
        lambda: [Winsorizer(), FastICA(3, random_state=0)],
        lambda: [by_columns((PCA(3), list(range(8))), (apply(np.abs), [8]))],
    ],
    ids=["folded", "called", "branch"],
)
def test_an_affine_step_before_a_linear_model_stays_linear(steps):
    table, target = wide_table()
    model = chain(*steps(), LogisticRegression()).fit(table, classes(target, 3))
    assert_enumerates(model, table[:2], table[2:6], model.decision_function, "linear", 1e-8)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("first", [prep.StandardScaler, Winsorizer])
@pytest.mark.parametrize("wide", [PCA(4), KernelPCA(4, kernel="rbf", gamma=0.01)], ids=repr)
def test_behind_a_wide_step_the_last_model_is_not_called(first, wide, dtype, monkeypatch):
    table, target = wide_table()
    table = table.astype(dtype)
    model, sizes = chain(first(), wide, FINALS["lightgbm"]()).fit(table, target), []
    expected, predict = (
        oracle.values(model.predict, table[:2], table[2:6]),
        model[-1].booster_.predict,
    )
    counted = lambda rows, **options: sizes.append(len(rows)) or predict(rows, **options)  # noqa: E731
    monkeypatch.setattr(model[-1].booster_, "predict", counted)
    result = wf.shapley(model, table[:2], background=table[2:6], method="exact")
    assert_allclose(result.values, expected, atol=1e-9)
    assert 0 < sum(sizes) < 100


def test_a_one_hot_of_many_levels_before_a_linear_model_is_one_term():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"u{i}" for i in range(12_000)], "x": rng.normal(size=12_000)})
    steps = by_columns((one_hot(), ["id"]), remainder="passthrough")
    model = chain(steps, Ridge()).fit(table, table["x"] + rng.normal(size=12_000))
    result = wf.shapley(model, table, background=table[:20])
    assert result.method == "linear"
    assert_allclose(
        result.values[-3:], oracle.values(model.predict, table[-3:], table[:20]), atol=1e-9
    )


@pytest.mark.parametrize("final", ["lightgbm", "linear"])
def test_folds_and_wrappers_of_such_pipelines_stay_exact(final):
    folds = [chain(*DERIVED["ratio"](), FINALS[final]()).fit(X[i::2], y[i::2]) for i in (0, 1)]
    mean = lambda rows: np.mean([fold.predict(rows) for fold in folds], axis=0)  # noqa: E731
    assert_enumerates(folds, ROWS, BACKGROUND, mean, method_of(final))
    scaled = TransformedTargetRegressor(folds[0], transformer=prep.StandardScaler()).fit(X, y)
    assert_enumerates(scaled, ROWS, BACKGROUND, method=method_of(final))


@pytest.mark.parametrize("count", [2, 3])
def test_probabilities_equal_enumeration(count):
    model = chain(*DERIVED["ratio"](), CLASSIFIERS["lightgbm"]()).fit(X, classes(y, count))
    calibrated = CalibratedClassifierCV(model, cv=2).fit(X, classes(y, count))
    for each in (model, calibrated):
        expected = oracle.values(each.predict_proba, ROWS, BACKGROUND)
        result = wf.shapley(each, ROWS, background=BACKGROUND, output="probability")
        assert not result.fallback_reason
        assert_allclose(result.values, expected[..., 1] if count == 2 else expected, atol=1e-6)


def test_a_network_behind_such_steps_is_evaluated_in_the_core():
    model = chain(columnwise(), MLPRegressor(hidden_layer_sizes=4, max_iter=5, random_state=0)).fit(
        X, y
    )
    assert_predicts(model, X, model.predict(X), "native")


def test_a_mix_that_the_last_model_refuses_is_named():
    table = pd.DataFrame({"start": [1.0, 2.0, 3.0] * 9, "end": [2.0, 4.0, 4.0] * 9})
    rate = apply(lambda X: (1 / (X["end"] - X["start"])).to_frame())
    model = chain(rate, Ridge()).fit(table, table["end"])
    with pytest.raises(ValueError, match="infinity"):
        wf.shapley(model, table, background=table)


def test_an_explainer_notices_a_refit_of_a_step_and_can_be_pickled():
    model = fitted([by_columns(("passthrough", NUMBERS)), Winsorizer()])
    explainer = wf.ShapleyExplainer(model, BACKGROUND)
    values = explainer(ROWS).values
    assert_allclose(pickle.loads(pickle.dumps(explainer))(ROWS).values, values)
    model[1].fit(np.ones((3, 3)))
    with pytest.raises(ModelError, match="has changed"):
        explainer(ROWS)


def test_no_rows_give_an_empty_result():
    model = fitted([by_columns((apply(date_parts), "day"), (Winsorizer(), NUMBERS))])
    assert wf.shapley(model, X[:0], background=BACKGROUND).values.shape == (0, 6)
