"""The feature importance plot."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from whyfast._methods.sage.result import SageImportance
from whyfast._results.attribution import Attribution
from whyfast._results.importance import Importance, PermutationImportance, format_rows_used
from whyfast.plot._axes import caption, label_axis
from whyfast.plot._bar import INTERVAL_NOTE, draw_bars
from whyfast.plot._colors import Color, cycle_colors
from whyfast.plot._format import describe_output
from whyfast.plot._inputs import check_type
from whyfast.plot._ranking import Order, Ranking


def importance(
    result: Importance | Attribution,
    *,
    max_features: int | None = 15,
    order: Order = "importance",
    colors: Sequence[Color] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw feature importance with 95% intervals; several outputs or metrics side by side.

    The intervals of SAGE values include the choice of rows. The options are those of `bar`.
    """
    scores = result.importance() if isinstance(result, Attribution) else result
    check_type(scores, Importance, "importance")
    values, errors = (a.reshape(len(a), -1) for a in (scores.values, scores.standard_errors))
    if isinstance(scores, SageImportance):
        errors = np.hypot(errors, scores.row_errors[:, None])
    sizes = -scores.order().argsort().astype(np.float64)
    ranking = Ranking.from_scores(scores.feature_names, sizes, max_features, order)
    labels, shown = [scores.feature_names[i] for i in ranking.shown], ranking.shown
    fills = cycle_colors(colors, values.shape[1])
    ax = draw_bars(ax, labels, values[shown], errors[shown], fills, names=scores.series)
    label_axis(ax.xaxis, f"{scores.measure}, {describe_output(scores)}")
    rows = ""
    if isinstance(scores, PermutationImportance):
        label_axis(ax.xaxis, scores.measure)
        rows = format_rows_used(scores.rows, scores.total_rows)
    elif isinstance(scores, SageImportance):
        label_axis(ax.xaxis, scores.measure)
        rows = scores.summary()
    caption(ax, rows, ranking.note, INTERVAL_NOTE * bool((errors > 0).any()))
    return ax
