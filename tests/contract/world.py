"""The table and the models that every method is tried on."""

import threading
from functools import cache

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

COLUMNS = ["income", "age", "city", "grade", "owner", "debt"]


def people(rows, seed):
    """Floats, integers, strings, a category and booleans, with missing values."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "income": rng.normal(size=rows),
            "age": rng.integers(18, 80, rows),
            "city": rng.choice(["Oslo", "Lima", "Pune"], rows),
            "grade": pd.Categorical.from_codes(rng.integers(0, 3, rows), ["low", "mid", "high"]),
            "owner": rng.random(rows) < 0.5,
            "debt": rng.normal(size=rows),
        }
    )
    frame.loc[rng.random(rows) < 0.15, "debt"] = np.nan
    frame.loc[rng.random(rows) < 0.15, "city"] = np.nan
    return frame


def numbers(rows, seed):
    """A table of the same columns that trees can take."""
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 6)), columns=COLUMNS)


def labels(X):
    """Targets for either table, which depend on the row alone."""
    X = pd.DataFrame(X) if isinstance(X, list) else X
    return (np.asarray(X["income"]) > 0).astype(int)


class Scorer:
    """A black-box classifier of `people` that records its calls."""

    classes_ = np.array([0, 1])
    feature_names_in_ = np.array(COLUMNS, object)

    def __init__(self):
        self.tables, self.threads = [], set()

    def predict_proba(self, X):
        self.tables.append((type(X), X.shape[0], list(X.columns), list(X.dtypes)))
        self.threads.add(threading.get_ident())
        income, age, owner = (np.asarray(X[name], float) for name in ("income", "age", "owner"))
        debt = np.nan_to_num(np.asarray(X["debt"], float), nan=1.5)
        oslo, high = np.asarray(X["city"]) == "Oslo", np.asarray(X["grade"]) == "high"
        margin = 2 * income + (age - 50) / 20 * oslo - debt * owner * (1 + high)
        probability = 0.5 + 0.5 * margin / (1 + np.abs(margin))
        return np.column_stack([1 - probability, probability])

    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.5).astype(int)


@cache
def forest(trees=8, depth=5, rows=300):
    X = numbers(rows, seed=9)
    noise = np.random.default_rng(9).normal(size=rows)
    y = X["income"] + X["age"] * X["debt"] + noise > 0
    return RandomForestClassifier(trees, max_depth=depth, random_state=0).fit(X, y.astype(int))
