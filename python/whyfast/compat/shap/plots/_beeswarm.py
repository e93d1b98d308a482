"""Summary plots of all rows' SHAP values: beeswarm, violin, heatmap and `summary_plot`."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from whyfast import plot
from whyfast._base.validation import format_list
from whyfast._results.attribution import Attribution
from whyfast.compat.shap._explanation import Explanation
from whyfast.compat.shap.plots import colors
from whyfast.compat.shap.plots._companions import add_color_bar, add_value_bar
from whyfast.compat.shap.plots._figure import current_axes, show_or_return, side_by_side, style_axes
from whyfast.compat.shap.plots._results import (
    as_explanation,
    check_explanation,
    flatten_pairs,
    n_named_features,
    to_attribution,
)
from whyfast.compat.shap.plots._utils import (
    color_options,
    convert_color,
    convert_ordering,
    group_by_cluster,
)
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.errors import InputError
from whyfast.plot._colors import VALUE_CMAP, get_cmap
from whyfast.plot._format import describe_output

_COLOR_BAR_LABEL = "Feature value"
_MAX_LAYERS = 20


def beeswarm(
    shap_values: Any,
    max_display: int | None = 10,
    order: Any = None,
    clustering: Any = None,
    cluster_threshold: float = 0.5,
    color: Any = None,
    axis_color: Any = None,
    alpha: float = 1.0,
    ax: Any = None,
    show: bool = True,
    log_scale: bool = False,
    color_bar: bool = True,
    s: float | None = None,
    plot_size: Any = "auto",
    color_bar_label: str = _COLOR_BAR_LABEL,
    group_remaining_features: bool = True,
) -> Any:
    """Draw a beeswarm plot: a dot for each row and feature."""
    explanation = check_explanation(shap_values, "beeswarm")
    result = _as_rows(explanation)
    width = len(result.features)
    ranked = convert_ordering(
        Explanation(np.abs(result.values).mean(axis=0)) if order is None else order, explanation
    )
    if clustering is not None and clustering is not False:
        ranked, names = group_by_cluster(
            ranked, [*result.feature_names], clustering, cluster_threshold
        )
        result = _as_rows(as_explanation(explanation, None, names))
    ax = current_axes(ax, plot_size, min(width, max_display or width))
    options = {
        "max_features": n_named_features(max_display, width)
        if group_remaining_features
        else max_display,
        "order": ranked,
        "rest": group_remaining_features,
        "alpha": alpha,
        "size": s,
        **_dot_colors(result, color, None),
    }
    _draw_rows(plot.beeswarm, result, ax, color_bar_label if color_bar else None, options)
    return show_or_return(style_axes(ax, axis_color=axis_color, log=log_scale), show)


def violin(
    shap_values: Any,
    features: Any = None,
    feature_names: Any = None,
    max_display: int | None = None,
    plot_type: str = "violin",
    *arguments: Any,
    color_bar_label_size: float = 10,
    color_bar_tick_size: float = 9,
    axhline_lw: float = 0.6,
    **options: Any,
) -> Any:
    """Draw a violin plot of each feature's values. It takes `summary_plot`'s options, and `ax`."""
    if plot_type not in ("violin", "layered_violin"):
        raise InputError(
            f"plot_type: Expected one of 'violin' and 'layered_violin', not {plot_type!r}."
        )
    given = shap_values, features, feature_names, max_display, plot_type, *arguments
    named = inspect.signature(summary_legacy).bind(*given, **options).arguments
    show, named["show"] = named.get("show", True), False
    ax = summary_legacy(**named)
    ax.grid(axis="y", linewidth=axhline_lw)
    if (last := ax.figure.axes[-1]).get_label() == "<colorbar>":
        last.yaxis.label.set_fontsize(color_bar_label_size)
        last.tick_params(labelsize=color_bar_tick_size)
    return show_or_return(ax, show)


def summary_legacy(
    shap_values: Any,
    features: Any = None,
    feature_names: Any = None,
    max_display: int | None = None,
    plot_type: str | None = None,
    color: Any = None,
    axis_color: Any = None,
    title: str | None = None,
    alpha: float = 1,
    show: bool = True,
    sort: bool = True,
    color_bar: bool = True,
    plot_size: Any = "auto",
    layered_violin_max_num_bins: int = _MAX_LAYERS,
    class_names: Any = None,
    class_inds: Any = None,
    color_bar_label: str = _COLOR_BAR_LABEL,
    cmap: Any = None,
    show_values_in_legend: bool = False,
    use_log_scale: bool = False,
    rng: Any = None,
    ax: Any = None,
) -> Any:
    """Draw a summary plot of SHAP values, of several outputs' values, or of interaction values.

    The picture is the same each time, which is all that `rng` is for.
    """
    explanation = as_explanation(shap_values, features, feature_names)
    is_3d = len(explanation.shape) == 3
    is_square = is_3d and explanation.shape[1] == explanation.shape[2]
    has_pairs = is_square and explanation.layout.output is None
    has_outputs = is_3d and not has_pairs
    kind = plot_type or ("bar" if has_outputs else "dot")
    kinds = ("bar",) if has_outputs else ("dot", "bar", "violin", "layered_violin", "compact_dot")
    if kind not in kinds:
        raise InputError(
            f"For values of shape {explanation.shape}, plot_type is one of {format_list(kinds)}."
        )
    if has_pairs and kind == "dot":
        style = {"alpha": alpha, **color_options(color, cmap)}
        return show_or_return(
            _pair_grid(explanation, max_display or 7, sort, color_bar, title, style), show
        )
    explanation = flatten_pairs(explanation) if has_pairs else explanation
    if has_outputs:
        explanation = _select_classes(
            explanation, class_names, class_inds, with_sizes=show_values_in_legend
        )
    result = to_attribution(explanation) if has_outputs else _as_rows(explanation)
    max_features = max_display or 20
    ax = current_axes(ax, plot_size, min(len(result.features), max_features))
    shared: dict[str, Any] = {
        "max_features": max_features,
        "order": "importance" if sort else "table",
        "rest": False,
    }
    if kind == "bar":
        plot.bar(result, ax=ax, colors=_bar_colors(color, len(result.output_names)), **shared)
        for patch in ax.patches:
            patch.set_alpha(alpha)
        # Text is the slowest thing to draw, and several outputs would have dozens of numbers.
        for text in [x for x in ax.texts if has_outputs and x.get_gid() != "caption"]:
            text.remove()
    else:
        draw: Any = plot.beeswarm
        if "violin" in kind:
            draw = partial(plot.violin, layers=layered_violin_max_num_bins)
        shared |= {"alpha": alpha, **_dot_colors(result, color, cmap)}
        _draw_rows(draw, result, ax, color_bar_label if color_bar else None, shared)
    if has_pairs:
        ax.set_xlabel(ax.get_xlabel().replace("contribution to", "interaction value for"))
    style_axes(ax, title=title, axis_color=axis_color, log=use_log_scale)
    return show_or_return(ax, show)


def heatmap(
    shap_values: Any,
    instance_order: Any = None,
    feature_values: Any = None,
    feature_order: Any = None,
    max_display: int | None = 10,
    cmap: Any = colors.red_white_blue,
    show: bool = True,
    plot_width: float = 8,
    ax: Any = None,
) -> Any:
    """Draw a heatmap with a column for each row. By default, similar rows stand together."""
    result = _as_rows(check_explanation(shap_values, "heatmap"))
    width, order = len(result.features), feature_values if feature_order is None else feature_order
    if feature_order is None and isinstance(order, np.ndarray):
        order = Explanation(order)
    ax = plot.heatmap(
        result,
        max_features=n_named_features(max_display, width),
        order="importance" if order is None else convert_ordering(order, shap_values),
        row_order="similarity"
        if instance_order is None
        else convert_ordering(instance_order, shap_values),
        cmap=cmap,
        key=False,
        ax=current_axes(ax, (plot_width, 0.4 * min(width, max_display or width) + 2.5)),
    )
    add_color_bar(ax, ax.images[-1], f"contribution to the {describe_output(result)}")
    show_or_return(ax, show)
    return ax


def _as_rows(explanation: Explanation) -> Attribution:
    if len(explanation.shape) != 2:
        raise DimensionError(
            f"This plot takes rows × features, not shape {explanation.shape}. For several outputs, "
            "choose one: values[..., 0]."
        )
    return to_attribution(explanation, displayed=False)


def _dot_colors(result: Attribution, color: Any, cmap: Any) -> dict[str, Any]:
    """Dots that have no data to be coloured by are blue."""
    has_no_data = color is None and np.isnan(result.table.matrix(slice(100))).all()
    return color_options(colors.blue_rgb if has_no_data else color, cmap)


def _bar_colors(color: Any, count: int) -> Any:
    color = convert_color(color)
    if callable(color):
        return [color(i) for i in range(count)]
    return [tuple(colors.blue_rgb) if color is None else color] if count == 1 else color


def _draw_rows(
    draw: Any, result: Attribution, ax: Any, bar_label: str | None, options: dict[str, Any]
) -> None:
    """Draw a row for each feature. With a label, add a colour bar, and keys to any categories."""
    table = result.table
    # As in shap, booleans take the two ends of the colormap.
    columns = [
        replace(x, kind="integer") if x.kind == "boolean" else x for x in table.schema.columns
    ]
    numeric = replace(table, schema=replace(table.schema, columns=tuple(columns)))
    draw(replace(result, table=numeric), key=bar_label is not None and "levels", ax=ax, **options)
    if bar_label is not None and "color" not in options:
        add_value_bar(ax, get_cmap(options["cmap"], VALUE_CMAP), bar_label, table)


def _select_classes(
    explanation: Explanation, names: Any, chosen: Any, *, with_sizes: bool
) -> Explanation:
    """Select and label the chosen outputs, the largest first by default."""
    sizes = np.abs(explanation.values).mean(axis=(0, 1))
    names = explanation.output_names if names is None else names
    labels = [f"Class {i}" for i in range(len(sizes))] if names is None else [*map(str, names)]
    if with_sizes:
        labels = [f"{label} ({size:.3g})" for label, size in zip(labels, sizes, strict=True)]
    values, data, features = explanation.values, explanation.data, explanation.feature_names
    labelled = Explanation(values, None, data, feature_names=features, output_names=labels)
    if isinstance(chosen, str):
        return labelled
    return labelled[..., np.argsort(-sizes) if chosen is None else chosen]


def _pair_grid(
    explanation: Explanation,
    max_features: int,
    sort: bool,
    color_bar: bool,
    title: str | None,
    style: dict[str, Any],
) -> Any:
    """Draw a beeswarm of each top feature's interactions with the others."""
    sizes = np.abs(explanation.values.sum(axis=2)).sum(axis=0)
    top = np.argsort(-sizes if sort else 0 * sizes, kind="stable")[:max_features]
    size = 1.6 * len(top) + 2, 0.6 * len(top) + 1.5
    axes = side_by_side(len(top), size, sharex=True, sharey=True)
    x_limit = 1.05 * np.abs(explanation.values).max() or 1
    for ax, i in zip(axes, top, strict=True):
        result = to_attribution(explanation[:, :, int(i)], displayed=False)
        options = style | {"max_features": None, "order": top, "rest": False}
        label = _COLOR_BAR_LABEL if color_bar and i == top[-1] else None
        _draw_rows(plot.beeswarm, result, ax, label, options)
        ax.set(xlim=(-x_limit, x_limit), xlabel="interaction value")
        ax.locator_params(axis="x", nbins=3)
        ax.set_title(result.feature_names[i], fontsize=9, parse_math=False)
        for caption in list(ax.texts):
            caption.remove()
    if title is not None:
        axes[0].figure.suptitle(title)
    return axes
