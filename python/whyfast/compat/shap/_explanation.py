"""`Explanation`: values with their base values, data and names, sliced and reduced together.

Which axes hold rows, features and outputs is inferred once from the shapes, and then followed
through every index and reduction.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from whyfast.compat._fallback import import_original
from whyfast.compat.shap._layout import OTHER_FIELDS, VALUE_FIELDS, Layout, resolve_index
from whyfast.compat.shap._nesting import is_nested, shape_of, stack_rows, take
from whyfast.compat.shap.utils._clustering import hclust_ordering
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.compat.shap.utils._general import OpChain
from whyfast.errors import InputError

if TYPE_CHECKING:
    from whyfast.compat.shap._cohorts import Cohorts

_CHAINED = ("abs", "identity", "argsort", "flip", "sum", "max", "min", "mean", "sample", "hclust")


@dataclass
class OpHistoryItem:
    """One operation that led to an explanation."""

    name: str
    prev_shape: tuple[Any, ...]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    collapsed_instances: bool = False


class _OpChainMeta(type):
    """On the class itself, `Explanation.abs.mean(0)` is an `OpChain` to apply later."""

    def __getattribute__(cls, name: str) -> Any:
        if name in _CHAINED:
            return getattr(OpChain("shap.Explanation"), name)
        return super().__getattribute__(name)

    def __getitem__(cls, item: Any) -> OpChain:
        return OpChain("shap.Explanation")[item]


def _arithmetic(name: str, function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def apply(self: "Explanation", other: Any) -> "Explanation":
        is_pair = isinstance(other, Explanation)
        changes = {"values": function(self.values, other.values if is_pair else other)}
        base = other.base_values if is_pair else other
        has_base = (
            self.base_values is not None and base is not None and (is_pair or not np.ndim(other))
        )
        changes["base_values"] = function(self.base_values, base) if has_base else None
        return self._with_step(OpHistoryItem(name, self.shape, (other,)), **changes)

    return apply


class Explanation(metaclass=_OpChainMeta):
    """SHAP values, (rows, features) or (rows, features, outputs), with their data and names.

    An index is a position, a slice, a list, a mask, a name or a chain such as
    `Explanation.abs.mean(0).argsort[-1]`. Each applies to its own axis alone.
    """

    def __init__(
        self,
        values: Any,
        base_values: Any = None,
        data: Any = None,
        display_data: Any = None,
        instance_names: Any = None,
        feature_names: Any = None,
        output_names: Any = None,
        output_indexes: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        error_std: Any = None,
        main_effects: Any = None,
        hierarchical_values: Any = None,
        clustering: Any = None,
        compute_time: float | None = None,
    ) -> None:
        if isinstance(values, Explanation):
            values, base_values, data = values.values, values.base_values, values.data
        self.values: Any = stack_rows(values) if isinstance(values, list | tuple) else values
        self.base_values, self.data, self.display_data = base_values, data, display_data
        self.instance_names, self.output_indexes = instance_names, output_indexes
        self.feature_names, self.output_names = _as_list(feature_names), _as_list(output_names)
        self.lower_bounds, self.upper_bounds, self.error_std = lower_bounds, upper_bounds, error_std
        self.main_effects, self.hierarchical_values = main_effects, hierarchical_values
        self.clustering, self.compute_time = clustering, compute_time
        self.op_history: list[OpHistoryItem] = []
        self._layout = Layout.of(self)
        if output_names is None and self._layout.output is not None:
            self.output_names = [f"Output {i}" for i in range(self.shape[-1] or 0)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle: the drop-in's, or shap's, which keeps the fields in a `Slicer`."""
        if "_s" in state:
            state = vars(_from_original_state(state))
        vars(self).update(state)

    @property
    def display_data(self) -> Any:
        """What plots show in place of the data. Of a longer table, the first rows count."""
        return vars(self)["display_data"]

    @display_data.setter
    def display_data(self, table: Any) -> None:
        if len(shape_of(table)) == 2 and len(self.shape) > 1 and shape_of(table)[0] > len(self):
            table = take(table, 0, slice(len(self)))
        vars(self)["display_data"] = table

    @property
    def shape(self) -> tuple[Any, ...]:
        """The values' shape, with None where rows differ in length."""
        return shape_of(self.values)

    @property
    def layout(self) -> Layout:
        """Which axes hold rows, features and outputs. Programs may replace the values."""
        return self._layout if self._layout.ndim == len(self.shape) else Layout.of(self)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        shown = ((name, getattr(self, name)) for name in ("values", "base_values", "data"))
        return "\n\n".join(f".{name} =\n{value!r}" for name, value in shown if value is not None)

    def __getitem__(self, item: Any) -> Self:
        indices, shape = list(item) if isinstance(item, tuple) else [item], self.shape
        for i in [i for i, index in enumerate(indices) if index is Ellipsis][:1]:
            indices[i : i + 1] = [slice(None)] * (len(shape) - len(indices) + 1)
        if len(indices) > len(shape):
            raise IndexError(f"{len(indices)} indices, but the shape is {shape}.")
        result, axis = self._with_step(OpHistoryItem("__getitem__", shape, (item,))), 0
        for index in indices:
            index = index.apply(self) if isinstance(index, OpChain) else index
            axis += result._index_axis(
                axis, index.values if isinstance(index, Explanation) else index
            )
        return result

    __add__ = __radd__ = _arithmetic("__add__", operator.add)
    __sub__ = _arithmetic("__sub__", operator.sub)
    __rsub__ = _arithmetic("__sub__", lambda left, right: right - left)
    __mul__ = __rmul__ = _arithmetic("__mul__", operator.mul)
    __truediv__ = _arithmetic("__truediv__", operator.truediv)

    @property
    def identity(self) -> Self:
        return self

    @property
    def abs(self) -> Self:
        return self._with_step(OpHistoryItem("abs", self.shape), values=np.abs(self.values))

    @property
    def argsort(self) -> Self:
        """The positions that sort the values along their last axis."""
        return self._with_step(OpHistoryItem("argsort", self.shape), values=np.argsort(self.values))

    @property
    def flip(self) -> Self:
        """The explanation with every axis reversed."""
        flipped = self[(slice(None, None, -1),) * len(self.shape)]
        flipped.op_history[-1] = OpHistoryItem("flip", self.shape)
        return flipped

    def mean(self, axis: int | None = None) -> Self:
        return self._reduce("mean", np.mean, axis)

    def max(self, axis: int | None = None) -> Self:
        return self._reduce("max", np.max, axis)

    def min(self, axis: int | None = None) -> Self:
        return self._reduce("min", np.min, axis)

    def percentile(self, q: float, axis: int | None = None) -> Self:
        return self._reduce("percentile", lambda array, along: np.percentile(array, q, along), axis)

    def sum(self, axis: int | None = None, grouping: Mapping[Any, Any] | None = None) -> Any:
        """The sum along an axis; or, with a map from features to groups, each group's sum."""
        if grouping is None:
            return self._reduce("sum", np.sum, axis)
        along = self.layout.feature
        if along is None or (axis != along and len(self.shape) > 1):
            raise DimensionError(f"Only features can be grouped, and their axis is {along}.")
        members = defaultdict(list)
        for i, name in enumerate(self.feature_names):
            members[grouping.get(name, name)].append(i)

        def summed(array: Any) -> Any:
            sums = [np.asarray(array).take(group, along).sum(along) for group in members.values()]
            return np.stack(sums, along)

        data = None if self.data is None else summed(self.data)
        names = {"feature_names": list(members), "output_names": self.output_names}
        return Explanation(summed(self.values), self.base_values, data, **names)

    def sample(self, max_samples: int, replace: bool = False, random_state: Any = 0) -> Self:
        """Draw rows at random: the same ones as shap."""
        generator = np.random.RandomState(random_state)
        sampled = self[generator.choice(len(self), min(max_samples, len(self)), replace)]
        sampled.op_history[-1] = OpHistoryItem("sample", self.shape, (max_samples,))
        return sampled

    def hclust(self, metric: str = "sqeuclidean", axis: int = 0) -> Any:
        """Return the positions along an axis, ordered by hierarchical clustering."""
        if len(self.shape) != 2:
            raise DimensionError(f"hclust orders a matrix, but the shape is {self.shape}.")
        return hclust_ordering(self.values.T if axis else self.values, metric)

    def hstack(self, other: "Explanation") -> "Explanation":
        """Join the features of two explanations of the same rows."""
        if len(self) != len(other):
            raise AssertionError(f"hstack needs equal rows, not {len(self)} and {len(other)}.")
        if not np.allclose(self.base_values, other.base_values, atol=1e-6):
            raise InputError("hstack needs equal base values.")
        pairs = {n: (getattr(self, n), getattr(other, n)) for n in (*VALUE_FIELDS, "feature_names")}
        joined: dict[str, Any] = {
            n: np.hstack([a, b]) for n, (a, b) in pairs.items() if a is not None and b is not None
        }
        shared = ("base_values", "instance_names", "output_names")
        rest = {name: getattr(self, name) for name in shared}
        return Explanation(**joined, **rest)

    def cohorts(self, cohorts: Any) -> "Cohorts":
        """Split the rows by their labels or, given a number, by a decision tree's leaves."""
        from whyfast.compat.shap._cohorts import split_cohorts

        return split_cohorts(self, cohorts)

    def to_shap(self) -> Any:
        """Convert to shap's own `Explanation`. shap must be installed."""
        fields = {name: getattr(self, name) for name in (*VALUE_FIELDS, *OTHER_FIELDS)}
        return import_original("shap").Explanation(**fields | {"output_indexes": None})

    def _with_step(self, step: OpHistoryItem, **changes: Any) -> Self:
        result = object.__new__(type(self))
        vars(result).update(
            vars(self), **changes, op_history=[*self.op_history, step], _layout=self.layout
        )
        return result

    def _index_axis(self, axis: int, index: Any) -> bool:
        """Index one axis in place, and tell whether it is still there."""
        if isinstance(index, slice) and index == slice(None):
            return True
        names = self._names(axis)
        if isinstance(index, str) and is_nested(names):
            self._select_by_name(index, of_outputs=names is self.output_names)
            return False
        index = resolve_index(index, names, self.shape[axis])
        for name, position in self._layout.positions(self, axis).items():
            setattr(self, name, take(getattr(self, name), position, index))
        if axis == self._layout.feature:
            self.clustering = self.hierarchical_values = None
        if isinstance(index, int):
            self._layout = self._layout.without(axis)
        return not isinstance(index, int)

    def _names(self, axis: int) -> Any:
        _, row, feature, output = self._layout
        if axis == row:
            return self.instance_names
        is_output = axis == output and (axis != feature or self.feature_names is None)
        return self.output_names if is_output else self.feature_names

    def _select_by_name(self, name: str, *, of_outputs: bool) -> None:
        """Keep every occurrence of a name, where each row has names of its own."""
        names = self.output_names if of_outputs else self.feature_names
        matches = [(row, i) for row, xs in enumerate(names) for i, x in enumerate(xs) if x == name]
        if not matches:
            raise KeyError(f"No row has {name!r}.")
        rows = [self[row][..., i] if of_outputs else self[row][i] for row, i in matches]
        for field_name in (*VALUE_FIELDS, *OTHER_FIELDS):
            per_row = [getattr(row, field_name) for row in rows]
            setattr(self, field_name, None if per_row[0] is None else stack_rows(per_row))
        self._layout = rows[0].layout.with_rows()
        if of_outputs:
            self.output_names = name
        else:
            self.feature_names, self.output_names = name, rows[0].output_names

    def _reduce(self, name: str, function: Callable[..., Any], axis: int | None) -> Self:
        axis = None if axis is None else range(len(self.shape))[axis]
        step = OpHistoryItem(name, self.shape, (), {"axis": axis}, axis == 0)
        result = self._with_step(step)
        along = dict.fromkeys(VALUE_FIELDS) if axis is None else self.layout.positions(self, axis)
        vars(result).update(dict.fromkeys(along))
        if axis is not None:
            result._layout = self.layout.without(axis)
        if axis == 0 and is_nested(self.feature_names):
            by_name = defaultdict(list)
            for names, values in zip(self.feature_names, self.values, strict=True):
                for feature, value in zip(names, values, strict=True):
                    by_name[feature].append(value)
            result.values = np.array([function(group, 0) for group in by_name.values()])
            result.feature_names = list(by_name)
            return result
        for field_name in {"values", "data", "base_values"} & set(along):
            array = getattr(self, field_name)
            if array is not None and (field_name == "values" or _is_numeric(array)):
                setattr(result, field_name, function(np.asarray(array), along[field_name]))
        if "clustering" in along and all(
            np.array_equal(c, self.clustering[0]) for c in self.clustering
        ):
            result.clustering = self.clustering[0]
        return result


def from_original(value: Any) -> Any:
    """Convert one of shap's own explanations, and leave anything else as it is."""
    is_original = type(value).__module__ == "shap._explanation" and hasattr(value, "_s")
    return _from_original_state(vars(value)) if is_original else value


def _from_original_state(state: dict[str, Any]) -> Explanation:
    tracked = state["_s"]._objects | state["_s"]._aliases
    fields = {name: tracked[name].o for name in (*VALUE_FIELDS, *OTHER_FIELDS) if name in tracked}
    fields |= {"output_indexes": None, "compute_time": state.get("compute_time")}
    explanation = Explanation(**fields)
    # Older releases of shap keep each step as a dict.
    steps = (getattr(step, "__dict__", step) for step in state.get("op_history", ()))
    explanation.op_history = [
        OpHistoryItem(x["name"], x["prev_shape"], (), {}, x.get("collapsed_instances", False))
        for x in steps
    ]
    return explanation


def _as_list(names: Any) -> Any:
    if len(shape_of(names)) != 1:
        return names
    return names.tolist() if hasattr(names, "tolist") else list(names)


def _is_numeric(array: Any) -> bool:
    return not is_nested(array) and np.asarray(array).dtype.kind in "fiub"
