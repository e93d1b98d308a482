"""SHAP values on unusual shapes.

The tables are synthetic, with 20 columns unless a line says otherwise; "text" is a sparse table of
30,000 columns with 60 words in a row. Boosters have 200 trees of their default size, and forests
100 unpruned ones. Times include reading the model unless marked prepared. Behind a Pipeline, the
peer gets the transformed rows, and the transformer's time counts.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import lightshap
import numpy as np
import shap
import xgboost
from catboost import Pool
from scipy import sparse
from sklearn.pipeline import Pipeline
from woodelf import WoodelfExplainer

import whyfast as wf
from benches.harness import Call, Line, Scaled, compare, limit_line, measure
from benches.shapes import Shape, named
from benches.trees import native_predict


@dataclass(frozen=True)
class Case:
    """A job. Peers whose time is proportional to the rows get the first `peer_rows` of them."""

    shape: Shape
    rows: int
    background: int = 0
    peer_rows: int = 0
    prepared: bool = False
    woodelf: bool = False

    def __str__(self) -> str:
        """The job in words."""
        rows = f"{self.rows:,} rows" if self.rows > 1 else "1 row"
        against = f" against {self.background:,}" if self.background else ""
        return f"{self.shape}, {rows}{against}{', prepared' * self.prepared}"

    def inputs(self) -> tuple[Any, Any, Any]:
        """The model, the rows and the background."""
        others = self.shape.table(self.background, 2)[0] if self.background else None
        return self.shape.model(), self.shape.table(self.rows, 1)[0], others

    def ours(self, model: Any, X: Any, others: Any, **options: Any) -> Call:
        """The job through whyfast."""
        if not self.prepared:
            return lambda: wf.shapley(model, X, background=others, **options).values
        explainer = wf.ShapleyExplainer(model, others, **options)
        return lambda: explainer(X).values

    def peers(self, model: Any, X: Any, others: Any) -> dict[str, Call | Scaled]:
        """The job through each peer that can do it."""
        part, share = X[: self.peer_rows or self.rows], (self.peer_rows or self.rows) / self.rows
        if self.shape.kind == "kernel SVM":
            light = partial(lightshap.explain_any, model.predict, part, others, verbose=False)
            exact = shap.ExactExplainer(model.predict, others)
            return {
                "lightshap": Scaled(lambda: light(how="exact").shap_values, share),
                "shap": Scaled(lambda: exact(part, silent=True).values, share),
            }
        encode, final = (
            (model[0].transform, model[1]) if type(model) is Pipeline else (_same, model)
        )
        prepare = partial(self._shap, final, None if others is None else encode(others))
        if self.prepared or self.peer_rows:
            prepare = cache(prepare)
            prepare()
        peers: dict[str, Call | Scaled] = {}
        if others is None and "forest" not in self.shape.kind:
            peers["built-in"] = Scaled(lambda: _built_in_values(final, encode(part)), share)
        else:
            # shap's trees take no sparse rows against a background.
            dense = self.shape.form == "text" and self.shape.kind != "linear"
            given = part.toarray() if dense else part
            peers["shap"] = Scaled(lambda: prepare()(encode(given)), share)
        if self.woodelf:
            peers["woodelf"] = lambda: _woodelf(final, encode(X), others)
        return peers

    def _shap(self, model: Any, others: Any) -> Callable[[Any], Any]:
        if self.shape.kind == "linear":
            masker = shap.maskers.Independent(others, self.background)
            return shap.LinearExplainer(model, masker).shap_values
        if others is None and "forest" not in self.shape.kind:
            return _same
        others = others.toarray() if sparse.issparse(others) else others
        masker = None if others is None else shap.maskers.Independent(others, self.background)
        return partial(shap.TreeExplainer(model, masker).shap_values, check_additivity=False)


def _same(X: Any) -> Any:
    return X


def _built_in_values(model: Any, X: Any) -> Any:
    """A booster's own path-dependent values, which shap calls too, as (rows, features, outputs)."""
    if isinstance(model, xgboost.XGBModel):
        matrix = xgboost.DMatrix(X, enable_categorical=True)
        found = model.get_booster().predict(matrix, pred_contribs=True)
    elif hasattr(model, "booster_"):
        found = model.booster_.predict(X, pred_contrib=True)
    else:
        found = model.get_feature_importance(Pool(X), type="ShapValues")
    found = found.toarray() if sparse.issparse(found) else found
    return found.reshape(len(found), -1, X.shape[1] + 1)[..., :-1].swapaxes(1, 2)


def _woodelf(model: Any, X: Any, others: Any) -> Any:
    explainer = WoodelfExplainer(model, None if others is None else named(others))
    return explainer.shap_values(named(X), as_df=True, verbose=False).to_numpy()


def _agree(mine: Any, theirs: Any) -> None:
    """Agreement to float32. shap and woodelf route a few rows on a threshold the wrong way."""
    count = min(len(theirs), 100)
    errors = np.abs(mine[:count].ravel() - np.asarray(theirs[:count]).ravel())
    assert errors.sum() < 1e-3 * np.abs(mine[:count]).sum()


def _lines(cases: list[Case], target: float) -> Iterator[Line]:
    for case in cases:
        inputs = case.inputs()
        yield compare(str(case), case.ours(*inputs), case.peers(*inputs), _agree, target)


TREES = [
    Case(Shape("xgboost"), 1),
    Case(Shape("xgboost"), 100),
    Case(Shape("xgboost"), 1_000_000, peer_rows=1000),
    Case(Shape("lightgbm"), 1),
    Case(Shape("lightgbm"), 1, 100, prepared=True),
    Case(Shape("catboost"), 1),
    Case(Shape("forest"), 1),
    Case(Shape("xgboost", "3 columns"), 100_000, peer_rows=1000, woodelf=True),
    Case(Shape("xgboost", "1,000 columns"), 1, prepared=True),
    Case(Shape("xgboost", "1,000 columns"), 10_000, peer_rows=1000),
    Case(Shape("lightgbm", "1,000 columns"), 10_000, 100, peer_rows=100),
    Case(Shape("xgboost stumps"), 1, prepared=True),
    Case(Shape("xgboost stumps"), 1_000_000, peer_rows=20_000, woodelf=True),
    Case(Shape("xgboost of depth 12"), 10_000, peer_rows=200),
    Case(Shape("xgboost of depth 12"), 1000, 100, peer_rows=50),
    Case(Shape("lightgbm of 2,000 trees"), 10_000, peer_rows=50),
    Case(Shape("xgboost", classes=10), 10_000, peer_rows=500),
    Case(Shape("lightgbm", classes=10), 1000, 100, peer_rows=50),
    Case(Shape("catboost", classes=10), 10_000),
    Case(Shape("forest", classes=10), 1000, peer_rows=3),
    Case(Shape("xgboost", "half missing"), 10_000, peer_rows=1000),
    Case(Shape("xgboost", "500 categories"), 1, prepared=True),
    Case(Shape("xgboost", "500 categories"), 10_000, peer_rows=500),
    Case(Shape("lightgbm", "500 categories"), 10_000, peer_rows=500),
    Case(Shape("xgboost", "pandas"), 1, prepared=True),
    Case(Shape("xgboost", "pandas"), 100_000, peer_rows=1000),
    Case(Shape("lightgbm", "polars"), 1, prepared=True),
    Case(Shape("lightgbm", "polars"), 100_000, 1000, peer_rows=20),
    Case(Shape("xgboost", "text"), 1, prepared=True),
    Case(Shape("xgboost", "text"), 100),
    Case(Shape("xgboost", "text"), 2000),
    Case(Shape("lightgbm", "text"), 2000),
    Case(Shape("lightgbm", "text"), 2000, 100, peer_rows=50),
]
OTHERS = [
    Case(Shape("linear"), 1, 100),
    Case(Shape("linear"), 1, 100, prepared=True),
    Case(Shape("linear"), 1000, 100),
    Case(Shape("linear"), 1_000_000, 1000),
    Case(Shape("linear", "1,000 columns"), 10_000, 1000),
    Case(Shape("linear", "pandas"), 1, 100, prepared=True),
    Case(Shape("linear", "polars"), 100_000, 100),
    Case(Shape("linear", "text"), 1, 1000, prepared=True),
    Case(Shape("linear", "text"), 1000, 1000),
    Case(Shape("linear", classes=10), 100_000, 100),
    Case(Shape("kernel SVM", "3 columns"), 100, 100),
    Case(Shape("kernel SVM", "8 columns"), 2, 100),
]


def bench_trees() -> Iterator[Line]:
    return _lines(TREES, 2)


def bench_others() -> Iterator[Line]:
    return _lines(OTHERS, 1)


def _interactions(case: Case) -> Line:
    model, X, _ = case.inputs()
    explainer, part = wf.ShapleyExplainer(model), X[: case.peer_rows or 1]
    ours = explainer.interactions if case.prepared else partial(wf.shapley_interactions, model)
    theirs = partial(shap.TreeExplainer(model).shap_interaction_values, part)
    peers = {"shap": Scaled(theirs, len(part) / len(X))}
    return compare(f"Interactions, {case}", lambda: ours(X).values, peers, _agree, 2)


def bench_interactions() -> Iterator[Line]:
    yield _interactions(Case(Shape("xgboost"), 1, prepared=True))
    yield _interactions(Case(Shape("xgboost stumps"), 50_000, peer_rows=1000))
    yield _interactions(Case(Shape("xgboost of depth 12"), 1000, peer_rows=20))
    yield _interactions(Case(Shape("xgboost", classes=10), 2000, peer_rows=50))
    yield _interactions(Case(Shape("xgboost", "1,000 columns"), 20, peer_rows=10))


def bench_predict() -> Iterator[Line]:
    for kind, form, rows in [
        ("xgboost", "NumPy", 1),
        ("xgboost stumps", "NumPy", 1_000_000),
        ("xgboost of depth 12", "NumPy", 100_000),
        ("xgboost", "1,000 columns", 10_000),
        ("forest", "NumPy", 100_000),
    ]:
        case = Case(Shape(kind, form), rows, prepared=True)
        model, X, _ = case.inputs()
        peers = {"built-in": partial(model.predict, X)}
        yield compare(f"Predicting, {case}", native_predict(model, X), peers, _agree, 2)


def _owen(case: Case) -> Line:
    model, X, others = case.inputs()
    merges = shap.utils.hclust(others, linkage="complete", metric="correlation")
    masker = shap.maskers.Partition(others, case.background, clustering=merges)
    theirs = partial(shap.PartitionExplainer(model.predict, masker), max_evals=10**4, silent=True)
    ours = partial(wf.owen, model, X, background=others, hierarchy=merges, budget=10**6)
    peers = {"shap": lambda: theirs(X).values}
    return compare(f"Owen, {case}", lambda: ours().values, peers, _agree, 1)


def bench_owen() -> Iterator[Line]:
    yield _owen(Case(Shape("kernel SVM", "3 columns"), 100, 100))
    yield _owen(Case(Shape("lightgbm"), 1, 100))


def bench_sparse_function() -> Iterator[Line]:
    model, X, others = Case(Shape("linear", "text"), 1, 5).inputs()
    function = partial(model.predict)
    ours = partial(wf.shapley, function, X, background=others, budget=2000 * 5)
    theirs = partial(shap.KernelExplainer(function, others).shap_values, X, l1_reg=False)
    peers = {"shap Kernel": partial(theirs, nsamples=2000, silent=True)}
    work = "A function, text, 1 row against 5, 10,000 model rows"
    yield compare(work, lambda: ours().values, peers, _agree, 1)


def bench_growth() -> Iterator[Line]:
    for kind, form, rows, background, grown in [
        ("lightgbm", "pandas", 50_000, 0, "rows"),
        ("lightgbm", "pandas", 1000, 100_000, "background"),
        ("lightgbm", "text", 100, 5000, "background"),
        ("linear", "text", 100, 5000, "background"),
    ]:
        small = Case(Shape(kind, form), rows, background)
        large = Case(**vars(small) | {grown: 10 * getattr(small, grown)})
        one, ten = (measure(case.ours(*case.inputs())) for case in (small, large))
        yield limit_line(f"{large}: time, against a tenth", ten.seconds / one.seconds, 12, "×")
        beyond = max(ten.megabytes - ten.result.nbytes / 1e6, 0)
        yield limit_line(f"{large}: memory beyond the result", beyond, 512, " MB")
