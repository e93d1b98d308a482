"""First-order ALE: the centred curve of one feature, with standard errors.

The curve is a cumulative sum of mean differences over independent rows, minus its mean over those
rows. Its errors treat the grid as fixed, and are inflated by the skewness and kurtosis of the rows'
terms. "Power sums" are the sums of the squares, cubes and fourth powers of such terms.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from whyfast._base.typing import Floats, Integers
from whyfast._methods.effects.ale.bins import BinEdges
from whyfast._methods.uncertainty import skewness_and_kurtosis, standard_error_factors

_POWERS = np.array([2, 3, 4])[:, None, None]
"""The exponents on the first axis of power sums, before the axes of cells and outputs."""

_FEW_ROWS = 4
"""A variance that rests on fewer effective rows than this is treated as a rare event."""


class Sums(NamedTuple):
    """Sums of powers of two differences over each cell's rows, with a last axis of outputs.

    `a` is a row's difference over the step up to its point, and `b` over the step after it.
    """

    count: Floats  # type: ignore[assignment]
    a: Floats
    b: Floats
    aa: Floats
    bb: Floats
    ab: Floats
    aaa: Floats
    bbb: Floats
    aaaa: Floats
    bbbb: Floats


@dataclass(frozen=True)
class CellMoments:
    """Each cell's `Sums`, with the rows' weights to the powers 0 to 4.

    Attributes:
        sums: Of shape (cells..., outputs, powers, fields). Equal weights need only one power.
    """

    sums: Floats

    def weighted(self, power: int = 1) -> Sums:
        """Return the sums in which each row counts as its weight to this power."""
        return Sums(*np.moveaxis(self.sums[..., min(power, self.sums.shape[-2] - 1), :], -1, 0))

    def merged(self, indices: Integers, size: int, axis: int = 0) -> "CellMoments":
        """Add up the cells that have the same index along an axis."""
        stacked = self.sums.swapaxes(0, axis)
        sums = np.zeros((size, *stacked.shape[1:]))
        np.add.at(sums, indices, stacked)
        return CellMoments(sums.swapaxes(0, axis))

    def covariance(self, first: str, second: str) -> Floats:
        """Return the covariance of a cell's sums of "a" or "b". For one row, use its product."""
        squared, freedom = self.weighted(2), self._freedom()
        mean, other_mean, products = (
            self.mean(first),
            self.mean(second),
            getattr(squared, first + second),
        )
        centred = products - other_mean * getattr(squared, first)
        centred -= mean * (getattr(squared, second) - other_mean * squared.count)
        return np.where(freedom > 0, _divide(centred, freedom), products)

    def mean(self, name: str) -> Floats:
        """Return each cell's weighted mean of "a" or "b"."""
        return _divide(getattr(self.weighted(), name), self.weighted().count)

    def powers_of(self, name: str) -> Floats:
        """Return the power sums of "a" or "b" around each cell's mean, times the rows' weights."""
        third, fourth = (self._central_sum(name, power) for power in (3, 4))
        fourth = np.where(self._freedom() > 0, fourth, getattr(self.weighted(4), name * 4))
        return np.stack([np.maximum(self.covariance(name, name), 0), third, fourth])

    def centring_powers(self, values: Floats) -> Floats:
        """Return the power sums of the subtracted mean, from each cell's centred value."""
        counts = np.stack([self.weighted(power).count for power in (2, 3, 4)])
        terms = counts * (-values / self.weighted().count.sum(axis=0)) ** _POWERS
        return terms.sum(axis=1, keepdims=True)

    def _central_sum(self, name: str, power: int) -> Floats:
        sums, mean = self.weighted(power), self.mean(name)
        total = sums.count * (-mean) ** power
        for k in range(1, power + 1):
            total += math.comb(power, k) * getattr(sums, name * k) * (-mean) ** (power - k)
        return total

    def _freedom(self) -> Floats:
        """Return 1 − 1/n for a cell's effective number of rows n, or 0 if that is about one."""
        squared_total = self.weighted().count ** 2
        freedom = _divide(squared_total - self.weighted(2).count, squared_total)
        return np.where(freedom > 1e-6, freedom, 0)


def _divide(total: Floats, count: Floats) -> Floats:
    """Divide, leaving the sums of empty cells as they are."""
    return total / np.where(count > 0, count, 1)


def _cumulative(terms: Floats) -> Floats:
    """Return, for each point, the sum over the steps before it. The last axis is of outputs."""
    return np.insert(terms.cumsum(axis=-2), 0, 0, axis=-2)


def powers_of_means(powers: Floats, count: Floats) -> Floats:
    """Scale the power sums of rows to those of the terms of their mean."""
    return _divide(powers, count**_POWERS)


def curve_powers(factors: Floats, powers: Floats) -> Floats:
    """Return, at each point, the power sums of (earlier steps − all steps × factors)."""
    after, before = (-factors) ** _POWERS * powers, (1 - factors) ** _POWERS * powers
    return after.sum(axis=1, keepdims=True) + _cumulative(before - after)


def bin_factors(fractions: Floats) -> Floats:
    """Return each step's weight in the mean: that of the rows above it, plus half of its own."""
    return fractions[::-1].cumsum(axis=0)[::-1] - fractions / 2


def unseen_variance(powers: Floats) -> Floats:
    """Return, for each output, the variance of one more row if a few rows dominate the steps.

    Such rows are missing from most cells by chance, so each point allows for another.
    """
    squares, _, fourths = powers.sum(axis=1)
    kurtosis = skewness_and_kurtosis(squares, squares, fourths)[1].clip(0, 1)
    return np.where(kurtosis * _FEW_ROWS > 1, kurtosis * squares, 0)


def _standard_errors(powers: Floats, steps: Floats) -> Floats:
    factors = standard_error_factors(*skewness_and_kurtosis(*powers))
    return np.sqrt(np.maximum(powers[0], 0) * factors**2 + unseen_variance(steps))


def binned_curve(bin_edges: BinEdges, moments: CellMoments) -> tuple[Floats, Floats]:
    """Return the curve and errors of a feature whose rows lie between the points."""
    moments = moments.merged(bin_edges.steps, len(bin_edges.points) - 1)
    count, anchor = moments.weighted().count, bin_edges.anchor
    means, steps = moments.mean("a"), powers_of_means(moments.powers_of("a"), count)
    fractions, bins = count / count.sum(axis=0), slice(None if anchor is None else -1)
    factors = bin_factors(fractions[bins])
    if anchor is not None:
        factors[:anchor] += fractions[-1]
    values = _cumulative(means[bins]) - (factors * means[bins]).sum(axis=0)
    powers, centres = curve_powers(factors, steps[:, bins]), (values[:-1] + values[1:]) / 2
    if anchor is not None:
        values = np.vstack([values, values[anchor] + means[-1]]) - fractions[-1] * means[-1]
        centres = np.vstack([centres - fractions[-1] * means[-1], values[-1]])
        present, missing = curve_powers(fractions[-1:], steps[:, -1:]).swapaxes(0, 1)[:, :, None]
        powers = np.hstack([powers + present, powers[:, [anchor]] + missing])
    return values, _standard_errors(powers + moments.centring_powers(centres), steps)


def level_curve(bin_edges: BinEdges, moments: CellMoments) -> tuple[Floats, Floats]:
    """Return the curve and errors if the rows lie at the points. A step uses both ends' rows."""
    moments = moments.merged(bin_edges.indices, len(bin_edges.points))
    count, a, b = moments.weighted()[:3]
    both = count[:-1] + count[1:]
    means = (b[:-1] + a[1:]) / both
    steps = powers_of_means(moments.powers_of("b")[:, :-1] + moments.powers_of("a")[:, 1:], both)
    factors = (count / count.sum(axis=0))[::-1].cumsum(axis=0)[::-1][1:]
    values = _cumulative(means) - (factors * means).sum(axis=0)
    powers = curve_powers(factors, steps) + moments.centring_powers(values)
    variances = powers[0]
    if len(means) > 1:
        # The rows of an inner point are in the steps on both of its sides.
        shared = 2 * moments.covariance("a", "b")[1:-1] / (both[:-1] * both[1:])
        lower, upper = factors[:-1], factors[1:]
        variances += (shared * lower * upper).sum(axis=0)
        variances[1:-1] -= (shared * upper).cumsum(axis=0)
        variances[-1] -= (shared * upper).sum(axis=0)
        variances[2:] += (shared * (1 - lower)).cumsum(axis=0)
    return values, _standard_errors(powers, steps)
