import whyfast as wf
from tests.contract.case import Case
from tests.contract.cases.shapley import calling, with_errors

CASES = [
    Case(wf.owen, calling(wf.owen), with_errors, local=True),
    Case(wf.owen, calling(wf.owen, budget=300), with_errors, True, random=True, variant="sampled"),
]
