"""Choose the SHAP algorithm for a model, and run it over a table."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, TypeVar

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.offsets import explain_at_offsets, groups_of, join_groups
from whyfast._methods.shapley.loss import Loss
from whyfast._methods.shapley.rescaled import Rescaled, Rescaling
from whyfast._methods.shapley.strategies import (
    BlackBox,
    ClosedForm,
    Games,
    Linked,
    SamplingOptions,
    Values,
    Work,
)
from whyfast._models import PreparedModel
from whyfast._results.attribution import Attribution, Interactions
from whyfast._results.sliceable import AXES
from whyfast._tables import Groups, Schema, Table, column_to_feature, group_features
from whyfast.errors import CostError, InputError, UnreadableModelError

Method = Literal["auto", "exact", "kernel", "tree", "linear"]
_Algorithm = Method | Literal["tree+linear"]
_Strategy = ClosedForm | Rescaled | Linked | BlackBox
_Result = TypeVar("_Result", Attribution, Interactions)

_MAX_RESULT_CELLS = 2**36
_CLOSED_FORMS: dict[frozenset[str], tuple[_Algorithm, str]] = {
    frozenset({"tree"}): ("tree", "The model is read as trees."),
    frozenset({"linear"}): ("linear", "The model is read as linear."),
    frozenset({"tree", "linear"}): ("tree+linear", "The model is read as trees and linear terms."),
}
"""By the kinds of a model's additive parts: the algorithm, and the reason for it."""


class MissingBackgroundError(InputError):
    """SHAP values of a model other than trees were asked for without a background."""


class ShapleyEngine:
    """A model and a background, prepared in the core for rows of one schema.

    With a `quantity`, it explains that function of the model's output, and its calls take each
    row's true values as `truths`, if the function needs them.
    """

    def __init__(
        self,
        model: PreparedModel,
        schema: Schema,
        background: tuple[Table, Floats | None] | None,
        method: Method,
        job: _core.Job,
        groups: Groups | None = None,
        quantity: Loss | Rescaling | None = None,
    ) -> None:
        self.model, self._setup, self._groups = model, (schema, background, method), groups
        self.features, self.quantity = group_features(schema, groups), quantity
        self._explained = model if quantity is None else quantity.describe(model)
        self.method = _choose_algorithm(
            self._explained, method, has_background=background is not None
        )
        players = column_to_feature(self.features) if groups else list(range(len(self.features)))
        self._strategy = self._make_strategy(Games(players, *background or (None, None)), job)
        self.calls_model = (
            model.kind == "callback"
            if self._strategy is None
            else isinstance(self._strategy, BlackBox) and self._strategy.calls_model
        )
        # The core adds offsets to the margins of a single sum, or of each one in a mean.
        strategy = self._strategy
        self._takes_offsets = isinstance(strategy, Rescaled) or (
            isinstance(strategy, Linked) and (model.kind != "native" or strategy.members > 0)
        )

    def values(
        self, table: Table, sampling: SamplingOptions, job: _core.Job, truths: Floats | None = None
    ) -> Attribution:
        return self._explain(
            table, truths, job, lambda engine, *rows: engine._values(*rows, sampling, job)
        )

    def interactions(
        self, table: Table, budget: int | None, job: _core.Job, truths: Floats | None = None
    ) -> Interactions:
        if self.method == "kernel":
            raise InputError('Interaction values are not sampled. Use method="auto" or "exact".')
        return self._explain(
            table, truths, job, lambda engine, *rows: engine._interactions(*rows, budget, job)
        )

    def _make_strategy(self, games: Games, job: _core.Job) -> _Strategy | None:
        """Return None for the loss of a black box, which is another model for each true value."""
        model, quantity, (schema, background, requested) = self.model, self.quantity, self._setup
        if isinstance(quantity, Rescaling):
            if background is None or self.method in ("auto", "exact", "kernel"):
                raise InputError(
                    'output="rescaled_probability" needs a background, and method="auto".'
                )
            return Rescaled(model, games, quantity, job)
        if self.method not in ("auto", "exact", "kernel"):
            may_fall_back = requested == "auto" and background is not None
            # A column that is derived from many features leaves no closed form.
            with suppress(*[CostError] * may_fall_back):
                return ClosedForm.of(model, games)
            self.method = "auto"
        if self.method != "kernel" and (linked := Linked.of(model, games, quantity, job)):
            return linked
        if quantity is not None:
            return None
        return BlackBox(model, schema, games, job, prefer_exact=self.method == "auto")

    def _explain(
        self,
        table: Table,
        truths: Floats | None,
        job: _core.Job,
        compute: Callable[["ShapleyEngine", Table, Floats | None], _Result],
    ) -> _Result:
        """Run `compute`, with other engines for offsets and true values that this cannot take."""
        if self._strategy is not None and (table.offset is None or self._takes_offsets):
            return compute(self, table, truths)
        if not isinstance(loss := self.quantity, Loss):
            return explain_at_offsets(
                self.model,
                table,
                lambda model, rows: compute(self._engine_for(model, job), rows, None),
            )
        assert truths is not None
        n_offsets, is_black_box = table.n_offsets, self._strategy is None
        held = [np.empty((len(table), 0)) if table.offset is None else table.offset]
        keys = np.hstack(held + [truths] * is_black_box)

        def explain(positions: Any, key: Floats) -> _Result:
            model = self.model.at_offset(key[:n_offsets] if n_offsets else None)
            if is_black_box:
                engine = self._engine_for(loss.as_model(model, key[n_offsets:]), job)
            else:
                engine = ShapleyEngine(model, *self._setup, job, self._groups, loss)
            return compute(engine, table.take(positions), truths[positions])

        if not len(table):
            return explain(slice(0), np.ones(keys.shape[1]))
        return join_groups(table, ((rows, explain(rows, key)) for rows, key in groups_of(keys)))

    def _engine_for(self, model: PreparedModel, job: _core.Job) -> "ShapleyEngine":
        """Return the engine of the model at some offset, or of its loss."""
        return (
            self if model is self.model else ShapleyEngine(model, *self._setup, job, self._groups)
        )

    def _values(
        self, table: Table, truths: Floats | None, sampling: SamplingOptions, job: _core.Job
    ) -> Attribution:
        strategy, work = self._strategy, self._work(table, truths, job, interactions=False)
        method: str = self.method
        if isinstance(strategy, BlackBox | Linked) and method != "exact":
            arrays, errors, converged, is_exact = strategy.estimate(work, sampling)
            estimator = "kernel" if isinstance(strategy, BlackBox) else "sampled"
            method = "exact" if method == "auto" and is_exact else estimator
        else:
            assert strategy is not None
            arrays = strategy.exact(work, sampling.budget, interactions=False)
            errors = np.ndarray(arrays.values.shape, buffer=bytes(8), strides=(0, 0, 0))
            converged = np.ones(len(errors), bool)
        return Attribution(
            standard_errors=self._squeeze(errors),
            converged=converged,
            method=method,
            seed=sampling.seed if method in ("kernel", "sampled") else None,
            **self._result_fields(arrays, table, job),
        )

    def _interactions(
        self, table: Table, truths: Floats | None, budget: int | None, job: _core.Job
    ) -> Interactions:
        assert self._strategy is not None
        work = self._work(table, truths, job, interactions=True)
        arrays = self._strategy.exact(work, budget, interactions=True)
        method = "exact" if self.method == "auto" else self.method
        return Interactions(method=method, **self._result_fields(arrays, table, job))

    def _work(
        self, table: Table, truths: Floats | None, job: _core.Job, *, interactions: bool
    ) -> Work:
        """Count one row's values. Raise if the whole result would be too large."""
        cells = int(len(self.features) ** (1 + interactions) * len(self._explained.output_names))
        if (total := len(table) * cells) > _MAX_RESULT_CELLS:
            raise CostError(
                f"The result would take {total * 8e-9:,.0f} GB. Explain fewer rows at a time, or "
                "make fewer features with groups."
            )
        if table.offset is not None and (self.model.offsets is None or not self._takes_offsets):
            table = replace(table, offset=None)
        return Work(table, cells, truths, job)

    def _squeeze(self, array: Floats) -> Floats:
        """Drop the axis of a single output. Squeezing the result would build it twice."""
        return array[..., 0] if len(self._explained.output_names) == 1 else array

    def _result_fields(self, arrays: Values, table: Table, job: _core.Job) -> dict[str, Any]:
        explained = self._explained
        return {
            "values": self._squeeze(arrays.values),
            "base_values": self._squeeze(arrays.base_values),
            "predictions": self._squeeze(arrays.predictions),
            "axes": AXES[:2] if len(explained.output_names) == 1 else AXES,
            "table": table.owned(job),
            "features": self.features,
            "output": explained.output,
            "scale": explained.scale,
            "fallback_reason": explained.fallback_reason,
            "output_names": explained.output_names,
            "model_rows": job.model_rows if isinstance(self._strategy, BlackBox) else 0,
        }


def _choose_algorithm(model: PreparedModel, method: Method, *, has_background: bool) -> _Algorithm:
    """Resolve `method`. For a black box, "auto" stays, and the core chooses row by row."""
    closed_form, reason = _CLOSED_FORMS.get(
        frozenset(kind for kind, _ in model.additive_parts),
        (None, f"The model's {model.output} output is not a sum of its parts."),
    )
    reason = model.fallback_reason or reason
    if method in ("tree", "linear") and method != closed_form:
        advice = 'Use method="auto"' + ("." if has_background else " and pass a background.")
        raise UnreadableModelError(f'method="{method}" does not apply. {reason} {advice}')
    algorithm = closed_form if method == "auto" and closed_form else method
    if algorithm != "tree" and not has_background:
        raise MissingBackgroundError(
            "These Shapley values need a background: pass background=, with rows that the model "
            "might see, such as its training data. Only a sum of trees can do without"
            + (', with method="tree".' if closed_form == "tree" else f". {reason}")
        )
    return algorithm
