"""The structure of a Pipeline: its steps, what kind each is, and the branches of its unions.

Nothing here imports scikit-learn unless a step comes from it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.typing import Data
from whyfast._models.overrides import overridden_method
from whyfast.errors import UnreadableModelError

Dependencies = list[tuple[int, ...]]
"""For each output of some steps, the inputs that it depends on, in rising order."""

Steps = tuple[Any, ...]

_WIDE_MODULES = (
    "sklearn.cluster.",
    "sklearn.cross_decomposition.",
    "sklearn.decomposition.",
    "sklearn.discriminant_analysis",
    "sklearn.manifold.",
    "sklearn.neighbors.",
    "sklearn.neural_network.",
    "sklearn.random_projection",
)
_WIDE_CLASSES = ("Normalizer", "Nystroem", "RBFSampler", "TfidfTransformer")


@dataclass(frozen=True, eq=False)
class Selection:
    """The step by which a ColumnTransformer picks columns. A single index gives a 1-D column."""

    columns: int | list[int]

    @property
    def positions(self) -> list[int]:
        return [self.columns] if isinstance(self.columns, int) else self.columns

    def transform(self, data: Data) -> Data:
        from sklearn.utils import _safe_indexing

        return _safe_indexing(data, self.columns, axis=1)


class Branch(NamedTuple):
    """Steps without a union at their end, which give a range of the final outputs."""

    steps: Steps
    outputs: range


def run(steps: Iterable[Any], data: Data) -> Data:
    """Apply steps. A mixed row may well divide by zero, which is no cause for a warning."""
    with np.errstate(all="ignore"):
        for step in steps:
            data = step.transform(data)
    return data


def as_table(data: Data) -> Data:
    """Give a step's output two axes: a series or a list of values is one column."""
    if isinstance(data, list | tuple):
        data = np.array(data, object if data and isinstance(data[0], str) else None)
    if len(data.shape) != 1:
        return np.asarray(data) if isinstance(data, np.matrix) else data
    return data.to_frame() if hasattr(data, "to_frame") else np.asarray(data)[:, None]


def width_of(data: Data) -> int:
    return int(as_table(data).shape[1])


def flatten(steps: Iterable[Any]) -> Steps:
    """Unpack nested Pipelines, and drop what does nothing in prediction, such as samplers."""
    flat: list[Any] = []
    for step in steps:
        if (name := library_class(step)) == "Pipeline":
            inner = (each for _, each in step.steps)
            flat += flatten(each for each in inner if not _is_sampler(each, step))
        elif name == "FrozenEstimator":
            flat += flatten([step.estimator])
        elif step is not None and not isinstance(step, str):
            flat.append(step)
    return tuple(flat)


def _is_sampler(step: Any, pipeline: Any) -> bool:
    return hasattr(step, "fit_resample") and type(pipeline).__module__.startswith("imblearn.")


def library_class(step: Any) -> str | None:
    """Name the class of a step that runs only scikit-learn's or imbalanced-learn's own code."""
    package = type(step).__module__.partition(".")[0]
    is_known = package in ("sklearn", "imblearn") and not overridden_method(step, package)
    return type(step).__name__ if is_known else None


def step_title(step: Any) -> str:
    """Name a step in a message: by its function if it wraps one, or else by its class."""
    return getattr(getattr(step, "func", None), "__name__", type(step).__name__.lstrip("_"))


def leaves(steps: Iterable[Any]) -> Iterator[Any]:
    """Yield the steps within some steps that hold no others."""
    for step in flatten(steps):
        if (name := library_class(step)) == "ColumnTransformer":
            yield from leaves(inner for _, inner, _ in step.transformers_)
        elif name == "FeatureUnion":
            yield from leaves(inner for _, inner in step.transformer_list)
        else:
            yield step


def is_rowwise(steps: Iterable[Any]) -> bool:
    """Whether the steps are known to transform each row by itself."""
    return all(isinstance(step, Selection) or _runs_no_user_code(step) for step in leaves(steps))


def _runs_no_user_code(step: Any) -> bool:
    if (name := library_class(step)) != "FunctionTransformer":
        return name is not None
    function = step.func.func if isinstance(step.func, partial) else step.func
    return function is None or isinstance(function, np.ufunc)


def is_traced(steps: Iterable[Any]) -> bool:
    """Whether the steps are all of the kinds that may be folded into a model."""
    if not is_rowwise(steps := list(leaves(steps))):
        return False
    from whyfast._models.pipeline.transformers import has_tracer

    return all(map(has_tracer, steps))


def is_wide(step: Any) -> bool:
    """Whether each output is known to depend on every input."""
    name = library_class(step)
    return bool(name) and (name in _WIDE_CLASSES or type(step).__module__.startswith(_WIDE_MODULES))


def split(steps: Iterable[Any], data: Data, outputs: range, prefix: Steps = ()) -> Iterator[Branch]:
    """Split steps that end in a union into its members. `data` is a sample of their input."""
    steps = flatten(steps)
    is_union = bool(steps) and library_class(steps[-1]) in ("ColumnTransformer", "FeatureUnion")
    if not is_union or steps[-1].transformer_weights:
        yield Branch(prefix + steps, outputs)
        return
    data, start = run(steps[:-1], data), outputs.start
    for selection, inner, count in union_members(steps[-1], data):
        selected, part = run(selection, data), range(start, start + count)
        yield from split([inner], selected, part, prefix + steps[:-1] + selection)
        start = part.stop
    if start != outputs.stop:
        raise UnreadableModelError(f"The outputs of {type(steps[-1]).__name__} do not add up.")


def union_members(union: Any, data: Data) -> Iterator[tuple[Steps, Any, int]]:
    """Yield each member of a union that has outputs: its selection, itself and their number."""
    if type(union).__name__ == "FeatureUnion":
        for _, inner in union.transformer_list:
            if inner != "drop":
                yield (), inner, width_of(run(flatten([inner]), copy_table(data)))
        return
    names, labels = getattr(union, "feature_names_in_", None), names_of(data)
    by_name = {name: i for i, name in enumerate(labels or ())}
    for name, inner, columns in union.transformers_:
        outputs, chosen = union.output_indices_[name], union._transformer_to_input_indices[name]
        if outputs.stop > outputs.start:
            if names is not None and labels is not None:
                chosen = [by_name[names[i]] for i in chosen]
            selection = Selection(int(chosen[0]) if np.isscalar(columns) else [*map(int, chosen)])
            yield (selection,), inner, outputs.stop - outputs.start


def copy_table(data: Data) -> Data:
    """Copy a table that a step may change in place. Polars and Arrow tables are immutable."""
    return data.copy() if hasattr(data, "copy") else data


def names_of(data: Data) -> list[str] | None:
    labels = getattr(data, "column_names", None) or getattr(data, "columns", None)
    return None if labels is None else [str(label) for label in labels]
