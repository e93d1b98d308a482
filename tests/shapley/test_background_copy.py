"""Only an explainer, which outlives its call, copies a large background."""

import tracemalloc

import numpy as np
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

import whyfast as wf


def test_one_call_reads_a_large_background_in_place_and_an_explainer_keeps_a_copy():
    background = np.random.default_rng(0).random((90_000, 100))
    X = background[:3].copy()
    model = DecisionTreeRegressor(max_depth=2).fit(background[:50], background[:50, 0])
    explainer = wf.ShapleyExplainer(model, background)
    tracemalloc.start()
    try:
        result = wf.shapley(model, X, background=background)
        assert tracemalloc.get_traced_memory()[1] < background.nbytes / 2
    finally:
        tracemalloc.stop()
    assert_allclose(result.base_values, model.predict(background).mean())
    background[:] = 0
    assert_allclose(explainer(X).values, result.values)
