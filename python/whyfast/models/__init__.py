"""Any model as a function from numeric rows to an (n, k) block: read if it can be, else called."""

from whyfast.models.adapted import Model, adapt
from whyfast.models.expected import Expected
from whyfast.models.inputs import (
    classes_of,
    expected_columns,
    read_background,
    read_inputs,
    read_rows,
)
from whyfast.models.module import as_function, is_module
from whyfast.models.trees.files import load_model

__all__ = [
    "Expected",
    "Model",
    "adapt",
    "as_function",
    "classes_of",
    "expected_columns",
    "is_module",
    "load_model",
    "read_background",
    "read_inputs",
    "read_rows",
]
