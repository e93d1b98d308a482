"""Reading a layer's output as channels at positions, and finding the last layer that has them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from whyfast._base.torch import extract_tensor
from whyfast.errors import InputError, ModelError
from whyfast.nn._base.layers import CONVOLUTIONS, Layer
from whyfast.nn._base.target_function import TargetFunction

_POOLS = tuple(
    getattr(nn, f"{kind}Pool{axes}d")
    for kind in ("Max", "Avg", "AdaptiveMax", "AdaptiveAvg")
    for axes in (1, 2, 3)
)
_MAX_CLASS_TOKENS = 8
"""The most tokens that come before the patches: class, distillation and register tokens."""


class Layouts:
    """Tells the layout of an output from the shapes that convolutions and dense layers gave.

    Args:
        sides: The lengths of an input's spatial axes.
    """

    def __init__(self, sides: Sequence[int]) -> None:
        self.sides = tuple(sides)
        self._channels_first: dict[tuple[int, ...], None] = {}
        self._channels_last: set[tuple[int, ...]] = set()

    @contextmanager
    def observing(self, modules: Sequence[nn.Module]) -> Iterator[None]:
        """Within the block, note the shapes that those layers give."""

        def note(module: nn.Module, _: Any, returned: Any) -> None:
            shape = tuple(getattr(_first_tensor(returned), "shape", ()))[1:]
            if isinstance(module, CONVOLUTIONS):
                self._channels_first[shape] = None
            # Some libraries derive their channels-first norm from `LayerNorm`.
            elif getattr(module, "normalized_shape", shape[-1:]) == shape[-1:]:
                self._channels_last.add(shape)

        with ExitStack() as hooks:
            for module in modules:
                if isinstance(module, (*CONVOLUTIONS, nn.Linear, nn.LayerNorm, nn.RNNBase)):
                    hooks.enter_context(module.register_forward_hook(note))
            yield

    def as_maps(self, output: Tensor) -> Tensor | None:
        """Return an output as (m, channels, ...) without class tokens; None if it has no grid."""
        shape = tuple(output.shape[1:])
        is_last = shape in self._channels_last and shape not in self._channels_first
        if is_last and len(shape) == 2 and (grid := self._token_grid(shape[0])):
            return output[:, -math.prod(grid) :].unflatten(1, grid).movedim(-1, 1)
        if len(shape) != len(self.sides) + 1:
            return None
        return output.movedim(-1, 1) if is_last else output

    def _token_grid(self, count: int) -> tuple[int, ...] | None:
        """Return the grid of `count` tokens: a convolution's, or one of the input's proportions."""
        convolved = [shape[1:] for shape in self._channels_first]
        patches = range(1, max(self.sides) + 1 if len(self.sides) > 1 else 2)
        divided = [tuple(side // size for side in self.sides) for size in patches]
        padded = [tuple(-(-side // size) for side in self.sides) for size in patches]
        for grid in (*convolved, *divided, *padded):
            extra = count - math.prod(grid)
            if len(grid) == len(self.sides) and 0 <= extra <= min(_MAX_CLASS_TOKENS, count // 2):
                return grid
        return None


class FoundLayer(NamedTuple):
    """A layer with one batch's scores, its output unless that was overwritten, and its gradient."""

    layer: Layer
    scores: Tensor
    output: Tensor | None
    gradients: Tensor


@dataclass(frozen=True)
class _Call:
    """A module's output, with its place in the graph and its version when it was returned.

    `source` is the place of a layer norm's input, and of any other module's output.
    """

    module: nn.Module
    output: Tensor
    edge: GradientEdge
    source: GradientEdge
    version: int


def find_last_block(target_fn: TargetFunction, rows: slice, layouts: Layouts) -> FoundLayer:
    """Find the last block whose output has positions that the score depends on.

    A block is a module that every path from the input to the score passes, so it is never one
    branch of a residual sum. A layer norm of its output counts too: without that, a transformer's
    few tokens of huge norm dominate the map. So does a convolution wider than 1 × 1, for networks
    whose branches are no part of a block. Pooling only coarsens the map, and is skipped.
    """
    network, calls = target_fn.network, list[_Call]()
    x = target_fn.inputs.take(rows).clone().requires_grad_()

    def record(module: nn.Module, given: tuple[Any, ...], returned: Any) -> None:
        output = _first_tensor(returned)
        if output is not None and output.requires_grad and output.shape[:1] == x.shape[:1]:
            is_norm = type(module).__name__.endswith(("LayerNorm", "RMSNorm")) and given
            edge, source = map(get_gradient_edge, (output, given[0] if is_norm else output))
            calls.append(_Call(module, output, edge, source, output._version))

    with ExitStack() as hooks:
        hooks.enter_context(layouts.observing(network.modules))
        for module in network.modules[1:]:
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(record))
        scores = target_fn.scores(x, rows, set_targets=True)
    counts = Counter(call.module for call in calls)
    pooled = {call.edge.node for call in calls if isinstance(call.module, _POOLS)}
    usable = [call for call in calls if counts[call.module] == 1 and call.edge.node not in pooled]
    for call in reversed(usable if scores.requires_grad else []):
        maps = layouts.as_maps(call.output)
        if maps is None or maps.shape[2:].numel() == 1:
            continue
        is_wide = isinstance(call.module, CONVOLUTIONS) and max(call.module.kernel_size) > 1
        if not is_wide and _is_bypassed(call.source, scores, x):
            continue
        (gradients,) = torch.autograd.grad(
            scores.sum(), [call.edge], retain_graph=True, allow_unused=True
        )
        if gradients is not None and not reaches_only_class_tokens(gradients, layouts):
            same = [network.layer(c.module) for c in usable if c.edge.node is call.edge.node]
            output = call.output if call.output._version == call.version else None
            outermost = min(same, key=lambda layer: layer.name.count("."))
            return FoundLayer(outermost, scores, output, gradients)
    raise InputError(
        "Grad-CAM found no layer whose output keeps the positions of x. Pass the layer to map as "
        "layer=. If x is a single input, pass x[None]."
    )


def reaches_only_class_tokens(gradients: Tensor, layouts: Layouts) -> bool:
    """Return whether a score depends on a layer, but on none of its patches."""
    maps = layouts.as_maps(gradients)
    has_class_tokens = maps is not None and maps.numel() < gradients.numel()
    return maps is not None and has_class_tokens and bool(gradients.any() and not maps.any())


def _is_bypassed(edge: GradientEdge, scores: Tensor, x: Tensor) -> bool:
    """Return whether the graph has a path from `x` to the scores that avoids an output."""
    pending: list[Any] = [(scores.grad_fn, scores.output_nr)]
    seen: set[Any] = {None}
    while pending:
        node, output = pending.pop()
        if node not in seen and (node, output) != (edge.node, edge.output_nr):
            seen.add(node)
            pending += node.next_functions
    return any(getattr(node, "variable", None) is x for node in seen)


def _first_tensor(returned: Any) -> Tensor | None:
    with suppress(ModelError):
        return extract_tensor(returned)
    return None
