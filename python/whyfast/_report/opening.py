"""The top of the page: the key facts, and the findings of all sections."""

from collections.abc import Sequence

from whyfast._base.validation import format_list
from whyfast._models.task import model_name
from whyfast._report.context import ReportContext
from whyfast._report.display import listing
from whyfast._report.page import Section
from whyfast._results.attribution import Attribution
from whyfast._results.result import format_count
from whyfast.plot._format import describe_output

_HEADINGS = {
    "driver": "What drives the model",
    "performance": "How well it does",
    "concern": "What deserves a look",
    "check": "What else was checked",
}
_OPTIONAL_CHECKS = {
    "performance": "performance and weak slices (no outcomes were scored)",
    "monotonicity": "monotonicity (no directions were given)",
    "shift": "shift (no reference)",
    "segments": "gaps between groups (no segments)",
}


def key_facts(context: ReportContext, values: Attribution) -> dict[str, str]:
    table, classes = context.table, [*map(context.shown_class, context.classes)]
    task = f"chooses among the classes {format_list(classes)}" if classes else "predicts amounts"
    weights = context.weights_of(context.positions(len(values)))
    ranked = values.importance(sample_weight=weights).order()[:5]
    data = f"{format_count(len(table), 'row')} of {format_count(table.width, 'feature')}"
    facts = {
        "Model": f"{model_name(context.model)}, which {task}",
        "Data": data
        + ", weighted" * (weights is not None)
        + ", with offsets" * bool(table.n_offsets),
        "Most important": ", ".join(values.features[i].name for i in ranked),
        "Importance is in": f"the {describe_output(values)}",
    }
    if values.output == "raw" and context.output != "raw":
        facts["Importance is in"] += f": the model's score before it becomes a {context.output}"
    return facts


def findings_by_heading(sections: Sequence[Section]) -> dict[str, list[tuple[Section | None, str]]]:
    """Return each finding with the section that shows it, and say what was not checked."""
    by_kind: dict[str, list[tuple[Section | None, str]]] = {kind: [] for kind in _HEADINGS}
    for section in sections:
        for kind, text in section.findings:
            by_kind[kind].append((section, text))
    by_kind["concern"] = by_kind["concern"] or [(None, "None of the checks found anything.")]
    present = {section.name for section in sections}
    if absent := [text for name, text in _OPTIONAL_CHECKS.items() if name not in present]:
        by_kind["check"].append((None, f"Not checked: {listing(absent)}."))
    return {_HEADINGS[kind]: entries for kind, entries in by_kind.items() if entries}
