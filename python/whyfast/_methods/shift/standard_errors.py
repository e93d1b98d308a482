"""The standard error of a mean over all pairs of two tables' rows.

To first order, its variance is the sum of those of two plain means: of each row's value against
the other table (Hoeffding 1948). Sampled pairs add noise to both, which must be counted only once
(Cameron, Gelbach and Miller 2011).
"""

from collections.abc import Sequence

import numpy as np

from whyfast._base.typing import Floats
from whyfast._methods.moments import Moments
from whyfast._methods.uncertainty import skewness_and_kurtosis, standard_error_factors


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
    of_means = [
        ((side.variance - pair_squares) / (1 - side.rows / pairs)).clip(0) for side in sides
    ]
    by_row = [variance * side.rows for variance, side in zip(of_means, sides, strict=True)]
    noise = (pair_squares * pairs - by_row[0] - by_row[1]).clip(0)
    of_rows = ((variance + noise) / n for variance, n in zip(by_row, totals, strict=True))
    return _widened(sum(of_rows, noise / pairs), sides)


def _widened(variances: Floats, sides: Sequence[Moments]) -> Floats:
    """Return standard errors, widened for rare events and heavy tails."""
    shape = skewness_and_kurtosis(*np.sum([side.powers for side in sides], axis=0))
    return np.asarray(np.sqrt(variances) * standard_error_factors(*shape))
