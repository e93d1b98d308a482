"""SHAP values of linear models of products, whose cost is that of rows plus background."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline as chain
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, StandardScaler

import whyfast as wf
from tests.oracles import shapley as oracle

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(0.5, 3, (600, 3)), columns=["a", "b", "c"])
# Most rows are no pivot for the products of this column.
X["c"] *= rng.random(len(X)) < 0.2
y = X.a * X.b + X.a * X.c**2 + rng.normal(size=len(X))
WEIGHTS = rng.uniform(size=len(X))


def formula(terms):
    return pytest.importorskip("statsmodels.formula.api").ols(f"y ~ {terms}", X.assign(y=y)).fit()


def pipeline(*steps):
    return chain(*steps, Ridge()).fit(X, y)


MODELS = {
    "cubic": lambda: pipeline(StandardScaler(), PolynomialFeatures(3)),
    "zeros": lambda: pipeline(PolynomialFeatures(3, interaction_only=True), StandardScaler()),
    "splines": lambda: pipeline(SplineTransformer(), PolynomialFeatures(interaction_only=True)),
    "rotated": lambda: pipeline(PCA(), PolynomialFeatures()),
    "formula": lambda: formula("np.log(a) * b * c"),
    "formula with splines": lambda: formula("bs(a, 5) * bs(b, 4) + c"),
    "formula with a sum": lambda: formula("np.log(a + b) * c"),
}


@pytest.mark.parametrize("name", MODELS)
def test_values_equal_enumeration(name):
    model = MODELS[name]()

    def predict(rows):
        return np.asarray(model.predict(pd.DataFrame(rows, columns=X.columns)))

    result = wf.shapley(model, X, background=X, background_weights=WEIGHTS)
    assert result.method == "linear"
    rows = [0, 1, *np.flatnonzero(X.c)[:2]]
    expected = oracle.values(predict, X.to_numpy()[rows], X.to_numpy(), WEIGHTS)
    assert_allclose(result.values[rows], expected, atol=1e-8)


@pytest.mark.parametrize("name", ["cubic", "zeros", "formula"])
def test_no_row_meets_the_whole_background(name, monkeypatch):
    from whyfast._models.pipeline.blocks import Caller

    model, sizes, output = MODELS[name](), [], Caller.output
    monkeypatch.setattr(Caller, "output", lambda s, X: sizes.append(len(X)) or output(s, X))
    wf.shapley(model, X, background=X)
    assert sum(sizes) < len(X) ** 2
