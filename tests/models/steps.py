"""A raw table, and Pipeline steps that whyfast has no code for."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer as by_columns
from sklearn.linear_model import Ridge
from sklearn.preprocessing import FunctionTransformer as apply, OneHotEncoder

from tests.trees.cases import REGRESSORS

NUMBERS = ["debt", "income", "kids"]
FINALS = {name: partial(REGRESSORS[name], n_estimators=12) for name in ("xgboost", "lightgbm")}
FINALS |= {"forest": REGRESSORS["forest"], "linear": Ridge}


def people(rows=400):
    """Numbers, a label with holes, a text and a date, which all matter."""
    rng = np.random.default_rng(0)
    words = np.array(["late", "paid", "new", "car", "loan", "home", "gone", "fine"])
    X = pd.DataFrame(
        {
            "debt": rng.lognormal(size=rows),
            "town": rng.choice(list("abcde"), rows, p=[0.4, 0.3, 0.2, 0.07, 0.03]),
            "income": rng.lognormal(1, 0.5, rows),
            "note": [" ".join(rng.choice(words, 3)) for _ in range(rows)],
            "kids": rng.integers(0, 4, rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=rows), "D"),
        }
    )
    y = 2 * (X.debt / X.income > 0.4) + 1.5 * (X.town == "b") + X.note.str.contains("late")
    y += X.kids * (X.day.dt.day_of_week > 3) + np.log(X.income) + X.day.dt.month / 6
    X.loc[3::17, "town"] = np.nan
    return X, y.to_numpy()


class Winsorizer(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.bounds_ = np.quantile(X, [0.1, 0.9], axis=0)
        return self

    def transform(self, X):
        return np.clip(np.asarray(X), *self.bounds_)


class Dummies(TransformerMixin, BaseEstimator):
    """Replaces "town" with an indicator for each level, and keeps the numbers."""

    def fit(self, X, y=None):
        self.levels_ = sorted(X["town"].dropna().unique())
        return self

    def transform(self, X):
        return X[NUMBERS].assign(**{x: (X["town"] == x).astype(float) for x in self.levels_})


def date_parts(days):
    return np.column_stack([days.dt.month, days.dt.day_of_week, days.dt.day])


def with_ratio(X):
    return X.assign(ratio=X["debt"] / X["income"])


def one_hot():
    return OneHotEncoder(handle_unknown="ignore")


def encode(*numbers, **options):
    """Known steps for the numbers and the town."""
    return by_columns(("passthrough", [*NUMBERS, *numbers]), (one_hot(), ["town"]), **options)


def columnwise():
    """A custom class, a function of a date, and an encoder."""
    return by_columns((Winsorizer(), NUMBERS), (apply(date_parts), "day"), (one_hot(), ["town"]))
