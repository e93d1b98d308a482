"""The design matrix of a linear model: numbers unchanged, dates in days, levels as indicators.

A number that is missing in training gets an indicator, and the mean in its place.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.typing import Booleans, Floats, Integers
from whyfast._base.validation import format_list
from whyfast._tables import Column, Schema, Table, find_column
from whyfast._tables.column import MICROSECONDS_A_DAY, is_missing
from whyfast.errors import CostError, InputError, InputTypeError

_MAX_ENTRIES = 2**29

MISSING = -1
"""The code of a term that indicates a missing number."""


class DesignTerm(NamedTuple):
    """A column of the design matrix.

    Attributes:
        name: The term's name.
        column: The position of its column in the table.
        code: For an indicator, the code of its level, or `MISSING`.
        fill: For a number that may be missing, the value that it then takes.
    """

    name: str
    column: int
    code: int | None = None
    fill: float | None = None


@dataclass(frozen=True, eq=False)
class DesignInfo:
    """The encoding of a table as a design matrix.

    Attributes:
        schema: The columns of the training rows.
        terms: The terms, in column order.
        references: For a categorical column's position, the code of its reference level.
    """

    schema: Schema
    terms: tuple[DesignTerm, ...]
    references: dict[int, int]

    @classmethod
    def from_table(
        cls, table: Table, reference: Mapping[Any, Any] | None = None, *, every_level: bool = False
    ) -> "DesignInfo":
        """Define the terms from the levels present. A missing category counts as a level.

        Args:
            table: The training rows.
            reference: The reference level of some categorical columns. By default, the first level.
            every_level: Whether a category of three or more levels has a term for each.
        """
        if reference is not None and not isinstance(reference, Mapping):
            raise InputTypeError("reference must map a column to a level: {'season': 'winter'}.")
        schema, terms, references = table.schema, [], {}
        chosen = {find_column(schema, c, "reference"): v for c, v in (reference or {}).items()}
        has_missing = _has_missing(table)
        for i, column in enumerate(schema.columns):
            if column.kind != "category":
                if i in chosen:
                    raise InputError(f"reference names {column.name!r}, which is not a category.")
                terms += _numeric_terms(column, i, table.column(i) if has_missing[i] else None)
                continue
            present = np.unique(level_codes(column, table, i)).tolist()
            if i in chosen or not every_level or len(present) <= 2:
                references[i] = _code_of(column, present, chosen[i]) if i in chosen else present[0]
                present.remove(references[i])
            terms += [DesignTerm(f"{column.name} = {level_text(column, c)}", i, c) for c in present]
        return cls(schema, tuple(terms), references)

    @property
    def names(self) -> list[str]:
        return [term.name for term in self.terms]

    @property
    def reference_levels(self) -> dict[str, str]:
        """Each categorical column's reference level, as text."""
        columns = self.schema.columns
        return {columns[i].name: level_text(columns[i], c) for i, c in self.references.items()}

    @property
    def widest(self) -> str:
        """A sentence for error messages on the column that gives most of the terms, if any."""
        counts = np.bincount([term.column for term in self.terms], minlength=1)
        if counts.max() < max(len(self.terms) / 2, 10):
            return ""
        name = self.schema.names[counts.argmax()]
        return f" Column {name!r} alone gives {counts.max():,} terms; drop it or merge its levels."

    def matrix(self, table: Table) -> Floats:
        """Return the (n, terms) design matrix, which must not be written to."""
        if len(table) * len(self.terms) > _MAX_ENTRIES:
            raise CostError(
                f"{len(table):,} rows of {len(self.terms):,} terms would take over 4 GB. "
                f"Pass fewer rows.{self.widest}"
            )
        columns, filled = self.schema.columns, {x.column for x in self.terms if x.code == MISSING}
        for i in np.flatnonzero(_has_missing(table)).tolist():
            if columns[i].kind != "category" and i not in filled:
                raise InputError(
                    f"Column {columns[i].name!r} has missing values (NaN), which no training row "
                    "had, so they have no weight. Fill them in, or drop those rows."
                )
        if not filled and all(column.kind not in ("category", "date") for column in columns):
            return table.matrix()
        categorical = (i for i, column in enumerate(columns) if column.kind == "category")
        codes = {i: self._known_codes(table, i) for i in categorical}
        matrix = np.empty((len(table), len(self.terms)), order="F")
        for term, (_, i, code, fill) in zip(matrix.T, self.terms, strict=True):
            if code is not None:
                term[:] = np.isnan(table.column(i)) if code == MISSING else codes[i] == code
                continue
            values = table.column(i)
            values = values if fill is None else np.where(np.isnan(values), fill, values)
            term[:] = values / (MICROSECONDS_A_DAY if columns[i].kind == "date" else 1.0)
        return matrix

    def _known_codes(self, table: Table, i: int) -> Integers:
        """Return level codes, refusing an unseen level that would pass for the reference."""
        codes = level_codes(self.schema.columns[i], table, i)
        if i in self.references:
            known = [self.references[i], *(t.code for t in self.terms if t.column == i)]
            if len(new := np.flatnonzero(~np.isin(codes, np.array(known)))):
                column = table.schema.columns[i]
                raise InputError(
                    f"Column {column.name!r} holds {column.text(table.column(i)[new[0]])!r}, "
                    "which no training row had, so it has no weight. Replace it by a known level."
                )
        return codes


def _has_missing(table: Table) -> Booleans:
    found = np.zeros(table.width, bool)
    for _, rows in table.chunks():
        found |= np.isnan(rows).any(axis=0)
    return found


def _numeric_terms(column: Column, i: int, incomplete: Floats | None) -> list[DesignTerm]:
    """Return a number's term. If it has `incomplete` values, an indicator follows."""
    term = DesignTerm(column.name + " (days)" * (column.kind == "date"), i)
    if incomplete is None:
        return [term]
    present = incomplete[~np.isnan(incomplete)]
    # Subtracting a value first gives a constant column exactly its constant.
    mean = float(present[0] + np.mean(present - present[0])) if len(present) else 0.0
    return [term._replace(fill=mean), DesignTerm(f"{column.name} is missing", i, MISSING)]


def level_codes(known: Column, table: Table, i: int) -> Integers:
    """Encode a categorical column: its k known levels, then k if missing and k + 1 if unseen."""
    column, count = table.schema.columns[i], len(known.levels)
    lookup = [
        count if is_missing(level) else code if code < count else count + 1
        for code, level in enumerate(column.levels)
    ]
    return np.array([*lookup, count], np.intp)[column.codes(table.column(i))]


def level_text(column: Column, code: int) -> str:
    return column.text(code if code < len(column.levels) else np.nan)


def _code_of(column: Column, present: list[int], level: Any) -> int:
    labels = [(*column.levels, None)[code] for code in present]
    if level not in labels:
        raise InputError(
            f"reference names {level!r}, but column {column.name!r} holds {format_list(labels)}."
        )
    return present[labels.index(level)]
