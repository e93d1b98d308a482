"""Borrowing a PyTorch module: where it computes, what it answers, and leaving it as it was found.

Nothing here imports torch before it is given a module, which means that the user already has.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakKeyDictionary

from whyfast.errors import ModelError

if TYPE_CHECKING:
    import torch

Form = Literal["logits", "sigmoids", "probabilities", "logarithms"]
"""What a classifier's output holds. Sigmoids are the probabilities of its last linear layer."""

_SLACK = 0.01
"""How far a sum of probabilities in half precision may overshoot."""

_TURNS: "WeakKeyDictionary[torch.nn.Module, threading.RLock]" = WeakKeyDictionary()


def module_of(model: Any) -> "torch.nn.Module | None":
    """The module that a model is, or that it is a method of."""
    library, owner = sys.modules.get("torch"), getattr(model, "__self__", model)
    return owner if library is not None and isinstance(owner, library.nn.Module) else None


@contextmanager
def evaluating(module: "torch.nn.Module") -> Iterator[None]:
    """Hold a module in evaluation mode with its weights frozen, and then put each part back.

    Threads take turns, since one would otherwise end the other's evaluation or set off its hooks.
    """
    with _TURNS.setdefault(module, threading.RLock()):
        parts = list(module.modules())
        training = [part for part in parts if part.training]
        weights = (weight for part in parts for weight in part._parameters.values())
        learning = [weight for weight in weights if weight is not None and weight.requires_grad]
        try:
            # `eval()` can be overridden with side effects that `train()` would not undo.
            for part in training:
                part.training = False
            for weight in learning:
                weight.requires_grad = False
            yield
        finally:
            for part in training:
                part.training = True
            for weight in learning:
                weight.requires_grad = True


def placement(module: "torch.nn.Module") -> "tuple[torch.device, torch.dtype] | None":
    """The device and type of a module's first floating-point weights, if it has any."""
    for tensor in chain(module.parameters(), module.buffers()):
        if tensor.is_floating_point():
            return tensor.device, tensor.dtype
    return None


def tensor_in(answer: Any, source: str = "The model") -> "torch.Tensor":
    """The tensor that a module answered with: itself, its `logits`, or the first of several."""
    library = sys.modules["torch"]
    found = getattr(answer, "logits", answer)
    if isinstance(found, Mapping) and found:
        found = found.get("logits", next(iter(found.values())))
    if isinstance(found, tuple | list) and found:
        found = found[0]
    if not isinstance(found, library.Tensor):
        raise ModelError(f"{source} must return a tensor, not {type(answer).__name__}.")
    return found


def form_of(
    module: "torch.nn.Module", run: "Callable[[], torch.Tensor]"
) -> "tuple[torch.Tensor, Form]":
    """The (n, k) output that `run` gets of a module, and what it holds.

    That shows in how it follows from the last linear layer's output, or else in its range.
    """
    import torch

    last: list[torch.Tensor] = []

    def keep(_layer: Any, _inputs: Any, output: torch.Tensor) -> None:
        last[:] = [output.detach().clone()]

    with evaluating(module), ExitStack() as hooks:
        for part in module.modules():
            if isinstance(part, torch.nn.Linear):
                hooks.enter_context(part.register_forward_hook(keep))
        output = run()
    found = output.detach().cpu().double()
    rounding = 16 * torch.finfo(output.dtype).eps if output.is_floating_point() else 0.0
    if last and last[0].numel() == found.numel():
        linear = last[0].cpu().double().reshape(found.shape)
        if torch.equal(linear, found):
            return output, "logits"
        if torch.allclose(linear.sigmoid(), found, rtol=0, atol=rounding):
            return output, "sigmoids"
        if torch.allclose(torch.nn.functional.logsigmoid(linear), found, rounding, rounding):
            return output, "logarithms"
    if ((found - 0.5).abs() <= 0.5 + min(rounding, _SLACK)).all():
        return output, "probabilities"
    is_normalised = found.shape[1] > 1 and (found.logsumexp(dim=1).abs() <= rounding).all()
    return output, "logarithms" if is_normalised else "logits"


def probabilities(output: "torch.Tensor", form: Form) -> "torch.Tensor":
    """The probabilities that an (n, k) output stands for, with their gradients."""
    if form == "logits":
        return output.softmax(dim=1) if output.shape[1] > 1 else output.sigmoid()
    if form == "logarithms":
        return output.exp()
    if ((output - 0.5).abs() > 0.5 + _SLACK).any():
        raise ModelError(
            "The module's first outputs lay from 0 to 1 and were taken for probabilities, but "
            "later ones do not. End it in a Sigmoid or Softmax if they are logits."
        )
    return output
