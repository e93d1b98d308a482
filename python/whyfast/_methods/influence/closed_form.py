"""Closed-form influence for linear and logistic regression, in O(n p²) time and O(n p) memory.

Deleting a row with features x, residual r and leverage h moves the parameters by H⁻¹ x r / (1 − h),
where H is the Hessian of the loss. That is exact for least squares (Cook 1977), also with a ridge.
For the log loss it is one Newton step (Pregibon 1981): the influence function, with the factor
1 / (1 − h) that it lacks for outlying rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn import linear_model
from sklearn.base import clone, is_classifier
from sklearn.utils.class_weight import compute_sample_weight

from whyfast._base.typing import Floats
from whyfast._methods.influence.options import InfluenceOptions, mismatch_error, rms
from whyfast._methods.influence.refit import term_names
from whyfast._regression import newton
from whyfast._regression.basis import OrthonormalBasis, row_blocks
from whyfast._regression.design import DesignInfo
from whyfast._regression.likelihood import information
from whyfast._tables import read_like, read_table
from whyfast._tables.table import CHUNK_CELLS
from whyfast.errors import CostError, InputError

_GLASSBOX_MODULE = "whyfast.glassbox._linear"
_MAX_PAIRS = 10**9


def ridge_penalty(model: Any) -> float | None:
    """Return the λ of a model that minimises its summed loss plus λ |w|² / 2, or else None."""
    kind = type(model)
    if kind.__module__ == _GLASSBOX_MODULE:
        return 0.0
    if kind in (linear_model.LinearRegression, linear_model.Ridge) and not model.positive:
        alpha = getattr(model, "alpha", 0.0)
        return float(alpha) if np.ndim(alpha) == 0 else None
    # liblinear penalises the intercept too.
    if kind is not linear_model.LogisticRegression or model.solver == "liblinear":
        return None
    penalty = getattr(model, "penalty", "deprecated")
    is_squared = penalty == "l2" or (penalty in ("deprecated", "elasticnet") and not model.l1_ratio)
    # scikit-learn 1.10 has alpha instead of 1 / C.
    inverse: Any = getattr(model, "C", "deprecated")
    strength = model.alpha if isinstance(inverse, str) else 1 / inverse
    return 0.0 if penalty is None or not strength else float(strength) if is_squared else None


@dataclass(frozen=True)
class _Regression:
    """A regression in the coordinates of `basis`, with the test rows in the same coordinates."""

    basis: OrthonormalBasis
    test_rows: Floats
    names: list[str]
    y: Floats
    weights: Floats
    penalty: Floats
    logistic: bool

    def optimum(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the optimum, the residuals, the variances and the Hessian's inverse factor."""
        matrix, variances = self.basis.matrix, np.ones(len(self.y))
        if self.logistic:
            best, separated = newton.fit_logistic(matrix, self.y, self.weights, self.penalty)
            if separated:
                raise InputError(
                    "The classes are perfectly separated, so the likelihood has no maximum for a "
                    'row to move. Penalise the model, or use method="refit".'
                )
            residuals, variances = newton.residuals_and_variances(matrix @ best, self.y)
        root = newton.inverse_cholesky(information(matrix, self.weights * variances) + self.penalty)
        if not self.logistic:
            best = root @ ((self.weights * self.y) @ matrix @ root)
            residuals = self.y - matrix @ best
        return best, residuals, variances, root

    def fit_without(self, row: int, start: Floats) -> newton.Optimum:
        weights = np.where(np.arange(len(self.y)) == row, 0.0, self.weights)
        return newton.fit_logistic(self.basis.matrix, self.y, weights, self.penalty, start)


def closed_form_influence(options: InfluenceOptions) -> dict[str, Any]:
    """Return the fields of an `Influence`. The earlier steps of a Pipeline are held fixed."""
    fitted, rows, n_rows = options.model, options.rows, len(options.y)
    if not options.is_fitted:
        fitted = clone(fitted).fit(options.X, options.y, **options.fit_params())
    scale, selection = options.output_for(fitted), options.selection(fitted, 1)
    regression = _build_regression(options, fitted)
    basis, test_rows, weights = regression.basis, regression.test_rows, regression.weights
    options.check_changes(len(test_rows))
    best, residuals, variances, root = regression.optimum()
    _check_same_fit(options, fitted, regression, basis.matrix @ best)

    # In whitened coordinates the Hessian is the identity, and a row moves the fit along itself.
    squared_norms = _squared_norms(basis.matrix, root)
    leverage = squared_norms * weights * variances
    # A leverage of 1 means that the row alone determines a parameter.
    complement = np.where(leverage < 1 - 1e-9, 1 - leverage, np.nan)
    if np.isnan(complement).all():
        raise InputError(
            f"The {len(regression.names):,} terms fit all {n_rows:,} rows exactly, so the model "
            'is undefined without any one of them. Use a ridge penalty, or method="refit".'
        )
    loo_residuals = weights * residuals / complement
    parameters, dof = basis.to_parameters @ root, leverage.sum()
    variance, loo_variances = 1.0, np.ones(n_rows)
    with np.errstate(divide="ignore", invalid="ignore"):
        if not regression.logistic:
            sse = float(weights @ np.square(residuals))
            # An exact fit leaves only rounding, which is no scale to measure changes by.
            sse = sse if sse > 1e-28 * (weights @ np.square(regression.y)) else np.nan
            variance = sse / (n_rows - dof)
            loo_variances = np.maximum(sse - loo_residuals * residuals, 0) / (n_rows - dof - 1)
        cooks_distance = squared_norms * loo_residuals**2 / (dof * variance)

    margins = test_rows @ best if scale == "probability" else None
    change = _PredictionChange(test_rows, margins)
    if margins is not None and len(rows) * len(test_rows) > _MAX_PAIRS:
        raise CostError(
            f"Probabilities need a step for all {len(rows):,} × {len(test_rows):,} pairs of rows. "
            'Choose predictions with on=, or use output="raw".'
        )
    dfbeta, values = np.empty((len(rows), len(parameters))), np.empty(len(rows))
    changes = None if options.on is None else np.empty((len(rows), len(test_rows)))
    inverse, to_parameters = root @ root.T, basis.to_parameters.T
    for block in row_blocks(dfbeta):
        steps = (basis.matrix[rows[block]] * loo_residuals[rows[block], None]) @ inverse
        np.matmul(steps, to_parameters, out=dfbeta[block])
        values[block] = change.sizes(steps, None if changes is None else changes[block])
    error = 0.0
    if regression.logistic:
        for i in np.argsort(-values)[: min(3, np.count_nonzero(values > 0))]:
            refit, separated = regression.fit_without(rows[i], best)
            refit_value = change.sizes((best - refit)[None])[0]
            error = max(error, np.inf if separated else abs(values[i] / refit_value - 1))
    return {
        "method": "influence_function" if regression.logistic else "closed_form",
        **options.output_labels(fitted),
        "output_names": selection.names,
        "values": values,
        "changes": changes if changes is None or selection.complement_of is None else -changes,
        "parameter_names": ("intercept", *regression.names),
        "dfbeta": dfbeta,
        "error_factors": (np.sqrt(loo_variances[rows]), np.linalg.norm(parameters, axis=1)),
        "cooks_distance": cooks_distance[rows],
        "leverage": leverage[rows],
        "error": float(error),
    }


def _build_regression(options: InfluenceOptions, fitted: Any) -> _Regression:
    model, X, on = fitted, options.X, options.on
    if hasattr(fitted, "steps"):
        model = fitted[-1]
        if len(fitted) > 1:
            X, on = fitted[:-1].transform(X), None if on is None else fitted[:-1].transform(on)
    ridge = ridge_penalty(model)
    is_glassbox = type(model).__module__ == _GLASSBOX_MODULE
    logistic = is_classifier(model)
    assert ridge is not None
    table = read_table(X)
    design = DesignInfo.from_table(table, model.reference if is_glassbox else None)
    matrix = design.matrix(table)
    y = np.asarray(options.y == model.classes_[1] if logistic else options.y, np.float64)
    is_filled = not is_glassbox and any(term.fill is not None for term in design.terms)
    if is_filled or not (np.isfinite(matrix).all() and np.isfinite(y).all()):
        raise InputError(
            "X or y holds NaN or infinity. Pass the rows that the model was fitted on."
        )
    if matrix.shape[1] != model.coef_.size:
        raise mismatch_error()
    intercept = getattr(model, "fit_intercept", True)
    basis = OrthonormalBasis.from_matrix(
        matrix, intercept=intercept, ridge=ridge, min_norm=not is_glassbox
    )
    test_rows = basis.matrix
    if on is not None:
        test_rows = basis.transform(design.matrix(read_like(table.schema, on, "on")))
        if not np.isfinite(test_rows).all():
            raise InputError("on holds NaN or infinity, which the model cannot predict.")
    weights = np.ones(len(y)) if options.weights is None else options.weights
    if classes := getattr(model, "class_weight", None):
        if classes == "balanced":
            totals = np.bincount(y.astype(np.intp), weights)
            classes = dict(zip(model.classes_, totals.mean() / totals, strict=True))
        weights = weights * compute_sample_weight(classes, options.y)
    penalty = ridge * basis.to_weights.T @ basis.to_weights
    names = term_names(fitted, matrix.shape[1])
    return _Regression(basis, test_rows, names, y, weights, penalty, logistic)


def _check_same_fit(
    options: InfluenceOptions, fitted: Any, regression: _Regression, ours: Floats
) -> None:
    theirs = (fitted.decision_function if regression.logistic else fitted.predict)(options.X)
    if regression.logistic:
        ours, theirs = expit(ours), expit(theirs)
    tolerance = 0.05 if regression.logistic else 0.002
    if rms(ours - np.ravel(theirs)) > tolerance * regression.y.std() + 1e-5 * rms(ours):
        raise mismatch_error()


def _squared_norms(matrix: Floats, root: Floats) -> Floats:
    whitened = (matrix[block] @ root for block in row_blocks(matrix))
    return np.concatenate([np.einsum("ij,ij->i", rows, rows) for rows in whitened])


@dataclass(frozen=True)
class _PredictionChange:
    """Changes in the test rows' outputs: probabilities if `margins` is given, else margins."""

    test_rows: Floats
    margins: Floats | None

    @cached_property
    def _gram(self) -> Floats:
        return self.test_rows.T @ self.test_rows / len(self.test_rows)

    def sizes(self, steps: Floats, out: Floats | None = None) -> Floats:
        """Return the root mean square change for each step, and write the changes to `out`."""
        if self.margins is None and out is None:
            squares: Floats = np.einsum("ij,ij->i", steps @ self._gram, steps)
            return np.asarray(np.sqrt(squares.clip(0)))
        sizes, step = np.empty(len(steps)), max(CHUNK_CELLS // 8 // len(self.test_rows), 1)
        for first in range(0, len(steps), step):
            block = slice(first, first + step)
            changes = steps[block] @ self.test_rows.T
            if self.margins is not None:
                changes = expit(self.margins) - expit(self.margins - changes)
            sizes[block] = rms(changes, axis=1)
            if out is not None:
                out[block] = changes
        return sizes
