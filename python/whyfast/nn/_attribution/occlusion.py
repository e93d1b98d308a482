"""Occlusion sensitivity: the drop in an output when a sliding window of the input is masked.

It costs one forward pass for each input and window, less the windows that already equal the
baseline. Windows lie on a grid, so an element's mean over them is taken one axis at a time.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from whyfast.errors import CostError, InputError
from whyfast.nn._base.baselines import per_argument
from whyfast.nn._base.inputs import Inputs
from whyfast.nn._base.joint_inputs import JointInputs
from whyfast.nn._base.network import Network
from whyfast.nn._base.patches import channel_axis, is_columns_or_tokens, read_sizes
from whyfast.nn._base.result import TensorAttribution
from whyfast.nn._base.target_function import TargetFunction, attribution_context

_PER_SIDE, _PER_SERIES, _MAX_PASSES = 8, 64, 10**9


def occlusion(
    model: Any,
    x: Any,
    *,
    target: Any = None,
    window: Any = None,
    stride: Any = None,
    baseline: Any = None,
    output: str | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """Compute occlusion sensitivity (Zeiler and Fergus 2014).

    An element's value is the mean drop in the output over the windows that mask it. It needs no
    gradient. A last window that reaches past the edge is cut short.

    Args:
        model: A torch module, or a function of tensors.
        x: The inputs, as `saliency` takes them.
        target: The output to explain, as in `saliency`.
        window: A length for all spatial axes, one for each of them, or one for every axis of
            an input. Unless it names them, colours are hidden together and the features of a
            series one by one. By default, one column or token, an eighth of each side of an image,
            or a 64th of a series' steps.
        stride: The step between windows, in the same form. By default, 1 for columns and tokens,
            and otherwise half the window.
        baseline: What a window is filled with: a number, one input, or one for each. By default
            zeros; for tokens, the padding token or else the mean embedding. A tuple or a mapping
            of these explains several arguments, and `window` and `stride` may then be mappings.
        output: The scale to explain, as in `saliency`.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `values` have the shape of `x`.

    Examples:
        >>> import torch, whyfast as wf
        >>> wf.nn.occlusion(lambda x: x[:, 0] * x[:, 1] + x[:, 2], torch.full((1, 3), 2.0)).values
        array([[4., 4., 2.]])
    """
    with (
        attribution_context(
            "occlusion",
            model,
            x,
            batch_size,
            progress,
            target,
            output,
            embed=False,
            reference=("baseline", baseline),
        ) as target_fn,
        torch.no_grad(),
    ):
        inputs, windows = target_fn.inputs, _make_windows(target_fn.network, window, stride)
        if (passes := len(inputs) * len(windows)) > _MAX_PASSES:
            raise CostError(f"This would take {passes:,} passes. Pass a longer stride.")
        baselines = target_fn.baseline(baseline)
        target_fn.network.expect_passes(len(windows))
        predictions, values = target_fn.predictions(), []
        for rows, batches in target_fn.network.batcher.grid(len(inputs), len(windows)):
            occluder = _Occluder(
                target_fn, rows, inputs.to_model(baselines[rows]), predictions[rows]
            )
            drops = []
            for batch in batches:
                drops.append(occluder.score_drops(windows.masks(batch)))
                target_fn.advance(drops[-1].numel() / len(windows))
            values.append(windows.means(torch.cat(drops, dim=1)))
        return target_fn.attribution("occlusion", values, predictions)


def _make_windows(network: Network, window: Any, stride: Any) -> "_Windows | _JointWindows":
    inputs = network.inputs
    if not isinstance(inputs, JointInputs):
        return _Windows.of(inputs, window, stride)
    options = (per_argument(network, window, "window"), per_argument(network, stride, "stride"))
    return _JointWindows([*map(_Windows.of, inputs.members, *options)])


@dataclass(frozen=True)
class _Windows:
    """The windows over an input. Each list has an entry for each axis."""

    shape: list[int]
    size: list[int]
    stride: list[int]
    counts: list[int]
    device: torch.device

    @classmethod
    def of(cls, inputs: Inputs, window: Any, stride: Any) -> "_Windows":
        shape, is_list = list(inputs.shape), is_columns_or_tokens(inputs)
        parts = _PER_SIDE if inputs.time_axis is None else _PER_SERIES
        size = read_sizes(
            "window", window, inputs, lambda axis: 1 if is_list else -(-shape[axis] // parts)
        )
        if any(length > side for length, side in zip(size, shape, strict=True)):
            raise InputError(f"window is {tuple(size)}, but an input has shape {tuple(shape)}.")
        strides = read_sizes(
            "stride", stride, inputs, lambda axis: 1 if is_list else -(-size[axis] // 2)
        )
        steps, counts = [], []
        for axis, (side, length, step) in enumerate(zip(shape, size, strides, strict=True)):
            # If the window takes channels one by one, a stride that spans them follows it.
            spans_channels = step == side and axis == channel_axis(shape, inputs)
            if length < min(step, side) and not spans_channels:
                raise InputError(
                    f"stride {tuple(strides)} would skip cells between windows of {tuple(size)}. "
                    "Keep it within the window."
                )
            steps.append(min(step, length))
            counts.append(-(-(side - length) // steps[-1]) + 1)
        return cls(shape, size, steps, counts, inputs.device)

    def __len__(self) -> int:
        return math.prod(self.counts)

    def masks(self, batch: slice) -> Tensor:
        """Return the masks of some windows, in a shape that broadcasts to (windows, ...)."""
        indices = torch.arange(batch.start, batch.stop, device=self.device)
        ones = [1] * len(self.shape)
        spans = [torch.ones(len(indices), *ones, dtype=torch.bool, device=self.device)]
        for axis, count in enumerate(self.counts):
            if count > 1:
                starts = indices // math.prod(self.counts[axis + 1 :]) % count * self.stride[axis]
                offsets = torch.arange(self.shape[axis], device=self.device) - starts[:, None]
                inside = (offsets >= 0) & (offsets < self.size[axis])
                spans.append(
                    inside.view(len(indices), *ones[:axis], self.shape[axis], *ones[axis + 1 :])
                )
        return reduce(torch.logical_and, spans)

    def means(self, drops: Tensor) -> Tensor:
        """Return each element's mean over the (m, windows) drops of the windows that cover it."""
        means = drops.cpu().view(len(drops), *self.counts)
        for axis, count in enumerate(self.counts):
            size, stride = self.size[axis], self.stride[axis]
            if count > 1 and size > 1:
                # The windows over an element are consecutive, so running sums give their total.
                positions = torch.arange(self.shape[axis], device="cpu")
                first = ((positions - size) // stride + 1).clamp(min=0)
                end = (positions // stride + 1).clamp(max=count)
                sums = means.movedim(axis + 1, -1).cumsum(-1, dtype=torch.float64)
                sums = torch.nn.functional.pad(sums, (1, 0))
                means = ((sums[..., end] - sums[..., first]) / (end - first)).movedim(-1, axis + 1)
        return means.expand(len(drops), *self.shape)


@dataclass(frozen=True)
class _JointWindows:
    """The windows of several arguments, in order. Its methods are those of `_Windows`."""

    members: list[_Windows]

    def __len__(self) -> int:
        return sum(map(len, self.members))

    def masks(self, batch: slice) -> Tensor:
        blocks, first = [], 0
        for windows in self.members:
            start, stop = (
                min(max(end - first, 0), len(windows)) for end in (batch.start, batch.stop)
            )
            masks = windows.masks(slice(start, stop)).expand(stop - start, *windows.shape)
            blocks.append(masks.reshape(stop - start, math.prod(windows.shape)))
            first += len(windows)
        return torch.block_diag(*blocks)

    def means(self, drops: Tensor) -> Tensor:
        pairs = zip(self.members, drops.split([*map(len, self.members)], dim=1), strict=True)
        means = [windows.means(part.contiguous()) for windows, part in pairs]
        return torch.cat([part.reshape(len(drops), -1) for part in means], dim=1)


class _Occluder:
    """Scores a block of inputs with windows replaced by their baselines."""

    def __init__(
        self, target_fn: TargetFunction, rows: slice, baselines: Tensor, scores: Tensor
    ) -> None:
        self._target_fn, self._scores = target_fn, scores[:, None]
        self._x, self._baselines = target_fn.inputs.take(rows)[:, None], baselines[:, None]
        self._rows = torch.arange(rows.start, rows.stop, device=scores.device)
        differs = self._x != self._baselines
        self._differs = None if bool(differs.all()) else differs

    def score_drops(self, masks: Tensor) -> Tensor:
        """Return the drop in each input's score under each mask, (m, masks)."""
        masked = torch.where(masks, self._baselines, self._x).flatten(0, 1)
        rows = self._rows[:, None].expand(-1, len(masks)).flatten()
        if self._differs is None:
            return self._scores - self._target_fn.scores(masked, rows).view(-1, len(masks))
        changes = (masks & self._differs).flatten(2).any(dim=2).flatten()
        scores = self._scores.repeat(1, len(masks))
        if len(changed := changes.nonzero()[:, 0]):
            scores.view(-1)[changed] = self._target_fn.scores(masked[changed], rows[changed]).to(
                scores
            )
        return self._scores - scores
