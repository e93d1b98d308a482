"""statsmodels' linear models and GLMs, against enumeration with their own `predict`."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import whyfast as wf
from tests.oracles import shapley as oracle
from tests.trees.cases import assert_enumerates, assert_predicts, classes, labelled, numbers

pytestmark = pytest.mark.filterwarnings("error::whyfast.SlowPathWarning")

_X, Y = numbers()
X = sm.add_constant(pd.DataFrame(_X[:, :3], columns=["a", "b", "c"]))
NOISY = Y + np.random.default_rng(1).logistic(size=len(Y))
COUNTS = np.random.default_rng(2).negative_binomial(3, 3 / (3 + np.exp(Y / 4)))
TWO, GROUPS = classes(NOISY, 2), np.arange(len(Y)) % 10
families, links = sm.families, sm.families.links

MODELS = {
    "ols": (lambda: sm.OLS(Y, X).fit(), "identity"),
    "elastic net": (lambda: sm.OLS(Y, X).fit_regularized(alpha=0.1), "identity"),
    "quantile": (lambda: sm.QuantReg(Y, X).fit(), "identity"),
    "robust": (lambda: sm.RLM(Y, X).fit(), "identity"),
    "mixed": (lambda: sm.MixedLM(Y + GROUPS, X, GROUPS).fit(), "identity"),
    "poisson glm": (lambda: sm.GLM(COUNTS, X, families.Poisson()).fit(), "log"),
    "gee": (lambda: sm.GEE(COUNTS, X, GROUPS, family=families.Poisson()).fit(), "log"),
    "poisson": (lambda: sm.Poisson(COUNTS, X).fit(disp=0), "log"),
    "negative binomial": (lambda: sm.NegativeBinomial(COUNTS, X).fit(disp=0), "log"),
    "binomial": (lambda: sm.GLM(TWO, X, families.Binomial()).fit(), "log-odds"),
    "fractions": (lambda: sm.GLM(classes(NOISY, 5) / 4, X, families.Binomial()).fit(), "log-odds"),
    "logit": (lambda: sm.Logit(TWO, X).fit(disp=0), "log-odds"),
    "multinomial": (lambda: sm.MNLogit(classes(NOISY, 3), X).fit(disp=0), "softmax margin"),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_linear_predictor_and_its_link_are_read(name):
    fit, scale = MODELS[name]
    model = fit()
    margin = model.predict if scale == "identity" else partial(model.predict, which="linear")
    assert assert_enumerates(model, X[:3], X[5:11], margin, "linear", 1e-10).scale == scale
    assert_predicts(model.predict, X, np.asarray(model.predict(X)), "linear", 1e-10)
    assert_predicts(model, X.to_numpy(), np.asarray(model.predict(X)), "linear", 1e-10)


def test_columns_are_matched_by_name_although_statsmodels_does_not():
    model = sm.OLS(Y, X).fit()
    assert_allclose(wf.shapley(model, X.iloc[:, ::-1], background=X).predictions, model.predict(X))
    with pytest.raises(wf.InputError, match="const"):
        wf.shapley(model, X[["a", "b", "c"]], background=X[["a", "b", "c"]])


def test_a_link_without_a_native_form_is_called_and_its_margin_is_read():
    for model in (
        sm.Probit(TWO, X).fit(disp=0),
        sm.GLM(TWO, X, families.Binomial(links.CLogLog())).fit(),
    ):
        assert_enumerates(model, X[:3], X[5:11], partial(model.predict, which="linear"), "linear")
        assert_enumerates(model, X[:3], X[5:11], method="exact", output="probability")
        rows = X[model.predict(X) < 0.5][:2]
        found = wf.counterfactuals(model, rows, background=X, count=1)
        assert (model.predict(found.rows) > 0.5).all()


def test_an_exposure_is_an_offset():
    offset = np.log(GROUPS + 1.0)
    model = sm.GLM(COUNTS, X, families.Poisson(), offset=offset).fit()
    result = wf.shapley(model, X, background=X[:9], offset=offset)
    assert result.method == "linear"
    assert_allclose(np.exp(result.predictions), model.fittedvalues)


def test_results_without_their_data_are_read():
    model = sm.Logit(TWO, X).fit(disp=0)
    model.remove_data()
    assert_predicts(model, X, np.asarray(model.predict(X)), "linear")


@pytest.mark.parametrize(
    "terms",
    [
        "a + c + C(n)",
        "np.log(b + 9) + I(a**2) + bs(b, df=4) + C(c, Sum)",
        "0 + k + flag + I(c == 'mid') + Q('b') + C(a > 0) + standardize(a)",
    ],
)
def test_a_formula_is_exact_in_the_columns_of_the_frame(terms):
    table, y = labelled()
    table["n"] = np.arange(len(table)) % 3
    table["flag"] = y > 1
    fitting = table.assign(y=np.exp(y / 4))
    model = sm.GLM.from_formula(f"y ~ {terms}", fitting, family=families.Poisson()).fit()
    margin = partial(model.predict, which="linear")
    table = table[[name for name in table if re.search(rf"\b{name}\b", terms)]]
    assert_enumerates(model, table[:4], table[5:12], margin, "linear", 1e-9)
    assert_enumerates(model, table[:2], table[5:12], method="exact", output="prediction")


def test_a_formula_keeps_the_errors_and_interactions_of_its_model():
    table, y = labelled()
    table = table[["a", "b", "c"]].astype({"c": str})
    model = sm.OLS.from_formula("y ~ a + c", table.assign(y=y)).fit()
    with pytest.raises(Exception, match="'new' does not match"):
        wf.shapley(model, table.assign(c="new"), background=table)
    model = sm.OLS.from_formula("y ~ a * c + a:b", table.assign(y=y)).fit()
    result = wf.shapley(model, table[:3], background=table[5:12])
    assert_allclose(result.values, oracle.values(model.predict, table[:3], table[5:12]), atol=1e-9)


@pytest.mark.parametrize("terms", ["b + bs(a, df=4) * c", "a * b * c"])
def test_interactions_take_a_weighted_background_with_repeated_values(terms):
    table, y = labelled()
    table = table[["a", "b", "c"]].round()
    model = sm.OLS.from_formula(f"y ~ {terms}", table.assign(y=y)).fit()
    rows, background, weights = table[:4], table[5:40], np.arange(35) % 4
    for method, truth in (
        (wf.shapley, oracle.values),
        (wf.shapley_interactions, oracle.interactions),
    ):
        result = method(model, rows, background=background, background_weights=weights)
        expected = truth(model.predict, rows, background, weights)
        assert_allclose(result.values, expected, atol=1e-9)


def test_an_interaction_with_a_category_is_not_computed_for_every_pair_of_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=70_000), "c": rng.choice(list("uvwx"), 70_000)})
    is_u = table.c == "u"
    model = sm.OLS.from_formula("y ~ a * c", table.assign(y=table.a * is_u)[:99]).fit()
    result = wf.shapley(model, table, background=table)
    joint = (table.a * is_u - (table.a * is_u).mean()) / 2
    alone = (table.a * is_u.mean() - table.a.mean() * is_u) / 2
    assert_allclose(result.values, np.c_[joint + alone, joint - alone], atol=1e-9)
    assert result.model_rows < 20 * len(table)


def test_a_formulas_features_are_the_columns_that_it_reads_and_never_its_outcome():
    table, y = labelled()
    table = table.assign(y=y, mid=0, **{"net pay": table.b})
    model = sm.OLS.from_formula("y ~ Q('net pay') + a * I(c == 'mid')", table).fit()
    result = wf.shapley(model, table[:3], background=table)
    assert result.feature_names == ["a", "c", "net pay"]
    assert_allclose(result.predictions, model.predict(table[:3]))
    noisy = table.assign(y=y + 50 * (np.arange(len(y)) % 4 == 0))
    assert not any("y >" in each.premise for each in wf.weak_slices(model, noisy, noisy.y))
