"""Saved explainers of nonlinear steps and formulas answer as the model does, on rows never seen."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import preprocessing as steps
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import whyfast as wf
from tests.serving.loans import CURVES, IS_BAD, TEXT, records_of

_rng = np.random.default_rng(1)
# Rounding makes ties, and so repeated quantiles. New rows reach beyond the fitted ones.
FITTED, NEW = (
    pd.DataFrame((_rng.lognormal(0, spread, (80, 2)) + 0.1).round(1), columns=["a", "b"]).mask(
        _rng.random((80, 2)) < 0.1
    )
    for spread in (0.5, 1.5)
)
TARGET = _rng.normal(size=80)
FILLED = TEXT.fillna({"income": 9.0}).assign(bad=IS_BAD)


def reloaded(explainer, tmp_path):
    explainer.save(tmp_path / "model.whyfast")
    return wf.load(tmp_path / "model.whyfast")


@pytest.mark.parametrize("final", [Ridge, SVR])
@pytest.mark.parametrize("name", CURVES)
def test_a_curve_is_saved(name, final, tmp_path):
    model = make_pipeline(*CURVES[name](), final()).fit(FITTED, TARGET)
    found = reloaded(wf.ShapleyExplainer(model, FITTED[:3]), tmp_path)(records_of(NEW))
    assert_allclose(found.predictions, model.predict(NEW), atol=1e-9)
    assert_allclose(found.values, wf.shapley(model, NEW, background=FITTED[:3]).values, atol=1e-9)


def test_a_value_outside_a_curves_domain_is_refused(tmp_path):
    model = make_pipeline(*CURVES["logarithm"](), Ridge()).fit(FITTED, TARGET)
    with pytest.raises(wf.InputError, match=r"'b' is -2\.0, which the model does not take"):
        reloaded(wf.ShapleyExplainer(model, FITTED[:3]), tmp_path)({"a": 1, "b": -2})


@pytest.mark.parametrize(
    ("step", "final"),
    [
        (PCA(), DecisionTreeRegressor()),
        (steps.SplineTransformer(extrapolation="periodic"), Ridge()),
    ],
)
def test_the_error_names_the_step_that_cannot_be_saved(step, final, tmp_path):
    model = make_pipeline(SimpleImputer(), step, final).fit(FITTED, TARGET)
    with pytest.raises(wf.UnreadableModelError, match=f"cannot be saved.*{type(step).__name__}"):
        reloaded(wf.ShapleyExplainer(model, FITTED[:3]), tmp_path)


def test_a_formula_takes_the_levels_that_its_background_lacks(tmp_path):
    formulas = pytest.importorskip("statsmodels.formula.api")
    model = formulas.logit("bad ~ np.log(income) + debt + C(state) + owns", FILLED).fit(disp=0)
    X = FILLED[["state", "owns", "income", "debt"]]
    explainer = wf.ShapleyExplainer(model, X[:10], output="probability")
    for each in (explainer, reloaded(explainer, tmp_path)):
        assert_allclose(each(records_of(X[10:40])).predictions, model.predict(X[10:40]))
        with pytest.raises(wf.InputError, match="'state' is 'ZZ', which is an unknown level"):
            each(records_of(X[:1].assign(state="ZZ")))


@pytest.mark.parametrize(
    "terms",
    [
        "debt + I(debt ** 2) + I(-income / 1000)",
        "np.log(income + 1) + np.minimum(income, 30) + np.abs(debt) + np.clip(debt, -1, 1)",
        "center(debt) + standardize(np.sqrt(income), ddof=1) + np.power(Q('loan term'), 2)",
        "bs(debt, df=4) + bs(np.log(income), degree=2, df=4, include_intercept=True) - 1",
    ],
)
@pytest.mark.parametrize("kind", ["ols", "mnlogit"])
def test_a_formulas_terms_of_one_column_are_saved(kind, terms, tmp_path):
    formulas = pytest.importorskip("statsmodels.formula.api")
    data, X = FILLED.assign(y=np.arange(len(FILLED)) % 3), FILLED[["income", "debt", "loan term"]]
    model = getattr(formulas, kind)(f"y ~ {terms}", data).fit(disp=0)
    output = "probability" if kind == "mnlogit" else None
    loaded = reloaded(wf.ShapleyExplainer(model, X[:3], output=output), tmp_path)
    assert_allclose(loaded(records_of(X)).predictions, model.predict(X), atol=1e-9)
    if terms.startswith("bs("):
        with pytest.raises(wf.InputError, match=r"'debt' is 99\.0, which the model does not take"):
            loaded(records_of(X[:1].assign(debt=99)))


@pytest.mark.parametrize(
    ("terms", "reason"),
    [
        ("debt * income", "A term of its formula reads several columns"),
        ("I(debt > 0)", r"term I\(debt > 0\) is code"),
        ("np.sinc(debt)", r"term np\.sinc\(debt\) is code"),
    ],
)
def test_the_error_names_the_term_that_cannot_be_saved(terms, reason, tmp_path):
    model = pytest.importorskip("statsmodels.formula.api").ols(f"bad ~ {terms}", FILLED).fit()
    with pytest.raises(wf.UnreadableModelError, match=reason):
        reloaded(wf.ShapleyExplainer(model, FILLED[["income", "debt"]][:3]), tmp_path)


@pytest.mark.parametrize("background", [None, TEXT[:10]], ids=["alone", "background"])
def test_explainable_boosting_takes_the_levels_that_its_background_lacks(background, tmp_path):
    kind = pytest.importorskip("interpret.glassbox").ExplainableBoostingClassifier
    model = kind(outer_bags=1, max_rounds=5, interactions=0, n_jobs=1).fit(TEXT, IS_BAD)
    found = reloaded(wf.ShapleyExplainer(model, background), tmp_path)(records_of(TEXT[10:40]))
    assert_allclose(found.predictions, model.decision_function(TEXT[10:40]))


@pytest.mark.filterwarnings("error")
def test_saving_does_not_warn_of_levels_that_it_made_up(tmp_path):
    X = pd.DataFrame({"home": ["own", "rent"] * 40})
    encoder = steps.OneHotEncoder(drop="if_binary", handle_unknown="ignore")
    model = make_pipeline(encoder, Ridge()).fit(X, TARGET)
    loaded = reloaded(wf.ShapleyExplainer(model, X), tmp_path)
    assert_allclose(loaded(X).predictions, model.predict(X))
    with pytest.raises(wf.InputError, match=r"Pass its model, explainer\.model"):
        wf.partial_dependence(loaded, X)
