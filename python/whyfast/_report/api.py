"""`report`: run the methods within one budget, and put their results on one page."""

import platform
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data
from whyfast._base.validation import check_int, check_seed, format_list
from whyfast._models.task import model_name
from whyfast._report import global_sections, row_sections
from whyfast._report.context import ReportContext
from whyfast._report.page import Block, Report, Section
from whyfast._report.surrogate_section import surrogate_section
from whyfast._results.attribution import Attribution
from whyfast._results.result import format_count
from whyfast._tables import find_column
from whyfast.errors import CostError, InputError
from whyfast.plot._format import describe_output
from whyfast.plot._html import table_html, templates
from whyfast.plot._text_table import TextTable

_MIN_BUDGET = 150_000
_LIBRARIES = ("numpy", "pandas", "polars", "sklearn", "xgboost", "lightgbm", "catboost", "torch")


def report(
    model: Any,
    X: Data,
    y: Any = None,
    *,
    background: Data = None,
    target: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    rows: Sequence[int] | None = None,
    fixed: Sequence[str | int] = (),
    title: str | None = None,
    max_rows: int = 3000,
    budget: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Report:
    """Build an HTML model report: feature importance, effects, a surrogate and single rows.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The n rows to explain it on; preferably ones that it was not fitted on.
        y: Their targets, (n,). With them, the report adds scores and permutation importance.
        background: The rows that replace absent features. By default a sample of X, or
            path-dependent TreeSHAP for a tree model.
        target: Among several classes or outputs, the one for figures that show one. By default,
            the second of two classes, the one of more that is predicted most often, or the first
            output.
        sample_weight: A weight for each row of X, in every mean and score, and in the background of
            SHAP values if that is a sample of X.
        offset: What is added to each row's margin, as in `shapley`.
        rows: The positions in X of up to 20 rows to explain. By default, those with the highest
            and the lowest output, and one between.
        fixed: The columns that a counterfactual must not change.
        title: The page's heading.
        max_rows: The maximum number of rows in the sample behind a figure.
        budget: The maximum number of model rows for the whole report, for a black-box model. By
            default 2,000,000, or 4,000 for each feature if that is more.
        seed: The same seed gives the same page.
        threads: The threads of whyfast's own work; all cores by default.
        progress: Whether to show bars. By default, after two seconds in a terminal or notebook.

    Returns:
        The report, with `save(path)`, `html` and `results`.
    """
    threads = None if threads is None else check_int("threads", threads, 1, 1024)
    context = ReportContext.create(
        model,
        X,
        y,
        background,
        sample_weight=sample_weight,
        offset=offset,
        max_rows=check_int("max_rows", max_rows, 20),
        budget=0 if budget is None else check_int("budget", budget, _MIN_BUDGET),
        seed=check_seed(seed),
        job_options={"threads": threads, "progress": progress},
    )
    table, names = context.table, context.table.schema.names
    if y is not None and np.shape(y)[:1] != (len(table),):
        raise InputError(f"y has shape {np.shape(y)}, but X has {format_count(len(table), 'row')}.")
    fixed = [fixed] if isinstance(fixed, str) else fixed
    fixed_names = [names[find_column(table.schema, key, "fixed")] for key in fixed]
    positions = None if rows is None else _check_positions(rows, len(table))
    _check_budget(context, 3 if positions is None else len(positions))
    target, column = _choose_target(context, target)

    values = global_sections.global_shap_values(context)
    weights = context.weights_of(context.positions(len(values)))
    ranked = values.importance(sample_weight=weights).order().tolist()
    target_ranked = values.full()[:, :, column].importance(sample_weight=weights).order().tolist()
    has_all_curves = len(context.output_names) <= global_sections.MAX_CURVES
    sections = [
        global_sections.importance(context, values, weights, target, y),
        global_sections.effects(context, ranked if has_all_curves else target_ranked, target),
        global_sections.interactions(context, target_ranked, target),
        surrogate_section(context, target),
    ]
    if positions != []:
        chosen = row_sections.choose_rows(context, positions, column)
        sections.append(row_sections.rows_section(context, chosen, target, fixed_names))
    sections.append(_methods_section(context))
    title = f"Report on {model_name(context.model)}" if title is None else str(title)
    page = templates("whyfast._report").get_template("report.html")
    html = page.render(title=title, facts=_key_facts(context, values, ranked), sections=sections)
    model_rows = context.model_rows if context.kind == "callback" else None
    return Report(title, html, context.results, model_rows)


def _check_positions(rows: Any, n: int) -> list[int]:
    positions = [check_int("each of rows", i, -n, n - 1) % n for i in np.atleast_1d(rows)]
    if len(positions) > row_sections.MAX_ROWS:
        raise InputError(
            f"A report explains up to {row_sections.MAX_ROWS} rows, not {len(positions):,}."
        )
    return list(dict.fromkeys(positions))


def _check_budget(context: ReportContext, count: int) -> None:
    """Refuse a budget too small for meaningful SHAP values or per-row searches."""
    per_row = global_sections.min_shapley_budget(context)
    fractions = row_sections.BUDGET_FRACTIONS
    needed = max(
        10 * per_row / global_sections.SHAPLEY_FRACTION,
        count * per_row / fractions["reasons"],
        count * 1.5 * row_sections.MIN_SEARCH_BUDGET / fractions["counterfactual"],
    )
    if context.kind == "callback" and context.budget < needed:
        features = format_count(context.table.width, "feature")
        raise CostError(
            f"A report on {features} and {format_count(count, 'row')} "
            f"needs a budget of {int(needed) + 1:,} model rows or more, not {context.budget:,}."
        )


def _choose_target(context: ReportContext, target: Any) -> tuple[Any, int]:
    """Return the `target` for figures that show one output, and its index."""
    names = context.output_names
    is_binary = len(context.classes) == 2 and context.output != "label"
    choices = context.classes if is_binary else names
    if target is not None and target not in choices:
        raise InputError(
            f"target is {target!r}, but the report's outputs are {format_list(choices)}."
        )
    if is_binary and target == context.classes[0]:
        context.flip_binary_target()
    if len(names) == 1:
        return None, 0
    if target is None:
        index = np.bincount(context.outputs.argmax(axis=1)).argmax() if context.classes else 0
        target = names[index]
    return target, names.index(target)


def _key_facts(context: ReportContext, values: Attribution, ranked: list[int]) -> dict[str, str]:
    table, classes = context.table, context.classes
    task = f"chooses among the classes {format_list(classes)}" if classes else "predicts amounts"
    facts = {
        "Model": f"{model_name(context.model)}, which {task}",
        "Data": f"{format_count(len(table), 'row')} of {format_count(table.width, 'feature')}",
        "Most important": ", ".join(table.schema.names[i] for i in ranked[:5]),
        "Contributions add to": f"the {describe_output(values)}",
    }
    if values.output == "raw" and context.output != "raw":
        facts["Contributions add to"] += f": the model's score before it becomes a {context.output}"
    return facts


def _methods_section(context: ReportContext) -> Section:
    """List each algorithm, sample, seed and version, so that the report can be reproduced."""
    is_black_box = context.kind == "callback"
    lines = [
        {
            "result": name,
            "algorithm": result.method,
            "computed on": context.samples[name],
            "model rows": f"{result.model_rows:,}" * is_black_box,
        }
        for name, result in context.results.items()
    ]
    how = f"The model's structure was read, as {'trees' if context.kind == 'tree' else 'linear'}."
    if is_black_box:
        how = (
            f"The model was called on at most {context.model_rows:,} rows, within a budget of "
            f"{context.budget:,}. {context.fallback_reason}"
        )
    loaded = [name for name in (*_LIBRARIES, "matplotlib") if name in sys.modules]
    versions = {"whyfast": _core.__version__, "Python": platform.python_version()}
    versions |= {name: sys.modules[name].__version__ for name in loaded}
    listing = ", ".join(f"{name} {version}" for name, version in versions.items())
    text = f"{how} Samples are random, and every seed is {context.seed}."
    blocks = [Block(text, table_html(TextTable("", lines))), Block(f"Versions: {listing}.")]
    return Section("methods", "Methods, seeds and versions", blocks)
