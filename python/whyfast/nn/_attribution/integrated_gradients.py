"""Integrated gradients and expected gradients: path attributions that satisfy completeness."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from whyfast._base.typing import Floats, Integers
from whyfast._base.validation import check_float, check_int, check_seed
from whyfast.nn._attribution import quadrature
from whyfast.nn._base.attribution_layer import AttributionLayer
from whyfast.nn._base.autograd import gradient
from whyfast.nn._base.baselines import Role
from whyfast.nn._base.inputs import as_array, take_rows, to_host
from whyfast.nn._base.layers import LayerLike
from whyfast.nn._base.result import TensorAttribution
from whyfast.nn._base.sampling import (
    MIN_CONVERGED_SAMPLES,
    RunningMean,
    assign_rounds,
    never_varied,
    row_bits,
)
from whyfast.nn._base.target_function import TargetFunction, attribution_context

_BLOCK_ELEMENTS = (2**20, 2**23)
"""On a CPU and on an accelerator, the elements integrated together, each with a sum per panel."""

_MAX_STANDARD_ERRORS = 6
"""The standard errors by which a sampled sum may be off. By chance, 1 in 2,000 is off by more."""


def integrated_gradients(
    model: Any,
    x: Any,
    *,
    target: Any = None,
    baseline: Any = None,
    layer: LayerLike | None = None,
    tolerance: float = 0.01,
    max_steps: int = 4096,
    steps: int | None = None,
    output: str | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """Compute integrated gradients (Sundararajan et al. 2017).

    The gradient is integrated along the line from a baseline to the input. Each input's steps are
    refined until its values add up to the change in the output.

    Args:
        model: A torch module, or a function of tensors.
        x: The inputs, as `saliency` takes them.
        target: The output to explain, as in `saliency`.
        baseline: A number, one input, or one for each. By default zeros; for tokens, the padding
            token or else the mean embedding. A tuple or a mapping of these explains several
            arguments together.
        layer: Integrate between this layer's outputs for the baseline and for the input. For
            tokens it is by default the embedding.
        tolerance: The allowed completeness error, as a fraction of the change in the output.
        max_steps: The maximum number of gradients for an input.
        steps: Take this many Gauss-Legendre steps instead, with no refinement.
        output: The scale to explain, as in `saliency`.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `values` have the shape of `x`. Its `gaps` are the completeness errors,
        and `converged` tells where they are within the tolerance. Its `standard_errors` are rough
        estimates of the integration error, and NaN for an input that has not converged.

    Examples:
        >>> import torch, whyfast as wf
        >>> x = torch.tensor([[2.0, 3.0]])
        >>> wf.nn.integrated_gradients(lambda x: x[:, 0] * x[:, 1], x).values.round(4)
        array([[3., 3.]])
    """
    tolerance = check_float("tolerance", tolerance, 0)
    max_steps = check_int("max_steps", max_steps, quadrature.PANELS + 1, 10**6)
    steps = None if steps is None else check_int("steps", steps, 1, 10**4)
    reference: tuple[Role, Any] = ("baseline", baseline)
    with attribution_context(
        "integrated gradients", model, x, batch_size, progress, target, output, layer, reference
    ) as target_fn:
        baselines, predictions = target_fn.baseline(baseline), target_fn.predictions()
        target_fn.network.expect_passes(steps or 2 * quadrature.PANELS)
        base_values, values, errors = target_fn.zeros(), [], []
        converged = np.empty(len(predictions), bool)
        for rows in _blocks(target_fn):
            ends, starts = target_fn.points(rows), target_fn.points(rows, baselines[rows])
            with torch.no_grad():
                base_values[rows] = target_fn.scores(starts, rows)
            paths = _make_paths(target_fn, rows, starts, ends, base_values[rows], predictions[rows])
            max_gaps = paths.max_gaps(tolerance, torch.finfo(ends.dtype).eps)
            totals = predictions.new_zeros(len(ends), ends[0].numel())
            if steps is None:
                panel_gaps = quadrature.integrate_adaptive(paths, max_gaps, max_steps, totals)
            else:
                quadrature.integrate_gauss_legendre(paths, steps, totals)
                panel_gaps = np.zeros(len(ends))
            gaps = as_array(totals.sum(dim=1)) - (paths.ends - paths.starts)
            converged[rows] = np.abs(gaps) <= max_gaps
            values.append(to_host(target_fn.sum_embedded(totals.view(ends.shape))))
            error_norms = np.maximum(np.abs(gaps), panel_gaps)
            error_norms *= error_norms > paths.max_gaps(0, torch.finfo(ends.dtype).eps)
            errors.append(_split_errors(np.where(converged[rows], error_norms, np.nan), values[-1]))
            target_fn.advance(len(ends))
        return target_fn.attribution(
            "integrated_gradients",
            values,
            predictions,
            base_values=base_values,
            standard_errors=errors,
            converged=converged,
        )


def expected_gradients(
    model: Any,
    x: Any,
    *,
    background: Any,
    target: Any = None,
    samples: int = 200,
    layer: LayerLike | None = None,
    output: str | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """Compute expected gradients, also known as GradientSHAP (Erion et al. 2021).

    They are integrated gradients, averaged over a background of baselines. Each sample takes one
    baseline and one point on its path. The baselines are used in rotation, and the points are
    stratified. With as many samples as baselines, a linear network is exact.

    Args:
        model: A torch module, or a function of tensors.
        x: The inputs, as `saliency` takes them.
        background: The baselines, (m, ...). A tuple or a mapping of them explains several
            arguments together.
        target: The output to explain, as in `saliency`.
        samples: The number of gradients for each input.
        layer: Integrate between this layer's outputs. For tokens it is by default the embedding.
        output: The scale to explain, as in `saliency`.
        seed: The seed of the draws.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `values` and `standard_errors` have the shape of `x`. Its
        `base_values` are the mean output over the whole background. An input has `converged` if
        every baseline was drawn, and its values add up within their errors.
    """
    samples, seed = check_int("samples", samples, 1, 10**7), check_seed(seed)
    reference: tuple[Role, Any] = ("background", background)
    with attribution_context(
        "expected gradients", model, x, batch_size, progress, target, output, layer, reference
    ) as target_fn:
        baselines, predictions = target_fn.background(background), target_fn.predictions()
        estimate = sample_expected_gradients(
            target_fn, baselines, target_fn.targets[:, None], samples, seed
        )
        base_values = target_fn.mean_scores(baselines)
        errors, is_consistent = estimate.check_completeness(
            predictions[:, None], base_values[:, None], differs_from_baselines(target_fn, baselines)
        )
        return target_fn.attribution(
            "expected_gradients",
            estimate.values[:, 0],
            predictions,
            base_values=base_values,
            standard_errors=errors[:, 0],
            converged=as_array(is_consistent[:, 0])
            & (samples >= max(len(baselines), MIN_CONVERGED_SAMPLES)),
            seed=seed,
        )


class _Estimate(NamedTuple):
    """Expected gradients of k outputs for n inputs, on the CPU.

    Attributes:
        values: (n, k, ...).
        errors: Their standard errors, from the spread between rounds alone.
        total_errors: The standard errors of their sums, (n, k).
    """

    values: Tensor
    errors: Tensor
    total_errors: Tensor

    def check_completeness(
        self, ends: Tensor, starts: Tensor, differs: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return errors corrected by the known sums, and whether those sums are met, (n, k).

        Samples can all miss a rare baseline or a short stretch of a path, and then agree on a wrong
        value. The sum shows what they missed. So a value's error is at least the sum's gap if it
        never varied, or if sampling does not account for that gap.

        Args:
            ends: The outputs of the inputs, (n, k).
            starts: Their means over the background.
            differs: Whether each element differs from any baseline, (n, ...); None if unknown.
        """
        ends, starts = (outputs.to(self.values) for outputs in (ends, starts))
        shape = (self.values.shape[2:].numel(), *ends.shape)
        values, errors = (tensor.reshape(*shape[1:], shape[0]) for tensor in self[:2])
        gaps = (values.sum(dim=2) - (ends - starts)).abs()
        magnitudes = ends.abs() + starts.abs() + values.abs().sum(dim=2)
        gaps *= gaps > 16 * torch.finfo(values.dtype).eps * magnitudes
        is_consistent = gaps <= _MAX_STANDARD_ERRORS * self.total_errors
        is_doubtful = never_varied(values, errors) | ~is_consistent[..., None]
        if differs is not None:
            is_doubtful &= differs.reshape(len(values), 1, shape[0]).cpu()
        return torch.maximum(errors, gaps[..., None] * is_doubtful).view_as(
            self.errors
        ), is_consistent


def differs_from_baselines(target_fn: TargetFunction, baselines: Tensor) -> Tensor | None:
    """Return whether each input element differs from any baseline; None for a hidden layer."""
    if type(target_fn.point_layer) is AttributionLayer:
        return None
    x = target_fn.inputs.main
    low, high = (bound.to(x.device) for bound in (baselines.amin(dim=0), baselines.amax(dim=0)))
    return (x != low) | (x != high)


def sample_expected_gradients(
    target_fn: TargetFunction, baselines: Tensor, targets: Tensor, samples: int, seed: int
) -> _Estimate:
    """Estimate expected gradients for (n, k) outputs, which share each sample's forward pass."""
    target_fn.network.expect_passes(samples * targets.shape[1])
    sampler, like, estimates = _PathSampler(len(baselines), samples, seed), target_fn.zeros(), []
    total_errors = torch.empty(targets.shape, dtype=like.dtype, device="cpu")
    for rows, batches in target_fn.network.batcher.grid(len(target_fn.inputs), samples):
        ends = target_fn.points(rows)
        means = [RunningMean(sampler.weights, sampler.rounds, like) for _ in targets.T]
        bits = row_bits(target_fn.inputs, rows, seed, 2)
        for batch in batches:
            ids, alphas = sampler.draw(batch, bits)
            indices = torch.arange(rows.start, rows.stop).repeat(len(ids))
            starts = target_fn.points(indices, take_rows(baselines, torch.from_numpy(ids.ravel())))
            deltas = (ends - starts.unflatten(0, ids.shape)).flatten(0, 1)
            points = _path_points(starts, deltas, alphas.ravel()).requires_grad_()
            scores = target_fn.outputs(points, indices).gather(1, take_rows(targets, indices))
            for mean, score in zip(means, scores.T, strict=True):
                terms = deltas * gradient(score, points, retain_graph=mean is not means[-1])
                mean.add(batch, target_fn.sum_embedded(terms).unflatten(0, ids.shape))
            target_fn.advance(ids.size / samples)
        estimates.append(torch.stack([torch.stack(mean.result()).cpu() for mean in means], dim=2))
        total_errors[rows] = torch.stack([mean.total_errors() for mean in means], dim=1).cpu()
    empty = torch.empty(2, 0, targets.shape[1], *target_fn.inputs.shape, device="cpu")
    values, errors = torch.cat(estimates or [empty], dim=1)
    return _Estimate(values, errors, total_errors)


class _PathSampler:
    """Draws a baseline and a path position for each sample. Each input shifts both at random."""

    def __init__(self, baselines: int, samples: int, seed: int) -> None:
        generator = np.random.default_rng(seed)
        self.rounds, baseline_ids = assign_rounds(samples), np.arange(samples) % baselines
        self.weights = 1 / np.bincount(baseline_ids)[baseline_ids]
        self._order = generator.permutation(baselines)
        strata = [generator.permutation(size) for size in np.bincount(self.rounds)]
        self._alphas = np.concatenate([(s + generator.random(len(s))) / len(s) for s in strata])

    def draw(self, batch: slice, bits: Any) -> tuple[Integers, Floats]:
        """Return the (samples, m) baseline indices and path positions for inputs with `bits`."""
        count = len(self._order)
        turns = np.arange(batch.start, batch.stop)[:, None] + (bits[:, 0] % count).astype(np.intp)
        return self._order[turns % count], (self._alphas[batch, None] + bits[:, 1] / 2.0**64) % 1


def _split_errors(norms: Floats, values: Tensor) -> Tensor:
    """Return errors for (m, ...) values, given the (m,) norms of those errors.

    Half of the variance follows the values' squares, and half is shared evenly by those not 0.
    """
    squares = values.flatten(1).square()
    tiny, counts = torch.finfo(squares.dtype).tiny, squares.sign().sum(dim=1, keepdim=True)
    weights = squares / (squares.sum(dim=1, keepdim=True) + tiny)
    weights.addcdiv_(squares.sign_(), counts.clamp_(min=1)).mul_(0.5).sqrt_()
    return weights.mul_(torch.from_numpy(norms)[:, None]).view_as(values)


def _blocks(target_fn: TargetFunction) -> list[slice]:
    """Return slices of inputs that fit one batch, and whose sums take bounded memory."""
    count = len(target_fn.inputs)
    elements = target_fn.points(slice(1)).numel() if count else 1
    max_elements = _BLOCK_ELEMENTS[target_fn.inputs.device.type != "cpu"]
    size = max(min(target_fn.network.batcher.size, max_elements // elements), 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def _make_paths(
    target_fn: TargetFunction, rows: slice, starts: Tensor, ends: Tensor, low: Tensor, high: Tensor
) -> quadrature.Paths:
    deltas = ends - starts

    def integrand(paths: Integers, alphas: Floats) -> tuple[Tensor, Tensor]:
        indices = torch.as_tensor(paths, device=starts.device)
        selected = [t if len(t) == 1 else t.index_select(0, indices) for t in (starts, deltas)]
        scores, terms = _integrand(
            target_fn, indices + rows.start, selected[0], selected[1], alphas
        )
        return scores, terms.flatten(1)

    return quadrature.Paths(integrand, as_array(low), as_array(high), target_fn.network.batcher)


def _integrand(
    target_fn: TargetFunction, rows: Tensor, starts: Tensor, deltas: Tensor, alphas: Floats
) -> tuple[Tensor, Tensor]:
    """Return the scores at `starts + alphas * deltas`, and the gradients there times `deltas`."""
    scores, gradients = target_fn.gradients(_path_points(starts, deltas, alphas), rows)
    return scores, deltas * gradients


def _path_points(starts: Tensor, deltas: Tensor, alphas: Floats) -> Tensor:
    factors = torch.as_tensor(alphas).to(deltas).view(-1, *[1] * (deltas.ndim - 1))
    return torch.addcmul(starts, factors, deltas)
