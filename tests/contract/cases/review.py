import numpy as np

import whyfast as wf
from tests.contract.case import Case


def monotonicity(model, X, background, **options):
    return wf.monotonicity(model, X, features=["income", "age", "owner", "debt"], **options)


def shift(**fixed):
    def run(model, X, background, **options):
        return wf.shift(model, X, reference=background[:20], **fixed, **options)

    return run


def stability(model, X, background, **options):
    return wf.stability([model, model], X, background=background[:3], **options)


def with_errors(result):
    return np.hstack([result.values, result.standard_errors])


CASES = [
    Case(wf.monotonicity, monotonicity, lambda result: result.reversals, local=False),
    Case(wf.shift, shift(), with_errors, local=False),
    Case(wf.shift, shift(method="sampled"), with_errors, False, random=True, variant="sampled"),
    Case(wf.stability, stability, lambda result: result.values, local=False),
]
