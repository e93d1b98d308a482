"""Dividing an input into parts that are masked or selected whole: columns, tokens or patches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyfast._base.typing import Floats
from whyfast._base.validation import check_int
from whyfast.errors import InputError
from whyfast.nn._base.inputs import Inputs


def channel_axis(shape: Sequence[int], inputs: Inputs) -> int | None:
    """Return the axis of one input's `shape` that holds colours, features or an embedding."""
    if len(shape) < 2:
        return None
    if inputs.time_axis is not None and tuple(shape) == inputs.shape:
        return 1 - inputs.time_axis
    if inputs.is_tokens or inputs.key == "inputs_embeds" or shape[-1] <= 4 < shape[0]:
        return len(shape) - 1
    return 0 if len(shape) > 2 or shape[0] <= 4 < shape[1] else None


def read_sizes(name: str, option: Any, inputs: Inputs, default: Callable[[int], int]) -> list[int]:
    """Read an option such as `window` as a length along each axis of an input.

    Args:
        name: The option's name.
        option: One length for all spatial axes, one for each of them, or one for every axis. Unless
            it includes the channel axis, it spans all colours, or one feature of a series.
        inputs: The inputs.
        default: Maps the index of a spatial axis to its default length.
    """
    shape, channels = inputs.shape, channel_axis(inputs.shape, inputs)
    if not shape.numel():
        raise InputError(f"An input has shape {tuple(shape)}, and so no cells.")
    axes = [axis for axis in range(len(shape)) if axis != channels]
    if not isinstance(option, Sequence) or isinstance(option, str):
        option = [default(axis) if option is None else option for axis in axes]
    if len(option) not in (len(axes), len(shape)):
        raise InputError(f"{name} is {tuple(option)}, but an input has shape {tuple(shape)}.")
    lengths = dict(
        zip(axes if len(option) == len(axes) else range(len(shape)), option, strict=True)
    )
    if inputs.time_axis is not None:
        lengths.setdefault(1 - inputs.time_axis, 1)
    return [check_int(name, lengths.get(axis, side)) for axis, side in enumerate(shape)]


def is_columns_or_tokens(inputs: Inputs) -> bool:
    """Return whether an input consists of columns or tokens, whose neighbours need not be alike."""
    return len(inputs.shape) <= 1 or inputs.is_tokens or inputs.key == "inputs_embeds"


@dataclass(frozen=True)
class Patches:
    """A grid of patches over an input. Those at the far edges may be smaller.

    Attributes:
        shape: The shape of an input.
        size: The shape of a patch.
    """

    shape: tuple[int, ...]
    size: tuple[int, ...]

    @classmethod
    def of(cls, inputs: Inputs, patch: Any, default: Callable[[int], int]) -> "Patches":
        size = map(min, read_sizes("patch", patch, inputs, default), inputs.shape)
        return cls(tuple(inputs.shape), tuple(size))

    @property
    def grid(self) -> tuple[int, ...]:
        """The number of patches along each axis."""
        return tuple(-(-side // length) for side, length in zip(self.shape, self.size, strict=True))

    def __len__(self) -> int:
        return math.prod(self.grid)

    def expand(self, values: Tensor) -> Tensor:
        """Expand (m, patches) values to the input's shape, (m, ...). It may return a view."""
        elements = values.reshape(len(values), *self.grid)
        for axis, (side, length) in enumerate(zip(self.shape, self.size, strict=True), 1):
            if 1 < length < side:
                elements = elements.repeat_interleave(length, axis).narrow(axis, 0, side)
        return elements.expand(len(values), *self.shape)

    def sum_by_patch(self, elements: Floats) -> Floats:
        """Sum (m, ...) elements over each patch, to (m, patches)."""
        for axis, (side, length) in enumerate(zip(self.shape, self.size, strict=True), 1):
            if length > 1:
                elements = np.add.reduceat(elements, np.arange(0, side, length), axis)
        return elements.reshape(len(elements), len(self))

    def unfold(self, elements: Tensor) -> Tensor:
        """Rearrange (m, ...) to (m, patches, patch size), padding smaller patches with zeros."""
        padding = [-side % length for side, length in zip(self.shape, self.size, strict=True)]
        elements = torch.nn.functional.pad(
            elements, [end for length in padding[::-1] for end in (0, length)]
        )
        for axis, length in enumerate(self.size, 1):
            elements = elements.unfold(axis, length, length)
        return elements.reshape(len(elements), len(self), math.prod(self.size))


@dataclass(frozen=True)
class JointPatches:
    """The patches of several concatenated arguments. Its methods are those of `Patches`."""

    members: tuple[Patches, ...]

    def __len__(self) -> int:
        return sum(map(len, self.members))

    def expand(self, values: Tensor) -> Tensor:
        pairs = zip(self.members, values.split([*map(len, self.members)], dim=1), strict=True)
        return torch.cat([grid.expand(part).reshape(len(values), -1) for grid, part in pairs], 1)

    def sum_by_patch(self, elements: Floats) -> Floats:
        ends = np.cumsum([math.prod(grid.shape) for grid in self.members])
        pairs = zip(self.members, np.split(elements, ends[:-1], axis=1), strict=True)
        return np.hstack(
            [grid.sum_by_patch(part.reshape(len(part), *grid.shape)) for grid, part in pairs]
        )


def resize_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Interpolate (m, channels, ...) maps with one to three spatial axes to a size."""
    mode = ("linear", "bilinear", "trilinear")[len(size) - 1]
    return torch.nn.functional.interpolate(maps, tuple(size), mode=mode)
