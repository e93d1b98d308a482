import whyfast as wf
from tests.contract.case import Case


def monotonicity(model, X, background, **options):
    return wf.monotonicity(model, X, features=["income", "age", "owner", "debt"], **options)


CASES = [
    Case(wf.monotonicity, monotonicity, lambda result: result.reversals, local=False),
]
