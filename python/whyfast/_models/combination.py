"""Combine native models: weighted sums, links and post-processing steps.

Sums are flattened, with all trees in one ensemble and all linear terms in one model. So a
meta-estimator that only averages trees is imported as trees, and TreeSHAP applies to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._models.adapter import NativeModel, Output, OutputLinks, full_head
from whyfast._models.linear import NativeLinear
from whyfast._models.pipeline import Domain
from whyfast._models.transformed import NativeTransformed, share_transform
from whyfast._models.trees.ensemble import NativeTrees
from whyfast._tables import Table
from whyfast.errors import UnreadableModelError

_LinkOrHead: TypeAlias = "_core.link.Link | _core.link.Head"


class _Part(NamedTuple):
    """One term of a sum: a native model, its link or head, and a row of weights for each output."""

    native: NativeModel
    link_or_head: _LinkOrHead
    weights: Floats

    def is_sum_of(self, kind: type) -> bool:
        """Whether this is a native model of the given class with no link."""
        return isinstance(self.native, kind) and self.link_or_head == _core.link.Link.identity()

    def is_additive(self) -> bool:
        """Whether this is a sum of trees and linear terms, perhaps behind steps, with no link."""
        is_sum = self.native.kind != "native" or bool(self.native.summands())
        return is_sum and self.link_or_head == _core.link.Link.identity()

    def is_logistic(self) -> bool:
        """Whether this is a logistic regression that needs no Python callback."""
        is_linear = isinstance(self.native, NativeLinear) and not self.native.curves
        return is_linear and self.link_or_head == _core.link.Link.logistic(1.0)

    @property
    def head(self) -> "_core.link.Head":
        if isinstance(self.link_or_head, _core.link.Head):
            return self.link_or_head
        return full_head(self.native.margins, self.link_or_head)

    def to_core(self) -> _core.Model:
        return self.native.to_core(self.head)


@dataclass(frozen=True, kw_only=True)
class _Combined(NativeModel):
    """Weighted sums of parts, optionally followed by a post-processing step."""

    parts: Sequence[_Part]
    intercepts: Floats
    step: "_core.combination.Step | None" = None
    kind = "native"

    def to_core(self, head: "_core.link.Head") -> _core.Model:
        logistic = [part for part in self.parts if part.is_logistic()]
        # Several logistic regressions are the hidden units of one network.
        parts = [_merge_logistic(logistic)] if len(logistic) > 1 else []
        separate = [part for part in self.parts if len(logistic) < 2 or not part.is_logistic()]
        parts += [(part.to_core(), np.ascontiguousarray(part.weights)) for part in separate]
        return _core.combination.model(parts, self.intercepts.tolist(), self.step, head)

    @property
    def derived_inputs(self) -> set[tuple[int, ...]]:
        return {columns for part in self.parts for columns in part.native.derived_inputs}

    @property
    def calls_steps(self) -> bool:
        return any(part.native.calls_steps for part in self.parts)

    def holds_for(self, table: Table) -> bool:
        return all(part.native.holds_for(table) for part in self.parts)

    def summands(self) -> Sequence[NativeModel]:
        if self.step is not None or not all(part.is_additive() for part in self.parts):
            return ()
        summands: list[NativeModel] = []
        for part in self.parts:
            intercepts = 0.0 if summands else self.intercepts
            weighted = weighted_sum([(part.native, part.weights)], intercepts)
            summands += weighted.summands() or [weighted]
        return summands


def weighted_sum(terms: Sequence[tuple[NativeModel, Floats]], intercepts: Any = 0.0) -> NativeModel:
    """Sum native models, each with weights of shape (its margins, sums)."""
    natives = [native for native, _ in terms]
    if (shared := share_transform(natives)) is not None:
        transform, lasts = shared
        last = weighted_sum([(a, b) for a, (_, b) in zip(lasts, terms, strict=True)], intercepts)
        return NativeTransformed.of(
            transform, last, Domain.intersection([n.domain for n in natives])
        )
    count, parts = terms[0][1].shape[1], []
    intercepts = np.zeros(count) + intercepts
    for native, weights in terms:
        if len(weights) != native.margins:
            raise UnreadableModelError("A member has other outputs than its wrapper expects.")
        expanded = _as_sum(native)
        intercepts = intercepts + expanded.intercepts @ weights
        parts += [part._replace(weights=part.weights @ weights) for part in expanded.parts]
    fields = _inherited_fields(natives, count)
    kinds: Sequence[Any] = (NativeLinear, NativeTrees)
    for kind in kinds:
        same_kind = [part for part in parts if part.is_sum_of(kind)]
        if same_kind:
            members = [(part.native, part.weights) for part in same_kind]
            merged: NativeModel = kind.weighted_sum(members, intercepts, **fields)
            if len(same_kind) == len(parts):
                return merged
            rest = [part for part in parts if not part.is_sum_of(kind)]
            parts, intercepts = [*_as_sum(merged).parts, *rest], np.zeros(count)
    return _Combined(parts=parts, intercepts=intercepts, **fields)


def linked_members(native: NativeModel) -> Sequence[_Part]:
    """Return the members of a mean of probabilities, each of which takes the offsets.

    Empty for a model that takes them at its own margins.
    """
    if "raw" in native.output_links.links:
        return ()

    def takes_offsets(part: _Part) -> bool:
        has_link = part.link_or_head != _core.link.Link.identity()
        return has_link and part.native.kind != "native" and part.native.margins == native.margins

    if (
        not isinstance(native, _Combined)
        or native.step
        or not all(map(takes_offsets, native.parts))
    ):
        raise UnreadableModelError("With an offset, this mean of models has no native form.")
    return native.parts


def with_offset_columns(native: NativeModel, head: "_core.link.Head") -> _core.Model:
    """Return the core model that reads each row's offsets from its last columns."""
    if not (members := linked_members(native)):
        return margins_of(native).with_offset_columns(head)
    assert isinstance(native, _Combined)
    parts = [
        (margins_of(part.native).with_offset_columns(part.head), np.ascontiguousarray(part.weights))
        for part in members
    ]
    return _core.combination.model(parts, native.intercepts.tolist(), None, head)


def shifted(native: NativeModel, shift: Floats | float) -> NativeModel:
    """Add a constant to each margin, before the links."""
    if members := linked_members(native):
        assert isinstance(native, _Combined)
        parts = [part._replace(native=shifted(part.native, shift)) for part in members]
        return replace(native, parts=parts)
    if not np.any(shift):
        return native
    moved = weighted_sum([(native, np.eye(native.margins))], shift)
    return replace(moved, output_links=native.output_links)


def margins_of(native: NativeModel) -> _core.Model:
    """Return the core model whose outputs are the margins."""
    return native.to_core(full_head(native.margins, _core.link.Link.identity()))


def concatenate(natives: Sequence[NativeModel]) -> NativeModel:
    ends = np.cumsum([native.margins for native in natives])
    blocks = np.split(np.eye(ends[-1]), ends[:-1])
    return weighted_sum(list(zip(natives, blocks, strict=True)))


def with_link(native: NativeModel, link: "_core.link.Link") -> NativeModel:
    if link == _core.link.Link.identity():
        return native
    return _single_part(native, link, native.margins)


def with_output(native: NativeModel, output: Output) -> NativeModel:
    """Return a native model whose margins are an output of `native`."""
    if (head := native.output_links.label_head(native.margins, output)) is not None:
        return _single_part(native, head, 1)
    if output not in native.output_links.links:
        raise UnreadableModelError(f"The {output} output of a member has no native form.")
    return with_link(native, native.output_links.links[output])


def with_step(native: NativeModel, step: "_core.combination.Step", margins: int = 0) -> NativeModel:
    """Apply a post-processing step. By default, the number of margins stays the same."""
    return replace(_as_sum(native), step=step, margins=margins or native.margins)


def _as_sum(native: NativeModel) -> _Combined:
    if isinstance(native, _Combined) and native.step is None:
        return native
    return _single_part(native, _core.link.Link.identity(), native.margins)


def _single_part(native: NativeModel, link: _LinkOrHead, count: int) -> _Combined:
    parts = [_Part(native, link, np.eye(count))]
    return _Combined(parts=parts, intercepts=np.zeros(count), **_inherited_fields([native], count))


def _merge_logistic(parts: Sequence[_Part]) -> tuple[_core.Model, Floats]:
    """Merge logistic parts into one core model of their weighted sums, with identity weights."""
    units = concatenate([part.native for part in parts])
    weights = np.vstack([part.weights for part in parts])
    count, links = weights.shape[1], _core.link.Link
    linear = units.to_core(full_head(units.margins, links.logistic(1.0)))
    head = full_head(count, links.identity())
    sums = _core.mlp.logistic_sums(linear, np.ascontiguousarray(weights), [0.0] * count, head)
    return sums, np.eye(count)


def _inherited_fields(natives: Sequence[NativeModel], margins: int) -> dict[str, Any]:
    return {
        "margins": margins,
        "output_links": OutputLinks.only("raw"),
        "domain": Domain.intersection([native.domain for native in natives]),
        "epsilon": max(native.epsilon for native in natives),
    }
