"""Affine steps, such as PCA, as a matrix and an offset."""

import copy
from typing import Any, NamedTuple

import numpy as np

from whyfast._base.typing import Floats
from whyfast._models.pipeline.structure import Steps, is_wide, library_class, run

_PROJECTIONS = ("TruncatedSVD", "GaussianRandomProjection", "SparseRandomProjection", "PCA")
_OTHERS = (
    "CCA",
    "FactorAnalysis",
    "FastICA",
    "IncrementalPCA",
    "LinearDiscriminantAnalysis",
    "MaxAbsScaler",
    "MinMaxScaler",
    "NeighborhoodComponentsAnalysis",
    "PLSCanonical",
    "PLSRegression",
    "PLSSVD",
    "RobustScaler",
    "SparsePCA",
    "StandardScaler",
)
_MAX_PROBED_INPUTS = 2048
_DISTANCE = 2.0**40
"""The distance over which a slope is measured, long enough for an offset to round away."""


class AffineEnd(NamedTuple):
    """Steps that equal `run(front, data) @ matrix + offset`."""

    front: Steps
    matrix: Floats
    offset: Floats


def affine_end(steps: Steps) -> AffineEnd | None:
    """Find the longest affine end of some steps that starts with a wide one."""
    start = len(steps)
    while start and _is_affine(steps[start - 1]):
        start -= 1
    start = next((i for i in range(start, len(steps)) if is_wide(steps[i])), len(steps))
    if start == len(steps):
        return None
    matrix, offset = _as_matrix(steps[start])
    for factor, constant in map(_as_matrix, steps[start + 1 :]):
        matrix, offset = matrix @ factor, offset @ factor + constant
    return AffineEnd(steps[:start], matrix, offset)


def _is_affine(step: Any) -> bool:
    name = library_class(step)
    is_listed = name in _PROJECTIONS + _OTHERS or (name and hasattr(step, "get_support"))
    is_small = getattr(step, "n_features_in_", 0) <= _MAX_PROBED_INPUTS or _is_projection(step)
    return bool(is_listed) and is_small and not getattr(step, "clip", False)


def _is_projection(step: Any) -> bool:
    return type(step).__name__ in _PROJECTIONS and not getattr(step, "whiten", False)


def _as_matrix(step: Any) -> tuple[Floats, Floats]:
    def transform(rows: Floats) -> Floats:
        return np.asarray(run([bare], rows), np.float64)

    bare, width = copy.copy(step), step.n_features_in_
    vars(bare).pop("feature_names_in_", None)
    offset = transform(np.zeros((1, width)))[0]
    if not _is_projection(step):
        return (transform(_DISTANCE * np.eye(width)) - offset) / _DISTANCE, offset
    components = step.components_
    components = components.toarray() if hasattr(components, "toarray") else components
    return components.T.astype(np.float64), offset
