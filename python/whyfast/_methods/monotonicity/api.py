"""`monotonicity`: prove a direction from the model's structure, or check each row's ICE curve."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats
from whyfast._base.validation import check_float, check_int, check_weights, format_list
from whyfast._methods.effects.grids import read_grid
from whyfast._methods.monotonicity.checks import Check, read_checks
from whyfast._methods.monotonicity.paths import Path, PathFinder
from whyfast._methods.monotonicity.result import Counterexample, Monotonicity
from whyfast._methods.row_sample import RowSample, adapt_for_averaging, check_cost, check_size
from whyfast._models import PreparedModel, read_rows
from whyfast._models.named_options import split_named
from whyfast._tables import Groups, Table
from whyfast.errors import InputError


def monotonicity(
    model: Any,
    X: Data,
    *,
    directions: Mapping[Any, str | int] | None = None,
    features: Any = None,
    orders: Mapping[Any, Any] | None = None,
    groups: Groups | None = None,
    tolerance: float = 0.0,
    grid_size: int = 50,
    sample_weight: Any = None,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Monotonicity:
    """Check whether the output always moves one way as a feature rises and the others stay fixed.

    Trees are checked in every interval between their thresholds, and other models on a grid. Where
    trees or linear terms allow it, the direction is proved for all possible rows.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The n rows to check.
        directions: "up", "down" or "either" for some features; or 1, -1 or 0, as in a booster's
            constraints. By default, "either" for every feature that has an order.
        features: Further features to check, in either direction.
        orders: The levels of some categories, from least to greatest.
        groups: A name for each set of columns that moves together. The column that is named, or
            else the group's first, rises. The others take the values that they have with it in X.
        tolerance: Reversals of up to this size, in units of the output, are ignored.
        grid_size: The number of quantiles to try, where the model has no thresholds.
        sample_weight: A weight for each row in the shares. Rows of weight 0 are ignored.
        output: "probability", "raw", or "prediction" for a regressor with a link. By default, the
            probability or the prediction.
        target: The class or output. A model with several needs one.
        offset: What is added to each row's margin, as in `shapley`. It keeps the row's value.
        max_rows: Check a random sample of this many rows. By default, all rows are used.
        seed: The seed of that sample.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        For each feature whether it `holds`, the share of rows that reverse, and the worst of them.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.array([[0.0, 1.0], [1.0, -3.0]])
        >>> result = wf.monotonicity(lambda X: X[:, 0] * X[:, 1], X, directions={"x0": "up"})
        >>> result.holds, result.shares, result.counterexamples[0].row
        (array([False]), array([0.5]), 1)
    """
    X, sample_weight = split_named(model, X, offset, sample_weight=sample_weight)
    table = read_rows(model, X, offset=offset)
    checks = read_checks(table.schema, directions, features, groups, orders)
    ordered = {check.columns[0]: check.order for check in checks if check.order is not None}
    names = table.schema.names
    table, given = read_grid(table, [tuple(ordered)], {names[j]: ordered[j] for j in ordered})
    sample = RowSample.from_table(table, max_rows=max_rows, seed=seed, sample_weight=sample_weight)
    tolerance, size = check_float("tolerance", tolerance, 0), check_int("grid_size", grid_size, 2)
    weights = check_weights("sample_weight", sample_weight, len(table))
    check_size(4 * len(checks) * len(sample.table), "Check fewer features, or set max_rows.")

    with open_job("Monotonicity", len(checks), threads=threads, progress=progress) as job:
        adapted = adapt_for_averaging(model, [table], job, output, target)
        if len(adapted.output_names) > 1:
            raise InputError(
                f"Monotonicity is that of one output. Pass target= one of "
                f"{format_list(adapted.output_names)}."
            )
        adapted = adapted.for_column_values(table, given)
        while True:
            finder = PathFinder(adapted, table, weights, size, job)
            paths = [finder.path(check, given.get(check.columns[0])) for check in checks]
            found = _check_paths(adapted, sample, checks, paths, tolerance, job)
            worst = [each.counterexample for each in found]
            edited = [each.table.matrix() for each in worst if each is not None]
            if not edited or adapted.matches_predict([table], np.vstack(edited), job):
                break
            adapted = adapted.as_black_box("What was read of the model fails on a counterexample.")
    reversals = np.column_stack([each.reversals for each in found])
    return Monotonicity(
        feature_names=[check.name for check in checks],
        directions=[each.direction for each in found],
        holds=np.array([each is None for each in worst]),
        proved=np.array([each.is_proved for each in found]),
        exact=np.array([path.is_complete for path in paths]),
        shares=np.where(
            reversals.all(axis=0), 1, sample.normalized_weights() @ (reversals > 0)
        ).clip(0, 1),
        reversals=reversals,
        counterexamples=worst,
        tolerance=tolerance,
        **sample.metadata(adapted, job),
    )


class _Finding(NamedTuple):
    direction: str
    reversals: Floats
    is_proved: bool = False
    counterexample: Counterexample | None = None


def _check_paths(
    model: PreparedModel,
    sample: RowSample,
    checks: list[Check],
    paths: list[Path],
    tolerance: float,
    job: _core.Job,
) -> list[_Finding]:
    """Settle what the model's structure can, and sweep the rows along the other paths."""
    found: dict[int, _Finding] = {}
    for i, (check, path) in enumerate(zip(checks, paths, strict=True)):
        if (direction := _direction_from_structure(model, check, path)) is not None:
            found[i] = _Finding(direction, np.zeros(len(sample.table)), path.is_complete)
    job.advance(len(found))
    if unsettled := [i for i in range(len(checks)) if i not in found]:
        if model.kind != "tree" or model.has_derived:
            points = sum(len(paths[i].points) for i in unsettled)
            check_cost(model, points * len(sample.table), "Check fewer features, or set max_rows.")
        core, rows = model.with_offset_columns(), sample.table.matrix_with_offsets()
        sweeps = [(checks[i].columns, paths[i].points) for i in unsettled]
        weights = sample.normalized_weights()
        moves = _core.review.largest_moves(core, rows, sweeps, job)
        for i, (sizes, ends) in zip(unsettled, moves, strict=True):
            # The columns are each row's largest fall and rise.
            sizes = sizes.reshape(-1, 2)
            sizes[(sizes <= tolerance) | (weights == 0)[:, None]] = 0
            falls, rises = weights @ sizes
            direction = _direction(checks[i], falls, rises)
            side, counterexample = int(direction == "down"), None
            if sizes[row := int(sizes[:, side].argmax()), side]:
                pair = ends.reshape(-1, 2, 2)[row, side].tolist()
                counterexample = _counterexample(core, sample, row, checks[i], paths[i], pair)
                job.count_model_rows(len(paths[i].points))
            found[i] = _Finding(direction, sizes[:, side], counterexample=counterexample)
    return [found[i] for i in range(len(checks))]


def _direction_from_structure(model: PreparedModel, check: Check, path: Path) -> str | None:
    """Return the direction if no row whatever can reverse it along the path."""
    if len(path.points) < 2:
        return _direction(check, 0, 0)
    if len(check.columns) > 1:
        return None
    may_fall, may_rise = _core.review.trend(model.core, check.columns[0], path.points.ravel())
    direction = _direction(check, may_fall, may_rise)
    return None if (may_rise if direction == "down" else may_fall) else direction


def _direction(check: Check, falls: float, rises: float) -> str:
    """Return the direction that was asked for, or else the one with the smaller reversals."""
    if check.direction != "either":
        return check.direction
    return "down" if falls > rises else "up" if rises else "flat"


def _counterexample(
    core: _core.Model, sample: RowSample, row: int, check: Check, path: Path, ends: list[int]
) -> Counterexample:
    single = sample.table.take([row])
    [(curve, _, _)] = _core.effects.partial_dependence(
        core,
        single.matrix_with_offsets(),
        [(check.columns, path.points, None)],
        _core.Job(1),
        weights=None,
        individual=False,
    )
    edited = np.repeat(single.matrix(), 2, axis=0)
    edited[:, check.columns] = path.points[ends]
    return Counterexample(
        row=row if sample.indices is None else int(sample.indices[row]),
        label=None if single.index is None else single.index[0],
        columns=check.columns,
        table=Table(single.schema, edited, single.origin),
        points=path.points[:, 0],
        curve=curve.ravel(),
        ends=(ends[0], ends[1]),
    )
