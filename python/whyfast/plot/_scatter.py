"""The dependence (scatter) plot: one feature's attributions against its values."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize

from whyfast._base.typing import Floats, Integers
from whyfast._base.validation import check_float
from whyfast._results.attribution import Attribution, Interactions
from whyfast._tables import Column, Table, find_column
from whyfast._tables.table import CHUNK_CELLS
from whyfast.errors import InputError
from whyfast.plot._axes import SMALL, caption, colorbar, get_axes, label_axis, legend, pad_limits
from whyfast.plot._bar import INTERVAL_NOTE
from whyfast.plot._colors import MUTED, NEGATIVE, OTHER, VALUE_CMAP, CmapLike, Color, get_cmap
from whyfast.plot._feature_axis import HISTOGRAM_HEIGHT, FeatureAxis
from whyfast.plot._format import Z_95, describe_output
from whyfast.plot._inputs import feature_index, get_attributions, sampling_note, select_output
from whyfast.plot._points import (
    Coloring,
    dot_area,
    format_value,
    scatter_dots,
    shuffle_rows,
    visible_dots,
)
from whyfast.plot._row_order import evenly_spaced

MAX_COLORED_LEVELS = 7
_DOT_GRID = (260, 180)
_MAX_INTERVALS = 500
_SCORED_ROWS = 4000
_BIN_ROWS = 50
_GROUPS = 6
_MIN_INTERACTION_SCORE = 0.1


def scatter(
    result: Attribution | Interactions,
    feature: str | int | None = None,
    *,
    color_by: str | int | bool | None = True,
    target: Any = None,
    color: Color = NEGATIVE,
    cmap: CmapLike = None,
    key: bool = True,
    alpha: float = 1.0,
    size: float | None = None,
    jitter: float | None = None,
    histogram: bool = True,
    compress_tails: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a dependence plot: a feature's SHAP values against its values, a dot for each row.

    Args:
        result: Attributions, or interaction values.
        feature: Its name or position; by default the most important one.
        color_by: The column that colours the dots, or None. True takes the one that interacts
            most: by interaction values if given, and otherwise the one that best accounts for the
            vertical spread, if any does.
        target: The output to show, if there are several.
        color: The colour of dots that no column colours.
        cmap: The colours of numeric values, from the 5th percentile to the 95th.
        key: Whether to show what the colours mean.
        alpha: The dots' opacity.
        size: A dot's area in square points; by default less for more rows.
        jitter: The fraction of the gap between values over which equal ones are spread. By default,
            only levels and missing values are spread.
        histogram: Whether to show how many rows lie where.
        compress_tails: Whether a numeric axis becomes logarithmic where the values have long tails.
        ax: The axes to draw on; by default a new figure's.
    """
    selected = get_attributions(result, target, "scatter")
    alpha = check_float("alpha", alpha, 0, 1)
    if feature is None:
        feature = int(np.abs(selected.values).mean(axis=0).argmax())
    i = feature_index(selected.feature_names, feature, "feature")
    (name, members), table = selected.features[i], selected.table
    if len(members) > 1:
        raise InputError(
            f"{name!r} is a group of columns, so it has no value to plot. Use beeswarm."
        )
    column, numbers = table.schema.columns[members[0]], table.column(members[0])
    values = selected.values[:, i]
    color_column = None
    if color_by is True and isinstance(result, Interactions):
        color_column = _strongest_pair(select_output(result, target), i)
    elif color_by is True:
        scores = interaction_scores(table, members[0], values)
        color_column = int(scores.argmax()) if scores.max() > _MIN_INTERACTION_SCORE else None
    elif color_by is not None and color_by is not False:
        color_column = find_column(table.schema, color_by, "color_by")

    ax = get_axes(ax)
    feature_axis = FeatureAxis(column, numbers, column.is_categorical, compress=compress_tails)
    feature_axis.sort_levels(numbers, values)
    coloring = Coloring.uniform(len(table), color)
    if color_column is not None:
        other, colormap = table.schema.columns[color_column], get_cmap(cmap, VALUE_CMAP)
        coloring = Coloring.from_column(
            other, table.column(color_column), colormap, MAX_COLORED_LEVELS
        )
        if key:
            _add_key(ax, other, coloring, colormap)
    x = _jitter(feature_axis, numbers, jitter)
    margins = Z_95 * np.nan_to_num(selected.standard_errors[:, i])
    note = sampling_note(selected[:, i])
    if margins.any() and len(table) <= _MAX_INTERVALS:
        ax.vlines(x, values - margins, values + margins, color=OTHER, lw=0.7, zorder=1)
        note = INTERVAL_NOTE
    low, high = min((values - margins).min(), 0), max((values + margins).max(), 0)
    low, high = pad_limits(low, high, 0.05 + 1.2 * HISTOGRAM_HEIGHT * histogram, 0.05)
    order, spaced = shuffle_rows(len(table)), feature_axis.scale.forward(x)
    left, right = pad_limits(spaced.min(), spaced.max(), 0, 0)
    fractions = ((spaced[order] - left) / (right - left), (values[order] - low) / (high - low))
    shown = order[visible_dots(*fractions, _DOT_GRID, alpha)]
    colors = coloring.colors[coloring.codes[shown]]
    scatter_dots(ax, x[shown], values[shown], colors, size or dot_area(len(table)), alpha)
    ax.axhline(0, color=MUTED, linewidth=0.8, zorder=0.8)
    if histogram:
        feature_axis.histogram(ax, numbers)
    feature_axis.decorate(ax.xaxis)
    ax.set_ylim(low, high)
    label_axis(ax.yaxis, f"contribution to the {describe_output(selected)}")
    caption(ax, feature_axis.note, note)
    return ax


def _jitter(feature_axis: FeatureAxis, numbers: Floats, jitter: float | None) -> Floats:
    positions, discrete = feature_axis.position(numbers), feature_axis.is_discrete(numbers)
    fraction = None if jitter is None else check_float("jitter", jitter, 0, 1)
    gaps = np.diff(feature_axis.scale.forward(np.unique(positions) if fraction else np.zeros(0)))
    numeric_slots = (fraction or 0) * (gaps.min() / feature_axis.slot if len(gaps) else 1)
    slots = np.where(discrete, 0.6 if fraction is None else fraction, numeric_slots)
    noise = np.random.default_rng(1).uniform(-0.5, 0.5, len(positions))
    return np.where(slots > 0, feature_axis.shifted(positions, slots * noise), positions)


def _add_key(ax: Axes, column: Column, coloring: Coloring, cmap: Colormap) -> None:
    if coloring.span is None:
        legend(ax, coloring.entries, column.name)
        return
    low, high = coloring.span
    mappable = ScalarMappable(Normalize(0, 1), cmap)
    bar = colorbar(ax, mappable, column.name, bottom=0.12 * bool(coloring.entries))
    ends = [format_value(column, end, high - low) for end in (low, high)]
    bar.set_ticks([0, 1], labels=[f"≤ {ends[0]}", f"≥ {ends[1]}"], **SMALL)
    if coloring.entries:
        legend(ax, coloring.entries, loc="lower left", bbox_to_anchor=(1, 0), borderaxespad=0)


def _strongest_pair(result: Interactions, feature: int) -> int | None:
    sizes = np.abs(result.values[:, feature]).mean(axis=0)
    sizes *= [i != feature and len(group.columns) == 1 for i, group in enumerate(result.features)]
    return result.features[int(sizes.argmax())].columns[0] if sizes.any() else None


def interaction_scores(table: Table, feature: int, values: Floats) -> Floats:
    """Score how well each column explains the vertical spread of a feature's attributions.

    Rows are binned along the feature, and a line is subtracted in each bin, so that a column does
    not win merely by correlating with the feature. Each column then splits each bin into groups,
    and scores the adjusted R² of the group means.
    """
    rows = evenly_spaced(len(table), min(_SCORED_ROWS, max(CHUNK_CELLS // table.width, 100)))
    matrix, values, columns = table.matrix(rows), values[rows], table.schema.columns
    bins = _groups(columns[feature], matrix[:, feature], max(len(rows) // _BIN_ROWS, 1))
    x = np.nan_to_num(matrix[:, feature], posinf=0, neginf=0)
    x, residuals = x - _group_means(x, bins), values - _group_means(values, bins)
    variances = _group_means(x**2, bins)
    residuals -= x * _group_means(x * residuals, bins) / np.where(variances > 0, variances, 1)
    total, n_bins = (residuals**2).sum(), len(np.unique(bins))
    scores = np.zeros(table.width)
    if total <= 1e-10 * (values**2).sum():
        return scores
    for i in set(range(table.width)) - {feature}:
        cells = bins * (_GROUPS + 1) + _groups(columns[i], matrix[:, i], _GROUPS)
        if (dof := len(rows) - len(np.unique(cells))) > 0:
            unexplained = ((residuals - _group_means(residuals, cells)) ** 2).sum()
            scores[i] = 1 - (unexplained / dof) / (total / (len(rows) - n_bins))
    return scores


def _groups(column: Column, values: Floats, count: int) -> Integers:
    """Assign each value one of `count` quantile bins or common levels, or `count` if missing."""
    is_missing = np.isnan(values)
    if is_missing.all():
        return np.zeros(len(values), np.intp)
    levels, codes, counts = np.unique(values[~is_missing], return_inverse=True, return_counts=True)
    if column.is_categorical or len(levels) <= count:
        of_level = np.minimum(np.argsort(-counts, kind="stable").argsort(), count - 1)
    else:
        of_level = (counts.cumsum() - (counts + 1) // 2) * count // counts.sum()
    groups = np.full(len(values), count)
    groups[~is_missing] = of_level[codes]
    return groups


def _group_means(values: Floats, groups: Integers) -> Floats:
    return np.asarray((np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups])
