"""The result of `monotonicity`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast._base.typing import Booleans, Data, Floats, Frame
from whyfast._results.by_feature import ByFeature, feature_field
from whyfast._results.importance import format_rows_used
from whyfast._results.result import format_count, format_table
from whyfast._tables import Column, Table

_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Counterexample:
    """A row whose output moves the wrong way between two values of a feature.

    Attributes:
        row: Its position in X.
        label: Its pandas label, if it has one.
        columns: The positions of the feature's columns, the leading one first.
        table: The row with the lesser value, and with the greater.
        points: All values of the leading column that were tried, as numbers or codes.
        curve: The row's output at each.
        ends: The positions of the two values among the points.
    """

    row: int
    label: Any
    columns: tuple[int, ...]
    table: Table
    points: Floats
    curve: Floats
    ends: tuple[int, int]

    @property
    def column(self) -> Column:
        """The column that rises."""
        return self.table.schema.columns[self.columns[0]]

    @property
    def values(self) -> tuple[Any, ...]:
        """Its lesser value, and its greater."""
        return tuple(self.column.label(self.points[end]) for end in self.ends)

    @property
    def outputs(self) -> tuple[float, ...]:
        """The output at those values."""
        return tuple(float(self.curve[end]) for end in self.ends)

    @property
    def size(self) -> float:
        """How far the output moves the wrong way."""
        return abs(self.outputs[1] - self.outputs[0])

    def rows(self) -> Data:
        """Return the two rows as a table for the model's own `predict`."""
        return self.table.to_original()

    def __repr__(self) -> str:
        (low, high), (before, after) = self.points[list(self.ends)], self.outputs
        return (
            f"row {self.row if self.label is None else self.label}: {self.column.name} "
            f"{self.column.text(low)} → {self.column.text(high)} moves the output by "
            f"{after - before:+.3g}, from {before:.4g}"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Monotonicity(ByFeature):
    """Whether the output always moves one way in each feature. `result["age"]` selects one.

    Attributes:
        directions: "up" or "down": as asked, or else the way that the rows reverse less. It is
            "flat" if none was asked and the output never moved.
        holds: Whether no row reverses that direction, (p,).
        proved: Whether that follows from the model's structure, for all possible rows, (p,).
        exact: Whether every value of the feature was covered, rather than a grid, (p,).
        shares: The weighted share of the rows that reverse somewhere, (p,).
        reversals: Each checked row's largest move in the wrong direction, or 0, (n, p).
        counterexamples: The largest of those for each feature; None where it holds.
        tolerance: The size up to which reversals were ignored.
        rows: The number of rows that were checked.
        total_rows: The number of rows that were given.
    """

    directions: list[str] = feature_field()
    holds: Booleans = feature_field()
    proved: Booleans = feature_field()
    exact: Booleans = feature_field()
    shares: Floats = feature_field()
    reversals: Floats = feature_field(axis=1)
    counterexamples: list[Counterexample | None] = feature_field()
    tolerance: float
    rows: int
    total_rows: int

    @property
    def verdicts(self) -> list[str]:
        """For each feature "proved", "holds at these rows", "holds on the grid" or "reverses"."""
        cases = [self.proved, self.holds & self.exact, self.holds]
        words = ["proved", "holds at these rows", "holds on the grid"]
        return [*map(str, np.select(cases, words, "reverses"))]

    def to_frame(self) -> Frame:
        """Return a row for each feature, with its worst counterexample."""
        worst = self.counterexamples
        columns: dict[str, Any] = {
            "feature": self.feature_names,
            "direction": self.directions,
            "holds": self.holds,
            "verdict": self.verdicts,
            "share": self.shares,
            "largest_reversal": self.reversals.max(axis=0),
            "row": [each and each.row for each in worst],
        }
        for side, name in enumerate(("from", "to")):
            columns[f"{name}_value"] = [each and str(each.values[side]) for each in worst]
            columns[f"{name}_output"] = [each.outputs[side] if each else np.nan for each in worst]
        return self.container.frame(columns)

    def __repr__(self) -> str:
        title = (
            f"Monotonicity of the {self.output_label}: holds for {self.holds.sum():,} of "
            f"{format_count(len(self), 'feature')}, {format_rows_used(self.rows, self.total_rows)}"
        )
        lines, verdicts = [], self.verdicts
        for i in np.argsort(-self.shares, kind="stable")[:_SHOWN]:
            verdict, worst = verdicts[i], self.counterexamples[i]
            if worst is not None:
                verdict += f" in {100 * self.shares[i]:.3g}% of rows; worst is {worst!r}"
            lines.append((self.feature_names[i], self.directions[i], verdict))
        return f"{title}\n{format_table(lines, '<<<')}"
