"""The bar plot of attributions, and the horizontal bars that other plots reuse."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from whyfast._base.typing import Floats
from whyfast._results.attribution import Attribution
from whyfast._results.result import check_same_scale, format_count
from whyfast.errors import InputError
from whyfast.plot._axes import (
    ROW_INCHES,
    add_text,
    caption,
    label_axis,
    legend,
    pad_limits,
    row_axes,
)
from whyfast.plot._colors import DARK, MUTED, OTHER, PALETTE, SIGN_COLORS, Color, cycle_colors
from whyfast.plot._format import Z_95, describe_output, feature_label, format_number
from whyfast.plot._inputs import (
    as_attribution,
    clipping_note,
    fit_note,
    get_attributions,
    sampling_note,
    select_output,
)
from whyfast.plot._ranking import Order, Ranking

INTERVAL_NOTE = "lines are 95% intervals"


def bar(
    result: Attribution | Mapping[Any, Attribution],
    *,
    max_features: int | None = 15,
    order: Order = "importance",
    rest: bool | None = None,
    target: Any = None,
    sample_weight: Any = None,
    colors: Sequence[Color] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a bar plot of mean absolute SHAP values, or of one row's signed attributions.

    Args:
        result: Attributions, or a mapping from names to cohorts of rows. Cohorts, or else several
            outputs, stand side by side. Over eight outputs are averaged. Cohorts must share one
            `scale`.
        max_features: The maximum number of features to show; None for all.
        order: "importance", "table", or the names or positions of the features to show.
        rest: Whether a last bar sums the other features. By default, for one row only.
        target: The one output to show.
        sample_weight: A weight for each row in the means; for cohorts, a mapping from their names.
        colors: A colour for each cohort or output; for one row, the positive and negative one.
        ax: The axes to draw on; by default a new figure's.
    """
    series, labelled = _split_series(result, target)
    first = next(iter(series.values()))
    is_row = all(len(part) == 1 for part in series.values())
    is_signed = is_row and len(series) <= len(PALETTE)
    if is_signed:
        pairs = [(part.values[0], part.standard_errors[0]) for part in series.values()]
    else:
        each = zip(
            series.values(), _series_weights(result, sample_weight, len(series)), strict=True
        )
        importances = (part.importance(sample_weight=weights) for part, weights in each)
        pairs = [(part.values, part.standard_errors) for part in importances]
    values, errors = np.moveaxis(np.array(pairs), 0, -1)
    names, averaged = list(series), ""
    if len(names) > len(PALETTE) and not isinstance(result, Mapping):
        values, errors = values.mean(axis=1, keepdims=True), errors[:, :1] * 0
        names, averaged = [None], f"mean over {len(names):,} outputs"
    scores = np.abs(values).sum(axis=1)
    ranking = Ranking.from_scores(first.feature_names, scores, max_features, order)
    rest = is_signed if rest is None else rest
    ranking = ranking.absorb_rest(rest)
    shows_values = is_row and not isinstance(result, Mapping)
    labels = [
        feature_label(first, i) if shows_values else first.features[i].name for i in ranking.shown
    ]
    has_rest = rest and bool(len(ranking.others))
    labels += [ranking.rest_label] * has_rest
    lengths = ranking.gather(values.T).T[: len(labels)]
    errors = np.pad(errors[ranking.shown], [(0, int(has_rest)), (0, 0)])
    fills = cycle_colors(colors, len(names))
    if len(names) == 1:
        up, down = cycle_colors(colors or SIGN_COLORS, 2) if is_signed else fills * 2
        fills = [[up if length > 0 else down for length in lengths[:, 0]]]
        fills[0][len(ranking.shown) :] = [OTHER] * has_rest
    ax = draw_bars(ax, labels, lengths, errors, fills, names=names, signed=is_signed)
    measure = "contribution" if is_signed else "mean absolute contribution"
    measure = "weighted " * (sample_weight is not None and not is_signed) + measure
    label_axis(ax.xaxis, f"{measure} to the {describe_output(labelled)}")
    rows = "" if is_row or isinstance(result, Mapping) else format_count(len(first), "row")
    notes = ranking.note * (not has_rest), INTERVAL_NOTE * bool((errors > 0).any())
    accuracy = (fit_note if is_row else sampling_note)(labelled)
    caption(ax, rows, averaged, *notes, accuracy, clipping_note(*series.values()))
    return ax


def _split_series(result: Any, target: Any) -> tuple[dict[Any, Attribution], Attribution]:
    """Return each cohort's or output's (n, p) attributions, and a result that names the output.

    That result is not clipped, since each series has its own limit.
    """
    if not isinstance(result, Mapping):
        whole = as_attribution(result, "bar")
        names = whole.output_names if target is None else [target]
        series = {name: get_attributions(whole, name, "bar") for name in names}
        return series, whole if target is None else select_output(whole, target)
    parts = {name: get_attributions(part, target, "bar") for name, part in result.items()}
    if len({tuple(part.feature_names) for part in parts.values()}) != 1:
        raise InputError("bar needs at least one cohort, and the same features in all of them.")
    check_same_scale(parts)
    series = {f"{name} ({format_count(len(part), 'row')})": part for name, part in parts.items()}
    return series, select_output(as_attribution(next(iter(result.values())), "bar"), target)


def _series_weights(result: Any, sample_weight: Any, count: int) -> list[Any]:
    """Return the rows' weights for each cohort or output."""
    if sample_weight is None or not isinstance(result, Mapping):
        return [sample_weight] * count
    if not isinstance(sample_weight, Mapping) or sample_weight.keys() != result.keys():
        raise InputError("For cohorts, sample_weight maps each one's name to its rows' weights.")
    return [sample_weight[name] for name in result]


def draw_bars(
    ax: Axes | None,
    labels: Sequence[str],
    values: Floats,
    errors: Floats,
    fills: Sequence[Any],
    *,
    names: Sequence[Any] = (),
    signed: bool = False,
    text: Callable[[float], str] | None = None,
) -> Axes:
    """Draw horizontal bars for (rows, series) values. A fill is one colour, or one per row."""
    count = values.shape[1]
    ax = row_axes(ax, labels, row=max(ROW_INCHES, 0.16 * min(count, len(PALETTE)) + 0.1))
    margins, thickness = Z_95 * np.nan_to_num(errors), (0.68 if count == 1 else 0.8) / count
    lows, highs = np.minimum(values - margins, 0), np.maximum(values + margins, 0)
    for k in range(count):
        rows = np.arange(len(labels)) + (k - (count - 1) / 2) * thickness
        lengths = values[:, k]
        ax.barh(rows, lengths, thickness, color=fills[k], linewidth=0)
        draw_intervals(ax, rows, lengths, margins[:, k])
        for row, value, low, high in zip(rows, lengths, lows[:, k], highs[:, k], strict=True):
            if count <= len(PALETTE):
                end = low if signed and value < 0 else high
                written = text(value) if text else format_number(value, signed=signed)
                label_bar_end(ax, written, (end, row), end < 0, 9 if count == 1 else 7.5)
    ax.axvline(0, color=MUTED, linewidth=0.8)
    low, high = float(np.nanmin(lows)), float(np.nanmax(highs))
    before = 0.0 if low == 0 else 0.2 if signed else 0.02
    ax.set_xlim(pad_limits(low, high if high > low else 1, before, 0.18))
    if count > 1:
        legend(ax, list(zip(fills, names, strict=True)))
    return ax


def draw_intervals(ax: Axes, rows: NDArray[Any], centres: Floats, margins: Floats) -> None:
    if (has_margin := margins > 0).any():
        ends = (centres - margins)[has_margin], (centres + margins)[has_margin]
        ax.hlines(rows[has_margin], *ends, color=DARK, linewidth=1.1, gid="intervals")


def label_bar_end(
    ax: Axes, text: str, point: tuple[float, float], leftward: bool, size: float = 9
) -> None:
    """Write a bar's number beyond its end."""
    shift, side = (-4, "right") if leftward else (4, "left")
    add_text(ax, text, point, (shift, 0), ha=side, fontsize=size)
