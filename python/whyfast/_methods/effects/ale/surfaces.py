"""Second-order ALE: the interaction surface of a pair of features, with standard errors.

Second differences are accumulated along both axes, and then the main effects and the mean of the
result are subtracted. An empty cell takes the difference of the nearest cell that has rows.
"""

import numpy as np

from whyfast._base.typing import Floats, Integers
from whyfast._methods.effects.ale import curves
from whyfast._methods.effects.ale.bins import BinEdges
from whyfast._methods.uncertainty import skewness_and_kurtosis, standard_error_factors

_MAX_PROBES = 512
"""Errors are exact up to this many filled cells, and otherwise use so many random sign vectors."""


def interaction_surface(
    first: BinEdges, second: BinEdges, moments: curves.CellMoments
) -> tuple[Floats, Floats, Integers]:
    """Return the values and errors, (g1, g2, k), and each cell's row count, (g1 - 1, g2 - 1)."""
    size = (len(first.points) - 1, len(second.points) - 1)
    if not all(size):
        flat = np.zeros((size[0] + 1, size[1] + 1, moments.weighted().count.shape[-1]))
        return flat, flat, np.zeros(size, np.intp)
    moments = moments.merged(first.steps, size[0]).merged(second.steps, size[1], 1)
    rows, support, squared = (moments.weighted(power).count[..., 0] for power in range(3))
    filled, sources = support > 0, _nearest_filled(support)
    moments = curves.CellMoments(moments.sums[filled])
    powers = curves.powers_of_means(moments.powers_of("a"), moments.weighted().count)
    variances = powers[0]
    values = _accumulate(moments.mean("a")[sources], support)
    # The surface is linear in the cells' means, which are independent.
    cells = len(variances)
    if cells <= _MAX_PROBES:
        probes = np.eye(cells)
    else:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (cells, _MAX_PROBES))
        probes = signs / np.sqrt(_MAX_PROBES)
    errors = np.zeros_like(values)
    for output, deviations in enumerate(np.sqrt(variances).T):
        for batch in np.array_split(probes * deviations[:, None], 16, axis=1):
            errors[..., output] += np.square(_accumulate(batch[sources], support)).sum(axis=2)
    # All points use the skewness and kurtosis of the cells' terms, whose signs vary by point.
    errors *= standard_error_factors(*skewness_and_kurtosis(*np.abs(powers).sum(axis=1))) ** 2
    errors += _main_variances(values, support, squared)[:, None]
    errors += _main_variances(values.swapaxes(0, 1), support.T, squared.T)
    centring = moments.centring_powers(_centres(values)[filled])[0]
    errors += centring + curves.unseen_variance(powers) / 4
    return values, np.sqrt(errors), rows.astype(np.intp)


def _nearest_filled(support: Floats) -> Integers:
    """Return, for each cell, the index of the nearest cell among those that have rows."""
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(support == 0, return_distances=False, return_indices=True)
    indices = (support > 0).cumsum().reshape(support.shape) - 1
    return indices[tuple(nearest)]


def _accumulate(differences: Floats, support: Floats) -> Floats:
    """Accumulate second differences, (g1 - 1, g2 - 1, m), into m centred surfaces."""
    values = np.pad(differences.cumsum(axis=0).cumsum(axis=1), [(1, 0), (1, 0), (0, 0)])
    second_main_effect = _main_effect(values.swapaxes(0, 1), support.T)
    values -= _main_effect(values, support)[:, None] + second_main_effect
    return values - np.tensordot(support / support.sum(), _centres(values), 2)


def _centres(values: Floats) -> Floats:
    return (values[1:, 1:] + values[1:, :-1] + values[:-1, 1:] + values[:-1, :-1]) / 4


def _increments(values: Floats) -> Floats:
    """Return the surfaces' mean increase across each cell, along their first axis."""
    increments = np.diff(values, axis=0)
    return (increments[:, 1:] + increments[:, :-1]) / 2


def _main_variances(values: Floats, support: Floats, squared: Floats) -> Floats:
    """Return the variance of the subtracted main effect, due to which cells the rows fell in.

    `support` has each cell's sum of weights, and `squared` that of their squares.
    """
    count = support.sum(axis=1, keepdims=True)
    steps = np.einsum("ab,abk->ak", squared, _increments(values) ** 2) / count**2
    variances: Floats = curves.curve_powers(curves.bin_factors(count / count.sum()), steps[None])[0]
    return np.maximum(variances, 0)


def _main_effect(values: Floats, support: Floats) -> Floats:
    """Return the first-order ALE of surfaces along their first axis."""
    fractions = support / support.sum(axis=1, keepdims=True)
    steps = np.einsum("ab,abk->ak", fractions, _increments(values))
    return np.pad(steps.cumsum(axis=0), [(1, 0), (0, 0)])
