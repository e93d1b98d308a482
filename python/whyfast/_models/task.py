"""What a page needs to know of any model: its name, and whether it has classes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Data, Floats
from whyfast._models import as_function
from whyfast._models.adapter import OUTPUT_OF_METHOD
from whyfast._models.function_kind import FunctionKind, infer_function_kind
from whyfast._models.mean import members_of
from whyfast._models.registry import get_adapter
from whyfast._tables import Table

_MODULE_ROWS = 256
"""The number of rows used to tell a torch module's logits from probabilities."""


def owner_of(model: Any) -> Any:
    """Return the model behind a bound method such as `model.predict`; anything else as it is."""
    is_method = getattr(model, "__name__", "") in OUTPUT_OF_METHOD
    return getattr(model, "__self__", model) if is_method else model


def model_name(model: Any) -> str:
    """Name a model for a heading."""
    if (members := members_of(model)) is not None:
        return f"the mean of {len(members)} models"
    if steps := getattr(model, "steps", None):
        return f"a Pipeline ending in {model_name(steps[-1][1])}"
    return str(getattr(model, "__name__", type(model).__name__)).replace("<lambda>", "a function")


def declared_classes(model: Any) -> list[Any]:
    """Return a classifier's classes. Several labels for a row have none: each is a number."""
    adapter = get_adapter(model)[0]
    classes = list(adapter.classes() or []) if adapter.is_classifier() else []
    return [] if classes and isinstance(classes[0], list) else classes


def module_as_function(module: Any, table: Table, y: Any) -> Any:
    """Wrap a torch module to return probabilities if y holds classes, or else its outputs."""
    function, rows = as_function(module), table.matrix(slice(_MODULE_ROWS))
    if np.ndim(y) == 1:
        is_single = function(rows).size == len(rows)
        if not is_single or len(np.unique(y)) == 2:
            # A single logit's scores for its labels are the probabilities of both classes.
            function = as_function(module, "label" if is_single else "probability")
            function(rows)
    function.__name__ = type(module).__name__
    return function


def as_classifier(function: Callable[[Data], Any], rows: Data, has_numeric_outcomes: bool) -> Any:
    """Wrap a function as a classifier if it gives labels for the rows; else return it as it is."""
    predictions = function(rows)
    if infer_function_kind(predictions) is not FunctionKind.LABELS:
        return function
    classifier = LabelClassifier(function, predictions)
    is_text = classifier.classes_.dtype.kind in "USO"
    has_classes = is_text or (len(classifier.classes_) > 1 and not has_numeric_outcomes)
    return classifier if has_classes else function


class LabelClassifier:
    """A function of labels as a classifier with one-hot probabilities, which can be averaged.

    Its classes are those among `predictions` for a sample.
    """

    def __init__(self, function: Callable[[Data], Any], predictions: Any) -> None:
        self._function = function
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self.classes_ = np.unique(_labels(predictions))

    def predict(self, X: Data) -> NDArray[Any]:
        return _labels(self._function(X))

    def predict_proba(self, X: Data) -> Floats:
        """Return the one-hot encoding of the predicted labels, (n, k)."""
        return np.asarray(self.predict(X)[:, None] == self.classes_, np.float64)


def _labels(predictions: Any) -> NDArray[Any]:
    labels = np.ravel(predictions)
    return np.array(labels.tolist()) if labels.dtype.kind == "O" else labels
