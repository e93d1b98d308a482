"""Finding a column's type by trying the model, where neither it nor a typed source states one.

Text such as "01" or "2024-01-31" may have been text, or a number or a date. Under the wrong type a
model raises, or treats every cell as an unseen level, and so ignores the column. A Pipeline
whose steps are written for polars is found in the same way.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from whyfast._base.typing import Floats
from whyfast._conversion.raw import RawColumn
from whyfast._conversion.schema import InputSchema
from whyfast.errors import InputError

_ROWS, _DISTINCT_ROWS = 128, 256
_MAX_PROBED_INTEGER_COLUMNS = 64
"""With more columns of plain integers than this, all are taken as numeric without probing."""


def with_probed_library(
    schema: InputSchema, sample: Sequence[RawColumn], predict: Callable[[Any], Floats]
) -> InputSchema:
    """Switch to polars if `predict` takes that, but not pandas, in any of the columns' types."""
    if not len(sample[0].cells):
        return schema
    takes = (
        each
        for each in (schema, replace(schema, is_polars=True))
        if _Probe(each, sample, predict).accepted_switch() is not None
    )
    return next(takes, schema)


def with_probed_types(
    schema: InputSchema, sample: Sequence[RawColumn], predict: Callable[[Any], Floats]
) -> InputSchema:
    """Switch columns to their alternative types where `predict` (of a frame) needs that."""
    probe = _Probe(schema, sample, predict)
    ambiguous, integers = probe.texts + probe.integers, probe.integers
    if not ambiguous or not len(sample[0].cells) or (switched := probe.accepted_switch()) is None:
        return schema
    for i in ambiguous:
        current = probe.response(switched, i)
        if current is not None and i in integers:
            continue
        other = probe.response(switched ^ {i}, i)
        if other is not None and current is None:
            switched ^= {i}
        elif other is not None and current is not None and not np.allclose(current, other):
            column = schema.columns[i]
            raise InputError(
                f"The model does not say whether {column.name!r} is text or {column.alternative}, "
                "and it predicts differently for the two. Pass a background that has its type, "
                "such as a Parquet file."
            )
    return probe.schema(switched)


class _Probe:
    """Predicts on sample rows, with some columns switched to their alternative types."""

    def __init__(
        self, schema: InputSchema, sample: Sequence[RawColumn], predict: Callable[[Any], Floats]
    ) -> None:
        self._schema, self._sample, self._predict = schema, sample, predict
        self._spread = np.unique(np.linspace(0, len(sample[0].cells) - 1, _ROWS).astype(np.intp))
        ambiguous = [i for i, column in enumerate(schema.columns) if column.alternative is not None]
        self.texts = [i for i in ambiguous if schema.columns[i].dtype == pa.string()]
        integers = [i for i in ambiguous if schema.columns[i].dtype != pa.string()]
        self.integers = integers if len(integers) <= _MAX_PROBED_INTEGER_COLUMNS else []

    def accepted_switch(self) -> frozenset[int] | None:
        """Return some columns with whose alternative types the model predicts, if there are any."""
        singles = ([i] for i in self.texts + self.integers)
        starts = dict.fromkeys(map(frozenset, [(), self.texts, self.integers, *singles]))
        return next((start for start in starts if self.outputs(start) is not None), None)

    def schema(self, switched: frozenset[int]) -> InputSchema:
        columns = list(self._schema.columns)
        for i in switched:
            columns[i] = replace(columns[i], dtype=columns[i].alternative)
        return replace(self._schema, columns=tuple(columns))

    def outputs(self, switched: frozenset[int], columns: Any = None) -> Floats | None:
        """Return the predictions; None if the cells do not convert or the model raises."""
        schema = self.schema(switched)
        try:
            return self._predict(schema.frame(schema.table(columns or self._rows(self._spread))))
        except Exception:
            return None

    def response(self, switched: frozenset[int], i: int) -> Floats | None:
        """Predict on rows with each of a column's values; None if the column has no effect."""
        codes = self._sample[i].values.dictionary_encode(null_encoding="encode").indices
        firsts = np.unique(codes.to_numpy(), return_index=True)[1][:_DISTINCT_ROWS]
        rows = np.union1d(self._spread, firsts)
        columns = self._rows(rows)
        constant = columns[i]._replace(cells=columns[i].cells.take(np.zeros_like(rows)))
        varied = self.outputs(switched, columns)
        fixed = self.outputs(switched, [*columns[:i], constant, *columns[i + 1 :]])
        return None if varied is None or fixed is None or np.array_equal(varied, fixed) else varied

    def _rows(self, rows: Any) -> list[RawColumn]:
        return [raw._replace(cells=raw.cells.take(rows)) for raw in self._sample]
