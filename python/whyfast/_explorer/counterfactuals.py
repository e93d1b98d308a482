"""A counterfactual for every row of the page.

A short search of trees finds changes that cost a few per cent more than those of a full one, in a
third of the time. So many rows get a short one, and those where it fails a full one, unless that
seldom helps a trial of them.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.typing import Integers
from whyfast._base.validation import as_list
from whyfast._explorer.document import pack_array, pack_json
from whyfast._explorer.sample import Sample
from whyfast._methods.counterfactuals.api import counterfactuals
from whyfast._methods.counterfactuals.result import Change, format_range
from whyfast._pages.wording import Wording
from whyfast._tables import Columns, read_like
from whyfast.errors import InputError

_TOTAL_BUDGET, _MIN_BUDGET, _FULL_BUDGET = 1_500_000, 150, 2000
_TRIAL_ROWS, _MAX_FAILED_SHARE = 300, 0.9
_BACKGROUND_ROWS = 1000
_MAX_LEVELS = 100
_CONSTRAINTS = (
    *("mutable", "ranges", "allowed", "directions", "steps", "orders", "categorical", "costs"),
    *("sparsity", "plausibility", "budget"),
)


class _Goal(NamedTuple):
    """What some rows aim at: the arguments of `counterfactuals`, and a range's text."""

    rows: Integers
    options: dict[str, Any]
    text: str = ""


def find_counterfactuals(
    sample: Sample, wording: Wording, desired: Any, fixed: Columns, constraints: Mapping[str, Any]
) -> dict[str, Any]:
    """Return each row's goal, its changes (None if none were found) and its outputs after them."""
    if unknown := [name for name in constraints if name not in _CONSTRAINTS]:
        raise InputError(f"constraints has {unknown[0]!r}, but takes {', '.join(_CONSTRAINTS)}.")
    table, goals = sample.table, _goals(sample, wording, desired)
    fixed = as_list("fixed", fixed)
    options = {
        "background": table.take(sample.random_rows(_BACKGROUND_ROWS)).to_original(),
        "fixed": fixed + _free_text_columns(sample) * ("mutable" not in constraints),
        "groups": sample.groups,
        **sample.options,
    }
    texts, cells = np.empty(len(table), object), table.matrix().copy()
    changes: list[Any] = [None] * len(table)

    def search(goal: _Goal, rows: Integers, budget: int) -> Integers:
        """Record the counterfactuals of some rows, and return the rows without one."""
        part = table.take(rows)
        settings = {"offset": part.offset, "budget": budget, **options, **goal.options}
        result = counterfactuals(
            sample.task.model, part.to_original(), **settings | {**constraints}
        )
        classes = result.desired_classes
        texts[rows] = goal.text if classes is None else [*map(wording.quoted_class, classes)]
        cells[rows] = read_like(table.schema, result.rows).matrix()
        for row, is_found, edits in zip(rows, result.found, result.change_texts(), strict=True):
            if is_found:
                changes[row] = [_with_display_names(edit, sample, wording) for edit in edits]
        return rows[~result.found]

    budget = _FULL_BUDGET
    if sample.task.kind == "tree" and not sample.task.additive.has_derived:
        budget = int(np.clip(_TOTAL_BUDGET // len(table), _MIN_BUDGET, _FULL_BUDGET))
    for goal in goals:
        failed = search(goal, goal.rows, budget)
        for rows in np.split(failed, [_TRIAL_ROWS]):
            if not len(rows) or budget == _FULL_BUDGET:
                break
            if len(search(goal, rows, _FULL_BUDGET)) > _MAX_FAILED_SHARE * len(rows):
                break
    after = sample.task.predict(replace(table, cells=cells), sample.job)
    return {
        "goals": pack_json(texts.tolist()),
        "changes": pack_json(changes),
        "after": [pack_array(after[:, k]) for k in sample.shown],
    }


def _with_display_names(edit: Change, sample: Sample, wording: Wording) -> list[str]:
    """The values of a one-hot group are names of columns too."""
    is_group = edit.feature in (sample.groups or ())
    values = map(wording.column, edit[1:]) if is_group else edit[1:]
    return [wording.column(edit.feature), *values]


def _free_text_columns(sample: Sample) -> list[str]:
    """Return the columns that are mostly unique. To take another row's text is no advice."""
    table = sample.table
    return [
        column.name
        for j, column in enumerate(table.schema.columns)
        if len(column.levels) > _MAX_LEVELS
        and len(np.unique(table.column(j))) > max(_MAX_LEVELS, len(table) / 4)
    ]


def _goals(sample: Sample, wording: Wording, desired: Any) -> list[_Goal]:
    task, first, everyone = sample.task, sample.shown[0], np.arange(len(sample.table))
    target = task.output_names[first] if len(task.output_names) > 1 else None
    of_range = {"output": task.predictor.output, "target": target}

    def range_text(low: Any, high: Any) -> str:
        bounds = format_range(-np.inf if low is None else low, np.inf if high is None else high)
        return f"a {wording.output(first)} {'' if bounds.startswith('from') else 'of '}{bounds}"

    if isinstance(desired, tuple | list) and len(desired) == 2:
        return [_Goal(everyone, {"desired": desired, **of_range}, range_text(*desired))]
    if desired is not None or len(task.classes) == 2:
        return [_Goal(everyone, {"desired": desired})]
    if task.classes:
        scores = sample.predicted.copy()
        scores[everyone, task.predict_classes(sample.table, sample.job)] = -np.inf
        runner_up = scores.argmax(axis=1)
        return [
            _Goal(np.flatnonzero(runner_up == k), {"desired": label})
            for k, label in enumerate(task.classes)
            if (runner_up == k).any()
        ]
    # An offset, such as a short exposure, would decide alone which side of the median a row is on.
    values, suffix = sample.without_offset()[:, first], ""
    if sample.table.offset is not None:
        suffix = " before the offset" if sample.exposure is None else " per unit of exposure"
        of_range["offset"] = np.float64(0)
    median = _round(float(np.median(values)), float(values.std()))
    sides = [(values > median, (None, median)), (values <= median, (median, None))]
    return [
        _Goal(np.flatnonzero(mask), {"desired": ends, **of_range}, range_text(*ends) + suffix)
        for mask, ends in sides
        if mask.any()
    ]


def _round(value: float, spread: float) -> float:
    """Round a value to about a hundredth of `spread`, or to two digits if that keeps more."""
    scale = min(spread / 10, abs(value)) or spread
    return round(value, 1 - int(np.floor(np.log10(scale)))) if scale else value
