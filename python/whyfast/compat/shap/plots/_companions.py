"""The further axes of shap's figures, which programs reach by their place in `figure.axes`."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.offsetbox import AnnotationBbox
from matplotlib.ticker import MaxNLocator

from whyfast._tables import Column, Table
from whyfast.plot._axes import SMALL, add_text, label_axis, legend, size_inches
from whyfast.plot._colors import MISSING, MUTED
from whyfast.plot._format import truncate_distinct
from whyfast.plot._points import Coloring, format_value

_GAP_INCHES = 0.2


def add_color_bar(ax: Any, colors: Any, label: str) -> Any:
    """Add a colour bar as the figure's next axes, beyond any keys of the rows."""
    keys = [x.get_window_extent().width for x in ax.artists if isinstance(x, AnnotationBbox)]
    pad = min((_GAP_INCHES + 1.2 * max(keys, default=0) / ax.figure.dpi) / size_inches(ax)[0], 0.4)
    bar = ax.figure.colorbar(colors, ax=ax, aspect=40, fraction=0.05, pad=pad, ticks=MaxNLocator(4))
    bar.outline.set_visible(False)
    bar.ax.tick_params(labelsize=9, length=2, color=MUTED)
    label_axis(bar.ax.yaxis, label)
    return bar


def add_value_bar(ax: Any, cmap: Any, label: str, table: Table) -> None:
    """Add the colour bar that the rows of a summary plot share."""
    bar = add_color_bar(ax, ScalarMappable(Normalize(0, 1), cmap), label)
    has_booleans = any(column.kind == "boolean" for column in table.schema.columns)
    ends = ["Low, False", "High, True"] if has_booleans else ["Low", "High"]
    bar.set_ticks([0, 1], labels=ends)
    bar.ax.yaxis.labelpad = -4 * len(ends[1])
    if any(np.isnan(table.column(i)).any() for i in range(table.width)):
        add_text(bar.ax, "● missing", (0, 0), (0, -14), xycoords="axes fraction", color=MISSING)


def add_feature_bar(ax: Any, column: Column, coloring: Coloring, cmap: Any) -> None:
    """Add the colour bar of one feature: in its own units, or with a block for each level."""
    if coloring.span is None:
        fills, labels = zip(*coloring.entries, strict=True)
        blocks = ScalarMappable(Normalize(-0.5, len(fills) - 0.5), ListedColormap(list(fills)))
        bar = add_color_bar(ax, blocks, column.name)
        bar.set_ticks(range(len(labels)), labels=truncate_distinct(labels, 16), **SMALL)
        return
    low, high = coloring.span
    bar = add_color_bar(
        ax, ScalarMappable(Normalize(low, high if high > low else low + 1), cmap), column.name
    )
    if column.kind == "date" or high == low:
        bar.set_ticks(
            [low, high], labels=[format_value(column, x, high - low) for x in (low, high)]
        )
    if coloring.entries:
        legend(ax, coloring.entries, column.name, loc="best")


def add_twin(ax: Any, shared: str) -> Any:
    """Add axes without marks over the given ones, which stay the current axes."""
    twin = ax.twinx() if shared == "x" else ax.twiny()
    twin.spines[:].set_visible(False)
    (twin.yaxis if shared == "x" else twin.xaxis).set_ticks([])
    ax.figure.sca(ax)
    return twin


def move_histogram(ax: Any) -> None:
    """Move the histogram of the rows, if there is one, to axes of its own."""
    twin = add_twin(ax, "x")
    for bars in [artist for artist in ax.collections if artist.get_gid() == "distribution"]:
        bars.remove()
        bars.set(transform=twin.get_xaxis_transform(), facecolor="black", alpha=0.12)
        twin.add_collection(bars, autolim=False)


def mark_on_twin(ax: Any, along: str, position: float, text: str) -> None:
    """Label a position as the one tick of a twin, above the axes or to their right."""
    twin = add_twin(ax, "y" if along == "x" else "x")
    axis = getattr(twin, f"{along}axis")
    axis.set_ticks([position], [text], **SMALL)
    axis.set_tick_params(length=0)
    follow = partial(_follow_limits, axis)
    follow(ax)
    ax.callbacks.connect(f"{along}lim_changed", follow)


def _follow_limits(axis: Any, ax: Any) -> None:
    axis.set_view_interval(*getattr(ax, f"get_{axis.axis_name}lim")(), ignore=True)
    axis.axes.autoscale(False, axis.axis_name)
