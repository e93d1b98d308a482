"""How a network ends: in logits, or in a sigmoid or softmax of them, and what its classes are.

A module does not declare this, so one batch is watched. Logits are then taken from the last linear
layer, since a saturated probability has lost them.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from whyfast.errors import InputError, ModelError
from whyfast.modules import form_of, module_of
from whyfast.nn.inputs import Rows
from whyfast.nn.layers import Layer
from whyfast.nn.network import Network

_LINKS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda logits: logits,
    "sigmoid": torch.sigmoid,
    "log_sigmoid": torch.nn.functional.logsigmoid,
    "softmax": lambda logits: logits.softmax(dim=-1),
    "log_softmax": lambda logits: logits.log_softmax(dim=-1),
}


@dataclass(frozen=True)
class Ending:
    """The last steps of a network.

    Attributes:
        link: The function that turns its logits into its output.
        layer: The linear layer that gives those logits, if one does so in a single call.
    """

    link: str = "identity"
    layer: Layer | None = None

    @classmethod
    def of(cls, model: Any, run: Callable[[], Tensor]) -> "Ending":
        """Watch `run`, which gives the model's output for a batch, with the classes last."""
        calls: list[torch.nn.Module] = []
        last: list[Tensor] = []
        module = module_of(model)
        module = torch.nn.Identity() if module is None else module

        def keep(part: torch.nn.Module, _: Any, answer: Tensor) -> None:
            calls.append(part)
            last[:] = [answer.clone()]

        with ExitStack() as hooks, torch.no_grad():
            for part in module.modules():
                if isinstance(part, torch.nn.Linear):
                    hooks.enter_context(part.register_forward_hook(keep))
            output, form = form_of(module, lambda: run().flatten(0, -2))
        if not output.is_floating_point():
            raise ModelError(f"The model must return scores, not values of type {output.dtype}.")
        rounding, link = torch.finfo(output.dtype).eps ** 0.5, "identity"
        if form != "logits":
            totals = (output.exp() if form == "logarithms" else output).sum(dim=1)
            adds_up = form != "sigmoids" and bool(((totals - 1).abs() < rounding).all())
            link = "softmax" if adds_up and output.shape[1] > 1 else "sigmoid"
            link = f"log_{link}" if form == "logarithms" else link
        if last and last[0].numel() == output.numel() and calls.count(calls[-1]) == 1:
            expected = _LINKS[link](last[0].reshape(output.shape)).to(output)
            if torch.allclose(expected, output, rounding, 0 if link == "identity" else rounding):
                return cls(link, Layer.find(model, calls[-1]))
        return cls(link)

    @classmethod
    def of_rows(cls, network: Network) -> "Ending":
        """The same for a network that gives (k,) outputs for each input, from its first batch."""
        rows = next(network.batches())

        def run() -> Tensor:
            output = network.forward(network.inputs.take(rows), rows)
            if output.ndim != 2:
                raise InputError(
                    f"The model gives shape {tuple(output.shape[1:])} for an input. Wrap it in a "
                    "module that gives one number for each class or target."
                )
            return output

        return cls.of(network.model, run)

    def logits(self, network: Network, rows: Rows, x: Tensor | None = None) -> Tensor:
        """The (m, k) logits of some inputs or, given `x`, of other values of their main input."""
        x = network.inputs.take(rows) if x is None else x
        if self.layer is None or self.link == "identity":
            return self.unlinked(network.forward(x, rows))
        return network.run(x, rows, [self.layer]).activations[0].reshape(len(x), -1)

    def linked(self, logits: Tensor) -> Tensor:
        """The model's output, from its logits."""
        return _LINKS[self.link](logits)

    def unlinked(self, output: Tensor) -> Tensor:
        """Logits from the model's output, as far as rounding has kept them."""
        tiny = torch.finfo(output.dtype).eps
        if self.link.endswith("sigmoid"):
            return (output if self.link == "sigmoid" else output.exp()).logit(tiny)
        return output.clamp(min=tiny**2).log() if self.link == "softmax" else output


def by_class(logits: Tensor) -> Tensor:
    """A logit for each class, along the last axis. A lone logit is that of class 1 against 0."""
    if logits.shape[-1] > 1:
        return logits
    return torch.cat([torch.zeros_like(logits), logits], dim=-1)


def finite(output: Tensor) -> Tensor:
    """The model's output, unless it holds NaN or infinity."""
    if not bool(output.isfinite().all()):
        raise ModelError("The model's output holds NaN or infinity. Check its inputs and weights.")
    return output


@contextmanager
def thawed(weights: Iterable[Tensor]) -> Iterator[None]:
    """Let gradients reach some weights of an opened network."""
    with ExitStack() as stack:
        for weight in weights:
            stack.callback(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_()
        yield
