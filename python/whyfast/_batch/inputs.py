"""Reading a job's data and background under the schema that the model expects."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from whyfast._base.validation import format_list
from whyfast._batch.csv_file import CsvOptions
from whyfast._batch.predictions import predict
from whyfast._batch.row_options import JobSchema, RowOptions
from whyfast._batch.source import Source
from whyfast._conversion.names import feature_names, fitted_names
from whyfast._conversion.probing import with_probed_library, with_probed_types
from whyfast._conversion.raw import BadValue, RawColumn, column_names_of, raw_columns
from whyfast._conversion.schema import InputSchema, LevelCounts
from whyfast._models import infer_column_specs
from whyfast._results.result import format_count
from whyfast.errors import InputError


@dataclass(frozen=True)
class InputNotes:
    """Notes on how a batch job read its data.

    Attributes:
        by_position: The columns that a model without column names got, in this order.
        unknown_levels: For each column that has any, the cells of a level that the model lacks.
        respelled: Likewise, the cells that were a known level in another spelling.
        empty_lines: The number of skipped lines that held only delimiters.
        skipped_files: Files that look like data, but are hidden by a leading underscore.
    """

    by_position: tuple[str, ...] = ()
    unknown_levels: Mapping[str, int] = field(default_factory=dict)
    respelled: Mapping[str, int] = field(default_factory=dict)
    empty_lines: int = 0
    skipped_files: tuple[str, ...] = ()

    @classmethod
    def of(cls, source: Source, by_position: tuple[str, ...] = ()) -> "InputNotes":
        """Return the notes on a source that has been scanned."""
        counts, skipped = source.counts, tuple(source.listing.skipped)
        levels = dict(+counts.unknown), dict(+counts.respelled)
        return cls(by_position, *levels, source.empty_lines, skipped)

    def lines(self) -> list[str]:
        def by_column(counts: Mapping[str, int]) -> str:
            return ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())

        empty_lines = format_count(self.empty_lines, "line")
        notes = {
            "The model has no column names, so it got these by position: "
            f"{format_list(self.by_position)}.": self.by_position,
            "Cells of a level that the model does not know: "
            f"{by_column(self.unknown_levels)}.": self.unknown_levels,
            "Cells read as a known level that is spelled differently: "
            f"{by_column(self.respelled)}.": self.respelled,
            f"Skipped {empty_lines} of delimiters alone.": self.empty_lines,
            f"Skipped as hidden: {format_list(self.skipped_files)}.": self.skipped_files,
        }
        return [note for note, applies in notes.items() if applies]


class JobInputs(NamedTuple):
    """The scanned data, the schema, and the background (if any) as a converted Arrow table."""

    source: Source
    schema: JobSchema
    background: Any
    notes: InputNotes


def open_data(
    model: Any, data: str | os.PathLike[str], keep: Sequence[str], options: CsvOptions
) -> Source:
    return Source(data, fitted_names(model) or (), keep, options)


def read_inputs(
    model: Any,
    source: Source,
    background: Any,
    options: CsvOptions,
    method_options: Mapping[str, Any],
) -> JobInputs:
    """Infer the schema, and check it on all rows of the data and of the background.

    For a model without column names, the features are the background's columns, or else all of the
    data's that are not kept. Columns that `method_options` name, such as an offset, are left out.
    """
    fitted, sources = fitted_names(model), [source]
    header, row_options = source.files[0].header, RowOptions.of(method_options)
    if is_file := isinstance(background, str | os.PathLike):
        sources.append(Source(background, fitted or (), (), options))
        header = sources[1].files[0].header
    elif background is not None:
        header = column_names_of(background)
    if not (names := fitted or feature_names(header, [*source.keep, *row_options.names])):
        raise InputError(f"{source.path} has no columns besides those that are kept.")
    optional = optional_names(model)
    reference = sources[1].sample(names, optional) if is_file else None
    if background is not None and not is_file:
        reference = raw_columns(background, names, "background", optional)
    schema = InputSchema.infer(model, names, source.sample(names, optional), reference)
    others = row_options.schema(model, partial(source.sample, optional=()))
    for each, more in zip(sources, [others.columns, ()], strict=False):
        each.infer_decimal_marks(InputSchema((*schema.columns, *more)))
    probe = partial(predict, model, offset=None if method_options.get("offset") is None else 0)
    if "polars" in sys.modules:
        schema = with_probed_library(schema, source.sample(names, optional), probe)
    if any(column.alternative is not None for column in schema.columns):
        schema = with_probed_types(schema, source.sample(names, optional), probe)
    for each in sources:
        schema = each.scan(schema)
    if others.columns:
        others = source.scan(others)
    table = None
    if is_file:
        table = sources[1].read_all(schema).features
    elif reference is not None:
        table = convert_table(schema, reference, "background")
    is_unnamed = fitted is None and infer_column_specs(model) is not None
    notes = InputNotes.of(source, tuple(names) if is_unnamed else ())
    return JobInputs(source, JobSchema.of(schema, others, row_options), table, notes)


def optional_names(model: Any) -> list[str]:
    """Return the columns that a model was fitted on but drops."""
    return [spec.name for spec in infer_column_specs(model) or () if spec.name and not spec.is_used]


def convert_table(schema: InputSchema, columns: Sequence[RawColumn], where: str) -> Any:
    """Convert a whole table's columns to an Arrow table in the model's types."""
    try:
        converted = schema.convert(columns)
    except BadValue as bad:
        raise bad.to_error(where, bad.row) from None
    counts = LevelCounts()
    for name, column in zip(schema.names, converted, strict=True):
        counts.add(name, column)
    counts.check(schema, where)
    return pa.table([column.cells for column in converted], names=schema.names)
