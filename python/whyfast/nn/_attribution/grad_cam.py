"""Grad-CAM: class activation maps from a layer's channels and their gradients."""

from typing import Any

import torch
from torch import Tensor

from whyfast.errors import InputError
from whyfast.nn._attribution.feature_maps import Layouts, find_last_block, reaches_only_class_tokens
from whyfast.nn._base.autograd import gradient
from whyfast.nn._base.inputs import as_array
from whyfast.nn._base.layers import Layer, LayerLike
from whyfast.nn._base.patches import channel_axis, resize_maps
from whyfast.nn._base.result import TensorAttribution
from whyfast.nn._base.target_function import attribution_context


def grad_cam(
    model: Any,
    x: Any,
    *,
    target: Any = None,
    layer: LayerLike | None = None,
    counterfactual: bool = False,
    output: str | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """Compute Grad-CAM, a class activation map (Selvaraju et al. 2017).

    A layer's channels are weighted by their mean gradients, summed, and passed through a ReLU.

    Args:
        model: A torch module: a convolutional network or a vision transformer.
        x: The inputs: series, images or volumes, (n, ...).
        target: The output to explain, as in `saliency`.
        layer: The layer whose channels are weighted. They may come first or last, or be those of a
            grid of tokens. By default, the last block whose output keeps positions.
        counterfactual: Negate the output, to show the regions that speak against it.
        output: The scale to explain, as in `saliency`.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `coarse` has the map at the layer's resolution, (n, ...), and whose
        `values` have it interpolated to the shape of `x`, the same in each channel. Its `layer`
        is the layer's name.
    """
    with attribution_context(
        "Grad-CAM", model, x, batch_size, progress, target, output, embed=False
    ) as target_fn:
        network, inputs = target_fn.network, target_fn.inputs
        colours = channel_axis(inputs.shape, inputs)
        layouts = Layouts([side for axis, side in enumerate(inputs.shape) if axis != colours])
        if len(inputs.shape) < 2 or len(layouts.sides) > 3 or inputs.is_tokens:
            raise InputError(
                "Grad-CAM needs series, images or volumes, but an input has shape "
                f"{tuple(inputs.shape)}."
            )
        mapped = None if layer is None else network.layer(layer)
        predictions, maps = target_fn.zeros(), list[Tensor]()
        network.expect_passes(1)
        for rows in network.batches():
            channels = None
            if mapped is None:
                mapped, scores, channels, gradients = find_last_block(target_fn, rows, layouts)
            if channels is None:
                with layouts.observing(
                    [] if maps else network.modules or [*mapped.module.modules()]
                ):
                    scores, channels = target_fn.scores_and_activation(mapped, rows)
                gradients = gradient(scores, channels)
            maps.append(
                _cam(mapped, channels, -gradients if counterfactual else gradients, layouts)
            )
            predictions[rows] = scores.detach()
            target_fn.advance(len(scores))
        coarse = torch.cat(maps) if maps else torch.empty(0, 1, *layouts.sides)
        fine = resize_maps(coarse, layouts.sides)
        fine = fine[:, 0] if colours is None else fine.movedim(1, colours + 1)
        return target_fn.attribution(
            "counterfactual_grad_cam" if counterfactual else "grad_cam",
            fine.expand(inputs.main.shape),
            predictions,
            coarse=as_array(coarse[:, 0]),
            layer=mapped and mapped.name,
        )


def _cam(layer: Layer, output: Tensor, gradients: Tensor, layouts: Layouts) -> Tensor:
    """Return the (m, 1, ...) maps of a layer's output."""
    channels, slopes = layouts.as_maps(output.detach()), layouts.as_maps(gradients)
    if channels is None or slopes is None:
        raise InputError(
            f"Grad-CAM needs channels with the positions of x, {layouts.sides}, but layer "
            f"{layer.name!r} gives {tuple(output.shape[1:])}."
        )
    if reaches_only_class_tokens(gradients, layouts):
        raise InputError(
            f"After layer {layer.name!r} the model reads only its class token, so the map would be "
            "blank. Choose an earlier layer, or drop layer=."
        )
    weights = slopes.mean(dim=tuple(range(2, slopes.ndim)), keepdim=True)
    cam = (weights * channels).sum(dim=1, keepdim=True).relu()
    return cam.to("cpu", torch.promote_types(cam.dtype, torch.float32))
