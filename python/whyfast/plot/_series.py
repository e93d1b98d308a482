"""The series plot: a network's attribution of each feature at each time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from whyfast.errors import InputError
from whyfast.nn._base.result import TensorAttribution
from whyfast.plot._axes import caption, get_axes, label_axis
from whyfast.plot._colors import DARK, CmapLike
from whyfast.plot._format import describe_method
from whyfast.plot._grid import draw_grid, label_cells
from whyfast.plot._inputs import check_type, sampling_note

_MAX_LINES, _MAX_NAMES = 12, 40


def series(
    result: TensorAttribution,
    *,
    feature_names: Sequence[str] | None = None,
    times: Any = None,
    cmap: CmapLike = None,
    key: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a row for each feature along time: its attributions in colour, and its values as a line.

    Args:
        result: The attributions of one series.
        feature_names: The features' names; by default those of its frame.
        times: The time of each step; by default the index of its frame.
        cmap: The colours from negative through zero to positive.
        key: Whether to show the scale of colours.
        ax: The axes to draw on; by default a new figure's.
    """
    axes = check_type(result, TensorAttribution, "series").series
    if axes is None or result.predictions.size != 1:
        raise InputError("series shows one input of steps and features. Choose one with result[0].")

    def by_feature(cells: NDArray[Any]) -> NDArray[Any]:
        return np.moveaxis(cells.reshape(result.input_shape), axes.time_axis, 1)

    values = by_feature(result.values)
    count, steps = values.shape
    if feature_names is None:
        feature_names = axes.feature_names or [f"x{j}" for j in range(count)]
    if times is None:
        times = axes.times[0] if axes.times else np.arange(steps)
    if (len(feature_names), len(times)) != values.shape:
        raise InputError(
            f"The series has {count:,} features and {steps:,} steps, but there are "
            f"{len(feature_names):,} feature_names and {len(times):,} times."
        )
    ax = get_axes(ax, 8.5, 1.5 + min(0.55 * count, 7))
    draw_grid(ax, values, cmap, key=key)
    if result.inputs is not None and count <= _MAX_LINES:
        for row, line in enumerate(by_feature(result.inputs).astype(float)):
            heights = (line - (line.min() + line.max()) / 2) / (np.ptp(line) or 1)
            ax.plot(row - 0.8 * heights, color=DARK, linewidth=0.8, scalex=False, scaley=False)
    label_cells(ax.yaxis, list(feature_names), max_labels=_MAX_NAMES, width=30)
    label_cells(ax.xaxis, _format_times(np.asarray(times)), max_labels=8, width=25)
    label_axis(ax.xaxis, "time")
    caption(ax, describe_method(result), sampling_note(result))
    return ax


def _format_times(times: NDArray[Any]) -> list[str]:
    if times.dtype.kind == "M":
        return [text.replace("T", " ") for text in np.datetime_as_string(times, "auto").tolist()]
    return [f"{time:g}" if isinstance(time, float) else str(time) for time in times.tolist()]
