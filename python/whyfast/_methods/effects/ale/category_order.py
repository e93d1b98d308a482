"""Orders a category's levels for ALE, so that neighbouring levels have similar rows.

The distance between two levels compares the other columns' distributions within them, summed over
the columns: the Kolmogorov-Smirnov distance for a numeric column, and the total variation distance
for a categorical one. Classical multidimensional scaling then places the levels on a line.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Floats
from whyfast._methods.effects.grids import ColumnDistribution
from whyfast._tables import Table
from whyfast.errors import CostError

_BINS = 16
_MAX_LEVELS = 2000
_CHUNK_ENTRIES = 2**20


class CategorySimilarity:
    """Compares the levels of categorical columns, on a table that is coarsely binned once."""

    def __init__(self, table: Table, weights: Floats | None, categorical: set[int]) -> None:
        self._table, self._weights = table, weights
        self._categorical = categorical

    def order(self, position: int, dist: ColumnDistribution) -> Floats:
        """Return a category's levels, including missing, by similarity or in declared order."""
        points = dist.with_missing(dist.values)
        if dist.column.ordered or len(points) <= 2:
            return points
        if len(points) > _MAX_LEVELS:
            raise CostError(
                f"Column {dist.column.name!r} has {len(points):,} levels, and only "
                f"{_MAX_LEVELS:,} can be put in order. Leave it out of features, or merge levels."
            )
        squares = self._distances(position, points) ** 2
        squares -= squares.mean(axis=0)
        line = np.linalg.eigh(squares.mean(axis=1, keepdims=True) - squares)[1][:, -1].round(9)
        # Either direction fits as well. This one does not depend on the linear algebra library.
        return points[np.argsort(line * -np.sign(line[line != 0][0]), kind="stable")]

    def _distances(self, position: int, points: Floats) -> Floats:
        count, width = len(points), self._table.width
        levels = np.searchsorted(points, self._table.column(position))
        counts = np.zeros((count, width, _BINS))
        size, offsets = max(_CHUNK_ENTRIES // width, 1), np.arange(width) * _BINS
        for first in range(0, len(levels), size):
            rows = slice(first, first + size)
            indices = levels[rows, None] * (width * _BINS) + offsets + self._bins[rows]
            weights = None if self._weights is None else self._weights[rows].repeat(width)
            counts += np.bincount(indices.ravel(), weights, counts.size).reshape(counts.shape)
        frequencies = counts / counts.sum(axis=2, keepdims=True)
        numeric = [j for j in range(width) if j not in self._categorical]
        categorical = frequencies[:, sorted(self._categorical - {position})].reshape(count, -1)
        cdfs = np.ascontiguousarray(frequencies[:, numeric].cumsum(axis=2).transpose(2, 0, 1))
        distances = np.zeros((count, count))
        for j in range(1, count):
            gaps = np.abs(cdfs[:, :j] - cdfs[:, j, None]).max(axis=0).sum(axis=1)
            distances[j, :j] = gaps + np.abs(categorical[:j] - categorical[j]).sum(axis=1) / 2
        return distances + distances.T

    @cached_property
    def _bins(self) -> NDArray[Any]:
        """Each entry's bin. The last bin is for missing numbers and a category's rarest levels."""
        bins = np.empty((len(self._table), self._table.width), np.uint8)
        for j in range(self._table.width):
            values = self._table.column(j)
            if j in self._categorical:
                codes = np.unique(values, return_inverse=True)[1]
                ranks = np.argsort(np.argsort(-np.bincount(codes, self._weights), kind="stable"))
                bins[:, j] = np.minimum(ranks, _BINS - 1)[codes]
            else:
                dist = ColumnDistribution.from_column(
                    self._table, j, self._weights, is_categorical=False
                )
                cuts = dist.points(_BINS - 2, with_ends=False)
                bins[:, j] = np.where(np.isnan(values), _BINS - 1, np.searchsorted(cuts, values))
        return bins
