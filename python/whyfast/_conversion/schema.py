"""`InputSchema`: the type of each of a model's columns, the same in every batch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from whyfast._base.validation import format_list
from whyfast._conversion.cells import Converted, convert, has_labels, to_pandas
from whyfast._conversion.column_type import ColumnType, infer_type
from whyfast._conversion.parsing import with_nulls
from whyfast._conversion.raw import RawColumn
from whyfast._models import infer_column_specs
from whyfast._models.column_spec import UNKNOWN, paired_specs
from whyfast._models.level_pairing import MAX_COMPARED_VALUES, ColumnEvidence
from whyfast.errors import InputError


@dataclass(frozen=True)
class InputSchema:
    """The model's columns, in its order, and whether it gets them as polars rather than pandas."""

    columns: tuple[ColumnType, ...]
    is_polars: bool = field(default=False, kw_only=True)

    @classmethod
    def infer(
        cls,
        model: Any,
        names: Sequence[str],
        sample: Sequence[RawColumn],
        background: Sequence[RawColumn] | None,
    ) -> "InputSchema":
        """Infer the schema from the model, a sample of the named columns, and the background."""
        specs = infer_column_specs(model) or [UNKNOWN] * len(names)
        if len(specs) != len(names):
            raise InputError(
                f"The model reads {len(specs)} unnamed columns, but the data has {len(names)}: "
                f"{format_list(names)}. Name those that are not features with keep."
            )
        references: Sequence[RawColumn | None] = (
            [None] * len(names) if background is None else background
        )
        specs = paired_specs(specs, lambda i: _evidence(sample[i]))
        per_column = zip(names, specs, sample, references, strict=True)
        return cls(tuple(infer_type(*column) for column in per_column))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def optional(self) -> list[str]:
        """The columns that the model does not read, so a source need not have them."""
        return [column.name for column in self.columns if not column.is_used]

    def convert(self, columns: Sequence[RawColumn]) -> list[Converted]:
        return [convert(*pair) for pair in zip(self.columns, columns, strict=True)]

    def table(self, columns: Sequence[RawColumn]) -> Any:
        return pa.table([converted.cells for converted in self.convert(columns)], names=self.names)

    def frame(self, table: Any) -> Any:
        pairs = list(zip(self.columns, table.columns, strict=True))
        if self.is_polars:
            return _polars_frame(pairs)
        if all(
            cells.type == pa.float64()
            and not column.is_category
            and (column.pandas_dtype is None or column.pandas_dtype is np.float64)
            for column, cells in pairs
        ):
            # One block, which pandas and the core both take whole.
            return pd.DataFrame(np.stack(table.columns).T, columns=self.names, copy=False)
        return pd.DataFrame({c.name: to_pandas(c, cells) for c, cells in pairs}, copy=False)

    def columns_to_scan(self, columns: Sequence[RawColumn]) -> list[int]:
        """Return the columns in which such a source may hold invalid, unknown or wider values."""
        return [
            i
            for i, (column, raw) in enumerate(zip(self.columns, columns, strict=True))
            if column.is_used
            and (has_labels(column) or not raw.is_typed or raw.cells.type != column.dtype)
        ]

    def widened(self, i: int, cells: Any) -> "InputSchema":
        """Return the schema with column `i` widened to hold some converted cells."""
        column = wide = self.columns[i]
        is_plain = column.pandas_dtype is None and not column.is_category
        if pa.types.is_integer(cells.type) and cells.null_count and is_plain:
            # Levels such as hashes are too long for float64.
            if any(abs(level) > 2**53 for level in column.levels):
                wide = replace(column, pandas_dtype=object)
            else:
                wide = replace(column, dtype=pa.float64())
        elif cells.type != column.dtype:
            wide = replace(column, dtype=cells.type, pandas_dtype=None)
        if column.known == "sorted":
            levels = {*column.levels, *cells.drop_null().unique().to_pylist()}
            wide = replace(wide, levels=tuple(sorted(levels)))
        if wide is column:
            return self
        return InputSchema(
            (*self.columns[:i], wide, *self.columns[i + 1 :]), is_polars=self.is_polars
        )


@dataclass
class LevelCounts:
    """For each column, how many cells were present, respelled, and of an unknown level."""

    present: Counter[str] = field(default_factory=Counter)
    respelled: Counter[str] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Any] = field(default_factory=dict)

    def add(self, name: str, converted: Converted) -> None:
        self.present[name] += len(converted.cells) - converted.cells.null_count
        self.respelled[name] += converted.respelled
        self.unknown[name] += converted.unknown
        if converted.unknown:
            self.examples.setdefault(name, converted.example)

    def check(self, schema: InputSchema, where: str) -> None:
        """Refuse a column whose cells mostly match no level: it is the wrong column or coding."""
        for column in schema.columns:
            unknown, present = self.unknown[column.name], self.present[column.name]
            if 2 * unknown > present:
                raise InputError(
                    f"In {where}, {unknown:,} of the {present:,} values of column {column.name!r} "
                    f"are no level that the model knows, such as {self.examples[column.name]!r}."
                    + (f" It knows {format_list(column.levels, 8)}." if column.levels else "")
                )


def _polars_frame(pairs: Sequence[tuple[ColumnType, Any]]) -> Any:
    import polars as pl

    columns = []
    for column, cells in pairs:
        series = pl.Series(column.name, cells)
        if column.is_category and cells.type == pa.string():
            series = series.cast(pl.Enum([*map(str, to_pandas(column, cells).categories)]))
        columns.append(series)
    return pl.DataFrame(columns)


def _evidence(raw: RawColumn) -> ColumnEvidence:
    cells = raw.values[:4096] if raw.is_typed else with_nulls(raw.values[:4096])
    labels = cells.drop_null().unique()[:MAX_COMPARED_VALUES].to_pylist()
    # Only pandas says of every column whether it was a category.
    return ColumnEvidence(labels, raw.is_category or (False if raw.pandas_type else None))
