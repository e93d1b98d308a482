"""Telling a series from a grey image, and its axis of time from its axis of features."""

from collections.abc import Sequence

import torch
from torch import nn

_MAX_COLOURS = 4


def find_time_axis(shape: Sequence[int], module: torch.nn.Module | None) -> int | None:
    """Return the axis of time of one input's two axes, or None if it is an image.

    The first layer that fits an axis decides. Failing that, time is an axis at least twice as long
    as the other.
    """
    for layer in module.modules() if module is not None else ():
        if isinstance(layer, nn.Conv2d) and min(shape) > _MAX_COLOURS:
            return None
        if isinstance(layer, nn.Conv1d) and layer.in_channels in shape:
            return int(layer.in_channels == shape[0])
        if isinstance(layer, nn.RNNBase | nn.RNNCellBase) and layer.input_size in shape:
            return int(layer.input_size != shape[1])
        if isinstance(layer, nn.Linear) and layer.in_features == shape[1] < shape[0]:
            return 0
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.RNNBase | nn.Linear):
            break
    is_series = 2 * min(shape) <= max(shape) or min(shape) <= _MAX_COLOURS < max(shape)
    return int(shape[1] > shape[0]) if is_series else None
