"""Actual against predicted outcomes, and the cumulative gains of a ranking."""

import numpy as np
from matplotlib.axes import Axes

from whyfast._base.typing import Floats
from whyfast._methods.calibration import Bins
from whyfast.plot._axes import caption, get_axes, label_axis, pad_limits
from whyfast.plot._colors import MUTED, PALETTE
from whyfast.plot._format import Z_95, format_number, format_percent

_GAIN_POINTS = 201


def calibration(bins: Bins, labels: tuple[str, str], ax: Axes | None = None) -> Axes:
    """Draw each bin's actual mean over its predicted one. `labels` names the two axes."""
    ax, margins = get_axes(ax), Z_95 * bins.bias_errors
    ax.errorbar(bins.predicted, bins.actual, margins, fmt="o", color=PALETTE[0], markersize=4)
    ends = np.concatenate([bins.predicted, bins.actual - margins, bins.actual + margins])
    low, high = pad_limits(ends.min(), ends.max(), 0.04, 0.04)
    ax.plot([low, high], [low, high], color=MUTED, linewidth=0.8, linestyle="--")
    ax.set(xlim=(low, high), ylim=(low, high))
    ax.locator_params(nbins=6)
    for axis, label in zip((ax.xaxis, ax.yaxis), labels, strict=True):
        axis.set_major_formatter(lambda value, _: format_number(value, high - low))
        label_axis(axis, label)
    caption(ax, "dashed: actual equals predicted", "lines are 95% intervals")
    return ax


def gains(rows: Floats, outcomes: Floats, labels: tuple[str, str], ax: Axes | None = None) -> Axes:
    """Draw the cumulative share of the outcomes over that of the rows."""
    ax, points = get_axes(ax), np.linspace(0, 1, _GAIN_POINTS)
    ax.plot(points, np.interp(points, rows, outcomes), color=PALETTE[0])
    ax.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle="--")
    for axis, label in zip((ax.xaxis, ax.yaxis), labels, strict=True):
        axis.set_major_formatter(lambda share, _: format_percent(share))
        label_axis(axis, label)
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    caption(ax, "dashed: a random order")
    return ax
