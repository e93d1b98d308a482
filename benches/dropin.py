"""The shap drop-in.

Each program is written for shap, and is run unchanged on shap and on the drop-in, from making the
explainer to the last value. "Of native" is the speed of the drop-in over that of the whyfast call
that does the same work. Backgrounds have 100 rows, so that shap does not cut them, unless a line
says that it has 30,000. shap then explains another background, so only the sums can agree.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import shap
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import whyfast as wf
from benches import data
from benches.harness import Line, Scaled, close, compare, measure, ratio_line
from whyfast.compat import shap as drop_in

Program = Callable[[Any, Any], Any]


def lines(
    work: str,
    program: Program,
    X: Any,
    *,
    native: Callable[[], Any] | None = None,
    peer_rows: int | None = None,
    tolerance: float = 1e-4,
    target: float = 2,
) -> Iterator[Line]:
    """A program, `program(shap, X)`, against shap and against the native call."""
    ours, rows = partial(program, drop_in, X), peer_rows or len(X)
    peers = {"shap": Scaled(partial(program, shap, X[:rows]), rows / len(X))}
    yield compare(work, ours, peers, close(tolerance), target)
    if native is not None:
        yield ratio_line(
            f"{work}: of native", measure(ours), "native", measure(native).seconds, 0.9
        )


def bench_trees() -> Iterator[Line]:
    table = data.array("credit_data")[0]
    for kind, rows, peer_rows in (
        ("xgboost", 20_000, 2000),
        ("lightgbm", 1, 1),
        ("forest", 500, 10),
    ):
        model, X = data.model(kind, "credit_data"), data.resampled(table, rows)
        yield from lines(
            f"TreeExplainer, {kind}, {rows:,} rows",
            lambda shap, X, model=model: shap.TreeExplainer(model)(X).values,
            X,
            native=partial(wf.shapley, model, X),
            peer_rows=peer_rows,
            target=10 if rows > 1 else 2,
        )


def bench_readable() -> Iterator[Line]:
    table, model = data.array("credit_data")[0], data.model("lightgbm", "credit_data")
    background, X = table[:100], data.resampled(table, 10_000)
    yield from lines(
        "Explainer with a background, lightgbm, 10,000 rows",
        lambda shap, X: shap.Explainer(model, background)(X, check_additivity=False).values,
        X,
        native=partial(wf.shapley, model, X, background=background),
        peer_rows=100,
        tolerance=0.02,
        target=10,
    )
    # shap rescales the log-odds, which is cheaper and another quantity, so only the sums agree.
    yield from lines(
        "TreeExplainer of the probability, lightgbm, 200 rows",
        lambda shap, X: (
            shap.TreeExplainer(model, background, "probability").shap_values(X).sum(axis=1)
        ),
        X[:200],
        peer_rows=50,
        tolerance=0.02,
    )
    table, y = data.array("ames")
    line, background, X = Ridge().fit(table, y), table[:100], data.resampled(table, 20_000)
    yield from lines(
        "Explainer, Ridge, 20,000 rows",
        lambda shap, X: shap.Explainer(line, background)(X).values,
        X,
        native=partial(wf.shapley, line, X, background=background),
        target=10,
    )
    yield from lines(
        "KernelExplainer of Ridge's predict, 20,000 rows",
        lambda shap, X: shap.KernelExplainer(line.predict, background).shap_values(
            X, l1_reg=False, silent=True
        ),
        X,
        native=partial(wf.shapley, line, X, background=background),
        peer_rows=2,
        target=10,
    )


def bench_functions() -> Iterator[Line]:
    table, f = data.array("credit_data")[0], data.scoring(data.model("mlp", "credit_data"))
    background, X = table[:100], table[100:120]
    for name, options, budget in (
        ("Kernel", {"l1_reg": False}, 51_900),
        ("Permutation", {}, 12_550),
    ):
        yield from lines(
            f"{name}Explainer, MLP, 20 rows",
            lambda shap, X, name=name, options=options: (
                getattr(shap.explainers, name)(f, background)(X, silent=True, **options).values
            ),
            X,
            native=partial(wf.shapley, f, X, background=background, budget=budget, tolerance=0.01),
            peer_rows=5,
            tolerance=0.05,
        )
    merges = shap.utils.hclust(background, linkage="complete", metric="correlation")
    yield from lines(
        "PartitionExplainer, MLP, 20 rows",
        lambda shap, X: (
            shap.PartitionExplainer(f, shap.maskers.Partition(background, clustering=merges))(
                X, silent=True
            ).values
        ),
        X,
        native=partial(wf.owen, f, X, background=background, hierarchy=merges),
        tolerance=0.02,
    )


def totals(explanation: Any) -> Any:
    return explanation.values.sum(axis=1) + explanation.base_values


def bench_whole_backgrounds() -> Iterator[Line]:
    logging.getLogger("shap").setLevel(logging.ERROR)
    table, y = data.array("credit_data")
    generator = np.random.default_rng(0)
    chosen = generator.integers(len(table), size=30_000)
    background = table[chosen] + generator.normal(size=(len(chosen), 1)) * 0.2 * table.std(axis=0)
    forest = RandomForestClassifier(20, random_state=0, n_jobs=-1).fit(background, y[chosen])
    models = {
        "an unpruned forest": forest.set_params(n_jobs=None),
        "lightgbm": data.model("lightgbm", "credit_data"),
    }
    for name, model in models.items():
        for count in 100, 30_000:
            for rows, target in (1, 1), (300, 5):
                yield from lines(
                    f"Explainer, {name}, {rows} rows against {count:,}",
                    lambda shap, X, model=model, count=count: totals(
                        shap.Explainer(model, background[:count])(X, check_additivity=False)
                    ),
                    table[:rows],
                    peer_rows=min(rows, 100),
                    tolerance=0.02,
                    target=target,
                )
    f = data.scoring(data.model("mlp", "credit_data"))
    for name in "Exact", "Permutation":
        yield from lines(
            f"{name}Explainer, MLP, 1 row against 30,000",
            lambda shap, X, name=name: totals(
                getattr(shap.explainers, name)(f, background)(X, silent=True)
            ),
            table[:1],
            target=1,
        )


def bench_containers() -> Iterator[Line]:
    table, model = data.array("credit_data")[0], data.model("xgboost", "credit_data")
    # shap's check takes the first row's base margin for all rows, and so would fail.
    yield from lines(
        "TreeExplainer, a DMatrix with a base margin, 20,000 rows",
        lambda shap, X: shap.TreeExplainer(model).shap_values(
            xgboost.DMatrix(X, base_margin=X[:, 0]), check_additivity=False
        ),
        data.resampled(table, 20_000),
        peer_rows=2000,
        target=10,
    )


def bench_texts_and_images() -> Iterator[Line]:
    generator = np.random.default_rng(0)
    texts = [" ".join(f"w{at}" for at in generator.zipf(1.3, 16) % 300) for _ in range(400)]
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    pipeline.fit(texts, ["w5 " in text for text in texts])
    yield from lines(
        "Explainer, 20 texts, TF-IDF",
        lambda shap, X: (
            shap.Explainer(pipeline.predict_proba, shap.maskers.Text())(X, silent=True).values
        ),
        texts[:20],
    )

    def brightness(images: Any) -> Any:
        return images[:, 56:112, 112:168].mean(axis=(1, 2))

    def quarters(shap: Any, X: Any) -> Any:
        values = shap.Explainer(brightness, shap.maskers.Image(0, X.shape[1:]))(
            X, silent=True
        ).values
        return values.reshape(len(X), 4, 56, 4, 56, 3, 3).sum(axis=(2, 4, 5))

    images = generator.random((2, 224, 224, 3), np.float32)
    yield from lines("Explainer, 2 images of 224 × 224, a cheap function", quarters, images)
