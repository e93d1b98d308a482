import numpy as np

import whyfast as wf
from tests.contract.case import Case


def calling(**fixed):
    def run(model, X, background, **options):
        # A polars Enum has an order of its own, which the same pandas category lacks.
        has_levels = "float" not in str(background["grade"].dtype).lower()
        orders = {"grade": ["low", "mid", "high"]} if has_levels else None
        return wf.counterfactuals(
            model, X, background=background, orders=orders, **fixed, **options
        )

    return run


def numbers(result):
    """Changes rather than values, as the code of an unseen level depends on the other rows."""
    ranks = (result, *result.alternatives)
    return np.hstack(
        [
            np.column_stack([np.where(r.changed, r.values, 0), r.costs, r.plausibility])
            for r in ranks
        ]
    )


CASES = [
    Case(wf.counterfactuals, calling(), numbers, local=True),
    Case(
        wf.counterfactuals,
        calling(desired=(0.9, None), count=2, plausibility=0.1, fixed=["owner"]),
        numbers,
        local=True,
        random=True,
        variant="range",
    ),
]
