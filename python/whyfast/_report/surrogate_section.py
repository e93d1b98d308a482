"""The section on a surrogate: a small tree that imitates the model, and how well it does.

For a classifier it fits the probabilities. A rare class may win in no leaf, so that a tree of the
labels would be a single node.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whyfast import plot
from whyfast._methods.surrogate.tree import surrogate_tree
from whyfast._report.context import ReportContext
from whyfast._report.display import lines_html, plot_html, rounded
from whyfast._report.page import Block, Section
from whyfast._results.surrogate_tree import SurrogateTree
from whyfast._surrogate_data import MAX_OUTPUTS
from whyfast.plot._format import describe_output, format_fidelity, format_percent, truncate
from whyfast.plot._text_table import to_text_table

_GOOD_FIDELITY = 0.8
_DRAWN_CLASSES, _LISTED_CLASSES = 2, 10
_DRAWN_CHARS, _LISTED_CHARS = 10, 40


@dataclass(frozen=True)
class _Probabilities:
    """A leaf's probabilities as the page shows them: in percent, and the likeliest class first."""

    names: list[str]
    values: tuple[float, ...]
    max_count: int

    def __str__(self) -> str:
        if len(self.values) == 1:
            return format_percent(self.values[0])
        ranked = sorted(zip(self.values, self.names, strict=True), key=lambda pair: -pair[0])
        return ", ".join(f"{name}: {format_percent(p)}" for p, name in ranked[: self.max_count])


def surrogate_section(context: ReportContext) -> Section:
    """Fit and draw a tree of depth 3, with its fidelity."""
    count = context.affordable_rows(0.03, 1, min(20 * context.max_rows, context.rows_in_memory))
    fits_all_classes = context.output == "probability" and len(context.output_names) <= MAX_OUTPUTS
    tree = surrogate_tree(
        context.model,
        context.rows(context.positions(count)),
        max_depth=3,
        min_leaf=max(count // 200, 1),
        output=context.output,
        target=context.target_option.get("target", None if fits_all_classes else context.target),
        **context.row_options(context.positions(count)),
        **context.options,
    )
    tree = context.record("Surrogate tree", tree, context.describe(count))
    target, title = context.shown_target, "Surrogate: the model in a few rules"
    if any(x.position in context.text_columns for rule in tree.rules for x in rule.conditions):
        text = "Left out: the model relies on free text, of which a tree can only list examples."
        return Section("surrogate", title, [Block(text)])
    leaf_meaning = "answer that the model mostly gives"
    if not tree.classes:
        leaf_meaning = f"model's mean {describe_output(tree)} for the rows that meet them"
    text = (
        f"Follow the conditions from the left to reach the {leaf_meaning}. The tree is a sketch "
        f"of the model, not the model. Fidelity: {format_fidelity(tree)}"
    )
    fidelities = {name: fidelity for name, fidelity in tree.class_fidelity.items() if fidelity >= 0}
    if fidelities:
        worst = min(fidelities, key=fidelities.__getitem__)
        percent = format_percent(fidelities[worst])
        text += f", and on {percent} of those that the model gives class {worst!r}"
    if not min([tree.fidelity, *fidelities.values()]) >= _GOOD_FIDELITY:
        text += ". That is low, so the tree leaves out much of what the model does"
    figure = table = tree
    if tree.output == "probability":
        figure = _in_percent(tree, target, _DRAWN_CLASSES, _DRAWN_CHARS)
        table = _in_percent(tree, target, _LISTED_CLASSES, _LISTED_CHARS)
        if len(tree.output_names) > 1:
            text += (
                ". A leaf names its two likeliest classes, and its colour follows the "
                f"{describe_output(tree, target)}"
            )
    elif not tree.classes:
        span = float(np.ptp([node.value[0] for node in tree.nodes]))
        nodes = (replace(x, prediction=rounded(x.value[0], span)) for x in tree.nodes)
        figure = table = replace(tree, nodes=tuple(nodes))
    rules = to_text_table(table, len(table.rules))
    assert rules is not None
    block = Block(f"{text}.", plot_html(plot.tree, figure), numbers=lines_html(rules.lines))
    return Section("surrogate", title, [block])


def _in_percent(tree: SurrogateTree, target: Any, classes: int, max_chars: int) -> SurrogateTree:
    """Copy the tree for display. Its nodes keep only the target's value, for their colour."""
    names = [truncate(str(name), max_chars) for name in tree.output_names]
    i = tree.output_names.index(target) if len(names) > 1 else 0
    nodes = (
        replace(node, prediction=_Probabilities(names, node.value, classes), value=(node.value[i],))
        for node in tree.nodes
    )
    return replace(tree, nodes=tuple(nodes))
