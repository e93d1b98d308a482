import numpy as np

import whyfast as wf
from tests.contract.case import Case


def with_errors(result):
    return np.hstack([result.values, result.standard_errors])


def calling(function, **fixed):
    return lambda model, X, background, **options: function(
        model, X, background=background, **fixed, **options
    )


CASES = [
    Case(wf.shapley, calling(wf.shapley), with_errors, local=True),
    Case(wf.shapley, calling(wf.shapley, method="exact"), with_errors, True, variant="exact"),
    Case(
        wf.shapley,
        calling(wf.shapley, method="kernel", budget=1200),
        with_errors,
        local=True,
        random=True,
        variant="kernel",
    ),
    Case(wf.shapley_interactions, calling(wf.shapley_interactions), np.asarray, local=True),
    Case(
        wf.ShapleyExplainer,
        lambda model, X, background, **options: wf.ShapleyExplainer(model, background, **options)(
            X
        ),
        with_errors,
        local=True,
    ),
]
