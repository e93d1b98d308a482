"""DeepLIFT and DeepSHAP: attributing the output's difference from references to the input.

Of inputs and references, the more numerous run in batches and keep their graph. The others run one
at a time and broadcast against a batch. A pair of an input and a reference then costs one backward
pass, a quarter of the cost of running both forward and backward.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from whyfast.errors import InputError, ModelError
from whyfast.nn._backprop.deeplift_rules import DeepLiftTape
from whyfast.nn._backprop.graph import track
from whyfast.nn._backprop.op_interception import check_not_torchscript
from whyfast.nn._base.autograd import gradient
from whyfast.nn._base.baselines import Role
from whyfast.nn._base.inputs import Rows
from whyfast.nn._base.layers import LayerLike
from whyfast.nn._base.result import TensorAttribution
from whyfast.nn._base.target_function import TargetFunction, attribution_context

_MAX_RELATIVE_GAP = 0.01
"""The allowed completeness error, relative to the terms. Accelerators round to about 1e-3."""


def deeplift(
    model: Any,
    x: Any,
    *,
    target: Any = None,
    baseline: Any = None,
    background: Any = None,
    layer: LayerLike | None = None,
    output: str | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """Compute DeepLIFT with the rescale rule (Shrikumar et al. 2017). The values add up exactly.

    Args:
        model: A torch module, or a function of tensors.
        x: The inputs, as `saliency` takes them.
        target: The output to explain, as in `saliency`.
        baseline: A number, one input, or one for each, as in `integrated_gradients`.
        background: In place of a baseline, (m, ...) references, as in `deep_shap`.
        layer: Stop at this layer's output. For tokens it is by default the embedding.
        output: The scale to explain, as in `saliency`.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `values` have the shape of `x`, and sum to `predictions - base_values`.

    Raises:
        ModelError: The model uses an operation that has no rule.

    Examples:
        >>> import torch, whyfast as wf
        >>> x = torch.tensor([[3.0, 1.0]])
        >>> wf.nn.deeplift(lambda x: (x.sum(dim=1) - 2).relu(), x).values
        array([[1.5, 0.5]])
    """
    if baseline is not None and background is not None:
        raise InputError("Pass baseline or background, not both.")
    reference: tuple[Role, Any] = (
        ("baseline", baseline) if background is None else ("background", background)
    )
    with attribution_context(
        "DeepLIFT", model, x, batch_size, progress, target, output, layer, reference
    ) as target_fn:
        if background is None:
            explainer = DeepLift(target_fn, target_fn.baseline(baseline), is_paired=True)
        else:
            explainer = DeepLift(target_fn, target_fn.background(background))
        return target_fn.attribution(
            "deeplift" if background is None else "deep_shap",
            explainer.attribute()[:, 0],
            explainer.predictions[:, 0],
            base_values=explainer.base_values[:, 0],
        )


def deep_shap(
    model: Any,
    x: Any,
    *,
    background: Any,
    target: Any = None,
    layer: LayerLike | None = None,
    output: str | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """Compute DeepSHAP: DeepLIFT, averaged over a background (Lundberg and Lee 2017).

    Args:
        model: A torch module, or a function of tensors.
        x: The inputs, as `saliency` takes them.
        background: The references, (m, ...). A tuple or a mapping of them explains several
            arguments together.
        target: The output to explain, as in `saliency`.
        layer: Stop at this layer's output. For tokens it is by default the embedding.
        output: The scale to explain, as in `saliency`.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `values` have the shape of `x`. Its `base_values` are the background's
        mean output.
    """
    if background is None:
        raise InputError("background must be references, (m, ...). For one, use deeplift.")
    options: dict[str, Any] = {"layer": layer, "batch_size": batch_size, "progress": progress}
    return deeplift(model, x, background=background, target=target, output=output, **options)


@dataclass
class _Record:
    """A recorded forward pass of some points, and its (m, outputs) outputs."""

    tape: DeepLiftTape
    points: Tensor
    outputs: Tensor


class DeepLift:
    """The mean of DeepLIFT over references, for k outputs of each of n inputs.

    Args:
        target_fn: The function to explain.
        references: Values of the main input, (m, ...).
        targets: The (n, k) outputs to explain. By default, the target of `target_fn`.
        is_paired: Whether each input has only the reference in its own row.

    Attributes:
        predictions: The (n, k) outputs for the inputs, once `attribute` has run.
        base_values: Their (n, k) means for the references.
    """

    def __init__(
        self,
        target_fn: TargetFunction,
        references: Tensor,
        targets: Tensor | None = None,
        *,
        is_paired: bool = False,
    ) -> None:
        is_single = is_paired and references.stride(0) == 0
        self._target_fn, self._is_paired = target_fn, is_paired and not is_single
        self._references = references[:1] if is_single else references
        self._n_refs = 1 if is_paired else len(references)
        self._targets = (
            target_fn.targets[:, None] if targets is None else targets.to(target_fn.targets)
        )
        # Otherwise a reference's pass depends on the input, whose other arguments it borrows.
        self._is_shared = target_fn.point_layer is None and not target_fn.inputs.held_keys
        self._can_broadcast = True
        self.predictions = target_fn.zeros(self._targets.shape[1])
        self.base_values = target_fn.zeros(self._targets.shape[1])

    def attribute(self, *, check: bool = True) -> Tensor:
        """Return the (n, k, ...) values on the CPU. With `check`, raise unless they add up."""
        target_fn, (count, n_targets) = self._target_fn, self._targets.shape
        target_fn.network.expect_passes(1 + self._n_refs * n_targets)
        shape = target_fn.inputs.shape
        if target_fn.point_layer is not None and count:
            shape = target_fn.sum_embedded(target_fn.points(slice(1))).shape[1:]
        values = torch.zeros(count, n_targets, *shape, dtype=self.predictions.dtype, device="cpu")
        by_reference = count < self._n_refs
        check_not_torchscript(target_fn.network.model)
        for rows, inputs, references in self._by_reference() if by_reference else self._by_input():
            batched, single = (references, inputs) if by_reference else (inputs, references)
            batched.tape.pair(single.tape, is_reused=n_targets > 1)
            deltas = inputs.points.detach() - references.points.detach()
            pairs = deltas.shape[0]
            targets = self._targets[rows].expand(pairs, -1)
            starts = references.outputs.detach().expand(pairs, -1).gather(1, targets)
            self.base_values[rows].add_(
                starts.sum(0, dtype=values.dtype) if by_reference else starts
            )
            for i, target in enumerate(targets.split(1, dim=1) if n_targets > 1 else [targets]):
                multipliers = gradient(
                    batched.outputs.gather(1, target), batched.points, retain_graph=True
                )
                terms = target_fn.sum_embedded(multipliers * deltas)
                terms = terms.sum(0, dtype=values.dtype) if by_reference else terms
                values[rows, i].add_(terms.cpu())
            target_fn.advance(pairs / self._n_refs)
        if self._n_refs > 1:
            values /= self._n_refs
            self.base_values /= self._n_refs
        if check and count:
            self._check_completeness(values.flatten(2))
        return values

    def _by_input(self) -> Iterator[tuple[slice, _Record, _Record]]:
        """Yield batches of inputs, each paired with one reference after another."""
        target_fn = self._target_fn
        for rows in target_fn.network.batches():
            inputs = self._check_rules(self._record_inputs(rows, rows))
            for i in range(self._n_refs):
                reference = self._references[rows if self._is_paired else slice(i, i + 1)]
                record = None
                if self._is_shared and not self._is_paired:
                    record = self._record_single(
                        inputs, partial(self._record, target_fn.points(rows, reference), rows)
                    )
                if record is None:
                    reference = reference.expand(len(inputs.points), *reference.shape[1:])
                    record = self._record(target_fn.points(rows, reference), rows)
                yield rows, inputs, record

    def _by_reference(self) -> Iterator[tuple[slice, _Record, _Record]]:
        """Yield batches of references, each paired with one input after another."""
        target_fn = self._target_fn
        for batch in target_fn.network.batcher.batches(self._n_refs):
            references = None
            for i in range(len(target_fn.inputs)):
                row, copies = slice(i, i + 1), torch.full((batch.stop - batch.start,), i)
                if references is None or not self._is_shared:
                    points = target_fn.points(copies, self._references[batch])
                    references = self._check_rules(self._record(points, copies))
                record = self._record_single(references, partial(self._record_inputs, row, row))
                yield row, record or self._record_inputs(row, copies), references

    def _record_inputs(self, rows: slice, copies: Rows) -> _Record:
        """Record the inputs at `copies`, which are those at `rows`, perhaps repeated."""
        record = self._record(self._target_fn.points(copies), copies)
        outputs = record.outputs.detach()[: rows.stop - rows.start]
        self._target_fn.set_default_targets(outputs, rows)
        self.predictions[rows] = outputs.gather(1, self._targets[rows])
        return record

    def _record(self, points: Tensor, rows: Rows) -> _Record:
        points = track(points)
        with DeepLiftTape() as tape:
            return _Record(tape, points, self._target_fn.outputs(points, rows))

    def _check_rules(self, record: _Record) -> _Record:
        record.tape.check_graph(record.outputs)
        return record

    def _record_single(self, batched: _Record, record: Callable[[], _Record]) -> _Record | None:
        """Record one point, or return None if its pass does not broadcast against the batch's.

        That happens if the model squeezes the batch axis, or merges it with another, such as heads.
        """
        if self._can_broadcast:
            with suppress(RuntimeError, IndexError):
                if batched.tape.can_pair((single := record()).tape):
                    return single
        self._can_broadcast = False
        return None

    def _check_completeness(self, values: Tensor) -> None:
        ends, starts = self.predictions.cpu().numpy(), self.base_values.cpu().numpy()
        gaps = abs(values.sum(dim=2).numpy() - (ends - starts))
        magnitudes, terms = abs(ends) + abs(starts), torch.linalg.vector_norm(values, dim=2).numpy()
        # Outputs near zero carry the rounding of the terms that cancel in them. The cap keeps huge
        # terms from hiding a real error.
        magnitudes += terms.clip(max=10 * magnitudes.max())
        tolerance = max(_MAX_RELATIVE_GAP, 16 * torch.finfo(self._target_fn.inputs.dtype).eps)
        is_off = ~(gaps <= tolerance * magnitudes + 1e-5).all(axis=1)
        if is_off.any():
            row = int(is_off.argmax())
            raise ModelError(
                f"DeepLIFT's values for x[{row}] miss their sum by {gaps[row].max():.3g}. The "
                "input and the model's output must be finite, and the model must not draw random "
                "numbers, mix its inputs, or detach, round or index by what it computes from them. "
                "If rounding is the cause, another reference or float64 helps."
            )
