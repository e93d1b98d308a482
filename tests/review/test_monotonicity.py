import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import whyfast as wf
from tests.report.models import Counting

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 3)), columns=["a", "b", "c"])
Y = X.a - X.b + np.sin(3 * X.c) + RNG.normal(size=400)
LIGHT = {"n_estimators": 20, "n_jobs": 1, "verbose": -1}


def falls(predict, rows, name, values):
    """Each row's largest fall over the values, from the definition."""
    edited = rows.loc[rows.index.repeat(len(values))].assign(**{name: np.tile(values, len(rows))})
    curves = predict(edited).reshape(len(rows), -1)
    return (np.maximum.accumulate(curves, axis=1) - curves).max(axis=1)


@pytest.mark.parametrize(
    "model",
    [
        XGBRegressor(n_estimators=20, n_jobs=1, monotone_constraints=(1, -1, 0)),
        LGBMRegressor(monotone_constraints=[1, -1, 0], **LIGHT),
        LGBMRegressor(monotone_constraints=[1, -1, 0], mc_method="advanced", **LIGHT),
        HistGradientBoostingRegressor(max_iter=10, monotonic_cst=[1, -1, 0]),
        RandomForestRegressor(5, monotonic_cst=[1, -1, 0], random_state=0),
        CatBoostRegressor(
            20,
            monotone_constraints=[1, -1, 0],
            verbose=0,
            thread_count=1,
            allow_writing_files=False,
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_monotone_constraints_are_proved_and_their_opposites_refuted(model):
    model.fit(X, Y)
    result = wf.monotonicity(model, X, directions={"b": "down", "a": "up", "c": "up"})
    assert result.verdicts == ["proved", "proved", "reverses"]
    assert_array_equal(result.holds, [True, True, False])
    assert wf.monotonicity(model, X).directions[:2] == ["up", "down"]
    assert not wf.monotonicity(model, X, directions={"a": -1, "b": 1}).holds.any()


@pytest.mark.parametrize("trees", [1, 30], ids=["curves", "jumps"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
def test_reversals_of_a_forest_are_those_of_every_threshold(trees, dtype):
    rows = (1000 * X).astype(dtype)
    model = RandomForestRegressor(trees, random_state=0).fit(rows, Y)
    cuts = np.hstack([each.tree_.threshold[each.tree_.feature == 0] for each in model.estimators_])
    values = np.unique(
        np.hstack([cuts - 1, cuts, cuts + 1, cuts + 1e-3, cuts - 1e-3]).astype(dtype)
    )
    result = wf.monotonicity(model, rows[:8], directions={"a": "up"})
    expected = falls(model.predict, rows[:8], "a", values)
    assert_allclose(result.reversals[:, 0], expected, atol=1e-9)
    worst = result.counterexamples[0]
    assert result.exact.all()
    assert expected[worst.row] == pytest.approx(expected.max())
    assert worst.values[0] < worst.values[1]
    assert worst.size == pytest.approx(expected.max())
    assert_allclose(model.predict(worst.rows()), worst.outputs)


def test_a_dip_too_narrow_for_a_grid_is_found():
    x = np.arange(5000.0)[:, None]
    model = DecisionTreeRegressor().fit(x, x[:, 0] // 500 - 3 * (x[:, 0] == 1234))
    [worst] = wf.monotonicity(model, x[::1000]).counterexamples
    assert worst.size == 3
    assert worst.values[0] < 1234 == worst.values[1]


@pytest.mark.parametrize("seed", range(10))
def test_a_proof_is_never_contradicted_by_any_row(seed):
    rng = np.random.default_rng(seed)
    levels = [0.0, 1.0, 2.0, 3.0]
    every = pd.MultiIndex.from_product([levels, [*levels, np.nan], levels], names=[*"abc"])
    every = every.to_frame(index=False)
    y = every.a + every.b.fillna(5) * every.c + rng.normal(size=len(every)) * seed / 10
    model = DecisionTreeRegressor(random_state=0).fit(every, y)
    result = wf.monotonicity(model, every[:1], directions={"a": "up"})
    assert result.proved[0] == (falls(model.predict, every, "a", levels) == 0).all()


def test_rows_can_hold_where_no_proof_exists():
    grid = pd.DataFrame([(a, b) for a in (0.0, 1.0) for b in (-1.0, 1.0)], columns=["a", "b"])
    model = DecisionTreeRegressor().fit(grid, grid.a * grid.b)
    result = wf.monotonicity(model, grid[grid.b > 0], features="a")
    assert (result.verdicts, result.directions) == (["holds at these rows"], ["up"])


def test_shares_follow_weights_and_a_tolerance_hides_small_reversals():
    rows = pd.DataFrame({"a": [0.0, 1.0, 0.5, 0.5], "b": [1.0, -0.1, -2.0, -9.0]}, index=[*"wxyz"])
    options = {"directions": {"a": "up"}, "sample_weight": [5, 2, 3, 0]}
    result = wf.monotonicity(lambda X: X.a * X.b, rows, **options)
    assert (result.shares[0], result.counterexamples[0].label) == (pytest.approx(0.5), "y")
    tolerant = wf.monotonicity(lambda X: X.a * X.b, rows, tolerance=0.2, **options)
    assert tolerant.shares[0] == pytest.approx(0.3)


def test_a_linear_pipeline_is_proved_for_either_class():
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y > 0)
    for target, expected in [(True, ["up", "down"]), (False, ["down", "up"])]:
        result = wf.monotonicity(model, X, features=["a", "b"], target=target)
        assert (result.directions, result.verdicts) == (expected, ["proved"] * 2)


@pytest.mark.parametrize("step", [StandardScaler(), FunctionTransformer(lambda X: X**3 - X)])
def test_a_pipelines_counterexamples_are_those_of_its_own_predict(step):
    rows = X.assign(city=np.where(X.c > 0, "Oslo", "Lima"))
    steps = make_column_transformer((step, ["a", "b"]), (OneHotEncoder(), ["city"]))
    model = make_pipeline(steps, LGBMClassifier(**LIGHT)).fit(rows, Y > 0)
    result = wf.monotonicity(model, rows[:20], features=["a", "b"])
    for worst in result.counterexamples:
        assert_allclose(model.predict_proba(worst.rows())[:, 1], worst.outputs)


def test_the_mean_of_constrained_folds_is_proved_through_their_links():
    folds = [LGBMClassifier(mc=[1, 0, 0], **LIGHT).fit(X[i::2], Y[i::2] > 0) for i in (0, 1)]
    result = wf.monotonicity(folds, X, directions={"a": "up", "c": "up"})
    worst = result.counterexamples[1]
    assert result.verdicts == ["proved", "reverses"]
    own = [each.predict_proba(worst.rows())[:, 1] for each in folds]
    assert_allclose(np.mean(own, axis=0), worst.outputs)


def test_a_counterexample_keeps_its_rows_offset():
    options = {"objective": "count:poisson", "n_estimators": 8, "monotone_constraints": (1, 0, 0)}
    model, offset = XGBRegressor(n_jobs=1, **options).fit(X, np.exp(Y / 3)), np.linspace(-1, 1, 400)
    result = wf.monotonicity(model, X, directions={"a": "up", "c": "up"}, offset=offset)
    worst = result.counterexamples[1]
    assert result.verdicts == ["proved", "reverses"]
    own = model.predict(worst.rows(), base_margin=offset[[worst.row] * 2])
    assert_allclose(own, worst.outputs, rtol=1e-5)


def test_categories_are_checked_in_their_order_or_the_one_given():
    rows = pd.DataFrame({"x": [0.0, 1.0, 2.0], "size": ["small", "large", "medium"]})

    def price(X):
        return X["size"].astype(object).map({"small": 1, "medium": 2, "large": 3.5}) + X.x

    assert wf.monotonicity(price, rows).feature_names == ["x"]
    with pytest.raises(wf.InputError, match="no order"):
        wf.monotonicity(price, rows, directions={"size": "up"})
    order = ["small", "medium", "large"]
    assert wf.monotonicity(price, rows, directions={"size": "up"}, orders={"size": order}).holds[0]
    wrong = rows.astype({"size": pd.CategoricalDtype(["small", "large", "medium"], ordered=True)})
    assert wf.monotonicity(price, wrong)["size"].counterexamples[0].values == ("large", "medium")


def test_a_groups_columns_move_together():
    rows = pd.DataFrame({"square": np.arange(1.0, 9) ** 2, "age": np.arange(1.0, 9)})

    def model(X):
        return X.square - X.age

    assert not wf.monotonicity(model, rows, directions={"age": "up"}).holds[0]
    for name in ("age", "years"):
        groups = {"years": ["age", "square"]}
        assert wf.monotonicity(model, rows, directions={name: "up"}, groups=groups).holds[0]


def test_a_sample_names_rows_by_their_positions_in_x():
    result = wf.monotonicity(lambda X: X.a * X.b, X, directions={"a": "up"}, max_rows=50)
    worst = result.counterexamples[0]
    assert (result.rows, result.total_rows) == (50, 400)
    assert_array_equal(worst.rows().b, X.b[worst.row])


def test_plots_mark_the_two_ends_of_the_reversal():
    result = wf.monotonicity(lambda X: X.a + np.sin(3 * X.c), X)
    ax = result.plot()
    assert [label.get_text() for label in ax.get_yticklabels()][1:] == ["a ↑", "b →"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([1, 0, 0])
    [ends] = [line for line in result["c"].plot().lines if line.get_gid() == "reversal"]
    assert_allclose(ends.get_ydata(), result.counterexamples[2].outputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"directions": {"a": "sideways"}}, "'up', 'down' or 'either'"),
        ({"directions": {"z": "up"}}, "names 'z'"),
        ({"directions": {}}, "no feature"),
        ({"tolerance": -1}, "tolerance"),
        ({}, "target="),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(wf.InputError, match=message):
        wf.monotonicity(lambda X: X.to_numpy(), X, **options)


def test_a_functions_model_rows_are_all_counted():
    model = Counting(lambda X: X[:, 0] * X[:, 1])
    result = wf.monotonicity(model, np.random.default_rng(0).normal(size=(50, 2)))
    assert result.model_rows == model.rows
