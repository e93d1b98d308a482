"""Counterfactual explanations: the cheapest changes that give a row the desired outcome.

The core searches a tree model's thresholds, or calls a black-box model with many rows at once.
The original model verifies each result. A row costs at most `budget` model rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.slow_path import expect_model_rows
from whyfast._base.typing import Data, Floats
from whyfast._base.validation import check_float, check_int, check_seed
from whyfast._methods.counterfactuals.constraints import ByColumn, Constraints
from whyfast._methods.counterfactuals.objective import Objective, make_objective
from whyfast._methods.counterfactuals.result import Counterfactuals
from whyfast._methods.offsets import offset_groups
from whyfast._models import read_inputs, read_rows
from whyfast._tables import Columns, Groups, Table, group_features

_MAX_COUNT = 100
_BUDGET, _BUDGET_PER_FEATURE = 2000, 40
"""The default model rows for one counterfactual, and those added for each mutable feature."""


def counterfactuals(
    model: Any,
    X: Data,
    *,
    background: Data,
    desired: Any = None,
    fixed: Columns = (),
    mutable: Columns | None = None,
    groups: Groups | None = None,
    ranges: ByColumn = None,
    allowed: ByColumn = None,
    directions: ByColumn = None,
    steps: ByColumn = None,
    orders: ByColumn = None,
    categorical: Columns = (),
    costs: ByColumn = None,
    sparsity: float = 0.1,
    plausibility: float = 0.0,
    count: int = 1,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    budget: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Counterfactuals:
    """Find counterfactual explanations: each row's cheapest change to the desired outcome.

    The problem is that of Wachter, Mittelstadt and Russell (2017). A numeric change costs its size
    in median absolute deviations of the background, and a change of category costs 1. The model's
    own `predict` verifies every counterfactual, and that none of its edits can be undone. A row
    that already has the outcome is returned unchanged.

    A changed number keeps to the background's precision, such as cents or multiples of 25, and a
    column with few distinct values takes only those. One-hot columns change together.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The rows to explain, (n, p).
        background: Rows such as the training data, which set each feature's scale, range, levels
            and precision.
        desired: A class, or `(low, high)` for the output, with None for an open end. By default,
            the class of a binary classifier that the row does not have.
        fixed: The columns or groups that must not change.
        mutable: The only columns or groups that may change. By default, all but `fixed`.
        groups: A name for each set of columns that is one feature, such as one-hot columns. It
            takes only combinations of values that the background has, at the cost of one level.
        ranges: For a column, the `(low, high)` that a changed value must lie in, or a category's
            allowed levels. An end that is None is the background's.
        allowed: For a column, the only values that it may be changed to.
        directions: For a column, "increase" or "decrease".
        steps: For a column, what its change must be a multiple of; a timedelta for dates. 0 lets a
            float column take any value, whatever the background's precision.
        orders: For a category, its levels from least to greatest, which cost 1 for each step.
            Ordered dtypes bring their own.
        categorical: The numeric columns that hold category codes.
        costs: For a column or group, the factor of its cost. By default, 1.
        sparsity: What each changed feature costs beyond its distance.
        plausibility: The minimum plausibility of a counterfactual, from 0 to 1: the fraction of
            background rows that lie at least as far from their nearest neighbour. A counterfactual
            need not be more plausible than its own row.
        count: The number of counterfactuals for each row. Each leaves unchanged a feature that each
            earlier one changed.
        output: The scale of a desired range: by default, the probability or the prediction.
        target: The class or output that a desired range is of, if there are several.
        offset: What is added to each row's margin, as in `shapley`. It keeps the row's value.
        budget: The maximum number of model rows for one row's search, which often stops sooner.
        seed: The seed of the search.
        threads: The number of threads; by default, all cores.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        `rows`, (n, p) in the type and dtypes of X, with `found`, `costs` and `plausibility`, (n,).
        Where none is found, `rows` has the row of X.

    Example:
        >>> import numpy as np
        >>> train = np.column_stack([np.arange(100), np.arange(100)[::-1]])
        >>> counterfactuals(
        ...     lambda X: X[:, 0] + 2 * X[:, 1], [[10, 20]], background=train, desired=(60, None)
        ... ).rows
        array([[10, 25]])
    """
    count, seed = check_int("count", count, 1, _MAX_COUNT), check_seed(seed)
    table, reference = read_inputs(model, X, background, offset)
    features, group_names = group_features(table.schema, groups), {*map(str, groups or ())}
    named_groups = tuple(feature for feature in features if feature.name in group_names)
    constraints = Constraints(
        named_groups, fixed, mutable, categorical, ranges, allowed, directions, steps, orders, costs
    )
    specs = constraints.by_column(reference)
    if budget is None:
        n_mutable = sum(spec.may_increase or spec.may_decrease for spec in specs)
        budget = count * (_BUDGET + _BUDGET_PER_FEATURE * n_mutable)
    with open_job("Counterfactuals", len(table), threads=threads, progress=progress) as job:
        expect_model_rows(len(table) * check_int("budget", budget) // 2)
        search = _core.counterfactuals.Search(
            table.schema.columns,
            specs,
            [group.columns for group in named_groups],
            reference.matrix(),
            job,
            count=count,
            budget=check_int("budget", budget),
            sparsity=check_float("sparsity", sparsity, 0, 1e12),
            plausibility=check_float("plausibility", plausibility, 0, 1),
            seed=seed,
        )
        objective_at = make_objective(desired, model, [table, reference], output, target, job)
        objective, found = _run_search(search, objective_at, table, count, job)
    values, costs_found, plausibilities, outputs, class_codes = found
    same_backend = table.origin == table.schema.backend
    best = Counterfactuals(
        method=objective.kind,
        output=objective.report_model.output,
        scale=objective.report_model.scale,
        output_names=objective.report_model.output_names if objective.bounds else (None,),
        seed=seed,
        model_rows=job.model_rows,
        fallback_reason=objective.fallback_reason,
        table=table,
        form=None if same_backend else read_rows(model, X, offset=offset).schema,
        scales=search.scales,
        groups=named_groups,
        desired_range=objective.bounds,
        desired_classes=objective.labels(class_codes),
        before=outputs[0],
        values=values[0],
        costs=costs_found[0],
        plausibility=plausibilities[0],
        after=outputs[1],
    )
    ranks = zip(values[1:], costs_found[1:], plausibilities[1:], outputs[2:], strict=True)
    others = (replace(best, values=v, costs=c, plausibility=p, after=o) for v, c, p, o in ranks)
    return replace(best, alternatives=tuple(others))


def _run_search(
    search: _core.counterfactuals.Search,
    objective_at: Callable[[Floats | None], Objective],
    table: Table,
    count: int,
    job: _core.Job,
) -> tuple[Objective, tuple[Floats, ...]]:
    """Return the last objective, and the arrays of the result.

    These are the values, costs, plausibilities and outputs by rank, and the desired class codes.
    The outputs start with those of the original rows.
    """
    values, outputs = np.empty((count, len(table), table.width)), np.empty((count + 1, len(table)))
    costs, plausibilities = np.empty((2, count, len(table)))
    class_codes = np.empty(len(table))
    for positions, offset, group in offset_groups(table):
        objective = objective_at(offset)
        # Small chunks, because the core's copy of a chunk's results is in memory too.
        for chunk, matrix in group.chunks(16 * count * table.width):
            rows = positions[chunk]
            changed, cost, plausibility, class_codes[rows] = search.explain(
                objective, matrix, table.schema.row_keys(matrix), job
            )
            values[:, rows], costs[:, rows] = changed.swapaxes(0, 1), cost.T
            plausibilities[:, rows] = plausibility.T
            stacked = np.concatenate([matrix, *changed.swapaxes(0, 1)])
            reported = objective.outputs(stacked, np.tile(class_codes[rows], count + 1), job)
            outputs[:, rows] = reported.reshape(count + 1, len(matrix))
    return objective, (values, costs, plausibilities, outputs, class_codes)
