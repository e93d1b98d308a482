"""The transform graph: columns that each derive from one input column, and the steps between."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.typing import Booleans, Floats
from whyfast._tables import Column, Schema, Table
from whyfast._tables.backend import TableBackend
from whyfast._tables.column import FLOAT64, STORED_ZERO, is_missing
from whyfast._tables.column_reader import numeric_kind
from whyfast.errors import UnreadableModelError

Values = NDArray[Any]
"""A derived column's values for some rows: float64, or objects."""

Form = Literal["array", "frame", "sparse"]

TransformType = Literal["affine", "steps", "ordered", "curve"]
"""What is known of a function: it is affine; constant between known breakpoints ("steps");
invertible at any threshold ("ordered"); or nothing ("curve").
"""

OBJECT = np.dtype(object)
NO_BREAKPOINTS: Floats = np.empty(0)


@dataclass(frozen=True, eq=False, slots=True)
class DerivedColumn:
    """A column of an intermediate table.

    Attributes:
        source: The index of the input column that it is a function of.
        dtype: The dtype in which the Pipeline holds it.
        transform_type: What kind of function it is.
        is_raw: Whether it is the input column itself.
        is_nullable: Whether pandas holds it in a nullable dtype.
        stored_with: In a sparse matrix, an earlier column whose entries it keeps, even as zeros.
    """

    source: int
    dtype: np.dtype[Any]
    transform_type: TransformType
    is_raw: bool = False
    is_nullable: bool = False
    stored_with: "DerivedColumn | None" = None


class Step:
    """A transformation in which each output depends on one input. By default, the identity."""

    transform_type: TransformType = "affine"

    transformer: Any = None
    """The fitted transformer or the ufunc that it stands for, if any."""

    def apply(self, inputs: list[Values]) -> list[Values]:
        """Return the outputs, each as long as its input."""
        return inputs

    def accepts(self, i: int, values: Values) -> Booleans:
        """Return which values of input `i` the step accepts without raising."""
        return np.ones(len(values), bool)

    def filler(self, i: int) -> Any:
        return 1.0

    def input_breakpoints(self, later: list[Floats]) -> list[Floats]:
        """For each input, find where acceptance changes or an output crosses a breakpoint.

        A breakpoint is the first value of an interval. `later` has those of each input's outputs.
        """
        return later


@dataclass(frozen=True)
class _AppliedStep:
    """A step with its input and output columns. `sources` has the index of each output's input."""

    step: Step
    inputs: Sequence[DerivedColumn]
    outputs: Sequence[DerivedColumn]
    sources: Sequence[int]


class Evidence(NamedTuple):
    """The user's tables, on which unknown steps are tried. The last is the background, if any.

    Dependencies are verified on all rows, unless a sample of the background is enough.
    """

    tables: Sequence[Table]
    samples_background: bool = False


class TransformGraph:
    """The steps so far on a table of `schema`, with its rows if it is the user's."""

    def __init__(self, schema: Schema, job: _core.Job, evidence: Evidence | None = None) -> None:
        self.schema = schema
        self.evidence = evidence
        self.job = job
        self.applied_steps: list[_AppliedStep] = []
        self.roots = _input_columns(schema)
        self.largest = np.full(len(self.roots), np.inf)
        self.takes_missing = np.ones(len(self.roots), bool)

    def add_step(
        self,
        step: Step,
        inputs: Sequence[DerivedColumn],
        dtype: Any = FLOAT64,
        sources: Sequence[int] | None = None,
        fields: Mapping[int, Mapping[str, Any]] | None = None,
    ) -> list[DerivedColumn]:
        """Append a step, by default with one output for each input, and return its outputs.

        `fields` sets further fields of some outputs, by their positions.
        """
        sources = range(len(inputs)) if sources is None else sources
        dtype = np.dtype(dtype)
        outputs = [
            DerivedColumn(d.source, dtype, _compose(d.transform_type, step.transform_type))
            for d in (inputs[i] for i in sources)
        ]
        for i, extra in (fields or {}).items():
            outputs[i] = replace(outputs[i], **extra)
        if inputs:
            self.applied_steps.append(_AppliedStep(step, inputs, outputs, sources))
        return outputs

    def run(
        self, points: Mapping[int, Floats], *, exact: bool = False
    ) -> tuple[dict[DerivedColumn, Values], dict[int, Booleans]]:
        """Evaluate all derived columns at points of their sources, and report which are accepted.

        Unless `exact`, a point represents an interval, so a curve's value there cannot reject it.
        """
        values = {self.roots[i]: self._decode(i, array) for i, array in points.items()}
        accepted = {i: np.ones(len(array), bool) for i, array in points.items()}
        for applied in self.applied_steps:
            if not any(derived in values for derived in applied.inputs):
                continue
            inputs = []
            for i, derived in enumerate(applied.inputs):
                array = values.get(derived, NO_BREAKPOINTS)
                if not (is_valid := applied.step.accepts(i, array)).all():
                    if exact or derived.transform_type != "curve":
                        accepted[derived.source] &= is_valid
                    filler = applied.step.filler(i)
                    array = array.astype(OBJECT if isinstance(filler, str) else array.dtype)
                    array[~is_valid] = filler
                inputs.append(array)
            if applied.outputs:
                values.update(zip(applied.outputs, applied.step.apply(inputs), strict=True))
        for derived, array in values.items():
            if derived.stored_with in values:
                is_stored = values[derived.stored_with] != 0
                values[derived] = np.where(is_stored & (array == 0), STORED_ZERO, array)
        return values, accepted

    def _decode(self, i: int, points: Floats) -> Values:
        """Decode a column's values as the model sees them: category codes become labels."""
        column = self.schema.columns[i]
        if column.kind != "category":
            return points
        absent = getattr(column.dtype, "na_value", math.nan)
        if type(column.dtype).__module__.startswith(("narwhals", "polars", "pyarrow")):
            # NumPy gets a null among numbers as NaN.
            absent = math.nan if numeric_kind(column.levels[:1]) in ("integer", "float") else None
        elif column.missing:
            absent = column.missing[0]
        return np.fromiter([*column.levels, absent], OBJECT)[column.codes(points)]


@dataclass(frozen=True)
class StepInput:
    """The table that a step or model receives, described by its derived columns.

    Attributes:
        known_type: An array's dtype, which is kept when some of its columns are selected.
        library: The backend of a frame that a step has built.
    """

    graph: TransformGraph
    columns: Sequence[DerivedColumn]
    form: Form
    known_type: np.dtype[Any] | None = None
    library: TableBackend | None = None

    @classmethod
    def of(cls, schema: Schema, job: _core.Job, evidence: Evidence | None = None) -> "StepInput":
        graph, backend = TransformGraph(schema, job, evidence), schema.backend
        if backend.is_frame:
            return cls(graph, graph.roots, "frame")
        X = cls(graph, graph.roots, "sparse" if backend.is_sparse else "array")
        has_objects = not schema.storages and any(c.storage == OBJECT for c in schema.columns)
        return replace(X, known_type=OBJECT if has_objects else X.array_type)

    @property
    def backend(self) -> TableBackend:
        return self.library or self.graph.schema.backend

    @property
    def is_plain(self) -> bool:
        """Whether this is the user's original table and all numeric, which allows shortcuts."""
        return self.columns is self.graph.roots and self.graph.schema.storages is not None

    @property
    def dtypes(self) -> frozenset[np.dtype[Any]]:
        known = self.graph.schema.storages if self.is_plain else None
        return known or frozenset(derived.dtype for derived in self.columns)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype after scikit-learn's validation, which converts objects to float64."""
        return FLOAT64 if self.array_type == OBJECT else self.array_type

    @property
    def array_type(self) -> np.dtype[Any]:
        """The dtype of one array that holds all the columns."""
        if self.form != "frame" and self.known_type is not None:
            return self.known_type
        return np.result_type(*self.dtypes or {FLOAT64})

    def fork(self) -> "StepInput":
        """Copy the graph, for one of several models that receive the same table."""
        graph = copy.copy(self.graph)
        graph.applied_steps, graph.largest = list(graph.applied_steps), graph.largest.copy()
        graph.takes_missing = graph.takes_missing.copy()
        return replace(self, graph=graph)

    def require_width(self, width: int) -> None:
        """Stop the import on a wrong width, so that the model raises its own error."""
        if len(self.columns) != width:
            raise UnreadableModelError(f"The model reads {width} columns, not {len(self.columns)}.")

    def select(self, positions: Any) -> "StepInput":
        return replace(self, columns=[self.columns[i] for i in positions])

    def categories(self) -> dict[int, Column]:
        """Return the frame's untransformed categorical columns, by position."""
        columns, derived = self.graph.schema.columns, self.columns if self.form == "frame" else ()
        raw = {i: d.source for i, d in enumerate(derived) if d.is_raw and d.dtype == OBJECT}
        return {i: columns[source] for i, source in raw.items()}

    def recode(
        self, codings: Mapping[int, Callable[[Any], float | None]], known: Sequence[float] = ()
    ) -> "StepInput":
        """Encode the labels of some columns as numbers. A coding returns None for an invalid label.

        A coding must keep numbers unchanged, or else treat all numbers outside `known` alike.
        """
        if not codings:
            return self
        columns = list(self.columns)
        for i, coding in codings.items():
            [columns[i]] = self.graph.add_step(_RecodeStep(coding, known), [columns[i]])
        return replace(self, columns=columns)

    def to_numeric(self) -> "StepInput":
        if self.is_plain:
            return self
        for derived in self.columns:
            if derived.dtype.kind in "Mm":
                name = self.graph.schema.names[derived.source]
                raise UnreadableModelError(f"The dates in {name!r} reach the model as they are.")
        X = self.recode({i: _to_number for i, d in enumerate(self.columns) if d.dtype == OBJECT})
        return replace(X, known_type=FLOAT64) if self.known_type == OBJECT else X

    def require_range(self, largest: float, *, missing: bool) -> None:
        """Record that the model rejects magnitudes over `largest` and, unless `missing`, NaN."""
        numbers = [] if self.is_plain else [d for d in self.columns if d.dtype.kind in "fiub"]
        raw = slice(None) if self.is_plain else [d.source for d in numbers if d.is_raw]
        limits = self.graph.largest[raw]
        limits = np.minimum(limits, largest)
        self.graph.largest[raw] = limits
        self.graph.takes_missing[raw] &= missing
        self.graph.add_step(
            BoundedStep(largest, missing), [d for d in numbers if not d.is_raw], sources=()
        )


class BoundedStep(Step):
    """A step that accepts numbers from `minimum` to `largest`, and NaN if `missing`."""

    def __init__(self, largest: float, missing: bool, minimum: float | None = None) -> None:
        self.largest = float(largest)
        self.minimum = -self.largest if minimum is None else float(minimum)
        self.missing = missing

    def accepts(self, i: int, values: Values) -> Booleans:
        inside: Booleans = (values >= self.minimum) & (values <= self.largest)
        return inside | np.isnan(values) if self.missing else inside

    def input_breakpoints(self, later: list[Floats]) -> list[Floats]:
        bounds = np.array([self.minimum, math.nextafter(self.largest, math.inf)])
        return [np.concatenate([points, bounds]) if len(points) else bounds for points in later]


class _RecodeStep(Step):
    def __init__(self, coding: Callable[[Any], float | None], known: Sequence[float]) -> None:
        self.coding, self.known = coding, np.array(known, np.float64)

    def input_breakpoints(self, later: list[Floats]) -> list[Floats]:
        return [np.concatenate([later[0], self.known, np.nextafter(self.known, np.inf)])]

    def apply(self, inputs: list[Values]) -> list[Values]:
        return [np.array([*map(self.coding, inputs[0].tolist())], np.float64)]

    def accepts(self, i: int, values: Values) -> Booleans:
        return np.array([self.coding(label) is not None for label in values.tolist()], bool)

    def filler(self, i: int) -> float:
        return math.nan


def _to_number(label: Any) -> float | None:
    try:
        return math.nan if is_missing(label) else float(label)
    except (TypeError, ValueError):
        return None


@lru_cache(maxsize=4)
def _input_columns(schema: Schema) -> tuple[DerivedColumn, ...]:
    return tuple(_input_column(i, column) for i, column in enumerate(schema.columns))


def _input_column(i: int, column: Column) -> DerivedColumn:
    dtype = column.storage
    if column.kind == "category":
        dtype = OBJECT
    elif dtype.kind == "O":
        dtype = FLOAT64
    transform_type: TransformType = "steps" if column.is_categorical else "affine"
    return DerivedColumn(
        i, dtype, transform_type, is_raw=True, is_nullable=hasattr(column.dtype, "numpy_dtype")
    )


def _compose(first: TransformType, then: TransformType) -> TransformType:
    if first in ("steps", "curve") or then == "affine":
        return first
    return then
