"""Trees that the user gives as arrays of nodes, as shap's `TreeExplainer` takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast import _core
from whyfast._base.typing import Data, Floats
from whyfast._models.adapter import (
    ModelAdapter,
    Output,
    OutputLinks,
    Predictor,
    full_head,
    margin_scale,
)
from whyfast._models.pipeline import StepInput
from whyfast._models.trees.ensemble import NativeTrees, fold_into_trees
from whyfast._models.trees.sklearn import NodeArrays
from whyfast._tables import read_table
from whyfast.errors import InputError

_FIELDS = ("left", "right", "feature", "threshold", "missing_left", "cover")


@dataclass(frozen=True)
class ArrayTrees:
    """A sum of trees given as arrays.

    Attributes:
        trees: For each tree, arrays along its nodes: `left` and `right` (negative in a leaf),
            `feature`, `threshold` (the greatest value that goes left), `missing_left`, `cover`,
            and `values`, with an axis of outputs.
        intercept: What is added to the trees' sum.
        rounds: Whether values are rounded to float32 before they are compared.
        is_log_odds: Whether the sum is the log-odds of a binary classifier.
    """

    trees: Sequence[Mapping[str, Any]]
    intercept: Any = 0.0
    rounds: bool = False
    is_log_odds: bool = False

    @property
    def min_width(self) -> int:
        """The number of columns up to the last that a tree splits on."""
        return max(int(np.max(tree["feature"], initial=0)) for tree in self.trees) + 1

    def predict(self, X: Data) -> Floats:
        """Return the sum of the trees, (n, k)."""
        table = read_table(X)
        ensemble = self.ensemble(table.width)
        head = full_head(ensemble.n_margins, _core.link.Link.identity())
        return ensemble.model(head).predict(table.matrix(), _core.Job(1))

    def ensemble(self, width: int) -> "_core.importers.Ensemble":
        if width < self.min_width:
            raise InputError(f"X has {width} columns, but the trees read {self.min_width}.")
        record = np.dtype([(n, "f8" if n in ("threshold", "cover") else "i8") for n in _FIELDS])
        arrays = []
        for tree in self.trees:
            nodes, values = np.empty(len(tree["left"]), record), np.asarray(tree["values"], float)
            if len(values) != len(nodes):
                raise InputError(f"A tree has {len(nodes)} nodes but {len(values)} values.")
            for name in _FIELDS:
                nodes[name] = tree[name]
            arrays.append(NodeArrays(nodes, values.ravel()))
        outputs = list(range(len(arrays[0].values) // len(arrays[0].nodes)))
        fields = [(8 * i, 8, record[i].kind == "f") for i in range(len(_FIELDS))]
        intercepts = np.broadcast_to(np.ravel(self.intercept), len(outputs)).tolist()
        node_format = (record.itemsize, fields, self.rounds)
        return _core.importers.read_arrays(
            arrays, node_format, width, intercepts, outputs, 1.0, _core.Job(1)
        )


class ArrayTreesAdapter(ModelAdapter):
    is_additive = True
    package = "whyfast"

    def classes(self) -> list[Any] | None:
        return [0, 1] if self.model.is_log_odds else None

    def raw_scale(self) -> str | None:
        return margin_scale(self._link()) if self.model.is_log_odds else None

    def predictor(self, output: Output) -> Predictor | None:
        if output == "probability" and self.model.is_log_odds:
            return lambda data: np.exp(-np.logaddexp(0, -self.model.predict(data)))
        return super().predictor(output)

    def to_native(self, X: StepInput, output: Output) -> NativeTrees:
        links = OutputLinks.of(self._link(), classifies=self.model.is_log_odds)
        return fold_into_trees(X, self.model.ensemble(len(X.columns)), links)

    def _link(self) -> "_core.link.Link":
        links = _core.link.Link
        return links.logistic(1.0) if self.model.is_log_odds else links.identity()
