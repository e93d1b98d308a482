"""A model's arguments as one flat mapping, also where some of them are mappings themselves.

A model may take a whole batch as one dictionary, or a tokenizer's output for each of two texts.
"""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

Key: TypeAlias = int | str
"""An argument of the model, by position or by name."""


@dataclass(frozen=True)
class Nesting:
    """Where each flat argument belongs in a call.

    Attributes:
        paths: For each flat name, the model's argument and the item of it, or None for all of it.
        names: The name of each of the model's arguments.
    """

    paths: Mapping[str, tuple[Key, Any]]
    names: Mapping[Key, str]

    @classmethod
    def of(cls, model: Any, arguments: Mapping[Key, Any]) -> "Nesting | None":
        """Name the items of mappings; None if there are none. Two mappings get a prefix each."""
        mappings = [key for key, value in arguments.items() if isinstance(value, Mapping) and value]
        if not mappings:
            return None
        names, paths = parameter_names(model, arguments), dict[str, tuple[Key, Any]]()
        others = {name for key, name in names.items() if key not in mappings}
        for key, value in arguments.items():
            if key not in mappings:
                paths[names[key]] = key, None
                continue
            prefix = f"{names[key]}_" if len(mappings) > 1 or others & set(value) else ""
            paths |= {f"{prefix}{item}": (key, item) for item in value}
        return cls(paths, names)

    def flatten(self, arguments: Mapping[Key, Any]) -> dict[Key, Any]:
        return {
            name: arguments[key] if item is None else arguments[key][item]
            for name, (key, item) in self.paths.items()
        }

    def nest(self, flat: Mapping[Key, Any]) -> dict[Key, Any]:
        arguments: dict[Key, Any] = {}
        for name, (key, item) in self.paths.items():
            if item is None:
                arguments[key] = flat[name]
            else:
                arguments.setdefault(key, {})[item] = flat[name]
        return arguments

    def flatten_reference(self, reference: Mapping[Any, Any] | tuple[Any, ...]) -> dict[Key, Any]:
        """Give flat names to a baseline's or a background's members.

        For a mapping, None stands for all its items, and a tensor for the first.
        """
        if isinstance(reference, tuple):
            reference = dict(zip(self.names.values(), reference, strict=False))
        flat: dict[Key, Any] = {}
        for given, member in reference.items():
            items = {
                name: item for name, (key, item) in self.paths.items() if self.names[key] == given
            }
            if not items or given in self.paths:
                flat[given] = member
            elif isinstance(member, Mapping):
                flat |= {name: member[item] for name, item in items.items() if item in member}
            else:
                flat |= dict.fromkeys(items) if member is None else {next(iter(items)): member}
        return flat


def read_arguments(model: Any, x: Any) -> dict[Key, Any]:
    """Return the arguments in `x`, by name or by position."""
    if isinstance(x, Mapping) and not (x and _takes_one_mapping(model, x)):
        return dict(x)
    return dict(enumerate(x if isinstance(x, tuple) else [x]))


def parameter_names(model: Any, arguments: Mapping[Key, Any]) -> dict[Key, str]:
    """Return the name of each argument in the model's signature, or else `x1` and so on."""
    if all(isinstance(key, str) for key in arguments):
        return {key: str(key) for key in arguments}
    positional = [p.name for p in parameters(model) if p.kind <= p.POSITIONAL_OR_KEYWORD]
    by_position: dict[Key, str] = dict(enumerate(positional))
    return {key: by_position.get(key, f"x{key}") for key in arguments}


def parameters(model: Any) -> list[inspect.Parameter]:
    """Return the parameters of a module's `forward` or of a function."""
    # Compiled functions have no signature.
    with suppress(ValueError, TypeError):
        return list(inspect.signature(getattr(model, "forward", model)).parameters.values())
    return []


def _takes_one_mapping(model: Any, x: Mapping[Any, Any]) -> bool:
    """Return whether the model has one required parameter, and `x` names none of its parameters."""
    declared = parameters(model)
    required = [p for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    return len(required) == 1 and not any(p.name in x for p in declared)
