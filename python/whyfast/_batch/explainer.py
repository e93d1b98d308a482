"""Explaining Arrow record batches one at a time, as on Spark."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from whyfast._base.typing import Data, Floats
from whyfast._batch.columns import Direction
from whyfast._batch.inputs import convert_table, optional_names
from whyfast._batch.model_loading import load_model
from whyfast._batch.predictions import predict
from whyfast._batch.row_options import JobSchema, RowOptions, read_names
from whyfast._batch.spec import BatchMethod, ExplainSpec
from whyfast._conversion.names import feature_names, fitted_names
from whyfast._conversion.probing import with_probed_library
from whyfast._conversion.raw import BadValue, column_names_of, raw_columns
from whyfast._conversion.schema import InputSchema
from whyfast._methods.shapley.explainer import ShapleyExplainer
from whyfast.errors import ModelError

_CHECKED_ROWS = 16


class BatchExplainer:
    """Explains Arrow record batches, as Spark's `mapInArrow` wants. It can be pickled.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a pandas frame.
        sample: A few rows like those to come, as a pyarrow, pandas or polars table.
        method: "shapley", "lime", "anchors" or "counterfactuals".
        background: The method's background, likewise.
        keep: Columns to pass through as they are, such as an id.
        top: Give each row's strongest reasons in place of a column for each feature.
        direction: With `top`, "up" or "down" takes only reasons that raise or lower the output.
        **options: The method's other arguments. An `offset`, and the `y` of a loss, are given as
            the names of columns.

    Attributes:
        schema: The Arrow schema of every batch that it gives.
    """

    _first: tuple[Any, Any, Floats] | None = None
    """The model, the first rows and its predictions for them, to detect a later refit."""

    def __init__(
        self,
        model: Any,
        sample: Data,
        *,
        method: BatchMethod = "shapley",
        background: Data = None,
        keep: Sequence[str] | None = None,
        top: int | None = None,
        direction: Direction = "any",
        **options: Any,
    ) -> None:
        self._keep = read_names("keep", keep)
        if isinstance(model, ShapleyExplainer):
            loaded = load_model(model, trust_pickle=False)
            model = loaded.model
            options = loaded.defaults(method, has_background=background is not None) | options
        row_options = RowOptions.of(options)
        header = column_names_of(sample if background is None else background)
        names = fitted_names(model) or feature_names(header, [*self._keep, *row_options.names])
        optional = optional_names(model)
        columns = raw_columns(sample, names, "sample", optional)
        reference = (
            None if background is None else raw_columns(background, names, "background", optional)
        )
        schema = InputSchema.infer(model, names, columns, reference)
        if "polars" in sys.modules:
            offset = None if options.get("offset") is None else 0
            schema = with_probed_library(schema, columns, partial(predict, model, offset=offset))
        first = schema.frame(convert_table(schema, columns, "sample")[:_CHECKED_ROWS])
        table = reference and convert_table(schema, reference, "background")
        others = row_options.schema(model, lambda names: raw_columns(sample, names, "sample"))
        job_schema = JobSchema.of(schema, others, row_options)
        self._recipe = ExplainSpec(model, job_schema, method, table, top, direction, options)
        self.schema = self._explain(sample[:1]).schema
        self._first = model, first, predict(model, first, offset=self._recipe.probe_offset)

    def __call__(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Yield the explanations of the batches, in order."""
        if self._first is not None:
            model, frame, predictions = self._first
            current = predict(model, frame, offset=self._recipe.probe_offset)
            if not np.allclose(current, predictions, rtol=1e-4):
                raise ModelError(
                    "The model has changed since this explainer was made. Make a new one."
                )
        for batch in batches:
            explained = self._explain(batch).select(self.schema.names)
            yield from explained.cast(self.schema).to_batches()

    def _explain(self, batch: Any) -> Any:
        schema = self._recipe.schema
        kept = [raw.cells for raw in raw_columns(batch, self._keep, "The batch")]
        try:
            features = schema.table(raw_columns(batch, schema.names, "The batch", schema.optional))
            return self._recipe(pa.table(kept, names=self._keep), features)
        except BadValue as bad:
            raise bad.to_error("A batch", bad.row) from bad.__cause__
