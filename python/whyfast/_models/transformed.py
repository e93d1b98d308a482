"""A native model behind steps that are called rather than folded into it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats, Integers
from whyfast._models.adapter import NativeModel, Output
from whyfast._models.linear import NativeLinear
from whyfast._models.pipeline import Domain
from whyfast._models.trees.ensemble import NativeTrees
from whyfast._tables import Table

if TYPE_CHECKING:
    from whyfast._models.pipeline.blocks import Block


@dataclass(frozen=True, eq=False)
class Transform:
    """Blocks whose features stand side by side.

    Attributes:
        blocks: The blocks.
        reference: A row of the user's columns that they accept.
    """

    blocks: Sequence["Block"]
    reference: Floats

    @property
    def width(self) -> int:
        return sum(block.width for block in self.blocks)

    @cached_property
    def dependencies(self) -> list[list[int]]:
        return [
            sorted(block.inputs[i] for i in inputs)
            for block in self.blocks
            for inputs in block.dependencies
        ]

    @cached_property
    def core(self) -> _core.Model:
        """The model whose outputs are the features. It remembers the values that it has seen."""
        parts = [block.to_core(first) for block, first in self._numbered()]
        return _core.transformed.blocks(len(self.reference), parts)

    @cached_property
    def derivations(self) -> list[Any]:
        return [each for block, first in self._numbered() for each in block.derivations(first)]

    def _numbered(self) -> Iterator[tuple["Block", int]]:
        firsts = accumulate((block.width for block in self.blocks), initial=0)
        return zip(self.blocks, firsts, strict=False)

    def holds_for(self, rows: Floats) -> bool:
        """Whether the dependencies that were found by trial hold on mixes of these rows too."""
        found = {block.found: block.inputs for block in self.blocks if block.found is not None}
        return all(each.hold_for(rows[:, inputs]) for each, inputs in found.items())


@dataclass(frozen=True, kw_only=True)
class NativeTransformed(NativeModel):
    """A transform, and the native model that reads its features.

    Attributes:
        transform: The steps, which run as the user wrote them.
        last: The rest of the model.
    """

    transform: Transform
    last: NativeModel

    @classmethod
    def of(cls, transform: Transform, last: NativeModel, domain: Domain) -> Self:
        return cls(
            transform=transform,
            last=last,
            margins=last.margins,
            output_links=last.output_links,
            domain=domain,
            epsilon=last.epsilon,
        )

    @property
    def kind(self) -> Literal["tree", "linear", "native"]:  # type: ignore[override]
        return self.last.kind

    @property
    def is_wide(self) -> bool:
        """Whether some feature has too many inputs for exact SHAP values without groups."""
        return any(block.is_wide for block in self.transform.blocks)

    @property
    def derived_inputs(self) -> set[tuple[int, ...]]:
        inputs = self.transform.dependencies
        later = {tuple(j for i in each for j in inputs[i]) for each in self.last.derived_inputs}
        return later | {tuple(each) for each in inputs if len(each) != 1}

    def to_core(self, head: "_core.link.Head") -> _core.Model:
        transform = self.transform
        is_derived = any(len(inputs) > 1 for inputs in transform.dependencies)
        return _core.transformed.model(
            transform.core,
            transform.dependencies,
            transform.derivations,
            self.last.to_core(head),
            transform.reference.tolist() if is_derived else None,
        )

    def summands(self) -> Sequence[NativeModel]:
        parts = self.last.summands()
        has_curves = any(isinstance(part, NativeLinear) and part.curves for part in parts)
        if has_curves:
            return ()
        return [self.of(self.transform, part, self.domain) for part in parts]

    def holds_for(self, table: Table) -> bool:
        return all(self.transform.holds_for(rows) for _, rows in table.chunks())

    @property
    def calls_steps(self) -> bool:
        return True

    def tolerance(self, rows: Floats, expected: Floats, output: Output, *, is_linked: bool) -> Any:
        if not isinstance(self.last, NativeTrees):
            rows = self.transform.core.predict(rows, _core.Job(1))
        return self.last.tolerance(rows, expected, output, is_linked=is_linked)


def share_transform(natives: Sequence[NativeModel]) -> tuple[Transform, list[NativeModel]] | None:
    """If all models are behind transforms, return one transform and their last models on it."""
    members = [native for native in natives if isinstance(native, NativeTransformed)]
    if len(members) < len(natives):
        return None
    first, lasts = members[0].transform, [member.last for member in members]
    if all(member.transform is first for member in members):
        return first, lasts
    if not all(map(is_movable, lasts)):
        return None
    joined = Transform([b for member in members for b in member.transform.blocks], first.reference)
    ends = np.cumsum([member.transform.width for member in members])
    positions = np.split(np.arange(joined.width), ends[:-1])
    return joined, [moved(*pair, joined.width) for pair in zip(lasts, positions, strict=True)]


def is_movable(native: NativeModel) -> bool:
    is_linear = type(native) is NativeLinear and not native.curves
    return is_linear or type(native) is NativeTrees


def moved(native: NativeModel, positions: Integers, width: int) -> NativeModel:
    """Have a model read each column at its position among `width`, which is −1 if it is unused."""
    sources = np.zeros(width, np.intp)
    is_used, domain = positions >= 0, Domain.everything(width)
    sources[positions[is_used]] = np.flatnonzero(is_used)
    if is_used.sum() == width:
        domain = native.domain.select(sources.tolist())
    if isinstance(native, NativeTrees):
        columns = [(max(position, 0), None) for position in positions.tolist()]
        ensemble = native.ensemble.fold_pipeline(width, columns, _core.Job(1))
        return replace(native, ensemble=ensemble, domain=domain)
    assert isinstance(native, NativeLinear)
    weights = np.zeros((width, native.margins))
    weights[positions[is_used]] = native.weights[is_used]
    steps = [(int(positions[step[0]]), *step[1:]) for step in native.steps if is_used[step[0]]]
    return replace(native, weights=weights, steps=steps, domain=domain)
