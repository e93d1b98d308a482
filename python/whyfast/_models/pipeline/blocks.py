"""Blocks: steps that are called together, as functions from encoded columns to features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.slow_path import record_model_call
from whyfast._base.typing import Data, Floats
from whyfast._models.callback import ignore_name_warnings
from whyfast._models.pipeline.dependencies import FoundDependencies
from whyfast._models.pipeline.domain import Domain
from whyfast._models.pipeline.features import Reader
from whyfast._models.pipeline.structure import (
    Dependencies,
    Steps,
    as_table,
    run,
)
from whyfast._tables import Schema
from whyfast._tables.backend import TableBuilder
from whyfast.errors import InputError, UnreadableModelError

_Part = tuple[list[int], list[int], _core.Model]
"""Some inputs, some features, and the function between them."""

_BATCH_CELLS = 2**21
_MAX_BATCH_ROWS = 2**15

_MAX_DERIVED_INPUTS, _MAX_DERIVED_OUTCOMES = 6, 1024
"""Features of k inputs are enumerated if k, or else their number times 2^k, is within its limit."""

_WIDE = "A step derives a column from many others, so it is called for every mixed row."
_DERIVED = "A step derives a column from several others, so it is called on mixes of their values."


@dataclass(frozen=True)
class Caller:
    """Some steps as a function of encoded rows, which they may overwrite."""

    steps: Steps
    schema: Schema
    read: Callable[[Data], Floats]

    @cached_property
    def build(self) -> TableBuilder:
        return self.schema.builder()

    @cached_property
    def _run(self) -> Callable[[Data], Data]:
        transform, schema = partial(run, self.steps), self.schema
        lacks_names = schema.named and not schema.backend.is_frame
        return ignore_name_warnings(transform) if lacks_names else transform

    def output(self, rows: Floats) -> Data:
        output = as_table(self._run(self.build(rows)))
        if output.shape[0] != len(rows):
            raise UnreadableModelError("A step does not give one row for each row.")
        return output

    def __call__(self, rows: Floats) -> Floats:
        return self.read(self.output(rows))


@dataclass(frozen=True)
class Block:
    """Steps that turn some of the user's columns into some of the last model's features.

    Attributes:
        inputs: The columns, which `call` takes in this order.
        call: The steps, and the reader of the features.
        dependencies: Each feature's inputs, as positions in `inputs`.
        domain: The values of the features that the last model accepts.
        reference: A row of the inputs that the steps accept.
        found: The verification of the dependencies, unless they were stated.
        products: The sets of inputs whose features are products of one factor for each input.
        faster: A core model with the same features, if there is one.
    """

    inputs: Sequence[int]
    call: Caller
    dependencies: Dependencies
    domain: Domain
    reference: Floats
    found: FoundDependencies | None = None
    products: frozenset[tuple[int, ...]] = frozenset()
    faster: _core.Model | None = field(default=None, repr=False)

    @property
    def width(self) -> int:
        return len(self.dependencies)

    @cached_property
    def by_inputs(self) -> dict[tuple[int, ...], list[int]]:
        """The derived features of each set of inputs."""
        features: dict[tuple[int, ...], list[int]] = {}
        for i, inputs in enumerate(self.dependencies):
            if len(inputs) > 1:
                features.setdefault(inputs, []).append(i)
        return features

    @property
    def is_wide(self) -> bool:
        """Whether some features have too many inputs for their mixes to be enumerated."""
        return not all(_is_enumerable(*each) for each in self.by_inputs.items())

    def function(self) -> _core.Model:
        """Return the steps as a core model from the block's inputs to its features."""
        return self._part(0, range(self.width), range(len(self.inputs)))[2]

    def to_core(self, first: int) -> tuple[Any, Any]:
        """Describe the block to the core, with features that are numbered from `first`."""
        every = range(len(self.inputs))
        whole = self._part(first, range(self.width), every)
        single = [i for i, inputs in enumerate(self.dependencies) if len(inputs) <= 1]
        if self.faster is not None or not single:
            return (*whole[:2], self.faster or whole[2]), None
        derived = [i for i, inputs in enumerate(self.dependencies) if len(inputs) > 1]
        arguments = sorted({j for i in derived for j in self.dependencies[i]})
        sources = [self.inputs[(*self.dependencies[i], 0)[0]] for i in single]
        check = None
        if self.found is not None:
            holds = partial(_holds, self.found)
            check = self._callback(holds, len(self.inputs), 1), self.found.cost
        return whole, (
            self._part(first, single, every),
            sources,
            self._part(first, derived, arguments) if derived else None,
            check,
        )

    def derivations(self, first: int) -> list[tuple[_Part, bool]]:
        """Return a function for the features of each small set of inputs, and if it multiplies."""
        small = (each for each in self.by_inputs.items() if _is_enumerable(*each))
        return [
            (self._part(first, features, inputs), inputs in self.products)
            for inputs, features in small
        ]

    def _part(self, first: int, features: Sequence[int], arguments: Sequence[int]) -> _Part:
        """Return some features as a function of some inputs. The others are the reference's."""
        call, reference, arguments = self.call, self.reference, list(arguments)
        assert isinstance(call.read, Reader)
        read, domain = call.read.select(features), self.domain.select(features)
        is_derived = any(len(self.dependencies[i]) > 1 for i in features)
        reason = _WIDE if self.is_wide else _DERIVED if is_derived else None

        def function(values: Floats) -> Floats:
            rows = values
            if len(arguments) < len(reference):
                rows = np.repeat(reference[:, None], len(values), axis=1).T
                rows[:, arguments] = values
            if reason:
                record_model_call(reason, len(rows), is_step=True)
            result = np.require(read(call.output(rows)), np.float64, ["C", "A"])
            if (
                not domain.accepts_everything
                and (i := domain.first_invalid_row(result)) is not None
            ):
                value = result[i, domain.invalid_column(result[i])]
                raise _refusal(call.schema, rows[i], arguments, value)
            return result

        core = self._callback(function, len(arguments), len(features))
        return [self.inputs[i] for i in arguments], [first + i for i in features], core

    def _callback(self, function: Callable[[Floats], Floats], inputs: int, outputs: int) -> Any:
        rows = min(max(_BATCH_CELLS // max(len(self.inputs), self.width), 1), _MAX_BATCH_ROWS)
        return _core.Model.callback(
            function,
            inputs=inputs,
            outputs=outputs,
            batch_rows=rows,
            by_column=self.call.schema.backend.is_frame,
        )


def _is_enumerable(inputs: Sequence[int], features: Sequence[int]) -> bool:
    count = len(inputs)
    return count <= _MAX_DERIVED_INPUTS or len(features) << count <= _MAX_DERIVED_OUTCOMES


def _holds(found: FoundDependencies, rows: Floats) -> Floats:
    return np.full((len(rows), 1), float(found.hold_for(rows)))


def _refusal(schema: Schema, row: Floats, columns: Sequence[int], value: float) -> InputError:
    shown = ", ".join(f"{schema.names[i]}={schema.columns[i].text(row[i])}" for i in columns[:12])
    what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else "an unknown value"
    return InputError(
        f"The Pipeline gives its model {what} for ({shown}), which the model does not accept. It "
        "must also take rows that mix the values of several."
    )
