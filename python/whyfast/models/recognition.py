"""Which library a model comes from. No library is imported that the user has not imported."""

from typing import Any

from whyfast.errors import InputTypeError
from whyfast.models.estimator import OUTPUT_OF_METHOD, Estimator, Function, Output
from whyfast.models.linear import LinearEstimator, is_linear
from whyfast.models.pipeline import PipelineEstimator, is_pipeline


def recognise(model: Any) -> tuple[Estimator, Output | None]:
    """The model's adapter and, for a bound method such as `predict_proba`, the output it gives."""
    owner, method = getattr(model, "__self__", None), getattr(model, "__name__", "")
    if owner is not None and method in OUTPUT_OF_METHOD:
        estimator = _estimator(owner)
        # A classifier's `predict` gives labels, which only the function itself can stand for.
        if method != "predict" or not estimator.is_classifier():
            return estimator, OUTPUT_OF_METHOD[method]
    if not isinstance(model, type) and any(hasattr(model, name) for name in OUTPUT_OF_METHOD):
        return _estimator(model), None
    if callable(model) and not isinstance(model, type):
        return Function(model), None
    raise InputTypeError(
        "model must be a fitted estimator, a Pipeline, a booster or a function of a table, "
        f"not {type(model).__name__}."
    )


def _estimator(model: Any) -> Estimator:
    if is_pipeline(model):
        return PipelineEstimator(model, _estimator(model.steps[-1][1]))
    if is_linear(model):
        return LinearEstimator(model)
    return Estimator(model)
