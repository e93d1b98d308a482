"""The values of each column that a model accepts. For any other, the model itself raises."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from whyfast._base.typing import Booleans, Floats

_UNREACHABLE = 1e30
"""No method generates values this large, so a bound beyond it, like float32's, needs no guard."""


@dataclass(frozen=True, eq=False)
class Domain:
    """The valid values of each column: from `low` to `high`, and NaN where `missing` is set.

    For columns with invalid values in between, `gaps` has interval starts and which are valid.
    """

    low: Floats
    high: Floats
    missing: Booleans
    gaps: dict[int, tuple[Floats, Booleans]] = field(default_factory=dict)

    @classmethod
    def everything(cls, width: int) -> "Domain":
        return cls(np.full(width, -np.inf), np.full(width, np.inf), np.ones(width, bool))

    def select(self, columns: Sequence[int]) -> "Domain":
        chosen = list(columns)
        gaps = {i: self.gaps[column] for i, column in enumerate(chosen) if column in self.gaps}
        return Domain(self.low[chosen], self.high[chosen], self.missing[chosen], gaps)

    @classmethod
    def intersection(cls, domains: Sequence["Domain"]) -> "Domain":
        gaps: dict[int, tuple[Floats, Booleans]] = {}
        for column, other in (item for domain in domains for item in domain.gaps.items()):
            known = gaps.get(column, other)
            starts = np.union1d(known[0], other[0])
            gaps[column] = starts, _is_valid(*known, starts) & _is_valid(*other, starts)
        return cls(
            np.max([domain.low for domain in domains], axis=0),
            np.min([domain.high for domain in domains], axis=0),
            np.logical_and.reduce([domain.missing for domain in domains]),
            gaps,
        )

    @cached_property
    def accepts_everything(self) -> bool:
        return self._common == (-np.inf, np.inf, True) and not self.gaps

    @cached_property
    def _common(self) -> tuple[float, float, bool]:
        """The minimum, maximum and NaN flag that are valid for every column."""
        return float(self.low.max()), float(self.high.min()), bool(self.missing.all())

    def contains_range(self, minimum: float, maximum: float, any_missing: bool) -> bool:
        low, high, missing = self._common
        return low <= minimum and maximum <= high and missing >= any_missing and not self.gaps

    def guard_ranges(self) -> list[tuple[int, list[float], list[bool], bool]]:
        """List the valid ranges of each column that needs a guard, in the core's format."""
        low, high, _ = self._common
        if low <= -_UNREACHABLE and high >= _UNREACHABLE and not self.gaps:
            return []
        limits = []
        bounded = np.flatnonzero((self.low > -_UNREACHABLE) | (self.high < _UNREACHABLE)).tolist()
        for i in sorted({*bounded, *self.gaps}):
            low, high = float(self.low[i]), float(self.high[i])
            gap = self.gaps.get(i, (np.array([-np.inf]), np.array([True])))
            starts = np.union1d(gap[0], [-np.inf, low, math.nextafter(high, math.inf)])
            valid = _is_valid(*gap, starts) & (low <= starts) & (starts <= high)
            limits.append((i, starts[1:].tolist(), valid.tolist(), bool(self.missing[i])))
        return limits

    def invalid_column(self, row: Floats) -> int:
        """Return a column that makes an invalid row invalid."""
        invalid = self._outside(row)
        for column, gap in self.gaps.items():
            invalid[column] |= not (np.isnan(row[column]) or _is_valid(*gap, row[column]))
        return int(invalid.argmax())

    def invalid_values(self, column: int, values: Floats) -> Booleans:
        is_missing = np.isnan(values)
        invalid = (values < self.low[column]) | (values > self.high[column])
        if column in self.gaps:
            invalid |= ~_is_valid(*self.gaps[column], values)
        return np.where(is_missing, not self.missing[column], invalid)

    def first_invalid_value(self, column: int, values: Floats) -> float | None:
        invalid = self.invalid_values(column, values)
        return float(values[invalid.argmax()]) if invalid.any() else None

    def _outside(self, rows: Floats) -> Booleans:
        return (rows < self.low) | (rows > self.high) | (np.isnan(rows) & ~self.missing)

    def first_invalid_row(self, rows: Floats) -> int | None:
        if not len(rows):
            return None
        low, high, missing = self._common
        minimum: np.ufunc = np.fmin if missing else np.minimum
        maximum: np.ufunc = np.fmax if missing else np.maximum
        if not (low <= minimum.reduce(rows, None) and maximum.reduce(rows, None) <= high):
            outside = self._outside(rows)
            if outside.any():
                return int(outside.argmax() // rows.shape[1])
        for column, (starts, valid) in self.gaps.items():
            values = rows[:, column]
            invalid = ~_is_valid(starts, valid, values) & ~np.isnan(values)
            if invalid.any():
                return int(invalid.argmax())
        return None


def _is_valid(starts: Floats, valid: Booleans, values: Floats) -> Booleans:
    return valid[np.searchsorted(starts[1:], values, "right")]
