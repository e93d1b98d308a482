"""The first step of `adapt`: resolve a model to its adapter, its output and its own function."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import (
    FATAL_ERRORS,
    ModelAdapter,
    Output,
    Predictor,
    UnknownLinkAdapter,
    as_unreadable,
)
from whyfast._models.callback import Callback, make_callback
from whyfast._models.offset_predictors import OffsetPredictor
from whyfast._models.outputs import choose_output
from whyfast._models.registry import get_adapter
from whyfast._models.trees.saved_model import SavedModel
from whyfast._tables import Schema


@dataclass(frozen=True)
class OutputRequest:
    """The output requested of the user's model, for rows of one schema. See `adapt`."""

    model: Any
    schema: Schema
    output: str | None = None
    additive: bool = False
    label_is_default: bool = False
    n_offsets: int = 0

    def resolve(self) -> tuple[ModelAdapter, Output]:
        adapter, bound_output = get_adapter(self.model)
        requested = bound_output if self.output is None else self.output
        try:
            output = choose_output(adapter, requested, self.additive)
            adapter.predictor(output)  # This fails if the objective cannot be determined.
            return adapter, output
        except Exception as error:
            if isinstance(error, FATAL_ERRORS) or isinstance(adapter, SavedModel):
                raise
            adapter = UnknownLinkAdapter(adapter.model, as_unreadable(adapter.model, error))
        return adapter, choose_output(adapter, requested, self.additive)

    def callback(self, adapter: ModelAdapter, output: Output) -> Callback:
        is_default = self.label_is_default and output == "label"
        predictor = adapter.default_label_predictor() if is_default else adapter.predictor(output)
        if self.n_offsets:
            predictor = _at_zero_by_default(adapter.offset_predictor(output), self.n_offsets)
        return make_callback(adapter, output, adapter.input_schema(self.schema), predictor)

    def predict(self, rows: Floats) -> Floats:
        """Predict all outputs, resolving the model again since a refit may replace its members."""
        return self.callback(*self.resolve())(rows)


def _at_zero_by_default(predictor: OffsetPredictor, n_offsets: int) -> Predictor:
    def predict(data: Data, offsets: Floats | None = None) -> Any:
        return predictor(data, np.zeros((data.shape[0], n_offsets)) if offsets is None else offsets)

    return predict
