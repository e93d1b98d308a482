"""Classify derived columns as affine terms, lookup tables or nonlinear curves.

The core evaluates the first two. Curves, such as logs and splines, call the real transformers.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.typing import Floats, Integers
from whyfast._models.pipeline.domain import Domain
from whyfast._models.pipeline.graph import DerivedColumn, StepInput, TransformGraph
from whyfast._models.pipeline.intervals import probing, split_into_intervals
from whyfast.errors import InputError

SLOPE_DISTANCE = 2.0**80
"""The distance over which a slope is measured, long enough for any offset to round away."""


class _AffineTerms(NamedTuple):
    """The derived columns that are affine in their source, and their positions in the input.

    `missing` has their values where the source is missing; NaN if they stay missing.
    """

    positions: Integers
    columns: Integers
    slopes: Floats
    offsets: Floats
    missing: Floats


class _LookupTerms(NamedTuple):
    """The derived columns of one source that are constant on the intervals at `starts`.

    `values` is (intervals + 1, positions), with the last row for missing. Zero outside the domain.
    """

    positions: list[int]
    column: int
    starts: Floats
    values: Floats


@dataclass(frozen=True)
class Curves:
    """The remaining derived columns, their positions in the model's input, and their graph."""

    positions: list[int]
    derived_columns: Sequence[DerivedColumn]
    graph: TransformGraph | None

    @property
    def columns(self) -> list[int]:
        return [d.source for d in self.derived_columns]

    def __call__(self, rows: Floats) -> Floats:
        """Evaluate them with the real transformers, as an (n, positions) array."""
        assert self.graph is not None
        with probing():
            points = {i: rows[:, i] for i in self.columns}
            values, accepted = self.graph.run(points, exact=True)
            block = np.stack([values[d] for d in self.derived_columns], axis=1, dtype=np.float64)
        is_valid = np.logical_and.reduce([*accepted.values(), np.isfinite(block).all(axis=1)])
        if not is_valid.all():
            row = self.graph.schema.describe(rows[is_valid.argmin()])
            raise InputError(f"The Pipeline gives its model NaN or infinity for ({row}).")
        return block


@dataclass(frozen=True)
class Terms:
    """The inputs of a model that accepts only finite numbers, as functions of `width` columns.

    Attributes:
        domain: The values for which the inputs are finite.
        epsilon: The relative rounding error of the narrowest dtype in the Pipeline.
    """

    width: int
    lines: _AffineTerms
    steps: Sequence[_LookupTerms]
    curves: Curves
    domain: Domain
    epsilon: float

    @classmethod
    def of(cls, X: StepInput, weights: Any) -> "Terms":
        """Build the terms for a model with one row of `weights` for each column of `X`."""
        X, graph = X.to_numeric(), X.graph
        X.require_width(len(weights))
        X.require_range(float(np.finfo(np.float64).max), missing=False)
        intervals, width = split_into_intervals(graph), len(graph.roots)
        types = {d.dtype for step in graph.applied_steps for d in step.inputs}
        types |= {weights.dtype, *X.dtypes}
        epsilon = max([1e-14, *(float(np.finfo(t).eps) for t in types if t.kind == "f")])
        if X.is_plain:
            every, ones = np.arange(width), np.ones(width)
            lines = _AffineTerms(every, every, ones, 0 * ones, np.nan * ones)
            return cls(width, lines, (), Curves([], (), None), intervals.domain, epsilon)
        sloped = {d.source for d in X.columns if d.transform_type == "affine" and not d.is_raw}
        with probing():
            ends, accepted = graph.run({i: np.array([0.0, SLOPE_DISTANCE]) for i in sloped})
        affine, curved = [], []
        tabled: defaultdict[int, list[int]] = defaultdict(list)
        for position, d in enumerate(X.columns):
            if d.is_raw:
                affine.append((position, d.source, 1.0, 0.0, np.nan))
            elif d.transform_type == "steps":
                tabled[d.source].append(position)
            elif d.transform_type == "affine" and accepted[d.source].all():
                (start, end), missing = ends[d], intervals.values[d][-1]
                affine.append((position, d.source, (end - start) / SLOPE_DISTANCE, start, missing))
            else:
                curved.append(position)
        steps = []
        for i, positions in tabled.items():
            values = np.column_stack([intervals.values[X.columns[p]] for p in positions])
            values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
            steps.append(_LookupTerms(positions, i, intervals.starts[i], values))
        fields = np.array(affine, np.float64).reshape(-1, 5).T
        lines = _AffineTerms(*fields[:2].astype(np.intp), *fields[2:])
        curves = Curves(curved, X.select(curved).columns, graph if curved else None)
        return cls(width, lines, steps, curves, intervals.domain, epsilon)
