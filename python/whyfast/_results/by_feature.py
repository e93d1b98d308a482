"""Results that hold something for each feature, of which some can be selected."""

from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from whyfast._base.validation import format_list
from whyfast._results.result import Result
from whyfast._tables.backend import TableBackend


def feature_field(axis: int = 0) -> Any:
    """Declare a dataclass field for a list, or an array, that has the features on this axis."""
    return field(metadata={"feature_axis": axis})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ByFeature(Result):
    """A result that is indexed by features: a name, a position, a slice, a list or a mask.

    The selection is a result of the same kind, whose arrays keep their feature axis.

    Attributes:
        feature_names: The features.
        container: The table library of the input.
    """

    feature_names: list[str] = feature_field()
    container: TableBackend

    def __len__(self) -> int:
        return len(self.feature_names)

    def __getitem__(self, key: Any) -> Self:
        """The result for some features."""
        if not isinstance(key, slice):
            items = [key] if isinstance(key, str | Integral) else key
            key = [self._position(item) if isinstance(item, str) else item for item in items]
        chosen, changes = np.arange(len(self))[key], dict[str, Any]()
        for item in fields(self):
            if (axis := item.metadata.get("feature_axis")) is not None:
                value = getattr(self, item.name)
                is_array = isinstance(value, np.ndarray)
                changes[item.name] = (
                    value.take(chosen, axis) if is_array else [value[i] for i in chosen]
                )
        return replace(self, **changes)

    def _position(self, name: str) -> int:
        if name not in self.feature_names:
            raise KeyError(f"{name!r} is none of the features {format_list(self.feature_names)}.")
        return self.feature_names.index(name)
