"""Options that name columns of X, such as `offset` and `segments`."""

from collections.abc import Sequence
from typing import Any

from whyfast._base.typing import Data
from whyfast._base.validation import format_list
from whyfast._tables.registry import detect_backend
from whyfast.errors import InputError


def named_columns(option: Any) -> list[str]:
    """Return the columns that an option names; none if it holds values."""
    names = option if isinstance(option, list | tuple) else [option]
    return list(names) if all(isinstance(name, str) for name in names) else []


def column_names(data: Data, role: str) -> list[str]:
    """Return the names of a frame's columns; none for an array."""
    backend, data = detect_backend(data, role)
    return [str(label) for label in backend.labels(data) or ()]


def check_has_columns(
    X: Data, names: Sequence[str], option: str, instead: str = "values", role: str = "X"
) -> None:
    """Raise unless X has the columns that an option names. An array's user can pass `instead`."""
    present = column_names(X, role)
    if absent := [name for name in names if name not in present]:
        found = f": {format_list(present)}" if present else f" no names, so pass {instead}"
        raise InputError(
            f"{role} lacks the column {absent[0]!r}, which {option} names. {role} has{found}."
        )
