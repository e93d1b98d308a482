"""Infer the column types, levels and missing markers that a fitted model expects.

A Pipeline is walked from its last step to its first: each step's input specs follow from the specs
of its outputs. This also works for steps that cannot be imported.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, repeat
from typing import Any, Literal

import numpy as np

from whyfast._models.level_pairing import ColumnEvidence, LevelPairing
from whyfast._tables import Schema
from whyfast._tables.column import FLOAT64, Column, is_missing


@dataclass(frozen=True)
class ColumnSpec:
    """What a model expects of one input column.

    Attributes:
        kind: The expected type. "text" is any label or document, but no missing value.
        levels: A category's labels, with their original types, in the order of the model's codes.
        needs_dtype: Whether the column must have a frame's categorical dtype.
        name: The column's name, if any.
        dtype: The NumPy dtype of its numbers or levels in training, if known.
        missing: The markers of missing values in training, if known.
        has_all_levels: False if the model stores only some of the training labels.
        has_seen: For a model that stores only hashes of labels: tests which labels it has seen.
        hashes: The hashes of all labels that such a model tells from an unseen one, if known.
        pairing: For a model that stores level lists without their columns: those lists, and this
            column's index. `levels` is then only the most likely list.
        is_used: Whether the model uses the column at all.
        sources: If several members or steps read the column, the spec of each.
    """

    kind: Literal["number", "category", "text", "unknown"]
    levels: tuple[Any, ...] = ()
    needs_dtype: bool = False
    name: str | None = None
    dtype: Any = field(default=None, compare=False)
    missing: tuple[Any, ...] = field(default=(), compare=False)
    has_all_levels: bool = True
    has_seen: Callable[[Sequence[str]], Sequence[bool]] | None = field(default=None, compare=False)
    hashes: frozenset[int] | None = field(default=None, compare=False)
    pairing: tuple[LevelPairing, int] | None = field(default=None, compare=False)
    is_used: bool = True
    sources: tuple["ColumnSpec", ...] = field(default=(), compare=False)

    def unmerged(self) -> tuple["ColumnSpec", ...]:
        return self.sources or (self,)


NUMBER, TEXT, UNKNOWN = ColumnSpec("number"), ColumnSpec("text"), ColumnSpec("unknown")
UNUSED = ColumnSpec("unknown", is_used=False)

_ColumnGroup = tuple[Sequence[int], Sequence[ColumnSpec] | None]
"""The columns that a step or member reads, and their specs if known."""

_NUMERIC_STEPS = ("sklearn.preprocessing.", "sklearn.decomposition.", "sklearn.impute.")
_SPECIFICITY = ("unknown", "number", "text", "category")


def infer_input_specs(step: Any, later: Sequence[ColumnSpec] | None) -> list[ColumnSpec] | None:
    """Infer a step's input specs from `later`, its output specs. None if the width is unknown."""
    if hasattr(step, "steps"):
        for _, inner in reversed(step.steps):
            later = infer_input_specs(inner, later)
        return None if later is None else list(later)
    if step is None or isinstance(step, str) or getattr(step, "func", False) is None:
        return None if later is None else list(later)
    if hasattr(step, "categories_"):
        is_learned = isinstance(getattr(step, "categories", "auto"), str)
        return [_encoder_spec(levels, is_learned=is_learned) for levels in step.categories_]
    if hasattr(step, "vocabulary_"):
        return [TEXT]
    if not (width := getattr(step, "n_features_in_", 0)):
        return None
    if (groups := _routed_specs(step, width, later)) is not None:
        # Only a ColumnTransformer accepts a frame without the columns that it drops.
        return merge_specs([UNUSED if hasattr(step, "transformers_") else UNKNOWN] * width, groups)
    if hasattr(step, "statistics_") and hasattr(step, "missing_values"):
        return _imputer_specs(step, later)
    is_numeric = type(step).__module__.startswith(_NUMERIC_STEPS) and not hasattr(step, "func")
    return [_numeric_spec(step) if is_numeric else UNKNOWN] * width


def merge_specs(start: Sequence[ColumnSpec], groups: Iterable[_ColumnGroup]) -> list[ColumnSpec]:
    """Merge the specs of several steps or members, each of which reads some of the columns."""
    specs = list(start)
    for positions, group_specs in groups:
        for i, spec in zip(positions, chain(group_specs or (), repeat(UNKNOWN)), strict=False):
            is_first = specs[i] is start[i] and specs[i] is UNKNOWN and spec.is_used
            specs[i] = spec if is_first and spec is not UNKNOWN else _merge_pair(specs[i], spec)
    return specs


def spec_from_column(column: Column) -> ColumnSpec:
    """Return the spec of a column on which a whyfast model was fitted."""
    if column.kind == "category":
        levels = tuple(level for level in column.levels if not is_missing(level))
        return ColumnSpec("category", levels, missing=column.missing)
    if column.kind == "date":
        return replace(UNKNOWN, dtype=column.storage)
    return replace(NUMBER, dtype=column.storage if column.kind == "float" else None)


def spec_from_levels(levels: tuple[Any, ...] | None) -> ColumnSpec:
    return NUMBER if levels is None else ColumnSpec("category", levels, needs_dtype=True)


def specs_by_column(specs: Sequence[ColumnSpec] | None, schema: Schema) -> Sequence[ColumnSpec]:
    """Return the spec of each of a table's columns, which may lack those that the model drops."""
    if specs and len(specs) == len(schema.columns):
        return specs
    by_name = {spec.name: spec for spec in specs or ()}
    return [by_name.get(name, UNKNOWN) for name in schema.names]


def paired_specs(
    specs: Sequence[ColumnSpec], evidence_of: Callable[[int], ColumnEvidence]
) -> list[ColumnSpec]:
    """Assign each list of levels that the model stores to the column that it fits."""
    evidence: dict[LevelPairing, dict[int, ColumnEvidence]] = defaultdict(dict)
    for i, spec in enumerate(specs):
        for pairing, column in filter(None, (each.pairing for each in spec.unmerged())):
            evidence[pairing][column] = evidence_of(i)
    levels = {pairing: pairing.resolve(columns) for pairing, columns in evidence.items()}

    def resolved(spec: ColumnSpec) -> ColumnSpec:
        if spec.pairing is None:
            return spec
        return spec_from_levels(levels[spec.pairing[0]].get(spec.pairing[1]))

    return [
        reduce(_merge_pair, map(resolved, spec.unmerged()))
        if any(each.pairing for each in spec.unmerged())
        else spec
        for spec in specs
    ]


def _merge_pair(first: ColumnSpec, second: ColumnSpec) -> ColumnSpec:
    if not first.is_used or not second.is_used:
        return first if first.is_used else second
    sources = first.unmerged() + second.unmerged()
    # CatBoost takes as labels the integers that others take as numbers. Only their own type suits.
    keeps_type = {spec.kind for spec in sources} - {"unknown"} == {"number", "text"}
    return replace(UNKNOWN if keeps_type else _more_specific(first, second), sources=sources)


def _more_specific(first: ColumnSpec, second: ColumnSpec) -> ColumnSpec:
    """Members that were fitted on different rows know different levels."""
    if first.kind == second.kind == "category":
        return replace(
            first,
            levels=tuple(dict.fromkeys(first.levels + second.levels)),
            needs_dtype=first.needs_dtype or second.needs_dtype,
            missing=first.missing or second.missing,
            has_all_levels=first.has_all_levels or second.has_all_levels,
        )
    if first.hashes is not None or second.hashes is not None:
        is_known = first.hashes is not None and second.hashes is not None
        hashes = (first.hashes or frozenset()) | (second.hashes or frozenset())
        first, second = (replace(x, hashes=hashes if is_known else None) for x in (first, second))
    return max(first, second, key=lambda spec: _SPECIFICITY.index(spec.kind))


def _encoder_spec(categories: Any, *, is_learned: bool) -> ColumnSpec:
    dtype = categories.dtype
    # NumPy gives nanoseconds as integers, and microseconds as dates and durations.
    labels = (
        categories.astype(f"{dtype.kind}8[us]") if dtype.kind in "Mm" else categories
    ).tolist()
    return ColumnSpec(
        "category",
        tuple(label for label in labels if not is_missing(label)),
        dtype=dtype,
        missing=tuple(label for label in labels if is_missing(label)),
        has_all_levels=is_learned,
    )


def _numeric_spec(step: Any) -> ColumnSpec:
    """scikit-learn stores fitted values in float32 only if its input was float32."""
    learned = (getattr(value, "dtype", value) for value in vars(step).values())
    is_narrow = any(isinstance(dtype, np.dtype) and dtype == np.float32 for dtype in learned)
    if is_narrow:
        return replace(NUMBER, dtype=np.dtype(np.float32))
    is_wide = getattr(step, "_fit_dtype", "") == FLOAT64 or hasattr(step, "data_min_")
    return replace(NUMBER, dtype=FLOAT64) if is_wide else NUMBER


def _routed_specs(
    step: Any, width: int, later: Sequence[ColumnSpec] | None
) -> list[_ColumnGroup] | None:
    """For a step that only routes columns, return each group of columns with its specs."""
    if hasattr(step, "transformers_"):
        chosen, outputs = step._transformer_to_input_indices, step.output_indices_
        groups: list[_ColumnGroup] = []
        for name, inner, _ in step.transformers_:
            if inner != "drop" and chosen[name]:
                specs = infer_input_specs(inner, later and later[outputs[name]])
                # The column must be there for the inner step to drop it.
                groups.append((chosen[name], specs and [_required(spec) for spec in specs]))
        return groups
    if hasattr(step, "transformer_list"):
        return [
            (range(width), infer_input_specs(inner, None)) for _, inner in step.transformer_list
        ]
    return [(step.get_support(indices=True), later)] if hasattr(step, "get_support") else None


def _required(spec: ColumnSpec) -> ColumnSpec:
    return spec if spec.is_used else UNKNOWN


def _imputer_specs(imputer: Any, later: Sequence[ColumnSpec] | None) -> list[ColumnSpec]:
    """An imputer passes its columns on, except those that it found empty."""
    is_numeric = imputer.statistics_.dtype.kind != "O"
    marker = (imputer.missing_values,) if is_missing(imputer.missing_values) else ()
    rest, specs = iter(later or ()), []
    for fill in imputer.statistics_.tolist():
        is_dropped = is_missing(fill) and not getattr(imputer, "keep_empty_features", False)
        spec = UNKNOWN if is_dropped else _required(next(rest, UNKNOWN))
        if is_numeric and spec.kind != "category":
            spec = _numeric_spec(imputer)
        elif spec.kind == "category" and not marker:
            spec = replace(spec, levels=(*spec.levels, imputer.missing_values))
        # A marker that the next step has seen is one that the imputer lets through.
        specs.append(replace(spec, needs_dtype=False, pairing=None, missing=spec.missing or marker))
    return specs
