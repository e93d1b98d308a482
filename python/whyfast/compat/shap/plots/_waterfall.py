"""Waterfall plots: one row's contributions, from the base value to its prediction."""

from typing import Any

from whyfast import plot
from whyfast.compat.shap.plots._companions import add_twin
from whyfast.compat.shap.plots._figure import current_axes, show_or_return
from whyfast.compat.shap.plots._results import (
    as_explanation,
    check_explanation,
    n_named_features,
    to_attribution,
)
from whyfast.compat.shap.plots._style import get_style
from whyfast.compat.shap.utils._exceptions import DimensionError


def waterfall(shap_values: Any, max_display: int | None = 10, show: bool = True) -> Any:
    """Draw a waterfall plot of one row's explanation."""
    explanation = check_explanation(shap_values, "waterfall")
    shape, style = explanation.shape, get_style()
    if len(shape) != 1:
        raise DimensionError(
            f"A waterfall shows one row and one output, not shape {shape}. Choose them, as in "
            "values[0] or values[0, :, 1]."
        )
    ax = plot.waterfall(
        to_attribution(explanation),
        max_features=n_named_features(max_display, shape[0]),
        colors=style.signs,
        ax=current_axes(None, 0.5, min(shape[0], max_display or shape[0])),
    )
    if style.hlines_color is not None:
        ax.grid(axis="y", color=style.hlines_color, linestyle=":")
    for color, artists in (
        (style.vlines_color, ax.collections),
        (style.text_color, ax.texts),
        (style.tick_labels_color, ax.get_yticklabels()),
    ):
        for artist in () if color is None else artists:
            artist.set_color(color)
    # Programs that restyle shap's waterfall index its three axes.
    add_twin(ax, "y")
    add_twin(ax, "y")
    return show_or_return(ax, show)


def waterfall_legacy(
    expected_value: Any,
    shap_values: Any = None,
    features: Any = None,
    feature_names: Any = None,
    max_display: int | None = 10,
    show: bool = True,
) -> Any:
    """Draw a waterfall plot from a base value and an array, and return the figure."""
    values = expected_value if shap_values is None else shap_values
    explanation = as_explanation(values, features, feature_names, expected_value)
    ax = waterfall(explanation, max_display, show)
    return None if ax is None else ax.figure
