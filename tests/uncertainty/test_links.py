"""The standard errors of values that are sampled through a link, or over a large background."""

import lightgbm
import numpy as np
import pytest

import whyfast as wf


def fitted(width, rows, classes=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, width))
    score = X @ rng.normal(size=width) / np.sqrt(width) + X[:, 0] * X[:, 1]
    y = np.digitize(score + rng.normal(size=rows) / 2, [0, 1][: classes - 1])
    model = lightgbm.LGBMClassifier(n_estimators=25, learning_rate=0.3, verbose=-1, n_jobs=1)
    return model.fit(X[:2000], y[:2000]), X


def assert_covers(runs, exact):
    """About 95% of the intervals hold the truth, they are not too wide, and no bias shows."""
    assert all(a.method in ("sampled", "kernel") for a in runs)
    scores = np.array([(a.values - exact.values) / a.standard_errors for a in runs])
    assert 0.92 <= (np.abs(scores) <= 1.96).mean() <= 0.995
    assert np.abs(scores.mean(axis=0)).max() < 4.5 / np.sqrt(len(runs))
    for a in runs:
        np.testing.assert_allclose(a.values.sum(axis=1), a.predictions - a.base_values, atol=1e-9)


@pytest.mark.parametrize(
    ("output", "classes"), [("probability", 2), ("probability", 3), ("label", 2)]
)
def test_errors_of_sampled_pairs_cover_the_exact_values(output, classes):
    model, X = fitted(19, 2000, classes)
    options = {"background": X[2:42], "output": output}
    exact = wf.shapley(model, X[:2], method="exact", **options)
    runs = [wf.shapley(model, X[:2], tolerance=0.05, seed=seed, **options) for seed in range(20)]
    assert_covers(runs, exact)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_errors_of_a_sampled_background_cover_the_exact_values(is_weighted):
    model, X = fitted(6, 12_000)
    weights = np.random.default_rng(1).lognormal(size=len(X)) if is_weighted else None
    options = {"background": X, "background_weights": weights, "output": "probability"}
    exact = wf.shapley(model, X[:3], method="exact", **options)
    runs = [wf.shapley(model, X[:3], tolerance=0.1, seed=seed, **options) for seed in range(20)]
    assert all(a.converged.all() for a in runs)
    np.testing.assert_allclose(
        runs[0].base_values, np.average(model.predict_proba(X)[:, 1], 0, weights)
    )
    assert_covers(runs, exact)


@pytest.mark.parametrize("rows", [1000, 3000, 50_000])
def test_a_black_box_converges_on_a_large_background(rows):
    X = np.random.default_rng(0).normal(size=(rows, 12))
    row = np.full((1, 12), 2.0)

    def function(X):
        return X.sum(axis=1) + X[:, 0] * X[:, 1] * X[:, 2] / 4

    a = wf.shapley(function, row, background=X)
    assert a.converged.all()
    assert a.model_rows < 100_000 + rows
    product = wf.shapley(
        lambda X: X.prod(axis=1) / 4, row[:, :3], background=X[:, :3], method="exact"
    )
    expected = row - X.mean(axis=0) + np.pad(product.values, ((0, 0), (0, 9)))
    assert (np.abs(a.values - expected) <= 4 * a.standard_errors + 1e-9).all()


def test_the_default_budget_grows_with_the_background():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(2000, 40)), rng.normal(size=(40, 3)) / 3

    def function(X):
        return np.tanh(X @ weights).prod(axis=1) + np.tanh(X @ weights[:, 0])

    a = wf.shapley(function, X[:1], background=X)
    assert a.converged.all()
    assert not wf.shapley(function, X[:1], background=X, budget=500_000).converged.any()


def test_errors_of_a_black_box_on_a_sampled_background_cover_the_exact_values():
    model, X = fitted(8, 20_000)
    exact = wf.shapley(model, X[:3], background=X)
    options = {"background": X, "method": "kernel", "budget": 16_000}
    assert_covers([wf.shapley(model, X[:3], seed=seed, **options) for seed in range(20)], exact)
