"""The violin plot of attributions."""

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from whyfast._base.validation import check_float, check_int, check_weights
from whyfast._results.attribution import Attribution
from whyfast._results.factors import FactorLink
from whyfast.plot._beeswarm import HALF_ROW, FeatureRows
from whyfast.plot._colors import MUTED, VALUE_CMAP, CmapLike, Color, get_cmap
from whyfast.plot._inputs import get_attributions
from whyfast.plot._ranking import Order, Ranking

_BINS = 160


def violin(
    result: Attribution,
    *,
    max_features: int | None = 15,
    order: Order = "importance",
    rest: bool = True,
    target: Any = None,
    sample_weight: Any = None,
    link: FactorLink = "identity",
    color: Color = None,
    cmap: CmapLike = None,
    key: bool | Literal["levels"] = True,
    alpha: float = 1.0,
    layers: int = 7,
    ax: Axes | None = None,
) -> Axes:
    """Draw a violin plot of each feature's attributions, in layers by feature value.

    The options are those of `beeswarm`, and `layers` is the number of colours of a numeric feature.
    A `sample_weight` also shapes the violins.
    """
    selected = get_attributions(result, target, "violin")
    alpha = check_float("alpha", alpha, 0, 1)
    weights = check_weights("sample_weight", sample_weight, len(selected))
    ranking = Ranking.from_attributions(selected, max_features, order, rest, weights)
    rows = FeatureRows(selected, ranking, rest, color, get_cmap(cmap, VALUE_CMAP), key)
    ax = rows.axes(ax, link)
    min_width = np.ptp(ax.get_xlim()) / 400
    for height, values, coloring in rows.colored(ax, n_colors=check_int("layers", layers)):
        # The outline ends where the data do.
        low, high = values.min() - min_width, values.max() + min_width
        grid = np.linspace(low, high, _BINS)
        bins = ((values - low) / (high - low) * (_BINS - 1)).round().astype(np.intp)
        counts = np.bincount(coloring.codes * _BINS + bins, weights, len(coloring.colors) * _BINS)
        bandwidth = max(0.6 * values.std() * len(values) ** -0.2, min_width, grid[1] - grid[0])
        kernel = np.exp(-0.5 * ((grid[:, None] - grid) / bandwidth) ** 2)
        densities = counts.reshape(-1, _BINS) @ kernel
        levels = np.vstack([np.zeros(_BINS), densities.cumsum(axis=0)])
        levels = height + (levels[-1] - 2 * levels) * HALF_ROW / levels[-1].max()
        filled, edge = np.flatnonzero(densities.any(axis=1)), np.append(grid, grid[::-1])
        bands = [np.column_stack([edge, np.append(levels[i], levels[i + 1, ::-1])]) for i in filled]
        fills = PolyCollection(bands, facecolors=coloring.colors[filled], alpha=alpha, lw=0)
        ax.add_collection(fills, autolim=False)
        ax.hlines(height, values.min(), values.max(), color=MUTED, linewidth=0.6, zorder=0.9)
    return ax
