"""Weighted means, with the moments from which their standard errors follow."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.row_sample import effective_rows


class Moments(NamedTuple):
    """The weighted mean of each column of some rows.

    Attributes:
        powers: The sums of the second, third and fourth powers of weight × (value − mean).
        rows: The effective number of rows.
    """

    mean: Floats
    powers: Floats
    rows: float

    @classmethod
    def of(cls, values: Floats, weights: Floats, job: _core.Job) -> Self:
        flat = np.ascontiguousarray(values).reshape(len(values), -1)
        found = _core.review.moments(flat, weights, job)
        return cls(found[0], found[1:], effective_rows(weights))

    @classmethod
    def joined(cls, parts: Sequence[Self], shares: Sequence[float]) -> Self:
        """Join those of chunks of rows, which have these shares of the weight."""
        pairs = list(zip(parts, shares, strict=True))
        mean = np.sum([share * part.mean for part, share in pairs], axis=0)
        powers = np.sum([share ** np.c_[2:5] * part.powers for part, share in pairs], axis=0)
        powers[0] += sum(s**2 / part.rows * (part.mean - mean) ** 2 for part, s in pairs)
        return cls(mean, powers, 1 / sum(share**2 / part.rows for part, share in pairs))

    @property
    def variance(self) -> Floats:
        """The variance of the mean; NaN for a single row."""
        return np.asarray(
            self.powers[0] * (self.rows / (self.rows - 1) if self.rows > 1 else np.nan)
        )
