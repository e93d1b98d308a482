import numpy as np
import pytest
from lightgbm import LGBMRanker

import whyfast as wf

X = np.random.default_rng(0).normal(size=(200, 3))
y = (X[:, :2] > 0).sum(axis=1)


@pytest.mark.parametrize(
    "method",
    [
        lambda model: wf.sage(model, X, y, background=X[:10]),
        lambda model: wf.weak_slices(model, X, y),
        lambda model: wf.shapley(model, X, background=X[:10], y=y, output="loss"),
        lambda model: wf.shift(model, X[:100], reference=X[100:], y=y[:100], reference_y=y[100:]),
    ],
)
def test_a_relevance_gets_no_squared_error_by_default(method):
    ranker = LGBMRanker(n_estimators=2, verbose=-1).fit(X, y, group=[20] * 10)
    with pytest.raises(wf.InputError, match="a risk or a relevance"):
        method(ranker)
