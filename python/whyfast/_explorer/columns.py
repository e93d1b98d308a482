"""The page's columns: numbers, dates or levels, which it filters by and plots against."""

import datetime as dt
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast._explorer.document import pack_array, pack_json
from whyfast._pages.wording import Wording
from whyfast._tables import Column, Feature, Table


@dataclass(frozen=True)
class PageColumn:
    """A column of a table, or a group of one-hot columns as one category.

    Attributes:
        name: Its display name.
        column: Decodes `values`.
        values: A value for each row, encoded as in a `Table`.
        sources: The model's columns that it stands for; none if it is no feature.
        feature: The index of the page's feature that it belongs to, if any.
    """

    name: str
    column: Column
    values: Floats = field(repr=False)
    sources: tuple[int, ...] = ()
    feature: int | None = None

    @cached_property
    def _codes(self) -> Floats:
        """A category's levels that some row has. The page is not told of others."""
        return np.unique(self.values[~np.isnan(self.values)])

    def for_page(self, values: Floats) -> Floats:
        """Re-encode values: levels by their index, and dates as milliseconds of local time."""
        if self.column.is_categorical:
            return np.where(np.isnan(values), np.nan, np.searchsorted(self._codes, values))
        if self.column.kind != "date":
            return np.where(np.abs(values) < np.finfo(np.float64).tiny, 0.0, values)
        if self.column.timezone is not None:
            moments = map(self.column.label, values.tolist())
            shifts = [
                0 if at is None else at.utcoffset() / dt.timedelta.resolution for at in moments
            ]
            values = values + np.array(shifts)
        return values / 1000

    def content(self) -> dict[str, Any]:
        kind = "date" if self.column.kind == "date" else "number"
        levels, values = None, self.for_page(self.values)
        with np.errstate(over="ignore"):
            if kind == "number" and np.array_equal(values.astype(np.float32), values, True):
                values = values.astype(np.float32)
        if self.column.is_categorical:
            texts = map(self.column.text, self._codes.tolist())
            kind, levels = "category", pack_json([text or "(empty)" for text in texts])
        return {
            "name": self.name,
            "kind": kind,
            "isOrdered": self.column.ordered,
            "levels": levels,
            "values": pack_array(values),
            "feature": self.feature,
        }


def feature_columns(
    table: Table, feature: Feature, index: int, wording: Wording
) -> list[PageColumn]:
    """Return the columns of the page's feature at `index`."""
    columns = [table.schema.columns[j] for j in feature.columns]
    names, values = [wording.column(c.name) for c in columns], [*map(table.column, feature.columns)]
    if len(columns) > 1 and all(column.kind != "category" for column in columns):
        cells = np.column_stack(values)
        if np.isin(cells, (0, 1)).all() and (cells.sum(axis=1) <= 1).all():
            codes = np.where(cells.any(axis=1), cells.argmax(axis=1), len(columns)).astype(float)
            category = Column(feature.name, "category", (*names, "none of them"))
            name = wording.column(feature.name)
            return [PageColumn(name, category, codes, feature.columns, index)]
    each = zip(names, columns, values, feature.columns, strict=True)
    return [PageColumn(name, column, cells, (j,), index) for name, column, cells, j in each]
