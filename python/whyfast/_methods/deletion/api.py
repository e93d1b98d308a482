"""Feature deletion: the drop in each row's output when one feature is drawn from the background.

A black-box model predicts rows × the feature's distinct background values. An additive tree
ensemble gives the same numbers from one traversal for each row.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats
from whyfast._base.validation import check_weights
from whyfast._methods import row_sample
from whyfast._methods.deletion.result import Deletion
from whyfast._methods.offsets import mean_output_at_offsets
from whyfast._models import PreparedModel, read_inputs
from whyfast._tables import Feature, Groups, Table, group_features

_Replacement = tuple[tuple[int, ...], Floats, Floats]


def feature_deletion(
    model: Any,
    X: Data,
    *,
    background: Data = None,
    background_weights: Any = None,
    groups: Groups | None = None,
    output: str | None = None,
    target: Any = None,
    offset: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Deletion:
    """Compute feature deletion, also called occlusion or ablation, for each row and feature.

    A value is the row's output minus its mean when the feature takes the background's values.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The n rows to explain.
        background: The rows whose values replace a deleted feature; all of them are used. By
            default, X.
        background_weights: A weight for each background row.
        groups: A name for each set of columns that is deleted together.
        output: "probability", "raw", or "prediction" for a regressor with a link. By default, the
            probability or the prediction.
        target: The class or output. By default, a binary classifier's second class, and all
            outputs of other models.
        offset: What is added to each row's margin, as in `shapley`. It keeps the row's value.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        Exact values of shape (n, p), or (n, p, k) for k outputs. `.importance()` averages them.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> product = lambda X: X[:, 0] * X[:, 1] + X[:, 2]
        >>> wf.feature_deletion(product, np.ones((1, 3)), background=np.zeros((1, 3))).values
        array([[1., 1., 1.]])
    """
    table, reference = read_inputs(model, X, X if background is None else background, offset)
    features = group_features(table.schema, groups)
    given = check_weights("background_weights", background_weights, len(reference))
    weights = row_sample.normalize_weights(given, len(reference))
    replacements = [_replacement(reference, feature, weights) for feature in features]

    with open_job("Feature deletion", len(features), threads=threads, progress=progress) as job:
        adapted = row_sample.adapt_for_averaging(model, [table, reference], job, output, target)
        _check_cost(adapted, len(table), replacements)
        core, rows = adapted.with_offset_columns(), table.matrix_with_offsets()
        predictions = core.predict(rows, job)
        values = np.empty((len(table), len(features), predictions.shape[1]))
        is_linear = adapted.is_sum_of_columns and len(rows) > 0
        drops = _linear_output_drops if is_linear else _output_drops
        for j, drop in enumerate(drops(core, rows, replacements, job)):
            values[:, j] = drop.reshape(predictions.shape)
        base = mean_output_at_offsets(adapted, reference, weights, table.offset, job)
    return Deletion(
        values=values,
        standard_errors=np.broadcast_to(0.0, values.shape),
        base_values=np.broadcast_to(base, predictions.shape),
        predictions=predictions,
        converged=np.ones(len(table), bool),
        table=table,
        features=features,
        **row_sample.model_metadata(adapted, job),
    ).squeezed()


def _output_drops(
    model: _core.Model, rows: Floats, replacements: list[_Replacement], job: _core.Job
) -> Iterator[Floats]:
    """Yield the drop in the rows' outputs for each feature, computing a few features at a time."""
    step = max(2**23 // max(len(rows) * model.outputs, 1), 1)
    for first in range(0, len(replacements), step):
        batch = replacements[first : first + step]
        for _, changes, _ in _core.effects.partial_dependence(model, rows, batch, job):
            yield 0.0 - changes


def _linear_output_drops(
    model: _core.Model, rows: Floats, replacements: list[_Replacement], job: _core.Job
) -> Iterator[Floats]:
    """Yield the same for a linear model, whose terms can be read off any single row."""
    for columns, points, weights in replacements:
        stacked = np.ascontiguousarray(np.vstack([points, rows[:, columns]]))
        [(outputs, _, _)] = _core.effects.partial_dependence(
            model, rows[:1], [(columns, stacked, None)], job
        )
        outputs = outputs.reshape(len(stacked), -1)
        terms = outputs - outputs[0]
        yield terms[len(points) :] - weights @ terms[: len(points)]


def _replacement(background: Table, feature: Feature, weights: Floats) -> _Replacement:
    """Return a feature's columns, its distinct background values, and their weights."""
    has_weight = weights > 0
    values = np.column_stack([background.column(j)[has_weight] for j in feature.columns])
    # Rows are compared as bytes, since NaN differs from itself as a number.
    keys = values.view(np.uint64 if values.shape[1] == 1 else f"V{8 * values.shape[1]}").ravel()
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    totals = np.bincount(inverse, weights[has_weight]).astype(np.float64)
    return feature.columns, values[firsts], totals


def _check_cost(model: PreparedModel, rows: int, replacements: list[_Replacement]) -> None:
    is_read = model.additive and not model.has_derived
    free_columns = 0 if not is_read else 1 if model.kind == "tree" else np.inf
    points = sum(len(values) for columns, values, _ in replacements if len(columns) > free_columns)
    row_sample.check_cost(model, rows * points, "Pass fewer rows as X or as background.")
