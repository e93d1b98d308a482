"""The sections on weak slices, monotonicity and related features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from whyfast import plot
from whyfast._methods.feature_groups.api import feature_groups
from whyfast._methods.monotonicity.api import monotonicity
from whyfast._methods.monotonicity.checks import read_checks
from whyfast._methods.monotonicity.result import Monotonicity
from whyfast._methods.slices.api import weak_slices
from whyfast._methods.slices.result import Slice, Slices
from whyfast._models.function_kind import SAMPLED_ROWS
from whyfast._models.task import LabelClassifier
from whyfast._report.context import CLEAR_Z, OPTIONAL_FRACTION, ReportContext
from whyfast._report.display import format_value, lines_html, listing, plot_html, shorten
from whyfast._report.page import Block, Finding, Section, over_budget_block
from whyfast._results.result import format_count
from whyfast.errors import InputError
from whyfast.plot._format import describe_output, format_percent
from whyfast.plot._text_table import to_text_table

_SLICES, _FINDINGS = 5, 3
_LARGE_RATIO = 2.0
_GRID_SIZE = 30
_MAX_RELATED_COLUMNS, _LISTED_GROUPS = 1000, 20


def slices_section(context: ReportContext) -> Section:
    title, names = "Weak slices: where the model does worst", context.table.schema.names
    if len(context.text_columns) == len(names):
        return Section("slices", title, [Block("None: every feature is free text.")])
    count = context.affordable_rows(0.02, 1, context.rows_in_memory)
    positions, sample = context.positions(count), context.describe(count)
    features = [name for j, name in enumerate(names) if j not in context.text_columns]
    # The method may also try a function on a few rows, to see what it gives.
    context.model_rows += min(count, SAMPLED_ROWS)
    try:
        found = weak_slices(
            context.model,
            context.rows(positions),
            context.y[positions],
            metric="error_rate" if isinstance(context.model, LabelClassifier) else None,
            features=features if context.text_columns else None,
            groups=context.groups,
            max_slices=_SLICES,
            **context.row_options(positions),
            **context.options,
        )
    except InputError as error:
        text = f"Weak slices were not searched for. {error}"
        return Section("slices", title, [Block(text)], [Finding("check", text)])
    result = context.record("Weak slices", found, sample)
    text = (
        f"Rules of up to three conditions were searched on half of {sample}, and kept only if the "
        f"other half confirmed that their rows have a higher {result.metric}. "
    )
    if not len(result):
        findings = [Finding("check", f"No weak slice was confirmed on {sample}.")]
        return Section("slices", title, [Block(f"{text}None was confirmed.")], findings)
    text += (
        "With a bias, the model is too high or too low there. Without one, the outcome may just "
        "be harder to predict."
    )
    table = to_text_table(result, _SLICES)
    assert table is not None
    block = Block(text, plot_html(plot.slices, result), numbers=lines_html(table.lines, table.note))
    findings = [_slice_finding(context, result, item) for item in result.items[:_FINDINGS]]
    return Section("slices", title, [block], findings)


def _slice_finding(context: ReportContext, result: Slices, item: Slice) -> Finding:
    """A slice deserves a look if it is biased or much worse. Otherwise it may only be noisier."""
    text = (
        f"Where {shorten(item.premise)} ({format_count(item.rows, 'row')}), the {result.metric} is "
        f"{item.ratio:.1f} times that of all rows"
    )
    if not abs(item.bias) > CLEAR_Z * item.bias_error:
        text += ", without a clear bias." if item.bias_error >= 0 else "."
        return Finding("concern" if item.ratio >= _LARGE_RATIO else "check", text)
    means = (item.predicted, item.observed)
    predicted, actual = (context.format_output(x, 10 * abs(item.bias)) for x in means)
    output = "probability of the chosen class"
    if len(context.classes) <= 2:
        output = context.wording.output(len(context.task.output_names) - 1)
    return Finding(
        "concern", f"{text}: the mean {output} is {predicted}, against an actual {actual}."
    )


def monotonicity_section(
    context: ReportContext, directions: Mapping[Any, Any], orders: Any
) -> Section:
    title = "Monotonicity: whether the output moves one way"
    # A column moves alone unless its group has the direction.
    groups = {
        name: columns for name, columns in (context.groups or {}).items() if name in directions
    }
    schema = context.table.schema
    checks = read_checks(schema, directions, None, groups, orders)
    points = max(_GRID_SIZE + 2, *(len(schema.columns[x.columns[0]].levels) for x in checks))
    # Each feature's worst row is predicted along its path once more.
    count = context.affordable_rows(OPTIONAL_FRACTION / 2, points * len(directions))
    if not count:
        return Section("monotonicity", title, [over_budget_block("")])
    positions, sample = context.positions(count), context.describe(count)
    found = monotonicity(
        context.model,
        context.rows(positions),
        directions=directions,
        orders=orders,
        groups=groups,
        grid_size=_GRID_SIZE,
        output=context.effect_output,
        **context.one_target,
        **context.row_options(positions),
        **context.options,
    )
    in_x = [each and replace(each, row=int(positions[each.row])) for each in found.counterexamples]
    result = context.record("Monotonicity", replace(found, counterexamples=in_x), sample)
    text = (
        f"In each of {sample}, one feature rises through its values while the others stay. A row "
        f"reverses if its {describe_output(result)} ever moves the wrong way. “Proved” holds for "
        "every possible row."
    )
    block = Block(text, plot_html(plot.monotonicity, result, max_features=None))
    return Section("monotonicity", title, [block], _monotonicity_findings(context, result))


def _monotonicity_findings(context: ReportContext, result: Monotonicity) -> list[Finding]:
    output, findings = describe_output(result), list[Finding]()
    ways = {"up": "rise", "down": "fall", "flat": "stay"}
    for i in np.argsort(-result.reversals.max(axis=0), kind="stable")[:_FINDINGS]:
        if (worst := result.counterexamples[i]) is not None:
            ends = worst.points[list(worst.ends)]
            low, high = (format_value(worst.column, x, float(np.ptp(ends))) for x in ends)
            before, after = (
                context.format_output(x, 10 * worst.size, result.output) for x in worst.outputs
            )
            text = (
                f"The {output} does not always {ways[result.directions[i]]} with "
                f"{result.feature_names[i]}: {format_percent(result.shares[i])} of rows reverse. "
                f"At worst it goes from {before} to {after}, as the feature goes from {low} to "
                f"{high}."
            )
            findings.append(Finding("concern", text))
    if (more := int((~result.holds).sum()) - len(findings)) > 0:
        findings.append(
            Finding("concern", f"It also reverses in {format_count(more, 'more feature')}.")
        )
    for verdict in dict.fromkeys(np.array(result.verdicts)[result.holds]):
        each = zip(result.feature_names, result.directions, result.verdicts, strict=True)
        names = listing([f"{name} ({way})" for name, way, found in each if found == verdict])
        how = "is proved for every possible row" if verdict == "proved" else verdict
        findings.append(Finding("check", f"The direction {how} for {names}."))
    return findings


def related_section(context: ReportContext, main: list[int]) -> Section:
    """Build the section on related columns. `main` has those of the most important features."""
    title = "Related features: columns that say much the same"
    if context.table.width > _MAX_RELATED_COLUMNS:
        text = f"Left out: there are over {_MAX_RELATED_COLUMNS:,} columns."
        return Section("related", title, [Block(text)])
    count = min(context.max_rows, context.n_rows)
    positions, sample = context.positions(count), context.describe(count)
    weights = context.weights_of(positions)
    found = feature_groups(context.rows(positions), sample_weight=weights, **context.job_options)
    result = context.record("Related features", found, sample)
    if not len(result):
        text = f"No two columns are strongly related on {sample}."
        return Section("related", title, [Block(text)], [Finding("check", text)])
    text = (
        "A dark cell is a pair of columns of which one says much about the other, and a frame is "
        "a group of such columns. They share their credit in a way that another fit may change, "
        "and changing one alone makes rows that may not occur."
    )
    members = sorted(result.members.values(), key=len, reverse=True)
    lines = [
        {"group": ", ".join(context.column_names(group))} for group in members[:_LISTED_GROUPS]
    ]
    figure = plot_html(plot.feature_groups, result, max_features=25)
    features = [set(feature.columns) for feature in context.features]
    ungrouped = [
        " with ".join(context.column_names(sorted(group, key=lambda j: j not in main)[:3]))
        for group in dict.fromkeys(group for j in main for group in members if j in group)
        if not any(feature >= set(group) for feature in features)
    ]
    sentence = f"Read strongly related features together: {'; '.join(ungrouped)}."
    findings = [Finding("concern", sentence)] * bool(ungrouped)
    return Section("related", title, [Block(text, figure, numbers=lines_html(lines))], findings)
