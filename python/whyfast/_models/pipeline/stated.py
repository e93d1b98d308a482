"""The inputs of each output of a step, as its class or its `feature_dependencies` state them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data
from whyfast._models.overrides import overridden_method
from whyfast._models.pipeline.graph import StepInput
from whyfast._models.pipeline.structure import (
    Dependencies,
    Selection,
    Steps,
    as_table,
    copy_table,
    flatten,
    is_traced,
    is_wide,
    library_class,
    names_of,
    run,
    union_members,
    width_of,
)
from whyfast._tables import read_table
from whyfast.errors import InputError, UnreadableModelError


class DeclarationError(InputError):
    """A step's `feature_dependencies` that name no column of its input or output."""


class Stated(NamedTuple):
    """What is stated of a chain of steps.

    Attributes:
        unknown: The number of first steps, up to the last one whose dependencies are not stated.
        dependencies: Those of the other steps, on the outputs of the first ones.
    """

    unknown: int
    dependencies: Dependencies


def stated_dependencies(steps: Steps, data: Data) -> Stated:
    """Follow a sample through some steps, and compose the dependencies that they state."""
    unknown, known = 0, _identity(width_of(data))
    for count, step in enumerate(steps, 1):
        output = run([step], copy_table(data))
        if known and all(inputs == known[0] for inputs in known):
            known = known[:1] * (_readable_width(output) or 1)
        elif (
            known
            and (of_step := _dependencies(step, data, output))
            and len(of_step) == width_of(output)
        ):
            known = compose(known, of_step)
        else:
            # An output such as a list of dicts cannot be probed, so the next step is unknown too.
            unknown, known = count, _identity(_readable_width(output))
        data = output
    return Stated(unknown, known)


def gives_products(steps: Steps, data: Data) -> bool:
    """Whether each output is known to be a product of one factor for each of its inputs."""
    if not steps or library_class(steps[-1]) != "PolynomialFeatures":
        return len(steps) == 1 and getattr(steps[0], "gives_products", False)
    unknown, factors = stated_dependencies(steps[:-1], data)
    return not unknown and all(len(inputs) == 1 for inputs in factors)


def compose(
    first: Mapping[int, tuple[int, ...]] | Dependencies, then: Dependencies
) -> Dependencies:
    @cache
    def inputs_of(between: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted({i for j in between for i in first[j]}))

    return [*map(inputs_of, then)]


def _identity(width: int) -> Dependencies:
    return [(i,) for i in range(width)]


def _readable_width(data: Data) -> int:
    """Return the number of columns of a step's output; 0 unless it is a table of plain values."""
    try:
        table = as_table(data)
        return width_of(table) if hasattr(table, "nnz") else read_table(table).width
    except (AttributeError, InputError, ValueError):
        return 0


def _dependencies(step: Any, data: Data, output: Data) -> Dependencies | None:
    if isinstance(step, Selection):
        return [(i,) for i in step.positions]
    if (declared := getattr(step, "feature_dependencies", None)) is not None:
        return _declared(step, declared, data, output)
    if (sources := _skrub_sources(step)) is not None:
        with suppress(DeclarationError):
            return _declared(step, sources, data, output)
    if is_wide(step):
        return [tuple(range(width_of(data)))] * width_of(output)
    if (name := library_class(step)) == "PolynomialFeatures":
        return [tuple(np.flatnonzero(powers).tolist()) for powers in step.powers_]
    if name in ("ColumnTransformer", "FeatureUnion"):
        members = [
            stated_dependencies(flatten([*first, inner]), data)
            for first, inner, _ in union_members(step, data)
        ]
        is_stated = not any(member.unknown for member in members)
        return (
            [inputs for member in members for inputs in member.dependencies] if is_stated else None
        )
    if not is_traced([step]):
        return None
    from whyfast._models.pipeline.transformers import trace_transformer

    try:
        traced = trace_transformer(step, StepInput.of(read_table(data).schema, _core.Job(1)))
    except (InputError, UnreadableModelError):
        return None
    return [(derived.source,) for derived in traced.columns]


def _skrub_sources(step: Any) -> Mapping[str, str] | None:
    """Return the input of each new output of a step of skrub's that works column by column."""
    if not type(step).__module__.startswith("skrub.") or overridden_method(step, "skrub"):
        return None
    if type(step).__name__ in ("Cleaner", "SquashingScaler"):
        return {}
    return getattr(step, "output_to_input_", None)


def _declared(step: Any, declared: Any, data: Data, output: Data) -> Dependencies:
    """Read a mapping from outputs to inputs. Any other output is the input of its name or place."""
    title = f"{type(step).__name__}.feature_dependencies"
    if not isinstance(declared, Mapping):
        raise DeclarationError(f"{title} must map outputs to lists of inputs.")
    inputs, outputs = _keys(data), _keys(output)

    def position(keys: Sequence[Any], key: Any, side: str) -> int:
        if key in keys:
            return keys.index(key)
        if isinstance(key, int) and 0 <= key < len(keys):
            return key
        raise DeclarationError(f"{title} needs the {side} {key!r}, which the step does not have.")

    given = {position(outputs, key, "output"): value for key, value in declared.items()}
    dependencies = []
    for i, key in enumerate(outputs):
        named = given.get(i, [key if isinstance(inputs[0], str) else i])
        named = [named] if isinstance(named, str | int) else named
        dependencies.append(tuple(sorted({position(inputs, each, "input") for each in named})))
    return dependencies


def _keys(data: Data) -> Sequence[Any]:
    return names_of(as_table(data)) or range(width_of(data))
