"""The heatmap of attributions: rows by features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from whyfast._base.validation import check_weights
from whyfast._results.attribution import Attribution
from whyfast.plot._axes import add_text, caption, colorbar, row_axes
from whyfast.plot._colors import DARK, DIVERGING, FAINT, MUTED, CmapLike, get_cmap
from whyfast.plot._format import describe_output, format_number
from whyfast.plot._inputs import get_attributions, sampling_note
from whyfast.plot._ranking import Order, Ranking
from whyfast.plot._row_order import RowBins, RowOrder


def heatmap(
    result: Attribution,
    *,
    max_features: int | None = 12,
    order: Order = "importance",
    row_order: RowOrder = "similarity",
    target: Any = None,
    sample_weight: Any = None,
    cmap: CmapLike = None,
    key: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a heatmap of attributions: a column for each row, with its prediction above.

    Args:
        result: Attributions.
        max_features: The maximum number of features to show; a last row sums the others.
        order: "importance", "table", or the names or positions of the features to show.
        row_order: "similarity", "prediction", "table", or the rows' positions.
        target: The output to show, if there are several.
        sample_weight: A weight for each row, in the features' importance.
        cmap: The colours from negative through zero to positive.
        key: Whether to show the scale of colours.
        ax: The axes to draw on; by default a new figure's.
    """
    selected = get_attributions(result, target, "heatmap")
    weights = check_weights("sample_weight", sample_weight, len(selected))
    ranking = Ranking.from_attributions(selected, max_features, order, weights=weights)
    labels, values = ranking.labels(selected.feature_names), ranking.gather(selected.values)
    bins = RowBins.from_order(selected, values, row_order, 500)
    cells, count = bins.means(values).T, len(labels)
    ax = row_axes(ax, labels, width=8.5, row=0.34 * (count + 3) / count)
    # A few outliers would leave all other cells white.
    limit = float(np.quantile(np.abs(cells), 0.995) or np.abs(cells).max() or 1)
    image = ax.imshow(
        cells,
        get_cmap(cmap, DIVERGING),
        Normalize(-limit, limit),
        aspect="auto",
        interpolation="nearest",
        extent=(0, bins.edges[-1], count - 0.5, -0.5),
    )
    if key:
        colorbar(ax, image, f"contribution to the {describe_output(selected)}")
    predictions = bins.means(selected.predictions)
    low, high = float(predictions.min()), float(predictions.max())
    heights = -0.9 - 1.8 * (predictions - low) / (high - low or 1)
    ax.stairs(heights, bins.edges, baseline=None, color=DARK, linewidth=0.9)
    ax.hlines([-0.9, -2.7], 0, bins.edges[-1], color=FAINT, linewidth=0.6, zorder=0.5)
    for text, height in (
        (format_number(low, high - low), -0.9),
        (format_number(high, high - low), -2.7),
    ):
        add_text(ax, text, (0, height), (-6, 0), ha="right", color=MUTED, fontsize=8)
    add_text(ax, "prediction", (0, -1.8), (-6, 0), ha="right", style="italic")
    ax.set(xlim=(0, bins.edges[-1]), ylim=(count - 0.5, -3))
    bins.decorate(ax, selected.table.index)
    capped = f"colours end at ±{format_number(limit)}" * bool(np.abs(cells).max() > limit)
    caption(ax, bins.note, capped, sampling_note(selected))
    return ax
