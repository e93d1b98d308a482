"""Choose the SHAP algorithm for a model, and run it over a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.typing import Booleans, Floats
from whyfast._methods.offsets import explain_at_offsets
from whyfast._models import PreparedModel
from whyfast._results.attribution import Attribution, Interactions
from whyfast._results.sliceable import AXES
from whyfast._tables import Groups, Schema, Table, column_to_feature, group_features
from whyfast._tables.arrays import SparseRows
from whyfast.errors import CostError, InputError, UnreadableModelError

Method = Literal["auto", "exact", "kernel", "tree", "linear"]
_Algorithm = Method | Literal["tree+linear"]

_MAX_RESULT_CELLS = 2**36

_MIN_SPARSE_CALLBACK_COLUMNS = 500
"""From this width, writing a sparse table's zeros takes longer than most models do to predict."""


@dataclass(frozen=True)
class SamplingOptions:
    budget: int | None
    tolerance: float | None
    seed: int


class _Values(NamedTuple):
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


@dataclass(frozen=True)
class _ClosedForm:
    """TreeSHAP, linear SHAP, or the sum of both. These never call the model."""

    explainers: Sequence["_core.tree_shap.TreeExplainer | _core.linear.LinearExplainer"]

    def exact(self, table: Table, job: _core.Job, *, interactions: bool) -> _Values:
        total, *others = [e.explain(table.source(), job, interactions) for e in self.explainers]
        for other in others:
            for array, addend in zip(total, other, strict=True):
                array += addend
        return _Values.from_core(*total)


class _BlackBox:
    """Exact enumeration and KernelSHAP, which predict masked rows."""

    def __init__(
        self,
        model: PreparedModel,
        schema: Schema,
        players: list[int],
        background: tuple[Table, Floats | None],
        job: _core.Job,
    ) -> None:
        (rows, weights), (core, predict_sparse) = background, _coalition_model(model, schema)
        self.calls_model = core is model.original
        self._explainer = _core.shapley.BlackBoxExplainer(
            core, predict_sparse, players, rows.matrix(), weights, job
        )

    def exact(
        self, table: Table, budget: int | None, cells: int, job: _core.Job, *, interactions: bool
    ) -> _Values:
        for _, rows in table.chunks():
            self._explainer.check_enumerable(rows, budget, job)

        def explain(rows: Floats) -> _Values:
            return _Values.from_core(*self._explainer.explain(rows, job, interactions))

        return _Values(*_map_chunks(table, cells, explain))

    def estimate(
        self, table: Table, sampling: SamplingOptions, cells: int, job: _core.Job, *, auto: bool
    ) -> tuple[_Values, Floats, Booleans, bool]:
        """Return the values, standard errors, converged rows, and whether all were enumerated."""

        def explain(rows: Floats) -> Sequence[NDArray[Any]]:
            arrays, errors, converged, is_exact = self._explainer.estimate(
                rows, table.schema.row_keys(rows), job, prefer_exact=auto, **vars(sampling)
            )
            return [*_Values.from_core(*arrays), errors, converged, np.full(len(rows), is_exact)]

        *arrays, errors, converged, is_exact = _map_chunks(table, 4 * cells, explain)
        return _Values(*arrays), errors, converged, bool(is_exact.all())


class ShapleyEngine:
    """A model and a background, prepared in the core for rows of one schema."""

    def __init__(
        self,
        model: PreparedModel,
        schema: Schema,
        background: tuple[Table, Floats | None] | None,
        method: Method,
        job: _core.Job,
        groups: Groups | None = None,
    ) -> None:
        self.model, self._setup, self._groups = model, (schema, background, method), groups
        self.features = group_features(schema, groups)
        self.method = _choose_algorithm(model, method, has_background=background is not None)
        players = column_to_feature(self.features) if groups else list(range(len(self.features)))
        self._strategy = _make_strategy(self.method, model, schema, players, background, job)
        self.calls_model = isinstance(self._strategy, _BlackBox) and self._strategy.calls_model

    def values(self, table: Table, sampling: SamplingOptions, job: _core.Job) -> Attribution:
        return explain_at_offsets(
            self.model,
            table,
            lambda model, rows: self._for(model, job)._values(rows, sampling, job),
        )

    def interactions(self, table: Table, budget: int | None, job: _core.Job) -> Interactions:
        def explain(model: PreparedModel, rows: Table) -> Interactions:
            return self._for(model, job)._interactions(rows, budget, job)

        return explain_at_offsets(self.model, table, explain)

    def _for(self, model: PreparedModel, job: _core.Job) -> "ShapleyEngine":
        """Return the engine of the model at some offset."""
        return (
            self if model is self.model else ShapleyEngine(model, *self._setup, job, self._groups)
        )

    def _values(self, table: Table, sampling: SamplingOptions, job: _core.Job) -> Attribution:
        method = self.method
        if isinstance(self._strategy, _BlackBox) and method != "exact":
            arrays, errors, converged, is_exact = self._strategy.estimate(
                table, sampling, self._cells_per_row(table), job, auto=method == "auto"
            )
            method = "exact" if method == "auto" and is_exact else "kernel"
        else:
            arrays = self._exact(table, sampling.budget, job, interactions=False)
            errors = np.ndarray(arrays.values.shape, buffer=bytes(8), strides=(0, 0, 0))
            converged = np.ones(len(errors), bool)
        return Attribution(
            standard_errors=self._squeeze(errors),
            converged=converged,
            method=method,
            seed=sampling.seed if method == "kernel" else None,
            **self._result_fields(arrays, table, job),
        )

    def _interactions(self, table: Table, budget: int | None, job: _core.Job) -> Interactions:
        if self.method == "kernel":
            raise InputError('Interaction values are not sampled. Use method="auto" or "exact".')
        arrays = self._exact(table, budget, job, interactions=True)
        method = "exact" if self.method == "auto" else self.method
        return Interactions(method=method, **self._result_fields(arrays, table, job))

    def _exact(
        self, table: Table, budget: int | None, job: _core.Job, *, interactions: bool
    ) -> _Values:
        cells = self._cells_per_row(table, interactions=interactions)
        if isinstance(self._strategy, _ClosedForm):
            return self._strategy.exact(table, job, interactions=interactions)
        return self._strategy.exact(table, budget, cells, job, interactions=interactions)

    def _cells_per_row(self, table: Table, *, interactions: bool = False) -> int:
        """Count one row's values. Raise if the whole result would be too large."""
        cells = int(len(self.features) ** (1 + interactions) * len(self.model.output_names))
        if (total := len(table) * cells) > _MAX_RESULT_CELLS:
            raise CostError(
                f"The result would take {total * 8e-9:,.0f} GB. Explain fewer rows at a time, or "
                "make fewer features with groups."
            )
        return cells

    def _squeeze(self, array: Floats) -> Floats:
        """Drop the axis of a single output. Squeezing the result would build it twice."""
        return array[..., 0] if len(self.model.output_names) == 1 else array

    def _result_fields(self, arrays: _Values, table: Table, job: _core.Job) -> dict[str, Any]:
        return {
            "values": self._squeeze(arrays.values),
            "base_values": self._squeeze(arrays.base_values),
            "predictions": self._squeeze(arrays.predictions),
            "axes": AXES[:2] if len(self.model.output_names) == 1 else AXES,
            "table": table,
            "features": self.features,
            "output": self.model.output,
            "scale": self.model.scale,
            "fallback_reason": self.model.fallback_reason,
            "output_names": self.model.output_names,
            "model_rows": job.model_rows if isinstance(self._strategy, _BlackBox) else 0,
        }


def _choose_algorithm(model: PreparedModel, method: Method, *, has_background: bool) -> _Algorithm:
    """Resolve `method`. For a black box, "auto" stays, and the core chooses row by row."""
    if method == "auto" and model.summands and has_background:
        return "tree+linear"
    closed_form: Method | None = None
    reason = f"The model's {model.output} is not a sum of its parts."
    if model.additive:
        closed_form = "tree" if model.kind == "tree" else "linear"
        reason = f"The model is read as {'trees' if model.kind == 'tree' else 'linear'}."
    reason = model.fallback_reason or reason
    if method in ("tree", "linear") and method != closed_form:
        advice = 'Use method="auto"' + ("." if has_background else " and pass a background.")
        raise UnreadableModelError(f'method="{method}" does not apply. {reason} {advice}')
    algorithm = closed_form if method == "auto" and closed_form else method
    if algorithm != "tree" and not has_background:
        raise InputError(
            "These Shapley values need a background: pass background=, with rows that the model "
            "might see, such as its training data. Only a sum of trees can do without"
            + (', with method="tree".' if closed_form == "tree" else f". {reason}")
        )
    return algorithm


def _make_strategy(
    algorithm: _Algorithm,
    model: PreparedModel,
    schema: Schema,
    players: list[int],
    background: tuple[Table, Floats | None] | None,
    job: _core.Job,
) -> _ClosedForm | _BlackBox:
    tree_shap, linear_shap = _core.tree_shap.TreeExplainer, _core.linear.LinearExplainer
    if background is None:
        return _ClosedForm([tree_shap(model.core, players, None, None)])
    if algorithm in ("auto", "exact", "kernel"):
        return _BlackBox(model, schema, players, background, job)
    arguments = players, background[0].source(), background[1]
    if algorithm == "tree+linear":
        trees, linear = model.summands
        return _ClosedForm([tree_shap(trees, *arguments), linear_shap(linear, *arguments)])
    if algorithm == "tree":
        return _ClosedForm([tree_shap(model.core, *arguments)])
    return _ClosedForm([linear_shap(model.core, *arguments)])


def _coalition_model(
    model: PreparedModel, schema: Schema
) -> tuple[_core.Model, Callable[..., Floats] | None]:
    """Return the model that predicts masked rows, and a CSR callback for wide sparse input."""
    width, function = len(schema.columns), model.function
    is_wide = schema.backend.is_sparse and width >= _MIN_SPARSE_CALLBACK_COLUMNS
    if not is_wide or function is None or model.kind == "native":
        return model.core, None
    return model.original, lambda *csr: function(SparseRows(width, *csr))


def _map_chunks(
    table: Table, cells_per_row: int, compute: Callable[[Floats], Sequence[NDArray[Any]]]
) -> Sequence[NDArray[Any]]:
    """Apply `compute` to each chunk of rows, and join its arrays without a second copy."""
    joined: list[NDArray[Any]] = []
    for rows, matrix in table.chunks(cells_per_row):
        parts = compute(matrix)
        if len(matrix) == len(table):
            return parts
        joined = joined or [np.empty((len(table), *part.shape[1:]), part.dtype) for part in parts]
        for array, part in zip(joined, parts, strict=True):
            array[rows] = part
    return joined
