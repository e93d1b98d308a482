"""The best split of a node, by trying every one."""

from itertools import combinations

import numpy as np


def squared_error(targets, weights):
    """Of the weighted mean. For one-hot targets it is the Gini impurity times the weight."""
    if not len(targets):
        return 0.0
    return weights @ ((targets - np.average(targets, axis=0, weights=weights)) ** 2).sum(axis=1)


def sides(column, categorical):
    """Every left side: of a threshold or a set of levels, with missing values on either side."""
    missing = np.isnan(column)
    values = np.unique(column[~missing])
    if categorical:
        sets = (chosen for size in range(len(values) + 1) for chosen in combinations(values, size))
        lefts = [np.isin(column, chosen) for chosen in sets]
    else:
        lefts = [column <= value for value in values]
    return lefts + [left | missing for left in lefts]


def least_error(X, categorical, targets, weights, min_leaf=1):
    """The least squared error that one split of the rows can leave."""
    return min(
        sum(squared_error(targets[side], weights[side]) for side in (left, ~left))
        for column, is_category in zip(X.T, categorical, strict=True)
        for left in sides(column, is_category)
        if min_leaf <= left.sum() <= len(X) - min_leaf
    )
