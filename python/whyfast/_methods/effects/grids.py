"""Selects the features and builds the grids for partial dependence and ALE.

Grid points are values from the data, so integers stay whole. They are quantiles with each value's
weight capped at that of one point, so that a column of mostly zeros still gets a full grid.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from whyfast._base.typing import Floats, Integers
from whyfast._base.validation import as_list
from whyfast._methods.effects.result import Effect, EffectAxis, Effects
from whyfast._tables import Column, Schema, Table, find_column, find_columns
from whyfast._tables.column_reader import read_values
from whyfast._tables.schema_merge import merge_column
from whyfast.errors import InputError, InputTypeError

_PERCENTS = np.linspace(0, 1, 101)


def select_features(schema: Schema, features: Any) -> list[tuple[int, ...]]:
    """Return the columns of each distinct feature or pair. The default is all single features."""
    if features is None:
        return [(j,) for j in range(len(schema.columns))]
    chosen: dict[tuple[int, ...], None] = {}
    for item in as_list("features", features):
        columns = tuple(find_columns(schema, item, "features"))
        if len(columns) not in (1, 2) or len(set(columns)) < len(columns):
            raise InputError(f"Each of features is a column or a pair of different ones: {item!r}.")
        chosen[columns] = None
    if not chosen:
        raise InputError("features is empty. Name a column, or leave it out for all of them.")
    return list(chosen)


def categorical_columns(schema: Schema, categorical: Any) -> set[int]:
    """Return the categorical columns, including numeric ones that the user declares as codes."""
    declared = set(find_columns(schema, categorical, "categorical"))
    return declared | {j for j, column in enumerate(schema.columns) if column.is_categorical}


def read_grid(
    table: Table, chosen: list[tuple[int, ...]], grid: Any
) -> tuple[Table, dict[int, Floats]]:
    """Return the table with a schema that can hold the user's grid, and that grid as numbers."""
    used = {j for columns in chosen for j in columns}
    if grid is None:
        return table, {}
    if isinstance(grid, Mapping):
        labels = {find_column(table.schema, name, "grid"): values for name, values in grid.items()}
    elif len(used) == 1:
        labels = dict.fromkeys(used, grid)
    else:
        raise InputTypeError("For several features, grid maps each to its points: {'age': [20]}.")
    columns, points = list(table.schema.columns), {}
    for j, values in labels.items():
        if j not in used:
            raise InputError(f"grid names {columns[j].name!r}, which is not among the features.")
        columns[j], points[j] = _read_points(columns[j], values)
    return replace(table, schema=replace(table.schema, columns=tuple(columns))), points


def _read_points(column: Column, labels: Any) -> tuple[Column, Floats]:
    if np.ndim(labels) != 1 or not len(labels):
        raise InputError(f"The grid of {column.name!r} must be a list of values.")
    if column.kind == "date":
        try:
            return column, np.array([column.number(label) for label in labels])
        except (TypeError, ValueError) as error:
            raise InputError(f"The grid of {column.name!r} must hold dates.") from error
    values = np.fromiter(labels, object)
    if column.storage.kind in "iuf" and not column.is_categorical:
        # Points that the column's own type holds must not change the type that the model gets.
        try:
            with np.errstate(invalid="ignore", over="ignore"):
                stored = (numbers := values.astype(np.float64)).astype(column.storage)
            if column.storage.kind == "f" or (stored == numbers).all():
                return column, stored.astype(np.float64)
        except (TypeError, ValueError):
            pass
    wider, data = merge_column(column, read_values(column.name, values), "grid")
    return wider, data.numbers()


@dataclass(frozen=True)
class ColumnDistribution:
    """The empirical distribution of one column.

    Attributes:
        values: The distinct values that are present, ascending.
        cumulative: The cumulative number, or weight, of rows at each value.
        missing: The number, or weight, of rows without a value.
        is_categorical: Whether the values are category codes.
    """

    column: Column
    values: Floats
    cumulative: Floats | Integers
    missing: float
    is_categorical: bool

    @classmethod
    def from_column(
        cls, table: Table, position: int, weights: Floats | None = None, *, is_categorical: bool
    ) -> "ColumnDistribution":
        """Count each row as often as its weight says."""
        numbers, column = table.column(position), table.schema.columns[position]
        if weights is not None:
            values, inverse = np.unique(numbers[weights > 0], return_inverse=True)
            totals, known = np.bincount(inverse, weights[weights > 0]), ~np.isnan(values)
            cumulative = totals[known].cumsum(dtype=np.float64)
            return cls(column, values[known], cumulative, totals[~known].sum(), is_categorical)
        ordered = np.sort(numbers)
        present = ordered[: np.searchsorted(ordered, np.nan)]
        ends = np.flatnonzero(np.append(present[1:] != present[:-1], True)[: len(present)])
        missing = len(ordered) - len(present)
        return cls(column, present[ends], ends + 1, missing, is_categorical)

    def points(self, size: int, *, with_ends: bool) -> Floats:
        """Return all levels, or up to `size` quantiles with or without the extremes; never NaN."""
        if self.is_categorical or len(self.values) <= size:
            return self.values
        counts, cap = (np.diff(self.cumulative, prepend=0), float(self.cumulative[-1]) / size)
        while np.minimum(counts, cap).sum() < 0.999 * cap * size:
            heavy = counts >= cap
            cap = float(counts[~heavy].sum() / (size - heavy.sum()))
        cumulative = np.minimum(counts, cap).cumsum()
        quantiles = np.linspace(0, 1, size) if with_ends else (np.arange(size) + 0.5) / size
        return self.values[np.unique(np.searchsorted(cumulative, quantiles * cumulative[-1]))]

    def with_missing(self, points: Floats) -> Floats:
        """Append NaN to the points if any value is missing."""
        return np.append(points, np.nan) if self.missing else points

    def axis(self, points: Floats) -> EffectAxis:
        """Return the points with the number of rows at each."""
        counts = np.where(np.isnan(points), self.missing, 0)
        order = np.argsort(points)[: np.count_nonzero(~np.isnan(points))]
        ascending, cumulative = points[order], np.append(0, self.cumulative)
        if self.is_categorical:
            below, through = (np.searchsorted(self.values, ascending, s) for s in ("left", "right"))
            counts[order] = cumulative[through] - cumulative[below]
        elif len(order):
            with np.errstate(invalid="ignore"):
                borders = np.append(ascending[:-1] / 2 + ascending[1:] / 2, np.inf)
            through = cumulative[np.searchsorted(self.values, borders, "right")]
            counts[order] = np.diff(through, prepend=0)
        percentiles = self.values[:0]
        if not self.is_categorical and len(self.values):
            percentiles = self.values[np.searchsorted(self.cumulative, _PERCENTS * cumulative[-1])]
        return EffectAxis(self.column, points, self.is_categorical, counts, percentiles)


def build_effects(schema: Schema, effect_fields: list[dict[str, Any]], **metadata: Any) -> Effects:
    """Build the result from each effect's fields and the common metadata."""
    numbered = zip(schema.labels, schema.names, strict=True)
    positions = dict(enumerate(schema.names))
    positions |= {int(label): name for label, name in numbered if isinstance(label, Integral)}
    effects = tuple(Effect(**fields, **metadata) for fields in effect_fields)
    return Effects(effects=effects, positions=positions, **metadata)
