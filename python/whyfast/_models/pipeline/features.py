"""Read the output of a Pipeline's steps as the numbers that the rest of the model takes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from whyfast._base.typing import Data, Floats, Integers
from whyfast._models.column_spec import ColumnSpec
from whyfast._models.pipeline.structure import as_table
from whyfast._tables import Column, Schema
from whyfast._tables.column import STORED_ZERO, ParsedColumn, is_missing
from whyfast._tables.registry import detect_backend
from whyfast._tables.schema_merge import merge_column
from whyfast.errors import UnreadableModelError

_ROLE = "a step's output"
_UNSEEN = "(a label that the model has not seen)"


@dataclass(frozen=True)
class Features:
    """The table between the steps that are called and the rest of the model.

    The model is imported for a fixed list of labels in each categorical column. If it knows all
    those that it tells apart, the column is *closed*, and its last level stands for any other.
    Otherwise the list is that of the labels that the steps gave.
    """

    schema: Schema
    closed: frozenset[int] = frozenset()

    @property
    def categories(self) -> list[int]:
        columns = () if self.schema.storages else self.schema.columns
        return [i for i, column in enumerate(columns) if column.kind == "category"]

    @property
    def open(self) -> list[int]:
        return [i for i in self.categories if i not in self.closed]

    def with_known_labels(self, specs: Sequence[ColumnSpec] | None) -> "Features":
        """Close the columns whose labels the model lists, and those that it does not use."""
        if specs is None or len(specs) != len(self.schema.columns):
            return self
        columns = {i: _closed(self.schema.columns[i], specs[i]) for i in self.categories}
        closed = {i: column for i, column in columns.items() if column is not None}
        return Features(self._with_columns(closed), frozenset(closed))

    def with_labels_of(self, outputs: Iterable[Data]) -> "Features":
        """Add the labels in some outputs of the steps to the open columns."""
        columns = {i: self.schema.columns[i] for i in self.open}
        for output in outputs:
            for i, parsed in zip(columns, _parse(output, list(columns)), strict=True):
                columns[i] = merge_column(columns[i], parsed, _ROLE).column
        return replace(self, schema=self._with_columns(columns))

    def _with_columns(self, changed: Mapping[int, Column]) -> Schema:
        columns = (changed.get(i, column) for i, column in enumerate(self.schema.columns))
        return replace(self.schema, columns=tuple(columns))

    def reader(self, features: Integers, first: int) -> "Reader":
        """Return the reader of some features, from a branch whose outputs start at `first`."""
        wanted = set(features.tolist()).intersection(self.categories)
        labelled = {i - first: (self.schema.columns[i], i in self.closed) for i in wanted}
        return Reader(features - first, labelled, keeps_zeros=self.schema.backend.is_sparse)


def _closed(column: Column, spec: ColumnSpec) -> Column | None:
    is_listed = spec.kind == "category" and spec.levels and spec.has_all_levels
    if spec.is_used and (not is_listed or spec.has_seen is not None):
        return None
    # LightGBM stores its lists without their columns.
    lists = [spec.levels] if spec.pairing is None else spec.pairing[0].level_lists
    levels = [*column.levels, *(level for each in lists for level in each)]
    if column.storage.kind == "O":
        # Encoders tell None from NaN.
        column, levels = replace(column, missing=(math.nan,)), [*levels, None]
    numbers = [level for level in levels if isinstance(level, Real)]
    is_numeric = numbers and len(numbers) == sum(not is_missing(level) for level in levels)
    unique = (*dict.fromkeys(levels), max(numbers) + 1 if is_numeric else _UNSEEN)
    return replace(column, levels=unique, n_initial_levels=len(unique))


@dataclass(frozen=True)
class Reader:
    """Reads some columns of a step's output as numbers.

    Attributes:
        positions: The columns.
        labelled: The levels of those that are categories, and whether each is closed.
        keeps_zeros: Whether the model gets a sparse matrix, whose stored zeros count for XGBoost.
        weights: A sparse matrix, to read weighted sums of the columns instead.
    """

    positions: Integers
    labelled: Mapping[int, tuple[Column, bool]] = field(default_factory=dict)
    keeps_zeros: bool = False
    weights: Any = None

    def select(self, indices: Sequence[int]) -> "Reader":
        """Return the reader of some of its results."""
        if self.weights is None:
            return replace(self, positions=self.positions[list(indices)])
        weights = self.weights[:, list(indices)].tocsr()
        used = np.flatnonzero(np.diff(weights.indptr))
        return replace(self, positions=self.positions[used], weights=weights[used])

    def __call__(self, output: Data) -> Floats:
        backend, data = detect_backend(as_table(output), _ROLE)
        numbers: Data
        if self.labelled or (block := backend.block(data)) is None:
            pairs = zip(self.positions.tolist(), _parse(data, self.positions.tolist()), strict=True)
            numbers = np.stack([self._numbers(*pair) for pair in pairs]).T
        elif backend.is_sparse:
            numbers = block[:, self.positions].astype(np.float64, copy=False)
            if self.keeps_zeros and self.weights is None:
                numbers.data[numbers.data == 0] = STORED_ZERO
        else:
            is_all = len(self.positions) == block.shape[1]
            numbers = (block if is_all else block[:, self.positions]).astype(np.float64, copy=False)
        numbers = numbers if self.weights is None else numbers @ self.weights
        return np.asarray(numbers.toarray() if backend.is_sparse and not self.labelled else numbers)

    def _numbers(self, position: int, parsed: ParsedColumn) -> Floats:
        if position not in self.labelled:
            if parsed.column.kind == "category":
                parsed = merge_column(Column(parsed.column.name, "float"), parsed, _ROLE)
            return parsed.data.numbers()
        known, is_closed = self.labelled[position]
        merged, data = merge_column(known, parsed, _ROLE)
        if not is_closed and len(merged.levels) > len(known.levels):
            raise UnreadableModelError(
                f"A step gives the label {merged.levels[-1]!r}, which it gave for none of the rows."
            )
        return np.minimum(data.numbers(), len(known.levels) - 1)


def comparable(output: Data, positions: Sequence[int]) -> Floats:
    """Read some columns of any output as numbers that are equal where its values are."""
    backend, data = detect_backend(as_table(output), _ROLE)
    if (block := backend.block(data)) is not None:
        block = block[:, list(positions)]
        return np.asarray(block.toarray() if backend.is_sparse else block, np.float64, order="F")
    numbers = np.empty((len(positions), data.shape[0]))
    for row, (column, cells) in zip(numbers, _parse(data, positions), strict=True):
        if column.kind != "category":
            row[:] = cells.numbers()
        else:
            assert cells.lookup is not None
            keys = np.array([*map(_key, column.levels), math.nan])
            row[:] = keys[column.codes(cells.lookup)][cells.array]
    return numbers.T


def _key(label: Any) -> float:
    """A number stays itself, as a column of objects is read as numbers in a batch without text."""
    if not isinstance(label, str):
        if is_missing(label):
            return math.nan
        if isinstance(label, int | float | np.integer | np.floating) and -(2**53) <= label <= 2**53:
            return float(label)
    return hash(label) % 2**44


def _parse(output: Data, positions: Sequence[int]) -> list[ParsedColumn]:
    backend, data = detect_backend(as_table(output), _ROLE)
    return backend.read(data, positions, [f"output {i}" for i in positions])
