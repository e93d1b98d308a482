"""`LinearExplainer`: a linear model's margin, with independent or with correlated features."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast._base.validation import check_int
from whyfast._models.adapter import ModelAdapter
from whyfast._tables import read_table
from whyfast._tables.containers import container_library, stored_offset
from whyfast.compat._unsupported import UnsupportedError, check_unsupported
from whyfast.compat.shap import links
from whyfast.compat.shap._algorithms.correlated_linear import attribution_matrix
from whyfast.compat.shap._explanation import Explanation
from whyfast.compat.shap.explainers._coefficients import (
    checked_intercepts,
    has_coefficients,
    read_coefficients,
)
from whyfast.compat.shap.explainers._explainer import Explainer, as_masker
from whyfast.compat.shap.explainers._rows import InputRows, ShapArrays, squeeze_output
from whyfast.compat.shap.maskers import Impute
from whyfast.compat.shap.maskers._tabular import Background
from whyfast.compat.shap.utils._exceptions import (
    DimensionError,
    InvalidFeaturePerturbationError,
)
from whyfast.compat.shap.utils._general import as_array, is_sparse
from whyfast.errors import InputError, InputTypeError


class LinearExplainer(Explainer):
    """Exact SHAP values of a model with `coef_` and `intercept_`, or of a pair of them.

    Args:
        model: The model. Its coefficients are checked against its predictions.
        masker: A background, a pair of its mean and covariance, or a masker. With `Impute`, absent
            features are conditioned on the present ones.
        link: The identity, or the logit for a classifier: the values are those of the margin.
        nsamples: The permutations of the features that are drawn for `Impute`.
        feature_perturbation: "correlation_dependent" turns a background into `Impute`.
    """

    def __init__(
        self,
        model: Any,
        masker: Any,
        link: Callable[[Any], Any] = links.identity,
        nsamples: int = 1000,
        feature_perturbation: str | None = None,
        **kwargs: Any,
    ) -> None:
        if feature_perturbation not in (None, "interventional", "correlation_dependent"):
            raise InvalidFeaturePerturbationError(
                'feature_perturbation must be one of "interventional" and "correlation_dependent".'
            )
        is_applied = link is links.logit and hasattr(model, "predict_proba")
        check_unsupported("LinearExplainer", link=not is_applied and link is not links.identity)
        masker = {"mean": masker[0], "cov": masker[1]} if isinstance(masker, tuple) else masker
        if feature_perturbation == "correlation_dependent" and not isinstance(masker, Impute):
            masker = Impute(masker.table if isinstance(masker, Background) else masker)
        if not isinstance(masker := as_masker(masker), Background):
            raise UnsupportedError("LinearExplainer needs a background, Independent or Impute.")
        super().__init__(model, masker, **kwargs)
        weights, intercepts = read_coefficients(model)
        self.nsamples, is_imputed = check_int("nsamples", nsamples), isinstance(masker, Impute)
        self.feature_perturbation = "correlation_dependent" if is_imputed else "interventional"
        self._names = ModelAdapter(model).names()
        background = InputRows.from_data(masker.table, self._names)
        fitted_names = self._names
        if self._names is None and background.names is not None:
            self._names = [
                str(name) for name in getattr(background.table, "columns", background.names)
            ]
        self.M = weights.shape[-1]
        table = self._as_matrix(background, "background")
        # A product sums narrow rows several times faster than `mean` does.
        self.mean = np.ones(table.shape[0]) @ table / (table.shape[0] or np.nan)
        if not np.isfinite(self.mean).all():
            raise InputError("The background of a linear model needs rows, and only finite values.")
        rows = table.tocsr() if is_sparse(table) else table
        intercepts = checked_intercepts(model, weights, intercepts, rows, fitted_names)
        is_single = len(weights) == 1
        self.coef: Floats = weights[0] if is_single else weights
        self.intercept: Floats | float = intercepts[0] if is_single else intercepts
        self.expected_value = self.coef @ self.mean + self.intercept
        self._credits = None
        if is_imputed:
            self.cov = masker.cov if hasattr(masker, "cov") else _covariance(table)
            covariance = np.asarray(self.cov, float)
            self._credits = attribution_matrix(weights.T, covariance, self.nsamples, self.seed or 0)

    def __call__(
        self,
        X: Any,
        *,
        max_evals: Any = "auto",
        main_effects: bool = False,
        error_bounds: bool = False,
        batch_size: Any = "auto",
        outputs: Any = None,
        silent: bool = False,
        check_additivity: bool = True,
    ) -> Explanation:
        """Explain the rows. The values are exact and quick, so most options have no effect."""
        check_unsupported("LinearExplainer", outputs=outputs)
        started, rows = time.perf_counter(), InputRows.from_data(X, self._names)
        values = self._values(rows)
        names = rows.names or self.feature_names
        explanation = Explanation(
            values,
            np.full((len(values), *values.shape[2:]), self.expected_value),
            np.atleast_2d(rows.data) if rows.is_single else rows.data,
            feature_names=[f"Feature {i}" for i in range(self.M)] if names is None else names,
            output_names=self.output_names,
            # shap gives these unasked, with an axis of outputs, and EconML reads them.
            main_effects=np.atleast_3d(values),
            error_std=np.zeros_like(values) if error_bounds else None,
            compute_time=time.perf_counter() - started,
        )
        return explanation[0] if rows.is_single else explanation

    def shap_values(self, X: Any) -> Any:
        """Return the SHAP values, (n, p) or (n, p, k); without the first axis for one row."""
        rows = InputRows.from_data(X, self._names)
        return self._values(rows)[0 if rows.is_single else slice(None)]

    @staticmethod
    def supports_model_with_masker(model: Any, masker: Any) -> bool:
        """Whether the model has coefficients and the masker a background."""
        return isinstance(masker, Background) and has_coefficients(model)

    def _values(self, rows: InputRows) -> Any:
        check_unsupported("LinearExplainer", base_margin=stored_offset(rows.table))
        X = self._as_matrix(rows, "X")
        if self._credits is None:
            values = _independent_values(X, self.mean, self.coef.T.reshape(self.M, -1))
        else:
            dense = X.toarray() if is_sparse(X) else X
            values = np.tensordot(dense - self.mean, self._credits, 1)
        if rows.names is not None and self._names is not None:
            values = rows.align(ShapArrays(values, values[:, 0]), self._names).values
        return squeeze_output(values)

    def _as_matrix(self, rows: InputRows, role: str) -> Any:
        """Return a dense or sparse matrix of the model's columns, in its order."""
        table = rows.given if container_library(rows.table) else rows.table
        if rows.names is not None and self._names not in (None, rows.names):
            table = read_table(table, role, self._names).to_original()
        if not is_sparse(table):
            try:
                table = np.asarray(as_array(table), np.float64)
            except (TypeError, ValueError) as error:
                raise InputTypeError(f"For a linear model, {role} must hold numbers.") from error
        if table.shape[-1] != self.M:
            raise DimensionError(f"{role} has {table.shape[-1]} columns, but the model {self.M}.")
        return table if table.ndim == 2 else table.reshape(1, -1)


def _independent_values(X: Any, mean: Floats, weights: Floats) -> Floats:
    """Compute `(x − mean) · weight`, (n, p, k). A native import would cost more than this."""
    if not is_sparse(X):
        centred = (X - mean)[..., None]
        return np.multiply(centred, weights, out=centred if weights.shape[1] == 1 else None)
    stored, values = X.tocoo(), np.empty((*X.shape, weights.shape[1]))
    values[:] = -mean[:, None] * weights
    np.add.at(values, (stored.row, stored.col), stored.data[:, None] * weights[stored.col])
    return values


def _covariance(rows: Any) -> Any:
    rows = rows.toarray() if is_sparse(rows) else rows
    if len(rows) <= rows.shape[1]:
        message = (
            f"{len(rows)} rows of {rows.shape[1]} features give a singular covariance. Pass more."
        )
        warnings.warn(message, stacklevel=3)
    return np.atleast_2d(np.cov(rows, rowvar=False))
