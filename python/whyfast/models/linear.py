"""scikit-learn's linear models, read as weights and an intercept."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from whyfast import _core
from whyfast.errors import UnreadableModelError
from whyfast.models.estimator import Estimator, Output, Predictor
from whyfast.tables import Schema
from whyfast.typing import Floats

_MODULES = ("sklearn.linear_model.", "sklearn.discriminant_analysis", "sklearn.svm.")


def is_linear(model: Any) -> bool:
    """Whether a model is, or derives from, one of scikit-learn's with fitted coefficients."""
    derives = any(base.__module__.startswith(_MODULES) for base in type(model).__mro__)
    # A support vector classifier's coefficients belong to pairs of classes.
    pairwise = hasattr(model, "decision_function_shape") and len(getattr(model, "classes_", ())) > 2
    return derives and not pairwise and hasattr(model, "coef_") and hasattr(model, "intercept_")


@dataclass(frozen=True)
class LinearStructure:
    """Weights of shape (columns, margins), and an intercept for each margin."""

    weights: Floats
    intercepts: Floats
    link: "_core.link.Link | None"
    precision: float
    kind: Literal["linear"] = "linear"

    @property
    def margins(self) -> int:
        """The number of margins."""
        return len(self.intercepts)

    def model(self, head: "_core.link.Head") -> _core.Model:
        """The native model."""
        return _core.linear.model(self.weights, self.intercepts, head)


class LinearEstimator(Estimator):
    """A linear regressor or classifier, or a generalised linear model."""

    adds_up = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        link = getattr(getattr(model, "_base_loss", None), "link", None)
        self.has_link = type(link).__name__ == "LogLink"

    def predictor(self, output: Output) -> Predictor | None:
        """Its own function; a model with a log link adds up in the log of its prediction."""
        if output == "raw" and self.has_link:
            return lambda data: np.log(self.model.predict(data))
        return super().predictor(output)

    def read(self, schema: Schema) -> LinearStructure:
        """Its coefficients."""
        self.refuse_overrides("sklearn")
        model = self.model
        dense = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
        weights = np.ascontiguousarray(np.atleast_2d(dense).T, np.float64)
        if len(weights) != len(schema.columns) or any(c.kind == "category" for c in schema.columns):
            name = type(model).__name__
            raise UnreadableModelError(f"The columns are not the numbers that {name} reads.")
        intercepts = np.zeros(weights.shape[1]) + np.asarray(model.intercept_, np.float64)
        narrow = any(column.storage.itemsize < 8 for column in schema.columns)
        precision = 1e-4 if narrow or dense.dtype != np.float64 else 1e-9
        return LinearStructure(weights, intercepts, self._link(len(intercepts)), precision)

    def _link(self, margins: int) -> "_core.link.Link":
        links = _core.link.Link
        if self.classes() is None:
            return links.exponential(1.0) if self.has_link else links.identity()
        return links.logistic(1.0) if margins == 1 else links.softmax()
