"""Rows on which a step is tried: some of the user's, their extremes, and values that they lack."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from whyfast._base.typing import Data, Floats
from whyfast._models.verification import sample_rows
from whyfast._tables import Column, Schema, Table
from whyfast._tables.column import MICROSECONDS_A_DAY, ColumnData

_ORDINARY_ROWS = 64
_FOLLOWED_ROWS = 32
_EXTREME_ROWS = 192
_UNSEEN_ROWS = 48
_SAMPLED_ROWS = 512
_MAX_CONSTANTS = 4096
_MAX_VISITED = 100_000
_AXES = ("index", "columns")


@dataclass(frozen=True)
class Probes:
    """Rows for trying the steps that read some tables. The fields are those of `Evidence`."""

    tables: Sequence[Table]
    samples_background: bool

    @property
    def schema(self) -> Schema:
        return self.tables[0].schema

    def select(self, inputs: Sequence[int]) -> "Probes":
        """Keep some columns. The result is for reading only, and must not outlive the tables."""
        if list(inputs) == list(range(len(self.schema.columns))):
            return self
        schema = self.schema.select(inputs)
        tables = [replace(t, schema=schema, cells=_columns(t, inputs)) for t in self.tables]
        return replace(self, tables=tables)

    @cached_property
    def ordinary(self) -> Floats:
        return sample_rows(self.tables, _ORDINARY_ROWS)

    def sample(self) -> Data:
        """Build a table of a few ordinary rows, which a step may change."""
        rows = self.ordinary[:: max(len(self.ordinary) // _FOLLOWED_ROWS, 1)]
        return self.schema.builder()(rows.copy())

    @cached_property
    def ends(self) -> Floats:
        """Three rows: the columns' minima, their maxima, and NaN in those that have any."""
        ends = np.repeat(self.ordinary[:1], 3, axis=0)
        for table in filter(len, self.tables):
            for i, (low, high, _) in enumerate(ends.T):
                values = table.column(i)
                ends[:2, i] = (
                    np.fmin.reduce(values, initial=low),
                    np.fmax.reduce(values, initial=high),
                )
                if np.isnan(values).any():
                    ends[2, i] = np.nan
        return ends

    @cached_property
    def pool(self) -> Floats:
        """The ordinary rows, and rows in which each value is as often extreme or missing as not."""
        rng, (count, width) = np.random.default_rng(0), self.ordinary.shape
        drawn = rng.integers(count, size=(_EXTREME_ROWS, width))
        ends = rng.integers(6, size=drawn.shape)
        values = np.concatenate([self.ordinary, self.ends])
        mixed = values[np.where(ends < 3, count + ends, drawn), np.arange(width)]
        return rng.permutation(np.concatenate([self.ordinary, mixed]))

    def chunks(self, size: int) -> Iterator[Floats]:
        """Yield the rows on which dependencies are verified, up to `size` at a time."""
        for i, table in enumerate(self.tables):
            step = max(len(table) // _SAMPLED_ROWS, 1) if i and self.samples_background else 1
            for first in range(0, len(table), size * step):
                yield table.matrix(slice(first, first + size * step, step if step > 1 else None))

    def unseen_numbers(self, *, signed: bool) -> Floats:
        """Return rows with larger and smaller numbers, other dates and other levels."""
        rng, rows = np.random.default_rng(int(signed)), self.pool[:_UNSEEN_ROWS].copy()
        factors = [1e-3, 0.3, 1, 3, 30, 1e4, *([0, -1] if signed else [])]
        for column, values in zip(self.schema.columns, rows.T, strict=True):
            size = len(values)
            if column.kind == "date":
                hours = 24 * rng.integers(-800, 800, size) + rng.integers(24, size=size)
                values += hours * (MICROSECONDS_A_DAY / 24)
            elif column.is_categorical:
                if count := len(column.levels) or 2 * (column.kind == "boolean"):
                    values[:] = rng.integers(count, size=size)
            else:
                scaled = np.nan_to_num(values) * rng.choice(factors, size)
                values[:] = _representable(column, scaled + rng.integers(4, size=size))
        return rows

    def unseen_missing(self) -> Floats:
        """Return a row that is missing in every column that can be."""
        can_be = [c.kind in ("float", "date", "category") for c in self.schema.columns]
        return np.where(can_be, np.nan, self.pool[:1])

    def unseen_constants(self, steps: Sequence[Any]) -> Iterator[tuple[Schema, Floats]]:
        """Yield rows of the labels, and of the integers, that the fitted steps hold anywhere.

        A row has one constant in every column of its type. The labels need a wider schema.
        """
        constants, columns = _constants(steps), list(self.schema.columns)
        texts = [each for each in constants if isinstance(each, str)]
        labels = [*_dummy_levels(texts, self.schema), *texts][:_MAX_CONSTANTS]
        rows = np.repeat(self.pool[:1], len(labels), axis=0)
        for i, column in enumerate(columns):
            if column.kind == "category" and all(isinstance(x, str) for x in column.levels[:1]):
                codes = {level: code for code, level in enumerate(column.levels)}
                rows[:, i] = [codes.setdefault(label, len(codes)) for label in labels]
                columns[i] = replace(column, levels=tuple(codes))
        yield replace(self.schema, columns=tuple(columns)), rows
        numbers = np.array([x for x in constants if not isinstance(x, str)][:_MAX_CONSTANTS], float)
        rows = np.repeat(self.pool[:1], len(numbers), axis=0)
        for i, column in enumerate(columns):
            if column.kind in ("float", "integer"):
                rows[:, i] = _representable(column, numbers)
        yield self.schema, rows


def _columns(table: Table, inputs: Sequence[int]) -> Any:
    """Return some columns of a table's cells, as views."""
    if isinstance(table.cells, list):
        return [table.cells[i] for i in inputs]
    return [ColumnData(table.cells[:, i]) for i in inputs]


def _representable(column: Column, values: Floats) -> Floats:
    if column.kind != "integer":
        return values
    limits = np.iinfo(column.storage if column.storage.kind in "iu" else np.int64)
    return np.clip(np.round(values), max(limits.min, -(2**53)), min(limits.max, 2**53))


def _dummy_levels(texts: Sequence[str], schema: Schema) -> Iterator[str]:
    """Yield the levels in names such as "town_Paris", all that a step may keep of its dummies."""
    for name in (column.name for column in schema.columns if column.kind == "category"):
        yield from (text[len(name) + 1 :] for text in texts if text.startswith(name))


def _constants(steps: Sequence[Any]) -> list[Any]:
    """Collect the texts and integers in the steps' attributes and code, nearest first."""
    found: dict[Any, None] = {}
    pending, seen = list(steps), set()
    for value in pending:
        if isinstance(value, str | Integral):
            found[value] = None
        elif id(value) not in seen and len(pending) < _MAX_VISITED:
            seen.add(id(value))
            pending += _contents(value)[:_MAX_CONSTANTS]
    return list(found)


def _contents(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, np.ndarray):
        return value.ravel()[:_MAX_CONSTANTS].tolist() if value.dtype.kind in "OUiu" else []
    if hasattr(value, "to_numpy") and not isinstance(value, type):
        head = value.head(_MAX_CONSTANTS) if hasattr(value, "head") else value
        return [*(np.asarray(getattr(head, axis, ())) for axis in _AXES), np.asarray(head)]
    if isinstance(value, CodeType):
        return list(value.co_consts)
    if isinstance(value, FunctionType):
        named = (value.__globals__.get(name) for name in value.__code__.co_names)
        tables = [each for each in named if isinstance(each, Collection)]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, *tables, *cells, value.__defaults__]
    if hasattr(value, "transform") and not isinstance(value, type):
        method = getattr(type(value), "transform", None)
        return [getattr(value, "__dict__", {}), getattr(method, "__wrapped__", method)]
    return []
