"""The beeswarm (summary) plot, and the layout of rows that the violin plot shares.

Each feature has its own colour key beside its row, in its own units or labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.offsetbox import AnnotationBbox, HPacker, OffsetImage, TextArea, VPacker

from whyfast._base.typing import Floats
from whyfast._base.validation import check_float, check_weights
from whyfast._results.attribution import Attribution
from whyfast._results.factors import FactorLink, wants_factors
from whyfast._results.result import format_count
from whyfast._tables import Column
from whyfast.plot._axes import PLAIN, add_text, caption, label_axis, pad_limits, row_axes, zero_line
from whyfast.plot._colors import MUTED, OTHER, VALUE_CMAP, CmapLike, Color, get_cmap
from whyfast.plot._format import describe_output, truncate_distinct
from whyfast.plot._inputs import get_attributions, sampling_note
from whyfast.plot._output_axis import label_factors
from whyfast.plot._points import (
    Coloring,
    dot_area,
    format_value,
    scatter_dots,
    shuffle_rows,
    visible_dots,
)
from whyfast.plot._ranking import Order, Ranking

HALF_ROW = 0.4
_BINS = 160
_DOT_GRID = (330, 16)
"""The grid cells along and across a row. Each is about half as wide as the smallest dot."""

_KEY_TEXT = {"fontsize": 7.5, "color": MUTED, **PLAIN}


def beeswarm(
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
    size: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a beeswarm (summary) plot: a dot per row and feature, coloured by feature value.

    Args:
        result: Attributions.
        max_features: The maximum number of features to show; None for all.
        order: "importance", "table", or the names or positions of the features to show.
        rest: Whether a last row sums the other features.
        target: The output to show, if there are several.
        sample_weight: A weight for each row, in the features' importance. Each row is one dot.
        link: "log" labels values on the log scale as factors.
        color: One colour for all dots, instead of colours by value.
        cmap: The colours of numeric values, from the 5th percentile to the 95th.
        key: Whether each row has a key to its colours. With "levels", only categories have.
        alpha: The dots' opacity.
        size: A dot's area in square points; by default less for more rows.
        ax: The axes to draw on; by default a new figure's.
    """
    selected = get_attributions(result, target, "beeswarm")
    alpha = check_float("alpha", alpha, 0, 1)
    weights = check_weights("sample_weight", sample_weight, len(selected))
    ranking = Ranking.from_attributions(selected, max_features, order, rest, weights)
    rows = FeatureRows(selected, ranking, rest, color, get_cmap(cmap, VALUE_CMAP), key)
    ax, draw_order = rows.axes(ax, link), shuffle_rows(len(selected))
    left, right = ax.get_xlim()
    for height, values, coloring in rows.colored(ax, n_colors=64):
        values = values[draw_order]
        x_fraction = (values - left) / (right - left)
        offsets = _swarm_offsets(x_fraction)
        shown = visible_dots(x_fraction, offsets / (2 * HALF_ROW) + 0.5, _DOT_GRID, alpha)
        colors = coloring.colors[coloring.codes[draw_order[shown]]]
        area = size or dot_area(len(selected))
        scatter_dots(ax, values[shown], height + offsets[shown], colors, area, alpha)
    return ax


def _swarm_offsets(x_fraction: Floats) -> Floats:
    """Return offsets that stack dots of nearly equal position, alternately above and below."""
    bins = (x_fraction * _BINS).astype(np.uint8)
    counts, by_bin = np.bincount(bins), np.argsort(bins, kind="stable")
    ranks = np.empty(len(bins), np.intp)
    ranks[by_bin] = np.arange(len(bins)) - np.repeat(counts.cumsum() - counts, counts)
    layers = (ranks + 1) // 2 * (1 - 2 * (ranks % 2))
    return np.asarray(layers * min(0.1, 0.999 * HALF_ROW / max(int(counts.max()) // 2, 1)))


@dataclass
class FeatureRows:
    """A labelled row for each feature, with its colours and its key."""

    result: Attribution
    ranking: Ranking
    rest: bool
    color: Color
    cmap: Colormap
    key: bool | Literal["levels"]

    def __post_init__(self) -> None:
        count = None if self.rest else len(self.ranking.shown)
        self.labels = self.ranking.labels(self.result.feature_names)[:count]
        self.values = self.ranking.gather(self.result.values).T[:count]

    def axes(self, ax: Axes | None, link: FactorLink) -> Axes:
        has_factors = wants_factors(self.result, link)
        ax = row_axes(ax, self.labels, width=8.5, row=0.4)
        ax.set_xlim(pad_limits(min(self.values.min(), 0), max(self.values.max(), 0), 0.03, 0.03))
        zero_line(ax)
        label_axis(ax.xaxis, f"contribution to the {describe_output(self.result)}")
        if has_factors:
            label_factors(ax.xaxis)
        left_out = self.ranking.note * (not self.rest)
        caption(ax, format_count(len(self.result), "row"), left_out, sampling_note(self.result))
        return ax

    def colored(self, ax: Axes, n_colors: int) -> Iterator[tuple[int, Floats, Coloring]]:
        """Yield each row's y position, attributions and colours, and draw its key."""
        table, shown = self.result.table, self.ranking.shown
        for height, values in enumerate(self.values):
            columns = [*self.result.features[shown[height]].columns] if height < len(shown) else []
            numbers = table.column(columns[0]) if len(columns) == 1 else np.zeros(0)
            if self.color is not None or np.isnan(numbers).all():
                uniform = OTHER if self.color is None else self.color
                yield height, values, Coloring.uniform(len(table), uniform)
                continue
            column = table.schema.columns[columns[0]]
            levels = 5 if len(column.levels) <= 5 else 4
            coloring = Coloring.from_column(column, numbers, self.cmap, levels, n_colors)
            if self.key and (self.key != "levels" or column.is_categorical):
                self._add_key(ax, height, column, coloring)
            yield height, values, coloring
        if self.key != "levels" and any(
            isinstance(artist, AnnotationBbox) for artist in ax.artists
        ):
            add_text(ax, "feature value", (1, 1), (8, 2), xycoords="axes fraction", color=MUTED)

    def _add_key(self, ax: Axes, height: int, column: Column, coloring: Coloring) -> None:
        labels = truncate_distinct([label for _, label in coloring.entries], 13)
        pairs: list[tuple[Any, str]] = [
            (TextArea("●", textprops=_KEY_TEXT | {"color": color}), label)
            for (color, _), label in zip(coloring.entries, labels, strict=True)
        ]
        if coloring.span is not None:
            low, high = coloring.span
            ends = dict.fromkeys(format_value(column, end, high - low) for end in coloring.span)
            strip = self.cmap(np.tile(np.linspace(0, high > low, 24), (6, 1)))
            pairs.insert(0, (OffsetImage(strip), " to ".join(ends)))
        items = [
            _pack(HPacker, [mark, TextArea(label, textprops=_KEY_TEXT)], 2) for mark, label in pairs
        ]
        fits_one_line = sum(len(label) + 3 for _, label in pairs) < 26
        first = len(items) if fits_one_line else (len(items) + 1) // 2
        lines = [_pack(HPacker, part, 5) for part in (items[:first], items[first:]) if part]
        key = AnnotationBbox(
            _pack(VPacker, lines, 1.5),
            (1, height),
            (8, 0),
            xycoords=ax.get_yaxis_transform(),
            boxcoords="offset points",
            box_alignment=(0, 0.5),
            frameon=False,
            pad=0,
            annotation_clip=False,
        )
        ax.add_artist(key)


def _pack(packer: Any, boxes: list[Any], gap: float) -> Any:
    """Pack boxes in a row or column. A packer measures all its text again, so one box gets none."""
    align = "center" if packer is HPacker else "left"
    return boxes[0] if len(boxes) == 1 else packer(children=boxes, sep=gap, align=align)
