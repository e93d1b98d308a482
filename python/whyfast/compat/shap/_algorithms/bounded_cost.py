"""SHAP values against a whole training table, for no more than shap pays for its 100 rows.

Exact TreeSHAP is used wherever its estimated cost allows. Otherwise each tree gets its own sample
of the background. A model that is no sum, such as a booster's probability, gets KernelSHAP. The
base value is always the mean over the whole background.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.offsets import explain_at_offsets
from whyfast._methods.shapley.engine import ShapleyEngine
from whyfast._methods.shapley.explainer import PerCallSchemaExplainer
from whyfast._models import PreparedModel
from whyfast._models.adapter import ModelAdapter
from whyfast._models.registry import get_adapter
from whyfast._models.request_reader import Request, Rows
from whyfast._models.trees.booster import BoosterAdapter
from whyfast._models.trees.sklearn import HistGradientBoostingAdapter
from whyfast._results.attribution import Attribution
from whyfast._tables import Table, group_features
from whyfast.compat.shap._algorithms.sampled_background import (
    SampledBackgroundEngine,
    make_additive,
    sample_size,
)
from whyfast.errors import InputError

SHAP_BACKGROUND_ROWS = 100
"""The rows to which shap cuts a background."""

_WHOLE_ROWS, _PLANNED_ROWS = 128, 64
"""Traversal uses a background of up to 128 rows whole. From 64 rows on, planning pays off."""

MAX_LINKED_ROWS = 256
"""Values through a link cost a tenth to four times what shap's do, for each background row."""

_FREE_CYCLES = 1e7
"""A few milliseconds, which any call may spend on exact values."""

_PARSED, _CYCLES_PER_PARSED_NODE = (BoosterAdapter, HistGradientBoostingAdapter), 4000
"""shap parses a booster's nodes in Python, which leaves this much more time."""

_REPEATED_ROWS = 256
"""The estimate for exact values covers their tables, and calls of this many rows in all."""

_SHORT_FACTOR, _SHORT_CYCLES, _LONG_FACTOR = 8, 3e8, 3
"""Sampled values take about a fifteenth of shap's time. Exact ones may take 8 times as long in a
call of up to a tenth of a second, and 3 times as long in any."""

_SAMPLING_SHARE, _MAX_BATCHES = 1 / 8, 32
"""A small call spends this share of its spare cycles, or half of the free ones, on more rows."""


class BoundedExplainer(PerCallSchemaExplainer):
    """A `ShapleyExplainer` that samples the background of trees where exact values are slow."""

    _trees: "_SampledTrees | None" = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_trees": None}

    def _make_engine(self, model: PreparedModel, rows: Rows, job: _core.Job) -> ShapleyEngine:
        table, background = rows.tables()
        # The engine outlives the call, so it keeps none of the rows.
        whole = partial(super()._make_engine, model, rows._replace(table=table.take([])))
        sampling, is_called = self._sampling, model.native_model is None
        # Without a tolerance, the program has asked for exact values or for its whole budget.
        may_sample = self._method == "auto" and sampling.tolerance is not None
        limit = 2 * sample_size(sampling) if is_called else MAX_LINKED_ROWS
        is_large = len(background) > limit and not (is_called and table.schema.backend.is_sparse)
        if model.additive_parts or not (may_sample and is_large):
            return whole(job)
        if not is_called:
            log_sampling(len(background), "with the errors in error_std")
        return SampledBackgroundEngine(
            model,
            table.schema,
            background,
            job,
            groups=self._groups,
            sampling=sampling,
            whole=whole,
        )

    def _explain(self, title: str, request: Request, compute: Callable[..., Any]) -> Any:
        def compute_or_sample(engine: ShapleyEngine, rows: Table, job: _core.Job) -> Any:
            if title != "Shapley values" or engine.method != "tree" or not engine.model.additive:
                return compute(engine, rows, job)
            if (trees := self._trees) is None or trees.model is not engine.model:
                background = request.given.tables()[1]
                trees = self._trees = _SampledTrees(
                    engine.model, background, get_adapter(self._model)[0]
                )
            if not (batches := trees.batches(len(rows), job)):
                return compute(engine, rows, job)
            seed = self._sampling.seed
            return explain_at_offsets(
                engine.model, rows, lambda _, part: trees.values(part, batches, seed, job)
            )

        return super()._explain(title, request, compute_or_sample)


@dataclass
class _Plan:
    """For calls of one size: so many more are sampled, each tree with `batches` × 128 rows."""

    batches: int = 0
    calls: float = 0


class _SampledTrees:
    """A sum of trees and its background."""

    def __init__(self, model: PreparedModel, background: Table, adapter: ModelAdapter) -> None:
        self.model, self._background = model, background
        self._parsing = _CYCLES_PER_PARSED_NODE if isinstance(adapter, _PARSED) else 0
        self._plans: dict[int, _Plan] = {}
        self._has_warned = False

    def batches(self, n_rows: int, job: _core.Job) -> int:
        """Count a call. Return how many times 128 rows each tree samples, or 0 for exact values."""
        if not n_rows or (len(self._background) <= _WHOLE_ROWS and n_rows >= _PLANNED_ROWS):
            return 0
        rounded = 1 << (n_rows.bit_length() - 1)
        if (plan := self._plans.get(rounded)) is None:
            plan = self._plans[rounded] = self._plan(rounded, job)
        plan.calls -= 1
        return plan.batches if plan.calls >= 0 else 0

    def _plan(self, n_rows: int, job: _core.Job) -> _Plan:
        core, ensemble = self.model.core, _core.tree_ensemble
        try:
            exact, sampled = ensemble.shap_costs(core, n_rows, len(self._background), job)
        except InputError:  # The trees read columns that a transform derives.
            return _Plan()
        spare = _FREE_CYCLES + self._parsing * ensemble.n_nodes(core)
        allowed = max(_LONG_FACTOR * sampled, min(_SHORT_FACTOR * sampled, _SHORT_CYCLES))
        if exact <= spare + allowed:
            return _Plan()
        extra = max(_SAMPLING_SHARE * spare, _FREE_CYCLES / 2)
        batches = min(1 + int(extra / sampled), _MAX_BATCHES)
        if exact * n_rows > _REPEATED_ROWS * sampled:
            return _Plan(batches, math.inf)
        # Later exact calls reuse the first one's tables. Build them once sampling has cost as much.
        return _Plan(batches, max(exact / (batches * sampled), 2))

    def values(self, table: Table, batches: int, seed: int, job: _core.Job) -> Attribution:
        background = self._background.source()
        arrays = self._explainer.explain(table.source(), background, batches, seed, job)
        values, variances = (array.reshape(len(table), table.width, -1) for array in arrays)
        predictions = self.model.predict_without_offsets(table, _core.Job())
        is_sampled = len(self._background) > _WHOLE_ROWS
        if is_sampled:
            make_additive(values, variances, predictions - self._base_values)
            self._warn_once(values, variances)
        return Attribution(
            values=values,
            standard_errors=np.sqrt(variances),
            base_values=np.broadcast_to(self._base_values, predictions.shape),
            predictions=predictions,
            converged=np.full(len(table), not is_sampled),
            table=table,
            features=group_features(table.schema, None),
            method="tree",
            seed=seed if is_sampled else None,
            output=self.model.output,
            scale=self.model.scale,
            output_names=self.model.output_names,
        ).squeezed()

    @cached_property
    def _explainer(self) -> "_core.tree_ensemble.SampledTreeExplainer":
        return _core.tree_ensemble.SampledTreeExplainer(self.model.core, _core.Job())

    @cached_property
    def _base_values(self) -> Floats:
        return self.model.predict_without_offsets(self._background, _core.Job()).mean(axis=0)

    def _warn_once(self, values: Floats, variances: Floats) -> None:
        if not self._has_warned:
            error = np.sqrt(variances.sum() / (np.square(values).sum() or 1))
            log_sampling(len(self._background), f"with standard errors of {error:.1%}")
        self._has_warned = True


def log_sampling(count: int, how: str) -> None:
    """Say that a background was sampled, on the logger on which shap says so."""
    logging.getLogger("shap").warning(
        "Sampled the background's %d rows, %s, as exact values would be slow. To use all rows, "
        "pass shap.maskers.Independent(data, max_samples=len(data)).",
        count,
        how,
    )
