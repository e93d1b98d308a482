"""Import linear models as one term for each of the user's original columns.

Behind a Pipeline, an affine step is folded into the column's weight, and a step with few distinct
outputs becomes a lookup table.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._models.adapter import (
    AdditiveModel,
    ModelAdapter,
    Output,
    OutputLinks,
    Predictor,
    link_of_loss,
    margin_scale,
)
from whyfast._models.column_spec import NUMBER, ColumnSpec
from whyfast._models.pipeline import Curves, StepInput, Terms

_MODULES = ("sklearn.linear_model.", "sklearn.discriminant_analysis", "sklearn.svm.")

_LookupTable = tuple[int, Floats, Floats]


def is_linear(model: Any) -> bool:
    """Whether a model is, or derives from, one of scikit-learn's with fitted coefficients."""
    derives = any(base.__module__.startswith(_MODULES) for base in type(model).__mro__)
    # A support vector classifier's coefficients belong to pairs of classes.
    pairwise = hasattr(model, "decision_function_shape") and len(getattr(model, "classes_", ())) > 2
    return derives and not pairwise and hasattr(model, "coef_") and hasattr(model, "intercept_")


def as_array(matrix: Any) -> Any:
    """Convert fitted coefficients, which may be sparse, to a 2-D array."""
    return np.atleast_2d(matrix.toarray() if hasattr(matrix, "toarray") else matrix)


@dataclass(frozen=True, kw_only=True)
class NativeLinear(AdditiveModel):
    """A sum of per-column terms.

    Attributes:
        weights: Of shape (columns, margins).
        intercepts: One for each margin.
        steps: Lookup tables: a column, its interval starts, and the margins in each interval.
        curves: The nonlinear terms, with a row of weights for each.
        offsets: A bound on the constants in the original model's terms, which may cancel.
    """

    weights: Floats
    intercepts: Floats
    steps: Sequence[_LookupTable]
    curves: Sequence[tuple[Curves, Floats]]
    offsets: float
    kind = "linear"

    @classmethod
    def from_input(cls, X: StepInput, weights: Any, intercepts: Any, links: OutputLinks) -> Self:
        """Build a model from `weights`, (columns, margins), with a row for each column of `X`."""
        terms = Terms.of(X, weights)
        lines, curves, weights = terms.lines, terms.curves, weights.astype(np.float64)
        slopes, affine = np.zeros((terms.width, weights.shape[1])), weights[lines.positions]
        np.add.at(slopes, lines.columns, lines.slopes[:, None] * affine)
        steps = [(s.column, s.starts, s.values @ weights[s.positions]) for s in terms.steps]
        for i in np.flatnonzero(np.isfinite(lines.missing)):
            table = np.outer([0.0, lines.missing[i] - lines.offsets[i]], affine[i])
            steps.append((int(lines.columns[i]), np.array([-np.inf]), table))
        constants = [np.abs(lines.offsets) @ np.abs(affine), intercepts, *(s[2] for s in steps)]
        return cls(
            weights=slopes,
            intercepts=lines.offsets @ affine + np.asarray(intercepts, np.float64),
            steps=_merge_tables(steps),
            curves=[(curves, weights[curves.positions])] if curves.derived_columns else [],
            offsets=sum(np.abs(each).max() for each in constants),
            margins=weights.shape[1],
            output_links=links,
            domain=terms.domain,
            epsilon=terms.epsilon,
        )

    @classmethod
    def weighted_sum(
        cls, parts: Sequence[tuple[Self, Floats]], intercepts: Floats, **fields: Any
    ) -> Self:
        factors = np.vstack([weights for _, weights in parts])
        return cls(
            weights=np.hstack([part.weights for part, _ in parts]) @ factors,
            intercepts=np.hstack([part.intercepts for part, _ in parts]) @ factors + intercepts,
            steps=_merge_tables(
                (*s[:2], s[2] @ weights) for part, weights in parts for s in part.steps
            ),
            curves=[(c, matrix @ weights) for part, weights in parts for c, matrix in part.curves],
            offsets=sum(part.offsets * np.abs(weights).sum() for part, weights in parts)
            + np.abs(intercepts).max(),
            **fields,
        )

    def to_core(self, head: "_core.link.Head") -> _core.Model:
        curves = (self._curve_columns(), self._curve_margins) if self.curves else None
        return _core.linear.model(self.weights, self.intercepts, self.steps, curves, head)

    def rounding(self, rows: Floats) -> float:
        """The error is a fraction of the total magnitude of all terms."""
        size = (np.where(np.isfinite(rows), np.abs(rows), 0) @ np.abs(self.weights)).max()
        size += sum((np.abs(curves(rows)) @ np.abs(matrix)).max() for curves, matrix in self.curves)
        return float(self.epsilon * (16 + np.sqrt(len(self.weights))) * (size + self.offsets))

    def _curve_columns(self) -> list[int]:
        return sorted({column for curves, _ in self.curves for column in curves.columns})

    def _curve_margins(self, rows: Floats) -> Floats:
        """Return the margins of each column that has nonlinear terms, concatenated."""
        margins = np.zeros((len(rows), len(self._curve_columns()), self.margins))
        for curves, weights in self.curves:
            values, columns = curves(rows), np.array(curves.columns)
            for i, column in enumerate(self._curve_columns()):
                margins[:, i] += values[:, columns == column] @ weights[columns == column]
        return margins.reshape(len(rows), -1)


class LinearAdapter(ModelAdapter):
    """A linear regressor or classifier, or a generalised linear model."""

    is_additive = True

    @property
    def has_link(self) -> bool:
        return self.classes() is None and self._link() != _core.link.Link.identity()

    def predictor(self, output: Output) -> Predictor | None:
        """A model with a log link is additive in the log of its prediction."""
        if output == "raw" and self.has_link:
            return lambda data: np.log(self.model.predict(data))
        return super().predictor(output)

    def raw_scale(self) -> str | None:
        """A classifier without probabilities, or an outlier detector, has no link."""
        if self.has_link or self.predictor("probability") is not None:
            return margin_scale(self._link())
        return super().raw_scale()

    def column_specs(self) -> list[ColumnSpec] | None:
        return [NUMBER] * int(self.model.coef_.shape[-1])

    def to_native(self, X: StepInput, output: Output) -> NativeLinear:
        return NativeLinear.from_input(
            X, as_array(self.model.coef_).T, self.model.intercept_, self.output_links()
        )

    def output_links(self) -> OutputLinks:
        return self.output_links_with(self._link())

    def _link(self) -> "_core.link.Link | None":
        model, links, classes = self.model, _core.link.Link, self.classes()
        if classes is None:
            return (
                link_of_loss(model._base_loss) if hasattr(model, "_base_loss") else links.identity()
            )
        # Other classifiers clip or normalise their scores in other ways.
        if getattr(model, "loss", "log_loss") != "log_loss":
            return None
        if len(classes) == 2:
            # Before scikit-learn 1.8, this option takes the softmax of (−margin, margin).
            return links.logistic(2.0 if getattr(model, "multi_class", "") == "multinomial" else 1)
        return None if hasattr(model, "loss") else links.softmax()


class PLSAdapter(LinearAdapter):
    """Partial least squares or canonical correlation, which centre the columns first."""

    def to_native(self, X: StepInput, output: Output) -> NativeLinear:
        weights = self.model.coef_.T
        intercepts = self.model.intercept_ - self.model._x_mean.astype(np.float64) @ weights
        return NativeLinear.from_input(X, weights, intercepts, self.output_links())


class NaiveBayesAdapter(ModelAdapter):
    """Multinomial or complement naive Bayes, whose joint log-likelihoods are linear."""

    def column_specs(self) -> list[ColumnSpec] | None:
        return [NUMBER] * int(self.model.n_features_in_)

    def to_native(self, X: StepInput, output: Output) -> NativeLinear:
        weights, link = self.model.feature_log_prob_.T, _core.link.Link.softmax()
        intercepts = self.model._joint_log_likelihood(np.zeros((1, len(weights))))[0]
        if len(intercepts) == 2:
            weights, intercepts = np.diff(weights), np.diff(intercepts)
            link = _core.link.Link.logistic(1.0)
        links = OutputLinks({"probability": link}, 0.0)
        return NativeLinear.from_input(X, weights, intercepts, links)


def _merge_tables(tables: Iterable[_LookupTable]) -> list[_LookupTable]:
    merged: dict[tuple[int, bytes], _LookupTable] = {}
    for column, starts, values in tables:
        key = column, starts.tobytes()
        merged[key] = column, starts, values + merged[key][2] if key in merged else values
    return list(merged.values())


class LinearMap(ModelAdapter):
    """An affine function, as the estimator after some steps."""

    def __init__(self, weights: Floats, intercepts: Floats | float, links: OutputLinks) -> None:
        super().__init__(None)
        self.weights, self.intercepts, self.links = weights, intercepts, links

    def to_native(self, X: StepInput, output: Output) -> NativeLinear:
        return NativeLinear.from_input(X, self.weights, self.intercepts, self.links)
