import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import check_estimator

import whyfast as wf
from whyfast._regression import newton
from whyfast.errors import InputError
from whyfast.glassbox import (
    LinearRegression,
    LogisticRegression,
    NaiveBayes,
    SparseLinearRegression,
    SparseLogisticRegression,
)


def houses(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": rng.normal(1000, 200, rows),
            "zone": rng.choice(["west", "east", "north"], rows),
            "age": rng.integers(0, 50, rows),
        }
    )
    return X, X["area"] / 200 - X["age"] / 20 + (X["zone"] == "west") + rng.normal(size=rows)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        LogisticRegression(),
        SparseLinearRegression(cv=2, path_length=4),
        SparseLogisticRegression(cv=2, path_length=3),
        NaiveBayes(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scikit_learns_checks_pass(model):
    if isinstance(model, SparseLogisticRegression):
        # An older check of weights swaps the two classes between the fits that it compares.
        pytest.importorskip("sklearn", minversion="1.7")
    refused = {}
    if isinstance(model, LinearRegression | LogisticRegression):
        checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
        refused = dict.fromkeys(checks, "More columns than rows allow no inference.")
    check_estimator(model, expected_failed_checks=refused)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        LogisticRegression(),
        SparseLinearRegression(alpha=0.1),
        SparseLogisticRegression(alpha=0.02),
        NaiveBayes(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_integer_weights_give_the_fit_of_repeated_rows(model):
    X, y = houses()
    y, counts = y > 4 if is_classifier(model) else y, np.random.default_rng(1).integers(0, 4, 200)
    rows = np.repeat(np.arange(200), counts)
    fits = clone(model).fit(X, y, sample_weight=counts), clone(model).fit(X.iloc[rows], y[rows])
    method = "predict_proba" if is_classifier(model) else "predict"
    assert_allclose(*(getattr(fit, method)(X) for fit in fits), atol=1e-5)
    if isinstance(model, LogisticRegression):
        assert_allclose(*(fit.summary_.standard_errors for fit in fits))


def test_weighted_least_squares_equal_statsmodels():
    sm = pytest.importorskip("statsmodels.api")
    (X, y), weights = houses(), np.random.default_rng(1).gamma(1, 0.01, 200)
    model = LinearRegression().fit(X[["area", "age"]], y, sample_weight=weights)
    peer = sm.WLS(y, sm.add_constant(X[["area", "age"]]), weights).fit()
    assert_allclose(model.summary_.p_values, peer.pvalues, rtol=1e-6)
    assert_allclose([model.r2_, model.adjusted_r2_], [peer.rsquared, peer.rsquared_adj])


def test_three_classes_equal_statsmodels_and_their_effects_add_up():
    sm = pytest.importorskip("statsmodels.api")
    X, y = houses()
    X, codes = X[["area", "age"]], np.digitize(y, [3, 5])
    model = LogisticRegression().fit(X, np.array(["a", "b", "c"])[codes])
    peer = sm.MNLogit(codes, sm.add_constant(X)).fit(disp=0)
    for i, summary in enumerate(model.summaries_.values()):
        expected = peer.params[i], peer.bse[i]
        assert_allclose([summary.values, summary.standard_errors], expected, rtol=1e-6)
    assert_allclose([model.r2_, model.log_likelihood_], [peer.prsquared, peer.llf])
    assert_allclose(model.predict_proba(X), peer.predict(), atol=1e-8)
    assert_allclose(model.effects(X).predictions, model.decision_function(X))
    explained = wf.shapley(model, X[:3], background=X[:9], output="raw")
    assert_allclose(explained.predictions, model.decision_function(X[:3]), atol=1e-9)
    assert all(words in str(model) for words in ("of 'b'", "of 'c'", "against 'a'"))


def test_separation_of_three_classes_gives_half_a_row_more_to_each_cell():
    X, y = pd.DataFrame({"treated": [0] * 9 + [1] * 4}), [0, 0, 1, 1, 1, 2, 2, 2, 2] + [2] * 4
    with pytest.warns(UserWarning, match="Perfect separation by 'treated'"):
        model = LogisticRegression().fit(X, y)
    counts = np.array([[2, 3, 4], [0, 0, 4]]) + 0.5
    assert_allclose(model.predict_proba(X[8:10]), counts / counts.sum(axis=1)[:, None], rtol=1e-6)


def test_firths_estimates_take_few_steps_with_many_rare_levels(monkeypatch):
    rng, steps = np.random.default_rng(0), []
    X = pd.DataFrame({"x": rng.normal(size=400), "shop": rng.integers(60, size=400).astype(str)})
    inverse_cholesky = newton.inverse_cholesky
    monkeypatch.setattr(
        newton, "inverse_cholesky", lambda hessian: steps.append(1) or inverse_cholesky(hessian)
    )
    with pytest.warns(UserWarning, match="Perfect separation"):
        LogisticRegression().fit(X, 3 * X.x + rng.logistic(size=400) > 0)
    assert len(steps) < 60


def test_sales_on_advertising_give_the_textbook_line():
    spent = [[1.7], [1.5], [2.8], [5], [1.3], [2.2], [1.3]]
    model = LinearRegression().fit(spent, [368, 340, 665, 954, 331, 556, 376])
    assert (round(model.intercept_, 1), round(model.coef_[0], 1)) == (125.8, 171.5)
    assert model.size_ == {"terms": 1}


@pytest.mark.parametrize("logistic", [False, True])
def test_inference_equals_statsmodels(logistic):
    sm = pytest.importorskip("statsmodels.api")
    X, y = houses()
    terms = np.column_stack([np.ones(200), X.area, X.zone == "north", X.zone == "west", X.age])
    if logistic:
        model, peer = LogisticRegression().fit(X, y > 4), sm.Logit(y > 4, terms).fit(disp=0)
        assert_allclose([model.r2_, model.log_likelihood_], [peer.prsquared, peer.llf])
        assert_allclose(model.summary_.odds_ratios, np.exp(peer.params))
        assert_allclose(model.predict_proba(X)[:, 1], peer.predict(terms))
    else:
        model, peer = LinearRegression().fit(X, y), sm.OLS(y, terms).fit()
        assert_allclose([model.r2_, model.adjusted_r2_], [peer.rsquared, peer.rsquared_adj])
        assert_allclose(model.predict(X), peer.fittedvalues)
    summary = model.summary_
    assert summary.terms == ["intercept", "area", "zone = north", "zone = west", "age"]
    ours = summary.values, summary.standard_errors, summary.statistics, summary.p_values
    assert_allclose(ours, [peer.params, peer.bse, peer.tvalues, peer.pvalues], rtol=1e-6)
    assert_allclose(summary.intervals(0.9), peer.conf_int(0.1), rtol=1e-6)
    assert_allclose(summary.to_frame()["high"], peer.conf_int()[1], rtol=1e-6)
    assert "Reference: zone = east" in str(model)


def test_another_reference_changes_the_weights_but_not_the_predictions():
    X, y = houses()
    first, second = (LinearRegression(reference=r).fit(X, y) for r in (None, {"zone": "west"}))
    assert second.terms_[1] == "zone = east"
    assert_allclose(second.coef_[1], -first.coef_[2])
    assert_allclose(second.predict(X[["age", "zone", "area"]]), first.predict(X))
    with pytest.raises(InputError, match="'south', but column 'zone' holds"):
        LinearRegression(reference={"zone": "south"}).fit(X, y)
    with pytest.raises(InputError, match="'south', which no training row had"):
        first.predict(X.assign(zone="south"))


def test_polars_dates_and_missing_levels_become_terms():
    pl = pytest.importorskip("polars")
    days, kinds = np.arange(30), ["a", None, "b"] * 10
    X = pl.DataFrame({"day": days.astype("datetime64[D]"), "kind": kinds})
    model = LinearRegression().fit(X, 2.0 * days + np.tile([0, 5, 1], 10))
    weights = dict(zip(model.terms_, model.coef_.round(6), strict=True))
    assert weights == {"day (days)": 2, "kind = b": 1, "kind = missing": 5}
    assert isinstance(model.summary_.to_frame(), pl.DataFrame)


def test_effects_add_up_and_shapley_values_are_their_deviations():
    X, y = houses()
    model = LinearRegression().fit(X, y)
    effects = model.effects(X)
    assert_allclose(effects.values.sum(axis=1) + model.intercept_, model.predict(X))
    centred = effects.values[:3] - effects.values[:20].mean(axis=0)
    assert_allclose(wf.shapley(model, X[:3], background=X[:20]).values, centred, atol=1e-9)


def test_a_missing_number_is_the_mean_and_an_indicator():
    X, y = houses()
    is_missing = np.arange(200) % 4 == 0
    X["area"], labels = X.area.mask(is_missing), y + is_missing > 4.5
    by_hand = X.fillna({"area": X.area.mean()})
    by_hand.insert(1, "area is missing", 1.0 * is_missing)
    model, plain = LogisticRegression().fit(X, labels), LogisticRegression().fit(by_hand, labels)
    assert model.terms_ == plain.terms_
    assert_allclose(model.summary_.statistics, plain.summary_.statistics)
    assert_allclose(model.predict_proba(X), plain.predict_proba(by_hand))
    with pytest.raises(InputError, match=r"'age' has missing values.*no training row"):
        model.predict(X.assign(age=np.nan))


@pytest.mark.parametrize(
    "model", [LinearRegression(), LogisticRegression(), SparseLogisticRegression(alpha=0.01)]
)
def test_models_with_missing_numbers_and_dates_are_read(model):
    X, y = houses()
    X["sold"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(X.age**2 % 37, "D")
    X.loc[::3, "area"], X.loc[::4, "sold"] = np.nan, pd.NaT
    model.fit(X, np.digitize(y, [3.5, 4.5]))
    call = getattr(model, "decision_function", model.predict)
    read = wf.shapley(model, X[:8], background=X[8:20])
    called = wf.shapley(lambda rows: call(rows), X[:8], background=X[8:20], method="exact")
    assert read.method == "linear"
    assert_allclose(read.values, called.values, atol=1e-9)


def test_collinear_columns_are_named_and_leave_the_fit_unchanged():
    X, y = houses()
    with pytest.warns(UserWarning, match="'both' is collinear with 'area', 'age'"):
        model = LinearRegression().fit(X.assign(both=X.area - 3 * X.age, flat=0.1), y)
    plain = LinearRegression().fit(X, y).summary_
    assert model.collinear_ == {"both": ["area", "age"], "flat": []}
    assert_allclose(model.summary_.values, [*plain.values, 0, 0])
    assert_allclose(model.summary_.standard_errors, [*plain.standard_errors, np.nan, np.nan])


def test_an_ill_conditioned_polynomial_is_recovered():
    powers = np.vander(np.arange(21.0), 6, increasing=True)
    model = LinearRegression().fit(powers[:, 1:], powers.sum(axis=1))
    assert_allclose(model.summary_.values, 1, rtol=1e-7)


@pytest.mark.parametrize("ones_without", [0, 4], ids=["complete", "partial"])
def test_separation_is_named_and_gives_half_a_row_more_to_each_cell(ones_without):
    X = pd.DataFrame({"treated": [0] * 10 + [1] * 6})
    y = [1] * ones_without + [0] * (10 - ones_without) + [1] * 6
    with pytest.warns(UserWarning, match="Perfect separation by 'treated'"):
        model = LogisticRegression().fit(X, y)
    expected = logit([(ones_without + 0.5) / 11, 6.5 / 7])
    assert_allclose(model.decision_function(X[9:11]), expected, rtol=1e-6)


def test_a_weight_that_only_rounding_bounds_counts_as_separated():
    rng = np.random.default_rng(0)
    x = np.append([-500, 500], rng.normal(size=60))
    X = pd.DataFrame({"x": x, "far": np.abs(x) > 100})
    with pytest.warns(UserWarning, match="separation by 'far':"):
        LogisticRegression().fit(X, x + rng.logistic(size=62) > 0)


def test_separation_is_found_just_when_a_linear_program_finds_it(recwarn):
    from scipy.optimize import linprog

    rng, found = np.random.default_rng(0), set()
    for _ in range(40):
        X = np.column_stack([rng.standard_t(3, (25, 2)), np.arange(25) < 3])
        y = X[:, 0] + rng.logistic(size=25) * rng.choice([0.2, 2]) > 0
        signed = np.column_stack([np.ones(25), X]) * (2 * y - 1)[:, None]
        gain = -linprog(-signed.sum(0), -signed, np.zeros(25), bounds=(-1, 1)).fun
        assert bool(LogisticRegression().fit(X, y).separating_) == (gain > 1e-7)
        found.add(gain > 1e-7)
    assert found == {False, True}


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (LogisticRegression, lambda X, y: (X, y * 0), "only one class"),
        (LinearRegression, lambda X, y: (X[:4], y[:4]), "Use SparseLinearRegression"),
        (LinearRegression, lambda X, y: (X.assign(id=y.astype(str)), y), "'id' alone gives 199"),
        (LinearRegression, lambda X, y: (X.assign(age=np.inf), y), "'age' holds inf"),
        (LinearRegression, lambda X, y: (X, X.zone), "y must hold numbers"),
        (LinearRegression, lambda X, y: (X, y[:5]), "y has 5"),
    ],
)
def test_degenerate_input_is_refused_with_its_cause(model, change, message):
    with pytest.raises(InputError, match=message):
        model().fit(*change(*houses()))
