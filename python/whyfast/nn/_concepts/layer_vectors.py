"""A layer's output as one vector for each input, for methods that compare inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from whyfast._base.validation import check_int
from whyfast.errors import InputError, ModelError
from whyfast.nn._base.inputs import Inputs, Rows, take_rows
from whyfast.nn._base.layers import Layer
from whyfast.nn._base.network import Network

_MAX_CACHE_BYTES = 2**27
"""Batches that are needed twice are cached up to this size, and otherwise computed again."""


@dataclass(frozen=True)
class LayerSpace:
    """The vector space in which inputs are compared.

    Attributes:
        layer: The layer whose output it is; None for the input itself.
        channel_axis: The one axis to keep, with the others averaged; None to keep every element.
    """

    layer: Layer | None
    channel_axis: int | None = None

    def __str__(self) -> str:
        return "the input" if self.layer is None else f"layer {self.layer.name!r}"

    def vectors(
        self, output: Tensor, inputs: Inputs, rows: Rows, *, use_sum: bool = False
    ) -> Tensor:
        """Return the (m, d) vectors of a batch, in at least float32. See `pool`."""
        output = output.to(torch.promote_types(output.dtype, torch.float32))
        mask = inputs.arguments.get("attention_mask")
        mask = take_rows(mask, rows) if mask is not None and len(mask) == len(inputs) else None
        return pool(output, self.channel_axis, mask, use_sum=use_sum)

    def check(self, vectors: Tensor, role: str, width: int | None = None) -> Tensor:
        """Raise if vectors are not finite, or differ in length from those of x."""
        if width not in (None, vectors.shape[1]):
            raise InputError(
                f"At {self}, an input of {role} has {vectors.shape[1]:,} numbers, but one of x has "
                f"{width:,}. Give them one size, or average over positions with channel_axis=."
            )
        # A sum finds NaN and infinity in a fraction of the time that a test of each element takes.
        if not bool(vectors.sum().isfinite()):
            raise ModelError(f"At {self}, {role} has NaN or infinity. Fill or drop such inputs.")
        return vectors


def pool(
    output: Tensor, channel_axis: int | None, mask: Tensor | None, *, use_sum: bool = False
) -> Tensor:
    """Reduce an output to (m, d): flatten it, or average each channel over unmasked positions.

    With `use_sum`, positions are summed, which is what the gradient of a mean needs.
    """
    if channel_axis is None or output.ndim < 3:
        return output.reshape(len(output), -1)
    if not (axis := check_int("channel_axis", channel_axis, 1 - output.ndim, output.ndim - 1)):
        raise InputError("channel_axis 0 is that of the inputs. Pass 1, or -1 for the last.")
    elements = output.movedim(axis, -1).flatten(1, -2)
    if mask is None or mask.shape != elements.shape[:2]:
        return elements.sum(dim=1) if use_sum else elements.mean(dim=1)
    weights = mask.to(elements)[..., None]
    return (elements * weights).sum(dim=1) / (1 if use_sum else weights.sum(dim=1).clamp(min=1))


def read_more_inputs(network: Network, other: Any, role: str) -> Inputs:
    """Read more inputs for a network. If they and x are frames, columns are matched by name."""
    original = network.inputs
    inputs = Inputs.read(network.model, other, role, encoder=original.encoder)
    if inputs.main.ndim != original.main.ndim or not len(inputs):
        raise InputError(
            f"{role} has shape {tuple(inputs.main.shape)}. Pass inputs like those of x, with a "
            f"first axis that counts them: {('n', *original.shape)}."
        )
    is_named = inputs.table is not None and original.table is not None
    return inputs.with_main(original.read_like(other, role)) if is_named else inputs


@torch.no_grad()
def compute_vectors(
    network: Network,
    inputs: Inputs,
    rows: Rows,
    spaces: Sequence[LayerSpace],
    x: Tensor | None = None,
) -> list[Tensor]:
    """Return a batch's vectors in each space, with `x` as the main input if it is given."""
    x = inputs.take(rows) if x is None else x
    layers = [space.layer for space in spaces if space.layer is not None]
    original, network.inputs = network.inputs, inputs
    try:
        outputs = iter(network.run(x, rows, layers, stop_early=True).activations if layers else ())
    finally:
        network.inputs = original
    return [space.vectors(next(outputs) if space.layer else x, inputs, rows) for space in spaces]


class BatchCache:
    """Keeps the batches of a first pass for a second, if they fit in memory."""

    def __init__(self) -> None:
        self._batches: list[tuple[slice, Tensor]] = []
        self._bytes = 0

    def store(self, rows: slice, batch: Tensor) -> None:
        self._bytes += batch.untyped_storage().nbytes()
        self._batches.append((rows, batch))
        if self._bytes > _MAX_CACHE_BYTES:
            self._batches.clear()

    def iterate(
        self, network: Network, compute: Callable[[slice], Tensor]
    ) -> Iterator[tuple[slice, Tensor]]:
        """Iterate over the cached batches, or else compute them again."""
        return iter(self._batches or ((rows, compute(rows)) for rows in network.batches()))
