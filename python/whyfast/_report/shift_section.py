"""The section on the change from a reference table, and the figure of any gap between rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from whyfast import plot
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_weights
from whyfast._methods.shift.api import shift
from whyfast._methods.shift.result import Shift
from whyfast._models import with_offset
from whyfast._models.named_options import read_named, shared_name
from whyfast._models.offset_input import shared_offset
from whyfast._report.context import CLEAR_Z, OPTIONAL_FRACTION, ReportContext
from whyfast._report.display import listing, plot_html
from whyfast._report.page import MIN_ROWS, Block, Finding, Section, over_budget_block
from whyfast._results.importance import format_rows_used
from whyfast._results.result import format_count
from whyfast._tables import Table, read_like
from whyfast._tables.named_columns import column_names, named_columns
from whyfast.errors import InputError
from whyfast.plot._format import describe_output, format_number
from whyfast.plot._html import Html

_LARGE_PSI = 0.25
"""The usual bound of a large change in a distribution."""

_MIN_PSI_ROWS = 100
"""With fewer rows, a bin that is empty by chance makes the index large."""

_MAX_ROUNDS, _NAMED_PARTS = 16, 3


@dataclass(frozen=True)
class Rows:
    """One side of a gap: a table, its weights and outcomes, and the positions to use, shuffled."""

    table: Table
    weights: Floats | None
    y: Any
    order: Integers

    @classmethod
    def read_reference(
        cls,
        context: ReportContext,
        data: Data,
        y: Any,
        weights: Any,
        offset: Any,
        of_x: Mapping[str, Any],
    ) -> Self:
        """Check the reference options. `of_x` has those of X, as the user gave them."""
        table = read_like(context.table.schema, data, "reference")
        if {*named_columns(of_x["y"])} & {*column_names(data, "reference")}:
            y = shared_name(of_x["y"], y)
        weights = shared_name(of_x["sample_weight"], weights)
        y = read_named(data, "reference_y", y, "reference")
        weights = read_named(data, "reference_weight", weights, "reference")
        offset = shared_offset(of_x["offset"]) if offset is None else offset
        table = with_offset(table, context.model, data, offset)
        if table.n_offsets != context.table.n_offsets:
            raise InputError("X and reference need the same offsets. Pass reference_offset.")
        if not len(table):
            raise InputError("reference has no rows. Pass at least one.")
        if y is not None and np.shape(y)[:1] != (len(table),):
            rows = format_count(len(table), "row")
            raise InputError(f"reference_y has shape {np.shape(y)}, but reference has {rows}.")
        if y is not None and context.y is None:
            raise InputError("The loss needs the outcomes of both tables. Pass y too.")
        weights = check_weights("reference_weight", weights, len(table))
        y = None if y is None else np.asarray(y)
        return cls(table, weights, y, context.shuffled(len(table), weights))

    def sample(self, count: int) -> tuple[Data, Floats | None, Floats | None, Any]:
        """Return up to `count` rows, with their weights, offsets and outcomes."""
        chosen = np.sort(self.order[:count])
        table = self.table.take(chosen)
        weights, y = (None if each is None else each[chosen] for each in (self.weights, self.y))
        return table.to_original(), weights, table.offset, y


def explain_gap(
    context: ReportContext, name: str, sides: tuple[Rows, Rows], fraction: float, *, of_loss: bool
) -> Shift | None:
    """Compute and record the shift from the second side to the first; None if over budget."""
    # A pair takes two model rows for each feature, the offset and the outcome, and two for itself.
    pairs = int(fraction * context.budget) // (2 * len(context.features) + 8)
    count = min(pairs, context.rows_in_memory, longest := max(len(x.order) for x in sides))
    if count < min(MIN_ROWS, longest):
        return None
    (X, weights, offset, y), (reference, *earlier) = (side.sample(count) for side in sides)
    options: dict[str, Any] = {"output": context.effect_output, **context.one_target}
    found = shift(
        context.model,
        X,
        reference=reference,
        sample_weight=weights,
        reference_weight=earlier[0],
        offset=offset,
        reference_offset=earlier[1],
        groups=context.groups,
        method="sampled" if context.kind == "callback" else "auto",
        rounds=int(np.clip(pairs // count, 1, max(min(2**13 // count, _MAX_ROUNDS), 1))),
        **({"y": y, "reference_y": earlier[2]} if of_loss else options),
        **context.options,
    )
    used = (format_rows_used(min(count, len(side.order)), len(side.order)) for side in sides)
    return context.record(name, found, ", against ".join(used))


def gap_html(result: Shift, labels: tuple[str, str]) -> Html:
    """Draw a gap, without the part of an offset that is the same on both sides."""
    kept = [name for name, part in result.other_parts.items() if part]
    parts, errors = (
        {x: by_part[x] for x in kept} for by_part in (result.other_parts, result.other_errors)
    )
    shown = replace(result, other_parts=parts, other_errors=errors)
    return plot_html(plot.shift, shown, max_features=8, labels=labels)


def main_parts(result: Shift) -> str:
    """Name the largest contributions that are beyond chance and go the way of the gap."""
    parts = [
        *zip(result.feature_names, result.values, result.standard_errors, strict=True),
        *((f"the {x}", part, result.other_errors[x]) for x, part in result.other_parts.items()),
    ]
    clear = [(x, part) for x, part, error in parts if np.sign(result.gap) * part > CLEAR_Z * error]
    clear.sort(key=lambda pair: -abs(pair[1]))
    named = [f"{x} ({part / result.gap:.0%})" for x, part in clear if part / result.gap >= 0.05]
    return f" The largest parts of that gap: {listing(named[:_NAMED_PARTS])}." * bool(named)


def shift_section(context: ReportContext, reference: Rows) -> Section:
    order = context.shuffled(len(context.table), context.weights)
    sides = Rows(context.table, context.weights, context.y, order), reference
    names = ["Shift", "Shift of the loss"][: 1 + (reference.y is not None and context.has_outcomes)]
    blocks, findings = list[Block](), list[Finding]()
    for name in names:
        of_loss = name != names[0]
        heading = f"Change in the mean {'loss' if of_loss else 'output'}"
        try:
            result = explain_gap(
                context, name, sides, OPTIONAL_FRACTION / len(names), of_loss=of_loss
            )
        except InputError as error:
            # A model without probabilities has no loss for each row.
            if not of_loss:
                raise
            blocks.append(Block(f"Left out. {error}", heading=heading))
            continue
        if result is None:
            blocks.append(over_budget_block(heading))
            continue
        measure = result.scale if of_loss else describe_output(result)
        text = (
            f"The bars sum to the change in the mean {measure} since the reference. A feature "
            "has a part if its values moved and the model uses it."
        )
        if of_loss:
            text += (
                " The outcomes have one if they became harder to predict. If the model was fitted "
                "on the reference, its loss there is too low, and the rise spreads over all bars."
            )
        blocks.append(Block(text, gap_html(result, ("the reference", "these rows")), heading))
        findings.append(_gap_finding(context, result, measure))
        findings += [] if of_loss else _distribution_findings(context, result)
    return Section("shift", "Shift: what changed since the reference", blocks, findings)


def _gap_finding(context: ReportContext, result: Shift, measure: str) -> Finding:
    span = 10 * max(abs(result.gap), result.gap_error)
    before, after = (
        context.format_output(x, span, result.output) for x in (result.reference_mean, result.mean)
    )
    text = f"Since the reference, the mean {measure} went from {before} to {after}"
    if not abs(result.gap) > CLEAR_Z * result.gap_error:
        return Finding("check", f"{text}, which chance can explain.")
    has_improved = result.output == "loss" and result.gap < 0
    return Finding("check" if has_improved else "concern", f"{text}.{main_parts(result)}")


def _distribution_findings(context: ReportContext, result: Shift) -> list[Finding]:
    if min(result.rows, result.reference_rows) < _MIN_PSI_ROWS:
        return []
    texts, moved = context.column_names(context.text_columns), []
    for each in sorted(result.most_changed(), key=lambda each: -each.psi):
        # By chance alone, the index is about χ² with a degree for each bin, times 1/n + 1/m.
        chance = CLEAR_Z * len(each.bins) * (1 / result.rows + 1 / result.reference_rows)
        if each.psi > _LARGE_PSI + chance and each.column.name not in texts:
            moved.append(f"{each.column.name} ({each.summary}; PSI {format_number(each.psi)})")
    text = f"The values of {listing(moved, 4)} differ much from those of the reference."
    return [Finding("concern", text)] * bool(moved)
