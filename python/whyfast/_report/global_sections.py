"""The sections on the model as a whole: importance, effects and interactions."""

from collections.abc import Callable
from functools import partial
from itertools import chain, combinations
from typing import Any

import numpy as np

from whyfast import plot
from whyfast._base.typing import Floats
from whyfast._methods.effects.partial_dependence import partial_dependence
from whyfast._methods.effects.result import Effects
from whyfast._methods.interactions.api import interaction_strength
from whyfast._methods.permutation_importance.api import permutation_importance
from whyfast._methods.shapley.api import shapley
from whyfast._report.context import ReportContext
from whyfast._report.page import Block, Section
from whyfast._results.attribution import Attribution
from whyfast._results.importance import Importance
from whyfast._results.result import format_count
from whyfast.plot._format import Z_95, describe_output, format_margin, format_number, format_percent
from whyfast.plot._html import Html, figure_html, table_html
from whyfast.plot._text_table import TextTable

_PLOT_ROWS, _EFFECT_PANELS, _PAIRED_FEATURES, _LISTED_FEATURES = 15, 6, 5, 500
_POINTS, _LEVELS, _MAP_POINTS, _REPEATS = 24, 10, 10, 3
_MIN_ROWS = 20
"""A mean over fewer rows than this is too noisy to show."""

SHAPLEY_FRACTION = 0.36
MAX_CURVES = 5
"""Beyond this many outputs, their curves cannot be told apart."""


def plot_html(function: Callable[..., Any], *results: Any, **options: Any) -> Html:
    return figure_html(partial(function, *results, **options))


def shap_values(
    context: ReportContext, name: str, positions: Any, budget: int, sample: str
) -> Attribution:
    """Compute and record the SHAP values of some rows. `budget` is per row, for a black box."""
    max_count = {"callback": 100, "tree": 200, "linear": context.max_rows}[context.kind]
    max_count = 100 if context.has_derived else max_count
    background, weights, against = None, None, "the trees' own paths"
    if context.kind != "tree" or context.needs_background or context.background is not None:
        background = context.sample_background(max_count)
        if context.background is None:
            weights = context.weights_of(context.positions(max_count))
        against = format_count(background.shape[0], "background row")
    result = shapley(
        context.model,
        context.rows(positions),
        background=background,
        background_weights=weights,
        offset=context.offset_of(positions),
        output=context.additive_output,
        budget=budget if context.kind == "callback" else None,
        tolerance=0.01 if context.kind == "callback" else None,
        **context.target_option,
        **context.options,
    )

    return context.record(name, result, f"{sample}, against {against}")


def min_shapley_budget(context: ReportContext) -> int:
    """Return the model rows per explained row below which sampled values are mostly noise."""
    return max(3000, 40 * context.table.width)


def global_shap_values(context: ReportContext) -> Attribution:
    """Compute the SHAP values of as many rows as the budget allows."""
    per_row = min_shapley_budget(context)
    count = context.affordable_rows(SHAPLEY_FRACTION, per_row if context.kind == "callback" else 1)
    budget = int(SHAPLEY_FRACTION * context.budget) // count
    positions, sample = context.positions(count), context.describe(count)
    return shap_values(context, "Shapley values", positions, budget, sample)


def importance(
    context: ReportContext, values: Attribution, weights: Floats | None, target: Any, y: Any
) -> Section:
    """Build the section on feature importance: SHAP values and, given y, permutation."""
    n_bars = _PLOT_ROWS if values.values.ndim == 2 else 10
    blocks = [
        Block(
            f"A longer bar means that the feature moves the {describe_output(values)} further, up "
            "or down, on an average row.",
            plot_html(plot.bar, values, sample_weight=weights, max_features=n_bars),
            "Size of each feature's contribution",
            _importance_table(values.importance(sample_weight=weights)),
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
    if y is not None:
        blocks.append(_permutation_block(context, y))
    return Section("importance", "Importance: what the model relies on", blocks)


def _permutation_block(context: ReportContext, y: Any) -> Block:
    heading = "Loss of performance without each feature"
    count = context.affordable_rows(0.15, 2 * (_REPEATS * context.table.width + 1))
    if count < min(_MIN_ROWS, context.n_rows):
        return _over_budget_block(heading)
    metrics = ["r2", "mae"]
    if context.classes:
        metrics = ["log_loss", "accuracy"] if context.output == "probability" else ["accuracy"]
    positions = context.positions(count)
    X, y = context.rows(positions), np.asarray(y)[positions]
    result = permutation_importance(
        context.model,
        X,
        y,
        metric=metrics,
        repeats=_REPEATS,
        **context.row_options(positions),
        **context.options,
    )
    sample = context.describe(count)
    context.record("Permutation importance", result, f"{sample}, {_REPEATS} shuffles")
    scores = ", ".join(f"{name} {format_number(result[name].baseline)}" for name in metrics)
    return Block(
        f"On {sample} the model scores {scores}. A bar shows how much worse "
        f"{metrics[0]} gets when that feature is shuffled; a line that crosses zero means that no "
        "loss could be shown. Scores on rows that the model was fitted on flatter it.",
        plot_html(plot.importance, result[metrics[0]], max_features=_PLOT_ROWS),
        heading,
        _importance_table(result[metrics[0]]),
    )


def effects(context: ReportContext, ranked: list[int], target: Any) -> Section:
    """Build the section on partial dependence and ICE of the most important features."""
    columns = ranked[:_EFFECT_PANELS]
    count = context.affordable_rows(0.12, len(columns) * (_POINTS + 2))
    is_single = len(context.output_names) == 1
    target = target if len(context.output_names) > MAX_CURVES else None
    options: dict[str, Any] = {"output": context.output, "target": target, "individual": is_single}
    options |= context.target_option
    result = _partial_dependence(context, [(i,) for i in columns], _POINTS, count, **options)
    context.record("Partial dependence", result, context.describe(count))
    ice_note = " Thin lines follow single rows." * is_single
    text = (
        f"Each panel sets one feature to the values along its axis, in all rows, and shows the "
        f"mean {describe_output(result)}.{ice_note} Grey bars show where the data lie: trust a "
        "curve least where they are low, or where the feature is tied to others."
        + _levels_note(context, columns)
    )
    body = plot_html(plot.effects, result, individual=40)
    return Section("effects", "Effects: how the main features act", [Block(text, body)])


def _levels_note(context: ReportContext, columns: list[int]) -> str:
    is_cut = any(len(context.table.schema.columns[i].levels) > _LEVELS for i in columns)
    return f" A category shows at most its {_LEVELS} commonest levels." * is_cut


def _partial_dependence(
    context: ReportContext, features: list[tuple[int, ...]], points: int, count: int, **options: Any
) -> Effects:
    """Compute partial dependence at up to `points` values, or at the most common levels."""
    table, grid = context.table.take(context.positions(count)), {}
    for i in chain.from_iterable(features):
        column, numbers = table.schema.columns[i], table.column(i)
        if len(column.levels) > _LEVELS:
            levels, counts = np.unique(numbers, return_counts=True)
            grid[column.name] = [*map(column.label, np.sort(levels[np.argsort(-counts)[:_LEVELS]]))]
    names = table.schema.names
    named = [(names[f[0]], names[f[1]]) if len(f) == 2 else names[f[0]] for f in features]
    options |= {"grid_size": points, "grid": grid or None, **context.options}
    options |= context.row_options(context.positions(count))
    return partial_dependence(context.model, table.to_original(), features=named, **options)


def interactions(context: ReportContext, ranked: list[int], target: Any) -> Section:
    """Build the section on H², with a partial dependence map of the strongest pair."""
    title = "Interactions: features that act together"
    if len(ranked) < 2 or (context.kind == "linear" and not context.has_derived):
        why = "has one feature" if len(ranked) < 2 else "is a sum of one term for each feature"
        return Section("interactions", title, [Block(f"None: the model {why}.")])
    names = context.table.schema.names
    options = {"output": context.additive_output, "target": target} | context.target_option
    top_features = ranked[:_PAIRED_FEATURES]
    pairs = list(combinations(top_features, 2))
    count = min(context.max_rows, context.n_rows, 1000)
    if context.kind != "tree" or context.has_derived:
        count = min(count, int((0.12 * context.budget / (len(names) + len(pairs) + 1)) ** 0.5))
    pair, which = pairs[0], "The two most important features"
    if count < min(_MIN_ROWS, context.n_rows):
        blocks = [_over_budget_block("Strength of interactions")]
    else:
        positions = context.positions(count)
        X, by_row = context.rows(positions), context.row_options(positions)
        named = [(names[a], names[b]) for a, b in pairs]
        result = interaction_strength(
            context.model, X, pairs=named, **options, **by_row, **context.options
        )
        context.record("Interaction strength", result, context.describe(count))
        if np.max(result.total) < 1e-6:
            text = f"None found: on {context.describe(count)}, the features' effects simply add up."
            return Section("interactions", title, [Block(text)])
        strongest = result.pairs[int(result.pairwise_size.argmax())]
        pair = names.index(strongest[0]), names.index(strongest[1])
        which = "The interaction that moves the output most"
        text = (
            "H² is 0% for a feature that acts the same whatever the others are, and grows as its "
            f"effect depends on them. In all, {format_percent(float(result.total))} of the "
            f"variance of the {describe_output(result)} is interaction. Pairs are among the "
            f"{len(top_features)} most important features. A pair's H² is a share of its own "
            "effect, so a weak pair can score high."
        )
        figure = plot_html(plot.interaction_strength, result, max_features=6, max_pairs=6)
        blocks = [Block(text, figure, "Strength of interactions")]
    count = context.affordable_rows(0.04, (_MAP_POINTS + 2) ** 2)
    surface = _partial_dependence(context, [pair], _MAP_POINTS, count, **options)
    context.record("Partial dependence of a pair", surface, context.describe(count))
    text = (
        f"The colour is the mean {describe_output(surface)} with both features set. Without "
        "interaction, the colours would change from left to right in the same way at every height."
        + _levels_note(context, list(pair))
    )
    blocks.append(Block(text, plot_html(plot.effects, surface), which))
    return Section("interactions", title, blocks)


def _over_budget_block(heading: str) -> Block:
    return Block("Left out: with this many features, it needs a larger budget.", heading=heading)


def _importance_table(result: Importance) -> Html:
    values, errors = (a.reshape(len(a), -1) for a in (result.values, result.standard_errors))
    headings = [result.measure] if values.shape[1] == 1 else [repr(name) for name in result.series]
    lines = [
        {"feature": result.feature_names[i]}
        | {
            heading: f"{format_number(value)} {format_margin(Z_95 * error)}"
            for heading, value, error in zip(headings[:10], values[i], errors[i], strict=False)
        }
        for i in result.order()[:_LISTED_FEATURES]
    ]
    note = f"± gives 95% intervals; {len(lines):,} of {format_count(len(values), 'feature')}"
    return table_html(TextTable("", lines, note + "; the first 10 outputs" * (len(headings) > 10)))
