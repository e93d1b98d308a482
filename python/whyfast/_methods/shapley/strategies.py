"""The three ways to compute SHAP values: in closed form, through a link, and by predicting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.typing import Booleans, Floats
from whyfast._methods.shapley.loss import Loss
from whyfast._models import PreparedModel
from whyfast._models.combination import linked_members
from whyfast._tables import Schema, Table
from whyfast._tables.arrays import SparseRows

_MIN_SPARSE_CALLBACK_COLUMNS = 500
"""From this width, writing a sparse table's zeros takes longer than most models do to predict."""


@dataclass(frozen=True)
class SamplingOptions:
    budget: int | None
    tolerance: float | None
    seed: int


class Games(NamedTuple):
    """What the games of all rows share: each column's player, and the weighted background."""

    players: list[int]
    background: Table | None
    weights: Floats | None


class Work(NamedTuple):
    """Rows to explain, the number of values for each, and their true values if there is a loss."""

    table: Table
    cells: int
    truths: Floats | None
    job: _core.Job


class Values(NamedTuple):
    """SHAP or interaction values. Each array has rows on its first axis and outputs on its last."""

    values: Floats
    base_values: Floats
    predictions: Floats

    @classmethod
    def from_core(cls, values: Floats, base_values: Floats, predictions: Floats) -> Self:
        # Zero strides repeat the data. `np.broadcast_to` here and for the standard errors would
        # add 15% to a one-row call.
        repeated = np.ndarray(predictions.shape, buffer=base_values.tobytes(), strides=(0, 8))
        return cls(values, repeated, predictions)


class Estimate(NamedTuple):
    arrays: Values
    standard_errors: Floats
    converged: Booleans
    is_exact: bool


@dataclass(frozen=True)
class ClosedForm:
    """TreeSHAP, linear SHAP, or a sum of these. These never call the model."""

    explainers: Sequence["_core.tree_shap.TreeExplainer | _core.linear.LinearExplainer"]

    @classmethod
    def of(cls, model: PreparedModel, games: Games) -> Self:
        """Prepare a model that has additive parts."""
        source = None if games.background is None else games.background.source()
        explainers: dict[str, Any] = {
            "tree": _core.tree_shap.TreeExplainer,
            "linear": _core.linear.LinearExplainer,
        }
        arguments = games.players, source, games.weights
        return cls([explainers[kind](part, *arguments) for kind, part in model.additive_parts])

    def exact(self, work: Work, budget: int | None, *, interactions: bool) -> Values:
        rows, (first, *others) = work.table.source(), self.explainers
        job = work.job.one_of(len(self.explainers)) if others else work.job
        total = first.explain(rows, job, interactions)
        for other in others:
            for array, addend in zip(total, other.explain(rows, job, interactions), strict=True):
                array += addend
        return Values.from_core(*total)


@dataclass(frozen=True)
class Linked:
    """Trees and linear terms through any link and loss, at each row's offset.

    Each pair of a row and a background row is enumerated or sampled, without a model row.
    """

    explainer: "_core.shapley.LinkedExplainer"
    loss: Loss | None
    members: int
    """The number of models in a mean of probabilities, which all get the offsets; else 0."""

    @classmethod
    def of(
        cls, model: PreparedModel, games: Games, loss: Loss | None, job: _core.Job
    ) -> Self | None:
        """Return None unless the model is made of such parts."""
        if model.native_model is None or games.background is None:
            return None
        explainer = _core.shapley.LinkedExplainer.of(
            model.core, games.players, games.background.matrix(), games.weights, job
        )
        members = () if model.offsets is None else linked_members(model.native_model)
        return None if explainer is None else cls(explainer, loss, len(members))

    def exact(self, work: Work, budget: int | None, *, interactions: bool) -> Values:
        for _, rows in work.table.chunks():
            self.explainer.check_enumerable(rows, work.job)

        def explain(part: slice, rows: Floats) -> Sequence[NDArray[Any]]:
            return self.explainer.explain(self._inputs(work, part, rows), work.job, interactions)

        return Values(*map_chunks(work.table, work.cells, explain))

    def estimate(self, work: Work, sampling: SamplingOptions) -> Estimate:
        def explain(part: slice, rows: Floats) -> Sequence[NDArray[Any]]:
            inputs, keys = self._inputs(work, part, rows), work.table.schema.row_keys(rows)
            arrays, errors, converged, is_exact = self.explainer.estimate(
                inputs, keys, work.job, **vars(sampling)
            )
            return [*arrays, errors, converged, np.full(len(rows), is_exact)]

        return _estimate(map_chunks(work.table, 4 * work.cells, explain))

    def _inputs(self, work: Work, part: slice, rows: Floats) -> Any:
        offset, truths = work.table.offset, work.truths
        return (
            rows,
            None
            if offset is None
            else np.ascontiguousarray(np.tile(offset[part], self.members or 1)),
            None if self.loss is None or truths is None else (self.loss.core, truths[part]),
        )


class BlackBox:
    """Exact enumeration and KernelSHAP, which predict masked rows."""

    def __init__(
        self,
        model: PreparedModel,
        schema: Schema,
        games: Games,
        job: _core.Job,
        *,
        prefer_exact: bool,
    ) -> None:
        assert games.background is not None
        core, predict_sparse = _coalition_model(model, schema)
        self.calls_model, self._prefer_exact = core is model.original, prefer_exact
        self._explainer = _core.shapley.BlackBoxExplainer(
            core, predict_sparse, games.players, games.background.matrix(), games.weights, job
        )

    def exact(self, work: Work, budget: int | None, *, interactions: bool) -> Values:
        for _, rows in work.table.chunks():
            self._explainer.check_enumerable(rows, budget, work.job)

        def explain(_: slice, rows: Floats) -> Values:
            return Values.from_core(*self._explainer.explain(rows, work.job, interactions))

        return Values(*map_chunks(work.table, work.cells, explain))

    def estimate(self, work: Work, sampling: SamplingOptions) -> Estimate:
        def explain(_: slice, rows: Floats) -> Sequence[NDArray[Any]]:
            keys = work.table.schema.row_keys(rows)
            arrays, errors, converged, is_exact = self._explainer.estimate(
                rows, keys, work.job, prefer_exact=self._prefer_exact, **vars(sampling)
            )
            return [*Values.from_core(*arrays), errors, converged, np.full(len(rows), is_exact)]

        return _estimate(map_chunks(work.table, 4 * work.cells, explain))


def _estimate(joined: Sequence[NDArray[Any]]) -> Estimate:
    *arrays, errors, converged, is_exact = joined
    return Estimate(Values(*arrays), errors, converged, bool(is_exact.all()))


def _coalition_model(
    model: PreparedModel, schema: Schema
) -> tuple[_core.Model, Callable[..., Floats] | None]:
    """Return the model that predicts masked rows, and a CSR callback for wide sparse input."""
    width, function = len(schema.columns), model.function
    is_wide = schema.backend.is_sparse and width >= _MIN_SPARSE_CALLBACK_COLUMNS
    if not is_wide or function is None or model.kind == "native":
        return model.core, None
    return model.original, lambda *csr: function(SparseRows(width, *csr))


def map_chunks(
    table: Table, cells_per_row: int, compute: Callable[[slice, Floats], Sequence[NDArray[Any]]]
) -> Sequence[NDArray[Any]]:
    """Apply `compute` to each chunk of rows, and join its arrays without a second copy."""
    joined: list[NDArray[Any]] = []
    for rows, matrix in table.chunks(cells_per_row):
        parts = compute(rows, matrix)
        if len(matrix) == len(table):
            return parts
        joined = joined or [np.empty((len(table), *part.shape[1:]), part.dtype) for part in parts]
        for array, part in zip(joined, parts, strict=True):
            array[rows] = part
    return joined
