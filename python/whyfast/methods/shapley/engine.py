"""Choosing the core's algorithm for a model, and running it over a table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast import _core
from whyfast.errors import CostError, InputError, UnreadableModelError
from whyfast.models import Model
from whyfast.results.attribution import Attribution, Interactions
from whyfast.tables import Feature, Table, players_of
from whyfast.typing import Floats

METHODS = ("auto", "exact", "kernel", "tree", "linear")

_MOST_RESULT_CELLS = 2**36


@dataclass(frozen=True)
class Sampling:
    """How much the kernel method samples."""

    budget: int | None
    tolerance: float | None
    seed: int


class Engine:
    """A model and a background in the core, for rows of one schema."""

    def __init__(
        self,
        model: Model,
        features: tuple[Feature, ...],
        background: tuple[Floats, Floats | None] | None,
        method: str,
        job: _core.Job,
    ) -> None:
        self.model = model
        self.features = features
        self.method = _algorithm(model, method, has_background=background is not None)
        players = players_of(features)
        self._core: Any
        if self.method == "tree":
            self._core = _core.tree_shapley.TreeExplainer(
                model.core, players, *(background or (None, None))
            )
        elif self.method == "linear" and background:
            self._core = _core.linear.LinearExplainer(model.core, players, *background)
        elif background:
            self._core = _core.shapley.BlackBoxExplainer(model.core, players, *background, job)

    def values(self, table: Table, sampling: Sampling, job: _core.Job) -> Attribution:
        """The Shapley values of a table's rows."""
        method, seed = self.method, None
        if method in ("auto", "kernel"):
            arrays = self._estimates(table, sampling, job)
            values, base_values, predictions, errors, converged, exact = arrays
            method = "exact" if method == "auto" and exact.all() else "kernel"
            seed = sampling.seed if method == "kernel" else None
        else:
            values, base_values, predictions = self._exact(table, sampling.budget, job, pairs=False)
            errors, converged = np.broadcast_to(0.0, values.shape), np.ones(len(table), bool)
        return Attribution(
            values=values,
            standard_errors=errors,
            base_values=base_values,
            predictions=predictions,
            converged=converged,
            method=method,
            seed=seed,
            **self._labels(table, job),
        ).squeezed()

    def interactions(self, table: Table, budget: int | None, job: _core.Job) -> Interactions:
        """The interaction values of a table's rows."""
        if self.method == "kernel":
            raise InputError('Interaction values are not sampled. Use method="auto" or "exact".')
        values, base_values, predictions = self._exact(table, budget, job, pairs=True)
        return Interactions(
            values=values,
            base_values=base_values,
            predictions=predictions,
            method="exact" if self.method == "auto" else self.method,
            **self._labels(table, job),
        ).squeezed()

    def _exact(self, table: Table, budget: int | None, job: _core.Job, *, pairs: bool) -> list[Any]:
        if self.method in ("auto", "exact"):
            for _, rows in table.chunks():
                self._core.check_enumerable(rows, budget, job)

        def explain(rows: Floats) -> tuple[Any, ...]:
            values, base_values, predictions = self._core.explain(rows, job, pairs)
            return values, np.broadcast_to(base_values, predictions.shape), predictions

        # The tree engine bounds its own memory, and is the faster the more rows it sees.
        whole = self.method == "tree" and table.is_matrix
        return _gathered(table, self._cells(pairs=pairs), explain, whole=whole)

    def _estimates(self, table: Table, sampling: Sampling, job: _core.Job) -> list[Any]:
        def estimate(rows: Floats) -> tuple[Any, ...]:
            (values, base_values, predictions), errors, converged, exact = self._core.estimate(
                rows,
                table.schema.keys(rows),
                job,
                prefer_exact=self.method == "auto",
                **vars(sampling),
            )
            base_values = np.broadcast_to(base_values, predictions.shape)
            return values, base_values, predictions, errors, converged, np.full(len(rows), exact)

        return _gathered(table, 4 * self._cells(pairs=False), estimate)

    def _cells(self, *, pairs: bool) -> int:
        return int(len(self.features) ** (1 + pairs) * len(self.model.output_names))

    def _labels(self, table: Table, job: _core.Job) -> dict[str, Any]:
        return {
            "table": table,
            "features": self.features,
            "output": self.model.output,
            "output_names": self.model.output_names,
            "model_rows": 0 if self.method in ("tree", "linear") else job.model_rows,
        }


def _algorithm(model: Model, method: str, *, has_background: bool) -> str:
    """The algorithm for a method. "auto" stays where it is settled row by row."""
    readable = model.kind if model.additive else None
    why_not = model.unread or (
        f"The model's {model.output} is not a sum of its parts."
        if readable is None
        else f"The model is read as {'trees' if readable == 'tree' else 'linear'}."
    )
    if method in ("tree", "linear") and method != readable:
        advice = 'Use method="auto"' + ("." if has_background else " and pass a background.")
        raise UnreadableModelError(f'method="{method}" does not apply. {why_not} {advice}')
    algorithm = readable if method == "auto" and readable else method
    if algorithm != "tree" and not has_background:
        raise InputError(
            "These Shapley values need a background: pass background=, with rows that the model "
            "might see, such as its training data. Only a sum of trees can do without"
            + (', with method="tree".' if readable == "tree" else f". {why_not}")
        )
    return algorithm


def _gathered(
    table: Table,
    cells_per_row: int,
    work: Callable[[Floats], tuple[Any, ...]],
    *,
    whole: bool = False,
) -> list[Any]:
    """The arrays that `work` gives for each chunk of rows, joined without a second copy."""
    if len(table) * cells_per_row > _MOST_RESULT_CELLS:
        raise CostError(
            f"The result would take {len(table) * cells_per_row * 8e-9:,.0f} GB. Explain fewer "
            "rows at a time, or make fewer features with groups."
        )
    if whole:
        return list(work(table.matrix()))
    joined: list[Any] = []
    for rows, matrix in table.chunks(cells_per_row):
        parts = work(matrix)
        if len(matrix) == len(table):
            return list(parts)
        joined = joined or [np.empty((len(table), *part.shape[1:]), part.dtype) for part in parts]
        for array, part in zip(joined, parts, strict=True):
            array[rows] = part
    return joined
