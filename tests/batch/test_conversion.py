"""A job's predictions are the model's own on the frame that its file was saved from."""

import datetime as dt
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import whyfast as wf

ROWS = 120
DAYS = pd.to_datetime(["2024-01-01", "2024-02-29", "2025-07-04"])


def objects(*levels):
    return lambda codes: pd.Series([levels[code % len(levels)] for code in codes], dtype=object)


def typed(dtype, *levels):
    return lambda codes: objects(*levels)(codes).astype(dtype)


def category(*levels, ordered=False, dtype=None):
    declared = pd.CategoricalDtype(pd.Index([x for x in levels if x is not None], dtype), ordered)
    return typed(declared, *levels)


NUMBERS = {
    "float64": lambda codes: pd.Series(np.sin(codes + np.arange(ROWS) / 500) * 1e3),
    "float32": lambda codes: pd.Series(50 + codes + np.arange(ROWS) / 701, dtype="float32"),
    "with NaN": typed("float64", 0.5, np.nan, -2.25, 1234.567),
    "int8": typed("int8", -3, 0, 100),
    "uint16": typed("uint16", 1, 40_000, 7),
    "int64": typed("int64", 1_700_000_001, 1_700_000_003, 5),
    "Int32": typed("Int32", 4, None, 9),
    "bool": typed(bool, True, False),
}
LABELS = {
    "words": objects("red", "Red wine", "NA", "green"),
    "digits": objects("01234", "1234", "90210"),
    "with None": objects("a", None, "b"),
    "with NaN": objects("a", np.nan, "b"),
    "with ''": objects("a", "", "b"),
    "with '' and None": objects("a", "", None),
    "'True'": objects("True", "False"),
    "bool": typed(bool, True, False),
    "bool with None": objects(True, None, False),
    "integers": typed("int64", 10, 2, 33),
    "float32": typed("float32", 0.1, 0.2, 0.3),
    "timestamps": lambda codes: pd.Series(DAYS[codes % 3]),
    "dates": objects(dt.date(2024, 1, 1), dt.date(2024, 2, 29)),
}
CATEGORIES = {
    "of words": category("z", "b", "m"),
    "with missing": category("z", None, "m"),
    "ordered": category("low", "mid", "high", ordered=True),
    "of integers": category(30, 10, 20),
    "of ordered integers": category(1, 2, 3, 4, ordered=True),
    "of int32": category(3, 1, 2, dtype="int32"),
    "of digits": category("02", "2", "10"),
}
CATBOOST_LABELS = ("words", "digits", "'True'", "bool", "integers")


def encoded(encoder, final, *, scaled=False):
    def make(labels):
        numeric = make_pipeline(SimpleImputer(), StandardScaler()) if scaled else "passthrough"
        steps = make_column_transformer(
            *((encoder(), [name]) for name in labels), remainder=numeric, sparse_threshold=0
        )
        return make_pipeline(steps, final())

    return make


def one_hot():
    return OneHotEncoder(handle_unknown="ignore")


def ordinal():
    return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def tree():
    return DecisionTreeRegressor(max_depth=6, random_state=0)


def xgboost(labels=()):
    return XGBRegressor(n_estimators=6, max_depth=4, enable_categorical=True, n_jobs=1)


def lightgbm(labels=()):
    sizes = {"min_child_samples": 2, "min_data_per_group": 2, "min_data_in_bin": 1}
    return LGBMRegressor(n_estimators=6, learning_rate=0.5, verbose=-1, n_jobs=1, **sizes)


def catboost(labels):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return CatBoostRegressor(12, learning_rate=0.5, cat_features=labels, **quiet)


def function(frame):
    """It needs numbers as numbers, and the order of its categories."""
    return sum(
        cells.cat.codes.astype(float)
        if cells.dtype == "category"
        else cells.astype(float).fillna(7)
        for _, cells in frame.items()
    )


EVERY_LABEL = LABELS | CATEGORIES
TEXT_CATEGORIES = {name: CATEGORIES[name] for name in ("of words", "with missing", "ordered")}

# How to make each model, and the kinds of label that it takes.
MODELS = {
    "one-hot, tree": (encoded(one_hot, tree), EVERY_LABEL),
    "one-hot, scaler, ridge": (encoded(one_hot, Ridge, scaled=True), EVERY_LABEL),
    "ordinal, scaler, xgboost": (encoded(ordinal, xgboost, scaled=True), EVERY_LABEL),
    "target, lightgbm": (
        encoded(lambda: TargetEncoder(target_type="continuous"), lightgbm),
        EVERY_LABEL,
    ),
    "imputer, one-hot, tree": (
        encoded(lambda: make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot()), tree),
        {name: LABELS[name] for name in ("words", "digits", "with NaN", "integers", "float32")},
    ),
    "vote": (
        lambda labels: VotingRegressor(
            [("a", encoded(one_hot, tree)(labels)), ("b", encoded(ordinal, lightgbm)(labels))]
        ),
        EVERY_LABEL,
    ),
    "wrapped lightgbm": (lambda labels: TransformedTargetRegressor(lightgbm()), CATEGORIES),
    "histograms": (
        lambda labels: HistGradientBoostingRegressor(max_iter=6, min_samples_leaf=2),
        CATEGORIES,
    ),
    "xgboost": (xgboost, CATEGORIES),
    "xgboost file": (xgboost, CATEGORIES),
    "lightgbm": (lightgbm, CATEGORIES),
    "lightgbm file": (lightgbm, CATEGORIES),
    "catboost": (catboost, {name: LABELS[name] for name in CATBOOST_LABELS}),
    "function": (None, TEXT_CATEGORIES),
}

WRITERS = {
    "pandas.parquet": lambda X, path: X.to_parquet(path),
    "pandas.arrow": lambda X, path: X.to_feather(path),
    "pandas.csv": lambda X, path: X.to_csv(path, index=False),
    "german.csv": lambda X, path: X.to_csv(path, index=False, sep=";", decimal=","),
    "polars.parquet": lambda X, path: pl.from_pandas(X).write_parquet(path),
    "polars.csv": lambda X, path: pl.from_pandas(X).write_csv(path),
}


def random_table(rng, label_kinds):
    """A frame of random types, outcomes that depend on each column, and the kinds of its labels."""
    kinds = [*rng.choice(list(label_kinds), 2), *rng.choice(list(NUMBERS), 2)]
    makers = [*map(label_kinds.get, kinds[:2]), *map(NUMBERS.get, kinds[2:])]
    codes = rng.integers(0, 12, (4, ROWS))
    columns = {f"c{i}": makers[i](codes[i]) for i in rng.permutation(4)}
    X = pd.DataFrame(columns)
    y = sum(np.cos(3.0 * X[name].astype(str).factorize()[0] % 7) for name in X)
    return X, y, kinds


def batch_predictions(model, path, **options):
    summary = wf.explain_files(model, path, path.with_name(f"{path.name}-out"), **options)
    return pd.read_parquet(summary.path)["prediction"].to_numpy()


def check_random_table(name, seed, folder):
    make, label_kinds = MODELS[name]
    rng = np.random.default_rng([seed, list(MODELS).index(name)])
    X, y, kinds = random_table(rng, label_kinds)
    if name == "vote" or ("," in name and "scaler" not in name):
        # A ColumnTransformer passes no nullable column through.
        X = X.astype({column: float for column in X if X[column].dtype == "Int32"})
    is_polars = seed % 3 == 2 and "," in name
    frame = pl.from_pandas(X) if is_polars else X
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = function if make is None else make(["c0", "c1"]).fit(frame, y)
        expected = getattr(model, "predict", model)(frame)
    if name.endswith("file"):
        path = folder / ("model.json" if name[0] == "x" else "model.txt")
        getattr(model, "booster_", model).save_model(path)
        model = path
    needs_background = name in ("function", "catboost") or "ridge" in name or "timestamps" in kinds
    options = {"background": frame[:3]} if needs_background else {}
    for writer, write in WRITERS.items():
        if is_polars and writer in ("pandas.parquet", "pandas.arrow"):
            continue
        write(X, folder / writer)
        try:
            found = batch_predictions(model, folder / writer, part_rows=50, **options)
        except wf.InputError as error:
            # Only an empty cell of a CSV file can mean two things.
            assert writer.endswith("csv"), (kinds, error)  # noqa: PT017
            assert "could be the level ''" in str(error), (kinds, writer, error)  # noqa: PT017
        else:
            assert_allclose(found, expected, 1e-5, 1e-5, err_msg=f"{kinds} in {writer}")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_a_file_of_any_types_gives_the_models_own_predictions(name, seed, tmp_path):
    check_random_table(name, seed, tmp_path)


def fitted_on(levels, **encoding):
    X = pd.DataFrame({"c": levels, "x": 0.0})
    steps = make_column_transformer((OneHotEncoder(handle_unknown="ignore", **encoding), ["c"]))
    return make_pipeline(steps, tree()).fit(X, np.arange(len(X)))


def written(folder, text, name="data.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@pytest.mark.parametrize(
    ("levels", "cells"),
    [
        (["North", "South"], ["NORTH", " south "]),
        (["1", "2"], ["1.0", "2.0"]),
        ([1, 2], ["1.0", "02"]),
        (["True", "False"], ["TRUE", "false"]),
        ([True, False], ["1", "FALSE"]),
        (["01234", "90210"], ["1234", "90210"]),
        (["2024-01-31", "2024-02-01"], ["2024-01-31 00:00:00", "2024-02-01T00:00"]),
        (DAYS[:2], ["2024-01-01T00:00:00.000", "2024-02-29"]),
        (["a", "A", "b"], ["a", "A", "B"]),
        (pd.interval_range(0, 2).to_numpy(), ['"(0, 1]"', '"(1, 2]"']),
    ],
)
def test_a_level_in_another_spelling_is_that_level(levels, cells, tmp_path):
    path = written(tmp_path, "c,x\n" + "".join(f"{cell},0\n" for cell in cells))
    assert_allclose(batch_predictions(fitted_on(levels), path, background=path), range(len(cells)))


def test_a_cell_that_two_levels_fit_is_refused(tmp_path):
    with pytest.raises(
        wf.InputError, match=r"row 2, column 'c': '1' could be any of .*'001', '01'"
    ):
        batch_predictions(fitted_on(["01", "001"]), written(tmp_path, "c,x\n01,0\n1,0\n"))


@pytest.mark.parametrize("spell", ["{}.0", " {}", "0{}"])
@pytest.mark.parametrize("one_hot_levels", [1, 5])
def test_catboost_gets_its_labels_as_it_hashed_them(spell, one_hot_levels, tmp_path):
    X = pd.DataFrame({"c": np.tile([1, 2, 3], 20), "x": 0.5})
    model = catboost(["c"]).set_params(one_hot_max_size=one_hot_levels).fit(X, X["c"] ** 2)
    X.assign(c=X["c"].map(spell.format)).to_csv(path := tmp_path / "data.csv", index=False)
    assert_allclose(batch_predictions(model, path, background=path), model.predict(X))


def test_catboost_refuses_a_column_of_labels_that_its_counters_lack(tmp_path):
    X = pd.DataFrame({"c": np.tile(list("abcd"), 15), "x": 0.5})
    model = catboost(["c"]).fit(X, X["c"] == "b")
    with pytest.raises(wf.InputError, match="2 of the 3 values of column 'c'"):
        batch_predictions(model, written(tmp_path, "c,x\nA,0\np,0\nq,0\n"), background=X[:4])


def test_a_few_unknown_levels_are_counted_and_many_refused(tmp_path, out):
    model = fitted_on(["a", "b"])
    summary = wf.explain_files(model, written(tmp_path, "c,x\na,0\nB,0\nq,0\n,0\n"), out)
    assert (summary.notes.unknown_levels, summary.notes.respelled) == ({"c": 1}, {"c": 1})
    assert "does not know: 1 in 'c'" in repr(summary)
    mostly = written(tmp_path, "c,x\na,0\np,0\nq,0\n", "mostly.csv")
    with pytest.raises(wf.InputError, match=r"2 of the 3 values of column 'c' .* such as 'p'"):
        batch_predictions(model, mostly)
    assert len(batch_predictions(fitted_on(["a", "z"], categories=[["a"]]), mostly)) == 3


def test_a_model_that_tells_none_from_nan_refuses_a_null(tmp_path):
    model = fitted_on(pd.Series(["a", None, np.nan], dtype=object))
    pd.DataFrame({"c": ["a", None], "x": 0.0}).to_parquet(path := tmp_path / "data.parquet")
    with pytest.raises(wf.InputError, match="row 2, column 'c': the model tells None from nan"):
        batch_predictions(model, path)


@pytest.fixture(scope="module")
def pay():
    """A model that predicts its column `pay`."""
    return Ridge(1e-12).fit(pd.DataFrame({"pay": [0, 1, 0], "n": [0, 0, 1]}), [0, 1, 0])


ZEROS = pd.DataFrame({"pay": [0.0], "n": [0.0]})


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("pay;n\n53.054;1\n", {"thousands": "."}, 53_054),
        ("pay;n\n53.054;1\n", {"decimal": "."}, 53.054),
        ("pay;n\n53.054;1.5\n", {}, 53.054),
        ("pay;n\n53,054;1,5\n", {}, 53.054),
        ("pay;n\n1.053.054,5;1\n", {"thousands": "."}, 1_053_054.5),
        ("pay;n\n1\xa0234,5;1\n", {"thousands": " "}, 1234.5),
        ('pay,n\n"45,000",1\n', {"thousands": ","}, 45_000),
        ('pay,n,tags\n45000.5,1,"1,2"\n', {}, 45_000.5),
        ("pay,n\n53.054,1\n", {}, 53.054),
        ("pay:n\n7:1\n", {"delimiter": ":"}, 7),
        ("pay,n\nunits,count\npay,n\n7,1\n", {"skip_rows": 2}, 7),
    ],
)
def test_numbers_are_read_as_the_file_or_the_options_say(text, options, expected, pay, tmp_path):
    found = batch_predictions(pay, written(tmp_path, text), background=ZEROS, **options)
    assert_allclose(found, [expected])


@pytest.mark.parametrize(
    ("text", "options", "remedy"),
    [
        ("pay;n\n53.054;1\n", {}, r"--thousands '\.' if it is 53054, or --decimal '\.'"),
        ("pay\tn\n53,054\t1\n", {}, "--thousands ','"),
        ("pay;n;unused\n53,054;1;1,5\n", {}, "--thousands ','"),
        ('pay,n,tags\n"45,000",1,"1,2"\n', {}, "--thousands ',' if it is 45000"),
        ('pay,n\n"45,000","1,5"\n', {}, "--thousands ','"),
        ('pay,n\n"1,234.5",1\n', {}, "pass --thousands ','"),
        ('pay,n\n"12,34",1\n', {"thousands": ","}, "decimal mark '.'"),
        ("pay,n\n1,1\n", {"thousands": ",", "decimal": ","}, "thousands must be"),
        ("pay,n\n1,1\n", {"encoding": "klingon"}, "no encoding"),
        ("pay,n\n1,1\n", {"delimiter": "::"}, "one ASCII character"),
        ("name,pay,n\nA,1,1\nB,2,1\nTotal,3,2\n", {}, "line of totals"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_the_remedy(text, options, remedy, pay, tmp_path):
    with pytest.raises(wf.InputError, match=remedy):
        batch_predictions(pay, written(tmp_path, text), background=ZEROS, **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_once_it_is_named(encoding, tmp_path):
    model, path = fitted_on(["Köln", "Zürich"]), tmp_path / "data.csv"
    path.write_text("c,x\nZürich,0\n", encoding=encoding)
    with pytest.raises(wf.InputError, match="--encoding"):
        batch_predictions(model, path)
    assert_allclose(batch_predictions(model, path, encoding=encoding), [1])


def test_a_column_that_the_pipeline_drops_may_be_absent_or_hold_anything(tmp_path):
    model = fitted_on(["a", "b"])
    assert_allclose(batch_predictions(model, written(tmp_path, "c\nb\na\n")), [1, 0])
    vote = VotingRegressor([("a", model)]).fit(pd.DataFrame({"c": ["a", "b"], "x": 0.0}), [0, 1])
    assert_allclose(batch_predictions(vote, written(tmp_path, "c\nb\na\n", "vote.csv")), [1, 0])
    odd = written(tmp_path, 'c,x\nb,"1,000"\na,lots\n', "odd.csv")
    assert_allclose(batch_predictions(model, odd, background=pd.DataFrame({"c": ["a"]})), [1, 0])


def test_columns_that_are_matched_by_position_are_named_in_the_summary(tmp_path, out):
    summary = wf.explain_files(tree().fit(np.eye(2), [0, 1]), written(tmp_path, "b,a\n0,1\n"), out)
    assert summary.notes.by_position == ("b", "a")
    assert "by position: 'b', 'a'" in repr(summary)


def months(frame):
    return frame.apply(lambda cells: cells.dt.month)


@pytest.mark.parametrize(
    ("model", "cells", "expected"),
    [
        (lambda X: X["c"].isin([2]) * 1.0, ["01", "02"], [0, 1]),
        (lambda X: (X["c"] == "02") * 1.0, ["01", "02"], [0, 1]),
        (lambda X: (X["c"] == "2") * 1.0, ["1", "2"], [0, 1]),
        (lambda X: X["c"].astype(str).str.len(), ["1", "22"], [1, 2]),
        (lambda X: X["c"].str[5:7].astype(int), ["2024-03-01", "2024-07-01"], [3, 7]),
        (
            make_pipeline(FunctionTransformer(months), tree()).fit(
                pd.DataFrame({"c": DAYS}), [1, 2, 7]
            ),
            ["2030-02-01", "2030-07-01 12:00"],
            [2, 7],
        ),
    ],
)
def test_untyped_text_gets_the_type_that_the_model_responds_to(model, cells, expected, tmp_path):
    path = written(tmp_path, "\n".join(["c", *cells]))
    assert_allclose(batch_predictions(model, path, background=path), expected)


def test_untyped_text_that_the_model_takes_in_two_ways_is_refused(tmp_path):
    path = written(tmp_path, "c\n001\n22\n")
    with pytest.raises(wf.InputError, match="whether 'c' is text or int64"):
        batch_predictions(lambda X: X["c"].astype(str).str.len(), path, background=path)


@pytest.mark.parametrize("writer", ["pandas.parquet", "pandas.csv", "polars.parquet"])
@pytest.mark.parametrize("stars", [[1, 2, 3, 4], ["bad", "fair", "good", "great"]])
def test_lightgbms_levels_go_to_the_column_that_was_a_category(writer, stars, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 4, (2, 200))
    X = pd.DataFrame({"shop": codes[0], "stars": category(*stars, ordered=True)(codes[1])})
    model = lightgbm().fit(X, codes[0] % 2 + codes[1], categorical_feature=["shop"])
    WRITERS[writer](X, path := tmp_path / writer)
    assert_allclose(batch_predictions(model, path), model.predict(X))


def test_a_lightgbm_file_refuses_columns_of_other_types_than_it_was_fitted_on(tmp_path):
    codes = np.random.default_rng(0).integers(0, 6, (2, 200))
    X = pd.DataFrame({"flag": codes[0] > 2, "q": category(10, 20, 30)(codes[1])})
    model = lightgbm().fit(X, X["flag"] + codes[1] % 3)
    model.booster_.save_model(path := tmp_path / "model.txt")
    assert_allclose(wf.shapley(path, X).predictions, model.predict(X))
    for types in ({"flag": "category", "q": int}, {"q": str}, {"flag": "category"}):
        with pytest.raises(wf.InputError, match="The model was fitted with"):
            wf.shapley(path, X.astype(types))


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["b", "a"])])
@pytest.mark.parametrize("model", [fitted_on(["a", "b"]), lambda X: (X["c"] == "b") * 1.0])
def test_polars_categories_are_read_from_its_arrow_files(model, dtype, tmp_path):
    pl.DataFrame({"c": ["b", "a"]}).cast(dtype).write_ipc(path := tmp_path / "data.arrow")
    assert_allclose(batch_predictions(model, path, background=path), [1, 0])


def test_a_list_in_place_of_a_level_is_refused(tmp_path):
    pl.DataFrame({"c": [["a"]]}).write_parquet(path := tmp_path / "data.parquet")
    with pytest.raises(wf.InputError, match=r"row 1, column 'c': \['a'\] is not"):
        batch_predictions(fitted_on(["a", "b"]), path)


def test_long_integer_levels_stay_exact_beside_a_missing_value(tmp_path):
    levels = [2**53 + 1, 2**53 + 2]
    path = written(tmp_path, f"c,x\n{levels[0]},0\n{levels[1]},0\n,0\n")
    assert_allclose(batch_predictions(fitted_on(levels), path, background=path)[:2], [0, 1])


def polars_features(X):
    return X.select(
        pl.col("day").dt.month(),
        pl.col("grade").to_physical(),
        pl.col("debt").fill_null(-1) / pl.col("name").str.len_chars(),
    )


@pytest.mark.parametrize("form", ["csv", "parquet", "batches"])
def test_a_pipeline_written_for_polars_gets_polars(form, tmp_path):
    codes = np.arange(ROWS)
    X = pl.DataFrame(
        {
            "day": [dt.date(2024, 1 + code % 12, 1) for code in codes],
            "grade": pl.Series(["low", "mid", "high"] * 40, dtype=pl.Enum(["low", "mid", "high"])),
            "debt": [None if code % 7 == 0 else code / 4 for code in codes.tolist()],
            "name": ["a" * (1 + code % 5) for code in codes],
        }
    )
    model = make_pipeline(FunctionTransformer(polars_features), Ridge()).fit(X, codes % 12 * codes)
    if form == "batches":
        explainer = wf.BatchExplainer(model, X, background=X[:9])
        [found] = explainer(X.to_arrow().to_batches())
        predictions = found["prediction"]
    else:
        getattr(X, f"write_{form}")(path := tmp_path / f"rows.{form}")
        wf.explain_files(model, path, tmp_path / "out", background=X[:9])
        predictions = wf.load(tmp_path / "out").predictions
    assert_allclose(predictions, model.predict(X))
