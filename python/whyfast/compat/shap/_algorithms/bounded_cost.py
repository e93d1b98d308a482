"""SHAP values against a whole training table, for no more than shap pays for its 100 rows.

Exact TreeSHAP is used wherever its estimated cost allows. Otherwise each tree gets its own sample
of the background. The base value is always the mean over the whole background.
"""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Floats
from whyfast._methods.offsets import explain_at_offsets
from whyfast._methods.shapley.engine import ShapleyEngine
from whyfast._methods.shapley.explainer import OwnSchemaExplainer
from whyfast._models import PreparedModel
from whyfast._models.request_reader import Request
from whyfast._results.attribution import Attribution
from whyfast._tables import Table, group_features
from whyfast.errors import InputError

SHAP_BACKGROUND_ROWS = 100
"""The rows to which shap cuts a background."""

_WHOLE_ROWS, _PLANNED_ROWS = 128, 64
"""Traversal uses a background of up to 128 rows whole. From 64 rows on, planning pays off."""

_FREE_CYCLES, _EXACT_FACTOR = 1e7, 3
"""Exact values may cost a few milliseconds, plus this many times the sampled ones, which take about
a fifteenth of shap's time."""

_CYCLES_PER_PARSED_NODE = 4000
"""shap parses a booster's nodes in Python, which leaves this much more time for exact values."""


class BoundedExplainer(OwnSchemaExplainer):
    """A `ShapleyExplainer` that samples the background of trees where exact values are slow.

    Args:
        is_parsed: Whether shap would spend long on reading the model.
    """

    _trees: "_SampledTrees | None" = None

    def __init__(self, *args: Any, is_parsed: bool = False, **options: Any) -> None:
        super().__init__(*args, **options)
        self._is_parsed = is_parsed

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_trees": None}

    def _explain(self, title: str, request: Request, compute: Callable[..., Any]) -> Any:
        def compute_or_sample(engine: ShapleyEngine, rows: Table, job: _core.Job) -> Any:
            if title != "Shapley values" or engine.method != "tree" or not engine.model.additive:
                return compute(engine, rows, job)
            if (trees := self._trees) is None or trees.model is not engine.model:
                background = request.given.tables()[1]
                trees = self._trees = _SampledTrees(engine.model, background, self._is_parsed)
            if not trees.should_sample(len(rows), job):
                return compute(engine, rows, job)
            seed = self._sampling.seed
            return explain_at_offsets(
                engine.model, rows, lambda _, part: trees.values(part, seed, job)
            )

        return super()._explain(title, request, compute_or_sample)


class _SampledTrees:
    """A sum of trees and its background."""

    def __init__(self, model: PreparedModel, background: Table, is_parsed: bool) -> None:
        self.model, self._background, self._is_parsed = model, background, is_parsed
        self._decisions: dict[int, bool] = {}
        self._has_warned = False

    def should_sample(self, n_rows: int, job: _core.Job) -> bool:
        """Whether exact values of so many rows would be slow. It does not depend on a clock."""
        if not n_rows or (len(self._background) <= _WHOLE_ROWS and n_rows >= _PLANNED_ROWS):
            return False
        rounded = 1 << n_rows.bit_length() - 1
        if rounded not in self._decisions:
            core, ensemble = self.model.core, _core.tree_ensemble
            try:
                exact, sampled = ensemble.shap_costs(core, rounded, len(self._background), job)
            except InputError:  # The trees read columns that a transform derives.
                return False
            parsing = self._is_parsed * _CYCLES_PER_PARSED_NODE * ensemble.n_nodes(core)
            self._decisions[rounded] = exact > _FREE_CYCLES + parsing + _EXACT_FACTOR * sampled
        return self._decisions[rounded]

    def values(self, table: Table, seed: int, job: _core.Job) -> Attribution:
        arrays = self._explainer.explain(table.source(), self._background.source(), seed, job)
        values, variances = (array.reshape(len(table), table.width, -1) for array in arrays)
        predictions, is_sampled = self._predict(table), len(self._background) > _WHOLE_ROWS
        if is_sampled:
            _make_additive(values, variances, predictions - self._base_values)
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
        return np.asarray(self._predict(self._background).mean(axis=0))

    def _predict(self, table: Table) -> Floats:
        chunks = table.chunks()
        return np.concatenate([self.model.core.predict(rows, _core.Job()) for _, rows in chunks])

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


def _make_additive(values: Floats, variances: Floats, totals: Floats) -> None:
    """Make each row add up to its known total. Each value moves in proportion to its variance."""
    # Samples that all agree have missed a rare background row, whose effect goes by size.
    weights = np.where(variances.any(axis=1, keepdims=True), variances, np.abs(values))
    weights = np.where(weights.any(axis=1, keepdims=True), weights, 1.0)
    moves = (totals - values.sum(axis=1))[:, None] * weights / weights.sum(axis=1, keepdims=True)
    values += moves
    np.maximum(variances, np.square(moves), out=variances)
