"""Steps that are called, as the last model behind steps that are imported."""

from dataclasses import dataclass

import numpy as np

from whyfast import _core
from whyfast._models.adapter import (
    ModelAdapter,
    NativeModel,
    Output,
    OutputLinks,
)
from whyfast._models.pipeline.blocks import Caller
from whyfast._models.pipeline.domain import Domain
from whyfast._models.pipeline.features import Reader
from whyfast._models.pipeline.graph import StepInput
from whyfast._models.pipeline.structure import (
    Steps,
)
from whyfast.errors import UnreadableModelError


class CalledSteps(ModelAdapter):
    """Steps that are called on the table of features, as the estimator after some others."""

    def __init__(self, steps: Steps, reader: Reader, width: int) -> None:
        super().__init__(None)
        self.steps, self.reader, self.width = steps, reader, width

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        schema = X.graph.schema
        if schema.storages is None or schema.backend.is_sparse:
            raise UnreadableModelError("Only dense numbers are quicker to pass than to compute.")
        return _NativeCall(
            call=Caller(self.steps, schema, self.reader),
            margins=self.width,
            output_links=OutputLinks.only("raw"),
            domain=Domain.everything(len(schema.columns)),
            epsilon=0.0,
        )


@dataclass(frozen=True, kw_only=True)
class _NativeCall(NativeModel):
    call: Caller
    kind = "native"

    def to_core(self, head: "_core.link.Head") -> _core.Model:
        call, schema = self.call, self.call.schema
        return _core.Model.callback(
            lambda rows: np.require(call(rows), np.float64, ["C", "A"]),
            inputs=len(schema.columns),
            outputs=self.margins,
            batch_rows=2**13,
            by_column=schema.backend.is_frame,
        )
