import numpy as np

import whyfast as wf
from tests.contract.case import Case


def weak_slices(model, X, background, **options):
    # No row is of class 1, so the model is weak wherever it predicts that class.
    return wf.weak_slices(model, X, np.zeros(len(X), int), min_rows=10, **options)


def figures(result):
    each = [(s.rows, s.loss, s.held_out_loss, s.standard_error, s.bias) for s in result]
    return np.append(each, result.loss)


CASES = [Case(wf.weak_slices, weak_slices, figures, local=False, random=True, long_rows=2_000_000)]
