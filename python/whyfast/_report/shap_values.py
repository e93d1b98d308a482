"""The report's SHAP values, of a sample and of single rows."""

from typing import Any

from whyfast._methods.shapley.api import shapley
from whyfast._report.context import ReportContext
from whyfast._results.attribution import Attribution
from whyfast._results.result import format_count

SHAPLEY_FRACTION = 0.36

_BACKGROUND_ROWS, _TREE_BACKGROUND_ROWS = 100, 200
_LINKED_ROWS = 300
"""The rows of the sample where the output is not the model's additive one, which takes longer."""


def shap_values(
    context: ReportContext, name: str, positions: Any, output: str, budget: int, sample: str
) -> Attribution:
    """Compute and record the SHAP values of some rows. `budget` is per row, for a black box."""
    is_called = context.kind == "callback"
    is_closed_form = not is_called and output == context.task.additive.output
    max_count = _BACKGROUND_ROWS
    if is_closed_form and not context.has_derived:
        max_count = _TREE_BACKGROUND_ROWS if context.kind == "tree" else context.max_rows
    has_paths = is_closed_form and context.kind == "tree" and not context.needs_background
    background, weights, against = None, None, "the trees' own paths"
    if not has_paths or context.background is not None:
        background = context.sample_background(max_count)
        if context.background is None:
            weights = context.weights_of(context.positions(max_count))
        against = format_count(background.shape[0], "background row")
    result = shapley(
        context.model,
        context.rows(positions),
        background=background,
        background_weights=weights,
        groups=context.groups,
        offset=context.offset_of(positions),
        output=output,
        budget=budget if is_called else None,
        tolerance=0.01 if is_called else None,
        **context.target_option,
        **context.options,
    )
    return context.record(name, result, f"{sample}, against {against}")


def min_shapley_budget(context: ReportContext) -> int:
    """Return the model rows per explained row below which sampled values are mostly noise."""
    return max(3000, 40 * len(context.features))


def global_shap_values(context: ReportContext) -> Attribution:
    """Compute the SHAP values of as many rows as the budget allows."""
    cost = min_shapley_budget(context) if context.kind == "callback" else 1
    count = context.affordable_rows(SHAPLEY_FRACTION, cost)
    if context.shap_output != context.task.additive.output:
        count = min(count, _LINKED_ROWS)
    budget = int(SHAPLEY_FRACTION * context.budget) // count
    positions, sample = context.positions(count), context.describe(count)
    return shap_values(context, "Shapley values", positions, context.shap_output, budget, sample)
