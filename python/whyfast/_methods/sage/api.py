"""SAGE: Shapley importance for the loss."""

from typing import Any, Literal

import numpy as np

from whyfast._base.job import open_job
from whyfast._base.slow_path import expect_model_rows, forecast_from_progress
from whyfast._base.typing import Data
from whyfast._base.validation import check_choice, check_float, check_int, check_weights
from whyfast._methods.permutation_importance.targets import Targets
from whyfast._methods.row_loss import RowLoss
from whyfast._methods.row_sample import RowSample, model_metadata
from whyfast._methods.sage.estimators import Options, Problem
from whyfast._methods.sage.result import SageImportance
from whyfast._models import read_inputs, read_rows
from whyfast._models.named_options import split_named, without_named
from whyfast._tables import Groups, column_to_feature, group_features
from whyfast.errors import InputError

_IS_EXACT = {"auto": None, "exact": True, "sampled": False}

_PREDICTION_UNITS = 0.05
"""The progress that predicting X counts for, beside 1 for the values."""


def sage(
    model: Any,
    X: Data,
    y: Any,
    *,
    background: Data = None,
    background_weights: Any = None,
    metric: str | None = None,
    groups: Groups | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    method: Literal["auto", "exact", "sampled"] = "auto",
    budget: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> SageImportance:
    """Compute SAGE values: each feature's Shapley share of how much the model lowers the loss.

    The method is that of Covert, Lundberg and Lee (2020). Given some features, a row's prediction
    is the model's mean output over the background, which fills in the others.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The rows, preferably ones that the model was not fitted on.
        y: The targets: numbers or labels, or the name of the column of X that holds them.
        background: The rows that fill in absent features; X by default. Any number will do.
        background_weights: A weight for each of them; `sample_weight` if the background is X.
        metric: "mse", "mae", "poisson_deviance", "gamma_deviance", "log_loss", "brier" or
            "error_rate". By default, a classifier's log loss, or its error rate if it has no
            probabilities; and the deviance that a regressor was fitted on, or the squared error.
        groups: A name for each set of columns that is one feature.
        sample_weight: A weight for each row in the mean loss.
        offset: What is added to each row's margin, as in `shapley`. It is always present.
        method: "exact", "sampled", or "auto" for exact values where they are cheap.
        budget: The maximum number of model rows, besides one for each row and background row.
        tolerance: Sampling stops when the standard errors' norm is this fraction of the values'.
            By default at 1% of that, or at a tenth of the `row_errors`' norm if that is more.
        seed: The same seed gives the same bits, on any number of threads.
        threads: The number of threads for whyfast's own work; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        `values` and `standard_errors` of shape (p,). The values sum to `baseline_loss - loss`.

    Example:
        >>> import numpy as np, whyfast as wf
        >>> X = np.array([[0.0, 0], [0, 2], [2, 0], [2, 2]])
        >>> wf.sage(lambda X: X @ [3, 1], X, X @ [3, 1], metric="mse").values
        array([9., 1.])
    """
    check_choice("method", method, _IS_EXACT)
    budget = None if budget is None else check_int("budget", budget)
    tolerance = None if tolerance is None else check_float("tolerance", tolerance, 0)
    background = without_named(model, background, y, sample_weight, offset=offset)
    X, y, sample_weight = split_named(model, X, offset, y=y, sample_weight=sample_weight)
    if background is not None:
        table, reference = read_inputs(model, X, background, offset)
        reference_weights = check_weights("background_weights", background_weights, len(reference))
    elif background_weights is None:
        table = reference = read_rows(model, X, offset=offset)
        reference_weights = check_weights("sample_weight", sample_weight, len(table))
    else:
        raise InputError("background_weights needs a background.")
    sample = RowSample.from_table(table, seed=seed, sample_weight=sample_weight)
    features, weights = group_features(table.schema, groups), sample.normalized_weights()
    targets = Targets.from_y(model, y, sample)
    with open_job("SAGE", 1 + _PREDICTION_UNITS, threads=threads, progress=progress) as job:
        loss = RowLoss.of(metric, targets, [table, reference], job, averaged=True)
        expect_model_rows(len(table))
        predictions = loss.predict(table, job, _PREDICTION_UNITS)
        forecast_from_progress()
        mean_loss, players = float(weights @ loss.losses(predictions)), column_to_feature(features)
        problem = Problem(loss, table, weights, predictions, reference, reference_weights, players)
        if problem.has_closed_form and method != "sampled":
            found = problem.solve_linear(job)
        else:
            options = Options(_IS_EXACT[method], budget, tolerance, sample.seed)
            found = problem.solve_by_predicting(options, job)
        if np.count_nonzero(weights) == 1:
            found = found._replace(row_errors=np.full(len(features), np.nan))
        metadata = model_metadata(loss.model, job) | found._asdict()
    return SageImportance(
        feature_names=[feature.name for feature in features],
        measure=f"SAGE value: decrease in {loss.name}",
        container=table.origin,
        metric=loss.name,
        loss=mean_loss,
        rows=len(table),
        seed=sample.seed if found.method == "sampled" else None,
        **metadata,
    )
