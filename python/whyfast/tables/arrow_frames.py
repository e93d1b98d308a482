"""polars frames and pyarrow tables, read through narwhals.

In a float column, null and NaN are both missing. The model gets back null if the column had one.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

import narwhals as nw
import numpy as np

from whyfast.tables.column import FLOAT64, Cells, Column, Reading
from whyfast.tables.container import Builder, Container
from whyfast.tables.values import (
    EXACT_INTEGERS,
    NUMERIC_KINDS,
    read_codes,
    read_objects,
    read_values,
)
from whyfast.typing import Data, Floats, Frame


@dataclass(frozen=True)
class ArrowFrames(Container):
    """The frames of a library built on Arrow."""

    backend: Literal["polars", "pyarrow"]
    is_frame = True

    def labels(self, data: Data) -> list[Any]:
        """The frame's column names."""
        return list(data.columns if self.backend == "polars" else data.column_names)

    def read(self, data: Data, positions: Sequence[int], names: Sequence[str]) -> list[Reading]:
        """The columns, each by its dtype."""
        series = list(nw.from_native(data, eager_only=True).iter_columns())
        return [self._read(name, series[at]) for at, name in zip(positions, names, strict=True)]

    def builder(self, columns: Sequence[Column], labels: Sequence[Any]) -> Builder:
        """Builds a frame with the original names and dtypes."""
        writers = dict(zip(labels, map(self._writer, columns), strict=True))
        assemble = self._library.DataFrame if self.backend == "polars" else self._library.table
        return lambda matrix: assemble(
            {label: write(matrix[:, at]) for at, (label, write) in enumerate(writers.items())}
        )

    def frame(self, columns: Mapping[str, Any], index: Any = None) -> Frame:
        """A frame of this library."""
        plain = {
            name: list(values)
            if isinstance(values, np.ndarray) and values.dtype == object
            else values
            for name, values in columns.items()
        }
        return nw.from_dict(plain, backend=self.backend).to_native()

    @property
    def _library(self) -> Any:
        return nw.Implementation.from_backend(self.backend).to_native_namespace()

    def _read(self, name: str, series: Any) -> Reading:
        kind, native = series.dtype, series.to_native()
        dtype = native.dtype if self.backend == "polars" else native.type
        if kind in (nw.Date, nw.Datetime):
            zone = _zone(kind.time_zone) if kind == nw.Datetime and kind.time_zone else None
            return read_values(name, np.asarray(native.to_numpy()), dtype=dtype, timezone=zone)
        if (storage := _numeric_storage(series)) is not None:
            nulls = series.null_count() > 0
            numbers = (
                series.cast(nw.Float64) if nulls or kind == nw.Decimal else series
            ).to_numpy()
            missing: tuple[Any, ...] = (None,) if nulls else ()
            if storage.kind == "f" and not nulls and np.isnan(numbers).any():
                missing = (math.nan,)
            numeric = NUMERIC_KINDS[storage.kind]
            column = Column(name, numeric, storage=storage, dtype=dtype, missing=missing)
            return Reading(column, Cells(numbers))
        if kind == nw.String or (self.backend == "polars" and kind in (nw.Categorical, nw.Enum)):
            text, is_enum = series.cast(nw.String), kind == nw.Enum
            levels = list(kind.categories) if is_enum else sorted(text.drop_nulls().unique())
            codes = np.full(len(text), -1)
            if levels:
                found = text.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int32)
                codes = found.fill_null(-1).to_numpy()
            return read_codes(name, codes, levels, ordered=is_enum, dtype=dtype)
        if kind == nw.Categorical:
            merged = native.unify_dictionaries().combine_chunks()
            codes, levels = (
                merged.indices.cast("int64").fill_null(-1),
                merged.dictionary.to_pylist(),
            )
            return read_codes(name, codes.to_numpy(), levels, ordered=dtype.ordered, dtype=dtype)
        return read_objects(name, series.to_list(), dtype=dtype)

    def _writer(self, column: Column) -> Callable[[Floats], Any]:
        is_date = column.storage.kind == "M"
        if column.kind == "category" and not is_date:
            pool = self._pool(column)
            take = pool.gather if self.backend == "polars" else pool.take
            return lambda values: take(column.codes(values))
        to_null = column.kind != "float" or not column.missing or column.missing[0] is None

        def write(values: Floats) -> Any:
            if is_date or not np.isnan(values).any():
                series = nw.new_series("", column.stored(values), backend=self.backend)
            else:
                series = nw.new_series("", values, backend=self.backend)
                series = series.fill_nan(None) if to_null else series
            native = series.to_native()
            return native if column.dtype is None else native.cast(column.dtype)

        return write

    def _pool(self, column: Column) -> Any:
        """A native series of the levels, and then a null."""
        library, entries = self._library, [*column.levels, None]
        if self.backend == "pyarrow":
            return library.array(entries, type=column.dtype)
        dtype = library.Enum(column.levels) if column.dtype == library.Enum else column.dtype
        return library.Series(entries, dtype=dtype)


def _numeric_storage(series: Any) -> np.dtype[Any] | None:
    """The NumPy type of a column of numbers that float64 holds exactly."""
    kind = series.dtype
    if kind == nw.Boolean:
        return np.dtype(np.bool_)
    if kind.is_float():
        return np.dtype(str(kind).lower())
    if not kind.is_numeric():
        return None
    largest = max(abs(series.min() or 0), abs(series.max() or 0))
    if kind == nw.Decimal:
        return FLOAT64 if largest * 10**kind.scale < 10**15 else None
    return np.dtype(str(kind).lower().replace("128", "64")) if largest <= EXACT_INTEGERS else None


def _zone(name: str) -> Any:
    """A time zone from Arrow's name for it: a place, or an offset such as +01:00."""
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
