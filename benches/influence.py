"""Influential instances, and regression with inference.

whyfast solves the regression and gives the leverage, Cook's distance and DFBETAS of every row.
statsmodels does the same with `GLMInfluence`. For least squares it also runs `OLSInfluence` for
Cook's distance alone, which is faster; that class refits for each row to get DFBETAS.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import whyfast as wf
from benches.harness import Line, close, compare, limit_line, measure

ROWS, WIDTH = 100_000, 50
SHAPE = f"{ROWS:,} × {WIDTH}"


def _sample(rows: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, WIDTH)) + rng.normal(size=(rows, 1))
    return X, X @ rng.normal(scale=0.2, size=WIDTH) + rng.logistic(size=rows)


def _diagnostics(X: Any, y: Any, family: Any) -> Any:
    found = sm.GLM(y, sm.add_constant(X), family).fit().get_influence()
    return found.cooks_distance[0], found.hat_matrix_diag, found.dfbetas


def _ours(model: Any, X: Any, y: Any) -> Any:
    found = wf.influence(model, X, y)
    return found.cooks_distance, found.leverage, found.dfbetas


def _agree(ours: Any, theirs: Any) -> None:
    close(1e-5)(ours[0], theirs[0])


def bench_influence() -> Iterator[Line]:
    X, y = _sample(ROWS)
    peers = {
        "statsmodels, Cook's distance alone": lambda: (
            sm.OLS(y, sm.add_constant(X)).fit().get_influence().cooks_distance
        ),
        "statsmodels": lambda: _diagnostics(X, y, sm.families.Gaussian()),
    }
    model = LinearRegression().fit(X, y)
    yield compare(f"Closed form, {SHAPE}", lambda: _ours(model, X, y), peers, _agree, 1)
    logistic = wf.glassbox.LogisticRegression().fit(X, y > 0)
    yield compare(
        f"Influence function, {SHAPE}",
        lambda: _ours(logistic, X, y > 0),
        {"statsmodels": lambda: _diagnostics(X, y > 0, sm.families.Binomial())},
        _agree,
        2,
    )


def bench_memory() -> Iterator[Line]:
    for rows in (ROWS, 4 * ROWS):
        X, y = _sample(rows)
        model = wf.glassbox.LinearRegression().fit(X, y)
        peak = measure(lambda model=model, X=X, y=y: wf.influence(model, X, y)).megabytes
        yield limit_line(f"Closed form, {rows:,} rows: memory", peak, 4 * X.nbytes / 1e6, " MB")


def bench_inference() -> Iterator[Line]:
    X, y = _sample(ROWS)
    yield compare(
        f"Linear regression with standard errors, {SHAPE}",
        lambda: wf.glassbox.LinearRegression().fit(X, y).summary_.standard_errors,
        {"statsmodels": lambda: sm.OLS(y, sm.add_constant(X)).fit().bse},
        close(1e-8),
        2,
    )
    yield compare(
        f"Logistic regression with standard errors, {SHAPE}",
        lambda: wf.glassbox.LogisticRegression().fit(X, y > 0).summary_.standard_errors,
        {"statsmodels": lambda: sm.Logit(y > 0, sm.add_constant(X)).fit(disp=0).bse},
        close(1e-6),
        2,
    )
