"""`ColumnType`, the type in which a model gets one column, and its inference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from whyfast._conversion.parsing import has_leading_zeros, infer_text_type, is_number, with_nulls
from whyfast._conversion.raw import RawColumn, plain_dictionary
from whyfast._models import ColumnSpec
from whyfast._models.levels import LevelIndex
from whyfast.errors import InputError


@dataclass(frozen=True)
class ColumnType:
    """One of a model's columns.

    Attributes:
        name: Its name.
        dtype: The Arrow type of its values. Levels that Arrow cannot hold are stored as text.
        levels: The labels that are known to occur, in the order of their codes.
        known: How complete the levels are. "all": all that the model has seen; others are counted.
            "declared": those of a categorical type or an encoder's setting. "some": a sample.
            "codes": the only ones that may occur, since the model knows just their order.
            "sorted": those met so far, of a category whose order the file has lost.
        is_category: Whether the model gets it as a pandas category.
        ordered: Whether that category is ordered.
        missing: The objects that may stand for a missing value; none if the model takes none.
        takes_missing: Whether the model is known to have met missing values, or to handle them.
        pandas_dtype: Its pandas type, where that is not the one that Arrow gives.
        has_seen: For a model that keeps only hashes of some labels: which of these it has seen.
        as_written: Labels that the data holds as they are, to which no other cell is respelled.
        is_used: Whether the model reads it.
        alternative: For text whose type the model does not state: another possible type.
    """

    name: str
    dtype: Any
    levels: tuple[Any, ...] = ()
    known: Literal["all", "declared", "some", "codes", "sorted"] = "some"
    is_category: bool = False
    ordered: bool = False
    missing: tuple[Any, ...] = (math.nan,)
    takes_missing: bool = False
    pandas_dtype: Any = None
    has_seen: Callable[[Sequence[str]], Sequence[bool]] | None = None
    as_written: frozenset[str] = field(default=frozenset(), repr=False)
    is_used: bool = True
    alternative: Any = None

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    @cached_property
    def stored_levels(self) -> Any:
        """The levels as an Arrow array of `dtype`."""
        is_text = self.dtype == pa.string()
        return pa.array(map(str, self.levels) if is_text else self.levels, self.dtype)


def infer_type(
    name: str, spec: ColumnSpec, data: RawColumn, background: RawColumn | None
) -> ColumnType:
    """Infer a column's type from the model, or else from a typed source, or else from its text."""
    sources = [source for source in (background, data) if source is not None]
    typed = next((source for source in sources if source.is_typed), None)
    if not spec.is_used:
        dtype = data.values.type
        is_plain = not (pa.types.is_nested(dtype) or pa.types.is_null(dtype))
        return ColumnType(name, dtype if is_plain else pa.float64(), is_used=False)
    if spec.kind == "category":
        if spec.levels:
            return _from_model_levels(name, spec)
        return _from_declared_levels(name, spec, sources)
    if spec.kind == "text":
        return _free_text_type(name, spec, data)
    if spec.kind == "number":
        return _numeric_type(name, spec, sources)
    if typed is None:
        return _from_text(name, spec, sources)
    return _from_typed_source(name, spec, typed, data)


def _free_text_type(name: str, spec: ColumnSpec, data: RawColumn) -> ColumnType:
    column = ColumnType(name, pa.string(), missing=(), has_seen=spec.has_seen)
    if spec.has_seen is None:
        return column
    if spec.has_all_levels:
        return replace(column, known="all")
    return replace(column, as_written=_distinct_texts(data))


def _distinct_texts(raw: RawColumn) -> frozenset[str]:
    return frozenset(map(str, raw.values.unique().to_pylist()))


def _from_model_levels(name: str, spec: ColumnSpec) -> ColumnType:
    level_dtype = np.dtype(spec.dtype or "U")
    try:
        dtype = pa.array(spec.levels).type
    except (pa.ArrowException, OverflowError):
        dtype = pa.string()
    if level_dtype.kind in "fiuMm" and not pa.types.is_date(dtype):
        dtype = pa.from_numpy_dtype(level_dtype)
    missing = spec.missing or (math.nan,)
    is_plain_text = missing[0] is not None and all(isinstance(x, str) for x in spec.levels)
    return ColumnType(
        name,
        dtype,
        spec.levels,
        "all" if spec.has_all_levels else "declared",
        is_category=spec.needs_dtype,
        missing=missing,
        takes_missing=spec.needs_dtype or bool(spec.missing),
        pandas_dtype=object if level_dtype.kind == "O" and not is_plain_text else None,
    )


def _from_declared_levels(name: str, spec: ColumnSpec, sources: list[RawColumn]) -> ColumnType:
    """For a category whose codes alone the model knows, take the levels from a source."""
    if not spec.needs_dtype:
        return _from_text(name, spec, sources)
    for source in sources:
        dtype = source.cells.type
        # Only pandas and ordered types keep the order of their levels when they are saved.
        if pa.types.is_dictionary(dtype) and (source.pandas_type or dtype.ordered):
            return replace(_from_typed_source(name, spec, source, source), known="codes")
    data = sources[-1]
    if spec.name is None or (data.is_typed and not data.is_category and is_number(data.cells.type)):
        # Plain numbers are the codes themselves.
        return _numeric_type(name, spec, sources)
    raise InputError(
        f"The model does not store the levels of its category {name!r}, and the data does not "
        "declare them, so their codes are unknown. Save the frame, with the category type that the "
        "model was fitted on, as an Arrow (Feather) file, or fit it with a newer XGBoost."
    )


def _numeric_type(name: str, spec: ColumnSpec, sources: list[RawColumn]) -> ColumnType:
    """Outside pandas, scikit-learn computes in float64 on float32, so the frame has that type."""
    is_float32, is_float64 = (spec.dtype is not None and spec.dtype == x for x in ("f4", "f8"))
    for source in reversed(sources):
        dtype = source.values.type
        if source.is_typed and dtype == pa.float32() and not (source.pandas_type or is_float32):
            return ColumnType(name, dtype, pandas_dtype=np.float64)
        if source.is_typed and (is_number(dtype) or pa.types.is_boolean(dtype)):
            return ColumnType(name, dtype, pandas_dtype=_extension_dtype(source))
        if source.is_typed and pa.types.is_temporal(dtype):
            return ColumnType(name, dtype)
    if is_float32:
        return ColumnType(name, pa.float32())
    dtype = sources[-1].values.type
    inferred = infer_text_type(sources[-1].values) if dtype == pa.string() else dtype
    if not (is_number(inferred) or pa.types.is_boolean(inferred)):
        return ColumnType(name, pa.float64())
    return ColumnType(name, inferred, pandas_dtype=np.float64 if is_float64 else None)


def _from_typed_source(
    name: str, spec: ColumnSpec, source: RawColumn, data: RawColumn
) -> ColumnType:
    """Take a typed source's type. If the data is text, the source's labels help to parse it."""
    values, missing = source.values, spec.missing or source.missing
    if data.is_typed and is_number(values.type) and is_number(data.values.type):
        source = source if source.is_category else data
    dtype = source.values.type
    if pa.types.is_dictionary(source.cells.type):
        cells = pa.chunked_array(source.cells.cast(plain_dictionary(source.cells.type)))
        dictionary = cells.unify_dictionaries().combine_chunks().dictionary
        levels, ordered = tuple(dictionary.drop_null().to_pylist()), source.cells.type.ordered
        return ColumnType(name, dtype, levels, "declared", is_category=True, ordered=ordered)
    if source.is_category:
        levels = tuple(values.drop_null().unique().sort().to_pylist())
        ordered = bool(((source.pandas_type or {}).get("metadata") or {}).get("ordered"))
        return ColumnType(name, dtype, levels, "sorted", is_category=True, ordered=ordered)
    column = ColumnType(name, dtype, pandas_dtype=_extension_dtype(source))
    is_object = (source.pandas_type or {}).get("numpy_type") == "object"
    if pa.types.is_boolean(dtype) or pa.types.is_date(dtype) or (is_object and is_number(dtype)):
        # Only Python objects hold both these values and missing ones.
        column = replace(column, missing=(None,))
    if missing:
        column = replace(column, missing=missing)
    if column.pandas_dtype is None and is_object and (is_number(dtype) or missing == (None,)):
        column = replace(column, pandas_dtype=object)
    if dtype == pa.string() and not (data.is_typed and data.values.type == dtype):
        levels = tuple(values.drop_null().unique().to_pylist())
        column = replace(column, levels=levels, as_written=_distinct_texts(data))
    return column


def _from_text(name: str, spec: ColumnSpec, sources: list[RawColumn]) -> ColumnType:
    """Infer the type of untyped cells. Codes and dates stay text, with an alternative to probe."""
    texts = [source.values for source in sources if source.values.type == pa.string()]
    cells = with_nulls(pa.concat_arrays([pa.array([], pa.string()), *texts]))
    inferred, column = infer_text_type(cells), ColumnType(name, pa.string())
    column = replace(column, missing=spec.missing or column.missing)
    if spec.dtype is not None and spec.dtype.kind == "M":
        return replace(column, dtype=pa.timestamp("us"))
    if inferred == pa.string():
        return column
    if pa.types.is_timestamp(inferred) or has_leading_zeros(cells):
        return replace(column, alternative=inferred)
    is_float = pa.types.is_floating(inferred)
    return replace(column, dtype=inferred, alternative=None if is_float else pa.string())


def _extension_dtype(source: RawColumn) -> Any:
    """Return the nullable or Arrow-backed dtype that pandas saved the column from, if any."""
    if source.is_category:
        return None
    try:
        dtype = pd.api.types.pandas_dtype((source.pandas_type or {}).get("numpy_type", "object"))
    except (TypeError, NotImplementedError):
        return None
    return dtype if hasattr(dtype, "__from_arrow__") else None
