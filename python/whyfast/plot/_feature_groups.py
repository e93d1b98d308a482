"""The matrix of associations between columns, with a frame around each group."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from whyfast._base.validation import check_int
from whyfast._methods.feature_groups.result import FeatureGroups
from whyfast.plot._axes import PLAIN, SLANTED, caption, colorbar, get_axes
from whyfast.plot._colors import POSITIVE, SEQUENTIAL, CmapLike, get_cmap
from whyfast.plot._format import truncate_distinct
from whyfast.plot._inputs import check_type


def feature_groups(
    result: FeatureGroups,
    *,
    max_features: int | None = 40,
    cmap: CmapLike = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the association of each pair of columns, with a frame around each group.

    Args:
        result: The groups. The largest come first, and then the columns that stand alone.
        max_features: The maximum number of columns to show; None for all.
        cmap: The colours from 0 to 1.
        ax: The axes to draw on; by default a new figure's.
    """
    check_type(result, FeatureGroups, "feature_groups")
    groups = sorted(result.members.values(), key=len, reverse=True)
    most_related = np.argsort(-result.associations.sum(axis=1), kind="stable").tolist()
    order = [*dict.fromkeys([*(j for columns in groups for j in columns), *most_related])]
    shown = order[: None if max_features is None else check_int("max_features", max_features)]
    count = len(shown)
    side = min(2.6 + 0.2 * max(count, 8), 30)
    ax = get_axes(ax, side + 1, side)
    cells = result.associations[np.ix_(shown, shown)]
    colorbar(ax, ax.imshow(cells, get_cmap(cmap, SEQUENTIAL), Normalize(0, 1)), "association")
    first = 0
    for columns in groups:
        if (size := min(len(columns), count - first)) > 0:
            corner = (first - 0.5, first - 0.5)
            frame = Rectangle(corner, size, size, fill=False, color=POSITIVE, lw=1.8, clip_on=False)
            ax.add_patch(frame)
        first += len(columns)
    labels = truncate_distinct([result.column_names[j] for j in shown], 24)
    ax.set_yticks(range(count), labels, fontsize=8, **PLAIN)
    ax.set_xticks(range(count), labels, fontsize=8, **PLAIN, **SLANTED)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    found = "frames are groups" if groups else "no group"
    left_out = f"{count:,} of {len(order):,} columns" * (count < len(order))
    caption(ax, f"{found} at an association of {result.threshold:g} or more", left_out)
    return ax
