"""PyTorch modules as models of tables.

A module does not say whether it classifies, so it counts as a function, and its output is explained
as it is. Probabilities and labels are made of that output only on request. Its first batch then
shows whether the output holds logits, probabilities or their logarithms.
"""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from whyfast.errors import InputTypeError, ModelError
from whyfast.models.estimator import Function, Output, Predictor
from whyfast.modules import evaluating, module_of, placement, tensor_in
from whyfast.tables import Schema
from whyfast.tables.arrays import Dense
from whyfast.typing import Data, Floats

Form = Literal["logits", "sigmoids", "probabilities", "logarithms"]


def is_module(model: Any) -> bool:
    """Whether it is a PyTorch module, and no estimator in scikit-learn's style besides."""
    is_estimator = hasattr(model, "fit") and hasattr(model, "predict")
    return model is not None and module_of(model) is model and not is_estimator


def as_function(model: Any, output: Output = "raw") -> Any:
    """A module as a function from arrays to arrays. Any other model stays as it is."""
    return Network(model).predictor(output) if is_module(model) else model


class Network(Function):
    """A module that takes a tensor of rows."""

    learns_from_rows = True

    def predictor(self, output: Output) -> Predictor:
        """Its output; or its probabilities, or a score for each class, from which labels follow."""
        forward = _Forward(self.model)
        return _Classifying(forward, output) if output in ("probability", "label") else forward

    def presumed_labeller(self) -> Predictor:
        """As for labels, but a lone output that is no sigmoid may be an amount, and stays one."""
        return _Classifying(_Forward(self.model), "presumed")

    def receiving(self, schema: Schema) -> Schema:
        """Arrays in place of frames of numbers, which would be built only to be taken apart."""
        is_plain = schema.container.is_frame and schema.storages
        return replace(schema, container=Dense()) if is_plain else schema


class _Forward:
    """A module's output as float64, from rows on its device and in its type."""

    def __init__(self, module: Any) -> None:
        self.module, self.epsilon = module, 0.0
        # TorchScript keeps only the names of its modules' classes.
        self._takes_integers = any(
            "Embedding" in getattr(part, "original_name", type(part).__name__)
            for part in module.modules()
        )

    def __call__(self, data: Data) -> Floats:
        import torch

        with evaluating(self.module), torch.no_grad():
            answer = tensor_in(self._answer(data), "The module")
        self.epsilon = torch.finfo(answer.dtype).eps if answer.is_floating_point() else 0.0
        return _floats(answer)

    def _answer(self, data: Data) -> Any:
        import torch

        if isinstance(data, list) and isinstance(data[0], str):
            return self.module(data)
        array = _numbers(data)
        device, dtype = placement(self.module) or (torch.device("cpu"), torch.float64)
        rows = torch.from_numpy(array)
        if self._takes_integers and (np.isfinite(array) & (array == array.round())).all():
            try:
                return self.module(rows.to(device, torch.int64, copy=True))
            except RuntimeError:
                # It wants floats, and makes integers of its embedded columns itself.
                answer = self.module(rows.to(device, dtype))
                self._takes_integers = False
                return answer
        return self.module(rows.to(device, dtype))


class _Classifying:
    """A module's output as probabilities, or as a score for each class."""

    def __init__(self, forward: _Forward, goal: str) -> None:
        self._forward, self._goal = forward, goal
        self._form: Form | None = None

    def __call__(self, data: Data) -> Floats:
        from scipy.special import expit, softmax

        if self._form is None:
            outputs, self._form = self._first(data)
        else:
            outputs = _block(self._forward(data), data)
        is_lone = outputs.shape[1] == 1
        if self._goal != "probability" and not is_lone:
            return outputs
        if self._goal == "presumed" and self._form != "sigmoids":
            return outputs
        if self._form == "logits":
            outputs = expit(outputs) if is_lone else softmax(outputs, axis=1)
        elif self._form == "logarithms":
            outputs = np.exp(outputs)
        elif (np.abs(outputs - 0.5) > 0.5 + 4 * self._forward.epsilon).any():
            raise ModelError(
                "The module's first outputs lay from 0 to 1 and were taken for probabilities, but "
                "later ones do not. End it in a Sigmoid or Softmax if they are logits."
            )
        return outputs if self._goal == "probability" else np.hstack([1 - outputs, outputs])

    def _first(self, data: Data) -> tuple[Floats, Form]:
        import torch

        last: list[Floats] = []

        def keep(_layer: Any, _inputs: Any, output: Any) -> None:
            last[:] = [_floats(output).copy()]

        with evaluating(self._forward.module), ExitStack() as hooks:
            for part in self._forward.module.modules():
                if isinstance(part, torch.nn.Linear):
                    hooks.enter_context(part.register_forward_hook(keep))
            outputs = _block(self._forward(data), data)
        return outputs, _form(outputs, last[0] if last else None, 16 * self._forward.epsilon)


def _form(outputs: Floats, linear: Floats | None, rounding: float) -> Form:
    """What outputs hold, by how they follow from the last linear layer, or by their range."""
    from scipy.special import expit, log_expit, logsumexp

    if linear is not None and linear.size == outputs.size:
        linear = linear.reshape(outputs.shape)
        if np.array_equal(linear, outputs, equal_nan=True):
            return "logits"
        if np.allclose(expit(linear), outputs, rtol=0, atol=rounding):
            return "sigmoids"
        if np.allclose(log_expit(linear), outputs, rtol=rounding, atol=rounding):
            return "logarithms"
    if (np.abs(outputs - 0.5) <= 0.5 + rounding / 4).all():
        return "probabilities"
    totals = logsumexp(outputs, axis=1)
    is_normalised = outputs.shape[1] > 1 and np.allclose(totals, 0, atol=rounding)
    return "logarithms" if is_normalised else "logits"


def _block(outputs: Floats, data: Data) -> Floats:
    """Outputs with the two axes that a module may have squeezed."""
    if outputs.ndim > 1:
        return outputs
    return outputs.reshape(1, -1) if np.shape(data)[0] == 1 else outputs.reshape(-1, 1)


def _floats(tensor: Any) -> Floats:
    return np.asarray(tensor.detach().cpu().double().numpy())


def _numbers(data: Data) -> Any:
    array = np.asarray(data.toarray() if hasattr(data, "toarray") else data)
    if array.dtype.kind == "O" and not any(isinstance(cell, str) for cell in array.flat):
        array = array.astype(np.float64)
    if array.dtype.kind not in "fiub":
        raise InputTypeError(
            "A PyTorch module takes numbers, but the table holds text or dates. Encode those "
            "columns, or pass a function that does so and then calls the module."
        )
    return np.require(array, requirements=["C", "W"])
