"""`y` and `sample_weight` as the names of columns give what their values give."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import whyfast as wf

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["a", "b"])
Y, WEIGHTS = X.a + X.b * RNG.normal(size=200), RNG.uniform(0.5, 2, 200)
WHOLE = X.assign(w=WEIGHTS, claims=Y)[["claims", "a", "w", "b"]]
NAMED = LinearRegression().fit(X, Y)


def function(rows):
    return np.asarray(rows, float) @ [1, 2]


def with_weights(method, field, **options):
    return lambda model, rows, _, w: field(method(model, rows, sample_weight=w, **options))


CALLS = {
    "permutation": lambda m, X, y, w: wf.permutation_importance(m, X, y, sample_weight=w).values,
    "sage": lambda m, X, y, w: wf.sage(m, X, y, background=X[:5], sample_weight=w).values,
    "slices": lambda m, X, y, w: wf.weak_slices(m, X, y, sample_weight=w).loss,
    "shift": lambda m, X, y, w: (
        wf.shift(m, X, reference=X[:50], y=y, sample_weight=w, **reference_options(y, w)).values
    ),
    "pdp": with_weights(wf.partial_dependence, lambda result: result["a"].values),
    "ale": with_weights(wf.ale, lambda result: result["a"].values),
    "strength": with_weights(wf.interaction_strength, lambda result: result.overall),
    "decompose": with_weights(wf.decompose, lambda result: result.mean),
    "monotonicity": with_weights(wf.monotonicity, lambda x: x.shares, directions={"a": "down"}),
    "tree": with_weights(wf.surrogate_tree, lambda result: result.predict(X)),
    "stability": lambda m, X, _, w: wf.stability([m, m], X, sample_weight=w).importances,
}


def reference_options(y, weights):
    return {} if isinstance(y, str) else {"reference_y": y[:50], "reference_weight": weights[:50]}


@pytest.mark.parametrize("model", [NAMED, function], ids=["named", "function"])
@pytest.mark.parametrize("name", CALLS)
def test_a_name_gives_what_the_values_give(name, model):
    has_y = name in ("permutation", "sage", "slices", "shift")
    table = WHOLE if has_y else WHOLE.drop(columns="claims")
    expected = CALLS[name](model, X, Y, WEIGHTS)
    assert_allclose(CALLS[name](model, table, "claims", "w"), expected, atol=1e-12)


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, lambda frame: frame.to_dict("records")]
)
def test_other_tables_have_named_columns_too(convert):
    def predict(rows):
        return np.asarray(rows["a"]) + 0.0

    found = wf.permutation_importance(predict, convert(WHOLE), "claims", sample_weight="w")
    assert found.feature_names == ["a", "b"]
    mean = np.average(Y, weights=WEIGHTS)
    assert_allclose(found.baseline, 1 - WEIGHTS @ (Y - X.a) ** 2 / (WEIGHTS @ (Y - mean) ** 2))


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("features", [["a", "b"], ["a", "w", "b"]])
def test_a_model_without_names_keeps_a_weight_that_it_was_fitted_on(features):
    model = LinearRegression().fit(WHOLE[features].to_numpy(), Y)
    found = wf.permutation_importance(model, WHOLE, "claims", sample_weight="w")
    assert found.feature_names == features
    assert_allclose(found.baseline, model.score(WHOLE[features].to_numpy(), Y, WEIGHTS))
    page = wf.explore(model, WHOLE.assign(id=range(200)), "claims", sample_weight="w", ids="id")
    assert page.attribution.feature_names == features


def test_methods_of_rows_and_pages_take_names():
    table = WHOLE.drop(columns="w")
    losses = wf.shapley(function, table[:3], background=table, output="loss", y="claims")
    assert_allclose(losses.predictions, (function(X) - Y)[:3] ** 2)
    influence = wf.influence(LinearRegression(), WHOLE, "claims", sample_weight="w")
    assert_allclose(
        influence.values, wf.influence(LinearRegression(), X, Y, sample_weight=WEIGHTS).values
    )
    assert not wf.feature_groups(X.assign(w=np.exp(X.a)), sample_weight="w")
    report = wf.report(function, WHOLE, "claims", sample_weight="w", reference=WHOLE[:99], rows=[])
    loss = np.average((function(X) - Y)[:99] ** 2, weights=WEIGHTS[:99])
    assert_allclose(report.results["Shift of the loss"].reference_mean, loss)


def test_an_absent_column_is_named():
    with pytest.raises(wf.InputError, match="X lacks the column 'clams', which y names"):
        wf.sage(NAMED, WHOLE, "clams")
    with pytest.raises(wf.InputError, match="X has no names, so pass values"):
        wf.ale(function, X.to_numpy(), sample_weight="w")
    with pytest.raises(wf.InputError, match="reference lacks the column 'w'"):
        wf.shift(NAMED, WHOLE, reference=X, sample_weight="w")
