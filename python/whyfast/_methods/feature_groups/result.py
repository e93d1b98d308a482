"""The result of `feature_groups`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from whyfast._base.typing import Floats, Frame
from whyfast._base.validation import format_list
from whyfast._results.result import Result, format_count
from whyfast._tables.backend import TableBackend


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FeatureGroups(Result, Mapping[str, list[str | int]]):
    """A mapping from each group's name to its columns, for the `groups=` of other methods.

    Columns are given by name, or by position if the table had no names.

    Attributes:
        members: The positions of each group's columns.
        associations: The association of each pair of columns, (p, p), from 0 to 1. It is 0 where
            chance would explain it.
        column_names: The names of all p columns.
        has_names: Whether the table had those names.
        threshold: The association from which columns were grouped.
        container: The table library of the input.
    """

    members: Mapping[str, tuple[int, ...]]
    associations: Floats
    column_names: list[str]
    has_names: bool
    threshold: float
    container: TableBackend

    def __getitem__(self, name: str) -> list[str | int]:
        return [self.column_names[j] if self.has_names else j for j in self.members[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def to_frame(self) -> Frame:
        """Return a row for each column: its group, and the column that is most related to it."""
        group_of = {j: name for name, columns in self.members.items() for j in columns}
        others = self.associations - np.eye(len(self.associations))
        pairs = zip(others.argmax(axis=1), strongest := others.max(axis=1), strict=True)
        return self.container.frame(
            {
                "column": self.column_names,
                "group": [group_of.get(j) for j in range(len(others))],
                "most_related": [self.column_names[j] if size else None for j, size in pairs],
                "association": strongest,
            }
        )

    def __repr__(self) -> str:
        title = (
            f"FeatureGroups: {format_count(len(self), 'group')} among "
            f"{format_count(len(self.column_names), 'column')}, at an association of "
            f"{self.threshold:g} or more"
        )
        lines = (
            f"  {name}: {format_list(columns, len(columns))}" for name, columns in self.items()
        )
        return "\n".join([title, *lines])
