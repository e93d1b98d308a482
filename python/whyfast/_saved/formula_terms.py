"""A formula's terms of one numeric column, such as `age + I(age ** 2)`, as calls of `curves`.

A call is a function's name and its further arguments. A list of calls is applied in order.
"""

import ast
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from whyfast._base.typing import Floats
from whyfast._models.formula import ColumnTerms
from whyfast.errors import UnreadableModelError

Calls = list[tuple[Any, ...]]

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
}


def term_calls(terms: ColumnTerms, margin: int, functions: Collection[str]) -> Calls:
    """Return the calls from the column to what its terms add to a margin.

    Args:
        terms: The terms, with their coefficients.
        margin: The position of the margin.
        functions: The NumPy functions that a file can name.

    Raises:
        UnreadableModelError: If a term holds more than arithmetic and those functions, `center`,
            `standardize` and `bs`.
    """
    total: Calls = []
    for term, part in terms.design.term_slices.items():
        info = terms.design.factor_infos[term.factors[0]]
        reader = _TermReader(term.name(), terms.name, info.state["transforms"], functions)
        if len(term.factors) > 1 or info.type != "numerical":
            raise reader.unreadable_error()
        node = ast.parse(info.state["eval_code"], mode="eval").body
        calls = reader.weighted(node, terms.weights[part, margin])
        total = [("combine", "add", total, calls)] if total else calls
    return total


@dataclass(frozen=True)
class _TermReader:
    """Reads the expression of one term, in which patsy has named its fitted `transforms`."""

    term: str
    column: str
    transforms: dict[str, Any]
    functions: Collection[str]

    def weighted(self, node: ast.expr, weights: Floats) -> Calls:
        """Read the sum of the term's columns, each times its weight."""
        if isinstance(node, ast.Call) and type(basis := self._transform(node)).__name__ == "BS":
            knots, degree = np.asarray(basis._all_knots, np.float64), int(basis._degree)
            # Without an intercept, the first basis function is left out.
            coefficients = np.pad(weights, (len(knots) - degree - 1 - len(weights), 0))
            bounds = "within", float(knots[0]), float(knots[-1])
            return [*self._read(node.args[0]), bounds, ("spline", knots, coefficients, degree)]
        return [*self._read(node), ("multiply", float(weights[0]))]

    def unreadable_error(self) -> UnreadableModelError:
        return UnreadableModelError(f"Its term {self.term} is code, which is run on each row.")

    def _read(self, node: ast.expr) -> Calls:
        match node:
            case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(name)]) if (
                name == self.column
            ):
                return []
            case ast.Constant(int(number) | float(number)):
                return [("constant", float(number))]
            case ast.UnaryOp(ast.USub(), operand):
                return [*self._read(operand), ("negative",)]
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                name = _OPERATORS[type(operator)]
                return [("combine", name, self._read(left), self._read(right))]
            case ast.Call(ast.Name("I"), [argument], []):
                return self._read(argument)
            case ast.Call(ast.Attribute(ast.Name("np" | "numpy"), name), arguments, []):
                return self._read_numpy(name, arguments)
            case ast.Call(_, [argument], keywords):
                transform = self._transform(node)
                if type(transform).__name__ in ("Center", "Standardize"):
                    options = {str(x.arg): self._literal(x.value) for x in keywords}
                    at_zero, at_one = map(float, transform.transform(np.arange(2.0), **options))
                    return [*self._read(argument), ("multiply", at_one - at_zero), ("add", at_zero)]
        raise self.unreadable_error()

    def _read_numpy(self, name: str, arguments: list[ast.expr]) -> Calls:
        function = getattr(np, name, None)
        if isinstance(function, np.ufunc) and function.__name__ in self.functions:
            if function.nin == len(arguments) == 1:
                return [*self._read(arguments[0]), (function.__name__,)]
            if function.nin == len(arguments) == 2:
                return [("combine", function.__name__, *map(self._read, arguments))]
        if name == "clip" and len(arguments) == 3:
            return [*self._read(arguments[0]), ("clip", *map(self._literal, arguments[1:]))]
        raise self.unreadable_error()

    def _transform(self, call: ast.Call) -> Any:
        match call.func:
            case ast.Attribute(ast.Name(name), "transform"):
                return self.transforms.get(name)
        return None

    def _literal(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise self.unreadable_error() from None
