"""scikit-learn's linear models, read as one term for each of the schema's columns.

Behind a Pipeline, what is a straight line of a column becomes its weight, and what takes few values
becomes a table. Only the rest, such as a logarithm or a spline, is left to the real transformers.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast import _core
from whyfast.errors import InputError, UnreadableModelError
from whyfast.models.circuit import Feed, Pieces, Wire, piecewise
from whyfast.models.circuit.pieces import probing
from whyfast.models.circuit.wires import Circuit, Values
from whyfast.models.estimator import Estimator, Output, Predictor, Scales, Structure, link_of_loss
from whyfast.models.expected import NUMBER, Expected
from whyfast.typing import Floats

# A slope is measured over this distance, which is long enough for any offset to round away.
_FAR = 2.0**80

_MODULES = ("sklearn.linear_model.", "sklearn.discriminant_analysis", "sklearn.svm.")


def is_linear(model: Any) -> bool:
    """Whether a model is, or derives from, one of scikit-learn's with fitted coefficients."""
    derives = any(base.__module__.startswith(_MODULES) for base in type(model).__mro__)
    # A support vector classifier's coefficients belong to pairs of classes.
    pairwise = hasattr(model, "decision_function_shape") and len(getattr(model, "classes_", ())) > 2
    return derives and not pairwise and hasattr(model, "coef_") and hasattr(model, "intercept_")


@dataclass(frozen=True)
class _Curves:
    """The terms that only the real transformers can compute: each column's wires and weights."""

    circuit: Circuit
    terms: dict[int, list[tuple[Wire, Floats]]]

    def __call__(self, rows: Floats) -> Floats:
        with probing():
            values, accepted = self.circuit.run({at: rows[:, at] for at in self.terms}, exact=True)
            margins = np.hstack([_summed(own, values) for own in self.terms.values()])
        fine = np.logical_and.reduce([*accepted.values(), np.isfinite(margins).all(axis=1)])
        if not fine.all():
            row = self.circuit.schema.describe(rows[fine.argmin()])
            raise InputError(f"The Pipeline gives its model NaN or infinity for ({row}).")
        return margins


@dataclass(frozen=True, kw_only=True)
class LinearStructure(Structure):
    """A sum of terms.

    Attributes:
        weights: Of shape (columns, margins).
        intercepts: One for each margin.
        steps: Tables of further terms: a column, where its steps start, and their margins.
        curves: All other terms.
        offsets: A bound on the constants among the model's own terms, which may cancel.
    """

    weights: Floats
    intercepts: Floats
    steps: Sequence[tuple[int, Floats, Floats]]
    curves: _Curves
    offsets: float
    kind = "linear"

    def model(self, head: "_core.link.Head") -> _core.Model:
        """The native model."""
        curves = (list(self.curves.terms), self.curves) if self.curves.terms else None
        return _core.linear.model(self.weights, self.intercepts, self.steps, curves, head)

    def rounding(self, rows: Floats) -> float:
        """A share of the size of all the terms."""
        size = (np.abs(np.nan_to_num(rows, posinf=0, neginf=0)) @ np.abs(self.weights)).max()
        if self.curves.terms:
            size += np.abs(self.curves(rows)).sum(axis=1).max()
        return float(self.epsilon * (16 + np.sqrt(len(self.weights))) * (size + self.offsets))


class LinearEstimator(Estimator):
    """A linear regressor or classifier, or a generalised linear model."""

    adds_up = True

    @property
    def has_link(self) -> bool:
        """Whether it is a generalised linear model with a log link."""
        return self.classes() is None and self._link() != _core.link.Link.identity()

    def predictor(self, output: Output) -> Predictor | None:
        """Its own function; a model with a log link adds up in the log of its prediction."""
        if output == "raw" and self.has_link:
            return lambda data: np.log(self.model.predict(data))
        return super().predictor(output)

    def expected(self) -> list[Expected] | None:
        """What it knows of each of its columns."""
        return [NUMBER] * int(self.model.coef_.shape[-1])

    def read(self, feed: Feed) -> LinearStructure:
        """Its coefficients."""
        model, feed = self.model, feed.numeric()
        dense = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
        weights = np.ascontiguousarray(np.atleast_2d(dense).T, np.float64)
        if len(weights) != len(feed.wires):
            name = type(model).__name__
            raise UnreadableModelError(
                f"{name} reads {len(weights)} columns, not {len(feed.wires)}."
            )
        feed.require(float(np.finfo(np.float64).max), missing=False)
        circuit, pieces = feed.circuit, piecewise(feed.circuit)
        intercepts = np.zeros(weights.shape[1]) + np.asarray(model.intercept_, np.float64)
        slopes, tables, curves = _terms(feed, weights, pieces)
        wires = [*feed.wires, *(wire for joint in circuit.joints for wire in joint.inputs)]
        types = {dense.dtype, np.dtype(np.float64), *(wire.dtype for wire in wires)}
        scales = Scales.of(self._link(), classifies=self.classes() is not None)
        if scales.cut is None and hasattr(model, "decision_function"):
            # An outlier detector predicts the sign of its margin.
            scales = Scales({"raw": scales.links["raw"]})
        return LinearStructure(
            weights=slopes,
            intercepts=intercepts,
            steps=[(at, pieces.starts[at], table) for at, table in tables.items()],
            curves=_Curves(circuit, curves),
            offsets=sum(np.abs(own).max() for own in [intercepts, *tables.values()]),
            margins=len(intercepts),
            scales=scales,
            domain=pieces.domain,
            epsilon=max(1e-14, *(float(np.finfo(own).eps) for own in types if own.kind == "f")),
        )

    def _link(self) -> "_core.link.Link | None":
        model, links, classes = self.model, _core.link.Link, self.classes()
        if classes is None:
            return (
                link_of_loss(model._base_loss) if hasattr(model, "_base_loss") else links.identity()
            )
        # Other classifiers calibrate, clip or normalise their scores in other ways.
        if hasattr(model, "support_") or getattr(model, "loss", "log_loss") != "log_loss":
            return None
        if len(classes) == 2:
            return links.logistic(1.0)
        return None if hasattr(model, "loss") else links.softmax()


def _terms(
    feed: Feed, weights: Floats, pieces: Pieces
) -> tuple[Floats, dict[int, Floats], dict[int, list[tuple[Wire, Floats]]]]:
    """The slope of each column, and the tables and curves of those that have any."""
    circuit = feed.circuit
    if tuple(feed.wires) == circuit.roots:
        return weights, {}, {}
    slopes = np.zeros((len(circuit.roots), weights.shape[1]))
    lines = {w.column for w in feed.wires if w.shape == "affine" and not w.is_raw}
    with probing():
        ends, accepted = circuit.run({at: np.array([0.0, _FAR]) for at in lines})
    values = dict(pieces.values)
    tabled: defaultdict[int, list[tuple[Wire, Floats]]] = defaultdict(list)
    curves: defaultdict[int, list[tuple[Wire, Floats]]] = defaultdict(list)
    for wire, weight in zip(feed.wires, weights, strict=True):
        if wire.is_raw:
            slopes[wire.column] += weight
        elif wire.shape == "steps":
            tabled[wire.column].append((wire, weight))
        elif wire.shape == "affine" and accepted[wire.column].all():
            start, end = ends[wire]
            slopes[wire.column] += weight * (end - start) / _FAR
            values[wire] = np.append(np.full(len(values[wire]) - 1, start), values[wire][-1])
            tabled[wire.column].append((wire, weight))
        else:
            curves[wire.column].append((wire, weight))
    # What is not finite in a table is outside the domain.
    with np.errstate(all="ignore"):
        tables = {at: _summed(own, values) for at, own in tabled.items()}
    return (
        slopes,
        {at: np.nan_to_num(t, posinf=0, neginf=0) for at, t in tables.items()},
        dict(curves),
    )


def _summed(terms: list[tuple[Wire, Floats]], values: dict[Wire, Values]) -> Floats:
    wires, weights = zip(*terms, strict=True)
    total: Floats = np.column_stack([values[wire] for wire in wires]) @ np.array(weights)
    return total
