from functools import partial

import numpy as np

import whyfast as wf
from tests.contract import world
from tests.contract.case import Case


def sage(model, X, background, **options):
    return wf.sage(model, X, world.labels(X), background=background, **options)


def exact(model, X, background, **options):
    groups = {"place": ["city", "grade", "owner"]}
    return sage(model, X, background[:10], method="exact", groups=groups, **options)


def figures(result):
    return np.array([result.values, result.standard_errors, result.row_errors])


sampled = partial(sage, method="sampled", budget=40_000, tolerance=0)
CASES = [
    Case(wf.sage, sampled, figures, local=False, random=True, variant="sampled", long_rows=10**6),
    Case(wf.sage, exact, figures, local=False, variant="exact"),
]
