"""The section on feature importance: SHAP values and, given outcomes, permutation."""

from functools import partial
from typing import Any

import numpy as np

from whyfast import plot
from whyfast._methods.performance import Outcomes, mean_deviance
from whyfast._methods.permutation_importance.api import permutation_importance
from whyfast._methods.permutation_importance.concordance import has_survival_times
from whyfast._report.context import ReportContext
from whyfast._report.display import lines_html, listing, plot_html, with_margin
from whyfast._report.page import MIN_ROWS, Block, Finding, Section, over_budget_block
from whyfast._results.attribution import Attribution
from whyfast._results.importance import Importance
from whyfast._results.result import format_count
from whyfast.plot._format import describe_output, format_number
from whyfast.plot._html import Html

_PLOT_ROWS, _LISTED_FEATURES, _REPEATS = 15, 500, 3
_DRIVERS, _TEXTS = 3, 4
_DOMINANT_SHARE, _MIN_FEATURES_TO_DOMINATE = 0.6, 5


def importance_section(
    context: ReportContext, values: Attribution, outcomes: Outcomes | None
) -> Section:
    weights, target = context.weights_of(context.positions(len(values))), context.shown_target
    importance = values.importance(sample_weight=weights)
    n_bars = _PLOT_ROWS if values.values.ndim == 2 else 10
    blocks = [
        Block(
            f"A longer bar means that the feature moves the {describe_output(values)} further, up "
            "or down, on an average row.",
            plot_html(plot.bar, values, sample_weight=weights, max_features=n_bars),
            "Size of each feature's contribution",
            _importance_table(importance),
        ),
        Block(
            f"Each dot is one row: to the right of zero the feature raised its "
            f"{describe_output(values, target)}, to the left it lowered it, and the colour gives "
            "the row's value of the feature.",
            plot_html(
                plot.beeswarm,
                values,
                target=target,
                sample_weight=weights,
                max_features=_PLOT_ROWS,
                rest=False,
            ),
            "Direction of the contributions",
        ),
    ]
    texts = [(j,) for j in context.text_columns]
    for i in importance.order()[:_DRIVERS]:
        if values.features[i].columns in texts:
            blocks.append(_texts_block(context, values, i))
    findings = _findings(context, importance, len(values))
    if context.has_outcomes or (
        context.y is not None and has_survival_times(context.model, context.y)
    ):
        blocks.append(_permutation_block(context, outcomes))
    elif context.y is not None:
        text = "The outcomes are not used: the model gives a risk or a relevance, in other units."
        findings.append(Finding("check", text))
    title = "Importance: what the model relies on"
    return Section("importance", title, blocks, findings)


def _findings(context: ReportContext, importance: Importance, count: int) -> list[Finding]:
    order = importance.order()
    sizes = importance.values.reshape(len(order), -1).sum(axis=1)[order]
    if not sizes.any():
        return [Finding("concern", f"No feature moves the output on {context.describe(count)}.")]
    names, shares = [importance.feature_names[i] for i in order], sizes / sizes.sum()
    top = [f"{x} ({share:.0%})" for x, share in zip(names, shares, strict=True) if share >= 0.005]
    text = f"The model relies most on {listing(top[:_DRIVERS] or names[:_DRIVERS])}"
    text += ", as shares of all contributions." if top else "."
    if unused := [name for name, size in zip(names, sizes, strict=True) if not size]:
        text += f" On these rows it makes no use of {listing(unused, 4)}."
    findings = [Finding("driver", text)]
    if shares[0] > _DOMINANT_SHARE and len(names) >= _MIN_FEATURES_TO_DOMINATE:
        text = (
            f"{shares[0]:.0%} of all contributions come from {names[0]} alone. Check that it is "
            "known at the time of a prediction, and is no result of the outcome."
        )
        findings.append(Finding("concern", text))
    return findings


def _texts_block(context: ReportContext, values: Attribution, feature: int) -> Block:
    """List the texts that move the output most, since a column of free text has no curve."""
    name, (column,) = values.features[feature]
    contributions = values.full().values[:, feature, context.column]
    order = np.argsort(-contributions, kind="stable")
    rows = np.array([*dict.fromkeys([*order[:_TEXTS], *order[-_TEXTS:]])])
    lines = [
        {
            "contribution": format_number(contributions[row], signed=True),
            "text": " ".join(text.split()),
        }
        for row, text in zip(rows, values.table.texts(column, rows), strict=True)
    ]
    output = describe_output(values, context.shown_target)
    text = f"These texts raise the {output} most, and lower it most."
    return Block(text, lines_html(lines), f"The texts in {name}")


def _permutation_block(context: ReportContext, outcomes: Outcomes | None) -> Block:
    heading = "Loss of performance without each feature"
    # Outcomes are noisy, so a loss needs more rows than an explanation.
    max_count = min(10 * context.max_rows, context.rows_in_memory)
    count = context.affordable_rows(0.11, 2 * (_REPEATS * len(context.features) + 1), max_count)
    if count < min(MIN_ROWS, context.n_rows):
        return over_budget_block(heading)
    positions = context.positions(count)
    metrics = _metrics(context, outcomes, context.y[positions])
    result = permutation_importance(
        context.model,
        context.rows(positions),
        context.y[positions],
        metric=metrics,
        repeats=_REPEATS,
        groups=context.groups,
        **context.row_options(positions),
        **context.options,
    )
    sample, name = context.describe(count), next(iter(metrics))
    shown = context.record("Permutation importance", result, f"{sample}, {_REPEATS} shuffles")[name]
    return Block(
        f"On {sample}, the model's {name} is {format_number(shown.baseline)}. A bar shows how much "
        "worse it gets when that feature is shuffled; a line that crosses zero means that no loss "
        "could be shown.",
        plot_html(plot.importance, shown, max_features=_PLOT_ROWS),
        heading,
        _importance_table(shown),
    )


def _metrics(context: ReportContext, outcomes: Outcomes | None, y: Any) -> dict[str, Any]:
    """Return the metrics by their names, first the one that is shown."""
    if outcomes is None:
        names = ["concordance"]
    elif outcomes.loss is None:
        names = ["log_loss", "accuracy"] if context.output == "probability" else ["accuracy"]
    elif (y == y[0]).all():
        names = ["mae"]
    elif outcomes.loss.power:
        return {outcomes.loss.name: partial(mean_deviance, power=outcomes.loss.power), "mae": "mae"}
    else:
        names = ["r2", "mae"]
    return {name: name for name in names}


def _importance_table(result: Importance) -> Html:
    values, errors = (a.reshape(len(a), -1) for a in (result.values, result.standard_errors))
    headings = [result.measure] if values.shape[1] == 1 else [repr(name) for name in result.series]
    lines = [
        {"feature": result.feature_names[i]}
        | {
            heading: with_margin(value, error)
            for heading, value, error in zip(headings[:10], values[i], errors[i], strict=False)
        }
        for i in result.order()[:_LISTED_FEATURES]
    ]
    note = f"± gives 95% intervals; {len(lines):,} of {format_count(len(values), 'feature')}"
    return lines_html(lines, note + "; the first 10 outputs" * (len(headings) > 10))
