"""Convert values to plain Python that `json.dumps` accepts, also with `allow_nan=False`."""

import datetime as dt
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from whyfast._tables.column import is_missing

_PLAIN_TYPES = frozenset([str, int, bool, type(None)])


def to_plain(value: Any) -> Any:
    """Return None for what is missing or not finite, ISO text for a date, and lists for arrays."""
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray):
        is_plain = value.dtype.kind in "iub" or (
            value.dtype.kind == "f" and np.isfinite(value).all()
        )
        return value.tolist() if is_plain else to_plain([*value] if value.ndim else value[()])
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(to_plain, value)]
    if is_missing(value):
        return None
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    is_number = isinstance(value, np.integer | np.bool_) and not isinstance(value, np.timedelta64)
    return value.item() if is_number else str(value)
