"""A column's metadata, and the encoding of its values as float64."""

import datetime as dt
import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats, Integers

Kind = Literal["float", "integer", "boolean", "date", "category"]

STORED_ZERO = 5e-324
"""Encodes an explicitly stored zero of a sparse matrix, which XGBoost tells from an absent one."""

FLOAT64 = np.dtype(np.float64)
MICROSECONDS = np.dtype("datetime64[us]")
MICROSECONDS_A_DAY = 86_400e6
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


@dataclass(frozen=True)
class Column:
    """A column's name, kind and levels, and what is needed to restore its original dtype.

    Attributes:
        name: The name as text; `x0`, `x1`, ... in a table without names.
        kind: What the encoded values stand for.
        levels: A category's labels, in the order of their codes.
        ordered: Whether that order is meaningful.
        n_initial_levels: How many levels came from the first table. Later tables append theirs.
        storage: The NumPy dtype of its numbers or dates.
        dtype: The table library's dtype, or None for that library's equivalent of `storage`.
        missing: The marker of missing values, if one was seen. An object column of numbers may
            have several, which the model receives as the first.
        timezone: The time zone in which dates are shown.
        is_reordered: Whether a later table declared the same levels in another order.
    """

    name: str
    kind: Kind
    levels: tuple[Any, ...] = ()
    ordered: bool = False
    n_initial_levels: int = 0
    storage: np.dtype[Any] = FLOAT64
    dtype: Any = field(default=None, compare=False)
    missing: tuple[Any, ...] = field(default=(), compare=False)
    timezone: dt.tzinfo | None = None
    is_reordered: bool = False

    @property
    def is_categorical(self) -> bool:
        """Whether the column is a category or boolean, rather than numeric."""
        return self.kind in ("category", "boolean")

    def label(self, value: float) -> Any:
        """Decode a value to the user's original value, or None if it is missing."""
        if math.isnan(value):
            return None
        match self.kind:
            case "category":
                return self.levels[int(value)]
            case "boolean":
                return bool(value)
            case "date":
                moment = _EPOCH + dt.timedelta(microseconds=value)
                zone = self.timezone
                return moment.astimezone(zone) if zone else moment.replace(tzinfo=None)
            case "integer" if float(value).is_integer():
                return int(value)
        return 0.0 if value == STORED_ZERO else float(value)

    def text(self, value: float) -> str:
        label = self.label(value)
        if label is None:
            return "missing"
        if isinstance(label, dt.datetime):
            return label.isoformat(sep=" ").removesuffix(" 00:00:00")
        if isinstance(label, np.timedelta64):
            label = label.astype("m8[us]").item() if label == label.astype("m8[us]") else label
        if isinstance(label, dt.timedelta):
            return str(label).removesuffix(", 0:00:00").removesuffix(" 00:00:00")
        if isinstance(label, float):
            return f"{label:.0f}" if 1e6 <= abs(label) < 1e15 else f"{label:.6g}"
        return str(label)

    def number(self, label: Any) -> float:
        """Encode one of the user's values. Raise `ValueError` if the column cannot hold it."""
        if is_missing(label):
            return math.nan
        if self.kind == "category":
            return float(self.levels.index(label))
        if self.kind != "date":
            return float(label)
        if isinstance(label, str):
            label = dt.datetime.fromisoformat(label)
        if not isinstance(label, dt.datetime):
            label = np.datetime64(label, "us").item()
        moment = label if label.tzinfo else label.replace(tzinfo=self.timezone or dt.UTC)
        return float((moment - _EPOCH) // dt.timedelta(microseconds=1))

    def codes(self, values: Floats) -> Integers:
        """Return a category's integer codes, with `len(levels)` for missing."""
        return np.fmin(values, len(self.levels)).astype(np.intp)

    def stored(self, values: Floats) -> NDArray[Any]:
        """Decode numbers or dates to an array of dtype `storage`."""
        if self.kind == "category":
            return np.array([*self.levels, "NaT"], dtype=self.storage)[self.codes(values)]
        if self.kind == "date":
            return values.astype(MICROSECONDS).astype(self.storage)
        return values.astype(self.storage, copy=False)


class ColumnData(NamedTuple):
    """A column's values as its library stores them: numbers, or indices into `lookup`."""

    array: NDArray[Any]
    lookup: Floats | None = None

    def numbers(self) -> Floats:
        return (
            np.asarray(self.array, np.float64) if self.lookup is None else self.lookup[self.array]
        )

    def take(self, rows: Any) -> "ColumnData":
        return ColumnData(self.array[rows], self.lookup)


class ParsedColumn(NamedTuple):
    column: Column
    data: ColumnData


def lightgbm_name(name: str) -> str:
    """Spell a column's name as LightGBM stores it, with underscores for spaces."""
    return name.replace(" ", "_")


def is_missing(label: Any) -> bool:
    """Whether an object marks a missing value: None, NaN, NaT or `pd.NA`."""
    if isinstance(label, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(np.isnan(label))
    return label is None or type(label).__name__ in ("NAType", "NaTType")
