"""The standard error of a mean over all pairs of two tables' rows.

To first order, its variance is the sum of those of two plain means: of each row's value against
the other table (Hoeffding 1948). Sampled pairs add noise to both, which must be counted only once
(Cameron, Gelbach and Miller 2011).
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.uncertainty import skewness_and_kurtosis, standard_error_factors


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
        return cls(found[0], found[1:], float(1 / (weights @ weights)))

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


def standard_errors(sides: Sequence[Moments], totals: Sequence[float]) -> Floats:
    """Return the errors of a sum of independent means, each of `totals` rows like its moments'."""
    each = zip(sides, totals, strict=True)
    return _widened(np.sum([side.variance * side.rows / n for side, n in each], axis=0), sides)


def paired_errors(
    sides: Sequence[Moments], pair_squares: Floats, rounds: int, totals: Sequence[float] | None
) -> Floats:
    """Return the errors of a mean over sampled pairs.

    With `totals`, the tables are samples of so many effective rows, each of which is paired once
    more. That needs several rounds, to tell the rows' variance from the noise of the pairs.
    """
    first, second = (side.variance for side in sides)
    if totals is None:
        return _widened(np.maximum(first + second - pair_squares, np.maximum(first, second)), sides)
    pairs = rounds * max(side.rows for side in sides)
    own = [((side.variance - pair_squares) / (1 - side.rows / pairs)).clip(0) for side in sides]
    by_row = [variance * side.rows for variance, side in zip(own, sides, strict=True)]
    noise = (pair_squares * pairs - by_row[0] - by_row[1]).clip(0)
    of_rows = ((variance + noise) / n for variance, n in zip(by_row, totals, strict=True))
    return _widened(sum(of_rows, noise / pairs), sides)


def _widened(variances: Floats, sides: Sequence[Moments]) -> Floats:
    """Return standard errors, widened for rare events and heavy tails."""
    shape = skewness_and_kurtosis(*np.sum([side.powers for side in sides], axis=0))
    return np.asarray(np.sqrt(variances) * standard_error_factors(*shape))
