"""Call the user's model as a black box: encoded rows in, validated (n, k) predictions out."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from whyfast._base.torch import detached
from whyfast._base.typing import Floats
from whyfast._models.adapter import ModelAdapter, Output, Predictor
from whyfast._tables import Schema
from whyfast.errors import InputError, ModelError


def ignore_name_warnings(predictor: Callable[..., Any]) -> Callable[..., Any]:

    def predict(*arguments: Any) -> Any:
        # It would warn for each of many batches, none of which the user built.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            return predictor(*arguments)

    return predict


def to_numbers(result: Any, probabilities: bool) -> Floats:
    """Convert what a model returned to an array of float64."""
    if probabilities and isinstance(result, list) and np.ndim(result[0]) == 2:
        # A classifier of several targets returns an array for each.
        result = np.hstack([each[:, 1:] if each.shape[1] == 2 else each for each in result])
    if hasattr(result, "toarray"):
        result = result.toarray()
    try:
        array = np.asarray(result)
        if result is not None and array.dtype.kind in "fiubO":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        pass
    raise ModelError(
        f"The model must return numbers, but it returned {result!r:.80}. For a classifier, "
        "pass the model itself or its predict_proba."
    )


class Callback:
    """A model's own function, called with the user's table type, names and dtypes.

    The first call sets the number of outputs. Of two probabilities that sum to 1, only the second
    is kept.
    """

    def __init__(self, predictor: Predictor, schema: Schema, *, probabilities: bool) -> None:
        self._predictor = predictor
        self._schema = schema
        self._build = schema.builder()
        self._probabilities = probabilities
        self._width: int | None = None
        self._is_binary = False

    def __call__(self, rows: Floats, *offsets: Floats) -> Floats:
        """Predict the rows, which the model may keep or overwrite, at their offsets if given."""
        result = detached(self._predictor(self._build(rows), *offsets))
        matrix = self._to_matrix(self._to_numbers(result), len(rows))
        if not np.isfinite(matrix).all():
            invalid = np.flatnonzero(~np.isfinite(matrix).all(axis=1))
            example = self._schema.describe(rows[invalid[0]])
            raise ModelError(
                f"The model returned NaN or infinity for {len(invalid):,} of {len(rows):,} rows, "
                f"such as {matrix[invalid[0]].tolist()} for ({example})."
                " It must give finite numbers, also for rows that mix the values of several."
            )
        if self._width is None:
            self._width = matrix.shape[1]
            pair = self._probabilities and self._width == 2
            self._is_binary = pair and np.allclose(matrix.sum(axis=1), 1, atol=1e-5)
        kept = np.ascontiguousarray(matrix[:, 1:] if self._is_binary else matrix, np.float64)
        return kept if kept.flags.aligned else kept.copy()

    def _to_numbers(self, result: Any) -> Floats:
        return to_numbers(result, self._probabilities)

    def _to_matrix(self, result: Floats, count: int) -> Floats:
        matrix = result.reshape(1, -1) if count == 1 and result.ndim < 2 else result
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
        width = self._width or (matrix.shape[1] if matrix.ndim == 2 else 0)
        if matrix.shape != (count, width) or not width:
            expected = f"({count}, {self._width})" if self._width else f"({count},) or ({count}, k)"
            raise ModelError(
                f"The model returned shape {result.shape} for {count} rows; expected {expected}."
            )
        return matrix


class LabelCallback(Callback):
    """A callback whose single output is the index of the predicted class.

    A function may return class scores, labels of any type, or plain numbers, which stay as they
    are. Labels that the model did not declare are appended to `classes` as they appear.
    """

    def __init__(self, predictor: Predictor, schema: Schema, classes: list[Any] | None) -> None:
        super().__init__(predictor, schema, probabilities=False)
        self.classes = list(classes or ())

    def _to_numbers(self, result: Any) -> Floats:
        labels = np.asarray(result)
        if labels.ndim == 2 and labels.shape[1] > 1:
            self.classes[:] = self.classes or range(labels.shape[1])
            scores = super()._to_numbers(labels)
            return np.where(np.isfinite(scores).all(axis=1), scores.argmax(axis=1), np.nan)
        if not self.classes and (labels.dtype.kind in "fiu" or result is None):
            return super()._to_numbers(result)
        unique, inverse = np.unique(labels, return_inverse=True)
        self.classes += [label for label in unique.tolist() if label not in self.classes]
        numbers: Floats = np.array([*map(self.classes.index, unique.tolist())], np.float64)[inverse]
        return numbers


def make_callback(
    adapter: ModelAdapter, output: Output, schema: Schema, predictor: Predictor | None
) -> Callback:
    assert predictor is not None
    if not schema.backend.is_frame and schema.named:
        predictor = ignore_name_warnings(predictor)
    if output != "label":
        return Callback(predictor, schema, probabilities=output == "probability")
    return LabelCallback(predictor, schema, declared_labels(adapter))


def declared_labels(adapter: ModelAdapter) -> list[Any]:
    """Return the classes that a model declares. Raise if it has several targets."""
    classes = adapter.classes() or []
    if classes and isinstance(classes[0], list):
        raise InputError("The model predicts several labels for a row. Pass a function for one.")
    return classes
