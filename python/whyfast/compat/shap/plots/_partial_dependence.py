"""Partial dependence and ICE plots of one feature or a pair."""

from typing import Any

import numpy as np

import whyfast as wf
from whyfast import plot
from whyfast._models.consistency import allowing_random_models
from whyfast.compat.shap.explainers._table_game import unwrap_model
from whyfast.compat.shap.models import Model
from whyfast.compat.shap.plots import colors
from whyfast.compat.shap.plots._companions import mark_on_twin, move_histogram
from whyfast.compat.shap.plots._figure import new_axes, show_or_return
from whyfast.compat.shap.plots._results import as_explanation, name_features
from whyfast.compat.shap.plots._utils import axis_limit
from whyfast.compat.shap.utils._general import convert_name


@allowing_random_models()
def partial_dependence(
    ind: Any,
    model: Any,
    data: Any,
    xmin: Any = "percentile(0)",
    xmax: Any = "percentile(100)",
    npoints: int | None = None,
    feature_names: Any = None,
    hist: bool = True,
    model_expected_value: Any = False,
    feature_expected_value: bool = False,
    shap_values: Any = None,
    ylabel: str | None = None,
    ice: bool = True,
    ace_opacity: float = 1,
    pd_opacity: float = 1,
    pd_linewidth: float = 2,
    ace_linewidth: Any = "auto",
    ax: Any = None,
    show: bool = True,
) -> Any:
    """Plot a feature's partial dependence and ICE curves, or a pair's map: (figure, axes).

    The expected values are marked by lines, and `shap_values` by a stem for each of its rows.
    """
    if hasattr(data, "base_values"):
        data, shap_values, feature_names = data.data, data, data.feature_names
    matrix = np.asarray(data)
    named = as_explanation(np.zeros(matrix.shape), data, feature_names)
    names = name_features(named.feature_names, matrix.shape[1])
    chosen = [int(convert_name(x, None, names)) for x in (ind if isinstance(ind, tuple) else [ind])]
    keys = [data.columns[index] if hasattr(data, "columns") else index for index in chosen]
    grids = {}
    for side, (key, index) in enumerate(zip(keys, chosen, strict=True)):
        ends = (end[side] if isinstance(end, tuple) else end for end in (xmin, xmax))
        low, high = (axis_limit(end, matrix[:, index], "data") for end in ends)
        grids[key] = np.linspace(low, high, npoints or (100 if len(chosen) == 1 else 20))
    is_frame = hasattr(data, "columns")
    floats = data.astype(dict.fromkeys(keys, float)) if is_frame else matrix.astype(float)
    is_curve = len(keys) == 1
    features = keys if is_curve else [tuple(keys)]
    effects = wf.partial_dependence(
        unwrap_model(model), floats, features=features, grid=grids, individual=ice and is_curve
    )
    (effect,), ax = effects.values(), new_axes(ax)
    plot.effect(
        effect,
        individual=ice and is_curve,
        distribution="histogram" if hist else None,
        color=tuple(colors.blue_rgb),
        compress_tails=False,
        ax=ax,
    )
    if is_curve:
        _restyle(ax, (pd_opacity, pd_linewidth), (ace_opacity, ace_linewidth))
        move_histogram(ax)
        base = model_expected_value
        if base is True or (base is False and shap_values is not None):
            base = Model(model)(data).mean()
        column = matrix[:, chosen[0]] if feature_expected_value else None
        _mark(ax, column, base, shap_values, chosen[0])
    ax.set_xlabel(names[chosen[0]], parse_math=False)
    if ylabel is not None:
        ax.set_ylabel(ylabel, parse_math=True)
    return show_or_return((ax.figure, ax), show)


def _restyle(ax: Any, mean: tuple[float, float], rows: tuple[float, Any]) -> None:
    for line in ax.lines:
        line.set(alpha=mean[0], linewidth=mean[1])
    for lines in (artist for artist in ax.collections if hasattr(artist, "get_segments")):
        lines.set_alpha(rows[0] * (lines.get_alpha() or 1))
        if rows[1] != "auto":
            lines.set_linewidth(rows[1])


def _mark(ax: Any, column: Any, base: Any, explanation: Any, index: int) -> None:
    dashed = {"color": colors.gray_rgb, "linestyle": "--", "linewidth": 1}
    if column is not None:
        ax.axvline(mean := np.nanmean(column.astype(float)), **dashed)
        mark_on_twin(ax, "x", mean, "mean")
    if base is not False:
        ax.axhline(base, **dashed)
        mark_on_twin(ax, "y", base, "base value")
    if explanation is not None:
        x = np.atleast_2d(explanation.data)[:, index]
        contributions = np.atleast_2d(explanation.values)[:, index]
        ends = np.ravel(explanation.base_values) + contributions
        ax.stem(x, ends, linefmt="C3-", markerfmt="ko", basefmt=" ", bottom=base)
