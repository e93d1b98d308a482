"""TreeSHAP.

XGBoost and CatBoost have 300 trees of depth 6, LightGBM 300 of 31 leaves, and the forest 100
unpruned trees. Times include reading the model unless marked prepared. Each column of the rows is
drawn on its own, so they are all different. woodelf is not run on the forest, where its
cost grows with 2 to the depth, nor on CatBoost, where it returns NaN.
"""

import os
from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import shap
import xgboost
from sklearn.ensemble import HistGradientBoostingRegressor
from woodelf import WoodelfExplainer

import whyfast as wf
from benches import data
from benches.harness import (
    Call,
    Line,
    Scaled,
    close,
    compare,
    duration,
    limit_line,
    measure,
    ratio_line,
    times,
)
from benches.shapes import named
from whyfast import _core
from whyfast._models import adapt, read_rows

TABLES = ("diamonds", "ames")
BOOSTERS = tuple(product(("xgboost", "lightgbm"), TABLES))


def agree(mine: Any, theirs: Any) -> None:
    """Agreement to float32, in which peers add. A frame is woodelf's, and gets some leeway."""
    if isinstance(theirs, pd.DataFrame):
        # It routes some rows that lie on a threshold otherwise than XGBoost does.
        errors = np.abs(mine - theirs.to_numpy()) / np.abs(mine).max()
        assert np.mean(errors < 1e-4) > 0.99
    else:
        close(1e-4)(mine, theirs)


@cache
def rows(table: str, count: int, seed: int = 0) -> Any:
    return data.resampled(data.array(table)[0], count, seed)


def ours(model: Any, X: Any, **options: Any) -> Call:
    return lambda: wf.shapley(model, X, **options).values


def built_in_values(model: Any, X: Any) -> Any:
    """A booster's own path-dependent values, which shap calls too."""
    if isinstance(model, xgboost.XGBModel):
        return model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)[:, :-1]
    if hasattr(model, "booster_"):
        return model.booster_.predict(X, pred_contrib=True)[:, :-1]
    from catboost import Pool

    return model.get_feature_importance(Pool(X), type="ShapValues")[:, :-1]


def by_woodelf(model: Any, X: Any, background: Any = None) -> Call:
    frame, others = named(X), None if background is None else named(background)
    return lambda: WoodelfExplainer(model, others).shap_values(frame, as_df=True, verbose=False)


def by_shap(model: Any, X: Any, count: int, background: Any = None) -> Scaled:
    """Prepared, in shap's favour, since reading the model must not be scaled with the rows."""
    whole = None if background is None else shap.maskers.Independent(background, len(background))
    explainer = shap.TreeExplainer(model, whole)
    return Scaled(lambda: explainer.shap_values(X[:count], check_additivity=False), count / len(X))


def path_dependent_peers(model: Any, X: Any, count: int) -> dict[str, Call | Scaled]:
    built_in = Scaled(partial(built_in_values, model, X[:count]), count / len(X))
    return {"built-in": built_in, "shap": by_shap(model, X, count), "woodelf": by_woodelf(model, X)}


def bench_many_rows() -> Iterator[Line]:
    for kind, table in BOOSTERS:
        model, X = data.model(kind, table), rows(table, 100_000)
        work, call = f"{kind} on {table}, 100,000 rows", ours(model, X)
        mine, seconds = measure(call), {}
        for name, peer in path_dependent_peers(model, X, 1000).items():
            share = peer if isinstance(peer, Scaled) else Scaled(peer, 1.0)
            seconds[name] = measure(share.call, partial(agree, mine.result)).seconds / share.share
        fastest = min(seconds, key=seconds.__getitem__)
        peer_name = fastest if fastest == "woodelf" else f"{fastest}, scaled from 1.0% of the rows"
        yield ratio_line(work, mine, peer_name, seconds[fastest], 40)
        if "avx512" in _core.simd_levels():
            with mock.patch.dict(os.environ, WHYFAST_SIMD="avx2"):
                narrow = measure(call, partial(agree, mine.result))
            yield ratio_line(f"{work}, AVX2 only", narrow, peer_name, seconds[fastest], None)


def bench_few_rows() -> Iterator[Line]:
    for kind, table in BOOSTERS:
        model, X = data.model(kind, table), rows(table, 1000)
        peers = path_dependent_peers(model, X, 1000)
        yield compare(f"{kind} on {table}, 1,000 rows", ours(model, X), peers, agree, 15)


def bench_one_row() -> Iterator[Line]:
    for kind, table in BOOSTERS:
        model, X = data.model(kind, table), rows(table, 1)
        explainer = wf.ShapleyExplainer(model)
        yield compare(
            f"{kind} on {table}, one row, prepared",
            lambda explainer=explainer, X=X: explainer(X).values,
            {"built-in": partial(built_in_values, model, X), "shap": by_shap(model, X, 1)},
            agree,
            3,
        )


def bench_background() -> Iterator[Line]:
    for kind, table in BOOSTERS:
        model, X, others = data.model(kind, table), rows(table, 100_000), rows(table, 10_000, 1)
        yield compare(
            f"{kind} on {table}, 100,000 rows against 10,000",
            ours(model, X, background=others),
            {"shap": by_shap(model, X, 1, others), "woodelf": by_woodelf(model, X, others)},
            agree,
            15,
        )


def interactions(kind: str, table: str) -> Line:
    model, X = data.model(kind, table), rows(table, 10_000)
    explainer, frame = shap.TreeExplainer(model), named(X)
    count = 200 if kind == "xgboost" else 20

    def off_diagonal(mine: Any, theirs: Any) -> None:
        # woodelf is spared the diagonal, which would cost it a second pass.
        first, second = np.triu_indices(X.shape[1], 1)
        if isinstance(theirs, pd.DataFrame):
            pairs = list(zip(frame.columns[first], frame.columns[second], strict=True))
            agree(mine[:100, first, second], theirs.iloc[:100][pairs])
        else:
            agree(mine[:100, first, second], theirs[:100, first, second])

    peers: dict[str, Call | Scaled] = {
        "shap": Scaled(partial(explainer.shap_interaction_values, X[:count]), count / len(X)),
        "woodelf": lambda: WoodelfExplainer(model).shap_interaction_values(
            frame, include_interaction_with_itself=False, as_df=True, verbose=False
        ),
    }
    if kind == "xgboost":
        built_in = partial(model.get_booster().predict, pred_interactions=True)
        peers["built-in"] = Scaled(
            lambda: built_in(xgboost.DMatrix(X[:count]))[:, :-1, :-1], count / len(X)
        )
    work = f"{kind} on {table}, interactions of 10,000 rows"
    return compare(work, lambda: wf.shapley_interactions(model, X).values, peers, off_diagonal, 10)


def bench_interactions() -> Iterator[Line]:
    return (interactions(kind, table) for kind, table in BOOSTERS)


def bench_catboost() -> Iterator[Line]:
    for table in TABLES:
        model, X = data.model("catboost", table), rows(table, 100_000)
        # CatBoost builds tables first, so its time is not proportional to the rows.
        peers = {"built-in": partial(built_in_values, model, X)}
        yield compare(f"catboost on {table}, 100,000 rows", ours(model, X), peers, agree, 10)


def bench_forest() -> Iterator[Line]:
    for table in TABLES:
        model, X, others = data.model("forest", table), rows(table, 1000), rows(table, 100, 1)
        work = f"forest on {table}, 1,000 rows"
        yield compare(work, ours(model, X), {"shap": by_shap(model, X, 2)}, agree, 50)
        peers = {"shap": by_shap(model, X, 10, others)}
        # With a background, shap strays from enumerating `predict` in the fourth digit.
        call = ours(model, X, background=others)
        yield compare(f"{work} against 100", call, peers, close(1e-2), 10)


def native_predict(model: Any, X: Any) -> Call:
    """The predictor that the black-box methods get."""
    job = _core.Job()
    core = adapt(model, [read_rows(model, X)], job).core
    return lambda: core.predict(X, job)[:, 0]


def bench_predict() -> Iterator[Line]:
    for table in TABLES:
        X = rows(table, 100_000)
        models = {kind: data.model(kind, table) for kind in ("xgboost", "lightgbm", "catboost")}
        models["HistGradientBoosting"] = HistGradientBoostingRegressor(
            max_iter=300, early_stopping=False
        ).fit(*data.array(table))
        models["forest"] = data.model("forest", table)
        for kind, model in models.items():
            yield compare(
                f"{kind} on {table}, predicting 100,000 rows, prepared",
                native_predict(model, X),
                {"built-in": partial(model.predict, X)},
                agree,
                {"xgboost": 2, "catboost": None}.get(kind, 5),
            )


def bench_threads() -> Iterator[Line]:
    for kind, table in BOOSTERS:
        model, X = data.model(kind, table), rows(table, 100_000)
        one, two = (measure(ours(model, X, threads=threads)) for threads in (1, 2))
        np.testing.assert_array_equal(one.result, two.result)
        gain = one.seconds / two.seconds
        yield Line(
            f"{kind} on {table}, 100,000 rows, two threads",
            duration(two.seconds),
            f"{duration(one.seconds)} (one thread)",
            times(gain),
            "1.8×",
            met=gain >= 1.8,
        )


def bench_memory() -> Iterator[Line]:
    for kind, table in (("xgboost", "diamonds"), ("lightgbm", "ames")):
        model, many = data.model(kind, table), data.resampled(data.array(table)[0], 1_000_000)
        for work, call in {
            "1,000,000 rows": ours(model, many),
            "10,000 rows against 1,000,000": ours(model, rows(table, 10_000, 1), background=many),
        }.items():
            timing = measure(call)
            beyond = timing.megabytes - timing.result.nbytes / 1e6
            yield limit_line(f"{kind} on {table}, {work}, beyond the result", beyond, 512, " MB")
