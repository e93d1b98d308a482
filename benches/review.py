"""Shift, stability, monotonicity and feature groups.

No peer does these jobs, so each is timed against whyfast's own work beneath it: SHAP values or ICE
curves of the same rows. Beneath a shift are the SHAP values of X against the reference; for a
function, against 100 of its rows. Tables are drawn column by column from real ones.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import clone

import whyfast as wf
from benches import data
from benches.harness import Call, Line, duration, measure

MAX_MULTIPLE = 2
MAX_GROWTH = 12
"""What ten times the rows may multiply the time by."""


def multiple_line(
    work: str, ours: Call, name: str, beneath: Call, agree: Callable[[Any, Any], None]
) -> Line:
    """The line for a method's time as a multiple of that of the work beneath it."""
    mine = measure(ours)
    seconds = measure(beneath, partial(agree, mine.result)).seconds
    multiple = mine.seconds / seconds
    return Line(
        work,
        f"{duration(mine.seconds)}, {multiple:.2g} times the {name}",
        target=f"at most {MAX_MULTIPLE} times",
        met=multiple <= MAX_MULTIPLE,
        memory=f"{mine.megabytes:,.0f} MB",
    )


def months(name: str, rows: int) -> tuple[Any, Any]:
    """Two tables, of which the first has greater values in one column."""
    now, before = (data.resampled(data.array(name)[0], rows, seed) for seed in (1, 2))
    now[:, 0] += 0.3 * before[:, 0].std()
    return now, before


def folds(kind: str, name: str) -> list[Any]:
    X, y = data.array(name)
    unfitted = data.unfitted(kind, data.is_classification(name))
    return [clone(unfitted).fit(X[i::3], y[i::3]) for i in range(3)]


def shift_line(work: str, model: Any, X: Any, reference: Any, background: Any) -> Line:
    def agree(result: Any, values: Any) -> None:
        assert_allclose(result.values.sum(), result.gap, atol=1e-5)
        if background is reference:
            noise = 4 * result.standard_errors * (result.method == "sampled")
            assert (abs(result.values - values.values.mean(axis=0)) <= noise + 1e-5).all()

    ours = partial(wf.shift, model, X, reference=reference)
    beneath = partial(wf.shapley, model, X, background=background)
    return multiple_line(f"Shift, {work}", ours, "SHAP values", beneath, agree)


def bench_shift() -> Iterator[Line]:
    for kind, name, rows in [
        ("xgboost", "credit_data", 2000),
        ("xgboost", "credit_data", 100_000),
        ("lightgbm", "ames", 10_000),
        ("forest", "credit_data", 300),
    ]:
        X, reference = months(name, rows)
        work = f"{kind}, {name}, {rows:,} rows"
        yield shift_line(work, data.model(kind, name), X, reference, reference)
    X = data.frame("credit_data")[0]
    now, before = X[:2000], X[2000:]
    pipeline = data.pipeline("lightgbm", "credit_data")
    yield shift_line("Pipeline, credit_data, 2,000 rows", pipeline, now, before, before)
    X, reference = months("credit_data", 200)
    function = data.scoring(data.model("mlp", "credit_data"))
    yield shift_line("function, credit_data, 200 rows", function, X, reference, reference[:100])


def bench_stability() -> Iterator[Line]:
    def agree(result: Any, each: list[Any]) -> None:
        assert_allclose(result.values, np.mean([a.values for a in each], axis=0), atol=1e-6)

    for kind, name, rows in [
        ("xgboost", "credit_data", 1000),
        ("xgboost", "credit_data", 100_000),
        ("lightgbm", "ames", 10_000),
    ]:
        models, X = folds(kind, name), months(name, rows)[0]
        yield multiple_line(
            f"Stability, 3 folds of {kind}, {name}, {rows:,} rows",
            partial(wf.stability, models, X),
            "SHAP values",
            partial(lambda models, X: [wf.shapley(model, X) for model in models], models, X),
            agree,
        )


def monotonicity_line(work: str, model: Any, X: Any) -> Line:
    """The curves are those at the points that `monotonicity` tried, of features that reverse."""
    worst = [each for each in wf.monotonicity(model, X).counterexamples if each][:4]
    grid = {each.columns[0]: each.points for each in worst}

    def agree(result: Any, curves: Any) -> None:
        for reversals, curve in zip(result.reversals.T, curves.values(), strict=True):
            falls = np.maximum.accumulate(curve.individual, axis=1) - curve.individual
            assert_allclose(reversals, falls.max(axis=1), atol=1e-5)

    return multiple_line(
        f"Monotonicity, {work}",
        partial(wf.monotonicity, model, X, directions=dict.fromkeys(grid, "up")),
        "ICE curves",
        partial(wf.partial_dependence, model, X, features=[*grid], grid=grid, individual=True),
        agree,
    )


def bench_monotonicity() -> Iterator[Line]:
    for kind, name, rows in [
        ("xgboost", "credit_data", 1000),
        ("xgboost", "credit_data", 50_000),
        ("lightgbm", "ames", 10_000),
        ("forest", "credit_data", 2000),
    ]:
        work = f"{kind}, {name}, {rows:,} rows"
        yield monotonicity_line(work, data.model(kind, name), months(name, rows)[0])
    function = data.scoring(data.model("mlp", "credit_data"))
    yield monotonicity_line(
        "function, credit_data, 2,000 rows", function, months("credit_data", 2000)[0]
    )


def bench_rows() -> Iterator[Line]:
    models = folds("xgboost", "credit_data")
    methods: dict[str, Callable[[Any, Any], Any]] = {
        "Shift": lambda X, before: wf.shift(models[0], X, reference=before),
        "Stability": lambda X, _: wf.stability(models, X),
        "Monotonicity": lambda X, _: wf.monotonicity(models[0], X, features=[0, 3]),
        "Feature groups": lambda X, _: wf.feature_groups(X),
    }
    tables = [months("credit_data", rows) for rows in (30_000, 300_000)]
    for name, method in methods.items():
        few, many = (measure(partial(method, *pair)) for pair in tables)
        growth = many.seconds / few.seconds
        yield Line(
            f"{name}, credit_data, 300,000 rows",
            f"{duration(many.seconds)}, {growth:.1f} times that of 30,000",
            target=f"at most {MAX_GROWTH} times",
            met=growth <= MAX_GROWTH,
            memory=f"{many.megabytes:,.0f} MB",
        )
