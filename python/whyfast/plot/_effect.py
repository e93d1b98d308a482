"""The partial dependence (PDP), ICE and ALE plot of one feature, or the map of two."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from whyfast._base.validation import check_choice, check_float, check_int
from whyfast._methods.effects.result import Effect, EffectAxis
from whyfast._results.importance import format_rows_used
from whyfast.plot._axes import caption, colorbar, get_axes, label_axis, legend, pad_limits
from whyfast.plot._colors import (
    DIVERGING,
    MUTED,
    PALETTE,
    SEQUENTIAL,
    CmapLike,
    Color,
    cycle_colors,
    get_cmap,
)
from whyfast.plot._curves import Curve, align_levels, draw_distribution, remember, take_back
from whyfast.plot._feature_axis import HISTOGRAM_HEIGHT, LEVEL_WIDTH, FeatureAxis
from whyfast.plot._format import describe_output, truncate_distinct
from whyfast.plot._inputs import check_type, output_index
from whyfast.plot._row_order import evenly_spaced


def effect(
    result: Effect,
    *,
    individual: bool | int = True,
    average: bool = True,
    centered: bool = False,
    distribution: Literal["histogram", "rug"] | None = "histogram",
    target: Any = None,
    color: Color = None,
    cmap: CmapLike = None,
    alpha: float = 0.15,
    label: str | None = None,
    compress_tails: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a partial dependence (PDP), ICE or ALE curve with its 95% band, or a map of a pair.

    Args:
        result: One effect, such as `partial_dependence(...)["age"]` or `ale(...)["age", "job"]`.
        individual: How many ICE curves to draw, if the result has them; True is 100.
        average: Whether to draw the mean curve.
        centered: Whether every curve starts at zero.
        distribution: How the bottom of the plot shows the data; a rug marks the deciles.
        target: The output to show. By default, a curve for each; a map needs one.
        color: The curve's colour, or one for each output.
        cmap: A map's colours.
        alpha: The opacity of the ICE curves.
        label: The curve's name in a key.
        compress_tails: Whether a numeric axis becomes logarithmic where the values have long tails.
        ax: The axes to draw on; by default a new figure's. Curves of the same feature that are
            there already stay, and all share the limits and a key.
    """
    check_type(result, Effect, "effect")
    if distribution is not None:
        check_choice("distribution", distribution, ("histogram", "rug"))
    if target is not None or len(result.axes) == 2 or len(result.output_names) > len(PALETTE):
        result = result.for_output(result.output_names[output_index(result, target)])
    n_levels = len(result.axes[0].numbers) * result.axes[0].is_categorical
    ax = get_axes(ax, float(np.clip(0.2 * n_levels + 1, 6.4, 16)), 4 + label_inches([result]))
    result = result.centered() if centered else result
    is_relative = result.kind == "ale" or centered
    quantity = ("effect on the " if is_relative else "mean ") + describe_output(result)
    notes = [result.title.lower(), format_rows_used(result.rows, result.total_rows)]
    if len(result.axes) == 2:
        caption(ax, *notes, _draw_map(ax, result, quantity, cmap))
        return ax

    (axis,), count = result.axes, len(result.output_names)
    earlier = take_back(ax, axis)
    colors = cycle_colors(None, len(earlier) + count)[len(earlier) :]
    if color is not None:
        colors = cycle_colors(color if isinstance(color, list) else [color], count)
    values = result.values.reshape(-1, count)
    interval, ice = np.reshape(result.interval(), (2, -1, count)), np.zeros((0, *values.shape))
    if result.individual is not None and individual:
        max_curves = 100 if individual is True else check_int("individual", individual)
        rows = evenly_spaced(len(result.individual), max_curves)
        ice = result.individual[rows].reshape(-1, *values.shape)
        notes.append(f"thin lines are {len(ice):,} single rows")
    notes.append("with 95% intervals" * bool(average and (result.standard_errors > 0).any()))
    prefix = "" if label is None else f"{label}, "
    names = [label] if count == 1 else [f"{prefix}{name}" for name in result.output_names]
    alpha = check_float("alpha", alpha, 0, 1)
    curves = earlier + [
        Curve(axis, values[:, i], interval[..., i], ice[..., i], colors[i], alpha, average, name)
        for i, name in enumerate(names)
    ]
    before = set(ax.get_children())
    notes += _draw_curves(ax, curves, distribution, compress_tails)
    if is_relative:
        ax.axhline(0, color=MUTED, linewidth=0.8, zorder=0.8)
    named = ax.get_ylabel().replace("\n", " ").split("; ") if earlier else []
    label_axis(ax.yaxis, "; ".join(dict.fromkeys([*named, quantity])))
    caption(ax, *notes)
    remember(ax, curves, set(ax.get_children()) - before)
    if len(curves) > 1 or label is not None:
        legend(ax, [(x.color, x.name or f"curve {i}") for i, x in enumerate(curves, 1)])
    return ax


def _draw_curves(
    ax: Axes, curves: list[Curve], distribution: str | None, compress_tails: bool
) -> list[str]:
    """Draw curves on an axis that holds them all, and return captions."""
    notes: list[str] = []
    if is_categorical := curves[0].axis.is_categorical:
        curves, notes = align_levels(ax, curves)
    numbers = np.sort(np.concatenate([curve.axis.numbers for curve in curves]))
    column = curves[0].axis.column
    x_axis = FeatureAxis(column, numbers, is_categorical, pool=False, compress=compress_tails)
    for i, curve in enumerate(curves):
        curve.draw(ax, x_axis, shift=(i - (len(curves) - 1) / 2) * 0.5 / len(curves))
    if distribution is not None:
        draw_distribution(ax, x_axis, curves[0].axis, distribution)
    extent = np.array([curve.extent() for curve in curves])
    below = 0.06 + 1.2 * HISTOGRAM_HEIGHT * bool(distribution)
    ax.set_ylim(pad_limits(extent.min(), extent.max(), below, 0.06))
    x_axis.decorate(ax.xaxis)
    return [*notes, x_axis.note]


def _feature_axis(axis: EffectAxis) -> FeatureAxis:
    return FeatureAxis(axis.column, axis.numbers, axis.is_categorical, pool=False)


def _draw_map(ax: Axes, result: Effect, label: str, cmap: CmapLike) -> str:
    """Draw a cell around each grid point, and return a caption."""
    first, second = result.axes
    x_axis, y_axis = _feature_axis(first), _feature_axis(second)
    positions = x_axis.position(first.numbers), y_axis.position(second.numbers)
    # Every other cell is a gap, which only slots give a width.
    cells = np.full(2 * np.array(result.values.shape) - 1, np.nan)
    cells[::2, ::2] = result.values[np.ix_(*map(np.argsort, positions))]
    is_signed, limit = result.kind == "ale", float(np.abs(result.values).max() or 1)
    mesh = ax.pcolormesh(
        x_axis.cell_edges(first.numbers),
        y_axis.cell_edges(second.numbers),
        cells.T,
        cmap=get_cmap(cmap, DIVERGING if is_signed else SEQUENTIAL),
        norm=Normalize(-limit, limit) if is_signed else None,
        rasterized=True,
    )
    colorbar(ax, mesh, label)
    empty = np.zeros((0, 2), int) if result.support is None else np.argwhere(result.support == 0)
    if len(empty):
        middles = [(p[1:] + p[:-1])[i] / 2 for p, i in zip(positions, empty.T, strict=True)]
        ax.plot(*middles, "x", color=MUTED, markersize=4, markeredgewidth=0.8)
    x_axis.decorate(ax.xaxis)
    y_axis.decorate(ax.yaxis)
    return "× marks where no rows lie" * bool(len(empty))


def label_inches(chosen: Sequence[Effect]) -> float:
    """Return the height that rotated level labels may take."""
    axes = (item.axes[0] for item in chosen if item.axes[0].is_categorical)
    labels = (label for axis in axes for label in truncate_distinct(axis.texts, LEVEL_WIDTH))
    return 0.06 * max(map(len, labels), default=3)
