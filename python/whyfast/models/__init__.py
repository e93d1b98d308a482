"""Any model as a function from numeric rows to an (n, k) block: read if it can be, else called."""

from whyfast.models.adapted import Model, adapt
from whyfast.models.inputs import read_background, read_inputs, read_rows

__all__ = ["Model", "adapt", "read_background", "read_inputs", "read_rows"]
