"""Finding a network's layers and units by name, and intercepting their outputs."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from numbers import Integral
from typing import Any, TypeAlias

import torch
from torch import Tensor

from whyfast._base.hugging_face import split_tokenizer
from whyfast._base.torch import extract_tensor, get_module, unwrap_module
from whyfast._base.validation import format_list
from whyfast.errors import InputError, InputTypeError

LayerLike: TypeAlias = str | torch.nn.Module
"""A submodule, or its name in `model.named_modules()`."""

CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


def layer_names(model: Any) -> list[str]:
    """List the names by which a model's layers can be chosen.

    Args:
        model: A torch module. If it is compiled or data-parallel, the names are the original's.
    """
    module = get_module(unwrap_module(split_tokenizer(model)[0]))
    return [name for name, _ in module.named_modules() if name] if module is not None else []


@dataclass(frozen=True)
class Layer:
    """A named submodule. If it may run several times in a pass, `call` says which call is meant."""

    name: str
    module: torch.nn.Module
    call: int | None = None

    @classmethod
    def find(cls, model: Any, layer: "LayerLike | Layer") -> "Layer":
        """Resolve a name or a submodule. A model that is a function accepts only modules."""
        if isinstance(layer, Layer):
            return layer
        root, named = get_module(model), dict[str, torch.nn.Module]()
        if root is not None:
            # The names that a wrapper gives the layers hold too.
            for candidate in dict.fromkeys([unwrap_module(root), root]):
                named |= dict(candidate.named_modules(remove_duplicate=False))
        if isinstance(layer, torch.nn.Module):
            name = next((name for name, module in named.items() if module is layer), None)
            if name is None and root is not None:
                raise InputError(f"This {type(layer).__name__} is not a part of the model.")
            return cls(name or type(layer).__name__, layer)
        if not isinstance(layer, str):
            raise InputTypeError(f"layer must be a submodule or its name, not {layer!r}.")
        if layer in named:
            return cls(layer, named[layer])
        if not (names := layer_names(model)):
            raise InputError("The model has no named layers. Pass the layer's module instead.")
        matches = difflib.get_close_matches(layer, names, 1)
        hint = f" Did you mean {matches[0]!r}?" if matches else ""
        raise InputError(
            f"The model has no layer {layer!r}.{hint} It has: {format_list(names, 200)}."
        )

    @contextmanager
    def intercept(self, transform: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Within the block, replace the layer's output with `transform(output)`.

        Where a layer returns several tensors, as recurrent and attention layers do, the first is
        its output.
        """
        calls = count()

        def hook(_: torch.nn.Module, inputs: Any, returned: Any) -> Any:
            if self.call not in (None, next(calls)):
                return None
            output = extract_tensor(returned, f"Layer {self.name!r}")
            return _replace_tensor(returned, output, transform(output))

        if isinstance(self.module, torch.jit.ScriptModule):
            raise InputError("The layers of a TorchScript model are closed. Pass the original.")
        with self.module.register_forward_hook(hook):
            yield


def _replace_tensor(returned: Any, old: Tensor, new: Tensor) -> Any:
    if isinstance(returned, Mapping):
        items = {key: new if item is old else item for key, item in returned.items()}
        return type(returned)(**items)
    if isinstance(returned, tuple | list):
        values = [new if item is old else item for item in returned]
        return getattr(returned, "_make", type(returned))(values)
    return new


@dataclass(frozen=True)
class Unit:
    """A neuron, channel, layer or logit: the mean of a part of a layer's output, for each input.

    | Unit | Is |
    |---|---|
    | `Unit("layer3")` | a whole layer |
    | `Unit("layer3", 12)` | a channel of a convolution, or a neuron of a dense layer |
    | `Unit("layer3", (12, 7, 7))` | one neuron of that channel |
    | `Unit("encoder", (..., 12))` | a channel that comes last, as in a transformer |
    | `Unit(index=281)` | a logit |

    Wherever a unit is taken, a name or a module stands for a layer and an integer for a logit.

    Attributes:
        layer: A submodule or its name; None for the model's output.
        index: An index into that output, without the axis of inputs.
    """

    layer: LayerLike | None = None
    index: Any = ()

    @classmethod
    def of(cls, unit: Any) -> "Unit":
        """Convert a shorthand to a unit."""
        if isinstance(unit, Unit):
            return unit
        if isinstance(unit, Integral):
            return cls(index=int(unit))
        if isinstance(unit, str | torch.nn.Module):
            return cls(unit)
        if isinstance(unit, tuple) and len(unit) == 2:
            return cls(*unit)
        raise InputTypeError(f"A unit is a Unit, a layer or the number of a logit, not {unit!r}.")

    def read(self, output: Tensor) -> Tensor:
        """Return the unit's (n,) values from its layer's `output`."""
        index = self.index if isinstance(self.index, tuple) else (self.index,)
        try:
            selected = output[(slice(None), *index)]
        except (IndexError, TypeError) as error:
            raise InputError(
                f"There is no {self}: the output there has shape {tuple(output.shape[1:])}."
            ) from error
        return selected.reshape(len(output), -1).mean(dim=1)

    def __str__(self) -> str:
        layer = "output" if self.layer is None else self.layer
        name = layer if isinstance(layer, str) else type(layer).__name__
        index = self.index if isinstance(self.index, tuple) else (self.index,)
        return f"{name}[{', '.join(map(_format_index, index))}]" if index else name


def _format_index(index: Any) -> str:
    if isinstance(index, slice):
        return ":".join("" if end is None else str(end) for end in (index.start, index.stop))
    return "..." if index is Ellipsis else str(index)
