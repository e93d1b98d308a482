"""A term of an additive model, which is a table of scores, as one balanced tree.

A cell's cover is the product of its bins' training frequencies. So without a background, SHAP
values are those of independent features, and a main effect's value is its centred score.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from whyfast._base.typing import Floats, Integers
from whyfast._models.trees.sklearn import HISTOGRAM_FIELDS, NodeArrays

_NODE = np.dtype(list(zip(HISTOGRAM_FIELDS, ["i8", "i8", "i8", "f8", "i8", "f8"], strict=True)))
_EMPTY_BIN_SHARE = 1e-12


class TermAxis(NamedTuple):
    """A feature's bins in the order of their values, with missing values last.

    Attributes:
        feature: The column.
        indices: Each bin's index along this axis of the table.
        bounds: The greatest value of each bin but the last.
        weights: Each bin's training weight.
    """

    feature: int
    indices: Integers
    bounds: Floats
    weights: Floats


def term_tree(axes: Sequence[TermAxis], scores: Floats) -> NodeArrays:
    """Convert scores with a last axis for the outputs. Neighbours of equal scores are merged."""
    thresholds, shares = [], []
    for i, (_, indices, bounds, weights) in enumerate(axes):
        slices = np.moveaxis(scores, i, 0)[indices].reshape(len(indices), -1)
        changes = (slices[1:] != slices[:-1]).any(axis=1)
        firsts = np.flatnonzero(np.append(True, changes))
        totals = np.add.reduceat(weights, firsts)
        scores = scores.take(indices[firsts], i)
        thresholds.append(bounds[changes])
        shares.append(totals / (totals.sum() or 1) + _EMPTY_BIN_SHARE)
    features = tuple(axis.feature for axis in axes)
    return _table_tree(features, thresholds, scores, reduce(np.multiply.outer, shares))


def _table_tree(
    features: tuple[int, ...], thresholds: list[Floats], values: Floats, covers: Floats
) -> NodeArrays:
    """Build a tree that halves the first axis of a table down to one bin, then the next axis.

    A node is a range of the table's cells in C order. The nodes are built level by level.
    """
    shape = np.array(covers.shape)
    strides = covers.size // shape.cumprod()
    every_threshold, starts = np.concatenate(thresholds), np.cumsum([0, *map(len, thresholds)])
    nodes = np.zeros(2 * covers.size - 1, _NODE)
    cells = np.zeros(len(nodes), np.intp)
    index, low, size, used = np.array([0]), np.array([0]), np.array([covers.size]), 1
    while len(index):
        cells[index] = low
        index, low, size = index[size > 1], low[size > 1], size[size > 1]
        axis = (strides < size[:, None]).argmax(axis=1)
        half = size // strides[axis] // 2 * strides[axis]
        first_right_bin = (low + half) // strides[axis] % shape[axis]
        children = used + np.arange(2 * len(index))
        nodes["left"][index], nodes["right"][index] = np.split(children, 2)
        nodes["feature_idx"][index] = np.array(features)[axis]
        nodes["num_threshold"][index] = every_threshold[starts[axis] + first_right_bin - 1]
        index, used = children, used + len(children)
        low, size = np.concatenate([low, low + half]), np.concatenate([half, size - half])
    nodes["count"] = covers.ravel()[cells]
    return NodeArrays(nodes, values.reshape(covers.size, -1)[cells].ravel())
