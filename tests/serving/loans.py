"""A small table with every awkward kind of column, and models of it."""

import json
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import whyfast as wf
from whyfast.glassbox._base import GlassBox

ROWS = 400
_rng = np.random.default_rng(0)
TEXT = pd.DataFrame(
    {
        "income": np.where(_rng.random(ROWS) < 0.2, np.nan, _rng.lognormal(3, 1, ROWS).round(2)),
        "loan term": _rng.choice([36, 60], ROWS),
        "owns": _rng.random(ROWS) < 0.5,
        "state": pd.Series(_rng.choice(["CA", "NY", "TX", "WA"], ROWS), dtype=object),
        "debt": _rng.normal(size=ROWS).round(3),
    }
)
# The background has neither the last state nor a null.
TEXT.loc[:9, ["state", "income"]] = [["CA", 10.0], ["NY", 30.0]] * 5
LOANS = TEXT.astype({"state": "category"})
_score = (
    TEXT.income.fillna(50) / 30
    + TEXT.debt
    + TEXT.owns
    + TEXT["loan term"] / 24
    + TEXT.state.map({"CA": 0, "NY": 1, "TX": -2, "WA": 2}).astype(float)
)
Y = np.where(_score > _score.median(), "bad", "good")
IS_BAD = (Y == "bad").astype(int)


def records_of(frame):
    """The rows as a service gets them."""
    return json.loads(frame.to_json(orient="records", double_precision=15, date_format="iso"))


def encoded(final, unknown="ignore"):
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["income", "debt"]),
        (OneHotEncoder(handle_unknown=unknown, sparse_output=False), ["state", "loan term"]),
        ("passthrough", ["owns"]),
    )
    return make_pipeline(encoder, final)


def _lightgbm():
    return pytest.importorskip("lightgbm").LGBMClassifier(
        n_estimators=8, verbose=-1, n_jobs=1, min_data_per_group=5
    )


def _xgboost():
    return pytest.importorskip("xgboost").XGBClassifier(
        n_estimators=8, enable_categorical=True, n_jobs=1
    )


def _catboost(**options):
    return pytest.importorskip("catboost").CatBoostClassifier(
        iterations=12,
        depth=3,
        cat_features=["state"],
        verbose=0,
        thread_count=1,
        allow_writing_files=False,
        **options,
    )


TREES = {
    "lightgbm": lambda: (_lightgbm().fit(LOANS, Y), LOANS),
    "xgboost": lambda: (_xgboost().fit(LOANS, IS_BAD), LOANS),
    "catboost one-hot": lambda: (_catboost(one_hot_max_size=8).fit(TEXT, Y), TEXT),
    "forest": lambda: (encoded(ensemble.RandomForestClassifier(5, max_depth=4)).fit(TEXT, Y), TEXT),
    "boosting": lambda: (
        encoded(ensemble.HistGradientBoostingRegressor(max_iter=5), "error").fit(TEXT, _score),
        TEXT,
    ),
}
MODELS = TREES | {
    "catboost": lambda: (_catboost().fit(TEXT, Y), TEXT),
    "logistic": lambda: (encoded(linear_model.LogisticRegression()).fit(TEXT, Y), TEXT),
    "poisson": lambda: (encoded(linear_model.PoissonRegressor()).fit(TEXT, IS_BAD), TEXT),
    "perceptron": lambda: (encoded(MLPClassifier(4, max_iter=5)).fit(TEXT, TEXT.state), TEXT),
    "kernel": lambda: (encoded(svm.SVR()).fit(TEXT[:60], _score[:60]), TEXT),
    "calibrated": lambda: (
        CalibratedClassifierCV(
            encoded(linear_model.LogisticRegression()), method="isotonic", cv=2
        ).fit(TEXT, Y),
        TEXT,
    ),
    "folds": lambda: ([_lightgbm().fit(LOANS[i::2], Y[i::2]) for i in (0, 1)], LOANS),
}

CURVES = {
    "logarithm": lambda: [SimpleImputer(), preprocessing.FunctionTransformer(np.log)],
    "imputed later": lambda: [preprocessing.FunctionTransformer(np.sqrt), SimpleImputer()],
    "box-cox": lambda: [SimpleImputer(), preprocessing.PowerTransformer("box-cox")],
    "yeo-johnson": lambda: [
        preprocessing.RobustScaler(),
        SimpleImputer(add_indicator=True),
        preprocessing.PowerTransformer(),
    ],
    "uniform": lambda: [
        SimpleImputer(strategy="median"),
        StandardScaler(),
        preprocessing.QuantileTransformer(n_quantiles=30),
    ],
    "normal": lambda: [
        preprocessing.QuantileTransformer(n_quantiles=30, output_distribution="normal"),
        SimpleImputer(add_indicator=True),
        preprocessing.MaxAbsScaler(),
    ],
    "clipped": lambda: [SimpleImputer(), preprocessing.MinMaxScaler((1, 3), clip=True)],
    "spline": lambda: [SimpleImputer(), preprocessing.SplineTransformer(3, include_bias=False)],
}
"""Steps that are neither affine nor stepwise."""

GLASS_BOXES = [
    kind
    for kind in (getattr(wf.glassbox, name) for name in wf.glassbox.__all__)
    if isinstance(kind, type) and issubclass(kind, GlassBox)
]


@cache
def fitted(name):
    """A model, and the frame that it was fitted on."""
    with warnings.catch_warnings(action="ignore"):
        return MODELS[name]()
