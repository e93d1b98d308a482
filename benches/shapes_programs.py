"""Programs on unusual shapes.

Each program is written for shap, lime, anchor-exp or `sklearn.inspection`, and is run unchanged on
that library and on its drop-in; the command line is timed against the script that it replaces. The
data are synthetic. "In a loop" is one row for each call, on an explainer that has been made
and used before, as in a service. Other times include making the explainer.
"""

import io
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import anchor.anchor_tabular
import lime.lime_tabular
import matplotlib
import numpy as np
import pandas as pd
import shap
import sklearn.inspection
from matplotlib import pyplot
from scipy import sparse
from xgboost import XGBClassifier

from benches.batch import COMPILING
from benches.harness import Line, Scaled, close, compare
from benches.shapes import Shape, named
from whyfast.compat import anchor as our_anchor, inspection, lime as our_lime, shap as our_shap

matplotlib.use("Agg")

MILLION = 1_000_000
LIBRARIES = {
    "shap": (our_shap, shap),
    "lime": (our_lime.lime_tabular, lime.lime_tabular),
    "anchor-exp": (our_anchor.anchor_tabular, anchor.anchor_tabular),
    "scikit-learn": (inspection, sklearn.inspection),
}
NARROW, WIDE = Shape("xgboost", "3 columns", 2), Shape("lightgbm", "1,000 columns", 2)
STUMPS, FOREST = Shape("xgboost stumps", classes=2), Shape("forest", classes=2)
MANY_TREES, MANY_CLASSES = Shape("lightgbm of 2,000 trees"), Shape("xgboost", classes=10)
MISSING, CATEGORIES = Shape("xgboost", "half missing", 2), Shape("lightgbm", "500 categories", 2)
SPARSE, ONE_TREE = Shape("xgboost", "sparse", 2), Shape("one tree", classes=2)
LINEAR = Shape("linear", classes=2)
TREES = (
    NARROW,
    WIDE,
    STUMPS,
    FOREST,
    MANY_TREES,
    MANY_CLASSES,
    MISSING,
    CATEGORIES,
    SPARSE,
    ONE_TREE,
)


@cache
def fitted(shape: Shape, frames: bool = False) -> tuple[Any, Any, Any]:
    """A shape's model, and the rows and outcomes that it was fitted on, perhaps as a frame."""
    X, y = shape.table()
    return (
        (sklearn.clone(shape.model()).fit(named(X), y), named(X), y)
        if frames
        else (shape.model(), X, y)
    )


def line(
    work: str,
    library: str,
    program: Callable[..., Any],
    *,
    agree: Any = None,
    share: float = 1,
    setup: Callable[[Any], Any] = lambda module: module,
    target: float = 2,
) -> Line:
    """Time `program(setup(module))`; with a `share` under 1, `program(..., share)`."""
    ours, theirs = (partial(program, setup(module)) for module in LIBRARIES[library])
    if share < 1:
        ours, peer = partial(ours, 1), Scaled(partial(theirs, share), share)
    return compare(
        work, ours, {library: peer if share < 1 else theirs}, agree or close(1e-4), target
    )


def head(X: Any, share: float) -> Any:
    return X[: round(X.shape[0] * share)]


def dense(values: Any) -> Any:
    return values.toarray() if sparse.issparse(values) else values


def looped(work: str, make: Callable[[Any], Any], X: Any, target: float = 2) -> Line:
    rows = [X[at : at + 1] for at in range(20)]
    return line(
        f"{work}, 20 rows in a loop",
        "shap",
        lambda explainer: [explainer(row).values for row in rows],
        setup=make,
        target=target,
    )


def bench_trees() -> Iterator[Line]:
    def explain(model: Any, X: Any, shap: Any, share: float = 1) -> Any:
        return shap.TreeExplainer(model).shap_values(head(X, share))

    for shape in TREES:
        (model, X, _), work = fitted(shape), f"TreeExplainer, {shape}"
        rows = {NARROW: MILLION, FOREST: 1000}.get(shape, 10_000)
        share = {NARROW: 0.01, FOREST: 0.005, MANY_TREES: 0.02}.get(shape, 0.1)
        many = partial(explain, model, shape.table(rows)[0])
        yield line(f"{work}, 1 row", "shap", partial(explain, model, X[:1]))
        if shape not in (STUMPS, MISSING, MANY_CLASSES):
            yield looped(work, lambda shap, model=model: shap.TreeExplainer(model), X)
        yield line(f"{work}, {rows:,} rows", "shap", many, share=share)
    model, X, _ = fitted(ONE_TREE, frames=True)
    yield looped("TreeExplainer, one tree, pandas", lambda shap: shap.TreeExplainer(model), X)
    yield looped(
        "TreeExplainer with a background, one tree, pandas",
        lambda shap: shap.TreeExplainer(model, X[:100]),
        X,
    )


def bench_options() -> Iterator[Line]:
    """What else programs ask of a tree model."""
    for shape in MANY_CLASSES, FOREST:
        model, X, _ = fitted(shape)
        calls: dict[str, Callable[[Any, Any], Any]] = {
            "interaction values": lambda explainer, X: explainer.shap_interaction_values(X),
            "approximate": lambda explainer, X: explainer.shap_values(X, approximate=True),
            "tree_limit": lambda explainer, X: explainer.shap_values(
                X, None, 20, check_additivity=False
            ),
        }
        for name, call in calls.items():
            yield line(
                f"TreeExplainer, {shape}, {name}, a row in a loop",
                "shap",
                partial(call, X=X[:1]),
                setup=lambda shap, model=model: shap.TreeExplainer(model),
            )
        yield line(
            f"TreeExplainer, {shape}, expected_value and then 1 row",
            "shap",
            lambda shap, model=model, X=X: based(shap.TreeExplainer(model), X[:1]),
        )
        yield line(
            f"Explainer, {shape}, a background of 3,000 rows that shap cuts to 100, 10 rows",
            "shap",
            lambda shap, model=model, X=X: totals(shap.Explainer(model, X)(X[:10])),
        )
    model, X, _ = fitted(STUMPS)
    yield line(
        "TreeExplainer of the probability, stumps, a row in a loop",
        "shap",
        lambda explainer: totals(explainer(X[100:101])),
        setup=lambda shap: shap.TreeExplainer(model, X[:100], "probability"),
    )


def based(explainer: Any, X: Any) -> Any:
    assert np.isfinite(explainer.expected_value).all()
    return explainer.shap_values(X)


def totals(explanation: Any) -> Any:
    return explanation.base_values + explanation.values.sum(axis=1)


def bench_linear() -> Iterator[Line]:
    def make(model: Any, X: Any, shap: Any) -> Any:
        return shap.LinearExplainer(model, X[:100])

    def explain(model: Any, X: Any, rows: Any, shap: Any) -> Any:
        return make(model, X, shap).shap_values(rows)

    for kind, shape in (
        ("NumPy", LINEAR),
        ("pandas", LINEAR),
        ("sparse", Shape("linear", "sparse", 2)),
    ):
        (model, X, _), work = fitted(shape, kind == "pandas"), f"LinearExplainer, {kind}"
        many = shape.table(5000 if kind == "sparse" else MILLION)[0]
        for rows in X[:1], X[:1000], named(many) if kind == "pandas" else many:
            program = partial(explain, model, X, rows)
            yield line(f"{work}, {rows.shape[0]:,} × {X.shape[1]:,}", "shap", program, target=1)
        yield looped(work, partial(make, model, X), X, target=1)


def bench_functions() -> Iterator[Line]:
    for shape in NARROW, Shape("linear", "8 columns", 2):
        model, X, _ = fitted(shape)

        def make(shap: Any, model: Any = model, X: Any = X) -> Any:
            return shap.Explainer(lambda rows: model.predict_proba(rows)[:, 1], X[:100])

        work = f"Explainer of a function, {shape}"
        yield line(
            f"{work}, 100 rows",
            "shap",
            lambda s, X=X, make=make: make(s)(X[100:200]).values,
            target=1,
        )
        yield looped(work, make, X[100:], target=1)
    model, X, _ = fitted(LINEAR)

    def score(rows: Any) -> Any:
        return model.predict_proba(rows)[:, 1]

    for name, make in {
        "Permutation": lambda shap: shap.PermutationExplainer(score, X[:100]),
        "Partition": lambda shap: shap.PartitionExplainer(score, X[:100]),
        "Kernel, on 10 means,": lambda shap: shap.KernelExplainer(score, shap.kmeans(X, 10)),
    }.items():
        yield line(
            f"{name} of a function, linear, a row in a loop",
            "shap",
            lambda explainer: totals(explainer(X[100:101], silent=True)),
            setup=make,
            target=1,
        )


def bench_lime() -> Iterator[Line]:
    def strongest(model: Any, X: Any, explainer: Any) -> Any:
        predict = getattr(model, "predict_proba", model.predict)
        return dict(explainer.explain_instance(X[np.argmax(X[:, 0])], predict).local_exp[1])[0]

    def near(ours: float, theirs: float) -> None:
        np.testing.assert_allclose(ours, theirs, rtol=0.2, atol=0.02)

    for shape in NARROW, WIDE, FOREST, MANY_CLASSES:
        model, X, _ = fitted(shape)
        mode = "classification" if hasattr(model, "classes_") else "regression"
        yield line(
            f"LIME, {shape}, a row in a loop",
            "lime",
            partial(strongest, model, X),
            setup=lambda lime, X=X, mode=mode: lime.LimeTabularExplainer(X, mode, random_state=0),
            agree=near,
        )
    X = NARROW.table(MILLION)[0]
    yield line(
        "LIME, a row among 1,000,000 × 3",
        "lime",
        lambda lime: strongest(fitted(NARROW)[0], X, lime.LimeTabularExplainer(X)),
        agree=near,
    )


def bench_anchors() -> Iterator[Line]:
    for shape in NARROW, ONE_TREE:
        model, X, _ = fitted(shape)
        names, row = [*map(str, range(X.shape[1]))], X[np.argmax(X[:, 0])]
        yield line(
            f"Anchors, {shape}, a row in a loop",
            "anchor-exp",
            lambda explainer, model=model, row=row: [
                explainer.explain_instance(row, model.predict).precision()
            ],
            setup=lambda anchor, X=X, names=names: anchor.AnchorTabularExplainer("ab", names, X),
            agree=close(0.06),
        )


def bench_inspection() -> Iterator[Line]:
    def importances(model: Any, X: Any, y: Any, repeats: int, module: Any) -> Any:
        found = module.permutation_importance(model, X, y, n_repeats=repeats, random_state=0)
        return found.importances

    def curve(model: Any, X: Any, module: Any) -> Any:
        # Recursion drops boosting's intercept, and is another quantity.
        found = module.partial_dependence(model, X, [0], method="brute", grid_resolution=20)
        return found.average

    for shape, rows, repeats in (
        (NARROW, 50_000, 1),
        (NARROW, 100, 5),
        (WIDE, 100, 1),
        (MANY_TREES, 100, 1),
        (MANY_CLASSES, 1000, 2),
        (MISSING, 1000, 2),
        (CATEGORIES, 1000, 2),
        (ONE_TREE, 1000, 5),
    ):
        model, (X, y), work = fitted(shape)[0], shape.table(rows), f"{shape}, {rows:,} rows"
        program = partial(importances, model, X, y, repeats)
        yield line(f"permutation_importance, {work}", "scikit-learn", program)
        if shape != MISSING:
            yield line(f"partial_dependence, {work}", "scikit-learn", partial(curve, model, X))


def explanation(rows: int, shap: Any) -> Any:
    X = LINEAR.table(rows)[0]
    names = [f"feature {at}" for at in range(X.shape[1])]
    return shap.Explanation(X * X[:, :1] / np.arange(1, 21), np.zeros(rows), X, feature_names=names)


def bench_slicing() -> Iterator[Line]:
    programs = {
        "each of 100 rows": lambda e: [e[at].values for at in range(100)],
        "a feature by name": lambda e: e[:, "feature 3"].values,
        "abs.mean(0)": lambda e: e.abs.mean(0).values,
        "rows by a mask": lambda e: e[e.data[:, 0] > 0].values,
    }
    for at, (name, program) in enumerate(programs.items()):
        rows = 100_000 if at else 100
        work = f"Explanation of {rows:,} rows, {name}"
        yield line(work, "shap", program, setup=partial(explanation, rows), target=1)


def bench_plots() -> Iterator[Line]:
    def saved(draw: Callable[[Any, Any], Any], given: tuple[Any, Any]) -> None:
        draw(*given)
        pyplot.savefig(io.BytesIO(), format="png", dpi=100)
        pyplot.close("all")

    plots: dict[str, tuple[Any, tuple[int, ...]]] = {
        "beeswarm": (lambda plots, e: plots.beeswarm(e, show=False), (1000, 20_000)),
        "violin": (lambda plots, e: plots.violin(e, show=False), (1000,)),
        "bar": (lambda plots, e: plots.bar(e, show=False), (1000,)),
        "waterfall": (lambda plots, e: plots.waterfall(e[0], show=False), (1,)),
        "scatter": (lambda plots, e: plots.scatter(e[:, 1], color=e, show=False), (1000,)),
        "heatmap": (lambda plots, e: plots.heatmap(e, show=False), (1000,)),
        "force": (lambda plots, e: plots.force(e[0], matplotlib=True, show=False), (1,)),
        "decision": (lambda plots, e: plots.decision(0, e.values, show=False), (100,)),
    }
    for name, (draw, sizes) in plots.items():
        for rows in sizes:
            yield line(
                f"plots.{name} to a PNG, {rows:,} × 20",
                "shap",
                partial(saved, draw),
                setup=lambda shap, rows=rows: (shap.plots, explanation(rows, shap)),
                agree=lambda *_: None,
                target=1,
            )


SCRIPT = """
import sys, pandas, shap, xgboost
X = getattr(pandas, "read_" + sys.argv[1].split(".")[1])(sys.argv[1])
values = shap.TreeExplainer(xgboost.Booster(model_file="model.ubj")).shap_values(X)
pandas.DataFrame(values).add_prefix("shap_").to_parquet("theirs")
"""


def bench_processes() -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def python(*arguments: str) -> None:
            subprocess.run(
                [sys.executable, *arguments],
                cwd=folder,
                check=True,
                capture_output=True,
                env=COMPILING,
            )

        def command(file: str) -> Any:
            out = tempfile.mkdtemp(dir=folder)
            python("-m", "whyfast", "explain", "model.ubj", file, "--out", out)
            return pd.read_parquet(out).filter(like="shap_")

        def script(file: str) -> Any:
            python("-c", SCRIPT, file)
            return pd.read_parquet(folder / "theirs")

        python("-c", "import shap, xgboost, whyfast._batch.job")
        ours = partial(python, "-c", "from whyfast.compat import shap")
        peers = {"shap": partial(python, "-c", "import shap")}
        yield compare("Start-up with the import of shap", ours, peers, lambda *_: None, 1)
        for shape, rows, suffix in (
            (NARROW, 1, "csv"),
            (STUMPS, 100_000, "csv"),
            (WIDE, 3000, "csv"),
            (WIDE, 3000, "parquet"),
        ):
            X, y = shape.table(300)
            XGBClassifier(n_estimators=100, max_depth=1 if shape == STUMPS else 4, max_bin=16).fit(
                named(X), y
            ).save_model(folder / "model.ubj")
            file, frame = f"rows.{suffix}", named(shape.table(rows)[0].round(4))
            getattr(frame, f"to_{suffix}")(folder / file, index=False)
            work = f"`whyfast explain`, {rows:,} × {frame.shape[1]:,}, {suffix}"
            peers = {"a shap script": partial(script, file)}
            yield compare(work, partial(command, file), peers, close(1e-4), 2)
