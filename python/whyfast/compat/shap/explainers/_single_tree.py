"""Trees as shap's arrays: `SingleTree`, and the lists and dictionaries that stand for a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast._models.trees.arrays import ArrayTrees
from whyfast.compat.shap.utils._exceptions import InvalidModelError

NODE_ARRAYS = (
    "children_left",
    "children_right",
    "children_default",
    "features",
    "thresholds",
    "node_sample_weight",
)


class SingleTree:
    """One tree's arrays along its nodes. `values` holds each node's mean for each output.

    Args:
        tree: A scikit-learn `tree_`, or a dictionary of these arrays, by plural or singular names.
        normalize: Whether to scale each node's values to a sum of 1.
        scaling: A factor on the values.
    """

    def __init__(self, tree: Any, normalize: bool = False, scaling: float = 1.0) -> None:
        if isinstance(tree, SingleTree):
            tree = vars(tree)
        elif hasattr(tree, "weighted_n_node_samples"):
            tree = _sklearn_arrays(tree)
        if not isinstance(tree, Mapping) or "children_left" not in tree:
            raise InvalidModelError(
                "A tree must be scikit-learn's tree_, or a dictionary of arrays."
            )
        features, thresholds, values = (
            tree.get(f"{name}s", tree.get(name)) for name in ("feature", "threshold", "value")
        )
        self.children_left, self.children_right, self.children_default = (
            np.asarray(tree[f"children_{side}"], np.int32) for side in ("left", "right", "default")
        )
        self.features, self.thresholds = np.asarray(features, np.int32), np.asarray(thresholds)
        self.node_sample_weight = np.asarray(tree["node_sample_weight"])
        values = np.asarray(values, np.float64).reshape(len(values), -1)
        self.values = scaling * (
            values / values.sum(axis=1, keepdims=True) if normalize else values
        )


def tree_of_nodes(nodes: Floats) -> SingleTree:
    """Convert a matrix of `TreeEnsembleView.node_arrays`."""
    return SingleTree(dict(zip(NODE_ARRAYS, nodes.T, strict=False), values=nodes[:, 6:]))


def as_array_trees(model: Any) -> ArrayTrees | None:
    """Read shap's dictionary of trees, or a list of `SingleTree`; None for any other model."""
    if isinstance(model, list) and model and isinstance(model[0], SingleTree):
        model = {"trees": model}
    if not isinstance(model, dict) or "trees" not in model:
        return None
    trees = [
        {
            "left": tree.children_left,
            "right": tree.children_right,
            "missing_left": tree.children_default == tree.children_left,
            "feature": tree.features,
            "threshold": tree.thresholds,
            "cover": tree.node_sample_weight,
            "values": tree.values,
        }
        for tree in map(SingleTree, model["trees"])
    ]
    rounds = np.dtype(model.get("input_dtype", np.float64)) == np.float32
    is_log_odds = model.get("tree_output") == "log_odds" and trees[0]["values"].shape[1] == 1
    return ArrayTrees(trees, model.get("base_offset", 0.0), rounds, is_log_odds)


def _sklearn_arrays(tree: Any) -> dict[str, Any]:
    names = ("children_left", "children_right", "feature", "threshold", "value")
    goes_left = getattr(tree, "missing_go_to_left", True)
    return {name: getattr(tree, name) for name in names} | {
        "children_default": np.where(goes_left, tree.children_left, tree.children_right),
        "node_sample_weight": tree.weighted_n_node_samples,
    }
