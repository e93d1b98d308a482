"""Trees and linear models behind transformers, explained in the table's own columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as prep
from sklearn.compose import make_column_transformer as by_columns
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.impute import KNNImputer, MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline as chain, make_union

import whyfast as wf
from tests.oracles import shapley as oracle, trees as walk
from tests.trees.cases import (
    CLASSIFIERS,
    REGRESSORS,
    assert_enumerates,
    assert_predicts,
    classes,
    numbers,
    rows_near_thresholds,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

FINALS = REGRESSORS | {"linear": Ridge}
SOME_FINALS = ["xgboost", "lightgbm", "linear"]

NUMERIC_STEPS = {
    "standard": prep.StandardScaler,
    "clipped": lambda: prep.MinMaxScaler((-1, 3), clip=True),
    "max_abs": prep.MaxAbsScaler,
    "robust": prep.RobustScaler,
    "yeo_johnson": prep.PowerTransformer,
    "box_cox": lambda: prep.PowerTransformer("box-cox"),
    "quantile": lambda: prep.QuantileTransformer(n_quantiles=20, output_distribution="normal"),
    "bins": lambda: prep.KBinsDiscretizer(6, strategy="uniform"),
    "ordinal_bins": lambda: prep.KBinsDiscretizer(6, encode="ordinal"),
    "binary": lambda: prep.Binarizer(threshold=1.1),
    "log": lambda: chain(prep.FunctionTransformer(np.log1p), prep.StandardScaler()),
    "selected": lambda: chain(VarianceThreshold(), SelectKBest(f_regression, k=3)),
    "union": lambda: make_union(prep.StandardScaler(), prep.FunctionTransformer(np.sqrt)),
}


def kind_of(final):
    return "linear" if final == "linear" else "tree"


def mixed():
    """Floats with holes, integers, booleans, text with holes, and a category."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "town": rng.choice(list("abcde"), 300, p=[0.4, 0.3, 0.2, 0.07, 0.03]),
            "size": rng.normal(50, 9, 300),
            "rooms": rng.integers(1, 6, 300),
            "grade": pd.Categorical(rng.choice([30, 10, 20], 300)),
            "new": rng.random(300) < 0.4,
        }
    )
    y = X["size"] / 9 + 2 * (X.town == "b") * X.new + (X.rooms == 3) + (X.grade == 20)
    X.loc[1::9, "size"], X.loc[2::11, "town"] = np.nan, np.nan
    return X, (y + 3 * X["size"].isna() - 2 * X.town.isna()).to_numpy()


def preprocessor(encoder, **options):
    """Numbers imputed and scaled, and labels through an encoder."""
    scaled = chain(SimpleImputer(strategy="median", add_indicator=True), prep.StandardScaler())
    parts = (scaled, ["size"]), (encoder, ["town", "grade", "rooms"])
    return by_columns(*parts, remainder="passthrough", **options)


@pytest.mark.parametrize("final", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("step", NUMERIC_STEPS)
def test_rows_on_a_threshold_are_routed_as_by_the_pipeline(step, dtype, final):
    X, y = numbers()
    X = np.exp(X / 2).astype(dtype)
    model = chain(NUMERIC_STEPS[step](), FINALS[final]()).fit(X, y)
    rows = np.vstack([X, rows_near_thresholds(model.predict, X[:150])])
    assert_predicts(model, rows, model.predict(rows))


@pytest.mark.parametrize("step", [*NUMERIC_STEPS, "spline", "sine"])
def test_a_linear_model_behind_any_function_of_one_column_has_a_closed_form(step):
    X, y = numbers()
    X = np.exp(X / 2)
    curves = {"spline": prep.SplineTransformer, "sine": lambda: prep.FunctionTransformer(np.sin)}
    model = chain((NUMERIC_STEPS | curves)[step](), Ridge()).fit(X, y)
    assert_enumerates(model, X[:3], X[3:20], method="linear", atol=1e-10)
    assert_predicts(model, X, model.predict(X), "linear", atol=1e-10)


@pytest.mark.parametrize("final", FINALS)
def test_values_are_those_of_the_original_columns(final):
    X, y = mixed()
    model = chain(preprocessor(prep.OneHotEncoder(), sparse_threshold=0), FINALS[final]()).fit(X, y)
    result = assert_enumerates(model, X[:3], X[3:15], method=kind_of(final))
    assert result.feature_names == list(X)
    pairs = wf.shapley_interactions(model, X[1:2], background=X[3:15], method=kind_of(final))
    assert_allclose(pairs.values, oracle.interactions(model.predict, X[1:2], X[3:15]), atol=1e-5)


ENCODERS = {
    "dropped": lambda: prep.OneHotEncoder(drop="first", handle_unknown="ignore"),
    "infrequent": lambda: prep.OneHotEncoder(
        max_categories=4, handle_unknown="infrequent_if_exist"
    ),
    "ordinal": lambda: prep.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
    ),
    "target": lambda: prep.TargetEncoder(target_type="continuous"),
    "imputed": lambda: chain(
        SimpleImputer(strategy="most_frequent"),
        prep.OneHotEncoder(handle_unknown="ignore"),
        prep.MaxAbsScaler(),
    ),
}


@pytest.mark.parametrize("final", SOME_FINALS)
@pytest.mark.parametrize("sparse", [0.0, 1.0])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_known_unknown_and_missing_levels_are_encoded_as_by_the_pipeline(encoder, sparse, final):
    X, y = mixed()
    model = chain(preprocessor(ENCODERS[encoder](), sparse_threshold=sparse), FINALS[final]()).fit(
        X, y
    )
    X.loc[3::7, "town"], X.loc[4::7, "rooms"] = "elsewhere", 9
    assert_predicts(model, X, model.predict(X), kind_of(final))


@pytest.mark.parametrize("final", SOME_FINALS)
@pytest.mark.parametrize("form", ["object", "array", "polars", "nullable", "float32"])
def test_every_kind_of_table_is_traced(form, final):
    X, y = mixed()
    X = {
        "object": lambda: X.astype({"town": object}).replace({"e": None}),
        "array": X.to_numpy,
        "polars": lambda: pl.from_pandas(X.astype({"grade": int})),
        "nullable": lambda: X.astype({"size": "Float64", "rooms": "Int64"}),
        "float32": lambda: X.astype({"size": np.float32}),
    }[form]()
    scaled = chain(SimpleImputer(), prep.StandardScaler())
    steps = by_columns((scaled, [1, 2]), (prep.OneHotEncoder(), [0, 3, 4]))
    model = chain(steps, FINALS[final]()).fit(X, y)
    assert_predicts(model, X, model.predict(X), kind_of(final))


@pytest.mark.parametrize("final", SOME_FINALS)
@pytest.mark.parametrize(
    "step",
    [
        SimpleImputer(missing_values=-999, add_indicator=True),
        SimpleImputer(missing_values=-999, strategy="constant", fill_value=7),
        make_union(MissingIndicator(missing_values=-999, error_on_new=False), prep.RobustScaler()),
    ],
    ids=["mean", "constant", "indicator"],
)
def test_a_marker_of_missing_values_is_imputed(step, final):
    X, y = numbers(missing=0.2)
    model = chain(step, FINALS[final]()).fit(np.nan_to_num(X, nan=-999), y + 3 * np.isnan(X[:, 0]))
    rows = np.vstack([np.nan_to_num(X, nan=near) for near in (-999, -999.001, -998.999)])
    assert_predicts(model, rows, model.predict(rows), kind_of(final))


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost", "histogram"])
def test_categories_pass_through_frames_to_a_booster(library):
    X, y = mixed()
    X["town"] = X.town.fillna("none").astype("category")
    options = {
        "xgboost": {"enable_categorical": True},
        "catboost": {"cat_features": ["town", "grade"], "one_hot_max_size": 9},
    }
    steps = by_columns(
        (prep.StandardScaler(), ["size"]), remainder="passthrough", verbose_feature_names_out=False
    )
    again = by_columns(
        (SimpleImputer(), ["size"]), remainder="passthrough", verbose_feature_names_out=False
    )
    model = chain(steps, again, REGRESSORS[library](**options.get(library, {})))
    assert_enumerates(model.set_output(transform="pandas").fit(X, y), X[:3], X[3:15])


def test_path_dependent_values_treat_a_columns_outputs_as_one_player():
    X, y = mixed()
    model = chain(preprocessor(prep.OneHotEncoder(), sparse_threshold=0), FINALS["forest"]()).fit(
        X, y
    )
    names = model[0].get_feature_names_out()
    players = [[i for i, name in enumerate(names) if column in name] for column in X]
    expected = walk.values(walk.trees_of(model[-1]), model[0].transform(X[:3]), players)
    assert_allclose(wf.shapley(model, X[:3]).values, expected, atol=1e-12)


@pytest.mark.parametrize(
    "final", [CLASSIFIERS["xgboost"], LogisticRegression], ids=["tree", "linear"]
)
def test_a_classifier_is_imported_on_every_scale(final):
    X, y = mixed()
    kind = "linear" if final is LogisticRegression else "tree"
    model = chain(preprocessor(prep.TargetEncoder()), final()).fit(X, classes(y, 3))
    assert_predicts(model.predict_proba, X, model.predict_proba(X), kind)
    assert_predicts(model, X, model.predict(X), kind, output="label")
    every, one = (wf.shapley(model, X[:3], background=X, target=target) for target in (None, 1))
    assert (every.method, every.output) == (kind, "raw")
    assert_allclose(one.values, every.values[..., 1], atol=1e-12)


@pytest.mark.parametrize("final", SOME_FINALS)
def test_a_dropped_column_may_hold_anything_and_gets_zero(final):
    X, y = mixed()
    X = X.assign(when=pd.Timestamp("2020-01-01"), ratio=np.resize([np.inf, np.nan, 1], len(X)))
    model = chain(by_columns(("passthrough", ["rooms", "new"])), FINALS[final]()).fit(X, y)
    result = wf.shapley(model, X, background=X, method=kind_of(final))
    assert_array_equal(result.values[:, [0, 1, 3, 5, 6]], 0)
    assert_allclose(result.predictions, model.predict(X), atol=1e-5)


@pytest.mark.parametrize("final", ["lightgbm", "forest", "linear"])
@pytest.mark.parametrize("step", [prep.StandardScaler(with_mean=False), prep.Binarizer()], ids=str)
def test_a_sparse_table_with_stored_zeros_is_traced(step, final):
    X, y = numbers()
    X = scipy.sparse.csr_matrix(np.where(np.abs(X) < 0.6, 0, X))
    X.data[::5] = 0
    model = chain(step, FINALS[final]()).fit(X, y)
    assert_predicts(model, X, model.predict(X), kind_of(final))


def test_a_narrow_column_is_wide_after_sharing_an_array_with_a_wide_one():
    X, y = numbers()
    X = pd.DataFrame(X + 1000).astype({0: np.float32})
    steps = by_columns(("passthrough", [0, 1])), by_columns((prep.StandardScaler(), [0]))
    model = chain(*steps, Ridge()).fit(X, y)
    assert_predicts(model, X, model.predict(X), "linear", atol=1e-12)


def test_hundreds_of_target_encoded_levels_are_traced():
    X, y = numbers()
    X = pd.DataFrame({"code": (20 * X[:, 0]).round().astype(int).astype(str), "x": X[:, 1]})
    steps = by_columns((prep.TargetEncoder(), ["code"]), remainder="passthrough")
    model = chain(steps, FINALS["forest"](max_depth=None)).fit(X, y)
    assert_predicts(model, X, model.predict(X), atol=1e-12)


def test_no_rows_give_an_empty_result():
    X, y = mixed()
    model = chain(preprocessor(prep.OneHotEncoder()), FINALS["lightgbm"]()).fit(X, y)
    assert wf.shapley(model, X[:0]).values.shape == (0, 5)


def test_a_narrow_spread_far_from_zero_keeps_its_digits():
    X, y = numbers()
    X = 1.7e9 + 900 * X
    model = chain(prep.StandardScaler(), Ridge()).fit(X, y)
    assert_enumerates(model, X[:2], X[2:9], method="linear", atol=1e-8)


def test_a_logarithm_outside_its_domain_is_missing():
    X, y = numbers()
    with np.errstate(invalid="ignore"):
        model = chain(prep.FunctionTransformer(np.log), FINALS["lightgbm"]()).fit(X, y)
        assert_predicts(model, X, model.predict(X))


@pytest.mark.parametrize("final", SOME_FINALS)
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("town", "elsewhere", "unknown categories"),
        ("rooms", 2.5, "unknown categories"),
        ("grade", np.nan, "unknown categories"),
        ("size", np.inf, "infinity"),
    ],
)
def test_a_value_that_the_pipeline_refuses_raises_its_error(column, value, message, final):
    X, y = mixed()
    X["rooms"] = X.rooms.astype(float)
    model = chain(preprocessor(prep.OneHotEncoder()), FINALS[final]()).fit(X, y)
    many = pd.concat([X] * 5, ignore_index=True)
    many.loc[777, column] = value
    with pytest.raises(ValueError, match=message):
        wf.shapley(model, many, background=X)
    with pytest.raises(ValueError, match=message):
        wf.shapley(model, X, background=many)


class Doubling(prep.StandardScaler):
    def transform(self, X):
        return 2 * super().transform(X)


@pytest.mark.parametrize(
    "step",
    [
        PCA(3),
        KNNImputer(),
        prep.Normalizer(),
        Doubling(),
        prep.FunctionTransformer(lambda X: X - X[:, :1]),
        prep.FunctionTransformer(np.sin),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_cannot_be_folded_is_called(step):
    X, y = numbers(missing=0.1 * isinstance(step, KNNImputer))
    assert_enumerates(chain(step, FINALS["lightgbm"]()).fit(X, y), X[:2], X[2:9])
