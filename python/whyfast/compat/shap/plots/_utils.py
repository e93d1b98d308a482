"""Converting shap's colours, orderings and axis limits to those of matplotlib and `wf.plot`."""

import re
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import Colormap

from whyfast.compat.shap._explanation import Explanation
from whyfast.compat.shap.plots import colors
from whyfast.compat.shap.utils._general import OpChain
from whyfast.errors import InputTypeError


def convert_color(color: Any) -> Any:
    """A colour or a colormap from its name, which may be "shap_red" or "shap_blue"."""
    if not isinstance(color, str):
        return color
    named = {"shap_red": colors.red_rgb, "shap_blue": colors.blue_rgb}
    return mpl.colormaps[color] if color in mpl.colormaps else named.get(color, color)


def color_options(color: Any, cmap: Any = None) -> dict[str, Any]:
    """Return the native options for a `color`, which may be a colormap, and a `cmap`."""
    color = convert_color(color)
    if isinstance(color, Colormap):
        return {"cmap": color}
    ramp = {"cmap": colors.red_blue if cmap is None else cmap}
    return ramp if color is None else ramp | {"color": mpl.colors.to_rgba(color)}


def convert_ordering(order: Any, explanation: Explanation) -> Any:
    """Return positions: as given, or by descending scores, which an `OpChain` may compute."""
    order = order.apply(explanation) if isinstance(order, OpChain) else order
    if not isinstance(order, Explanation):
        return np.asarray(order)
    is_sorted = any(step.name == "argsort" for step in order.op_history)
    return order.values if is_sorted else np.argsort(-order.values, kind="stable")


def axis_limit(given: Any, values: Any, field: str) -> Any:
    """Resolve an axis limit: a number, "percentile(q)" of `values`, or an explanation's field."""
    if isinstance(given, str) and (percentile := re.fullmatch(r"percentile\((.+)\)", given)):
        return np.nanpercentile(np.asarray(values, float), float(percentile[1]))
    return float(getattr(given, field)) if isinstance(given, Explanation) else given


def group_by_cluster(ranked: Any, names: list[str], linkage: Any, cutoff: float) -> tuple[Any, Any]:
    """Move each cluster to its first member's rank, and add its number to the names."""
    from scipy.cluster.hierarchy import fcluster

    linkage = linkage[0] if np.ndim(linkage) == 3 else linkage
    if np.shape(linkage) != (len(names) - 1, 4):
        raise InputTypeError(
            f"clustering does not seem to be a partition tree of {len(names)} features."
        )
    clusters = fcluster(linkage, cutoff, "distance")
    in_order = list(dict.fromkeys(clusters[ranked].tolist()))
    shared = [cluster for cluster in in_order if (clusters == cluster).sum() > 1]
    marks = {cluster: f" [{number}]" for number, cluster in enumerate(shared, 1)}
    order = sorted(ranked, key=lambda i: in_order.index(clusters[i]))
    return order, [name + marks.get(c, "") for name, c in zip(names, clusters, strict=True)]
