import numpy as np

import whyfast as wf
from tests.contract import world
from tests.contract.case import Case


def importance(**fixed):
    def run(model, X, background, **options):
        y = world.labels(X)
        return wf.permutation_importance(model, X, y, **fixed, **options)

    return run


def of_rows(function, **fixed):
    return lambda model, X, background, **options: function(model, X, **fixed, **options)


def deletion(model, X, background, **options):
    return wf.feature_deletion(model, X, background=background, **options)


def with_errors(result):
    return np.hstack([result.values, result.standard_errors])


def curves(result):
    return np.hstack([with_errors(effect).ravel() for effect in result.values()])


def terms(result):
    return np.column_stack([result.main_effects, result.pair_effects, result.rest])


FEATURES = [*world.COLUMNS, ("income", "city"), ("debt", "age")]

CASES = [
    Case(wf.permutation_importance, importance(), with_errors, local=False, random=True),
    Case(
        wf.permutation_importance,
        importance(metric=["log_loss", "matthews_corrcoef"], repeats=2),
        with_errors,
        local=False,
        random=True,
        variant="scorer",
    ),
    Case(wf.feature_deletion, deletion, np.asarray, local=True),
    Case(wf.partial_dependence, of_rows(wf.partial_dependence, features=FEATURES), curves, False),
    Case(wf.ale, of_rows(wf.ale, features=FEATURES), curves, local=False),
    Case(
        wf.interaction_strength,
        of_rows(wf.interaction_strength, pairs=3),
        lambda result: result.values,
        local=False,
        long_rows=30_000,
    ),
    Case(wf.decompose, of_rows(wf.decompose, pairs=3), terms, local=False, long_rows=30_000),
]
