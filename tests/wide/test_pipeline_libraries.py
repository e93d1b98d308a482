"""Steps of other libraries, against enumeration with the Pipeline's own `predict`."""

from importlib import import_module

import pytest
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline as chain

import whyfast as wf
from tests.models.steps import FINALS, NUMBERS, Winsorizer, people
from tests.trees.cases import CLASSIFIERS, assert_enumerates, classes

pytestmark = pytest.mark.filterwarnings("ignore")

X, y = people()
LABELLED = X[[*NUMBERS, "town"]]


def make(library, name, **options):
    pytest.importorskip(library.partition(".")[0])
    return getattr(import_module(library), name)(**options)


@pytest.mark.parametrize("final", ["lightgbm", "linear"])
@pytest.mark.parametrize("name", ["TargetEncoder", "WOEEncoder", "BinaryEncoder", "CountEncoder"])
def test_category_encoders(name, final):
    model = chain(make("category_encoders", name), FINALS[final]()).fit(LABELLED, classes(y, 2))
    assert_enumerates(
        model, LABELLED[:4], LABELLED[4:24], method="tree" if final != "linear" else final
    )


def test_one_row_of_a_one_hot_encoder_needs_no_background():
    model = chain(make("category_encoders", "OneHotEncoder"), FINALS["lightgbm"]()).fit(LABELLED, y)
    assert_allclose(wf.shapley(model, LABELLED[:1]).values, wf.shapley(model, LABELLED).values[:1])


def test_feature_engine():
    table = X.drop(columns="note")
    steps = [
        make("feature_engine.imputation", "CategoricalImputer"),
        make("feature_engine.encoding", "RareLabelEncoder", n_categories=2),
        make("feature_engine.encoding", "MeanEncoder"),
        make("feature_engine.datetime", "DatetimeFeatures", features_to_extract=["month"]),
        make(
            "feature_engine.creation",
            "RelativeFeatures",
            variables=["debt"],
            reference=["income"],
            func=["div"],
        ),
        make("feature_engine.outliers", "Winsorizer", capping_method="quantiles"),
    ]
    assert_enumerates(chain(*steps, FINALS["lightgbm"]()).fit(table, y), table[:4], table[4:14])


@pytest.mark.parametrize("final", ["xgboost", "lightgbm"])
def test_skrub(final):
    assert_enumerates(
        chain(make("skrub", "TableVectorizer"), FINALS[final]()).fit(X, y), X[:3], X[3:12]
    )


@pytest.mark.parametrize("final", ["lightgbm", "linear"])
def test_skrub_states_its_dependencies(final, monkeypatch):
    monkeypatch.delattr("whyfast._models.pipeline.calling.FoundDependencies")
    steps = [make("skrub", name) for name in ("Cleaner", "TableVectorizer", "SquashingScaler")]
    model = chain(*steps, SimpleImputer(), FINALS[final]()).fit(X, y)
    assert_enumerates(model, X[:3], X[3:12], method="tree" if final != "linear" else final)


def test_a_sampler_of_imbalanced_learn_is_skipped():
    sampler = make("imblearn.under_sampling", "RandomUnderSampler", random_state=0)
    steps = Winsorizer(), sampler, CLASSIFIERS["forest"]()
    model = import_module("imblearn.pipeline").make_pipeline(*steps).fit(X[NUMBERS], y > 5)
    assert_enumerates(
        model, X[NUMBERS][:4], X[NUMBERS][4:14], lambda X: model.predict_proba(X)[:, 1]
    )
