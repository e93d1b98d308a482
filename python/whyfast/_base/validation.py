"""Validation of options that many methods share."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast.errors import InputError, InputTypeError


def check_int(name: str, value: Any, minimum: int = 1, maximum: int = 2**63 - 1) -> int:
    """Return `value` as an integer from `minimum` to `maximum`. A float such as 1e6 is accepted."""
    number: Any = value
    if isinstance(value, float) and value.is_integer():
        number = int(value)
    if isinstance(number, bool) or not isinstance(number, Integral):
        raise InputTypeError(f"{name} must be a whole number, not {value!r}.")
    if not minimum <= int(number) <= maximum:
        bound = f"at least {minimum:,}" if int(number) < minimum else f"at most {maximum:,}"
        raise InputError(f"{name} must be {bound}, not {value!r}.")
    return int(number)


def check_float(name: str, value: Any, low: float, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputTypeError(f"{name} must be a number, not {value!r}.")
    if not (low <= float(value) <= high and math.isfinite(value)):
        raise InputError(f"{name} must be finite and from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {format_list(choices)}; got {value!r}.")


def check_seed(seed: Any) -> int:
    return check_int("seed", seed, 0, 2**64 - 1)


def check_weights(name: str, weights: Any, rows: int) -> Floats | None:
    """Return a float64 copy of per-row weights, or None for equal weights."""
    if weights is None:
        return None
    try:
        array = np.array(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{name} must be numbers, one for each row.") from error
    if array.shape != (rows,):
        raise InputError(f"{name} has shape {array.shape}, but there are {rows} rows.")
    if not (np.isfinite(array).all() and (array >= 0).all() and array.any()):
        raise InputError(f"{name} must be finite, not negative, and not all zero.")
    return array


def as_list(name: str, items: Any) -> list[Any]:
    """Return an argument as a list. It may also be a single name or position, or None."""
    if isinstance(items, str | Integral):
        return [items]
    if items is not None and not isinstance(items, Iterable):
        raise InputTypeError(f"{name} must be a column or a list of them, not {items!r}.")
    return [] if items is None else list(items)


def format_list(items: Collection[Any], max_items: int = 12) -> str:
    shown = ", ".join(repr(item) for item, _ in zip(items, range(max_items), strict=False))
    return shown if len(items) <= max_items else f"{shown} and {len(items) - max_items:,} more"
