"""Borrowing a PyTorch module: where it computes, what it answers, and leaving it as it was found.

Nothing here imports torch before it is given a module, which means that the user already has.
"""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from whyfast.errors import ModelError

if TYPE_CHECKING:
    import torch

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
