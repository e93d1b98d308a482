"""Rules, counterfactuals and reasons as text tables, for a figure or for HTML."""

import math
from collections.abc import Sequence
from functools import singledispatch
from typing import Any, NamedTuple

from whyfast._methods.counterfactuals.result import Counterfactuals, format_range
from whyfast._methods.lime.pick_result import Pick
from whyfast._methods.slices.result import Slices
from whyfast._methods.surrogate.lore_result import LocalRule, LocalRules
from whyfast._methods.surrogate.muse_result import DecisionSet
from whyfast._results.anchors import Anchor, Anchors, TextAnchor
from whyfast._results.factors import format_factor
from whyfast._results.reasons import Reasons
from whyfast._results.result import format_count
from whyfast._results.rules import Rule, format_conditions
from whyfast._results.surrogate_tree import SurrogateTree
from whyfast.glassbox._rules.results import OrderedRules
from whyfast.plot._format import (
    Z_95,
    describe_output,
    format_fidelity,
    format_margin,
    format_number,
    format_percent,
    format_rule_output,
)


class TextTable(NamedTuple):
    """A table of text. A cell may have several lines.

    Attributes:
        title: What it shows.
        lines: Its rows, each a mapping from the same headings to cells.
        note: A caption.
    """

    title: str
    lines: list[dict[str, str]]
    note: str = ""

    @property
    def headings(self) -> list[str]:
        """The names of the columns that are not empty."""
        names = self.lines[0] if self.lines else ()
        return [name for name in names if any(line[name] for line in self.lines)]


@singledispatch
def to_text_table(result: Any, max_rows: int) -> TextTable | None:
    """Tabulate a result's first `max_rows` rules or rows; None if it has no table form."""
    return None


@to_text_table.register
def _rule(result: Rule | TextAnchor, max_rows: int) -> TextTable:
    return TextTable("Rule", [_rule_line(result)])


@to_text_table.register
def _anchors(result: Anchors, max_rows: int) -> TextTable:
    requirement = f"certified: precision of {result.asked_precision:.4g} or more"
    note = f"{requirement}, with confidence {result.confidence:.4g}"
    lines = _with_row_labels([*map(_rule_line, result.items[:max_rows])], result.index)
    return TextTable("Anchors", lines, _note(note, max_rows, len(result), "row"))


@to_text_table.register
def _local_rules(result: LocalRules, max_rows: int) -> TextTable:
    lines = _with_row_labels([*map(_rule_line, result.rules[:max_rows])], result.table.index)
    return TextTable("Local rules", lines, _note("", max_rows, len(result), "row"))


@to_text_table.register
def _tree(result: SurrogateTree, max_rows: int) -> TextTable:
    lines = [*map(_rule_line, result.rules[:max_rows])]
    note = _note(format_fidelity(result), max_rows, len(result.rules), "rule")
    return TextTable(f"Surrogate tree of the {describe_output(result)}", lines, note)


@to_text_table.register
def _decision_set(result: DecisionSet, max_rows: int) -> TextTable:
    lines = [
        {"where": premise_lines(rule.subspace)}
        | _rule_line(rule)
        | {"if": premise_lines(rule.inner)}
        for rule in result.rules[:max_rows]
    ]
    last = {"where": "otherwise", "then": format_rule_output(result.default)}
    lines.append(dict.fromkeys(lines[0] if lines else last, "") | last)
    note = f"{format_fidelity(result)}; the rules cover {format_percent(result.coverage)} of rows"
    return TextTable("Decision set", lines, _note(note, max_rows, len(result.rules), "rule"))


@to_text_table.register
def _ordered_rules(result: OrderedRules, max_rows: int) -> TextTable:
    *rules, last = result.rules
    lines = [*map(_rule_line, rules[:max_rows]), _rule_line(last) | {"if": "otherwise"}]
    return TextTable(result.title, lines, _note(result.note, max_rows, len(rules), "rule"))


@to_text_table.register
def _counterfactuals(result: Counterfactuals, max_rows: int) -> TextTable:
    head, lines = result[:max_rows], []
    candidates = [(candidate, candidate.edits()) for candidate in (head, *head.alternatives)]
    for row in range(len(head)):
        for candidate, edits in candidates:
            if not (found := candidate.found[row]) and candidate is not head:
                continue
            span = abs(candidate.after[row] - candidate.before[row]) if found else 0
            lines.append(
                {
                    "row": _row_label(head.table.index, row) * (candidate is head),
                    "change": "\n".join(edits[row]) or ("none needed" if found else "none found"),
                    "before": format_number(candidate.before[row], span),
                    "after": format_number(candidate.after[row], span) if found else "",
                    "cost": format_number(candidate.costs[row]) if found else "",
                    "plausibility": format_percent(candidate.plausibility[row]),
                }
            )
    goal = f"before and after: {describe_output(result)}"
    if result.desired_range is not None:
        goal += f", desired {format_range(*result.desired_range)}"
    return TextTable("Counterfactuals", lines, _note(goal, max_rows, len(result), "row"))


@to_text_table.register
def _reasons(result: Reasons, max_rows: int) -> TextTable:
    head, lines = result[:max_rows], []
    for row, (reasons, texts) in enumerate(zip(head, head.texts(), strict=True)):
        for rank, reason in enumerate(reasons):
            margin = Z_95 * reason.standard_error
            lines.append(
                {
                    "row": _row_label(head.table.index, row) * (rank == 0),
                    "feature": reason.feature,
                    "value": texts[rank] or "",
                    **({"factor": format_factor(reason.contribution)} if head.has_factors else {}),
                    "contribution": format_number(reason.contribution, signed=True),
                    "95% interval": format_margin(margin) * (margin != 0),
                    "rank": "near tie" * reason.tied,
                }
            )
    title = f"Reasons for the {describe_output(result)}"
    return TextTable(title, lines, _note("", max_rows, len(result), "row"))


@to_text_table.register
def _pick(result: Pick, max_rows: int) -> TextTable:
    picks = zip(result.rows[:max_rows], result.coverage, result.reasons, strict=False)
    lines = [
        {"row": str(row), "adds the reasons": "\n".join(adds), "coverage so far": format_percent(c)}
        for row, c, adds in picks
    ]
    return TextTable("Representative rows", lines, _note("", max_rows, len(result), "row"))


@to_text_table.register
def _slices(result: Slices, max_rows: int) -> TextTable:
    def with_margin(value: float, error: float, *, signed: bool = False) -> str:
        text = f"{format_number(value, signed=signed)} {format_margin(Z_95 * error)}"
        return "" if math.isnan(value) else text

    lines = [
        {
            "where": premise_lines(item.conditions),
            "rows": f"{item.rows:,} ({format_percent(item.coverage)})",
            result.metric: format_number(item.loss),
            "ratio": f"{format_number(item.ratio)}×",
            "held out": with_margin(item.held_out_loss, item.standard_error),
            "bias": with_margin(item.bias, item.bias_error, signed=True),
        }
        for item in result.items[:max_rows]
    ]
    note = result.summary() + "; ± gives 95% intervals" * bool(lines)
    title = "Weak slices" if lines else "No weak slice was confirmed"
    return TextTable(title, lines, _note(note, max_rows, len(result), "slice"))


def _rule_line(rule: Rule | TextAnchor) -> dict[str, str]:
    line = {
        "if": premise_lines(rule.conditions) if isinstance(rule, Rule) else rule.premise,
        "then": format_rule_output(rule.prediction),
        "precision": format_percent(rule.precision),
        "coverage": format_percent(rule.coverage),
    }
    if isinstance(rule, Anchor | TextAnchor):
        # A bound is rounded down.
        line["precision"] += f"\nat least {format_percent(int(rule.lower_bound * 1000) / 1000)}"
        line["certified"] = "yes" if rule.certified else "NO"
    if isinstance(rule, LocalRule):
        line |= {"fidelity": format_percent(rule.fidelity), "but": "\n".join(rule.alternatives())}
    return line


def premise_lines(conditions: Sequence[Any]) -> str:
    """Put each condition on its own line."""
    if len(conditions) < 2:
        return format_conditions(conditions)
    return "\nand ".join(f"({c})" if " or " in str(c) else str(c) for c in conditions)


def _with_row_labels(lines: list[dict[str, str]], index: Any) -> list[dict[str, str]]:
    return [{"row": _row_label(index, i)} | line for i, line in enumerate(lines)]


def _row_label(index: Any, i: int) -> str:
    return str(i if index is None else index[i])


def _note(note: str, max_rows: int, total: int, noun: str) -> str:
    left_out = f"the first {max_rows:,} of {format_count(total, noun)}" * (total > max_rows)
    return "; ".join(filter(None, [note, left_out]))
