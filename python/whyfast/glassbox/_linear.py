"""Linear and logistic regression with classical inference, in O(n p²) time for p terms."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import softmax, xlogy

from whyfast._base.typing import Data, Floats
from whyfast._base.validation import format_list
from whyfast._regression import newton
from whyfast._regression.basis import MAX_TERMS, OrthonormalBasis
from whyfast._regression.design import DesignInfo
from whyfast._regression.likelihood import LogisticLikelihood, information
from whyfast._results.result import format_count
from whyfast._tables import Table
from whyfast.errors import CostError, InputError
from whyfast.glassbox._coefficients import Coefficients
from whyfast.glassbox._linear_base import LinearClassifierBase, LinearModelBase, LinearRegressorBase


class _Unpenalised(LinearModelBase):
    """A regression without a penalty, whose weights have standard errors."""

    def __init__(self, *, reference: Mapping[Any, Any] | None = None) -> None:
        self.reference = reference

    def _design_and_basis(self, table: Table) -> tuple[DesignInfo, OrthonormalBasis]:
        design = DesignInfo.from_table(table, self.reference)
        if len(table) <= len(design.terms) + 1:
            raise InputError(
                f"{format_count(len(design.terms), 'term')} and an intercept need more rows than "
                f"that, but X has {format_count(len(table), 'sample')}. Use "
                f"Sparse{type(self).__name__}, which selects among them.{design.widest}"
            )
        return design, OrthonormalBasis.from_matrix(design.matrix(table))

    def _store_fit(
        self,
        table: Table,
        design: DesignInfo,
        basis: OrthonormalBasis,
        coordinates: Floats,
        root: Floats,
    ) -> list[partial[Coefficients]]:
        """Store a fit whose coordinates have the covariance `root @ root.T`.

        Return a factory for each class's summary, which still needs its labels and notes.
        """
        names, parameters, width = design.names, basis.to_parameters, basis.matrix.shape[1]
        weights = coordinates.reshape(-1, width) @ parameters.T
        errors = np.linalg.norm(parameters @ root.reshape(len(weights), width, -1), axis=2)
        errors[:, [1 + i for i in basis.collinear]] = np.nan
        stored = weights[0] if len(weights) == 1 else np.pad(weights, [(1, 0), (0, 0)])
        self._store_weights(design, stored)
        self.collinear_ = {
            names[i]: [names[o] for o in basis.collinear_with(i)] for i in basis.collinear
        }
        if self.collinear_:
            warnings.warn(" ".join(self._collinear_notes()[:5]), stacklevel=3)
        spreads, shown = basis.norms / np.sqrt(len(table)), np.arange(len(names))
        return [
            partial(self._summary, table, row, spreads, shown, standard_errors=row_errors)
            for row, row_errors in zip(weights, errors, strict=True)
        ]

    def _collinear_notes(self) -> list[str]:
        return [
            f"{name!r} is collinear with {format_list(sources)}, whose weights include its effect."
            if sources
            else f"{name!r} is constant, so it has no weight."
            for name, sources in self.collinear_.items()
        ]


class LinearRegression(LinearRegressorBase, _Unpenalised):
    """Ordinary least squares, with standard errors, t statistics and intervals in `summary_`.

    Args:
        reference: The reference level of some categorical columns. By default, the first level.

    Attributes:
        r2_: R², the fraction of the variance of y that the model explains.
        adjusted_r2_: R², corrected for the number of terms.
        residual_error_: The estimated standard deviation of the noise.
        collinear_: For each term that earlier terms determine, their names. Its weight is zero.
    """

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a table and (n,) targets. A `sample_weight` of 2 halves a row's variance."""
        table, targets, weights = self._read_training(X, y, sample_weight)
        design, basis = self._design_and_basis(table)
        (rows, rank), mean = basis.matrix.shape, np.average(targets, weights=weights)
        # The basis is orthonormal under equal weights.
        gram = information(basis.matrix, weights) if np.ptp(weights) else weights[0] * np.eye(rank)
        root, centred, coordinates = newton.inverse_cholesky(gram), targets - mean, np.zeros(rank)
        residuals = centred
        # A second pass restores the digits that the factoring lost.
        for _ in range(2):
            coordinates += root @ ((weights * residuals) @ basis.matrix @ root)
            residuals = centred - basis.matrix @ coordinates
        sse = float(weights @ np.square(residuals))
        coordinates[0] += mean * np.sqrt(rows)
        self.r2_ = 1 - sse / float(weights @ np.square(centred)) if np.ptp(targets) else np.nan
        self.adjusted_r2_ = 1 - (1 - self.r2_) * (rows - 1) / (rows - rank)
        self.residual_error_ = float(np.sqrt(sse / (rows - rank)))
        fit = (
            f"R² {self.r2_:.4f}, adjusted R² {self.adjusted_r2_:.4f}, "
            f"residual standard error {self.residual_error_:.4g}"
        )
        note = fit if np.ptp(targets) else "y is constant, so there is no variance to explain."
        [summary] = self._store_fit(table, design, basis, coordinates, self.residual_error_ * root)
        self.summary_ = summary(
            notes=(note, *self._collinear_notes()),
            degrees_of_freedom=rows - rank,
            **self._result_labels("linear regression"),
        )
        return self


class LogisticRegression(LinearClassifierBase, _Unpenalised):
    """Unpenalised logistic regression, with z statistics and odds ratios in `summary_`.

    Each class after the first has its own weights, for its log-odds against the first. Under
    perfect separation the maximum-likelihood weights are infinite. It then warns, names the
    separating terms, and gives the finite estimates of Firth (1993).

    Args:
        reference: The reference level of some categorical columns. By default, the first level.

    Attributes:
        summaries_: For each class after the first, its `Coefficients`. `summary_` is the last.
        log_likelihood_: The log-likelihood of the training rows.
        r2_: McFadden's pseudo-R².
        adjusted_r2_: McFadden's pseudo-R², corrected for the number of terms.
        collinear_: For each term that earlier terms determine, their names. Its weight is zero.
        separating_: The terms that do most to separate the classes; empty if they overlap.
    """

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a table and its (n,) labels. A `sample_weight` of 2 counts a row twice."""
        table, codes, weights = self._read_training(X, y, sample_weight)
        design, basis = self._design_and_basis(table)
        likelihood = LogisticLikelihood(basis.matrix, 1.0 * codes, weights)
        first, *others = self.classes_.tolist()
        if likelihood.size > MAX_TERMS + 1:
            raise CostError(
                f"{len(self.classes_):,} classes would have {likelihood.size:,} weights, and the "
                f"most is {MAX_TERMS:,}. Merge classes, or use a regressor if y holds amounts."
            )
        coordinates, separated = newton.fit_logistic(basis.matrix, likelihood.y, weights)
        notes = [f"The log-odds are against {first!r}."] * (len(others) > 1)
        separating = _separating_terms(design, basis, coordinates) if separated else []
        if separated:
            notes.append(
                f"Perfect separation by {format_list(separating)}: the data set no bound on some "
                "weights, so these are Firth's estimates, and their intervals are rough."
            )
            warnings.warn(notes[-1], stacklevel=2)
            coordinates = newton.fit_firth(likelihood)
        margins, counts = likelihood.margins(coordinates), np.bincount(codes, weights)
        self.separating_, self.log_likelihood_ = separating, -likelihood.loss(margins)
        # The log-likelihood of the intercept-only model.
        null = float(xlogy(counts, counts / counts.sum()).sum())
        self.r2_ = 1 - self.log_likelihood_ / null
        self.adjusted_r2_ = 1 - (self.log_likelihood_ - likelihood.size + len(others)) / null
        fit = f"Log-likelihood {self.log_likelihood_:.6g}, McFadden's R² {self.r2_:.4f}"
        root = newton.inverse_cholesky(likelihood.information(softmax(margins, axis=0)))
        summaries = self._store_fit(table, design, basis, coordinates, root)
        fields = self._result_labels("logistic regression")
        fields["notes"] = (fit, *notes, *self._collinear_notes())
        self.summaries_ = {
            label: summary(**fields | {"output_names": (label,)})
            for label, summary in zip(others, summaries, strict=True)
        }
        self.summary_ = self.summaries_[others[-1]]
        return self

    def _text(self) -> str:
        return "\n\n".join(map(repr, self.summaries_.values()))


def _separating_terms(design: DesignInfo, basis: OrthonormalBasis, direction: Floats) -> list[str]:
    """Return the terms that weigh most in a direction that separates the classes."""
    weights = direction.reshape(-1, basis.matrix.shape[1]) @ basis.to_weights.T
    sizes, names = np.abs(weights).max(axis=0) * basis.norms, design.names
    return [names[i] for i in np.argsort(-sizes) if sizes[i] > sizes.max() / 10]
