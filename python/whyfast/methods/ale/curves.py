"""From the local differences of one feature to its centred curve, with standard errors.

The curve is a sum of mean differences, whose rows are independent. Its errors take the bins and the
number of rows in each as given.
"""

from typing import NamedTuple

import numpy as np

from whyfast.methods.ale.stops import Stops
from whyfast.typing import Floats, Integers


class Moments(NamedTuple):
    """Sums over the rows of each cell, with a last axis of outputs, of two differences a and b."""

    count: Floats  # type: ignore[assignment]
    a: Floats
    b: Floats
    aa: Floats
    bb: Floats
    ab: Floats

    def merged(self, places: Integers, size: int, axis: int = 0) -> "Moments":
        """The sums of the cells that have the same place along an axis."""
        stacked = np.stack(self, -1).swapaxes(0, axis)
        sums = np.zeros((size, *stacked.shape[1:]))
        np.add.at(sums, places, stacked)
        return Moments(*np.moveaxis(sums.swapaxes(0, axis), -1, 0))


def scatter(count: Floats, first: Floats, second: Floats, products: Floats) -> Floats:
    """The covariance of two sums over a cell's rows. A lone row's size stands for its spread."""
    unbiased = (count * products - first * second) / np.maximum(count - 1, 1)
    return np.where(count > 1, unbiased, products)


def _before(terms: Floats) -> Floats:
    """For each point, the sum of the terms of the steps before it."""
    return np.concatenate([np.zeros((1, terms.shape[1])), terms.cumsum(axis=0)])


def _blended(factors: Floats, variances: Floats) -> Floats:
    """At each point, the variance of the sum of steps before it, less all steps times factors."""
    everywhere = (factors**2 * variances).sum(axis=0)
    blended: Floats = everywhere + _before((1 - 2 * factors) * variances)
    return blended


def binned_curve(stops: Stops, moments: Moments) -> tuple[Floats, Floats]:
    """The curve of a feature whose rows lie between the points."""
    count, total, _, squares, _, _ = moments.merged(stops.steps, len(stops.points) - 1)
    means = total / np.maximum(count, 1)
    variances = scatter(count, total, total, squares) / np.maximum(count, 1) ** 2
    shares, anchor = count / count.sum(axis=0), stops.anchor
    bins = slice(None if anchor is None else -1)
    # A step counts for the rows above its bin, and by half for those inside.
    factors = shares[bins][::-1].cumsum(axis=0)[::-1] - shares[bins] / 2
    if anchor is not None:
        factors[:anchor] += shares[-1]
    values = _before(means[bins]) - (factors * means[bins]).sum(axis=0)
    errors = _blended(factors, variances[bins])
    if anchor is not None:
        values = np.vstack([values, values[anchor] + means[-1]]) - shares[-1] * means[-1]
        own = errors[anchor] + (1 - 2 * shares[-1]) * variances[-1]
        errors = np.vstack([errors, own]) + shares[-1] ** 2 * variances[-1]
    return values, np.sqrt(np.maximum(errors, 0))


def level_curve(stops: Stops, moments: Moments) -> tuple[Floats, Floats]:
    """The curve of a feature whose rows lie at the points. A step takes the rows of both ends."""
    count, a, b, aa, bb, ab = moments.merged(stops.places, len(stops.points))
    both = count[:-1] + count[1:]
    means = (b[:-1] + a[1:]) / both
    variances = (scatter(count, b, b, bb)[:-1] + scatter(count, a, a, aa)[1:]) / both**2
    factors = (count / count.sum(axis=0))[::-1].cumsum(axis=0)[::-1][1:]
    values = _before(means) - (factors * means).sum(axis=0)
    errors = _blended(factors, variances)
    if len(means) > 1:
        # The rows of an inner point are in the steps on both of its sides.
        shared = 2 * scatter(count, a, b, ab)[1:-1] / (both[:-1] * both[1:])
        lower, upper = factors[:-1], factors[1:]
        errors += (shared * lower * upper).sum(axis=0)
        errors[1:-1] -= (shared * upper).cumsum(axis=0)
        errors[-1] -= (shared * upper).sum(axis=0)
        errors[2:] += (shared * (1 - lower)).cumsum(axis=0)
    return values, np.sqrt(np.maximum(errors, 0))
