"""`feature_groups`: cluster the columns by an association that applies to any types.

Each column is binned, and the core measures each pair's mutual information, at a cost of n·p².
"""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from whyfast import _core
from whyfast._base.job import open_job
from whyfast._base.typing import Data, Floats, Integers
from whyfast._base.validation import check_choice, check_float
from whyfast._methods.effects.grids import ColumnDistribution, categorical_columns
from whyfast._methods.feature_groups.result import FeatureGroups
from whyfast._methods.row_sample import RowSample, check_size, effective_rows
from whyfast._models.named_options import drop_columns, read_named
from whyfast._tables import Groups, Table, group_features, read_table
from whyfast._tables.named_columns import named_columns

_MIN_BINS, _MAX_BINS = 4, 16
_CELL_ROWS = 8
"""The rows that a pair of numeric columns should have in each pair of bins."""

_MAX_LEVELS = 255
"""Rarer levels share the one code of a byte that is left."""

_MAX_NAMED_COLUMNS = 3


def feature_groups(
    X: Data,
    *,
    threshold: float = 0.7,
    linkage: Literal["average", "single", "complete"] = "average",
    groups: Groups | None = None,
    categorical: Any = None,
    sample_weight: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> FeatureGroups:
    """Find groups of strongly related columns, to pass as `groups=` to other methods.

    Association is the informational correlation of binned columns (Linfoot 1957), corrected for
    chance. It is about |r| for normal columns, and also sees curves, categories and values that are
    missing together. The columns of a one-hot encoding always form a group.

    Args:
        X: The model's columns, of any types.
        threshold: The association, from 0 to 1, from which columns are grouped.
        linkage: Whether two groups merge when the "average" pair of their columns reaches the
            threshold, when a "single" pair does, or only when all do ("complete").
        groups: Sets of columns that are known to belong together. Others may join them.
        categorical: Numeric columns that hold category codes.
        sample_weight: A weight for each row.
        threads: The number of threads; all cores by default.
        progress: Whether to show a progress bar; by default, after 2 s in a terminal or notebook.

    Returns:
        A mapping from each group's name to its columns. Columns that stand alone are left out.

    Example:
        >>> import numpy as np, pandas as pd, whyfast as wf
        >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["age", "pay"])
        >>> dict(wf.feature_groups(X.assign(senior=X.age > 0)))
        {'age + senior': ['age', 'senior']}
    """
    threshold = check_float("threshold", threshold, 0, 1)
    check_choice("linkage", linkage, ("average", "single", "complete"))
    row_weights = read_named(X, "sample_weight", sample_weight)
    table = read_table(drop_columns(X, named_columns(sample_weight)))
    schema, sample = table.schema, RowSample.from_table(table, sample_weight=row_weights)
    known_names = {str(name) for name in groups or ()}
    known = [each for each in group_features(schema, groups) if each.name in known_names]
    check_size(3 * table.width**2, "Pass fewer columns.")
    weights = None
    if sample.weights is not None:
        has_weight = np.flatnonzero(sample.weights)
        table, weights = table.take(has_weight), sample.normalized_weights()[has_weight]

    with open_job("Feature groups", table.width, threads=threads, progress=progress) as job:
        codes = _bin_columns(table, weights, categorical_columns(schema, categorical))
        associations = _core.review.associations(codes, weights, job)
        one_hot = _one_hot_sets(table, codes, job)
    labels = _cluster(associations, [*one_hot, *(f.columns for f in known)], threshold, linkage)
    given = {feature.columns[0]: feature.name for feature in known}
    members: dict[str, tuple[int, ...]] = {}
    for label in dict.fromkeys(labels.tolist()):
        columns = np.flatnonzero(labels == label).tolist()
        name = " + ".join(given[j] for j in columns if j in given)
        if name or len(columns) > 1:
            name = name or _name([schema.names[j] for j in columns], is_one_hot=columns in one_hot)
            while name in members or schema.positions.get(name, columns[0]) not in columns:
                name += " (group)"
            members[name] = tuple(columns)
    return FeatureGroups(
        members=members,
        associations=associations,
        column_names=schema.names,
        has_names=schema.named,
        threshold=threshold,
        container=table.origin,
        method=f"{linkage} linkage",
        output="association",
    )


def _bin_columns(
    table: Table, weights: Floats | None, categorical: set[int]
) -> list[NDArray[np.uint8]]:
    """Give each level, or each quantile bin, a code. Missing values have one of their own."""
    rows = len(table) if weights is None else effective_rows(weights)
    bins = min(max(math.isqrt(int(rows) // _CELL_ROWS), _MIN_BINS), _MAX_BINS)
    codes = []
    for j in range(table.width):
        values = table.column(j)
        found = ColumnDistribution.from_column(table, j, weights, is_categorical=j in categorical)
        if found.is_categorical:
            sizes = np.append(np.diff(found.cumulative, prepend=0), found.missing)
            ranks = np.argsort(-sizes, kind="stable").argsort()
            code = np.minimum(ranks, _MAX_LEVELS)[np.searchsorted(found.values, values)]
        else:
            ends = found.points(bins + 1, with_ends=True)
            cuts = ends[1:] if len(found.values) > bins + 1 else ends
            code = np.searchsorted(cuts, values)
        codes.append(code.astype(np.uint8))
    return codes


def _one_hot_sets(
    table: Table, codes: Sequence[NDArray[np.uint8]], job: _core.Job
) -> list[list[int]]:
    columns = table.schema.columns
    few = [
        j
        for j, of_column in enumerate(codes)
        if columns[j].kind != "category" and of_column.max() <= 2
    ]
    if len(few) < 2:
        return []
    matrix = np.column_stack([table.column(j) for j in few])
    return [sorted(few[i] for i in found) for found in _core.review.one_hot_sets(matrix, job)]


def _cluster(
    associations: Floats, inseparable: Sequence[Sequence[int]], threshold: float, linkage: str
) -> Integers:
    """Label each column's cluster. An inseparable set acts as one, by its strongest column."""
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    units = np.arange(len(associations))
    for columns in inseparable:
        units[np.isin(units, units[list(columns)])] = units[columns[0]]
    units = np.unique(units, return_inverse=True)[1]
    if not units.any():
        return units
    order = np.argsort(units, kind="stable")
    starts = np.flatnonzero(np.diff(units[order], prepend=-1))
    for _ in range(2):
        associations = np.maximum.reduceat(associations[order], starts).T
    tree = hierarchy.linkage(squareform(1 - associations, checks=False), linkage)
    # Columns with no association at all stay apart, even at a threshold of 0.
    return np.asarray(hierarchy.fcluster(tree, min(1 - threshold, 1 - 1e-9), "distance"))[units]


def _name(names: list[str], *, is_one_hot: bool) -> str:
    """Name a one-hot set by its columns' prefix, such as "city", and others by their columns."""
    stems = [names[0][: mark.start()] for mark in re.finditer(r"(?<=[^\W_])[\W_]", names[0])]
    shared = [stem for stem in stems if all(name.startswith(stem) for name in names)]
    if is_one_hot and shared:
        return shared[-1]
    if len(names) <= _MAX_NAMED_COLUMNS:
        return " + ".join(names)
    return f"{names[0]} + {names[1]} + {len(names) - 2:,} more"
