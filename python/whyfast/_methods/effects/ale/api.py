"""Accumulated local effects (ALE).

Each row moves only to the bin edges next to its value, so the model is not evaluated far from the
data. That takes two model rows for each row and feature, and four for a pair.
"""

from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats
from whyfast._base.validation import check_int
from whyfast._methods.effects import grids
from whyfast._methods.effects.ale.bins import BinEdges
from whyfast._methods.effects.ale.category_order import CategorySimilarity
from whyfast._methods.effects.ale.curves import CellMoments, Sums, binned_curve, level_curve
from whyfast._methods.effects.ale.surfaces import interaction_surface
from whyfast._methods.effects.result import Effects
from whyfast._methods.row_sample import RowSample, adapt_for_averaging, squeeze_outputs
from whyfast._models import read_rows
from whyfast._models.named_options import split_named
from whyfast._tables import Table
from whyfast.errors import CostError

_BINS = {1: 20, 2: 10}
"""The default number of bins on each axis, for one feature and for a pair."""

_MAX_CELLS = 2**16

_ROUNDING = 1e-11
"""A standard error below this fraction of the rows' differences is rounding error."""


def ale(
    model: Any,
    X: Data,
    *,
    features: Any = None,
    bins: int | None = None,
    grid: Any = None,
    categorical: Any = None,
    sample_weight: Any = None,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Effects:
    """Compute accumulated local effects (ALE): how the output changes along each feature.

    The method is that of Apley and Zhu (2020). Unlike partial dependence, it stays close to the
    data when features are correlated.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The rows.
        features: A list of columns and of pairs of columns. By default, each column. A pair gives
            its interaction alone, without the two main effects.
        bins: The maximum number of bins for a numeric feature: 20 by default, 10 within a pair.
            They hold about equal numbers of rows. A category gets all its levels; unordered ones
            are put in an order in which neighbours have similar rows. Missing values get a point of
            their own.
        grid: For some features, the edges of the bins or the order of the levels, as a mapping; or
            just those, for a single feature. The outer edges move to the data's extremes, and a bin
            without rows joins the next.
        categorical: Numeric columns that hold category codes.
        sample_weight: A weight for each row, in the bins and the means. Only their ratios matter,
            so the standard errors are still those of n rows.
        output: "probability", "raw", or "prediction" for a regressor with a link. By default, the
            probability or the prediction.
        target: The class or output. By default, a binary classifier's second class, and all
            outputs of other models.
        offset: What is added to each row's margin, as in `shapley`. It keeps the row's value.
        max_rows: Use a random sample of this many rows. By default, all rows are used.
        seed: The seed of that sample.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        An effect for each feature, with `grid` (g,), and `values` and `standard_errors` (g,) whose
        mean over the rows is 0. A pair has two axes, and several outputs add a last one.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.array([[0.0, 0.0], [1.0, 1.0], [2.0, 2.0]])
        >>> wf.ale(lambda X: 3 * X[:, 0] + X[:, 1], X)["x0"].values
        array([-3.,  0.,  3.])
    """
    X, sample_weight = split_named(model, X, offset, sample_weight=sample_weight)
    table = read_rows(model, X, offset=offset)
    chosen = grids.select_features(table.schema, features)
    table, given = grids.read_grid(table, chosen, grid)
    sample = RowSample.from_table(table, max_rows=max_rows, seed=seed, sample_weight=sample_weight)
    table, weights = sample.table, sample.weights
    if weights is not None and not weights.all():
        table, weights = table.take(np.flatnonzero(weights)), weights[weights > 0]
    bins = None if bins is None else check_int("bins", bins)
    categorical = grids.categorical_columns(table.schema, categorical)
    bin_edges = _bin_edges(table, weights, chosen, given, bins, categorical)

    with open_job("Local effects", len(chosen), threads=threads, progress=progress) as job:
        adapted = adapt_for_averaging(model, [table], job, output, target)
        core, rows = adapted.with_offset_columns(), table.matrix_with_offsets()
        weights = None if weights is None else weights / weights.max()
        sums: dict[tuple[int, ...], Floats] = {}
        # Single features have no column in common, so they can share one pass over the rows.
        singles: list[tuple[int, ...]] = [columns for columns in chosen if len(columns) == 1]
        pairs: list[list[tuple[int, ...]]] = [[columns] for columns in chosen if len(columns) == 2]
        for batch in [singles, *pairs]:
            cells = [_cells(columns, bin_edges[columns]) for columns in batch]
            batch_sums = _core.effects.ale_moments(core, rows, cells, job, weights)
            sums.update(zip(batch, batch_sums, strict=True))
    outputs = len(adapted.output_names)
    unused = _core.effects.unused_columns(adapted.core)
    is_additive = adapted.is_sum_of_columns
    effects = []
    for columns in chosen:
        is_flat = any(unused[j] for j in columns) or (is_additive and len(columns) == 2)
        effects.append(_effect(bin_edges[columns], sums[columns], outputs, is_flat=is_flat))
    return grids.build_effects(table.schema, effects, kind="ale", **sample.metadata(adapted, job))


def _bin_edges(
    table: Table,
    weights: Floats | None,
    chosen: list[tuple[int, ...]],
    given: dict[int, Floats],
    bins: int | None,
    categorical: set[int],
) -> dict[tuple[int, ...], list[BinEdges]]:
    similarity = CategorySimilarity(table, weights, categorical)

    def column_edges(j: int, order: int) -> BinEdges:
        dist = grids.ColumnDistribution.from_column(
            table, j, weights, is_categorical=j in categorical
        )
        if j in given:
            return BinEdges.from_grid(dist, given[j])
        if dist.is_categorical:
            return BinEdges.from_levels(dist, similarity.order(j, dist))
        return BinEdges.from_edges(dist, dist.points((bins or _BINS[order]) + 1, with_ends=True))

    result = {columns: [column_edges(j, len(columns)) for j in columns] for columns in chosen}
    for pair in result.values():
        if len(pair) == 2 and (cells := len(pair[0].points) * len(pair[1].points)) > _MAX_CELLS:
            names = " and ".join(repr(edges.axis.name) for edges in pair)
            raise CostError(f"{names} make {cells:,} cells. Use fewer bins, or merge levels.")
    return result


def _cells(columns: tuple[int, ...], bin_edges: list[BinEdges]) -> list[Any]:
    if len(bin_edges) == 1:
        return [(columns[0], bin_edges[0].cuts, bin_edges[0].corners())]
    return [
        (j, edges.cuts, np.ascontiguousarray(edges.sides()[:, pattern]))
        for j, edges, pattern in zip(columns, bin_edges, ([0, 1, 0, 1], [0, 0, 1, 1]), strict=True)
    ]


def _effect(edges: list[BinEdges], sums: Floats, outputs: int, *, is_flat: bool) -> dict[str, Any]:
    """Return an `Effect`'s fields. `is_flat` means that the model's structure makes it zero."""
    cells = sums.reshape(*(len(s.cuts) + 2 for s in edges), outputs, -1, len(Sums._fields))
    moments = CellMoments(cells)
    support = None
    if len(edges) == 2:
        values, errors, support = interaction_surface(edges[0], edges[1], moments)
    else:
        curve = level_curve if edges[0].is_exact else binned_curve
        values, errors = curve(edges[0], moments)
    if is_flat or any(len(e.points) == 1 for e in edges):
        errors = np.zeros_like(errors)
    else:
        # An effect that no row showed may still exist in others.
        total = moments.weighted()
        squares = (total.aa + total.bb).reshape(-1, outputs).sum(axis=0)
        errors[errors <= _ROUNDING * np.sqrt(squares * outputs / total.count.sum())] = np.nan
    return {
        "axes": tuple(e.axis for e in edges),
        "values": squeeze_outputs(values),
        "standard_errors": squeeze_outputs(errors),
        "support": support,
    }
