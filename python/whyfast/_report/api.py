"""`report`: run the methods within one budget, and put their results on one page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._base.validation import as_list, check_choice, check_int, check_seed, check_weights
from whyfast._methods.monotonicity.checks import read_checks
from whyfast._models import adapt, read_rows
from whyfast._models.named_options import read_named
from whyfast._models.task import Task, model_name, owner_of
from whyfast._pages.row_labels import model_columns, read_segments
from whyfast._pages.wording import Wording
from whyfast._report import effect_sections, review_sections, row_sections
from whyfast._report.context import ReportContext
from whyfast._report.importance_section import importance_section
from whyfast._report.methods_section import methods_section
from whyfast._report.opening import findings_by_heading, key_facts
from whyfast._report.page import Report
from whyfast._report.performance_section import performance_section
from whyfast._report.scores import Scores
from whyfast._report.segment_section import MAX_SEGMENTS, segments_section
from whyfast._report.shap_values import SHAPLEY_FRACTION, global_shap_values, min_shapley_budget
from whyfast._report.shift_section import Rows, shift_section
from whyfast._report.surrogate_section import surrogate_section
from whyfast._results.result import format_count
from whyfast._tables import Groups, Table, find_column, read_like
from whyfast.errors import CostError, InputError
from whyfast.plot._html import templates

_MIN_BUDGET = 150_000


def report(
    model: Any,
    X: Data,
    y: Any = None,
    *,
    background: Data = None,
    groups: Groups | None = None,
    output: str | None = None,
    target: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    directions: Mapping[Any, str | int] | None = None,
    orders: Mapping[Any, Any] | None = None,
    segments: Any = None,
    reference: Data = None,
    reference_y: Any = None,
    reference_weight: Any = None,
    reference_offset: Any = None,
    rows: Sequence[int] | None = None,
    fixed: Sequence[str | int] = (),
    names: Mapping[str, str] | None = None,
    class_names: Any = None,
    title: str | None = None,
    max_rows: int = 3000,
    budget: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Report:
    """Build an HTML model report: findings, performance, importance, effects, checks and rows.

    Args:
        model: A fitted estimator, a Pipeline, a booster or a function of a table.
        X: The n rows to explain it on; preferably ones that it was not fitted on.
        y: Their targets, (n,), or the name of that column. With them, the report adds performance,
            weak slices and permutation importance.
        background: The rows that replace absent features. By default a sample of X, or
            path-dependent TreeSHAP for a tree model's additive output.
        groups: A name for each set of columns that acts as one feature.
        output: "raw", "probability" or "prediction": one scale for SHAP values, effects and gaps.
            By default, importance and interactions are on the output on which the model is
            additive, and the rest on the probability or the prediction.
        target: Among several classes or outputs, the one for figures that show one. By default,
            the second of two classes, the one of more that is predicted most often, or the first
            output.
        sample_weight: A weight for each row of X, in every mean and score, and in the background of
            SHAP values if that is a sample of X.
        offset: What is added to each row's margin, as in `shapley`.
        directions: "up" or "down" for the features whose `monotonicity` is to be checked.
        orders: The levels of those that are categories, from least to greatest.
        segments: Up to 10 columns to compare groups of rows by: the names of columns of X, features
            or not, or a table or a dict with n rows.
        reference: Earlier rows, such as those of the fit, from which the `shift` is shown.
        reference_y: Their targets, which add the shift of the loss. If `y` names a column that
            the reference has, that is the default.
        reference_weight: A weight for each of them, unless `sample_weight` is a column's name.
        reference_offset: Their offsets, unless `offset` is a column's name or one number.
        rows: The positions in X of up to 20 rows to explain. By default, those with the highest
            and the lowest output, and one between.
        fixed: The columns or groups that a counterfactual must not change.
        names: A display name for some columns and groups. `results` keeps their own names.
        class_names: A display name for each class: a dict, or a list in the model's order.
        title: The page's heading.
        max_rows: The maximum number of rows behind the SHAP values and the effects.
        budget: The maximum number of model rows for the whole report, for a black-box model. By
            default 2,000,000, or 4,000 for each feature if that is more; and a tenth more for each
            of `directions`, `segments` and `reference`.
        seed: The same seed gives the same page.
        threads: The threads of whyfast's own work; all cores by default.
        progress: Whether to show bars. By default, after two seconds in a terminal or notebook.

    Returns:
        The report, with `save(path)`, `html`, `findings` and `results`.
    """
    model = owner_of(model)
    by_row = {"y": y, "sample_weight": sample_weight, "offset": offset}
    y, sample_weight = read_named(X, "y", y), read_named(X, "sample_weight", sample_weight)
    table = read_rows(model, model_columns(model, X, **by_row, segments=segments), offset=offset)
    weights = _check_rows(table, y, sample_weight)
    segment_tables = _read_segments(segments, X, len(table))
    positions = None if rows is None else _check_positions(rows, len(table))
    threads = None if threads is None else check_int("threads", threads, 1, 1024)
    task = Task.of(model, table, y, job := _core.Job(threads))
    if output is not None:
        check_choice("output", output, ("raw", "probability", "prediction"))
        output = adapt(task.model, [table], job, output=output).output
    wording = Wording.of(task, [table, *segment_tables], groups, names, class_names)
    context = ReportContext(
        task,
        table,
        y=None if y is None else np.asarray(y),
        weights=weights,
        background=_read_background(table, background),
        groups=groups,
        wording=replace(wording, quotes="'{}'"),
        asked_output=output,
        max_rows=check_int("max_rows", max_rows, 20),
        limit=0 if budget is None else check_int("budget", budget, _MIN_BUDGET),
        n_optional=bool(directions) + bool(segment_tables) + (reference is not None),
        seed=check_seed(seed),
        job_options={"threads": threads, "progress": progress},
        model_rows=job.model_rows,
    )
    context.choose_target(target)
    _check_display_names(context)
    _check_budget(context, 3 if positions is None else len(positions))
    fixed_names = _read_fixed(context, fixed)
    if directions or orders:
        read_checks(table.schema, directions or {}, None, groups, orders)
    earlier, of_reference = None, (reference_y, reference_weight, reference_offset)
    if reference is not None:
        earlier = Rows.read_reference(context, reference, *of_reference, by_row)
    elif any(option is not None for option in of_reference):
        raise InputError("reference_y, reference_weight and reference_offset need a reference.")

    scores, values = Scores.of(context), global_shap_values(context)
    main = effect_sections.main_columns(context, values)
    sections = (
        [] if scores.outcomes is None else [performance_section(context, scores, scores.outcomes)]
    )
    sections += [
        importance_section(context, values, scores.outcomes),
        effect_sections.effects_section(context, main),
        effect_sections.interactions_section(context, main),
    ]
    if scores.outcomes is not None:
        sections.append(review_sections.slices_section(context))
    if directions:
        sections.append(review_sections.monotonicity_section(context, directions, orders))
    if earlier is not None:
        sections.append(shift_section(context, earlier))
    if segment_tables:
        sections.append(segments_section(context, scores, segment_tables))
    sections += [review_sections.related_section(context, main), surrogate_section(context)]
    if positions != []:
        chosen = row_sections.choose_rows(context, positions)
        sections.append(row_sections.rows_section(context, chosen, fixed_names))
    sections.append(methods_section(context))

    title = f"Report on {model_name(context.model)}" if title is None else str(title)
    page = templates("whyfast._report").get_template("report.html")
    facts, findings = key_facts(context, values), findings_by_heading(sections)
    return Report(
        title,
        page.render(title=title, facts=facts, findings=findings, sections=sections),
        context.results,
        context.model_rows if context.kind == "callback" else None,
        [finding for section in sections for finding in section.findings],
    )


def _check_rows(table: Table, y: Any, sample_weight: Any) -> Floats | None:
    """Check that there are enough rows, each with its outcome, and return their weights."""
    weights = check_weights("sample_weight", sample_weight, len(table))
    if (count := len(table) if weights is None else np.count_nonzero(weights)) < 10:
        which = "" if weights is None else " with a weight"
        raise InputError(f"A report needs at least 10 rows, but X has {count}{which}.")
    if y is not None and np.shape(y)[:1] != (len(table),):
        raise InputError(f"y has shape {np.shape(y)}, but X has {format_count(len(table), 'row')}.")
    return weights


def _read_background(table: Table, background: Data) -> Table | None:
    if background is None:
        return None
    if not len(rows := read_like(table.schema, background, "background")):
        raise InputError("background has no rows. Pass at least one.")
    return rows


def _read_segments(segments: Any, X: Data, n_rows: int) -> list[Table]:
    tables = read_segments(segments, X, n_rows)
    if (count := sum(table.width for table in tables)) > MAX_SEGMENTS:
        raise InputError(f"A report takes up to {MAX_SEGMENTS} segments, not {count:,}.")
    return tables


def _read_fixed(context: ReportContext, fixed: Any) -> list[str]:
    schema, groups = context.table.schema, context.groups or {}
    return [
        key if key in groups else schema.names[find_column(schema, key, "fixed")]
        for key in as_list("fixed", fixed)
    ]


def _check_display_names(context: ReportContext) -> None:
    """Refuse one name for two things, which no reader could tell apart."""
    wording = context.wording
    for option, shown in (
        ("names", map(wording.column, dict.fromkeys(context.table.schema.names))),
        ("names", (wording.column(feature.name) for feature in context.features)),
        ("class_names", map(wording.class_name, context.classes)),
    ):
        if getattr(wording, option) and (twice := [x for x, n in Counter(shown).items() if n > 1]):
            raise InputError(f"With {option}, two are called {twice[0]!r}. Give each its own name.")


def _check_positions(rows: Any, n: int) -> list[int]:
    positions = [check_int("each of rows", i, -n, n - 1) % n for i in np.atleast_1d(rows)]
    if len(positions) > row_sections.MAX_ROWS:
        raise InputError(
            f"A report explains up to {row_sections.MAX_ROWS} rows, not {len(positions):,}."
        )
    return list(dict.fromkeys(positions))


def _check_budget(context: ReportContext, count: int) -> None:
    """Refuse a budget too small for meaningful SHAP values or per-row searches."""
    per_row, fractions = min_shapley_budget(context), row_sections.BUDGET_FRACTIONS
    needed = context.total_fraction * max(
        10 * per_row / SHAPLEY_FRACTION,
        count * per_row / fractions["reasons"],
        count * 1.5 * row_sections.MIN_SEARCH_BUDGET / fractions["counterfactual"],
    )
    if context.kind == "callback" and context.limit < needed:
        features = format_count(len(context.features), "feature")
        raise CostError(
            f"A report on {features} and {format_count(count, 'row')} "
            f"needs a budget of {int(needed) + 1:,} model rows or more, not {context.limit:,}."
        )
