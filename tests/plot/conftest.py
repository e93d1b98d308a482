import numpy as np
import pandas as pd
import pytest

import whyfast as wf


@pytest.fixture(scope="session")
def X():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "small": rng.normal(size=120),
            "big": np.where(np.arange(120) % 10 == 9, np.nan, rng.normal(size=120)),
            "home": rng.choice(["own", "rent", "_$a^$"], 120),
            "partner": rng.normal(size=120),
            "$x^$ <b>": rng.normal(size=120),
        }
    )


@pytest.fixture(scope="session")
def model():
    def predict(X):
        big = X["big"].fillna(3)
        rest = (
            X["home"].map({"rent": 2, "own": 0, "_$a^$": 0.5})
            - 0.1 * X["small"]
            + 0.3 * X["$x^$ <b>"]
        )
        return (5 * big + big * X["partner"] + rest).to_numpy()

    return predict


@pytest.fixture(scope="session")
def a(model, X):
    return wf.shapley(model, X, background=X[:10])
