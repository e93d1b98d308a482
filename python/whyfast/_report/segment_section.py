"""The section on segments: each level's predictions and outcomes, and why two levels differ."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from whyfast._base.typing import Floats, Integers
from whyfast._methods.calibration import Bins
from whyfast._report.context import CLEAR_Z, OPTIONAL_FRACTION, ReportContext
from whyfast._report.display import lines_html, with_margin
from whyfast._report.page import MIN_ROWS, Block, Finding, Section, over_budget_block
from whyfast._report.performance_section import per_exposure
from whyfast._report.scores import Scores
from whyfast._report.shift_section import Rows, explain_gap, gap_html, main_parts
from whyfast._tables import Column, Table
from whyfast.plot._format import format_number, format_percent, truncate

MAX_SEGMENTS = 10
_LEVELS, _RANGES, _MIN_LEVEL_ROWS = 12, 4, 10
_OTHER = "(other)"
_UNLISTED_MEASURES = ("log loss", "Brier score", "RMSE", "R²")


def segments_section(context: ReportContext, scores: Scores, tables: Sequence[Table]) -> Section:
    blocks, findings = list[Block](), list[Finding]()
    fraction = OPTIONAL_FRACTION / sum(table.width for table in tables)
    for table in tables:
        for j, column in enumerate(table.schema.columns):
            segment = _Segment(context, scores, column, table.column(j)[scores.positions])
            blocks.append(segment.table_block())
            gap_blocks, gap_finding = segment.explain(fraction)
            blocks += gap_blocks
            findings += [gap_finding, *segment.bias_findings()]
    return Section("segments", "Segments: how groups of rows differ", blocks, findings)


def _read_levels(column: Column, values: Floats) -> tuple[Integers, list[str]]:
    """Return each row's level, and the labels: the commonest values, or else four ranges."""
    is_present = ~np.isnan(values)
    distinct, counts = np.unique(values[is_present], return_counts=True)
    if column.is_categorical or len(distinct) <= _LEVELS:
        kept = np.sort(distinct[np.argsort(-counts, kind="stable")[:_LEVELS]])
        codes = np.where(np.isin(values, kept), np.searchsorted(kept, values), len(kept))
        labels = [*(truncate(column.text(value), 40) for value in kept.tolist()), _OTHER]
    else:
        shares = np.arange(1, _RANGES) / _RANGES
        cuts = np.unique(np.quantile(values[is_present], shares, method="lower"))
        codes, ends = np.searchsorted(cuts, values), [*map(column.text, cuts.tolist())]
        labels = [f"≤ {ends[0]}", *(f"({a}, {b}]" for a, b in pairwise(ends)), f"> {ends[-1]}"]
    used, codes = np.unique(np.where(is_present, codes, len(labels)), return_inverse=True)
    return codes, [[*labels, "missing"][i] for i in used]


class _Segment:
    """One column's levels, among the rows of `scores`."""

    def __init__(
        self, context: ReportContext, scores: Scores, column: Column, values: Floats
    ) -> None:
        self.context, self.scores = context, scores
        self.key, self.name = column.name, context.wording.column(column.name)
        self.codes, self.labels = _read_levels(column, values)
        self.bins: Bins = scores.predictions.in_bins(self.codes)
        self.output = context.wording.output(context.task_column) + per_exposure(scores)

    def table_block(self) -> Block:
        bins, scores, lines = self.bins, self.scores, []
        for i, label in enumerate(self.labels):
            line = {
                "level": label,
                "rows": f"{bins.rows[i]:,}",
                "share": format_percent(bins.shares[i]),
                "predicted": with_margin(bins.predicted[i], bins.predicted_errors[i]),
            }
            if scores.is_comparable:
                line["actual"] = with_margin(bins.actual[i], bins.bias_errors[i])
            if scores.outcomes is not None:
                rows = np.flatnonzero(self.codes == i)
                weights = scores.predictions.weights[rows]
                measures = scores.outcomes.take(rows).measures(self.context.task_column, weights)
                if not scores.has_ratio:
                    measures.pop("actual / predicted", None)
                for name in (x for x in measures if x not in _UNLISTED_MEASURES):
                    line[name] = "" if np.isnan(measures[name]) else format_number(measures[name])
            if bins.rows[i] < _MIN_LEVEL_ROWS:
                line |= dict.fromkeys([*line][3:], "") | {"predicted": "too few rows"}
            lines.append(line)
        text = f"The mean {self.output} of each level, on {self.context.describe(len(self.codes))}."
        note = "± gives 95% intervals"
        if scores.is_comparable:
            note += "; for actual, of its difference from predicted"
        return Block(text, lines_html(lines, note), f"By {self.name}")

    def explain(self, fraction: float) -> tuple[list[Block], Finding]:
        """Explain the widest clear gap between a level and the largest one."""
        bins, is_named = self.bins, np.array(self.labels) != _OTHER
        base = int((bins.shares * is_named).argmax())
        gaps = np.abs(bins.predicted - bins.predicted[base])
        errors = np.hypot(bins.predicted_errors, bins.predicted_errors[base])
        noise = CLEAR_Z * errors + 1e-6 * abs(bins.predicted[base])
        gaps *= is_named & (gaps > noise) & (np.minimum(bins.rows, bins.rows[base]) >= MIN_ROWS)
        if not gaps.any():
            text = (
                f"By {self.name}, no level's mean {self.output} clearly differs from the largest's."
            )
            return [], Finding("check", text)
        level = int(gaps.argmax())
        of_level, of_base = (
            self.context.format_output(bins.predicted[i], 10 * gaps[level]) for i in (level, base)
        )
        labels = [repr(self.labels[i]) for i in (level, base)]
        text = (
            f"By {self.name}, the mean {self.output} is {of_level} for {labels[0]}, against "
            f"{of_base} for {labels[1]}."
        )
        sides = self._rows(level), self._rows(base)
        result = explain_gap(self.context, f"Gap by {self.key}", sides, fraction, of_loss=False)
        if result is None:
            return [over_budget_block("")], Finding("concern", text)
        reading = (
            f"The widest clear gap to the largest level, {labels[1]}, is that of {labels[0]}. The "
            "bars sum to it. A feature has a part if its values differ between the two and the "
            "model uses it."
        )
        block = Block(reading, gap_html(result, (labels[1], labels[0])))
        return [block], Finding("concern", text + main_parts(result))

    def _rows(self, level: int) -> Rows:
        """Return a level's rows. With exposures, their weighted mean output is the mean rate."""
        predictions, is_in_level = self.scores.predictions, self.codes == level
        table = self.context.table.take(self.scores.positions[is_in_level])
        if self.scores.has_exposure:
            table = replace(table, offset=np.zeros((len(table), 1)))
        weights = (predictions.weights * predictions.exposure)[is_in_level]
        return Rows(table, weights, None, self.context.shuffled(len(table), None))

    def bias_findings(self) -> list[Finding]:
        """Name the level that the model is most clearly wrong about, if it is not so about all."""
        bins, scores = self.bins, self.scores
        is_biased = scores.is_biased(bins) & (bins.rows >= MIN_ROWS)
        biases = bins.actual - bins.predicted
        errors = bins.bias_errors * np.sqrt((1 - bins.shares).clip(0))
        is_biased &= np.abs(biases - bins.shares @ biases) > CLEAR_Z * errors
        if not is_biased.any():
            return []
        i = int((np.abs(biases) * is_biased).argmax())
        predicted, actual = (
            self.context.format_output(x[i], 10 * abs(biases[i]))
            for x in (bins.predicted, bins.actual)
        )
        text = (
            f"Where {self.name} is {self.labels[i]!r}, the model is too "
            f"{'low' if biases[i] > 0 else 'high'}: the mean {self.output} is {predicted}, against "
            f"an actual {actual}."
        )
        return [Finding("concern", text)]
