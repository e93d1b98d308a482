"""Structures made of others: weighted sums, links and further steps.

Sums are kept flat, with their trees in one ensemble and their linear terms in one model. So a
wrapper that only averages trees is itself read as trees, and has their exact methods.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from whyfast import _core
from whyfast.errors import UnreadableModelError
from whyfast.models.circuit import Domain
from whyfast.models.estimator import Additive, Output, Scales, Structure
from whyfast.models.linear import Linear
from whyfast.models.trees.structure import Trees
from whyfast.typing import Floats


class Part(NamedTuple):
    """A structure, what is made of its margins if anything, and a row of weights for each."""

    structure: Structure
    head: "_core.link.Head | None"
    weights: Floats


@dataclass(frozen=True, kw_only=True)
class Combined(Structure):
    """Weighted sums of parts. Its margins are those sums, or what a step makes of them."""

    parts: Sequence[Part]
    intercepts: Floats
    step: "_core.combination.Step | None" = None
    kind = "native"

    def model(self, head: "_core.link.Head") -> _core.Model:
        """The native model."""
        parts = [
            (structure.model(own or _head(structure)), np.ascontiguousarray(weights))
            for structure, own, weights in self.parts
        ]
        return _core.combination.model(parts, self.intercepts.tolist(), self.step, head)

    def summands(self) -> Sequence[Structure]:
        """Its trees and its linear terms, if it is just their sum."""
        adds_up = all(p.head is None and isinstance(p.structure, Additive) for p in self.parts)
        return [part.structure for part in self.parts] if adds_up and self.step is None else ()


def summed(terms: Sequence[tuple[Structure, Floats]], intercepts: Any = 0.0) -> Structure:
    """Weighted sums of structures, each with weights of shape (its margins, sums)."""
    count, parts = terms[0][1].shape[1], []
    intercepts = np.zeros(count) + intercepts
    for structure, weights in terms:
        if len(weights) != structure.margins:
            raise UnreadableModelError("A member has other outputs than its wrapper expects.")
        own = _open(structure)
        intercepts = intercepts + own.intercepts @ weights
        parts += [part._replace(weights=part.weights @ weights) for part in own.parts]
    facts = _facts([structure for structure, _ in terms], count)
    kinds: Sequence[Any] = (Linear, Trees)
    for kind in kinds:
        alike = [p for p in parts if p.head is None and isinstance(p.structure, kind)]
        if alike:
            whole: Structure = kind.summed([(p[0], p.weights) for p in alike], intercepts, **facts)
            if len(alike) == len(parts):
                return whole
            rest = [p for p in parts if p.head is not None or not isinstance(p.structure, kind)]
            parts, intercepts = [Part(whole, None, np.eye(count)), *rest], np.zeros(count)
    return Combined(parts=parts, intercepts=intercepts, **facts)


def side_by_side(structures: Sequence[Structure]) -> Structure:
    """The margins of one structure after another's."""
    ends = np.cumsum([structure.margins for structure in structures])
    blocks = np.split(np.eye(ends[-1]), ends[:-1])
    return summed(list(zip(structures, blocks, strict=True)))


def linked(structure: Structure, link: "_core.link.Link") -> Structure:
    """The structure whose margins are another's after a link."""
    if link == _core.link.Link.identity():
        return structure
    return _wrapped(structure, _head(structure, link), structure.margins)


def on_scale(structure: Structure, scale: Output) -> Structure:
    """The structure whose margins are another's outputs."""
    if (head := structure.scales.label(structure.margins, scale)) is not None:
        return _wrapped(structure, head, 1)
    if scale not in structure.scales.links:
        raise UnreadableModelError(f"The {scale} output of a member has no native form.")
    return linked(structure, structure.scales.links[scale])


def stepped(structure: Structure, step: "_core.combination.Step", margins: int = 0) -> Structure:
    """The structure whose margins a step makes of another's; by default as many."""
    return replace(_open(structure), step=step, margins=margins or structure.margins)


def _open(structure: Structure) -> Combined:
    """A structure as a sum to which more can be added."""
    is_open = isinstance(structure, Combined) and structure.step is None
    return structure if is_open else _wrapped(structure, None, structure.margins)  # type: ignore[return-value]


def _wrapped(structure: Structure, head: "_core.link.Head | None", count: int) -> Combined:
    parts = [Part(structure, head, np.eye(count))]
    return Combined(parts=parts, intercepts=np.zeros(count), **_facts([structure], count))


def _head(structure: Structure, link: "_core.link.Link | None" = None) -> "_core.link.Head":
    count = structure.margins
    return _core.link.Head.outputs(count, link or _core.link.Link.identity(), list(range(count)))


def _facts(structures: Sequence[Structure], margins: int) -> dict[str, Any]:
    """The fields that a structure takes from those that it is made of."""
    return {
        "margins": margins,
        "scales": Scales.only("raw"),
        "domain": Domain.shared([structure.domain for structure in structures]),
        "epsilon": max(structure.epsilon for structure in structures),
    }
