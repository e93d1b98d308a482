"""The layers at which an attribution is computed, if it is not computed at the input."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from whyfast.nn._base.inputs import Key
from whyfast.nn._base.joint_inputs import JointInputs
from whyfast.nn._base.layers import Layer

MEAN_TOKEN = -(2**31)
"""In a baseline, the token id that stands for the mean of its embedding's vectors."""


class AttributionLayer:
    """Converts between a layer's output and the points of a `TargetFunction`.

    Attributes:
        layers: The layers whose outputs make up a point.
    """

    def __init__(self, *layers: Layer) -> None:
        self.layers = layers

    def to_points(self, outputs: Sequence[Tensor], x: Tensor) -> Tensor:
        """Return the points of a batch `x`, from the layers' outputs."""
        return outputs[0]

    def from_points(self, points: Tensor) -> dict[Layer | Key, Tensor]:
        """Return the layer outputs and the arguments that points replace."""
        return {self.layers[0]: points}


class Lookup(NamedTuple):
    """One call of an embedding on an argument of integers.

    Attributes:
        layer: The embedding, with the index of the call.
        columns: The columns of the flattened argument that it looks up: all, or one.
        shape: The shape of its output for one input.
        offsets: What the model first adds to each column, where several share one embedding.
    """

    layer: Layer
    columns: slice
    shape: torch.Size
    offsets: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        """The embedding dimension."""
        return self.shape.numel() // (self.columns.stop - self.columns.start)

    def mean(self) -> Tensor:
        """Return the mean vector; with offsets, each column's mean over its own levels."""
        module: Any = self.layer.module
        weight: Tensor = module.weight.detach()
        if not self.offsets:
            return weight.mean(dim=0)
        starts = sorted(set(self.offsets))
        ranges = zip(starts, [*starts[1:], None], strict=True)
        means = {start: weight[max(start, 0) : stop].mean(dim=0) for start, stop in ranges}
        return torch.stack([means[start] for start in self.offsets]).view(self.shape)


class EmbeddingLayers(AttributionLayer):
    """The embeddings that look up one argument. A point is (m, *shape, width).

    A token's vector is the concatenation of all its embeddings, padded with zeros.

    Attributes:
        lookups: The calls of those embeddings.
        shape: The shape of the argument for one input.
        is_complete: Whether every element is looked up.
        is_table: Whether elements are looked up column by column.
    """

    def __init__(self, lookups: Sequence[Lookup], shape: torch.Size) -> None:
        super().__init__(*(lookup.layer for lookup in lookups))
        self.lookups, self.shape = lookups, shape
        widths, self._spans = torch.zeros(shape.numel(), dtype=torch.long, device="cpu"), []
        for lookup in lookups:
            start = int(widths[lookup.columns].max())
            self._spans.append(slice(start, start + lookup.width))
            widths[lookup.columns] = start + lookup.width
        self.width, self.is_complete = int(widths.max()), bool(widths.all())
        self.is_table = any(lookup.shape[:-1] != shape for lookup in lookups)
        self._is_plain = len(lookups) == 1 and not self.is_table

    def to_points(self, outputs: Sequence[Tensor], x: Tensor) -> Tensor:
        if self._is_plain:
            return outputs[0]
        points = outputs[0].new_zeros(len(x), self.shape.numel(), self.width)
        for lookup, span, output in zip(self.lookups, self._spans, outputs, strict=True):
            points[:, lookup.columns, span] = output.reshape(len(x), -1, lookup.width)
        return points.view(len(x), *self.shape, self.width)

    def from_points(self, points: Tensor) -> dict[Layer | Key, Tensor]:
        if self._is_plain:
            return {self.layers[0]: points}
        vectors = points.reshape(len(points), -1, self.width)
        return {
            lookup.layer: vectors[:, lookup.columns, span].reshape(len(points), *lookup.shape)
            for lookup, span in zip(self.lookups, self._spans, strict=True)
        }

    @contextmanager
    def substitute_mean(self, tokens: Tensor) -> Iterator[Tensor]:
        """Yield valid tokens, and make the embeddings return their mean for `MEAN_TOKEN`."""
        is_mean = tokens == MEAN_TOKEN
        is_mean_column = is_mean.reshape(len(tokens), -1, 1)
        with ExitStack() as stack:
            # Asking a GPU whether any token is the mean would cost more than filling none.
            if tokens.device.type != "cpu" or is_mean.any():
                for lookup, mean in zip(self.lookups, self._means, strict=True):
                    fill = partial(_fill_mean, is_mean_column[:, lookup.columns], mean)
                    stack.enter_context(lookup.layer.intercept(fill))
            yield tokens.masked_fill(is_mean, 0)

    @cached_property
    def _means(self) -> list[Tensor]:
        return [lookup.mean() for lookup in self.lookups]


class JointLayers(AttributionLayer):
    """Several arguments, some of them embedded. A point is their flat concatenation, (m, size).

    Args:
        inputs: The arguments.
        embeddings: The embeddings of those that hold integers.
    """

    def __init__(self, inputs: JointInputs, embeddings: dict[Key, EmbeddingLayers]) -> None:
        super().__init__(
            *(layer for embedding in embeddings.values() for layer in embedding.layers)
        )
        self._inputs, self._embeddings = inputs, embeddings
        self._sizes = [
            member.shape.numel() * (embeddings[member.key].width if member.is_tokens else 1)
            for member in inputs.members
        ]

    def to_points(self, outputs: Sequence[Tensor], x: Tensor) -> Tensor:
        by_layer, parts = dict(zip(self.layers, outputs, strict=True)), []
        for member, elements in zip(self._inputs.members, self._inputs.split(x), strict=True):
            if embedding := self._embeddings.get(member.key):
                elements = embedding.to_points([by_layer[layer] for layer in embedding.layers], x)
            parts.append(elements.reshape(len(x), -1).to(member.dtype))
        return torch.cat(parts, dim=1)

    def from_points(self, points: Tensor) -> dict[Layer | Key, Tensor]:
        replacements: dict[Layer | Key, Tensor] = {}
        for member, part in zip(self._inputs.members, points.split(self._sizes, 1), strict=True):
            if embedding := self._embeddings.get(member.key):
                replacements |= embedding.from_points(
                    part.reshape(len(points), *member.shape, embedding.width)
                )
            else:
                replacements[member.key] = part.reshape(len(points), *member.shape)
        return replacements

    def sum_embedded(self, values: Tensor) -> Tensor:
        """Reduce values at points to (m, elements): a token's is the sum over its vector."""
        pairs = zip(self._inputs.members, values.split(self._sizes, 1), strict=True)
        sums = [part.unflatten(1, (member.shape.numel(), -1)).sum(dim=2) for member, part in pairs]
        return torch.cat(sums, dim=1)


def _fill_mean(is_mean: Tensor, mean: Tensor, output: Tensor) -> Tensor:
    return torch.where(is_mean.reshape(*output.shape[:-1], 1), mean.to(output), output)
