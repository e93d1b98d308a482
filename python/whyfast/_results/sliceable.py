"""Results whose arrays run along rows, features and outputs, and are sliced together."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from whyfast._base.typing import Floats
from whyfast._base.validation import format_list
from whyfast._results.arithmetic import added, scaled
from whyfast._results.plain import to_plain
from whyfast._results.result import Result
from whyfast._tables import Feature, Table
from whyfast.errors import InputError

AXES = ("row", "feature", "output")

_OUTPUTS = ("base_values", "predictions", "local_predictions")
"""The arrays that hold outputs. Those with a feature axis hold differences of outputs."""


def array_field(*axes: str, **options: Any) -> Any:
    """Declare a dataclass field for an array with these axes."""
    return field(metadata={"axes": axes}, **options)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sliceable(Result):
    """A result that is indexed like an array of rows × features × outputs.

    An index is a position, a slice, a list or a mask; features and outputs can also be given by
    name, and rows by pandas labels other than integers. As in NumPy, a single position or name
    drops its axis. A model with one output has no output axis.

    Results for the same rows and on one scale can be added and subtracted, and scaled or shifted by
    a number: `(a + b) / 2` explains the mean of two models, and `a - b` their difference.

    Attributes:
        values: The main array.
        table: The explained rows.
        features: The features, or groups of columns, that the values belong to.
        axes: The axes that the arrays still have.
    """

    values: Floats = array_field(*AXES)
    table: Table
    features: tuple[Feature, ...]
    axes: tuple[str, ...] = AXES

    # Between NumPy's scalars and its arrays, so that `np.float64(2) * result` is a result.
    __array_priority__ = -1.0

    @property
    def feature_names(self) -> list[str]:
        """The features' names."""
        return [feature.name for feature in self.features]

    @property
    def offset(self) -> Floats | None:
        """The rows' offsets, (n,), or (n, k) for k margins; None if there were none."""
        if (offset := self.table.offset) is None:
            return None
        by_row = offset[:, 0] if offset.shape[1] == 1 else offset
        return np.array(by_row if "row" in self.axes else by_row[0])

    def full(self) -> Self:
        """Return the same result with every axis, even those of length one."""
        return self.keeping(AXES)

    def squeezed(self) -> Self:
        """Return the same result without an output axis of length one, as methods return it."""
        is_single = len(self.output_names) == 1
        return self.keeping([axis for axis in self.axes if axis != "output" or not is_single])

    def keeping(self, axes: Sequence[str]) -> Self:
        """Return the same result with only these axes. The others must have length one."""
        if tuple(axes) == self.axes:
            return self
        if unknown := [axis for axis in axes if axis not in AXES]:
            raise InputError(f"axes names {unknown[0]!r}, but the axes are {format_list(AXES)}.")
        lengths = len(self.table), len(self.features), len(self.output_names)
        sizes = dict(zip(AXES, lengths, strict=True))
        arrays: dict[str, Any] = {
            name: array.reshape([sizes[axis] for axis in array_axes if axis in axes])
            for name, array_axes, array in self.arrays()
        }
        return replace(self, axes=tuple(axes), **arrays)

    def rescaled(self, scale: Floats, shift: Floats) -> Self:
        """Return the explanation of `scale` × output + `shift`, which are (n, k) or broadcast."""
        full, arrays = self.full(), {}
        for name, axes, array in full.arrays():
            factor = scale.reshape(len(scale), *[1] * axes.count("feature"), scale.shape[1])
            if name in _OUTPUTS:
                arrays[name] = array * factor + shift
            elif "feature" in axes and (scale != 1).any():
                arrays[name] = array * (np.abs(factor) if name == "standard_errors" else factor)
        return replace(full, **arrays).keeping(self.axes)

    def to_dict(self) -> dict[str, Any]:
        """Return the labels, the features, each row's "data" and the arrays, for `json.dumps`."""
        columns = self.table.schema.columns
        rows = [
            {column.name: column.label(x) for column, x in zip(columns, row, strict=True)}
            for row in self.table.matrix().tolist()
        ]
        content = {
            **self.labels(),
            "features": self.feature_names,
            "data": rows if "row" in self.axes else rows[0],
            **{name: array for name, _, array in self.arrays()},
        }
        plain: dict[str, Any] = to_plain(content)
        return plain

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write the result and its rows to a Parquet file, from which `load` brings it back."""
        # Imported here, because `_storage` imports the results.
        from whyfast._storage import to_parquet

        to_parquet(self, path)

    def __add__(self, other: Self | float) -> Self:
        if isinstance(other, Sliceable):
            return added(self, other)
        return scaled(self, 1.0, float(other)) if isinstance(other, Real) else NotImplemented

    def __sub__(self, other: Self | float) -> Self:
        return self + -other if isinstance(other, Sliceable | Real) else NotImplemented

    def __rsub__(self, other: float) -> Self:
        return scaled(self, -1.0, float(other)) if isinstance(other, Real) else NotImplemented

    def __mul__(self, other: float) -> Self:
        return scaled(self, float(other)) if isinstance(other, Real) else NotImplemented

    def __truediv__(self, other: float) -> Self:
        return scaled(self, 1 / float(other)) if isinstance(other, Real) else NotImplemented

    def __neg__(self) -> Self:
        return scaled(self, -1.0)

    __radd__, __rmul__ = __add__, __mul__

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __getitem__(self, key: Any) -> Self:
        """The result for some rows, features and outputs."""
        indices = list(key) if isinstance(key, tuple) else [key]
        if isinstance(key, str) and self.axes[:2] == AXES[:2]:
            labels = self.table.index
            if key in self.feature_names or labels is None or key not in labels:
                indices.insert(0, slice(None))
        for i in [i for i, index in enumerate(indices) if index is Ellipsis][:1]:
            indices[i : i + 1] = [slice(None)] * (len(self.axes) - len(indices) + 1)
        if len(indices) > len(self.axes):
            raise IndexError(f"{len(indices)} indices, but the axes are {format_list(self.axes)}.")
        result, dropped = self.full(), set()
        for axis, index in zip(self.axes, indices, strict=False):
            chosen = row_positions(index, self.table.index) if axis == "row" else index
            result = result._select(axis, chosen)
            if not isinstance(chosen, slice) and np.ndim(chosen) == 0:
                dropped.add(axis)
        return result.keeping([axis for axis in self.axes if axis not in dropped])

    def _select(self, axis: str, index: Any) -> Self:
        changes: dict[str, Any]
        if axis == "row":
            chosen = _to_positions(index, len(self.table), ())
            changes = {"table": self.table.take(chosen)}
        else:
            name = "features" if axis == "feature" else "output_names"
            items = getattr(self, name)
            names = self.feature_names if axis == "feature" else items
            chosen = _to_positions(index, len(items), names)
            changes = {name: tuple(items[i] for i in np.arange(len(items))[chosen])}
        for name, array_axes, array in self.arrays():
            changes[name] = array
            for i in (i for i, array_axis in enumerate(array_axes) if array_axis == axis):
                changes[name] = changes[name][(slice(None),) * i + (chosen,)]
        return replace(self, **changes)

    def arrays(self) -> Iterator[tuple[str, tuple[str, ...], NDArray[Any]]]:
        """Yield the name, the full axes and the content of each array."""
        for item in fields(self):
            if "axes" in item.metadata and (array := getattr(self, item.name)) is not None:
                yield item.name, item.metadata["axes"], array


def row_positions(key: Any, labels: Any) -> Any:
    """Convert pandas labels in a row index to positions. Integers are positions already."""
    if isinstance(key, slice):
        ends = (key.start, key.stop)
        if labels is None or all(end is None or isinstance(end, Integral) for end in ends):
            return key
        return labels.slice_indexer(*ends, key.step)
    items = np.ravel(key)
    if items.dtype.kind in "iub" or all(np.asarray(item).dtype.kind in "iub" for item in items):
        return key
    if labels is None:
        raise KeyError(f"The rows have no labels, so choose them by position, not by {key!r}.")
    if np.ndim(key) == 0:
        return labels.get_loc(key)
    positions = np.arange(len(labels))
    return np.hstack([positions[labels.get_loc(label)] for label in key])


def _to_positions(index: Any, count: int, names: Sequence[Any]) -> Any:
    """Convert an index to a slice or an array of positions, so that the axis is kept."""
    if isinstance(index, slice):
        return index
    if isinstance(index, Integral):
        i = range(count)[int(index)]
        return slice(i, i + 1)
    items = [index] if isinstance(index, str) else index
    if np.asarray(items).dtype.kind in "UO":
        if unknown := [item for item in items if isinstance(item, str) and item not in names]:
            raise KeyError(
                f"{unknown[0]!r} is none of {format_list(names)}." if names else unknown[0]
            )
        items = [names.index(item) if isinstance(item, str) else item for item in items]
    return np.arange(count)[np.atleast_1d(items) if np.size(items) else slice(0)]
