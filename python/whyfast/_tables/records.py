"""Read dicts as rows. A dict has no dtypes, so a schema says what each of its values must be.

The errors name one key and its value, in words that a service can pass on to its client.
"""

import datetime as dt
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.extras import require
from whyfast._base.typing import Data, Floats
from whyfast._base.validation import format_list
from whyfast._tables.column import FLOAT64, Column, is_missing, lightgbm_name
from whyfast._tables.table import Schema, Table
from whyfast.errors import InputError, InputTypeError

Records = Sequence[Mapping[Any, Any]]

_NUMBERS = frozenset([float, int, type(None)])


class KnownLevels(NamedTuple):
    """The labels that a column takes, and a function that gives the label for any other value.

    That function raises a `ValueError` whose text follows the column's name.
    """

    labels: Sequence[Any]
    match: Callable[[Any], Any]


def as_records(data: Data) -> Records | None:
    """Return the rows if the data is a dict or a list of dicts, and otherwise None."""
    if isinstance(data, list | tuple):
        return data if not data or isinstance(data[0], Mapping) else None
    # SciPy's DOK matrices are dicts too.
    if type(data) is not dict and (not isinstance(data, Mapping) or hasattr(data, "shape")):
        return None
    # A dict of arrays holds columns, or the arguments of a network.
    return None if getattr(next(iter(data.values()), None), "ndim", 0) else [data]


def to_frame(records: Records, role: str, names: Sequence[str] | None = None) -> Data:
    """Make a pandas frame of rows for which there is no schema. Its dtypes follow the values.

    Without `names`, all rows must have the same keys. With them, an absent key is a missing value.
    """
    rows = [_by_name(record, role, i) for i, record in enumerate(records)]
    if names is None:
        names = [*dict.fromkeys(str(key) for record in records for key in record)]
        for i, row in enumerate(rows):
            if absent := [name for name in names if name not in row]:
                raise _missing_keys_error(absent, role, i, len(rows))
    columns = {n: [math.nan if (x := row.get(n)) is None else x for row in rows] for n in names}
    return require("pandas", "pandas").DataFrame(columns)


class RecordReader:
    """Encodes dicts with a schema. Keys that are not its columns are ignored.

    A value that its column cannot hold widens the schema of that table alone: a null among
    integers, or a new level of a category that is not in `known`.

    Args:
        schema: The columns.
        known: The levels of the columns that take no others, by position.
        takes_booleans: Whether true and false count as floats, for columns of unknown dtype.
    """

    def __init__(
        self,
        schema: Schema,
        known: Mapping[int, KnownLevels] | None = None,
        *,
        takes_booleans: bool = False,
    ) -> None:
        self._schema, self._known = schema, known or {}
        self._types = _NUMBERS | {bool} if takes_booleans else _NUMBERS
        columns = list(enumerate(schema.columns))
        self._codes = {
            i: codes for i, c in columns if (codes := _codes(c, self._known.get(i))) is not None
        }
        self._narrow = [i for i, c in columns if c.kind == "float" and c.storage.itemsize < 8]
        self._limited = [i for i, c in columns if _may_widen(c)]

    def read(self, records: Records, role: str = "X") -> Table:
        schema = self._schema
        if not schema.named and records and not all(name in records[0] for name in schema.names):
            raise unnamed_columns_error(role)
        added: dict[int, dict[Any, float]] = {}
        rows = [
            self._encode_plain(record) or self._encode(record, added, (role, i, len(records)))
            for i, record in enumerate(records)
        ]
        matrix = np.array(rows, np.float64) if rows else np.empty((0, len(schema.columns)))
        if self._narrow:
            with np.errstate(over="ignore"):
                matrix[:, self._narrow] = matrix[:, self._narrow].astype(np.float32)
        if added or self._limited:
            schema = self._widened(matrix, added)
        return Table(schema, matrix, schema.backend)

    def _encode_plain(self, record: Any) -> list[Any] | None:
        """Encode a record of Python's numbers and known levels, far faster than `_encode` does."""
        try:
            values = [record[name] for name in self._schema.names]
            for i, codes in self._codes.items():
                values[i] = codes[values[i]]
            # The sum overflows on an integer that no float holds.
            if self._types.issuperset(map(type, values)):
                sum(filter(None, values), 0.0)
                return values
        except (LookupError, TypeError, OverflowError):
            pass
        return None

    def _encode(
        self, record: Any, added: dict[int, dict[Any, float]], location: tuple[str, int, int]
    ) -> list[float]:
        """Encode any record, or say what is wrong with it. New levels are put in `added`."""
        schema, values, numbers = self._schema, _by_name(record, *location[:2]), []
        if absent := [n for n in schema.names if n not in values and n not in schema.optional]:
            raise _missing_keys_error(absent, *location)
        for i, column in enumerate(schema.columns):
            try:
                numbers.append(self._number(i, values.get(column.name), added))
            except (TypeError, ValueError) as error:
                if column.name in schema.optional:
                    numbers.append(math.nan)
                    continue
                kind = InputTypeError if isinstance(error, TypeError) else InputError
                raise kind(f"{_describe_row(*location)}{column.name!r} {error}.") from None
        return numbers

    def _number(self, i: int, value: Any, added: dict[int, dict[Any, float]]) -> float:
        column = self._schema.columns[i]
        if is_missing(value):
            return math.nan
        if column.kind == "category" or i in self._known:
            if isinstance(value, list | tuple | set | Mapping | np.ndarray):
                raise TypeError(f"must be a single label, not {show(value)}")
            if value not in self._codes[i] and i in self._known:
                value = self._known[i].match(value)
            if value in self._codes[i]:
                return self._codes[i][value]
        if column.kind == "category":
            is_typed = column.levels and i not in self._known
            if is_typed and isinstance(value, str) != isinstance(column.levels[0], str):
                raise TypeError(f"must be a label such as {column.levels[0]!r}, not {show(value)}")
            new = added.setdefault(i, {})
            return new.setdefault(value, len(column.levels) + len(new))
        if column.kind == "date":
            if isinstance(value, str | dt.date | np.datetime64):
                with suppress(ValueError, OverflowError):
                    return column.number(value)
            raise TypeError(f"must be a date such as '2024-12-31', not {show(value)}")
        return self._plain_number(column, value)

    def _plain_number(self, column: Column, value: Any) -> float:
        is_boolean = isinstance(value, bool | np.bool_)
        if column.kind == "boolean":
            if is_boolean or (isinstance(value, Real) and value in (0, 1)):
                return float(value)
            raise TypeError(f"must be true or false, not {show(value)}")
        takes_booleans = column.kind == "integer" or bool in self._types
        if not (takes_booleans if is_boolean else isinstance(value, Real | Decimal)):
            raise TypeError(f"must be a number, not {show(value)}")
        try:
            return float(value)
        except OverflowError:
            raise ValueError("is too large a number") from None

    def _widened(self, matrix: Floats, added: dict[int, dict[Any, float]]) -> Schema:
        changed: dict[int, Column] = {}
        for i in {*self._limited, *added}:
            column, values = self._schema.columns[i], matrix[:, i]
            if column.kind == "category":
                needs_marker = i in self._limited and np.isnan(values).any()
                if needs_marker or i in added:
                    missing = (math.nan,) if needs_marker else column.missing
                    levels = (*column.levels, *added.get(i, ()))
                    changed[i] = replace(column, levels=levels, missing=missing)
            elif not _holds(column, values):
                changed[i] = replace(column, storage=FLOAT64, dtype=None)
        if not changed:
            return self._schema
        columns = tuple(changed.get(i, c) for i, c in enumerate(self._schema.columns))
        return replace(self._schema, columns=columns)


@lru_cache(maxsize=4)
def record_reader(schema: Schema) -> RecordReader:
    """Return the reader that takes any new level."""
    return RecordReader(schema)


def show(value: Any) -> str:
    """Format a client's value for an error message, whatever its size."""
    return reprlib.repr(value.item() if isinstance(value, np.generic) else value)


def _describe_row(role: str, row: int, rows: int) -> str:
    """Begin a message about one of several rows. A single row needs no introduction."""
    return "" if rows == 1 else f"In {role}[{row}], "


def unnamed_columns_error(role: str) -> InputError:
    return InputError(
        f"{role} holds dicts, but the model was fitted without column names. Pass a frame with the "
        "columns in the model's order, as the background or in place of the dicts."
    )


def _codes(column: Column, known: KnownLevels | None) -> dict[Any, float] | None:
    """Map the values that need no check to their numbers. None for a column of any numbers."""
    codes: dict[Any, float] = {}
    if column.kind == "category":
        codes = {level: float(code) for code, level in enumerate(column.levels)}
        codes = codes if known is None else {x: codes[x] for x in known.labels if x in codes}
    elif known is not None and column.kind != "date":
        codes = {label: float(label) for label in known.labels}
    elif column.kind == "boolean":
        codes = {False: 0.0, True: 1.0}
    elif column.kind != "date":
        return None
    return codes | {None: math.nan}


def _may_widen(column: Column) -> bool:
    """Whether the model's table could not hold a null, or a fraction, in this column."""
    if column.kind == "category":
        return column.dtype is None and column.storage.kind not in "OMm" and not column.missing
    return column.kind != "float" and column.storage.kind in "iubO"


def _holds(column: Column, values: Floats) -> bool:
    is_object = column.storage.kind == "O"
    if is_object or column.dtype is not None:
        values = values[~np.isnan(values)]
    with np.errstate(invalid="ignore"):
        return bool((values.astype(np.int64 if is_object else column.storage) == values).all())


def _by_name(record: Any, role: str, row: int) -> dict[str, Any]:
    """Key a record's values by text, and also as LightGBM stores a name: without spaces."""
    if not isinstance(record, Mapping):
        raise InputTypeError(f"{role}[{row}] must be a dict like the others, not {show(record)}.")
    named = {str(key): value for key, value in record.items()}
    return {lightgbm_name(name): value for name, value in named.items()} | named


def _missing_keys_error(keys: Sequence[str], role: str, row: int, rows: int) -> InputError:
    subject, noun = "The row" if rows == 1 else f"{role}[{row}]", "key" + "s" * (len(keys) > 1)
    return InputError(
        f"{subject} lacks the {noun} {format_list(keys)}. Send null for a missing value."
    )
