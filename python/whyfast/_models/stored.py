"""`StoredModel`: the model of a saved explainer, which predicts without its library."""

import copyreg
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._models.adapter import ModelAdapter, NativeModel, Output, Predictor, full_head
from whyfast._models.column_spec import NUMBER, TEXT, UNUSED, ColumnSpec, spec_from_column
from whyfast._models.combination import with_offset_columns
from whyfast._models.fixed_schema import UNSEEN, FixedSchema
from whyfast._models.levels import placeholder_of
from whyfast._models.offset_predictors import OffsetPredictor
from whyfast._models.pipeline import StepInput
from whyfast._tables import Column, Schema, Table
from whyfast._tables.arrays import DenseBackend
from whyfast._tables.backend import TableBuilder
from whyfast._tables.column import is_missing
from whyfast.errors import InputError, UnreadableModelError


@dataclass(frozen=True, kw_only=True)
class ModelDescription:
    """A model as it was imported, with what its adapter said about it.

    Attributes:
        title: The name of the original's class.
        native: The imported model.
        fixed: The columns that it reads.
        scales: The scale of each output that was seen to equal the original's.
        classes: As in `ModelAdapter`, like the three that follow.
        n_offsets: The offsets that a row takes. If there are any, `native` is the model at 0.
        deviance_power: The Tweedie power of a regressor's loss; None if it is unknown.
        only_ranks: Whether it predicts a risk or a relevance, which has no loss for a row.
    """

    title: str
    native: NativeModel
    fixed: FixedSchema
    scales: Mapping[Output, str]
    classes: list[Any] | None
    is_additive: bool
    additive_output: Output
    has_link: bool
    n_offsets: int = 0
    deviance_power: float | None = None
    only_ranks: bool = False


class StoredModel(ModelAdapter):
    """A `ModelDescription` as a model for any method."""

    model: ModelDescription

    def __init__(self, description: ModelDescription) -> None:
        super().__init__(description)
        self.is_additive = description.is_additive
        self.additive_output = description.additive_output
        self._cores: dict[Output, _core.Model] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredModel, (self.model,)

    @property
    def title(self) -> str:
        return f"The saved {self.model.title.removeprefix('The ')}"

    @property
    def has_link(self) -> bool:
        return self.model.has_link

    def scale(self, output: Output) -> str:
        return self.model.scales[output]

    def names(self) -> list[str] | None:
        schema = self.model.fixed.schema
        return schema.names if schema.named else None

    def column_specs(self) -> list[ColumnSpec] | None:
        return [
            _column_spec(self.model.fixed, i) for i in range(len(self.model.fixed.schema.columns))
        ]

    def classes(self) -> list[Any] | None:
        return self.model.classes

    def predictor(self, output: Output) -> Predictor | None:
        is_absent = output not in self.model.scales
        if is_absent and (output == "probability" or self.model.classes is not None):
            return None
        return partial(self._predict, output)

    def n_offsets(self) -> int | None:
        return self.model.n_offsets or None

    def offset_predictor(self, output: Output) -> OffsetPredictor:
        link = self.model.native.output_links.links.get(output)
        if not self.model.n_offsets or link is None:
            raise InputError(
                f"{self.title} takes no offset. Make the explainer with offset=, and save it again."
            )
        self._check_output(output)
        core = with_offset_columns(self.model.native, full_head(self.model.native.margins, link))

        def predict(rows: "_EncodedRows", offset: Floats) -> Floats:
            matrix = np.ascontiguousarray(np.hstack([self._encode(rows), offset]))
            return core.predict(matrix, _core.Job())

        return predict

    def input_schema(self, schema: Schema) -> Schema:
        return replace(schema, backend=_EncodedBackend())

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        if not self.model.fixed.shares_codes(X.graph.schema):
            raise UnreadableModelError(f"{self.title} was saved with other levels or types.")
        return self.model.native

    def _predict(self, output: Output, rows: "_EncodedRows") -> Any:
        self._check_output(output)
        outputs = self.predict_rows(self._encode(rows), output)
        if output != "label" or self.model.classes is None:
            return outputs
        return np.array(self.model.classes)[outputs[:, 0].astype(np.intp)]

    def _check_output(self, output: Output) -> None:
        if output not in self.model.scales:
            raise UnreadableModelError(f"{self.title} has no {output} output.")

    def _encode(self, rows: "_EncodedRows") -> Floats:
        table = self.model.fixed.encode(rows.table, is_exact=False)
        refuse_invalid_values(self.model.native, table)
        return table.matrix()

    def predict_rows(self, rows: Floats, output: Output) -> Floats:
        """Predict valid rows of the fixed schema. A label is the index of its class."""
        if output not in self._cores:
            native = self.model.native
            label = native.output_links.label_head(native.margins, output)
            head = label or full_head(native.margins, native.output_links.links[output])
            self._cores[output] = native.to_core(head)
        return self._cores[output].predict(rows, _core.Job())


def refuse_invalid_values(native: NativeModel | None, table: Table) -> None:
    """Raise for a value that the original model would refuse, in words for a service's client."""
    if native is None or (domain := native.domain).accepts_everything:
        return
    for _, rows in table.chunks():
        if (row := domain.first_invalid_row(rows)) is not None:
            column = table.schema.columns[i := domain.invalid_column(rows[row])]
            label = column.label(rows[row, i])
            shown = (
                "null" if label is None else "an unknown level" if label == UNSEEN else repr(label)
            )
            raise InputError(f"{column.name!r} is {shown}, which the model does not take.")


class _EncodedRows(NamedTuple):
    table: Table
    shape: tuple[int, ...]


@dataclass(frozen=True)
class _EncodedBackend(DenseBackend):
    """Hands over encoded rows as they are, since no library's table is needed."""

    def builder(self, columns: Sequence[Column], labels: Sequence[Any]) -> TableBuilder:
        schema = Schema(tuple(columns), self, tuple(labels), named=False)

        def build(matrix: Floats) -> _EncodedRows:
            return _EncodedRows(Table(schema, matrix, self), matrix.shape)

        return build


def _column_spec(fixed: FixedSchema, i: int) -> ColumnSpec:
    column = fixed.schema.columns[i]
    if column.name in fixed.schema.optional:
        return UNUSED
    if i in fixed.hashed:
        has_seen = partial(_has_seen, fixed.codes[i])
        return replace(TEXT, has_seen=has_seen, has_all_levels=i in fixed.closed)
    if column.kind == "category":
        levels = tuple(x for x in column.levels if x != UNSEEN and not is_missing(x))
        return ColumnSpec("category", levels, needs_dtype=True, has_all_levels=i in fixed.closed)
    return (
        spec_from_column(column) if column.kind == "date" else replace(NUMBER, dtype=column.storage)
    )


def _has_seen(codes: Mapping[Any, int], labels: Sequence[str]) -> list[bool]:
    return [placeholder_of(label) in codes for label in labels]


def _load_part(kind: str, content: bytes) -> Any:
    return _core.storage.load(kind, content)


# A batch job sends its model to workers by pickle.
for _class in (_core.link.Link, _core.link.Head, _core.combination.Step, _core.importers.Ensemble):
    copyreg.pickle(_class, lambda part: (_load_part, _core.storage.dump(part) or ()))
