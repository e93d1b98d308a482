"""Reading the data back from an explorer's page, and the models that its tests share."""

import json
import re
import zlib
from base64 import b64decode

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from xgboost import XGBRegressor

N = 400


def content_of(html):
    def unpack(value):
        if "packed" not in value:
            return value
        data = zlib.decompress(b64decode(value["packed"]))
        if value["type"] == "json":
            return json.loads(data)
        dtype = np.dtype(value["type"])
        return np.frombuffer(data, np.uint8).reshape(dtype.itemsize, -1).T.copy().view(dtype)[:, 0]

    return json.loads(re.search('id="data">(.*?)</script>', html)[1], object_hook=unpack)


def column_of(content, name):
    [column] = [column for column in content["columns"] if column["name"] == name]
    return column


def curves_of(content, name, output=0):
    """A column's points, the rows' (n, points) outputs at them, and each row's rounding error."""
    column, decimals = column_of(content, name), content["outputs"][output]["decimals"]
    points, zigzag = column["curves"]["points"], column["curves"]["steps"][output].astype(np.int64)
    steps = np.where(zigzag % 2, -(zigzag + 1) // 2, zigzag // 2).reshape(len(points), -1)
    unit = 10.0 ** -decimals.astype(float)[:, None]
    labels = [
        None if np.isnan(x) else column["levels"][int(x)] if column["levels"] else x for x in points
    ]
    return labels, steps.cumsum(axis=0).T * unit, 0.51 * unit


def applicants():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "income": np.where(rng.random(N) < 0.1, np.nan, rng.lognormal(10, 0.5, N).round()),
            "age": rng.integers(18, 80, N),
            "home": pd.Categorical(rng.choice(["own", "rent", "other"], N)),
            "has_car": rng.random(N) < 0.5,
        },
        index=[f"A-{i}" for i in range(N)],
    )
    risk = (45 - X.age) / 15 + (X.home == "rent") - X.income.fillna(9000) / 30_000 + X.has_car / 2
    return X, risk.to_numpy() + rng.normal(size=N)


def classifier(borders=(0,)):
    X, risk = applicants()
    y = np.array(["good", "bad", "worse"])[np.digitize(risk, borders)]
    return LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(X, y), X, y


def poisson():
    """A model of claim counts, its rows, their counts and the logs of their exposures."""
    X, risk = applicants()
    rng = np.random.default_rng(1)
    offset = np.log(rng.uniform(0.2, 2, N))
    y = rng.poisson(np.exp(risk / 3 + offset))
    model = XGBRegressor(objective="count:poisson", n_estimators=20, max_depth=3, n_jobs=1)
    return model.set_params(enable_categorical=True).fit(X, y, base_margin=offset), X, y, offset
