"""The output on which several models can be compared."""

from collections.abc import Sequence
from typing import Any

from whyfast._models.outputs import scale_name
from whyfast._models.resolution import OutputRequest
from whyfast._tables import Schema


def common_output(models: Sequence[Any], schema: Schema, output: str | None) -> str | None:
    """Return the `output` for each model's SHAP values.

    By default that is each one's additive output if these are on one scale, and otherwise the
    prediction, which for a classifier is the probability.
    """
    if output is not None or len(models) < 2:
        return output
    resolved = (OutputRequest(model, schema, additive=True).resolve() for model in models)
    scales = {scale_name(adapter, additive, None) for adapter, additive in resolved}
    return None if len(scales) == 1 else "prediction"
