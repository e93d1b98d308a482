"""The result of `sage`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast._base.typing import Floats, Frame
from whyfast._results.by_feature import ByFeature, feature_field
from whyfast._results.importance import Importance
from whyfast._results.plain import to_plain
from whyfast._results.result import format_count, format_error, format_table

_SHOWN_FEATURES = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SageImportance(Importance, ByFeature):
    """SAGE values: how much each feature lowers the mean loss. `result["age"]` selects one.

    Attributes:
        values: The values, (p,). They sum to `baseline_loss` less `loss`.
        standard_errors: Their errors against the exact values of these rows; 0 if they are exact.
        row_errors: The standard errors from the choice of rows, if X is a sample of a population.
            Unless the values are exact, these are somewhat too large. NaN for one row.
        metric: The loss, in words.
        loss: The model's mean loss.
        baseline_loss: The mean loss of the background's mean output.
        rows: The number of rows.
        converged: Whether the tolerance was met within the budget.
    """

    values: Floats = feature_field()
    standard_errors: Floats = feature_field()
    row_errors: Floats = feature_field()
    feature_names: list[str] = feature_field()
    metric: str
    loss: float
    baseline_loss: float
    rows: int
    converged: bool

    def to_frame(self) -> Frame:
        """Return a table with a row for each feature, the most important first."""
        order = self.order()
        columns = {
            "feature": np.array(self.feature_names, object),
            "importance": self.values,
            "standard_error": self.standard_errors,
            "row_error": self.row_errors,
        }
        return self.container.frame({name: column[order] for name, column in columns.items()})

    def to_dict(self) -> dict[str, Any]:
        """Return the labels, the metric, both losses and `converged`, and the table as "rows"."""
        names = ("metric", "loss", "baseline_loss", "converged")
        return super().to_dict() | {name: to_plain(getattr(self, name)) for name in names}

    def summary(self) -> str:
        """Describe the loss that the values share out."""
        change = f"from {self.baseline_loss:.4g} to {self.loss:.4g}"
        note = "" if self.converged else "; not converged"
        return f"{self.metric} {change} on {format_count(self.rows, 'row')}{note}"

    def __repr__(self) -> str:
        lines = [("", "value", "estimate", "rows")]
        lines += [
            (
                self.feature_names[i],
                f"{self.values[i]:.4g}",
                format_error(self.standard_errors[i]) if self.standard_errors[i] else "exact",
                format_error(self.row_errors[i]),
            )
            for i in self.order()[:_SHOWN_FEATURES]
        ]
        title = f"SAGE values of {format_count(len(self.values), 'feature')}: {self.summary()}"
        return f"{title}\n{format_table(lines, '<><<')}"
