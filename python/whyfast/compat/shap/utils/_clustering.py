"""Clusterings of features and orderings of rows, as linkage matrices and positions."""

from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast._methods.owen.clustering import cluster_by_distance, cluster_by_redundancy
from whyfast._tables import read_table
from whyfast.compat.shap.utils._exceptions import DimensionError
from whyfast.errors import InputError


def hclust(
    X: Any, y: Any = None, linkage: str = "single", metric: str = "auto", random_state: Any = 0
) -> Floats:
    """Cluster X's columns by one of SciPy's metrics or, given y, by their redundancy for it."""
    if np.ndim(X) != 2:
        raise DimensionError(f"X must have rows and columns, but its shape is {np.shape(X)}.")
    if linkage not in ("single", "complete", "average"):
        raise InputError(f"Unknown linkage type: {linkage!r}. Use single, complete or average.")
    is_supervised = metric == "xgboost_distances_r2" or (metric == "auto" and y is not None)
    if is_supervised != (y is not None):
        raise InputError(
            'y goes with metric="auto" or "xgboost_distances_r2", and only with those.'
        )
    matrix = read_table(X).matrix()
    if is_supervised:
        target = read_table(np.reshape(y, (-1, 1))).column(0)
        return cluster_by_redundancy(matrix, target, linkage, random_state)
    return cluster_by_distance(matrix, "cosine" if metric == "auto" else metric, linkage)


def partition_tree(X: Any, metric: str = "correlation") -> Floats:
    """The complete linkage of the columns of X."""
    return hclust(X, linkage="complete", metric=metric)


def hclust_ordering(X: Any, metric: str = "sqeuclidean", anchor_first: bool = False) -> Any:
    """Order the rows so that similar ones are adjacent. As in shap, `anchor_first` does nothing."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    return leaves_list(linkage(np.asarray(X), "complete", metric, optimal_ordering=True))


def partition_tree_shuffle(indexes: Any, index_mask: Any, partition_tree: Any) -> None:
    """Fill `indexes` with the masked-in leaves, in a random order that keeps clusters together."""
    from scipy.cluster.hierarchy import leaves_list

    shuffled = np.array(partition_tree, np.float64)
    # Programs steer this function through NumPy's global seed.
    swaps = np.random.random(len(shuffled)) < 0.5  # noqa: NPY002
    shuffled[swaps, :2] = shuffled[swaps, 1::-1]
    indexes[:] = [leaf for leaf in leaves_list(shuffled) if index_mask[leaf]]
