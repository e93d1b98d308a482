"""PyTorch modules as models of tabular data.

A module does not declare whether it is a classifier, so it is treated as a function and its raw
output is explained. If probabilities or labels are requested, the first batch shows whether the
output holds logits, probabilities or log-probabilities.
"""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from whyfast._base.torch import (
    OutputForm,
    detect_output_form,
    device_and_dtype,
    eval_mode,
    extract_tensor,
    get_module,
    to_probabilities,
)
from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import FunctionAdapter, NativeModel, Output, Predictor
from whyfast._models.pipeline import StepInput
from whyfast._tables import Schema
from whyfast._tables.arrays import DenseBackend
from whyfast.errors import InputTypeError, UnreadableModelError


def is_module(model: Any) -> bool:
    """Whether `model` is a PyTorch module that is not also a scikit-learn-style estimator."""
    is_estimator = hasattr(model, "fit") and hasattr(model, "predict")
    return model is not None and get_module(model) is model and not is_estimator


def as_function(model: Any, output: Output = "raw") -> Any:
    """Wrap a module as a function from arrays to arrays. Return any other model unchanged."""
    return TorchAdapter(model).predictor(output) if is_module(model) else model


class TorchAdapter(FunctionAdapter):
    infers_output_type = True

    def to_native(self, X: StepInput, output: Output) -> NativeModel:
        raise UnreadableModelError("A PyTorch module cannot be read.")

    def predictor(self, output: Output) -> Predictor:
        """Return a function for the raw output, the probabilities, or class scores for labels."""
        forward = _Forward(self.model)
        return _ClassScores(forward, output) if output in ("probability", "label") else forward

    def default_label_predictor(self) -> Predictor:
        """Like `predictor("label")`, but a single output is a regression unless it is a sigmoid."""
        return _ClassScores(_Forward(self.model), "default label")

    def input_schema(self, schema: Schema) -> Schema:
        """Pass arrays instead of numeric frames, which would only be converted back."""
        is_numeric_frame = schema.backend.is_frame and schema.storages
        return replace(schema, backend=DenseBackend()) if is_numeric_frame else schema


class _Forward:
    """Run a module on rows, on its device and in its dtype, and return float64."""

    def __init__(self, module: Any) -> None:
        self.module = module
        # TorchScript keeps only the names of its modules' classes.
        self._takes_integers = any(
            "Embedding" in getattr(submodule, "original_name", type(submodule).__name__)
            for submodule in module.modules()
        )

    def __call__(self, data: Data) -> Floats:
        return _to_float64(self.tensor(data))

    def tensor(self, data: Data) -> Any:
        """Return the output with two axes, even if the module squeezed one."""
        import torch

        with eval_mode(self.module), torch.no_grad():
            output = extract_tensor(self._call_module(data), "The module")
        if output.ndim > 1:
            return output
        return output.reshape(1, -1) if np.shape(data)[0] == 1 else output.reshape(-1, 1)

    def _call_module(self, data: Data) -> Any:
        import torch

        if isinstance(data, list) and isinstance(data[0], str):
            return self.module(data)
        array = _to_numeric_array(data)
        device, dtype = device_and_dtype(self.module) or (torch.device("cpu"), torch.float64)
        rows = torch.from_numpy(array)
        if self._takes_integers and (np.isfinite(array) & (array == array.round())).all():
            try:
                return self.module(rows.to(device, torch.int64, copy=True))
            except RuntimeError:
                # The module takes floats, and casts its embedded columns itself.
                output = self.module(rows.to(device, dtype))
                self._takes_integers = False
                return output
        return self.module(rows.to(device, dtype))


class _ClassScores:
    """Convert a module's output to probabilities, or to a score for each class."""

    def __init__(
        self, forward: _Forward, goal: Literal["probability", "label", "default label"]
    ) -> None:
        self._forward, self._goal = forward, goal
        self._form: OutputForm | None = None

    def __call__(self, X: Data) -> Floats:
        forward = self._forward
        if self._form is None:
            with eval_mode(forward.module):
                output, self._form = detect_output_form(forward.module, lambda: forward.tensor(X))
        else:
            output = forward.tensor(X)
        if self._goal == "probability":
            return _to_float64(to_probabilities(output.cpu().double(), self._form.link))
        is_sigmoid = self._form.link == "sigmoid" and self._form.linear is not None
        if output.shape[1] > 1 or (self._goal == "default label" and not is_sigmoid):
            return _to_float64(output)
        positive = _to_float64(to_probabilities(output.cpu().double(), self._form.link))
        return np.hstack([1 - positive, positive])


def _to_float64(tensor: Any) -> Floats:
    return np.asarray(tensor.detach().cpu().double().numpy())


def _to_numeric_array(data: Data) -> Any:
    array = np.asarray(data.toarray() if hasattr(data, "toarray") else data)
    if array.dtype.kind == "O" and not any(isinstance(cell, str) for cell in array.flat):
        array = array.astype(np.float64)
    if array.dtype.kind not in "fiub":
        raise InputTypeError(
            "A PyTorch module takes numbers, but the table holds text or dates. Encode those "
            "columns, or pass a function that does so and then calls the module."
        )
    return np.require(array, requirements=["C", "W"])
