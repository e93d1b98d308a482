"""The result of `counterfactuals`: for each row, a changed row with the desired outcome."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from whyfast._base.typing import Booleans, Data, Floats, Frame, Integers
from whyfast._results.result import Result, format_count, format_table
from whyfast._tables import Column, Feature, Schema, Table, read_like

_SHOWN_ROWS = 8
_ROW_FIELDS = ("values", "costs", "plausibility", "before", "after", "desired_classes")


class Change(NamedTuple):
    """One edit, in the user's own values. None is a missing value.

    A one-hot group's value is the name of its column that is 1, or None if none is. Any other
    group's is a tuple with a value for each column.
    """

    feature: str
    old: Any
    new: Any


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Counterfactuals(Result):
    """The cheapest counterfactual that was found for each row. Indexing selects rows.

    Attributes:
        table: The explained rows.
        values: The counterfactuals, encoded as numbers, (n, p). `rows` has them in the type of X.
        costs: What each counterfactual's changes cost, (n,); NaN where none was found.
        plausibility: The fraction of background rows that lie at least as far from their nearest
            neighbour as the counterfactual does, (n,); NaN where none was found.
        before: Each row's output, (n,). For a desired class, it is the output of that class.
        after: The same for its counterfactual.
        desired_classes: The class that each row was to get, (n,); None for a range.
        desired_range: The range that the output was to lie in; None for a class.
        scales: For each feature, the numeric change that costs 1, (p,).
        alternatives: The second cheapest counterfactuals, the third, and so on, if requested.
        form: The schema of X, if X was another kind of table than the model gets.
        groups: The groups of columns that were given, each of which is shown as one feature.
    """

    table: Table
    values: Floats
    costs: Floats
    plausibility: Floats
    before: Floats
    after: Floats
    desired_classes: NDArray[Any] | None
    desired_range: tuple[float, float] | None
    scales: Floats
    alternatives: tuple["Counterfactuals", ...] = ()
    form: Schema | None = None
    groups: tuple[Feature, ...] = ()

    @property
    def rows(self) -> Data:
        """The counterfactuals as a new table like X. Where none was found, it has the row of X."""
        rows = replace(self.table, cells=self.values).to_original()
        if self.form is None:
            return rows
        return replace(read_like(self.form, rows), index=self.table.index).to_original()

    @property
    def found(self) -> Booleans:
        """Whether each row has a counterfactual, (n,)."""
        return ~np.isnan(self.costs)

    @property
    def changed(self) -> Booleans:
        """Which entries differ from those of X, (n, p)."""
        old = self.table.matrix()
        return np.asarray((self.values != old) & ~(np.isnan(self.values) & np.isnan(old)))

    @property
    def feature_names(self) -> list[str]:
        """The columns' names."""
        return list(self.table.schema.names)

    @property
    def output_label(self) -> str:
        """A description of `before` and `after`."""
        if self.desired_classes is None:
            return super().output_label
        if self.output == "label":
            return "has the desired class"
        classes = set(self.desired_classes.tolist())
        if len(classes) > 1:
            return f"{super().output_label} of the desired class"
        return replace(self, desired_classes=None, output_names=(*classes,) or (None,)).output_label

    def changes(self, row: int = 0) -> list[Change]:
        """Return the edits of the counterfactual for the row at one position."""
        result = self[row]
        old, new = result.table.matrix()[0], result.values[0]
        return [self._change(feature, old, new) for feature in self._edited(result.changed[0])]

    def _edited(self, changed: Booleans) -> list[Feature]:
        """Return the features that changed in one row."""
        names, columns = self.table.schema.names, np.flatnonzero(changed).tolist()
        features = (self._group_of.get(j) or Feature(names[j], (j,)) for j in columns)
        return list(dict.fromkeys(features))

    @cached_property
    def _group_of(self) -> dict[int, Feature]:
        return {j: group for group in self.groups for j in group.columns}

    def _change(self, feature: Feature, old: Floats, new: Floats) -> Change:
        columns = [self.table.schema.columns[j] for j in feature.columns]
        states = [row[list(feature.columns)].tolist() for row in (old, new)]
        labels = [tuple(map(Column.label, columns, state)) for state in states]
        if len(columns) == 1:
            return Change(feature.name, labels[0][0], labels[1][0])
        if all(set(state) <= {0, 1} and sum(state) <= 1 for state in labels):
            hot = (columns[state.index(1)].name if 1 in state else None for state in labels)
            return Change(feature.name, *hot)
        return Change(feature.name, *labels)

    def to_frame(self) -> Frame:
        """Return a table with a row for each counterfactual, with the changes as text."""
        ranks = (self, *self.alternatives)
        mask = np.column_stack([result.found | (result is self) for result in ranks])
        rows, rank_of = np.nonzero(mask)

        def gather(name: str) -> NDArray[Any]:
            return np.asarray(np.column_stack([getattr(result, name) for result in ranks])[mask])

        texts = [result._texts() for result in ranks]
        index = self.table.index
        columns = {"row": rows if index is None else np.asarray(index)[rows]}
        if self.alternatives:
            columns["answer"] = rank_of
        columns["found"] = gather("found")
        changes = [texts[k][row] for row, k in zip(rows, rank_of, strict=True)]
        columns |= {"changes": np.array(changes, object), "cost": gather("costs")}
        columns |= {name: gather(name) for name in ("plausibility", "before", "after")}
        return self.table.frame(columns)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, rows: Any) -> Self:
        """The result for the rows at a position, a slice, a list of positions or a mask."""
        if isinstance(rows, int | np.integer):
            rows = [range(len(self))[rows]]
        elif not isinstance(rows, slice):
            rows = np.arange(len(self))[np.asarray(rows) if len(rows) else slice(0)]
        arrays: dict[str, Any] = {
            name: array[rows] for name in _ROW_FIELDS if (array := getattr(self, name)) is not None
        }
        alternatives = tuple(other[rows] for other in self.alternatives)
        return replace(self, table=self.table.take(rows), alternatives=alternatives, **arrays)

    def __repr__(self) -> str:
        goal = self.output_label
        if self.desired_range is not None:
            goal += f" {format_range(*self.desired_range)}"
        title = f"Counterfactuals for {self.found.sum():,} of {format_count(len(self), 'row')}"
        head = self[:_SHOWN_ROWS]
        ranks = [(result, result._texts()) for result in (head, *head.alternatives)]
        lines = [["row", "before", "after", "cost", "changes"]]
        for row in range(len(head)):
            name = str(row if head.table.index is None else head.table.index[row])
            for result, texts in ranks:
                numbers = [f"{a[row]:.3g}" for a in (result.before, result.after, result.costs)]
                if result.found[row]:
                    lines.append([name, *numbers, texts[row] or "none needed"])
                elif result is head:
                    lines.append([name, numbers[0], "", "", "not found"])
        n_more = len(self) - len(head)
        more = f"\n  and {format_count(n_more, 'more row')}" if n_more else ""
        return f"{title}: {goal}\n{format_table(lines, 4 * '>' + '<')}{more}"

    def _texts(self) -> list[str]:
        return ["; ".join(edits) for edits in self.edits()]

    def edits(self) -> list[list[str]]:
        """Return each counterfactual's edits as text, such as "debt: 1200 → 950"."""
        return [[f"{name}: {old} → {new}" for name, old, new in row] for row in self.change_texts()]

    def change_texts(self) -> list[list[Change]]:
        """Return each counterfactual's edits, with their old and new values as text."""
        changed, old = self.changed, self.table.matrix()
        changes: list[list[Change]] = [[] for _ in range(len(self))]
        for feature in self._edited(changed.any(axis=0)):
            rows = np.flatnonzero(changed[:, feature.columns].any(axis=1))
            if len(feature.columns) == 1:
                texts = self._column_texts(feature.columns[0], rows)
            else:
                texts = [self._group_texts(feature, old[row], self.values[row]) for row in rows]
            for row, (before, after) in zip(rows.tolist(), texts, strict=True):
                changes[row].append(Change(feature.name, before, after))
        return changes

    def _column_texts(self, position: int, rows: Integers) -> list[tuple[str, str]]:
        column, new = self.table.schema.columns[position], self.values[rows, position]
        if column.kind == "float":
            # A value just past a threshold is only true with all of its digits.
            after = [str(value).removesuffix(".0") for value in column.stored(new)]
        else:
            after = [*map(column.text, new.tolist())]
        return list(zip(self.table.texts(position, rows), after, strict=True))

    def _group_texts(self, feature: Feature, old: Floats, new: Floats) -> tuple[str, str]:
        columns = self.table.schema.columns
        if isinstance((change := self._change(feature, old, new)).new, tuple):
            texts = ([columns[j].text(row[j]) for j in feature.columns] for row in (old, new))
            before, after = (f"({', '.join(parts)})" for parts in texts)
        else:
            before, after = ("none of them" if name is None else name for name in change[1:])
        return before, after


def format_range(low: float, high: float) -> str:
    """Format a range, leaving out an open end."""
    if low == -np.inf:
        return f"at most {high:g}"
    return f"at least {low:g}" if high == np.inf else f"from {low:g} to {high:g}"
