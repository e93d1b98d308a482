"""Convert the user's data to a `Table`: match its columns by name, and parse them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from whyfast._base.typing import Data
from whyfast._base.validation import format_list
from whyfast._tables.backend import TableBackend
from whyfast._tables.column import Column, ColumnData, ParsedColumn, lightgbm_name
from whyfast._tables.column_reader import NUMERIC_KINDS, read_codes
from whyfast._tables.records import as_records, record_reader
from whyfast._tables.registry import detect_backend
from whyfast._tables.schema_merge import merge_column
from whyfast._tables.table import CHUNK_CELLS, Schema, Table
from whyfast.errors import InputError

_MAX_SPARSE_AS_DENSE = 2**16
"""Up to this many cells, it is faster to densify a sparse table."""


def read_table(
    data: Data,
    role: str = "X",
    names: Sequence[str] | None = None,
    optional: frozenset[str] = frozenset(),
) -> Table:
    """Read the first table of a call, which sets the schema.

    Args:
        data: The table.
        role: Its name in error messages.
        names: The columns that the model was fitted on. Only they are read, in that order.
        optional: Those of them that the model drops. They are skipped if a frame lacks them or
            they cannot be parsed.
    """
    backend, data = detect_backend(data, role)
    labels = backend.labels(data)
    if not optional or names is None or labels is None:
        return _read_first(backend, data, role, names)
    by_name = positions_by_name(labels)
    names = [name for name in names if name in by_name or name not in optional]
    try:
        table = _read_first(backend, data, role, names)
    except InputError:
        invalid = {n for n in optional & by_name.keys() if not _try_read(backend, data, by_name[n])}
        table = _read_first(backend, data, role, [name for name in names if name not in invalid])
    return replace(table, schema=_with_optional(table.schema, optional))


def _read_first(backend: TableBackend, data: Data, role: str, names: Sequence[str] | None) -> Table:
    labels = backend.labels(data)
    positions = _match_columns(labels, data.shape[1], names, role, "the model was fitted on")
    if labels is not None:
        labels = [labels[i] for i in positions]
        names = [str(label) for label in labels]
    if (cells := _numeric_block(backend, data, positions)) is not None:
        header = (tuple(names), tuple(labels or positions)) if names else len(positions)
        schema = _numeric_schema(backend, header, cells.dtype)
    else:
        merged = backend.read(data, positions, names or _default_names(len(positions)))
        columns, cells = tuple(r.column for r in merged), [r.data for r in merged]
        schema = Schema(columns, backend, tuple(labels or positions), named=names is not None)
    return _make_table(schema, cells, backend, data)


def read_like(schema: Schema, data: Data, role: str = "X") -> Table:
    """Read another table with an existing schema, widening the schema if necessary.

    Columns are matched by name if both sides have names, and otherwise by position. Rows encoded
    with `schema` stay valid with the result's schema, which is the same object if nothing widened.
    """
    if (records := as_records(data)) is not None:
        return record_reader(schema).read(records, role)
    backend, data = detect_backend(data, role)
    try:
        return _read_next(schema, backend, data, role)
    except InputError:
        if not schema.optional or not backend.is_frame:
            raise
    return _make_table(*_read_filling_optional(schema, backend, data, role), backend, data)


def _read_next(schema: Schema, backend: TableBackend, data: Data, role: str) -> Table:
    labels, width = backend.labels(data), len(schema.columns)
    wanted = schema.names if schema.named and labels is not None else None
    positions = _match_columns(labels, data.shape[1], wanted, role, "the model reads")
    if len(positions) != width:
        raise InputError(f"{role} has {len(positions)} columns, but the model reads {width}.")
    if labels is not None and not schema.named:
        schema = _with_names(schema, tuple(map(str, labels)))
    if backend.is_sparse != schema.backend.is_sparse:
        schema = _with_mixed_sparsity(schema)
    cells = _numeric_block(backend, data, positions) if schema.storages else None
    if cells is None:
        schema, cells = _merge_columns(schema, backend.read(data, positions, schema.names), role)
    elif schema.storages != frozenset([cells.dtype]):
        schema = _promote_schema(schema, cells.dtype)
    return _make_table(schema, cells, backend, data)


def _read_filling_optional(
    schema: Schema, backend: TableBackend, data: Data, role: str
) -> tuple[Schema, list[ColumnData]]:
    """Parse a frame's columns, with missing values for optional ones that are absent or invalid."""
    labels = backend.labels(data) or []
    by_name = positions_by_name(labels)
    required = [name for name in schema.names if name not in schema.optional]
    positions = _match_columns(labels, data.shape[1], required, role, "the model reads")
    parsed = dict(zip(required, backend.read(data, positions, required), strict=True))
    for known in schema.columns:
        if known.name not in parsed:
            column = _try_read(backend, data, by_name.get(known.name), known)
            parsed[known.name] = column or read_codes(
                known.name, np.full(len(data), -1, np.int8), ()
            )
    return _merge_columns(schema, [parsed[name] for name in schema.names], role)


def _try_read(
    backend: TableBackend, data: Data, position: int | None, known: Column | None = None
) -> ParsedColumn | None:
    """Parse one column. Return None if it is absent, invalid or incompatible with `known`."""
    if position is None:
        return None
    try:
        [parsed] = backend.read(data, [position], [known.name if known else ""])
        if known is not None:
            merge_column(known, parsed, "X")
    except InputError:
        return None
    return parsed


def _merge_columns(
    schema: Schema, parsed: list[ParsedColumn], role: str
) -> tuple[Schema, list[ColumnData]]:
    merged = [
        merge_column(known, new, role) for known, new in zip(schema.columns, parsed, strict=True)
    ]
    if any(new is not known for (new, _), known in zip(merged, schema.columns, strict=True)):
        schema = replace(schema, columns=tuple(column for column, _ in merged))
    return schema, [cells for _, cells in merged]


def _match_columns(
    labels: list[Any] | None, width: int, wanted: Sequence[str] | None, role: str, reader: str
) -> Sequence[int]:
    if width == 0:
        raise InputError(f"{role} has no columns.")
    if labels is None:
        if wanted is not None and len(wanted) != width:
            raise InputError(f"{role} has {width} columns, but {reader} {len(wanted)}.")
        return range(width)
    names = [str(label) for label in labels]
    if len(set(names)) < width:
        repeated = [
            n for n, count in Counter(names).items() if count > 1 and n in (wanted or names)
        ]
        if repeated:
            raise InputError(f"{role} has more than one column named {repeated[0]!r}. Rename them.")
    if wanted is None or names == wanted:
        return range(width)
    by_name = positions_by_name(labels)
    if absent := [name for name in wanted if name not in by_name]:
        noun = "column" if len(absent) == 1 else "columns"
        raise InputError(
            f"{role} lacks the {noun} {format_list(absent)}, which {reader}. "
            f"{role} has: {format_list(names)}."
        )
    return [by_name[name] for name in wanted]


def positions_by_name(labels: list[Any]) -> dict[str, int]:
    """Map each column name to its position, including the names that boosters would store."""
    by_name = {str(label): i for i, label in enumerate(labels)}
    # XGBoost joins the parts of a MultiIndex label with spaces.
    joined = {
        " ".join(map(str, label)): i for i, label in enumerate(labels) if isinstance(label, tuple)
    }
    return joined | {lightgbm_name(name): i for name, i in by_name.items()} | by_name


def _numeric_block(backend: TableBackend, data: Data, positions: Sequence[int]) -> Any:
    return backend.block(data) if positions == range(data.shape[1]) else None


def _default_names(width: int) -> list[str]:
    return [f"x{i}" for i in range(width)]


# Building a wide table's schema can take longer than explaining it, so schemas are cached.
@lru_cache(maxsize=4)
def _numeric_schema(
    backend: TableBackend,
    header: tuple[tuple[str, ...], tuple[Any, ...]] | int,
    storage: np.dtype[Any],
) -> Schema:
    """Return the schema of a single-dtype table. `header` is (names, labels), or the width."""
    names, labels = (_default_names(header), range(header)) if isinstance(header, int) else header
    columns = tuple(Column(name, NUMERIC_KINDS[storage.kind], storage=storage) for name in names)
    return Schema(columns, backend, tuple(labels), named=not isinstance(header, int))


@lru_cache(maxsize=4)
def _with_names(schema: Schema, names: tuple[str, ...]) -> Schema:
    pairs = zip(schema.columns, names, strict=True)
    return replace(schema, columns=tuple(replace(c, name=name) for c, name in pairs), named=True)


@lru_cache(maxsize=4)
def _with_optional(schema: Schema, optional: frozenset[str]) -> Schema:
    return replace(schema, optional=optional)


@lru_cache(maxsize=4)
def _with_mixed_sparsity(schema: Schema) -> Schema:
    return replace(schema, is_mixed=True)


@lru_cache(maxsize=4)
def _promote_schema(schema: Schema, storage: np.dtype[Any]) -> Schema:
    kind, empty = NUMERIC_KINDS[storage.kind], ColumnData(np.empty(0))
    parsed = [ParsedColumn(Column(name, kind, storage=storage), empty) for name in schema.names]
    return _merge_columns(schema, parsed, "X")[0]


def _make_table(schema: Schema, cells: Any, backend: TableBackend, data: Data) -> Table:
    """Build a `Table` that copies small data as float64, and borrows large data."""
    table = Table(schema, cells, backend, backend.index(data), is_borrowed=True)
    size = len(table) * table.width
    if size > _MAX_SPARSE_AS_DENSE and backend.is_sparse and not isinstance(cells, list):
        return replace(table, is_borrowed=cells is data)
    if size > CHUNK_CELLS:
        return table
    is_dense = isinstance(cells, np.ndarray)
    matrix = np.array(cells, np.float64, order="C") if is_dense else table.matrix()
    return Table(schema, matrix, backend, table.index)
