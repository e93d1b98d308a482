"""Where inside a network an attribution is made, if not at its input."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from whyfast.nn.layers import Layer


@dataclass(frozen=True)
class Site:
    """One layer, or a table's embeddings, of which each column has its own.

    Attributes:
        layers: The layer, or each column's.
        shapes: For columns, the shape of what each layer gives for an input.
    """

    layers: tuple[Layer, ...]
    shapes: tuple[torch.Size, ...] = ()

    def joined(self, outputs: Sequence[Tensor]) -> Tensor:
        """The layers' outputs as points. Those of columns are (m, columns, widest embedding)."""
        if not self.shapes:
            return outputs[0]
        width = max(shape.numel() for shape in self.shapes)
        flat = [own.flatten(1) for own in outputs]
        padded = [torch.nn.functional.pad(own, (0, width - own.shape[1])) for own in flat]
        return torch.stack(padded, dim=1)

    def apart(self, points: Tensor) -> dict[Layer, Tensor]:
        """Points as the output of each layer."""
        if not self.shapes:
            return {self.layers[0]: points}
        return {
            layer: points[:, at, : shape.numel()].reshape(-1, *shape)
            for at, (layer, shape) in enumerate(zip(self.layers, self.shapes, strict=True))
        }
