"""Layer-wise relevance propagation (LRP): one forward pass, and one backward pass of relevance."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from whyfast._base.hugging_face import split_tokenizer
from whyfast._base.validation import check_choice, check_float
from whyfast.errors import InputError, InputTypeError
from whyfast.nn._backprop.graph import track
from whyfast.nn._backprop.lrp_rules import LrpTape, Rule
from whyfast.nn._backprop.op_interception import check_not_torchscript
from whyfast.nn._base.autograd import gradient
from whyfast.nn._base.inputs import Inputs
from whyfast.nn._base.layers import Layer, LayerLike
from whyfast.nn._base.patches import channel_axis
from whyfast.nn._base.per_channel import read_bounds
from whyfast.nn._base.result import TensorAttribution
from whyfast.nn._base.target_function import TargetFunction, attribution_context

_RULES = ("epsilon", "gamma", "z_plus")
_PRESETS = ("composite", "deep_taylor")


def lrp(
    model: Any,
    x: Any,
    *,
    target: Any = None,
    rule: str = "composite",
    rules: Mapping[LayerLike, str | tuple[str, float]] | None = None,
    epsilon: float = 1e-6,
    gamma: float | None = None,
    bounds: tuple[Any, Any] | None = None,
    layer: LayerLike | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> TensorAttribution:
    """Compute layer-wise relevance propagation (Bach et al. 2015; Montavon et al. 2019).

    Each layer distributes the relevance of its outputs to its inputs, in proportion to their
    contributions. If the model ends in a sigmoid, the logit is explained. If it ends in a softmax
    or a log-softmax, or is a language model, it is the logit less the mean of all logits.

    Args:
        model: A torch module, or a function of tensors.
        x: The inputs, as `saliency` takes them.
        target: The output to explain, as in `saliency`.
        rule: "epsilon", "gamma" or "z_plus" for all layers; "composite" for gamma in convolutions
            and epsilon in dense layers; or "deep_taylor" for z_plus above a bounded first layer.
        rules: Other rules for all that runs inside some submodules, such as
            `{"layer1": "z_plus", "layer2": ("gamma", 0.5)}`. The innermost counts.
        epsilon: What the epsilon rule adds to the magnitude of each denominator.
        gamma: How much more the gamma rule weighs contributions of the output's sign. By default
            0.25, and 1 in "composite", where less shows the grid of a network's strides.
        bounds: The lowest and the highest values of an input, each a number or one for each
            channel or element. With them, the first layer takes the bounded rule. For "deep_taylor"
            they are by default each input's own extremes, widened to include zero.
        layer: Stop at this layer's output. For tokens it is by default the embedding.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        An attribution whose `values` have the shape of `x`. Its `base_values` are zero, so its
        `gaps` show the relevance that biases and epsilon absorbed.

    Raises:
        ModelError: The model uses an operation that has no rule.

    Examples:
        >>> import torch, whyfast as wf
        >>> x, weights = torch.tensor([[2.0, 3.0]]), torch.tensor([[2.0], [-1.0]])
        >>> wf.nn.lrp(lambda x: x @ weights, x, rule="z_plus").values.round(4) + 0
        array([[1., 0.]])
    """
    check_choice("rule", rule, _RULES + _PRESETS)
    gamma = (1 if rule == "composite" else 0.25) if gamma is None else gamma
    constants = {
        "epsilon": check_float("epsilon", epsilon, 0),
        "gamma": check_float("gamma", gamma, 0),
    }
    is_bounded = bounds is not None or rule == "deep_taylor"
    module = split_tokenizer(model)[0]
    selector = _RuleSelector(rule, constants, is_bounded, _read_rules(module, rules, constants))
    check_not_torchscript(module)
    with (
        attribution_context(
            "LRP", model, x, batch_size, progress, target, layer=layer
        ) as target_fn,
        selector.track_modules(),
    ):
        if target_fn.output == "log_probability":
            # A softmax has no rule. Centring also removes the shift that all logits share.
            # The tape does both for a model that ends in a softmax of its own.
            target_fn.output = "centred_logit" if target_fn.link == "identity" else "raw"
        target_fn.network.expect_passes(2)
        predictions, values, skipped = target_fn.zeros(), [], None
        for rows in target_fn.network.batches():
            points = track(target_fn.points(rows))
            tape, scores = _record(target_fn, points, rows, LrpTape(selector, skipped))
            if rows.start == 0 and (skipped := tape.output_activation(scores)):
                tape, scores = _record(target_fn, points, rows, LrpTape(selector, skipped))
            if not scores.requires_grad:
                gradient(scores, points)
            tape.check_graph(scores)
            selector.check_used()
            box = _input_bounds(points.detach(), bounds, target_fn.inputs) if is_bounded else ()
            relevance = target_fn.sum_embedded(tape.relevance(scores, points, box))
            predictions[rows] = scores.detach()
            values.append(relevance.cpu())
            target_fn.advance(len(points))
        result = target_fn.attribution("lrp", values, predictions, base_values=target_fn.zeros())
    if skipped is None:
        return result
    return replace(result, output="logit" if skipped.name == "sigmoid" else "centred_logit")


class _RuleSelector:
    """Selects the rule for each operation, from the submodules that are running."""

    def __init__(
        self, rule: str, constants: dict[str, float], is_bounded: bool, by_layer: dict[Layer, Rule]
    ) -> None:
        self._rule, self._constants, self._is_bounded = rule, constants, is_bounded
        self._by_layer, self._unused = by_layer, dict.fromkeys(by_layer)
        self._running: list[Layer] = []

    def __call__(self, operation: str, is_first: bool) -> Rule:
        for layer in self._running:
            self._unused.pop(layer, None)
        if self._running:
            return self._by_layer[self._running[-1]]
        if is_first and self._is_bounded:
            return Rule("box")
        composite = "gamma" if operation.startswith("conv") else "epsilon"
        name = {"composite": composite, "deep_taylor": "z_plus"}.get(self._rule, self._rule)
        return Rule(name, self._constants.get(name, 0))

    @contextmanager
    def track_modules(self) -> Iterator[None]:

        def leave(*_: Any) -> None:
            self._running.pop()

        with ExitStack() as stack:
            for layer in self._by_layer:
                module = layer.module
                stack.enter_context(
                    module.register_forward_pre_hook(
                        lambda *_, entered=layer: self._running.append(entered)
                    )
                )
                stack.enter_context(module.register_forward_hook(leave, always_call=True))
            yield

    def check_used(self) -> None:
        """Raise if a layer in `rules` had no operation to apply its rule to."""
        for layer in self._unused:
            raise InputError(
                f"rules names {layer.name!r}, which applies no weights to the explained values. "
                "Name a dense layer, a convolution, or a block that holds one."
            )


def _read_rules(model: Any, rules: Any, constants: dict[str, float]) -> dict[Layer, Rule]:
    if not isinstance(rules, Mapping | None):
        raise InputTypeError(f"rules must map layers to rules, not be {rules!r:.60}.")
    by_layer = {}
    for key, spec in (rules or {}).items():
        layer = Layer.find(model, key)
        name, *constant = spec if isinstance(spec, tuple) and len(spec) == 2 else (spec,)
        check_choice(f"The rule for {layer.name!r}", name, constants if constant else _RULES)
        value = check_float(name, constant[0], 0) if constant else constants.get(name, 0)
        by_layer[layer] = Rule(name, value)
    return by_layer


def _record(
    target_fn: TargetFunction, points: Tensor, rows: slice, tape: LrpTape
) -> tuple[LrpTape, Tensor]:
    with tape:
        return tape, target_fn.scores(points, rows, set_targets=True)


def _input_bounds(points: Tensor, bounds: Any, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Return the lower and upper bounds, in shapes that broadcast to the points."""
    if bounds is None:
        axes = tuple(range(1, points.ndim))
        return points.amin(axes, True).clamp(max=0), points.amax(axes, True).clamp(min=0)
    shape = points.shape[1:]
    ends = read_bounds(bounds, shape, channel_axis(shape, inputs))
    low, high = (bound.to(points).expand(1, *shape) for bound in ends)
    slack = (high - low) * torch.finfo(points.dtype).eps ** 0.5
    if not bool(slack.isfinite().all()) or ((points < low - slack) | (points > high + slack)).any():
        raise InputError(
            f"bounds must be finite and hold x, whose values reach {float(points.min()):g} and "
            f"{float(points.max()):g}. Give them on the scale of x, after any normalisation."
        )
    return low, high
