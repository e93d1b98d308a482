import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder


@pytest.fixture(scope="session")
def loans():
    """A table whose ids and postcodes look like numbers, and whose region NA is not missing."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": [f"{number:05d}" for number in range(90)],
            "income": rng.normal(3, 1, 90).round(2),
            "age": rng.integers(18, 80, 90),
            "postcode": np.sort(rng.choice(["10115", "20095", "80331"], 90)),
            "region": rng.choice(["EU", "NA"], 90),
        }
    )
    frame.loc[[3, 50], "income"] = np.nan
    return frame


@pytest.fixture(scope="session")
def outcomes(loans):
    score = loans["income"].fillna(3) + (loans["postcode"] == "20095") - (loans["region"] == "NA")
    return np.where(score + loans["age"] / 60 > 3.7, "repaid", "default")


@pytest.fixture(scope="session")
def pipeline(loans, outcomes):
    encode = make_column_transformer(
        (OneHotEncoder(), ["postcode", "region"]), (SimpleImputer(), ["income", "age"])
    )
    forest = RandomForestClassifier(5, max_depth=4, random_state=0)
    return make_pipeline(encode, forest).fit(loans.drop(columns="id"), outcomes)


@pytest.fixture
def data(loans, tmp_path):
    loans.to_parquet(tmp_path / "loans.parquet")
    return tmp_path / "loans.parquet"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
