"""The result of `shift`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast._base.typing import Floats, Frame, Integers
from whyfast._methods.shift.decisions import ChangedRows
from whyfast._methods.shift.distributions import Distribution
from whyfast._results.by_feature import ByFeature, feature_field
from whyfast._results.plain import to_plain
from whyfast._results.result import format_count, format_error, format_table

_SHOWN = 15


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shift(ByFeature):
    """Why the mean output of X differs from the reference's. `result["age"]` selects a feature.

    `values` and `other_parts` sum to `gap`. With several outputs, each number has a last axis k.

    Attributes:
        values: Each feature's contribution to the gap, (p,).
        standard_errors: Their errors from the choice of rows and from any sampling, (p,).
        other_parts: The contributions of what is no feature, as far as there is any: "model",
            "outcomes" and "offset".
        other_errors: Their standard errors.
        mean: The model's mean output on X.
        reference_mean: The mean output on the reference, of the reference model if there is one.
        gap_error: The standard error of their difference.
        distributions: For each feature, the distribution of each of its columns in both tables.
        changed: The rows of X on which the two models decide differently. None without a reference
            model, and without classes or a threshold.
        rows: The number of rows in X.
        reference_rows: The number in the reference.
    """

    values: Floats = feature_field()
    standard_errors: Floats = feature_field()
    other_parts: Mapping[str, Any]
    other_errors: Mapping[str, Any]
    mean: Any
    reference_mean: Any
    gap_error: Any
    distributions: list[list[Distribution]] = feature_field()
    changed: ChangedRows | None
    rows: int
    reference_rows: int

    @property
    def gap(self) -> Any:
        """`mean - reference_mean`."""
        return self.mean - self.reference_mean

    @property
    def model_part(self) -> Any:
        """The part of the gap that is due to the change of model."""
        return self.other_parts.get("model", 0 * self.gap)

    @property
    def data_part(self) -> Any:
        """The rest, which is due to the rows."""
        return self.gap - self.model_part

    def order(self) -> Integers:
        """Return the features' positions, the largest contribution first."""
        sizes = np.abs(self.values).reshape(len(self), len(self.output_names)).sum(axis=1)
        return np.argsort(-sizes, kind="stable")

    def most_changed(self) -> list[Distribution]:
        """Return the distribution of each feature; for a group, that with the greatest PSI."""
        return [max(of_feature, key=lambda each: each.psi) for of_feature in self.distributions]

    def to_frame(self) -> Frame:
        """Return a row for each feature, the largest first, and then for "(model)" and the like."""
        names, values, errors, changes = self._entries()
        count = len(self.output_names)
        columns: dict[str, Any] = {"feature": [name for name in names for _ in range(count)]}
        if count > 1:
            columns["output"] = list(self.output_names) * len(names)
        columns |= {"contribution": values.ravel(), "standard_error": errors.ravel()}
        for name in ("reference_mean", "mean", "psi"):
            columns[name] = np.repeat([getattr(each, name, np.nan) for each in changes], count)
        columns["change"] = [each and each.summary for each in changes for _ in range(count)]
        return self.container.frame(columns)

    def to_dict(self) -> dict[str, Any]:
        """Return the labels, the two means and the rows of `to_frame`, for `json.dumps`."""
        means = {name: getattr(self, name) for name in ("mean", "reference_mean", "gap_error")}
        return super().to_dict() | to_plain(means)

    def __repr__(self) -> str:
        names, values, errors, changes = self._entries()
        measure = self.scale if self.output == "loss" else self.output_label
        heading = [
            f"Shift of the mean {measure}: {format_count(self.rows, 'row')} against "
            f"{self.reference_rows:,}, method {self.method!r}"
        ]
        ends = self.reference_mean, self.mean, self.gap_error
        for name, before, after, error in zip(self.output_names, *map(np.ravel, ends), strict=True):
            label = f"{name}: " * (len(self.output_names) > 1)
            gap = f"{after - before:+.4g} {format_error(error)}"
            heading.append(f"{label}from {before:.4g} to {after:.4g}, a gap of {gap}")
        lines = []
        for i in (i for i in range(len(names)) if not _SHOWN <= i < len(self)):
            cells = (
                f"{x:+.4g} {format_error(e)}" for x, e in zip(values[i], errors[i], strict=True)
            )
            lines.append((names[i], *cells, getattr(changes[i], "summary", "")))
        table = format_table(lines, "<" * (len(self.output_names) + 2))
        return "\n".join([*heading, table, *[repr(self.changed)] * (self.changed is not None)])

    def _entries(self) -> tuple[list[str], Floats, Floats, list[Distribution | None]]:
        """Return the names, values, errors and distributions of the features and other parts."""
        ranked = self[self.order()]
        names = [*ranked.feature_names, *(f"({name})" for name in self.other_parts)]
        shape = len(names), len(self.output_names)
        values = np.reshape([*ranked.values, *self.other_parts.values()], shape)
        errors = np.reshape([*ranked.standard_errors, *self.other_errors.values()], shape)
        return names, values, errors, [*ranked.most_changed(), *[None] * len(self.other_parts)]
