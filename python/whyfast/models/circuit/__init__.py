"""The steps between a table and a final estimator, where each number follows from one column.

Such steps can be folded into the estimator, which is then a function of the table's own columns.
"""

from whyfast.models.circuit.domain import Domain
from whyfast.models.circuit.pieces import Pieces, piecewise
from whyfast.models.circuit.wires import Feed, Wire

__all__ = ["Domain", "Feed", "Pieces", "Wire", "piecewise"]
