"""A feature on an axis: numbers in its units, levels by label, and a slot for missing values."""

import datetime as dt
from typing import Any

import matplotlib.dates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.ticker import Formatter, MaxNLocator

from whyfast._base.typing import Booleans, Floats
from whyfast._tables import Column
from whyfast.plot._axes import SLANTED, SMALL, label_axis, pad_limits, size_inches
from whyfast.plot._colors import FAINT, MUTED
from whyfast.plot._format import format_feature_number, truncate_distinct
from whyfast.plot._tail_scale import TailScale

HISTOGRAM_HEIGHT = 0.12
"""The fraction of the axes' height that the histogram of the rows takes."""

LEVEL_WIDTH = 16
_MAX_LEVELS, _MAX_UNSORTED_LEVELS = 24, 7


def max_labelled_levels(inches: float) -> int:
    """Return how many levels have room for a label on an axis of this length."""
    return max(int(inches * 7), _MAX_LEVELS + 1)


def is_sortable(column: Column, n_shown: int) -> bool:
    """Whether levels are many and have no order of their own, so that a plot should sort them."""
    is_text = column.kind == "category" and all(isinstance(x, str) for x in column.levels)
    return is_text and n_shown > _MAX_UNSORTED_LEVELS and not column.ordered


class _NumberFormatter(Formatter):
    """Labels a feature's values with as many digits as the range of the ticks needs."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return format_feature_number(x)

    def format_ticks(self, values: list[float]) -> list[str]:
        span = max(values, default=0) - min(values, default=0)
        return [format_feature_number(x, span) for x in values]


class FeatureAxis:
    """The mapping from a feature's values to positions on an axis.

    Attributes:
        low: The position of the lowest value that is present.
        high: The position of the highest.
        scale: How positions are spaced along the axis.
        slot: The width available to a level, or to the missing values, on that scale.
        missing_at: The position of missing values; None if there are none.
        levels: The levels at the positions 0, 1, ...; None for a numeric feature.
        note: A caption, if rare levels are pooled at one position or tails are compressed.
    """

    def __init__(
        self,
        column: Column,
        values: Floats,
        categorical: bool,
        pool: bool = True,
        compress: bool = False,
    ) -> None:
        self.column, self.levels, self.note = column, None, ""
        self.scale = TailScale()
        present = values[np.isfinite(values)]
        if categorical or not len(present):
            levels, first, counts = np.unique(present, return_index=True, return_counts=True)
            # Without pooling, the values are a grid whose order was chosen.
            common = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
            kept = np.sort(common) if pool else first.argsort()
            self.levels = levels[kept]
            if rare := len(levels) - len(kept):
                self.note = f"(rest) holds the {rare:,} rarest levels"
            self.low, self.high, self.slot = 0.0, len(kept) - 1.0 + bool(rare), 1.0
            gap = 1.0
        else:
            self.low, self.high = pad_limits(float(present.min()), float(present.max()), 0, 0)
            if compress and column.kind != "date":
                self.scale = TailScale.fit(present)
                self.note = "the axis is compressed in the tails" * bool(self.scale.width)
            self.slot = (self.scale.forward(self.high) - self.scale.forward(self.low)) / 12
            gap = 1.8
        self.missing_at = self.shifted(self.high, gap) if np.isnan(values).any() else None

    def sort_levels(self, values: Floats, heights: Floats) -> None:
        """Order many unordered levels by the mean height of their rows."""
        if self.levels is not None and is_sortable(self.column, len(self.levels)):
            means = [heights[values == level].mean() for level in self.levels]
            self.levels = self.levels[np.argsort(means, kind="stable")]

    def shifted(self, positions: Any, slots: Any) -> Any:
        """Move positions along the axis by a number of slots."""
        return self.scale.inverse(self.scale.forward(positions) + slots * self.slot)

    def position(self, values: Floats) -> Floats:
        """Return the positions of values. Infinite values lie at the ends."""
        if self.levels is None:
            positions = np.clip(values, self.low, self.high)
        else:
            positions = np.full(len(values), self.high)
            for i, level in enumerate(self.levels):
                positions[values == level] = i
        return np.where(np.isnan(values), self.missing_at or 0.0, positions)

    def limits(self) -> tuple[float, float]:
        last = self.high if self.missing_at is None else self.missing_at
        return self.shifted(self.low, -0.6), self.shifted(last, 0.6)

    def decorate(self, axis: Axis) -> None:
        """Set an axis's limits, ticks and label."""
        ax = axis.axes
        is_x = axis is ax.xaxis
        forward, inverse = self.scale.forward, self.scale.inverse
        if self.scale.width or axis.get_scale() == "function":
            (ax.set_xscale if is_x else ax.set_yscale)("function", functions=(forward, inverse))
        (ax.set_xlim if is_x else ax.set_ylim)(self.limits())
        label_axis(axis, self.column.name)
        length = size_inches(ax)[0 if is_x else 1]
        n_ticks = int(np.clip(length * 1.2, 5, 7))
        ticks, labels = self._ticks(n_ticks, max_labelled_levels(length))
        crowded = is_x and (max(map(len, labels), default=0) + 1) * len(labels) > length * 13
        is_linear = self.levels is None and self.column.kind != "date" and not self.scale.width
        if is_linear and self.missing_at is None and not crowded:
            # Such ticks follow limits that are set later, and cost nothing until they are drawn.
            axis.set_major_locator(self._locator(n_ticks))
            axis.set_major_formatter(_NumberFormatter())
            return
        if self.missing_at is not None:
            if self.levels is None and is_x and ticks:
                left, last, slot, right = forward(
                    np.insert(self.limits(), 1, [ticks[-1], self.missing_at])
                )
                gap = length * (slot - last) / (right - left)
                if gap < 0.042 * (len(labels[-1]) + len("missing")):
                    ticks, labels = ticks[:-1], labels[:-1]
            ticks, labels = [*ticks, self.missing_at], [*labels, "missing"]
            divider = inverse((forward(self.high) + forward(self.missing_at)) / 2)
            (ax.axvline if is_x else ax.axhline)(divider, color=MUTED, lw=0.6, ls=":")
        slant = SLANTED if crowded else {}
        if crowded and len(labels) > 3.6 * length:
            slant = {"rotation": 90, "fontsize": 7}
        axis.set_ticks(ticks, labels, **SMALL | slant)

    def _ticks(self, n_ticks: int, max_levels: int) -> tuple[list[float], list[str]]:
        """Choose about `n_ticks` round numbers, or up to `max_levels` levels."""
        column = self.column
        if self.levels is not None:
            labels = truncate_distinct([*map(column.text, self.levels.tolist())], LEVEL_WIDTH)
            labels += ["(rest)"] * bool(self.note)
            step = -(-len(labels) // max_levels) or 1
            return list(range(0, len(labels), step)), labels[::step]
        if column.kind == "date":
            dates: Any = matplotlib.dates
            zone = column.timezone or dt.UTC
            ends = (column.label(end).replace(tzinfo=zone) for end in (self.low, self.high))
            days = dates.AutoDateLocator(zone, minticks=2, maxticks=n_ticks + 2).tick_values(*ends)
            ticks = [column.number(moment) for moment in dates.num2date(days, zone)]
        elif self.scale.width:
            ticks = self.scale.ticks(self.low, self.high, n_ticks)
            gaps = np.gradient(ticks)
            return ticks, [*map(format_feature_number, ticks, gaps)]
        else:
            ticks = list(self._locator(n_ticks).tick_values(self.low, self.high))
        ticks = [x for x in ticks if self.low - self.slot / 2 <= x <= self.high + self.slot / 3]
        span = self.high - self.low
        is_date = column.kind == "date"
        return ticks, [column.text(x) if is_date else format_feature_number(x, span) for x in ticks]

    def _locator(self, n_ticks: int) -> MaxNLocator:
        return MaxNLocator(n_ticks, steps=[1, 2, 5, 10], integer=self.column.kind == "integer")

    def is_discrete(self, values: Floats) -> Booleans:
        """Return whether each value is a level or missing, and so has a slot."""
        return np.asarray(np.isnan(values) | (self.levels is not None))

    def cell_edges(self, points: Floats) -> Floats:
        """Return the two edges of a cell around each distinct point, from left to right."""
        order = np.argsort(self.position(points))
        positions, discrete = self.position(points)[order], self.is_discrete(points)[order]
        edges = positions[:, None] + np.array([-0.48, 0.48]) * self.slot
        if len(numeric := positions[~discrete]) > 1:
            middles = np.concatenate([numeric[:1], (numeric[1:] + numeric[:-1]) / 2, numeric[-1:]])
            edges[~discrete] = np.column_stack([middles[:-1], middles[1:]])
        return np.asarray(edges.ravel())

    def histogram(self, ax: Axes, values: Floats, weights: Floats | None = None) -> None:
        """Draw a histogram of the rows along the bottom of the axes."""
        positions, discrete = self.position(values), self.is_discrete(values)
        weights = np.ones(len(values)) if weights is None else weights
        centres, codes = np.unique(positions[discrete], return_inverse=True)
        counts = np.bincount(codes, weights[discrete])
        lefts, rights = self.shifted(centres, -0.35), self.shifted(centres, 0.35)
        if not discrete.all():
            edges = np.linspace(self.scale.forward(self.low), self.scale.forward(self.high), 31)
            if self.column.kind == "integer" and not self.scale.width:
                step = np.ceil((self.high - self.low + 1) / 30)
                edges = np.arange(self.low - 0.5, self.high + step, step)
            spaced, margin = self.scale.forward(positions[~discrete]), 0.04 * (edges[1] - edges[0])
            counts = np.append(counts, np.histogram(spaced, edges, weights=weights[~discrete])[0])
            lefts = np.append(lefts, self.scale.inverse(edges[:-1] + margin))
            rights = np.append(rights, self.scale.inverse(edges[1:] - margin))
        tops = 0.9 * HISTOGRAM_HEIGHT * counts / (counts.max() or 1)
        boxes = [
            [(left, 0), (left, top), (right, top), (right, 0)]
            for left, right, top in zip(lefts, rights, tops, strict=True)
        ]
        bars = PolyCollection(boxes, facecolors=FAINT, lw=0, zorder=0.6, gid="distribution")
        bars.set_transform(ax.get_xaxis_transform())
        ax.add_collection(bars, autolim=False)
