"""Lists of models, and models beyond the three boosters and scikit-learn's forests.

The models have their libraries' default settings, unless the line says otherwise. Where shap cannot
read a model, the peer is lightshap's exact enumeration through `predict`, with 100 background rows.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor
from sklearn.model_selection import KFold

import whyfast as wf
from benches import data
from benches.harness import Line, Scaled, close, compare

BACKGROUND, ROWS, TRAINING_ROWS = 100, 10_000, 3000


def diamonds() -> tuple[pd.DataFrame, Any]:
    """Nine numeric columns, few enough to enumerate."""
    X, y = data.array("diamonds")
    return pd.DataFrame(X, columns=data.frame("diamonds")[0].columns), y


def against_enumeration(
    work: str, model: Any, predict: Callable[[Any], Any], X: pd.DataFrame, rows: int, target: float
) -> Line:
    import lightshap

    background, explained, peer_rows = X[:BACKGROUND], X[BACKGROUND:][:rows], 4

    def peer() -> Any:
        options = {"bg_X": background, "method": "permutation", "how": "exact", "verbose": False}
        result = lightshap.explain_any(
            lambda table: np.asarray(predict(table)), explained[:peer_rows], **options
        )
        return result.shap_values

    return compare(
        f"{work}, {rows:,} rows",
        lambda: wf.shapley(model, explained, background=background).values,
        {"lightshap": Scaled(peer, peer_rows / rows)},
        close(1e-5),
        target,
    )


def bench_folds() -> Iterator[Line]:
    import lightgbm

    X, y = data.loans()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    parts = [rows for rows, _ in KFold(5).split(X)]
    folds = [lightgbm.LGBMClassifier(verbose=-1).fit(X.iloc[rows], y[rows]) for rows in parts]

    def one_by_one(rows: pd.DataFrame, **options: Any) -> Any:
        return np.mean([wf.shapley(fold, rows, **options).values for fold in folds], axis=0)

    def together(rows: pd.DataFrame, **options: Any) -> Any:
        return wf.shapley(folds, rows, **options).values

    for count, background in ((ROWS, None), (ROWS, X[:BACKGROUND]), (100, None)):
        kind = "path-dependent" if background is None else f"{BACKGROUND} background rows"
        yield compare(
            f"Five LightGBM folds on loans, {count:,} rows, {kind}",
            partial(together, X[:count], background=background),
            {"five single calls": partial(one_by_one, X[:count], background=background)},
            close(1e-9),
            1,
        )


def bench_scikit_learn() -> Iterator[Line]:
    X, y = diamonds()
    fitting, y = X[:TRAINING_ROWS], y[:TRAINING_ROWS]
    votes = AdaBoostClassifier(random_state=0).fit(fitting, y > 0)
    yield against_enumeration("AdaBoostClassifier", votes, votes.decision_function, X, ROWS, 10)
    median = AdaBoostRegressor(random_state=0).fit(fitting, y)
    yield against_enumeration("AdaBoostRegressor", median, median.predict, X, 50, 2)
    pls = PLSRegression().fit(fitting, y)
    yield against_enumeration("PLSRegression", pls, pls.predict, X, ROWS, 10)


def bench_statsmodels() -> Iterator[Line]:
    import statsmodels.api as sm

    X, y = data.frame("diamonds")
    X = X[["carat", "cut", "color", "clarity", "depth", "table"]]
    fitting = X.assign(price=np.exp(y))[:TRAINING_ROWS]
    family = sm.families.Gamma(sm.families.links.Log())
    for name, terms in (
        ("main effects", "np.log(carat) + cut + color + clarity + depth + table"),
        ("an interaction", "np.log(carat) * cut + color + clarity + depth + table"),
    ):
        model = sm.GLM.from_formula(f"price ~ {terms}", fitting, family=family).fit()
        margin = partial(model.predict, which="linear")
        yield against_enumeration(f"A GLM's formula with {name}", model, margin, X, ROWS, 10)


def bench_explainable_boosting() -> Iterator[Line]:
    from interpret.glassbox import ExplainableBoostingRegressor

    X, y = diamonds()
    model = ExplainableBoostingRegressor(outer_bags=1, max_rounds=200)
    model.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
    work = "interpret's EBM with pairs, one bag of 200 rounds"
    yield against_enumeration(work, model, model.predict, X, ROWS, 10)


def bench_ngboost() -> Iterator[Line]:
    import shap
    from ngboost import NGBRegressor

    X, y = diamonds()
    model = NGBRegressor(verbose=False, random_state=0).fit(X[:1000], y[:1000])
    yield compare(
        f"NGBoost, {ROWS:,} rows, path-dependent",
        lambda: wf.shapley(model, X[:ROWS]).values,
        {"shap": lambda: shap.TreeExplainer(model, model_output=0).shap_values(X[:ROWS])},
        close(1e-5),
        10,
    )
