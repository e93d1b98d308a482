"""Parse a one-dimensional NumPy array of any dtype without losing a value.

Values that float64 cannot hold exactly (integers over 2^53, dates finer than a microsecond) are
parsed as categories, so that the model gets them back unchanged.
"""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._tables.column import MICROSECONDS, Column, ColumnData, Kind, ParsedColumn, is_missing
from whyfast.errors import InputTypeError

EXACT_INTEGERS = 2**53
NUMERIC_KINDS: dict[str, Kind] = {"f": "float", "i": "integer", "u": "integer", "b": "boolean"}
STORAGE_OF_KIND: dict[Kind, np.dtype[Any]] = {
    "boolean": np.dtype(np.bool_),
    "integer": np.dtype(np.int64),
    "float": np.dtype(np.float64),
}
_NUMBERS = (int, float, np.bool_, np.integer, np.floating)


def read_values(name: str, values: NDArray[Any], **extra: Any) -> ParsedColumn:
    """Parse a column. `extra` are further fields of its `Column`."""
    storage = values.dtype
    if storage.kind in NUMERIC_KINDS and fits_float64(values):
        column = Column(name, NUMERIC_KINDS[storage.kind], storage=storage, **extra)
        return ParsedColumn(column, ColumnData(values))
    if storage.kind == "M":
        return _read_dates(name, values, **extra)
    if storage.kind in "cV":
        raise InputTypeError(
            f"Column {name!r} has type {storage}. Use real numbers, booleans, text, categories "
            "or dates."
        )
    labels = list(values) if storage.kind == "m" else values.tolist()
    return read_objects(name, labels, storage=storage, **extra)


def fits_float64(values: NDArray[Any]) -> bool:
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or not values.size:
        return True
    return int(values.min()) >= -EXACT_INTEGERS and int(values.max()) <= EXACT_INTEGERS


def read_codes(name: str, codes: NDArray[Any], levels: Sequence[Any], **extra: Any) -> ParsedColumn:
    """Parse a categorical column from its codes, with -1 for missing."""
    column = Column(name, "category", tuple(levels), n_initial_levels=len(levels), **extra)
    compact = codes.astype(np.min_scalar_type(-len(levels) - 1), copy=False)
    lookup = np.arange(len(levels) + 1.0)
    lookup[-1] = np.nan
    return ParsedColumn(column, ColumnData(compact, lookup))


def sorted_codes(codes: NDArray[Any], levels: list[Any]) -> tuple[NDArray[Any], list[Any]]:
    """Renumber codes, with -1 for missing, so that their levels are sorted."""
    order = sorted(range(len(levels)), key=levels.__getitem__)
    ranks = np.full(len(levels) + 1, -1, np.min_scalar_type(-len(levels) - 1))
    ranks[order] = range(len(levels))
    return ranks[codes], [levels[i] for i in order]


def read_objects(name: str, objects: list[Any], **extra: Any) -> ParsedColumn:
    """Parse Python objects as numbers if all are numbers, and otherwise as a category.

    Booleans and integers with two different missing markers also become a category, to keep both.
    """
    try:
        array, labels = _core.tables.factorize(objects)
    except TypeError as error:
        raise InputTypeError(
            f"Column {name!r} holds values such as lists or dicts. Give each part a column."
        ) from error
    markers = {canonical_marker(label): None for label in labels if is_missing(label)}
    present = [label for label in labels if not is_missing(label)]
    missing = (math.nan,) if math.nan in markers else tuple(markers)[:1]
    kind = numeric_kind(present)
    if kind and (len(markers) < 2 or not all(float(label).is_integer() for label in present)):
        missing = tuple(dict.fromkeys([*missing, *markers]))
        lookup = [math.nan if is_missing(label) else float(label) for label in labels]
        return ParsedColumn(
            Column(name, kind, missing=missing, **extra), ColumnData(array, np.array(lookup))
        )
    # Encoders tell None from NaN, so a second marker in one column is a level of its own.
    levels = _sorted(present) + [marker for marker in markers if marker is not missing[0]]
    codes = {level: float(code) for code, level in enumerate(levels)}
    lookup = [codes.get(label, math.nan) for label in labels]
    column = Column(
        name, "category", tuple(levels), n_initial_levels=len(levels), missing=missing, **extra
    )
    return ParsedColumn(column, ColumnData(array, np.array(lookup)))


def canonical_marker(label: Any) -> Any:
    """Return the label, with every NaN replaced by `math.nan`, since NaNs are not equal."""
    return math.nan if isinstance(label, float | np.floating) and math.isnan(label) else label


def numeric_kind(labels: Sequence[Any]) -> Kind | None:
    """Return the narrowest numeric kind that holds all labels exactly, or None."""
    types = set(map(type, labels))
    # NumPy counts a time span as an integer.
    if not types or np.timedelta64 in types or not all(issubclass(t, _NUMBERS) for t in types):
        return None
    if any(isinstance(label, Integral) and abs(int(label)) > EXACT_INTEGERS for label in labels):
        return None
    if types <= {bool, np.bool_}:
        return "boolean"
    return "float" if any(issubclass(each, float | np.floating) for each in types) else "integer"


def _sorted(labels: list[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=repr)


def _read_dates(name: str, dates: NDArray[Any], **extra: Any) -> ParsedColumn:
    is_nat = np.isnat(dates)
    numbers = np.where(is_nat, np.nan, dates.astype(MICROSECONDS).astype(np.float64))
    column = Column(name, "date", storage=dates.dtype, **extra)
    if (is_nat | (column.stored(numbers) == dates)).all():
        return ParsedColumn(column, ColumnData(numbers))
    levels = np.unique(dates[~is_nat])
    codes = np.where(is_nat, -1, np.searchsorted(levels, dates))
    return read_codes(name, codes, list(levels), ordered=True, storage=dates.dtype, **extra)
