"""Turn any model into a function from encoded rows to (n, k) predictions.

`adapt` imports the model into the Rust core (a "native" model) if it can, and otherwise wraps it as
a black-box callback. Each library has a `ModelAdapter`; `registry` finds the right one.
"""

from whyfast._models.column_spec import ColumnSpec
from whyfast._models.inputs import (
    get_classes,
    infer_column_specs,
    read_background,
    read_inputs,
    read_rows,
)
from whyfast._models.offset_input import with_offset
from whyfast._models.preparation import adapt
from whyfast._models.prepared import PreparedModel
from whyfast._models.torch import as_function, is_module

__all__ = [
    "ColumnSpec",
    "PreparedModel",
    "adapt",
    "as_function",
    "get_classes",
    "infer_column_specs",
    "is_module",
    "read_background",
    "read_inputs",
    "read_rows",
    "with_offset",
]
