"""`influence`: validate the arguments, choose the method, and label the result."""

from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import is_classifier
from threadpoolctl import threadpool_limits

from whyfast._base.typing import Data
from whyfast._base.validation import check_choice, check_int
from whyfast._methods.influence.closed_form import closed_form_influence, ridge_penalty
from whyfast._methods.influence.options import InfluenceOptions, positive_weights, row_positions
from whyfast._methods.influence.refit import refit_influence
from whyfast._methods.influence.result import Influence
from whyfast._models import read_rows
from whyfast._models.named_options import split_named, without_named
from whyfast._models.torch import is_module
from whyfast._regression.basis import MAX_TERMS
from whyfast._tables import read_like
from whyfast._tables.arrays import DenseBackend
from whyfast._tables.backend import TableBackend
from whyfast._tables.records import as_records
from whyfast.errors import CostError, InputError, InputTypeError


def influence(
    model: Any,
    X: Data,
    y: Any,
    *,
    on: Data | None = None,
    rows: Any = None,
    method: str = "auto",
    output: str | None = None,
    target: Any = None,
    sample_weight: Any = None,
    max_refits: int = 10_000,
    layer: Any = None,
    loss: Any = None,
    damping: float | None = None,
    on_y: Any = None,
    batch_size: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Influence:
    """Find influential instances: how a model would change without each training row.

    It gives leave-one-out changes, DFBETA and Cook's distance (Cook 1977), by closed form, by
    refitting or by influence functions (Koh and Liang 2017).

    Args:
        model: A scikit-learn estimator or Pipeline, fitted to X and y or not yet; or a torch
            module that was trained on them.
        X: The training rows, (n, p); or texts, for a model of texts; or a module's inputs.
        y: Their targets.
        on: The test rows, whose predictions are compared, (m, p); by default X.
        rows: The positions, or a mask, of the training rows to score; by default all.
        method: "closed_form" for linear and ridge regression, "influence_function" for binary
            logistic regression, "refit" for anything, or "auto". Asking for either of the first
            two with a Pipeline holds its earlier steps fixed. For a module, "hessian" or
            "conjugate_gradients"; "auto" takes the first for few weights.
        output: "raw" or "probability". By default a classifier's margin, if it has one. For a
            module, also "loss".
        target: The one class or output to compare.
        sample_weight: The (n,) weights that the model is fitted with.
        max_refits: The maximum number of refits. More are refused.
        layer: The layer, or a list of layers, of a module whose weights may move. By default, all
            weights that are not frozen.
        loss: A module's loss: "cross_entropy", "binary_cross_entropy", "squared_error", a torch
            loss, or a function that gives one for each row. By default, the one that goes with y.
        damping: A module's weight decay: the λ in its mean loss plus λ |w|² / 2. By default, a
            ten-thousandth of the Hessian's largest eigenvalue.
        on_y: The targets of `on`, for output="loss".
        batch_size: The maximum inputs in one pass of a module. By default, it is measured.
        seed: The `random_state` of refits, where the model has none; or of a module's probes.
        threads: The processes that refit, by default one; or the threads of a closed form.
        progress: Whether to show a bar; by default, for long work in a terminal or a notebook.

    Returns:
        `.values` (n,), `.top(10)`, `.dfbeta` (n, q), and with `on`, `.changes` (n, m).
    """
    threads = None if threads is None else check_int("threads", threads, 1, 1024)
    seed, max_refits = check_int("seed", seed, 0, 2**32 - 1), check_int("max_refits", max_refits)
    torch_options: dict[str, Any] = {
        "layer": layer,
        "loss": loss,
        "damping": damping,
        "on_y": on_y,
        "batch_size": batch_size,
    }
    if is_module(model):
        from whyfast._methods.influence.networks import network_influence

        with nullcontext() if threads is None else threadpool_limits(threads):
            return network_influence(
                model,
                X,
                y,
                on=on,
                rows=rows,
                method=method,
                output=output,
                target=target,
                sample_weight=sample_weight,
                seed=seed,
                progress=progress,
                **torch_options,
            )
    check_choice("method", method, ("auto", "closed_form", "influence_function", "refit"))
    if given := [name for name, value in torch_options.items() if value is not None]:
        raise InputError(f"{given[0]} is an option for torch modules. Drop it.")
    if not (hasattr(model, "fit") and hasattr(model, "get_params")):
        raise InputTypeError(
            "Influence is about fitting again, so model must be a scikit-learn estimator "
            f"or a torch module, not {type(model).__name__}."
        )
    on = without_named(model, on, y, sample_weight)
    X, y, sample_weight = split_named(model, X, y=y, sample_weight=sample_weight)
    X, on, backend = _align_columns(model, X, on)
    n_rows, targets = _length(X, "X"), np.asarray(y)
    if targets.ndim not in (1, 2) or len(targets) != n_rows:
        raise InputError(f"y has shape {targets.shape}, but X has {n_rows:,} rows.")
    if n_rows < 2 or (on is not None and not _length(on, "on")):
        raise InputError("X needs at least two rows, and on at least one.")
    targets = targets[:, 0] if targets.shape[1:] == (1,) else targets
    weights = positive_weights(sample_weight, n_rows)
    positions = row_positions(rows, n_rows)
    options = InfluenceOptions(model, X, targets, on, positions, weights, output, target)
    if _use_closed_form(options, method):
        with threadpool_limits(threads):
            fields = closed_form_influence(options)
    elif len(options.rows) > max_refits:
        raise CostError(
            f"This takes {len(options.rows):,} refits. Choose candidates with rows=, or raise "
            "max_refits."
        )
    else:
        fields = refit_influence(options, seed, threads, progress)
    index = backend.index(X)
    labels = None if index is None else index[options.rows]
    return Influence(rows=options.rows, index=labels, container=backend, **fields)


def _align_columns(model: Any, X: Data, on: Data | None) -> tuple[Data, Data | None, TableBackend]:
    """Return both tables with the model's columns in its order, and their table library."""
    if not hasattr(X, "columns") and not as_records(X):
        if on is not None and getattr(X, "ndim", 1) == 2 and np.ndim(on) == 1:
            on = np.reshape(on, (1, -1))
        return X.tocsr() if issparse(X) else X, on, DenseBackend()
    table = read_rows(model, X)
    test_rows = None if on is None else read_like(table.schema, on, "on").to_original()
    return table.to_original(), test_rows, table.origin


def _length(data: Data, role: str) -> int:
    if not hasattr(data, "__len__"):
        raise InputTypeError(f"{role} must be a table, not {type(data).__name__}.")
    return int(data.shape[0]) if issparse(data) else len(data)


def _use_closed_form(options: InfluenceOptions, method: str) -> bool:
    """Return whether to use a closed form. One that is requested by name must apply."""
    model, y = options.model, options.y
    last = model[-1] if hasattr(model, "steps") else model
    available = "influence_function" if is_classifier(last) else "closed_form"
    applies = ridge_penalty(last) is not None and y.ndim == 1
    applies = applies and (available == "closed_form" or len(np.unique(y)) == 2)
    if method == "auto":
        return applies and last is model and np.shape(options.X)[-1] <= MAX_TERMS
    if method != "refit" and not (applies and method == available):
        raise InputError(
            f"method={method!r} does not apply to this {type(last).__name__}. The closed form is "
            "for linear and ridge regression of one target, and influence functions are for "
            'logistic regression of two classes with no L1 penalty. Use method="refit".'
        )
    return method != "refit"
