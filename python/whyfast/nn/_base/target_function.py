"""The scalar function that an attribution method explains: one score for each input.

Its argument is called a *point*. That is the input itself or, for tokens or with `layer=`, a
layer's output. A *reference* is a baseline or a row of a background.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyfast._base.job import open_job
from whyfast._base.torch import Link, to_log_probabilities, to_probabilities
from whyfast._base.validation import check_choice
from whyfast.errors import InputError, ModelError
from whyfast.nn._attribution.joint_result import Arguments, JointAttribution
from whyfast.nn._base.attribution_layer import AttributionLayer, EmbeddingLayers, JointLayers
from whyfast.nn._base.autograd import gradient, gradients_at
from whyfast.nn._base.baselines import (
    Role,
    argument_names,
    explained_inputs,
    read_background,
    read_baseline,
)
from whyfast.nn._base.batching import Batcher
from whyfast.nn._base.inputs import Inputs, Rows, as_array, take_rows, to_device, to_host
from whyfast.nn._base.joint_inputs import JointInputs
from whyfast.nn._base.language_model import can_generate
from whyfast.nn._base.layers import Layer, LayerLike
from whyfast.nn._base.network import Network, open_network
from whyfast.nn._base.output_activation import OutputActivation
from whyfast.nn._base.result import TensorAttribution
from whyfast.nn._base.targets import read_target
from whyfast.nn._base.tokens import embedding_layer

_MAX_CHECKED_ROWS = 8


class TargetFunction:
    """The score to explain, as a function of points. `attribution_context` makes one.

    Attributes:
        network: The network, with its inputs.
        point_layer: The layer whose output is the point; None for the input.
        layer_name: Its name, if the user chose it.
        output: The name of what is explained: "raw", "probability", "log_probability",
            "centred_logit", or the quantity of a target that is not one of the model's outputs.
        link: The activation in which the model ends, if a probability or its log is explained.
        targets: The index of each input's explained output, (n,) on the model's device.
        advance: Advances the progress bar by a number of inputs.
    """

    def __init__(self, network: Network, target: Any, output: str | None) -> None:
        if output is not None:
            check_choice("output", output, ("raw", "probability", "log_probability"))
        self.network = network
        self.inputs = network.inputs
        self.point_layer: AttributionLayer | None = None
        self.layer_name: str | None = None
        self.advance: Any = None
        self._target = read_target(network, target)
        self._unit, quantity = self._target.unit, self._target.quantity
        self._n_outputs = 1
        self._baseline_description: str | None = None
        if quantity is not None and output not in (None, "raw"):
            name = self._unit or f"The {quantity.replace('_', ' ')}"
            raise InputError(f"{name} has no probability. Drop `output`.")
        # All logits of a language model shift with the context, which says nothing about a token.
        default = "raw" if self._target.position is None else "log_probability"
        self.output = quantity or output or default
        self.link: Link = "identity"
        if "probability" in self.output and len(self.inputs) and not can_generate(network.model):
            self.link = OutputActivation.detect(network).link
        self._targets_top_output = self._target.indices is None and quantity is None
        indices = self._target.indices
        indices = np.zeros(len(self.inputs), np.intp) if indices is None else indices
        self.targets = to_device(indices, self.inputs.device)
        self._max_target = int(indices.max(initial=0))

    def points(self, rows: Rows, x: Tensor | None = None) -> Tensor:
        """Return the points at `rows`, computed from `x` as the main input if it is given."""
        x = self.inputs.take(rows) if x is None else self.inputs.to_model(x)
        if self.point_layer is None:
            return x
        with torch.no_grad():
            result = self.network.run(x, rows, self.point_layer.layers, stop_early=True)
        return self.point_layer.to_points(result.activations, x)

    def baseline(self, baseline: Any) -> Tensor:
        """Read each input's baseline, (n, ...). By default zeros, padding or the mean embedding."""
        references, self._baseline_description = read_baseline(self.network, baseline)
        return self._check_no_bypass(references)

    def background(self, background: Any) -> Tensor:
        references, self._baseline_description = read_background(self.network, background)
        return self._check_no_bypass(references)

    @torch.no_grad()
    def _check_no_bypass(self, references: Tensor) -> Tensor:
        """Return the references, or raise if they change arguments that bypass the layer."""
        count = min(len(references), len(self.inputs), _MAX_CHECKED_ROWS, self.network.batcher.size)
        layer, inputs = self.point_layer, self.inputs
        if type(layer) is not AttributionLayer or not isinstance(inputs, JointInputs) or not count:
            return references
        rows, x = slice(count), inputs.to_model(references[:count])
        replacements = layer.from_points(self.points(rows, x))
        via_layer: Any = self.network.run(inputs.take(rows), rows, replacements=replacements).output
        expected = self.network.forward(x, rows)
        tolerance = torch.finfo(expected.dtype).eps ** 0.5 * expected.abs().max()
        if (via_layer - expected).abs().max() > tolerance:
            name = layer.layers[0].name
            raise InputError(
                f"Some arguments reach the output without passing layer {name!r}, so its values "
                "cannot add up from references that change them. Choose a later layer, drop "
                "layer=, or leave those arguments out."
            )
        return references

    def scores(self, points: Tensor, rows: Rows, *, set_targets: bool = False) -> Tensor:
        """Return the (m,) scores of points that replace the inputs at `rows`.

        Args:
            points: The points, on the model's device.
            rows: The input that each belongs to.
            set_targets: Whether these are the inputs' unmodified points, whose top outputs
                become the default targets. Each input must be scored this way before it is scored
                at any other point.
        """
        return self._select_targets(self.outputs(points, rows), rows, set_targets)

    def outputs(self, points: Tensor, rows: Rows) -> Tensor:
        """Return all (m, k) outputs of points, on the explained scale. For a unit, k is 1."""
        x = points if self.point_layer is None else self.inputs.take(rows)
        replacements = {} if self.point_layer is None else self.point_layer.from_points(points)
        if self._unit is not None:
            return self.network.unit_values(x, rows, [self._unit], replacements=replacements)
        output = self.network.run(x, rows, replacements=replacements).output
        assert output is not None
        return self._prepare_output(output)

    def set_default_targets(self, outputs: Tensor, rows: Rows) -> None:
        """Set the default targets at `rows` from the outputs of the unmodified inputs."""
        if self._targets_top_output:
            self.targets[rows] = outputs.argmax(dim=1)

    def scores_and_activation(self, layer: Layer, rows: slice) -> tuple[Tensor, Tensor]:
        """Return the inputs' scores, and a layer's output that they can be differentiated by."""
        scores, (output,) = self._run_with([layer], rows)
        return scores, output

    def _run_with(self, layers: Sequence[Layer], rows: slice) -> tuple[Tensor, list[Tensor]]:
        unit = self._unit
        extra = [self.network.layer(unit.layer)] if unit and unit.layer else []
        result = self.network.run(self.inputs.take(rows), rows, [*layers, *extra], track_grad=True)
        assert result.output is not None
        outputs = result.activations[: len(layers)]
        if unit is not None:
            return unit.read(result.activations[-1] if extra else result.output), outputs
        return self._select_targets(self._prepare_output(result.output), rows, True), outputs

    def layer_gradients(self, layers: Sequence[Layer], rows: slice) -> tuple[Tensor, ...]:
        """Return the gradients of the inputs' scores at several layers, from one pass."""
        scores, outputs = self._run_with(layers, rows)
        return gradients_at(scores, outputs)

    def label(self, output: int) -> Any:
        """Return the model's label for an output index, or else the index."""
        return output if self._target.label is None else self._target.label(output)

    @torch.no_grad()
    def mean_scores(self, background: Tensor) -> Tensor:
        """Return each input's mean score over (m, ...) values of its main input."""
        means, count = self.zeros(), len(background)
        # Without a layer, a unit or held arguments, the inputs differ only in their targets.
        if self.point_layer is None and self._unit is None and not self.inputs.held_keys:
            for batch in self.network.batcher.batches(count):
                output = self.network.forward(self.inputs.to_model(background[batch]), batch)
                means += self._prepare_output(output).sum(dim=0, dtype=means.dtype)[self.targets]
            return means / count
        for batch in self.network.batcher.batches(len(means) * count):
            items = torch.arange(batch.start, batch.stop)
            rows = items // count
            scores = self.scores(self.points(rows, take_rows(background, items % count)), rows)
            means.index_add_(0, to_device(rows, means.device), scores.to(means))
        return means / count

    def _select_targets(self, outputs: Tensor, rows: Rows, set_targets: bool) -> Tensor:
        if set_targets:
            self.set_default_targets(outputs, rows)
        return outputs.gather(1, take_rows(self.targets, rows)[:, None].clone())[:, 0]

    def _prepare_output(self, output: Tensor) -> Tensor:
        """Return the model's output as (m, k), on the explained scale."""
        if output.shape[1:].numel() != output.shape[1]:
            raise InputError(
                f"The model gives shape {tuple(output.shape[1:])} for an input. Choose one number "
                "of that, such as target=whyfast.nn.Unit(index=(-1, 0)), or a function as target."
            )
        output, self._n_outputs = output.flatten(1), output.shape[1]
        if self._max_target >= self._n_outputs:
            outputs = (
                "one output, 0" if self._n_outputs == 1 else f"outputs 0 to {self._n_outputs - 1}"
            )
            raise InputError(f"target is {self._max_target}, but the model has {outputs}.")
        return self.convert_output(output)

    def convert_output(self, output: Tensor) -> Tensor:
        if self.output == "log_probability":
            precise = output.to(torch.promote_types(output.dtype, torch.float32))
            return to_log_probabilities(precise, self.link)
        if self.output == "centred_logit":
            return output - output.mean(dim=1, keepdim=True)
        return to_probabilities(output, self.link) if self.output == "probability" else output

    def gradients(
        self, points: Tensor, rows: Rows, *, set_targets: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the scores of points and their gradients. The arguments are those of `scores`."""
        points = points.clone() if points.is_inference() else points.detach()
        scores = self.scores(points.requires_grad_(), rows, set_targets=set_targets)
        return scores.detach(), gradient(scores, points)

    def predictions(self) -> Tensor:
        """Return the (n,) scores of the unmodified inputs, and set the default targets."""
        scores = self.zeros()
        with torch.no_grad():
            for rows in self.network.batches():
                scores[rows] = self.scores(self.points(rows), rows, set_targets=True)
        return scores

    def zeros(self, *shape: int) -> Tensor:
        """Return (n, *shape) zeros on the model's device, in at least float32, for sums."""
        dtype = torch.promote_types(self.inputs.dtype, torch.float32)
        return torch.zeros(len(self.inputs), *shape, dtype=dtype, device=self.inputs.device)

    def sum_embedded(self, values: Tensor) -> Tensor:
        """Reduce values at points to the input's shape: a token's is the sum over its embedding."""
        if isinstance(self.point_layer, JointLayers):
            return self.point_layer.sum_embedded(values)
        axes = self.inputs.main.ndim
        is_embedded = values.ndim == axes + 1 and values.shape[1:axes] == self.inputs.shape
        return values.sum(dim=-1) if self.inputs.is_tokens and is_embedded else values

    def attribution(
        self,
        method: str,
        values: list[Tensor] | Tensor,
        predictions: Tensor,
        *,
        base_values: Tensor | None = None,
        standard_errors: list[Tensor] | Tensor | None = None,
        **fields: Any,
    ) -> TensorAttribution:
        """Build the result from the values of all inputs, as one tensor or in batches.

        Pass `base_values` only if the values add up, and `standard_errors` if they were sampled.
        """
        count, array = len(self.inputs), self._concatenate(values)
        if not np.isfinite(array.sum()):
            invalid = np.flatnonzero(~np.isfinite(array).reshape(count, -1).all(axis=1))
            raise ModelError(
                f"{method} met NaN or infinity for {len(invalid):,} of {count:,} inputs, such as "
                f"x[{invalid[0]}]. The input, the model's output and its gradient must be finite, "
                "also near the input and at any baseline."
            )
        errors = np.broadcast_to(0.0, array.shape)
        targets = as_array(self.targets)
        fields.setdefault("converged", np.ones(count, bool))
        is_joint = isinstance(self.inputs, JointInputs)
        is_at_layer = is_joint and type(self.point_layer) is AttributionLayer
        unit_names = self._unit_names(array.shape[1:])
        is_at_input = array.shape == self.inputs.main.shape and not is_at_layer and not unit_names
        is_table = isinstance(self.point_layer, EmbeddingLayers) and self.point_layer.is_table
        names = argument_names(self.network) if is_joint or self.inputs.held_keys else {}
        fields.setdefault("tokens", self.inputs.tokens() if is_at_input and not is_table else None)
        fields.setdefault("layer", self.layer_name)
        is_series = is_at_input and self.inputs.time_axis is not None
        result = dict(
            values=array,
            standard_errors=errors
            if standard_errors is None
            else self._concatenate(standard_errors),
            base_values=np.full(count, np.nan) if base_values is None else as_array(base_values),
            predictions=as_array(predictions),
            inputs=self.inputs.to_array() if is_at_input else None,
            source=self.inputs.table,
            targets=targets,
            method=method,
            output=self.output,
            series=self.inputs.series[self.inputs.key] if is_series else None,
            unit_names=unit_names,
            position=self._target.position,
            target_names=self.target_names(targets),
            model_rows=self.network.model_rows,
            baseline=self._baseline_description,
            held=tuple(names[key] for key in self.inputs.held_keys),
            **fields,
        )
        combined = TensorAttribution(**result)
        if self.inputs.texts and combined.tokens:
            return combined.by_word()
        if not (is_joint and is_at_input):
            return combined
        keys = [member.key for member in self.inputs.members]
        arguments = Arguments(
            tuple(names[key] for key in keys),
            tuple(map(list(names).index, keys)),
            tuple(_split_by_argument(combined, self.inputs)),
        )
        return JointAttribution(**result, arguments=arguments)

    def _unit_names(self, shape: tuple[int, ...]) -> tuple[str, ...] | None:
        """Return the names that the explained layer has for its units, such as its concepts."""
        module = None if self.point_layer is None else self.point_layer.layers[0].module
        names = getattr(module, "unit_names", None)
        return names if names and shape == (len(names),) else None

    def _concatenate(self, values: list[Tensor] | Tensor) -> np.ndarray[Any, Any]:
        arrays = [to_host(b).numpy() for b in ([values] if isinstance(values, Tensor) else values)]
        if len(arrays) == 1:
            return arrays[0]
        return np.concatenate(arrays or [np.empty(self.inputs.main.shape)])

    def target_names(self, targets: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        if self._unit is not None or self._n_outputs == 1:
            return np.full(len(targets), self._unit and str(self._unit), object)
        if self._target.label is None:
            return targets
        return np.array([self.label(target) for target in targets.tolist()], object)


def _split_by_argument(combined: TensorAttribution, inputs: Inputs) -> Iterator[TensorAttribution]:
    """Yield each argument's columns of an attribution, in that argument's shape."""
    start = 0
    for member in inputs.members:
        columns = slice(start, start := start + member.shape.numel())
        yield replace(
            combined,
            values=combined.values[:, columns].reshape(member.main.shape),
            standard_errors=combined.standard_errors[:, columns].reshape(member.main.shape),
            base_values=np.full(len(combined), np.nan),
            inputs=member.to_array(),
            source=member.table,
            tokens=member.tokens() if member.key in member.encodings else None,
            series=None if member.time_axis is None else member.series[member.key],
        )


@contextmanager
def attribution_context(
    title: str,
    model: Any,
    x: Any,
    batch_size: int | None = None,
    progress: bool | None = None,
    target: Any = None,
    output: str | None = None,
    layer: LayerLike | None = None,
    reference: tuple[Role, Any] | None = None,
    embed: bool = True,
) -> Iterator[TargetFunction]:
    """Open a network and a progress bar, and yield the function to explain.

    With `embed`, the point of tokens is by default their embedding, which has a gradient.
    `reference` is "baseline" or "background" with its value, which selects the explained arguments.
    The other options are those of `saliency`.
    """
    with open_network(model, x, batch_size=batch_size, vectors=reference is not None) as network:
        embed = embed and layer is None
        if reference is not None:
            inputs = explained_inputs(network, reference[1], reference[0], gradients=embed)
            network.inputs, network.batcher = inputs, Batcher(inputs, batch_size)
        target_fn = TargetFunction(network, target, output)
        if layer is not None:
            target_fn.point_layer = AttributionLayer(found := network.layer(layer))
            target_fn.layer_name = found.name
        elif embed and len(network.inputs) and any(m.is_tokens for m in network.inputs.members):
            target_fn.point_layer = embedding_layer(network)
        with open_job(title, len(network.inputs), threads=None, progress=progress) as job:
            target_fn.advance = job.advance
            yield target_fn
