"""Offsets in the methods: each row's offset is held at its value, and is no feature.

Methods that edit rows in place take `PreparedModel.with_offset_columns`. Methods that explain a row
against a background come here, for the model at that row's offset. With no link or a log link,
the offset only shifts or scales the output, so one explanation at offset 0 serves all rows.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats, Integers
from whyfast._models import PreparedModel
from whyfast._models.combination import linked_members
from whyfast._results.sliceable import Sliceable
from whyfast._tables import Table

_Result = TypeVar("_Result", bound=Sliceable)


def offset_groups(table: Table) -> Iterator[tuple[Integers, Floats | None, Table]]:
    """Yield the rows that share an offset: their positions, the offset and their table."""
    if table.offset is None or not len(table):
        yield np.arange(len(table)), None, table
        return
    for positions, offset in groups_of(table.offset):
        yield positions, offset, table.take(positions)


def groups_of(keys: Floats) -> Iterator[tuple[Integers, Floats]]:
    """Yield the positions of the rows that are equal, with that row."""
    distinct, inverse, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    groups = np.split(np.argsort(inverse.ravel(), kind="stable"), counts.cumsum()[:-1])
    return zip(groups, distinct, strict=True)


def explain_at_offsets(
    model: PreparedModel, table: Table, explain: Callable[[PreparedModel, Table], _Result]
) -> _Result:
    """Explain each row with the model at its offset. The values must be linear in the output."""
    if table.offset is None or not len(table):
        return explain(model, table)
    if (affine := _scale_and_shift(model, table.offset)) is not None:
        return explain(model, table).rescaled(*affine)
    parts = (
        (positions, explain(model.at_offset(offset), rows))
        for positions, offset, rows in offset_groups(table)
    )
    return join_groups(table, parts)


def join_groups(table: Table, parts: Iterable[tuple[Integers, _Result]]) -> _Result:
    """Make one result of those of a table's groups of rows, each given with its positions."""
    arrays: dict[str, Any] = {}
    labels: dict[str, Any] = {}
    for positions, part in parts:
        for name, _, array in part.arrays():
            if name not in arrays:
                arrays[name] = np.empty((len(table), *array.shape[1:]), array.dtype)
            arrays[name][positions] = array
        # The whole is an estimate if any part is.
        labels = labels if labels.get("seed") is not None else part.labels()
    labels["model_rows"] = part.model_rows
    return replace(part, table=table, **arrays, **labels)


def mean_output_at_offsets(
    model: PreparedModel, table: Table, weights: Floats, offsets: Floats | None, job: _core.Job
) -> Floats:
    """Return the mean output of the table's rows at each offset, (offsets, k); (1, k) for none."""
    affine = (np.ones((1, 1)), 0.0) if offsets is None else _scale_and_shift(model, offsets)
    if affine is not None:
        mean = sum(weights[i] @ model.core.predict(rows, job) for i, rows in table.chunks())
        return np.asarray(mean * affine[0] + affine[1])
    assert offsets is not None
    rows = table.matrix()
    distinct, inverse = np.unique(offsets, axis=0, return_inverse=True)
    means = [weights @ outputs for outputs in model.predict_at_offsets(rows, distinct, job)]
    return np.reshape(means, (len(distinct), len(model.output_names)))[inverse.ravel()]


def _scale_and_shift(model: PreparedModel, offsets: Floats) -> tuple[Floats, Floats] | None:
    """Return what offsets multiply the outputs by and add to them, (n, k), if that is all."""
    native, links = model.native_model, _core.link.Link
    if native is None or native.output_links.label_head(native.margins, model.output):
        return None
    if linked_members(native):
        return None
    assert model.offsets is not None
    select, link = model.offsets.selection.select, native.output_links.links.get(model.output)
    selected = select(offsets) - select(np.zeros_like(offsets[:1]))
    if link == links.identity():
        return np.ones_like(selected), selected
    return (np.exp(selected), np.zeros_like(selected)) if link == links.exponential(1.0) else None
