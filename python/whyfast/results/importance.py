"""How much each feature matters to the model as a whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast.results.result import Result, counted, text_table
from whyfast.tables.container import Container
from whyfast.typing import Floats, Frame


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Importance(Result):
    """One number for each feature.

    Attributes:
        values: The importances, (p,), with a last axis k for several outputs.
        standard_errors: Their errors, of the same shape.
        feature_names: The features.
        measure: What the values are, in words.
        container: The kind of table that the rows came in.
    """

    values: Floats
    standard_errors: Floats
    feature_names: list[str]
    measure: str
    container: Container

    def to_frame(self) -> Frame:
        """A row for each feature and output, the most important feature first."""
        order = self._order()
        columns: dict[str, Any] = {
            "feature": np.repeat(np.array(self.feature_names, object)[order], self._outputs)
        }
        if self.values.ndim == 2:
            columns["output"] = list(self.output_names) * len(order)
        columns["importance"] = self.values[order].ravel()
        columns["standard_error"] = self.standard_errors[order].ravel()
        return self.container.frame(columns)

    def __repr__(self) -> str:
        """The most important features."""
        features = counted(len(self.values), "feature")
        title = f"Importance of {features}: {self.measure}, {self.output_label}"
        values, errors = (a.reshape(-1, self._outputs) for a in (self.values, self.standard_errors))
        lines = [
            (self.feature_names[at], *map("{:.4g} ± {:.2g}".format, values[at], errors[at]))
            for at in self._order()[:20]
        ]
        if self._outputs > 1:
            lines.insert(0, ("", *map(str, self.output_names)))
        return f"{title}\n{text_table(lines, '<' * (self._outputs + 1))}"

    @property
    def _outputs(self) -> int:
        return 1 if self.values.ndim == 1 else int(self.values.shape[1])

    def _order(self) -> Any:
        return np.argsort(-self.values.reshape(-1, self._outputs).sum(axis=1), kind="stable")
