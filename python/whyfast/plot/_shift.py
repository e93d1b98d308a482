"""The contributions to a shift, beside each feature's two distributions."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from whyfast._methods.shift.distributions import Distribution
from whyfast._methods.shift.result import Shift
from whyfast.plot._axes import (
    SLANTED,
    SMALL,
    add_text,
    caption,
    get_axes,
    label_axis,
    legend,
    pad_limits,
    row_axes,
)
from whyfast.plot._bar import INTERVAL_NOTE, draw_bars
from whyfast.plot._colors import MUTED, NEGATIVE, OTHER, PALETTE, POSITIVE
from whyfast.plot._format import (
    Z_95,
    describe_output,
    format_margin,
    format_number,
    format_percent,
    truncate,
)
from whyfast.plot._inputs import check_type, output_index
from whyfast.plot._ranking import Order, Ranking
from whyfast.plot._side_panel import side_panel

_COLORS = OTHER, PALETTE[2]
"""The colours of the reference and of X."""


def shift(
    result: Shift,
    *,
    max_features: int | None = 12,
    order: Order = "importance",
    target: Any = None,
    labels: tuple[str, str] = ("the reference", "X"),
    ax: Axes | None = None,
) -> Axes:
    """Draw each feature's contribution to the gap, beside its distribution in both tables.

    A single feature that was selected, such as `result["age"]`, gets its distributions in full.
    The options are those of `bar`; of several outputs, `target` defaults to the largest gap's.
    `labels` names the two tables.
    """
    check_type(result, Shift, "shift")
    if target is None and len(result.output_names) > 1:
        target = result.output_names[int(np.abs(result.gap).argmax())]
    k = output_index(result, target)

    def chosen(numbers: Any) -> Any:
        return np.reshape(numbers, (-1, len(result.output_names)))[:, k]

    values, errors = chosen(result.values), chosen(result.standard_errors)
    if len(result) == 1:
        note = (
            f"contributes {format_number(values[0], signed=True)} {format_margin(Z_95 * errors[0])}"
        )
        return _draw_distribution(result.most_changed()[0], note, labels, ax)
    ranking = Ranking.from_scores(result.feature_names, np.abs(values), max_features, order)
    ranking = ranking.absorb_rest(True)
    names = ranking.labels(result.feature_names) + [f"({name})" for name in result.other_parts]
    lengths = np.append(ranking.gather(values[None])[0], chosen([*result.other_parts.values()]))
    rest_error = [0.0] * bool(len(ranking.others))
    errors = np.hstack([errors[ranking.shown], rest_error, chosen([*result.other_errors.values()])])
    fills = [POSITIVE if length > 0 else NEGATIVE for length in lengths]
    ax = row_axes(ax, names, width=10, row=0.46)
    draw_bars(ax, names, lengths[:, None], errors[:, None], [fills], signed=True)
    ax.set_xlim(pad_limits(*ax.get_xlim(), 0.03, 0.06))
    grey, green = (truncate(label, 20) for label in labels)
    panel = side_panel(ax, f"{grey} in grey, {green} in green", width=0.85)
    for row, distribution in enumerate(result[ranking.shown].most_changed()):
        _draw_small_distribution(panel, row, distribution)
    measure = result.scale if result.output == "loss" else describe_output(result, target)
    label_axis(ax.xaxis, f"contribution to the change in the mean {measure}")
    [before], [after], [error] = map(chosen, (result.reference_mean, result.mean, result.gap_error))
    gap, span = format_number(after - before, signed=True), 10 * max(abs(after - before), error)
    ends = f"from {format_number(before, span)} to {format_number(after, span)}"
    caption(ax, f"{ends}, a gap of {gap} {format_margin(Z_95 * error)}", INTERVAL_NOTE)
    return ax


def _draw_small_distribution(panel: Axes, row: int, distribution: Distribution) -> None:
    shares = np.array([distribution.reference_shares, distribution.shares])
    slot = 0.42 / max(shares.shape[1], 4)
    for side, heights in enumerate(0.72 * shares / shares.max()):
        lefts = slot * (np.arange(len(heights)) + 0.4 * side)
        # One line of steps is far quicker to draw than a rectangle for each bin.
        edges = np.column_stack([lefts, lefts + 0.4 * slot]).ravel()
        tops = np.column_stack([heights, 0 * heights]).ravel()[:-1]
        panel.stairs(row + 0.36 - tops, edges, baseline=row + 0.36, fill=True, color=_COLORS[side])
    text = truncate(distribution.summary, 36)
    add_text(panel, text, (0.45, row), (0, 0), color=MUTED, fontsize=8)


def _draw_distribution(
    distribution: Distribution, note: str, labels: tuple[str, str], ax: Axes | None
) -> Axes:
    ax, positions = get_axes(ax), np.arange(len(distribution.bins))
    for side, shares in enumerate((distribution.reference_shares, distribution.shares)):
        ax.bar(positions + 0.4 * side - 0.2, shares, 0.4, color=_COLORS[side], linewidth=0)
    ax.set_xticks(positions, [truncate(name, 26) for name in distribution.bins], **SMALL, **SLANTED)
    ax.yaxis.set_major_formatter(lambda share, _: format_percent(share))
    label_axis(ax.xaxis, distribution.column.name)
    label_axis(ax.yaxis, "share of rows")
    legend(ax, list(zip(_COLORS, labels, strict=True)))
    caption(ax, note, distribution.summary, f"PSI {distribution.psi:.2g}")
    return ax
