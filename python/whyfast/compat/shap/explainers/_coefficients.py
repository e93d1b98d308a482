"""Read a linear model's `coef_` and `intercept_`, and check them against its predictions."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from whyfast._base.extras import require
from whyfast._base.typing import Floats
from whyfast._models.registry import get_adapter
from whyfast.compat.shap.explainers._ensemble import ignoring_name_warnings
from whyfast.compat.shap.utils._exceptions import InvalidModelError
from whyfast.compat.shap.utils._general import is_sparse

_CHECKED_ROWS = 8
_TOLERANCE = 1e-5
"""Relative to the size of the terms. It allows for models that predict in float32."""


def has_coefficients(model: Any) -> bool:
    is_pair = isinstance(model, tuple) and len(model) == 2 and not hasattr(model[0], "predict")
    return is_pair or (hasattr(model, "coef_") and hasattr(model, "intercept_"))


def read_coefficients(model: Any) -> tuple[Floats, Floats]:
    """Return the weights, (k, p), and the intercepts, (k,), as the model states them."""
    if not has_coefficients(model):
        raise InvalidModelError(f"A {type(model).__name__} has no coef_ and intercept_.")
    coef, intercept = model if isinstance(model, tuple) else (model.coef_, model.intercept_)
    weights = np.array(coef.toarray() if is_sparse(coef) else coef, np.float64, ndmin=2)
    return weights, np.zeros(len(weights)) + np.asarray(intercept).ravel()


def checked_intercepts(
    model: Any, weights: Floats, intercepts: Floats, background: Any, names: list[Any] | None
) -> Floats:
    """Return the intercepts with which the weights give the model's margins, or raise.

    They differ from `intercept_` for a model that centres its input, or adds a base score.
    """
    if not any(hasattr(model, name) for name in ("predict", "decision_function", "predict_proba")):
        return intercepts
    rows = _probe_rows(background, weights)
    table = rows.copy()
    if names is not None:
        table = require("pandas", "pandas").DataFrame(table, columns=names)
    stated = rows @ weights.T + intercepts
    size = (np.abs(rows) @ np.abs(weights.T) + np.abs(intercepts)).max(axis=0)
    for margins in _candidate_margins(model, table):
        if margins.shape != stated.shape or not np.isfinite(margins).all():
            continue
        gaps, allowed = margins - stated, _TOLERANCE * (size + np.abs(margins).max(axis=0))
        if (np.abs(gaps) <= allowed).all():
            return intercepts
        if (np.ptp(gaps, axis=0) <= allowed).all():
            return np.asarray(intercepts + gaps.mean(axis=0))
    raise InvalidModelError(
        f"The coef_ of this {type(model).__name__} does not give its predictions. Use "
        "shap.Explainer, which calls the model, or pass the pair (coef, intercept)."
    )


def _probe_rows(background: Any, weights: Floats) -> Floats:
    """Some background rows, and the same with noise, so that even one row tests every weight."""
    rows = background[np.linspace(0, background.shape[0] - 1, _CHECKED_ROWS, dtype=np.intp)]
    rows = np.asarray(rows.toarray() if is_sparse(rows) else rows, np.float64)
    # The noise changes a margin by about 1, or by a tenth of its size.
    reach = max(0.1 * np.abs(rows @ weights.T).max(), 1) / np.sqrt(weights.shape[1])
    largest = np.abs(weights).max(axis=0)
    scales = np.minimum(reach / np.maximum(largest, 1e-300), np.abs(rows).max(axis=0) + 1)
    return np.vstack([rows, rows + scales * np.random.default_rng(0).normal(size=rows.shape)])


def _candidate_margins(model: Any, table: Any) -> Iterator[Floats]:
    """Yield the model's raw output, and its inverse under each of the usual links."""
    predict = get_adapter(model)[0].predictor("raw")
    assert predict is not None
    with ignoring_name_warnings():
        outputs = predict(table)
    with suppress(TypeError, ValueError):  # Labels need not be numbers.
        outputs = np.asarray(outputs, np.float64).reshape(len(table), -1)
        yield outputs
        with np.errstate(all="ignore"):
            logs, last = np.log(outputs), outputs[:, -1:]
            log_odds = np.log(last / (1 - last))
        yield from (logs, log_odds)
