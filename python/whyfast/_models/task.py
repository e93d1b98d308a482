"""What a page needs to know of any model: its name, its classes and its outputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._models import PreparedModel, adapt, as_function, is_module
from whyfast._models.adapter import OUTPUT_OF_METHOD, FunctionAdapter
from whyfast._models.function_kind import FunctionKind, infer_function_kind, with_both_classes
from whyfast._models.mean import members_of
from whyfast._models.registry import get_adapter
from whyfast._models.transformed import NativeTransformed
from whyfast._tables import Table

_SAMPLED_ROWS = 1500
"""The rows that a function's kind and labels are found from."""

_MODULE_ROWS = 256
"""The number of rows used to tell a torch module's logits from probabilities."""


@dataclass(frozen=True)
class Task:
    """A model as a classifier or a regressor.

    Attributes:
        model: What to pass to the methods. A module, or a function that classifies, is wrapped.
        classes: A classifier's classes. Several labels for a row have none: each is a number.
        predictor: The model prepared for its probabilities or predictions; else for its scores.
        additive: The model prepared for the output that SHAP values add up to by default.
    """

    model: Any
    classes: list[Any]
    predictor: PreparedModel
    additive: PreparedModel

    @classmethod
    def of(cls, model: Any, table: Table, y: Any, job: _core.Job) -> Self:
        """Find the task. A function's follows from its predictions and from `y`, if given."""
        if is_module(model):
            model = _module_as_function(model, table, y)
        sample = table.take(np.random.default_rng(0).permutation(len(table))[:_SAMPLED_ROWS])
        if isinstance(adapter := get_adapter(model)[0], FunctionAdapter) and table.offset is None:
            model = _as_classifier(adapter.model, sample.to_original(), y)
            job.count_model_rows(len(sample))
        predictor, classes = adapt(model, [table], job), _declared_classes(model)
        if not classes and len(predictor.output_names) > 1:
            outputs = predictor.predict(sample, job)
            if infer_function_kind(outputs) is FunctionKind.PROBABILITIES:
                predictor = adapt(model, [table], job, output="probability")
                return cls(model, list(range(outputs.shape[1])), predictor, predictor)
        return cls(model, classes, predictor, adapt(model, [table], job, additive=True))

    @property
    def kind(self) -> str:
        """The structure that SHAP values come from, "tree" or "linear"; or else "callback"."""
        native = self.additive.native_model
        is_wide = isinstance(native, NativeTransformed) and native.is_wide
        return self.additive.kind if self.additive.additive and not is_wide else "callback"

    @property
    def output_names(self) -> list[Any]:
        """The columns of `predict`. Unlike those of `predictor`, they have both of two classes."""
        return self.classes if len(self.classes) == 2 else list(self.predictor.output_names)

    def predict(self, table: Table, job: _core.Job) -> Floats:
        """Return the rows' outputs at their offsets, with a column for each of `output_names`."""
        outputs = self.predictor.predict(table, job)
        if outputs.shape[1] == len(self.output_names):
            return outputs
        return np.hstack([(self.predictor.output == "probability") - outputs, outputs])

    def predict_without_offset(self, table: Table, job: _core.Job) -> Floats:
        """Return the outputs at an offset of 0, for rows that have offsets."""
        assert table.offset is not None
        return self.predict(replace(table, offset=np.zeros_like(table.offset)), job)

    def exposure(self, table: Table, predicted: Floats, job: _core.Job) -> Floats | None:
        """Return what a log link's offset multiplies each prediction by, (n,), if there is one."""
        offset = table.offset
        if offset is None or offset.shape[1] > 1 or self.classes or not offset.any():
            return None
        with np.errstate(over="ignore"):
            factors = np.exp(offset)
            rates = self.predict_without_offset(table, job)
            return factors[:, 0] if np.allclose(rates * factors, predicted, atol=0) else None

    def predict_classes(self, table: Table, job: _core.Job) -> NDArray[np.intp]:
        """Return the index of the class that the model chooses for each row."""
        labels = adapt(self.model, [table], job, output="label")
        return labels.predict(table, job)[:, 0].astype(np.intp)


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


def _declared_classes(model: Any) -> list[Any]:
    adapter = get_adapter(model)[0]
    classes = list(adapter.classes() or []) if adapter.is_classifier() else []
    return [] if classes and isinstance(classes[0], list) else classes


def _module_as_function(module: Any, table: Table, y: Any) -> Any:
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


def _as_classifier(function: Callable[[Data], Any], rows: Data, y: Any) -> Any:
    """Wrap a function that gives labels, or the probability of an outcome of 0 or 1."""
    kind = infer_function_kind(predictions := function(rows))
    if kind is FunctionKind.PROBABILITY and y is not None and np.isin(y, (0, 1)).all():
        return with_both_classes(function)
    if kind is not FunctionKind.LABELS:
        return function
    classifier = LabelClassifier(function, predictions)
    is_text = classifier.classes_.dtype.kind in "USO"
    has_numbers = y is not None and infer_function_kind(y) is not FunctionKind.LABELS
    return classifier if is_text or (len(classifier.classes_) > 1 and not has_numbers) else function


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
