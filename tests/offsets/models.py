"""Models fitted with an offset, each with its own library's prediction at an offset."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 3)).round(2), columns=["age", "power", "density"])
LOG_EXPOSURE = np.float32(np.log(rng.uniform(0.1, 3, 300))).astype(float)
CLASS_OFFSETS = np.float32(rng.normal(size=(300, 3))).astype(float)
SIGNAL = (0.6 * X.age + 0.4 * X.power * (X.density > 0) - 0.5).to_numpy()
CLAIMS = rng.poisson(np.exp(SIGNAL + LOG_EXPOSURE))
LAPSED = (rng.random(300) < expit(2 * SIGNAL + LOG_EXPOSURE)).astype(int)
TIER = np.digitize(SIGNAL + CLASS_OFFSETS[:, 0], [-1, 0])
TARGETS = {"poisson": CLAIMS, "binary": LAPSED, "multiclass": TIER}


class Fitted(NamedTuple):
    """A model, with functions of rows and offsets that give its margins and its linked output."""

    model: Any
    offset: np.ndarray
    raw: Callable
    linked: Callable
    output: str

    def predict(self, output):
        return self.raw if output == "raw" else self.linked


def _xgboost(task, y, offset):
    xgb = pytest.importorskip("xgboost")
    options = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1, "base_score": 0.3}
    if task == "poisson":
        model = xgb.XGBRegressor(objective="count:poisson", **options)
    else:
        model = xgb.XGBClassifier(**options)
    model.fit(X, y, base_margin=offset)
    linked = model.predict if task == "poisson" else model.predict_proba
    return (
        model,
        lambda rows, at: model.predict(rows, base_margin=at, output_margin=True),
        lambda rows, at: linked(rows, base_margin=at),
    )


def _lightgbm(task, y, offset):
    """LightGBM's `predict` leaves out the `init_score`, which its training adds to the margins."""
    lgb = pytest.importorskip("lightgbm")
    kind = lgb.LGBMRegressor if task == "poisson" else lgb.LGBMClassifier
    model = kind(objective=task, n_estimators=8, num_leaves=6, n_jobs=1, verbose=-1)
    model.fit(X, y, init_score=offset)
    link = {"poisson": np.exp, "binary": expit, "multiclass": lambda m: softmax(m, axis=1)}[task]

    def raw(rows, at):
        return model.predict(rows, raw_score=True) + at

    return model, raw, lambda rows, at: link(raw(rows, at))


def _catboost(task, y, offset):
    cb = pytest.importorskip("catboost")
    kind = cb.CatBoostRegressor if task == "poisson" else cb.CatBoostClassifier
    loss = {"poisson": "Poisson", "binary": "Logloss", "multiclass": "MultiClass"}[task]
    model = kind(8, 0.3, 3, loss_function=loss, verbose=0, allow_writing_files=False)
    model.fit(cb.Pool(X, y, baseline=offset))

    def predict(kind):
        return lambda rows, at: model.predict(cb.Pool(rows, baseline=at), prediction_type=kind)

    linked = predict("Exponent" if task == "poisson" else "Probability")
    return model, predict("RawFormulaVal"), linked


def _glm(task, y, offset):
    from sklearn.linear_model import PoissonRegressor

    exposure = np.exp(offset)
    model = PoissonRegressor(alpha=0).fit(X, y / exposure, sample_weight=exposure)

    def linked(rows, at):
        return model.predict(rows) * np.exp(at)

    return model, lambda rows, at: np.log(linked(rows, at)), linked


@cache
def fitted(library, task):
    offset = CLASS_OFFSETS if task == "multiclass" else LOG_EXPOSURE
    fit = {"xgboost": _xgboost, "lightgbm": _lightgbm, "catboost": _catboost, "glm": _glm}[library]
    model, raw, linked = fit(task, TARGETS[task], offset)
    if task == "binary":
        return Fitted(model, offset, raw, _second_class(linked), "probability")
    return Fitted(model, offset, raw, linked, "prediction" if task == "poisson" else "probability")


def _second_class(predict):
    return lambda rows, at: predict(rows, at).reshape(len(rows), -1)[:, -1]


def held(predict, offset):
    """The prediction as a function of rows alone, which all get one row's offset."""
    return lambda rows: predict(rows, np.repeat([offset], len(rows), axis=0))


def with_keyword(predict):
    """The prediction as a black box that takes an offset."""
    return lambda rows, offset: predict(rows, offset)


BOOSTERS = ["xgboost", "lightgbm", "catboost"]
EVERY = [*((library, task) for library in BOOSTERS for task in TARGETS), ("glm", "poisson")]
