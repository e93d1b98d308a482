"""Partial dependence (PDP) and individual conditional expectation (ICE).

Each grid point is written into every row, and the outputs are averaged. A black-box model predicts
rows × points; a tree ensemble gives the same numbers from one traversal for each row.
"""

import math
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats
from whyfast._base.validation import check_int, check_weights
from whyfast._methods.effects import grids
from whyfast._methods.effects.result import EffectAxis, Effects
from whyfast._methods.row_sample import RowSample, adapt_for_averaging, check_size, squeeze_outputs
from whyfast._models import read_rows
from whyfast._models.named_options import split_named
from whyfast._tables import Table
from whyfast.errors import CostError

_POINTS = {1: 50, 2: 20}
"""The default number of points on each axis, for one feature and for a pair."""

_MANY_POINTS, _MAX_MODEL_ROWS = 2000, 10**9
"""A grid of more points than this, such as an ID column's, is limited to so many model rows."""


def partial_dependence(
    model: Any,
    X: Data,
    *,
    features: Any = None,
    grid_size: int | None = None,
    grid: Any = None,
    categorical: Any = None,
    individual: bool = False,
    centered: bool = False,
    sample_weight: Any = None,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Effects:
    """Compute partial dependence (PDP) and individual conditional expectation (ICE) curves.

    Partial dependence is the mean output when a feature, or a pair, is set to the same value in all
    rows (Friedman, 2001). An ICE curve is that of one row (Goldstein et al., 2015).

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The n rows to average over.
        features: A list of columns and of pairs of columns. By default, each column.
        grid_size: The maximum number of points for a numeric feature: 50 by default, 20 within a
            pair. A category gets all its levels, and missing values get a point of their own.
        grid: The points for some features, as a mapping; or just the points, for a single feature.
        categorical: Numeric columns that hold category codes.
        individual: Whether to return the ICE curves too.
        centered: Whether every curve starts at 0.
        sample_weight: A weight for each row, in the means and in the quantiles of the grid.
        output: "probability", "raw", or "prediction" for a regressor with a link. By default, the
            probability or the prediction.
        target: The class or output. By default, a binary classifier's second class, and all
            outputs of other models.
        offset: What is added to each row's margin, as in `shapley`. It keeps the row's value.
        max_rows: Average over a random sample of this many rows. By default, all rows are used.
        seed: The seed of that sample.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        An effect for each feature, with `grid` (g,), `values` (g,) and `individual` (n, g). A pair
        has two axes, and several outputs add a last one.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.array([[0.0, 1.0], [1.0, 3.0]])
        >>> wf.partial_dependence(lambda X: X[:, 0] * X[:, 1], X)["x0"].values
        array([0., 2.])
    """
    X, sample_weight = split_named(model, X, offset, sample_weight=sample_weight)
    table = read_rows(model, X, offset=offset)
    chosen = grids.select_features(table.schema, features)
    table, given = grids.read_grid(table, chosen, grid)
    sample = RowSample.from_table(table, max_rows=max_rows, seed=seed, sample_weight=sample_weight)
    size = None if grid_size is None else check_int("grid_size", grid_size, 2)
    categorical = grids.categorical_columns(table.schema, categorical)
    weights = check_weights("sample_weight", sample_weight, len(table))
    axes = _axes(table, weights, chosen, given, size, categorical)
    shapes = [tuple(len(axis.numbers) for axis in feature_axes) for feature_axes in axes]
    needs_ice = bool(individual) or sample.indices is not None

    with open_job("Partial dependence", len(chosen), threads=threads, progress=progress) as job:
        adapted = adapt_for_averaging(model, [table], job, output, target)
        adapted = adapted.for_column_values(table, given)
        outputs, count = len(adapted.output_names), len(sample.table)
        entries = sum(map(math.prod, shapes)) * outputs * (count if needs_ice else 8)
        check_size(entries, "Use fewer features or points, or a smaller max_rows.")
        if not adapted.additive or adapted.has_derived:
            _check_grids(axes, count)
        requests = [(c, _grid_points(a), None) for c, a in zip(chosen, axes, strict=True)]
        weights = None if sample.weights is None else sample.normalized_weights()
        results = _core.effects.partial_dependence(
            adapted.with_offset_columns(),
            sample.table.matrix_with_offsets(),
            requests,
            job,
            weights=weights,
            individual=needs_ice,
        )
    effects = []
    for feature_axes, shape, (means, _, curves) in zip(axes, shapes, results, strict=True):
        means = means.reshape(-1, outputs)
        curves = curves.reshape(-1, *means.shape)
        if centered:
            means -= means[0].copy()
            curves -= curves[:, :1].copy()
        errors = _sampling_errors(sample, means, curves)
        ice = squeeze_outputs(curves.reshape(-1, *shape, outputs)) if individual else None
        values, errors = (squeeze_outputs(a.reshape(*shape, outputs)) for a in (means, errors))
        effects.append(
            {"axes": feature_axes, "values": values, "standard_errors": errors, "individual": ice}
        )
    metadata = sample.metadata(adapted, job)
    return grids.build_effects(table.schema, effects, kind="dependence", **metadata)


def _axes(
    table: Table,
    weights: Floats | None,
    chosen: list[tuple[int, ...]],
    given: dict[int, Floats],
    size: int | None,
    categorical: set[int],
) -> list[tuple[EffectAxis, ...]]:
    sizes: dict[int, set[int]] = {}
    for columns in chosen:
        for j in columns:
            sizes.setdefault(j, set()).add(len(columns))
    axes = {}
    for j, orders in sizes.items():
        dist = grids.ColumnDistribution.from_column(
            table, j, weights, is_categorical=j in categorical
        )
        for order in orders:
            points = given.get(j)
            if points is None:
                points = dist.with_missing(dist.points(size or _POINTS[order], with_ends=False))
            axes[j, order] = dist.axis(points)
    return [tuple(axes[j, len(columns)] for j in columns) for columns in chosen]


def _check_grids(axes: list[tuple[EffectAxis, ...]], rows: int) -> None:
    """Refuse a grid so large that predicting it for all rows would not finish."""
    for feature_axes in axes:
        points = math.prod(len(axis.numbers) for axis in feature_axes)
        if points > _MANY_POINTS and rows * points > _MAX_MODEL_ROWS:
            names = " and ".join(repr(axis.name) for axis in feature_axes)
            raise CostError(
                f"The grid of {names} has {points:,} points, so {rows * points:,} edited rows "
                "would be predicted. Leave it out of features, name fewer points in grid, merge "
                "levels, or set max_rows."
            )


def _grid_points(axes: tuple[EffectAxis, ...]) -> Floats:
    """Return the Cartesian product of the axes' points, with a row for each combination."""
    mesh = np.meshgrid(*(axis.numbers for axis in axes), indexing="ij", copy=False)
    return np.column_stack([numbers.ravel() for numbers in mesh])


def _sampling_errors(sample: RowSample, means: Floats, curves: Floats) -> Floats:
    """Return the standard errors of a sample's means, as estimates of the means of all rows."""
    count = len(sample.table)
    if sample.indices is None or count == 1:
        return np.full_like(means, 0.0 if sample.indices is None else np.nan)
    squares = np.tensordot(sample.normalized_weights() ** 2, (curves - means) ** 2, 1)
    return np.sqrt(squares * count / (count - 1) * (1 - count / sample.total_rows))
