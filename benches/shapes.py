"""The synthetic tables and models of the `shapes_*` suites, each unusual in one way."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from scipy.special import ndtr
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

_XGBOOST, _LIGHTGBM = (XGBRegressor, XGBClassifier), (LGBMRegressor, LGBMClassifier)
_FOREST = (RandomForestRegressor, RandomForestClassifier)
_BOOSTED = {"n_estimators": 200, "learning_rate": 0.05}
_BAGGED = {"max_features": "sqrt", "random_state": 0, "n_jobs": -1}

# For each kind of model: its regressor and classifier, and their options.
MODELS: dict[str, tuple[tuple[Callable[..., Any], Callable[..., Any]], dict[str, Any]]] = {
    "xgboost": (_XGBOOST, _BOOSTED | {"max_bin": 64, "enable_categorical": True}),
    "xgboost stumps": (_XGBOOST, _BOOSTED | {"max_depth": 1}),
    "xgboost of depth 12": (_XGBOOST, {"n_estimators": 50, "max_depth": 12, "min_child_weight": 0}),
    "lightgbm": (_LIGHTGBM, _BOOSTED | {"max_bin": 63, "min_data_per_group": 2, "verbose": -1}),
    "lightgbm of 2,000 trees": (
        _LIGHTGBM,
        {"n_estimators": 2000, "learning_rate": 0.005, "verbose": -1},
    ),
    "catboost": (
        (CatBoostRegressor, CatBoostClassifier),
        {"iterations": 200, "verbose": 0, "allow_writing_files": False},
    ),
    "histogram stumps": (
        (HistGradientBoostingRegressor, HistGradientBoostingClassifier),
        {"max_iter": 200, "max_depth": 1},
    ),
    "forest": (_FOREST, _BAGGED | {"n_estimators": 100}),
    "one tree": (
        (DecisionTreeRegressor, DecisionTreeClassifier),
        {"max_depth": 6, "random_state": 0},
    ),
    "linear": ((Ridge, LogisticRegression), {}),
    "kernel SVM": ((partial(SVR, max_iter=100), SVC), {}),
}
_WIDTHS = {"3 columns": 3, "8 columns": 8, "1,000 columns": 1000, "sparse": 300, "text": 30_000}
_STRING_COLUMNS = [1, 2, 3, 4, 5]


@dataclass(frozen=True)
class Shape:
    """A kind of model on a form of table.

    Attributes:
        kind: A key of `MODELS`.
        form: "NumPy" (20 columns), a width, "half missing", "500 categories", "pandas" or "polars"
            (five columns of strings, behind an encoder), "sparse", or "text" (60 words in a row).
        classes: The number of classes; 0 for regression.
    """

    kind: str
    form: str = "NumPy"
    classes: int = 0

    def __str__(self) -> str:
        """The shape in words."""
        return f"{self.kind}, {self.form}" + f", {self.classes} classes" * (self.classes > 2)

    def table(self, rows: int = 5000, seed: int = 0) -> tuple[Any, Any]:
        """Rows and their outcomes. The defaults give those that the model is fitted on."""
        X, score = _table(self.form, rows, np.random.default_rng(seed))
        if not self.classes:
            return X, score
        return X, score.argsort().argsort() * self.classes // rows

    def model(self) -> Any:
        """The fitted model."""
        return _fitted(self)


@cache
def _fitted(shape: Shape) -> Any:
    classes, options = MODELS[shape.kind]
    model = classes[bool(shape.classes)](**options)
    if shape.form in ("pandas", "polars"):
        # shap gives a value for each encoded column, so regressors keep one for each input.
        encoder = OneHotEncoder(sparse_output=False) if shape.classes else OrdinalEncoder()
        steps = make_column_transformer(
            ("passthrough", [0]), (encoder, _STRING_COLUMNS), remainder="passthrough"
        )
        model = make_pipeline(steps, model)
    return model.fit(*shape.table())


def named(X: Any) -> pd.DataFrame:
    """An array as a frame."""
    return pd.DataFrame(X).add_prefix("f")


def _table(form: str, rows: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Correlated columns of fading importance, and a noisy score."""
    width, noise = _WIDTHS.get(form, 20), 0.7 * rng.normal(size=rows)
    if form == "text":
        words = (width ** rng.random(60 * rows)).astype(int) * 7919 % width
        X = sparse.csr_matrix(
            (np.ones(len(words)), (np.arange(len(words)) // 60, words)), (rows, width)
        )
        return X, X @ np.sin(np.arange(width)) + noise
    X = (
        (rng.normal(size=(rows, width)) + 0.4 * rng.normal(size=(rows, 1)))
        .astype("f4")
        .astype(float)
    )
    if form == "sparse":
        X[rng.random(X.shape) > 0.02 + 0.5 * 0.9 ** np.arange(width)] = 0
        return sparse.csr_matrix(X), X @ (-0.9) ** np.arange(width) + noise / 10
    score = X @ (2 * (-0.7) ** np.arange(width)) + X[:, 1] * X[:, 2] + noise
    if form == "half missing":
        X[rng.random(X.shape) < 0.5] = np.nan
    if form not in ("pandas", "polars", "500 categories"):
        return X, score
    frame, levels = named(X), 500 if form == "500 categories" else 8
    labels = np.random.default_rng(0).permutation([f"level {code:03}" for code in range(levels)])
    for i in _STRING_COLUMNS:
        cells = labels[(ndtr(X[:, i]) * levels).astype(int).clip(0, levels - 1)]
        frame.isetitem(i, pd.Categorical(cells, sorted(labels)) if levels == 500 else cells)
    return pl.from_pandas(frame) if form == "polars" else frame, score
