"""The heat map of generated text: the prompt's parts against the answer's."""

import numpy as np
from matplotlib.axes import Axes

from whyfast._base.validation import check_int
from whyfast.errors import InputError
from whyfast.nn._generation.result import Generation
from whyfast.plot._axes import caption, get_axes, label_axis
from whyfast.plot._colors import CmapLike
from whyfast.plot._grid import draw_grid, label_cells
from whyfast.plot._inputs import check_type

_MAX_COLUMNS = 60


def generation_heatmap(
    result: Generation,
    *,
    max_sources: int = 40,
    cmap: CmapLike = None,
    key: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot a row for each part of the prompt, and a column for each part of the answer.

    Args:
        result: The attributions of a generated text.
        max_sources: How many sources to show. The strongest are kept, in the prompt's order.
        cmap: The colours from negative through zero to positive.
        key: Whether to show the scale of colours.
        ax: The axes to draw on; by default those of a new figure.
    """
    if not check_type(result, Generation, "generation_heatmap").values.size:
        raise InputError("There are no values to draw.")
    order = np.argsort(-np.abs(result.values).max(axis=1), kind="stable")
    shown = result[order[: check_int("max_sources", max_sources)]]
    rows, columns = shown.values.shape
    label_inches = 0.07 * min(max(map(len, shown.sources)), 50)
    width = 2.6 + label_inches + max(0.28 * min(columns, _MAX_COLUMNS), 1.5)
    ax = get_axes(ax, width, 2.0 + min(0.22 * rows, 100))
    draw_grid(ax, shown.values, cmap, key=key)
    label_cells(ax.yaxis, shown.sources, max_labels=rows, width=50)
    label_cells(ax.xaxis, shown.generated, max_labels=_MAX_COLUMNS, width=24)
    label_axis(ax.yaxis, "prompt")
    label_axis(ax.xaxis, "answer")
    left_out = f"the {rows} strongest of {len(result):,} sources" * (rows < len(result))
    method = f"{result.method.replace('_', ' ')} for the {result.output_label}"
    caption(ax, method, left_out, "not converged" * (not result.converged.all()))
    return ax
