"""Grad-CAM: where in an image the channels that raise an output are active."""

from typing import Any

import torch
from torch import Tensor

from whyfast.errors import InputError
from whyfast.nn.autograd import gradient
from whyfast.nn.inputs import as_array
from whyfast.nn.layers import Layer, LayerLike
from whyfast.nn.network import Network
from whyfast.nn.patches import resized
from whyfast.nn.question import asking
from whyfast.results.nn.attribution import TensorAttribution

_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


def grad_cam(
    model: Any,
    x: Any,
    *,
    target: Any = None,
    layer: LayerLike | None = None,
    counterfactual: bool = False,
    output: str = "raw",
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """A layer's channels, weighted by their mean gradients and rectified (Selvaraju et al. 2017).

    Args:
        model: A convolutional torch module.
        x: The inputs, (n, channels, ...), with one to three axes of positions.
        target: The output to explain, as in `saliency`.
        layer: The layer whose channels are weighted. By default, the last convolution that runs
            and keeps positions apart.
        counterfactual: Negate the output, to show the regions that speak against it.
        output: "raw" for the model's own output, or "probability".
        batch_size: The most inputs in one pass. By default, it is measured.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `coarse` has the map at the layer's resolution, (n, ...), and whose
        `values` have it interpolated to the shape of `x`, the same in each channel.
    """
    with asking(
        "Grad-CAM",
        model,
        x,
        target=target,
        output=output,
        embed=False,
        batch_size=batch_size,
        progress=progress,
    ) as question:
        network, inputs = question.network, question.inputs
        mapped = None if layer is None else network.layer(layer)
        predictions, maps = question.tally(), []
        question.network.expect_passes(1)
        for rows in network.batches():
            mapped = mapped or _last_convolution(network)
            scores, channels = question.scores_behind(mapped, rows)
            if channels.ndim != inputs.main.ndim or not 3 <= channels.ndim <= 5:
                raise InputError(
                    f"Grad-CAM needs channels with the positions of x, {tuple(inputs.shape)}, but "
                    f"layer {mapped.name!r} gives {tuple(channels.shape[1:])}."
                )
            maps.append(_map(channels, gradient(-scores if counterfactual else scores, channels)))
            predictions[rows] = scores.detach()
            question.advance(len(scores))
        coarse = torch.cat(maps) if maps else torch.empty(0, 1, *inputs.shape[1:])
        return question.attribution(
            "counterfactual_grad_cam" if counterfactual else "grad_cam",
            resized(coarse, inputs.shape[1:]).expand(inputs.main.shape),
            predictions,
            coarse=as_array(coarse[:, 0]),
        )


def _map(channels: Tensor, gradients: Tensor) -> Tensor:
    weights = gradients.mean(dim=tuple(range(2, gradients.ndim)), keepdim=True)
    found = (weights * channels.detach()).sum(dim=1, keepdim=True).relu()
    return found.to("cpu", torch.promote_types(found.dtype, torch.float32))


def _last_convolution(network: Network) -> Layer:
    """Heads and squeeze-excitation blocks convolve a single position, and are passed over."""
    found = []

    def notice(part: torch.nn.Module, _: Any, output: Tensor) -> None:
        if output.shape[2:].numel() > 1:
            found.append(part)

    convolutions = (part for part in network.parts if isinstance(part, _CONVOLUTIONS))
    network.rehearse(part.register_forward_hook(notice) for part in convolutions)
    if not found:
        raise InputError("The model runs no convolution. Pass the layer to map as layer=.")
    return network.layer(found[-1])
