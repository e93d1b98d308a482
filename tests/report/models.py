"""Small models of each kind that a report must take as they are."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

HOSTILE = "<script>alert(1)</script>"


def pipeline():
    """A classifier of a raw frame, in which a column, a level and a class are markup."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            HOSTILE: np.where(rng.random(300) < 0.1, np.nan, rng.normal(size=300)),
            "home": rng.choice(["own", '<img src="x.png">'], 300),
            "$a^$": rng.normal(size=300),
        },
        index=np.arange(300) + 1000,
    )
    y = np.where(X[HOSTILE].fillna(0) + 0.5 * (X.home == "own") > 0.3, "</svg><b>", "no")
    encode = make_column_transformer((SimpleImputer(), [0, 2]), (OneHotEncoder(), ["home"]))
    forest = RandomForestClassifier(5, max_depth=4, max_features=None, random_state=0)
    return make_pipeline(encode, forest).fit(X, y), X, y


class Counting:
    """A function that counts the rows it is called on."""

    def __init__(self, function):
        self.function, self.rows = function, 0

    def __call__(self, X):
        self.rows += len(X)
        return self.function(X)


def loans(rows, seed, moved=0.0):
    """Rows of which `debt` has moved, and outcomes that follow `default_probability`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal([moved, 0, 0], size=(rows, 3)), columns=["debt", "income", "age"])
    X["rent"] = X.income + 0.2 * rng.normal(size=rows)
    return X, (rng.random(rows) < default_probability(X)).astype(int)


def default_probability(X):
    return 1 / (1 + np.exp(1 + X.income - 1.5 * X.debt))
