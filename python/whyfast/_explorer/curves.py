"""ICE curves of every row: the outputs when one column is set to other values.

They are most of the page's size, so their number is bounded, and each output is rounded to about a
two-hundredth of the outputs' standard deviation. The page shows no digit beyond that.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from whyfast._base.typing import Floats, Integers
from whyfast._explorer.columns import PageColumn
from whyfast._explorer.document import pack_array
from whyfast._explorer.sample import Sample
from whyfast._methods.effects.grids import ColumnDistribution
from whyfast._methods.effects.partial_dependence import partial_dependence
from whyfast._tables import Table

_MAX_VALUES = 5_000_000
_MAX_CALLED_POINTS = 1000
"""For each row, if the model has to be called."""

_COARSE, _FINE = 8, 24
_STEPS_PER_DEVIATION = 200


def decimals_of(predicted: Floats) -> Integers:
    """Return the decimals that each row's curves keep, (n,). An output near 0 keeps more."""
    spread = float(predicted.std()) or float(np.abs(predicted).max()) or 1.0
    scales = np.clip(10 * np.abs(predicted), spread / 100, spread)
    return np.round(np.log10(_STEPS_PER_DEVIATION / scales)).astype(np.intp)


def compute_curves(sample: Sample, columns: list[PageColumn]) -> list[dict[str, Any] | None]:
    """Return the curves of each column, the most important first; None once there is no room."""
    allowed = _MAX_VALUES // (len(sample.table) * len(sample.shown))
    if sample.calls_model or sample.task.additive.has_derived:
        allowed = min(allowed, _MAX_CALLED_POINTS)
    grids = _allot_points(sample.table, columns, max(allowed, _FINE))
    decimals = [decimals_of(sample.predicted[:, k]) for k in sample.shown]
    contents: list[dict[str, Any] | None] = [
        {
            "points": pack_array(column.for_page(points)),
            "steps": [_pack_curves(curves[..., k], each) for k, each in enumerate(decimals)],
        }
        for column, points, curves in zip(
            columns, grids, _curves(sample, columns, grids), strict=False
        )
    ]
    return contents + [None] * (len(columns) - len(contents))


def _allot_points(table: Table, columns: list[PageColumn], allowed: int) -> list[Floats]:
    """Give the columns coarse grids while the points last, and then fine ones."""
    grids: list[Floats] = []
    for column in columns:
        if len(points := _grid(table, column, _COARSE)) > allowed:
            break
        grids.append(points)
        allowed -= len(points)
    for i, column in enumerate(columns[: len(grids)]):
        points = _grid(table, column, _FINE)
        if (more := len(points) - len(grids[i])) <= allowed:
            grids[i], allowed = points, allowed - more
    return grids


def _grid(table: Table, column: PageColumn, size: int) -> Floats:
    """Return up to `size` quantiles or commonest levels, and NaN if a value is missing."""
    if not column.column.is_categorical:
        numbers = ColumnDistribution.from_column(table, column.sources[0], is_categorical=False)
        return numbers.with_missing(numbers.points(size, with_ends=False))
    codes, counts = np.unique(column.values, return_counts=True)
    return np.sort(codes[np.argsort(-counts, kind="stable")[:size]])


def _curves(sample: Sample, columns: list[PageColumn], grids: list[Floats]) -> Iterator[Floats]:
    """Yield the (n, points, shown outputs) curves of each column that has a grid."""
    pairs, task = list(zip(columns, grids, strict=False)), sample.task
    labels = {
        column.column.name: [*map(column.column.label, points.tolist())]
        for column, points in pairs
        if len(column.sources) == 1
    }
    if labels:
        effects = partial_dependence(
            task.model,
            sample.table.to_original(),
            features=list(labels),
            grid={name: np.fromiter(points, object) for name, points in labels.items()},
            individual=True,
            output=task.predictor.output,
            target=sample.target,
            offset=sample.table.offset,
            **sample.options,
        )
    for column, points in pairs:
        if len(column.sources) > 1:
            yield np.stack([_with_hot_column(sample, column, code) for code in points], axis=1)
        else:
            individual = effects[column.column.name].individual
            assert individual is not None
            curves = np.atleast_3d(individual)
            yield curves[..., sample.shown] if len(sample.shown) > 1 else curves


def _with_hot_column(sample: Sample, column: PageColumn, code: float) -> Floats:
    """Predict the rows with one column of a one-hot group set, and the others cleared."""
    cells = sample.table.matrix().copy()
    cells[:, column.sources] = np.arange(len(column.sources)) == code
    return sample.task.predict(replace(sample.table, cells=cells), sample.job)[:, sample.shown]


def _pack_curves(curves: Floats, decimals: Integers) -> dict[str, str]:
    """Pack (n, points) outputs as the steps between points, which are small and so compress.

    Zigzag encoding makes the steps positive, so that their high bytes are zero.
    """
    scaled = np.rint(curves * 10.0 ** decimals[:, None])
    steps = np.diff(scaled.astype(np.int64), axis=1, prepend=0).T
    zigzag = (steps << 1) ^ (steps >> 63)
    return pack_array(zigzag.astype(np.uint32 if zigzag.max() < 2**32 else np.float64))
