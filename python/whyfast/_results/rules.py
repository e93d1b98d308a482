"""Conditions on features, and rules made of them, in the user's labels and units.

Thresholds are printed with all their digits, so the printed rule is exactly the one applied.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Data, Floats
from whyfast._tables import Column, Schema, Table, read_like
from whyfast._tables.arrays import DenseBackend
from whyfast._tables.column import STORED_ZERO
from whyfast.errors import InputError

CoreCondition: TypeAlias = tuple[int, float, float, list[int] | None, bool, bool]
"""A condition as the core gives it: the fields of `Condition` from `position` on."""


@dataclass(frozen=True, repr=False)
class Condition:
    """A condition on one feature: a numeric range or a set of levels, and perhaps missing values.

    Attributes:
        column: The feature's column.
        position: That column's index in the table.
        above: The threshold that a number must exceed; minus infinity if there is none.
        at_most: The threshold that it must not exceed; infinity if there is none.
        codes: The codes of a set of levels, or None for a range.
        negated: Whether the levels that pass are those outside the set, unseen ones too.
        missing: Whether a missing value passes.
    """

    column: Column
    position: int
    above: float = -math.inf
    at_most: float = math.inf
    codes: tuple[int, ...] | None = None
    negated: bool = False
    missing: bool = False

    @classmethod
    def of(cls, schema: Schema, core_condition: CoreCondition) -> Self:
        """Convert a condition from the core, for a table with this schema."""
        position, above, at_most, codes, negated, missing = core_condition
        column = schema.columns[position]
        if negated and codes and (column.kind == "boolean" or len(column.levels) == 2):
            # Of two levels, naming the one that passes reads better than denying the other.
            codes, negated = [code for code in (0, 1) if code not in codes], False
        chosen = None if codes is None else tuple(codes)
        return cls(column, position, above, at_most, chosen, negated, missing)

    @property
    def feature(self) -> str:
        """The name of the feature."""
        return self.column.name

    @property
    def levels(self) -> tuple[Any, ...] | None:
        """The labels in the set of levels, or None for a range."""
        return None if self.codes is None else tuple(map(self.column.label, self.codes))

    def holds(self, column: Any) -> NDArray[np.bool_]:
        """Return which of the feature's values pass, (n,).

        Args:
            column: A pandas or polars series, a pyarrow or NumPy array, a list, or one value.
        """
        table = _as_table(column, self.feature)
        if self.column.kind == "date" and getattr(table, "dtype", None) == np.object_:
            return self.passes(np.array([*map(self.column.number, table[:, 0])], np.float64))
        schema = Schema((self.column,), DenseBackend(), (self.feature,), named=False)
        return self.passes(read_like(schema, table, "column").column(0))

    def passes(self, numbers: Floats) -> NDArray[np.bool_]:
        """Apply the condition to values that are already encoded as numbers."""
        if self.codes is None:
            values = np.where(numbers == STORED_ZERO, 0, numbers)
            inside = (values <= self.at_most) & ((values > self.above) | (self.above == -np.inf))
        else:
            inside = np.isin(numbers.round(), self.codes, invert=self.negated)
        return np.where(np.isnan(numbers), self.missing, inside)

    def __repr__(self) -> str:
        """The condition as text, such as `30 < age <= 45` or `home = 'rent' or missing`."""
        if (text := self._format_present()) is not None:
            return f"{text} or missing" if self.missing else text
        if self.codes is None or self.negated:
            return f"{self.feature} is {'anything' if self.missing else 'not missing'}"
        return f"{self.feature} is {'missing' if self.missing else 'nothing'}"

    def _format_present(self) -> str | None:
        """Format the condition on non-missing values; None if all of them pass, or none do."""
        name = self.feature
        if self.codes is not None:
            labels = [self._text(code) for code in self.codes]
            if len(labels) == 1:
                return f"{name} {'!=' if self.negated else '='} {labels[0]}"
            relation = "not in" if self.negated else "in"
            return f"{name} {relation} {{{', '.join(labels)}}}" if labels else None
        is_bounded = math.isfinite(self.above) and math.isfinite(self.at_most)
        if self.column.kind == "integer" and is_bounded:
            first, last = math.floor(self.above) + 1, math.floor(self.at_most)
            if first == last:
                return f"{name} = {last}"
        if self.at_most == math.inf:
            return None if self.above == -math.inf else f"{name} > {self._text(self.above)}"
        lower = "" if self.above == -math.inf else f"{self._text(self.above)} < "
        return f"{lower}{name} <= {self._text(self.at_most)}"

    def _text(self, number: float) -> str:
        label = self.column.label(number)
        if isinstance(label, float):
            return repr(float(label)).removesuffix(".0")
        return repr(str(label)) if isinstance(label, str) else self.column.text(number)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rule:
    """An if-then rule: conditions that must all hold, and a prediction.

    Attributes:
        conditions: The conditions, at most one for a feature. With none, every row is covered.
        prediction: The class or value that the rule gives.
        precision: The fraction of covered rows on which the model agrees; NaN for regression.
        coverage: The fraction of rows that the rule covers.
        schema: The schema of the table that the rule applies to.
    """

    conditions: tuple[Condition, ...]
    prediction: Any = None
    precision: float = math.nan
    coverage: float = math.nan
    schema: Schema = field(repr=False)

    @classmethod
    def of(cls, schema: Schema, conditions: Iterable[CoreCondition], **fields: Any) -> Self:
        """Convert a rule from the core, for a table with this schema."""
        converted = tuple(Condition.of(schema, core_condition) for core_condition in conditions)
        return cls(conditions=converted, schema=schema, **fields)

    @property
    def premise(self) -> str:
        """The conditions as text."""
        return format_conditions(self.conditions)

    def covers(self, X: Data) -> NDArray[np.bool_]:
        """Return which rows meet every condition, (n,). A frame needs only the rule's columns."""
        schema = self.schema
        if self.conditions and schema.named and hasattr(X, "columns"):
            columns = tuple({c.feature: c.column for c in self.conditions}.values())
            schema = replace(schema, columns=columns, labels=tuple(c.name for c in columns))
        return self.passes(read_like(schema, X))

    def passes(self, table: Table) -> NDArray[np.bool_]:
        """Return `covers` for a table that was read with the rule's schema, or a part of it."""
        covered = np.ones(len(table), np.bool_)
        for c in self.conditions:
            j = table.schema.names.index(c.feature) if self.schema.named else c.position
            covered &= c.passes(table.column(j))
        return covered

    def quality(self) -> str:
        """Format the precision and coverage, where known, as a parenthesis."""
        fractions = {"precision": self.precision, "coverage": self.coverage}
        known = ", ".join(f"{name} {value:.1%}" for name, value in fractions.items() if value >= 0)
        return f"  ({known})" if known else ""

    def __repr__(self) -> str:
        then = "" if self.prediction is None else f" then {format_prediction(self.prediction)}"
        return f"if {self.premise}{then}{self.quality()}"


def rule_columns(rules: Sequence[Rule]) -> dict[str, Any]:
    """Return the columns of a table with a row for each rule."""
    return {
        "rule": [rule.premise for rule in rules],
        "prediction": [rule.prediction for rule in rules],
        "precision": np.array([rule.precision for rule in rules]),
        "coverage": np.array([rule.coverage for rule in rules]),
    }


def format_conditions(conditions: Iterable[Condition]) -> str:
    """Join conditions with "and", with brackets around any that has an "or"."""
    texts = [(str(c), c.missing and c.codes != ()) for c in conditions]
    parts = [f"({text})" if has_or and len(texts) > 1 else text for text, has_or in texts]
    return " and ".join(parts) or "anything"


def format_prediction(prediction: Any) -> str:
    """Format a class, a number or a tuple of numbers."""
    if isinstance(prediction, tuple):
        return f"({', '.join(map(format_prediction, prediction))})"
    if isinstance(prediction, float):
        return f"{prediction:.6g}"
    return repr(str(prediction)) if isinstance(prediction, str) else str(prediction)


def _as_table(column: Any, name: str) -> Data:
    """Wrap one column in a table of the same library."""
    if hasattr(column, "to_frame"):
        return column.to_frame(name=name)
    if type(column).__module__.startswith("pyarrow"):
        return sys.modules["pyarrow"].table({name: column})
    # NumPy would turn the numbers beside text into text.
    values = np.asarray(column, dtype=None if isinstance(column, np.ndarray) else object)
    if values.ndim > 1:
        raise InputError(f"Expected the values of {name!r} alone, but got shape {values.shape}.")
    return values.reshape(-1, 1)
