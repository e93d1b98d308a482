"""The curves of one feature on one pair of axes, which may come from several calls of `effect`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from whyfast._base.typing import Floats
from whyfast._methods.effects.result import EffectAxis
from whyfast._tables import Column
from whyfast._tables.column import is_missing
from whyfast.plot._axes import size_inches
from whyfast.plot._colors import MUTED, Color
from whyfast.plot._feature_axis import FeatureAxis, is_sortable, max_labelled_levels

_ATTRIBUTE = "_whyfast_curves"


@dataclass(frozen=True, eq=False)
class Curve:
    """One output's effect.

    Attributes:
        axis: The grid of g points.
        values: The mean at each, (g,).
        band: The ends of its interval, (2, g).
        individual: The ICE curves to draw, (n, g).
        color: The colour of all of them.
        alpha: The opacity of the ICE curves.
        has_mean: Whether to draw the mean.
        name: Its name in the key, if it has one.
    """

    axis: EffectAxis
    values: Floats
    band: Floats
    individual: Floats
    color: Color
    alpha: float
    has_mean: bool
    name: str | None

    def take(self, points: Any, column: Column, numbers: Floats) -> "Curve":
        """Keep some points, under other codes."""
        axis = replace(self.axis, column=column, numbers=numbers, counts=self.axis.counts[points])
        band, individual = self.band[:, points], self.individual[:, points]
        return replace(
            self, axis=axis, values=self.values[points], band=band, individual=individual
        )

    def extent(self) -> tuple[float, float]:
        known = np.concatenate([self.band.ravel(), self.values, self.individual.ravel()])
        return known[np.isfinite(known)].min(), known[np.isfinite(known)].max()

    def draw(self, ax: Axes, x_axis: FeatureAxis, shift: float) -> None:
        """Draw lines through numeric points, and unjoined marks for levels and missing values."""
        x, discrete = x_axis.position(self.axis.numbers), x_axis.is_discrete(self.axis.numbers)
        if len(self.individual):
            lines = [np.column_stack([x[~discrete], row[~discrete]]) for row in self.individual]
            for position, heights in zip(x[discrete], self.individual[:, discrete].T, strict=True):
                left, right = x_axis.shifted(position, np.array([-0.25, 0.25]))
                lines += [np.array([(left, y), (right, y)]) for y in heights]
            thin = {"lw": 0.7, "color": self.color, "alpha": self.alpha, "gid": "individual"}
            ax.add_collection(LineCollection([x for x in lines if len(x)], zorder=1, **thin))
        if not self.has_mean:
            return
        mean: dict[str, Any] = {"color": self.color, "gid": "mean"}
        if (numeric := ~discrete).any():
            marker = "o" if numeric.sum() <= 12 else ""
            ax.plot(x[numeric], self.values[numeric], lw=2, marker=marker, ms=4, **mean)
            ax.fill_between(x[numeric], *self.band[:, numeric], color=self.color, alpha=0.2, lw=0)
        if discrete.any():
            slots = x_axis.shifted(x[discrete], shift)
            ax.plot(slots, self.values[discrete], "o", ms=7 if len(slots) <= 24 else 5, **mean)
            ax.vlines(slots, *self.band[:, discrete], color=self.color, linewidth=1.5)


def take_back(ax: Axes, axis: EffectAxis) -> list[Curve]:
    """Remove this feature's earlier curves from the axes, to draw them again beside new ones."""
    curves, artists = vars(ax).get(_ATTRIBUTE, ([], set()))
    present = artists & set(ax.get_children())
    first = curves[0].axis if present else None
    if first is None or (first.name, first.is_categorical) != (axis.name, axis.is_categorical):
        return []
    for artist in present:
        artist.remove()
    return list(curves)


def remember(ax: Axes, curves: Sequence[Curve], artists: set[Any]) -> None:
    vars(ax)[_ATTRIBUTE] = curves, artists


def align_levels(ax: Axes, curves: Sequence[Curve]) -> tuple[list[Curve], list[str]]:
    """Give the curves one list of levels, which all have room for a label. Also return captions.

    Many levels without an order of their own are sorted by the first curve.
    """
    counts: dict[Any, int] = {}
    heights: dict[Any, float] = {}
    labels = [curve.axis.labels.tolist() for curve in curves]
    for curve, names in zip(curves, labels, strict=True):
        for level, count, height in zip(names, curve.axis.counts, curve.values, strict=True):
            if not is_missing(level):
                counts.setdefault(level, count)
                heights.setdefault(level, height)
    room, column, notes = max_labelled_levels(size_inches(ax)[0]), curves[0].axis.column, []
    common = set(sorted(counts, key=lambda level: -counts[level])[:room])
    levels = [level for level in counts if level in common]
    if len(levels) < len(counts):
        notes.append(f"the {room} most common of {len(counts):,} levels")
    if is_sortable(column, len(levels)):
        levels.sort(key=heights.__getitem__)
        notes.append("levels are sorted by effect")
    codes = {level: code for code, level in enumerate(levels)}
    column = replace(column, kind="category", levels=tuple(levels))
    aligned = []
    for curve, names in zip(curves, labels, strict=True):
        numbers = np.array([codes.get(level, np.nan) for level in names], float)
        points = np.flatnonzero(np.isfinite(numbers) | np.isnan(curve.axis.numbers))
        points = points[np.argsort(numbers[points])]
        aligned.append(curve.take(points, column, numbers[points]))
    return aligned, notes


def draw_distribution(ax: Axes, x_axis: FeatureAxis, axis: EffectAxis, how: str) -> None:
    values, weights = axis.numbers, axis.counts.astype(float)
    if not axis.is_categorical and len(axis.percentiles):
        if how == "rug":
            marks, transform = axis.percentiles[10:-1:10], ax.get_xaxis_transform()
            ax.vlines(marks, 0, 0.04, transform=transform, color=MUTED, lw=1, gid="distribution")
            return
        # The points may be unevenly spaced, so their counts would not show the density.
        absent = np.isnan(values)
        fine = np.interp(np.linspace(0, 100, 2000), range(101), axis.percentiles)
        inside = fine[(fine >= x_axis.low) & (fine <= x_axis.high)]
        each = np.full(len(inside), weights[~absent].sum() / len(fine))
        values, weights = np.append(inside, values[absent]), np.append(each, weights[absent])
    x_axis.histogram(ax, values, weights)
