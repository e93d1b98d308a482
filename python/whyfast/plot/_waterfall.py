"""The waterfall plot, and the steps that the decision and force plots share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from whyfast._base.typing import Floats
from whyfast._results.attribution import Attribution
from whyfast._results.factors import EXPOSURE, log_exposure
from whyfast._results.result import format_count
from whyfast.plot._axes import ROW_INCHES, add_text, caption, pad_limits, row_axes
from whyfast.plot._bar import INTERVAL_NOTE, draw_intervals, label_bar_end
from whyfast.plot._colors import MUTED, OTHER, SIGN_COLORS, Color, cycle_colors
from whyfast.plot._format import Z_95, feature_label
from whyfast.plot._inputs import (
    Clipped,
    check_single_row,
    fit_note,
    get_attributions,
    select_output,
)
from whyfast.plot._output_axis import Link, OutputAxis
from whyfast.plot._ranking import Order, Ranking

_ROUNDING = 1e-3
"""A gap below this fraction of the contributions is the model's rounding, too thin to see."""


class AdditiveSteps(NamedTuple):
    """Contributions that lead from each base value to its prediction, exactly.

    Attributes:
        labels: The features that are shown, the others, and what no feature accounts for.
        values: Their contributions, (n, steps).
        margins: The half-widths of the first row's 95% intervals; zero for sums of features.
        n_features: How many of the steps are single features.
    """

    labels: list[str]
    values: Floats
    margins: Floats
    n_features: int

    @classmethod
    def from_attributions(
        cls, result: Attribution, max_features: int | None, order: Order, by_sign: bool = False
    ) -> "AdditiveSteps":
        """Build the steps of (n, p) attributions. A single row's labels include its values.

        With `by_sign`, the other features make two steps: those that raise, and those that lower.
        """
        ranking = Ranking.from_attributions(result, max_features, order)
        labels, values = ranking.labels(result.feature_names), ranking.gather(result.values)
        if len(result) == 1:
            labels[: len(ranking.shown)] = [feature_label(result, i) for i in ranking.shown]
        if by_sign and len(ranking.others):
            rest_labels, sums = sum_by_sign(result.values[:, ranking.others])
            labels, values = labels[:-1] + rest_labels, np.column_stack([values[:, :-1], *sums])
        gaps = result.predictions - result.base_values - values.sum(axis=1)
        noise = _ROUNDING * np.abs(values).sum(axis=1) + 1e-6 * np.abs(result.predictions)
        if (np.abs(gaps) > noise).any():
            labels, values = [*labels, "(not attributed)"], np.column_stack([values, gaps])
        margins = Z_95 * np.nan_to_num(result.standard_errors[0, ranking.shown])
        return cls(labels, values, np.pad(margins, (0, len(labels) - len(margins))), len(margins))

    def after_step(self, label: str, values: Floats) -> "AdditiveSteps":
        """Put an exact step, (n,), before the others."""
        return self._replace(
            labels=[label, *self.labels],
            values=np.column_stack([values, self.values]),
            margins=np.append(0.0, self.margins),
        )

    def path(self, base_values: Floats) -> Floats:
        """Return the output before the first step and after each, (n, steps + 1)."""
        return np.cumsum(np.column_stack([base_values, self.values]), axis=1)


def sum_by_sign(values: Floats) -> tuple[list[str], list[Floats]]:
    """Return the labels and the sums of each row's positive values and of its negative ones."""
    labels, sums = [], []
    for part, verb in (np.maximum(values, 0), "raising"), (np.minimum(values, 0), "lowering"):
        if count := int(np.count_nonzero(part)):
            is_one_row = len(values) == 1
            labels.append(format_count(count, "other feature") if is_one_row else f"others, {verb}")
            sums.append(part.sum(axis=1))
    return labels, sums


def waterfall(
    result: Attribution,
    *,
    max_features: int | None = 10,
    order: Order = "importance",
    target: Any = None,
    link: Link = "identity",
    colors: Sequence[Color] = SIGN_COLORS,
    ax: Axes | None = None,
) -> Axes:
    """Draw a waterfall plot of one row, from the base value at the top to the prediction.

    Args:
        result: One row's attributions, such as `a[0]`.
        max_features: The maximum number of features to show; one more bar sums the others.
        order: "importance", "table", or the names or positions of the features to show.
        target: The output to show, if there are several.
        link: "logit" writes log-odds as probabilities. "log" writes values on the log scale as a
            base rate times factors, of which an offset's exposure is the first.
        colors: The colours of positive and negative values.
        ax: The axes to draw on; by default a new figure's.
    """
    row = check_single_row(get_attributions(result, target, "waterfall"), "waterfall")
    steps = AdditiveSteps.from_attributions(row, max_features, order)
    output_axis, base_values = OutputAxis(row, link), row.base_values
    exposure = log_exposure(row) if output_axis.has_factors else None
    if exposure is not None:
        steps, base_values = steps.after_step(EXPOSURE, exposure), base_values - exposure
    values, path, count = steps.values[0], steps.path(base_values)[0], len(steps.labels)
    ax = row_axes(ax, steps.labels, row=ROW_INCHES * (count + 1.5) / count)
    rows, (up, down) = np.arange(count), cycle_colors(colors, 2)
    fills = [up if value > 0 else down for value in values]
    if exposure is not None:
        fills[0] = OTHER
    ax.barh(rows, values, 0.64, left=path[:-1], color=fills, linewidth=0)
    tops, bottoms = np.append(-0.7, rows - 0.32), np.append(rows + 0.32, count - 0.3)
    ax.vlines(path, tops, bottoms, color=MUTED, linewidth=0.8)
    draw_intervals(ax, rows, path[1:], steps.margins)
    tips = path[1:] + np.where(values < 0, -1, 1) * steps.margins
    true_values, total = values, row.predictions[0]
    if isinstance(row, Clipped):
        true_values = np.where(np.abs(values) == row.limit, np.copysign(np.inf, values), values)
        total = select_output(result, target).predictions[0]
    texts = [output_axis.step_text(value) for value in true_values]
    for i, value in enumerate(values):
        label_bar_end(ax, texts[i], (tips[i], i), value < 0)
    extent = np.concatenate([path, tips, 2 * path[1:] - tips])
    span = float(np.ptp(extent))
    style = {"ha": "center", "fontsize": 9.5}
    start = "base rate" if output_axis.has_factors else "base value"
    add_text(ax, f"{start} {output_axis.text(path[0], span)}", (path[0], -0.7), (0, 7), **style)
    prediction = f"prediction {output_axis.text(total, span)}"
    add_text(ax, prediction, (path[-1], count - 0.3), (0, -8), weight="bold", **style)
    padding = 0.035 * max(6, *map(len, texts))
    ax.set(xlim=pad_limits(extent.min(), extent.max(), padding, padding), ylim=(count + 0.5, -1.4))
    output_axis.decorate(ax.xaxis)
    caption(ax, INTERVAL_NOTE * bool(steps.margins.any()), fit_note(row))
    return ax
