"""Gradient attributions: saliency maps, gradient × input and SmoothGrad."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from whyfast._base.validation import check_choice, check_float, check_int, check_seed
from whyfast.errors import InputError
from whyfast.nn._base.inputs import Inputs, as_array, to_device, to_host
from whyfast.nn._base.layers import LayerLike
from whyfast.nn._base.patches import channel_axis
from whyfast.nn._base.per_channel import read_per_channel
from whyfast.nn._base.result import TensorAttribution
from whyfast.nn._base.sampling import (
    MIN_CONVERGED_SAMPLES,
    RunningMean,
    assign_rounds,
    never_varied,
    row_bits,
)
from whyfast.nn._base.target_function import TargetFunction, attribution_context

_Kind = Literal["signed", "absolute", "squared"]

_KINDS: dict[str, Callable[[Tensor], Tensor]] = {
    "signed": lambda gradients: gradients,
    "absolute": torch.abs,
    "squared": torch.square,
}
_NOISE_BLOCK_ELEMENTS, _N_OFFSETS = 2**13, 256


def saliency(
    model: Any,
    x: Any,
    *,
    target: Any = None,
    kind: _Kind | None = None,
    layer: LayerLike | None = None,
    output: str | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """Compute a saliency map: the output's gradient at the input (Simonyan et al. 2014).

    Args:
        model: A torch module, a function of tensors, a Hugging Face pipeline, or a pair
            (model, tokenizer).
        x: The inputs, (n, ...): a tensor, an array, a numeric frame, a list of frames that are
            series, a tuple or a mapping of the model's arguments, or what a tokenizer returns.
            With a tokenizer, also strings, which get a value for each word.
        target: An output's index or label, one for each input, a `Unit`, or a function from what
            the model returns to a number for each input. By default, each input's top output. A
            language model's outputs are the possible next tokens.
        kind: Whether to keep the gradient's sign, or to take its absolute value or its square.
            By default "signed", but "absolute" for tokens.
        layer: Explain in terms of this layer's output instead. For tokens it is by default the
            embedding, and a token's value is the sum over its embedding.
        output: "raw" for the model's own output, "probability" or "log_probability". By default
            "raw", but "log_probability" for a language model.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `values` have the shape of `x`.

    Examples:
        >>> import torch, whyfast as wf
        >>> wf.nn.saliency(lambda x: x[:, 0] * x[:, 1], torch.tensor([[2.0, 3.0]])).values
        array([[3., 2.]])
    """
    with attribution_context(
        "saliency", model, x, batch_size, progress, target, output, layer
    ) as target_fn:
        transform = _KINDS[_resolve_kind(target_fn.inputs, kind)]
        return _from_gradients(target_fn, "saliency", lambda _, gradients: transform(gradients))


def gradient_x_input(
    model: Any,
    x: Any,
    *,
    target: Any = None,
    layer: LayerLike | None = None,
    output: str | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """Compute gradient × input: each input element times the output's gradient for it.

    Args:
        model: A torch module, or a function of tensors.
        x: The inputs, as `saliency` takes them.
        target: The output to explain, as in `saliency`.
        layer: Explain in terms of this layer's output. For tokens it is by default the embedding.
        output: The scale to explain, as in `saliency`.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `values` have the shape of `x`.
    """
    with attribution_context(
        "gradient × input", model, x, batch_size, progress, target, output, layer
    ) as target_fn:
        return _from_gradients(target_fn, "gradient_x_input", torch.mul)


def smoothgrad(
    model: Any,
    x: Any,
    *,
    target: Any = None,
    kind: _Kind | None = None,
    samples: int = 50,
    noise: float = 0.15,
    sigma: Any = None,
    layer: LayerLike | None = None,
    output: str | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """Compute SmoothGrad: the mean saliency under Gaussian noise (Smilkov et al. 2017).

    Signed values use antithetic pairs of noise, which cancel the odd part of its effect.

    Args:
        model: A torch module, or a function of tensors.
        x: The inputs, as `saliency` takes them.
        target: The output to explain, as in `saliency`.
        kind: Whether to average the gradients, their absolute values or their squares. The
            default is that of `saliency`.
        samples: The number of noisy copies of each input.
        noise: The noise's standard deviation, as a fraction of each input's range.
        sigma: That deviation itself, in place of `noise`: a number, or one for each channel or
            element.
        layer: Add the noise to this layer's output, and explain in its terms.
        output: The scale to explain, as in `saliency`.
        seed: The seed of the noise.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `values` and `standard_errors` have the shape of `x`. An error is NaN
        where no draw changed the gradient, since a further one might.
    """
    samples, seed = check_int("samples", samples, 1, 10**7), check_seed(seed)
    noise = check_float("noise", noise, 0)
    with attribution_context(
        "SmoothGrad", model, x, batch_size, progress, target, output, layer
    ) as target_fn:
        kind = _resolve_kind(target_fn.inputs, kind)
        copies = 2 if kind == "signed" and samples > 3 else 1
        rounds = assign_rounds(-(-samples // copies)).repeat(copies)[:samples]
        predictions, estimates = target_fn.predictions(), []
        converged = np.empty(len(predictions), bool)
        target_fn.network.expect_passes(samples)
        for rows, batches in target_fn.network.batcher.grid(len(target_fn.inputs), samples):
            points = target_fn.points(rows)
            mean = RunningMean(np.ones(samples), rounds, predictions)
            scales = _noise_std(points, noise, sigma, target_fn.inputs)
            noises = _Noise(points, row_bits(target_fn.inputs, rows, seed, 1)[:, 0], seed, copies)
            indices = torch.arange(rows.start, rows.stop)
            for batch in batches:
                count = batch.stop - batch.start
                noisy = torch.addcmul(points, noises.take(count), scales).flatten(0, 1)
                gradients = target_fn.gradients(noisy, indices.repeat(count))[1]
                mean.add(
                    batch, target_fn.sum_embedded(_KINDS[kind](gradients)).unflatten(0, (count, -1))
                )
                target_fn.advance(len(noisy) / samples)
            means, stderr = mean.result()
            is_noisy = (scales != 0).expand_as(points).flatten(1).any(dim=1)
            is_unknown = never_varied(means, stderr) & is_noisy.view(-1, *[1] * (means.ndim - 1))
            has_varied = ~is_unknown.flatten(1).all(dim=1) & (samples >= MIN_CONVERGED_SAMPLES)
            converged[rows] = as_array(has_varied | ~is_noisy)
            estimates.append([to_host(means), to_host(stderr.masked_fill_(is_unknown, torch.nan))])
        values, errors = [pair[0] for pair in estimates], [pair[1] for pair in estimates]
        return target_fn.attribution(
            "smoothgrad",
            values,
            predictions,
            standard_errors=errors,
            converged=converged,
            seed=seed,
        )


def _resolve_kind(inputs: Inputs, kind: _Kind | None) -> _Kind:
    if kind is None:
        # A layer norm ignores a shift of a whole embedding, so its signed gradients sum to zero.
        return "absolute" if inputs.is_tokens else "signed"
    check_choice("kind", kind, _KINDS)
    return kind


def _from_gradients(
    target_fn: TargetFunction, method: str, combine: Callable[[Tensor, Tensor], Tensor]
) -> TensorAttribution:
    predictions, values = target_fn.zeros(), []
    target_fn.network.expect_passes(1)
    for rows in target_fn.network.batches():
        points = target_fn.points(rows)
        predictions[rows], gradients = target_fn.gradients(points, rows, set_targets=True)
        values.append(to_host(target_fn.sum_embedded(combine(points, gradients))))
        target_fn.advance(len(points))
    return target_fn.attribution(method, values, predictions)


def _noise_std(points: Tensor, noise: float, sigma: Any, inputs: Inputs) -> Tensor:
    """Return the noise's standard deviations, in a shape that broadcasts to the points."""
    if sigma is None:
        low, high = points.flatten(1).aminmax(dim=1)
        # A constant input, such as a table of one column, has no range, so use its magnitude.
        value_range = torch.where(high > low, high - low, high.abs())
        return (noise * value_range).view(-1, *[1] * (points.ndim - 1))
    shape = points.shape[1:]
    deviations = read_per_channel("sigma", sigma, shape, channel_axis(shape, inputs)).to(points)
    if not bool(((deviations >= 0) & deviations.isfinite()).all()):
        raise InputError("sigma must be finite and not negative.")
    return deviations


class _Noise:
    """An endless stream of standard normal noise. With two copies, it is antithetic.

    Each sample is a little longer than a point, and each point reads it from an offset that depends
    on its input. Inputs thus get different noise without a generator for each. Samples are drawn in
    blocks whose size depends only on the shape, so the batch size does not change them.
    """

    def __init__(self, points: Tensor, keys: NDArray[np.uint64], seed: int, copies: int) -> None:
        self._generator = torch.Generator(points.device).manual_seed(seed)
        self._points, self._copies, self._size = points, copies, points.shape[1:].numel()
        self._offsets = to_device((keys % _N_OFFSETS).astype(np.intp), points.device)
        self._unused = points.new_empty(0, self._size + _N_OFFSETS)

    def take(self, count: int) -> Tensor:
        """Return the next `count` samples for each point, (count, m, ...)."""
        blocks, width = [self._unused], self._unused.shape[1]
        shape = (max(_NOISE_BLOCK_ELEMENTS // width, 1), width)
        for _ in range(len(self._unused), count, self._copies * shape[0]):
            block = torch.randn(shape, generator=self._generator, device=self._unused.device)
            blocks += [
                block if self._copies == 1 else torch.hstack([block, -block]).view(-1, width)
            ]
        drawn = torch.cat(blocks).to(self._unused)
        self._unused = drawn[count:]
        windows = drawn[:count].unfold(1, self._size, 1)
        return windows[:, self._offsets].view(count, *self._points.shape)
