"""The share of rows that reverse each feature's direction, and the curve of the worst row."""

import numpy as np
from matplotlib.axes import Axes

from whyfast._base.typing import Floats
from whyfast._methods.monotonicity.result import Counterexample, Monotonicity
from whyfast._results.importance import format_rows_used
from whyfast.plot._axes import add_text, caption, get_axes, label_axis, row_axes
from whyfast.plot._bar import label_bar_end
from whyfast.plot._colors import MUTED, PALETTE, POSITIVE
from whyfast.plot._feature_axis import FeatureAxis
from whyfast.plot._format import (
    describe_output,
    format_feature_number,
    format_number,
    format_percent,
    truncate,
)
from whyfast.plot._inputs import check_type
from whyfast.plot._ranking import Order, Ranking
from whyfast.plot._side_panel import side_panel

_ARROWS = {"up": "↑", "down": "↓", "flat": "→"}


def monotonicity(
    result: Monotonicity,
    *,
    max_features: int | None = 15,
    order: Order = "importance",
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of rows that reverse each feature's direction, beside the worst row's curve.

    A single feature that reverses, such as `result["age"]`, gets that curve in full. The options
    are those of `bar`.
    """
    check_type(result, Monotonicity, "monotonicity")
    if len(result) == 1 and result.counterexamples[0] is not None:
        return _draw_counterexample(result, result.counterexamples[0], ax)
    ranking = Ranking.from_scores(result.feature_names, result.shares, max_features, order)
    shown = result[ranking.shown]
    arrows = (_ARROWS[direction] for direction in shown.directions)
    labels = [f"{name} {arrow}" for name, arrow in zip(shown.feature_names, arrows, strict=True)]
    ax = row_axes(ax, labels, width=9, row=0.46)
    ax.barh(range(len(shown)), shown.shares, 0.55, color=POSITIVE, linewidth=0)
    for row, (share, verdict) in enumerate(zip(shown.shares, shown.verdicts, strict=True)):
        label_bar_end(
            ax, verdict if shown.holds[row] else format_percent(share), (share, row), False
        )
    ax.set_xlim(0, 1.2)
    ax.set_xticks(ticks := np.linspace(0, 1, 5), map(format_percent, ticks))
    label_axis(ax.xaxis, "share of rows that reverse the direction")
    caption(ax, format_rows_used(result.rows, result.total_rows), ranking.note)
    if not shown.holds.all():
        panel = side_panel(ax, f"the worst row's {describe_output(result)}", width=1.1)
        for row, worst in enumerate(shown.counterexamples):
            if worst is not None:
                _draw_small_curve(panel, row, worst)
    return ax


def _draw_small_curve(panel: Axes, row: int, worst: Counterexample) -> None:
    """Draw a curve over the ranks of its points, in the left part of a row."""
    heights = (worst.curve - worst.curve.min()) / (np.ptp(worst.curve) or 1)
    _draw_curve(panel, np.linspace(0.02, 0.45, len(heights)), row + 0.36 - 0.72 * heights, worst)
    low, high = (_format_value(worst, end) for end in worst.ends)
    change = format_number(worst.outputs[1] - worst.outputs[0], signed=True)
    add_text(panel, f"{change} from {low} to {high}", (0.5, row), (0, 0), color=MUTED, fontsize=8)


def _draw_counterexample(result: Monotonicity, worst: Counterexample, ax: Axes | None) -> Axes:
    ax = get_axes(ax)
    is_ranked = worst.column.is_categorical or bool((np.diff(worst.points) < 0).any())
    axis = FeatureAxis(worst.column, worst.points, is_ranked, pool=False, compress=True)
    _draw_curve(ax, axis.position(worst.points), worst.curve, worst)
    axis.decorate(ax.xaxis)
    label_axis(ax.yaxis, describe_output(result))
    share = f"{format_percent(result.shares[0])} of rows do not always go {result.directions[0]}"
    caption(ax, share, f"the worst is {worst!r}", axis.note)
    return ax


def _draw_curve(ax: Axes, x: Floats, y: Floats, worst: Counterexample) -> None:
    first, last = worst.ends
    ax.plot(x, y, color=PALETTE[0], linewidth=1)
    ax.plot(x[first : last + 1], y[first : last + 1], color=POSITIVE, linewidth=1.6)
    ax.plot(x[[first, last]], y[[first, last]], "o", color=POSITIVE, markersize=3.5, gid="reversal")


def _format_value(worst: Counterexample, end: int) -> str:
    value, (low, high) = float(worst.points[end]), worst.points[list(worst.ends)]
    if worst.column.kind == "float":
        return format_feature_number(value, 10 * abs(high - low))
    return truncate(worst.column.text(value), 14)
