"""The plot of weak slices."""

import numpy as np
from matplotlib.axes import Axes

from whyfast._base.validation import check_int
from whyfast._methods.slices.result import Slice, Slices
from whyfast._results.result import format_count
from whyfast.plot._axes import PLAIN, add_text, caption, label_axis, row_axes
from whyfast.plot._bar import draw_intervals
from whyfast.plot._colors import DARK, MUTED, PALETTE, Color
from whyfast.plot._format import Z_95, format_number, format_percent, truncate
from whyfast.plot._inputs import check_type
from whyfast.plot._text_table import premise_lines

_CONDITION_WIDTH = 48


def slices(
    result: Slices, *, max_slices: int = 10, color: Color = PALETTE[4], ax: Axes | None = None
) -> Axes:
    """Draw each weak slice's loss as a bar, with its held-out loss, beside that of all rows.

    Args:
        result: The slices.
        max_slices: The maximum number of slices to show.
        color: The colour of the bars.
        ax: The axes to draw on; by default a new figure's.
    """
    shown = check_type(result, Slices, "slices").items[: check_int("max_slices", max_slices)]
    lines = max([2, *(len(item.conditions) for item in shown)])
    ax = row_axes(ax, [""] * max(len(shown), 1), width=9, row=0.15 * lines + 0.15)
    rows = np.arange(len(shown))
    ax.set_yticks(rows, [*map(_label, shown)], fontsize=8, **PLAIN)
    losses, held_out, errors = (
        np.array([getattr(item, name) for item in shown])
        for name in ("loss", "held_out_loss", "standard_error")
    )
    margins = Z_95 * np.nan_to_num(errors)
    ax.barh(rows, losses, 0.6, color=color, linewidth=0)
    ax.plot(held_out, rows, "o", color=DARK, markersize=3.5)
    draw_intervals(ax, rows, held_out, margins)
    ax.axvline(result.loss, color=MUTED, linewidth=1, linestyle="--")
    ends = np.maximum(losses, held_out + margins)
    for row, (item, end) in enumerate(zip(shown, ends, strict=True)):
        add_text(ax, _figures(item), (end, row), (6, 0), fontsize=8)
    if not shown:
        add_text(ax, "no weak slice was confirmed", (result.loss, 0), (6, 0))
    ax.set_xlim(0, 1.45 * ends.max() if shown else 3 * result.loss or 1)
    label_axis(ax.xaxis, f"mean {result.metric}")
    caption(
        ax,
        f"dashed: all {format_count(result.rows, 'row')}",
        "dots: held-out rows, with 95% intervals" * bool(shown),
        f"the worst {len(shown)} of {len(result)} slices" * (len(shown) < len(result)),
    )
    return ax


def _label(item: Slice) -> str:
    lines = premise_lines(item.conditions).split("\n")
    return "\n".join(truncate(line, _CONDITION_WIDTH) for line in lines)


def _figures(item: Slice) -> str:
    bias = "" if np.isnan(item.bias) else f", bias {format_number(item.bias, signed=True)}"
    size = f"{format_count(item.rows, 'row')} ({format_percent(item.coverage)})"
    return f"{format_number(item.ratio)}×{bias}\n{size}"
