"""Sanity checks for saliency maps (Adebayo et al. 2018): model and data randomisation tests.

A copy of the model gets random weights, layer by layer from its output down, and is explained after
each. That costs layers × repeats attributions and the memory of the copy.
"""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyfast._base.hugging_face import split_tokenizer
from whyfast._base.job import open_job
from whyfast._base.torch import eval_mode, get_module, unwrap_module
from whyfast._base.typing import Booleans, Floats
from whyfast._base.validation import check_float, check_int, check_seed
from whyfast._maskers import TextMasker
from whyfast._results.text_and_image import PartAttributions
from whyfast.errors import InputError, InputTypeError, ModelError
from whyfast.nn._attribution.gradients import gradient_x_input
from whyfast.nn._base.inputs import Inputs, as_array, as_texts
from whyfast.nn._base.layers import LayerLike, Unit
from whyfast.nn._base.network import Network
from whyfast.nn._base.patches import channel_axis
from whyfast.nn._base.sampling import standard_errors
from whyfast.nn._base.target_function import attribution_context
from whyfast.nn._base.tokens import attention_mask
from whyfast.nn._base.training import seeded
from whyfast.nn._evaluation.attribution_input import AttributionInput
from whyfast.nn._evaluation.sanity_result import (
    SHUFFLED_LABELS,
    UNCHANGED,
    SanityCheck,
    middle_stage,
)
from whyfast.nn._evaluation.similarity import rank_correlations, structural_similarities

_MAX_STAGES, _KEPT_INPUTS = 12, 4


def sanity_check(
    model: Any,
    x: Any,
    method: Callable[..., Any],
    *,
    target: Any = None,
    layers: Sequence[LayerLike] | None = None,
    train: Callable[[Any, Any], Any] | None = None,
    y: Any = None,
    shuffled: Any = None,
    repeats: int = 3,
    threshold: float = 0.6,
    seed: int = 0,
    progress: bool | None = None,
) -> SanityCheck:
    """Run the model and label randomisation tests on an attribution method (Adebayo et al. 2018).

    A sound attribution changes when the weights are randomised or the labels are shuffled.

    Args:
        model: A torch module. Only a copy of it is changed.
        x: The inputs, as `saliency` takes them.
        method: Called as `method(model, x, target=target)`, it returns an attribution, an array or
            a tensor with a first axis of inputs. It must explain the model that it is given. A
            method without a target is called without one.
        target: The output to explain, as in `saliency`. It stays fixed as the weights change.
        layers: The layers to randomise, in order. By default all, from the output to the input, in
            the finest blocks of which there are at most 12.
        train: For the test of labels: `train(model, y)` fits the untrained copy that it is
            given to the shuffled labels that it is given, in place or by returning a model.
        y: The training labels, which are shuffled for `train`.
        shuffled: A model that was trained on shuffled labels, in place of those two.
        repeats: How often the weights are drawn.
        threshold: The rank correlation from which two attributions count as similar.
        seed: The seed of the weights and of the shuffle.
        progress: Whether to show a progress bar. By default, for long work in a terminal.

    Returns:
        The similarity to the original attribution after each stage, and a `verdict`.
    """
    repeats, seed = check_int("repeats", repeats, 1, 1000), check_seed(seed)
    threshold = check_float("threshold", threshold, 0, 1)
    model, encoder = split_tokenizer(model)
    if encoder is not None and (texts := as_texts(x)) is not None:
        x = encoder.encode(texts)
    if (original := get_module(unwrap_module(model))) is None or not callable(method):
        raise InputTypeError("model must be a torch module, and method a function of it and x.")
    if (train is None) != (y is None) or (train is not None and shuffled is not None):
        raise InputError("To test the labels, pass both train and y, or else shuffled.")
    with attribution_context(
        "", model, x, target=target, embed=False, reference=("baseline", None), progress=False
    ) as target_fn:
        inputs = target_fn.inputs
        inputs.check_not_empty()
        stages = _stages(target_fn.network, original, layers)
        explain = _Explainer(method, x, inputs, target)
        if explain.needs_target:
            target_fn.predictions()
            explain.fix_targets(as_array(target_fn.targets))

    with ExitStack() as stack:
        stack.enter_context(seeded(seed, inputs.device))
        total = 2 + repeats * len(stages) + (train is not None or shuffled is not None)
        job = stack.enter_context(open_job("sanity check", total, threads=None, progress=progress))
        model_copy = _deep_copy(unwrap_module(model))
        module_copy: Any = get_module(model_copy)
        weights, trained = dict(module_copy.named_parameters()), dict(original.named_parameters())
        comparison = _Comparison(explain, model_copy, job.advance)
        comparison.add(UNCHANGED, model_copy)
        decisive = {[UNCHANGED, *stages][i] for i in (middle_stage(len(stages)), len(stages))}
        control = _Control(explain, unwrap_module(model))
        generator = torch.Generator().manual_seed(seed)
        for _ in range(repeats):
            for name, weight in weights.items():
                weight.detach().copy_(trained[name].detach())
            for stage, names in stages.items():
                _randomise((weights[name] for name in names), generator)
                magnitudes = comparison.add(stage, model_copy)
                if stage in decisive and magnitudes >= threshold:
                    control.add(stage, model_copy)
        if train is not None:
            shuffled = _train_on_shuffled_labels(unwrap_module(model), train, y, generator, seed)
        if shuffled is not None and comparison.add(SHUFFLED_LABELS, shuffled) >= threshold:
            control.add(SHUFFLED_LABELS, shuffled)
    fields = comparison.fields()
    return SanityCheck(
        **fields,
        control_correlations=control.means(fields["stages"]),
        threshold=threshold,
        tokens=(tokens := inputs.tokens()) and tokens[:_KEPT_INPUTS],
        feature_names=None if inputs.table is None else tuple(inputs.table.schema.names),
        method=explain.name,
        output="rank correlation",
        seed=seed,
    )


class _Explainer:
    """Calls the user's attribution method, always for the same targets."""

    def __init__(self, method: Callable[..., Any], x: Any, inputs: Inputs, target: Any) -> None:
        self._method, self._x, self.inputs, self._target = method, x, inputs, target
        self.name = getattr(getattr(method, "func", method), "__name__", "attribution")
        self._targets: Any = None
        parameters = inspect.signature(method).parameters
        parameter, kwargs = parameters.get("target"), inspect.Parameter.VAR_KEYWORD
        self._takes_target = parameter is not None or any(
            p.kind is kwargs for p in parameters.values()
        )
        if target is not None and not self._takes_target:
            raise InputError("method has no argument named target to pass it to. Add one.")
        if parameter is not None and target is None and parameter.default is not parameter.empty:
            self._target = parameter.default
        self.needs_target = self._takes_target and self._target is None

    def with_method(self, method: Callable[..., Any]) -> "_Explainer":
        """Return another method for the same inputs and target; by default the first output."""
        return _Explainer(method, self._x, self.inputs, 0 if self._target is None else self._target)

    def fix_targets(self, targets: Any) -> None:
        """Fix the targets. A shared one is passed as a number, which every method takes."""
        is_shared = (targets == targets[0]).all()
        self._target = int(targets[0]) if is_shared else targets.tolist()

    def __call__(self, model: Any) -> Floats:
        """Return each input's map: its values, summed over any channels."""
        module, options = get_module(model), {"target": self._target} if self._takes_target else {}
        with ExitStack() as stack:
            if module is not None:
                stack.enter_context(eval_mode(module))
            result = self._method(model, self._x, **options)
        if self.name == "<lambda>":
            self.name = getattr(result, "method", "attribution")
        attribution = AttributionInput.of(result, "What method returned").check_values(
            len(self.inputs)
        )
        if any(isinstance(masker, TextMasker) for masker in attribution.maskers):
            raise InputTypeError("method must explain the cells or tokens of x, and not words.")
        if self._targets is None:
            self._targets = attribution.targets
            if attribution.outputs:
                items = result.items if isinstance(result, PartAttributions) else [result]
                tops = np.vstack([item.full().predictions for item in items]).argmax(axis=1)
                self._targets = np.array(attribution.outputs, object)[tops]
                if self._target is not None and not isinstance(self._target, Unit):
                    self._targets = np.broadcast_to(self._target, len(tops))
        elif attribution.has_other_targets(self._targets):
            raise InputError(
                "method explained another target once the weights had changed. Let it take "
                "target, and pass that on: lambda model, x, target: ..."
            )
        values = attribution.values_for(self._targets)
        channels = channel_axis(values.shape[1:], self.inputs)
        has_channels = channels is not None and values.ndim >= self.inputs.main.ndim
        has_channels &= self.inputs.time_axis is None
        return values.sum(axis=(channels or 0) + 1) if has_channels else values


class _Comparison:
    """The similarities of each stage's maps to those of the original model."""

    def __init__(self, explain: _Explainer, model: Any, advance: Callable[[int], Any]) -> None:
        self._explain, self._advance = explain, advance
        self._original = explain(model)
        self._mask = _unpadded_mask(explain.inputs, self._original)
        self._measures: dict[str, list[Floats]] = {}
        self._maps: dict[str, Floats] = {}
        advance(1)

    def add(self, stage: str, model: Any) -> float:
        """Explain a model, as one repeat of a stage. Returns the correlation of the magnitudes."""
        original, maps = self._original, self._explain(model)
        if maps.shape != original.shape:
            raise InputError(f"method returned shape {original.shape}, and then {maps.shape}.")
        measures = [
            rank_correlations(_flip_negative_maps(original), _flip_negative_maps(maps), self._mask),
            rank_correlations(np.abs(original), np.abs(maps), self._mask),
            structural_similarities(original, maps),
        ]
        self._measures.setdefault(stage, []).append(np.array(measures))
        self._maps.setdefault(stage, maps[:_KEPT_INPUTS].copy())
        self._advance(1)
        return float(measures[1].mean())

    def fields(self) -> dict[str, Any]:
        stages = [np.array(measures) for measures in self._measures.values()]
        means = np.array([measures.mean(axis=(0, 2)) for measures in stages]).T
        errors = np.array([*map(_errors, stages)]).T
        minima = np.array([measures.mean(axis=2).min(axis=0) for measures in stages]).T
        return {
            "stages": tuple(self._measures),
            "rank_correlations": means[0],
            "rank_correlation_errors": errors[0],
            "absolute_rank_correlations": means[1],
            "absolute_rank_correlation_errors": errors[1],
            "ssim": means[2],
            "ssim_errors": errors[2],
            "least_rank_correlations": minima[0],
            "least_absolute_rank_correlations": minima[1],
            "maps": np.stack(list(self._maps.values()), axis=1),
            "inputs": as_array(self._explain.inputs.main[:_KEPT_INPUTS]),
            "input_count": len(self._original),
        }


class _Control:
    """How far the magnitudes of gradient × input survive the same random weights.

    A sound attribution keeps some of its magnitudes: it may grow with the input, and the layers
    that are still trained may ignore some features. A model without a gradient has no control.
    """

    def __init__(self, explain: _Explainer, model: Any) -> None:
        self._explain, self._model = explain.with_method(gradient_x_input), model
        self._original: Floats | None = None
        self._measures: dict[str, list[float]] = {}

    def add(self, stage: str, model: Any) -> None:
        with suppress(InputError, ModelError):
            if self._original is None:
                self._original = np.abs(self._explain(self._model))
            maps = np.abs(self._explain(model))
            mask = _unpadded_mask(self._explain.inputs, maps)
            correlations = rank_correlations(self._original, maps, mask)
            self._measures.setdefault(stage, []).append(correlations.mean())

    def means(self, stages: Sequence[str]) -> Floats:
        """Return the mean correlation at each stage; NaN where none was measured."""
        return np.array([np.mean(self._measures.get(stage, np.nan)) for stage in stages])


def _unpadded_mask(inputs: Inputs, maps: Floats) -> Booleans | None:
    """Return which elements of the maps are not padding; None for all."""
    mask = attention_mask(inputs)
    return mask.numpy() if mask is not None and mask.shape == maps.shape else None


def _flip_negative_maps(maps: Floats) -> Floats:
    """Negate the maps that have no positive value.

    Some rules only distribute the output. Its sign flips under random weights, and theirs with it,
    but the map is the same.
    """
    return np.where((maps <= 0).all(axis=tuple(range(1, maps.ndim)), keepdims=True), -maps, maps)


def _errors(measures: Floats) -> Floats:
    """Return the standard errors of the means of (repeats, 3, n) measures; NaN if constant."""
    sources = (measures.mean(axis=0), measures.mean(axis=2).T)
    errors = np.array([standard_errors(means, axis=1) for means in sources])
    # Inputs share a draw of the weights, so the two sources of error add up.
    return np.where(np.isnan(errors).all(axis=0), np.nan, np.hypot(*np.nan_to_num(errors)))


def _stages(network: Network, module: torch.nn.Module, layers: Any) -> dict[str, list[str]]:
    """Return the name of each stage, with the names of the weights that it randomises."""
    names = {
        weight: name for name, weight in module.named_parameters() if weight.is_floating_point()
    }
    stages: dict[str, list[str]] = {}
    if layers is not None:
        for requested in [layers] if isinstance(layers, str) else layers:
            layer = network.layer(requested)
            stages[layer.name] = [names[w] for w in layer.module.parameters() if w in names]
            if not stages[layer.name]:
                raise InputError(f"Layer {layer.name!r} has no weights to randomise.")
    elif names:
        starts = _call_order(network, module)

        def start(name: str) -> int:
            """Return the call order of the nearest module around a weight that is called at all."""
            while name and name not in starts:
                name = name.rpartition(".")[0]
            return starts.get(name, -1)

        backwards = sorted(names.values(), key=start)[::-1]
        for depth in range(1, max(name.count(".") for name in backwards) + 2):
            finer: dict[str, list[str]] = {}
            for name in backwards:
                block = ".".join(name.split(".")[:-1][:depth]) or type(module).__name__
                finer.setdefault(block, []).append(name)
            if len(stages) > 1 and len(finer) > _MAX_STAGES:
                break
            stages = finer
    if not stages:
        raise InputError("There are no layers with weights to randomise.")
    return stages


def _call_order(network: Network, module: torch.nn.Module) -> dict[str, int]:
    """Return the order in which submodules first run, which may differ from their definition."""
    starts: dict[str, int] = {}
    counter = count()

    def make_hook(name: str) -> Callable[..., None]:
        def note(*_: Any) -> None:
            starts.setdefault(name, next(counter))

        return note

    network.run_hooks_once(
        submodule.register_forward_pre_hook(make_hook(name))
        for name, submodule in module.named_modules()
        if not isinstance(submodule, torch.jit.ScriptModule)
    )
    return starts


def _deep_copy(model: Any) -> Any:
    """Deep-copy a model, with the non-leaf tensors that weight normalisation and pruning keep."""
    module: Any = get_module(model)
    attributes = (value for submodule in module.modules() for value in vars(submodule).values())
    derived = [value for value in attributes if isinstance(value, Tensor) and not value.is_leaf]
    return copy.deepcopy(model, {id(value): value.detach().clone() for value in derived})


@torch.no_grad()
def _randomise(weights: Iterable[Tensor], generator: torch.Generator) -> None:
    """Replace weights by Gaussian noise of their scale, so activations neither vanish nor explode.

    Vectors also keep their mean, since the gains of a normalisation lie around 1.
    """
    for weight in weights:
        values = weight.float()
        centre = values.mean() if weight.ndim < 2 else 0.0
        noise = torch.randn(weight.shape, generator=generator, device="cpu").to(values.device)
        weight.copy_(centre + noise * (values - centre).square().mean().sqrt())


def _train_on_shuffled_labels(
    model: Any, train: Callable[[Any, Any], Any], labels: Any, generator: torch.Generator, seed: int
) -> Any:
    """Train a reinitialised copy on shuffled labels. A frozen backbone keeps its weights."""
    model_copy = _deep_copy(model)
    module: Any = get_module(model_copy)
    weights = [weight for weight in module.parameters() if weight.is_floating_point()]
    trainable = [weight for weight in weights if weight.requires_grad]
    _randomise(trainable or [weight.requires_grad_() for weight in weights], generator)
    module.zero_grad()
    module.train()
    order = np.random.default_rng(seed).permutation(len(labels))
    shuffled = labels[order.tolist()] if isinstance(labels, Tensor) else np.asarray(labels)[order]
    fitted = train(model_copy, shuffled)
    return fitted if get_module(fitted) is not None else model_copy
