"""Read the `offset` option: numbers for the rows of X, or the names of columns that hold them."""

from dataclasses import replace
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import ModelAdapter
from whyfast._models.registry import get_adapter
from whyfast._models.trees.dmatrix import check_dmatrix
from whyfast._tables import Schema, Table, read_table
from whyfast._tables.containers import container_library, stored_offset
from whyfast._tables.named_columns import check_has_columns, column_names, named_columns
from whyfast._tables.records import as_records, record_reader
from whyfast.errors import InputError, InputTypeError


def feature_names(adapter: ModelAdapter, data: Data, role: str, offset: Any) -> list[str] | None:
    """Return the columns that the model reads, if it or a named offset tells.

    A model without names reads all columns but the offset's, unless it was fitted on that many.
    """
    if (names := adapter.names()) is not None or not (held := named_columns(offset)):
        return names
    labels = column_names(data, role)
    if not labels or len(labels) == len(adapter.column_specs() or ()):
        return None
    return [label for label in labels if label not in held]


def with_offset(table: Table, model: Any, X: Data, offset: Any) -> Table:
    """Return the table that was read from X with its rows' offsets, given or stored in X."""
    if type(X) is not np.ndarray and container_library(X):
        if container_library(X) == "xgboost":
            check_dmatrix(get_adapter(model)[0], X, table)
        offset = stored_offset(X) if offset is None else offset
    if offset is None:
        return table
    count = get_adapter(model)[0].n_offsets()
    return replace(table, offset=read_offset(X, offset, len(table), count))


def shared_offset(offset: Any) -> Any:
    """Return an offset that also applies to another table: one number, or columns' names."""
    return offset if isinstance(offset, Real) or named_columns(offset) else None


def read_offset(X: Data, offset: Any, rows: int, count: int | None) -> Floats:
    """Return the (rows, margins) offsets of X. `count` is the number of margins, if it is known."""
    names = named_columns(offset)
    values = _read_columns(X, names) if names else _read_numbers(offset)
    if values.ndim == 0:
        values = np.full((rows, count or 1), values)
    shape, values = values.shape, values[:, None] if values.ndim == 1 else values
    if values.ndim > 2 or values.shape != (rows, count or max(values.shape[1], 1)):
        each = f"a number for each of the model's {count} margins" if (count or 1) > 1 else "one"
        raise InputError(f"offset has shape {shape}, but X has {rows:,} rows. Give each {each}.")
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        raise InputError(
            f"offset must be finite, but is {values[is_finite.argmin()].squeeze().tolist()} in row "
            f"{is_finite.argmin()}. An exposure of 0 has no logarithm: drop such rows."
        )
    return values


def _read_columns(X: Data, names: list[str]) -> Floats:
    if (records := as_records(X)) is not None:
        return record_reader(_offset_schema(tuple(names))).read(records).matrix()
    check_has_columns(X, names, "offset", "numbers")
    table = read_table(X, "X", names)
    for column in table.schema.columns:
        if column.kind not in ("float", "integer"):
            raise InputTypeError(f"The offset's column {column.name!r} must hold numbers.")
    return table.matrix().copy()


@lru_cache(maxsize=4)
def _offset_schema(names: tuple[str, ...]) -> Schema:
    return read_table(np.empty((0, len(names))), "X", names).schema


def _read_numbers(offset: Any) -> Floats:
    try:
        return np.array(offset, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputTypeError(
            "offset must be a number for each row, one for all, or the name of a column of X."
        ) from error
