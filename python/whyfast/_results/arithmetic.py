"""Sums of results. Attributions are linear in the model, so those of a sum are the sum of each."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from whyfast._base.typing import Floats
from whyfast._base.validation import format_list
from whyfast._results.result import check_same_scale
from whyfast._tables import Table
from whyfast.errors import InputError, InputTypeError

if TYPE_CHECKING:
    from whyfast._results.sliceable import Sliceable

_Result = TypeVar("_Result", bound="Sliceable")

_ADDITIVE = {"values", "standard_errors", "base_values", "predictions", "converged"}


def scaled(result: _Result, factor: float, shift: float = 0.0) -> _Result:
    """Return the explanation of `factor` × output + `shift`."""
    if not np.isfinite([factor, shift]).all():
        raise InputError("A result can only be scaled or shifted by a finite number.")
    moved = result.rescaled(np.full((1, 1), float(factor)), np.full((1, 1), float(shift)))
    if result.scale != "log" or result.table.offset is None:
        return moved
    return replace(moved, table=replace(moved.table, offset=factor * result.table.offset))


def added(first: _Result, second: _Result) -> _Result:
    """Return the explanation of the sum of two outputs.

    Features are matched by name. One result may lack some of the other's, which add nothing.
    """
    _check_addable(first, second)
    if len(second.features) > len(first.features):
        first, second = second, first
    positions = _feature_positions(first, second)
    _check_same_rows(first.table, second.table)
    whole, arrays = first.full(), dict[str, Any]()
    for (name, axes, total), (*_, addend) in zip(
        whole.arrays(), second.full().arrays(), strict=True
    ):
        each = zip(axes, total.shape, strict=True)
        index = np.ix_(*(positions if axis == "feature" else range(size) for axis, size in each))
        # The errors' correlation is unknown, and their sum bounds the error of a sum.
        arrays[name] = total.copy()
        arrays[name][index] = (
            total[index] & addend if name == "converged" else total[index] + addend
        )
    table = replace(first.table, offset=_offset_of_sum(first, second))
    return replace(whole, table=table, **arrays, **_labels_of_sum(first, second)).keeping(
        first.axes
    )


def _check_addable(first: "Sliceable", second: "Sliceable") -> None:
    kind, other_kind = type(first).__name__, type(second).__name__
    if type(first) is not type(second):
        raise InputTypeError(f"A {kind} and a {other_kind} measure different things.")
    if not {name for name, *_ in first.arrays()} <= _ADDITIVE:
        raise InputTypeError(f"Some fields of a {kind} do not add up. Add the `values` instead.")
    check_same_scale({"the first": first, "the second": second})
    if first.scale == "unknown" and first.output != second.output:
        raise InputError(f"One result explains {first.output!r}, and the other {second.output!r}.")
    names, other_names = first.output_names, second.output_names
    is_unnamed = len(names) == len(other_names) == 1 and None in (*names, *other_names)
    if names != other_names and not is_unnamed:
        raise InputError(
            f"The results explain different outputs: {format_list(names)} and "
            f"{format_list(other_names)}. Choose the same with target= or result[..., output]."
        )


def _feature_positions(wider: "Sliceable", other: "Sliceable") -> list[int]:
    """Return the position of each of the other's features: the same name for the same columns."""
    known, wanted = (
        [
            (name, frozenset(r.table.schema.names[j] for j in columns))
            for name, columns in r.features
        ]
        for r in (wider, other)
    )
    if known == wanted:
        return list(range(len(known)))
    by_key = {key: position for position, key in enumerate(known)}
    if lacking := [key[0] for key in wanted if key not in by_key]:
        raise InputError(
            f"The results have different features: only one has {format_list(lacking)}. Explain "
            "both on the same columns, with the same groups."
        )
    return [by_key[key] for key in wanted]


def _check_same_rows(first: Table, second: Table) -> None:
    remedy = "Explain the same rows, in the same order."
    if len(first) != len(second):
        raise InputError(f"The results have {len(first):,} and {len(second):,} rows. {remedy}")
    positions = {name: j for j, name in enumerate(second.schema.names)}
    for i, column in enumerate(first.schema.columns):
        if (j := positions.get(column.name)) is None:
            continue
        if column.levels == second.schema.columns[j].levels:
            is_same = np.array_equal(first.column(i), second.column(j), equal_nan=True)
        else:
            is_same = np.array_equal(first.texts(i), second.texts(j))
        if not is_same:
            raise InputError(f"The results' rows differ in column {column.name!r}. {remedy}")


def _offset_of_sum(first: "Sliceable", second: "Sliceable") -> Floats | None:
    """On the log scale the offsets add up, as exposures multiply. On others, keep a shared one."""
    offsets = [each.table.offset for each in (first, second) if each.table.offset is not None]
    if first.scale == "log" and offsets:
        total = np.asarray(sum(offsets))
        return total if total.any() else None
    return offsets[0] if len(offsets) == 2 and np.array_equal(offsets[0], offsets[1]) else None


def _labels_of_sum(first: "Sliceable", second: "Sliceable") -> dict[str, Any]:
    methods = dict.fromkeys(f"{first.method} + {second.method}".split(" + "))
    return {
        "method": " + ".join(methods),
        # A model without a link has its prediction as its raw output.
        "output": first.output if second.output == "raw" else second.output,
        "output_names": second.output_names if first.target is None else first.output_names,
        "seed": second.seed if first.seed is None else first.seed,
        "model_rows": first.model_rows + second.model_rows,
        "fallback_reason": first.fallback_reason or second.fallback_reason,
    }
