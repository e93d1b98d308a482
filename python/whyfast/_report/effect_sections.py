"""The sections on how the main features act: alone, and together."""

from itertools import chain, combinations
from typing import Any

import numpy as np

from whyfast import plot
from whyfast._methods.effects.partial_dependence import partial_dependence
from whyfast._methods.effects.result import Effect, Effects
from whyfast._methods.interactions.api import interaction_strength
from whyfast._report.context import ReportContext
from whyfast._report.display import format_value, plot_html
from whyfast._report.page import MIN_ROWS, Block, Finding, Section, over_budget_block
from whyfast._results.attribution import Attribution
from whyfast.plot._format import describe_output, format_percent

_EFFECT_PANELS, _PAIRED_FEATURES, _DESCRIBED_EFFECTS = 6, 5, 3
_POINTS, _LEVELS, _MAP_POINTS = 24, 10, 10
_MAX_CURVES = 5
"""Beyond this many outputs, their curves cannot be told apart."""

_STEADY = 0.8
"""A curve rises or falls overall if its ends span this share of its range."""

_MINOR_EFFECT = 0.1
"""A curve with less than this share of the first one's range gets no sentence."""

_NOTABLE_INTERACTION = 0.05


def main_columns(context: ReportContext, values: Attribution) -> list[int]:
    """Return a column for each of the most important features that is no free text.

    A group gets the column that its SHAP values follow most closely.
    """
    weights, columns = context.weights_of(context.positions(len(values))), list[int]()
    of_target = values.full()[:, :, context.column]
    for i in of_target.importance(sample_weight=weights).order():
        candidates = [j for j in values.features[i].columns if j not in context.text_columns]
        if len(candidates) > 1:
            cells = np.nan_to_num([values.table.column(j) for j in candidates], posinf=0, neginf=0)
            cells -= cells.mean(axis=1, keepdims=True)
            sizes = np.linalg.norm(cells, axis=1) + np.finfo(np.float64).tiny
            candidates = [candidates[np.abs(cells @ of_target.values[:, i] / sizes).argmax()]]
        columns += candidates
        if len(columns) == _EFFECT_PANELS:
            break
    return columns


def effects_section(context: ReportContext, columns: list[int]) -> Section:
    """Build the section on partial dependence and ICE."""
    title = "Effects: how the main features act"
    if not columns:
        return Section("effects", title, [Block("None: every feature is free text.")])
    count = context.affordable_rows(0.12, len(columns) * (_POINTS + 2))
    is_single = len(context.output_names) == 1
    target = context.target if len(context.output_names) > _MAX_CURVES else None
    options: dict[str, Any] = {
        "output": context.effect_output,
        "target": target,
        "individual": is_single,
    }
    options |= context.target_option
    found = _partial_dependence(context, [(i,) for i in columns], _POINTS, count, **options)
    result = context.record("Partial dependence", found, context.describe(count))
    is_grouped = any(
        len(members) > 1 and set(members) & set(columns) for _, members in context.features
    )
    text = (
        f"Each panel sets one feature to the values along its axis, in all rows, and shows the "
        f"mean {describe_output(result)}.{' Thin lines follow single rows.' * is_single} Grey bars "
        "show where the data lie: trust a curve least where they are low, or where the feature is "
        "tied to others."
        + _levels_note(context, columns)
        + " A group is shown by one of its columns, while the others stay." * is_grouped
    )
    body = plot_html(plot.effects, result, individual=40)
    main = [
        effect if is_single else effect.for_output(context.shown_target)
        for effect in result.effects[:_DESCRIBED_EFFECTS]
    ]
    min_range = _MINOR_EFFECT * np.ptp(main[0].values)
    sentences = (_describe(context, effect) for effect in main if np.ptp(effect.values) > min_range)
    findings = [Finding("driver", sentence) for sentence in sentences if sentence]
    return Section("effects", title, [Block(text, body)], findings)


def _describe(context: ReportContext, effect: Effect) -> str:
    """Put a curve into a sentence, without the outer 5% of a numeric feature's values."""
    [axis] = effect.axes
    points, curve = axis.numbers, effect.values
    if not axis.is_categorical:
        usual = (points >= axis.percentiles[5]) & (points <= axis.percentiles[95])
        kept = usual if usual.sum() > 1 else ~np.isnan(points)
        points, curve = points[kept], curve[kept]
    if not len(curve) or not (span := float(np.ptp(curve))):
        return ""

    def value(i: Any) -> str:
        return format_value(axis.column, points[i], float(np.ptp(np.nan_to_num(points))))

    def level(i: Any) -> str:
        return context.format_output(curve[i], 10 * span, effect.output)

    mean = f"the mean {describe_output(effect)}"
    if not axis.is_categorical and abs(curve[-1] - curve[0]) >= _STEADY * span:
        return (
            f"As {axis.name} goes from {value(0)} to {value(-1)}, {mean} "
            f"{'rises' if curve[-1] > curve[0] else 'falls'} from {level(0)} to {level(-1)}."
        )
    among = f" (of the {_LEVELS} commonest levels)" * (len(axis.column.levels) > _LEVELS)
    low, high = curve.argmin(), curve.argmax()
    return (
        f"With {axis.name} set to {value(high)}, {mean} is highest, at {level(high)}; with "
        f"{value(low)} it is lowest, at {level(low)}{among}."
    )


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


def interactions_section(context: ReportContext, columns: list[int]) -> Section:
    """Build the section on H², with a partial dependence map of the strongest pair."""
    title, names = "Interactions: features that act together", context.table.schema.names
    is_linear = context.kind == "linear" and not context.has_derived
    if is_linear and context.shap_output == context.task.additive.output:
        text = "None: the model is a sum of one term for each feature."
        return Section("interactions", title, [Block(text)])
    if len(columns) < 2:
        text = "None: the model has one feature."
        if context.text_columns:
            text = "None can be shown: fewer than two features are no free text."
        return Section("interactions", title, [Block(text)])
    options: dict[str, Any] = {"output": context.shap_output, **context.one_target}
    top_features = columns[:_PAIRED_FEATURES]
    pairs = list(combinations(top_features, 2))
    count = min(context.max_rows, context.n_rows, 1000)
    is_linked = context.shap_output != context.task.additive.output
    if context.kind != "tree" or context.has_derived or is_linked:
        count = min(count, int((0.12 * context.budget / (len(names) + len(pairs) + 1)) ** 0.5))
    pair, which, findings = pairs[0], "The two most important features", list[Finding]()
    if count < min(MIN_ROWS, context.n_rows):
        blocks = [over_budget_block("Strength of interactions")]
    else:
        positions = context.positions(count)
        X, by_row = context.rows(positions), context.row_options(positions)
        named = [(names[a], names[b]) for a, b in pairs]
        found = interaction_strength(
            context.model, X, pairs=named, **options, **by_row, **context.options
        )
        result = context.record("Interaction strength", found, context.describe(count))
        if np.max(result.total) < 1e-6:
            text = f"None found: on {context.describe(count)}, the features' effects simply add up."
            return Section("interactions", title, [Block(text)])
        first, second = found.pairs[int(found.pairwise_size.argmax())]
        pair = names.index(first), names.index(second)
        which = "The interaction that moves the output most"
        share = (
            f"{format_percent(float(result.total))} of the variance of the "
            f"{describe_output(result)} comes from features acting together"
        )
        text = (
            "H² is 0% for a feature that acts the same whatever the others are, and grows as its "
            f"effect depends on them. In all, {share}. Pairs are among the {len(top_features)} "
            "most important features. A pair's H² is a share of its own effect, so a weak pair can "
            "score high."
        )
        figure = plot_html(plot.interaction_strength, result, max_features=6, max_pairs=6)
        blocks = [Block(text, figure, "Strength of interactions")]
        if result.total >= _NOTABLE_INTERACTION and found.pairwise_size.max() > 0:
            both = " with ".join(context.column_names(pair))
            findings = [Finding("driver", f"{share}; of the main features, most of all {both}.")]
    count = context.affordable_rows(0.04, (_MAP_POINTS + 2) ** 2)
    surface = _partial_dependence(context, [pair], _MAP_POINTS, count, **options)
    surface = context.record("Partial dependence of a pair", surface, context.describe(count))
    text = (
        f"The colour is the mean {describe_output(surface)} with both features set. Without "
        "interaction, the colours would change from left to right in the same way at every height."
        + _levels_note(context, list(pair))
    )
    blocks.append(Block(text, plot_html(plot.effects, surface), which))
    return Section("interactions", title, blocks, findings)
