"""Pipelines with steps that are called rather than folded.

The models are LightGBM with its default settings, on raw tables with text columns, and there are
100 background rows. "By hand" transforms the rows and explains the last step alone, which gives
values of the transformed columns. "Called" is the same Pipeline behind a function, which whyfast
can only sample.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA, KernelPCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import whyfast as wf
from benches import data
from benches.harness import Line, Scaled, close, compare, limit_line, measure, ratio_line

ROWS = 15_000
BACKGROUND = 100
MANY_ROWS = 1_000_000
NUMBERS = make_column_selector(dtype_include="number")
LABELS = ["state", "homeownership", "verified_income", "loan_purpose", "application_type"]


class _Winsorizer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any = None) -> "_Winsorizer":
        self.bounds_ = np.nanquantile(X, [0.01, 0.99], axis=0)
        return self

    def transform(self, X: Any) -> Any:
        return np.clip(np.asarray(X, float), *self.bounds_)


def date_parts(times: Any) -> Any:
    return np.column_stack([times.dt.day_of_week, times.dt.hour, times.dt.day_of_year])


def with_logs(X: Any) -> Any:
    return X.assign(annual_income=np.log1p(X["annual_income"]), state=X["state"].str.lower())


def with_ratios(X: Any) -> Any:
    return X.assign(
        burden=X["loan_amount"] / (X["annual_income"] + 1),
        utilization=X["total_credit_utilized"] / (X["total_credit_limit"] + 1),
    )


def encode(numbers: Any, *others: Any, **options: Any) -> Any:
    one_hot = OneHotEncoder(handle_unknown="ignore")
    return make_column_transformer((numbers, NUMBERS), (one_hot, LABELS), *others, **options)


def target_encoder() -> Any:
    import category_encoders

    return category_encoders.TargetEncoder()


def dense_numbers() -> Any:
    return encode(make_pipeline(SimpleImputer(), StandardScaler()), sparse_threshold=0)


STEPS: dict[str, Callable[[], list[Any]]] = {
    "TF-IDF": lambda: [encode(SimpleImputer(), (TfidfVectorizer(), "emp_title"))],
    "date parts": lambda: [
        make_column_transformer(
            ("passthrough", NUMBERS),
            (OneHotEncoder(handle_unknown="ignore"), ["carrier", "origin", "dest"]),
            (FunctionTransformer(date_parts), "time_hour"),
            sparse_threshold=0,
        )
    ],
    "a custom winsorizer": lambda: [encode(_Winsorizer())],
    "a function of the frame": lambda: [FunctionTransformer(with_logs), encode(SimpleImputer())],
    "category_encoders": lambda: [target_encoder()],
    "two ratios": lambda: [FunctionTransformer(with_ratios), encode(SimpleImputer())],
    "PCA": lambda: [dense_numbers(), PCA(20, random_state=0)],
    "kernel PCA": lambda: [dense_numbers(), KernelPCA(20, kernel="cosine", random_state=0)],
}


@cache
def fitted(steps: str) -> tuple[Any, Any]:
    """A model, and rows to explain."""
    X, y = data.flights() if steps == "date parts" else data.loans()
    X = X.fillna({"emp_title": ""})
    count = 300 if steps == "kernel PCA" else 20_000
    model = make_pipeline(*STEPS[steps](), LGBMClassifier(verbose=-1)).fit(X[:count], y[:count])
    return model, data.resampled(X, ROWS + BACKGROUND)


def dense(table: Any) -> Any:
    return table.toarray() if hasattr(table, "toarray") else np.asarray(table)


def same_sums(ours: Any, theirs: Any) -> None:
    """Values of other columns agree in their sums. The tests check the values themselves."""
    close(1e-6)(ours.values.sum(axis=1), np.asarray(theirs).sum(axis=1))


def columnwise(steps: str, how: str, share: float) -> Iterator[Line]:
    import shap

    model, rows = fitted(steps)
    X, background, transform = rows[BACKGROUND:], rows[:BACKGROUND], model[:-1].transform

    def by_hand() -> Any:
        return wf.shapley(model[-1], transform(X), background=transform(background)).values

    def with_shap() -> Any:
        explainer = shap.TreeExplainer(model[-1], dense(transform(background)))
        return explainer.shap_values(dense(transform(X[:300])))

    ours = measure(lambda: wf.shapley(model, X, background=background))
    work = f"SHAP, {steps} ({how}), {len(X):,} rows"
    seconds = measure(by_hand, partial(same_sums, ours.result)).seconds
    yield ratio_line(f"{work}: whyfast by hand", ours, "by hand", seconds, share)
    seconds = measure(with_shap, partial(same_sums, ours.result)).seconds * len(X) / 300
    yield ratio_line(work, ours, "shap by hand, scaled from 300 rows", seconds, 20)


def bench_stated() -> Iterator[Line]:
    for steps in ("TF-IDF", "date parts"):
        yield from columnwise(steps, "stated", 0.5)


def bench_found() -> Iterator[Line]:
    for steps in ("a custom winsorizer", "a function of the frame", "category_encoders"):
        yield from columnwise(steps, "found", 0.15)


def called(model: Any) -> Callable[[Any], Any]:
    return lambda X: model.predict(X, raw_score=True)


def against_called(steps: str, rows: int, target: float) -> Line:
    model, table = fitted(steps)
    X, background = table[BACKGROUND:][:rows], table[:BACKGROUND]
    peer = Scaled(lambda: wf.shapley(called(model), X[:2], background=background), 2 / len(X))
    return compare(
        f"SHAP, {steps}, {len(X):,} rows",
        lambda: wf.shapley(model, X, background=background),
        {"called": peer},
        close(0.05),
        target,
    )


def bench_derived() -> Iterator[Line]:
    yield against_called("two ratios", 2000, 50)


def bench_wide() -> Iterator[Line]:
    yield against_called("PCA", 2, 3)
    yield against_called("kernel PCA", 2, 3)


def bench_methods() -> Iterator[Line]:
    model, table = fitted("a function of the frame")
    X, columns = table[:1000], ["annual_income", "state", "loan_amount", "term"]
    y, function = model.predict(X), lambda X: model.predict_proba(X)[:, 1]

    def curves(each: Any) -> Any:
        return np.concatenate(
            [e.values for e in wf.partial_dependence(each, X, features=columns).values()]
        )

    methods = {
        "Partial dependence of 4 columns": curves,
        "Permutation importance": lambda each: (
            wf.permutation_importance(each, X, y, metric="log_loss").values
        ),
    }
    for name, method in methods.items():
        ours, peer = partial(method, model), partial(method, function)
        yield compare(
            f"{name}, a function of the frame, 1,000 rows", ours, {"called": peer}, close(1e-6), 2
        )


def texts(rows: int, terms: int, seed: int) -> tuple[Any, Any]:
    """Texts of eight words with Zipf's law, beside two numbers."""
    rng = np.random.default_rng(seed)
    words = np.array([f"w{i}" for i in range(terms)], object)
    drawn = (terms ** rng.random((rows, 8))).astype(int) - 1
    drawn[:, 0] = np.arange(rows) % terms
    X = pd.DataFrame(
        {"text": [*map(" ".join, words[drawn])], "a": rng.random(rows), "b": rng.random(rows)}
    )
    return X, np.sin(drawn[:, 1:]).sum(axis=1) + X["a"] > 0.5


def bench_memory() -> Iterator[Line]:
    steps = make_column_transformer((TfidfVectorizer(), "text"), remainder="passthrough")
    model = make_pipeline(steps, LGBMClassifier(verbose=-1)).fit(*texts(50_000, 50_000, 0))
    X = texts(MANY_ROWS, 50_000, 1)[0]
    timing = measure(lambda: wf.shapley(model, X, background=X[:BACKGROUND]))
    close(1e-9)(timing.result.predictions, called(model)(X[:100]))
    beyond = (
        timing.megabytes - (timing.result.values.nbytes + timing.result.predictions.nbytes) / 1e6
    )
    work = f"Memory beyond the result, TF-IDF of 50,000 terms, {len(X):,} rows"
    yield limit_line(work, beyond, 512, " MB")


def bench_levels() -> Iterator[Line]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": [f"u{i}" for i in range(100_000)], "x": rng.normal(size=100_000)})
    steps = make_column_transformer((OneHotEncoder(), ["id"]), remainder="passthrough")
    model = make_pipeline(steps, Ridge()).fit(X, X["x"] + rng.normal(size=len(X)))
    background = X[:BACKGROUND]
    peer = Scaled(lambda: wf.shapley(data.scoring(model), X[:1000], background=background), 0.01)
    ours = partial(wf.shapley, model, X, background=background)
    yield compare(
        "SHAP, Ridge on 100,000 one-hot levels, 100,000 rows",
        ours,
        {"called": peer},
        close(1e-9),
        10,
    )
