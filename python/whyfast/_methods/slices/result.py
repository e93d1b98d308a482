"""The result of `weak_slices`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast._base.typing import Booleans, Data, Frame, Integers
from whyfast._results.plain import to_plain
from whyfast._results.result import format_count, format_error, format_table
from whyfast._results.result_list import ResultList
from whyfast._results.rules import Rule
from whyfast._tables import Schema, read_like

_FIGURES = (
    "rows",
    "coverage",
    "loss",
    "ratio",
    "held_out_loss",
    "standard_error",
    "predicted",
    "observed",
    "bias",
    "bias_error",
    "p_value",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Slice(Rule):
    """A rule whose rows have a high loss. All figures are weighted, and of all rows unless stated.

    Attributes:
        rows: The number of rows that it covers. `coverage` is their share of the weight.
        loss: Their mean loss.
        ratio: That loss over the mean loss of all rows.
        held_out_loss: The mean loss of its held-out rows, which the search has not selected.
        standard_error: The standard error of `held_out_loss`.
        predicted: The mean prediction. For two classes it is the probability of the second, and for
            more that of the predicted class. NaN for several targets, or labels of many classes.
        observed: What `predicted` should be: the mean of y, the share of the second class, or the
            share of correct predictions.
        bias_error: The standard error of `bias`.
        p_value: The p-value of its test on the held-out rows, corrected for the other rules.
    """

    rows: int
    loss: float
    ratio: float
    held_out_loss: float
    standard_error: float
    predicted: float
    observed: float
    bias_error: float
    p_value: float

    @property
    def bias(self) -> float:
        """`predicted` less `observed`: positive where the model is too high or too sure."""
        return self.predicted - self.observed

    def __repr__(self) -> str:
        bias = "" if np.isnan(self.bias) else f", bias {self.bias:+.3g}"
        size = f"{format_count(self.rows, 'row')}, {self.coverage:.1%}"
        return f"{self.premise}  ({size}; loss {self.loss:.4g}, {self.ratio:.2f}× overall{bias})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Slices(ResultList[Slice]):
    """The weak slices of a model, the highest loss first. There may be none.

    Attributes:
        metric: The loss, in words.
        loss: The mean loss of all rows.
        rows: The number of rows.
        held_out: The positions of the rows on which the slices were confirmed, ascending.
        schema: The schema of the table that the rules apply to.
    """

    metric: str
    loss: float
    rows: int
    held_out: Integers
    schema: Schema

    def covers(self, X: Data) -> Booleans:
        """Return which rows are in some slice, (n,)."""
        if not self.items:
            return np.zeros(len(read_like(self.schema, X)), np.bool_)
        return np.any([item.covers(X) for item in self.items], axis=0)

    def to_frame(self) -> Frame:
        """Return a table with a row for each slice: its rule and its figures."""
        columns: dict[str, Any] = {"rule": np.array([item.premise for item in self], object)}
        for name in _FIGURES:
            columns[name] = np.array([getattr(item, name) for item in self])
        return self.schema.backend.frame(columns)

    def to_dict(self) -> dict[str, Any]:
        """Return the labels, the `metric` and the overall `loss`, and the slices under "rows"."""
        return super().to_dict() | {"metric": self.metric, "loss": to_plain(self.loss)}

    def summary(self) -> str:
        """Describe the rows that were searched, and their loss."""
        rows = f"{format_count(self.rows, 'row')} ({len(self.held_out):,} held out)"
        return f"{self.metric} {self.loss:.4g} over all {rows}"

    def __repr__(self) -> str:
        if not self.items:
            return f"No weak slice was confirmed; {self.summary()}"
        lines = [("rows", "share", "loss", "ratio", "held-out loss", "bias", "rule")]
        lines += [
            (
                f"{item.rows:,}",
                f"{item.coverage:.1%}",
                f"{item.loss:.4g}",
                f"{item.ratio:.2f}×",
                f"{item.held_out_loss:.4g} {format_error(item.standard_error)}",
                "" if np.isnan(item.bias) else f"{item.bias:+.3g} {format_error(item.bias_error)}",
                item.premise,
            )
            for item in self
        ]
        title = f"{format_count(len(self), 'weak slice')}; {self.summary()}"
        return f"{title}\n{format_table(lines, '>>>>>><')}"
