"""Bar plots: of mean absolute SHAP values, of one row, of cohorts, and of group differences."""

from typing import Any

import numpy as np

from whyfast import plot
from whyfast.compat.shap._cohorts import Cohorts
from whyfast.compat.shap._explanation import Explanation, from_original
from whyfast.compat.shap.plots._figure import current_axes, new_axes, show_or_return
from whyfast.compat.shap.plots._results import (
    as_explanation,
    n_named_features,
    name_features,
    to_attribution,
)
from whyfast.compat.shap.plots._style import get_style
from whyfast.compat.shap.plots._utils import convert_ordering, group_by_cluster
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.errors import InputTypeError
from whyfast.plot._format import wrap_label


def bar(
    shap_values: Any,
    max_display: int | None = 10,
    order: Any = None,
    clustering: Any = None,
    clustering_cutoff: float = 0.5,
    show_data: bool | str = "auto",
    ax: Any = None,
    show: bool = True,
) -> Any:
    """Draw a bar plot of an `Explanation`, of `Cohorts`, or of a mapping of explanations.

    With a clustering, features that join below the cutoff stand together under one number.
    """
    given = shap_values.cohorts if isinstance(shap_values, Cohorts) else shap_values
    explanations = given if isinstance(given, dict) else {None: from_original(given)}
    if not explanations or not all(isinstance(x, Explanation) for x in explanations.values()):
        raise InputTypeError(
            "The bar plot takes an Explanation, Cohorts, or a dict of Explanations."
        )
    shown = {name: _with_data_if_shown(x, show_data) for name, x in explanations.items()}
    results = {name: to_attribution(x) for name, x in shown.items()}
    if len(widths := {len(result.features) for result in results.values()}) > 1:
        raise DimensionError(f"The explanations have different numbers of features: {widths}.")
    first, (width,) = next(iter(explanations.values())), widths
    sizes = sum(np.abs(result.full().values).mean(axis=(0, 2)) for result in results.values())
    ranked = np.argsort(-sizes, kind="stable")
    if order is not None:
        ranked = convert_ordering(order, first if len(first.shape) == 1 else Explanation(sizes))
    linkage = first.clustering if clustering is None else clustering
    if linkage is not None and linkage is not False and width > 1:
        names = name_features(first.feature_names, width)
        ranked, names = group_by_cluster(ranked, names, linkage, clustering_cutoff)
        results = {key: to_attribution(as_explanation(x, None, names)) for key, x in shown.items()}
    is_single = not isinstance(given, dict) and len(results[None].output_names) == 1
    ax = plot.bar(
        results if isinstance(given, dict) else results[None],
        max_features=n_named_features(max_display, width),
        order=ranked,
        rest=True,
        colors=get_style().signs if is_single else None,
        ax=current_axes(ax, 0.5 * len(explanations) ** 0.5, min(width, max_display or width)),
    )
    if _is_summary(first):
        # To the native plot, each summary is one row, which is not the size of its cohort.
        texts = ax.get_legend().get_texts() if len(explanations) > 1 else ()
        for text, name in zip(texts, explanations, strict=False):
            text.set_text(wrap_label(name, 22))
        steps = (op.name for op in first.op_history if op.name not in ("__getitem__", "sample"))
        ax.set_xlabel(f"contributions, after {', '.join(steps)}")
    return show_or_return(ax, show)


def bar_legacy(
    shap_values: Any,
    features: Any = None,
    feature_names: Any = None,
    max_display: int | None = None,
    show: bool = True,
) -> None:
    """Draw a bar plot of one row's array of values."""
    result = to_attribution(as_explanation(shap_values, features, feature_names))
    ax, signs = current_axes(None), get_style().signs
    plot.bar(result, max_features=max_display or 7, rest=False, colors=signs, ax=ax)
    show_or_return(ax, show)


def group_difference(
    shap_values: Any,
    group_mask: Any,
    feature_names: Any = None,
    xlabel: str | None = None,
    xmin: float | None = None,
    xmax: float | None = None,
    max_display: int | None = None,
    sort: bool = True,
    show: bool = True,
    ax: Any = None,
) -> Any:
    """Plot each feature's mean SHAP value in the rows of a mask, minus that in the others."""
    values = np.reshape(getattr(shap_values, "values", shap_values), (len(shap_values), -1))
    inside, outside = (values[np.asarray(group_mask, bool) == side] for side in (True, False))
    errors: Any = np.sqrt(sum(rows.var(axis=0, ddof=1) / len(rows) for rows in (inside, outside)))
    means = inside.mean(axis=0) - outside.mean(axis=0)
    difference = Explanation(means, feature_names=feature_names, error_std=errors)
    ax = plot.bar(
        to_attribution(difference),
        max_features=max_display,
        order="importance" if sort else "table",
        rest=False,
        colors=get_style().signs,
        ax=new_axes(ax, (7, 1.5 + 0.4 * min(len(errors), max_display or len(errors)))),
    )
    ax.set(xlabel=xlabel or "difference between the groups' mean contributions", xlim=(xmin, xmax))
    return show_or_return(ax, show)


def _is_summary(explanation: Explanation) -> bool:
    return any(step.collapsed_instances for step in explanation.op_history)


def _with_data_if_shown(explanation: Explanation, show_data: bool | str) -> Explanation:
    """Drop the explanation's data, unless one row's values belong beside the names."""
    if show_data is True or (show_data == "auto" and not _is_summary(explanation)):
        return explanation
    bare = explanation[...]
    bare.data = bare.display_data = None
    return bare
