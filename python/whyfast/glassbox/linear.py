"""Linear and logistic regression with classical inference, at n p² for p terms."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import xlogy

from whyfast.errors import InputError
from whyfast.glassbox.weighted import Weighted, WeightedClassifier, WeightedRegressor
from whyfast.options import listed
from whyfast.regression import newton
from whyfast.regression.design import Design
from whyfast.regression.span import Span
from whyfast.results.result import counted
from whyfast.tables import Table
from whyfast.typing import Data, Floats


class _Unpenalised(Weighted):
    """A regression whose weights have standard errors."""

    def __init__(self, *, reference: Mapping[Any, Any] | None = None) -> None:
        self.reference = reference

    def _factored(self, table: Table) -> tuple[Design, Span]:
        design = Design.of(table, self.reference)
        if len(table) <= len(design.terms) + 1:
            raise InputError(
                f"{counted(len(design.terms), 'term')} and an intercept need more rows than that, "
                f"but X has {counted(len(table), 'sample')}. Use Sparse{type(self).__name__}, "
                f"which selects among them.{design.widest}"
            )
        return design, Span.of(design.matrix(table))

    def _infer(
        self,
        method: str,
        table: Table,
        design: Design,
        span: Span,
        coordinates: Floats,
        root: Floats,
        notes: list[str],
        **inference: Any,
    ) -> None:
        """Store a fit whose coordinates have the covariance `root @ root.T`."""
        names, parameters = design.names, span.parameters
        errors = np.linalg.norm(parameters @ root, axis=1)
        errors[[1 + at for at in span.collinear]] = np.nan
        self.collinear_ = {names[at]: [names[o] for o in span.sources(at)] for at in span.collinear}
        collinear = [
            f"{name!r} is collinear with {listed(sources)}, whose weights include its effect."
            if sources
            else f"{name!r} is constant, so it has no weight."
            for name, sources in self.collinear_.items()
        ]
        if collinear:
            warnings.warn(" ".join(collinear[:5]), stacklevel=3)
        self._keep(
            method,
            table,
            design,
            parameters @ coordinates,
            span.spreads / np.sqrt(len(table)),
            np.arange(len(names)),
            standard_errors=errors,
            notes=(*notes, *collinear),
            **inference,
        )


class LinearRegression(WeightedRegressor, _Unpenalised):
    """Least squares, with standard errors, t statistics and intervals in `summary_`.

    Args:
        reference: For some categories, the level that the others are compared with. By default it
            is the first.

    Attributes:
        r2_: The share of the variance of y that the model explains.
        adjusted_r2_: The same, corrected for the number of terms.
        residual_error_: The estimated standard deviation of the noise.
        collinear_: For each term that earlier ones determine, their names. Its weight is zero.
    """

    def fit(self, X: Data, y: Any) -> Self:
        """Fit to a table and its (n,) numbers."""
        table, targets = self._read_training(X, y)
        design, span = self._factored(table)
        (rows, rank), centred = span.basis.shape, targets - targets.mean()
        coordinates = centred @ span.basis
        # A second pass restores the digits that the factoring lost.
        coordinates += (centred - span.basis @ coordinates) @ span.basis
        left = float(np.square(centred - span.basis @ coordinates).sum())
        coordinates[0] += targets.mean() * np.sqrt(rows)
        self.r2_ = 1 - left / float(centred @ centred) if np.ptp(targets) else np.nan
        self.adjusted_r2_ = 1 - (1 - self.r2_) * (rows - 1) / (rows - rank)
        self.residual_error_ = float(np.sqrt(left / (rows - rank)))
        fit = (
            f"R² {self.r2_:.4f}, adjusted R² {self.adjusted_r2_:.4f}, "
            f"residual standard error {self.residual_error_:.4g}"
        )
        notes = [fit if np.ptp(targets) else "y is constant, so there is no variance to explain."]
        root = self.residual_error_ * np.eye(rank)
        method, freedom = "linear regression", rows - rank
        self._infer(
            method, table, design, span, coordinates, root, notes, degrees_of_freedom=freedom
        )
        return self


class LogisticRegression(WeightedClassifier, _Unpenalised):
    """Maximum likelihood for two classes, with z statistics and odds ratios in `summary_`.

    If some terms separate the classes, the most likely weights are infinite. It then warns, names
    those terms, and gives Firth's finite estimates.

    Args:
        reference: For some categories, the level that the others are compared with. By default it
            is the first.

    Attributes:
        log_likelihood_: That of the training rows.
        r2_: McFadden's pseudo-R².
        adjusted_r2_: The same, corrected for the number of terms.
        collinear_: For each term that earlier ones determine, their names. Its weight is zero.
        separating_: The terms that do most to separate the classes; empty if they overlap.
    """

    def fit(self, X: Data, y: Any) -> Self:
        """Fit to a table and its (n,) labels."""
        table, codes = self._read_training(X, y)
        design, span = self._factored(table)
        targets, notes, separating = codes.astype(np.float64), [], []
        coordinates, separated = newton.most_likely(span.basis, targets)
        if separated:
            sizes, names = np.abs(span.slopes @ coordinates) * span.spreads, design.names
            separating = [names[at] for at in np.argsort(-sizes) if sizes[at] > sizes.max() / 10]
            notes.append(
                f"Perfect separation by {listed(separating)}: the data set no bound on some "
                "weights, so these are Firth's estimates, and their intervals are rough."
            )
            warnings.warn(notes[0], stacklevel=2)
            coordinates = newton.firth(span.basis, targets)
        margins, counts = span.basis @ coordinates, np.bincount(codes)
        self.separating_ = separating
        self.log_likelihood_ = -float(newton.log_losses(margins, targets).sum())
        without_terms = float(xlogy(counts, counts / len(codes)).sum())
        self.r2_ = 1 - self.log_likelihood_ / without_terms
        self.adjusted_r2_ = 1 - (self.log_likelihood_ - len(coordinates) + 1) / without_terms
        fit = f"Log-likelihood {self.log_likelihood_:.6g}, McFadden's R² {self.r2_:.4f}"
        variances = newton.residuals_and_variances(margins, targets)[1]
        root = newton.whitener(newton.information(span.basis, variances))
        self._infer("logistic regression", table, design, span, coordinates, root, [fit, *notes])
        return self
