"""The tree operations that only shap's `TreeExplainer` offers.

These are `tree_limit`, covers recomputed on a background, Saabas values (`approximate=True`) and
the nodes as arrays.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats
from whyfast._methods.offsets import explain_at_offsets
from whyfast._methods.shapley.engine import ShapleyEngine
from whyfast._methods.shapley.strategies import SamplingOptions
from whyfast._models import PreparedModel, adapt, read_inputs, read_rows
from whyfast._results.attribution import Attribution, Interactions
from whyfast._tables import Table, group_features
from whyfast.errors import UnreadableModelError


@dataclass(frozen=True)
class TreeEnsembleView:
    """A tree ensemble on its additive (raw) scale, with the rows to explain."""

    model: PreparedModel
    table: Table
    background: Table | None

    @classmethod
    def from_model(cls, model: Any, X: Data, background: Data = None) -> Self:
        tables = [read_rows(model, X)] if background is None else read_inputs(model, X, background)
        prepared = adapt(model, tables, _core.Job(), additive=True)
        if prepared.kind != "tree" or not prepared.additive:
            raise UnreadableModelError(f"This needs the model's trees. {prepared.fallback_reason}")
        return cls(prepared, tables[0], None if background is None else tables[1])

    def n_trees(self) -> int:
        return _core.tree_ensemble.n_trees(self.model.core)

    def first_trees(self, count: int) -> Self:
        """Keep the first trees, with the weights that they have in the whole model."""
        return self._with_core(_core.tree_ensemble.first_trees(self.model.core, count))

    def with_background_covers(self) -> Self:
        """Recompute the covers, so that path-dependent values follow the background."""
        assert self.background is not None
        rows = self.background.matrix()
        core = _core.tree_ensemble.recompute_covers(self.model.core, rows, _core.Job())
        return replace(self._with_core(core), background=None)

    def node_arrays(self) -> tuple[list[float], list[Floats]]:
        """Return the intercepts, and for each tree an array with a row for each node.

        Its columns are the left, right and default child, the feature, the threshold (NaN for a
        set of categories), the cover, and then the node's mean for each output.
        """
        return _core.tree_ensemble.node_arrays(self.model.core)

    def predict(self) -> Floats:
        """Return the rows' raw outputs, (n, k)."""
        outputs = self.model.predict_without_offsets(self.table, _core.Job())
        return outputs if self.table.offset is None else outputs + self.table.offset

    def shap_values(self, *, interactions: bool = False) -> Attribution | Interactions:
        """Compute SHAP values or SHAP interaction values by TreeSHAP."""
        background = None if self.background is None else (self.background, None)
        with open_job("Shapley values", len(self.table), threads=None, progress=None) as job:
            engine = ShapleyEngine(self.model, self.table.schema, background, "tree", job)
            if interactions:
                return engine.interactions(self.table, None, job)
            return engine.values(self.table, SamplingOptions(None, None, 0), job)

    def saabas_values(self) -> Attribution:
        """Compute Saabas values: each split on a row's path gets the change in the node mean.

        These add up, but they favour the splits near the leaves, and are not SHAP values.
        """
        return explain_at_offsets(self.model, self.table, lambda _, __: self._saabas_values())

    def _saabas_values(self) -> Attribution:
        with open_job("Path credits", len(self.table), threads=None, progress=None) as job:
            chunks = [
                _core.tree_ensemble.saabas_values(self.model.core, rows, job)
                for _, rows in self.table.chunks()
            ]
        base = chunks[0][1]
        values = np.concatenate([chunk for chunk, _ in chunks])
        values = values.reshape(-1, self.table.width, len(base))
        return Attribution(
            values=values,
            standard_errors=np.broadcast_to(0.0, values.shape),
            base_values=np.broadcast_to(base, (len(values), len(base))),
            predictions=base + values.sum(axis=1),
            converged=np.ones(len(values), bool),
            table=self.table,
            features=group_features(self.table.schema, None),
            method="path",
            output=self.model.output,
            scale=self.model.scale,
            output_names=self.model.output_names,
        ).squeezed()

    def _with_core(self, core: _core.Model) -> Self:
        return replace(self, model=replace(self.model, core=core, original=core))
