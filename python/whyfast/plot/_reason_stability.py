"""Each model's importance of each feature, with the features that trade places."""

import numpy as np
from matplotlib.axes import Axes

from whyfast._methods.stability.result import ReasonStability
from whyfast._results.result import format_count
from whyfast.plot._axes import add_text, caption, label_axis, row_axes, zero_line
from whyfast.plot._colors import MUTED, OTHER, PALETTE
from whyfast.plot._format import describe_output, format_percent, truncate
from whyfast.plot._inputs import check_type
from whyfast.plot._ranking import Order, Ranking
from whyfast.plot._side_panel import side_panel


def reason_stability(
    result: ReasonStability,
    *,
    max_features: int | None = 15,
    order: Order = "importance",
    ax: Axes | None = None,
) -> Axes:
    """Draw a dot for each model's importance of each feature, beside its ranks and its rival.

    The options are those of `bar`.
    """
    check_type(result, ReasonStability, "reason_stability")
    means = result.importances.mean(axis=0)
    ranking = Ranking.from_scores(result.feature_names, means, max_features, order)
    shown = result[ranking.shown]
    ax, rows = row_axes(ax, shown.feature_names, width=9.5), np.arange(len(shown))
    sizes = shown.importances
    ax.hlines(rows, sizes.min(axis=0), sizes.max(axis=0), color=OTHER, linewidth=2)
    ax.scatter(sizes.ravel(), np.tile(rows, len(sizes)), 22, PALETTE[0], alpha=0.7, lw=0, zorder=3)
    zero_line(ax)
    panel = side_panel(
        ax, f"rank, and swaps in the rows' top {format_count(result.top, 'reason')}", width=0.8
    )
    for row, note in enumerate(shown.notes()):
        add_text(panel, truncate(note, 70), (0, row), (0, 0), color=MUTED, fontsize=8)
    label_axis(ax.xaxis, f"mean absolute contribution to the {describe_output(result)}")
    agreement = f"two give the same reasons in {format_percent(result.agreement)} of rows"
    caption(ax, f"a dot for each of {len(sizes)} models", agreement, ranking.note)
    return ax
