"""The order of the rows in a heatmap or stacked force plot."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes

from whyfast._base.typing import Floats, Integers
from whyfast._base.validation import check_choice
from whyfast._results.attribution import Attribution
from whyfast.plot._axes import SLANTED, SMALL, label_axis
from whyfast.plot._format import truncate_distinct

RowOrder: TypeAlias = str | Sequence[int] | Integers
"""Rows by "prediction", by "similarity", as in the "table", or at these positions."""

_CLUSTERED_ROWS, _BLOCK_ROWS = 1500, 256


class RowBins(NamedTuple):
    """Rows ordered along an axis. Where there are too many, neighbours share a bin.

    Attributes:
        rows: The positions of the rows, from left to right.
        edges: The edges of the bins.
        label: The axis label, which names the order.
    """

    rows: Integers
    edges: Integers
    label: str

    @classmethod
    def from_order(
        cls, result: Attribution, values: Floats, order: RowOrder, max_bins: int
    ) -> "RowBins":
        """Order a result's rows into up to `max_bins` bins, measuring similarity on `values`."""
        rows, label = np.arange(len(values)), "rows"
        if not isinstance(order, str):
            rows = rows[np.asarray(order)]
        elif order == "prediction":
            rows, label = np.argsort(result.predictions, kind="stable"), "rows, by prediction"
        elif order == "similarity":
            rows, label = by_similarity(values), "rows, similar ones together"
        else:
            check_choice("row_order", order, ("prediction", "similarity", "table"))
        edges = np.linspace(0, len(rows), min(len(rows), max_bins) + 1).round()
        return cls(rows, edges.astype(np.intp), label)

    def decorate(self, ax: Axes, index: Any) -> None:
        """Label the x axis. Rows in the order of their pandas labels, such as dates, show those."""
        label_axis(ax.xaxis, self.label)
        if index is None or self.label != "rows" or np.array_equal(index[self.rows], self.rows):
            return
        positions = evenly_spaced(len(self.rows), 6)
        labels = truncate_distinct([*index[self.rows[positions]].to_flat_index().astype(str)], 20)
        ax.set_xticks(
            positions + 0.5, labels, **SMALL | (SLANTED if len("".join(labels)) > 72 else {})
        )
        label_axis(ax.xaxis, str(index.name or self.label))

    @property
    def note(self) -> str:
        """A caption, if rows are averaged."""
        widest = int(np.diff(self.edges).max())
        return f"means of up to {widest:,} neighbouring rows" if widest > 1 else ""

    def means(self, values: Floats) -> Floats:
        sums = np.add.reduceat(values[self.rows], self.edges[:-1])
        return np.asarray((sums.T / np.diff(self.edges)).T)


def evenly_spaced(count: int, max_count: int) -> Integers:
    """Return up to `max_count` evenly spaced indices, including the first and the last."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.intp)


def by_similarity(values: Floats) -> Integers:
    """Order rows by Ward clustering. It is quadratic, so most rows join their nearest anchor."""
    from scipy.cluster import hierarchy

    if len(values) < 3:
        return np.arange(len(values))
    values = values / (np.abs(values).max() or 1)
    anchors = values[evenly_spaced(len(values), _CLUSTERED_ROWS)]
    anchors = anchors[hierarchy.leaves_list(hierarchy.linkage(anchors, "ward"))]
    # Squared distances, minus the row's squared norm, for a block of rows at a time.
    squared_norms = (anchors**2).sum(axis=1)
    blocks = np.array_split(values, -(-len(values) // _BLOCK_ROWS))
    nearest = [(squared_norms - 2 * block @ anchors.T).argmin(axis=1) for block in blocks]
    return np.argsort(np.concatenate(nearest), kind="stable")
