"""A matrix of signed values as coloured cells."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from whyfast._base.typing import Floats
from whyfast.plot._axes import SLANTED, SMALL, colorbar
from whyfast.plot._colors import DIVERGING, CmapLike, get_cmap
from whyfast.plot._format import truncate


def draw_grid(ax: Axes, values: Floats, cmap: CmapLike, *, key: bool) -> None:
    """Draw (rows, columns) values, on a scale with zero in the middle."""
    limit = float(np.abs(values).max(initial=0)) or 1
    colors = get_cmap(cmap, DIVERGING)
    cells = ax.imshow(values, colors, vmin=-limit, vmax=limit, aspect="auto")
    cells.set(interpolation="nearest" if max(values.shape) <= 500 else "antialiased")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if key:
        colorbar(ax, cells, "")


def label_cells(axis: Axis, labels: Sequence[object], *, max_labels: int, width: int) -> None:
    """Label up to `most` evenly spaced rows or columns, with up to `width` characters each."""
    shown = range(0, len(labels), -(-len(labels) // max_labels) or 1)
    texts = [truncate(str(labels[i]), width) for i in shown]
    is_crowded = axis is axis.axes.xaxis and max(map(len, texts), default=0) * len(texts) > 50
    axis.set_ticks(shown, texts, **SMALL, **(SLANTED if is_crowded else {}))
