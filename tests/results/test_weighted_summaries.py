"""In importance and in summary plots, a whole-number weight counts as that many rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import whyfast as wf

X = np.random.default_rng(0).normal(size=(40, 3))
WEIGHTS = np.arange(40) % 3 + 30 * (np.abs(X[:, 2]) > 1.8)
REPEATED = np.arange(40).repeat(WEIGHTS)


@pytest.fixture(scope="module")
def a():
    return wf.shapley(lambda X: X @ [1.0, 0.9, 0.6], X, background=np.zeros((1, 3)))


def test_importance_equals_that_of_repeated_rows(a):
    assert_allclose(a.importance(sample_weight=WEIGHTS).values, a[REPEATED].importance().values)
    equal = a.importance(sample_weight=np.full(40, 1e-200))
    assert_allclose(equal.standard_errors, np.abs(a.values).std(axis=0, ddof=1) / np.sqrt(40))
    assert np.isnan(a.importance(sample_weight=np.eye(40)[0]).standard_errors).all()
    with pytest.raises(wf.InputError, match="40 rows"):
        a.importance(sample_weight=[1, 2])


@pytest.mark.parametrize("kind", ["bar", "beeswarm", "violin", "heatmap"])
def test_plots_rank_features_as_for_repeated_rows(a, kind):
    def order(result, **options):
        return [label.get_text() for label in result.plot(kind=kind, **options).get_yticklabels()]

    assert order(a, sample_weight=WEIGHTS) == order(a[REPEATED]) != order(a)


def test_the_bars_of_cohorts_take_weights_by_name(a):
    cohorts, weights = {"all": a, "first": a[:5]}, {"first": None, "all": WEIGHTS}
    ax = wf.plot.bar(cohorts, sample_weight=weights, order="table")
    expected = [*a[REPEATED].importance().values, *a[:5].importance().values]
    assert_allclose([bar.get_width() for bar in ax.patches], expected)
    with pytest.raises(wf.InputError, match="maps each"):
        wf.plot.bar(cohorts, sample_weight=WEIGHTS)
