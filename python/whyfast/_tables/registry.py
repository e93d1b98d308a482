"""Detect the type of a table, without importing any library that the user has not imported."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from whyfast._base.typing import Data
from whyfast._tables.arrays import DenseBackend, SparseBackend
from whyfast._tables.backend import TableBackend
from whyfast._tables.containers import container_library, unpack
from whyfast._tables.records import as_records, to_frame
from whyfast.errors import InputError, InputTypeError


def detect_backend(data: Data, role: str) -> tuple[TableBackend, Data]:
    """Return the table's backend, and the data with two axes. 1-D data is a single row."""
    if type(data) is np.ndarray and data.ndim == 2:
        return DenseBackend(), data
    if _is_a(data, "pandas", "DataFrame", "Series"):
        return frame_backend(
            "pandas"
        ), data if data.ndim == 2 else data.to_frame().T.infer_objects()
    if _is_a(data, "pyarrow", "RecordBatch"):
        data = sys.modules["pyarrow"].Table.from_batches([data])
    if (is_polars := _is_a(data, "polars", "DataFrame")) or _is_a(data, "pyarrow", "Table"):
        return frame_backend("polars" if is_polars else "pyarrow"), data
    if _is_a(data, "scipy.sparse", "spmatrix", "sparray"):
        return SparseBackend(type(data)), data if data.ndim == 2 else data.reshape(1, -1)
    if container_library(data):
        return detect_backend(unpack(data, role), role)
    if records := as_records(data):
        return frame_backend("pandas"), to_frame(records, role)
    return DenseBackend(), _to_array(data, role)


def frame_backend(library: str) -> TableBackend:
    if library == "pandas":
        from whyfast._tables.pandas_frames import PandasBackend

        return PandasBackend()
    from whyfast._tables.arrow_frames import ArrowBackend

    return ArrowBackend("polars" if library == "polars" else "pyarrow")


def _is_a(data: Data, library: str, *classes: str) -> bool:
    """Check the type without importing: a library that is not loaded has no instances."""
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple(getattr(module, c, ()) for c in classes))


def _to_array(data: Data, role: str) -> Any:
    members = data.values() if isinstance(data, Mapping) else data if type(data) is tuple else ()
    if any(_is_a(member, "torch", "Tensor") and member.ndim > 1 for member in members):
        raise InputTypeError(
            f"{role} holds several arguments of a network, but this method takes one table. Use "
            "whyfast.nn.deep_shap or whyfast.nn.integrated_gradients, which explain them together, "
            "or join them into one table and pass a function that splits it."
        )
    if isinstance(data, Mapping):
        raise InputTypeError(
            f"{role} is a dict of arrays, but a dict is one row. Make a frame of the columns, "
            "as pandas.DataFrame(columns) does."
        )
    if isinstance(data, list | tuple):
        try:
            array = np.array(data)
        except ValueError as error:
            raise InputError(f"The rows of {role} differ in length.") from error
        # NumPy would turn the numbers beside text into text.
        data = np.array(data, dtype=object) if array.dtype.kind in "SU" else array
    elif _is_a(data, "torch", "Tensor"):
        data = data.detach().cpu().to_dense()
        # NumPy has no bfloat16; float32 holds each of its values.
        data = data.float() if data.is_floating_point() and data.element_size() < 4 else data
    elif _is_a(data, "numpy.ma", "MaskedArray"):
        data = data.astype(np.result_type(data.dtype, np.float32)).filled(np.nan)
    elif not hasattr(data, "__array__"):
        hint = " Call .collect() on it first." if hasattr(data, "collect") else ""
        raise InputTypeError(
            f"{role} must be a NumPy array, a tensor, a pandas, polars or pyarrow table, or a "
            f"SciPy sparse matrix, not {type(data).__name__}.{hint}"
        )
    array = np.asarray(data)
    if array.ndim not in (1, 2):
        raise InputError(f"{role} must have rows and columns, but its shape is {array.shape}.")
    return np.atleast_2d(array)
