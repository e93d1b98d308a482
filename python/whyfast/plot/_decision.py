"""The decision plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from whyfast._base.validation import check_float, check_int
from whyfast._results.attribution import Attribution
from whyfast.plot._axes import caption, legend, pad_limits, row_axes, zero_line
from whyfast.plot._colors import DARK, VALUE_CMAP, CmapLike, cycle_colors, get_cmap
from whyfast.plot._inputs import get_attributions, sampling_note
from whyfast.plot._output_axis import Link, OutputAxis
from whyfast.plot._ranking import Order
from whyfast.plot._row_order import evenly_spaced
from whyfast.plot._waterfall import AdditiveSteps


def decision(
    result: Attribution,
    *,
    max_features: int | None = 15,
    order: Order = "importance",
    target: Any = None,
    link: Link = "identity",
    max_rows: int = 1000,
    highlight: Any = None,
    labels: Sequence[str] | None = None,
    cmap: CmapLike = None,
    alpha: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a decision plot: a line for each row, from the base value up to its prediction.

    Args:
        result: Attributions.
        max_features: The maximum number of features to show; the lowest step sums the others.
        order: "importance", "table", or the names or positions of the features to show.
        target: The output to show, if there are several.
        link: "logit" writes log-odds as probabilities, and "log" the log scale as predictions.
        max_rows: The maximum number of lines, spread evenly from the lowest prediction to the
            highest.
        highlight: The positions, or a mask, of rows to draw in bold.
        labels: A name for each row, for a legend.
        cmap: The colours of low to high predictions.
        alpha: The lines' opacity; by default less for more lines.
        ax: The axes to draw on; by default a new figure's.
    """
    selected = get_attributions(result, target, "decision")
    steps = AdditiveSteps.from_attributions(selected, max_features, order)
    output_axis = OutputAxis(selected, link)
    paths = steps._replace(values=steps.values[:, ::-1]).path(selected.base_values)
    heights = np.broadcast_to(np.arange(len(steps.labels), -1, -1) - 0.5, paths.shape)
    ranks = evenly_spaced(len(selected), check_int("max_rows", max_rows))
    # In order of prediction, the highest would cover the rest.
    drawn = np.sort(np.argsort(selected.predictions)[ranks])
    colors = get_cmap(cmap, VALUE_CMAP)(Normalize()(selected.predictions))
    if labels is not None:
        colors = np.array(cycle_colors(None, len(selected)), object)
    opacity = np.clip(8 / len(drawn) ** 0.55, 0.15, 1) if alpha is None else alpha
    ax = row_axes(ax, steps.labels)

    def add_lines(rows: Any, **style: Any) -> None:
        lines = list(np.stack([paths[rows], heights[rows]], axis=-1))
        ax.add_collection(LineCollection(lines, rasterized=len(lines) > 200, **style))

    add_lines(drawn, colors=list(colors[drawn]), alpha=check_float("alpha", opacity, 0, 1), lw=1.1)
    if highlight is not None:
        add_lines(np.atleast_1d(np.arange(len(selected))[highlight]), colors=DARK, lw=2, ls="--")
    base = float(selected.base_values.mean())
    zero_line(ax, base)
    ax.set(xlim=pad_limits(paths.min(), paths.max(), 0.04, 0.04), ylim=(heights[0, 0], -0.5))
    output_axis.decorate(ax.xaxis)
    if labels is not None:
        legend(ax, list(zip(colors, labels, strict=True)))
    left_out = f"{len(drawn):,} of {len(selected):,} rows" * (len(drawn) < len(selected))
    which = "base values, on average" if np.ptp(selected.base_values) else "base value,"
    start = f"lines rise from the {which} {output_axis.text(base, float(np.ptp(paths)))}"
    caption(ax, f"{start}, to each prediction", left_out, sampling_note(selected))
    return ax
