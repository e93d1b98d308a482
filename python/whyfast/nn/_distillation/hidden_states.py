"""Extracting a recurrent network's hidden state after each step.

A recurrent layer returns only its top layer's outputs, but its future depends on all of its state,
with lower layers and an LSTM's cells. So its input is captured and replayed a step at a time, which
doubles the cost of that layer. Cells only need a hook.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from whyfast._base.torch import extract_tensor, get_module
from whyfast._base.typing import Integers
from whyfast.errors import InputError, ModelError
from whyfast.nn._base.inputs import Inputs, as_array, as_tensor
from whyfast.nn._base.layers import Layer, LayerLike
from whyfast.nn._base.network import check_finite
from whyfast.nn._base.output_activation import OutputActivation
from whyfast.nn._distillation.markov_result import check_lengths

_RECURRENT = (torch.nn.RNNBase, torch.nn.RNNCellBase)
_BATCH_STEPS = 2**14


class StateBatch(NamedTuple):
    """The hidden states of a batch of m sequences of up to t steps.

    Attributes:
        rows: Their positions among all sequences, (m,).
        lengths: Their lengths without padding, (m,).
        inputs: The input at each step, (m, t, ...).
        states: The state after each step, (m, t, width).
        logits: The model's outputs, (m, t, k); or (m, 1, k) if it predicts only at the end.
    """

    rows: Integers
    lengths: Integers
    inputs: Tensor
    states: Tensor
    logits: Tensor


class StateExtractor:
    """Runs a recurrent network, which the caller holds in evaluation mode, on its n sequences."""

    def __init__(
        self,
        model: Any,
        x: Any,
        *,
        layer: LayerLike | None,
        lengths: Any,
        batch_first: bool | None,
        batch_size: int | None,
    ) -> None:
        self._model, self._layers = model, _recurrent_layers(model, layer)
        self._batch_first = (
            getattr(model, "batch_first", True) if batch_first is None else batch_first
        )
        self._groups = _group_by_length(model, x, self._batch_first)
        self._batch_size, self._activation = batch_size, OutputActivation()
        self.count = sum(len(rows) for rows, _ in self._groups)
        self.lengths = np.empty(self.count, np.intp)
        for rows, inputs in self._groups:
            self.lengths[rows] = _unpadded_lengths(model, inputs)
        if lengths is not None:
            steps = np.empty_like(self.lengths)
            for rows, inputs in self._groups:
                steps[rows] = inputs.shape[0]
            self.lengths = check_lengths(lengths, steps)
        if not self.lengths.all():
            raise InputError(f"Sequence {self.lengths.argmin()} of x is empty. Leave it out.")
        self.model_rows = 0

    @property
    def inputs(self) -> Inputs:
        """The first group of sequences, which tells the model's device and dtype."""
        return self._groups[0][1]

    def detect_activation(self) -> None:
        """From now on, undo the sigmoid or softmax in which the model may end."""
        inputs = max((group for _, group in self._groups), key=len)
        batch = slice(0, min(len(inputs), self._batch_rows(inputs)))
        self._activation = OutputActivation.from_forward(
            self._model, lambda: self._run(inputs, batch)[1]
        )

    def batches(self) -> Iterator[StateBatch]:
        for rows, inputs in self._groups:
            for first in range(0, len(rows), size := self._batch_rows(inputs)):
                batch = slice(first, min(first + size, len(rows)))
                states, output, packed = self._run(inputs, batch)
                lengths = self.lengths[rows[batch]].clip(max=packed)
                logits = check_finite(self._activation.to_logits(output))
                yield StateBatch(
                    rows[batch], lengths, inputs.main[batch, : states.shape[1]], states, logits
                )

    def _batch_rows(self, inputs: Inputs) -> int:
        return self._batch_size or max(_BATCH_STEPS // inputs.shape[0], 1)

    @torch.no_grad()
    def _run(self, inputs: Inputs, batch: slice) -> tuple[Tensor, Tensor, Any]:
        """Return a batch's states and outputs, and the lengths to which the model packed it."""
        main, recorder = inputs.take(batch).clone(), _StateRecorder()
        count, steps = main.shape[:2]
        with ExitStack() as hooks:
            for layer in self._layers:
                hook = partial(recorder.store, layer)
                hooks.enter_context(layer.module.register_forward_hook(hook, with_kwargs=True))
            model_input = main if self._batch_first else main.transpose(0, 1).contiguous()
            returned = inputs.call(self._model, model_input, batch)
        self.model_rows += count
        states = recorder.stack(count, steps)
        first = returned[0] if type(returned) is tuple else returned
        if isinstance(first, PackedSequence):
            returned = pad_packed_sequence(first, self._batch_first)[0]
        output = _by_step(
            extract_tensor(returned), count, {steps, states.shape[1]}, self._batch_first
        )
        return (
            states,
            output[:, : states.shape[1]],
            steps if recorder.lengths is None else recorder.lengths,
        )


class _StateRecorder:
    """Records the states of each recurrent layer in one pass, as (m, width) for each step."""

    def __init__(self) -> None:
        self.steps: dict[Layer, list[Tensor]] = {}
        self.lengths: Integers | None = None

    def store(self, layer: Layer, module: Any, args: Any, kwargs: Any, returned: Any) -> None:
        steps = self.steps.setdefault(layer, [])
        if not isinstance(module, torch.nn.RNNBase):
            steps.append(_flatten(returned if isinstance(returned, tuple) else (returned,), module))
            return
        arguments = dict(zip(("input", "hx"), args, strict=False)) | kwargs
        sequence, state = arguments["input"], arguments.get("hx")
        if isinstance(sequence, PackedSequence):
            sequence, lengths = pad_packed_sequence(sequence, module.batch_first)
            self.lengths = as_array(lengths)
        for step in sequence.split(1, dim=int(module.batch_first)):
            # `forward` sets off no hooks.
            state = module.forward(step, state)[1]
            parts = state if isinstance(state, tuple) else (state,)
            steps.append(_flatten([part.transpose(0, 1) for part in parts], module))

    def stack(self, count: int, steps: int) -> Tensor:
        if not self.steps:
            raise InputError("The model does not run that recurrent layer. Choose another.")
        stacked = {layer: torch.stack(states, dim=1) for layer, states in self.steps.items()}
        expected = count, steps if self.lengths is None else self.lengths.max()
        for layer, states in stacked.items():
            if states.shape[:2] != expected:
                raise InputError(
                    f"For {count} sequences of {steps} steps, {layer.name or 'the model'!r} took "
                    f"{states.shape[1]} steps on {len(states)}. Pass batch_first=False if the "
                    "model takes time first, or choose the layer that reads the sequences with "
                    "layer=."
                )
        return torch.cat([*stacked.values()], dim=2)


def _flatten(parts: Any, module: torch.nn.Module) -> Tensor:
    if isinstance(module, torch.nn.LSTM | torch.nn.LSTMCell):
        # Cells can grow without bound, and would then drown the rest of the state.
        parts = parts[0], parts[1].tanh()
    return torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)


def _recurrent_layers(model: Any, layer: LayerLike | None) -> list[Layer]:
    module = get_module(model)
    modules = module.named_modules() if module is not None else ()
    layers = [Layer(name, sub) for name, sub in modules if isinstance(sub, _RECURRENT)]
    layers = layers if layer is None else [Layer.find(model, layer)]
    if not layers:
        raise InputError(
            "The model has no RNN, GRU or LSTM layer or cell. Pass layer=: the module that it "
            "calls at each step, and that returns the new state."
        )
    if any(getattr(candidate.module, "bidirectional", False) for candidate in layers):
        raise InputError(
            "A bidirectional layer's state depends on the steps to come, so it is no Markov chain. "
            "Choose a one-way layer with layer=."
        )
    return layers


def _group_by_length(model: Any, x: Any, batch_first: bool) -> list[tuple[Integers, Inputs]]:
    """Group the sequences by length, each group with its indices, so that none needs padding."""
    if isinstance(x, list):
        sequences = [as_tensor(sequence, "x") for sequence in x]
        if any(s.ndim == 0 or s.shape[1:] != sequences[0].shape[1:] for s in sequences):
            raise InputError("A list as x must hold sequences, whose steps all have one shape.")
        lengths = np.array([len(sequence) for sequence in sequences])
        indices = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
        return [(rows, Inputs.read(model, [sequences[i] for i in rows])) for rows in indices]
    inputs = Inputs.read(model, x)
    inputs = inputs if batch_first else replace(inputs, main=inputs.main.transpose(0, 1))
    return [(np.arange(len(inputs)), inputs)]


def _unpadded_lengths(model: Any, inputs: Inputs) -> Any:
    """Return the lengths without any trailing run of an embedding's padding token."""
    module = get_module(model)
    modules = module.modules() if module is not None else ()
    pads = [pad for s in modules if (pad := getattr(s, "padding_idx", None)) is not None]
    if not (pads and inputs.is_tokens and inputs.main.ndim == 2):
        return inputs.shape[0]
    return as_array(inputs.main.ne(pads[0]).flip(1).cumsum(dim=1).count_nonzero(dim=1))


def _by_step(output: Tensor, count: int, steps: set[int], batch_first: bool) -> Tensor:
    """Reshape outputs to (m, t, k), where t is 1 for a model that predicts only at the end."""
    if output.ndim == 3:
        output = output if batch_first or output.shape[:2] == (count, 1) else output.transpose(0, 1)
        if len(output) == count and output.shape[1] in {1, *steps}:
            return output
    elif output.ndim < 3 and (count == 1 or output.shape[:1] == (count,)):
        return output.reshape(count, 1, -1)
    raise ModelError(
        f"The model returned shape {tuple(output.shape)} for {count} sequences. It must give "
        "(sequences, outputs), or have a last axis of outputs for each step."
    )
