"""Unpack XGBoost's `DMatrix`, CatBoost's `Pool` and LightGBM's `Dataset`.

Each becomes an ordinary table, with the names and category levels that it holds. Its offsets are
read apart from that.
"""

import sys
from typing import Any, Literal

import numpy as np

from whyfast._base.extras import require
from whyfast._base.typing import Data, Floats
from whyfast.errors import InputError, InputTypeError

_CONTAINERS = {"xgboost": "DMatrix", "catboost": "Pool", "lightgbm": "Dataset"}
_FIRST_WITH_UNICODE_LEVELS = (3, 3)


def container_library(data: Data) -> str | None:
    """Name the library whose container this is; None for any other table."""
    for library, name in _CONTAINERS.items():
        if isinstance(data, getattr(sys.modules.get(library), name, ())):
            return library
    return None


def unpack(data: Data, role: str) -> Data:
    """Return a container's rows: as a frame if it has names or levels, else as an array."""
    match container_library(data):
        case "xgboost":
            return _unpack_dmatrix(data, role)
        case "catboost":
            return _unpack_pool(data, role)
        case "lightgbm":
            return _unpack_dataset(data, role)
    return data


def stored_offset(data: Data) -> Floats | None:
    """Return a container's `base_margin`, `baseline` or `init_score`, (n, margins), if any."""
    order: Literal["C", "F"]
    match container_library(data):
        case "xgboost":
            stored, count, order = data.get_base_margin(), data.num_row(), "C"
        case "catboost":
            stored, count, order = data.get_baseline(), data.num_row(), "C"
        case "lightgbm":
            # A flat `init_score` lists all rows of one class before those of the next.
            count, order = _raw_rows(data, "X").shape[0], "F"
            # The getter fails until the Dataset is constructed, which may free its rows.
            stored = data.init_score if data._handle is None else data.get_init_score()
        case _:
            return None
    if stored is None or not np.size(stored):
        return None
    return np.asarray(stored, np.float64).reshape(count, -1, order=order)


def hides_rows(data: Data) -> bool:
    """Whether it is a `Pool` whose values only CatBoost can see."""
    return container_library(data) == "catboost" and bool(
        data.is_quantized()
        or data.get_cat_feature_indices()
        or data.get_text_feature_indices()
        or data.get_embedding_feature_indices()
    )


def _unpack_dmatrix(matrix: Any, role: str) -> Data:
    stored = matrix.get_data()
    cells = np.full(stored.shape, np.nan, np.float32)
    cells[np.repeat(np.arange(len(cells)), np.diff(stored.indptr)), stored.indices] = stored.data
    levels = _dmatrix_levels(matrix, role)
    if matrix.feature_names is None and not levels:
        return cells
    pandas = require("pandas", "pandas")
    frame = pandas.DataFrame(cells, columns=matrix.feature_names, copy=False)
    for i, labels in levels.items():
        codes = np.fmax(cells[:, i], -1).astype(np.int32)
        frame.isetitem(i, pandas.Categorical.from_codes(codes, labels))
    return frame


def _dmatrix_levels(matrix: Any, role: str) -> dict[int, Any]:
    """Return the labels of each categorical column that has any. Before 3.1, none has."""
    if "c" not in (matrix.feature_types or ()) or not hasattr(matrix, "get_categories"):
        return {}
    require("pyarrow", "batch")
    exported = matrix.get_categories(export_to_arrow=True)
    arrays = {i: array for i, (_, array) in enumerate(exported.to_arrow()) if array is not None}
    version = tuple(map(int, sys.modules["xgboost"].__version__.split(".")[:2]))
    for i, array in arrays.items():
        is_text = "string" in str(array.type)
        is_cut = is_text and version < _FIRST_WITH_UNICODE_LEVELS
        if is_cut and not b"".join(array.cast("binary").to_pylist()).isascii():
            raise InputError(
                f"{role} is a DMatrix, in which this XGBoost has garbled the levels of column {i}, "
                "as they are not ASCII. Pass the frame that it was made from."
            )
    # The arrays point into the memory of `exported`.
    return {i: np.array(array.to_numpy(zero_copy_only=False)) for i, array in arrays.items()}


def _unpack_pool(pool: Any, role: str) -> Data:
    if hides_rows(pool):
        raise InputTypeError(
            f"{role} is a Pool with categories, texts or quantised values, which CatBoost does not "
            "give back. Pass the table that it was made from."
        )
    return _named(pool.get_features(), pool.get_feature_names())


def _unpack_dataset(dataset: Any, role: str) -> Data:
    rows, names = _raw_rows(dataset, role), dataset.feature_name
    is_generated = isinstance(names, str) or all(n == f"Column_{i}" for i, n in enumerate(names))
    return rows if is_generated or not isinstance(rows, np.ndarray) else _named(rows, names)


def _raw_rows(dataset: Any, role: str) -> Data:
    is_subset = dataset.used_indices is not None and dataset.reference.data is not None
    rows = dataset.construct().get_data() if is_subset else dataset.data
    if not hasattr(rows, "shape"):
        raise InputTypeError(
            f"{role} is a Dataset that does not hold its rows, as training frees them. Pass the "
            "table that it was made from, or make it with free_raw_data=False."
        )
    return rows


def _named(cells: Any, names: list[str]) -> Data:
    if not all(names):
        return cells
    return require("pandas", "pandas").DataFrame(cells, columns=names, copy=False)
