"""Plots of TCAV scores and of network dissection."""

import numpy as np
from matplotlib.axes import Axes

from whyfast._base.validation import check_int
from whyfast._results.result import format_count
from whyfast.nn._concepts.concept_results import ConceptScores, Dissection
from whyfast.plot._axes import add_text, caption, label_axis, legend, row_axes, zero_line
from whyfast.plot._colors import DARK, MUTED, OTHER, PALETTE, cycle_colors
from whyfast.plot._format import Z_95
from whyfast.plot._inputs import check_type


def concept_scores(result: ConceptScores, *, ax: Axes | None = None) -> Axes:
    """Plot each concept's effect as a bar, hollow unless significant, beside its TCAV score.

    The score counts only signs, so a negligible effect can have a score of 1.

    Args:
        result: The TCAV scores.
        ax: The axes to draw on; by default those of a new figure.
    """
    layers = check_type(result, ConceptScores, "concept_scores").layers
    ax = row_axes(ax, [*map(str, result.concepts)], width=8.5, row=0.2 + 0.22 * len(layers))
    colors, height = cycle_colors(None, len(layers)), 0.76 / len(layers)
    margins = Z_95 * np.nan_to_num(result.standard_errors)
    reach = 1.05 * float((np.abs(result.effects) + margins).max()) or 1
    for i, color in enumerate(colors):
        positions = np.arange(len(result.concepts)) + (i - (len(layers) - 1) / 2) * height
        fills = [color if is_significant else "none" for is_significant in result.significant[:, i]]
        effects = result.effects[:, i]
        ax.barh(positions, effects, 0.85 * height, color=fills, edgecolor=color)
        ax.hlines(positions, effects - margins[:, i], effects + margins[:, i], DARK, linewidth=1)
        columns = (result.scores[:, i], result.p_values[:, i], result.accuracies[:, i])
        for position, score, p, accuracy in zip(positions, *columns, strict=True):
            test = "p < 0.001" if p < 0.001 else f"p = {p:.2g}"
            text = f"score {score:.2f}, {test}, accuracy {accuracy:.0%}"
            add_text(ax, text, (reach, position), (4, 0), color=MUTED, fontsize=8)
    zero_line(ax)
    ax.set_xlim(-reach, reach)
    entries = [(color, f"layer {name!r}") for color, name in zip(colors, layers, strict=True)]
    legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
    label_axis(ax.xaxis, f"effect of the concept on the {result.output_label}")
    caption(ax, f"filled bars are significant at {result.alpha:g}", "lines are 95% intervals")
    return ax


def dissection(result: Dissection, *, max_concepts: int = 20, ax: Axes | None = None) -> Axes:
    """Plot each channel's IoU as a dot, in a row for each concept. Detectors are coloured.

    Args:
        result: The overlaps.
        max_concepts: How many concepts to show, from the best matched down.
        ax: The axes to draw on; by default those of a new figure.
    """
    iou, detectors = check_type(result, Dissection, "dissection").iou, result.detectors
    shown = np.argsort(-iou.max(axis=0), kind="stable")[: check_int("max_concepts", max_concepts)]
    ax = row_axes(ax, [str(result.concepts[i]) for i in shown])
    spread = np.random.default_rng(0).uniform(-0.2, 0.2, len(iou))
    for row, i in enumerate(shown):
        channels = detectors.get(result.concepts[i], [])
        ax.scatter(iou[:, i], row + spread, s=12, color=OTHER, linewidths=0)
        ax.scatter(iou[channels, i], row + spread[channels], s=24, color=PALETTE[0], linewidths=0)
        if channels:
            text = f"channel {channels[0]}" + f" and {len(channels) - 1:,} more" * (
                len(channels) > 1
            )
            add_text(ax, text, (iou[:, i].max(), row), (8, 0), fontsize=8)
    zero_line(ax, result.least_iou)
    reach = max(float(iou.max()), 2 * result.least_iou, 0.01)
    ax.set_xlim(-0.02 * reach, 1.25 * reach)
    label_axis(ax.xaxis, f"overlap (IoU) with each channel of layer {result.layer!r}")
    hidden = len(result.concepts) - len(shown)
    caption(ax, "detectors are blue", f"{format_count(hidden, 'concept')} not shown" * bool(hidden))
    return ax
