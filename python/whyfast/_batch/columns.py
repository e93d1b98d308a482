"""The output columns of each method, with one row for each explained row."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from whyfast._methods.counterfactuals.result import Counterfactuals
from whyfast._results.anchors import Anchors
from whyfast._results.attribution import Attribution
from whyfast._results.reasons import Reasons
from whyfast._storage import result_columns, result_metadata, to_arrow
from whyfast.errors import InputError

_Output = tuple[list[tuple[str, Any]], dict[str, Any]]
"""Named columns, and their file's metadata."""

Direction = Literal["any", "up", "down"]


def output_columns(
    result: Any, top: int | None, direction: Direction, wording: Mapping[str, Any]
) -> _Output:
    """Return a result's columns; with `top`, only each row's strongest reasons."""
    if isinstance(result, Anchors):
        return _anchors(result), result_metadata(result) | {"kind": "anchors"}
    if isinstance(result, Counterfactuals):
        return _counterfactuals(result), result_metadata(result) | {"kind": "counterfactuals"}
    is_sampled = result.method not in ("tree", "linear")
    if top is None:
        return result_columns(result, with_errors=is_sampled)
    reasons = result.reasons(top, direction=direction, **wording)
    return _reasons(result, reasons, is_sampled), result_metadata(result) | {"kind": "reasons"}


def _reasons(result: Attribution, reasons: Reasons, is_sampled: bool) -> list[tuple[str, Any]]:
    names, texts = pa.array([feature.name for feature in reasons.features]), reasons.texts()
    columns = [("prediction", result.predictions), ("base_value", result.base_values)]
    for rank, positions in enumerate(reasons.positions.T):
        name, absent = f"reason_{rank + 1}", positions < 0
        columns += [
            (name, names.take(pa.array(positions, mask=absent))),
            (f"{name}_value", pa.array(texts[:, rank], pa.string())),
            (f"{name}_contribution", pa.array(reasons.contributions[:, rank], mask=absent)),
        ]
        if reasons.codes is not None:
            codes = pa.array(
                [None if code is None else str(code) for code in reasons.codes], pa.string()
            )
            columns.append((f"{name}_code", codes.take(pa.array(positions, mask=absent))))
        if is_sampled:
            columns.append((f"{name}_tied", pa.array(reasons.tied[:, rank], mask=absent)))
    return [*columns, ("converged", result.converged)] if is_sampled else columns


def _anchors(result: Anchors) -> list[tuple[str, Any]]:
    statistics = ("precision", "lower_bound", "coverage", "certified")
    return [
        ("prediction", _strings(anchor.prediction for anchor in result)),
        ("rule", _strings(anchor.premise for anchor in result)),
        *((name, getattr(result, name)) for name in statistics),
    ]


def _counterfactuals(result: Counterfactuals) -> list[tuple[str, Any]]:
    if result.alternatives:
        raise InputError("A batch job gives one counterfactual for each row. Drop `count`.")
    absent, values = ~result.found, np.where(result.found[:, None], result.values, np.nan)
    columns = [
        to_arrow(column, values[:, i]) for i, column in enumerate(result.table.schema.columns)
    ]
    return [
        ("prediction", result.before),
        ("found", result.found),
        ("changes", _strings(result.to_frame()["changes"])),
        ("new_prediction", pa.array(result.after, mask=absent)),
        ("cost", pa.array(result.costs, mask=absent)),
        *(
            (
                f"new_{name}",
                column.dictionary_decode() if pa.types.is_dictionary(column.type) else column,
            )
            for name, column in zip(result.feature_names, columns, strict=True)
        ),
    ]


def _strings(items: Any) -> Any:
    return pa.array([str(item) for item in items], pa.string())
