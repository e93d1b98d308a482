"""An axis scale for long tails: linear where most values lie, and logarithmic beyond."""

import math
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.typing import Floats

_MIN_VALUES = 15
_MIN_BULK = 0.3
"""Tails are long if the middle 90% of the values take less than this fraction of their range."""


class TailScale(NamedTuple):
    """The scale asinh((x − centre) / width). It is linear if the width is None."""

    centre: float = 0.0
    width: float | None = None

    @classmethod
    def fit(cls, values: Floats) -> "TailScale":
        """Choose the scale for finite values."""
        distinct = np.unique(values)
        if len(distinct) < _MIN_VALUES:
            return cls()
        low, centre, high = np.quantile(values, [0.05, 0.5, 0.95], method="nearest")
        if low == high:
            low, high = np.quantile(distinct, [0.05, 0.95])
        is_long = high - low < _MIN_BULK * np.ptp(distinct)
        return cls(centre, (high - low) / 4) if is_long else cls()

    def forward(self, x: Any) -> Any:
        return x if self.width is None else np.arcsinh((x - self.centre) / self.width)

    def inverse(self, y: Any) -> Any:
        return y if self.width is None else self.centre + self.width * np.sinh(y)

    def ticks(self, low: float, high: float, count: int) -> list[float]:
        """Return round numbers that stand about evenly apart."""
        even, step = np.linspace(self.forward(low), self.forward(high), count, retstep=True)
        ends = np.clip(self.inverse(even[:, None] + [-0.3 * step, 0.3 * step]), low, high)
        return [_roundest(first, last) for first, last in ends]


def _roundest(low: float, high: float) -> float:
    """Return a number in the range that has the fewest significant digits."""
    unit = 10.0 ** math.ceil(math.log10(max(abs(low), abs(high))))
    for step in (unit / 10**digits / parts for digits in range(16) for parts in (1, 2, 5)):
        if low <= (rounded := round((low + high) / 2 / step) * step) <= high:
            return rounded
    return low
