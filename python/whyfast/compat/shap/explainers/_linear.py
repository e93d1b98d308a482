"""`LinearExplainer`: a linear model's margin, with independent or with correlated features."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import whyfast as wf
from whyfast.compat.refusal import UnsupportedError, refuse
from whyfast.compat.shap import links
from whyfast.compat.shap._explanation import Explanation
from whyfast.compat.shap.explainers._explainer import Explainer, as_masker
from whyfast.compat.shap.explainers._rows import Found, Rows, relabelled, without_lone_output
from whyfast.compat.shap.maskers import Impute
from whyfast.compat.shap.maskers._tabular import Background
from whyfast.compat.shap.utils._exceptions import InvalidFeaturePerturbationError, InvalidModelError
from whyfast.compat.shap.utils._general import is_sparse
from whyfast.extras import require
from whyfast.methods.shapley.correlated import credit_matrix
from whyfast.models.estimator import Estimator
from whyfast.options import whole
from whyfast.tables import read_like, read_table


class LinearExplainer(Explainer):
    """Exact values of a model with `coef_` and `intercept_`, or of a pair of them.

    Args:
        model: The model.
        masker: A background, a pair of its mean and covariance, or a masker. With `Impute`, absent
            features follow the present ones.
        link: Only the identity: the values are those of the margin.
        nsamples: The orders of the features that are drawn for `Impute`.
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
        refuse("LinearExplainer", link=link is not links.identity)
        masker = {"mean": masker[0], "cov": masker[1]} if isinstance(masker, tuple) else masker
        if feature_perturbation == "correlation_dependent" and not isinstance(masker, Impute):
            masker = Impute(masker.table if isinstance(masker, Background) else masker)
        if not isinstance(masker := as_masker(masker), Background):
            raise UnsupportedError("LinearExplainer needs a background, Independent or Impute.")
        super().__init__(model, masker, **kwargs)
        self.coef, self.intercept = _terms(model)
        self.nsamples, is_imputed = whole("nsamples", nsamples), isinstance(masker, Impute)
        self.feature_perturbation = "correlation_dependent" if is_imputed else "interventional"
        known = Estimator(model).names()
        table = read_table(relabelled(masker.table, known), "background", known)
        self._schema, self.M = table.schema, table.width
        self._names = table.schema.names if table.schema.named else None
        total = (
            masker.table.sum(axis=0)
            if is_sparse(masker.table)
            else sum(m.sum(axis=0) for _, m in table.chunks())
        )
        self.mean = np.asarray(total, np.float64).ravel() / len(table)
        self.expected_value = self.coef @ self.mean + self.intercept
        self._credits, self._native = None, None
        if is_imputed:
            self.cov = masker.cov if hasattr(masker, "cov") else _covariance(table.matrix())
            weights = np.atleast_2d(self.coef).T
            self._credits = credit_matrix(
                weights, np.asarray(self.cov, float), self.nsamples, self.seed or 0
            )

    def __call__(self, X: Any, silent: bool = False) -> Explanation:
        """The `Explanation` of the rows. It is too quick for a progress bar."""
        started, rows = time.perf_counter(), Rows.of(X, self._names)
        values = self._values(rows)
        names = rows.names or self.feature_names
        explanation = Explanation(
            values,
            np.tile(self.expected_value, (len(values), 1) if values.ndim > 2 else len(values)),
            np.atleast_2d(rows.data) if rows.is_lone else rows.data,
            feature_names=[f"Feature {at}" for at in range(self.M)] if names is None else names,
            output_names=self.output_names,
            compute_time=time.perf_counter() - started,
        )
        return explanation[0] if rows.is_lone else explanation

    def shap_values(self, X: Any) -> Any:
        """The values, (n, p) or (n, p, k); without the first axis for one row."""
        rows = Rows.of(X, self._names)
        return self._values(rows)[0 if rows.is_lone else slice(None)]

    @staticmethod
    def supports_model_with_masker(model: Any, masker: Any) -> bool:
        """Whether the model has coefficients and the masker a background."""
        return isinstance(masker, Background) and _has_terms(model)

    def _values(self, rows: Rows) -> Any:
        if self._credits is not None:
            centred = read_like(self._schema, rows.table).matrix() - self.mean
            values = np.tensordot(centred, self._credits, 1)
            found = rows.reordered(Found(values, values[:, 0]), self._schema.names)
        else:
            self._native = self._native or self._explainer()
            found = rows.arranged(self._native(rows.table))
        return without_lone_output(found.values)

    def _explainer(self) -> Any:
        """The native explainer. Only the background's mean matters, so that is all it gets."""
        from sklearn.linear_model import LinearRegression

        line, mean = LinearRegression(), self.mean[None]
        line.coef_, line.intercept_, line.n_features_in_ = self.coef, self.intercept, self.M
        if self._names is not None:
            line.feature_names_in_ = np.array(self._names, object)
            mean = require("pandas", "pandas").DataFrame(mean, columns=self._names)
        return wf.ShapleyExplainer(line, mean, method="linear")


def _has_terms(model: Any) -> bool:
    is_pair = isinstance(model, tuple) and len(model) == 2
    return is_pair or (hasattr(model, "coef_") and hasattr(model, "intercept_"))


def _terms(model: Any) -> tuple[Any, Any]:
    """The coefficients, (p,) or (k, p), and the intercepts."""
    if not _has_terms(model):
        raise InvalidModelError(f"A {type(model).__name__} has no coef_ and intercept_.")
    coef, intercept = model if isinstance(model, tuple) else (model.coef_, model.intercept_)
    weights = np.atleast_2d(np.asarray(coef.toarray() if is_sparse(coef) else coef, np.float64))
    intercepts = np.zeros(len(weights)) + np.ravel(intercept)
    return (weights[0], intercepts[0]) if len(weights) == 1 else (weights, intercepts)


def _covariance(rows: Any) -> Any:
    if len(rows) <= rows.shape[1]:
        message = (
            f"{len(rows)} rows of {rows.shape[1]} features give a singular covariance. Pass more."
        )
        warnings.warn(message, stacklevel=3)
    return np.atleast_2d(np.cov(rows, rowvar=False))
