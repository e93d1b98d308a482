"""Weighted backgrounds, as `shap.kmeans` makes them and `KernelExplainer` takes them."""

from typing import Any

import numpy as np

from whyfast.compat.shap.utils._general import is_frame, is_sparse


class Data:
    """The base class of weighted backgrounds."""


class DenseData(Data):
    """Background rows with their weights, and the columns of each named feature."""

    def __init__(
        self, data: Any, group_names: Any, groups: Any = None, weights: Any = None
    ) -> None:
        self.data, self.group_names = data, group_names
        self.groups = [np.array([i]) for i in range(data.shape[1])] if groups is None else groups
        self.groups_size = len(self.groups)
        weights = np.ones(data.shape[0]) if weights is None else np.asarray(weights, np.float64)
        self.weights = weights / weights.sum()


class DenseDataWithIndex(DenseData):
    """The same, with the rows' index."""

    def __init__(
        self, data: Any, group_names: Any, index: Any, index_name: Any, *args: Any
    ) -> None:
        super().__init__(data, group_names, *args)
        self.index_value, self.index_name = index, index_name


def kmeans(X: Any, k: int, round_values: bool = True) -> DenseData:
    """Summarise X by k-means centres, weighted by cluster size. Missing values count as the mean.

    With `round_values`, each coordinate moves to the nearest value that its column holds.
    """
    from sklearn.cluster import KMeans
    from sklearn.impute import SimpleImputer

    names = X.columns if is_frame(X) else [str(i) for i in range(X.shape[1])]
    imputer = SimpleImputer(keep_empty_features=True).set_output(transform="default")
    filled = imputer.fit_transform(X)
    clusters = KMeans(k, random_state=0, n_init=10).fit(filled)
    centres = clusters.cluster_centers_
    columns = filled.T.tocsr() if is_sparse(filled) else filled.T
    for i, stored in enumerate(columns if round_values else ()):
        column = stored.toarray().ravel() if is_sparse(stored) else stored
        centres[:, i] = column[np.abs(column - centres[:, [i]]).argmin(axis=1)]
    return DenseData(centres, names, None, np.bincount(clusters.labels_, minlength=k))
