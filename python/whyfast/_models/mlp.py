"""Import scikit-learn's MLPs, with Pipeline steps folded into the first layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._models.adapter import ModelAdapter, NativeModel, Output, OutputLinks
from whyfast._models.column_spec import NUMBER, ColumnSpec
from whyfast._models.linear import NativeLinear
from whyfast._models.pipeline import StepInput, Terms
from whyfast.errors import UnreadableModelError

Layer = tuple[Any, Any]
"""Weights, (inputs, units), and a bias for each unit."""

MAX_WEIGHTS = 2**24
"""The maximum size of a layer. The core stores weights densely, and uses all for each row."""

_MAX_SPARSE_COLUMNS = 2000


@dataclass(frozen=True, kw_only=True)
class NativeNetwork(NativeModel):
    """Two or more dense layers.

    Attributes:
        terms: The inputs of the first layer.
        layers: The first has a row of weights for each affine term, curve and lookup interval.
        activation: The hidden units' function and its parameter: a degree, or a Gaussian's gamma.
            A Gaussian unit's weights are its centre.
    """

    terms: Terms
    layers: Sequence[tuple[Floats, Floats]]
    activation: tuple[str, float]
    kind = "native"

    @classmethod
    def from_input(
        cls,
        X: StepInput,
        layers: Sequence[Layer],
        activation: tuple[str, float],
        links: OutputLinks,
    ) -> Self:
        """Build a network whose first layer has a row of weights for each column of `X`."""
        schema, ((weights, biases), *later) = X.graph.schema, layers
        if schema.backend.is_sparse and len(schema.columns) > _MAX_SPARSE_COLUMNS:
            raise UnreadableModelError("The model's own sparse products are faster on this table.")
        terms = Terms.of(X, weights)
        numbers = [*terms.lines.positions.tolist(), *terms.curves.positions]
        if (len(numbers) + sum(len(s.values) for s in terms.steps)) * len(biases) > MAX_WEIGHTS:
            raise UnreadableModelError("The model's first layer is too large to tabulate.")
        term = _squared_distances if activation[0] == "gaussian" else np.matmul
        tables = [term(lookup.values, weights[lookup.positions]) for lookup in terms.steps]
        return cls(
            terms=terms,
            layers=[
                (np.ascontiguousarray(matrix, np.float64), np.ascontiguousarray(bias, np.float64))
                for matrix, bias in [(np.vstack([weights[numbers], *tables]), biases), *later]
            ],
            activation=activation,
            margins=len(later[-1][1]),
            output_links=links,
            domain=terms.domain,
            epsilon=terms.epsilon,
        )

    def to_core(self, head: "_core.link.Head") -> _core.Model:
        terms = self.terms
        return _core.mlp.model(
            terms.width,
            list(zip(*(field.tolist() for field in terms.lines[1:]), strict=True)),
            (terms.curves.columns, terms.curves) if terms.curves.columns else None,
            [(lookup.column, lookup.starts.tolist()) for lookup in terms.steps],
            self.layers,
            self.activation,
            head,
        )


class MLPAdapter(ModelAdapter):
    """A multi-layer perceptron. One without a nonlinearity is imported as a linear model."""

    def column_specs(self) -> list[ColumnSpec] | None:
        return [NUMBER] * len(self.model.coefs_[0])

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        model = self.model
        layers = list(zip(model.coefs_, model.intercepts_, strict=True))
        if model.activation == "identity" or len(layers) == 1:
            weights, biases = reduce(lambda a, b: (a[0] @ b[0], a[1] @ b[0] + b[1]), layers)
            return NativeLinear.from_input(X, weights, biases, self._output_links())
        return NativeNetwork.from_input(X, layers, (model.activation, 0.0), self._output_links())

    def _output_links(self) -> OutputLinks:
        links, activation = _core.link.Link, self.model.out_activation_
        if activation == "softmax":
            return OutputLinks({"probability": links.softmax()}, 0.0)
        if activation == "logistic":
            # Several logistic outputs are independent labels, of which none wins.
            threshold = 0.0 if self.model.n_outputs_ == 1 else None
            return OutputLinks({"probability": links.logistic(1.0)}, threshold)
        return OutputLinks.for_regressor(
            links.exponential(1.0) if activation == "exp" else links.identity()
        )


def _squared_distances(points: Floats, centres: Floats) -> Floats:
    """Return the squared distances between the rows of `points` and the columns of `centres`."""
    middle = centres.mean(axis=1)
    points, centres = points - middle, centres - middle[:, None]
    squares = (points**2).sum(axis=1)[:, None] + (centres**2).sum(axis=0)
    return np.asarray(np.maximum(squares - 2 * points @ centres, 0))
