"""The targets `y`, and the conversion of predicted labels to the same class codes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._base.validation import format_list
from whyfast._methods.row_sample import RowSample
from whyfast._models import PreparedModel, adapt, as_function, is_module
from whyfast._models.adapter import FunctionAdapter, ModelAdapter
from whyfast._models.function_kind import SAMPLED_ROWS, THRESHOLD, FunctionKind, infer_function_kind
from whyfast._models.registry import get_adapter
from whyfast._tables import Table
from whyfast._tables.column import is_missing
from whyfast.errors import InputError


@dataclass(frozen=True)
class Targets:
    """A model and the targets of the sampled rows.

    Attributes:
        values: The targets, (n,) or (n, k).
        series: The same as the user gave them, if that was a pandas object.
        has_logits: Whether the model is a PyTorch module with an output for each class.
    """

    model: Any
    adapter: ModelAdapter
    values: NDArray[Any]
    series: Any = None
    has_logits: bool = False
    table: Table | None = None

    @classmethod
    def from_y(cls, model: Any, y: Any, sample: RowSample) -> "Targets":
        """Validate `y` and select the sampled rows."""
        y = y.detach().cpu() if hasattr(y, "detach") else y
        try:
            values = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        except ValueError as error:
            raise InputError("The rows of y differ in length.") from error
        if values.ndim not in (1, 2) or len(values) != sample.total_rows or not values.size:
            raise InputError(f"y has shape {values.shape}, but X has {sample.total_rows} rows.")
        rows: Any = slice(None) if sample.indices is None else sample.indices
        values = values[rows, 0] if values.shape[1:] == (1,) else values[rows]
        series = y.iloc[rows] if hasattr(y, "iloc") else None
        # A module does not say what it is, but several outputs for one target score classes.
        has_logits = is_module(model) and values.ndim == 1 and _count_outputs(model, sample) > 1
        return cls(model, get_adapter(model)[0], values, series, has_logits, sample.table)

    def take(self, rows: Any) -> Any:
        """Return the targets of some rows in the user's type, for a Python metric."""
        return self.values[rows].copy() if self.series is None else self.series.iloc[rows].copy()

    @property
    def is_function(self) -> bool:
        """Whether the model is a plain function, which does not say what its output is."""
        return isinstance(self.adapter, FunctionAdapter)

    @cached_property
    def are_labels(self) -> bool:
        """Whether the targets are class labels, according to the model or their dtype."""
        if self.is_function:
            labels = self.values.dtype.kind == "O" and isinstance(self.values.flat[0], str)
            return self.has_logits or labels or self.values.dtype.kind in "USb"
        return self.adapter.is_classifier()

    def classifies(self) -> bool:
        """Whether the default metric is one of classes."""
        if self.are_labels or not self.is_function:
            return self.are_labels
        kind = self.function_kind
        # Several outputs for one target can only score classes.
        has_columns = kind in (FunctionKind.PROBABILITIES, FunctionKind.SCORES)
        return has_columns or kind is infer_function_kind(self.values) is FunctionKind.LABELS

    @cached_property
    def function_kind(self) -> FunctionKind | None:
        """What a plain function returns on some rows. None unless y may hold classes."""
        if not self.is_function or self.table is None:
            return None
        if infer_function_kind(self.values) not in (FunctionKind.LABELS, FunctionKind.INTEGERS):
            return None
        rows = self.table.take(slice(None, None, -(-len(self.table) // SAMPLED_ROWS)))
        if rows.offset is None:
            return infer_function_kind(as_function(self.adapter.model)(rows.to_original()))
        predict = self.adapter.offset_predictor("raw")
        return infer_function_kind(predict(rows.to_original(), rows.offset))

    @cached_property
    def y_numeric(self) -> Floats:
        """The targets as floats, (n, k)."""
        try:
            y_numeric = np.ascontiguousarray(self.values.reshape(len(self.values), -1), np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                "y holds labels, but the metric needs numbers. Choose one for classes, such as "
                '"accuracy" or "log_loss".'
            ) from error
        if not np.isfinite(y_numeric).all():
            raise InputError("y holds NaN or infinity. Drop those rows.")
        return y_numeric

    @cached_property
    def _coded(self) -> tuple[list[Any], Floats]:
        if self.values.ndim > 1:
            raise InputError("y has several columns, but the metric needs one label for a row.")
        labels = self.values.tolist()
        distinct = dict.fromkeys(labels)
        if any(map(is_missing, distinct)):
            raise InputError("y has missing labels. Drop those rows.")
        declared = self.adapter.classes() or []
        if declared and distinct.keys().isdisjoint(declared):
            raise InputError(
                f"y holds {format_list(distinct, 5)}, but the model's classes are "
                f"{format_list(declared)}. Encode y as it was for fitting."
            )
        if not declared and distinct.keys() <= {0, 1}:
            declared = [False, True] if self.values.dtype.kind == "b" else [0, 1]
        classes = declared + sorted(
            distinct.keys() - declared, key=lambda c: (isinstance(c, str), c)
        )
        codes = {label: float(code) for code, label in enumerate(classes)}
        return classes, np.fromiter(map(codes.__getitem__, labels), np.float64)[:, None]

    @property
    def classes(self) -> list[Any]:
        """The model's classes, then any others in y."""
        return self._coded[0]

    @property
    def codes(self) -> Floats:
        """Each target's index in `classes`, (n, 1)."""
        return self._coded[1]

    def predicted_codes(self, model: PreparedModel, outputs: Floats) -> Floats:
        """Convert a model's `label` outputs to class codes. Other labels get `len(classes)`."""
        classes = self.classes
        if model.classes and model.classes == classes[: len(model.classes)]:
            return outputs
        code_of = {label: float(code) for code, label in enumerate(classes)}
        # A function that gives a score for each class only numbers them.
        if model.classes == list(range(len(classes))):
            return outputs
        if model.classes:
            distinct, inverse = model.classes, outputs.astype(np.intp)
        else:
            numbers, inverse = np.unique(outputs, return_inverse=True)
            if len(classes) == 2 and infer_function_kind(numbers) is FunctionKind.PROBABILITY:
                return (outputs > THRESHOLD).astype(np.float64)
            distinct = numbers.tolist()
        if code_of.keys().isdisjoint(distinct):
            raise InputError(
                f"The model predicts {format_list(distinct, 5)}, but y holds "
                f"{format_list(classes, 5)}. Choose a metric for amounts, or pass a model that "
                "gives labels or probabilities."
            )
        codes: Floats = np.array([code_of.get(label, len(classes)) for label in distinct])[inverse]
        return codes.reshape(outputs.shape)

    def predicted_labels(self, codes: Floats) -> NDArray[Any]:
        """Convert class codes to labels, (n,)."""
        if codes.max() >= len(self.classes):
            raise InputError("The model predicts a label that it does not declare and y lacks.")
        return np.array(self.classes)[codes[:, 0].astype(np.intp)]


def _count_outputs(module: Any, sample: RowSample) -> int:
    return adapt(module, [sample.table], _core.Job(1), output="raw").core.outputs
