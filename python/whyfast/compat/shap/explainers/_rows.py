"""The rows that a program passes, and native results in its shapes and column order."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from whyfast._base.typing import Floats
from whyfast._results.attribution import Attribution, Interactions
from whyfast._tables.column import lightgbm_name
from whyfast._tables.containers import container_library, unpack
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.compat.shap.utils._general import as_array, is_frame, is_series


@dataclass(frozen=True)
class ShapArrays:
    """SHAP values with a last axis of outputs, base values (n, k), and any standard errors."""

    values: Floats
    base_values: Floats
    errors: Floats | None = None

    @classmethod
    def from_result(cls, result: Attribution | Interactions) -> Self:
        """Take over a native result's arrays, and make them writeable. Nobody else may hold it."""
        index = ... if "output" in result.axes else (..., None)
        values, errors = result.values[index], result.standard_errors
        values.flags.writeable = True
        bases = np.array(result.base_values[index])
        return cls(values, bases, None if errors is None else errors[index])

    @classmethod
    def join_outputs(cls, parts: list[Self]) -> Self:
        fields = zip(*((part.values, part.base_values, part.errors) for part in parts), strict=True)
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in fields))

    @property
    def is_sampled(self) -> bool:
        # Exact values have a single zero, repeated by zero strides.
        return self.errors is not None and any(self.errors.strides) and bool(self.errors.any())

    def both_classes(self) -> "ShapArrays":
        """Derive both classes' values from those of the second class's probability."""
        values = np.empty((*self.values.shape[:-1], 2))
        errors = None if self.errors is None else np.broadcast_to(self.errors, values.shape)
        np.negative(self.values[..., 0], out=values[..., 0])
        values[..., 1] = self.values[..., 0]
        base_values = np.concatenate([1 - self.base_values, self.base_values], 1)
        return ShapArrays(values, base_values, errors)


@dataclass(frozen=True)
class InputRows:
    """The rows to explain.

    Attributes:
        given: The table or single row, under the program's own names.
        table: The same for the native code.
        names: The program's labels of the columns, if it has any.
        is_renamed: Whether `table` has other names for them, so that they count by position.
    """

    given: Any
    table: Any
    names: list[Any] | None
    is_renamed: bool = False

    @classmethod
    def from_data(cls, X: Any, model_names: list[str] | None = None) -> Self:
        """Read X for a model that was fitted on these column names."""
        if type(X) is np.ndarray and X.ndim in (1, 2):
            return cls(X, X, None)
        if is_frame(X) or is_series(X):
            labels = X.axes[-1].tolist()
            table = X if labels == model_names else with_model_names(X, model_names)
            return cls(X, table, labels, is_renamed=table is not X)
        if container_library(X):
            # The native code gets the container itself, for its offsets and to check against it.
            return replace(cls.from_data(unpack(X, "X")), table=X)
        if isinstance(X, list | tuple):
            X = np.array(X)
        if len(np.shape(X)) not in (1, 2):
            raise DimensionError(f"X must be a table or one row, not of shape {np.shape(X)}.")
        names = getattr(X, "column_names", getattr(X, "columns", None))
        return cls(X, X, None if names is None else list(names))

    @property
    def is_single(self) -> bool:
        """Whether it is one row without an axis of rows."""
        return len(self.given.shape) == 1

    @property
    def data(self) -> Any:
        """The rows as an explanation holds them."""
        return self.given if self.names is None else as_array(self.given)

    def align_result(self, result: Attribution | Interactions) -> ShapArrays:
        """Order a result's features as these columns, with zeros for those the model ignores."""
        arrays = ShapArrays.from_result(result)
        return arrays if self.names is None else self.align(arrays, result.feature_names)

    def align(self, arrays: ShapArrays, names: list[str]) -> ShapArrays:
        """Do the same for arrays whose features have these names."""
        if self.names is None or self.is_renamed or self.names == names:
            return arrays
        columns = [str(name) for name in self.names]
        positions = {lightgbm_name(name): i for i, name in enumerate(columns)}
        positions |= {name: i for i, name in enumerate(columns)}
        if columns == names or not all(name in positions for name in names):
            return arrays
        axes = arrays.values.ndim - 2
        index: Any = (slice(None), *np.ix_(*[[positions[name] for name in names]] * axes))

        def scatter(array: Any) -> Floats:
            full = np.zeros((len(array), *[len(columns)] * axes, array.shape[-1]))
            full[index] = array
            return full

        errors = None if arrays.errors is None else scatter(arrays.errors)
        return ShapArrays(scatter(arrays.values), arrays.base_values, errors)


def with_model_names(data: Any, model_names: list[str] | None) -> Any:
    """Give a frame the model's column names if it has none of them, and number repeated names.

    shap reads every table by position. Here names come first, since a shuffled frame would
    otherwise be explained wrongly; but a frame that was renamed throughout still works.
    """
    if not (is_frame(data) or is_series(data)):
        return data
    given = [str(name) for name in data.axes[-1].tolist()]
    names = _numbered(given) if len(set(given)) < len(given) else given
    if model_names is not None and len(names) == len(model_names) and names != model_names:
        stored = {lightgbm_name(name) for name in model_names}
        is_unrelated = stored.isdisjoint(lightgbm_name(name) for name in given)
        names = model_names if is_unrelated else names
    elif model_names is not None and names != model_names:
        return data
    return data if names is given else data.set_axis(names, axis=data.ndim - 1)


def _numbered(names: list[str]) -> list[str]:
    """Make names unique: "a", "a (2)", "a (3)"."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return numbered


def table_kind(X: Any) -> tuple[Any, bool]:
    """Return a key that is equal for tables that are read alike when there is no background.

    To XGBoost, for one, a cell that a sparse matrix lacks is missing and not zero.
    """
    return type(X), isinstance(X, np.ndarray) and X.dtype.kind in "fiub"


def squeeze_output(array: Any) -> Any:
    return array[..., 0] if array is not None and array.shape[-1] == 1 else array
