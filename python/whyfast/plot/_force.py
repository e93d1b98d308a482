"""The force plot, for one row or stacked for many."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from whyfast._results.attribution import Attribution
from whyfast.plot._axes import (
    add_text,
    caption,
    get_axes,
    legend,
    pad_limits,
    size_inches,
)
from whyfast.plot._colors import DARK, FAINT, MUTED, OTHER, SIGN_COLORS, Color, cycle_colors
from whyfast.plot._format import format_number, truncate, wrap_label
from whyfast.plot._inputs import clipping_note, get_attributions, sampling_note
from whyfast.plot._output_axis import Link, OutputAxis
from whyfast.plot._ranking import Order
from whyfast.plot._row_order import RowBins, RowOrder
from whyfast.plot._waterfall import AdditiveSteps


def force(
    result: Attribution,
    *,
    max_features: int | None = 6,
    order: Order = "importance",
    row_order: RowOrder = "prediction",
    target: Any = None,
    link: Link = "identity",
    colors: Sequence[Color] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a force plot: contributions that meet at the prediction; stacked for many rows.

    Args:
        result: Attributions.
        max_features: The maximum number of features to show; the others are summed by sign.
        order: "importance", "table", or the names or positions of the features to show.
        row_order: "prediction", "similarity", "table", or the rows' positions.
        target: The output to show, if there are several.
        link: "logit" writes log-odds as probabilities, and "log" the log scale as predictions.
        colors: For one row, the positive and negative colour; for many, those of the features.
        ax: The axes to draw on; by default a new figure's.
    """
    selected = get_attributions(result, target, "force")
    steps = AdditiveSteps.from_attributions(selected, max_features, order, by_sign=True)
    output_axis = OutputAxis(selected, link)
    if len(selected) == 1:
        sign_colors = cycle_colors(colors or SIGN_COLORS, 2)
        return _draw_single_row(get_axes(ax, 10, 2.9), selected, steps, output_axis, sign_colors)
    bins = RowBins.from_order(selected, steps.values, row_order, 160)
    fills = [*cycle_colors(colors, steps.n_features), OTHER, FAINT, MUTED]
    ax = get_axes(ax, 9, 4.2)
    base = bins.means(selected.base_values)
    for part in (np.maximum(steps.values, 0), np.minimum(steps.values, 0)):
        levels = np.cumsum(np.column_stack([base, bins.means(part)]), axis=1).T
        for inner, outer, fill in zip(levels, levels[1:], fills, strict=False):
            ax.stairs(outer, bins.edges, baseline=inner, fill=True, color=fill, linewidth=0)
    ax.stairs(bins.means(selected.predictions), bins.edges, baseline=None, color=DARK, lw=1.5)
    ax.use_sticky_edges = False
    ax.set_xlim(0, bins.edges[-1])
    bins.decorate(ax, selected.table.index)
    output_axis.decorate(ax.yaxis)
    legend(ax, [(DARK, "prediction"), *zip(fills, steps.labels, strict=False)])
    hint = "what raises the output is stacked above the base value, what lowers it below"
    caption(ax, hint, bins.note, sampling_note(selected))
    return ax


def _draw_single_row(
    ax: Axes, row: Attribution, steps: AdditiveSteps, output_axis: OutputAxis, colors: list[Color]
) -> Axes:
    values, base, prediction = steps.values[0], row.base_values[0], row.predictions[0]
    # The strongest forces on either side touch the prediction.
    positive, negative = np.flatnonzero(values > 0)[::-1], np.flatnonzero(values < 0)
    arrows = np.concatenate([positive, negative])
    edges = prediction - values[positive].sum() + np.append(0, np.abs(values[arrows]).cumsum())
    left, right = pad_limits(min(edges[0], base), max(edges[-1], base), 0.06, 0.06)
    # Labels stand at equal distances and are joined to their arrows, so they never collide.
    spacing = (right - left) / max(len(arrows), 1)
    max_chars = max(int(size_inches(ax)[0] * 15 / max(len(arrows), 1)), 8)
    for slot, i in enumerate(arrows):
        start, end, color = edges[slot], edges[slot + 1], colors[int(values[i] < 0)]
        slant = np.sign(values[i]) * min(0.006 * (right - left), end - start)
        front, back = (end, start) if values[i] > 0 else (start, end)
        corners = [(back - slant, 0), (front - slant, 0), (front, 0.5)]
        outline = [*corners, *((x, 1) for x, _ in corners[1::-1]), (back, 0.5)]
        ax.add_patch(Polygon(outline, facecolor=color, edgecolor="white", linewidth=1))
        middle = left + (slot + 0.5) * spacing
        ax.plot([(start + end) / 2, middle], [-0.05, -0.75], color=color, linewidth=0.7)
        value_text = output_axis.step_text(values[i])
        margin = steps.margins[i] * (np.exp(values[i]) if output_axis.has_factors else 1)
        value_text += f" ± {format_number(margin)}" if margin else ""
        add_text(ax, value_text, (middle, -0.75), (0, -8), ha="center", color=color, weight="bold")
        name, equals, value = steps.labels[i].rpartition(" = ")
        label = wrap_label(steps.labels[i], max_chars)
        if equals and len(steps.labels[i]) > max_chars:
            label = f"{wrap_label(name, max_chars)}\n= {truncate(value, max_chars - 2)}"
        add_text(ax, label, (middle, -0.75), (0, -15), ha="center", va="top", fontsize=8.5)
    ax.vlines([prediction, base], [0, 1], [1.25, 2.05], colors=[DARK, MUTED], linewidth=1, zorder=1)
    background = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    text = f"prediction {output_axis.text(prediction, right - left)}"
    add_text(ax, text, (prediction, 1.25), (0, 7), ha="center", weight="bold", bbox=background)
    text = f"base value {output_axis.text(base, right - left)}"
    add_text(ax, text, (base, 2.05), (0, 6), ha="center", color=MUTED)
    ax.set(xlim=(left, right), ylim=(-2.8, 2.6), yticks=[])
    ax.spines["left"].set_visible(False)
    output_axis.decorate(ax.xaxis)
    caption(ax, "± gives 95% intervals" * bool(steps.margins.any()), clipping_note(row))
    return ax
