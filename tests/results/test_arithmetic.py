"""Sums of results equal the results of the models' sum."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression

import whyfast as wf

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(12, 3)), columns=["a", "b", "c"])


def f(X):
    return X.a * X.b + X.c


def g(X):
    return np.sin(X.b * X.c) + 2


def assert_same(found, expected):
    assert (type(found), found.axes) == (type(expected), expected.axes)
    assert found.feature_names == expected.feature_names
    for name in ("values", "standard_errors", "base_values", "predictions"):
        assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-12)


@pytest.mark.parametrize("method", [wf.shapley, wf.shapley_interactions, wf.feature_deletion])
@pytest.mark.parametrize(
    "combine",
    [
        lambda a, b: a + b,
        lambda a, b: a - b,
        lambda a, b: sum([a, b]) / 2,
        lambda a, b: 1 - np.float64(3) * a + -b * 0.5 - 2,
    ],
)
def test_arithmetic_on_results_equals_arithmetic_on_models(method, combine):
    a, b = (method(model, X[:4], background=X) for model in (f, g))
    expected = method(lambda X: combine(f(X), g(X)), X[:4], background=X)
    assert_same(combine(a, b), expected)
    assert_same(combine(a[1], b[1]), expected[1])


def test_features_are_matched_by_name_and_one_model_may_read_fewer():
    narrow, wide = LinearRegression().fit(X[["c", "a"]], f(X)), LinearRegression().fit(X, g(X))
    a, b = (wf.shapley(model, X, background=X) for model in (narrow, wide))
    expected = wf.shapley(
        lambda X: narrow.predict(X[["c", "a"]]) - wide.predict(X), X, background=X
    )
    assert_same(a - b, expected)


def test_categories_are_compared_by_label():
    rows = X.assign(city=pd.Categorical(list("xyz") * 4))
    recoded = rows.assign(city=rows.city.cat.reorder_categories(list("zyx")))
    a, b = (wf.shapley(f, each[:2], background=each) for each in (rows, recoded))
    assert_array_equal((a - b).values, 0)


def test_the_error_of_a_difference_is_bounded_by_the_sum_of_errors():
    a, b = (wf.owen(model, X[:2], background=X, budget=40) for model in (f, g))
    assert a.standard_errors.any()
    assert_allclose((a - 2 * b).standard_errors, a.standard_errors + 2 * b.standard_errors)
    assert_array_equal((a - b).converged, a.converged & b.converged)


def test_results_that_do_not_add_up_are_refused():
    model = LogisticRegression().fit(X, X.a > 0)

    def explain(rows=X[:3], **options):
        return wf.shapley(model, rows, background=X, **options)

    for other, message in [
        (explain(output="probability"), "different scales"),
        (explain(X[:4]), "3 and 4 rows"),
        (explain(X[1:4]), "differ in column 'a'"),
        (explain(target=False), "different outputs"),
        (explain(groups={"ab": ["a", "b"]}), "only one has 'ab'"),
        (wf.feature_deletion(model, X[:3], output="raw"), "different things"),
    ]:
        with pytest.raises(wf.InputError, match=message):
            explain() + other
    fit = wf.lime(f, X[:1], background=X, budget=100)
    with pytest.raises(wf.InputError, match="do not add up"):
        fit + fit
    with pytest.raises(wf.InputError, match="finite"):
        fit * np.nan
    with pytest.raises(TypeError):
        explain() * explain()
