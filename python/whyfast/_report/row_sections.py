"""The section on single rows: each one's SHAP values, anchor and counterfactual."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from whyfast import plot
from whyfast._base.typing import Floats
from whyfast._methods.anchors.tabular import anchors
from whyfast._methods.counterfactuals.api import counterfactuals
from whyfast._methods.counterfactuals.result import Counterfactuals
from whyfast._models import adapt
from whyfast._models.callback import to_numbers
from whyfast._models.registry import get_adapter
from whyfast._report.context import ReportContext
from whyfast._report.display import lines_html, listing, plot_html, rounded
from whyfast._report.page import Block, Section
from whyfast._report.shap_values import shap_values
from whyfast._results.anchors import Anchors
from whyfast._results.result import Result
from whyfast.errors import CostError, InputError
from whyfast.plot._format import describe_output
from whyfast.plot._output_axis import Link, OutputAxis
from whyfast.plot._text_table import to_text_table

_LISTED_REASONS = 20
MAX_ROWS = 20
MIN_SEARCH_BUDGET = 1000
"""The minimum number of model rows for one anchor or counterfactual search."""

BUDGET_FRACTIONS = {"reasons": 0.06, "rule": 0.05, "counterfactual": 0.03}
"""The fractions of the budget, for all rows together."""


class ChosenRow(NamedTuple):
    """A row's position in X, why it is shown, and the model's outputs for it."""

    position: int
    reason: str
    outputs: Floats


def choose_rows(context: ReportContext, positions: Sequence[int] | None) -> list[ChosenRow]:
    """Return the requested rows; by default the extremes of an output and a row between them."""
    if positions is not None:
        job = context.new_job()
        model = adapt(
            context.model, [context.table], job, output=context.output, **context.target_option
        )
        outputs = context.predict(model, positions, job)
        context.model_rows += job.model_rows
        return [ChosenRow(i, "", row) for i, row in zip(positions, outputs, strict=True)]
    values = context.outputs[:, context.column]
    if len(context.classes) > 2:
        best, second = np.sort(context.outputs)[:, :-3:-1].T
        middle = (int((best - second).argmin()), "the closest call")
    elif context.classes:
        boundary = 0.5 if context.output == "probability" else 0.0
        middle = (int(np.abs(values - boundary).argmin()), "the closest call")
    else:
        middle = (int(np.argsort(values)[len(values) // 2]), "the median output")
    highest, lowest = int(values.argmax()), int(values.argmin())
    unique = dict([(highest, "the highest output"), middle, (lowest, "the lowest output")]).items()
    return [ChosenRow(int(context.sampled[i]), reason, context.outputs[i]) for i, reason in unique]


def rows_section(context: ReportContext, chosen: list[ChosenRow], fixed: Sequence[str]) -> Section:
    """Build three blocks for each row."""
    budgets = {name: int(f * context.budget) // len(chosen) for name, f in BUDGET_FRACTIONS.items()}
    # Another row's text is no small change.
    texts = [context.table.schema.names[j] for j in context.text_columns]
    fixed = [*dict.fromkeys([*fixed, *texts])]
    sample = context.describe(len(context.sampled))
    blocks = [Block(f"These rows are chosen from {sample}.")] if chosen[0].reason else []
    for row_info in chosen:
        blocks += _RowExplainer(context, row_info, budgets, fixed).blocks()
    return Section("rows", "Single rows: reasons, rule and counterfactual", blocks)


class _RowExplainer:
    """Explains one row's predicted class (of more than two), or else the report's target."""

    def __init__(
        self,
        context: ReportContext,
        row_info: ChosenRow,
        budgets: dict[str, int],
        fixed: Sequence[str],
    ) -> None:
        self.context, self.row_info, self.budgets, self.fixed = context, row_info, budgets, fixed
        index = context.table.index
        self.name = f"row {row_info.position if index is None else index[row_info.position]}"
        if index is not None and not index.is_unique:
            self.name += f" (position {row_info.position})"
        self.row = context.rows([row_info.position])
        self.options = {"offset": context.offset_of([row_info.position]), **context.options}
        ranked = [context.output_names[i] for i in np.argsort(-row_info.outputs, kind="stable")]
        self.target: Any = ranked[0] if len(context.classes) > 2 else context.target
        self.runner_up: Any = ranked[1] if len(context.classes) > 2 else None
        self.column = 0 if self.target is None else context.output_names.index(self.target)
        self.half_std = float(context.outputs[:, self.column].std()) / 2

    def blocks(self) -> list[Block]:
        names = [*map(self.context.wording.column, self.fixed)]
        kept = f" It leaves {listing(names, 20)} alone." if names else ""
        return [
            self._reasons_block(),
            self._table_block(
                "Rule",
                self._anchor,
                "Rule: rows that meet these conditions get the same answer, as often as the "
                "precision says; coverage is the share of rows that meet them.",
            ),
            self._table_block(
                "Counterfactual",
                self._counterfactual,
                "Counterfactual: the smallest change that was found to alter the answer. It "
                "describes the model, and need not be possible in life. Its cost counts typical "
                f"deviations; plausibility is the share of real rows that are as unusual.{kept}",
            ),
        ]

    def _reasons_block(self) -> Block:
        """Draw the waterfall on the scale of the prediction, as factors for a log link."""
        context, row_info, additive = self.context, self.row_info, self.context.task.additive
        has_log_link = additive.scale == "log" and context.task.predictor.scale != "log"
        has_factors = has_log_link and context.asked_output is None
        output = additive.output if has_factors else context.effect_output
        name, budget = f"Shapley values of {self.name}", self.budgets["reasons"]
        values = shap_values(context, name, [row_info.position], output, budget, self.name)
        target, row = context.shown_class(self.target), values.full()[0, :, self.column]
        link: Link = "log" if has_factors else "identity"
        axis = OutputAxis(row, link)
        prediction = axis.text(float(row.predictions), np.abs(row.values).sum())
        lines = []
        for i in np.argsort(-np.abs(row.values), kind="stable")[:_LISTED_REASONS]:
            feature, columns = row.features[i]
            value = row.table.texts(columns[0])[0] if len(columns) == 1 else ""
            step = {"factor" if has_factors else "contribution": axis.step_text(row.values[i])}
            lines.append({"feature": feature, **step, "value": value})
        text = (
            f"The model's {describe_output(values, target)} is {prediction}. Read the reasons from "
            "the top: each bar is what one feature adds to it, or takes from it."
        )
        if has_factors:
            text = (
                f"The model's prediction is {prediction}. Read the reasons from the top: each bar "
                "is the factor by which one feature multiplies the base rate."
            )
        return Block(
            text,
            plot_html(plot.waterfall, values, target=target, max_features=8, link=link),
            self.name.replace("row", "Row", 1) + f": {row_info.reason}" * bool(row_info.reason),
            lines_html(lines),
        )

    def _table_block(self, name: str, search: Callable[..., Result], text: str) -> Block:
        """Tabulate the result of `search`, or say why this model has none."""
        budget = self.budgets[name.lower()]
        background = self.context.sample_background(min(self.context.max_rows, budget // 4))
        try:
            result = search(background, min(budget - background.shape[0], 100_000))
        except (InputError, CostError) as error:
            return Block(f"{name}: none can be given. {error}")
        sample = f"{self.name}, against {background.shape[0]:,} background rows"
        result = self.context.record(f"{name} of {self.name}", result, sample)
        if isinstance(result, Counterfactuals):
            result = self._of_shown_class(result)
        elif isinstance(result, Anchors) and any(
            x.position in self.context.text_columns for x in result.items[0].conditions
        ):
            return Block("Rule: none was found that holds without the row's own text.")
        table = to_text_table(result, 1)
        assert table is not None
        lines = [line | {"row": ""} for line in table.lines]
        return Block(text, lines_html(lines, table.note))

    def _of_shown_class(self, result: Counterfactuals) -> Counterfactuals:
        """Of two classes, give the outputs of the one in the waterfall, not of the desired one."""
        context = self.context
        if len(context.classes) != 2 or result.output == "label" or result.desired_classes is None:
            return result
        shown = context.shown_class(context.classes[context.task_column])
        if result.desired_classes[0] == shown:
            return result
        before, after = (
            (result.output == "probability") - x for x in (result.before, result.after)
        )
        return replace(
            result, before=before, after=after, desired_classes=np.array([shown], object)
        )

    def _anchor(self, background: Any, budget: int) -> Result:
        context, within = self.context, None if self.context.classes else self.half_std
        model = context.model
        if not context.classes and len(context.output_names) > 1:
            model = self._single_output_function()
        return anchors(
            model, self.row, background=background, budget=budget, within=within, **self.options
        )

    def _single_output_function(self) -> Callable[..., Any]:
        """Return a function of the target output alone, since an anchor holds one output."""
        adapter = get_adapter(self.context.model)[0]
        if self.context.table.offset is not None:
            at_offset, count = (
                adapter.offset_predictor(self.context.output),
                self.context.table.n_offsets,
            )
            return lambda rows, offset: at_offset(rows, offset.reshape(-1, count))[:, self.column]
        predict = adapter.predictor(self.context.output)
        assert predict is not None
        has_probabilities = self.context.output == "probability"
        return lambda rows: to_numbers(predict(rows), has_probabilities)[:, self.column]

    def _counterfactual(self, background: Any, budget: int) -> Result:
        context, goal = self.context, {"desired": self.runner_up}
        if not context.classes:
            # Towards the mean, and by enough to matter.
            value = self.row_info.outputs[self.column]
            mean = context.outputs[:, self.column].mean()
            lower, higher = min(mean, value - self.half_std), max(mean, value + self.half_std)
            lower, higher = (rounded(end, self.half_std) for end in (lower, higher))
            ends = (None, lower) if value > mean else (higher, None)
            goal = {"desired": ends, "target": self.target}
        budget = min(budget, 2000 + 40 * context.table.width)
        options: dict[str, Any] = {"fixed": self.fixed, "budget": budget, **goal, **self.options}
        options["groups"] = context.groups
        return counterfactuals(context.model, self.row, background=background, **options)
