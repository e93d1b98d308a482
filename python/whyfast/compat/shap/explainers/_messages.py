"""Rewording the native functions' errors with the names of shap's arguments."""

from collections.abc import Iterator
from contextlib import contextmanager

from whyfast.errors import WhyfastError


@contextmanager
def in_shap_terms(*, background: str, budget: str = "max_evals") -> Iterator[None]:
    """Inside this block, errors call the background and the budget by these arguments' names."""
    try:
        yield
    except WhyfastError as error:
        wordings = {
            "background=": f"{background}=",
            "Raise the budget": f"Raise {budget}",
            "is too small: a row needs": f"is too small. Raise {budget}: a row needs",
            'Estimate them with wf.shapley(..., method="kernel")': (
                f"Raise {budget}, estimate them with PermutationExplainer"
            ),
            'Use output="': 'Use model_output="',
            'use output="': 'use model_output="',
            "Drop `output`": "Drop `model_output`",
        }
        message = str(error)
        for native, reworded in wordings.items():
            message = message.replace(native, reworded)
        error.args = (message,)
        raise
