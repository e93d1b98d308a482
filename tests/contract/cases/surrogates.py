import numpy as np

import whyfast as wf
from tests.contract.case import Case


def on_x(function, **fixed):
    return lambda model, X, background, **options: function(model, X, **fixed, **options)


def of_surrogate(result):
    shares = [(rule.precision, rule.coverage) for rule in result.rules]
    return np.hstack([np.ravel(shares), result.fidelity, result.fidelity_error])


CASES = [
    Case(wf.surrogate_tree, on_x(wf.surrogate_tree), of_surrogate, local=False, random=True),
    Case(
        wf.surrogate_tree,
        on_x(wf.surrogate_tree, budget=3000),
        of_surrogate,
        local=False,
        random=True,
        variant="extraction",
    ),
]
