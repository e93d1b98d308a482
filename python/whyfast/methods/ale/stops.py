"""The points of a feature between which its rows move."""

from dataclasses import dataclass

import numpy as np

from whyfast.methods.grids import Spread
from whyfast.results.effects import Axis
from whyfast.typing import Floats, Integers


@dataclass(frozen=True)
class Stops:
    """A feature's points in order, and the cells of values that belong to them.

    Attributes:
        axis: The points, with the data's distribution.
        cuts: A value's cell is the number of these below it. The cell after those is for missing.
        places: For each cell, the point that its rows are at, or below.
        is_exact: Whether every row is at a point, and so can move to either neighbour.
        anchor: For amounts with missing values, the point that a missing value is compared with.
    """

    axis: Axis
    cuts: Floats
    places: Integers
    is_exact: bool
    anchor: int | None = None

    @classmethod
    def of_levels(cls, spread: Spread, points: Floats) -> "Stops":
        """All levels, in the given order."""
        places = np.argsort(points)
        # Without missing values, or without any other, one cell stays empty.
        places = np.append(places, places[-1:].repeat(max(len(spread.values), 1) + 1 - len(places)))
        return cls(spread.axis(points), spread.values[:-1], places, is_exact=True)

    @classmethod
    def of_amounts(cls, spread: Spread, bins: int) -> "Stops":
        """The edges of bins; or all values, if there are no more."""
        edges = spread.points(bins + 1, with_ends=True)
        points, is_exact = spread.with_missing(edges), len(edges) == len(spread.values)
        if len(edges) < 2 or (is_exact and not spread.missing):
            return cls.of_levels(spread, points)
        places = np.minimum(np.arange(len(edges) + 1), len(points) - 1)
        median = spread.values[np.searchsorted(spread.reached, spread.reached[-1] / 2)]
        anchor = int(np.searchsorted(edges, median)) if spread.missing else None
        return cls(spread.axis(points), edges[:-1], places, is_exact=False, anchor=anchor)

    @property
    def points(self) -> Floats:
        """The points."""
        return self.axis.numbers

    @property
    def steps(self) -> Integers:
        """For each cell, the step that its rows take: step s is from point s to the next."""
        return np.maximum(self.places - 1, 0)

    def sides(self) -> Floats:
        """For each cell, the two ends of its step."""
        return self.points.take(self.steps[:, None] + [0, 1], mode="clip")

    def corners(self) -> Floats:
        """For each cell, the ends of the step up to its point and of the step from there on."""
        if self.is_exact:
            return self.points.take(self.places[:, None] + [-1, 0, 0, 1], mode="clip")
        sides = self.sides()
        if self.anchor is not None:
            sides[-1, 0] = self.points[self.anchor]
        return np.ascontiguousarray(sides[:, [0, 1, 1, 1]])
