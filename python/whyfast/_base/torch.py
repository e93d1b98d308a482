"""Run a user's PyTorch module without changing it, and interpret its output.

Nothing here imports torch until it is given a module, by which time the user has imported it.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args
from weakref import WeakKeyDictionary

from whyfast.errors import ModelError

if TYPE_CHECKING:
    import torch

Link = Literal["identity", "sigmoid", "softmax", "log_sigmoid", "log_softmax"]
"""The function that turns a classifier's logits into its output."""

_MAX_OVERSHOOT = 0.01
"""How far a sum of half-precision probabilities may exceed 1."""

_OUTPUT_KEYS = ("logits", "sentence_embedding", "scores")

_LOCKS: "WeakKeyDictionary[torch.nn.Module, threading.RLock]" = WeakKeyDictionary()


def get_module(model: Any) -> "torch.nn.Module | None":
    if (torch_module := sys.modules.get("torch")) is None:
        return None
    owner = model if isinstance(model, torch_module.nn.Module) else getattr(model, "__self__", None)
    return owner if isinstance(owner, torch_module.nn.Module) else None


def unwrap_module(model: Any) -> Any:
    """Strip `torch.compile` and data-parallel wrappers, which hide a module's layers."""
    if get_module(model) is not model or model is None:
        return model
    parallel = sys.modules["torch"].nn.parallel
    is_parallel = isinstance(model, (parallel.DataParallel, parallel.DistributedDataParallel))
    name = "module" if is_parallel else "_orig_mod"
    return unwrap_module(model._modules[name]) if name in model._modules else model


@contextmanager
def eval_mode(module: "torch.nn.Module") -> "Iterator[list[torch.nn.Module]]":
    """Put a module in evaluation mode with frozen weights, and restore it afterwards.

    Yields its submodules. A lock keeps one thread from ending another's evaluation or triggering
    its hooks.
    """
    with _LOCKS.setdefault(module, threading.RLock()):
        layers = list(module.modules())
        training = [layer for layer in layers if layer.training]
        weights = (weight for layer in layers for weight in layer._parameters.values())
        trainable = [weight for weight in weights if weight is not None and weight.requires_grad]
        try:
            # `eval()` can be overridden with side effects that `train()` would not undo.
            for layer in training:
                layer.training = False
            for weight in trainable:
                weight.requires_grad = False
            yield layers
        finally:
            for layer in training:
                layer.training = True
            for weight in trainable:
                weight.requires_grad = True


def device_and_dtype(module: "torch.nn.Module") -> "tuple[torch.device, torch.dtype] | None":
    """Return the device and dtype of a module's first floating-point tensor, if it has one."""
    weights = (weight for layer in module.modules() for weight in layer._parameters.values())
    for tensor in chain(weights, module.buffers()):
        if tensor is not None and tensor.is_floating_point():
            return tensor.device, tensor.dtype
    return None


def extract_tensor(output: Any, source: str = "The model") -> "torch.Tensor":
    """Return the tensor in a module's output: the output, its `logits`, or its first item."""
    torch_module = sys.modules["torch"]
    tensor = getattr(output, "logits", output)
    if isinstance(tensor, Mapping) and tensor:
        tensor = tensor[next((key for key in _OUTPUT_KEYS if key in tensor), next(iter(tensor)))]
    if isinstance(tensor, tuple | list) and tensor:
        tensor = tensor[0]
    if not isinstance(tensor, torch_module.Tensor):
        raise ModelError(f"{source} must return a tensor, not {type(output).__name__}.")
    return tensor


def detached(result: Any) -> Any:
    """Return a tensor as an array, whatever its device, type and gradient, and others unchanged."""
    if (torch := sys.modules.get("torch")) is None or not isinstance(result, torch.Tensor):
        return result
    tensor = result.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


class OutputForm(NamedTuple):
    """How a module's output is computed from its logits.

    Attributes:
        link: The final activation.
        linear: The last linear layer, if it produces the logits.
        calls: How often that layer runs in a forward pass.
    """

    link: Link = "identity"
    linear: "torch.nn.Module | None" = None
    calls: int = 0


def detect_output_form(
    module: "torch.nn.Module | None", run: "Callable[[], torch.Tensor]"
) -> "tuple[torch.Tensor, OutputForm]":
    """Call `run` on a module in evaluation mode, and return its (n, k) output and `OutputForm`.

    The link is found by comparison with the last linear layer's output, or else from the range.
    """
    import torch

    calls: list[torch.nn.Module] = []
    last: list[torch.Tensor] = []

    def record(layer: torch.nn.Module, _inputs: Any, output: torch.Tensor) -> None:
        calls.append(layer)
        last[:] = [output.detach().clone()]

    with ExitStack() as hooks, torch.no_grad():
        for layer in module.modules() if module is not None else ():
            if isinstance(layer, torch.nn.Linear):
                hooks.enter_context(layer.register_forward_hook(record))
        output = run()
    values = output.detach().cpu().double()
    rounding = (
        min(16 * torch.finfo(output.dtype).eps, _MAX_OVERSHOOT) if output.is_floating_point() else 0
    )
    if last and 0 < last[0].numel() == values.numel():
        logits = last[0].cpu().double().reshape(values.shape)
        errors = {
            link: float(
                ((apply_link(logits, link) - values).abs() / values.abs().clamp(min=1)).max()
            )
            for link in get_args(Link)
            if values.shape[1] > 1 or "softmax" not in link
        }
        if errors[link := min(errors, key=errors.__getitem__)] <= rounding:
            return output, OutputForm(link, calls[-1], calls.count(calls[-1]))
    return output, OutputForm(_link_by_range(values, rounding))


def _link_by_range(output: "torch.Tensor", rounding: float) -> Link:
    def sums_to_one(probabilities: "torch.Tensor", atol: float) -> bool:
        return output.shape[1] > 1 and bool(((probabilities.sum(dim=1) - 1).abs() <= atol).all())

    if ((output - 0.5).abs() <= 0.5 + rounding).all():
        return "softmax" if sums_to_one(output, rounding**0.5 / 4) else "sigmoid"
    return "log_softmax" if sums_to_one(output.exp(), 4 * rounding) else "identity"


def apply_link(logits: "torch.Tensor", link: Link) -> "torch.Tensor":
    """Apply a link to logits that have the classes on the last axis."""
    import torch

    if link == "identity":
        return logits
    if link == "log_sigmoid":
        return torch.nn.functional.logsigmoid(logits)
    if link == "sigmoid":
        return logits.sigmoid()
    return logits.softmax(dim=-1) if link == "softmax" else logits.log_softmax(dim=-1)


def to_log_probabilities(output: "torch.Tensor", link: Link) -> "torch.Tensor":
    """Convert an (n, k) output to log-probabilities, keeping gradients."""
    if link == "identity":
        return apply_link(output, "log_softmax" if output.shape[1] > 1 else "log_sigmoid")
    return output if link.startswith("log_") else to_probabilities(output, link).log()


def to_probabilities(output: "torch.Tensor", link: Link) -> "torch.Tensor":
    """Convert an (n, k) output to probabilities, keeping gradients."""
    if link == "identity":
        return apply_link(output, "softmax" if output.shape[1] > 1 else "sigmoid")
    if link.startswith("log_"):
        return output.exp()
    if ((output - 0.5).abs() > 0.5 + _MAX_OVERSHOOT).any():
        raise ModelError(
            "The module's first outputs lay from 0 to 1 and were taken for probabilities, but "
            "later ones do not. End it in a Sigmoid or Softmax if they are logits."
        )
    return output
