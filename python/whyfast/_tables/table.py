"""`Table` and `Schema`: rows encoded as float64, and the metadata that decodes them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.typing import Data, Floats, Frame
from whyfast._tables.backend import TableBackend, TableBuilder
from whyfast._tables.column import Column, ColumnData
from whyfast.errors import CostError

CHUNK_CELLS = 2**23
"""The cells processed at a time (64 MB). A table up to this size is copied when it is read."""

_MAX_DENSIFIED_CELLS = 2**29
_MIN_PARALLEL_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a table, and the type of table that the model receives.

    Attributes:
        columns: Each column's metadata.
        backend: The table library.
        labels: The column labels in that library.
        named: Whether the user or the model gave the names, so that tables are matched by them.
        is_mixed: Whether both sparse and dense tables were read with it.
        optional: The names of the columns that the model drops, which a frame need not have.
    """

    columns: tuple[Column, ...]
    backend: TableBackend
    labels: tuple[Any, ...]
    named: bool
    is_mixed: bool = False
    optional: frozenset[str] = frozenset()

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def positions(self) -> dict[Any, int]:
        """Each column's position by its name, and by its label if that is a number."""
        numbered = [(label, i) for i, label in enumerate(self.labels) if isinstance(label, Real)]
        return dict([*numbered, *zip(self.names, range(len(self.columns)), strict=True)][::-1])

    @cached_property
    def storages(self) -> frozenset[np.dtype[Any]] | None:
        """The NumPy dtypes of the columns, or None unless all are numeric."""
        numeric = all(c.kind != "category" and c.storage.kind in "fiub" for c in self.columns)
        return frozenset(column.storage for column in self.columns) if numeric else None

    def select(self, positions: Sequence[int]) -> "Schema":
        """Return the schema of some of the columns."""
        columns = tuple(self.columns[i] for i in positions)
        return replace(self, columns=columns, labels=tuple(self.labels[i] for i in positions))

    def has_same_encoding(self, other: "Schema") -> bool:
        """Whether another schema derived from the same first table encodes values identically."""
        if self is other:
            return True
        if (self.backend.is_sparse, self.is_mixed) != (other.backend.is_sparse, other.is_mixed):
            return False
        return all(
            column is new or (column == new and repr(column.missing) == repr(new.missing))
            for column, new in zip(self.columns, other.columns, strict=True)
        )

    def builder(self) -> TableBuilder:
        """Return a function that restores encoded rows to the user's table type and dtypes."""
        return self.backend.builder(self.columns, self.labels)

    def row_keys(self, matrix: Floats) -> NDArray[np.uint64]:
        """Hash each row, to seed a random stream that does not depend on the other rows."""
        grown = [
            (i, c.n_initial_levels)
            for i, c in enumerate(self.columns)
            if len(c.levels) > c.n_initial_levels
        ]
        if grown:
            # The code of a level that the first table lacked depends on the other rows.
            matrix = matrix.copy()
            for i, n_initial_levels in grown:
                np.minimum(matrix[:, i], n_initial_levels, out=matrix[:, i])
        return _core.fingerprints(matrix)

    def describe(self, row: Floats, max_columns: int = 12) -> str:
        pairs = zip(self.columns[:max_columns], row[:max_columns], strict=True)
        shown = ", ".join(f"{column.name}={column.text(value)}" for column, value in pairs)
        return shown + (", ..." if len(row) > max_columns else "")


@dataclass(frozen=True, eq=False)
class Table:
    """Rows and their schema. A large table stays in the user's memory and is encoded in chunks.

    Attributes:
        schema: The columns.
        cells: A dense matrix, a CSR matrix, or a list of `ColumnData`.
        origin: The backend that the rows came from, which also builds frames of results.
        index: The row labels, if they came from pandas.
        is_borrowed: Whether `cells` may share the user's memory. Keep `owned()` beyond a call.
        offset: What is added to the model's margins for each row, (n, margins), if anything.
    """

    schema: Schema
    cells: Any = field(repr=False)
    origin: TableBackend = field(repr=False)
    index: Any = field(default=None, repr=False)
    is_borrowed: bool = False
    offset: Floats | None = field(default=None, repr=False)

    def __len__(self) -> int:
        cells = self.cells[0].array if isinstance(self.cells, list) else self.cells
        return int(cells.shape[0])

    @property
    def width(self) -> int:
        return len(self.schema.columns)

    def owned(self, job: _core.Job | None = None) -> "Table":
        """Return a table that shares no memory with the user's, copied in its compact dtypes.

        With a job, large arrays are copied on its threads.
        """
        if not self.is_borrowed:
            return self
        cells = self.cells
        if isinstance(cells, list):
            cells = [ColumnData(_copy(column.array, job), column.lookup) for column in cells]
        else:
            cells = _copy(cells, job) if isinstance(cells, np.ndarray) else cells.copy()
        return replace(self, cells=cells, is_borrowed=False)

    def source(self) -> "_core.tables.Source":
        """Return a view that the core reads in place, a few rows and columns at a time."""
        return _core_source(self.cells)

    def matrix(self, rows: Any = slice(None)) -> Floats:
        """Return rows as C-ordered float64. It may be a view, so do not modify or keep it."""
        if isinstance(self.cells, np.ndarray):
            return np.require(self.cells[rows], np.float64, ["C", "A"])
        if not isinstance(rows, slice) or rows.step is not None:
            return replace(self, index=None).take(rows).matrix()
        start, stop, _ = rows.indices(len(self))
        if (stop - start) * self.width > _MAX_DENSIFIED_CELLS and not isinstance(self.cells, list):
            raise CostError(
                f"{stop - start:,} sparse rows of {self.width:,} columns would take over 4 GB "
                "once dense. Pass fewer rows."
            )
        return self.source().matrix(start, stop)

    @property
    def n_offsets(self) -> int:
        """The number of offsets for a row."""
        return 0 if self.offset is None else int(self.offset.shape[1])

    def mean_offset(self, weights: Floats | None) -> Floats | None:
        """Return the rows' weighted mean offset, (margins,), if they have offsets."""
        return None if self.offset is None else np.average(self.offset, axis=0, weights=weights)

    def matrix_with_offsets(self) -> Floats:
        """Return the rows, with any offsets as their last columns."""
        return self.matrix() if self.offset is None else np.hstack([self.matrix(), self.offset])

    def column(self, position: int) -> Floats:
        if isinstance(self.cells, list):
            cells: ColumnData = self.cells[position]
            return np.array(cells.numbers(), copy=self.is_borrowed or None)
        if isinstance(self.cells, np.ndarray):
            return np.array(self.cells[:, position], np.float64, copy=self.is_borrowed or None)
        position = range(self.width)[position]
        return np.asarray(_core_source(self._transposed).matrix(position, position + 1)[0])

    @cached_property
    def _transposed(self) -> Any:
        """The transpose of a sparse table, for fast column access."""
        return self.cells.T.tocsr()

    def texts(self, position: int, rows: Any = slice(None)) -> NDArray[np.object_]:
        """Format the rows' values in one column for display."""
        numbers, inverse = np.unique(self.column(position)[rows], return_inverse=True)
        distinct = [*map(self.schema.columns[position].text, numbers.tolist())]
        return np.array(distinct, object)[inverse]

    def chunks(self, cells_per_row: int = 0) -> Iterator[tuple[slice, Floats]]:
        """Yield at least one chunk of rows, sized so that rows and results use bounded memory."""
        size = max(CHUNK_CELLS // max(self.width, cells_per_row), 1)
        for first in range(0, max(len(self), 1), size):
            rows = slice(first, first + size)
            yield rows, self.matrix(rows)

    def take(self, rows: Any) -> "Table":
        index = None if self.index is None else self.index[rows]
        is_list = isinstance(self.cells, list)
        cells = [column.take(rows) for column in self.cells] if is_list else self.cells[rows]
        is_borrowed = self.is_borrowed and isinstance(rows, slice)
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, cells=cells, index=index, is_borrowed=is_borrowed, offset=offset)

    def to_original(self) -> Data:
        """Return the rows as the type of table that the model receives."""
        data = self.schema.builder()(self.matrix().copy())
        if self.index is not None and hasattr(data, "index"):
            data.index = self.index
        return data

    def frame(self, columns: Mapping[str, Any], index: Any = None) -> Frame:
        """Build a frame of results: polars or pyarrow if the input was, and otherwise pandas."""
        return self.origin.frame(columns, index)


def _copy(array: NDArray[Any], job: _core.Job | None) -> NDArray[Any]:
    is_plain = array.flags.forc and array.dtype.kind in "fiub"
    if job is None or not is_plain or array.nbytes < _MIN_PARALLEL_BYTES:
        return np.array(array)
    copy = np.empty_like(array := np.asarray(array))
    _core.tables.copy_bytes(array.ravel("K").view(np.uint8), copy.ravel("K").view(np.uint8), job)
    return copy


def _core_source(cells: Any) -> "_core.tables.Source":
    if isinstance(cells, np.ndarray):
        return _core.tables.Source.dense(cells)
    if isinstance(cells, list):
        return _core.tables.Source.columns(cells)
    return _core.tables.Source.sparse((cells.data, cells.indices, cells.indptr), cells.shape)
