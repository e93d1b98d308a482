"""What a booster was fitted for decides its default metric, also when it comes from a file."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRanker, CatBoostRegressor
from lightgbm import LGBMRanker
from numpy.testing import assert_allclose
from sklearn.metrics import mean_tweedie_deviance, roc_auc_score
from xgboost import XGBRanker, XGBRegressor

import whyfast as wf

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 3)), columns=["a", "b", "c"])
RELEVANCE, QUERIES = 1 * (X.a + RNG.normal(size=200) > 0), np.arange(200) // 10
CAT = {"iterations": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def ranker(library):
    if library == "xgboost":
        return XGBRanker(n_estimators=3, n_jobs=1).fit(X, RELEVANCE, qid=QUERIES)
    if library == "lightgbm":
        return LGBMRanker(n_estimators=3, n_jobs=1, verbose=-1).fit(X, RELEVANCE, group=[10] * 20)
    return CatBoostRanker(**CAT).fit(X, RELEVANCE, group_id=QUERIES)


def from_file(model, tmp_path, **options):
    getattr(model, "booster_", model).save_model(str(tmp_path / "model.ubj"), **options)
    return wf.models.load_model(tmp_path / "model.ubj")


def from_explainer(model, tmp_path):
    wf.ShapleyExplainer(model, X[:5]).save(tmp_path / "model.whyfast")
    return wf.load(tmp_path / "model.whyfast").model


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_a_ranker_has_no_default_metric(library, tmp_path):
    fitted = ranker(library)
    for model in (fitted, from_file(fitted, tmp_path), from_explainer(fitted, tmp_path)):
        for method in (wf.permutation_importance, wf.sage, wf.weak_slices, wf.explore):
            with pytest.raises(wf.InputError, match="a risk or a relevance"):
                method(model, X, RELEVANCE)
        with pytest.raises(wf.InputError, match="a risk or a relevance"):
            wf.shift(model, X, reference=X, y=RELEVANCE, reference_y=RELEVANCE)
        found = wf.permutation_importance(model, X, RELEVANCE, metric="roc_auc")
        assert_allclose(found.baseline, roc_auc_score(RELEVANCE, fitted.predict(X)))


@pytest.mark.parametrize("library", ["xgboost", "catboost"])
def test_a_cox_booster_is_scored_by_its_concordance(library):
    times = RNG.exponential(np.exp(-X.a)) * RNG.choice([1, 1, -1], 200)
    model = XGBRegressor(objective="survival:cox", n_estimators=3, n_jobs=1)
    model = model if library == "xgboost" else CatBoostRegressor(loss_function="Cox", **CAT)
    risks = model.fit(X, times).predict(X)
    is_first = (times[:, None] > 0) & (times[:, None] < np.abs(times))
    expected = (np.sign(risks[:, None] - risks)[is_first].mean() + 1) / 2
    found = wf.permutation_importance(model, X, times)
    assert found.metrics == ("concordance",)
    assert_allclose(found.baseline, expected)


@pytest.mark.parametrize("form", ["cbm", "json"])
@pytest.mark.parametrize(("loss", "power"), [("Poisson", 1), ("Tweedie:variance_power=1.3", 1.3)])
def test_a_catboost_file_keeps_its_deviance(loss, power, form, tmp_path):
    counts = RNG.poisson(np.exp(X.a / 2))
    model = CatBoostRegressor(loss_function=loss, **CAT).fit(X, counts)
    expected = mean_tweedie_deviance(counts, model.predict(X), power=power)
    assert_allclose(
        wf.weak_slices(from_file(model, tmp_path, format=form), X, counts).loss, expected
    )
