"""The rows on which a model is tried: a bounded sample, and any row that it should refuse."""

from collections.abc import Sequence

import numpy as np

from whyfast import _core
from whyfast.models.estimator import Structure
from whyfast.tables import Table
from whyfast.typing import Floats, Integers

CHECKED_ROWS = 128
"""The rows of each table on which a native model must reproduce the original."""

_SEARCHED_CELLS = 2**18
"""The cells of each table that are searched for missing values to check it on."""


def sample(tables: Sequence[Table], count: int) -> Floats:
    """Up to `count` rows of each table, evenly spread; two or more, so that shapes are plain."""
    count = max(min(count, 2**20 // tables[0].width), 1)
    rows = np.concatenate([table.matrix(_spread(table, count)) for table in tables])
    if not len(rows):
        blank = [
            np.nan if c.kind == "category" and not c.levels else 0.0
            for c in tables[0].schema.columns
        ]
        rows = np.array([blank])
    return rows if len(rows) > 1 else np.repeat(rows, 2, axis=0)


def stray(structure: Structure, tables: Sequence[Table], job: _core.Job) -> Floats | None:
    """A row, as a matrix, that holds a value which the model does not take."""
    for table in () if structure.domain.is_total else tables:
        if structure.domain.holds(*table.source().span(job)):
            continue
        for _, rows in table.chunks():
            if (at := structure.domain.stray(rows)) is not None:
                return rows[at : at + 1]
    return None


def _spread(table: Table, count: int) -> Integers | slice:
    if len(table) <= count:
        return slice(None)
    even = np.linspace(0, len(table) - 1, count).astype(np.intp)
    return np.union1d(even, _incomplete(table)[:count]) if count > 1 else even


def _incomplete(table: Table) -> Integers:
    """For each column, an early row in which it is missing: each library has its own rule there."""
    absent = np.isnan(table.matrix(slice(max(_SEARCHED_CELLS // table.width, 1))))
    return np.unique(absent.argmax(axis=0)) if absent.any() else np.empty(0, np.intp)
