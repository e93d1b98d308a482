"""CatBoost with its default settings, on raw tables with text columns.

Each model has 1,000 trees and is fitted on 10,000 rows. Most of its splits are on target
statistics, of single categories or of combinations of up to six columns.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import pandas as pd
from catboost import CatBoostClassifier, Pool

import whyfast as wf
from benches import data
from benches.harness import Line, Scaled, close, compare, limit_line, measure, ratio_line
from whyfast.compat import shap

TABLES = ("loans", "flights")
FITTED_ROWS = 10_000


@cache
def fitted(table: str) -> tuple[Any, pd.DataFrame, Any]:
    """The model and its rows. CatBoost takes neither dates nor missing labels."""
    X, y = getattr(data, table)()
    X, y = X.select_dtypes(exclude="datetime")[:FITTED_ROWS], y[:FITTED_ROWS]
    labels = list(X.select_dtypes(exclude="number"))
    X = X.fillna(dict.fromkeys(labels, "missing"))
    model = CatBoostClassifier(cat_features=labels, verbose=0, allow_writing_files=False)
    return model.fit(X, y), X, y


def pool(model: Any, X: pd.DataFrame) -> Pool:
    return Pool(X, cat_features=model.get_cat_feature_indices())


def ours(model: Any, X: pd.DataFrame, **options: Any) -> Any:
    return wf.shapley(model, X, progress=False, **options).values


def built_in(model: Any, X: pd.DataFrame) -> Any:
    return model.get_feature_importance(pool(model, X), type="ShapValues")[:, :-1]


def drop_in(model: Any, X: pd.DataFrame) -> Any:
    return shap.TreeExplainer(model).shap_values(pool(model, X))


def bench_without_background() -> Iterator[Line]:
    for table in TABLES:
        model, X, _ = fitted(table)
        X = data.resampled(X, 100_000)
        few, many = measure(partial(ours, model, X[:1000])), measure(partial(ours, model, X))
        agree = partial(close(1e-9), many.result)
        first, whole = (measure(partial(built_in, model, rows), agree) for rows in (X[:1000], X))
        close(1e-9)(few.result, first.result)
        yield ratio_line(f"{table}, 1,000 rows", few, "built-in", first.seconds, 3)
        yield ratio_line(f"{table}, 100,000 rows", many, "built-in", whole.seconds, 20)
        pooled = measure(partial(drop_in, model, X), agree)
        work = f"{table}, 100,000 rows in a Pool, drop-in"
        yield ratio_line(work, pooled, "built-in", whole.seconds, 5)


def bench_background() -> Iterator[Line]:
    for table in TABLES:
        model, X, _ = fitted(table)
        rows, background = X[:1000], X[-100:]
        margins = partial(model.predict, prediction_type="RawFormulaVal")
        # The function hides the model, so that it is sampled.
        hidden = partial(lambda predict, rows: predict(rows), margins)
        sampled = Scaled(partial(ours, hidden, rows[:4], background=background), 4 / len(rows))
        yield compare(
            f"{table}, 1,000 rows against 100, exact",
            partial(ours, model, rows, background=background),
            {"sampling through predict": sampled},
            close(0.03),
            50,
        )


def bench_memory() -> Iterator[Line]:
    model, X, _ = fitted("loans")
    rows = data.resampled(X, 1_000_000)
    timing = measure(partial(wf.shapley, model, rows, progress=False))
    beyond = timing.megabytes - timing.result.values.nbytes / 1e6
    yield limit_line("loans, 1,000,000 rows: memory beyond the values", beyond, 512, " MB")
