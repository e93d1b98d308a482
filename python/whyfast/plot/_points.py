"""Scatter clouds coloured by a feature, at a cost bounded by the picture's size, not the rows.

Of the dots in one small grid cell only the last can be seen, so only it is passed to matplotlib.
The rows are shuffled first, which preserves the visible proportion of each colour.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, to_rgba_array

from whyfast._base.typing import Floats, Integers
from whyfast._tables import Column
from whyfast._tables.column import MICROSECONDS_A_DAY
from whyfast.plot._colors import MISSING, OTHER, PALETTE, Color
from whyfast.plot._format import format_feature_number

_MIN_LEVEL_SHARE = 0.005
_FEW_DOTS = 300
"""Up to this many dots in a cloud, all are drawn, and as vectors."""


class Coloring(NamedTuple):
    """A colour for each row, by its value of one feature.

    Attributes:
        codes: Each row's index in `colors`.
        colors: The colours as RGBA.
        entries: Legend entries for the levels, the pooled rare levels and missing values.
        span: For a numeric feature, the values at the two ends of the colormap.
    """

    codes: Integers
    colors: Floats
    entries: Sequence[tuple[Color, str]] = ()
    span: tuple[float, float] | None = None

    @classmethod
    def uniform(cls, rows: int, color: Color) -> "Coloring":
        return cls(np.zeros(rows, np.intp), to_rgba_array([color]))

    @classmethod
    def from_column(
        cls, column: Column, values: Floats, cmap: Colormap, max_levels: int, n_colors: int = 64
    ) -> "Coloring":
        """Colour the `max_levels` most common levels, or numbers in `n_colors` steps."""
        is_missing = np.isnan(values)
        missing = [(MISSING, "missing")] * bool(is_missing.any())
        if column.is_categorical or is_missing.all():
            codes = np.where(is_missing, 0, values).astype(np.intp)
            counts = np.bincount(codes[~is_missing], minlength=1)
            n_shown = min(max_levels, int((counts > 0).sum()))
            # Of whole texts or ids, no few values stand for the others.
            if counts.max() < _MIN_LEVEL_SHARE * counts.sum():
                n_shown = 0
            common = np.sort(np.argsort(-counts, kind="stable")[:n_shown])
            positions = np.full(len(counts), len(common))
            positions[common] = range(len(common))
            entries = [(PALETTE[i], column.text(code)) for i, code in enumerate(common.tolist())]
            colors = to_rgba_array([*PALETTE[: len(common)], OTHER, MISSING])
            rare = [(OTHER, "(rest)" if n_shown else "many values")] * bool(
                (counts > 0).sum() > len(common)
            )
            codes = np.where(is_missing, len(common) + 1, positions[codes])
            return cls(codes, colors, entries + rare + missing)
        low, high = _span(values)
        fractions = np.clip((np.where(is_missing, low, values) - low) / (high - low or 1), 0, 1)
        codes = np.where(is_missing, n_colors, (fractions * (n_colors - 1)).round()).astype(np.intp)
        colors = np.vstack([cmap(np.linspace(0, 1, n_colors)), to_rgba_array(MISSING)])
        return cls(codes, colors, missing, (low, high))


def _span(values: Floats) -> tuple[float, float]:
    """Return the 5th and 95th percentiles, which ignore outliers; if equal, the range."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return 0.0, 0.0
    low, high = np.quantile(finite, [0.05, 0.95], method="nearest")
    return (low, high) if low < high else (finite.min(), finite.max())


def format_value(column: Column, value: float, span: float) -> str:
    """Format a number or date briefly."""
    if column.kind != "date":
        return format_feature_number(value, span)
    return column.text(value)[: 10 if span > 3 * MICROSECONDS_A_DAY else 19]


def shuffle_rows(rows: int) -> Integers:
    """Return a random order of the rows, the same each time."""
    return np.random.default_rng(0).permutation(rows)


def visible_dots(x: Floats, y: Floats, grid: tuple[float, float], alpha: float) -> Integers:
    """Return the dots that no later one covers. Coordinates run from 0 to 1 over the grid."""
    if len(x) <= _FEW_DOTS:
        return np.arange(len(x))
    # It takes several translucent dots to cover a cell, so their grid is finer.
    fineness = math.sqrt(min(1 / max(alpha, 0.01) ** 2, 25))
    across, down = (int(cells * fineness) + 1 for cells in grid)
    cells = (x * (across - 1)).astype(np.intp) * down + (y * (down - 1)).astype(np.intp)
    last = np.full(across * down, -1)
    last[cells] = np.arange(len(x))
    shown = last[last >= 0]
    return np.sort(shown)


def dot_area(rows: int) -> float:
    """Return a dot's area in square points: smaller for more rows."""
    return float(np.clip(150 / rows**0.33, 7, 26))


def scatter_dots(ax: Axes, x: Floats, y: Floats, colors: Floats, size: float, alpha: float) -> None:
    """Draw dots. Many are rasterised, since they would bloat a vector file."""
    is_many = len(x) > _FEW_DOTS
    ax.scatter(x, y, size, colors, alpha=alpha, linewidths=0, rasterized=is_many, zorder=2)
