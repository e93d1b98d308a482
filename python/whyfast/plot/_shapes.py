"""The shapes of an additive model: a curve or bars for each feature, a heat map for each pair."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from whyfast._base.typing import Floats
from whyfast._base.validation import check_int
from whyfast.glassbox._boosting.shapes import FeatureBins, Shape, Shapes
from whyfast.plot._axes import caption, colorbar, get_axes, label_axis, legend, pad_limits, panels
from whyfast.plot._colors import DIVERGING, MUTED, cycle_colors
from whyfast.plot._feature_axis import HISTOGRAM_HEIGHT, FeatureAxis, is_sortable
from whyfast.plot._format import describe_output
from whyfast.plot._inputs import check_type, output_index

_MAX_LEVELS = 24
_BAND = 2.365
"""The 97.5% quantile of Student's t for eight bags."""


def shapes(
    result: Shapes, *, terms: Any = None, max_terms: int = 9, target: Any = None, ax: Any = None
) -> Any:
    """Draw the shapes of an explainable boosting model, with 95% bands and the data's density.

    Args:
        result: The `summary_` of such a model.
        terms: One term or a list of them, each a name or a pair of names. By default the most
            important.
        max_terms: The maximum number of panels.
        target: The class to show. By default curves show all classes, and pairs the last.
        ax: The axes to draw on, one for each panel; by default a new figure's.
    """
    order = check_type(result, Shapes, "shapes").importance().order()
    keys = order if terms is None else terms if isinstance(terms, list) else [terms]
    shown = [result[key] for key in keys][: check_int("max_terms", max_terms)]
    every = range(len(result.output_names))
    outputs = list(every) if target is None else [output_index(result, target)]
    size = (6.5, 4.2) if len(shown) == 1 else (4.0, 3.0)
    grid = panels(ax, len(shown), 3, *size)
    label = describe_output(result, target) if target is not None else result.output_label
    for term, panel in zip(shown, grid, strict=True):
        if len(term.bins) == 1:
            _draw_feature(get_axes(panel), term, outputs)
            label_axis(panel.yaxis, label)
        else:
            name = describe_output(result, result.output_names[outputs[-1]])
            _draw_pair(get_axes(panel), term, outputs[-1], name)
    curves = [panel for term, panel in zip(shown, grid, strict=True) if len(term.bins) == 1]
    if curves:
        # One scale shows at a glance which terms matter.
        low, high = np.array([panel.dataLim.intervaly for panel in curves]).T
        for panel in curves:
            panel.set_ylim(pad_limits(low.min(), high.max(), 0.05 + HISTOGRAM_HEIGHT, 0.05))
        if len(outputs) > 1:
            colors = cycle_colors(None, len(outputs))
            legend(curves[0], [*zip(colors, result.output_names, strict=True)], "class", loc="best")
    return grid


def _draw_feature(ax: Axes, term: Shape, outputs: list[int]) -> None:
    axis, bins, points = _feature_axis(term, 0)
    discrete = axis.is_discrete(points)
    edges = np.append(axis.low, _upper_edges(term.bins[0], axis, bins[~discrete]))
    for i, (output, color) in enumerate(
        zip(outputs, cycle_colors(None, len(outputs)), strict=True)
    ):
        scores, margins = term.scores[bins, output], _BAND * term.standard_errors[bins, output]
        if not discrete.all():
            steps, band = scores[~discrete], margins[~discrete]
            ax.stairs(steps, edges, baseline=None, color=color, linewidth=1.5)
            ax.stairs(steps + band, edges, baseline=steps - band, fill=True, color=color, alpha=0.2)
        x = axis.shifted(axis.position(points[discrete]), 0.6 * ((i + 0.5) / len(outputs) - 0.5))
        if len(x):
            ax.errorbar(x, scores[discrete], margins[discrete], fmt="o", ms=4, color=color, lw=1)
    ax.axhline(0, color=MUTED, linewidth=0.8, zorder=0.8)
    axis.decorate(ax.xaxis)
    axis.histogram(ax, points, term.shares[bins])
    caption(ax, axis.note, _hidden_levels(term, 0, len(bins)))


def _draw_pair(ax: Axes, term: Shape, output: int, label: str) -> None:
    (x_axis, x_bins, x_points), (y_axis, y_bins, y_points) = (
        _feature_axis(term, i) for i in (0, 1)
    )
    cells = np.ix_(term.indices[0][x_bins], term.indices[1][y_bins])
    # A cell without training rows holds an extrapolation, which would dominate the colours.
    scores = np.where(term.shares > 0, term.scores[..., output], np.nan)[cells]
    limit = float(np.nan_to_num(np.abs(scores)).max()) or 1.0
    x, x_order = _cell_edges(term.bins[0], x_axis, x_bins, x_points)
    y, y_order = _cell_edges(term.bins[1], y_axis, y_bins, y_points)
    # Each cell has two edges, so every other row and column of the mesh is a gap.
    mesh = np.full((len(y) - 1, len(x) - 1), np.nan)
    mesh[::2, ::2] = scores[np.ix_(x_order, y_order)].T
    colors = ax.pcolormesh(x, y, mesh, cmap=DIVERGING, norm=Normalize(-limit, limit))
    colors.set_rasterized(True)
    ax.set_facecolor("#F0F0F0")
    x_axis.decorate(ax.xaxis)
    y_axis.decorate(ax.yaxis)
    colorbar(ax, colors, label)
    hidden = [_hidden_levels(term, i, len(bins)) for i, bins in enumerate((x_bins, y_bins))]
    caption(ax, "grey cells have no rows" * bool(np.isnan(scores).any()), *hidden)


def _feature_axis(term: Shape, side: int) -> tuple[FeatureAxis, Any, Floats]:
    """Return the axis of one of a term's features, the bins to draw, and a value in each."""
    feature, indices = term.bins[side], term.indices[side]
    shares = np.moveaxis(term.shares, side, 0).reshape(term.shares.shape[side], -1).sum(axis=1)
    bins = np.flatnonzero(shares[indices] > 0)
    if not feature.column.is_categorical:
        low, high = feature.extremes
        edges = np.r_[low, feature.values, high]
        lows = edges[:-1] + (feature.column.kind == "integer") * (np.arange(len(edges) - 1) > 0)
        points = np.append(lows / 2 + edges[1:] / 2, np.nan)[bins]
        return (
            FeatureAxis(feature.column, np.r_[points, low, high], False, compress=True),
            bins,
            points,
        )
    bins = bins[bins != len(feature.values)]
    bins = np.sort(bins[np.argsort(-shares[indices[bins]], kind="stable")[:_MAX_LEVELS]])
    if is_sortable(feature.column, len(bins)):
        heights = term.scores[bins, -1] if len(term.bins) == 1 else indices[bins]
        bins = bins[np.argsort(heights, kind="stable")]
    points = np.r_[feature.values, np.nan, np.nan][bins]
    return FeatureAxis(feature.column, points, True, pool=False), bins, points


def _upper_edges(feature: FeatureBins, axis: FeatureAxis, bins: Any) -> Floats:
    """Return where numeric bins end. A cut of integers lies halfway to the next one."""
    cuts = feature.values + 0.5 * (feature.column.kind == "integer")
    return np.append(cuts, axis.high)[bins] if axis.levels is None else np.empty(0)


def _cell_edges(
    feature: FeatureBins, axis: FeatureAxis, bins: Any, points: Floats
) -> tuple[Floats, Any]:
    """Return the two edges of each bin from left to right, and the bins' order."""
    positions, numeric = axis.position(points), ~axis.is_discrete(points)
    edges = np.column_stack([axis.shifted(positions, side) for side in (-0.48, 0.48)])
    upper = _upper_edges(feature, axis, bins[numeric])
    edges[numeric] = np.column_stack([np.append(axis.low, upper)[:-1], upper])
    order = np.argsort(positions, kind="stable")
    return edges[order].ravel(), order


def _hidden_levels(term: Shape, side: int, n_shown: int) -> str:
    column = term.bins[side].column
    is_cut = column.is_categorical and n_shown >= _MAX_LEVELS and len(column.levels) > n_shown
    return f"{n_shown} of {len(column.levels):,} levels of {column.name}" * is_cut
