"""Scatter plots with a dot for each row: dependence, embedding and monitoring plots."""

from typing import Any

import numpy as np

from whyfast import plot
from whyfast.compat.shap._explanation import Explanation, from_original
from whyfast.compat.shap.plots import colors
from whyfast.compat.shap.plots._companions import add_color_bar, add_feature_bar, move_histogram
from whyfast.compat.shap.plots._figure import (
    current_axes,
    new_axes,
    show_or_return,
    side_by_side,
    style_axes,
)
from whyfast.compat.shap.plots._results import (
    as_explanation,
    check_explanation,
    name_features,
    to_attribution,
)
from whyfast.compat.shap.plots._utils import axis_limit, color_options
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.compat.shap.utils._general import convert_name
from whyfast.errors import InputError
from whyfast.plot._colors import VALUE_CMAP, get_cmap
from whyfast.plot._format import truncate
from whyfast.plot._points import Coloring, dot_area
from whyfast.plot._scatter import MAX_COLORED_LEVELS, interaction_scores

_SIZE = (7, 5)


def scatter(
    shap_values: Any,
    color: Any = None,
    hist: bool = True,
    axis_color: Any = None,
    cmap: Any = None,
    dot_size: float | None = None,
    x_jitter: Any = "auto",
    alpha: float = 1.0,
    title: str | None = None,
    xmin: Any = None,
    xmax: Any = None,
    ymin: Any = None,
    ymax: Any = None,
    overlay: Any = None,
    ax: Any = None,
    ylabel: str | None = None,
    show: bool = True,
) -> Any:
    """Draw a dependence plot of one feature's SHAP values, or of several side by side.

    `color` is a colour, an array, another feature's explanation, or a whole explanation, from
    which the feature that interacts most is taken.
    """
    explanation = check_explanation(shap_values, "scatter")
    shape = explanation.shape
    if len(shape) not in (1, 2) or (len(shape) == 2 and shape[1] > 1 and ax is not None):
        raise DimensionError("scatter takes one feature, values[:, 0], or several without `ax`.")
    columns = [explanation] if len(shape) == 1 else [explanation[:, i] for i in range(shape[1])]
    if len(columns) == 1:
        axes = [new_axes(ax, _SIZE)]
    else:
        axes = side_by_side(len(columns), (min(5 * len(columns), 15), 4.5), sharey=True)
    for number, (panel, column) in enumerate(zip(axes, columns, strict=True)):
        joined, partner = _with_color_column(column, from_original(color))
        result = to_attribution(joined)
        shades = color_options(colors.blue_rgb if partner or color is None else color, cmap)
        plot.scatter(
            result,
            0,
            color_by=partner,
            key=False,
            compress_tails=False,
            alpha=alpha,
            size=dot_size,
            jitter=None if x_jitter == "auto" else min(float(x_jitter), 1),
            histogram=hist,
            ax=panel,
            **shades,
        )
        if partner:
            ramp, other = get_cmap(shades["cmap"], VALUE_CMAP), result.table.schema.columns[partner]
            coloring = Coloring.from_column(
                other, result.table.column(partner), ramp, MAX_COLORED_LEVELS
            )
            add_feature_bar(panel, other, coloring, ramp)
        if hist:
            move_histogram(panel)
        for label, lines in (overlay or {}).items():
            panel.plot(*lines[number], label=label)
            panel.legend()
        style_axes(panel, title=title, axis_color=axis_color)
        _set_limits(panel, column, (xmin, xmax), (ymin, ymax))
        if ylabel is not None:
            panel.set_ylabel(ylabel, parse_math=True)
        elif _is_of_interactions(column):
            panel.set_ylabel("interaction value")
    if len(columns) > 1 and ymin is None and ymax is None:
        low, high = explanation.values.min(), explanation.values.max()
        axes[0].set_ylim(low - 0.2 * (high - low), high + 0.05 * (high - low))
    return show_or_return(axes[0] if len(columns) == 1 else axes, show)


def dependence_legacy(
    ind: Any,
    shap_values: Any = None,
    features: Any = None,
    feature_names: Any = None,
    display_features: Any = None,
    interaction_index: Any = "auto",
    color: Any = None,
    axis_color: Any = None,
    cmap: Any = None,
    dot_size: float | None = None,
    x_jitter: Any = 0,
    alpha: float = 1,
    title: str | None = None,
    xmin: Any = None,
    xmax: Any = None,
    ax: Any = None,
    show: bool = True,
    ymin: Any = None,
    ymax: Any = None,
    **options: Any,
) -> None:
    """Draw a dependence plot from arrays, with `scatter`'s options. Interactions need a pair."""
    explanation = as_explanation(shap_values, features, feature_names)
    explanation.display_data = display_features
    names = name_features(explanation.feature_names, explanation.shape[1])
    explanation.feature_names = names
    if len(explanation.shape) == 3:
        if np.shape(ind) != (2,) or explanation.shape[1] != explanation.shape[2]:
            raise DimensionError(
                "Pass one output's values, or interaction values and two features."
            )
        totals = explanation.values.sum(axis=2)
        ind, other = (int(convert_name(feature, totals, names)) for feature in ind)
        explanation, interaction_index = explanation[:, :, other], None if ind == other else other
        explanation.values = explanation.values * (1 if ind == other else 2)
        first, second = (truncate(names[i]).replace("$", r"\$") for i in (ind, other))
        pair = f"interaction value of\n{first} and {second}"
        options.setdefault("ylabel", f"main effect of {first}" if ind == other else pair)
    if np.shape(explanation.data) != explanation.shape:
        raise DimensionError(
            f"The values have shape {explanation.shape}, the data {np.shape(explanation.data)}."
        )
    if interaction_index is not None:
        is_auto = isinstance(interaction_index, str) and interaction_index == "auto"
        partner = convert_name(None if is_auto else interaction_index, explanation.values, names)
        color = explanation if is_auto else explanation[:, partner]
    column = explanation[:, convert_name(ind, explanation.values, names)]
    style = options.pop("hist", False), axis_color, cmap, dot_size, x_jitter, alpha, title
    scatter(column, color, *style, xmin, xmax, ymin, ymax, ax=ax, show=show, **options)


def approximate_interactions(
    index: Any, shap_values: Any, X: Any, feature_names: Any = None
) -> Any:
    """Rank the features by how much each seems to interact with one of them."""
    explanation = as_explanation(shap_values, X, feature_names)
    i = int(convert_name(index, explanation.values, explanation.feature_names))
    scores = interaction_scores(to_attribution(explanation).table, i, explanation.values[:, i])
    scores[i] = -np.inf
    return np.argsort(-scores, kind="stable")


def potential_interactions(shap_values_column: Explanation, shap_values_matrix: Explanation) -> Any:
    """Rank them likewise, from one feature's explanation and the whole explanation."""
    gaps = np.abs(shap_values_matrix.values.T - shap_values_column.values).sum(axis=1)
    return approximate_interactions(int(gaps.argmin()), shap_values_matrix, None)


def embedding(
    ind: Any,
    shap_values: Any,
    feature_names: Any = None,
    method: Any = "pca",
    alpha: float = 1.0,
    show: bool = True,
) -> None:
    """Plot the rows in two dimensions, coloured by one feature's SHAP value or by "sum()"."""
    from sklearn.decomposition import PCA

    explanation = as_explanation(shap_values, None, feature_names)
    names = name_features(explanation.feature_names, explanation.shape[1])
    i = convert_name(ind, explanation.values, names)
    shade = explanation.values.sum(axis=1) if i == "sum()" else explanation.values[:, i]
    name = "all features" if i == "sum()" else names[i]
    is_pca = isinstance(method, str) and method == "pca"
    if not is_pca and np.shape(method) != (len(explanation), 2):
        raise InputError('method must be "pca", or two coordinates for each row.')
    x, y = (PCA(2).fit_transform(explanation.values) if is_pca else np.asarray(method)).T
    ax = current_axes(None, _SIZE)
    dots = ax.scatter(x, y, dot_area(len(x)), shade, cmap=colors.red_blue, alpha=alpha, lw=0)
    ax.axis("off")
    add_color_bar(ax, dots, f"contribution of {name}")
    show_or_return(ax, show)


def monitoring(
    ind: Any, shap_values: Any, features: Any, feature_names: Any = None, show: bool = True
) -> None:
    """Plot one feature's SHAP values in row order, coloured by its data."""
    explanation = as_explanation(shap_values, features, feature_names)
    explanation.feature_names = name_features(explanation.feature_names, explanation.shape[1])
    column = explanation[:, convert_name(ind, explanation.values, explanation.feature_names)]
    by_row = Explanation(column.values, data=np.arange(len(explanation)), feature_names="row")
    scatter(by_row, column, False, ax=new_axes(None, (10, 3)), show=show)


def _is_of_interactions(column: Explanation) -> bool:
    """Whether a column was cut from interaction values, (n, p, p), and not summed from them."""
    steps = column.op_history
    has_pairs = any(len(x.prev_shape) == 3 and x.prev_shape[1] == x.prev_shape[2] for x in steps)
    return has_pairs and column.output_names is None and all(x.name != "sum" for x in steps)


def _with_color_column(column: Explanation, color: Any) -> tuple[Explanation, int | None]:
    """Add the column that colours a feature's explanation, if any, as a second feature."""
    if isinstance(color, Explanation) and len(color.shape) == 2:
        color = color[:, int(potential_interactions(column, color)[0])]
    elif np.shape(getattr(color, "values", color)) == column.shape and not isinstance(
        color, Explanation
    ):
        color = Explanation(np.zeros(len(column)), data=np.asarray(color), feature_names="")
    parts = [column, color] if isinstance(color, Explanation) else [column]
    shown = [part.data if part.display_data is None else part.display_data for part in parts]
    if any(data is None for data in shown):
        raise InputError("scatter needs the features' data, which this Explanation lacks.")
    cells = [np.asarray(data) for data in shown]
    kind = None if all(data.dtype.kind in "fiu" for data in cells) else object
    joined = Explanation(
        np.column_stack([part.values for part in parts]),
        data=np.column_stack([np.asarray(data, kind) for data in cells]),
        feature_names=[
            "Feature" if part.feature_names is None else part.feature_names for part in parts
        ],
    )
    return joined, 1 if len(parts) > 1 else None


def _set_limits(
    ax: Any, column: Explanation, x_limits: tuple[Any, Any], y_limits: tuple[Any, Any]
) -> None:
    ax.set_xlim(*(axis_limit(end, column.data, "data") for end in x_limits))
    ax.set_ylim(*(axis_limit(end, column.values, "values") for end in y_limits))
