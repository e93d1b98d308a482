"""Classification and regression trees on raw tables, grown greedily as in CART."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_int, check_weights
from whyfast._results.result import format_count
from whyfast._results.surrogate_tree import build_tree_nodes, format_tree, leaf_indices
from whyfast._tables import Table
from whyfast.glassbox._base import GlassBox, GlassBoxClassifier, GlassBoxRegressor
from whyfast.glassbox._rules.results import FittedTree
from whyfast.glassbox._rules.training_data import make_dataset


class _DecisionTree(GlassBox):
    def __init__(
        self,
        *,
        max_depth: int = 4,
        max_leaves: int | None = None,
        min_leaf: int = 1,
        threads: int | None = None,
    ) -> None:
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.min_leaf = min_leaf
        self.threads = threads

    def apply(self, X: Data) -> Integers:
        """Return the index in `nodes_` of the leaf that each row reaches, (n,)."""
        table = self._read(X)
        return leaf_indices(self._routes, table, self.threads)

    def _grow(self, table: Table, targets: NDArray[Any], classes: list[Any], weights: Any) -> Self:
        weights = check_weights("sample_weight", weights, len(table))
        if weights is not None:
            # A power of two keeps products of weights in range, and rounds nothing.
            weights = np.ldexp(weights, -np.frexp(weights.max())[1])
        dataset = make_dataset(table.matrix(), table.schema.columns, targets, len(classes), weights)
        max_leaves = (
            2**32 if self.max_leaves is None else check_int("max_leaves", self.max_leaves, 2)
        )
        with open_job(type(self).__name__, 1, threads=self.threads, progress=False) as job:
            core_nodes, totals = dataset.cart(
                job,
                max_depth=check_int("max_depth", self.max_depth, 1, 64),
                max_leaves=max_leaves,
                min_leaf=check_int("min_leaf", self.min_leaf),
                merge=False,
            )
        self._routes = tuple(route for route, *_ in core_nodes)
        self._values = np.array([value for *_, value in core_nodes])
        leaf_weights = np.where([route is None for route in self._routes], totals, 0.0)[:, None]
        by_class = leaf_weights * self._values if classes else leaf_weights
        self.nodes_ = build_tree_nodes(table.schema, classes, core_nodes, by_class)
        self.rules_ = tuple(node for node in self.nodes_ if not node.children)
        return self

    def _size(self) -> dict[str, float]:
        return {
            "rules": len(self.rules_),
            "depth": max(leaf.depth for leaf in self.rules_),
            "mean_path_length": sum(leaf.depth * leaf.coverage for leaf in self.rules_),
        }

    def _text(self) -> str:
        path = f"mean path length {self._size()['mean_path_length']:.3g}"
        title = f"Decision tree: {format_count(len(self.rules_), 'rule')}, {path}"
        return "\n".join([title, *format_tree(self.nodes_, len(self.nodes_))])

    def _plot_data(self) -> FittedTree:
        return FittedTree(self.nodes_, list(getattr(self, "classes_", np.empty(0)).tolist()))


class DecisionTreeClassifier(_DecisionTree, GlassBoxClassifier):
    """A CART classification tree (Gini impurity) that also splits on levels and missing values.

    Args:
        max_depth: The maximum number of splits on a path; up to 64.
        max_leaves: The maximum number of leaves. The splits with the largest gain are kept.
        min_leaf: The minimum number of rows in a leaf.
        threads: The threads to use; all cores by default.

    Attributes:
        nodes_: The nodes in pre-order: each is followed by its left, then its right subtree.
        rules_: The leaves, each a rule with its precision and coverage on the training rows.
    """

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree on n rows, their (n,) labels, and optional (n,) weights."""
        table, codes, _ = self._read_training(X, y)
        return self._grow(table, codes, self.classes_.tolist(), sample_weight)

    def predict_proba(self, X: Data) -> Floats:
        """Predict the class frequencies in each row's leaf, (n, classes)."""
        leaves = self.apply(X)
        return np.asarray(self._values[leaves])


class DecisionTreeRegressor(_DecisionTree, GlassBoxRegressor):
    """A CART regression tree (squared error).

    Its options and attributes are those of `DecisionTreeClassifier`.
    """

    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree on n rows, their (n,) targets, and optional (n,) weights."""
        table, targets, _ = self._read_training(X, y)
        return self._grow(table, targets, [], sample_weight)

    def predict(self, X: Data) -> Floats:
        """Predict the mean target of each row's leaf, (n,)."""
        leaves = self.apply(X)
        return np.asarray(self._values[leaves, 0])
