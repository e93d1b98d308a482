"""With a log link, a prediction is a base rate times the exposure times each feature's factor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import GammaRegressor

import whyfast as wf
from tests.offsets.models import LOG_EXPOSURE, SIGNAL, X, fitted


@pytest.fixture(scope="module")
def claims():
    return wf.shapley(fitted("glm", "poisson").model, X, background=X, offset=LOG_EXPOSURE)


def test_the_factors_of_a_glm_are_its_relativities(claims):
    case, frame = fitted("glm", "poisson"), claims.to_frame(link="log")
    assert list(frame) == ["(base rate)", "(exposure)", *X]
    assert_allclose(frame[list(X)], np.exp((X - X.mean()) * case.model.coef_))
    assert_allclose(frame["(base rate)"], case.model.predict(X.mean().to_frame().T)[0])
    assert_allclose(frame["(exposure)"], np.exp(LOG_EXPOSURE))
    assert_allclose(frame.prod(axis=1), case.linked(X, LOG_EXPOSURE))


def test_frequency_plus_severity_explains_their_product(claims):
    severity = GammaRegressor().fit(X, 1000 * np.exp(-SIGNAL))
    premium = claims + wf.shapley(severity, X, background=X)
    frame = premium.to_frame(link="log")
    expected = fitted("glm", "poisson").linked(X, LOG_EXPOSURE) * severity.predict(X)
    assert_allclose(frame.prod(axis=1), expected)
    assert_allclose(frame["(exposure)"], np.exp(LOG_EXPOSURE))
    assert (premium - claims).offset is None


def test_reasons_give_factors_in_every_form(claims):
    reasons, frame = claims[:1].reasons(2, link="log"), claims.to_frame(link="log")
    expected = [frame[reason.feature][0] for reason in reasons[0]]
    assert_allclose([reason.factor for reason in reasons[0]], expected)
    assert_allclose([reason["factor"] for reason in reasons.to_list()[0]], expected)
    assert_allclose(reasons.to_frame().factor, expected)
    assert f"× {expected[0]:#.3g}" in repr(reasons)
    assert "factor" not in claims.reasons().to_frame()


def test_the_waterfall_multiplies_from_the_base_rate_to_the_prediction(claims):
    row, ax = claims.to_frame(link="log").iloc[3], claims[3].plot(link="log")
    *factors, base, prediction = (float(text.get_text().split()[-1]) for text in ax.texts[:6])
    assert ax.get_yticklabels()[0].get_text() == "(exposure)"
    assert_allclose([base, factors[0]], row[:2], rtol=5e-3)
    assert_allclose([base * np.prod(factors), prediction], row.prod(), rtol=2e-2)


@pytest.mark.parametrize("kind", ["waterfall", "force", "decision", "beeswarm", "violin"])
def test_each_tick_is_labelled_with_its_exponential(claims, kind):
    ax = (claims[0] if kind in ("waterfall", "force") else claims[:30]).plot(kind=kind, link="log")
    labels = [float(label.get_text().lstrip("× ")) for label in ax.get_xticklabels()]
    assert_allclose(labels, np.exp(ax.get_xticks()))


def test_other_scales_have_no_factors():
    a = wf.shapley(fitted("glm", "poisson").model, X[:1], background=X[:5], output="prediction")
    for method in (a.to_frame, a.reasons, a.plot):
        with pytest.raises(wf.InputError, match=r'identity scale.*output="raw"'):
            method(link="log")


def test_a_stored_result_keeps_its_offsets(claims, tmp_path):
    case = fitted("lightgbm", "multiclass")
    for a in (claims, wf.shapley(case.model, X, offset=case.offset)):
        a.to_parquet(tmp_path / "a.parquet")
        assert_array_equal(wf.load(tmp_path / "a.parquet").offset, a.offset)
