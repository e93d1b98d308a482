"""The steps between a table and a final estimator, where each number follows from one column.

Such steps can be folded into the estimator, which is then a function of the table's own columns.
"""

from whyfast.models.circuit.domain import Domain
from whyfast.models.circuit.pieces import piecewise
from whyfast.models.circuit.terms import Curves, Terms
from whyfast.models.circuit.wires import Feed

__all__ = ["Curves", "Domain", "Feed", "Terms", "piecewise"]
