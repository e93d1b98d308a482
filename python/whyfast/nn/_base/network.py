"""Running a network in evaluation mode and capturing activations. All methods go through this."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from whyfast._base.hugging_face import split_tokenizer
from whyfast._base.torch import eval_mode, extract_tensor, get_module, unwrap_module
from whyfast._base.typing import Floats
from whyfast.errors import InputError, InputTypeError, ModelError
from whyfast.nn._base.attribution_layer import EmbeddingLayers
from whyfast.nn._base.batching import Batcher
from whyfast.nn._base.closures import expose_modules
from whyfast.nn._base.inputs import Inputs, Key, Rows, as_array
from whyfast.nn._base.language_model import GenerationArguments, can_generate
from whyfast.nn._base.layers import CONVOLUTIONS, Layer, LayerLike, Unit

_MIN_ELEMENTS_FOR_CHANNELS_LAST = (2**17, 2**26)
"""On a CPU and on an accelerator, the work from which trying the channels-last layout pays."""

_COMPILE_ATTRIBUTES = {"forward", "_compiled_call_impl"}
"""The attributes that `torch.compile` and `Module.compile` set on a module."""


@dataclass
class _ForwardResult:
    """The model's output for one batch (None if stopped early), and the requested activations."""

    output: Tensor | None
    activations: list[Tensor]


class _StopForward(BaseException):
    """Ends a pass at the last requested layer. A model's `except Exception` does not catch it."""


class Network:
    """A model in evaluation mode with its inputs. `open_network` makes one.

    Attributes:
        model: The user's module or function, without any wrapper that compiles or spreads it.
        modules: That module and its submodules; none for a function.
        inputs: Its inputs.
        batcher: Chooses the batch size.
        layout: The memory format in which it gets the main input.
        model_rows: The number of inputs that it has been run on.
        embeddings: The embedding layers of each argument traced so far; None where there are none.
        mean_embeddings: The embedding layers of the arguments whose tokens may be `MEAN_TOKEN`.
        readout: Runs the model on a batch's arguments and returns its output, where a target
            needs another than the model's own tensor.
    """

    def __init__(
        self, model: Any, modules: list[torch.nn.Module], inputs: Inputs, batch_size: int | None
    ) -> None:
        self.model, self.modules, self._original_model = unwrap_module(model), modules, model
        self.inputs, self.batcher = inputs, Batcher(inputs, batch_size)
        self.layout = torch.contiguous_format
        self.model_rows = 0
        self.embeddings: dict[Key, EmbeddingLayers | None] = {}
        self.mean_embeddings: dict[Key, EmbeddingLayers] = {}
        self.readout: Callable[[Mapping[Key, Any]], Tensor] | None = None
        self._generation_arguments = (
            GenerationArguments(self.model, inputs.arguments) if can_generate(self.model) else None
        )
        # Only a whole pass shows that a layer does not run again, so the first is never cut short.
        self._run_once: set[Layer] = set()

    @property
    def config(self) -> Any:
        """The configuration of a Hugging Face model; None for any other."""
        return getattr(self.modules[0], "config", None) if self.modules else None

    def layer(self, layer: LayerLike | Layer) -> Layer:
        return Layer.find(self._original_model, layer)

    def batches(self) -> Iterator[slice]:
        return self.batcher.batches(len(self.inputs))

    def call(self, arguments: Mapping[Key, Any]) -> Any:
        """Return whatever the model returns for a batch's arguments."""
        complete = self._generation_arguments
        added = {} if complete is None else complete(arguments, arguments[self.inputs.key])
        return self.inputs.apply(self.model, arguments, **added)

    def run(
        self,
        x: Tensor,
        rows: Rows,
        layers: Sequence[Layer] = (),
        *,
        stop_early: bool = False,
        track_grad: bool = False,
        replacements: Mapping[Layer | Key, Tensor] | Mapping[Layer, Tensor] | None = None,
    ) -> _ForwardResult:
        """Run one batch. Gradients flow back to `x` if it requires them.

        Args:
            x: Values of the main input, on the model's device. The model gets a copy.
            rows: For each row of `x`, the input whose other arguments go with it.
            layers: The layers whose outputs to capture.
            stop_early: Whether to skip everything after the last of those layers.
            track_grad: Whether gradients will be taken with respect to those outputs.
            replacements: Values that replace some layers' outputs, or some arguments.
        """
        captured: dict[Layer, Tensor] = {}
        replacements, count = replacements or {}, x.shape[0]
        hooked = dict.fromkeys([*layers, *(key for key in replacements if isinstance(key, Layer))])
        discard_output, stop_early = stop_early, stop_early and self._run_once.issuperset(hooked)

        def capture_for(layer: Layer) -> Callable[[Tensor], Tensor]:
            def keep(output: Tensor) -> Tensor:
                _check_captured(layer, output, count, is_repeated=layer in captured)
                value = replacements.get(layer, output)
                captured[layer] = (
                    value.detach().requires_grad_() if track_grad > value.requires_grad else value
                )
                if stop_early and len(captured) == len(hooked):
                    raise _StopForward
                # What follows may work in place.
                return captured[layer].clone()

            return keep

        output = None
        self.model_rows += count
        arguments = self.inputs.build_arguments(x.clone(memory_format=self.layout), rows)
        arguments |= {k: v.clone() for k, v in replacements.items() if not isinstance(k, Layer)}
        with ExitStack() as stack:
            for key, embeddings in self.mean_embeddings.items():
                arguments[key] = stack.enter_context(embeddings.substitute_mean(arguments[key]))
            for layer in hooked:
                stack.enter_context(layer.intercept(capture_for(layer)))
            if not stop_early:
                stack.enter_context(self.batcher.measure(count))
            with suppress(_StopForward), _naming_missing_batch_axis(self.modules, self.inputs):
                output = extract_tensor((self.readout or self.call)(arguments))
        if not_run := [layer.name for layer in hooked if layer not in captured]:
            raise InputError(f"The model does not run its layer {not_run[0]!r}. Choose another.")
        if output is not None:
            self._run_once.update(hooked)
            output = None if discard_output else _with_batch_axis(output, count)
        return _ForwardResult(output, [captured[layer] for layer in layers])

    def forward(self, x: Tensor, rows: Rows) -> Tensor:
        """Return the model's output for one batch, (m, ...)."""
        output = self.run(x, rows).output
        assert output is not None
        return output

    def unit_values(self, x: Tensor, rows: Rows, units: Sequence[Unit], **options: Any) -> Tensor:
        """Return the (m, units) values of units for one batch. The options are those of `run`."""
        layers = [self.layer(unit.layer) for unit in units if unit.layer is not None]
        result = self.run(x, rows, layers, stop_early=len(layers) == len(units), **options)
        activations = iter(result.activations)
        outputs: list[Any] = [
            result.output if u.layer is None else next(activations) for u in units
        ]
        return torch.stack(
            [unit.read(output) for unit, output in zip(units, outputs, strict=True)], 1
        )

    def iter_activations(self, layers: Sequence[Layer]) -> Iterator[tuple[slice, list[Tensor]]]:
        """Yield the outputs of some layers for each batch of the inputs, without gradients."""
        for rows in self.batches():
            with torch.no_grad():
                outputs = self.run(
                    self.inputs.take(rows), rows, layers, stop_early=True
                ).activations
            yield rows, outputs

    def run_hooks_once(self, hooks: Iterable[RemovableHandle]) -> None:
        with ExitStack() as stack, torch.no_grad():
            for hook in hooks:
                stack.enter_context(hook)
            self.forward(self.inputs.take(slice(1)), slice(1))

    def expect_passes(self, passes: int) -> None:
        """Declare how often each input will be run, so that long work can get a faster layout."""
        self.batcher.expect(passes * len(self.inputs))
        min_elements = _MIN_ELEMENTS_FOR_CHANNELS_LAST[self.inputs.device.type != "cpu"]
        if passes * self.inputs.main.numel() >= min_elements and passes * len(self.inputs) >= 8:
            self._try_channels_last()

    def _try_channels_last(self) -> None:
        """Switch to the channels-last memory format, if that leaves the output unchanged.

        Convolutions and pooling then take a quarter less time. The trial costs two inputs' passes.
        """
        has_convolutions = any(isinstance(module, torch.nn.Conv2d) for module in self.modules)
        if not has_convolutions or self.inputs.main.ndim != 4:
            return
        first = slice(1)
        x, model_rows = self.inputs.take(first), self.model_rows
        with torch.no_grad():
            expected = self.forward(x, first)
            self.layout = torch.channels_last
            try:
                gap = (self.forward(x, first) - expected).abs().max()
                is_same = bool(gap <= torch.finfo(x.dtype).eps ** 0.5 * expected.abs().max())
            except (RuntimeError, AssertionError):
                # `view` refuses this layout.
                is_same = False
        self.layout = torch.channels_last if is_same else torch.contiguous_format
        self.model_rows = model_rows


@contextmanager
def open_network(
    model: Any, x: Any, *, batch_size: int | None = None, role: str = "x", vectors: bool = False
) -> Iterator[Network]:
    """Put a model in evaluation mode with frozen weights, and read its inputs. Autograd is on.

    `role` is the name of `x` in error messages. `vectors` is as in `Inputs.read`.
    """
    model, encoder = split_tokenizer(model)
    if not callable(model) or isinstance(model, type):
        raise InputTypeError(
            f"model must be a torch module or a function of tensors, not {type(model).__name__}."
        )
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled() or not torch.is_grad_enabled():
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
        read = partial(Inputs.read, x=x, role=role, vectors=vectors, encoder=encoder)
        inputs = x if isinstance(x, Inputs) else read(model)
        if inputs.key == "input_ids" and len(inputs) and get_module(model) is None:
            model = expose_modules(model, inputs)
            inputs = replace(read(model), is_tokens=True)
        module = get_module(unwrap_module(model))
        modules = [] if module is None else stack.enter_context(eval_mode(module))
        if inputs.device.type == "cuda" and any(
            isinstance(sub, torch.nn.RNNBase) for sub in modules
        ):
            # cuDNN differentiates recurrent layers only in training mode.
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        if _may_be_compiled(modules) and hasattr(torch.compiler, "set_stance"):
            # Compiled code skips hooks, and would be compiled anew for each size of batch.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield Network(model, modules, inputs, batch_size)


def activations(model: Any, x: Any, *, layer: LayerLike, batch_size: int | None = None) -> Floats:
    """Return a layer's activations for each input, (n, ...).

    Args:
        model: A torch module.
        x: Its inputs, (n, ...).
        layer: A submodule or its name.
        batch_size: The maximum number of inputs per batch. By default, chosen automatically.
    """
    with open_network(model, x, batch_size=batch_size) as network:
        outputs = [
            output.cpu() for _, (output,) in network.iter_activations([network.layer(layer)])
        ]
    return as_array(torch.cat(outputs) if outputs else torch.empty(0))


def check_finite(output: Tensor) -> Tensor:
    if not bool(output.isfinite().all()):
        raise ModelError("The model's output holds NaN or infinity. Check its inputs and weights.")
    return output


@contextmanager
def requiring_grad(weights: Iterable[Tensor]) -> Iterator[None]:
    """Within the block, let gradients reach some weights that `open_network` froze."""
    with ExitStack() as stack:
        for weight in weights:
            stack.callback(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_()
        yield


def _may_be_compiled(modules: list[torch.nn.Module]) -> bool:
    # Nothing is compiled before the compiler is imported, which takes seconds.
    if "torch._dynamo" not in sys.modules:
        return False
    return not modules or any(_COMPILE_ATTRIBUTES & vars(module).keys() for module in modules)


@contextmanager
def _naming_missing_batch_axis(modules: list[torch.nn.Module], inputs: Inputs) -> Iterator[None]:
    """Explain an error in the block if `x` is one image, whose channels were taken for inputs."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        first: Any = next((module for module in modules if isinstance(module, CONVOLUTIONS)), None)
        axes = len(getattr(first, "kernel_size", ())) + 1
        if inputs.main.ndim != axes or len(inputs) != getattr(first, "in_channels", None):
            raise
        raise InputError(
            f"x has shape {tuple(inputs.main.shape)}, as one input without an axis of inputs. "
            f"Pass x[None]. The model raised: {error}"
        ) from error


def _check_captured(layer: Layer, output: Tensor, count: int, *, is_repeated: bool) -> None:
    if is_repeated:
        raise InputError(
            f"The model runs its layer {layer.name!r} more than once, so that it has no one "
            "output. Choose the layer before it, or the block around it."
        )
    if output.shape[:1] != (count,):
        raise InputError(
            f"Layer {layer.name!r} gave shape {tuple(output.shape)} for {count} inputs. Choose a "
            "layer whose first axis is that of the inputs. If x is a single input, pass x[None]."
        )


def _with_batch_axis(output: Tensor, count: int) -> Tensor:
    """Check the batch axis of an output, and restore it if `squeeze()` took it from one input."""
    if count == 1 and output.shape[:1] != (1,):
        output = output[None]
    if output.shape[:1] != (count,):
        raise ModelError(
            f"The model returned shape {tuple(output.shape)} for {count} inputs; its first axis "
            "must be that of the inputs. If x is a single input, pass x[None]."
        )
    return output[:, None] if output.ndim == 1 else output
