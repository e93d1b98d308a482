"""Converts the constraint arguments of `counterfactuals` into one record for each column."""

import datetime as dt
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from whyfast._base.validation import check_choice, check_float, format_list
from whyfast._methods.counterfactuals.dates import local_midnights
from whyfast._tables import Column, Columns, Feature, Schema, Table, find_column, find_columns
from whyfast._tables.column import MICROSECONDS
from whyfast.errors import InputError, InputTypeError

ByColumn: TypeAlias = Mapping[Any, Any] | None
"""A setting for each of some columns, by name or position."""

_MAX_WEIGHT = 1e12


@dataclass
class ColumnConstraints:
    """How one column may change. The core fills in None fields from the background."""

    categorical: bool
    digits: int
    weight: float = 1.0
    may_increase: bool = True
    may_decrease: bool = True
    low: float | None = None
    high: float | None = None
    step: float | None = None
    levels: list[float] | None = None
    order: list[float] = field(default_factory=list)
    midnights: list[float] = field(default_factory=list)
    may_be_one_hot: bool = False


@dataclass(frozen=True)
class Constraints:
    """The arguments of `counterfactuals` that name columns."""

    groups: Sequence[Feature]
    fixed: Columns
    mutable: Columns | None
    categorical: Columns
    ranges: ByColumn
    allowed: ByColumn
    directions: ByColumn
    steps: ByColumn
    orders: ByColumn
    costs: ByColumn

    def by_column(self, background: Table) -> list[ColumnConstraints]:
        schema = background.schema
        specs = [_defaults(column) for column in schema.columns]
        for j in find_columns(schema, self.categorical, "categorical"):
            specs[j].categorical = True
        for name, apply in _SETTERS.items():
            for j, setting in self._settings(schema, name):
                column = schema.columns[j]
                apply(specs[j], column, setting, f"{name}[{column.name!r}]")
        fixed = set(self._columns(schema, self.fixed, "fixed"))
        if self.mutable is not None:
            fixed |= set(range(len(specs))) - set(self._columns(schema, self.mutable, "mutable"))
        for j, (spec, column) in enumerate(zip(specs, schema.columns, strict=True)):
            if j in fixed:
                spec.may_increase = spec.may_decrease = False
            elif column.timezone is not None:
                limits = [spec.low, spec.high]
                spec.midnights = local_midnights(column, background.column(j), limits)
            # A step other than 1 means that the column is numeric, not one-hot.
            is_number = column.kind in ("boolean", "integer", "float")
            spec.may_be_one_hot = is_number and spec.step in (None, 1)
        return specs

    def _columns(self, schema: Schema, names: Columns, argument: str) -> list[int]:
        """Return the positions of the named columns. A group's name stands for all its columns."""
        if not isinstance(names, Iterable):
            return find_columns(schema, names, argument)
        members = {group.name: group.columns for group in self.groups}
        return [
            j
            for name in ([names] if isinstance(names, str) else names)
            for j in (isinstance(name, str) and members.get(name))
            or [find_column(schema, name, argument)]
        ]

    def _settings(self, schema: Schema, argument: str) -> Iterator[tuple[int, Any]]:
        """Yield (column position, setting) pairs for one argument."""
        settings = getattr(self, argument)
        if settings is not None and not isinstance(settings, Mapping):
            raise InputTypeError(
                f"{argument} must be a dict from columns to settings, not {settings!r}."
            )
        for name, setting in (settings or {}).items():
            columns = self._columns(schema, [name], argument)
            if len(columns) > 1 and argument != "costs":
                raise InputError(
                    f"{argument} names the group {name!r}, but applies to single columns. "
                    f"Name some of {format_list([schema.names[j] for j in columns])}."
                )
            yield from ((j, setting) for j in columns)


def _defaults(column: Column) -> ColumnConstraints:
    storage = column.storage if column.storage.kind == "f" else np.float64
    spec = ColumnConstraints(column.is_categorical, min(np.finfo(storage).nmant + 1, 53))
    if column.kind == "boolean":
        spec.order = [0.0, 1.0]
    elif column.ordered:
        spec.order = [*map(float, range(column.n_initial_levels))]
    return spec


def _parse_value(column: Column, value: Any, argument: str) -> float:
    try:
        if isinstance(value, str) and value not in column.levels:
            # The command line gives every value as text.
            labels = (False, True) if column.kind == "boolean" else column.levels
            value = {str(label).lower(): label for label in labels}.get(value.lower(), value)
        is_open = column.kind == "date" and value in (-math.inf, math.inf)
        number = value if is_open else column.number(value)
    except (TypeError, ValueError):
        number = math.nan
    if math.isnan(number):
        holds = (
            f"the levels {format_list(column.levels)}" if column.levels else f"{column.kind} values"
        )
        raise InputError(f"{argument} has {value!r}, but the column holds {holds}.")
    return float(number)


def _parse_values(column: Column, values: Any, argument: str) -> list[float]:
    if isinstance(values, str | Mapping) or not isinstance(values, Collection):
        raise InputTypeError(f"{argument} must be a list of values, not {values!r}.")
    numbers = [_parse_value(column, value, argument) for value in values]
    if column.kind == "float":
        return [*map(float, column.stored(np.array(numbers)))]
    if any(number % 1 or _clip_to_dtype(column, number) != number for number in numbers):
        raise InputError(f"{argument} has a value that the column's type does not hold.")
    return numbers


def _set_order(spec: ColumnConstraints, column: Column, order: Any, argument: str) -> None:
    spec.categorical, spec.order = True, _parse_values(column, order, argument)
    if len(set(spec.order)) < len(spec.order):
        raise InputError(f"{argument} has a level twice. List each once, from least to greatest.")


def _set_range(spec: ColumnConstraints, column: Column, allowed: Any, argument: str) -> None:
    if spec.categorical:
        spec.levels = _parse_values(column, allowed, argument)
        return
    if isinstance(allowed, str) or not isinstance(allowed, Sequence) or len(allowed) != 2:
        raise InputTypeError(
            f"{argument} must be (low, high), not {allowed!r}. Either may be None. "
            "Give a list of values in `allowed`."
        )
    low, high = (None if end is None else _parse_value(column, end, argument) for end in allowed)
    if (
        low == math.inf
        or high == -math.inf
        or (low is not None and high is not None and low > high)
    ):
        raise InputError(f"{argument} is {allowed!r}, which holds no value. Give (low, high).")
    spec.low, spec.high = (
        None if end is None else _clip_to_dtype(column, end) for end in (low, high)
    )


def _set_allowed(spec: ColumnConstraints, column: Column, values: Any, argument: str) -> None:
    if spec.levels is not None:
        raise InputError(f"{argument} lists levels that `ranges` lists too. Give only one of them.")
    spec.levels = _parse_values(column, values, argument)
    if not all(map(math.isfinite, spec.levels)):
        raise InputError(f"{argument} has an infinite value. Give a range in `ranges`.")


def _clip_to_dtype(column: Column, limit: float) -> float:
    """Clip a limit to the range of the column's dtype."""
    if column.kind == "boolean":
        return min(max(limit, 0.0), 1.0)
    if column.kind != "integer" or column.storage.kind not in "iu":
        return limit
    ends = np.iinfo(column.storage)
    if abs(limit) == math.inf and (-ends.min if limit < 0 else ends.max) > 2**32:
        return limit
    return float(min(max(limit, ends.min), ends.max))


def _set_direction(spec: ColumnConstraints, column: Column, direction: Any, argument: str) -> None:
    check_choice(argument, direction, ("increase", "decrease"))
    if spec.categorical and not spec.order:
        raise InputError(f"{argument} needs levels that have an order. Give it in `orders`.")
    spec.may_increase = direction == "increase"
    spec.may_decrease = direction == "decrease"


def _set_step(spec: ColumnConstraints, column: Column, step: Any, argument: str) -> None:
    if spec.categorical:
        raise InputError(f"{argument} is for amounts, but the column is a category.")
    if spec.levels is not None:
        raise InputError(
            f"{argument} is for a column without `allowed` values. Give only one of them."
        )
    if column.kind == "date":
        if not isinstance(step, dt.timedelta | np.timedelta64):
            raise InputTypeError(f"{argument} must be a timedelta, as the column holds dates.")
        step = float(np.asarray(step, "timedelta64[us]").astype(np.int64))
    spec.step = check_float(argument, step, 0)
    unit = {"integer": 1.0, "date": 1.0}.get(column.kind)
    if column.kind == "date" and column.storage.kind == "M":
        tick = np.ones((), column.storage).astype(MICROSECONDS)
        unit = max(float(tick.astype(np.int64)), 1.0)
    if unit and (not spec.step or spec.step % unit):
        raise InputError(f"{argument} is finer than the column's type, {column.storage}, can hold.")


def _set_cost(spec: ColumnConstraints, column: Column, weight: Any, argument: str) -> None:
    spec.weight = check_float(argument, weight, 1 / _MAX_WEIGHT, _MAX_WEIGHT)


# Orders come first, since they make a column a category.
_SETTERS = {
    "orders": _set_order,
    "ranges": _set_range,
    "allowed": _set_allowed,
    "directions": _set_direction,
    "steps": _set_step,
    "costs": _set_cost,
}
