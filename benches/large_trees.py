"""TreeSHAP on boosters of the size that tuning produces.

LightGBM has 2,000 trees of 255 leaves, and XGBoost 600 of depth 10. They are fitted to the 10,000
loans of 44 columns, and to 30,000 rows drawn column by column from the 73 of ames, which a small
booster labels with noise. Times include reading the model. woodelf is not run, since its cost grows
with 2 to the depth.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import lightgbm
import numpy as np
import xgboost

from benches import data
from benches.harness import Line, Timing, close, duration, measure, ratio_line, times
from benches.trees import agree, built_in_values, by_shap, ours

MANY_ROWS, ROWS = 100_000, 10_000


def training_table(name: str) -> tuple[Any, Any]:
    if name == "loans":
        X, y = data.loans()
        codes = {c: X[c].astype("category").cat.codes for c in X.select_dtypes(exclude="number")}
        return X.assign(**codes).to_numpy(float), y
    X = data.resampled(data.array(name)[0], 30_000, seed=2)
    noise = np.random.default_rng(0).normal(scale=0.2, size=len(X))
    return X, data.model("xgboost", name).predict(X) + noise


def unfitted(kind: str) -> Any:
    if kind == "lightgbm":
        return lightgbm.LGBMRegressor(
            n_estimators=2000, num_leaves=255, learning_rate=0.01, verbose=-1
        )
    return xgboost.XGBRegressor(n_estimators=600, max_depth=10, learning_rate=0.03)


def against_background(
    work: str, plain: Timing, model: Any, X: Any, background: Any
) -> Iterator[Line]:
    mine, peer = measure(ours(model, X, background=background)), by_shap(model, X, 1, background)
    seconds = measure(peer.call, partial(close(1e-2), mine.result)).seconds / peer.share
    work = f"{work} against {len(background):,}"
    yield ratio_line(work, mine, "shap, scaled from one row", seconds, 10)
    share, without = plain.seconds / mine.seconds, f"{duration(plain.seconds)} (no background)"
    yield Line(
        f"{work}, speed kept", duration(mine.seconds), without, times(share), "0.5×", share >= 0.5
    )


def bench_tuned_boosters() -> Iterator[Line]:
    for kind, name in product(("xgboost", "lightgbm"), ("loans", "ames")):
        train, y = training_table(name)
        model, X = unfitted(kind).fit(train, y), data.resampled(train, MANY_ROWS)
        for count in (MANY_ROWS, ROWS):
            work, plain = f"{kind} on {name}, {count:,} rows", measure(ours(model, X[:count]))
            peer = measure(partial(built_in_values, model, X[:20]), partial(agree, plain.result))
            seconds = peer.seconds * count / 20
            yield ratio_line(work, plain, "built-in, scaled from 20 rows", seconds, 40)
        background = data.resampled(train, 1000, seed=1)
        yield from against_background(work, plain, model, X[:ROWS], background)
