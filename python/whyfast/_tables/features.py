"""Look up columns by name or position, and group them into features."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from whyfast._base.validation import format_list
from whyfast._tables.column import lightgbm_name
from whyfast._tables.table import Schema
from whyfast.errors import InputError, InputTypeError

Columns: TypeAlias = Iterable[str | int] | str | int
"""One column or several, by name or position."""

Groups: TypeAlias = Mapping[str, Sequence[str | int]]
"""A name for each set of columns, given by name or position, that acts as one feature."""


class Feature(NamedTuple):
    name: str
    columns: tuple[int, ...]


def find_column(schema: Schema, column: Any, role: str) -> int:
    """Return a column's position. An integer is a label if a column has it, else a position."""
    if isinstance(column, Integral) and not isinstance(column, bool):
        if column in schema.positions:
            return schema.positions[column]
        if -len(schema.columns) <= int(column) < len(schema.columns):
            return int(column) % len(schema.columns)
    elif str(column) in schema.positions:
        return schema.positions[str(column)]
    elif (stored := lightgbm_name(str(column))) in schema.positions:
        return schema.positions[stored]
    raise InputError(f"{role} names {column!r}, but the columns are {format_list(schema.names)}.")


def find_columns(schema: Schema, columns: Columns | None, role: str) -> list[int]:
    if isinstance(columns, str | Integral):
        return [find_column(schema, columns, role)]
    if columns is not None and not isinstance(columns, Iterable):
        raise InputTypeError(f"{role} must be a column or a list of columns, not {columns!r}.")
    return [find_column(schema, column, role) for column in (() if columns is None else columns)]


def group_features(schema: Schema, groups: Groups | None) -> tuple[Feature, ...]:
    """Return the features in column order, with each group at its first column."""
    if groups is None:
        return _ungrouped_features(schema)
    if not isinstance(groups, Mapping):
        raise InputTypeError("groups must map each name to its columns: {'size': ['x', 'y']}.")
    group_of: dict[int, str] = {}
    for name, members in groups.items():
        columns = [members] if isinstance(members, str | Integral) else list(members)
        if not columns:
            raise InputError(f"Group {name!r} has no columns.")
        for column in columns:
            i = find_column(schema, column, f"Group {name!r}")
            if group_of.setdefault(i, str(name)) != str(name):
                raise InputError(
                    f"Column {schema.names[i]!r} is in both {group_of[i]!r} and {name!r}. "
                    "A column can be in one group only."
                )
    features: dict[str, list[int]] = {}
    group_names = set(group_of.values())
    for i, name in enumerate(schema.names):
        if i not in group_of and name in group_names:
            raise InputError(f"Group {name!r} has the name of a column outside it. Rename it.")
        features.setdefault(group_of.get(i, name), []).append(i)
    return tuple(Feature(name, tuple(columns)) for name, columns in features.items())


@lru_cache(maxsize=4)
def _ungrouped_features(schema: Schema) -> tuple[Feature, ...]:
    return tuple(Feature(name, (i,)) for i, name in enumerate(schema.names))


def column_to_feature(features: Sequence[Feature]) -> list[int]:
    """Return the index of each column's feature, as the core expects it."""
    feature_of = {i: index for index, feature in enumerate(features) for i in feature.columns}
    return [feature_of[i] for i in range(len(feature_of))]
